"""The rows that ``where`` chooses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ...constraints.system import Integers, Mask
from ..marks import is_fraction, is_number, is_total, may_be_total, plain
from .columns import Layout, find_columns
from .record import Reading
from .sheets import Sheet, Texts, as_numbers, each


def choose_rows(
    sheet: Sheet, layout: Layout, where: Mapping[str, tuple[str, ...]], reading: Reading
) -> tuple[Integers, list[int]]:
    """The rows of the body that have these labels, and the columns that then hold one label only."""
    body, tests, fixed = layout.body, {}, []
    for name, wanted in where.items():
        column = find_columns(sheet, layout.band, name)[0]
        labels = sheet.cells[body, column] if "" in wanted else _filled_down(sheet, body, column)
        distinct = pd.unique(labels).tolist()
        found = []
        for label in wanted:
            if not (
                alike := [label] if label in distinct else [d for d in distinct if plain(d) == plain(label)]
            ):
                some = ", ".join(map(repr, distinct[:20])) + (", ..." if len(distinct) > 20 else "")
                raise sheet.error(layout.band[-1], f"no row has {name} = {label!r}. That column has {some}.")
            found += alike
        tests[column] = labels, np.asarray(pd.Series(labels).isin(found))
        if len(wanted) == 1:
            fixed.append(column)
            reading.where[layout.headings[column] or name] = found[0]
    kept = np.logical_and.reduce([test for _, test in tests.values()])
    if not kept.any():
        raise sheet.error(layout.band[-1], "no row has all the labels in where= (--where) at once.")
    if not kept.all():
        stated = " and ".join(f"{name} = {' or '.join(labels)}" for name, labels in where.items())
        reading.notes.append(
            f"The verdict covers only the rows of {sheet.source} with {stated}, "
            f"and not the other {np.sum(~kept):,}."
        )
        for column, (labels, _) in tests.items():
            others = np.logical_and.reduce([kept | True, *(t for c, (_, t) in tests.items() if c != column)])
            if not reading.ignores_unused and _may_complete(sheet, layout, column, labels, others, kept):
                reading.doubts.append(
                    f"The rows of {sheet.source} for other labels of {layout.headings[column]} may give a "
                    "suppressed count away. If they hold totals, audit them too: put that column in by= "
                    "(--by). If they are not published, pass ignore_unused=True (--ignore-unused)."
                )
    return body[kept], fixed


def with_labels(sheet: Sheet, rows: Integers, layout: Layout) -> Sheet:
    """The sheet with each label in full, since one that spans ``rows`` may be printed in one left out."""
    cells = sheet.cells.copy()
    for column in layout.stub:
        cells[rows, column] = _filled_down(sheet, rows, column)
    return replace(sheet, cells=cells)


def _filled_down(sheet: Sheet, body: Integers, column: int) -> Texts:
    """The labels of a column. One that spans rows is printed once, with nothing to the left of the gaps."""
    is_gap = ~sheet.filled[body, : column + 1].any(axis=1)
    source = np.maximum.accumulate(np.where(is_gap, 0, np.arange(len(body))))
    return np.asarray(sheet.cells[body[source], column])


def _may_complete(sheet: Sheet, layout: Layout, column: int, labels: Texts, rows: Mask, kept: Mask) -> bool:
    """Whether the ``rows`` that differ only in this column hold a rate or a sum of a suppressed cell."""
    keys = [_filled_down(sheet, layout.body, c)[rows] for c in layout.stub if c != column]
    groups, kept = [np.zeros(rows.sum()), *keys], kept[rows]
    has_total = any(is_total(label) or may_be_total(label) for label in set(labels[rows]))
    # National rows among regional ones have a blank or "Total" where no chosen row has one.
    is_sum = [each(key, lambda label: not label or is_total(label) or may_be_total(label)) for key in keys]
    has_more = any(sums[~kept].any() and not sums[kept].any() for sums in is_sum)
    for count in layout.counts:
        texts = sheet.cells[layout.body[rows], count]
        is_hidden, is_rate = ~each(texts, is_number), each(texts, is_fraction)
        shown = as_numbers(texts).groupby(groups)
        hidden, rates = (pd.Series(mask).groupby(groups).transform("sum") for mask in (is_hidden, is_rate))
        # A total under another name is half the sum of its group, wherever nothing is suppressed.
        size = shown.transform("size")
        halves = (2 * shown.transform("max") == shown.transform("sum"))[(hidden == 0) & (size > 2)]
        is_summed = (hidden == 1) & (size > 1) & (has_total or (len(halves) > 0 and halves.all()))
        if (is_hidden & kept & (is_summed | (rates > 0) | has_more)).any():
            return True
    return False
