"""Nothing that belongs to one person of the population reaches the page."""

import re

import numpy as np
import pandas as pd
import pytest

import privana as pv

STAFF = pd.DataFrame(
    {
        "name": [f"Zed{i}" for i in range(120)],
        "pay": 777_000 + np.arange(120),
        "town": ["Aby"] * 60 + ["Bro"] * 57 + ["Zedville"] * 3,
        "illness": ["flu", "none", "none"] * 39 + ["Zedpox"] * 3,
    }
)


def page(secrets, known=None, change=lambda program: program, **options):
    people = pv.Records("people", STAFF, num_elements=4, known=known)
    boss = pv.Constant("boss", "Zed99")
    program = change(
        pv.Program(dataset=[people, boss], function=lambda people, boss: people[["name", "pay"]])
    )
    report = pv.report(program, secrets, random_seed=0, time_limit=4, **options)
    text = re.sub(r'src="[^"]*"', "", report.html) + repr(report)
    assert not re.search(r"Zed|777,?\d{3}", text), re.search(r".{80}(Zed|777,?\d{3})", text, re.S)
    return text


@pytest.mark.parametrize(
    "secret",
    [
        "people['name'][0]",
        "people['pay'][0]",
        "people['pay'].max()",
        "people['name'].to_numpy()",
        "output['pay'][1] / 1",
    ],
)
def test_values_of_single_people_are_withheld(secret):
    assert "ithheld" in page(secret)


def test_common_values_are_named():
    text = page("people['illness'][0]", known={0: {"town": "Aby", "pay": range(777_000, 777_012)}})
    assert "<th>flu</th>" in text and "knows the town and pay of record 0" in text


@pytest.mark.parametrize("facts", [{"name": "Zed3"}, {"name": ["Zed3", "Zed4"]}])
def test_a_prior_drawn_from_few_people_is_withheld_and_flagged(facts):
    text = page("people['illness'][0]", known={0: facts}, match={"name": "Zed3"})
    assert "flu" not in text and "drawn from fewer than 10" in text


def test_conditions_go_without_their_values():
    text = page(
        "people['illness'][0]", change=lambda program: program.assuming("people['name'][0] == 'Zed119'")
    )
    assert "[0] == [withheld]" in text
    seen = STAFF[["name", "pay"]].head(4)
    assert "output == [withheld]" in page(
        "people['pay'][0]", change=lambda program: program.given(output=seen)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda program: program.assuming("people['name'][0] == 'Zed3'"),
        lambda program: program.assuming("people['pay'][0] < 777_002"),
        lambda program: program.given("output['pay'][0] + output['pay'][1] == 1_554_000"),
    ],
)
def test_a_row_that_is_singled_out_in_any_way_is_withheld(change):
    assert "flu" not in page("people['illness'][0]", change=change)


def test_an_assumption_that_fits_many_withholds_nothing_more():
    text = page("people['illness'][0]", change=lambda program: program.assuming("people['town'][0] == 'Aby'"))
    assert "<th>flu</th>" in text


def test_a_secret_that_an_assumption_ties_to_one_row_is_withheld():
    inputs = [pv.Records("people", STAFF, 2), pv.Categorical("claim", [0.5, 0.5], ["flu", "Zedpox"])]
    program = pv.Program(dataset=inputs, function=lambda people, claim: len(people))
    known = program.assuming("people['illness'][0] == claim").assuming("people['pay'][0] == 777_119")
    html = pv.report(known, {"the claim": "claim"}, random_seed=0, time_limit=4).html
    assert "Zedpox" not in re.sub("<code>Categorical.*?</code>", "", html)  # the prior lists both labels
