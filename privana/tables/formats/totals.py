"""Which labels of a variable stand for totals or subtotals, going by their words and by the arithmetic."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...constraints.system import Floats, Integers, Mask
from ..marks import is_total, may_be_total, without_total
from .sheets import Texts

# The sums are tried on this many cells. The audit itself checks all of them.
_MOST_CELLS = 200_000
_LONGEST_RUN = 50


class Doubt(Exception):
    """The label at this position may be a total or a category."""

    def __init__(self, position: int) -> None:
        self.position = position


@dataclass(frozen=True)
class Counts:
    """A row for each label, and a column for each combination of the other variables."""

    values: Floats
    listed: Mask
    hidden: Mask
    rounding_error: int

    @classmethod
    def of(cls, codes: Integers, lines: Integers, counts: Floats, gaps_are_hidden: bool) -> "Counts":
        kept = lines <= _MOST_CELLS // (codes.max() + 1)
        at, shape = (codes[kept], lines[kept]), (codes.max() + 1, lines[kept].max() + 1)
        values, listed = np.full(shape, np.nan), np.zeros(shape, bool)
        values[at], listed[at] = counts[kept], True
        base = math.gcd(*map(int, pd.unique(np.nan_to_num(counts))))
        return cls(values, listed, np.isnan(values) & (listed | gaps_are_hidden), base - 1 if base > 2 else 0)

    def agreement(self, label: int, members: Integers) -> int | None:
        """In how many lines the label is seen to be the sum of the members. ``None`` if it cannot be."""
        lines = ~np.isnan(self.values[label]) & self.listed[members].any(axis=0)
        excess = (self.values[label] - np.nansum(self.values[members], axis=0))[lines]
        is_whole = ~self.hidden[members][:, lines].any(axis=0)
        slack = self.rounding_error * (len(members) + 1)
        fits = len(members) and (excess >= -slack).all() and (excess[is_whole] <= slack).all()
        return int(is_whole.sum()) if fits else None


def find_totals(labels: Texts, counts: Counts, named: Collection[str] | None) -> tuple[Mask, Texts | None]:
    """The totals among the labels. With subtotals, also the group of each label ("Total" for a grand one)."""
    is_sum = np.array([is_total(label) for label in labels])
    is_hinted = ~is_sum & [may_be_total(label) if named is None else label in named for label in labels]
    if len(labels) == 1 or (named and is_hinted.sum() == 1 and not is_sum.any()):
        return is_sum | is_hinted, None
    members = np.flatnonzero(~is_sum & ~is_hinted)
    subtotals = []
    for label in np.flatnonzero(is_hinted).tolist():
        says_so = named is not None or "total" in labels[label].casefold()
        if counts.agreement(label, members):
            is_sum[label] = True
        elif says_so:
            subtotals.append(label)
        elif not is_sum.any() and not (counts.values[label] < counts.values).any():
            raise Doubt(label)
    groups = _groups(labels, counts, np.flatnonzero(~is_sum), subtotals) if subtotals else None
    is_sum[subtotals] = True
    if named is None:
        _refuse_sums(counts, np.flatnonzero(~is_sum))
    return is_sum, groups


def _groups(labels: Texts, counts: Counts, order: Integers, subtotals: list[int]) -> Texts:
    """Each subtotal follows its members, or each goes before them."""
    if order[0] not in subtotals:
        order = order[::-1]
    groups = np.full(len(labels), "Total", object)
    before, *runs = np.split(order, np.flatnonzero(np.isin(order, subtotals)))
    for run in runs:
        if before.size or counts.agreement(run[0], run[1:]) is None:
            raise Doubt(run[0])
        groups[run] = without_total(labels[run[0]]) or labels[run[0]]
    return groups


def _running(rows: Floats) -> Floats:
    return np.cumsum(np.pad(rows, ((1, 0), (0, 0))), axis=0)


def _refuse_sums(counts: Counts, categories: Integers) -> None:
    """A category that is the sum of those next to it, more exactly than chance allows, may be their total."""
    size = len(categories)
    for order in (categories, categories[::-1]) if size > 2 else ():
        own = counts.values[order]
        shown, hidden = _running(np.nan_to_num(own)), _running(counts.hidden[order].astype(float))
        for run in sorted({*range(2, min(size, _LONGEST_RUN)), size - 1}):
            excess = own[run:] - (shown[run:-1] - shown[: -run - 1])
            is_whole = hidden[run:-1] == hidden[: -run - 1]
            is_exact = is_whole & (excess == 0) & (own[run:] > 0)
            fits = ~((excess < 0) | (is_whole & (excess > 0))).any(axis=1)
            # A count of n meets a given sum about once in n tries, and inner runs have many tries.
            odds = np.log1p(np.where(is_exact, own[run:] / (1 + counts.rounding_error), 0)).sum(axis=1)
            if run == size - 1:
                is_striking = odds > math.log(15)
            else:
                is_striking = (odds > math.log(2 * size**3)) & (is_exact.sum(axis=1) > 1)
            if (found := fits & is_striking).any():
                raise Doubt(order[run + np.argmax(found)])
