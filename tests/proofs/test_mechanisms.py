"""Proofs of known mechanisms, whose epsilon has a closed form, and of their broken kin."""

import math

import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana.budget import Budget
from privana.proofs import prove

rng = np.random.default_rng()
PEOPLE = pd.DataFrame(
    {"region": list("abcabc"), "ill": [0, 1, 1, 1, 0, 0], "income": [10.0, 250.0, np.nan, -5.0, 80.0, 40.0]}
)
SAMPLED = math.log1p(0.25 * math.expm1(1))


def noise(scale, size=None):
    return rng.laplace(0, scale, size)


def by_region(people):
    return people.groupby("region").ill.sum().reindex(list("abc"), fill_value=0) + noise(1, 3)


def regions_present(people):
    sizes = people.groupby("region").size()
    return sizes + noise(1, len(sizes))


def softmax(x):
    votes = np.bincount((x * 3.99).astype(int), minlength=4)
    weights = np.exp((votes - votes.max()) / 2)
    return rng.choice(4, p=weights / weights.sum())


def index_of_max(x):
    scores = [value + noise(2) for value in x]
    return scores.index(max(scores))


def running_max(x):
    winner, best = None, -math.inf
    for i, value in enumerate(x):
        if (score := value + rng.exponential(2)) > best:
            winner, best = i, score
    return winner


def above_threshold(x):
    threshold = 0.5 + noise(2)
    for i, value in enumerate(x):
        if value + noise(4) >= threshold:
            return i
    return None


def first_hit(x):
    hits = x + noise(4, len(x)) >= 0.5 + noise(2)
    return int(np.argmax(hits)) if hits.any() else None


def sample_shown(x):
    chosen = rng.random(len(x)) < 0.25
    return x[chosen].sum() + noise(1), chosen.sum()


def order_shown(x):
    order = rng.permutation(len(x))
    return x[order[:2]].sum() + noise(1), order[0]


def die_or_truth(x):
    return [np.digitize(v, [0.2, 0.4, 0.6]) if rng.random() < 0.5 else rng.integers(4) for v in x]


def coins_counted(x):
    lies = rng.binomial(1, 0.25, len(x))
    return (x > 0.5) ^ lies, lies.sum()


def shared_noise(x):
    return x[:2] + noise(1)


def fails_rarely(x):
    if x[0] == 0 and x[1] == 0 and x.sum() < 1e-9:
        raise ValueError
    return x.sum() + noise(1)


def proof(prior, function, neighbours):
    return prove(pv.Program(dataset=[prior], function=function), neighbours, Budget())


@pytest.mark.parametrize(
    ("function", "replaced", "removed"),
    [
        (lambda people: len(people[people.ill == 1]) + noise(2), 0.5, 0.5),
        (lambda people: len(people) + noise(1), 0, 1),
        (lambda people: people.income.clip(-50, 100).sum() + noise(100), 1.05, 1),
        (lambda people: np.clip(people.income.to_numpy(), 0, 100).sum() + noise(100), math.inf, math.inf),
        (by_region, 2, 1),
        (regions_present, math.inf, math.inf),
        (lambda people: (people.ill.sum() + noise(1)) / len(people), 1, math.inf),
        (lambda people: (people.ill.sum() + noise(1), len(people)), 1, math.inf),
        (lambda people: people.ill.sum() + noise(1000 / len(people)), 1, math.inf),
    ],
)
def test_tables_of_records(function, replaced, removed):
    people = pv.Records("people", PEOPLE, num_elements=1000)
    found = [proof(people, function, relation).epsilon() for relation in ("replace_one", "add_remove")]
    assert found == pytest.approx([replaced, removed])


@pytest.mark.parametrize(
    ("function", "neighbours", "epsilon"),
    [
        (lambda x: np.histogram(x, np.linspace(0, 1, 11))[0] + noise(1, 10), "replace_one", 2),
        (lambda x: np.histogram(x, np.linspace(0, 1, 11))[0] + noise(1, 10), "add_remove", 1),
        (lambda x: np.cumsum(x + noise(1, 8)), "one_by_1", 1),
        (lambda x: x.sum() + x[3] + noise(1), "replace_one", 2),
        (lambda x: x.sum() + rng.exponential(2) - rng.exponential(2), "replace_one", 0.5),
        (lambda x: x.sum() + rng.exponential(2), "replace_one", math.inf),
        (lambda x: x.sum() + rng.geometric(0.5) - rng.geometric(0.5), "replace_one", math.inf),
        (lambda x: (x > 0.5).sum() + rng.geometric(0.5) - rng.geometric(0.5), "replace_one", math.log(2)),
        (lambda x: (x > 0.5).sum() + 2 * (rng.geometric(0.5) - rng.geometric(0.5)), "replace_one", math.inf),
        (
            lambda x: (x > 0.5).sum() / 8 + (rng.geometric(0.5) - rng.geometric(0.5)) / 8,
            "replace_one",
            math.log(2),
        ),
        (
            lambda x: (x > 0.5).sum() / 8 + (rng.geometric(0.5) - rng.geometric(0.5)) / 4,
            "replace_one",
            math.inf,
        ),
        (lambda x: x.sum() + noise(1 + x[0]), "replace_one", math.inf),
        (lambda x: x.sum() + noise(1) if x.sum() > 2 else None, "replace_one", math.inf),
        (lambda x: (x.sum() + noise(1), (x[0] - 0.5) * 0.0), "replace_one", math.inf),
        (lambda x: rng.binomial(1, np.where(x > 0.5, 0.75, 0.25)), "replace_one", math.log(3)),
        (lambda x: np.where(rng.random(8) < 0.75, x > 0.5, x <= 0.5).sum(), "replace_one", math.log(3)),
        (lambda x: (x > 0.5) ^ rng.binomial(1, 0.2, 8), "all_by_1", 8 * math.log(4)),
        (lambda x: (x > 0.5) ^ rng.binomial(1, 0.2), "replace_one", math.inf),
        (lambda x: np.where(rng.random(8) < 0.5, x, rng.random(8)), "replace_one", math.inf),
        (lambda x: np.where(rng.random(8) < 0.5, x > 0.5, True), "replace_one", math.inf),
        (die_or_truth, "replace_one", math.log(5)),
        (coins_counted, "replace_one", math.inf),
        (shared_noise, "replace_one", math.inf),
        (fails_rarely, "replace_one", math.inf),
        (lambda x: min(max(int(x[0] / (x[1] - 0.37)), 0), 5) + noise(5), "replace_one", math.inf),
        (lambda x: min(round(x[0] / (x[1] + 0.1)), 5) + noise(5), "replace_one", 1),
        (lambda x: int(x.sum() + noise(1)), "replace_one", 1),
        (lambda x: round((x.sum() + noise(1)) / (8 + noise(1))), "replace_one", 1),
        (softmax, "replace_one", 1),
        (softmax, "add_remove", 0.5),
        (lambda x: np.argmax(x + rng.gumbel(0, 2, 8)), "all_by_1", 1),
        (lambda x: np.argmax(x + rng.normal(0, 2, 8)), "all_by_1", math.inf),
        (lambda x: np.argsort(x + noise(2, 8))[-2:], "all_by_1", 2),
        (index_of_max, "all_by_1", 1),
        (running_max, "all_by_1", 1),
        (above_threshold, "all_by_1", 1),
        (first_hit, "all_by_1", 1),
        (lambda x: x >= 0.5 + noise(2), "all_by_1", math.inf),
        (lambda x: x[rng.random(len(x)) < 0.25].sum() + noise(1), "add_remove", SAMPLED),
        (lambda x: (x * rng.binomial(1, 0.25, 8)).sum() + noise(1), "replace_one", SAMPLED),
        (lambda x: rng.choice(x, 2, replace=False).sum() + noise(1), "replace_one", SAMPLED),
        (lambda x: rng.choice(x, 2).sum() + noise(1), "replace_one", 2),
        (lambda x: rng.permutation(x) + noise(1, 8), "replace_one", 1),
        (sample_shown, "replace_one", 1),
        (sample_shown, "add_remove", math.inf),
        (order_shown, "replace_one", 2),
    ],
)
def test_mechanisms_on_a_vector(function, neighbours, epsilon):
    found = proof(pv.Uniform("x", 0, 1, num_elements=8), function, neighbours)
    assert found.epsilon() == pytest.approx(epsilon)
    assert found.proven or found.reason


def test_columns_of_one_length_change_together():
    program = pv.Program(
        dataset=[pv.Bernoulli(name, num_elements=5) for name in "ab"],
        function=lambda a, b: a.sum() + b.sum() + noise(1),
    )
    assert [prove(program, x, Budget()).epsilon() for x in ("replace_one", "one_by_1")] == [2, 1]


def test_each_kind_of_record_is_covered():
    parts = pv.Uniform("wide", 0, 3), pv.Uniform("others", 0, 1, num_elements=20)
    for order in (parts, parts[::-1]):
        assert proof(pv.concatenate(*order), lambda x: x.sum() + noise(1), "replace_one").epsilon() == 3


def test_a_black_box_has_no_proof():
    found = proof(pv.Bernoulli("x"), lambda x: eval("x") + noise(1), "replace_one")
    assert (found.epsilon(0.1), found.delta(5.0)) == (math.inf, 1.0)
    assert "cannot be traced" in found.reason


def test_gradient_descent_composes_as_one_gaussian():
    def descend(x):
        weight = 0.0
        for _ in range(9):
            weight -= 0.01 * (np.clip(weight - x, -1, 1).sum() + rng.normal(0, 6))
        return weight

    for neighbours, shift in (("replace_one", 1.0), ("add_remove", 0.5)):
        found = proof(pv.Normal("x", num_elements=30), descend, neighbours)
        assert found.delta(0.0) == pytest.approx(math.erf(shift / 8**0.5))
