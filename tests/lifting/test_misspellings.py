"""Comparing a column with a value that it never holds."""

import pandas as pd
import pytest
import xarray as xr

import privana as pv
from privana import networks

POPULATION = pd.DataFrame(
    {
        "area": ["city", "hamlet"],
        "code": ["0", "1"],
        "ill": [0, 1],
        "band": pd.Categorical(["low", "mid"], ["low", "mid", "high"]),
        "born": pd.to_datetime(["1990-01-01", "1991-01-01"]),
    }
)


def mean(function, population=POPULATION, expression="output"):
    people = pv.Records("people", population, num_elements=4)
    return pv.expectation(pv.Program(dataset=[people], function=function), expression).value


@pytest.mark.parametrize(
    "function",
    [
        lambda people: (people["area"] == "Hamlet").sum(),
        lambda people: (people.code != 1).sum(),
        lambda people: (people["ill"] == "1").sum(),
        lambda people: sum(area == "town" for area in people["area"]),
        lambda people: people["area"].isin(["City", "Hamlet"]).sum(),
        lambda people: people["ill"].isin(["1"]).sum(),
        lambda people: people["area"].eq("town").sum(),
        lambda people: sum(area in ("citty", "vale") for area in people["area"]),
        lambda people: len(people.query("area == 'city' or area == 'hamlett'")),
    ],
)
def test_it_is_an_error(function):
    with pytest.raises(pv.SpecificationError, match="is never"):
        mean(function)


def test_it_is_an_error_in_an_expression():
    with pytest.raises(pv.SpecificationError, match="is never 'hamlett'"):
        mean(lambda people: people["ill"].sum(), expression="people['area'][0] == 'hamlett'")


@pytest.mark.parametrize(
    "function, truth",
    [
        (lambda people: sum((people["area"] == area).sum() for area in ("town", "city", "vale")), 2),
        (lambda people: (people["band"] == "high").sum() + people["area"].isin(["town"]).sum(), 0),
        (lambda people: (people["ill"] == 2).sum() + (people["born"] == "1990-01-01").sum(), 2),
        (lambda people: (people["area"].str.upper() == "CITY").sum(), 2),
        (lambda people: ((people["area"] != "") & (people["area"] != "Unknown")).sum(), 4),
        (lambda people: people["area"].isin(["city", "City"]).sum(), 2),
        (lambda people: sum((a == "city") + (a == "town") + (a == "hamlet") for a in people["area"]), 4),
    ],
)
def test_what_may_be_meant_is_counted(function, truth):
    assert mean(function) == pytest.approx(truth)


@pytest.mark.parametrize("states", [[0, 1], [False, True], [-0.5, 1.0], ["none", 1]])
def test_a_saved_network_keeps_the_types_of_its_states(tmp_path, states):
    table = xr.DataArray([0.7, 0.3], {"ill": pd.Index(states)}, ["ill"])
    networks.write_bif(networks.BayesianNetwork([table]), tmp_path / "net.bif")
    network = networks.read_network(tmp_path / "net.bif")
    assert list(map(repr, network.states["ill"])) == list(map(repr, states))
    assert mean(lambda people: (people["ill"] == 1).sum(), network) == pytest.approx(1.2)
