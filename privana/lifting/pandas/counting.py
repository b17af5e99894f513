"""Counts of values, and rows that repeat."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.lifting.numpy.registry import rule
from privana.lifting.pandas.axes import MODERN, Axis
from privana.lifting.pandas.columns import Column
from privana.lifting.pandas.elementwise import astype
from privana.lifting.pandas.groupby import grouped
from privana.lifting.pandas.groups import Groups
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, attribute, method
from privana.lifting.proxies.tracer import Untraceable, tracer


def _keys(table: Table, subset: Any = None) -> list[Column]:
    keys = table.data
    if isinstance(table, DataFrame):
        keys = [keys[table.slot(x)] for x in as_list(table.fixed_header() if subset is None else subset)]
    if any(key.labels is not None and key.labels.series().isna().sum() > 1 for key in keys):
        raise Untraceable(
            "a column has several kinds of missing value, which pandas only at times tells apart"
        )
    return keys


def _counts(groups: Groups, axis: Axis, normalize: bool, sort: bool, ascending: bool) -> Series:
    counts = groups.sizes
    if sort:
        axis = axis.sorted_by([counts if ascending else build.apply("negative", counts)])
        axis = axis if MODERN else replace(axis, open_order=True)
    if normalize:
        total = build.const(groups.rows.size) if groups.mask is None else build.reduce("sum", groups.mask)
        return Series.of(axis, Column(build.apply("divide", counts, total)), "proportion")
    return Series.of(axis, Column(counts), "count")


@method("value_counts", of=[Series])
def _value_counts(
    series: Series,
    normalize: bool = False,
    sort: bool = True,
    ascending: bool = False,
    *,
    dropna: bool = True,
) -> Series:
    column = series.column if dropna else _keys(series)[0]
    groups = Groups(
        series.rows, [column], [series.name], dropna=dropna, observed=False, sort=column.categorical
    )
    missing_last = not dropna and getattr(column.dtype, "na_value", None) is pd.NA
    axis = replace(groups.axis, open_order=True) if missing_last else groups.axis
    return _counts(groups, axis, normalize, sort, ascending)


@method("value_counts", of=[DataFrame])
def _row_counts(
    frame: DataFrame,
    subset: Any = None,
    normalize: bool = False,
    sort: bool = True,
    ascending: bool = False,
    dropna: bool = True,
) -> Series:
    names = as_list(frame.fixed_header() if subset is None else subset)
    groups, _ = grouped(frame, names, dropna=dropna, observed=False, sort=not MODERN)
    axis = groups.axis
    if len(names) == 1 and (subset is None or pd.api.types.is_list_like(subset)):
        axis = replace(axis, index=pd.MultiIndex.from_arrays([axis.index]))
    counts = _counts(groups, axis, normalize, sort, ascending)
    if MODERN and groups.all_seen and dropna and groups.gaps is None and not axis.open_order:
        return counts.changed(rows=replace(counts.rows, tidy=True, firsts=axis.order[:1] * len(names)))
    return counts


@method("mode", of=[Series])
def _mode(series: Series) -> Table:
    groups = Groups(series.rows, series.data)
    commonest = build.apply("equal", groups.sizes, build.reduce("max", groups.sizes))
    return Series.of(groups.axis, groups.axis.level(), series.name).keep(commonest).renumbered()


@rule(pd.get_dummies)
def _get_dummies(data: Any, *, dtype: Any = bool) -> Table:
    if not isinstance(data, Series):
        raise Untraceable("get_dummies is traced for a Series")
    groups = Groups(data.rows, data.data, observed=False)
    tracer().step(groups.count)
    flags = [Column(fused(build.apply("equal", groups.codes, slot))) for slot in range(groups.count)]
    return astype(DataFrame(data.rows, groups.axis, flags), dtype)


@method("unique", of=[Series])
def _unique(series: Series) -> Any:
    axis = Groups(series.rows, _keys(series), dropna=False, sort=False).axis
    if axis.numbering is not None:
        return _drop_duplicates(series).to_numpy()
    return Series.of(axis, axis.level()).to_numpy()


@method("duplicated")
def _duplicated(table: Table, *subset: Any, keep: Any = "first", **named: Any) -> Series:
    if table.ndim == 1 and subset:
        (keep,), subset = subset, ()
    groups = Groups(table.rows, _keys(table, *subset, **named), dropna=False, labelled=False)
    if keep is False:
        repeated = build.apply("greater", groups.spread(groups.sizes), 1)
    else:
        repeated = build.negate(groups.is_end({"first": "min", "last": "max"}[keep]))
    return Series.of(table.rows, Column(repeated), table.header.index[0] if table.ndim == 1 else None)


@method("drop_duplicates")
def _drop_duplicates(table: Table, *subset: Any, ignore_index: bool = False, **options: Any) -> Any:
    repeated = _duplicated(table, *subset, **options).column.node
    return table.keep(fused(build.negate(repeated))).renumbered(ignore_index)


@attribute("is_unique", of=[Series])
def _is_unique(series: Series) -> Any:
    return Groups(series.rows, _keys(series), dropna=False, labelled=False).axis.length() == series.length()
