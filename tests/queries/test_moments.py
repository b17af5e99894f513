import math

import numpy as np
import pytest
from scipy import stats

import privana as pv


def program(function, *priors):
    return pv.Program(dataset=list(priors), function=function)


SUM = program(lambda x: x.sum(), pv.Normal("x", 0, 1, num_elements=3)).given(output=3)
FIRST = stats.norm(1, math.sqrt(2 / 3))


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        ("x[0] > 2", FIRST.sf(2)),
        ("x[0] > 12", FIRST.sf(12)),
        ("0 < x[0] < 2", FIRST.cdf(2) - FIRST.cdf(0)),
        ("abs(x[0] - 2) > 1", FIRST.sf(3) + FIRST.cdf(1)),
        ("x[0] > x[1] + 1", stats.norm.sf(1 / math.sqrt(2))),
        ("output >= 3", 1),
        ("output > 3", 0),
        ("x[0] == 1", 0),
    ],
)
def test_a_linear_event_under_a_gaussian_is_exact(event, truth):
    estimate = pv.probability(SUM, event)
    assert estimate.exact and estimate.value == pytest.approx(truth, rel=1e-9, abs=0)


def test_an_event_in_two_directions_is_sampled():
    estimate = pv.probability(SUM, "x[0] > 1 and x[1] > 1", random_seed=0)
    assert estimate.method == "gaussian"
    assert not estimate.exact and abs(estimate.value - 1 / 6) < 4 * estimate.stderr
    with pytest.raises(pv.InferenceError, match="gaussian: the event compares more than one"):
        pv.probability(SUM, "x[0] > 1 and x[1] > 1", method="exact")


def test_a_tail_beyond_a_cut_support_is_never_a_confident_zero():
    estimate = pv.probability(program(lambda n: n * n % 1000 + n, pv.Poisson("n", 2)), "n * n > 2500")
    assert stats.poisson.sf(50, 2) in estimate or estimate == pytest.approx(
        stats.poisson.sf(50, 2), abs=0, rel=1e-6
    )


def test_stopping_at_a_tolerance_keeps_coverage_and_the_seed_repeats():
    skewed = program(lambda x: x, pv.Exponential("x", 1))
    found = [pv.expectation(skewed, "x**2", method="forward", random_seed=seed) for seed in range(100)]
    assert np.mean([2 in estimate for estimate in found]) >= 0.9
    assert found[0] == pv.expectation(skewed, "x**2", method="forward", random_seed=0) != found[1]
    assert pv.expectation(skewed, "x", method="forward", tolerance=0.004, random_seed=0).half_width <= 0.004


def test_a_small_probability_is_tightened():
    estimate = pv.probability(
        program(lambda x: x, pv.Uniform("x", 0, 1)), "x < 0.001", method="forward", random_seed=0
    )
    assert estimate.half_width <= estimate.value / 5 and abs(estimate.value - 0.001) < 4 * estimate.stderr


def test_a_large_value_that_was_never_drawn_is_allowed_for():
    trace = pv.infer(program(lambda rich: 1e9 * rich, pv.Bernoulli("rich", 1e-6)), random_seed=0)
    assert 1000 in pv.expectation(trace, "output")


def test_an_observed_number_has_a_finite_interval():
    estimate = pv.expectation(pv.infer(SUM, random_seed=0), "output")
    assert 3 in estimate and estimate.half_width < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exat"}, "Did you mean 'exact'"),
        ({"tolerance": 0}, "tolerance"),
        ({"time_limit": "1"}, "time_limit"),
        ({"random_seed": -1}, "random_seed"),
        ({"cores": 0}, "cores"),
        ({"seed": 1}, "Unknown option 'seed'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(pv.SpecificationError, match=message):
        pv.probability(SUM, "x[0] > 0", **options)


def test_bad_subjects_are_named():
    with pytest.raises(pv.SpecificationError, match="NaN or infinite"):
        pv.expectation(SUM, "np.log(x[0])")
    with pytest.raises(pv.SpecificationError, match="Expected a Program, or a trace"):
        pv.probability("x[0] > 0", SUM)


def test_a_count_and_a_mean_released_together_are_each_exact():
    priors = [pv.Bernoulli("ill", 0.2, num_elements=10), pv.Normal("ages", 40, 10, num_elements=4)]
    program = pv.Program(dataset=priors, function=lambda ill, ages: (ill.sum(), ages.mean()))
    seen = program.given(output=(7, 52.0))
    assert pv.probability(seen, "ill[0] == 1", method="exact").value == pytest.approx(0.7)
    assert pv.expectation(seen, "ages[0]", method="exact").value == pytest.approx(52)
    with pytest.raises(pv.ImpossibleObservation):
        pv.expectation(program.given(output=(11, 52.0)), "ages[0]")


def test_a_huge_value_in_a_far_tail_is_not_cut_from_an_exact_mean():
    program = pv.Program(dataset=[pv.Poisson("n", 2)], function=lambda n: 1e100 if n > 60 else 1.0)
    found = pv.expectation(program, "output")
    assert found.exact and found.value == pytest.approx(1 + 1e100 * stats.poisson.sf(60, 2), rel=1e-9)
