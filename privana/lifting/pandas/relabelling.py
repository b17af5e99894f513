"""Methods that change the labels of a table. Real pandas works out the new ones, on a table of zeros."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.lifting.pandas.alignment import located, reindexed
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column, chosen, filled_with
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, axis_number, method, real_only
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.tracer import Untraceable, tracer


def outline(table: Table) -> Any:
    """A real table with the labels of all the slots."""
    if isinstance(table, Series):
        return pd.Series(0, table.rows.index, name=table.header.index[0])
    return pd.DataFrame(0, table.rows.index, table.header.index)


def _labelled_as(table: Table, real: Any) -> Table:
    axes = []
    for axis, index in zip((table.rows, table.header), real.axes):
        same = index.equals(axis.index)
        if axis.numbering is not None and not same:
            raise Untraceable("it renames row numbers that are random")
        axes.append(replace(axis, index=index, tidy=axis.tidy and same))
    return Series.of(axes[0], table.data[0], real.name) if real.ndim == 1 else table.changed(None, *axes)


def _relabel(name: str, table: Table, /, *args: Any, **options: Any) -> Table:
    def settle(value: Any) -> Any:
        """A function of one label is run by the tracer, which sees whether it is random."""
        if callable(value):
            return lambda label: settle(tracer().call(value, label))
        real_only(value)
        return value

    settled = {keyword: settle(value) for keyword, value in options.items()}
    return _labelled_as(table, getattr(outline(table), name)(*map(settle, args), **settled))


for _name in ("rename", "rename_axis", "add_prefix", "add_suffix", "droplevel", "swaplevel"):
    method(_name)(functools.partial(_relabel, _name))


@method("set_axis")
def _set_axis(table: Table, labels: Any, *, axis: Any = 0) -> Table:
    across = axis_number(axis) == 1
    if is_traced(labels) or not (table.header if across else table.rows).fixed:
        raise Untraceable("it sets labels by position, and they or the positions are random")
    return _labelled_as(table, outline(table).set_axis(labels, axis=axis))


@method("to_frame", of=[Series])
def to_frame(series: Series, *args: Any, **options: Any) -> DataFrame:
    real_only(*args, *options.values())
    return DataFrame(series.rows, Axis(outline(series).to_frame(*args, **options).columns), series.data)


@method("reset_index")
def reset_index(table: Table, *, drop: bool = False, **names: Any) -> Table:
    rows, header = table.rows, table.header
    if drop:
        return table.changed(rows=rows.renumbered())
    if set(names) - {"name", "names"} or header.settled().order:
        raise Untraceable("this form of reset_index is not traced")
    real_only(*names.values())
    levels = [rows.level(i) for i in range(rows.index.nlevels)]
    mask = header.mask and build.concat([build.const([True] * len(levels)), header.mask])
    wider = Axis(outline(table).iloc[:0].reset_index(**names).columns, mask)
    return DataFrame(rows.renumbered(), wider, [*levels, *table.data])


@method("set_index", of=[DataFrame])
def _set_index(frame: DataFrame, keys: Any) -> Table:
    slots = [frame.slot(name) for name in as_list(keys)]
    levels = [pd.Index(real_values(frame.data[i]), name=frame.header.index[i]) for i in slots]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    rest = frame.at_columns(np.delete(np.arange(frame.header.size), slots))
    return rest.changed(rows=replace(frame.rows, index=index, numbering=None, tidy=False))


def real_values(column: Column) -> Any:
    """The real Series of a column that is the same in every draw."""
    if column.node.op != "const":
        raise Untraceable("random values serve as labels, or as the keys of a lookup table")
    values, codes = column.coded()
    return values.take(codes.param).reset_index(drop=True)


@method("reindex_like")
def _reindex_like(table: Table, other: Table) -> Table:
    if table.ndim == 2 and not table.header.same(other.header):
        raise Untraceable("it takes on the columns of another frame")
    return table.changed(reindexed(table, other.rows), other.rows)


@method("reindex")
def _reindex(
    table: Table,
    labels: Any = None,
    *,
    index: Any = None,
    columns: Any = None,
    axis: Any = 0,
    fill_value: Any = np.nan,
) -> Table:
    real_only(labels, index, columns, fill_value)
    if labels is not None:
        index, columns = (index, labels) if axis_number(axis) else (labels, columns)
    fill_value = np.nan if fill_value is None else fill_value
    if index is not None:
        rows = Axis(table.rows.labels.reindex(index)[0])
        table = table.changed(reindexed(table, rows, fill_value), rows)
    if columns is None:
        return table.changed()
    header = Axis(table.header.labels.reindex(columns)[0])
    slots, there = located(table.header, header)
    data = [
        filled_with(fill_value, table.rows.size)
        if slot < 0
        else chosen(
            build.TRUE if there is None else build.gather(there, i),
            table.data[slot],
            fill_value,
            table.rows.mask,
            False,
        )
        for i, slot in enumerate(range(header.size) if slots is None else slots)
    ]
    return table.changed(data, header=header)
