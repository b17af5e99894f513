"""Statistics of a Series, and of each column or row of a frame."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.lifting.numpy.reductions import filled
from privana.lifting.numpy.registry import RULES
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column, joined, or_missing
from privana.lifting.pandas.masks import meet
from privana.lifting.pandas.sorting import sort_key
from privana.lifting.pandas.statistics import NAMES, Whole, statistic, summary
from privana.lifting.pandas.tables import DataFrame, Series, Table, axis_number, method, real_only
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.lifting.proxies.widths import is_narrow


def numeric_columns(frame: DataFrame) -> DataFrame:
    return frame.at_columns([i for i, x in enumerate(frame.data) if pd.api.types.is_numeric_dtype(x.dtype)])


def _reduced(
    name: str, table: Table, *args: Any, axis: Any = 0, numeric_only: bool = False, **options: Any
) -> Any:
    if args and name != "quantile":
        (axis,), args = args, ()
    if not isinstance(table, DataFrame):
        found = statistic(name, Whole(table.rows), table.data[0], *args, **options)
        return found.scalar(found.node, native=name == "nunique")
    frame = numeric_columns(table) if numeric_only else table
    if axis_number(axis) == 0:
        results = [statistic(name, Whole(frame.rows), column, *args, **options) for column in frame.data]
        return Series.of(frame.header, joined(results, frame.header.mask))
    flat = joined(frame.data, frame.header.mask)
    grid = build.rearrange(flat.node, lambda index: index.reshape(len(frame.data), -1).T)
    across = Whole(frame.header, (frame.rows.size,))
    return Series.of(
        frame.rows, statistic(name, across, Column(grid, flat.labels, flat.types), *args, **options)
    )


for _name in NAMES:
    if _name not in ("size", "quantile"):
        method(_name)(functools.partial(_reduced, _name))


@method("quantile", of=[Series])
def _quantile(series: Series, q: Any = 0.5) -> Any:
    real_only(q)
    if not np.ndim(q):
        return _reduced("quantile", series, q)
    found = [statistic("quantile", Whole(series.rows), series.column, level) for level in q]
    return Series.of(Axis(pd.Index(q, float)), joined(found), series.name)


@method("agg", of=[Series])
def _agg(series: Series, func: Any) -> Any:
    if isinstance(func, str):
        return _reduced(func, series)
    if not isinstance(func, list):
        raise Untraceable("agg is traced for the names of statistics")
    found = [statistic(name, Whole(series.rows), series.column) for name in func]
    return Series.of(Axis(pd.Index(func)), joined(found), series.name)


@method("agg", of=[DataFrame])
def _agg_frame(frame: DataFrame, func: Any) -> Any:
    if isinstance(func, str):
        return _reduced(func, frame)
    wanted = func if isinstance(func, dict) else dict.fromkeys(frame.fixed_header(), func)
    found = {name: _agg(frame[name], own) for name, own in wanted.items()}
    if all(isinstance(own, str) for own in wanted.values()):
        return tracer().call(pd.Series, found)
    return tracer().call(pd.concat, list(found.values()), axis=1)


@method("describe")
def _describe(table: Table) -> Table:
    if isinstance(table, DataFrame):
        if any(column.dtype.kind in "mM" for column in table.data):
            raise Untraceable("describe is traced for plain numbers")
        table = table.at_columns([i for i, column in enumerate(table.data) if column.dtype.kind in "iuf"])
    found = [summary(Whole(table.rows), column) for column in table.data]
    return table.changed([joined(list(own.values())) for own in found], Axis(pd.Index(found[0])))


def _label_of_extreme(series: Series, largest: bool) -> Any:
    rows = series.rows.where(series.column.present()).sorted_by([sort_key(series.column, not largest)])
    tracer().fault(build.negate(rows.occupied()))
    labels = series.rows.level()
    return labels.scalar(build.take(labels.node, build.gather(rows.permutation, 0)))


method("idxmax", of=[Series])(lambda series: _label_of_extreme(series, True))
method("idxmin", of=[Series])(lambda series: _label_of_extreme(series, False))


@method("cumsum")
def _cumsum(table: Table) -> Table:
    rows = table.rows.settled()

    def one(column: Column) -> Column:
        if column.labels is not None:
            raise Untraceable("running sums are traced for plain numbers")
        if is_narrow(column.dtype):
            raise Untraceable("running sums of narrow numbers are not traced")
        terms = filled(column.node, meet(rows.mask, column.present()), 0)
        sums = build.cumsum(build.take(terms, rows.permutation) if rows.order else terms)
        sums = build.take(sums, rows.rank) if rows.order else sums
        return or_missing(Column(sums, types=column.part_types), column.present(), rows.mask)

    return table.each(one)


def _delegated(name: str, plain: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """NumPy hands these functions to the table's own method, which skips NaN and keeps the labels."""
    table = args[0] if args else None
    if not isinstance(table, Table):
        return plain(*args, **options)
    elementwise = name in ("round", "clip")
    if name not in _DELEGATED or (not elementwise and (table.ndim == 2 or len(args) > 1)):
        raise Untraceable(f"NumPy's {name} of {table} is not traced")
    return getattr(table, name)(*args[1:], **({"ddof": 0} if name in ("var", "std") else {}) | options)


_DELEGATED = ("sum", "mean", "var", "std", "min", "max", "any", "all", "cumsum", "round", "clip")
_REFUSED = ("prod", "argmax", "argmin", "argsort", "take", "repeat", "squeeze", "transpose", "searchsorted")
for _name, _own in {
    **{x: x for x in _DELEGATED + _REFUSED},
    "amin": "min",
    "amax": "max",
    "around": "round",
}.items():
    RULES[getattr(np, _name)] = functools.partial(_delegated, _own, RULES[getattr(np, _name)])
