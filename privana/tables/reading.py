"""`read_tables`: files as labelled tables, with their printed totals set apart."""

import math
from collections.abc import Collection
from itertools import product
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import SpecificationError
from .layout import Listing, list_cells
from .marks import ASK_FOR_EMPTY, is_label, is_total, may_be_total, read_count
from .release import check_size
from .sheets import Sheet, Texts, read_sheets
from .system import Floats, Integers, Mask
from .variables import PLACEHOLDERS, RANGE, UNNAMED, describe_cell


def read_tables(
    path: str | PathLike[str],
    *,
    empty: str | None = None,
    marks: Collection[str] = (),
    totals: Collection[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> list[xr.DataArray]:
    """The table in a CSV or Excel file, then any totals printed with it; for a workbook, sheet by sheet.

    The file is long (a column for each variable, and ``count``) or a two-way grid. Labels are text.
    Suppressed cells are ``NaN``; the range of a mark such as ``<5`` is kept in the coordinates
    ``at_least`` and ``at_most``.

    Args:
        empty: what blank cells, dashes and combinations without a row are: ``"zero"`` or ``"suppressed"``.
            By default a blank is suppressed, and the other two are refused as ambiguous.
        marks: further texts that mark a suppressed cell.
        totals: the labels, besides "Total" and its like, that stand for a total. All others are categories.
            By default "All" and its like are totals if the counts add up.
        sheet: the only sheet to read.
        encoding: that of a CSV file.
    """
    if empty not in (None, "zero", "suppressed"):
        raise SpecificationError(f'empty is "zero" or "suppressed", not {empty!r}.')
    if isinstance(marks, str) or isinstance(totals, str):
        raise SpecificationError('marks and totals are lists of texts. Write ["All"], not "All".')
    sheets = [page for page in read_sheets(Path(path), encoding, sheet) if _has_counts(page)]
    if not sheets:
        raise SpecificationError(
            f"{path} holds no counts. Give a table, separated by commas, semicolons or tabs."
        )
    return [table for page in sheets for table in _tables(page, empty, marks, totals)]


def _has_counts(sheet: Sheet) -> bool:
    """Whether the sheet is more than a title page or a page of notes."""
    return any(text and not is_label(text) for text in map(str, sheet.cells[1:].flat))


def _tables(
    sheet: Sheet, empty: str | None, marks: Collection[str], totals: Collection[str] | None
) -> list[xr.DataArray]:
    listing = list_cells(sheet)
    names = _names(sheet, listing)
    values = _values(sheet, listing, empty, marks)
    labels, codes = [], np.zeros((len(listing.rows), len(names)), np.int64)
    for axis, column in enumerate(listing.labels):
        codes[:, axis], found = pd.factorize(column)
        labels.append(np.asarray(found, object))
    for axis, found in enumerate(labels):
        is_sum = np.array([is_total(label) or label in (totals or ()) for label in found])
        if totals is None and not is_sum.any():
            is_sum = _totals_by_arithmetic(sheet, listing, found, codes, axis, values[:, 0])
        elif totals is None:
            _refuse_subtotals(sheet, found[~is_sum])
        # From here on a total has the code -1.
        codes[:, axis] = np.where(is_sum, -1, np.cumsum(~is_sum) - 1)[codes[:, axis]]
        labels[axis] = found[~is_sum]
    if (repeated := pd.Series(_group(codes)).duplicated()).any():
        line = int(np.argmax(repeated))
        first = listing.rows[np.argmax((codes == codes[line]).all(axis=1))]
        cell = describe_cell({name: column[line] for name, column in zip(names, listing.labels)})
        raise sheet.error(
            listing.rows[line], f"{cell} is repeated from row {sheet.rows[first]}. Give each cell once."
        )
    tables: list[xr.DataArray] = []
    patterns = _group((codes < 0).astype(np.int64))
    firsts = np.unique(patterns, return_index=True)[1].tolist()
    for line in sorted(firsts, key=lambda line: ((codes[line] < 0).sum(), (codes[line] < 0).tolist())):
        axes, lines = np.flatnonzero(codes[line] >= 0).tolist(), patterns == patterns[line]
        if tables and (listing.texts[lines] == "").all():
            continue  # A total left blank, as the corner of a grid often is, was not printed.
        coords = {names[axis]: labels[axis] for axis in axes}
        table = _table(sheet, coords, codes[lines][:, axes], values[lines], empty)
        for axis in axes:
            if not listing.names[axis]:
                table[names[axis]].attrs[UNNAMED] = sheet.source
        tables.append(table)
    return tables


def _names(sheet: Sheet, listing: Listing) -> list[str]:
    last = len(listing.names) - 1
    names = [name or PLACEHOLDERS[axis == last] for axis, name in enumerate(listing.names)]
    for name in names:
        if names.count(name) > 1 or name in RANGE:
            raise SpecificationError(
                f"{sheet.source}: the name {name!r} is already in use. Rename the column."
            )
    return names


def _values(sheet: Sheet, listing: Listing, empty: str | None, marks: Collection[str]) -> Floats:
    """The count, the least and the most of each line."""
    codes, texts = pd.factorize(listing.texts)
    values = []
    for code, text in enumerate(texts):
        try:
            values.append(read_count(text, empty, marks))
        except ValueError as problem:
            raise sheet.error(listing.rows[np.argmax(codes == code)], f"{text!r} {problem}") from None
    return np.asarray(np.array(values, float)[codes])


def _group(codes: Integers) -> Integers:
    """A number for each line, the same for equal lines."""
    groups = np.zeros(len(codes), np.int64)
    for column in codes.T:
        groups = pd.factorize(groups * (column.max() + 2) + column + 1)[0]
    return groups


def _totals_by_arithmetic(
    sheet: Sheet, listing: Listing, labels: Texts, codes: Integers, axis: int, counts: Floats
) -> Mask:
    """Which label, if any, is a total under another name. In doubt the user is asked."""
    is_sum = np.zeros(len(labels), bool)
    if len(labels) == 1:
        return np.array([may_be_total(labels[0])])
    groups, shown = _group(np.delete(codes, axis, axis=1)), np.nan_to_num(counts)
    sums, hidden = np.bincount(groups, shown), np.bincount(groups, np.isnan(counts))
    largest = np.zeros_like(sums)
    np.maximum.at(largest, groups, shown)
    base = math.gcd(*map(int, pd.unique(shown)))
    rounding_error = len(labels) * (base - 1) if base > 2 else 0
    for code, label in enumerate(labels):
        is_hinted = may_be_total(label)
        if not is_hinted and code not in (0, len(labels) - 1):
            continue
        lines = (codes[:, axis] == code) & ~np.isnan(counts)
        own, is_whole = counts[lines], hidden[groups[lines]] == 0
        excess = 2 * own - sums[groups[lines]]
        slack = rounding_error * is_hinted
        adds_up = (excess >= -slack).all() and (excess[is_whole] <= slack).all()
        if is_hinted and adds_up and is_whole.any() and not is_sum.any():
            is_sum[code] = True
            continue
        # One small sum can be chance.
        is_striking = adds_up and len(labels) > 2 and np.count_nonzero(own[is_whole]) > 1 and own.sum() >= 40
        is_largest = (own >= largest[groups[lines]]).all()
        if is_striking or (is_hinted and (is_largest or "total" in label.casefold())):
            raise sheet.error(listing.rows[np.argmax(codes[:, axis] == code)], _total_or_category(label))
    return is_sum


def _refuse_subtotals(sheet: Sheet, categories: Texts) -> None:
    for label in categories:
        if may_be_total(label) and "total" in label.casefold():
            raise SpecificationError(f"{sheet.source}: {_total_or_category(label)}")


def _total_or_category(label: str) -> str:
    return (
        f"{label!r} may be a total or a category. List the totals with totals= (--total), or pass totals=[] "
        "(--no-totals). For a subtotal, give its groups a column of their own, with 'Total' in the other."
    )


def _table(
    sheet: Sheet, coords: dict[str, Texts], codes: Integers, values: Floats, empty: str | None
) -> xr.DataArray:
    shape = [len(labels) for labels in coords.values()]
    if (missing := math.prod(shape) - len(codes)) and empty is None:
        listed = set(map(tuple, codes.tolist()))
        gap = next(place for place in product(*map(range, shape)) if place not in listed)
        cell = describe_cell({name: labels[code] for (name, labels), code in zip(coords.items(), gap)})
        raise SpecificationError(
            f"{sheet.source} has no row for {cell}, one of {missing:,} such combinations. Remove any column "
            f"that is not a variable. Otherwise they may be zero or suppressed. {ASK_FOR_EMPTY}"
        )
    check_size(shape)
    layers = np.full((3, math.prod(shape)), np.nan)
    layers[0] = 0 if empty == "zero" else np.nan
    layers[:, np.ravel_multi_index(tuple(codes.T), shape) if shape else [0]] = values.T
    counts, *ends = layers.reshape(3, *shape)
    ranges = {name: (list(coords), end) for name, end in zip(RANGE, ends) if not np.isnan(end).all()}
    return xr.DataArray(
        counts.astype(np.int64) if (counts < 2**53).all() else counts,
        {**coords, **ranges},
        list(coords),
        "count",
        {"source": sheet.source},
    )
