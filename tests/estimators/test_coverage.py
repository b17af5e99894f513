"""Each sampled estimator, reached through the public API, holds a known truth about 19 times in 20."""

import math
import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import privana as pv

SEEDS = int(os.environ.get("PRIVANA_EXAMPLES", 12))


def program(function, *inputs):
    return pv.Program(dataset=list(inputs), function=function)


def shares_information(records, chances):
    """What the count of each class tells about one record's class."""
    k = np.arange(1, records + 1)
    return sum(stats.binom.pmf(k, records, p) @ (k / records * np.log2(k / records / p)) for p in chances)


def opaque_sum(x):
    return int(np.frombuffer(np.asarray(x).tobytes(), x.dtype).sum())


def flips(bit):
    return np.where(np.random.random(41) < 0.45, 1 - bit, bit)


def maximum_information():
    def left(top):
        return 4 * top**3 * stats.entropy([p := 0.375 / top, 1 - p], base=2)

    return 1 - integrate.quad(left, 0.5, 1)[0]


COUNT = program(np.sum, pv.Bernoulli("x", 0.3, num_elements=6))
SIGN = program(lambda x: x.sum() > 0, pv.Normal("x", num_elements=2))
KINDS = pd.DataFrame({"kind": np.repeat(np.arange(8), np.arange(1, 9))})
BITS = partial(pv.mutual_information, tolerance=0.03)
GUESS = partial(pv.bayes_vulnerability, tolerance=0.03)

# The query, its program, its secret, the truth, and words of the method that must answer.
CASES = {
    "a share": (
        partial(pv.probability, method="forward"),
        COUNT,
        "output > 2",
        stats.binom.sf(2, 6, 0.3),
        "",
    ),
    "a mean": (pv.expectation, program(np.max, pv.Exponential("x", 1, num_elements=3)), "output", 11 / 6, ""),
    "counting": (
        partial(BITS, method="forward"),
        COUNT,
        "x[0]",
        shares_information(6, [0.3, 0.7]),
        "counting",
    ),
    "bins": (
        BITS,
        program(np.max, pv.Uniform("x", 0, 1, num_elements=4)),
        "x[0] > 0.5",
        maximum_information(),
        "bins",
    ),
    "bands": (
        partial(BITS, tolerance=0.06),
        program(lambda x: x.sum() > 0, pv.Normal("x", num_elements=4)),
        "x[:2].mean()",
        1 - 1 / math.log(4),
        "bins",
    ),
    "a held secret": (BITS, SIGN, "x[0]", 1 - 1 / math.log(4), "nested"),
    "a held secret under noise": (
        partial(BITS, tolerance=0.1),
        program(lambda x: x[0] + np.random.laplace(0, 1e-9) + x[1:], pv.Normal("x", num_elements=3)),
        "x[0]",
        math.log2(3) / 2,
        "nested",
    ),
    "a pool of signals": (
        GUESS,
        program(lambda x: x.sum() + np.random.normal(), pv.Normal("x", num_elements=3)),
        "x[0] > 0",
        2 / 3,
        "nested",
    ),
    "convolution": (
        BITS,
        program(np.sum, pv.Exponential("x", 1, num_elements=5)),
        "x[0]",
        (stats.gamma.entropy(5) - stats.gamma.entropy(4)) / math.log(2),
        "convolution",
    ),
    "several noisy numbers": (
        GUESS,
        program(lambda bit: bit + np.random.normal(0, 4, size=16), pv.Bernoulli("bit")),
        "bit",
        stats.norm.cdf(0.5),
        "exact posterior",
    ),
    "independent answers": (
        GUESS,
        program(flips, pv.Bernoulli("bit")),
        "bit",
        stats.binom.cdf(20, 41, 0.45),
        "exact posterior",
    ),
    "counts of records": (
        BITS,
        program(lambda rows: np.bincount(rows["kind"], minlength=8), pv.Records("rows", KINDS, 60)),
        "rows['kind'][0]",
        shares_information(60, np.arange(1, 9) / 36),
        "exact posterior",
    ),
    "a surrogate": (
        partial(BITS, tolerance=0.05, cores=1),
        program(opaque_sum, pv.Bernoulli("x", 0.3, num_elements=40)),
        "x[0]",
        shares_information(40, [0.3, 0.7]),
        "checked",
    ),
    "entropy": (
        partial(pv.entropy, method="forward", tolerance=0.03),
        COUNT,
        "output",
        stats.binom.entropy(6, 0.3) / math.log(2),
        "counting",
    ),
    "divergence": (
        partial(pv.kl_divergence, method="forward", tolerance=0.03),
        COUNT.given(output=4),
        "x[0]",
        special.rel_entr([4 / 6, 2 / 6], [0.3, 0.7]).sum() / math.log(2),
        "counting",
    ),
}


def allowed_misses():
    """More than this happens once in 300 runs of a right estimator."""
    return stats.binom.isf(1 / 300, SEEDS, 0.05)


@pytest.mark.parametrize("name", CASES)
def test_the_interval_holds_the_truth(name):
    query, asked, secret, truth, words = CASES[name]
    found = [query(asked, secret, random_seed=seed) for seed in range(SEEDS)]
    assert all(words in estimate.method and not estimate.exact for estimate in found), found[0]
    assert sum(truth not in estimate for estimate in found) <= allowed_misses()
    assert max(estimate.half_width for estimate in found) <= 0.1


def test_the_entries_of_a_counted_channel_are_within_their_margin():
    truth = stats.binom.sf([2, 1], 5, 0.3)
    misses = 0
    for seed in range(SEEDS):
        found = pv.channel(COUNT, "x[0]", of="output > 2", method="forward", random_seed=seed)
        misses += abs(found[:, 1] - truth).max() > found.attrs["half_width"]
    assert misses <= allowed_misses()
