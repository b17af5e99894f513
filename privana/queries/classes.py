"""Nodes that count released records: those that match a person, and those in the smallest class."""

from __future__ import annotations

import math
import reprlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import finite_values
from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.queries.released import Column, columns_of, nearest_hint, read_columns
from privana.values.equality import MISSING, equal_key, is_number
from privana.values.layouts import Value

_FEW_CLASSES = 32


@dataclass(frozen=True)
class _Count:
    """A count made by code of our own. To the engines it is a deterministic black box."""

    function: Callable[..., Any]
    seconds: float
    name: str = "the count of records"
    noisy: bool = False

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        return [np.broadcast_to(np.asarray(self.function(*arguments), np.int64), draws)]

    def of(self, nodes: Sequence[Node], most: float = math.inf) -> Node:
        if all(node.op == "const" for node in nodes):
            return build.const(np.ravel(self.function(*(node.param[None] for node in nodes)))[0], np.int64)
        (count,) = build.blackbox(self, nodes, [((), np.int64)])  # type: ignore[arg-type]
        count.bounds = 0, most
        return count


def category(cell: Any) -> Hashable:
    """Every kind of missing value is one category."""
    return MISSING if cell is None else cell if type(cell) in (str, int) else equal_key(cell)


def _draw_by_draw(
    value: Value, keys: Sequence[Any], orient: str | None, count: Callable[[list[Any]], int]
) -> Node:
    def counts(*leaves: Array) -> list[int]:
        releases = map(value.layout.decode, zip(*leaves) if leaves else [()])
        tables = (read_columns(release, keys, orient) for release in releases)
        return [count(list(zip(*(map(category, column) for column in table)))) for table in tables]

    return _Count(counts, 2e-4 + 1e-6 * sum(node.size for node in value.nodes)).of(value.nodes)


def match_count(value: Value, match: Mapping[Any, Any], orient: str | None) -> Node:
    """How many records have all the values in ``match``."""
    columns = columns_of(value, list(match), orient)
    tests = [_matches(column, *pair) for column, pair in zip(columns or (), match.items())]
    if columns is None or None in tests:
        wanted = tuple(map(category, match.values()))
        return _draw_by_draw(value, list(match), orient, lambda rows: rows.count(wanted))
    return build.reduce("sum", build.both(columns[0].present, *filter(None, tests)))


def _matches(column: Column, name: Any, wanted: Any) -> Node | None:
    """Which records hold the value, or ``None`` if only running a black box can tell whether any may."""
    sought = category(wanted)
    if column.labels is None:
        if sought == MISSING or is_number(wanted):
            return build.same(column.node, math.nan if sought == MISSING else wanted)
        raise SpecificationError(
            f"Column {name!r} holds numbers, so it cannot match {wanted!r}. Match a number."
        )
    table = np.array([category(label) == sought for label in column.labels])
    if table.any():
        return build.lookup(table, column.node)
    if any(node.op == "blackbox" for node in ancestors([column.node])):
        return None
    raise SpecificationError(  # to answer that nobody matches would call a misspelling safe
        f"Column {name!r} never holds {wanted!r}.{nearest_hint(wanted, column.labels)} "
        f"Match the value as it is released: one of {reprlib.repr(column.labels)}."
    )


def smallest_class(value: Value, keys: Sequence[Any], sensitive: Sequence[Any], orient: str | None) -> Node:
    """The fewest records that share their keys or, given ``sensitive`` columns, their fewest distinct values.

    It is 0 for a release with no records.
    """
    columns = columns_of(value, [*keys, *sensitive], orient)
    if columns is None or not columns[0].node.size:

        def least(rows: list[Any]) -> int:
            return min(
                Counter(row[: len(keys)] for row in (set(rows) if sensitive else rows)).values(), default=0
            )

        return _draw_by_draw(value, [*keys, *sensitive], orient, least)
    nodes, present = [_categories(column) for column in columns], columns[0].present
    if (counts := _cell_counts(nodes, present)) is not None:
        cells = build.reshape(counts, (math.prod(counts.shape[: len(keys)]), -1))
        sizes = build.reduce("sum", build.truth(cells) if sensitive else cells)
        beyond = nodes[0].size + 1
        fewest = build.reduce("min", build.where(build.truth(sizes), sizes, beyond))
        return build.apply("remainder", fewest, beyond)
    count = _Count(partial(_smallest, len(keys)), 3e-8 * nodes[0].size * len(nodes))
    return count.of([build.broadcast(present, nodes[0].shape), *nodes], nodes[0].size)


def _categories(column: Column) -> Node:
    if column.labels is None:
        return column.node
    numbers: dict[Hashable, int] = {}
    codes = [numbers.setdefault(category(label), len(numbers)) for label in column.labels]
    return build.lookup(np.array(codes), column.node)


def _cell_counts(nodes: Sequence[Node], present: Node) -> Node | None:
    """The records in each combination of values, if those are few: the exact engine can solve a histogram."""
    code, shape = build.const(0), []
    for node in nodes:
        values = None if node.dtype.kind == "f" else finite_values(node, _FEW_CLASSES)
        low, high = bounds(node)
        if values is None or high - low >= _FEW_CLASSES:
            return None
        shape.append(int(high - low) + 1)
        own = build.apply("subtract", build.cast(node, np.int64), int(low))
        code = build.apply("add", build.apply("multiply", code, shape[-1]), own)
    if math.prod(shape) > _FEW_CLASSES:
        return None
    return build.reshape(build.bincount(build.where(present, code, -1), math.prod(shape)), tuple(shape))


def _numbered(columns: Sequence[Array], code: Array) -> tuple[Array, int]:
    """Extend a code for each record by more columns, and say by what factor its range grew."""
    factor = 1
    for column in columns:
        if column.dtype.kind == "f" or int(column.max()) - int(column.min()) > 1 << 20:
            column = np.unique(snap(column), return_inverse=True)[1].reshape(column.shape)
        column = column.astype(np.int64) - int(column.min())
        if code.max() > 1 << 31:
            code = np.unique(code, return_inverse=True)[1].reshape(code.shape)
        factor = int(column.max()) + 1
        code = code * factor + column
    return code, factor


def _smallest(keys: int, present: Array, *columns: Array) -> Array:
    zeros = np.zeros(columns[0].shape, np.int64)
    code, radix = _numbered(columns[:keys], zeros)[0], 1
    if len(columns) > keys:
        code, radix = _numbered([_numbered(columns[keys:], zeros)[0]], code)
    code = np.sort(np.ascontiguousarray(np.where(present, code, -1)))
    starts = np.flatnonzero(np.diff(code // radix, prepend=-2))
    counted = code >= 0 if len(columns) == keys else (code >= 0) & (np.diff(code, prepend=-2) != 0)
    sizes, beyond = np.add.reduceat(counted.ravel(), starts, dtype=np.int64), code.shape[1] + 1
    firsts = np.flatnonzero(starts % code.shape[1] == 0)
    return np.asarray(np.minimum.reduceat(np.where(sizes > 0, sizes, beyond), firsts) % beyond)
