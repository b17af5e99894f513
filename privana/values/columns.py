"""A real pandas column as its distinct values and a code for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.zeros import is_negative_zero
from privana.graph.node import Array, Node
from privana.values.layouts import Labelled, Tensor, objects
from privana.values.unify import number_labels, recode


def is_plain(dtype: Any) -> bool:
    """Whether a column of this dtype is held as numbers. Every other column is held as labels."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


@dataclass(frozen=True, eq=False)
class Coded:
    values: Any
    """The distinct values, a missing one included: an array of numbers, or a tuple of labels."""
    dtype: Any

    @staticmethod
    def of(column: Any) -> tuple[Coded, Array]:
        """The values of a Series in order of appearance, and its codes. They must be hashable."""
        if column.dtype == object:  # factorize would turn None into NaN
            labels, positions = number_labels(column.tolist())
            return Coded(labels, column.dtype), np.array(positions, np.int64)
        if is_plain(column.dtype) and column.dtype.kind == "f" and is_negative_zero(column.to_numpy()).any():
            labels, positions = number_labels(column.tolist())  # factorize would merge the two zeros
            return Coded(np.array(labels, column.dtype), column.dtype), np.array(positions, np.int64)
        codes, distinct = column.array.factorize(use_na_sentinel=False)
        values = np.asarray(distinct, column.dtype) if is_plain(column.dtype) else tuple(distinct.tolist())
        return Coded(values, column.dtype), codes.astype(np.int64)

    def series(self) -> Any:
        import pandas as pd

        if is_plain(self.dtype):
            return pd.Series(self.values)
        return pd.Series(objects(self.values), dtype=object).astype(self.dtype)

    def layout(self, rows: int) -> Tensor | Labelled:
        return Tensor((rows,), self.dtype) if is_plain(self.dtype) else Labelled((rows,), self.values)

    def leaf(self, position: Node, codes: Array | None = None) -> Node:
        """The leaf of the values at ``codes[position]``, or at ``position`` itself."""
        codes = np.arange(len(self.values)) if codes is None else codes
        if is_plain(self.dtype):
            return build.lookup(self.values[codes], position)
        return recode(position, codes.tolist())
