"""pandas' flat arrays: the index of a table whose labels are random, and a ``Categorical``."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.tables import DataFrame, Series, attribute
from privana.lifting.proxies.base import Entry, Traced
from privana.lifting.proxies.tracer import Untraceable, tracer

_AS_SERIES = ("name", "tolist", "to_list", "size", "shape", "min", "max")
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


class Flat(Traced):
    """The values of a Series, which meet others by position and not by label."""

    priority, ndim = 4, 1

    def __init__(self, series: Series):
        self.series = series

    def __getattr__(self, name: str) -> Any:
        if name in _AS_SERIES:
            return getattr(self.series, name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise Untraceable(f"{name} of {self} is not traced")

    def isin(self, values: Any) -> Any:
        return self.series.isin(values).to_numpy()

    def to_numpy(self) -> Any:
        return self.series.to_numpy()

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if function not in _COMPARISONS:
            raise Untraceable(f"{function.__name__} of {self} is not traced")
        return self.series.operate(function, [self.series if x is self else x for x in operands]).to_numpy()

    def entries(self) -> Iterable[Entry]:
        return self.series.entries()

    def length(self) -> Any:
        return self.series.length()

    def __getitem__(self, key: Any) -> Any:
        found = self.series.iloc[key]
        return type(self)(found) if isinstance(found, Series) else found


class Index(Flat):
    @staticmethod
    def of(axis: Axis) -> Any:
        if not axis.fixed:
            return Index(Series.of(axis, axis.level()))
        tracer().lock(axis.index, "it changes an index in place")
        return axis.index

    @property
    def axis(self) -> Axis:
        return self.series.rows

    def __getattr__(self, name: str) -> Any:
        if name in ("name", "names", "nlevels"):
            return getattr(self.axis.index, name)
        return getattr(self.series, name) if name in ("values", "empty") else super().__getattr__(name)

    def get_level_values(self, level: Any) -> Flat:
        return Flat(
            Series.of(self.axis, self.axis.level(level), self.axis.index.get_level_values(level).name)
        )

    def __contains__(self, label: Any) -> Any:
        return tracer().call(operator.contains, self.series, label)

    def __repr__(self) -> str:
        return "a random index"


class Categorical(Flat):
    def __getattr__(self, name: str) -> Any:
        if name == "codes":
            return self.series.cat.codes.to_numpy()
        return self.series.column.dtype.categories if name == "categories" else super().__getattr__(name)

    def value_counts(self) -> Any:
        return self.series.value_counts(sort=False)

    def astype(self, dtype: Any) -> Any:
        if dtype is not str or self.series.column.present() is not None:
            raise Untraceable("categories are converted, and some may be missing")
        return self.series.astype(str).to_numpy()

    def __repr__(self) -> str:
        return "a random Categorical"


attribute("index")(lambda table: Index.of(table.rows))
attribute("columns", of=[DataFrame])(lambda frame: Index.of(frame.header))
