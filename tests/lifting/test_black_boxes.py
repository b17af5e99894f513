"""Black boxes give right answers whatever they return, wherever they run."""

import dataclasses
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana.graph.plan import Plan
from privana.lifting import workers
from privana.lifting.model import analyse
from tests.lifting.agreement import assert_agrees, lifted, program_of

SHIFT = 0
outside = np.random.default_rng()


def real(value):
    """The same value, by a way that cannot be traced."""
    with memoryview(b""):
        return value


def boxed(function):
    def release(ints, towns):
        with memoryview(b""):
            return function(ints, towns)

    return release


@dataclasses.dataclass
class Summary:
    low: int
    towns: set


@pytest.mark.parametrize(
    "function",
    [
        lambda ints, towns: None,
        lambda ints, towns: {"a": ints.sum(), "b": (towns[0], ints / 2), "c": towns},
        lambda ints, towns: ints[ints > 0],
        lambda ints, towns: "hidden" if ints[0] > 3 else ints.mean(),
        lambda ints, towns: pd.DataFrame({"n": ints, "t": towns, "c": pd.cut(ints, [0, 2, 9])}),
        lambda ints, towns: pd.Series(towns).value_counts(),
        lambda ints, towns: Summary(ints.min(), set(towns)),
        lambda ints, towns: ints.sort() or ints,
    ],
)
def test_any_result_comes_back_as_it_was(function):
    assert assert_agrees(boxed(function), traced=False).black_boxes


def rare(x):
    with memoryview(b""):
        return None if x < 0.02 else 1.0


def test_a_rare_kind_of_result_is_not_lost():
    program = program_of(rare)
    found = pv.probability(program, "output is None", random_seed=1, tolerance=0.001)
    assert not found.exact and abs(found.value - 0.002) < 4 * found.stderr
    trace = pv.infer(program.given(output=None), draws=10, chains=2, random_seed=1, progressbar=False)
    assert float(trace.posterior["x"].max()) < 0.02


def test_a_function_that_raises_shows_the_input():
    with pytest.raises(pv.ProgramError, match="k = 0") as caught:
        lifted(lambda k: 1 / int(k))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_rare_failure_of_traced_code_is_found():
    def release(x):
        if x > 9.99:
            raise KeyError("too high")
        return x

    with pytest.raises(pv.ProgramError, match=r"x = 9\.99"):
        lifted(release)


@pytest.mark.parametrize("wrap", [lambda value: value, real])
def test_code_may_raise_on_draws_that_are_ruled_out(wrap):
    program = program_of(lambda k: 6 // int(wrap(k))).assuming("k != 0")
    found = pv.probability(program, "output > 2", random_seed=1)
    assert abs(found.value - 1 / 3) <= 4 * found.stderr + 1e-12


def noisy(n):
    with memoryview(b""):
        return n + SHIFT + outside.random() + np.random.random()


def outputs(function, cores):
    def work(model):
        return Plan(model.output.nodes).run(500, np.random.default_rng(3), cores=cores)[0]

    return analyse(program_of(function), work)


def test_workers_give_the_same_draws_and_see_the_present_globals(monkeypatch):
    monkeypatch.setattr(workers, "START_SECONDS", 0)
    monkeypatch.setattr(workers, "TASK_SECONDS", 1e-9)
    monkeypatch.setattr(sys.modules[__name__], "SHIFT", 100)
    alone, shared = outputs(noisy, 1), outputs(noisy, 2)
    np.testing.assert_array_equal(alone, shared)
    assert len(set(shared)) == 500 and shared.min() > 100


def process_id(n):
    with memoryview(b""):
        return __import__("os").getpid()


def test_dask_gives_the_same_draws():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config("dask"),
    ):
        shared, processes = outputs(noisy, 1), set(outputs(process_id, 1))
    np.testing.assert_array_equal(outputs(noisy, 1), shared)
    assert process_id(0) not in processes
