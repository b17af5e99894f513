"""The index of a table whose labels are random."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from privana.lifting.frames.axes import Axis
from privana.lifting.frames.tables import DataFrame, Series, attribute
from privana.lifting.traced.base import Entry, Traced
from privana.lifting.traced.tracer import Untraceable, tracer


class Index(Traced):
    priority = 4
    ndim = 1

    def __init__(self, axis: Axis, level: Any = None):
        self.axis = axis
        self.series = Series.of(axis, axis.level(level))

    def __getattr__(self, name: str) -> Any:
        if name in ("tolist", "to_list", "values", "size", "shape", "empty", "min", "max", "nunique"):
            return getattr(self.series, name)
        if name in ("name", "names", "nlevels"):
            return getattr(self.axis.index, name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise Untraceable(f"{name} of {self} is not traced")

    def get_level_values(self, level: Any) -> Index:
        return Index(self.axis, level)

    def isin(self, values: Any) -> Any:
        return self.series.isin(values).to_numpy()

    def to_numpy(self) -> Any:
        return self.series.to_numpy()

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if function not in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
            raise Untraceable(f"{function.__name__} of {self} is not traced")
        return self.series.operate(function, [self.series if x is self else x for x in operands]).to_numpy()

    def entries(self) -> Iterable[Entry]:
        return self.series.entries()

    def length(self) -> Any:
        return self.axis.length()

    def __getitem__(self, key: Any) -> Any:
        found = self.series.iloc[key]
        return Index(found.rows) if isinstance(found, Series) else found

    def __contains__(self, label: Any) -> Any:
        return tracer().call(operator.contains, self.series, label)

    def __repr__(self) -> str:
        return "a random index"


def index_of(axis: Axis) -> Any:
    if not axis.fixed:
        return Index(axis)
    tracer().lock(axis.index, "it changes an index in place")
    return axis.index


attribute("index")(lambda table: index_of(table.rows))
attribute("columns", of=[DataFrame])(lambda frame: index_of(frame.header))
