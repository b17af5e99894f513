"""Seeded small programs that turn on something rare, with truths from enumeration or quadrature.

As a benchmark, it asks for each with sampling forced, and counts the intervals that hold.
"""

import itertools
import sys
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import integrate, stats

import privana as pv
from benchmarks.timing import print_table

PROGRAMS = 500
TOLERANCE = 0.1


class Case(NamedTuple):
    program: pv.Program
    event: str
    truth: float


def _seen(function, output, *priors):
    return pv.Program(dataset=list(priors), function=function).given(output=output)


def _chance(log_weights, holds):
    weights = np.exp(log_weights - np.max(log_weights))
    return float(np.sum(weights * holds) / weights.sum())


def _rarity(rng):
    """A chance, and the standard deviations at which a Normal density is about as small."""
    chance = 10 ** -rng.uniform(1, 8)
    return chance, float(np.sqrt(-2 * np.log(chance)) * rng.uniform(0.85, 1.25))


def rare_flags(rng):
    n, (p, far) = int(rng.integers(2, 6)), _rarity(rng)
    shifts = far * n**0.5 * rng.uniform(0.8, 1.3, n)
    output, flags = far * n**0.5, np.array(list(itertools.product((0, 1), repeat=n)))
    logs = stats.bernoulli.logpmf(flags, p).sum(axis=1) + stats.norm.logpdf(output, flags @ shifts, n**0.5)
    priors = pv.Bernoulli("f", p, num_elements=n), pv.Normal("x", num_elements=n)
    program = _seen(lambda f, x: (x + shifts * f).sum(), output, *priors)
    return Case(program, f"f[{n - 1}] == 1", _chance(logs, flags[:, -1]))


def rare_count(rng):
    (rate, far), counts = _rarity(rng), np.arange(40)
    size = far * rng.uniform(0.6, 1.4)
    logs = stats.poisson.logpmf(counts, rate) + stats.norm.logpdf(far, size * counts)
    priors = pv.Poisson("claims", rate), pv.Normal("x", 0, 0.5, num_elements=4)
    program = _seen(lambda claims, x: x.sum() + size * claims, far, *priors)
    return Case(program, "claims > 0", _chance(logs, counts > 0))


def rare_row(rng):
    pay = np.r_[rng.binomial(20, 0.5, int(10 ** rng.uniform(1.5, 4))), rng.integers(40, 200)]
    scale, output = rng.uniform(1, 4), float(rng.uniform(0.6, 1.1) * pay[-1] + 10)
    law = np.bincount(pay) / len(pay)
    first, second = np.indices((len(law),) * 2)
    weights = np.outer(law, law) * stats.laplace.pdf(output, first + second, scale)
    rows = pv.Records("rows", pd.DataFrame({"pay": pay}), 2)
    program = _seen(lambda rows: rows["pay"].sum() + np.random.laplace(0, scale), output, rows)
    return Case(program, "rows['pay'][0] > 30", float(weights[-1].sum() / weights.sum()))


def rare_branch(rng):
    (p, far), wide = _rarity(rng), rng.uniform(5, 30)

    def release(u, x):
        if u < p:
            return x + np.random.normal(0, wide)
        return x + np.random.normal(0, 1)

    output = far * 2**0.5
    logs = np.log([p, 1 - p]) + stats.norm.logpdf(output, 0, np.hypot(1, [wide, 1]))
    return Case(_seen(release, output, pv.Uniform("u"), pv.Normal("x")), f"u < {p!r}", _chance(logs, [1, 0]))


def clipped_total(rng):
    n, edge = int(rng.integers(2, 6)), rng.uniform(0.3, 2)
    high = int(rng.integers(1, n))
    scores = pv.Normal("x", 0.5, 0.5 / edge, num_elements=n)
    return Case(_seen(lambda x: np.clip(x, 0, 1).sum(), float(high), scores), "x[0] >= 1", high / n)


def suppressed_mean(rng):
    n, p, counts = int(rng.integers(4, 12)), rng.uniform(0.3, 0.6), np.arange(3)
    priors = pv.Bernoulli("member", p, num_elements=n), pv.Normal("x", num_elements=n)
    program = _seen(lambda member, x: 0.0 if member.sum() < 3 else x[member == 1].mean(), 0.0, *priors)
    return Case(program, "member[0] == 1", _chance(stats.binom.logpmf(counts, n, p), counts / n))


def heavy_tails(rng):
    df, scale, output = rng.uniform(1, 4), rng.uniform(0.3, 3), 10 ** rng.uniform(0.5, 3)

    def mass(centre, way):  # on the side of the midpoint that has this mode
        def density(x):
            return stats.t.pdf(x, df) * stats.t.pdf((output - x) / scale, df)

        steps = np.r_[0, np.geomspace(1e-4, 1, 4000)]
        sides = (centre + way * steps * output / 2, centre - way * np.r_[0, np.geomspace(1e-4, 1e7, 6000)])
        return sum(abs(integrate.trapezoid(density(x), x)) for x in sides)

    def release(x):
        return x + scale * np.random.standard_t(df)

    program = _seen(release, output, pv.Prior("x", pm.StudentT.dist(nu=df, mu=0, sigma=1)))
    return Case(program, f"x > {output / 2!r}", mass(output, -1) / (mass(output, -1) + mass(0, 1)))


def funnel(rng):
    n, output = int(rng.integers(2, 8)), 10 ** -rng.uniform(0, 7)
    cut, spread = output**0.5 / 2, np.geomspace(1e-10, 50, 200_000)
    logs = np.log(spread) - spread + stats.norm.logpdf(output, 0, spread * n**0.5)
    changes = pv.Normal("x", 0, pv.Exponential("spread", 1), num_elements=n)
    return Case(_seen(np.sum, output, changes), f"spread < {cut!r}", _chance(logs, spread < cut))


def small_product(rng):
    output, size = 10 ** -rng.uniform(0, 6), np.geomspace(1e-10, 10, 200_000)
    logs = stats.norm.logpdf(size) + np.logaddexp(*stats.norm.logpdf([output / size, -output / size], 1, 0.5))
    program, cut = _seen(lambda x: x * np.random.normal(1, 0.5), output, pv.Normal("x")), output**0.5
    return Case(program, f"abs(x) < {cut!r}", _chance(logs, size < cut))


def unlike_weights(rng):
    n, p = int(rng.integers(8, 13)), rng.uniform(0.2, 0.5)
    weights, bits = rng.integers(1, 200, n), np.array(list(itertools.product((0, 1), repeat=n)))
    output = int(weights @ (rng.random(n) < 0.5))
    logs = np.where(bits @ weights == output, stats.bernoulli.logpmf(bits, p).sum(axis=1), -np.inf)
    program = _seen(lambda x: x @ weights, output, pv.Bernoulli("x", p, num_elements=n))
    return Case(program, "x[0] == 1", _chance(logs, bits[:, 0]))


KINDS = (
    rare_flags,
    rare_count,
    rare_row,
    rare_branch,
    clipped_total,
    suppressed_mean,
    heavy_tails,
    funnel,
    small_product,
    unlike_weights,
)


def miss(seed):
    """How far the truth lies outside the interval, in widths of the interval. ``None`` for a refusal."""
    case = KINDS[seed % len(KINDS)](np.random.default_rng(seed))
    options = {"method": "mcmc", "random_seed": seed, "cores": 1, "tolerance": TOLERANCE}
    try:
        low, high = pv.probability(case.program, case.event, **options).interval
    except pv.InferenceError:
        return None
    return max(low - case.truth, case.truth - high, 0) / max(high - low, 1e-9)


def _row(name, misses, seconds):
    answered = np.array([size for size in misses if size is not None])
    return name, len(misses), len(misses) - len(answered), int((answered == 0).sum()), answered.max(), seconds


def main(programs=PROGRAMS) -> None:
    def rows():
        misses, began = [], time.process_time()
        for number, kind in enumerate(KINDS):
            start = time.process_time()
            misses += (found := [miss(seed) for seed in range(number, programs, len(KINDS))])
            yield _row(kind.__name__.replace("_", " "), found, time.process_time() - start)
        yield _row("all", misses, time.process_time() - began)

    print_table(["Kind", "Programs", "Refused", "Held", "Worst miss (widths)", "CPU s"], rows())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
