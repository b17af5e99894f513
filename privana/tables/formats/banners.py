"""Tables printed as one: sex, then age, then smoking, each counting everyone again."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ...constraints.system import Floats, Mask
from ..marks import is_total, plain
from .layout import Listing
from .sheets import each

_LISTS_VARIABLES = re.compile(r"(?i)(characteristic|variable|question|breakdown)s?( group)?")


def separate_tables(
    listing: Listing, counts: Floats, is_hierarchy: bool, blocks: Collection[str] | None
) -> list[Listing]:
    """A listing for each label of a level whose labels are really the names of variables.

    ``blocks`` names that level. Without it, the level's heading or its sums must show it.
    """
    for axis, (outer, inner) in enumerate(zip(listing.labels, listing.labels[1:])):
        if axis + 1 == listing.down and blocks is None:
            continue
        is_grand, is_sum = each(outer, is_total), each(inner, is_total)
        names = pd.unique(outer[~is_grand])
        if blocks is not None:
            is_said = plain(listing.names[axis] or ("row" if axis < listing.down else "column")) in map(
                plain, blocks
            )
        else:
            is_said = bool(_LISTS_VARIABLES.fullmatch(listing.names[axis]))
            is_said = is_said or (not is_hierarchy and _recounts(listing, axis, counts, ~is_grand & ~is_sum))
        if is_said and len(names):
            return [
                _part(listing, axis, name, own if is_sum[own].any() else own | is_grand & is_sum)
                for name in names
                for own in [outer == name]
            ]
    return [listing]


def _recounts(listing: Listing, axis: int, counts: Floats, lines: Mask) -> bool:
    """Whether all labels have the same sums, beyond chance.

    Labels that share their inner labels may be a variable with equal groups, unless that sum is the total.
    """
    is_grand = np.logical_and.reduce([each(column, is_total) for column in listing.labels])
    labels = [column[lines] for column in listing.labels]
    outer, inner = labels.pop(axis), labels.pop(axis)
    is_shared = lines.any() and (pd.Series(outer).groupby(inner).nunique() > 1).any()
    if not lines.any() or (is_shared and (labels or not is_grand.any())):
        return False
    # A suppressed cell makes its sum infinite.
    shown = pd.Series(np.nan_to_num(counts[lines], nan=np.inf))
    sums = shown.groupby([np.zeros(len(outer)), *labels, outer]).sum().unstack().replace(np.inf, np.nan)
    least, most, repeats = sums.min(axis=1), sums.max(axis=1), sums.count(axis=1) - 1
    if is_shared:
        return bool(least.item() == most.item() == counts[is_grand][0] < shown[shown < np.inf].sum())
    return bool(not (least < most).any() and (np.log1p(least) * repeats).sum() > np.log(200))


def _part(listing: Listing, axis: int, name: str, lines: Mask) -> Listing:
    part = listing.take(lines).without(axis)
    return replace(part, names=[*part.names[:axis], name, *part.names[axis + 1 :]])
