import numpy as np
import pandas as pd
import pytest
import xarray as xr

from privana import tables
from privana.errors import SpecificationError

AREAS = pd.DataFrame({"farm": list("abcde"), "valley": ["Low", "Low", "High", "High", "Far"]})
FARMS = xr.DataArray([12, np.nan, 20, np.nan], {"farm": list("abcd")})
VALLEYS = xr.DataArray([15, 27], {"valley": ["Low", "High"]})


def test_levels_in_separate_tables_are_subtracted():
    assert tables.audit([FARMS, VALLEYS]).safe is True
    audit = tables.audit([FARMS, VALLEYS], hierarchy=AREAS)
    assert audit.verdict == "disclosure" and audit.suppressed()["lower"].tolist() == [3, 7]


def test_a_hierarchy_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "areas.csv"
    path.write_text("Farms of 2020;;\n\nFarm;VALLEY;owner\nA;low;\nB;low;Kim\n\nC;high;\nD;high;\n")
    assert tables.audit([FARMS, VALLEYS], hierarchy=path).suppressed()["lower"].tolist() == [3, 7]


def test_a_label_that_only_the_hierarchy_lists_is_counted_in_its_total():
    audit = tables.audit([FARMS.sel(farm=["a", "c", "d"]), VALLEYS], hierarchy=AREAS)
    assert audit.lower.sel(farm="b", valley="Low") == 3


@pytest.mark.parametrize(
    ("hierarchy", "message"),
    [
        (AREAS[1:], "lacks farm = 'a'"),
        (AREAS.rename(columns={"valley": "dale"}), "same name"),
        (AREAS.assign(valley=["Low", None, "High", "High", "Far"]), "no valley in the row"),
        ({"a": "Low"}, "a column for each level"),
    ],
)
def test_bad_hierarchies(hierarchy, message):
    with pytest.raises(SpecificationError, match=message):
        tables.audit([FARMS, VALLEYS], hierarchy=hierarchy)


def test_hierarchies_that_share_a_level_are_joined():
    shires = pd.DataFrame({"Valley": ["low", "high", "far"], "shire": ["X", "X", "Y"]})
    published = [FARMS[:2], xr.DataArray([np.nan], {"valley": ["Low"]}), xr.DataArray([30], {"shire": ["X"]})]
    for hierarchy in [AREAS, shires], [shires, AREAS]:
        # The farms of High are in no table, and may have any share of the 30.
        bounds = tables.audit(published, hierarchy=hierarchy).suppressed()
        assert bounds[["lower", "upper"]].values.tolist() == [[0, 18], [12, 30]]


@pytest.mark.parametrize("parishes", [list("PPQRR"), ["P", "P", None, None, None]])
def test_a_level_that_no_table_prints_is_held_to_the_threshold(parishes):
    areas = AREAS.assign(valley=list("LLLHH"), parish=parishes, code=range(5))
    farms = xr.DataArray([np.nan, np.nan, 20, 15, 15], {"farm": list("abcde")})
    published = [farms, xr.DataArray([23, 30], {"valley": ["L", "H"]})]
    audit = tables.audit(published, hierarchy=areas, threshold=4)
    assert audit.safe is False and {"parish": "P"} in audit.disclosures()["cell"].tolist()
    assert audit.explain({"parish": "P"}).startswith("The count for parish = P is exactly 3.")
    assert tables.audit(published, hierarchy=areas, threshold=3).safe is True
    safe = tables.protect(farms.fillna(2), 5, [("farm",), ("valley",)], hierarchy=areas.fillna("Q"))
    assert safe.secondary == [{"farm": "c"}]


@pytest.mark.parametrize("seed", range(12))
def test_folded_levels_give_the_bounds_of_crossed_ones(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    areas = AREAS.assign(shire=list("XXXXY"), parish=list("PPQRR"))
    people = areas.merge(pd.DataFrame({"crop": ["oats", "rye"]}), "cross").assign(n=rng.integers(0, 7, 10))
    margins = ["farm", "crop"], ["valley", "crop"], ["shire"], [rng.choice(["farm", "valley"])]
    published = [people.groupby(names)["n"].sum().to_xarray() for names in margins]
    published = [table.where(rng.random(table.shape) < 0.4) for table in published]
    crossed = tables.audit(published, hierarchy=areas, threshold=4, zeros="allow")
    monkeypatch.setattr("privana.tables.assembly.MAX_CROSSED", 0)
    folded = tables.audit(published, hierarchy=areas, threshold=4, zeros="allow")
    assert folded.safe is crossed.safe and folded.suppressed().equals(crossed.suppressed())
    assert folded.upper.dims == ("farm", "crop") and folded.upper["shire"].values.tolist() == list("XXXXY")
    assert (folded.upper == crossed.upper.sum(["valley", "shire"])).all()
    assert (
        folded.explain({"valley": "Low"}).split("\n")[0] == crossed.explain({"valley": "Low"}).split("\n")[0]
    )
    assert (folded.witness(cell := {"farm": "a", "crop": "rye"}, "lower") == folded.lower).loc[cell]


def test_thousands_of_areas_in_three_levels():
    wards = np.arange(3000)
    areas = pd.DataFrame({"ward": wards, "district": wards // 10, "region": wards // 300})
    counts = areas.merge(pd.DataFrame({"age": range(8)}), "cross").assign(n=20)
    counts.loc[0, "n"] = 2
    safe = tables.protect(counts, hierarchy=areas, time_limit=0)
    assert safe.primary == [{"ward": 0, "age": 0}]
    assert tables.audit(safe.tables, threshold=5, suppressed_range=(1, None)).safe is True
    true = counts.groupby(["district", "age"])["n"].sum().to_xarray()
    by_ward = counts.groupby(["ward", "age"])["n"].sum().to_xarray()
    regions = counts.groupby("region")["n"].sum().to_xarray()
    audit = tables.audit([by_ward.where(by_ward > 4), true, regions], hierarchy=areas)
    assert audit.disclosures()["cell"].tolist() == [{"ward": 0, "age": 0}]


def test_a_nested_file_too_large_to_cross_is_read_by_its_finest_level(tmp_path, monkeypatch):
    counts = xr.DataArray([2, 9, 14, 8, 30], {"farm": list("abcde")})
    safe = tables.protect(counts, hierarchy=AREAS.assign(shire=list("XXXXY")))
    safe.save(path := tmp_path / "release.csv")
    monkeypatch.setattr("privana.tables.formats.arrays.MAX_CELLS", 0)
    published = tables.read_tables(path, nested=True, totals=[], blocks=[])
    assert [table.dims for table in published] == [("farm",), ("valley",), ("shire",), ()]
    audit = tables.audit(published, threshold=5, hierarchy=[])
    assert audit.safe is True and audit.suppressed()["upper"].tolist() == [11, 11]
