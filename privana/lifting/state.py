"""What the user's code may change outside itself. Each draw must start from the same state."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.lifting.reach import cells, reach

_LARGEST_ARRAY = 1_000_000
_UNSET = object()

Undo = Callable[[], bool]
"""Puts one object back, and says whether it had changed."""


class State:
    """The containers, attributes, variables and cached noise that some code can reach, as they are now."""

    def __init__(self, function: Any):
        found = reach(function, own_only=True)
        self._undos = [undo for item in found.objects if (undo := _undo_of(item))]
        self._undos += [_variable(*place) for place in found.assigned]

    def restore(self) -> bool:
        """Put all back, and say whether anything had changed."""
        return sum(undo() for undo in self._undos) > 0


def _undo_of(item: Any) -> Undo | None:
    if isinstance(item, list | dict | set | collections.deque):
        return _container(item)
    if isinstance(item, np.ndarray):
        return _array(item) if item.flags.writeable and item.size <= _LARGEST_ARRAY else None
    if hasattr(type(item), "cache_clear") and (
        (found := reach(item.__wrapped__)).generators or found.samples
    ):
        item.cache_clear()
        return functools.partial(_clear, item)
    return None


def _container(item: Any) -> Undo:
    def contents() -> list[Any]:
        return [*item, *item.values()] if isinstance(item, dict) else list(item)

    saved = contents()

    def undo() -> bool:
        now = contents()
        if len(now) == len(saved) and all(map(operator.is_, now, saved)):
            return False
        item.clear()
        if isinstance(item, dict):
            item.update(dict(zip(saved, saved[len(saved) // 2 :])))
        else:
            (item.update if isinstance(item, set) else item.extend)(saved)
        return True

    return undo


def _array(item: Any) -> Undo:
    saved = item.copy()

    def undo() -> bool:
        if changed := item.tobytes() != saved.tobytes():
            item[...] = saved
        return bool(changed)

    return undo


def _variable(function: types.FunctionType, name: str) -> Undo:
    """A global, or a variable of an enclosing function."""
    cell = dict(zip(function.__code__.co_freevars, function.__closure__ or ())).get(name)

    def value() -> Any:
        return (function.__globals__ if cell is None else cells(function)).get(name, _UNSET)

    saved = value()

    def undo() -> bool:
        if value() is saved or saved is _UNSET:
            return False
        if cell is None:
            function.__globals__[name] = saved
        else:
            cell.cell_contents = saved
        return True

    return undo


def _clear(cached: Any) -> bool:
    used = cached.cache_info().currsize > 0
    cached.cache_clear()
    return bool(used)
