import collections
import dataclasses
import datetime
import enum
import json
import pickle
import subprocess
import sys
from fractions import Fraction

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import privana as pv
from privana.inference import codec
from privana.values.equality import key

PRIORS = [
    pv.Categorical("town", [0.7, 0.3], labels=["a", "b"], num_elements=3),
    pv.Bernoulli("ill", 0.4, num_elements=3),
]
Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass
class Note:
    total: int


def opaque(value):
    return pickle.loads(pickle.dumps(value))


def filtered(town, ill):
    frame = pd.DataFrame({"town": town, "net/pay": ill * 1.5})
    return frame[frame["town"] == "a"]


FUNCTIONS = {
    "flag": lambda town, ill: ill.sum() > 1,
    "label": lambda town, ill: "some" if ill.any() else "none",
    "withheld": lambda town, ill: None if ill.sum() < 4 else 0,
    "optional": lambda town, ill: ill.sum() if ill[0] else None,
    "stacked": lambda town, ill: [ill, ill / 2, ill > 0],
    "dict": lambda town, ill: {"ill": ill.sum(), "first": town[0], 3: Pair(ill[0], "x")},
    "ragged": lambda town, ill: [(t, i) for t, i in zip(town, ill) if i],
    "series": lambda town, ill: pd.Series(ill, index=["x", "y", "z"]),
    "frame": filtered,
    "crosstab": lambda town, ill: pd.crosstab(opaque(town), ill),
    "set": lambda town, ill: set(opaque(town).tolist()),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_output_is_summarised_saved_and_read_back(name, tmp_path):
    function = FUNCTIONS[name]
    trace = pv.infer(pv.Program(dataset=PRIORS, function=function), 20, 2, random_seed=0)
    assert "ill[0]" in az.summary(trace).index
    trace.to_netcdf(tmp_path / "trace.nc")
    for source in (trace, az.from_netcdf(tmp_path / "trace.nc")):
        same = pv.probability(
            source,
            lambda town, ill, output: (
                key(opaque(output) if name == "set" else output) == key(function(town, ill))
            ),
        )
        assert same.value == 1


def test_parts_have_readable_names():
    def names(name):
        trace = pv.infer(pv.Program(dataset=PRIORS, function=FUNCTIONS[name]), 5)
        return {
            name: array.shape[2:] for name, array in trace.posterior.data_vars.items() if "output" in name
        }

    assert names("stacked") == {"output": (3, 3)}
    assert {"output.ill", "output.first", "output.3.left"} <= set(names("dict"))


def test_a_new_process_gives_the_same_answer(tmp_path):
    program = pv.Program(dataset=PRIORS, function=FUNCTIONS["ragged"]).given("len(output) == 2")
    trace = pv.infer(program, 200, method="mcmc", random_seed=0)
    trace.to_netcdf(tmp_path / "trace.nc")
    event = "('a', 1) in output"
    asked = f"pv.probability(az.from_netcdf('trace.nc'), {event!r})"
    code = f"import arviz as az, privana as pv; print({asked}.interval)"
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == str(pv.probability(trace, event).interval)


@pytest.mark.parametrize(
    "value",
    [
        {1: (2.5, None), "a": {frozenset({1}), b"x"}, (1, 2): [float("inf"), Fraction(1, 3)]},
        [np.float32(1.5), np.array([["a", "b"]]), np.array([None, 1]), np.zeros((0, 2))],
        [
            datetime.date(2020, 1, 2),
            pd.Timestamp("2020-01-02", tz="Europe/Oslo"),
            pd.Timedelta(3, "D"),
            pd.NA,
        ],
        pd.cut(pd.Series([1, 5, None], name="age"), [0, 2, 9]).value_counts(),
        pd.DataFrame({"a": ["x", None], "b": pd.array([1, None], "Int64"), "c": [1.5, 2]}).set_index(
            ["a", "c"]
        ),
        pd.DataFrame({"a": pd.Series([], dtype=int)}),
        Pair(1, Colour.RED),
    ],
)
def test_values_survive_json(value):
    text = json.dumps(codec.encode(value))
    decoded = codec.decode(json.loads(text))
    assert key(decoded) == key(value) and json.dumps(codec.encode(decoded)) == text


def test_an_object_of_the_users_keeps_its_attributes():
    decoded = codec.decode(codec.encode(Note(3)))
    assert decoded.total == 3 and decoded == Note(3) and decoded != Note(4)


def test_a_newer_or_damaged_trace_is_refused():
    posterior = pv.infer(pv.Program(dataset=PRIORS, function=FUNCTIONS["flag"]), 5).posterior
    for attribute, value, message in (
        ("privana_variables", '{"x": 1}', "damaged"),
        ("privana_format", 99, "Upgrade"),
    ):
        posterior.attrs[attribute] = value
        with pytest.raises(pv.SpecificationError, match=message):
            pv.probability(posterior, "output")


def test_a_slice_of_a_trace_keeps_its_groups():
    program = pv.Program(dataset=PRIORS, function=lambda town, ill: ill.sum()).given(output=1)
    trace = pv.infer(program, 500, method="mcmc", random_seed=0)
    whole = pv.probability(trace, "ill[0]")
    for part in (
        trace.isel(draw=slice(None, None, 10)),
        trace.isel(chain=[0]),
        trace.posterior.isel(chain=0),
    ):
        estimate = pv.probability(part, "ill[0]")
        assert estimate.stderr > whole.stderr and abs(estimate.value - 1 / 3) < 4 * estimate.stderr


def test_a_foreign_trace_gets_errors_from_its_autocorrelation():
    from scipy import signal

    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        chains = signal.lfilter([1], [1, -0.95], rng.normal(size=(4, 1200)))[:, 200:]
        covered.append(0 in pv.expectation(xr.Dataset({"x": (("chain", "draw"), chains)}), "x"))
    assert np.mean(covered) >= 0.88
    frozen = xr.Dataset({"x": (("chain", "draw"), np.ones((4, 1000)))})
    assert pv.probability(frozen, "x > 0").interval[0] < 0.5
    with pytest.raises(pv.SpecificationError, match="no prior group"):
        pv.belief(frozen, "x")


def test_a_result_that_a_black_box_never_gave_is_not_ruled_out():
    program = pv.Program(
        dataset=[pv.Uniform("x", 0, 1)],
        function=lambda x: "rare" if opaque(x) < 1e-5 else opaque("ab"[int(2 * x)]),
    )
    trace = pv.infer(program, 100, random_seed=0)
    for event in ("output == 'rare'", "output is None"):
        estimate = pv.probability(trace, event)
        assert not estimate.exact and estimate.interval[1] > 1e-3


def test_a_mean_from_real_records_allows_for_a_rich_row_without_naming_its_pay():
    pay = np.r_[np.arange(100_000) % 90 + 10.0, 123_456_789]
    people = pv.Records("people", pd.DataFrame({"pay": pay}), 5)
    program = pv.Program(dataset=[people], function=lambda people: people["pay"].mean())
    trace = pv.infer(program, 250, random_seed=1, progressbar=False)
    assert trace.posterior["output"].max() < 100
    assert pay.mean() in pv.expectation(trace, "output")
    assert pay.mean() in pv.expectation(trace, "people['pay'][0]")
    assert "123456" not in str([array.attrs for array in trace.posterior.data_vars.values()])
