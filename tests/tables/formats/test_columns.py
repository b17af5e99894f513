"""Columns and rows chosen by name, from files and frames."""

import numpy as np
import pandas as pd
import pytest

from privana import tables
from privana.cli import main
from privana.errors import SpecificationError

EXPORT = (
    "Notes,Sex,Ward Code,Ward,Deaths,Population,Rate"
    "|,All,01,North,30,9000,3.3|,All,02,Mid,12,800,15.0|,All,03,West,15,700,21.4|,All,,Total,57,10500,5.4"
    "|,F,01,North,10,4000,2.5|,F,02,Mid,10,400,25.0|,F,03,West,8,300,26.7|,F,,Total,28,4700,6.0"
    "|,M,01,North,20,5000,4.0|,M,02,Mid,x,400,x|,M,03,West,x,400,x|,M,,Total,29,5800,5.0"
)
MEN = "Notes,Sex,Ward Code,Ward,Deaths,Population,Rate|" + EXPORT[EXPORT.index(",M,01") :]


def values(published):
    return [table.values.tolist() for table in published]


def test_codes_rates_and_notes_need_no_editing(printed):
    published = printed(MEN, count="deaths", by="ward")
    np.testing.assert_equal(values(published), [[20, np.nan, np.nan], 29])
    assert published[0].dims == ("Ward",) and tables.audit(published).safe is True


def test_variables_come_in_the_order_asked_for(printed):
    published = printed(EXPORT, count="Deaths", by=["Ward", "Sex"])
    assert published[0].dims == ("Ward", "Sex")
    assert tables.audit(published).suppressed()["upper"].tolist() == [2, 7]


def test_where_narrows_the_population_and_says_so(printed):
    published = printed(EXPORT, count="Deaths", by="Ward", where={"Sex": "f"})
    assert values(published) == [[10, 10, 8], 28]
    assert "only the rows" in tables.audit(published).notes[0]
    (both, *_) = printed(EXPORT, count="Deaths", by=["Sex", "Ward"], where={"Sex": ["F", "M"]})
    assert both["Sex"].values.tolist() == ["F", "M"]


@pytest.mark.parametrize("total", ["All", "Everyone"])
def test_rows_left_out_may_complete_a_suppressed_cell(printed, total):
    audit = tables.audit(printed(EXPORT.replace("All", total), count="Deaths", by="Ward", where={"Sex": "M"}))
    assert audit.safe is None and "other labels of Sex" in audit.doubts[0]


@pytest.mark.parametrize(
    "text",
    [
        "kind,ward,sex,n|all,,f,30|all,,m,22|own,N,f,x|own,N,m,x|own,N,Total,12|own,S,f,20|own,S,m,20",
        "ward,kind,n|A,own,20|A,pct,42.6|B,own,x|B,pct,4.3|C,own,x|C,pct,53.2|Total,own,47",
    ],
)
def test_rows_left_out_may_be_totals_or_rates(printed, text):
    assert "other labels of kind" in tables.audit(printed(text, where={"kind": "own"})).doubts[0]


def test_a_column_of_notes_may_mark_the_totals(printed):
    text = "Notes,State,Year,n|,A,2020,20|,A,2021,2|Total,A,,22|,B,2020,20|,B,2021,30|Total,B,,50|Total,,,72"
    assert values(printed(text, count="n", by=["State", "Year"])) == [[[20, 2], [20, 30]], [22, 50], 72]


def test_a_blank_first_row_is_not_taken_for_names(printed):
    published = printed(",Sex,|Area,M,F|North,,|Mid,5,6|Total,14,17", empty="suppressed")
    assert tables.audit(published).suppressed()["upper"].tolist() == [9, 11]


def test_a_rate_is_not_taken_for_a_variable(printed):
    with pytest.raises(SpecificationError, match="'risk' holds shares"):
        printed("ward,count,risk|A,20,1.5|B,x,2.5", empty="suppressed")


def test_where_is_a_slice_of_a_variable_that_another_table_has(printed):
    men = printed("sex,ward,count|m,A,20|m,B,x|f,A,3|f,B,x", where={"sex": "m"})
    assert tables.audit(men + printed("sex,count|m,22|f,30")).suppressed()["upper"].tolist() == [2]


def test_where_follows_labels_that_span_rows(printed):
    published = printed("area,year,M,F|A,2020,1,2|,2021,3,4|B,2020,5,6|,2021,7,8", where={"year": 2021})
    assert values(published) == [[[3, 4], [7, 8]]] and published[0]["area"].values.tolist() == ["A", "B"]


@pytest.mark.parametrize(
    "text",
    [
        "ward,n,rate|N,20,42.6|M,x,4.3|W,x,14.9|S,18,38.3|Total,47,100",
        "ward,n,cumulative %|N,20,42.6|M,x,x|S,18,85.1|W,x,x|Total,47,",
        "ward,n,people,alive|N,20,1000,980|M,x,1000,998|W,x,1000,993|S,18,1000,982|Total,47,4000,3953",
        "ward,n,cost|N,20,10000|M,x,1000|W,x,3500|S,18,9000|Total,47,23500",
        "ward,n,raw|N,20,20|M,x,2|W,x,7|S,18,18|Total,47,47",
        "ward,n,remark|N,20,|M,x,2 cases|W,x,|S,18,|Total,47,",
        "ward,n,entered|N,20,30|M,39,40|Total,59,70",
    ],
)
def test_a_column_left_out_may_give_a_count_away(printed, text):
    assert tables.audit(printed(text, count="n", by="ward")).safe is None
    assert tables.audit(printed(text, count="n", by="ward", ignore_unused=True)).safe is True


def test_one_name_picks_a_column_under_each_spanning_heading(printed):
    text = "Field,2020,,2021,|,Number,Percent,Number,Percent|Arts,10,25.0,30,60.0|Law,30,75.0,20,40.0"
    (table,) = printed(text, count="Number", by="Field")
    assert table.values.tolist() == [[10, 30], [30, 20]] and table["column"].values.tolist() == [
        "2020",
        "2021",
    ]


def test_a_blank_label_can_stand_for_the_total(printed):
    assert values(printed("region,n|,9|East,4|West,5", count="n", by="region", totals=[""])) == [[4, 5], 9]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "no count|label|shares"),
        ({"count": "Births"}, "no column headed 'Births'"),
        ({"count": "Deaths", "by": "Ward"}, "repeated"),
        ({"count": "Rate", "by": ["Sex", "Ward"]}, "not a whole number"),
        ({"count": "Deaths", "by": "Deaths"}, "as a count and as a variable"),
        ({"count": "Deaths", "by": "Ward", "where": {"Sex": "X"}}, "no row has Sex = 'X'.* 'All', 'F', 'M'"),
        ({"count": "Deaths", "by": "Ward", "where": {"Age": "X"}}, "no column is headed 'Age'"),
    ],
)
def test_a_refusal_lists_the_columns_and_the_options(printed, options, problem):
    with pytest.raises(SpecificationError, match=problem) as refusal:
        printed(EXPORT, **options)
    assert "'Ward Code', 'Ward', 'Deaths'" in str(refusal.value) and "--count" in str(refusal.value)


def test_files_on_the_command_line_need_only_some_of_the_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id,ward,sex,deaths\n1,N,f,20\n2,N,m,x\n3,S,f,9\n4,S,m,8\n")
    (tmp_path / "b.csv").write_text("ward,deaths\nN,23\nS,17\n")
    assert main("audit a.csv b.csv --count deaths --by ward sex".split()) == 1
    assert main("audit a.csv --count deaths --by ward --where sex=f".split()) == 0
    assert main("audit a.csv b.csv --count deaths --by ward age".split()) == 2


PEOPLE = pd.DataFrame(np.random.default_rng(0).integers(1, 4, (300, 3)), columns=["a", "b", "c"])
SIZES = PEOPLE.groupby(["a", "b", "c"]).size()
FRAMES = {
    "series": SIZES,
    "value_counts": PEOPLE.value_counts(),
    "long": SIZES.reset_index(name="count"),
    "unnamed": SIZES.reset_index(),
    "size": PEOPLE.groupby(["a", "b", "c"], as_index=False).size(),
    "sorted": SIZES.reset_index(name="count").sort_values("count"),
    "floats": SIZES.reset_index(name="count").astype(float),
    "unstacked": SIZES.unstack(),
    "twice": SIZES.unstack(["b", "c"]),
    "margins": pd.crosstab([PEOPLE["a"], PEOPLE["b"]], PEOPLE["c"], margins=True),
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("name", FRAMES)
def test_what_pandas_makes(printed, name, saved):
    table = (printed(FRAMES[name].to_csv()) if saved else tables.read_tables(FRAMES[name]))[0]
    assert table.sortby(list(table.dims)).values.ravel().tolist() == SIZES.tolist()
    assert saved or table.dims == ("a", "b", "c")


def test_gaps_in_a_frame():
    frame = pd.DataFrame({"ward": ["N", None, "Total"], "n": pd.array([20, None, 23], "Int64")})
    audit = tables.audit(tables.read_tables(frame, count="n", by="ward"))
    assert audit.upper.to_series().to_dict() == {"N": 20, "NaN": 3}


@pytest.mark.parametrize(
    "text",
    [
        '"f"\t"m"\t"Sum"|"North"\t38\tNA\t40|"South West"\t20\t21\t41',
        '"f" "m" "Sum"|"North" 38 NA 40|"South West" 20 21 41',
        '"area" "sex" "Freq"|"1" "North" "f" 38|"2" "South West" "f" 20|"4" "North" "m" NA'
        '|"5" "South West" "m" 21|"7" "North" "Sum" 40|"8" "South West" "Sum" 41',
        '             "sex" "f" "m" "Sum"|"area"|"North"             38  NA    40'
        '|"South West"        20  21    41',
        '"    ","sex","f","m","Sum"|"area","   "," "," ","   "|"North","",38,NA,40|"South West","",20,21,41',
    ],
)
def test_what_r_writes(printed, text):
    np.testing.assert_equal(values(printed(text)), [[[38, np.nan], [20, 21]], [40, 41]])
