"""A listing of cells as labelled arrays: the table, and each set of totals printed with it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import xarray as xr

from ...constraints.system import Floats, Integers, Mask
from ...errors import SpecificationError
from ..marks import ASK_FOR_EMPTY, REST, may_be_nil, plain, read_count
from ..release import MAX_CELLS, check_size
from ..variables import ANNOTATIONS, IMPOSSIBLE, RANGE, UNLISTED, UNNAMED, describe_cell
from .layout import Listing
from .merges import spread_merged
from .record import READING, Reading
from .sheets import Sheet, Texts
from .totals import Counts, Doubt, find_totals, number_lines, partial_total


@dataclass(frozen=True)
class _Variable:
    """``codes`` holds the position of each line's label, or -1 for a total."""

    name: str
    is_named: bool
    labels: Texts
    codes: Integers


def to_arrays(
    sheet: Sheet,
    listing: Listing,
    empty: str | None,
    totals: Collection[str] | None,
    nested: bool,
    reading: Reading,
) -> list[xr.DataArray]:
    """The finest table first."""
    values, size = read_counts(sheet, listing, empty), len(listing.rows)
    printed = _variables(listing)
    variables, hierarchies = [], set(combinations(listing.levels, 2))
    for variable in printed:
        lines = number_lines([other.codes for other in printed if other is not variable], size)
        counts = Counts.of(variable.codes, lines, values[:, 0], empty == "suppressed")
        try:
            is_sum, groups = find_totals(variable.labels, counts, totals)
        except Doubt as doubt:
            row = listing.rows[np.argmax(variable.codes == doubt.position)]
            raise sheet.error(row, f"{variable.labels[doubt.position]!r} {doubt.problem}") from None
        if totals is None and (total := partial_total(variable.labels, counts, is_sum)):
            reading.doubts.append(
                f"In {sheet.source}, {total!r} may leave out a suppressed cell. If so, leave that row out "
                f"with where= (--where). If it covers them all, pass totals=[{total!r}] (--total)."
            )
        if groups is not None:
            codes, labels = pd.factorize(groups)
            outer = _Variable(f"{variable.name} group", True, labels, codes[variable.codes])
            variables.append(_without(outer, labels == "Total"))
            hierarchies.add((outer.name, variable.name))
        variables.append(_without(variable, is_sum))
    _refuse_repeats(sheet, listing, variables, printed)
    spread_merged(sheet, listing, np.array([v.codes for v in variables]), values, reading)
    impossible = _impossible(sheet, variables, hierarchies, nested, empty)
    homes = _homes(variables, impossible)
    patterns = number_lines([(variable.codes < 0).astype(np.int64) for variable in variables], size)
    firsts = np.unique(patterns, return_index=True)[1].tolist()
    summed_over = {line: [variable.codes[line] < 0 for variable in variables] for line in firsts}
    tables, marks = list[xr.DataArray](), set[str]()
    for line in sorted(firsts, key=lambda line: (sum(summed_over[line]), summed_over[line])):
        lines, is_blank = patterns == patterns[line], listing.texts == ""
        if tables and is_blank[lines].all():
            continue  # A total left blank, as the corner of a grid often is, was not printed.
        if tables and empty == "zero":
            lines &= ~is_blank
        own = [replace(v, codes=v.codes[lines]) for v in variables if v.codes[line] >= 0]
        names = {variable.name for variable in own}
        above = {outer: (inner, home) for outer, inner, home in homes if {outer, inner} <= names}
        own = [variable for variable in own if variable.name not in above]
        is_rest = listing.texts[lines] == REST
        tables.append(_table(sheet, own, values[lines], is_rest, impossible, empty, is_total=bool(tables)))
        tables[-1].coords.update(above)
        tables[-1].attrs[READING] = reading
        marks |= set(listing.texts[lines & np.isnan(values[:, 0])]) - {REST}
    nil = {mark for mark in marks if may_be_nil(mark) and mark not in sheet.marks}
    if nil and len(marks) > 1 and empty != "suppressed":
        mark = repr(min(nil)) if min(nil) else "a blank"
        reading.doubts.append(
            f"{sheet.source} has several marks, so {mark} may mean zero. "
            'If so, write 0. If not, pass empty="suppressed" (--empty).'
        )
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
            if number_lines([*others, merged[codes]], size).max() == size - 1:
                codes, labels = merged[codes], labels[np.unique(merged, return_index=True)[1]]
        side, level = ("row", axis) if axis < listing.down else ("column", axis - listing.down)
        placeholder = f"{side} {level + 1}" if level and side not in listing.levels else side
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
    cells = number_lines([variable.codes for variable in variables], len(listing.rows))
    if (repeated := pd.Series(cells).duplicated()).any():
        line = int(np.argmax(repeated))
        first = listing.rows[np.argmax(cells == cells[line])]
        cell = describe_cell({v.name: v.labels[v.codes[line]] for v in printed})
        raise sheet.error(
            listing.rows[line], f"{cell} is repeated from row {sheet.rows[first]}. Give each cell once."
        )


def read_counts(sheet: Sheet, listing: Listing, empty: str | None) -> Floats:
    """The count, the least and the most of each line."""
    codes, texts = pd.factorize(listing.texts)
    values = []
    for code, text in enumerate(texts):
        try:
            values.append(read_count(text, empty, sheet.marks))
        except ValueError as problem:
            raise sheet.error(listing.rows[np.argmax(codes == code)], f"{text!r} {problem}") from None
    return np.asarray(np.array(values, float)[codes])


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
                f"counts everyone again, like sex and then age, pass blocks=[{outer.name!r}] (--blocks). "
                f"Otherwise the missing rows may be zero or suppressed. {ASK_FOR_EMPTY}"
            )
    return found


def _homes(variables: list[_Variable], impossible: list[xr.Variable]) -> list[tuple[str, str, Texts]]:
    """Where levels are too large to cross: each with subtotals, a finer one, and where its labels lie.

    The finest come last.
    """
    named, homes = {variable.name: variable for variable in variables}, []
    if math.prod(len(variable.labels) for variable in variables) > MAX_CELLS:
        for pairs in sorted(impossible, key=lambda pairs: pairs.shape[1]):
            outer, inner = (named[str(name)] for name in pairs.dims)
            is_nested = len(outer.labels) < len(inner.labels) and ((~pairs.values).sum(axis=0) == 1).all()
            if is_nested and ((outer.codes >= 0) & (inner.codes < 0)).any():
                homes.append((outer.name, inner.name, outer.labels[pairs.values.argmin(axis=0)]))
    return homes


def _table(
    sheet: Sheet,
    variables: list[_Variable],
    values: Floats,
    is_rest: Mask,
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
    unlisted = ~missing
    layers[:, at], missing[at], unlisted[at] = values.T, False, is_rest
    (counts, *ends), missing = layers.reshape(3, *shape), missing.reshape(shape)
    notes = {name: xr.Variable(dims, end) for name, end in zip(RANGE, ends) if not np.isnan(end).all()}
    for pairs in impossible:
        if set(pairs.dims) <= set(dims):
            notes[IMPOSSIBLE] = pairs | notes.get(IMPOSSIBLE, False)
            excluded = pairs.set_dims(sizes).values
            counts[excluded], missing[excluded] = 0, False
    if missing.any() and empty != "suppressed":
        if is_total:
            unlisted |= missing.ravel()
        elif empty == "zero":
            counts[missing] = 0
        else:
            gap = np.unravel_index(np.argmax(missing), shape)
            cell = describe_cell({v.name: v.labels[code] for v, code in zip(variables, gap)})
            raise SpecificationError(
                f"{sheet.source} has no row for {cell} ({missing.sum():,} missing in all). Leave out any "
                "column that is not a variable. Otherwise missing rows may be zero or suppressed. "
                f"{ASK_FOR_EMPTY}"
            )
    if unlisted.any():
        notes[UNLISTED] = xr.Variable(dims, unlisted.reshape(shape))
    coords = {v.name: (v.name, v.labels, {} if v.is_named else {UNNAMED: sheet.source}) for v in variables}
    return xr.DataArray(
        counts.astype(np.int64) if (counts < 2**53).all() else counts,
        {**coords, **notes},
        dims,
        "count",
        {"source": sheet.source, "empty": empty or "unknown", "cells": counts.size},
    )
