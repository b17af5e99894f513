"""`read_tables`: files as labelled tables, with their printed totals set apart."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import permutations
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ...constraints.system import Floats, Integers, Mask
from ...errors import SpecificationError
from ..marks import ASK_FOR_EMPTY, plain, read_count
from ..release import check_size
from ..variables import ANNOTATIONS, IMPOSSIBLE, RANGE, UNLISTED, UNNAMED, describe_cell
from .banners import separate_tables
from .header import stacked_tables
from .layout import Listing, list_cells
from .sheets import Sheet, Texts, read_sheets
from .totals import Counts, Doubt, find_totals


def read_tables(
    path: str | PathLike[str],
    *,
    empty: str | None = None,
    marks: Collection[str] = (),
    totals: Collection[str] | None = None,
    nested: bool = False,
    sheet: str | Collection[str] | None = None,
    encoding: str = "utf-8-sig",
) -> list[xr.DataArray]:
    """The table in a CSV or Excel file, then any totals printed with it; for a workbook, sheet by sheet.

    The file is long (a column for each variable, and ``count``) or a two-way grid. Labels are text.
    Suppressed cells are ``NaN``; the range of a mark such as ``<5`` is kept in the coordinates
    ``at_least`` and ``at_most``.

    Args:
        empty: what blank cells, dashes, and combinations or labels without a row are: ``"zero"`` or
            ``"suppressed"``. By default a blank is suppressed, and the others are refused as ambiguous.
        marks: further texts that mark a suppressed cell.
        totals: the labels, besides "Total" and its like, that stand for a total or a subtotal. All others
            are categories. By default "All" and its like are totals if the counts add up.
        nested: whether the labels form a hierarchy, as towns in regions do, so that other pairs cannot occur.
        sheet: the only sheet, or sheets, to read.
        encoding: that of a CSV file.
    """
    if empty not in (None, "zero", "suppressed"):
        raise SpecificationError(f'empty is "zero" or "suppressed", not {empty!r}.')
    if isinstance(marks, str) or isinstance(totals, str):
        raise SpecificationError('marks and totals are lists of texts. Write ["All"], not "All".')
    chosen = [sheet] if isinstance(sheet, str) else sheet or []
    pages = [replace(page, marks=marks) for page in read_sheets(Path(path), encoding, chosen)]
    # Title pages and pages of notes hold nothing but labels.
    pages = [page for page in pages if any(t and not page.is_label(t) for t in map(str, page.cells[1:].flat))]
    if not pages:
        raise SpecificationError(
            f"{path} holds no counts. Give a table, separated by commas, semicolons or tabs."
        )
    tables = []
    for part in (part for page in pages for part in stacked_tables(page)):
        whole = list_cells(part, blank_rows=empty is not None)
        for listing in separate_tables(whole, _values(part, whole, empty)[:, 0], nested):
            tables += _tables(part, listing, empty, totals, nested)
    return tables


@dataclass(frozen=True)
class _Variable:
    """``codes`` holds the position of each line's label, or -1 for a total."""

    name: str
    is_named: bool
    labels: Texts
    codes: Integers


def _tables(
    sheet: Sheet, listing: Listing, empty: str | None, totals: Collection[str] | None, nested: bool
) -> list[xr.DataArray]:
    values, size = _values(sheet, listing, empty), len(listing.rows)
    printed = _variables(listing)
    variables, hierarchies = [], set()
    for variable in printed:
        lines = _group([other.codes for other in printed if other is not variable], size)
        counts = Counts.of(variable.codes, lines, values[:, 0], empty == "suppressed")
        try:
            is_sum, groups = find_totals(variable.labels, counts, totals)
        except Doubt as doubt:
            raise sheet.error(
                listing.rows[np.argmax(variable.codes == doubt.position)],
                f"{variable.labels[doubt.position]!r} may be a total or a category. List all totals and "
                "subtotals with totals= (--total), or pass totals=[] (--no-totals). Subtotals must give each "
                "category one group; for deeper ones, give each level a column of its own.",
            ) from None
        if groups is not None:
            codes, labels = pd.factorize(groups)
            outer = _Variable(f"{variable.name} group", True, labels, codes[variable.codes])
            variables.append(_without(outer, labels == "Total"))
            hierarchies.add((outer.name, variable.name))
        variables.append(_without(variable, is_sum))
    _refuse_repeats(sheet, listing, variables, printed)
    impossible = _impossible(sheet, variables, hierarchies, nested, empty)
    patterns = _group([(variable.codes < 0).astype(np.int64) for variable in variables], size)
    firsts = np.unique(patterns, return_index=True)[1].tolist()
    summed_over = {line: [variable.codes[line] < 0 for variable in variables] for line in firsts}
    tables: list[xr.DataArray] = []
    for line in sorted(firsts, key=lambda line: (sum(summed_over[line]), summed_over[line])):
        lines, is_blank = patterns == patterns[line], listing.texts == ""
        if tables and is_blank[lines].all():
            continue  # A total left blank, as the corner of a grid often is, was not printed.
        if tables and empty == "zero":
            lines &= ~is_blank
        own = [replace(v, codes=v.codes[lines]) for v in variables if v.codes[line] >= 0]
        tables.append(_table(sheet, own, values[lines], impossible, empty, is_total=bool(tables)))
    return tables


def _variables(listing: Listing) -> list[_Variable]:
    variables: list[_Variable] = []
    size = len(listing.rows)
    coded = [pd.factorize(column) for column in listing.labels]
    for axis, (name, (codes, labels)) in enumerate(zip(listing.names, coded)):
        # "male" is a slip for "Male", unless both are given a count, as "Aa" and "AA" might be.
        merged = pd.factorize(np.array([plain(label) for label in labels], object))[0]
        if merged.max() < len(labels) - 1:
            others = [other for other, _ in coded if other is not codes]
            if _group([*others, merged[codes]], size).max() == size - 1:
                codes, labels = merged[codes], labels[np.unique(merged, return_index=True)[1]]
        side, level = ("row", axis) if axis < listing.down else ("column", axis - listing.down)
        placeholder = f"{side} {level + 1}" if level else side
        variables.append(_Variable(name or placeholder, bool(name), np.asarray(labels, object), codes))
    return variables


def _without(variable: _Variable, is_sum: Mask) -> _Variable:
    codes = np.where(is_sum, -1, np.cumsum(~is_sum) - 1)[variable.codes]
    return replace(variable, labels=variable.labels[~is_sum], codes=codes)


def _refuse_repeats(
    sheet: Sheet, listing: Listing, variables: list[_Variable], printed: list[_Variable]
) -> None:
    names = [variable.name for variable in variables]
    for name in names:
        if names.count(name) > 1 or name in ANNOTATIONS:
            raise SpecificationError(
                f"{sheet.source}: the name {name!r} is already in use. Rename the column."
            )
    cells = _group([variable.codes for variable in variables], len(listing.rows))
    if (repeated := pd.Series(cells).duplicated()).any():
        line = int(np.argmax(repeated))
        first = listing.rows[np.argmax(cells == cells[line])]
        cell = describe_cell({v.name: v.labels[v.codes[line]] for v in printed})
        raise sheet.error(
            listing.rows[line], f"{cell} is repeated from row {sheet.rows[first]}. Give each cell once."
        )


def _values(sheet: Sheet, listing: Listing, empty: str | None) -> Floats:
    """The count, the least and the most of each line."""
    codes, texts = pd.factorize(listing.texts)
    values = []
    for code, text in enumerate(texts):
        try:
            values.append(read_count(text, empty, sheet.marks))
        except ValueError as problem:
            raise sheet.error(listing.rows[np.argmax(codes == code)], f"{text!r} {problem}") from None
    return np.asarray(np.array(values, float)[codes])


def _group(columns: list[Integers], size: int) -> Integers:
    """A number for each line, the same for equal lines."""
    groups = np.zeros(size, np.int64)
    for column in columns:
        groups = pd.factorize(groups * (column.max() + 2) + column + 1)[0]
    return groups


def _impossible(
    sheet: Sheet, variables: list[_Variable], known: set[tuple[str, str]], nested: bool, empty: str | None
) -> list[xr.Variable]:
    """For each variable that is nested in another, the pairs of labels that cannot occur."""
    found = []
    for outer, inner in permutations(variables, 2):
        both = (outer.codes >= 0) & (inner.codes >= 0)
        home = np.full(len(inner.labels), -1)
        home[inner.codes[both]] = outer.codes[both]
        if len(outer.labels) < 2 or not both.any() or (home[inner.codes[both]] != outer.codes[both]).any():
            continue
        if nested or (outer.name, inner.name) in known:
            check_size([len(outer.labels), len(home)])
            elsewhere = (np.arange(len(outer.labels))[:, None] != home) & (home >= 0)
            found.append(xr.Variable((outer.name, inner.name), elsewhere))
        elif empty is None:
            raise SpecificationError(
                f"{sheet.source} lists each {inner.name} under one {outer.name} only. If that is a "
                f"hierarchy, like towns in regions, pass nested=True (--nested). If each {outer.name} "
                "counts everyone again, like sex and then age, make them separate tables. Otherwise the "
                f"missing rows may be zero or suppressed. {ASK_FOR_EMPTY}"
            )
    return found


def _table(
    sheet: Sheet,
    variables: list[_Variable],
    values: Floats,
    impossible: list[xr.Variable],
    empty: str | None,
    is_total: bool,
) -> xr.DataArray:
    sizes = {variable.name: len(variable.labels) for variable in variables}
    dims, shape = list(sizes), list(sizes.values())
    check_size(shape)
    layers = np.full((3, math.prod(shape)), np.nan)
    missing = np.ones(math.prod(shape), bool)
    at = (
        np.ravel_multi_index([variable.codes for variable in variables], shape) if shape else np.zeros(1, int)
    )
    layers[:, at], missing[at] = values.T, False
    (counts, *ends), missing = layers.reshape(3, *shape), missing.reshape(shape)
    notes = {name: xr.Variable(dims, end) for name, end in zip(RANGE, ends) if not np.isnan(end).all()}
    for pairs in impossible:
        if set(pairs.dims) <= set(dims):
            notes[IMPOSSIBLE] = pairs | notes.get(IMPOSSIBLE, False)
            excluded = pairs.set_dims(sizes).values
            counts[excluded], missing[excluded] = 0, False
    if missing.any() and empty != "suppressed":
        if is_total:
            notes[UNLISTED] = xr.Variable(dims, missing)
        elif empty == "zero":
            counts[missing] = 0
        else:
            gap = np.unravel_index(np.argmax(missing), shape)
            cell = describe_cell({v.name: v.labels[code] for v, code in zip(variables, gap)})
            raise SpecificationError(
                f"{sheet.source} has no row for {cell} ({missing.sum():,} missing in all). Remove any column "
                f"that is not a variable. Otherwise missing rows may be zero or suppressed. {ASK_FOR_EMPTY}"
            )
    coords = {v.name: (v.name, v.labels, {} if v.is_named else {UNNAMED: sheet.source}) for v in variables}
    return xr.DataArray(
        counts.astype(np.int64) if (counts < 2**53).all() else counts,
        {**coords, **notes},
        dims,
        "count",
        {"source": sheet.source, "empty": empty or "unknown", "cells": counts.size},
    )
