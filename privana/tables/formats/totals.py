"""Which labels of a variable stand for totals or subtotals, going by their words and by the arithmetic."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...constraints.system import Floats, Integers, Mask
from ..marks import is_total, may_be_total, plain, without_total
from .runs import MOST_CELLS, find_blocks, find_runs
from .sheets import Texts

_PARTIAL = re.compile(r"(?i)\b(excl\w*|except|without|less|known|valid|stated)\b")


class Doubt(Exception):
    """The label at this position may be a total or a category, or may start to count everyone again."""

    def __init__(self, position: int, starts_block: bool = False) -> None:
        self.position = position
        self.problem = (
            "may start to count everyone again. Name each block in a column, and pass blocks= (--blocks)."
            if starts_block
            else "may be a total or a category. List all totals and subtotals with totals= (--total), or "
            "pass totals=[] (--no-totals). Subtotals must give each category one group; for deeper ones, "
            "indent the labels or give each level a column."
        )


@dataclass(frozen=True)
class Counts:
    """A row for each label, and a column for each combination of the other variables."""

    values: Floats
    listed: Mask
    hidden: Mask
    rounding_error: int

    @classmethod
    def of(cls, codes: Integers, lines: Integers, counts: Floats, gaps_are_hidden: bool) -> "Counts":
        kept = lines <= MOST_CELLS // (codes.max() + 1)
        at, shape = (codes[kept], lines[kept]), (codes.max() + 1, lines[kept].max() + 1)
        values, listed = np.full(shape, np.nan), np.zeros(shape, bool)
        values[at], listed[at] = counts[kept], True
        base = math.gcd(*map(int, pd.unique(np.nan_to_num(counts))))
        return cls(values, listed, np.isnan(values) & (listed | gaps_are_hidden), base - 1 if base > 2 else 0)

    def agreement(self, label: int, members: Integers, is_partial: bool = False) -> int | None:
        """In how many lines the label is seen to be the sum of the members. ``None`` if it cannot be.

        If ``is_partial``, the label may count others too.
        """
        lines = ~np.isnan(self.values[label]) & self.listed[members].any(axis=0)
        excess = (self.values[label] - np.nansum(self.values[members], axis=0))[lines]
        is_whole = ~self.hidden[members][:, lines].any(axis=0)
        slack = self.rounding_error * (len(members) + 1)
        fits = len(members) and (excess >= -slack).all() and (is_partial or (excess[is_whole] <= slack).all())
        return int(is_whole.sum()) if fits else None


def number_lines(columns: list[Integers], size: int) -> Integers:
    """A number for each line, the same for equal lines."""
    groups = np.zeros(size, np.int64)
    for column in columns:
        groups = pd.factorize(groups * (column.max() + 2) + column + 1)[0]
    return groups


def find_totals(labels: Texts, counts: Counts, named: Collection[str] | None) -> tuple[Mask, Texts | None]:
    """The totals among the labels. With subtotals, also the group of each label ("Total" for a grand one)."""
    is_sum = np.array([is_total(label) for label in labels])
    grand = np.flatnonzero(is_sum).tolist()
    # Case and spacing count only where they tell labels apart.
    loose = {plain(name) for name in named or () if name not in labels}
    hints = (label in named or plain(label) in loose if named else False for label in labels)
    is_hinted = ~is_sum & list(map(may_be_total, labels) if named is None else hints)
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
        categories = np.flatnonzero(~is_sum)
        is_overrun = any(counts.agreement(total, categories, is_partial=True) is None for total in grand)
        _refuse_sums(counts, categories, is_overrun)
    return is_sum, groups


def partial_total(labels: Texts, counts: Counts, is_sum: Mask) -> str | None:
    """A total that may leave out a hidden label: it says so, or it has one on each side and fits either."""
    categories, hidden = np.flatnonzero(~is_sum), np.flatnonzero(~is_sum & counts.hidden.any(axis=1))
    for total in np.flatnonzero(is_sum).tolist() if len(hidden) > 1 else ():
        sides = categories[categories < total], categories[categories > total]
        is_between = is_total(labels[total]) and hidden[0] < total < hidden[-1]
        # Sorting by name puts a total anywhere.
        is_between = is_between and list(labels) != sorted(labels)
        if _PARTIAL.search(labels[total]) or (
            is_between and any(len(side) > 1 and counts.agreement(total, side) is not None for side in sides)
        ):
            return str(labels[total])
    return None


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


def _refuse_sums(counts: Counts, categories: Integers, is_overrun: bool) -> None:
    """A category may be the total of its neighbours, if it is their sum more exactly than chance allows.

    If the categories overrun their printed total, any that could be such a sum is suspect.
    """
    size, low = len(categories), np.nan_to_num(counts.values[categories])
    high = np.where(counts.hidden[categories], np.inf, low)
    for run in find_runs(low, high, 1 + counts.rounding_error):
        if run.length == size - 1:
            is_striking = run.odds > math.log(15) and run.head in (0, size - 1)
        else:  # Inner runs have many tries.
            is_striking = run.odds > math.log(2 * size**3) and run.matches > 1
        if is_striking or is_overrun:
            raise Doubt(categories[run.head])
    if is_overrun and (starts := find_blocks(low, high, np.isinf(high).sum(axis=1) > 0)):
        raise Doubt(categories[starts[1]], starts_block=True)
