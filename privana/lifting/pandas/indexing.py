"""Reading rows and columns, by label and by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.graph.node import Node
from privana.lifting.pandas.alignment import aligned, filter_of, is_scalar, located
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column, element, joined, moved
from privana.lifting.pandas.elementwise import replaced
from privana.lifting.pandas.indexes import Index
from privana.lifting.pandas.masks import implies, meet
from privana.lifting.pandas.row import Row
from privana.lifting.pandas.tables import DataFrame, RandomName, Series, Table, as_list, method, real_only
from privana.lifting.proxies.arrays import Numeric, plain
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.cases import branches, checked_index
from privana.lifting.proxies.merge import each_option, merge
from privana.lifting.proxies.tracer import Raises, Untraceable, tracer

ALL = slice(None)


def label_slots(axis: Axis, labels: Series) -> tuple[Node, Node | None]:
    """The slot of each of some random labels, and where the axis has it."""
    values, codes = labels.column.coded()
    found = axis.labels.get_indexer(pd.Index(values))
    slots = fused(build.lookup(np.maximum(found, 0), codes))
    there = meet(fused(build.lookup(found >= 0, codes)), axis.mask and build.take(axis.mask, slots))
    return slots, None if implies(labels.rows.mask, there) else there


def slot_of(axis: Axis, label: Any) -> int | None:
    found = axis.labels.get_loc(label) if label in axis.labels else None
    if found is not None and not isinstance(found, int | np.integer):
        raise Untraceable(f"the label {label!r} may name several rows")
    return found if found is None else int(found)


def _line(table: Table, leaves: Sequence[Column]) -> Any:
    """One row, from the elements of the table's columns."""
    if isinstance(table, DataFrame) and all(x.labels is None and x.dtype != bool for x in leaves):
        return Series.of(table.header, joined(leaves, table.header.mask), RandomName())
    values = [column.scalar(column.node) for column in leaves]
    return Row(table.fixed_header(), values) if isinstance(table, DataFrame) else values[0]


def _at_slot(table: Table, slot: int) -> Any:
    line = _line(
        table,
        [replace(column, node=element(column.node, slot), types=column.part_types) for column in table.data],
    )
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
    if (slot := slot_of(rows, label)) is None:
        raise Raises(f"the label {label!r} is missing")
    tracer().fault(build.negate(rows.has(slot) or build.TRUE))
    return _at_slot(table, slot)


def sliced(table: Table, span: slice) -> Table:
    """The rows at a range of positions."""
    real_only(span)
    rows = table.rows
    if span == ALL or rows.fixed:
        return table.changed() if span == ALL else table.at_slots(np.arange(rows.size)[span])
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


def by_position(table: Table, key: Any) -> Any:
    if isinstance(key, slice):
        return sliced(table, key)
    if is_scalar(key):
        return _at_position(table, key)
    if (test := filter_of(key, table.rows)) is not None:
        return table.keep(test)
    if table.rows.fixed and isinstance(key, Numeric) and key.shape == (table.rows.size,):
        node = key.node
        whole = node.op == "lookup" and np.array_equal(node.param, np.arange(key.size))
        if (order := node.inputs[0] if whole else node).op == "argsort":  # such as a random permutation
            return table.changed(rows=table.rows.sorted_by(order.inputs))
    real_only(key)
    if not table.rows.fixed:
        raise Untraceable("several positions are read from rows whose number or order is random")
    return table.at_slots(np.arange(table.rows.size)[key])


def by_label(table: Table, key: Any) -> Any:
    rows = table.rows
    if isinstance(key, Index):
        if located(rows, key.axis)[1] is not None or not rows.same_slots(key.axis):
            raise Untraceable("it selects labels that may be missing")
        return table.changed(rows=key.axis)
    if isinstance(key, slice):
        real_only(key)
        return table.changed() if key == ALL else by_position(table, _span(rows, key))
    if is_scalar(key) or isinstance(key, tuple):
        return _at_label(table, key)
    if (test := filter_of(key, rows)) is not None:
        return table.keep(test)
    return _listed(table, [slot_of(rows, label) for label in as_list(key)])


def _span(axis: Axis, key: slice) -> slice:
    if not axis.fixed:
        raise Untraceable("a range of labels is taken from an axis whose labels are random")
    return axis.index.slice_indexer(key.start, key.stop, key.step)  # type: ignore[no-any-return]


def _listed(table: Table, slots: Sequence[int | None]) -> Table:
    """The rows in these slots and in this order. The real code raises if one is not there."""
    picked = table.at_slots(np.array(slots, int))
    tracer().fault(build.negate(picked.rows.flags))
    return picked.changed(rows=Axis(picked.rows.index))


def select_columns(frame: DataFrame, key: Any, labelled: bool) -> Any:
    if isinstance(key, slice) and key == ALL:
        return frame
    if not labelled:
        real_only(key)
        slots = np.arange(len(frame.fixed_header()))[key]
        return frame.at_columns(slots) if np.ndim(slots) else frame.series(slots)
    if isinstance(key, slice):
        return select_columns(frame, _span(frame.header, key), False)
    if (test := filter_of(key, frame.header)) is not None:
        header = frame.header.where(test)
        fixed = header.mask is not None and header.mask.op == "const"
        return frame.at_columns(np.flatnonzero(header.flags.param)) if fixed else frame.changed(header=header)
    if is_scalar(key) or isinstance(key, tuple):
        return each_option(branches(key), lambda name: frame.series(frame.slot(name)))
    picked = frame.at_columns([frame.slot(name) for name in as_list(key)])
    return picked.changed(header=Axis(picked.header.index))


@method("__getitem__")
def _get_item(table: Table, key: Any) -> Any:
    key = tracer().call(key, table) if callable(key) else key
    if isinstance(key, slice):
        if not all(end is None or isinstance(end, int | np.integer) for end in (key.start, key.stop)):
            raise Untraceable("a slice has ends that are no fixed positions")
        return sliced(table, key)
    if not isinstance(table, DataFrame):
        return by_label(table, key)
    if isinstance(key, DataFrame):
        return replaced(table, key, np.nan)
    test = filter_of(key, table.rows)
    return select_columns(table, key, True) if test is None else table.keep(test)


@method("__contains__")
def _contains(table: Table, label: Any) -> Any:
    axis = table.header if table.ndim == 2 else table.rows

    def has(option: Any) -> Any:
        slot = slot_of(axis, option)
        return slot is not None and plain(axis.has(slot) or build.TRUE, native=True)

    return each_option(branches(label), has)


@method("get")
def _get(table: Table, key: Any, default: Any = None) -> Any:
    axis = table.header if table.ndim == 2 else table.rows

    def one(label: Any) -> Any:
        if (slot := slot_of(axis, label)) is None:
            return default
        found = table.series(slot) if isinstance(table, DataFrame) else _at_slot(table, slot)
        return merge(axis.has(slot) or build.TRUE, found, default)

    return each_option(branches(key), one)
