"""Verification meets every kind of row, and a worst case passes over no failure."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana.lifting import real_code


def tables_tried(monkeypatch, weights, rows):
    seen, real = [], real_code.RealCall.on

    def spy(call, arguments):
        seen.append(arguments[0]["kind"].tolist())
        return real(call, arguments)

    monkeypatch.setattr(real_code.RealCall, "on", spy)
    people = pv.Records("people", pd.DataFrame({"kind": range(len(weights))}), rows, weights)
    assert pv.explain(pv.Program(dataset=[people], function=lambda people: people["kind"].sum())).traced
    return [frozenset(table) for table in seen]


def test_each_kind_is_tried_alone_and_in_pairs_however_rare(monkeypatch):
    tried = tables_tried(monkeypatch, [1, 1e-12, 1e-30, 1, 1e-6, 1e-9, 1], 5)
    for count in (1, 2):
        assert set(map(frozenset, itertools.combinations(range(7), count))) <= set(tried)


def test_each_of_many_kinds_is_tried(monkeypatch):
    assert frozenset.union(*tables_tried(monkeypatch, 0.5 ** np.arange(200), 6)) == set(range(200))


def test_dropping_a_label_that_may_be_absent_raises():
    people = pv.Records("people", pd.DataFrame({"cause": ["flu", "other"]}), 20, [0.6, 0.4])
    program = pv.Program(
        dataset=[people], function=lambda people: people["cause"].value_counts().drop("other")
    )
    with pytest.raises(pv.ProgramError, match="KeyError"):
        pv.probability(program, "len(output) == 1")


def test_equal_values_in_a_group_have_no_spread():
    people = pv.Records("people", pd.DataFrame({"team": "a", "dose": [0.1, 0.7]}), 3)
    program = pv.Program(dataset=[people], function=lambda people: people.groupby("team")["dose"].std()["a"])
    assert pv.probability(program, "output > 0").value == pytest.approx(3 / 4)


def test_what_float32_code_returned_is_possible():
    def spread(bits):
        return bits.astype(np.float32).std()

    program = pv.Program(dataset=[pv.Bernoulli("bits", 0.5, num_elements=12)], function=spread)
    seen = program.given(output=spread(np.arange(12) % 4 > 0))
    assert pv.probability(seen, "bits[0] == 1").value == pytest.approx(0.5)


def checked_count(ill, others):
    if others.sum() + ill > 60:
        raise ValueError("implausible")
    return ill + np.random.laplace(0, 10)


def checked_total(ill, others):
    if others.sum() + 20 * ill > 700:
        raise ValueError("implausible")
    return ill + np.random.laplace(0, 10)


def with_others(function, others):
    return pv.Program(dataset=[pv.Bernoulli("ill", 0.5), others], function=function)


@pytest.mark.parametrize("measure", [pv.epsilon, pv.worst_case_prior])
def test_a_worst_case_passes_over_no_failure(measure):
    program = with_others(checked_count, pv.Bernoulli("others", 0.3, num_elements=60))
    assert pv.mutual_information(program, "ill").value < 0.01
    with pytest.raises(pv.ProgramError, match="implausible"):
        measure(program, "ill")
    with pytest.raises(pv.InferenceError, match="may raise on line"):
        measure(with_others(checked_total, pv.Normal("others", 100, 10, num_elements=4)), "ill")


@pytest.mark.parametrize(
    "program",
    [
        with_others(checked_count, pv.Bernoulli("others", 0.3, num_elements=59)),
        with_others(checked_total, pv.Uniform("others", 0, 150, num_elements=4)),
        with_others(
            lambda ill, others: round(ill + np.random.laplace(0, 10)) + 0 * len(others),
            pv.Normal("others", 0, 1, 2),
        ),
    ],
)
def test_a_failure_that_cannot_happen_does_not_stop_a_worst_case(program):
    assert math.isclose(pv.epsilon(program, "ill", random_seed=0).value, 0.1, rel_tol=0.3)
