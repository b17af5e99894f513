"""A target among records drawn alike, against the binomial law of the counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv

CELLS = pd.DataFrame(
    [(town, band, ill) for town in range(12) for band in "abc" for ill in (0, 1)],
    columns=["town", "band", "ill"],
)
WEIGHTS = np.where(CELLS["ill"], 1.0, 3.0)
SIZE = 200


def program(function, row=0, known=True):
    facts = {row: {"town": 3, "band": "b"}} if known else None
    return pv.Program(dataset=[pv.Records("people", CELLS, SIZE, WEIGHTS, facts)], function=function)


def truth(share=1 / 36, smallest=1):
    """The target's class has m others, of whom k are ill. Any member may be the target."""
    m, k = np.meshgrid(np.arange(SIZE), np.arange(SIZE), indexing="ij")
    mass = stats.binom.pmf(m, SIZE - 1, share) * stats.binom.pmf(k, m, 0.25)
    left = guess = 0.0
    for ill, prior in ((0, 0.75), (1, 0.25)):
        belief = np.where(m + 1 < smallest, 0.25, np.minimum((k + ill) / (m + 1), 1))
        left += prior * (mass * stats.bernoulli.entropy(belief)).sum()
        guess += prior * (mass * np.maximum(belief, 1 - belief)).sum()
    return (stats.bernoulli.entropy(0.25) - left) / np.log(2), guess


def shuffle(people):
    return people.sample(frac=1).reset_index(drop=True)


def cross(people):
    return pd.crosstab([people["town"], people["band"]], people["ill"])


@pytest.mark.parametrize(("function", "row"), [(shuffle, 0), (shuffle, 7), (cross, 0), (cross, 7)])
def test_shuffled_rows_and_counts_get_a_narrow_interval(function, row):
    for query, value in zip((pv.mutual_information, pv.bayes_vulnerability), truth()):
        found = query(program(function, row), f"people['ill'][{row}]", random_seed=1)
        assert found.half_width <= 0.02 and abs(found.value - value) <= 2 * found.half_width, found


@pytest.mark.parametrize("smallest", [1, 4])
def test_sorted_rows_with_small_classes_suppressed(smallest):
    def release(people):
        kept = people[people.groupby(["town", "band"])["ill"].transform("size") >= smallest]
        return kept.sort_values(["town", "band", "ill"]).reset_index(drop=True)

    found = pv.mutual_information(program(release), "people['ill'][0]", random_seed=1)
    assert truth(smallest=smallest)[0] in found and found.half_width < 0.04, found


def test_a_target_of_whom_nothing_is_known():
    found = pv.mutual_information(program(shuffle, known=False), "people['ill'][0]", random_seed=1)
    assert found.half_width <= 0.008 and abs(found.value - truth(1)[0]) <= 2 * found.half_width


def test_a_release_that_hides_the_counts_is_only_capped():
    def suppressed(people):
        table = cross(people)
        return table.where(table > 40, 0)

    found = pv.mutual_information(program(suppressed), "people['ill'][0]", random_seed=1, time_limit=2)
    assert found.interval[0] < 0.002 and found.interval[1] < truth()[0] + 0.02


@pytest.mark.parametrize(
    "function",
    [
        lambda people: (shuffle(people), people["ill"][0]),
        lambda people: people.sort_values(["town", "band"]).reset_index(drop=True),  # ties keep their order
        lambda people: (shuffle(people), (people["ill"] * 2.0 ** -np.arange(SIZE)).sum() >= 1),
        lambda people: (shuffle(people), people["ill"].cumsum().min()),
    ],
)
def test_a_release_that_uses_the_order_is_not_capped(function):
    found = pv.mutual_information(program(function), "people['ill'][0]", random_seed=1, time_limit=2)
    assert found.interval[1] > stats.bernoulli.entropy(0.25) / np.log(2) - 0.01
