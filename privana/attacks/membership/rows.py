"""Attackers that look for the record in released rows, and read its own cells in a table."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from privana.graph.node import Array
from privana.values.equality import is_missing, is_number

Clues: TypeAlias = Iterator[tuple[Hashable, Any]]
"""What was looked at, in words or as a tuple that starts with them, and a number or an array."""

_RADII = np.array([1e-9, 0.03, 0.1, 0.3, 0.6, 1.2])
"""In standard deviations."""
_RANKS = np.array([0, 1, 2, 4, 9])
_MOST_NEAR = 48
_MISMATCH = 2.0
_MOST_COLUMNS = 12


def matches(labels: Any, value: Any) -> Array:
    """Which of some labels are the value, its text, or a band that holds it."""

    def fits(label: Any) -> bool:
        with contextlib.suppress(TypeError, ValueError):
            if isinstance(label, pd.Interval) and not isinstance(value, pd.Interval):
                return value in label
            if is_missing(label) or is_missing(value):
                return is_missing(label) and is_missing(value)
            return bool(label == value or label == str(value))
        return False

    if (
        isinstance(getattr(labels, "dtype", None), np.dtype)
        and labels.dtype.kind in "biuf"
        and is_number(value)
    ):
        return np.asarray(labels == value if value == value else labels != labels)
    try:
        codes, distinct = pd.factorize(labels)
    except TypeError:
        return np.zeros(len(labels), bool)
    return np.asarray(np.array([*map(fits, distinct), is_missing(value) or value is None])[codes])


def is_numeric(column: Any) -> bool:
    return bool(column.dtype.kind in "biuf")


def floats(column: Any) -> Array:
    if isinstance(column, np.ndarray):
        return column.astype(float, copy=False)
    return np.asarray(column.to_numpy(float, na_value=np.nan))


def neighbours(columns: Mapping[Any, Any], record: Mapping[Any, Any]) -> Clues:
    """How near the rows come to the record. Columns of numbers may have a first axis over many releases."""
    gaps, numbers = [], []
    for name, column in columns.items():
        value = record[name]
        if is_numeric(column) and is_number(value) and value == value:
            x = np.ascontiguousarray(floats(column) - value)
            if np.isnan(x).any():
                x = np.where(np.isnan(x), np.nanmax(np.abs(x), -1, keepdims=True, initial=1.0), x)
            spread = x.std(axis=-1)
            numbers.append(x)
            gaps.append(np.abs(x) / np.where(spread > 0, spread, 1.0)[..., None])
            yield ("the moments of a column", name), np.stack([x.mean(-1), spread, x.min(-1), x.max(-1)], -1)
        else:
            gaps.append(_MISMATCH * ~matches(column, value))
    apart = np.stack(gaps, axis=-2)
    distances = np.sqrt((apart**2).sum(axis=-2))
    nearest = np.sort(distances)[..., None, :_MOST_NEAR]
    yield "the distance to the nearest rows", np.log(nearest[..., 0, :].take(_RANKS, -1, mode="clip") + 1e-9)
    yield "the density of rows at the record", np.exp(-((nearest / _RADII[1:, None]) ** 2) / 2).sum(axis=-1)
    yield "the number of rows near the record", (distances[..., None, :] < _RADII[:, None]).sum(axis=-1)
    yield "the distance to the first row", distances[..., 0]
    if len(gaps) > 1:
        same = apart == 0
        yield "the rows that share a value with the record", same.sum(axis=-1)
        yield "the nearest value in a column", np.log(apart.min(axis=-1) + 1e-9)
        yield "the most values that a row shares with the record", same.sum(axis=-2).max(axis=-1)
    if 0 < len(numbers) < distances.shape[-1] - 1:
        mean = (x := np.stack(numbers, axis=-2)).mean(axis=-1, keepdims=True)
        covariance = (x - mean) @ (x - mean).swapaxes(-1, -2) / x.shape[-1]
        weighed = np.linalg.solve(covariance + np.eye(len(numbers)) * (1e-9 * covariance + 1e-300), mean)
        yield "how typical of the rows the record is", (mean * weighed).sum(axis=(-1, -2))
        if len(numbers) <= _MOST_COLUMNS:
            yield "the covariance of the rows", covariance[..., *np.triu_indices(len(numbers), 1)]


def in_columns(columns: Mapping[Any, Any], record: Mapping[Any, Any]) -> Clues:
    """Columns are paired with the record's by name or else by position. Failing that, each meets each."""
    numeric = [name for name, value in record.items() if is_number(value)]
    if shared := {name: column for name, column in columns.items() if name in record}:
        yield from neighbours(shared, record)
        own = np.all([matches(column, record[name]) for name, column in shared.items()], axis=0)
        rest = [column for name, column in columns.items() if name not in shared and is_numeric(column)]
        yield "the record's own cells", np.transpose([np.nansum(floats(x) * own, axis=-1) for x in rest])
    elif names := next((names for names in (record, numeric) if len(names) == len(columns)), None):
        yield from neighbours(dict(zip(names, columns.values())), record)
    elif len(columns) * len(record) <= 3 * _MOST_COLUMNS:
        for place, column in columns.items():
            for name in numeric if is_numeric(column) else record:
                for words, clue in neighbours({name: column}, record):
                    yield (words, place, name), clue


def own_labels(index: pd.Index, record: Mapping[Any, Any]) -> Array | None:
    """The entries of an axis that the record falls under, if its labels are the record's kind of thing."""
    own, found = np.ones(len(index), bool), False
    for level, name in enumerate(index.names):
        if name in record:
            own, found = own & matches(index.get_level_values(level), record[name]), True
    return own if found else None


def own_cells(table: pd.DataFrame, record: Mapping[Any, Any]) -> Clues:
    """In a table that is labelled by the record's columns. A cell that is hidden or absent tells too."""
    rows, columns = own_labels(table.index, record), own_labels(table.columns, record)
    if rows is None and columns is None:
        return
    kept = np.array([dtype.kind in "biuf" for dtype in table.dtypes], bool)
    cells = (table if kept.all() else table.loc[:, kept]).to_numpy(float, na_value=np.nan)
    cells = cells if rows is None else cells[rows]
    yield "the record's own row", [np.nansum(cells), np.isfinite(cells).sum()]
    if columns is not None:
        cells = cells[:, columns[kept]].reshape(-1, 1)
    yield "the record's own cells", np.r_[np.nansum(cells, axis=0), np.isfinite(cells).sum(axis=0)]
