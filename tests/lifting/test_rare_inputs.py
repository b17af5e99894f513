"""Inputs that a few trials would miss, code that keeps state, and results that are hard to compare."""

import functools
import math
import random

import numpy as np
import pytest
from scipy import stats

import privana as pv

BIT = pv.Bernoulli("bit", 0.5)
DIE = pv.DiscreteUniform("die", 1, 6)
RARE = pv.Categorical("k", [0.5, 1e-7, 0.5 - 1e-7])  # 1 is rare, and at neither end of the support


def program(prior, function):
    return pv.Program(dataset=[prior], function=function)


def changed_through_an_alias(k):
    table = {"counts": np.zeros(2) + k}
    counts = table["counts"]
    if k == 1:
        table["counts"] += 5
    return counts[0]


def read_late(k):
    factor = 1
    terms = (factor * term for term in (k, k))
    if k == 1:
        factor = 7
    return sum(terms)


def caught(k):
    try:
        with np.errstate(all="raise"):
            return 1 / (k - 1)
    except FloatingPointError:
        return 9.0


def unassigned(k):
    if k != 1:
        result = k
    return result


def untraceable(k):
    try:
        return 10 // int(k - 1)
    finally:
        pass


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        changed_through_an_alias,
        read_late,
        caught,
        lambda k: max(-3, (k - 1) / abs(k - 1)),
        lambda k: round(0.15 * float(k), 1),
        lambda k: str(0 if k == 1 else k / 4 + 1),
    ],
)
def test_a_rare_input_gives_what_the_real_function_gives(function):
    seen = program(RARE, function).given(output=function(np.int64(1)))
    assert pv.probability(seen, "k == 1") == pv.Estimate.exactly(1, "variable elimination")


@pytest.mark.parametrize("function", [lambda k: 10 // int(k - 1), unassigned, untraceable])
def test_a_rare_failure_is_reported_unless_it_is_assumed_away(function):
    with pytest.raises(pv.ProgramError, match="k = 1"):
        pv.probability(program(RARE, function), "output > 0")
    chance = pv.probability(program(RARE, function).assuming("k != 1"), "output > 0")
    assert chance.value == pytest.approx((0.5 - 1e-7) / (1 - 1e-7), rel=1e-12)


def test_a_negligible_failure_matters_only_once_it_is_observed():
    share = program(pv.Bernoulli("ill", 0.5, num_elements=60), lambda ill: 1 / int(ill.sum()))
    assert pv.probability(share, "output < 2").exact
    with pytest.raises(pv.ProgramError):
        pv.probability(share.given("ill.sum() < 2"), "output < 2")


def test_python_rounds_shares_as_python_does():
    shares = program(pv.DiscreteUniform("count", 0, 200), lambda count: round(int(count) / 200, 2))
    values, counts = np.unique([round(count / 200, 2) for count in range(201)], return_counts=True)
    assert pv.explain(shares).traced
    assert pv.belief(shares, "output").prior.to_dict() == pytest.approx(dict(zip(values, counts / 201)))


def test_remembered_noise_is_fresh_in_each_draw():
    memo = {}

    def permanent_response(bit):
        return memo.setdefault(int(bit), bit if np.random.random() < 0.75 else 1 - bit)

    @functools.cache
    def coin():
        return np.random.random() < 0.75

    for function in (permanent_response, lambda bit: bit if coin() and coin() else 1 - bit):
        chance = pv.probability(program(BIT, function), "output == bit", random_seed=1)
        assert abs(chance.value - 0.75) < 4 * chance.stderr < 0.05
    assert memo == {}


def test_each_draw_starts_from_the_same_state():
    class Accountant:
        def __init__(self):
            self.spent, self.log = 0, []

        def __call__(self, bit):
            self.spent += 1
            self.log.append(bit)
            return bit if self.spent < 40 else 0

    total = 0

    def running_total(bit):
        nonlocal total
        total += bit
        return total

    accountant = Accountant()
    for function in (accountant, accountant, accountant, running_total):
        assert pv.probability(program(BIT, function), "output == 1").value == pytest.approx(0.5)
    assert (accountant.spent, accountant.log, total) == (0, [], 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda die: map(abs, [die % 2]),
        lambda die: (value for value in [die % 2]),
        lambda die: {"odd": die % 2}.values(),
        lambda die: ValueError(int(die % 2)),
        lambda die: 10**30 + int(die % 2),
        lambda die: np.uint64(2**63) + np.uint64(die % 2),
        lambda die: np.timedelta64(die % 2, "D"),
        lambda die: np.array(["2000-01-01"], "M8[ns]") + die % 2,
    ],
)
def test_unusual_results_are_told_apart(function):
    seen = program(DIE, function).given(output=function(np.int64(1)))
    assert pv.probability(seen, "die == 1").value == pytest.approx(1 / 3)


def test_an_iterator_inside_a_result_is_refused():
    with pytest.raises(pv.SpecificationError, match="such as a list"):
        pv.belief(program(DIE, lambda die: [map(abs, [die])]), "output")


@pytest.mark.parametrize(
    ("function", "output", "possible"),
    [
        (lambda die: die, 1.2, range(1, 7)),
        (lambda die: None if die == 1 else 1.0 * die, 1.2, range(2, 7)),
        (lambda die: (die, "abbbcc"[die - 1]), (1.2, "b"), range(2, 5)),
        (lambda die: [die] * 2 if die > 3 else [die], [1.2], range(1, 4)),
    ],
)
def test_precision_blurs_numbers_and_nothing_else(function, output, possible):
    seen = program(DIE, function).given(output=output, precision=1)
    truth = stats.norm.pdf(2, 1.2) / stats.norm.pdf(possible, 1.2).sum()
    assert pv.probability(seen, "die == 2").value == pytest.approx(truth)


def test_precision_leaves_a_label_in_a_condition_exact():
    both = program(DIE, lambda die: (die, "abbbcc"[die - 1]))
    seen = both.given("output[0] == 2 and output[1] == 'b'", precision=1)
    assert pv.probability(seen, "die == 2").value == pytest.approx(1 / (1 + math.exp(-0.5) + math.exp(-2)))


def test_an_observed_float_is_equal_to_itself():
    seen = program(DIE, lambda die: 0.1 * die).given(output=0.3)
    assert [pv.probability(seen, f"output {sign} 0.3").value for sign in ("==", "!=")] == [1, 0]


def test_a_black_box_may_raise_on_most_of_what_is_assumed_away():
    def first_two(bits):
        try:
            return [0, 1][bits.sum()]
        finally:
            pass

    few = program(pv.Bernoulli("bits", 0.5, num_elements=10), first_two).assuming("bits.sum() < 2")
    assert pv.probability(few, "output == 1").value == pytest.approx(10 / 11)


def test_a_count_that_was_not_suppressed_has_a_mean():
    shown = program(DIE, lambda die: None if die < 2 else die).given("output is not None")
    assert pv.expectation(shown, "output").value == pytest.approx(4)


def test_a_step_too_large_for_the_graph_runs_as_real_code():
    for function in (
        lambda bit: bit + np.random.multinomial(10**9, [0.5, 0.5])[0] % 2,
        lambda bit: bit + random.sample(range(10**9), 2)[0] % 2,
    ):
        assert 0.5 in pv.probability(program(BIT, function), "output == 1", random_seed=1)


def test_a_trace_with_blanked_draws_is_refused():
    draws = pv.infer(program(DIE, lambda die: die % 2), draws=50, random_seed=1, progressbar=False).posterior
    draws = getattr(draws, "dataset", draws)
    with pytest.raises(pv.SpecificationError, match="blank"):
        pv.probability(draws.where(draws["die"] > 3), "die == 4")
