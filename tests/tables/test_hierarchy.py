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
