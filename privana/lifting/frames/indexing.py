"""Reading and writing by label and by position: ``[]``, ``loc``, ``iloc``, ``at`` and ``iat``."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.frames.alignment import aligned, filter_of, is_scalar, located
from privana.lifting.frames.axes import MODERN, Axis
from privana.lifting.frames.columns import Column, chosen, element, joined, moved, or_missing
from privana.lifting.frames.elementwise import replaced
from privana.lifting.frames.indexes import Index
from privana.lifting.frames.supports import fused, implies, meet
from privana.lifting.frames.tables import DataFrame, Series, Table, as_list, attribute, method, real_only
from privana.lifting.traced.arrays import plain
from privana.lifting.traced.base import Entry, Traced, is_traced
from privana.lifting.traced.cases import branches, checked_index, each_option
from privana.lifting.traced.merge import merge
from privana.lifting.traced.tracer import Raises, Untraceable, tracer
from privana.values.layouts import Value

_ALL = slice(None)


class Row(Traced):
    """One row of a frame, whose values may be of different kinds."""

    def __init__(self, names: Any, values: Sequence[Any]):
        self._fields = dict(zip(names, values))

    @staticmethod
    def columns_of(frame: DataFrame) -> list[Column]:
        """The columns as a row holds them: numbers of several dtypes get a common one."""
        if not all(column.labels is None and column.dtype != bool for column in frame.data):
            return frame.data
        dtype = np.result_type(*(column.dtype for column in frame.data))
        return [Column(fused(build.cast(column.node, dtype))) for column in frame.data]

    def __getitem__(self, name: Any) -> Any:
        return self._fields[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (name not in self._fields and not hasattr(pd.Series, name)):
            raise AttributeError(name)
        if hasattr(pd.Series, name):
            raise Untraceable(f"{name} of a row is not traced")
        return self[name]

    def to_dict(self) -> Any:
        return tracer().born(dict(self._fields))

    def entries(self) -> Iterator[Entry]:
        return ((value, None) for value in self._fields.values())

    def length(self) -> int:
        return len(self._fields)

    def freeze(self) -> Value:
        raise Untraceable("a row of mixed types is no traced result: use its to_dict()")


def label_slots(axis: Axis, labels: Series) -> tuple[Node, Node | None]:
    """The slot of each of some random labels, and where the axis has it."""
    values, codes = labels.column.coded()
    found = axis.labels.get_indexer(pd.Index(values))
    slots = fused(build.lookup(np.maximum(found, 0), codes))
    there = meet(fused(build.lookup(found >= 0, codes)), axis.mask and build.take(axis.mask, slots))
    return slots, None if implies(labels.rows.mask, there) else there


def _slot(axis: Axis, label: Any) -> int | None:
    found = axis.labels.get_loc(label) if label in axis.labels else None
    if found is not None and not isinstance(found, int | np.integer):
        raise Untraceable(f"the label {label!r} may name several rows")
    return found if found is None else int(found)


def _line(table: Table, leaves: Sequence[Column]) -> Any:
    """One row, from the elements of the table's columns."""
    if isinstance(table, DataFrame) and all(x.labels is None and x.dtype != bool for x in leaves):
        return Series.of(table.header, joined(leaves))
    values = [column.scalar(column.node) for column in leaves]
    return Row(table.fixed_header(), values) if isinstance(table, DataFrame) else values[0]


def _at_slot(table: Table, slot: int) -> Any:
    line = _line(table, [replace(column, node=element(column.node, slot)) for column in table.data])
    return Series.of(line.rows, line.column, table.rows.index[slot]) if isinstance(line, Series) else line


def _at_position(table: Table, position: Any) -> Any:
    rows = table.rows
    if rows.fixed and not is_traced(position):
        return _at_slot(table, range(rows.size)[position])
    place = checked_index(position, rows.length())
    slot = place if rows.fixed else build.take(rows.permutation, place)
    return _line(table, moved(table.data, lambda x: build.take(x, slot)))


def _at_label(table: Table, label: Any) -> Any:
    rows = table.rows
    if rows.numbering is not None and rows.numbering.same_places(rows):
        tracer().fault(build.as_node(getattr(negative := label < 0, "node", negative)))
        return _at_position(table, label)
    if is_traced(label):
        if isinstance(label, tuple):
            return each_option(branches(label), lambda option: _at_label(table, option))
        one = Axis.counting(1)
        slots, there = label_slots(rows, Series.of(one, aligned(label, one)))
        tracer().fault(build.negate(there or build.TRUE))
        return _line(table, moved(table.data, lambda x: build.take(x, build.gather(slots, 0))))
    if rows.labels.nlevels > 1 and not isinstance(label, tuple):
        slots, rest = rows.index.get_loc_level(label)
        inner = table.at_slots(np.arange(rows.size)[slots])
        tracer().fault(build.negate(inner.rows.occupied()))
        return inner.changed(rows=replace(inner.rows, index=rest))
    if (slot := _slot(rows, label)) is None:
        raise Raises(f"the label {label!r} is missing")
    tracer().fault(build.negate(rows.has(slot) or build.TRUE))
    return _at_slot(table, slot)


def sliced(table: Table, span: slice) -> Table:
    """The rows at a range of positions."""
    real_only(span)
    rows = table.rows
    if span == _ALL or rows.fixed:
        return table.changed() if span == _ALL else table.at_slots(np.arange(rows.size)[span])
    if span.step is not None:
        raise Untraceable("a slice with a step is taken of rows whose number or order is random")
    count = build.reduce("sum", rows.flags)
    ends = [
        (end, name) for end, name in ((span.start, "greater_equal"), (span.stop, "less")) if end is not None
    ]
    return table.keep(
        meet(
            *(
                build.apply(name, rows.rank, build.apply("add", count, end) if end < 0 else end)
                for end, name in ends
            )
        )
    )


def _by_position(table: Table, key: Any) -> Any:
    if isinstance(key, slice):
        return sliced(table, key)
    if is_scalar(key):
        return _at_position(table, key)
    if (test := filter_of(key, table.rows)) is not None:
        return table.keep(test)
    real_only(key)
    if not table.rows.fixed:
        raise Untraceable("several positions are read from rows whose number or order is random")
    return table.at_slots(np.arange(table.rows.size)[key])


def _by_label(table: Table, key: Any) -> Any:
    rows = table.rows
    if isinstance(key, Index):
        if located(rows, key.axis)[1] is not None or not rows.same_slots(key.axis):
            raise Untraceable("it selects labels that may be missing")
        return table.changed(rows=key.axis)
    if isinstance(key, slice):
        real_only(key)
        return table.changed() if key == _ALL else _by_position(table, _span(rows, key))
    if is_scalar(key) or isinstance(key, tuple):
        return _at_label(table, key)
    if (test := filter_of(key, rows)) is not None:
        return table.keep(test)
    return _listed(table, [_slot(rows, label) for label in as_list(key)])


def _span(axis: Axis, key: slice) -> slice:
    if not axis.fixed:
        raise Untraceable("a range of labels is taken from an axis whose labels are random")
    return axis.index.slice_indexer(key.start, key.stop, key.step)  # type: ignore[no-any-return]


def _listed(table: Table, slots: Sequence[int | None]) -> Table:
    """The rows in these slots and in this order. The real code raises if one is not there."""
    picked = table.at_slots(np.array(slots, int))
    tracer().fault(build.negate(picked.rows.flags))
    return picked.changed(rows=Axis(picked.rows.index))


def _columns(frame: DataFrame, key: Any, by_label: bool) -> Any:
    if isinstance(key, slice) and key == _ALL:
        return frame
    if not by_label:
        real_only(key)
        slots = np.arange(len(frame.fixed_header()))[key]
        return frame.at_columns(slots) if np.ndim(slots) else frame.series(slots)
    if isinstance(key, slice):
        return _columns(frame, _span(frame.header, key), False)
    if (test := filter_of(key, frame.header)) is not None:
        header = frame.header.where(test)
        fixed = header.mask is not None and header.mask.op == "const"
        return frame.at_columns(np.flatnonzero(header.flags.param)) if fixed else frame.changed(header=header)
    if is_scalar(key) or isinstance(key, tuple):
        return each_option(branches(key), lambda name: frame.series(frame.slot(name)))
    picked = frame.at_columns([frame.slot(name) for name in as_list(key)])
    return picked.changed(header=Axis(picked.header.index))


class Indexer(Traced):
    def __init__(self, table: Table, by_label: bool):
        self._table, self._by_label = table, by_label

    def _parts(self, key: Any) -> tuple[Any, Any]:
        table = self._table
        parts = key if table.ndim == 2 and isinstance(key, tuple) else (key, _ALL)
        if parts is key and table.rows.index.nlevels > 1 and self._by_label and is_scalar(key[0]):
            raise Untraceable("loc is given a pair that may name two levels, or a row and a column")
        rows, columns = (tracer().call(part, table) if callable(part) else part for part in parts)
        return rows, columns

    def __getitem__(self, key: Any) -> Any:
        table, (rows, columns) = self._table, self._parts(key)
        table = _columns(table, columns, self._by_label) if isinstance(table, DataFrame) else table
        return (_by_label if self._by_label else _by_position)(table, rows)

    def __setitem__(self, key: Any, value: Any) -> None:
        table, (rows, columns) = self._table, self._parts(key)
        if not MODERN:
            raise Untraceable("before pandas 3, writing into a table may change others too")
        test = self._chosen(rows)
        if not is_scalar(value) and not isinstance(value, Table):
            value = Series.of(kept := table.rows.where(test), aligned(value, kept))
        if not isinstance(table, DataFrame):
            return table.become(_written(table, test, value))
        if self._by_label and is_scalar(columns) and columns not in table.header.labels:
            new = or_missing(aligned(value, table.rows.where(test)), meet(test))
            return table.become(with_column(table, columns, new))
        target, result = _columns(table, columns, self._by_label), table
        if isinstance(target, DataFrame) and not is_scalar(value):
            raise Untraceable("several columns are written at once from something other than a scalar")
        for name, column in zip(target.header.index, _written(target, test, value).data):
            result = with_column(result, name, column, keeping=True)
        return table.become(result)

    def _chosen(self, key: Any) -> Node:
        rows = self._table.rows
        if (test := filter_of(key, rows)) is not None:
            return test
        found = self._table.changed([Column(build.const(np.arange(rows.size)))] * len(self._table.data))
        found = found.series(0) if isinstance(found, DataFrame) else found
        picked = (_by_label if self._by_label else _by_position)(found, key)
        if isinstance(picked, Series) and picked.rows.same_slots(rows):
            return picked.rows.flags
        slots = (
            picked.column.node
            if isinstance(picked, Series)
            else build.as_node(getattr(picked, "node", picked))
        )
        if slots.op != "const" or not rows.fixed:
            raise Untraceable("it writes to rows that may not be there")
        return build.const(np.isin(np.arange(rows.size), slots.param))


def _written(table: Table, test: Node, value: Any) -> Table:
    fill = value if is_scalar(value) and not is_traced(value) else aligned(value, table.rows.where(test))
    kept = fused(build.negate(test))
    return table.each(
        lambda x: chosen(kept, x, np.nan if fill is None and x.labels is None else fill, table.rows.mask)
    )


attribute("loc", "at")(functools.partial(Indexer, by_label=True))
attribute("iloc", "iat")(functools.partial(Indexer, by_label=False))


@method("__getitem__")
def _get_item(table: Table, key: Any) -> Any:
    key = tracer().call(key, table) if callable(key) else key
    if isinstance(key, slice):
        if not all(end is None or isinstance(end, int | np.integer) for end in (key.start, key.stop)):
            raise Untraceable("a slice has ends that are no fixed positions")
        return sliced(table, key)
    if not isinstance(table, DataFrame):
        return _by_label(table, key)
    if isinstance(key, DataFrame):
        return replaced(table, key, np.nan)
    test = filter_of(key, table.rows)
    return _columns(table, key, True) if test is None else table.keep(test)


def with_column(frame: DataFrame, name: Any, column: Column, keeping: bool = False) -> DataFrame:
    """The frame with a column added or replaced. With ``keeping``, one that is absent stays so."""
    header, data = frame.header, list(frame.data)
    if (slot := _slot(header, name)) is not None:
        if header.has(slot) is not None and not keeping:
            raise Untraceable(f"it assigns the column {name!r}, which may not be there")
        data[slot] = column
        return frame.changed(data)
    if header.settled().order:
        raise Untraceable("the order of the columns is random")
    mask = header.mask and build.concat([header.mask, build.TRUE])
    return frame.changed([*data, column], header=Axis(header.index.insert(header.size, name), mask))


@method("__setitem__")
def _set_item(table: Table, key: Any, value: Any) -> Table:
    """The table as it is after the assignment."""
    if isinstance(table, DataFrame) and is_scalar(key):
        real_only(key)
        if not table.data and not table.rows.size:  # an empty frame takes the rows of its first column
            table = table.changed(rows=tracer().call(pd.Series, value).rows)
        if isinstance(value, Series) and table.rows.occupied().op != "const":
            if not (value.rows.same_slots(table.rows) and implies(value.rows.mask, table.rows.mask)):
                raise Untraceable(
                    "a frame that may be empty would take on the rows of the Series assigned to it"
                )
        return with_column(table, key, aligned(value, table.rows))
    if isinstance(key, DataFrame) and MODERN:
        return replaced(table, key, value, flipped=True)
    if isinstance(table, DataFrame) and isinstance(key, list) and filter_of(key, table.rows) is None:
        parts = (
            [value] * len(key) if is_scalar(value) else map(value.series, range(len(value.fixed_header())))
        )
        for name, part in zip(key, parts, strict=True):
            table = _set_item(table, name, part)
        return table
    result = table.changed()
    Indexer(result, not isinstance(key, slice))[key] = value
    return result


@method("assign", of=[DataFrame])
def _assign(frame: DataFrame, /, **columns: Any) -> Table:
    result: Table = frame.changed()
    for name, value in columns.items():
        result = _set_item(result, name, tracer().call(value, result) if callable(value) else value)
    return result


@method("__contains__")
def _contains(table: Table, label: Any) -> Any:
    axis = table.header if table.ndim == 2 else table.rows

    def has(option: Any) -> Any:
        slot = _slot(axis, option)
        return slot is not None and plain(axis.has(slot) or build.TRUE, native=True)

    return each_option(branches(label), has)


@method("get")
def _get(table: Table, key: Any, default: Any = None) -> Any:
    axis = table.header if table.ndim == 2 else table.rows

    def one(label: Any) -> Any:
        if (slot := _slot(axis, label)) is None:
            return default
        found = table.series(slot) if isinstance(table, DataFrame) else _at_slot(table, slot)
        return merge(axis.has(slot) or build.TRUE, found, default)

    return each_option(branches(key), one)
