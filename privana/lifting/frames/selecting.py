"""Methods that drop or reorder rows and columns."""

from __future__ import annotations

import ast
import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.frames.axes import MODERN
from privana.lifting.frames.columns import Column, tabulated
from privana.lifting.frames.elementwise import membership
from privana.lifting.frames.groups import ranked
from privana.lifting.frames.indexes import Index
from privana.lifting.frames.indexing import sliced
from privana.lifting.frames.supports import fused, meet
from privana.lifting.frames.tables import DataFrame, Series, Table, as_list, axis_number, method, real_only
from privana.lifting.traced.base import is_traced
from privana.lifting.traced.tracer import Untraceable, tracer

method("copy")(lambda table: table.changed())
method("head")(lambda table, n=5: sliced(table, slice(None, n)))
method("tail")(lambda table, n=5: sliced(table, slice(-n, None) if n else slice(0)))


def _relabelled(table: Table, ignore_index: bool) -> Table:
    return table.changed(rows=table.rows.renumbered()) if ignore_index else table


@method("drop")
def _drop(
    table: Table,
    labels: Any = None,
    *,
    axis: Any = 0,
    index: Any = None,
    columns: Any = None,
    errors: str = "raise",
) -> Table:
    if labels is not None:
        index, columns = (None, labels) if axis_number(axis) else (labels, None)
    if columns is not None and isinstance(table, DataFrame):
        names = [name for name in as_list(columns) if errors == "raise" or name in table.header.labels]
        gone = [table.slot(name) if errors == "raise" else table.header.index.get_loc(name) for name in names]
        table = table.at_columns(np.delete(np.arange(table.header.size), gone))
    if index is None:
        return table.changed()
    if isinstance(index, Index) and index.axis.same_slots(table.rows) and table.rows.index.is_unique:
        return table.keep(build.negate(index.axis.flags))
    if table.rows.labels.nlevels > 1:
        raise Untraceable("it drops labels from an index of several levels")
    index = index if is_traced(index) else as_list(index)
    return table.keep(build.negate(membership(table.rows.level(), index, None).node))


@method("pop", of=[DataFrame])
def _pop(frame: DataFrame, item: Any) -> Series:
    series = frame.series(frame.slot(item))
    frame.become(_drop(frame, columns=[item]))
    return series


@method("insert", of=[DataFrame])
def _insert(frame: DataFrame, loc: int, column: Any, value: Any) -> None:
    order = list(range(len(frame.fixed_header())))
    if column in frame.header.index:
        raise Untraceable(f"it inserts the column {column!r} twice")
    order.insert(loc, len(order))
    wider = frame.changed()
    wider[column] = value
    frame.become(wider.at_columns(order))


@method("dropna")
def _dropna(table: Table, *, how: str = "any", subset: Any = None, ignore_index: bool = False) -> Table:
    columns = table.data
    if isinstance(table, DataFrame):
        columns = [
            columns[table.slot(x)] for x in as_list(table.fixed_header() if subset is None else subset)
        ]
    there = [column.present() for column in columns]
    if {"any": True, "all": False}[how]:
        return _relabelled(table.keep(meet(*there)), ignore_index)
    return _relabelled(table.keep(fused(build.either(*(x or build.TRUE for x in there)))), ignore_index)


@method("query", of=[DataFrame])
def _query(frame: DataFrame, expr: str) -> Table:
    parts = list(ast.walk(ast.parse(expr.strip(), mode="eval")))
    for part in parts:
        searches = isinstance(part, ast.Compare) and any(
            isinstance(op, ast.In | ast.NotIn) and not isinstance(side, ast.List | ast.Tuple)
            for op, side in zip(part.ops, part.comparators)
        )
        if searches or isinstance(part, ast.Call | ast.Attribute | ast.Subscript):
            raise Untraceable("a query may read more than one row at a time")
    names = list(dict.fromkeys(part.id for part in parts if isinstance(part, ast.Name)))
    columns = [frame.data[frame.slot(name)] for name in names]
    test = tabulated(
        lambda *listed: pd.DataFrame(dict(zip(names, listed))).eval(expr), columns, frame.rows.mask
    )
    return frame.keep(test.flags())


def sort_key(column: Column, ascending: bool) -> Node:
    """A key that puts a column in order, with its missing values last."""
    if column.labels is None:
        node = build.cast(column.node, np.promote_types(column.dtype, build.INT))
        return node if ascending else fused(build.apply("negative", node))
    ranks, level = ranked(column.labels.series())
    ranks = ranks if ascending else np.where(ranks < len(level), -ranks, 1)
    return fused(build.lookup(ranks, column.node))


def _never_tied(node: Node) -> bool:
    """Whether each element has continuous noise of its own."""
    terms = node.inputs if node.applies("add", "subtract") else (node,)
    return any(x.op == "random" and x.dtype.kind == "f" and x.shape == node.shape for x in terms)


@method("sort_values")
def _sort_values(
    table: Table,
    by: Any = None,
    *,
    ascending: Any = True,
    kind: str = "quicksort",
    ignore_index: bool = False,
) -> Table:
    columns = table.data
    if isinstance(table, DataFrame):
        columns = [columns[table.slot(name)] for name in as_list(by)]
    directions = ascending if isinstance(ascending, list | tuple) else [ascending] * len(columns)
    keys = [sort_key(*pair) for pair in zip(columns, directions, strict=True)]
    rows, first = table.rows.sorted_by(keys), columns[0].node
    if first.op == "const" and len(np.unique(keys[0].param)) == first.size or _never_tied(first):
        rows = replace(rows, order=(keys[0],), open_ties=None)
    elif len(columns) == 1 and kind not in ("stable", "mergesort"):
        rows = replace(rows, open_ties=first)
    return _relabelled(table.changed(rows=rows), ignore_index)


def _extremes(ascending: bool, table: Table, n: int = 5, *columns: Any, **named: Any) -> Table:
    by = as_list(*columns or [named.pop("columns")]) if table.ndim == 2 else None
    if named or (by and len(by) > 1) or not MODERN:
        raise Untraceable("this form of nlargest or nsmallest is not traced")
    return sliced(_sort_values(table, by, ascending=ascending, kind="stable"), slice(None, max(n, 0)))


method("nlargest")(functools.partial(_extremes, False))
method("nsmallest")(functools.partial(_extremes, True))


@method("sort_index")
def _sort_index(table: Table, *, axis: Any = 0, ascending: bool = True) -> Table:
    across = isinstance(table, DataFrame) and axis_number(axis) == 1
    old = table.header if across else table.rows
    if old.numbering is not None and ascending and not across:
        return table.changed(rows=replace(old, order=old.numbering.order, open_ties=old.numbering.open_ties))
    if not old.labels.is_unique:
        raise Untraceable("it sorts labels that repeat")
    slots = pd.Series(np.arange(old.size), old.labels).sort_index(ascending=ascending).to_numpy()
    cleared = replace(old, order=(), open_ties=None)
    if isinstance(table, DataFrame) and across:
        return table.changed(header=cleared).at_columns(slots)
    moving = (np.diff(slots) < 0).any()
    return table.changed(rows=cleared).at_slots(slots) if moving else table.changed(rows=cleared)


@method("sample")
def _sample(
    table: Table, n: Any = None, frac: Any = None, *, random_state: Any = None, ignore_index: bool = False
) -> Table:
    real_only(n, frac, random_state)
    state, rows = tracer(), table.rows
    if frac != 1 or isinstance(random_state, int):
        if not rows.fixed:
            raise Untraceable("it samples some of a random number of rows")
        slots = pd.Series(np.arange(rows.size)).sample(
            n, frac, random_state=random_state if isinstance(random_state, int) else 0
        )
        if isinstance(random_state, int):
            return _relabelled(table.at_slots(slots.to_numpy()), ignore_index)
        n = len(slots)
    keys = state.call((np.random if random_state is None else random_state).random, rows.size)
    if not is_traced(keys):
        raise Untraceable("it samples with a generator that was seeded with a constant")
    shuffled = table.changed(rows=replace(rows, order=(keys.node,), open_ties=None, tidy=False))
    result = _relabelled(shuffled if n is None else sliced(shuffled, slice(n)), ignore_index)
    state.events[-1] = replace(state.events[-1], result=result.freeze())  # replayed in place of the real call
    return result
