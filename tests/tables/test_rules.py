"""An office's rules in the verdict, and the arithmetic that `explain` shows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from privana import tables
from privana.constraints.relaxation import Relaxation
from privana.errors import SpecificationError

NAN = np.nan
CASES = xr.DataArray(
    [[9, 6, 0], [0, 0, 0], [7, 8, 5]], {"ward": list("ABC"), "cause": ["flu", "fall", "HIV"]}
)


def test_a_count_of_one_is_not_safe_by_default():
    wards = xr.DataArray([1, 7], {"ward": ["A", "B"]})
    assert tables.audit(wards).disclosures().values.tolist() == [
        ["threshold", {"ward": "A"}, "The small count for ward = A is exactly 1."]
    ]
    assert tables.audit(wards, threshold=1).safe is True


def test_a_small_total_that_no_table_prints():
    # The first row is 21 - 20 in all, though each of its cells may be 0 or 1.
    audit = tables.audit([xr.DataArray([[NAN, NAN], [10, 10]], dims=["A", "B"]), 21])
    assert audit.disclosures()["cell"].tolist() == [{"A": 0}]
    assert tables.audit([xr.DataArray([[NAN, NAN], [10, 10]], dims=["A", "B"]), 22]).safe is True


@pytest.mark.parametrize(("protection", "safe"), [(4, True), (5, False), ("40%", True), ("41%", False)])
def test_a_share_is_of_the_upper_bound(protection, safe):
    audit = tables.audit(xr.DataArray([NAN, 8], dims="A"), suppressed_range=(6, 10), protection=protection)
    assert audit.safe is safe


@pytest.mark.parametrize(
    ("table", "zeros", "sensitive", "safe"),
    [
        (CASES, "disclose", "cause", False),
        (CASES[1:], "disclose", "cause", True),
        (CASES[1:], "disclose", "Ward", False),
        (CASES, "allow", "cause", True),
        (CASES, "allow", ["ward"], False),
    ],
)
def test_zeros_about_sensitive_variables(table, zeros, sensitive, safe):
    audit = tables.audit(table, zeros=zeros, sensitive=sensitive)
    assert audit.safe is safe and audit.disclosures().empty is safe


def test_a_sensitive_level_is_not_hidden_by_a_finer_one():
    areas = pd.DataFrame({"ward": list("ABC"), "town": list("PPQ")})
    published = [CASES, xr.DataArray([15, 20], {"town": ["P", "Q"]})]
    for zeros in "disclose", "allow":
        audit = tables.audit(published, hierarchy=areas, zeros=zeros, sensitive="town")
        assert "Everyone with cause = HIV has town = Q." in audit.disclosures()["sentence"].tolist()


@pytest.mark.parametrize(
    "rules",
    [{"threshold": 2.5}, {"protection": 0}, {"protection": 0.3}, {"zeros": "yes"}, {"sensitive": "age"}],
)
def test_bad_rules(rules):
    with pytest.raises(SpecificationError, match=f"{next(iter(rules))} is|variable 'age'"):
        tables.audit(CASES, **rules)


def test_bounds_are_made_sharp_only_when_they_are_read(monkeypatch):
    table = xr.DataArray(np.random.default_rng(0).poisson(20, (4, 4, 4)), dims=list("ABC"))
    solves, solve = [], Relaxation.solve
    monkeypatch.setattr(Relaxation, "solve", lambda *box: solves.append(1) or solve(*box))
    audit = pickle.loads(pickle.dumps(tables.audit([table.sum(name) for name in "ABC"])))
    assert audit.safe is True and not audit.sharpened(0).sharp.all()
    for_verdict = len(solves)
    assert audit.sharp.all() and len(solves) > 3 * for_verdict


def test_explain_shows_the_subtraction():
    wards = xr.DataArray([20, NAN, 18], {"ward": ["North", "Mid", "South"]})
    assert tables.audit({"wards": wards, "title": 40}).explain({"ward": "Mid"}).splitlines() == [
        "The count for ward = Mid is exactly 2.",
        "  + 40  the total, in title (the total)",
        "  - 20  ward = North, in wards (ward)",
        "  - 18  ward = South, in wards (ward)",
        "  =  2",
    ]


def test_explain_shows_each_bound_where_ranges_pin_a_cell():
    audit = tables.audit([xr.DataArray([NAN, NAN, 10], dims="A"), 18], suppressed_range=(1, 4))
    text = audit.explain({"A": 0})
    assert "is exactly 4." in text and "-  4  the most for A = 1" in text and "At most 4" in text
    assert "no total limits it" in tables.audit(xr.DataArray([NAN, 3], dims="A")).explain({"A": 0})


def test_explain_says_when_only_whole_numbers_reveal_a_cell():
    counts = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1]).reshape(2, 2, 2, 2)
    table = xr.DataArray(counts, dims=list("ABCD"))
    audit = tables.audit([table.sum(list(pair)) for pair in ("AB", "AC", "AD", "BC", "BD", "CD")])
    assert audit.explain(dict.fromkeys("ABCD", 0)).endswith("whole counts that fits it is exactly 0.")


@pytest.mark.parametrize("zeros", ["disclose", "allow"])
def test_a_sensitive_level_is_not_hidden_by_a_coarser_one(zeros):
    deaths = xr.DataArray([[9, 0, 0], [7, 8, 5]], {"ward": list("AB"), "cause": ["HIV", "fall", "burn"]})
    chapters = pd.DataFrame({"cause": ["HIV", "fall", "burn"], "chapter": ["virus", "injury", "injury"]})
    published = [deaths, xr.DataArray([16, 13], {"chapter": ["virus", "injury"]})]
    audit = tables.audit(published, hierarchy=chapters, zeros=zeros, sensitive="cause")
    assert audit.safe is False
    assert "Everyone with ward = A has cause = HIV." in audit.disclosures()["sentence"].tolist()
