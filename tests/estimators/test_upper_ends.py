"""Upper ends rest on the graph, where draws and even grids would miss what is rare or narrow."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.measures.counting import counted
from privana.measures.scores import OneGuess

RUN = {"random_seed": 0, "cores": 1}
BITS = 1 / math.log(2)
NORMAL, BIT, THREE = pv.Normal("x"), pv.Bernoulli("x"), pv.Exponential("x", 1, num_elements=3)


def program(function, *inputs):
    return pv.Program(dataset=list(inputs), function=function)


def test_a_held_out_bound_has_its_own_chance_error():
    """The output tells nothing and seldom repeats, so the fitted attacker's scores have no spread."""
    misses = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        outputs = np.unique(rng.integers(10**6, size=500), return_inverse=True)[1]
        misses += counted(OneGuess(), outputs, (rng.random(500) < 0.3).astype(int)).interval[0] > 0.7
    assert misses <= 4


@pytest.mark.parametrize(
    ("function", "bits"),
    [
        (lambda x: np.digitize(x, [0.5, 2, 40]), 2),
        (lambda x: x * (10 - x) > 24.9999, 1),
        (lambda x: (x == 5) + 2 * (x > 9), math.log2(3)),
        (lambda x: abs(np.random.laplace(x, 1) - 500) < 1, math.log2(2 - 1 / math.e)),
        (lambda x: np.random.random() < np.exp(-abs(x - 31)), 1),
        (lambda x: np.clip(x, 700, 702) + np.random.laplace(), 1),
        (lambda x: abs(x * np.random.binomial(1, 0.05) - 500) < 1, math.log2(1.05)),
        (lambda x: np.tanh(x - 777) + np.random.laplace(), 1),
    ],
)
def test_the_worst_prior_finds_all_that_matters_in_a_vast_range(function, bits):
    found = pv.worst_case_prior(program(function, pv.Uniform("x", 0, 1e8)), "x", "bayes", **RUN).leakage
    assert bits in found and found.half_width < 0.02


def test_epsilon_compares_the_values_in_a_narrow_band():
    banded = program(
        lambda x: 3.0 * (abs(x - 17) < 0.01) + x / 100 + np.random.laplace(), pv.Uniform("x", 0, 100)
    )
    assert pv.epsilon(banded, "x", **RUN).value == pytest.approx(3.17, abs=0.001)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if np.random.random() < 1e-9 else x + np.random.laplace(),
        lambda x: 2 * x if x > 5 else x + np.random.laplace(),
        lambda x: x + np.random.normal() * np.random.binomial(1, 1 - 1e-7),
        lambda x: np.random.normal(x, 1.0 * (np.random.random() > 1e-7)),
        lambda x: x + max(np.random.normal(5, 1), 0),
        lambda x: x + np.random.normal(0, 0),
    ],
)
def test_a_rare_path_that_shows_the_secret_makes_information_infinite(function):
    assert pv.mutual_information(program(function, NORMAL), "x", **RUN).interval == (math.inf, math.inf)


def test_a_step_that_is_flat_shows_no_more_than_its_value():
    assert 1 in pv.mutual_information(
        program(lambda x: np.copysign(2.5, x), NORMAL), "x", time_limit=5, **RUN
    )


def test_noise_that_may_cancel_leaves_no_upper_end():
    def release(x):
        noise = np.random.normal()
        return x + noise - (noise if np.random.random() < 1e-7 else 0)

    assert pv.mutual_information(program(release, NORMAL), "x", **RUN).bound == "lower"


def test_a_group_that_is_never_alone_keeps_its_upper_end():
    inputs = pv.Normal("x", num_elements=6), pv.Bernoulli("member", num_elements=6)
    total = program(lambda x, member: (x * member).sum() if member.sum() >= 3 else 0.0, *inputs)
    y, x = np.linspace(-12, 12, 481), np.linspace(-6, 6, 241)[:, None]
    density = sum(
        stats.binom.pmf(k, 5, 0.5) / 2 * stats.norm.pdf(y, own * x, k**0.5)
        for own in (0, 1)
        for k in range(3 - own, 6)
    )
    weights = stats.norm.pdf(x.ravel()) * 0.05
    truth = weights @ (density * np.log2(density / (weights @ density))).sum(axis=1) * 0.05
    found = pv.mutual_information(total, "x[0]", tolerance=0.05, **RUN)
    assert truth in found and found.half_width < 0.06


@pytest.mark.parametrize("shape", [0.2, 0.7])
def test_noise_whose_density_soars(shape):
    found = pv.mutual_information(
        program(lambda x: x + np.random.gamma(shape), pv.Exponential("x", 1)), "x", time_limit=5, **RUN
    )
    assert (stats.gamma.entropy(1 + shape) - stats.gamma.entropy(shape)) * BITS in found


@pytest.mark.parametrize(
    ("rare", "mean"),
    [
        (lambda x: 1e9 if x.sum() > 19 else 0, 1e9 * stats.gamma.sf(19, 3)),
        (lambda x: np.where(x[0] > 6, np.where(x[1] > 6, 1e7, 0), 0), 1e7 * math.exp(-12)),
        (lambda x: 1e7 * np.maximum(x[2] - 13, 0), 1e7 * math.exp(-13)),
        (lambda x: 1e7 * np.random.poisson(1e-6), 10),
    ],
)
def test_a_mean_allows_for_a_rare_large_value(rare, mean):
    fined = program(lambda x: x[0] * x[1] + rare(x), THREE)
    assert 1 + mean in pv.expectation(fined, "output", **RUN)
    assert pv.belief(fined, "output", **RUN).table["prior_high"]["mean"] > 1 + mean


def test_a_mean_allows_for_one_rich_row():
    staff = pv.Records("staff", pd.DataFrame({"pay": np.r_[np.full(99_999, 50.0), 1e7]}), 1)
    noisy = program(lambda staff: staff["pay"].max() * np.random.uniform(0, 2), staff)
    assert 150 in pv.expectation(noisy, "output", method="forward", **RUN)


def test_a_gain_allows_for_secrets_that_were_not_drawn():
    inputs = pv.Bernoulli("famous", 1e-7), THREE
    shown = program(lambda famous, x: 100 * famous + x.sum(), *inputs)
    assert 2 - 1e-7 in pv.g_vulnerability(shown, "famous", [[1, 0], [0, 1e7]], time_limit=5, **RUN)

    def gain(guess, x):
        return 1e9 * (x > 16) + guess * (x > 1)

    sign = program(lambda x: x.sum() > 3, THREE)
    assert 1e9 * math.exp(-16) + 1 / math.e in pv.g_vulnerability(
        sign, "x[0]", gain, guesses=[0, 1], time_limit=2, **RUN
    )


FAR = 1e12 * stats.norm.sf(6)


@pytest.mark.parametrize(
    ("rare", "prior", "mean"),
    [
        (lambda z: 1e12 * z**1e9, pv.Uniform("z"), 1e3),
        (lambda z: 1e12 * np.exp(-((1e9 * z - 3e8) ** 2)), pv.Uniform("z"), 1e3 * math.pi**0.5),
        (lambda z: 1e-10 * np.exp(7 * z), pv.Normal("z"), 1e-10 * math.exp(24.5)),
        (lambda z: 5e11 * (1 + np.tanh(1e3 * (z - 6))), pv.Normal("z"), FAR),
        (lambda z: 1e12 * np.round(z[7] / 12) ** 2, pv.Normal("z", num_elements=20), 2 * FAR),
        (lambda z: 1e15 * z.prod(), pv.Bernoulli("z", 0.5, num_elements=40), 1e15 / 2**40),
        (lambda z: 1e-20 * 9.0 ** z.sum(), pv.Bernoulli("z", 0.25, num_elements=45), 1e-20 * 3**45),
    ],
)
def test_a_mean_allows_for_a_far_tail(rare, prior, mean):
    costly = program(lambda z, x: x[0] * x[1] + rare(z), prior, THREE)
    low, high = pv.expectation(costly, "output", method="forward", time_limit=0.3, **RUN).interval
    assert low < 1 + mean < high


def test_thin_tails_cost_a_mean_little():
    found = pv.expectation(program(lambda x: np.exp(x), NORMAL), "output", method="forward", **RUN)
    assert abs(found.value - math.exp(0.5)) < 2 * found.half_width < 0.25


def test_a_trace_allows_for_values_that_it_never_drew():
    rare = program(lambda flag, x: x + 1e9 * flag, pv.Bernoulli("flag", 1e-6), NORMAL)
    trace = pv.infer(rare, progressbar=False, **RUN)
    assert pv.expectation(trace, "output").interval[1] > 1e3
    assert pv.expectation(trace, "x + 1e9 * flag").interval[1] > 1e3
    assert pv.bayes_risk(trace, "flag", of="x > 0").interval[1] > 1e-6


def test_guesses_allow_for_a_rare_secret_with_many_values():
    inputs = pv.Bernoulli("flag", 1e-6), pv.DiscreteUniform("k", 1, 10**10), THREE
    unrelated = program(lambda flag, k, x: x.max() > 1, *inputs)
    assert pv.guessing_entropy(unrelated, "flag * k", time_limit=0.5, **RUN).interval[1] > 5000


def test_independence_does_not_excuse_an_impossible_assumption():
    unrelated = program(lambda x, z: z[3], BIT, pv.Bernoulli("z", 0.5, num_elements=4))
    with pytest.raises(pv.ImpossibleObservation):
        pv.mutual_information(unrelated.assuming("z[:3].sum() == 1").assuming("z[0] + z[1] == 2"), "x")


def test_the_entropy_of_a_soaring_density_is_refused():
    with pytest.raises(pv.InferenceError, match="soars"):
        pv.entropy(program(lambda u: u, pv.Uniform("u")), "u ** 20", **RUN)


def test_a_rare_point_mass_leaves_a_differential_entropy_no_lower_end():
    found = pv.entropy(program(lambda x: x, NORMAL), "np.minimum(x, 5)", **RUN)
    assert found.interval[0] == -math.inf and found.bound == "upper"


def test_a_far_step_counts_in_a_posterior_and_in_a_trace():
    noisy = program(lambda x: x + np.random.normal(), pv.Normal("x", 0, 1e3)).given(output=0.0)
    for source in (noisy, pv.infer(noisy, progressbar=False, **RUN)):
        found = pv.expectation(source, "x + 1e12 * np.round(x / 12) ** 2", time_limit=0.3, **RUN)
        assert found.interval[1] > 2 * FAR
