import pytest

from privana import tables


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("job,count|Health,50|  Nurse,47|  Doctor,x|Law,30|  Judge,x|  Clerk,26", [3, 4]),
        ("job,count|  Nurse,47|  Doctor,x|Health,50|  Judge,x|  Clerk,26|Law,30|Total,80", [3, 4]),
        ("job,count|Health,50|- Nurse,47|- Doctor,x|Law,x|Total,80", [3, 30]),
        ("job,count|Staff,50|  Nurse,47|  Doctor,x", [3]),
        ("job,count|Nurse,47|Doctor,x|    Total,50", [3]),
        ("job,count|Health,50|  Nurse,47|  Other,x|Law,30|  Judge,26|  other,x", [3, 4]),
        ("job,count|Health,50|  f,47|  m,x|Law,30|  f,26|  m,x", [3, 4]),
        ("job,count|UK,100|  Wales,70|    East,40|      Usk,38|      Wye,x|    West,30|  Scotland,30", [2]),
        (
            "year,job,A,B|2020,Health,50,9|,  Nurse,47,4|,  Doctor,x,5"
            "|2021,Health,8,9|,  Nurse,4,x|,  Doctor,4,3",
            [3, 6],
        ),
        ("Characteristic,A,B|Sex,,|  m,20,10|  f,12,8|Age,,|  young,30,8|  old,x,10", [2]),
    ],
)
def test_indented_rows_add_up_to_their_parent(printed, text, hidden):
    found = tables.audit(printed(text)).suppressed()
    assert found["lower"].tolist() == found["upper"].tolist() == hidden


@pytest.mark.parametrize("empty", [None, "zero", "suppressed"])
def test_a_safe_hierarchy_passes(printed, empty):
    text = (
        "job,count|Health,50|  Nurse,38|  Doctor,x|  Porter,x|Law,60|  Judge,50|  Clerk,10|Arts,7|Total,117"
    )
    audit = tables.audit(printed(text, empty=empty))
    assert audit.safe is True and audit.suppressed()["upper"].tolist() == [12, 12]


def test_parts_need_not_exhaust_their_parent(printed):
    audit = tables.audit(printed("job,count|Health,50|of which nurses,38|Law,60|Total,110"))
    assert audit.upper.sel(job="the rest of Health").sum() == 12 and audit.safe is True


@pytest.mark.parametrize("text", ["job,count|A,20| B,x|C,x|Total,47", "job,count|A,5|  B,30|  C,x|Total,47"])
def test_indentation_that_is_no_hierarchy_is_ignored(printed, text):
    assert printed(text)[0]["job"].values.tolist() == ["A", "B", "C"]
