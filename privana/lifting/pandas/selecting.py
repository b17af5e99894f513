"""Methods that add or drop rows and columns."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.lifting.pandas.alignment import listed
from privana.lifting.pandas.columns import tabulated
from privana.lifting.pandas.elementwise import membership
from privana.lifting.pandas.indexes import Index
from privana.lifting.pandas.indexing import sliced
from privana.lifting.pandas.masks import implies, meet
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, axis_number, method
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.tracer import Untraceable, tracer

method("copy")(lambda table: table.changed())
method("head")(lambda table, n=5: sliced(table, slice(None, n)))
method("tail")(lambda table, n=5: sliced(table, slice(-n, None) if n else slice(0)))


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
        if errors == "raise" and not implies(index.axis.mask, table.rows.mask):
            tracer().fault(build.both(index.axis.flags, build.negate(table.rows.flags)))
        return table.keep(build.negate(index.axis.flags))
    if table.rows.labels.nlevels > 1:
        return _drop_levelled(table, index, errors)
    index = index if is_traced(index) else as_list(index)
    if errors == "raise":
        wanted, there = listed(index)
        known = membership(wanted, Series.of(table.rows, table.rows.level()), None).node
        tracer().fault(build.both(build.negate(known), there or build.TRUE))
    return table.keep(build.negate(membership(table.rows.level(), index, None).node))


def _drop_levelled(table: Table, labels: Any, errors: str) -> Table:
    """Fixed labels, from an index of several levels."""
    rows = table.rows
    if is_traced(labels) or not rows.labels.is_unique:
        raise Untraceable("it drops random or repeated labels from an index of several levels")
    slots = pd.Series(np.arange(rows.size), rows.labels)
    kept = np.ones(rows.size, bool)
    for label in labels if isinstance(labels, list | pd.Index) else [labels]:
        gone = ~slots.isin(slots.drop([label], errors=errors)).to_numpy()
        if errors == "raise" and rows.mask is not None:
            tracer().fault(build.negate(build.reduce("any", build.gather(rows.flags, np.flatnonzero(gone)))))
        kept &= ~gone
    return table.keep(build.const(kept))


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
        return table.keep(meet(*there)).renumbered(ignore_index)
    return table.keep(fused(build.either(*(x or build.TRUE for x in there)))).renumbered(ignore_index)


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
        match part:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(value)]):
                tracer().note_equality((tracer().place, part.col_offset), frame[name], value)
    names = list(dict.fromkeys(part.id for part in parts if isinstance(part, ast.Name)))
    columns = [frame.data[frame.slot(name)] for name in names]
    test = tabulated(
        lambda *listed: pd.DataFrame(dict(zip(names, listed))).eval(expr), columns, frame.rows.mask
    )
    return frame.keep(test.flags())
