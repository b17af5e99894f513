"""The rows that ``where`` chooses."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ...constraints.system import Integers, Mask
from ..marks import is_number, is_total, may_be_total, plain
from .columns import Layout, find_columns
from .record import Reading
from .sheets import Sheet, Texts


def choose_rows(
    sheet: Sheet, layout: Layout, where: Mapping[str, tuple[str, ...]], reading: Reading
) -> tuple[Integers, list[int]]:
    """The rows of the body that have these labels, and the columns that then hold one label only."""
    body, tests, fixed = layout.body, {}, []
    for name, wanted in where.items():
        column = find_columns(sheet, layout.band, name)[0]
        labels = sheet.cells[body, column] if "" in wanted else filled_down(sheet, body, column)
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
            if _may_complete(sheet, layout, column, labels, others, kept):
                reading.doubts.append(
                    f"The rows of {sheet.source} for other labels of {layout.headings[column]} may give a "
                    "suppressed count away. Move that column from where= (--where) to by= (--by)."
                )
    return body[kept], fixed


def filled_down(sheet: Sheet, body: Integers, column: int) -> Texts:
    """The labels of a column. One that spans rows is printed once, with nothing to the left of the gaps."""
    is_gap = ~sheet.filled[body, : column + 1].any(axis=1)
    source = np.maximum.accumulate(np.where(is_gap, 0, np.arange(len(body))))
    return np.asarray(sheet.cells[body[source], column])


def _may_complete(sheet: Sheet, layout: Layout, column: int, labels: Texts, rows: Mask, kept: Mask) -> bool:
    """Whether a chosen cell is the only suppressed one in a sum over this column, which has a total."""
    keys = [filled_down(sheet, layout.body, c)[rows] for c in layout.stub if c != column]
    groups = [np.zeros(rows.sum()), *keys]
    has_total = any(is_total(label) or may_be_total(label) for label in set(labels[rows]))
    for count in layout.counts:
        texts = pd.Series(sheet.cells[layout.body[rows], count])
        is_hidden = ~texts.map({text: is_number(text) for text in texts.unique()})
        shown = pd.to_numeric(texts.str.replace(",", ""), errors="coerce").groupby(groups)
        hidden, size = is_hidden.groupby(groups).transform("sum"), shown.transform("size")
        # A total under another name is half the sum of its group, wherever nothing is suppressed.
        halves = (2 * shown.transform("max") == shown.transform("sum"))[(hidden == 0) & (size > 2)]
        is_alone = is_hidden & kept[rows] & (hidden == 1) & (size > 1)
        if is_alone.any() and (has_total or (len(halves) and halves.all())):
            return True
    return False
