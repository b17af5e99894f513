import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from privana import tables
from privana.errors import ImpossibleObservation, InferenceError, SpecificationError, TooLarge

NAN = np.nan
STAFF = xr.DataArray([[18, 4, 2], [2, 3, 0]], {"job": ["Lawyer", "Accountant"], "unit": ["A", "B", "C"]})
JOBS, UNITS = STAFF.sum("unit"), STAFF.sum("job")


def margins(table, *scopes):
    return [table.sum([name for name in table.dims if name not in scope]) for scope in scopes]


def random_table(shape, mean):
    return xr.DataArray(
        np.random.default_rng(0).poisson(mean, shape), dims=list("ABCDEFGHIJKLMNOPQRST"[: len(shape)])
    )


def test_linked_tables_leak_together():
    ab = xr.DataArray([[2, 4], [3, 2]], dims=["A", "B"])
    ac = xr.DataArray([[3, 3], [3, 2]], dims=["A", "C"])
    bc = xr.DataArray([[1, 4], [5, 1]], dims=["B", "C"])
    two, three = tables.audit([ab, ac]), tables.audit([ab, ac, bc])
    assert (two.upper - two.lower == 2).all() and two.safe is True and two.method == "closed form"
    assert three.lower.values.tolist() == three.upper.values.tolist() == [[[0, 2], [3, 1]], [[1, 2], [2, 0]]]
    assert three.safe is False


def test_attributions_as_data_and_sentences():
    assert tables.audit(STAFF).attributions().values.tolist() == [
        ["negative", {"job": "Accountant", "unit": "C"}, {}, "No one has job = Accountant and unit = C."],
        ["positive", {"unit": "C"}, {"job": "Lawyer"}, "Everyone with unit = C has job = Lawyer."],
    ]
    assert tables.audit(STAFF).attributions(longest=1).empty


def test_pinned_cells():
    audit = tables.audit([STAFF.where(STAFF != 4), JOBS])
    assert audit.pinned(small=2)[["kind", "count"]].values.tolist() == [
        ["suppressed", 4],
        ["small", 2],
        ["small", 2],
    ]


def test_a_suppressed_total_can_be_pinned_down():
    assert tables.audit([JOBS.where(JOBS > 5), UNITS]).safe is False


def test_nothing_limits_a_lone_suppressed_cell():
    audit = tables.audit([xr.DataArray([[5, NAN], [2, 3]], dims=["A", "B"])])
    assert audit.upper.values.tolist() == [[5, np.inf], [2, 3]] and audit.safe is True
    assert audit.witness({"A": 0, "B": 1}, "lower")[0, 1] == 0
    with pytest.raises(SpecificationError, match="Nothing limits"):
        audit.witness({"A": 0, "B": 1}, "upper")


def test_unlimited_cells_beside_limited_ones():
    rows, columns = xr.DataArray([NAN, 4], dims="A"), xr.DataArray([NAN, 9], dims="B")
    audit = tables.audit([rows, columns], suppressed_range=[None, (20, None)])
    assert audit.lower.values.tolist() == [[16, 5], [0, 0]]
    assert audit.upper.values.tolist() == [[np.inf, 9], [4, 4]]
    assert audit.suppressed()[["lower", "upper"]].values.tolist() == [[25, np.inf], [20, np.inf]]
    assert audit.sharp.all()


def test_a_known_range_can_pin_cells_down():
    published = [xr.DataArray([NAN, NAN, 10], dims="A"), 12]
    assert tables.audit(published).safe is True
    assert tables.audit(published, suppressed_range=(1, 4)).upper.values.tolist() == [1, 1, 10]


@pytest.mark.parametrize(
    ("rule", "lower", "upper"),
    [
        ("nearest", [0, 5, 15], [5, 15, 25]),
        ("half-up", [0, 5, 15], [4, 14, 24]),
        ("half-even", [0, 6, 15], [5, 14, 25]),
        ("random", [0, 1, 11], [9, 19, 29]),
    ],
)
def test_rounding_rules(rule, lower, upper):
    audit = tables.audit([xr.DataArray([0, 10, 20], dims="A")], rounding=10, rounding_rule=rule)
    assert (audit.lower.values.tolist(), audit.upper.values.tolist()) == (lower, upper)


@pytest.mark.parametrize(
    ("total", "bounds", "safe"), [(7, (7, 7), True), (0, (0, 0), False), (NAN, (0, np.inf), True)]
)
def test_a_bare_total(total, bounds, safe):
    audit = tables.audit(total)
    assert (audit.lower.item(), audit.upper.item()) == bounds and audit.safe is safe
    assert audit.witness({}, "lower").item() == bounds[0]
    assert len(audit.to_frame()) == 1 and audit.pinned().empty and audit.attributions().empty is safe


@pytest.mark.parametrize("zeros", [[{"job": "Accountant", "unit": ["C"]}], (STAFF == 0)[::-1].T])
def test_a_structural_zero_is_no_disclosure(zeros):
    audit = tables.audit([JOBS, UNITS], structural_zeros=zeros)
    assert audit.lower.loc["Lawyer", "C"] == 2 and audit.safe is True and audit.attributions().empty


def test_a_slice_is_not_a_margin():
    audit = tables.audit([STAFF.sel(job="Lawyer"), JOBS])
    assert audit.upper.transpose("job", "unit").values.tolist() == [[18, 4, 2], [5, 5, 5]]
    assert "say nothing of job = 'Accountant'" in audit.notes[0]
    assert (tables.audit([STAFF.sel(job="Lawyer"), STAFF.sel(job="Accountant")]).lower == STAFF).all()
    assert tables.audit([table.assign_coords(year=2020) for table in (JOBS, UNITS)]).lower.shape == (2, 3)


@pytest.mark.parametrize(
    ("published", "settings", "message"),
    [
        ([], {}, "nothing to audit"),
        ([STAFF - 1], {}, "job = Accountant and unit = C is -1"),
        ([JOBS / 2], {}, "job = Accountant is 2.5"),
        ([JOBS * np.inf], {}, "is inf"),
        ([JOBS.astype(str)], {}, "must hold counts"),
        ([pd.DataFrame([[1]])], {}, "is a DataFrame"),
        ("counts.csv", {}, "read_tables"),
        ([JOBS.assign_coords(job=["a", "a"])], {}, "job = a twice"),
        ([JOBS.assign_coords(job=["a", "Total"])], {}, "job = Total"),
        ([STAFF, JOBS.assign_coords(job=["Lawer", "Accountant"])], {}, "job = 'Lawer'"),
        ([STAFF, JOBS.drop_vars("job")], {}, "without labels"),
        ([STAFF.sel(job="Lawyer"), UNITS], {}, "slice at job = Lawyer"),
        ([JOBS], {"rounding": 5}, "no multiple of 5"),
        ([JOBS], {"rounding": 0}, "rounding is 0"),
        ([JOBS], {"rounding": [1, 1]}, "2 entries for 1"),
        ([JOBS], {"rounding_rule": "up"}, "Choose from"),
        ([JOBS], {"suppressed_range": (4, 1)}, "in order"),
        ([JOBS], {"structural_zeros": [{"job": "Clerk"}]}, "no label 'Clerk'"),
        ([JOBS], {"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_input(published, settings, message):
    with pytest.raises(SpecificationError, match=message):
        tables.audit(published, **settings)


def test_a_contradiction_names_the_tables_and_the_margin():
    with pytest.raises(ImpossibleObservation, match=r"job = Lawyer: it is 24 in staff .* 25 in jobs"):
        tables.audit({"staff": STAFF, "jobs": JOBS + [1, -1]})


def test_tables_that_agree_in_pairs_can_still_contradict():
    same, differ = np.eye(2), 1 - np.eye(2)
    published = [xr.DataArray(same, dims=["A", "B"]), xr.DataArray(same, dims=["B", "C"])]
    with pytest.raises(ImpossibleObservation, match=r"table 1 .*table 2 .*table 3"):
        tables.audit([*published, xr.DataArray(differ, dims=["A", "C"])])


def test_size_limits():
    with pytest.raises(TooLarge, match="cells"):
        tables.audit([xr.DataArray(np.ones(1000), dims=name) for name in "ABC"])
    with pytest.raises(TooLarge, match="integer programming"):
        tables.audit([xr.DataArray(np.ones((200, 200)), dims=list(pair)) for pair in ("AB", "BC", "AC")])
    with pytest.raises(TooLarge, match="in all"):
        tables.audit([10**12])


def test_many_variables_limit_the_length_of_statements():
    audit = tables.audit(
        [xr.DataArray([0, 3] if name == "A" else [1, 2], dims=name) for name in "ABCDEFGHIJKLMNOPQR"]
    )
    with pytest.raises(TooLarge, match="longest="):
        audit.attributions()
    assert audit.attributions(longest=2)["sentence"].tolist() == ["No one has A = 0.", "Everyone has A = 1."]


def test_without_time_the_bounds_are_valid_and_the_release_is_undecided():
    table = random_table((3, 3, 3), 20)
    audit = tables.audit(margins(table, "AB", "BC", "AC"), time_limit=0)
    assert ((audit.lower <= table) & (table <= audit.upper)).all()
    assert audit.safe is None and not audit.sharp.any() and "undecided" in repr(audit)
    with pytest.raises(InferenceError, match="undecided"):
        audit.witness({"A": 0, "B": 0, "C": 0}, "upper")


def test_cutting_at_exact_separators_changes_nothing():
    table = random_table((2, 3, 2, 2, 3), 0.7)
    published = margins(table, "AB", "BC", "AC", "CD", "DE", "CE")
    # A table that says nothing ties all the variables into one piece.
    cut, whole = tables.audit(published), tables.audit([*published, table * NAN])
    assert cut.sharp.all() and cut.lower.equals(whole.lower) and cut.upper.equals(whole.upper)
    cell = dict.fromkeys("ABCDE", 1)
    witness = cut.witness(cell, "upper")
    assert witness.loc[cell] == cut.upper.loc[cell]
    assert all(
        (witness.sum(set("ABCDE") - set(m.dims)).transpose(*m.dims).values == m.values).all()
        for m in published
    )


def test_progress_reaches_its_total():
    reports = []
    published = margins(random_table((3, 3, 3), 5), *combinations("ABC", 2))
    tables.audit(published, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == (54, 54)


def test_a_bad_question_for_a_witness():
    audit = tables.audit([JOBS, UNITS])
    with pytest.raises(SpecificationError, match="one label for each"):
        audit.witness({"job": "Lawyer"}, "upper")
    with pytest.raises(SpecificationError, match="'most'"):
        audit.witness({"job": "Lawyer", "unit": "A"}, "most")


def test_the_plot_writes_bounds_and_keeps_labels_as_text():
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert tables.audit([JOBS.assign_coords(job=["$\\no$", "b"]), UNITS]).plot(ax) is ax
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts] == ["15–20", "2–7", "0–2", "0–5", "0–5", "0–2"]


def test_pymc_is_not_imported():
    code = "import sys, privana.tables; sys.exit(bool({'pymc', 'pytensor', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("first", "second", "variables"), [("Age group", "age_group", 1), ("x[1]", "x[2]", 2), ("q1_1", "q11", 2)]
)
def test_only_case_and_spacing_are_ignored_in_names(first, second, variables):
    assert tables.audit([JOBS.rename(job=first), JOBS.rename(job=second)]).lower.ndim == variables
