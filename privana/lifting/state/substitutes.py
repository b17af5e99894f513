"""Stand-ins for caches, iterators and imports, whose state Python hides, and so could not be reset."""

from __future__ import annotations

import copy
import functools
import gc
import types
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any


class Refusal(BaseException):
    """A call is about to change what cannot be copied. It is no ``Exception``, so user code lets it pass."""


def entries_of(cached: Any) -> dict[Hashable, Any]:
    """What a ``functools.lru_cache`` holds. Only the garbage collector is shown it."""
    held = gc.get_referents(cached)
    table = [item for item in held if type(item) is dict and item is not vars(cached)][-1]
    if cached.cache_parameters()["maxsize"] is None:
        return dict(table)
    after = {id(key): value for key, value in reversed(list(zip(held[1::3], held[2::3])))}
    return {key: after[id(key)] for key in table}


class Cache:
    """A cache of a function's results. ``entries`` are state, which is reset. ``kept`` are there to stay."""

    def __init__(self, typed: bool, noisy: bool):
        self.entries: dict[Hashable, Any] = {}
        self.kept: dict[Hashable, Any] = {}
        self.typed, self.noisy = typed, noisy
        self.keeps: Callable[[Any, Any], bool] | None = None
        """Given the arguments and a new result, whether it may stay."""
        self.__wrapped__: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key: Any = (*args, Cache, *kwargs.items()) if kwargs else args
        if self.typed:
            key += tuple(map(type, (*args, *kwargs.values())))
        elif len(key) == 1 and type(key[0]) in (int, str):
            key = key[0]
        for table in (self.entries, self.kept):
            if key in table:
                return table[key]
        value = self.__wrapped__(*args, **kwargs)
        (self.kept if self.keeps and self.keeps(key, value) else self.entries)[key] = value
        return value

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"keeps": None}

    def cache_clear(self) -> None:
        self.entries.clear()

    def cache_info(self) -> Any:
        return functools.cache(len).cache_info()._replace(currsize=len(self.entries) + len(self.kept))


class Importer:
    """An ``__import__`` that gives the copies of modules. ``copies`` are by the id of the original."""

    def __init__(self, copies: dict[int, Any]):
        self.copies = copies

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = __import__(*args, **kwargs)
        return self.copies.get(id(module), module)


class Rewindable:
    """Reads a copy of an iterator, and keeps the items, so that ``position`` is all its state."""

    def __init__(self, original: Iterator[Any]):
        self.position = 0
        self._name = getattr(original, "__name__", type(original).__name__)
        self._items: list[Any] = []
        self._source: Iterator[Any] | None = None
        kind = type(original).__name__
        if kind in ("count", "cycle", "repeat") or kind.endswith("iterator") and kind != "callable_iterator":
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._source = copy.deepcopy(original)
            except TypeError:  # such as a cycle over a generator
                return

    def __iter__(self) -> Rewindable:
        return self

    def __next__(self) -> Any:
        if self._source is None:
            raise Refusal(f"it takes items from the iterator {self._name}, which cannot be copied")
        if self.position == len(self._items):
            self._items.append(next(self._source))
        self.position += 1
        return copy.deepcopy(self._items[self.position - 1])
