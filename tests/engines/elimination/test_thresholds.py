"""Random programs that compare, clip and round continuous values, against simulation."""

import numpy as np
import pytest

from privana.budget import Budget
from privana.engines import elimination
from privana.engines.request import Request
from privana.errors import Declined
from privana.graph import build, families
from privana.graph.plan import Plan

BUDGET = Budget(allowed=2.0)
RECORDS = 5
DRAWS = 40_000


def generate(seed):
    """A count of bits, and a scalar made from it and from continuous draws."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    bits = build.random(families.BERNOULLI, "bits", [0.4], (RECORDS,))
    count, first = build.reduce("sum", bits), build.gather(bits, 0)
    law = pick(
        (families.NORMAL, [pick(0.5, first, bits), 1.5]),
        (families.LAPLACE, [0.0, 0.7]),
        (families.UNIFORM, [-1.0, 3.0]),
        (families.EXPONENTIAL, [rng.choice([0.5, 1.0], RECORDS)]),
    )
    x = build.random(law[0], "x", law[1], (RECORDS,))

    def changed(y, *others):
        other = pick(round(rng.normal(), 1), 2.0, *others)
        return pick(
            lambda: build.apply(pick("add", "subtract", "multiply"), *pick((y, other), (other, y))),
            lambda: build.apply("divide", y, other),
            lambda: build.apply(pick("maximum", "minimum"), y, other),
            lambda: build.apply(pick("absolute", "negative", "rint", "floor", "trunc"), y),
            lambda: build.where(build.apply("less", y, other), y, pick(other, build.apply("add", y, 1.0))),
            lambda: build.cast(build.bucket(y, np.array([-0.5, 0.25, 1.0]), pick("left", "right")), float),
        )()

    for _ in range(rng.integers(3)):
        x = changed(x, bits, first)
    y = pick(
        lambda: build.gather(x, pick(0, 1)),
        lambda: build.reduce(pick("max", "min"), x),
        lambda: build.gather(build.sort(x), rng.integers(RECORDS)),
    )()
    for _ in range(rng.integers(3)):
        y = changed(y, first, count)
    return count, y


def simulated(seed):
    count, y = generate(seed)
    counts, ys = Plan([count, y]).run(DRAWS, np.random.default_rng(seed))
    return count, y, counts, ys


def test_comparisons_agree_with_simulation():
    answered = 0
    for seed in range(80):
        count, y, counts, ys = simulated(seed)
        level = np.round(np.nan_to_num(ys[0], posinf=0, neginf=0), 1) + 0.013
        try:
            table = elimination.joint(Request((count, build.apply("greater", y, level))), BUDGET)
        except Declined:
            continue
        answered += 1
        exact = np.bincount(2 * table.values[0] + table.values[1], table.probability, 12)
        seen = np.bincount(2 * counts + (ys > level), minlength=12) / DRAWS
        assert (abs(seen - exact) <= 5 * np.sqrt(exact / DRAWS) + 2 / DRAWS * (exact > 0)).all(), seed
    assert answered > 60


def test_an_equality_is_the_limit_of_a_window():
    answered = 0
    for seed in range(80, 130):
        count, y, _, ys = simulated(seed)
        if not np.isfinite(seen := ys[0]):
            continue
        exactly = (build.same(y, seen),)
        window = build.apply("greater", y, seen - 1e-7), build.apply("less", y, seen + 1e-7)
        try:
            means = [elimination.mean(Request((count,), x), BUDGET).value for x in (exactly, window)]
            draws = elimination.sample(Request((y,), exactly), 20, np.random.default_rng(0), BUDGET)
        except Declined:
            continue
        answered += 1
        assert means[0] == pytest.approx(means[1], abs=1e-4), seed
        assert draws.values[0] == pytest.approx(seen), seed
    assert answered > 35
