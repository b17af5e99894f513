"""Printed forms that, if misread, make a release look safe."""

import numpy as np
import pandas as pd
import pytest

from privana import tables
from privana.errors import SpecificationError

TOWNS = "Area,M,F\nNorth,12,9\nLeeds,5,x\nYork,7,6\nSouth,20,30\nKent,8,10\nBath,12,20\n"
NESTED = "Region,Town,M,F\nNorth,Leeds,5,x\n,York,7,6\n,Total,12,9\nSouth,Kent,8,10\n,Bath,12,20\n"
BY_SEX = "sex,age,count\nmale,young,x\nmale,old,6\nfemale,young,x\nfemale,old,7\n"
BY_UNIT = "sex,unit,count\nm,A,4\nf,A,6\nm,C,x\nf,C,x\n"


@pytest.fixture
def audit(tmp_path):
    def audit(*texts, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_text(text, encoding="utf-8")
        return tables.audit([table for path in paths for table in tables.read_tables(path, **options)])

    return audit


@pytest.mark.parametrize(
    ("texts", "options", "hidden"),
    [
        (["Region,Age,,,Total\n,Young,Mid,Old,\nNorth,5,6,x,20\nSouth,8,9,10,27\n"], {}, [9]),
        (
            ["Title\n,M,,,F,,,Total\nArea,Y,O,Total,Y,O,Total,\nN,5,6,11,7,x,9,20\nS,8,9,17,1,1,2,19\n"],
            {},
            [2],
        ),
        (
            ["Area,Year,M,F,Total [note 1]\nA,2020,5,x,8\n,2021,5,6,11\nB,2020,7,6,13\n,2021,7,6,13\n"],
            {},
            [3],
        ),
        (["Area,Age,M,F\nN,Y,5,x\n,O,7,6\nN Total,,12,9\nS,Y,8,1\n,O,1,2\nS Total,,9,3\n"], {}, [3]),
        ([TOWNS.replace("th,12,9", "th total,12,9").replace("South", "South total")], {}, [3]),
        ([TOWNS], {"totals": ["North", "South"]}, [3]),
        ([",Sex,,Age,\nArea,M,F,Young,Old\nA,5,x,4,4\nB,150,160,300,10\n"], {}, [3]),
        (["Variable,Level,A,B\nIll,Yes,5,x\n,No,7,6\nOld,Yes,4,4\n,No,8,5\nTotal,,12,9\n"], {}, [3]),
        ([NESTED], {"nested": True}, [3]),
        (["Table 1\nArea,M,F\nA,5,x\nB,7,6\n\nTable 2\nArea,Young,Old\nA,4,4\nB,7,6\n"], {}, [3]),
        (["Area,Other,M,Total\nA,hid,5,6\nB,hid,7,9\n"], {"marks": ["hid"]}, [1, 2]),
        (["Area,M,F,Total\nA,,,0\nB,7,x,9\n"], {"empty": "suppressed"}, [0, 0, 2]),
        (["Area,M,F,Total\nA,5,x,6\nB,7,6,\n"], {"empty": "zero"}, [1]),
        ([BY_SEX, "Sex,count\nMale,10\nFEMALE,12\n"], {}, [4, 5]),
        ([BY_SEX, ",Male,Female\nEveryone,10,12\n"], {}, [4, 5]),
        ([BY_UNIT, "unit,count\nA,10\n"], {"empty": "zero"}, [0, 0]),
    ],
)
def test_the_hidden_counts_are_found(audit, texts, options, hidden):
    found = audit(*texts, **options).suppressed()
    assert found["lower"].tolist() == found["upper"].tolist() == hidden


def test_a_hierarchy_is_no_disclosure(audit):
    assert audit(NESTED.replace("x", "3"), nested=True).safe is True


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([TOWNS], "'South' may be a total"),
        (["Area,M,F,N\nA,5,x,8\nB,7,6,13\nC,7,7,14\n"], "'N' may be a total"),
        ([NESTED], "each Town under one Region"),
        (["Area,n,%\nA,25,25\nB,x,x\nC,72,72\n"], "holds shares"),
        (["Area,M,F\nA,5,1,3\nB,7,6,2\nC,1,9,4\n"], "header is missing, or has a gap"),
        (["Area,M,F\nNorth,,\nA,5,1\n"], "a label but no counts"),
        ([BY_UNIT, "unit,count\nA,10\n"], "no row for unit = 'C'"),
        ([BY_SEX, "gender,count\nmale,10\nfemale,12\n"], "'sex' and 'gender' have the same labels"),
    ],
)
def test_doubt_is_refused(audit, texts, message):
    with pytest.raises(SpecificationError, match=message):
        audit(*texts)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("down", [1, 2, 3])
@pytest.mark.parametrize("labels", [["p", "q"], [2020, 2021]])
def test_a_pandas_crosstab(tmp_path, suffix, down, labels):
    people = pd.DataFrame(np.random.default_rng(0).choice(labels, (400, 4)), columns=list("abcd"))
    columns = [people[name] for name in people]
    crosstab, path = pd.crosstab(columns[:down], columns[down:], margins=True), tmp_path / f"t.{suffix}"
    crosstab.to_csv(path) if suffix == "csv" else crosstab.to_excel(path)
    body, *totals = tables.read_tables(path)
    assert body.values.ravel().tolist() == people.value_counts().sort_index().tolist()
    assert [table.sum() for table in totals] == [400] * 3


def test_a_slice_of_a_file_does_not_make_the_rest_zero(tmp_path):
    (tmp_path / "t.csv").write_text("unit,count\nA,3\nB,4\n")
    (table,) = tables.read_tables(tmp_path / "t.csv", empty="zero")
    assert tables.audit([table, table.sel(unit=["A"])]).upper.values.tolist() == [3, 4]
