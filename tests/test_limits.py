"""Limits of time and memory, and what messages and results own up to."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana import budget
from privana.measures.capacity import shannon_capacity

BITS = pv.Bernoulli("x", 0.3, num_elements=40)
RUN = {"random_seed": 0, "cores": 1}


def program(function, *inputs):
    return pv.Program(dataset=list(inputs), function=function)


def opaque_sum(x):
    return sum(json.loads(json.dumps(x.tolist())))


@pytest.mark.parametrize("query", [pv.mutual_information, pv.bayes_vulnerability, pv.epsilon])
@pytest.mark.parametrize("prior", [BITS, pv.Normal("x", num_elements=3)])
def test_with_no_time_a_black_box_gets_the_trivial_interval(query, prior):
    found = query(program(opaque_sum, prior), "x[0] > 0", time_limit=1e-6, **RUN)
    assert found.interval[1] >= 0.88 and "black box" in found.method


def test_a_capacity_that_is_cut_short_still_brackets_the_truth():
    _, low, high = shannon_capacity(np.array([[1, 0], [0.5, 0.5]]), budget.Budget(seconds=-1))
    assert low < np.log2(1.25) < high


def test_the_limit_of_a_control_group_is_the_memory(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "job" / "memory.max").write_text("2000000\n")
    monkeypatch.setattr(budget, "_PROCESS", tmp_path)
    monkeypatch.setattr(budget, "_GROUPS", tmp_path)
    monkeypatch.setattr(budget, "_installed_memory", budget._installed_memory.__wrapped__)
    with pytest.raises(pv.TooLarge):
        pv.infer(program(np.sum, BITS), draws=10_000, progressbar=False)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS")
def test_the_limit_of_the_process_is_the_memory():
    script = (
        "import resource; from privana.budget import Budget\n"
        "resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)); print(Budget().memory)"
    )
    assert 0 < float(subprocess.check_output([sys.executable, "-c", script])) < 1 << 29


@pytest.mark.parametrize("query", [pv.mutual_information, pv.min_entropy_leakage, pv.epsilon])
def test_a_guard_on_a_secret_that_is_known_already_is_refused(query):
    people = pv.Records("x", pd.DataFrame({"ill": [0, 1, 1], "age": [1, 2, 3]}), 3, known={0: {"ill": 1}})
    known = program(lambda x: x["ill"].sum(), people), "x['ill'][0]"
    for asked in (known, (program(np.sum, BITS).assuming("x[0] == 1"), "x[0]")):
        leakage = query(*asked, **RUN)
        assert leakage.value == pytest.approx(0)
        with pytest.raises(pv.SpecificationError, match="already fixes"):
            assert leakage < 0.01
    assert query(program(lambda x: x[1:].sum(), BITS), "x[0]") < 0.01


def test_a_guard_on_an_assumed_continuous_secret_is_refused():
    assumed = program(np.sum, pv.Normal("x", num_elements=3)).assuming("x[0] == 2")
    with pytest.raises(pv.SpecificationError, match="already fixes"):
        assert pv.mutual_information(assumed, "x[0]") < 0.01


@pytest.mark.parametrize(("bound", "advice"), [(None, "smaller tolerance"), ("lower", "guard as failed")])
def test_an_undecided_guard_gets_advice_that_can_work(bound, advice):
    with pytest.raises(pv.InferenceError, match=advice) as refusal:
        assert pv.Estimate(0.1, 0.1, (0, 1), False, "counting", bound) < 0.5
    assert ".value" not in str(refusal.value)
