"""When two Python values are the same release: when they would be written alike.

Lists, tuples and arrays are compared element by element, pandas objects with their labels, and floats up
to rounding. Missing equals missing. Unless ``written`` is false, the order of a dict's keys counts, as do
the name of a Series, the type of a number and the sign of a zero.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import math
import sys
from collections.abc import Hashable, Iterator, Mapping, MappingView
from decimal import Decimal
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


def spelling(number: Any) -> str:
    """What tells a number from those that equal it."""
    if isinstance(number, float | np.floating):
        return "-0.0" if number == 0 and math.copysign(1, number) < 0 else "float"
    return "bool" if isinstance(number, bool | np.bool_) else "int"


def key(value: Any, written: bool = True) -> Hashable:
    """A hashable stand-in that is equal exactly when the values are the same."""
    return _walk(value, None, written)


def equal_key(value: Any) -> Hashable:
    """The same, for values that are compared by ``==``, such as those of a secret."""
    return _walk(value, None, False)


def dissect(value: Any, written: bool = True) -> tuple[Hashable, list[float]]:
    """The value's key with its numbers taken out, and those numbers in a fixed order."""
    found: list[float] = []
    return _walk(value, found, written), found


def _number(value: Any, snapped: Any, written: bool) -> Hashable:
    return (spelling(value), snapped) if written and not isinstance(value, Fraction) else snapped


def _walk(value: Any, found: list[float] | None, written: bool) -> Hashable:
    if value is None or isinstance(value, str | bytes):
        return value
    if is_missing(value):
        return MISSING
    if is_number(value) or isinstance(value, Fraction):
        if found is not None and not (isinstance(value, int | np.integer) and abs(int(value)) > 2**53):
            found.append(float(value))
            return _number(value, float, written)
        whole = isinstance(value, int | np.integer | np.bool_)
        return _number(value, int(value) if whole else snap(np.array(float(value))).item(), written)
    walk = functools.partial(_walk, found=found, written=written)
    if isinstance(value, np.ndarray):
        if found is None and value.ndim == 1 and value.dtype.kind in "biuf":
            pairs = zip(value.tolist(), snap(value).tolist())
            return tuple(_number(x, snapped, written) if x == x else MISSING for x, snapped in pairs)
        return walk(value.tolist())
    if isinstance(value, list | tuple | range):
        return tuple(map(walk, value))
    if isinstance(value, Mapping):
        items = [(key(name, written), item) for name, item in value.items()]
        items = items if written else sorted(items, key=lambda pair: _order(pair[0]))
        return dict, tuple((name, walk(item)) for name, item in items)
    if isinstance(value, set | frozenset):
        return frozenset(key(item, written) for item in value)
    if is_pandas(value, "Series"):
        return "Series", written and key(value.name), key(value.index, written), walk(cells_of(value))
    if is_pandas(value, "DataFrame"):
        columns = tuple(walk(cells_of(column)) for _, column in value.items())
        return "DataFrame", key(value.index, written), key(value.columns, written), columns
    if is_pandas(value, "Index", "Categorical"):
        return walk(cells_of(value))
    if hasattr(value, "__array__") and not np.isscalar(value) and not isinstance(value, type):
        return walk(np.asarray(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, walk(fields)
    if not hashes_by_value(value) and not callable(value):
        # Its identity would make every release look new. What an attacker sees is its state.
        return type(value).__name__, walk(_state(value))
    return (value, str(value)) if written and isinstance(value, Decimal | complex) else value


def cells_of(column: Any) -> np.ndarray[Any, Any]:
    """The values of a Series or an Index. Whole numbers with gaps stay whole, as they are written."""
    return np.asarray(column.values) if isinstance(column.dtype, np.dtype) else np.asarray(column, object)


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
