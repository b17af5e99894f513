"""``map`` and ``apply``: the user's function is traced once, on one row, and its graph spread over all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import MAX_VALUES, fused
from privana.graph.analysis.zeros import negative_zeros, signed
from privana.graph.node import Node, ancestors
from privana.lifting.numpy.registry import dense
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column, joined, moved, or_missing
from privana.lifting.pandas.dtypes import inferred, somewhere
from privana.lifting.pandas.elementwise import by_values
from privana.lifting.pandas.indexing import label_slots
from privana.lifting.pandas.row import Row
from privana.lifting.pandas.tables import DataFrame, Series, Table, axis_number, method, stand_in
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.cases import possibilities
from privana.lifting.proxies.merge import Either
from privana.lifting.proxies.promotion import varying
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.equality import is_number, spelling
from privana.values.written import BOOL


def scalar_column(value: Any) -> Column:
    """A scalar as a column of no dimensions."""
    if isinstance(value, Either):
        return _number_or_label(value)
    array = dense(value) if is_traced(value) else None
    if array is not None and not array.shape:
        column = Column.holding(array)
        if column.types and not column.labels and bounds(column.code)[0] == BOOL:
            raise Untraceable("a function that is applied mixes True and False with numbers")
        return column
    if array is not None or pd.api.types.is_list_like(value):
        raise Untraceable("a function that is applied gives something other than a scalar")
    return Column.of(pd.Series([value]), build.const(0))


def _number_or_label(value: Either) -> Column:
    """A count or a mark such as "<5". Together they make a column of objects."""
    items: list[Any] = []
    position = build.const(0)
    for test, option in value.options:
        if (found := possibilities(option, MAX_VALUES)) is None:
            raise Untraceable("numbers with too many values are mixed with labels")
        position = build.where(test, build.apply("add", found[1], len(items)), position)
        items += found[0]
    kinds = {"number" + spelling(x).replace("-0.0", "float") if is_number(x) else type(x) for x in items}
    if kinds not in ({"numberint", str}, {"numberfloat", str}):  # pandas would convert them in some draws
        raise Untraceable("a function that is applied gives values of several kinds")
    return Column.of(pd.Series(items, dtype=object), position)


def _spread(roots: Sequence[Node], arrays: Mapping[Node, Node], size: int) -> list[Node] | None:
    """Scalars computed from some placeholders, as arrays computed from the arrays in their place."""
    new = dict(arrays)
    for node in ancestors(roots):
        if any(parent in new for parent in node.inputs):
            if node.op not in ("map", "lookup", "bucket") or node.shape:
                return None
            inputs = tuple(new.get(parent, parent) for parent in node.inputs)
            new[node] = fused(Node(node.op, inputs, node.param, (size,), node.dtype))
    return [build.broadcast(new.get(root, root), (size,)) for root in roots]


def at_once(function: Callable[[list[Any]], Any], columns: Sequence[Column], rows: Axis) -> Column | None:
    """``None``, with nothing left behind, if the function draws noise or does not work element by element."""
    state, arrays = tracer(), {}

    def one(array: Node) -> Node:
        node = build.placeholder("row", (), array.dtype)
        node.bounds, arrays[node] = bounds(array), array
        return signed(node) if negative_zeros([array])[0] else node

    before = state.mark()
    with state.sealed("a function that is applied changes something outside itself"):
        result = scalar_column(function([x.scalar(x.node, native=True) for x in moved(columns, one)]))
    faults, noisy = state.faults[before.faults :], state.mark().events > before.events
    state.undo(before)
    if noisy or (spread := _spread([result.node, result.code, *faults], arrays, rows.size)) is None:
        return None
    for fault, own in zip(spread[2:], faults):
        state.fault(build.both(fault, rows.flags), state.fault_places[own][1])
    if result.labels:
        column = replace(result, node=spread[0])
        if column.types:  # with no string to go by, pandas keeps None
            state.fault(build.negate(somewhere(column.present() or build.TRUE, rows.mask)), raises=False)
        return column
    return Column(spread[0], types=inferred(spread[1], rows.mask, result.dtype))


def row_by_row(function: Callable[[list[Any]], Any], columns: Sequence[Column], rows: Axis) -> Column:
    """The result of a function of each row's scalars."""
    if (found := at_once(function, columns, rows)) is not None:
        return found
    if not rows.in_slot_order:
        raise Untraceable("a function that draws noise is applied to rows in a random order")
    results = []
    for i in range(rows.size):
        with tracer().under(rows.has(i)):
            values = [column.scalar(build.gather(column.node, i), native=True) for column in columns]
            results.append(scalar_column(function(values)))
    return joined(results, rows.mask)


def _applied(table: Table, function: Any, /, *args: Any, **options: Any) -> Table:
    if isinstance(function, np.ufunc):
        return function(table)  # type: ignore[no-any-return]

    def one(column: Column) -> Column:
        if column.categorical or not callable(function):
            raise Untraceable("only a function is applied, and not to categories")
        if column.labels is not None and pd.api.types.is_numeric_dtype(column.dtype):
            raise Untraceable("a function is applied to a nullable column")
        rows = table.rows
        found = row_by_row(lambda row: tracer().call(function, *row, *args, **options), [column], rows)
        if (
            rows.mask is None
            or found.labels
            or column.labels
            or found.dtype == bool
            or found.code is column.code
        ):
            return found
        code = build.where(rows.occupied(), found.code, column.code)  # an empty column keeps its dtype
        types = varying(code, found.dtype, evident=not found.types)
        return Column(found.node, types=types and types._replace(rows=rows.mask))

    return table.each(one)


method("apply", of=[Series])(
    lambda series, func, args=(), **options: _applied(series, func, *args, **options)
)
method("map", of=[DataFrame])(lambda frame, func: _applied(frame, func))


@method("map", of=[Series])
def _map(series: Series, arg: Any) -> Table:
    if callable(arg):
        return _applied(series, arg)
    if not is_traced(arg):
        return by_values(series, lambda x: x.map(arg))
    if isinstance(arg, dict) and (type(arg) is not dict or tracer().uncertain.get(id(arg))):
        raise Untraceable("it maps through a dict whose keys are random")
    if series.column.categorical:
        raise Untraceable("it maps categories to random values")
    table = tracer().call(pd.Series, arg) if isinstance(arg, dict) else stand_in(arg)
    slots, there = label_slots(table.rows, series)
    return series.changed(
        [or_missing(moved(table.data, lambda x: build.take(x, slots))[0], there, series.rows.mask)]
    )


@method("apply", of=[DataFrame])
def _apply(frame: DataFrame, func: Any, axis: Any = 0, *, args: Any = ()) -> Table:
    names = frame.fixed_header()
    if axis_number(axis) == 1:
        column = row_by_row(
            lambda values: tracer().call(func, Row(names, values), *args), Row.columns_of(frame), frame.rows
        )
        tracer().fault(build.negate(frame.rows.occupied()))
        return Series.of(frame.rows, column)
    results = [tracer().call(func, frame.series(i), *args) for i in range(len(names))]
    kind = pd.DataFrame if isinstance(results[0], Series) else pd.Series
    return stand_in(tracer().call(kind, dict(zip(names, results, strict=True))))  # type: ignore[no-any-return]


method("pipe")(lambda table, func, *args, **options: tracer().call(func, table, *args, **options))
