"""The least protection that meets a limit."""

import contextlib
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

import privana as pv


def noisy_count(scale):
    ill = pv.Bernoulli("ill", 0.2, num_elements=8)
    return pv.Program(dataset=[ill], function=lambda ill: ill.sum() + np.random.laplace(0, scale))


def epsilon(program):
    return pv.epsilon(program, "ill[0]")


def holding(value):
    return pv.Program(dataset=[pv.Constant("value", value)], function=lambda value: value)


def held(program):
    return float(program.inputs["value"].value.nodes[0].param)


def exactly(function):
    return lambda program: pv.Estimate.exactly(function(held(program)), "formula")


def test_laplace_noise_for_an_epsilon_from_either_end():
    found = pv.calibrate(noisy_count, epsilon, at_most=0.4, between=(0.1, 50))
    assert 2.5 <= found.value <= 2.51
    assert found.estimate <= 0.4
    assert str(found).startswith(f"Choose {found.value}:")
    found = pv.calibrate(lambda e: noisy_count(1 / e), epsilon, at_most=0.4, between=(0.01, 5))
    assert 0.398 <= found.value <= 0.4 + 1e-12


def test_a_floor_on_the_chance_of_a_wrong_guess():
    def response(flip):
        bits = [pv.Bernoulli("secret", 0.5), pv.Bernoulli("lie", flip)]
        return pv.Program(dataset=bits, function=lambda secret, lie: secret ^ lie)

    found = pv.calibrate(response, lambda p: pv.bayes_risk(p, "secret"), at_least=0.3, between=(0, 0.5))
    assert 0.3 - 1e-12 <= found.value <= 0.301


def test_coarser_rounding_may_leak_more():
    def rounded(step):
        return pv.Program(dataset=[pv.DiscreteUniform("x", 0, 11)], function=lambda x: x // step)

    def guess(program):
        return pv.bayes_vulnerability(program, "x >= 6")

    found = pv.calibrate(rounded, guess, at_most=0.9, among=range(1, 8), utility=lambda p: 1.0)
    assert (found.value, found.estimate.value) == (4, pytest.approx(10 / 12))
    assert found.table["safe"].tolist() == [False, False, False, True, False, False, False]
    assert "5 misses the limit" in str(found)


def test_a_dip_is_found_though_both_ends_fail_or_a_later_crossing_is_met_first():
    dip = exactly(lambda x: abs(x - 4) + 0.5)
    assert 3 <= pv.calibrate(holding, dip, at_most=1.5, between=(0, 7)).value <= 3.01

    def waves(x):
        return 1 - x / 10 + 0.4 * np.cos(2.5 * x)

    found = pv.calibrate(holding, exactly(waves), at_most=0.5, between=(0, 10))
    assert found.value == pytest.approx(optimize.brentq(lambda x: waves(x) - 0.5, 0.5, 1.25), rel=3e-3)


def test_a_plateau_at_the_limit_is_followed_to_its_edge():
    found = pv.calibrate(holding, exactly(lambda x: max(3 - x, 0)), at_most=0, between=(1, 100))
    assert 3 <= found.value <= 3.01


@pytest.mark.parametrize("where", [{"between": (1, 2)}, {"among": range(40)}])
def test_the_error_rate_is_kept_over_the_whole_search(where):
    """Every value just misses the limit, so any answer is wrong."""
    rng, wrong = np.random.default_rng(0), 0

    def measure(program):
        value = 1.0001 + rng.normal(0, 0.1)
        return pv.Estimate(value, 0.1, (value - 0.196, value + 0.196), False, "draws")

    program = holding(1)
    for _ in range(100):
        with contextlib.suppress(pv.InferenceError):
            wrong += bool(pv.calibrate(lambda _: program, measure, at_most=1, **where))
    assert wrong <= 5


def test_precision_is_spent_only_near_the_limit():
    asked = {}

    def measure(program):
        value, width = 1 / held(program), program.options["tolerance"] or 0.05
        asked[value] = width
        return pv.Estimate(value, width / 1.96, (value - width, value + width), False, "draws")

    found = pv.calibrate(holding, measure, at_most=0.3, between=(0.5, 100))
    assert 1 / 0.3 < found.value < 1.08 / 0.3
    assert all(width == 0.05 for value, width in asked.items() if abs(value - 0.3) > 0.1)


def test_a_sampled_measure_is_steered_and_repeats_with_a_seed():
    def shifted(scale):
        bit = pv.Bernoulli("bit", 0.5)
        return pv.Program(dataset=[bit], function=lambda bit: bit + np.random.normal(0, scale) > 0.5)

    def search():
        return pv.calibrate(
            shifted,
            lambda program: pv.probability(program, "output == bit", method="forward"),
            at_most=0.7,
            between=(0.2, 5),
            tolerance=0.002,
            random_seed=1,
        )

    found, truth = search(), 0.5 / stats.norm.ppf(0.7)
    assert truth <= found.value <= 1.08 * truth
    assert search().value == found.value


def test_a_lower_bound_or_a_refusal_never_passes():
    bound = pv.Estimate(0.5, 0.01, (0.5, 1.0), False, "an attacker", "lower")
    with pytest.raises(pv.InferenceError, match="Only its lower end"):
        pv.calibrate(holding, lambda _: bound, at_most=0.6, among=[1, 2])

    def measure(program):
        if held(program) < 3:
            raise pv.TooLarge("too large")
        return pv.Estimate.exactly(0, "formula")

    found = pv.calibrate(holding, measure, at_most=0.6, among=[1, 2, 3])
    assert found.value == 3
    assert "neither" in str(found)
    with pytest.raises(pv.InferenceError, match=r"closest is 2, which gives 0\.5 "):
        pv.calibrate(noisy_count, epsilon, at_most=0.1, between=(1, 2))


def test_a_bound_that_was_one_sided_for_lack_of_time_gets_more(monkeypatch):
    clock = [time.monotonic() + 1]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def measure(program):
        clock[0] += min(program.options["time_limit"], 100)
        if program.options["time_limit"] < 100:
            return pv.Estimate(0.1, 0.0, (0.1, np.inf), False, "a witness", "lower")
        return pv.Estimate.exactly(0.1, "a proof")

    assert pv.calibrate(holding, measure, at_most=1, among=range(20), time_limit=1000).value == 0


def test_the_plot_marks_the_choice_on_risk_against_usefulness():
    found = pv.calibrate(holding, exactly(lambda x: 1 / x), at_most=0.3, among=[1, 5, 10], utility=held)
    star = found.plot(Figure().subplots()).lines[-1]
    assert (star.get_xdata(), star.get_ydata()) == (5, 0.2)
    assert "<table" in found._repr_html_()


def test_the_largest_gain_of_any_class():
    frame = pd.DataFrame({"area": list("aabbbb"), "ill": [0, 1, 0, 0, 0, 1]})
    program = pv.Program(
        dataset=[pv.Records("people", frame, 1)], function=lambda people: people["ill"].sum()
    )
    for measure in ("bayes_vulnerability", "bayes_risk"):
        gain = pv.risk(program, "ill", ["area"], measure=measure, random_seed=1).gain
        assert gain.interval[0] - 1e-9 <= 0.5 <= gain.interval[1] + 1e-9
        assert gain.half_width < 0.03


@pytest.mark.parametrize(
    "change",
    [
        {"at_most": None},
        {"at_least": 1},
        {"at_most": float("nan")},
        {"between": (1, 1)},
        {"between": (1, np.inf)},
        {"between": None},
        {"among": [1]},
        {"between": None, "among": []},
        {"measure": lambda program: 0.1},
        {"measure": lambda program: pv.mutual_information(program, "value")},
        {"make_program": lambda value: value},
        {"utility": lambda program: "good"},
        {"seed": 1},
    ],
)
def test_bad_input(change):
    arguments = {"make_program": holding, "measure": exactly(abs), "at_most": 1, "between": (1, 2)}
    with pytest.raises(pv.SpecificationError):
        pv.calibrate(**arguments | change)


@pytest.mark.parametrize("where", [(0, 1e6), (0, 1e9), (0.69, 0.7)])
def test_the_crossing_is_found_closely_in_a_range_of_any_width(where):
    found = pv.calibrate(holding, exactly(lambda x: np.exp(-x)), at_most=0.5, between=where)
    assert 0 <= found.value - np.log(2) <= 2e-3 * min(np.log(2), where[1] - where[0])


def test_a_refusal_at_the_safe_end_or_of_the_utility_does_not_mislead():
    def measure(program):
        if held(program) < 1.1:
            raise pv.TooLarge("too large")
        return pv.Estimate.exactly(held(program), "formula")

    found = pv.calibrate(holding, measure, at_most=5, between=(1, 10), utility=measure)
    assert 4.99 <= found.value <= 5


def test_an_interval_without_a_standard_error_is_no_proof():
    def chosen(interval, **rest):
        estimates = [pv.Estimate(0, 0, interval, False, "draws", **rest), pv.Estimate.exactly(0, "formula")]
        return pv.calibrate(holding, lambda p: estimates[int(held(p))], at_most=0.1, among=[0, 1]).value

    assert [chosen((0, 0)), chosen((0, 0.09)), chosen((0, 0.05)), chosen((0, 0.09), proven=True)] == [
        1,
        1,
        0,
        0,
    ]
