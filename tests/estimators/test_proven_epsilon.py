"""Epsilon with an upper end from a proof, against quadrature of the two densities."""

import math

import numpy as np
import pytest
from scipy import stats

import privana as pv

rng = np.random.default_rng()


def epsilon(function, prior, secret="x[0]"):
    return pv.epsilon(pv.Program(dataset=[prior], function=function), secret, random_seed=1, cores=1)


def thresholded(x):
    noisy = x.sum() + rng.laplace(0, 2)
    return noisy if noisy > 3 else None


@pytest.mark.parametrize(
    "function",
    [
        lambda x: max(x.sum() + rng.laplace(0, 2), 0),
        lambda x: np.clip(x.sum() + rng.laplace(0, 2), 0, 6),
        lambda x: round(x.mean() + rng.laplace(0, 2 / 6), 1),
        thresholded,
    ],
)
@pytest.mark.parametrize("prior", [pv.Bernoulli("x", 0.3, num_elements=6), pv.Uniform("x", num_elements=6)])
def test_a_tail_that_shows_attains_the_sensitivity(function, prior):
    assert epsilon(function, prior).interval == pytest.approx((0.5, 0.5), abs=0.01)


def test_a_clamp_inside_the_range_is_not_said_to_attain_it():
    found = epsilon(lambda x: np.clip(x.sum() + rng.laplace(0, 1), 4, 6), pv.Bernoulli("x", num_elements=11))
    others, y = np.arange(11), np.linspace(4, 6, 201)[:, None]
    weights = stats.binom.pmf(others, 10, 0.5)
    laws = [
        np.r_[[stats.laplace.cdf(4, at), stats.laplace.sf(6, at)], stats.laplace.pdf(y, at)] @ weights
        for at in (others, others + 1)
    ]
    truth = np.abs(np.log(laws[0] / laws[1])).max()
    assert truth - 0.1 < found.interval[0] <= truth + 0.02 < found.interval[1] == 1


def test_a_threshold_before_the_noise_has_no_upper_end():
    found = epsilon(
        lambda x: x.sum() + rng.laplace(0, 1) if x.sum() >= 2 else None,
        pv.Bernoulli("x", 0.05, num_elements=10),
    )
    shown = math.log(stats.binom.sf(0, 9, 0.05) / stats.binom.sf(1, 9, 0.05))
    assert found.interval[0] >= shown - 1e-9
    assert found.interval[1] == math.inf


def test_inputs_that_go_with_the_secret_count_too():
    rate = pv.Beta("rate", 1, 1)
    found = epsilon(lambda x: max(x.sum() + rng.laplace(0, 1), 0), pv.Bernoulli("x", rate, num_elements=4))
    assert 1 < found.interval[0] <= found.interval[1]
