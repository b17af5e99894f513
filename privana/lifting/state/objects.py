"""The kinds of object that hold state, and what each one holds."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import io
import sys
import threading
import types
from typing import Any

import numpy as np

from privana.values.equality import is_pandas

ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), range, np.float64, np.int64, np.str_})
CONTAINERS = (list, dict, set, collections.deque, bytearray, array.array)
BUFFERS = (io.StringIO, io.BytesIO)
LRU_CACHE: Any = type(functools.cache(len))


def is_table(item: Any) -> bool:
    return is_pandas(item, "Series", "DataFrame")


def is_distribution(item: Any) -> bool:
    """Whether this is a distribution of SciPy's, frozen or not. Its only state is its generator."""
    return (
        "scipy.stats" in sys.modules
        and type(item).__module__.startswith("scipy.stats")
        and (hasattr(type(item), "rvs"))
    )


def slots_of(kind: type) -> list[Any]:
    return [
        slot
        for base in kind.__mro__
        if vars(base).get("__slots__")
        for slot in vars(base).values()
        if isinstance(slot, types.MemberDescriptorType)
    ]


def slot_values(item: Any) -> dict[str, Any]:
    """The slots that are filled, by name."""
    values = {}
    for slot in slots_of(type(item)):
        with contextlib.suppress(AttributeError):
            values[slot.__name__] = slot.__get__(item)
    return values


def namespace_of(item: Any) -> dict[str, Any]:
    """An object's own ``__dict__``, or an empty one."""
    try:
        found = vars(item) if isinstance(item, threading.local) else object.__getattribute__(item, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def contents_of(item: Any) -> list[Any]:
    """The items of a container. For a dict, its keys and then its values."""
    if isinstance(item, collections.OrderedDict):
        return [*collections.OrderedDict.keys(item), *collections.OrderedDict.values(item)]
    if isinstance(item, dict):
        return [*dict.keys(item), *dict.values(item)]
    return list(builtin_base(type(item)).__iter__(item))


def refill(item: Any, contents: list[Any]) -> None:
    """Give a container these contents, past any methods of a subclass, which may count or refuse."""
    base = builtin_base(type(item))
    if isinstance(item, bytearray | array.array):  # not emptied first, which a view of it would forbid
        base.__setitem__(item, slice(None), base(*getattr(item, "typecode", ""), contents))
        return
    base.clear(item)
    if isinstance(item, dict):
        for key, value in zip(contents, contents[len(contents) // 2 :]):
            base.__setitem__(item, key, value)
    else:
        (base.update if base is set else base.extend)(item, contents)


def builtin_base(kind: type) -> Any:
    """The nearest base class that is written in C, which decides what an instance holds."""
    immutable_type = 1 << 8  # a flag that no class statement sets
    return next(base for base in kind.__mro__ if base.__flags__ & immutable_type)


def importer_of(space: dict[str, Any]) -> Any:
    """The ``__import__`` of the functions that have these globals."""
    own = space.get("__builtins__")
    return own.get("__import__", __import__) if isinstance(own, dict) else __import__


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def cell_value(cell: types.CellType) -> list[Any]:
    """The value in a list, which is empty if the variable is not assigned yet."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def free_variables(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function takes from the functions around it."""
    return {name: value for name, cell in cells_of(function).items() for value in cell_value(cell)}
