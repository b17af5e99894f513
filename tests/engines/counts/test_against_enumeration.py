"""Releases about a few records, where every data set can be listed and run through the real function."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.budget import Budget
from privana.engines.counts import Counts
from privana.engines.counts.sampler import CountsMCMC
from privana.engines.request import Effort, Request
from privana.engines.sampling import Sampling
from privana.estimate import Tally
from privana.lifting.model import analyse

SIZE = 4
PEOPLE = pd.DataFrame(
    {"area": [0, 0, 0, 1, 1, 2, 2], "ill": [0, 1, 1, 0, 1, 0, 1], "age": [20, 31, 45, 45, 20, 31, 52]}
)
KNOWN = [
    None,
    {0: {"area": 0}},
    {0: {"area": 1}, 3: {"ill": 1}},
    {row: {"area": area} for row, area in enumerate([0, 0, 1, 0])},
    {0: {"area": 0}, 1: {"age": 52}, 2: {"age": 52}},
]


def cells(p):
    return np.bincount(np.asarray(p["area"] * 2 + p["ill"]), minlength=6)


def by_area(p, column=None):
    weights = None if column is None else np.asarray(p[column])
    return np.bincount(np.asarray(p["area"]), weights, minlength=3)


def rates(p):
    return by_area(p) // 2, np.round(by_area(p, "ill") / np.maximum(by_area(p), 1), 1)


def margins(p):
    return by_area(p), p["ill"].sum(), np.where(cells(p) >= 2, cells(p), -1)


PLAIN = {
    "suppressed": lambda p: np.where(cells(p) >= 2, cells(p), -1),
    "rounded": lambda p: cells(p) // 2 * 2,
    "rates": rates,
    "margins": margins,
    "overlapping": lambda p: (by_area(p), p["ill"].sum(), (p["age"] > 30).sum()),
    "mean age": lambda p: (by_area(p), np.round(by_area(p, "age") / np.maximum(by_area(p), 1) / 10)),
    "presence": lambda p: (by_area(p) > 0, (p["ill"] == 1).any(), (p["ill"] == 0).any()),
    "difference": lambda p: p["ill"].sum() - (p["area"] == 0).sum(),
    "one row too": lambda p: (by_area(p, "ill"), p["ill"][1]),
}


def normal_between(low, high, count):
    return stats.norm.cdf(high, count, 0.8) - stats.norm.cdf(low, count, 0.8)


def thresholded(p):
    noisy = cells(p) + np.random.laplace(0, 1, 6)
    return np.where(noisy > 1, noisy, 0.0)


NOISY = {
    "laplace": (
        lambda p: cells(p) + np.random.laplace(0, 0.7, 6),
        lambda seen, n: stats.laplace.pdf(seen, n, 0.7),
    ),
    "clipped": (
        lambda p: np.clip(np.round(cells(p) + np.random.normal(0, 0.8, 6)), 0, 2).astype(int),
        lambda seen, n: normal_between(
            np.where(seen == 0, -np.inf, seen - 0.5), np.where(seen == 2, np.inf, seen + 0.5), n
        ),
    ),
    "floored at 0": (
        lambda p: np.maximum(cells(p) - 2 * np.random.normal(0, 0.4, 6), 0.0),
        lambda seen, n: np.where(seen == 0, stats.norm.cdf(0, n, 0.8), stats.norm.pdf(seen, n, 0.8)),
    ),
    "thresholded": (
        thresholded,
        lambda seen, n: np.where(seen == 0, stats.laplace.cdf(1, n), stats.laplace.pdf(seen, n)),
    ),
    "geometric": (
        lambda p: cells(p) + (np.random.geometric(0.6, 6) - np.random.geometric(0.6, 6)),
        lambda seen, n: 0.4 ** abs(seen - n),
    ),
    "uniform": (
        lambda p: np.maximum(cells(p) + np.random.randint(-1, 2, 6), 0),
        lambda seen, n: sum(np.maximum(n + shift, 0) == seen for shift in (-1, 0, 1)),
    ),
    "perturbed": (
        lambda p: cells(p) + np.random.choice([-2, 0, 1], 6, p=[0.2, 0.5, 0.3]),
        lambda seen, n: 0.2 * (seen == n - 2) + 0.5 * (seen == n) + 0.3 * (seen == n + 1),
    ),
    "rounded at random": (
        lambda p: cells(p) - cells(p) % 3 + 3 * np.random.binomial(1, cells(p) % 3 / 3),
        lambda seen, n: np.maximum(1 - abs(seen - n) / 3, 0),
    ),
    "growing": (
        lambda p: cells(p) + np.random.normal(0, np.sqrt(cells(p) + 1)),
        lambda seen, n: stats.norm.pdf(seen, n, np.sqrt(n + 1)),
    ),
    "running": (
        lambda p: np.cumsum(cells(p) + np.random.laplace(0, 1, 6)),
        lambda seen, n: stats.laplace.pdf(np.diff(seen, prepend=0), n),
    ),
    "thinned": (lambda p: np.random.binomial(cells(p), 0.7), lambda seen, n: stats.binom.pmf(seen, n, 0.7)),
}


def case(name, seed):
    """An observed program, and the true chance that the first record is ill."""
    rng = np.random.default_rng([seed, len(name)])
    weights, known = rng.dirichlet(np.full(len(PEOPLE), 2)), KNOWN[seed % len(KNOWN)]
    facts = [(known or {}).get(row, {}) for row in range(SIZE)]
    laws = [weights * (PEOPLE[list(own)] == pd.Series(own)).all(axis=1).to_numpy() for own in facts]
    data = PEOPLE.iloc[[rng.choice(len(PEOPLE), p=law / law.sum()) for law in laws]].reset_index(drop=True)
    function, likelihood = NOISY.get(name) or (PLAIN[name], None)
    np.random.seed(seed)
    seen, columns, odds, fits = function(data), PEOPLE.to_dict("series"), np.zeros(2), {}
    columns = {key: column.to_numpy() for key, column in columns.items()}
    cell_of = columns["area"] * 2 + columns["ill"]
    for rows in itertools.product(*map(np.flatnonzero, laws)):
        key = tuple(np.bincount(cell_of[list(rows)], minlength=6)) if likelihood else (rows[1], *sorted(rows))
        if key not in fits and likelihood:
            fits[key] = np.prod(likelihood(seen, np.array(key)))
        elif key not in fits:
            p = {label: column[list(rows)] for label, column in columns.items()}
            fits[key] = np.array_equal(flat(function(p)), flat(seen))
        if fits[key]:
            odds[columns["ill"][rows[0]]] += fits[key] * weights[list(rows)].prod()
    people = pv.Records("p", PEOPLE, SIZE, weights=weights, known=known)
    return pv.Program(dataset=[people], function=function, secret_seeds=True).given(output=seen), odds[
        1
    ] / odds.sum()


def flat(output):
    return np.hstack(output if isinstance(output, tuple) else (output,))


def request(model):
    return Request((model.event("p['ill'][0] == 1"),), model.conditions)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", [*PLAIN, *NOISY])
def test_the_exact_posterior(name, seed):
    program, truth = case(name, seed)
    found = analyse(program, lambda model: Counts(3).mean(request(model), Budget()))
    assert found.value == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "seed"), [("margins", 1), ("overlapping", 0), ("mean age", 2), ("clipped", 3)]
)
def test_the_chains(name, seed):
    program, truth = case(name, seed)

    def draws(model):
        task = Sampling(request(model), "mcmc", Effort(np.random.default_rng(0), Budget()), (), [])
        return CountsMCMC(3).sample(task)(4, 1000)

    found = analyse(program, draws)
    estimate = Tally().add(found.values[0], found.groups, "").proportion()
    assert abs(estimate.value - truth) <= 4 * estimate.stderr
