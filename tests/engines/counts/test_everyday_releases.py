"""Releases as people write them in pandas, each against a closed form or a hand-written sum."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import privana as pv

SIZE, SECRET = 1500, "p['ill'][0] == 1"
KINDS = pd.DataFrame(itertools.product([0, 1, 2], [0, 1], [0, 1]), columns=["area", "sex", "ill"])
WEIGHTS = np.array([3, 1, 2, 1, 150, 60, 170, 40, 200, 100, 230, 43]) / 1000
PRIOR = 2 / 7
DATA = KINDS.sample(SIZE, replace=True, weights=WEIGHTS, random_state=3, ignore_index=True)


def program(function, **known):
    people = pv.Records("p", KINDS, SIZE, weights=WEIGHTS, known={0: {"area": 0, **known}})
    return pv.Program(dataset=[people], function=function, secret_seeds=True)


def exactly(function, seen, **known):
    return pv.probability(program(function, **known).given(output=seen), SECRET, method="exact").value


def holds(found, truth, width):
    low, high = found.interval
    slack = (high - low) / 4 + 1e-12
    assert low - slack <= truth <= high + slack and high - low <= width, (found, truth)


def information(posteriors, prior):
    return special.rel_entr(posteriors, prior).sum(axis=-1).mean() / np.log(2)


def test_a_coin_for_each_record():
    def subsampled(p):
        kept = p[np.random.random(len(p)) < 0.4]
        return pd.crosstab(kept["area"], kept["ill"])

    def flipped(p):
        return pd.crosstab(p["area"], (p["ill"] == 1) ^ (np.random.normal(0, 2, len(p)) > 1))

    table = pd.crosstab(DATA["area"], DATA["ill"])
    (well, ill), flip = table.loc[0], stats.norm.sf(0.5)
    yes = PRIOR * (1 - flip) + (1 - PRIOR) * flip
    truth = PRIOR * (ill * (1 - flip) / yes + well * flip / (1 - yes)) / (well + ill)
    assert exactly(flipped, table.set_axis([False, True], axis=1)) == pytest.approx(truth)

    table = table * 2 // 5
    (well, ill), unseen = table.loc[0], (SIZE - table.to_numpy().sum()) * 0.007
    assert exactly(subsampled, table) == pytest.approx((ill + unseen * PRIOR) / (well + ill + unseen))


def test_a_real_number_that_is_counted_keeps_its_own_law():
    people = pv.Records("p", KINDS, 300)
    dataset = [people, pv.Normal("pay", 0, 1, num_elements=300)]
    counted = pv.Program(dataset=dataset, function=lambda p, pay: ((pay > 0) & (p["ill"] == 1)).sum())
    found = pv.probability(counted.given(output=75), "pay[0] > 1", random_seed=1, tolerance=0.03)
    holds(found, stats.norm.sf(1), 0.1)


def test_shares_of_the_whole_table():
    def shares(p):
        return pd.crosstab(p["area"], p["ill"], normalize=True).round(4)

    assert exactly(shares, shares(DATA)) == pytest.approx(DATA.loc[DATA["area"] == 0, "ill"].mean())


def test_a_pivot_table_of_rates():
    def rates(p):
        return p.pivot_table(index="area", columns="sex", values="ill", aggfunc="mean")

    assert exactly(rates, rates(DATA), sex=0) == pytest.approx(rates(DATA).loc[0, 0])


def own_area(draws=100_000):
    """The well and the ill in the target's area, the target among them."""
    rng = np.random.default_rng(0)
    own = rng.multinomial(1, [1 - PRIOR, PRIOR], draws)
    return own + rng.multinomial(SIZE - 1, [0.005, 0.002, 0.993], draws)[:, :2]


def test_rates_without_sizes_beside_a_small_group():
    counts = own_area()
    truth = information(counts / counts.sum(axis=1, keepdims=True), [1 - PRIOR, PRIOR])
    rates = program(lambda p: p.groupby("area")["ill"].mean().round(3))
    holds(pv.mutual_information(rates, SECRET, random_seed=1), truth, 0.025)


def test_totals_of_noisy_cells_add_nothing():
    def noisy(p):
        table = pd.crosstab(p["area"], p["ill"])
        return table + np.random.laplace(0, 5, table.shape)

    def with_totals(p):
        table = noisy(p)
        table["all"] = table.sum(axis=1)
        return table

    alone = pv.mutual_information(program(noisy), SECRET, random_seed=1)
    holds(pv.mutual_information(program(with_totals), SECRET, random_seed=2), alone.value, 0.02)


@pytest.mark.parametrize(("tolerance", "width"), [(0.02, 0.05), (0.006, 0.015)])
def test_the_leakage_of_overlapping_tables_closes(tolerance, width):
    """The traits are independent given illness, so the exact posterior is naive Bayes on the tables."""
    size, levels, ill = 600, 6, np.array([0.7, 0.3])
    kinds = pd.DataFrame(itertools.product([0, 1], range(levels), range(levels)), columns=["ill", "a", "b"])
    people = pv.Records("p", kinds, size, weights=ill[kinds["ill"]], known={0: {"a": 0, "b": 0}})
    tables = pv.Program(dataset=[people], function=lambda p: [pd.crosstab(p[x], p["ill"]) for x in "ab"])

    rng = np.random.default_rng(0)
    own, others = rng.multinomial(1, ill, 200_000), rng.multinomial(size - 1, ill, 200_000)
    odds = (rng.binomial(others, 1 / levels, (2, *others.shape)) + own).prod(axis=0) / (others + own)
    truth = information(odds / odds.sum(axis=1, keepdims=True), ill)
    found = pv.mutual_information(tables, SECRET, tolerance=tolerance, random_seed=1, time_limit=300)
    holds(found, truth, width)


def test_percentages_by_row_among_many():
    size, weights = 40_000, np.array([0.7, 0.29, 0.007, 0.003])
    kinds = pd.DataFrame(itertools.product([0, 1], [0, 1]), columns=["area", "ill"])
    people = pv.Records("p", kinds, size, weights=weights, known={0: {"area": 1}})
    seen = pd.DataFrame([[70.4, 29.6], [66.0, 34.0]])
    shares = pv.Program(
        dataset=[people],
        function=lambda p: (100 * pd.crosstab(p["area"], p["ill"], normalize="index")).round(1),
    )

    def fitting(n, area):
        k, rate = np.arange(n + 1), weights[2 * area + 1] / weights[2 * area : 2 * area + 2].sum()
        k = k[(np.round(100 * (np.c_[n - k, k] / n), 1) == seen.loc[area].to_numpy()).all(axis=1)]
        return stats.binom.pmf(k, n, rate) @ np.c_[np.ones(len(k)), k / n]

    sums = sum(
        stats.binom.pmf(n - 1, size - 1, 0.01) * fitting(size - n, 0)[0] * fitting(n, 1)
        for n in range(230, 570)
    )
    found = pv.probability(shares.given(output=seen), SECRET, method="exact", time_limit=300)
    assert found.value == pytest.approx(sums[1] / sums[0])


def test_rounded_means_without_sizes():
    size, ages = 400, np.arange(12)
    laws = np.array([np.linspace(3, 1, 12), np.linspace(1, 2, 12)])
    laws /= laws.sum(axis=1, keepdims=True)
    kinds = pd.DataFrame(itertools.product([0, 1], ages), columns=["ill", "age"])
    people = pv.Records("p", kinds, size, weights=(laws * [[0.8], [0.2]]).ravel())
    means = pv.Program(dataset=[people], function=lambda p: p.groupby("ill")["age"].mean().round(1))
    seen = pd.Series([4.7, 6.5], pd.Index([0, 1], name="ill"), name="age")

    fits = np.zeros((2, size + 1, 2))  # by group and size: of the mean, and of it with a first member aged 11
    for ill, law in enumerate(laws):
        others = np.ones(1)
        for n in range(1, size):
            sums = np.convolve(others, law)
            holds = np.round(np.arange(len(sums)) / n, 1) == seen[ill]
            fits[ill, n], others = (sums @ holds, law[11] * others @ holds[11:]), sums
    n = np.arange(size + 1)
    both = stats.binom.pmf(n, size, 0.2) * fits[0, ::-1, 0]
    truth = both * n / size @ fits[1, :, 1] / (both @ fits[1, :, 0])
    asked = "(p['ill'][0] == 1) & (p['age'][0] == 11)"
    assert pv.probability(means.given(output=seen), asked, method="exact").value == pytest.approx(truth)


def rare_target(noise):
    """Three tables, in each of which the target is in a rare column. Nobody else is in all three."""
    size, rare = 1200, np.array([[0.02, 0.005], [0.01, 0.02], [0.01, 0.004]])
    kinds = pd.DataFrame(itertools.product([0, 1], *[range(5)] * 3), columns=["ill", *"abc"])
    laws = np.stack([rare, *[(1 - rare) / 4] * 4], axis=2)
    weights = np.where(kinds["ill"], 0.2, 0.8)
    weights = weights * np.prod([law[kinds["ill"], kinds[x]] for law, x in zip(laws, "abc")], axis=0)
    seen = np.array([[[6, 240, 240, 237, 237], [9, 58, 58, 58, 57]]] * 3)

    def tables(p):
        counts = np.stack([np.bincount(p["ill"] * 5 + p[x], minlength=10).reshape(2, 5) for x in "abc"])
        return counts + np.random.normal(0, noise, (3, 2, 5)) if noise else counts

    def chance(law, seen, own, ill):
        """Of one row of a table, for each number of others in it."""
        n, total, mean = np.arange(size), np.ones(1), size * [0.8, 0.2][ill]
        for j in range(5):
            fit = stats.norm.pdf(seen[j], n + (own and j == 0), noise or 1e-3)
            total = np.convolve(total, stats.poisson.pmf(n, mean * law[j]) * fit)[:size]
        return total / np.maximum(stats.poisson.pmf(n, mean), 1e-200)

    odds = np.zeros(2)
    for s in (0, 1):
        rows = [chance(x[1], y[1], s, 1) * chance(x[0], y[0], 1 - s, 0)[::-1] for x, y in zip(laws, seen)]
        odds[s] = stats.binom.pmf(np.arange(size), size - 1, 0.2) @ np.prod(rows, axis=0)
    odds *= [0.8, 0.2] * rare.prod(axis=0)
    people = pv.Records("p", kinds, size, weights=weights, known={0: dict.fromkeys("abc", 0)})
    observed = pv.Program(dataset=[people], function=tables).given(output=seen * 1.0 if noise else seen)
    return observed, odds[1] / odds.sum()


def test_a_target_whom_nobody_is_like_moves_under_noise():
    observed, truth = rare_target(4.0)
    found = pv.probability(observed, SECRET, random_seed=1, time_limit=300)
    assert abs(found.value - truth) < 4 * found.stderr < 0.06


def test_a_target_whom_nobody_is_like_is_not_left_at_its_prior():
    observed, truth = rare_target(0)
    try:
        found = pv.probability(observed, SECRET, random_seed=1, time_limit=4)
    except pv.InferenceError:
        return
    holds(found, truth, 1.0)
