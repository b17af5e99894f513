"""Python values and layouts as JSON, so that a saved trace needs no pickle.

Decoding builds only the types listed here. It imports nothing that the data names and evaluates
nothing. An object of any other class comes back as a ``StandIn`` that has its attributes.
"""

from __future__ import annotations

import base64
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from privana.values import layouts, written
from privana.values.layouts import Layout, objects

_DEPTH = 40
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_KINDS: dict[str, type] = {**_COLLECTIONS, "ndarray": np.ndarray}
_LAYOUTS = {
    name: kind
    for name, kind in (vars(layouts) | vars(written)).items()
    if isinstance(kind, type) and issubclass(kind, Layout)
}


class StandIn:
    """The attributes of an object whose class is not stored. It equals the object that it stands for."""

    def __init__(self, kind: str, attributes: Mapping[str, Any]):
        self.__dict__.update(attributes, _kind=kind)

    def __eq__(self, other: object) -> bool:
        return bool(encode(self) == encode(other))

    def __hash__(self) -> int:
        return hash(repr(encode(self)))

    def __repr__(self) -> str:
        attributes = dict(vars(self))
        return f"{attributes.pop('_kind')}({', '.join(f'{k}={v!r}' for k, v in attributes.items())})"


def _named_tuple(name: str, fields: list[str]) -> type:
    members: dict[str, Any] = {field: property(operator.itemgetter(i)) for i, field in enumerate(fields)}
    return type(name, (tuple,), {**members, "_fields": tuple(fields), "_make": classmethod(tuple.__new__)})


def _member(kind: str, name: str, value: Any) -> Any:
    """An enum's own member, if this process has defined the enum, so that ``is`` works."""
    classes: list[Any] = [enum.Enum]
    for known in classes:
        classes += known.__subclasses__()
    for known in reversed(classes):
        if f"{known.__module__}.{known.__qualname__}" == kind and name in known.__members__:
            return known[name]
    return StandIn(kind, {"name": name, "value": value})


def _array(dtype: str, shape: list[int], data: str | list[Any]) -> Any:
    flat = np.frombuffer(base64.b64decode(data), dtype).copy() if isinstance(data, str) else objects(data)
    return flat.reshape(shape)


def _frame(index: Any, names: Any, columns: list[Any]) -> Any:
    frame = pd.DataFrame({i: pd.Series(column, dtype=column.dtype) for i, column in enumerate(columns)})
    return frame.reindex(range(len(index))).set_axis(index).set_axis(names, axis=1)


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{name: lambda items, kind=kind: kind(items) for name, kind in _COLLECTIONS.items() if kind is not list},
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": lambda pairs: collections.Counter(dict(pairs)),
    "bytes": base64.b64decode,
    "complex": complex,
    "range": range,
    "Fraction": fractions.Fraction,
    "Decimal": decimal.Decimal,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Timestamp": lambda text, zone: pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text),
    "Timedelta": pd.Timedelta,
    "Period": pd.Period,
    "Interval": pd.Interval,
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "array": _array,
    "scalar": lambda array: array[()],
    "dtype": np.dtype,
    "pandas dtype": pd.api.types.pandas_dtype,
    "CategoricalDtype": pd.CategoricalDtype,
    "pandas array": lambda values, dtype: pd.array(values, dtype),
    "RangeIndex": lambda span, name: pd.RangeIndex.from_range(span, name),
    "MultiIndex": lambda levels, names: pd.MultiIndex.from_arrays(levels, names=names),
    "Index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "Series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "DataFrame": _frame,
    "kind": _KINDS.__getitem__,
    "named kind": _named_tuple,
    "named tuple": lambda kind, items: kind._make(items),
    "member": _member,
    "layout": lambda name, fields: _LAYOUTS[name](**fields),
    "object": StandIn,
}


def encode(value: Any, depth: int = 0) -> Any:
    """What ``json.dumps`` takes. Anything but a list or a plain scalar becomes ``{tag: arguments}``."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth > _DEPTH:  # objects that refer to each other
        return {"object": [type(value).__name__, {"dict": [[]]}]}
    if type(value) is list:
        return [encode(item, depth + 1) for item in value]
    tag, *arguments = _numpy_parts(value) or _pandas_parts(value) or _python_parts(value)
    return {tag: encode(arguments, depth)}


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if isinstance(data, dict):
        ((tag, arguments),) = data.items()
        return _BUILDERS[tag](*decode(arguments))
    return data


def _numpy_parts(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        raw = value.dtype.kind in "biufcmMUS"
        data = base64.b64encode(value.tobytes()).decode() if raw else value.ravel().tolist()
        return "array", value.dtype.str, list(value.shape), data
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    return ("dtype", value.str) if isinstance(value, np.dtype) else ()


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _pandas_parts(value: Any) -> tuple[Any, ...]:
    match value:
        case pd.DataFrame():
            return "DataFrame", value.index, value.columns, [_values(column) for _, column in value.items()]
        case pd.Series():
            return "Series", _values(value), value.index, value.name
        case pd.RangeIndex():
            return "RangeIndex", range(value.start, value.stop, value.step), value.name
        case pd.MultiIndex():
            return "MultiIndex", [value.get_level_values(i) for i in range(value.nlevels)], list(value.names)
        case pd.Index():
            return "Index", _values(value), value.name
        case pd.api.extensions.ExtensionArray():
            return "pandas array", np.asarray(value, object), value.dtype
        case pd.CategoricalDtype():
            return "CategoricalDtype", value.categories, value.ordered
        case pd.api.extensions.ExtensionDtype():
            return "pandas dtype", str(value)
        case pd.Interval():
            return "Interval", value.left, value.right, value.closed
        case pd.Period():
            return "Period", str(value), value.freqstr
    return ("NA",) if value is pd.NA else ("NaT",) if value is pd.NaT else ()


def _python_parts(value: Any) -> tuple[Any, ...]:
    match value:
        case enum.Enum():
            return "member", f"{type(value).__module__}.{type(value).__qualname__}", value.name, value.value
        case Layout():
            fields = dataclasses.fields(value)  # type: ignore[arg-type]
            return (
                "layout",
                type(value).__name__,
                {field.name: getattr(value, field.name) for field in fields},
            )
        case type() if hasattr(value, "_fields"):
            return "named kind", value.__name__, list(value._fields)
        case type() if value in _KINDS.values():
            return "kind", value.__name__
        case tuple() if hasattr(value, "_fields"):
            return "named tuple", type(value), list(value)
        case tuple():
            return "tuple", list(value)
        case set() | frozenset():
            return "set" if isinstance(value, set) else "frozenset", sorted(value, key=repr)
        case Mapping():
            own = type(value) in (collections.Counter, collections.OrderedDict)
            return type(value).__name__ if own else "dict", [*map(list, value.items())]
        case bytes():
            return "bytes", base64.b64encode(value).decode()
        case complex():
            return "complex", value.real, value.imag
        case range():
            return "range", value.start, value.stop, value.step
        case fractions.Fraction():
            return "Fraction", value.numerator, value.denominator
        case decimal.Decimal():
            return "Decimal", str(value)
        case datetime.datetime():
            return "Timestamp", value.isoformat(), getattr(value.tzinfo, "key", None)
        case datetime.date() | datetime.time():
            return "date" if isinstance(value, datetime.date) else "time", value.isoformat()
        case datetime.timedelta():
            return "Timedelta", pd.Timedelta(value).value
        case list() | collections.deque():
            return "tuple", list(value)
    slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
    attributes = {name: getattr(value, name) for name in slots} | dict(getattr(value, "__dict__", {}))
    kind = attributes.pop("_kind") if isinstance(value, StandIn) else type(value).__name__
    return "object", kind, {} if callable(value) else attributes or {"text": repr(value)}
