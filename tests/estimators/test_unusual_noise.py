"""Noise that multiplies or all but vanishes, and values that are huge or NaN."""

import json
import math

import numpy as np
import pytest
from scipy import stats

import privana as pv

RUN = {"random_seed": 0, "cores": 1}
BITS = 1 / math.log(2)
BIT = pv.Bernoulli("x")


def program(function, *inputs):
    return pv.Program(dataset=list(inputs), function=function)


def boxed(number):
    return json.loads(json.dumps(float(number)))


@pytest.mark.parametrize(
    "noise",
    [
        lambda: np.random.laplace(0, 0),
        lambda: np.random.laplace(0, 1e-15),
        lambda: np.random.normal(0, 1e-300),
        lambda: np.random.uniform(0, 1e-18),
    ],
)
def test_noise_that_vanishes_leaves_the_bare_count(noise):
    count = program(lambda x: x.sum() + noise(), pv.Bernoulli("x", num_elements=3))
    found = pv.bayes_vulnerability(count, "x[0]", **RUN)
    assert found.exact and found.value == pytest.approx(3 / 4)


@pytest.mark.parametrize("scale", [1e-6, 1e-15])
def test_very_small_noise_on_a_continuous_secret(scale):
    found = pv.mutual_information(
        program(lambda x: x + np.random.laplace(0, scale), pv.Normal("x")), "x", **RUN
    )
    assert (stats.norm.entropy() - stats.laplace.entropy(0, scale)) * BITS in found and found.half_width < 0.3


def test_noise_that_multiplies():
    uniform = program(lambda x: (1 + x) * np.random.uniform(0.5, 1.5), BIT)
    assert pv.bayes_vulnerability(uniform, "x", **RUN).value == pytest.approx(7 / 8)
    assert pv.mutual_information(
        program(lambda x: x * np.random.lognormal(), BIT), "x", **RUN
    ).value == pytest.approx(1)
    ratio = pv.epsilon(program(lambda x: (1 + x) * np.exp(np.random.laplace(0, 2)), BIT), "x", **RUN)
    assert ratio.exact and ratio.value == pytest.approx(math.log(2) / 2)
    found = pv.mutual_information(
        program(lambda x: np.exp(x) * np.random.lognormal(0, 0.5), pv.Normal("x")), "x", **RUN
    )
    assert math.log2(5) / 2 in found and found.half_width < 0.05


def test_a_factor_that_is_published_hides_nothing():
    def release(x):
        factor = np.random.lognormal()
        return (1 + x) * factor, factor > 0, factor

    assert 1 in pv.mutual_information(program(release, BIT), "x", time_limit=5, **RUN)


def test_information_after_an_assumed_total():
    """Given their total, Exponential records are a Dirichlet's shares."""
    shares = program(lambda x: x[0] + x[1], pv.Exponential("x", 1, num_elements=5)).assuming("x.sum() == 1")
    found = pv.mutual_information(shares, "x[0]", tolerance=0.1, **RUN)
    assert (stats.beta.entropy(2, 3) - stats.beta.entropy(1, 3) + 1 / 4) * BITS in found
    assert found.half_width < 0.1


def test_huge_values():
    largest = program(lambda x: 1e200 * x.max(), pv.Exponential("x", 1, num_elements=3))
    found = pv.expectation(largest, "output", **RUN)
    assert 11 / 6 * 1e200 in found and found.half_width < 1e199
    scaled = program(lambda x: 1e160 * (x + np.random.normal()), pv.Normal("x"))
    assert pv.mutual_information(scaled, "x").value == pytest.approx(0.5)


@pytest.mark.parametrize("odd", [1e250, math.inf, math.nan])
def test_a_black_box_that_tells_a_bit_by_an_odd_value(odd):
    box = program(lambda x: boxed(np.random.laplace() * (odd if x else 1)), BIT)
    assert pv.mutual_information(box, "x", time_limit=10, **RUN).interval[0] > 0.9
