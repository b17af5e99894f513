"""Methods that work value by value. On a column with few values, pandas itself says what they give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused, is_finite
from privana.graph.node import Node
from privana.lifting.numpy.counting import tally
from privana.lifting.numpy.elementwise import rounded
from privana.lifting.numpy.registry import rule
from privana.lifting.pandas.alignment import aligned, filter_of, is_scalar, listed
from privana.lifting.pandas.arithmetic import cells, computed, operated
from privana.lifting.pandas.columns import Column, TooMany, chosen, joined, tabulated
from privana.lifting.pandas.indexes import Flat
from privana.lifting.pandas.tables import DataFrame, Series, Table, attribute, method, real_only, stand_in
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import Traced, is_traced
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.columns import is_plain
from privana.values.equality import is_number

_STRING_METHODS = """capitalize casefold center contains count endswith find fullmatch get isalnum isalpha
isdecimal isdigit islower isnumeric isspace istitle isupper len ljust lower lstrip match normalize pad
removeprefix removesuffix replace rfind rjust rstrip slice slice_replace startswith strip swapcase title
translate upper zfill __getitem__"""
_ACCESSORS = {
    "str": _STRING_METHODS.split(),
    "dt": [
        "ceil",
        "day_name",
        "floor",
        "month_name",
        "normalize",
        "round",
        "strftime",
        "to_period",
        "total_seconds",
    ],
    "cat": [
        "add_categories",
        "as_ordered",
        "as_unordered",
        "remove_categories",
        "rename_categories",
        "reorder_categories",
        "set_categories",
    ],
}


def by_values(series: Series, function: Callable[[Any], Any]) -> Series:
    """A function of a real Series that treats each value on its own."""
    return series.each(lambda column: tabulated(function, [column], series.rows.mask))


def _by_column(table: Table, argument: Any, function: Callable[[Column, Any], Column]) -> Table:
    """A method whose argument is one for all columns, or a dict of them."""
    if table.ndim == 1 or not isinstance(argument, dict):
        return table.each(lambda column: function(column, argument))
    pairs = zip(table.header.labels, table.data)
    return table.changed([function(x, argument[name]) if name in argument else x for name, x in pairs])


class Accessor(Traced):
    """``series.str``, ``series.dt`` or ``series.cat``."""

    def __init__(self, series: Series, name: str):
        self._series, self._name = series, name

    def __getattr__(self, name: str) -> Any:
        if name in _ACCESSORS[self._name]:
            return functools.partial(self._call, name)
        if name.startswith("_"):
            raise AttributeError(name)
        found = operator.attrgetter(f"{self._name}.{name}")
        real = found(self._series.column.coded()[0])
        if self._name == "cat" and name in ("categories", "ordered"):
            return real
        if not isinstance(real, pd.Series):
            raise Untraceable(f"{self._name}.{name} is not traced")
        result = by_values(self._series, found)
        return Series.of(result.rows, result.column) if name == "codes" else result

    def __getitem__(self, key: Any) -> Series:
        return self._call("__getitem__", key)

    def _call(self, name: str, *args: Any, **options: Any) -> Series:
        real_only(*args, *options.values())
        return by_values(self._series, lambda x: getattr(getattr(x, self._name), name)(*args, **options))


for _name in _ACCESSORS:
    attribute(_name, of=[Series])(functools.partial(Accessor, name=_name))


@method("astype")
def astype(table: Table, dtype: Any) -> Table:
    def convert(column: Column, wanted: Any) -> Column:
        target = pd.api.types.pandas_dtype(wanted)
        if column.labels is None and is_plain(target):
            if target.kind in "iu" and not is_finite(column.node):
                infinite = fused(build.negate(build.apply("isfinite", column.node)))
                tracer().fault(build.both(infinite, table.rows.mask or build.TRUE))
            return Column(fused(build.cast(column.node, target)))
        if isinstance(target, pd.CategoricalDtype) and target.categories is None and not column.categorical:
            raise Untraceable("the categories would depend on the data: give them in a CategoricalDtype")
        if column.dtype.kind in "mM" and pd.api.types.is_string_dtype(target):
            raise Untraceable("how times are written depends on the data: use dt.strftime")
        if column.types and not pd.api.types.is_numeric_dtype(target):
            raise Untraceable("it converts numbers that are integers in some draws and floats in others")
        return tabulated(lambda x: x.astype(wanted), [replace(column, types=None)], table.rows.mask)

    return _by_column(table, dtype, convert)


@method("round")
def _round(table: Table, decimals: Any = 0) -> Table:
    def one(column: Column, digits: int) -> Column:
        if column.labels is None and column.dtype != bool:
            return replace(column, node=fused(rounded(column.node, operator.index(digits))))
        numbers = pd.api.types.is_numeric_dtype(column.dtype)
        return tabulated(lambda x: x.round(digits), [column], table.rows.mask) if numbers else column

    return _by_column(table, decimals, one)


def _there(column: Column) -> Node:
    return column.present() or build.const(np.ones(column.node.shape, bool))


@method("notna", "notnull")
def _notna(table: Table) -> Table:
    return table.each(lambda column: Column(_there(column)))


@method("isna", "isnull")
def _isna(table: Table) -> Table:
    return table.each(lambda column: Column(fused(build.negate(_there(column)))))


def _is_nan(value: Any, wanted: bool) -> Numeric:
    test = build.apply("isnan", numeric(value).node)
    return Numeric(test if wanted else build.negate(test), native=True)


rule(pd.isna)(lambda value: _isna(value) if isinstance(value, Table) else _is_nan(value, True))
rule(pd.notna)(lambda value: _notna(value) if isinstance(value, Table) else _is_nan(value, False))


@method("fillna")
def fillna(table: Table, value: Any) -> Table:
    def one(column: Column, fill: Any) -> Column:
        if (there := column.present()) is None:
            return column
        if table.ndim == 2 and not is_scalar(value) and not isinstance(value, dict):
            raise Untraceable("a frame is filled from something other than a scalar or a dict")
        return chosen(
            there, column, aligned(fill, table.rows) if not _is_constant(fill) else fill, table.rows.mask
        )

    return _by_column(table, value, one)


def _is_constant(value: Any) -> bool:
    return is_scalar(value) and not is_traced(value)


def replaced(table: Table, keep: Any, other: Any, flipped: bool = False) -> Table:
    """``table.where(keep, other)``, or ``table.mask`` if ``flipped``."""
    keep, other = (stand_in(tracer().call(x, table) if callable(x) else x) for x in (keep, other))
    if isinstance(table, DataFrame) and getattr(keep, "ndim", 1) == 2:
        conditions = cells(keep, table)
    elif filter_of(keep, table.rows) is not None:
        conditions = [aligned(keep, table.rows)] * len(table.data)
    else:
        raise Untraceable("a condition is not an array of flags")
    if isinstance(table, DataFrame):
        if isinstance(other, Series):
            raise Untraceable("a frame takes replacements from a Series")
        others = cells(other, table)
    else:
        others = [other if _is_constant(other) else aligned(other, table.rows)]
    # Where a condition is missing, both where and mask replace.
    tests = [
        fused(build.both(build.negate(x.flags()), _there(x))) if flipped else x.flags() for x in conditions
    ]
    data = [
        chosen(test, column, np.nan if fill is None and column.labels is None else fill, table.rows.mask)
        for test, column, fill in zip(tests, table.data, others)
    ]
    return table.changed(data)


method("where")(lambda table, cond, other=np.nan: replaced(table, cond, other))
method("mask")(lambda table, cond, other=np.nan: replaced(table, cond, other, flipped=True))


@method("between", of=[Series])
def _between(series: Series, left: Any, right: Any, inclusive: str = "both") -> Table:
    above, below = {
        "both": (operator.ge, operator.le),
        "left": (operator.ge, operator.lt),
        "right": (operator.gt, operator.le),
        "neither": (operator.gt, operator.lt),
    }[inclusive]
    return operated(operator.and_, [operated(above, [series, left]), operated(below, [series, right])])


def membership(column: Column, values: Any, mask: Node | None) -> Column:
    """``column.isin(values)``."""
    if not is_traced(values):
        values = values if isinstance(values, pd.Series | pd.Index | np.ndarray) else list(values)
        return tabulated(lambda x: x.isin(values), [column], mask)
    values = values.series if isinstance(values, Flat) else values
    other, there = (values.column, values.rows.mask) if isinstance(values, Series) else listed(values)
    known, codes = joined([column, other]).coded()
    mine, theirs = (build.gather(codes, x) for x in np.split(np.arange(codes.size), [column.node.size]))
    return Column(build.take(build.truth(tally(theirs, len(known), there)), mine))


@method("isin")
def _isin(table: Table, values: Any) -> Table:
    if table.ndim == 2 and isinstance(stand_in(values), Table | dict):
        raise Untraceable("a frame is compared with a table or a dict")
    return table.each(lambda column: membership(column, values, table.rows.mask))


@method("replace")
def _replace(table: Table, *args: Any, **options: Any) -> Table:
    real_only(*args, *options.values())

    def one(name: Any, column: Column) -> Column:
        def real(x: Any) -> Any:
            return (
                (x if table.ndim == 1 else x.to_frame(name))
                .replace(*args, **options)
                .squeeze(table.ndim - 1 or None)
            )

        try:
            return tabulated(lambda x: pd.Series(real(x)), [column], table.rows.mask)
        except TooMany:
            old, new = args
        for value in old if isinstance(old, list) else [old]:
            if not (is_number(value) and is_number(new)):
                raise Untraceable("only numbers are replaced in a column with many values")
            other = computed(operator.ne, [column, value], table.rows).node
            column = chosen(other if value == value else _there(column), column, new, table.rows.mask)
        return column

    return table.changed(list(map(one, table.header.index, table.data)))
