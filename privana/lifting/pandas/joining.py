"""``concat``, and ``merge`` with a table whose keys are fixed and distinct."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.lifting.numpy.registry import rule
from privana.lifting.pandas.alignment import reindexed, union
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column, combinations, filled_with, joined, moved, or_missing
from privana.lifting.pandas.masks import implies, meet
from privana.lifting.pandas.relabelling import outline, real_values
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, axis_number, method, stand_in
from privana.lifting.proxies.containers import entries
from privana.lifting.proxies.tracer import Untraceable


def end_to_end(axes: Sequence[Axis], index: Any) -> Axis:
    mask = meet(build.concat([axis.flags for axis in axes]))
    if all(axis.in_slot_order for axis in axes):
        return Axis(index, mask)
    if any(axis.open_order for axis in axes):
        return Axis(index, mask, open_order=True)
    starts = np.cumsum([0, *(axis.size for axis in axes)])
    return Axis(
        index, mask, (build.concat([build.apply("add", x.rank, int(at)) for x, at in zip(axes, starts)]),)
    )


@rule(pd.concat)
def concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False, keys: Any = None) -> Table:
    found = [(stand_in(item), there) for item, there in entries(objs)]
    found = [(x, there) for x, there in found if x.ndim == 1 or x.data or x.rows.size]
    tables = [x if there is None else x.keep(build.broadcast(there, (x.rows.size,))) for x, there in found]
    across, kinds = axis_number(axis) == 1, {type(table) for table in tables}
    if any(there for _, there in found) and (
        across or any(not x.header.same(tables[0].header) for x in tables)
    ):
        raise Untraceable("a random number of unlike tables is joined")
    outlines = [outline(table).iloc[:0] if across else outline(table) for table in tables]
    real = pd.concat(outlines, axis=axis, ignore_index=ignore_index, keys=keys)
    if across:
        rows = union([table.rows for table in tables], sort=False)
        header = end_to_end([table.header for table in tables], real.columns)
        if ignore_index and not header.fixed:
            raise Untraceable("it numbers columns that may not be there")
        return DataFrame(rows, header, [column for table in tables for column in reindexed(table, rows)])
    if len(kinds) > 1 or not (ignore_index or all(table.rows.numbering is None for table in tables)):
        raise Untraceable("it joins a Series to a frame, or keeps row numbers that are random")
    rows = end_to_end([table.rows for table in tables], real.index)
    rows = rows.renumbered() if ignore_index else rows
    if kinds == {Series}:
        return Series.of(rows, joined([table.column for table in tables]), real.name)
    if all(table.header.same(tables[0].header) for table in tables):
        return DataFrame(rows, tables[0].header, [joined(x) for x in zip(*(table.data for table in tables))])
    parts = [
        [
            x.data[x.slot(name)] if name in x.fixed_header() else filled_with(np.nan, x.rows.size)
            for x in tables
        ]
        for name in real.columns
    ]
    return DataFrame(rows, Axis(real.columns), [joined(columns) for columns in parts])


def _keyed(frame: DataFrame, names: Sequence[Any], keys: Sequence[Any]) -> Any:
    """A real frame with these keys. Each of its other columns holds the row number."""
    given = dict(zip(names, keys, strict=True))
    return pd.DataFrame({name: given.get(name, np.arange(len(keys[0]))) for name in frame.fixed_header()})


@rule(pd.merge)
@method("merge", of=[DataFrame])
def _merge(
    left: Any,
    right: Any,
    how: str = "inner",
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    *,
    suffixes: Any = ("_x", "_y"),
    validate: Any = None,
) -> DataFrame:
    left, right = stand_in(left), stand_in(right)
    if how not in ("left", "inner") or validate not in (None, "m:1", "many_to_one"):
        raise Untraceable(f"a merge with how={how!r} and validate={validate!r} is not traced")
    right = right.to_frame() if isinstance(right, Series) else right
    if on is None and left_on is None:
        on = [name for name in left.fixed_header() if name in right.fixed_header()]
    mine, theirs = (as_list(own if on is None else on) for own in (left_on, right_on))
    listed, code = combinations([left.data[left.slot(name)] for name in mine], left.rows.mask)
    table = _keyed(right, theirs, [real_values(right.data[right.slot(name)]) for name in theirs])
    marker = object()
    table[marker] = np.arange(len(table))
    real = _keyed(left, mine, listed).merge(table, "left", left_on=mine, right_on=theirs, suffixes=suffixes)
    if len(real) != len(listed[0]):
        raise Untraceable("a merge may match a row more than once")
    found = real.pop(marker)
    slots = fused(build.lookup(found.fillna(0).to_numpy(np.int64), code))
    there = meet(
        fused(build.lookup(found.notna().to_numpy(), code)),
        right.rows.mask and build.take(right.rows.mask, slots),
    )
    there = None if implies(left.rows.mask, there) else there
    shared = [a for a, b in zip(mine, theirs) if a == b]
    added = moved(
        [x for name, x in zip(right.header.index, right.data) if name not in shared],
        lambda x: fused(build.take(x, slots)),
    )
    kept = [
        Column.of(real.iloc[:, i], code) if name in mine and real.dtypes.iloc[i] != column.dtype else column
        for i, (name, column) in enumerate(zip(left.header.index, left.data))
    ]
    rows = left.rows.where(there) if how == "inner" else left.rows
    data = [*kept, *(column if how == "inner" else or_missing(column, there, rows.mask) for column in added)]
    return DataFrame(rows.renumbered(), Axis(real.columns.infer_objects()), data)


@method("join", of=[DataFrame])
def _join(frame: DataFrame, other: Any) -> DataFrame:
    other = stand_in(other)
    header = Axis(outline(frame).iloc[:0].join(outline(other).iloc[:0]).columns)
    if not (frame.header.fixed and other.header.fixed) or frame.rows.index.names != other.rows.index.names:
        raise Untraceable("it joins tables whose columns are random, or whose indexes have different names")
    return DataFrame(frame.rows, header, [*frame.data, *reindexed(other, frame.rows)])
