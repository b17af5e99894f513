"""Leakage from draws: the interval holds the truth, and a hidden leak is never called small."""

import math
import zlib

import numpy as np
import pytest
from scipy import integrate, special, stats

import privana as pv
from privana.measures.counting import counted
from privana.measures.scores import Information


def program(function, *inputs):
    return pv.Program(dataset=list(inputs), function=function)


def opaque(function):
    """The same function behind a step that cannot be traced."""

    def boxed(x):
        return function(np.frombuffer(np.asarray(x).tobytes(), np.asarray(x).dtype).reshape(np.shape(x)))

    return boxed


def holds(estimate, truth, half_width=math.inf):
    """To twice the interval, which is about four standard errors."""
    low, high = estimate.interval
    assert 2 * low - estimate.value - 1e-9 <= truth <= 2 * high - estimate.value + 1e-9, estimate
    assert estimate.half_width <= half_width, estimate


def shares_information(records, chances):
    """What the count of each class tells about one record's class."""
    k = np.arange(1, records + 1)
    return sum(stats.binom.pmf(k, records, p) @ (k / records * np.log2(k / records / p)) for p in chances)


def test_counting_a_program():
    count = program(lambda x: x.sum(), pv.Bernoulli("x", 0.3, num_elements=20))
    found = pv.mutual_information(count, "x[0]", method="forward", random_seed=0)
    holds(found, shares_information(20, [0.3, 0.7]), 0.008)
    assert not found.exact and found == pv.mutual_information(count, "x[0]", method="forward", random_seed=0)
    for measure in (pv.bayes_risk, pv.min_entropy_leakage, pv.guessing_entropy, pv.entropy):
        holds(measure(count, "x[0]", method="forward", random_seed=0), measure(count, "x[0]").value, 0.04)
    holds(pv.epsilon(count, "x[0]", method="forward", random_seed=0), math.inf)
    counted = pv.channel(count, "x[0]", of="output > 6", method="forward", random_seed=0)
    np.testing.assert_allclose(
        counted[:, 1], stats.binom.sf([6, 5], 19, 0.3), atol=2 * counted.attrs["half_width"]
    )


def test_a_continuous_secret_among_other_records():
    total = program(lambda x: x.sum(), pv.Exponential("x", 1, num_elements=5))
    truth = (stats.gamma.entropy(5) - stats.gamma.entropy(4)) / math.log(2)
    holds(pv.mutual_information(total, "x[0]", random_seed=0, tolerance=0.02), truth, 0.02)


def test_a_continuous_secret_and_a_discrete_output():
    above = program(lambda x: x.sum() > 0, pv.Normal("x", num_elements=2))
    holds(pv.mutual_information(above, "x[0]", random_seed=0), 1 - 1 / math.log(4), 0.012)


def test_a_band_of_a_record_given_a_noisy_sum():
    noisy = program(lambda x: x.sum() + np.random.normal(), pv.Normal("x", num_elements=3))
    holds(pv.bayes_vulnerability(noisy, "x[0] > 0", random_seed=0), 0.5 + math.asin(0.5) / math.pi, 0.02)


def test_a_maximum_tells_a_band_and_sometimes_the_value():
    top = program(lambda x: x.max(), pv.Uniform("x", 0, 1, num_elements=4))
    left = integrate.quad(lambda m: 4 * m**3 * stats.entropy([p := 0.375 / m, 1 - p], base=2), 0.5, 1)[0]
    holds(pv.mutual_information(top, "x[0] > 0.5", random_seed=0), 1 - left, 0.008)
    assert pv.mutual_information(top, "x[0]", random_seed=0).interval == (math.inf, math.inf)


def test_many_noisy_answers_about_one_bit():
    answers = program(lambda bit: bit + np.random.normal(0, 4, size=16), pv.Bernoulli("bit"))
    holds(pv.bayes_vulnerability(answers, "bit", random_seed=0), stats.norm.cdf(0.5), 0.02)


def test_many_discrete_answers_about_one_bit():
    def flips(bit):
        return np.where(np.random.random(61) < 0.45, 1 - bit, bit)

    found = pv.bayes_vulnerability(program(flips, pv.Bernoulli("bit")), "bit", random_seed=0)
    holds(found, stats.binom.cdf(30, 61, 0.45), 0.02)


def test_a_black_box_that_adds_up_bands():
    boxed = program(opaque(lambda x: np.histogram(x, [0, 0.2, 0.7, 1])[0]), pv.Uniform("x", num_elements=30))
    assert not pv.explain(boxed).traced
    found = pv.mutual_information(boxed, "x[0]", random_seed=0)
    holds(found, shares_information(30, [0.2, 0.5, 0.3]), 0.008)
    assert not found.exact


def test_a_linear_black_box():
    boxed = program(
        opaque(lambda x: np.average(x, weights=[3, 1, 1, 1])), pv.Normal("x", 5, 2, num_elements=4)
    )
    holds(pv.mutual_information(boxed, "x[0]", random_seed=0), 1.0, 0.04)


def test_a_black_box_that_is_only_nearly_a_sum():
    def release(x):
        return -1 - x[0] if x[1:].sum() >= 19 else x.sum()

    k = np.arange(30)
    others = stats.binom.pmf(k, 29, 0.5)
    joint = np.zeros((2, 33))
    for bit in (0, 1):
        np.add.at(joint[bit], np.where(k >= 19, -1 - bit, k + bit), others / 2)
    truth = 1 + stats.entropy(joint.sum(0), base=2) - stats.entropy(joint.ravel(), base=2)
    boxed = program(opaque(release), pv.Bernoulli("x", num_elements=30))
    holds(pv.mutual_information(boxed, "x[0]", random_seed=0, tolerance=0.02), truth, 0.02)


HIDDEN = {
    "parity": (lambda x: 2 * int(x[1] * 1e9) + int(x[0] > 0.5)),
    "hash": (lambda x: zlib.crc32(bytes([int(x[0] > 0.5)]) + b"salt") ^ (int(x[1] * 1e6) << 32)),
    "low digits": (lambda x: np.round(x[1], 6) + 1e-8 * (x[0] > 0.5) + 1e-10 * x[2]),
    "fraction": (lambda x: np.floor(x[1] * 1e6) + 0.5 * (x[0] > 0.5) + 0.1 * x[2]),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_bit_is_never_called_small(name):
    hidden = program(HIDDEN[name], pv.Uniform("x", num_elements=3))
    assert 1.0 in pv.mutual_information(hidden, "x[0] > 0.5", random_seed=0, time_limit=1)
    trace = pv.infer(hidden, draws=250, random_seed=0, progressbar=False)
    for measure in (pv.mutual_information, pv.bayes_vulnerability):
        assert measure(trace, "x[0] > 0.5").interval[1] >= 1.0


def test_a_leak_in_one_rare_output_is_inside_the_interval():
    rare = program(lambda x, u: x if u < 0.0005 else -1, pv.DiscreteUniform("x", 0, 15), pv.Uniform("u"))
    for seed in range(3):
        assert 0.002 in pv.mutual_information(
            pv.infer(rare, draws=250, random_seed=seed, progressbar=False), "x"
        )


def test_ties_do_not_inflate_information():
    constant = pv.infer(
        program(lambda x: 0, pv.Bernoulli("x", 0.3)), draws=250, random_seed=0, progressbar=False
    )
    assert pv.mutual_information(constant, "x").value == pytest.approx(0, abs=1e-12)
    trace = pv.infer(
        program(lambda x: x + np.random.normal(), pv.Bernoulli("x")),
        draws=250,
        random_seed=0,
        progressbar=False,
    )
    one = f"output == {float(trace.posterior['output'].max())!r}"
    assert 0 <= pv.mutual_information(trace, one).value <= stats.entropy([1, 999], base=2) + 1e-12


def test_a_trace_of_continuous_values_gives_a_value_and_a_lower_bound():
    pair = program(lambda x: (x.sum(), x[1:].sum()), pv.Normal("x", num_elements=2))
    trace = pv.infer(pair, random_seed=0, progressbar=False)
    found = pv.mutual_information(trace, "x[0]", of="output[0]", random_seed=0)
    assert found.value == pytest.approx(0.5, abs=0.07) and found.interval[1] == math.inf
    assert pv.mutual_information(trace, "x[0]").value == math.inf
    holds(pv.entropy(trace, "x[0]"), stats.norm.entropy() / math.log(2), 0.1)
    with pytest.raises(pv.SpecificationError, match="Band it"):
        pv.bayes_vulnerability(trace, "x[0]")


def test_divergence_from_a_trace_and_from_a_program():
    seen = program(lambda x: x.sum(), pv.Bernoulli("x", 0.2, num_elements=10)).given(output=6)
    truth = special.rel_entr([0.6, 0.4], [0.2, 0.8]).sum() / math.log(2)
    assert pv.kl_divergence(seen, "x[0]").value == pytest.approx(truth)
    holds(pv.kl_divergence(pv.infer(seen, random_seed=0, progressbar=False), "x[0]"), truth, 0.08)
    low = program(lambda x: x.sum(), pv.Uniform("x", num_elements=2)).given("output < 1")
    holds(pv.kl_divergence(low, "x[0]", random_seed=0), 1 - 1 / math.log(4), 0.03)


def test_the_worst_prior_of_a_sampled_channel():
    coin = program(lambda bit: bit * (np.random.random() < 0.5), pv.Bernoulli("bit"))
    holds(pv.worst_case_prior(coin, "bit", method="forward", random_seed=0).leakage, math.log2(1.25), 0.01)


def test_a_continuous_secret_in_two_noisy_numbers():
    def release(x):
        return x[0] + x[1] + np.random.laplace(0, 1e-4), x[0] + x[2]

    found = pv.mutual_information(program(release, pv.Normal("x", num_elements=3)), "x[0]", random_seed=0)
    holds(found, math.log2(3) / 2, 0.04)


def test_a_secret_that_cannot_be_held_is_banded():
    above = program(lambda x: x.sum() > 0, pv.Normal("x", num_elements=4))
    holds(pv.mutual_information(above, "x[:2].mean()", random_seed=0), 1 - 1 / math.log(4), 0.015)


def test_records_are_pooled_only_if_their_order_does_not_matter():
    letters = pv.Categorical("x", [0.5, 0.3, 0.2], num_elements=25)

    def text(x):
        return " ".join(sorted("abc"[i] for i in x))

    found = pv.mutual_information(program(opaque(text), letters), "x[0]", random_seed=0)
    holds(found, shares_information(25, [0.5, 0.3, 0.2]), 0.008)
    first = program(opaque(lambda x: ("abc"[x[0]], "abc"[np.bincount(x).argmax()])), letters)
    holds(pv.mutual_information(first, "x[0]", random_seed=0), stats.entropy([5, 3, 2], base=2), 0.06)


def test_a_mean_of_whole_numbers_is_not_taken_for_continuous():
    mean = program(lambda x: x.mean(), pv.DiscreteUniform("x", 0, 80, num_elements=7))
    trace = pv.infer(mean, draws=100, random_seed=0, progressbar=False)
    holds(pv.bayes_vulnerability(trace, "output"), 1.0)


def test_text_that_keeps_changing_is_not_taken_for_a_constant():
    named = program(opaque(lambda x: "".join(map(str, x))), pv.Bernoulli("x", num_elements=40))
    assert 1.0 in pv.mutual_information(named, "x[0]", random_seed=0, time_limit=2)


@pytest.mark.parametrize("scale", [10**11, 10**17])
def test_the_last_digit_of_a_large_sum_is_not_taken_for_rounding(scale):
    def release(x):
        return scale * int(x[2:].sum()) + int(x[0] and x[1])

    boxed = program(opaque(release), pv.Bernoulli("x", num_elements=40))
    truth = stats.entropy([1, 3], base=2) - 0.5
    holds(pv.mutual_information(boxed, "x[0]", random_seed=0, tolerance=0.02), truth, 0.02)


def seldom_precise(x):
    return x + np.random.normal(0, 1e-7) if np.random.random() < 0.05 else np.random.normal()


@pytest.mark.parametrize(
    ("measure", "function", "secret", "truth"),
    [
        (pv.mutual_information, lambda x: 2 * x, "int(x * 10_000) % 2", 1.0),
        (pv.mutual_information, lambda x: 2 * x, "np.round(x, 5) > x", 1.0),
        (pv.bayes_vulnerability, lambda x: x, "x // 0.001", 1.0),
        (pv.mutual_information, seldom_precise, "x", 0.87),  # or more
        (pv.mutual_information, lambda x: np.maximum(x, 4.0), "x", math.inf),
        (pv.mutual_information, opaque(lambda x: float(x) if x > 3 else 0.0), "x", math.inf),
    ],
)
def test_bins_claim_no_upper_bound_on_what_is_finer_than_they_are(measure, function, secret, truth):
    found = measure(program(function, pv.Normal("x", 0, 1)), secret, random_seed=0, time_limit=2)
    assert found.interval[0] <= truth <= found.interval[1] + 1e-6


def test_a_rare_value_that_was_never_drawn_may_still_leak():
    never = np.zeros(1000, int)  # the likeliest draws of a bit that is 1 once in 2,000, and is published
    assert stats.bernoulli(0.0005).entropy() / math.log(2) in counted(Information(), never, never).estimate()


def test_noise_after_a_linear_black_box():
    noisy = program(lambda x: stats.trim_mean(x, 0.0) + np.random.normal(0, 0.3), pv.Normal("x", 0, 1, 10))
    holds(pv.mutual_information(noisy, "x[0]", random_seed=0), -math.log2(1 - 0.01 / 0.19) / 2, 0.01)


def test_laplace_noise_from_its_inverse_distribution_function():
    def release(x):
        u = np.random.random() - 0.5
        return x - np.sign(u) * np.log(1 - 2 * abs(u))

    found = pv.bayes_vulnerability(program(release, pv.Bernoulli("x", 0.5)), "x", random_seed=0)
    holds(found, 1 - math.exp(-0.5) / 2, 0.025)


def test_guesses_allow_for_a_rare_secret_with_endlessly_many_values():
    priors = [pv.Bernoulli("rare", 1e-5), pv.Geometric("wide", 1e-7)]
    program = pv.Program(dataset=priors, function=lambda rare, wide: np.random.normal() > 0)
    assert 101 in pv.guessing_entropy(program, "rare * wide", random_seed=0)
