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
