"""Declared output types. They are optional, and checked against what the function really returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.values.equality import is_number, is_pandas


@dataclass(frozen=True, repr=False)
class OutputType:
    name: str
    item: OutputType | None = None

    def admits(self, value: Any) -> bool:
        if self.item is None:
            return is_number(value) and (self.name == "Float" or float(value).is_integer())
        if is_pandas(value, "Series", "DataFrame"):
            value = value.to_numpy()
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
            return self.item == Float or (self.item == Int and bool((value == np.round(value)).all()))
        listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
        return listed and all(map(self.item.admits, value))

    def __repr__(self) -> str:
        return self.name


Int = OutputType("Int")
"""A whole number."""
Float = OutputType("Float")
"""Any real number."""


def checked_type(value: Any) -> OutputType:
    if not isinstance(value, OutputType):
        raise SpecificationError(f"An output type is Int, Float, List(...) or Matrix(...); got {value!r}.")
    return value


def List(item: OutputType) -> OutputType:
    """A list, tuple or vector of ``item``."""
    return OutputType(f"List({item})", checked_type(item))


def Matrix(item: OutputType) -> OutputType:
    """A list of lists, or a 2-D array, of ``item``."""
    return OutputType(f"Matrix({item})", List(item))
