"""A trace of real records lists only the values that its arrays hold."""

import re

import arviz as az
import numpy as np
import pandas as pd
import pytest

import privana as pv

NAMES = [f"Zed{i:03d}" for i in range(60)]
PEOPLE = pd.DataFrame({"name": NAMES, "pay": 777_000 + np.arange(60), "ill": [False, True] * 30})


def trace_of(function, people=PEOPLE, draws=2, **options):
    program = pv.Program(dataset=[pv.Records("rows", people, 3, **options)], function=function)
    return pv.infer(program, draws=draws, chains=1, random_seed=0, progressbar=False)


def listed(dataset, path):
    dataset.to_netcdf(path)
    return set(re.findall(rb"Zed\d{3}|7770\d\d", path.read_bytes()))


@pytest.mark.parametrize("people", [PEOPLE, PEOPLE.astype({"name": "category"})[["name", "ill"]]])
@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows["ill"].sum(),
        lambda rows: rows[rows["ill"]],
        lambda rows: rows["name"].astype(object).value_counts(),
        lambda rows: rows.groupby(["name", "ill"], observed=True).size(),
        lambda rows: dict.fromkeys(rows["name"], 1),
    ],
)
def test_only_those_who_were_drawn_are_named(function, people, tmp_path):
    trace = trace_of(function, people)
    drawn = {NAMES[code].encode() for code in trace.posterior["rows.name"].values.ravel()}
    assert listed(trace, tmp_path / "trace.nc") == drawn
    opened = az.from_netcdf(tmp_path / "trace.nc")
    assert pv.expectation(opened, "np.size(output)").value == pv.expectation(trace, "np.size(output)").value
    name = NAMES[trace.posterior["rows.name"].values[0, 0, 0]]
    assert pv.probability(opened, f"rows['name'][0] == {name!r}").value >= 0.5


def test_a_variable_that_is_dropped_takes_its_values_with_it(tmp_path):
    trace = trace_of(lambda rows: rows["ill"].sum(), known={0: {"name": "Zed007"}})
    kept = pv.inference.versions.groups_of(trace)["posterior"][["output"]]
    assert not listed(kept, tmp_path / "trace.nc")
    assert pv.expectation(kept, "output").value >= 1


def test_someone_who_was_not_drawn_is_not_called_impossible():
    trace = trace_of(lambda rows: rows["ill"].sum())
    absent = next(name for i, name in enumerate(NAMES) if i not in trace.posterior["rows.name"].values)
    assert 1 / 60 in pv.probability(trace, f"rows['name'][0] == {absent!r}")
