"""One row of a frame whose columns are not all numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.lifting.pandas.columns import Column
from privana.lifting.pandas.tables import DataFrame
from privana.lifting.proxies.base import Entry, Traced
from privana.lifting.proxies.promotion import promoted
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.layouts import Value


class Row(Traced):
    def __init__(self, names: Any, values: Sequence[Any]):
        self._fields = dict(zip(names, values))

    @staticmethod
    def columns_of(frame: DataFrame) -> list[Column]:
        """The columns as a row holds them: numbers of several dtypes get a common one."""
        if not all(column.labels is None and column.dtype != bool for column in frame.data):
            return frame.data
        dtype = np.result_type(*(column.dtype for column in frame.data))
        types = promoted([column.code for column in frame.data], dtype)
        return [Column(fused(build.cast(column.node, dtype)), types=types) for column in frame.data]

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return Row(name, [self._fields[own] for own in name])
        return self._fields[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (name not in self._fields and not hasattr(pd.Series, name)):
            raise AttributeError(name)
        if hasattr(pd.Series, name):
            raise Untraceable(f"{name} of a row is not traced")
        return self[name]

    def tolist(self) -> Any:
        return tracer().born(list(self._fields.values()))

    def to_dict(self) -> Any:
        return tracer().born(dict(self._fields))

    def entries(self) -> Iterator[Entry]:
        return ((value, None) for value in self._fields.values())

    def length(self) -> int:
        return len(self._fields)

    def freeze(self) -> Value:
        raise Untraceable("a row of mixed types is no traced result: use its to_dict()")
