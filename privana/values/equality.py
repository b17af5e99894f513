"""When two Python values are the same release.

Lists, tuples and arrays are compared element by element, dicts and sets without regard to order,
pandas objects with their labels, and floats up to rounding. Missing equals missing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import sys
from collections.abc import Hashable, Iterator, Mapping, MappingView
from fractions import Fraction
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph.kernels import snap

MISSING = ("privana", "missing")


def is_number(value: Any) -> bool:
    return isinstance(value, bool | int | float | np.bool_ | np.integer | np.floating) and (
        not isinstance(value, np.timedelta64)
    )


def is_pandas(value: Any, *names: str) -> bool:
    """Whether the value is one of the named pandas classes, without importing pandas to ask."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, name) for name in names))


def is_missing(value: Any) -> bool:
    """NaN, ``pd.NA`` or ``NaT``. ``None`` is a value of its own."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def hashes_by_value(value: Any) -> bool:
    method: object = type(value).__hash__
    return method is not None and method is not object.__hash__


def label_key(label: Hashable) -> Hashable:
    """The label itself, but one key for every spelling of missing."""
    return MISSING if is_missing(label) else label


def read_out(value: Any) -> Any:
    """A release that is an iterator, or a view of a dict, as the list of its items."""
    lazy = isinstance(value, Iterator | MappingView) and not isinstance(value, io.IOBase)
    return list(value) if lazy else value


def key(value: Any) -> Hashable:
    """A hashable stand-in that is equal exactly when the values are the same."""
    return _walk(value, None)


def dissect(value: Any) -> tuple[Hashable, list[float]]:
    """The value's key with its numbers taken out, and those numbers in a fixed order."""
    found: list[float] = []
    return _walk(value, found), found


def _walk(value: Any, found: list[float] | None) -> Hashable:
    if value is None or isinstance(value, str | bytes):
        return value
    if is_missing(value):
        return MISSING
    if is_number(value) or isinstance(value, Fraction):
        if found is not None and not (isinstance(value, int | np.integer) and abs(int(value)) > 2**53):
            found.append(float(value))
            return float
        return (
            int(value)
            if isinstance(value, int | np.integer | np.bool_)
            else snap(np.array(float(value))).item()
        )
    if isinstance(value, np.ndarray):
        if found is None and value.ndim == 1 and value.dtype.kind in "biufU":
            items = snap(value).tolist()
            return tuple(item if item == item else MISSING for item in items)
        return _walk(value.tolist(), found)
    if isinstance(value, list | tuple | range):
        return tuple(_walk(item, found) for item in value)
    if isinstance(value, Mapping):
        pairs = sorted(((key(name), item) for name, item in value.items()), key=lambda pair: _order(pair[0]))
        return dict, tuple((name, _walk(item, found)) for name, item in pairs)
    if isinstance(value, set | frozenset):
        return frozenset(map(key, value))
    if is_pandas(value, "Series"):
        return "Series", key(value.index), _walk(value.to_numpy(), found)
    if is_pandas(value, "DataFrame"):
        columns = tuple(_walk(column.to_numpy(), found) for _, column in value.items())
        return "DataFrame", key(value.index), key(value.columns), columns
    if is_pandas(value, "Index", "Categorical") or hasattr(value, "__array__") and not np.isscalar(value):
        return _walk(np.asarray(value), found)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, _walk(fields, found)
    if not hashes_by_value(value) and not callable(value):
        # Its identity would make every release look new. What an attacker sees is its state.
        return type(value).__name__, _walk(_state(value), found)
    return value  # type: ignore[no-any-return]


def _state(value: Any) -> Any:
    if hasattr(value, "__iter__") and hasattr(value, "__len__"):
        return list(value)
    if not isinstance(value, Iterator) or isinstance(value, io.IOBase):
        with contextlib.suppress(TypeError):
            parts = value.__reduce_ex__(2)[1:3]  # all that a copy would be made from
            return [part for part in parts if (part if isinstance(part, dict) else part is not None)]
    raise SpecificationError(
        f"A result holds a {type(value).__name__}, whose contents cannot be compared. "
        "Return its contents, such as a list."
    )


def _order(name: Hashable) -> tuple[int, Any]:
    if isinstance(name, int | float):
        return 0, name
    return 1, str(tuple(map(_order, name)) if isinstance(name, tuple) else name)
