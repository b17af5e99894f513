"""A trace saved in each released format keeps opening. Never regenerate these files; add new ones."""

from pathlib import Path

import arviz as az

import privana as pv


def test_format_1_opens_whole():
    trace = az.from_netcdf(Path(__file__).with_name("format_1.nc"))
    assert trace.posterior.attrs["privana_format"] == 1
    for fact in (
        "ill.sum() >= 1 and set(town) <= {'a', 'b'}",
        "output['rows'] == [(t, i) for t, i in zip(town, ill) if i]",
        "output['count'] == (None if ill.sum() < 2 else ill.sum())",
        "list(output['frame']['town']) == [t for t in town if t == 'a']",
        "list(output['frame'].index) == [i for i in range(3) if town[i] == 'a']",
    ):
        assert pv.probability(trace, fact).value == 1, fact
    assert 0 < pv.belief(trace, "ill[0]").prior[1] < 1


def test_format_2_opens_whole():
    trace = az.from_netcdf(Path(__file__).with_name("format_2.nc"))
    assert trace.posterior.attrs["privana_format"] == 2
    for fact in (
        "list(output['towns']) == list(dict.fromkeys(people['town']))",
        "all(count == (people['town'] == town).sum() for town, count in output['towns'].items())",
        "isinstance(output['rate'], int) == (people['ill'].sum() < 2)",
    ):
        assert pv.probability(trace, fact).value == 1, fact
    assert 0 < pv.probability(trace, "isinstance(output['rate'], int)").value < 1
