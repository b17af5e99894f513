"""A result as tables of rows, whichever way it is held, and the order in which those rows are written."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from privana.errors import Declined
from privana.values.equality import is_missing, is_number, is_pandas, key

Row: TypeAlias = tuple[Any, ...]
"""How the row is held, then its cells."""
Tables: TypeAlias = dict[Hashable, list[Row]]
"""By where each table stands in the result, and how it is held."""


def is_amount(cell: Any) -> bool:
    return is_number(cell) and bool(np.isfinite(float(cell)))


def _is_cell(value: Any) -> bool:
    return not hasattr(value, "__len__") or isinstance(value, str | bytes)


def _row(value: Any) -> Row | None:
    if isinstance(value, Mapping):
        return (repr(list(value)), *value.values()) if all(map(_is_cell, value.values())) else None
    if isinstance(value, tuple | list) or type(value).__module__ == "sqlite3":
        return (f"{len(value)} cells", *value) if value and all(map(_is_cell, value)) else None
    return ("one cell", value) if _is_cell(value) else None


def _flat(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def tables_of(result: Any, place: tuple[Hashable, ...] = ()) -> Tables:
    if is_pandas(result, "Series", "DataFrame"):
        frame = result.to_frame() if result.ndim == 1 else result
        numbered = result.index.name is None and result.index.tolist() == list(range(len(result)))
        rows = frame.itertuples(index=True, name=None)
        held = *place, result.ndim, key(frame.columns)
        return {held: [("row", *(() if numbered else _flat(label)), *cells) for label, *cells in rows]}
    if type(result).__module__.startswith("polars") and hasattr(result, "columns"):
        return {(*place, "polars", *result.columns): [("row", *cells) for cells in result.rows()]}
    result = np.asarray(result).tolist() if hasattr(result, "__array__") and np.ndim(result) else result
    if isinstance(result, Mapping):
        items = [(_flat(name), _row(item)) for name, item in result.items()]
        if all(row for _, row in items) and not any(isinstance(x, list) for x in result.values()):
            return {(*place, dict): [(row[0], *name, *row[1:]) for name, row in items if row]}
        parts = [(key(name), item) for name, item in result.items()]
    elif row := _row(result):
        return {(*place, "alone"): [row]}
    elif not isinstance(result, list | tuple):
        raise Declined(f"a {type(result).__name__} is no table")
    elif isinstance(result, list) and all(found := [_row(item) for item in result]):
        return {(*place, list): [row for row in found if row]}
    else:
        parts = [(None, item) for item in result]
    return {
        held: rows
        for i, (name, item) in enumerate(parts)
        for held, rows in tables_of(item, (*place, i, name)).items()
    }


def _rank(cell: Any) -> tuple[int, Any]:
    if is_missing(cell):
        return 0, 0
    return (1, float(cell)) if is_number(cell) else (2, str(cell))


@dataclass(frozen=True)
class Order:
    """Rows are sorted by some of their columns, and then by a fixed list of their groups.

    So their order tells no more than their cells do.
    """

    columns: tuple[tuple[int, bool], ...]
    """Each with whether it rises."""
    places: Mapping[Hashable, int]

    @staticmethod
    def of(tables: Sequence[Sequence[tuple[Hashable, Row]]], candidates: Sequence[int]) -> Order:
        """From some tables whose rows are each listed with their group."""
        pairs, columns = [pair for rows in tables for pair in itertools.pairwise(rows)], []
        for _ in candidates:
            for column, rising in itertools.product(candidates, (True, False)):
                ranks = [(_rank(a[column]), _rank(b[column])) for (_, a), (_, b) in pairs]
                if any(x != y for x, y in ranks) and all(x == y or (x < y) == rising for x, y in ranks):
                    columns.append((column, rising))
                    pairs = [pair for pair, (x, y) in zip(pairs, ranks) if x == y]
                    break
        sorter = graphlib.TopologicalSorter[Hashable]()
        for (earlier, _), (later, _) in pairs:
            sorter.add(later, earlier)
        try:
            return Order(tuple(columns), {group: i for i, group in enumerate(sorter.static_order())})
        except graphlib.CycleError:
            raise Declined("the order of its rows may tell something too: sort them") from None

    def holds(self, rows: Sequence[tuple[Hashable, Row]]) -> bool:
        return all(self._before(*pair) for pair in itertools.pairwise(rows))

    def _before(self, first: tuple[Hashable, Row], second: tuple[Hashable, Row]) -> bool:
        for column, rising in self.columns:
            if (x := _rank(first[1][column])) != (y := _rank(second[1][column])):
                return (x < y) == rising
        return self.places.get(first[0], np.inf) < self.places.get(second[0], -1)
