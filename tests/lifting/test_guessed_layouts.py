"""A black box that has always given one kind of result may still give another."""

import math

import numpy as np
import pandas as pd
import pytest

import privana as pv

RARE = 0.001
KINDS = pv.Categorical("k", [0.5, RARE, 0.5 - RARE])
BIT = pv.Bernoulli("bit", 0.5)
ENTROPY = -RARE * math.log2(RARE) - (1 - RARE) * math.log2(1 - RARE)
RESULTS = [
    ([], [1]),
    ((), (1,)),
    ({}, {"a": 1}),
    ([[], {}], [[1], {}]),
    (np.zeros(0), np.zeros(1)),
    (np.zeros((2, 0)), np.zeros((2, 1))),
    (np.zeros(1), np.zeros(2)),
    (pd.Series([], dtype=float), pd.Series([1.0])),
    (pd.DataFrame(), pd.DataFrame({"a": [1]})),
    (pd.Series([1.0]), pd.Series([1.0, 2.0])),
    ("ok", "rare!"),
    ("", "x"),
]


def choosing(usual, unusual):
    def box(k):
        with memoryview(b""):
            return unusual if k == 1 else usual

    return box


def assert_holds(found, truth):
    low, high = found.interval
    assert low - 1e-9 <= truth <= high + 1e-9, found


@pytest.mark.parametrize(("usual", "unusual"), RESULTS)
def test_a_result_that_is_usually_the_same_still_leaks(usual, unusual):
    box = choosing(usual, unusual)
    for function in (box, lambda k: box(k), lambda k: [0, box(k)]):
        program = pv.Program(dataset=[KINDS], function=function)
        assert pv.mutual_information(program, "k == 1").value == pytest.approx(ENTROPY)
    assert pv.probability(program.given(output=[0, unusual]), "k == 1").value == pytest.approx(1)


@pytest.mark.parametrize(
    ("usual", "unusual", "test"),
    [
        (1.0, None, lambda result: result is None),
        (1, "<5", lambda result: isinstance(result, str)),
        (1, "<5", lambda result: result == "<5"),
        (True, 2, lambda result: result > 1),
        ("ok", "rare", lambda result: result == "rare"),
        ([], [1], lambda result: len(result)),
        ([1], [1, 1], lambda result: len(result) - 1),
        ((1,), (1, 1), lambda result: len(result) - 1),
        ((1,), (1, 1), lambda result: sum(1 for _ in result[1:])),
        ({"a": 1}, {"b": 1}, lambda result: "b" in result),
        (np.ones(1), np.ones(2), lambda result: result.size - 1),
    ],
)
def test_code_that_reads_the_form_of_a_result_is_not_folded_away(usual, unusual, test):
    """The bit is shown only when the box, which does not read it, surprises. That tells RARE bits."""
    box = choosing(usual, unusual)
    shown = [
        lambda k, bit: bit + 2 if test(box(k)) else 0,
        lambda k, bit: (box(k), [0, 1 + bit][int(test(box(k)))]),
        lambda k, bit: (np.arange(2) + bit + 2)[: int(test(box(k)))].sum(),
    ]
    for function in shown:
        program = pv.Program(dataset=[KINDS, BIT], function=function)
        assert_holds(pv.mutual_information(program, "bit", random_seed=1), RARE)
    program = pv.Program(dataset=[KINDS, BIT], function=lambda k, bit: box(k))
    assert_holds(pv.probability(program, lambda output: bool(test(output))), RARE)
    told = pv.mutual_information(program, "bit", of=lambda output, bit: bit + 2 if test(output) else 0)
    assert_holds(told, RARE)


def test_an_observation_that_fits_no_example_is_not_called_impossible():
    box = choosing(np.ones(1), np.ones(2))
    program = pv.Program(dataset=[KINDS], function=lambda k: box(k) + 1).given(output=[2, 2])
    assert pv.probability(program, "k == 1").value == pytest.approx(1)


def test_a_call_that_seldom_changes_its_argument_is_not_a_black_box_on_its_own():
    def clean(values):
        with memoryview(b""):
            if values[0] == 1:
                values[1] = 9
            return 0

    def release(k):
        values = np.array([k, 0])
        return clean(values) + values[1]

    assert_holds(pv.probability(pv.Program(dataset=[KINDS], function=release), "output == 9"), RARE)


def test_a_call_that_seldom_changes_a_list_outside_is_not_a_black_box_on_its_own():
    warnings = []

    def check(k):
        with memoryview(b""):
            warnings.extend([k] * int(k == 1))
            return 0

    program = pv.Program(dataset=[KINDS], function=lambda k: check(k) + len(warnings))
    assert_holds(pv.probability(program, "output == 1"), RARE)
    assert warnings == []
