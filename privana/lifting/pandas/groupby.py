"""The stand-in for what ``groupby`` returns."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.graph.node import Node
from privana.lifting.pandas.alignment import aligned, is_scalar
from privana.lifting.pandas.axes import MODERN, Axis
from privana.lifting.pandas.columns import Column, chosen, joined, moved, or_missing
from privana.lifting.pandas.dtypes import floats_if, inferred
from privana.lifting.pandas.functions import at_once, scalar_column
from privana.lifting.pandas.groups import Groups
from privana.lifting.pandas.masks import meet
from privana.lifting.pandas.reductions import numeric_columns
from privana.lifting.pandas.relabelling import reset_index
from privana.lifting.pandas.statistics import NAMES, statistic, summary
from privana.lifting.pandas.tables import DataFrame, Series, Table, as_list, method, real_only
from privana.lifting.proxies.base import Entry, Traced
from privana.lifting.proxies.containers import truth
from privana.lifting.proxies.promotion import varying
from privana.lifting.proxies.tracer import Untraceable, tracer

MAX_VISITED = 500
"""Groups for which the user's code is run one by one."""


class _Sized(Traced):
    """Any one group, for code that asks only how large it is."""

    def __init__(self, size: Any):
        self._size = size

    def length(self) -> Any:
        return self._size


@dataclass(frozen=True, eq=False, repr=False)
class GroupBy(Traced):
    _live: Table
    """The table that was grouped, which the code may go on to change."""
    _whole: Table
    _values: Table
    _chosen: Table
    _groups: Groups
    _as_index: bool
    _in_tuples: bool
    """Whether a single key was given in a list."""

    def _unchanged(self, table: Table) -> Table:
        """pandas reads the table when the groups are used, and keeps some of what it has read."""
        now, then = self._live, self._whole
        added = len(now.data) != len(then.data) and self._chosen is then
        if added or now.rows is not then.rows or any(a is not b for a, b in zip(now.data, then.data)):
            raise Untraceable("a table is changed between groupby and the use of its groups")
        return table

    @property
    def _table(self) -> Table:
        """The columns that are aggregated."""
        return self._unchanged(self._values)

    @property
    def _selected(self) -> Table:
        """The columns of one group. Unless some were selected, the keys are among them."""
        return self._unchanged(self._chosen)

    def __getitem__(self, key: Any) -> GroupBy:
        real_only(key)
        if self._whole.ndim == 1:
            raise Untraceable("it selects from the groups of a Series")
        return replace(self, _values=self._whole[key], _chosen=self._whole[key])

    def __getattr__(self, name: str) -> Any:
        if name in NAMES:
            return functools.partial(self._statistic, name)
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._whole.header.index and not hasattr(pd.api.typing.DataFrameGroupBy, name):
            return self[name]
        raise Untraceable(f"{name} of groups is not traced")

    def _result(self, table: Table) -> Table:
        return table if self._as_index else reset_index(table)

    def _aggregate(self, how: Any, series: Series, *args: Any, **options: Any) -> Column:
        if how is len or isinstance(how, str):
            return statistic("size" if how is len else how, self._groups, series.column, *args, **options)
        return self._scalars(how, series, *args, **options)

    def _scalars(self, function: Any, table: Table, *args: Any, **options: Any) -> Column:
        results = self._visit(function, table, *args, **options)
        return joined([scalar_column(x) for x in results], self._groups.axis.mask)

    def _members(self, slot: int) -> Node:
        return fused(build.apply("equal", self._groups.codes, slot))

    def _slots(self) -> range:
        """The slots of the groups, for code that goes through them in order."""
        groups = self._groups
        if groups.count > MAX_VISITED or not groups.all_seen or not groups.axis.in_slot_order:
            raise Untraceable(
                f"it visits groups that are unsorted, may be empty, or number over {MAX_VISITED}"
            )
        return range(groups.count)

    def _visit(self, function: Any, table: Table, *args: Any, **options: Any) -> list[Any]:
        state, results = tracer(), []
        before = state.mark()
        for slot in self._slots():
            with state.under(self._groups.axis.has(slot)):
                results.append(state.call(function, table.keep(self._members(slot)), *args, **options))
        if state.mark().events > before.events and len(self._table.data) > 1 and table.ndim == 1:
            raise Untraceable("noise is drawn for each group of several columns, in an order left open")
        return results

    def _statistic(self, how: Any, *args: Any, numeric_only: bool = False, **options: Any) -> Table:
        table, axis = self._table, self._groups.axis
        if isinstance(how, str) and how == "size":
            name = "size" if not self._as_index else table.header.index[0] if table.ndim == 1 else None
            return self._result(Series.of(axis, Column(self._groups.sizes), name))
        table = numeric_columns(table) if numeric_only and isinstance(table, DataFrame) else table
        data = [self._aggregate(how, Series.of(table.rows, x), *args, **options) for x in table.data]
        return self._result(table.changed(data, axis))

    def agg(self, func: Any = None, **named: Any) -> Table:
        table = self._table
        if func is not None and not isinstance(func, list | dict):
            return self._statistic(func, **named)
        if func is not None and named:
            raise Untraceable("agg is given both a list and options")
        wanted: list[tuple[Any, Series, Any]]
        if isinstance(table, Series):
            wanted = [
                (name, table, how) for name, how in (named or {how: how for how in as_list(func)}).items()
            ]
        elif named:
            specs = {
                x: (own.column, own.aggfunc) if hasattr(own, "aggfunc") else own for x, own in named.items()
            }
            wanted = [(name, self._source(column), how) for name, (column, how) in specs.items()]
        else:
            spec = func if isinstance(func, dict) else dict.fromkeys(table.fixed_header(), func)
            if any(isinstance(own, list) for own in spec.values()):
                wanted = [((x, how), self._source(x), how) for x, own in spec.items() for how in as_list(own)]
            else:
                wanted = [(name, self._source(name), how) for name, how in spec.items()]
        data = [self._aggregate(how, series) for _, series, how in wanted]
        real_only(*(part for name, _, _ in wanted for part in (name if isinstance(name, tuple) else [name])))
        return self._result(
            DataFrame(self._groups.axis, Axis(pd.Index([name for name, _, _ in wanted])), data)
        )

    aggregate = agg

    def _source(self, name: Any) -> Series:
        source = self._table if name in self._table.header.index else self._whole
        return source.series(source.slot(name))  # type: ignore[no-any-return]

    def apply(self, func: Any, *args: Any, **options: Any) -> Table:
        if not (MODERN or self._table.ndim == 1) or not self._as_index:
            raise Untraceable("this form of apply on groups is not traced")
        name = self._table.header.index[0] if self._table.ndim == 1 else None
        tracer().fault(build.negate(self._groups.axis.occupied()))
        return Series.of(self._groups.axis, self._scalars(func, self._table, *args, **options), name)

    def _spread(self, column: Column) -> Column:
        groups = self._groups
        return or_missing(moved([column], groups.spread)[0], groups.gaps, groups.rows.mask)

    def transform(self, func: Any, **options: Any) -> Table:
        table = self._table
        if isinstance(func, str) and func == "size":
            name = table.header.index[0] if table.ndim == 1 else None
            return Series.of(table.rows, self._spread(Column(self._groups.sizes)), name)
        if func is len or isinstance(func, str):
            return table.each(
                lambda x: self._spread(self._aggregate(func, Series.of(table.rows, x), **options))
            )
        if table.ndim == 2:
            raise Untraceable("a function transforms the groups of several columns")
        column = aligned(np.nan, table.rows)
        groups, codes = self._groups, list[Node]()
        for slot, result in enumerate(self._visit(func, table, **options)):
            members = self._members(slot)
            part = aligned(result, table.rows.where(members))
            column, codes = chosen(fused(build.negate(members)), column, part), [*codes, part.code]
        if column.labels is not None:
            return table.changed([column])
        types = (
            inferred(build.stack(codes), groups.axis.mask, column.dtype)
            if len(set(codes)) > 1
            else varying(codes[0], column.dtype)
        )
        if types and groups.gaps:
            types = floats_if(build.negate(groups.gaps), table.rows.mask, types.code)
        return table.changed([replace(column, types=types)])

    def filter(self, func: Any) -> Table:
        groups = self._groups
        table = self._selected
        before = tracer().mark()
        try:
            passed = at_once(
                lambda row: tracer().call(func, _Sized(row[0])), [Column(groups.sizes)], groups.axis
            )
        except (Untraceable, AttributeError, TypeError):
            tracer().undo(before)
            passed = None
        flags = passed.flags() if passed else build.stack([truth(x) for x in self._visit(func, table)])
        return table.keep(meet(groups.mask, groups.spread(flags)))

    def value_counts(self, normalize: bool = False) -> Table:
        series, groups = self._table, self._groups
        if not (MODERN and isinstance(series, Series) and groups.all_seen and groups.axis.in_slot_order):
            raise Untraceable("value_counts is traced for one column of sorted groups")
        if not groups.dropna:
            raise Untraceable("value_counts is traced for groups that drop missing keys")
        pairs = Groups(series.rows, [*groups.keys, series.column], [*groups.axis.labels.names, series.name])
        owners = build.const(groups.axis.index.get_indexer(pairs.axis.labels.droplevel(-1)))
        axis = pairs.in_order_of_arrival().sorted_by([owners, build.apply("negative", pairs.sizes)])
        if pairs.axis.tidy and not axis.open_order and len(groups.keys) == 1 and pairs.count <= MAX_VISITED:
            axis = replace(axis, tidy=True, firsts=(None, _order_of_values(pairs, axis)))
        totals = build.take(groups.tally(series.column.present()), owners)
        counts = Column(build.apply("divide", pairs.sizes, totals) if normalize else pairs.sizes)
        name = "proportion" if normalize else "count"
        return self._result(Series.of(axis, counts, name))

    def cumcount(self) -> Series:
        groups = self._groups
        return Series.of(groups.rows, or_missing(Column(groups.numbers()), groups.gaps, groups.rows.mask))

    def head(self, n: int = 5) -> Table:
        if n < 0:
            raise Untraceable("head of groups is traced for a positive number of rows")
        return self._selected.keep(meet(self._groups.mask, build.apply("less", self._groups.numbers(), n)))

    def describe(self) -> Table:
        if not isinstance(self._table, Series):
            raise Untraceable("describe is traced for one column of groups")
        found = summary(self._groups, self._table.column)
        return self._result(DataFrame(self._groups.axis, Axis(pd.Index(found)), list(found.values())))

    def entries(self) -> Iterator[Entry]:
        axis = self._groups.axis
        table = self._selected
        for slot, label in zip(self._slots(), axis.labels):
            yield ((label,) if self._in_tuples else label, table.keep(self._members(slot))), axis.has(slot)

    def length(self) -> Any:
        return self._groups.axis.length()

    @property
    def ngroups(self) -> Any:
        return self.length()

    def __repr__(self) -> str:
        return "the groups of a random table"


def _order_of_values(pairs: Groups, counted: Axis) -> Node:
    """The level of the values is sorted, unless each group has them in order already, by arrival too."""
    firsts, (owners, values) = counted.order[-1], pairs.axis.index.codes
    alike = build.both(build.const(values[:, None] == values), counted.flags)
    arrived = build.reduce("min", build.where(alike, firsts, pairs.rows.size))
    ranks = build.stack([counted.rank, pairs.axis.sorted_by([build.const(owners, int), arrived]).rank])
    displaced = build.both(build.apply("not_equal", ranks, pairs.axis.rank), counted.flags)
    return build.where(build.overall("any", displaced), 0, firsts)


def grouped(table: Table, by: Any, level: Any = None, **options: bool) -> tuple[Groups, list[Any]]:
    """The groups that keys make, and the names of the columns that serve as keys."""
    rows, keys, names, used = table.rows, [], [], []
    for key in [] if by is None else by if isinstance(by, list) else [by]:
        if callable(key) or isinstance(key, dict | pd.Grouper):
            raise Untraceable("it groups by a function, a dict or a Grouper")
        if not is_scalar(key):
            keys.append(aligned(key, rows))
            names.append(getattr(key, "name", None))
            own = table.header.index.get_indexer_for([names[-1]])[0] if table.ndim == 2 else -1
            used += (
                [names[-1]] if isinstance(key, Series) and own >= 0 and table.data[own] is key.column else []
            )
            continue
        real_only(key)
        names.append(key)
        if isinstance(table, DataFrame) and key in table.header.index:
            keys.append(table.data[table.slot(key)])
            used.append(key)
        elif key in rows.labels.names:
            keys.append(rows.level(key))
        else:
            raise Untraceable(f"it groups by {key!r}, which is no column")
    for own in [] if level is None else as_list(level):
        keys.append(rows.level(own))
        names.append(rows.labels.get_level_values(own).name)
    return Groups(rows, keys, names, **options), used


@method("groupby")
def _groupby(
    table: Table,
    by: Any = None,
    *,
    level: Any = None,
    as_index: bool = True,
    sort: bool = True,
    observed: bool = MODERN,
    dropna: bool = True,
    group_keys: bool = True,
) -> GroupBy:
    groups, used = grouped(table, by, level, dropna=dropna, observed=observed, sort=sort)
    whole = values = table.changed()
    if isinstance(whole, DataFrame):
        values = whole.at_columns([i for i, name in enumerate(whole.fixed_header()) if name not in used])
    return GroupBy(table, whole, values, whole, groups, as_index, isinstance(by, list) and len(by) == 1)
