import random

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

from privana import tables
from privana.errors import SpecificationError

NAN = np.nan
GRID = "job \\ unit,A,B,Total\nLawyer,6,x,7\nClerk,3,2,5\nTotal,9,3,12\n"
LONG = "job,unit,count\nLawyer,A,6\nLawyer,B,x\nClerk,A,3\nClerk,B,2\n"
BODY = xr.DataArray([[6, NAN], [3, 2]], {"job": ["Lawyer", "Clerk"], "unit": ["A", "B"]})


@pytest.fixture
def read(tmp_path):
    def read(text, name="counts.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tables.read_tables(tmp_path / name, **options)

    return read


def test_printed_totals_are_not_dropped(read):
    published = read("job,A,B,Total\nLawyer,6,x,7\nClerk,3,2,5\n")
    audit = tables.audit(published)
    assert published[1].values.tolist() == [7, 5]
    assert audit.lower[0, 1] == audit.upper[0, 1] == 1 and audit.safe is False


@pytest.mark.parametrize(
    "text",
    [
        GRID,
        GRID.replace(",", ";"),
        GRID.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffTable 1: staff, by unit\n\n"
        + GRID.replace(",", ", ")
        + "\nSource: personnel, 2020\nx = withheld\n",
        ",unit,,\n" + GRID.replace("job \\ unit", "job").replace("Total", "GRAND TOTAL"),
        GRID.replace("Total", "All"),
        "job/unit,Total,A,B\nTotal,12,9,3\n,,,\nLawyer,7,6,..\nClerk,5,3.0,2\n",
        LONG + "Lawyer,Total,7\nClerk,Total,5\nTotal,A,9\nTotal,B,3\nTotal,,12\n",
    ],
)
def test_the_ways_to_print_a_table_with_totals(read, text):
    body, *totals = read(text)
    assert body.equals(BODY)
    assert [(table.dims, table.values.tolist()) for table in totals] == [
        (("job",), [7, 5]),
        (("unit",), [9, 3]),
        ((), 12),
    ]


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        LONG.replace("count", "N"),
        "Count,job,unit\n6,Lawyer,A\n*,Lawyer,B\n3,Clerk,A\n2,Clerk,B\n",
        "job,unit,count\nLawyer,A,6\n,B,\nClerk,A,3\n,B,2\n",
        BODY.to_dataframe("count").reset_index().to_csv(),
    ],
)
def test_the_ways_to_write_a_long_table(read, text):
    (table,) = read(text)
    assert table.equals(BODY)


@pytest.mark.parametrize("mark", ["x", "X", "*", "..", ":", "c", "[c]", "(D)", "NA", "n/a", "suppressed", ""])
def test_marks(read, mark):
    assert read(LONG.replace("x", mark))[0].equals(BODY)


@pytest.mark.parametrize(
    ("mark", "bounds"), [("<5", (0, 4)), ("≤5", (0, 5)), ("1-4", (1, 4)), (">9", (10, np.inf))]
)
def test_a_mark_keeps_its_range(read, mark, bounds):
    audit = tables.audit([read(LONG.replace("x", mark))[0].T])
    assert (audit.lower.loc["B", "Lawyer"], audit.upper.loc["B", "Lawyer"]) == bounds


@pytest.mark.parametrize("number", ['"1,800"', "1 800", "1\u00a0800", "1'800", "1800.0", "1.800E+03"])
def test_numbers(read, number):
    assert read(f"a,count\np,{number}\nq,1\n")[0].values.tolist() == [1800, 1]


def test_levels_stay_as_written(read):
    levels = ["NA", "None", "null", "007", "All", "x"]
    (table,) = read("a,count\n" + "".join(f"{level},{9 - i}\n" for i, level in enumerate(levels)))
    assert table["a"].values.tolist() == levels


def test_a_grid_with_a_column_called_n(read):
    assert read("smoker,y,n\ny,1,2\nn,3,4\n")[0].values.tolist() == [[1, 2], [3, 4]]


def test_a_grid_with_two_columns_of_labels(read):
    (table,) = read("sex,age,A,B\nf,old,1,2\n,young,3,4\nm,old,5,6\n,young,7,8\n")
    assert table.values.tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]


def test_a_bare_total(read):
    assert read("count\n29\n")[0].item() == 29


def test_options_settle_what_is_ambiguous(read):
    assert read(LONG.replace("x", "-"), empty="zero")[0][0, 1] == 0
    assert read(LONG.replace("Lawyer,B,x\n", ""), empty="suppressed")[0].equals(BODY)
    assert read(LONG.replace("x", "-1"), marks=["-1"])[0].equals(BODY)
    assert len(read(GRID.replace("Total", "UK"), totals=["UK"])) == 4
    assert read("a,count\nSome,3\nNone,1\nAll,9\n", totals=[])[0].size == 3
    assert read("a,count\né,1\n".encode("cp1252"), encoding="cp1252")[0]["a"].item() == "é"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("3", "-3"), "row 4: '-3' is negative"),
        ("Title\n\n" + LONG.replace("3", "2.5"), "row 6: '2.5' is not a whole"),
        (LONG.replace("3", "3.000"), "row 4: .* thousands"),
        (LONG.replace("3", "few"), "row 4: 'few' is no count"),
        (LONG.replace("x", "-"), "row 3: .* zero in some tables"),
        (LONG + "Clerk,A,3\n", "row 6: job = Clerk and unit = A is repeated from row 4"),
        (LONG.replace("Clerk,A,3\n", ""), "no row for job = Clerk and unit = A"),
        (LONG.partition("\n")[2], "no column is headed 'count'"),
        (LONG.replace("Clerk,B", "Clerk,"), "row 5: a label is missing"),
        (LONG + "Clerk,C,2,9\n", "row 6: '9' has no heading"),
        (GRID.replace("A,B", "A,A"), "'A' heads two columns"),
        (GRID.replace("Clerk", "Subtotal"), "'Subtotal' may be a total"),
        ("a,count\nSome,3\nNone,1\nAll,9\n", "row 4: 'All' may be a total"),
        ("a,p,q\nWales,10,20\nEngland,30,40\nBritain,40,60\n", "row 4: 'Britain' may be a total"),
        ("a,count\né,1\n".encode("cp1252"), "encoding"),
        ("age,count\nyoung,3\nAged 65 and over,\n", "row 3: this may be a note"),
        (GRID.replace("Clerk", "Lawyer"), "row 3: job = Lawyer and unit = A is repeated"),
        ("", "holds no counts"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(SpecificationError, match=message):
        read(text)


def test_unnamed_columns_are_matched_by_their_labels(read):
    grid = read("job,A,B\nLawyer,6,x\nClerk,3,2\n")
    audit = tables.audit(grid + read("unit,count\nB,3\nA,9\n", "units.csv"))
    assert audit.upper.loc[{"job": "Lawyer", "unit": "B"}] == 1 and "taken to be unit" in audit.notes[0]
    assert tables.audit(grid + read("job,f,m\nLawyer,4,3\nClerk,4,1\n", "sex.csv")).lower.ndim == 3
    with pytest.raises(SpecificationError, match="which variable"):
        tables.audit(read("job,yes,no\nLawyer,6,1\n", "a.csv") + read("job,yes,no\nLawyer,3,4\n", "b.csv"))


def test_workbooks(tmp_path):
    path = tmp_path / "counts.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Staff by unit"]}).to_excel(book, sheet_name="About", index=False)
        BODY.to_dataframe("count").to_excel(book, sheet_name="Staff")
        pd.DataFrame({"year": [2020, 2021], "count": [7.0, 5.0]}).to_excel(
            book, sheet_name="Years", index=False
        )
    staff, years = tables.read_tables(path)
    assert staff.equals(BODY) and years["year"].values.tolist() == ["2020", "2021"]
    assert len(tables.read_tables(path, sheet="Years")) == 1


def test_a_total_that_is_an_unsaved_formula_is_not_dropped(tmp_path):
    book = openpyxl.Workbook()
    for row in ["a", "count"], ["p", 1], ["q", 2], ["Total", "=B2+B3"]:
        book.active.append(row)
    book.save(tmp_path / "counts.xlsx")
    with pytest.raises(SpecificationError, match="row 4: a formula"):
        tables.read_tables(tmp_path / "counts.xlsx")


def test_damaged_files_raise_only_specification_errors(read):
    rng = random.Random(0)
    scraps = [
        *',,,;\t\n\n"-.x<0179 /\\\0é',
        "Total",
        "All",
        "count",
        "n",
        "1e999",
        "9" * 30,
        "row",
        "at_most",
        "\r",
    ]
    tables_read = 0
    for _ in range(1200):
        text = rng.choice([GRID, LONG, "count\n29\n", "a,n\np,1\nAll,1\n"])
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice([*scraps, *[""] * 8]) + text[at + rng.choice([0, 0, 1, 2, 7]) :]
        try:
            tables_read += len(
                read(text, rng.choice(["t.csv"] * 40 + ["t.xlsx"]), empty=rng.choice([None, "zero"]))
            )
        except SpecificationError as error:
            assert "t.csv" in str(error) or "t.xlsx" in str(error)
    assert tables_read > 100
