"""Two-way tables: ``unstack``, ``pivot_table`` and ``crosstab``, and the way back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.lifting.numpy.registry import rule
from privana.lifting.pandas.alignment import located, reindexed
from privana.lifting.pandas.assignment import with_column, with_row
from privana.lifting.pandas.axes import MODERN, Axis
from privana.lifting.pandas.columns import Column, chosen, joined, moved, or_missing
from privana.lifting.pandas.groupby import grouped
from privana.lifting.pandas.groups import Groups
from privana.lifting.pandas.joining import concat
from privana.lifting.pandas.masks import meet
from privana.lifting.pandas.statistics import Whole, statistic
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, attribute, method, real_only
from privana.lifting.proxies.promotion import CODES
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.written import FLOAT


@method("unstack", of=[Series])
def unstack(series: Series, level: Any = -1, fill_value: Any = None) -> DataFrame:
    real_only(level, fill_value)
    old = series.rows
    parts = old.labels.droplevel(level), old.labels.get_level_values(level)
    if not old.index.is_unique or old.index.to_frame(allow_duplicates=True).isna().any(axis=None):
        raise Untraceable("it unstacks labels that repeat or are missing")
    down, across = (part.unique().sort_values() for part in parts)
    grid = np.full((len(down), len(across)), -1)
    grid[down.get_indexer(parts[0]), across.get_indexer(parts[1])] = np.arange(old.size)
    there = meet(build.const(grid >= 0), old.mask and build.gather(old.mask, np.maximum(grid, 0)))
    (cells,) = moved(series.data, lambda x: build.gather(x, np.maximum(grid, 0).ravel()))
    axes = [Axis(down), Axis(across)]
    if there is not None:
        fill = np.nan if fill_value is None else fill_value
        seen = build.reduce("any", there), build.reduce("any", build.rearrange(there, np.transpose))
        if not (_is_total(series) and fill == 0 and (type(fill) is int or cells.code is CODES[FLOAT])):
            shown = build.reshape(build.both(build.reshape(seen[0], (-1, 1)), seen[1]), (grid.size,))
            cells = or_missing(cells, build.reshape(there, (grid.size,)), shown, fill)
        elif (grid < 0).any():
            cells = chosen(build.const(grid.ravel() >= 0), cells, 0)
        axes = [axis.where(own) for axis, own in zip(axes, seen)]
    if not old.tidy:  # where a level has unused values, pandas orders the others by their first row
        axes = [replace(axis, open_order=True) for axis in axes]
    elif old.firsts:
        inner = old.index.names.index(level) if level in old.index.names else level % old.index.nlevels
        for i, firsts in enumerate((old.firsts[inner - 1], old.firsts[inner])):
            if firsts is not None:
                places = build.where(there or build.TRUE, build.gather(firsts, np.maximum(grid, 0)), 2**53)
                axes[i] = axes[i].sorted_by(
                    [build.reduce("min", build.rearrange(places, np.transpose) if i else places)]
                )
        axes[0] = replace(axes[0], open_order=down.nlevels > 1)
    return DataFrame(axes[0], axes[1], _columns(cells, build.positions(grid.shape)))


def _is_total(series: Series) -> bool:
    """Whether the values are totals over the groups, and so 0 already in those that are empty."""
    node = series.column.node
    return node.op == "bincount" and node.inputs[0] is series.rows.group_codes


def _columns(cells: Column, grid: Any) -> list[Column]:
    return [replace(cells, node=build.gather(cells.node, line), types=cells.part_types) for line in grid.T]


@attribute("T", of=[DataFrame])
@method("transpose", of=[DataFrame])
def _transpose(frame: DataFrame) -> DataFrame:
    tracer().step(frame.rows.size)
    grid = build.positions((frame.header.size, frame.rows.size))
    return DataFrame(frame.header, frame.rows, _columns(joined(frame.data, frame.header.mask), grid))


@method("stack", of=[DataFrame])
def _stack(frame: DataFrame) -> Series:
    rows, header = frame.rows, frame.header
    if not (MODERN and rows.in_slot_order and header.in_slot_order and header.index.nlevels == 1):
        raise Untraceable("this form of stack is not traced")
    down, across = np.indices((rows.size, header.size)).reshape(2, -1)
    mask = meet(build.gather(rows.flags, down), build.gather(header.flags, across))
    (cells,) = moved([joined(frame.data, header.mask)], lambda x: build.gather(x, across * rows.size + down))
    return Series.of(Axis(pd.DataFrame(0, rows.labels, header.labels).stack().index, mask), cells)


def _pivoted(groups: Groups, column: Column, fill_value: Any) -> DataFrame:
    kept = groups.axis.where(column.present())
    table = unstack(Series.of(replace(kept, tidy=True), column), fill_value=fill_value)
    # pandas sorts the columns afterwards, and rows of one level come sorted.
    known = table.rows.index.nlevels == 1 or (groups.axis.tidy and column.present() is None)
    return table.changed(rows=replace(table.rows, open_order=not known))


@rule(pd.pivot_table)
@method("pivot_table", of=[DataFrame])
def _pivot_table(
    data: DataFrame,
    values: Any = None,
    index: Any = None,
    columns: Any = None,
    aggfunc: Any = "mean",
    fill_value: Any = None,
    margins: bool = False,
    *,
    margins_name: str = "All",
    observed: bool = MODERN,
) -> Table:
    if index is None or columns is None or len(as_list(columns)) > 1 or pd.api.types.is_list_like(values):
        raise Untraceable("pivot_table is traced for one column of values, row keys and one column key")
    real_only(values)
    if (values is None) != (aggfunc == "size"):
        raise Untraceable("pivot_table is traced for one column of values, or for the size")
    groups, _ = grouped(data, [*as_list(index), *as_list(columns)], observed=observed)
    column = data.data[0 if values is None else data.slot(values)]
    name = "size" if aggfunc is len else aggfunc
    table = _pivoted(groups, statistic(name, groups, column), fill_value)
    if not margins:
        return table
    if values is None or len(groups.keys) > 2 or not (MODERN and groups.all_seen):
        raise Untraceable("margins are traced for one column of values by two keys")
    return _with_margins(table, groups, name, column, margins_name)


def _with_margins(table: DataFrame, groups: Groups, name: str, column: Column, label: str) -> Table:
    """The margins are statistics of the rows that lack neither a key nor the value."""
    rows = groups.rows.where(meet(groups.mask, column.present()))
    tracer().fault(build.negate(rows.occupied()), raises=False)
    sides = []
    for key, axis in zip(groups.keys, (table.rows, table.header)):
        own = Groups(rows, [key])
        sides.append(reindexed(Series.of(own.axis, statistic(name, own, column)), axis)[0])
        if column.present() is not None:  # a label all of whose values are missing has no margin
            lacking = build.negate(located(own.axis, axis)[1] or build.TRUE)
            tracer().fault(build.both(lacking, axis.flags), raises=False)
    if (whole := statistic(name, Whole(rows), column)).types and not column.types:
        whole = Column(build.cast(whole.node, column.node.dtype))
    down, across = (Column(build.cast(side.node, whole.node.dtype), types=whole.part_types) for side in sides)
    table = with_column(table, label, down)
    return with_row(table, label, Series.of(table.header, joined([across, whole])))


@rule(pd.crosstab)
def _crosstab(
    index: Any,
    columns: Any,
    values: Any = None,
    rownames: Any = None,
    colnames: Any = None,
    aggfunc: Any = None,
    margins: bool = False,
    margins_name: str = "All",
    *,
    normalize: Any = False,
) -> Any:
    keys = [*(index if isinstance(index, list) and np.ndim(index[0]) else [index]), columns]
    frame = tracer().call(pd.DataFrame, dict(enumerate(keys if values is None else [*keys, values])))
    if any(isinstance(key, Series) and not key.rows.same(frame.rows) for key in keys):
        raise Untraceable("crosstab is given Series whose labels may differ")
    own = [getattr(key, "name", None) for key in keys]
    names = [
        *(rownames or [f"row_{i}" if name is None else name for i, name in enumerate(own[:-1])]),
        *(colnames or ["col_0" if own[-1] is None else own[-1]]),
    ]
    if not MODERN and any(key.categorical for key in frame.data):
        raise Untraceable("before pandas 3, crosstab keeps some categories that do not occur")
    groups = Groups(frame.rows, frame.data[: len(keys)], names)
    if values is not None:
        if margins or normalize is not False:
            raise Untraceable("crosstab with values is traced without margins and normalize")
        return _pivoted(groups, statistic(aggfunc, groups, frame.data[-1]), None)
    table = _pivoted(groups, Column(groups.sizes), 0)
    if margins:
        if normalize is not False or len(keys) > 2:
            raise Untraceable("margins are traced for plain counts by two keys")
        tracer().fault(build.negate(table.rows.occupied()))
        table[margins_name] = table.sum(axis=1)
        return concat([table, table.sum().to_frame(margins_name).rename_axis(columns=names[0]).T])
    if normalize is False:
        return table
    if normalize is True or normalize == "all":
        return table / table.sum().sum()
    return table.div(table.sum(axis=1), axis=0) if normalize in ("index", 0) else table / table.sum()
