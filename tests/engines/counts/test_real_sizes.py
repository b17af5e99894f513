"""Releases about thousands of records, against closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import privana as pv

SIZES = {"city": (700, 200), "coast": (60, 30), "hamlet": (7, 3)}
POPULATION = pd.DataFrame(
    [(area, ill) for area, pair in SIZES.items() for ill in (0, 1) for _ in range(pair[ill])],
    columns=["area", "ill"],
).assign(age=lambda frame: 20 + (7 * frame.index) % 40 + 15 * frame["ill"])
SECRET = "people['ill'][0] == 1"


def sample(size, seed=0, weights=None):
    return POPULATION.sample(size, replace=True, weights=weights, random_state=seed, ignore_index=True)


def program(function, size, area="hamlet"):
    people = pv.Records("people", POPULATION, size, known={0: {"area": area}})
    return pv.Program(dataset=[people], function=function)


def table(people):
    return pd.crosstab(people["area"], people["ill"])


def share(data, area="hamlet"):
    return data.loc[data["area"] == area, "ill"].mean()


def anonymous_file(people):
    large = people.groupby("area")["ill"].transform("size") >= 30
    return people.loc[large, ["area", "ill"]].sample(frac=1).reset_index(drop=True)


def with_margins(people):
    cells = table(people)
    return cells.where(cells >= 12), cells.sum(axis=0), cells.sum(axis=1)


def test_a_k_anonymous_file_shows_the_share_of_a_class_that_is_in_it():
    data = sample(1500)
    for area, truth in (("coast", share(data, "coast")), ("hamlet", 0.3)):
        seen = program(anonymous_file, 1500, area).given(output=anonymous_file(data))
        assert pv.probability(seen, SECRET, method="exact").value == pytest.approx(truth)


def test_margins_give_back_a_suppressed_cell():
    data = sample(1500)
    seen = program(with_margins, 1500).given(output=with_margins(data))
    assert pv.probability(seen, SECRET, method="exact").value == pytest.approx(share(data))


def test_data_far_from_the_prior():
    """The city is suppressed, and holds a quarter of what was expected. Its split is still the prior's."""

    def release(people):
        return table(people[people["area"] != "city"]), people["ill"].sum() // 10**6

    data = sample(20_000, weights=np.where(POPULATION["area"] == "city", 1, 30))
    for area, truth in (("city", 2 / 9), ("coast", share(data, "coast"))):
        seen = program(release, 20_000, area).given(output=release(data))
        assert pv.probability(seen, SECRET, method="exact").value == pytest.approx(truth)


@pytest.mark.parametrize("older", [0, 3])
def test_rounded_mean_ages_by_group(older):
    def release(people):
        return people.groupby("area")["age"].agg(["size", "mean"]).round(1)

    data = sample(1000, weights=np.exp(older * POPULATION["age"] / 40))
    size, mean = release(data).loc["coast"]
    coast, others = POPULATION[POPULATION["area"] == "coast"], np.ones(1)
    for _ in range(int(size) - 1):
        others = np.convolve(others, np.bincount(coast["age"]))
        others /= others.sum()
    sums = np.arange(len(others))
    weights = [others[np.round((sums + age) / size, 1) == mean].sum() for age in coast["age"]]
    found = pv.probability(
        program(release, 1000, "coast").given(output=release(data)), SECRET, method="exact"
    )
    assert found.value == pytest.approx(np.average(coast["ill"], weights=weights), rel=1e-7)


def test_counts_that_do_not_add_up_are_impossible():
    with pytest.raises(pv.ImpossibleObservation):
        pv.probability(program(table, 1000).given(output=table(sample(1001))), SECRET)


def noisy(people):
    cells = table(people)
    return cells + np.random.laplace(0, 3, cells.shape)


def test_the_cross_check_follows_a_thousand_records():
    np.random.seed(0)
    people = pv.Records("people", POPULATION[["area", "ill"]], 1000, known={0: {"area": "hamlet"}})
    seen = pv.Program(dataset=[people], function=noisy, secret_seeds=True).given(output=noisy(sample(1000)))
    check = pv.cross_check(seen, draws=300, random_seed=1)
    assert check.agrees and "counts" in check.sampler and "counts" in check.engine, check


def test_leakage_sees_the_noise():
    """With one area the two cells add up to the records, so the law of the output is a sum over one count."""
    size, count = 300, np.arange(300)
    people = pv.Records("people", POPULATION[POPULATION["area"] == "coast"], size)
    grid = np.arange(40, 170, 0.5)
    # The two noisy cells are the count twice over, and their mean is sufficient.
    laws = [
        stats.binom.pmf(count, size - 1, 1 / 3) @ stats.norm.pdf(grid, count[:, None] + ill, 12 / 2**0.5)
        for ill in (0, 1)
    ]
    joint = np.array([2 / 3 * laws[0], 1 / 3 * laws[1]]) * 0.5
    truth = special.rel_entr(joint, joint.sum(0) * joint.sum(1, keepdims=True)).sum() / np.log(2)

    def blurred(people):
        cells = table(people)
        return cells + np.random.normal(0, 12, cells.shape)

    release = pv.Program(dataset=[people], function=blurred, secret_seeds=True)
    found = pv.mutual_information(release, SECRET, tolerance=4e-4, random_seed=1)
    assert found.half_width <= 4e-4 and abs(found.value - truth) <= 4 * found.stderr + 1e-5


def test_chains_cross_between_tables_that_no_swap_connects():
    """Without the diagonal, three rows and columns of one record each have two solutions, a 3-cycle apart."""
    cells = pd.DataFrame(itertools.permutations(range(3), 2), columns=["a", "b"])
    cells = pd.concat([cells, pd.DataFrame({"a": [3], "b": [3]})], ignore_index=True)
    weights = np.where((cells["a"] + 1) % 3 == cells["b"], 1.5, 1.0) * np.where(cells["a"] == 3, 600, 1)
    people = pv.Records("people", cells, 300, weights=weights, known={0: {"a": 0}})

    def margins(people):
        return [np.bincount(people[column].to_numpy(), minlength=4) for column in "ab"]

    seen = pv.Program(dataset=[people], function=margins).given(output=[[1, 1, 1, 297]] * 2)
    found = pv.probability(
        seen, "people['b'][0] == 1", method="mcmc", tolerance=0.15, random_seed=1, time_limit=600
    )
    assert "counts" in found.method and abs(found.value - 1.5**3 / (1 + 1.5**3)) <= 4 * found.stderr


def test_an_insiders_epsilon():
    data = sample(300)
    known = {**data[["area", "ill"]].to_dict("index"), 0: {"area": "coast"}}
    people = pv.Records("people", POPULATION[["area", "ill"]], 300, known=known)
    assert pv.epsilon(
        pv.Program(dataset=[people], function=noisy, secret_seeds=True), SECRET
    ).value == pytest.approx(2 / 3)


def test_running_totals_leak_as_their_differences():
    dataset = [pv.Poisson("new", 2, num_elements=20), pv.Bernoulli("alice", 0.3)]
    week = np.arange(20) == 7
    totals = pv.Program(dataset=dataset, function=lambda new, alice: np.cumsum(new + week * alice))
    one = pv.Program(dataset=dataset, function=lambda new, alice: new[7] + alice)
    found = pv.mutual_information(totals, "alice")
    assert found.exact and found.value == pytest.approx(pv.mutual_information(one, "alice").value)


def test_a_choice_between_gaussians():
    def release(member, values):
        return values.sum(axis=0) + np.where(member, np.array([1.0, -2.0, 0.5]), 0.0) + member * values[0]

    dataset = [pv.Bernoulli("member", 0.2), pv.Normal("values", 0, 1, num_elements=15)]
    seen = np.array([2.0, -3.0, 1.0])
    odds = 0.25 * (stats.norm.pdf(seen, [1, -2, 0.5], 8**0.5) / stats.norm.pdf(seen, 0, 5**0.5)).prod()
    given = pv.Program(dataset=dataset, function=lambda member, values: release(member, values.reshape(5, 3)))
    found = pv.probability(given.given(output=seen), "member == 1", method="exact")
    assert found.value == pytest.approx(odds / (1 + odds))


def test_a_table_filled_out_to_all_its_cells():
    cells = pd.MultiIndex.from_product([list(SIZES), [0, 1]])

    def release(people):
        return people.groupby(["area", "ill"]).size().reindex(cells, fill_value=0)

    data = sample(1000)
    found = pv.probability(program(release, 1000).given(output=release(data)), SECRET, method="exact")
    assert found.value == pytest.approx(share(data))


@pytest.mark.parametrize(
    "seen", [(True, True, True, True), (True, False, True, True), (True, True, False, True)]
)
def test_rare_rows_and_columns_that_only_appear(seen):
    """Each of four rare cells is empty or not. Two rows and two columns show if they have anyone."""
    size, chances = 500, np.array([1, 2, 3, 0.5]) / 1000
    kinds = pd.DataFrame({"a": [0, 0, 1, 1, 2], "b": [0, 1, 0, 1, 2]})
    people = pv.Records("people", kinds, size, weights=[*chances, 1 - chances.sum()], known={0: {"a": 0}})

    def release(people):
        return [(people[column] == value).sum() > 0 for column in "ab" for value in (0, 1)]

    counts = np.array(list(itertools.product(range(16), repeat=4)))
    mass = stats.multinomial.pmf(
        np.c_[counts, size - 1 - counts.sum(1)], size - 1, [*chances, 1 - chances.sum()]
    )
    odds = []
    for b in (0, 1):
        cells = (counts + np.eye(4)[b]).reshape(-1, 2, 2)
        odds.append(chances[b] * mass[((np.c_[cells.sum(2), cells.sum(1)] > 0) == seen).all(axis=1)].sum())
    given = pv.Program(dataset=[people], function=release).given(output=list(seen))
    found = pv.probability(given, "people['b'][0] == 1", method="exact")
    assert "counts" in found.method and found.value == pytest.approx(odds[1] / sum(odds), abs=1e-9)


def test_plain_priors_are_records_too():
    dataset = [pv.Bernoulli(name, p, num_elements=5000) for name, p in (("ill", 0.2), ("old", 0.01))]
    given = pv.Program(dataset=dataset, function=lambda ill, old: (old.sum(), (ill * old).sum()))
    found = pv.probability(given.assuming("old[3] == 1").given(output=(40, 30)), "ill[3] == 1")
    assert "counts" in found.method and found.value == pytest.approx(0.75)


def test_rows_from_a_network():
    network = pv.networks.BayesianNetwork(
        [
            pv.networks.Node("area", ["isle", "city"], [], [0.02, 0.98]),
            pv.networks.Node("ill", ["no", "yes"], ["area"], [[0.6, 0.4], [0.9, 0.1]]),
        ]
    )
    people = pv.Records("people", network, 1000, known={0: {"area": "isle"}})
    seen = pd.DataFrame([[880, 100], [5, 15]], ["city", "isle"], ["no", "yes"])
    given = pv.Program(dataset=[people], function=table).given(output=seen)
    found = pv.probability(given, "people['ill'][0] == 'yes'")
    assert "counts" in found.method and found.value == pytest.approx(0.75)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_a_summary_of_fractions_is_not_known_from_the_number_of_records(statistic):
    """Of three records, the mean shows all the values and the median shows one."""
    count = 400
    values = np.random.default_rng(0).normal(size=count)
    people = pv.Records("people", pd.DataFrame({"pay": values}), 3)
    release = {"mean": lambda people: people["pay"].mean(), "median": lambda people: people["pay"].median()}
    secret = f"people['pay'][0] > {np.median(values)}"
    leak = pv.mutual_information(
        pv.Program(dataset=[people], function=release[statistic]), secret, tolerance=0.3, random_seed=0
    )
    # The median's side alone agrees with the first record's three times in four.
    assert leak.interval[1] > 1 - stats.entropy([0.75, 0.25], base=2)


def test_the_mean_of_a_record_is_exact_after_a_noisy_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.integers(0, 20, 4000), "kids": rng.integers(0, 3, 4000)})

    def release(people):
        table = pd.crosstab(people["area"], people["kids"])
        return table + np.random.laplace(0, 3, table.shape)

    program = pv.Program(dataset=[pv.Records("people", frame, 4000)], function=release)
    seen = program.given(output=pd.crosstab(frame["area"], frame["kids"]) + 0.25)
    mean = pv.expectation(seen, "people['kids'][0]")
    chances = [pv.probability(seen, f"people['kids'][0] == {kids}").value for kids in (1, 2)]
    assert mean.exact and mean.value == pytest.approx(chances[0] + 2 * chances[1])
