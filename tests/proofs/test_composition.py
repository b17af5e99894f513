"""Numerical composition against Google's dp_accounting, and against sums over all outcomes."""

import math

import numpy as np
import pytest
from scipy import stats

from privana.proofs.composition import Composition


@pytest.mark.parametrize(
    ("laplace", "gaussian"),
    [((0.1,) * 100, 0.0), ((0.02,) * 1000, 0.0), ((0.3, 0.11, 0.7), 0.0), ((0.2,) * 10 + (0.05,) * 7, 0.5)],
)
def test_epsilon_lies_between_the_estimates_of_dp_accounting(laplace, gaussian):
    losses = pytest.importorskip("dp_accounting.pld.privacy_loss_distribution")
    ends = []
    for pessimistic in (False, True):
        options = {"pessimistic_estimate": pessimistic, "use_connect_dots": pessimistic}
        total = losses.from_gaussian_mechanism(1 / gaussian, **options) if gaussian else None
        for size in set(laplace):
            step = losses.from_laplace_mechanism(1 / size, **options).self_compose(laplace.count(size))
            total = step if total is None else total.compose(step)
        ends.append(total.get_epsilon_for_delta(1e-6))
    found = Composition(laplace, (), gaussian).epsilon(1e-6)
    assert max(ends[0], ends[1] * (1 - 1e-4)) <= found <= ends[1] * 1.002


@pytest.mark.parametrize("epsilon", [0.0, 0.77, 3.0, 9.0])
def test_delta_of_pure_steps_is_never_understated(epsilon):
    sizes, counts = np.array([0.3, 0.071]), np.array([25, 40])
    hits = np.indices(counts + 1).reshape(2, -1).T
    chances = stats.binom.pmf(hits, counts, 1 / (1 + np.exp(-sizes))).prod(axis=1)
    truth = chances @ np.maximum(-np.expm1(epsilon - (2 * hits - counts) @ sizes), 0)
    found = Composition(pure=tuple(np.repeat(sizes, counts))).delta(epsilon)
    assert truth * (1 - 1e-9) <= found <= truth * 1.05


def test_the_ends_of_the_range():
    assert Composition((0.5, 0.25)).epsilon(0.0) == 0.75
    assert Composition((0.5, 0.25)).delta(0.75) == 0
    assert Composition(gaussian=1.0).epsilon(0.0) == math.inf
    assert Composition(gaussian=1.0).delta(1000.0) > 0
    assert Composition((2000.0,)).epsilon(0.5) == pytest.approx(2000 - 2 * math.log(2), abs=0.5)
