"""Bounds, lists of data sets and posteriors on generated releases, against running them on every input."""

import contextlib
import itertools
import math
import os
import statistics
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana.budget import Budget
from privana.engines.request import Request
from privana.engines.solver import Solver
from privana.errors import Declined
from privana.lifting.model import analyse
from privana.values.equality import key

EXAMPLES = int(os.environ.get("PRIVANA_EXAMPLES", 24))


def looped(x, g):
    count, total, best = 0, 0, -9
    for value, member in zip(x, g):
        if member == 1:
            count += 1
            total += value
        if value > best:
            best = value
    return round(total / count) if count else None, best


def grouped(x, g):
    return pd.DataFrame({"x": x, "g": g}).groupby("g")["x"]


def rounded_up(x, g):
    return math.ceil(x.sum() / 2), int(x.mean())


STATISTICS = [
    lambda x, g: x.sum(),
    lambda x, g: g.sum(),
    lambda x, g: round(x.mean()),
    lambda x, g: round(x.mean(), 1),
    lambda x, g: round(float(x.mean()) / 5, 1),
    lambda x, g: round((x * 0.1).sum() / 2, 1),
    lambda x, g: (x * 0.1).sum() > 0.6,
    lambda x, g: np.floor((x * 0.1).sum() * 10),
    lambda x, g: np.median(x),
    lambda x, g: np.quantile(x, 0.3).round(),
    lambda x, g: statistics.median(x.tolist()),
    lambda x, g: x.max() - x.min(),
    lambda x, g: np.sort(x)[-2] + g.max(),
    lambda x, g: x[np.argsort(-x, kind="stable")[:2]].sum(),
    lambda x, g: round(x.std(), 1),
    lambda x, g: round(x.var(ddof=1)),
    lambda x, g: x.var(),
    lambda x, g: np.abs(x - x.mean()).sum().round(),
    lambda x, g: (x > x.mean()).sum(),
    lambda x, g: (x.sum() + 1) // 3 * 3,
    lambda x, g: x.sum() % 3,
    lambda x, g: x.sum() // (g.sum() + 1),
    lambda x, g: x.sum() * g.sum(),
    lambda x, g: np.round((x * g).sum() / 2) * 2,
    lambda x, g: np.bincount(g, minlength=2),
    lambda x, g: len(np.unique(x)),
    lambda x, g: round(x[g == 1].mean()) if g.sum() >= 2 else None,
    lambda x, g: np.median(x[g == 0]) if (g == 0).any() else None,
    lambda x, g: x[g == 1].max() if g.any() else -1,
    lambda x, g: round(x[g == 1].std(), 1) if g.sum() > 1 else None,
    lambda x, g: round(100 * (x[g == 1] > 1).sum() / max(g.sum(), 1) / 20),
    lambda x, g: np.where(g.sum() < 2, np.nan, (x * g).sum()),
    lambda x, g: np.digitize(x.sum(), [3, 6, 9]),
    lambda x, g: np.log1p(np.abs(x).sum()).round(1),
    lambda x, g: np.sin(x.mean() + g.mean()) > 0.5,
    lambda x, g: x[g == 0].max() - x[g == 0].min() if g.sum() < 3 else None,
    lambda x, g: x[g == 1].min() / 2 if g.any() else None,
    looped,
    rounded_up,
]
PANDAS = [
    lambda x, g: grouped(x, g).mean().round(),
    lambda x, g: grouped(x, g).median(),
    lambda x, g: grouped(x, g).std().round(1),
    lambda x, g: grouped(x, g).max(),
    lambda x, g: grouped(x, g).agg(["size", "sum"]),
]
ORDERED = [
    lambda x, g: x[0] + x[1],
    lambda x, g: np.argmax(x),
    lambda x, g: np.cumsum(x * g)[1:] // 3,
    lambda x, g: x[g.sum() % 3],
]
QUESTIONS = [
    "x",
    "x.sum()",
    "x.max()",
    "np.median(x)",
    "(x * g).sum()",
    "x.sum() / (1 + g.sum())",
    "round(x.mean())",
    "round(x.std(), 1)",
    "x[0] - x[1]",
    "(x * 0.1).sum()",
    "np.bincount(g, minlength=2)",
]
EVENTS = ["x.max() > 2", "x[0] == 1", "(x * g).sum() >= 3", "g.sum() == 2"]


def generated(seed):
    """The observed program, every input that gives its release, and whether the order of records shows."""
    rng = np.random.default_rng(seed)
    pandas, ordered = seed % 8 == 7, seed % 5 == 4
    size, low = 3 if pandas else 4, int(rng.choice([0, 1, -1]))
    chosen = [STATISTICS[seed * 5 % len(STATISTICS)], *rng.choice(STATISTICS, rng.integers(1, 3))]
    chosen += [rng.choice(PANDAS)] * pandas + [rng.choice(ORDERED)] * ordered

    def publish(x, g):
        return [statistic(x, g) for statistic in chosen]

    xs, gs = (
        np.array(list(itertools.product(values, repeat=size))) for values in (range(low, low + 4), (0, 1))
    )
    true = rng.choice(xs), rng.choice(gs)
    inputs = list(itertools.product(xs, gs))
    for statistic in chosen:
        seen = key(statistic(*true))
        inputs = [pair for pair in inputs if key(statistic(*pair)) == seen]
    dataset = [pv.DiscreteUniform("x", low, low + 3, size), pv.Bernoulli("g", 0.3, size)]
    return pv.Program(dataset=dataset, function=publish).given(output=publish(*true)), inputs, ordered, rng


@pytest.mark.parametrize("seed", sorted({*range(EXAMPLES), 207, 365}))  # presolve loses solutions of those
def test_bounds_lists_and_posteriors_agree_with_enumeration(seed):
    program, inputs, ordered, rng = generated(seed)
    for text in rng.choice(QUESTIONS, 2).tolist():
        values = np.array([eval(text, {"np": np, "x": x, "g": g}) for x, g in inputs])
        found = pv.bounds(program, text)
        assert np.all(found.sharp), text
        assert np.allclose([found.lower, found.upper], [values.min(0), values.max(0)], 1e-9, 1e-9), text
        witness = found.witness("upper", (0,) * np.ndim(found.upper))
        assert any((witness["x"] == x).all() and (witness["g"] == g).all() for x, g in inputs)

    rows = [tuple(zip(x.tolist(), g.tolist())) for x, g in inputs]
    for limit in (5000, 2):
        found = pv.reconstruct(program, limit)
        listed = [tuple(frame.itertuples(index=False, name=None)) for frame in found.datasets]
        bags, truth = [tuple(sorted(x)) for x in listed], {tuple(sorted(x)) for x in rows}
        assert len(set(listed)) == len(listed) and set(bags) <= truth
        assert found.complete or len(listed) == limit
        if found.complete:
            assert set(bags) == truth
            assert ordered or len(bags) == len(truth) or not pv.explain(program).traced
        for *cells, where, least, most in found.certain.itertuples(index=False, name=None):
            places = range(len(rows[0])) if where is None else np.atleast_1d(where)
            counts = Counter(sum(all(map(fits, cells, records[i])) for i in places) for records in rows)
            assert least <= min(counts) and max(counts) <= most

    event = rng.choice(EVENTS)
    weights = np.array([(0.3 / 0.7) ** g.sum() for _, g in inputs])
    truth = np.average([eval(event, {"x": x, "g": g}) for x, g in inputs], weights=weights)
    with contextlib.suppress(Declined):  # at a tie between float sums, or with too many solutions
        assert by_solver(program, event) == pytest.approx(truth, abs=1e-12)


def by_solver(program, event):
    def work(model):
        return Solver().mean(Request((model.event(event),), model.conditions), Budget()).value

    return analyse(program, work)


def test_the_solver_gives_most_of_the_posteriors():
    answered = 0
    for seed in range(10, 26, 2):
        with contextlib.suppress(Declined):
            answered += 0 <= by_solver(generated(seed)[0], "x.max() > 2") <= 1
    assert answered >= 6


def fits(cell, value):
    return cell is None or (value in cell if isinstance(cell, pd.Interval) else value == cell)
