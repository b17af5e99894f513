"""Which objects a call may change, which can be copied, and so which a sandbox needs copies of."""

from __future__ import annotations

import abc
import collections
import enum
import functools
import random
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from privana.lifting.noise.streams import GLOBALS, SOURCES
from privana.lifting.state import objects
from privana.lifting.state.bytecode import names_in
from privana.lifting.state.objects import BUFFERS, CONTAINERS, LRU_CACHE, builtin_base, namespace_of
from privana.lifting.state.reachability import Reach
from privana.lifting.state.substitutes import Refusal

_COPIED_BASES = (
    *(object, tuple, frozenset, types.SimpleNamespace, threading.local, *CONTAINERS),
    *(collections.OrderedDict, collections.defaultdict),
)


class Mutability:
    """``private`` are the ids of the global generators and their modules, if those are to be copied."""

    def __init__(self, found: Reach, private: set[int]):
        self._found, self._private = found, private
        self._instances = set(map(id, found.instances))

    def to_copy(self, shared: Sequence[Any]) -> set[int]:
        """The ids of all that may change or leads to what may, but for what ``shared`` objects hold."""
        found = self._found
        everything = list(found.objects.values())
        fixed = [item for item in everything if id(item) in found.edges and not self._can_copy(item)]
        kept = _closure([*shared, *found.sealed, *fixed], lambda x: found.edges.get(id(x), ()))
        for item in map(found.objects.get, kept):
            remembers = isinstance(item, LRU_CACHE) and found.is_own(item) and draws_noise(item.__wrapped__)
            if remembers or any(item is x for x in found.iterators):
                name = getattr(item, "__name__", type(item).__name__)
                raise Refusal(f"it reaches {name} through a library or a class that cannot be copied")
        for function in filter(draws_noise, found.stored_on_disk):
            raise Refusal(f"the noise of {function.__name__} is remembered on disk")
        changing = [item for item in everything if id(item) not in kept and self._may_change(item)]
        needed = set(map(id, changing))
        holders = collections.defaultdict(list)
        for holder, parts in found.edges.items() if changing else ():
            for part in () if holder in needed else parts:
                holders[id(part)].append(found.objects[holder])
        start = [found.objects[held] for held in holders if held in needed]
        return needed | _closure(start, lambda x: holders.get(id(x), ())) | self._private

    def _can_copy(self, item: Any) -> bool:
        if isinstance(item, type):  # values of a class with a hash of its own may be labels, or be compared
            plain = all("__init_subclass__" not in vars(base) for base in item.__mro__[1:-1])
            method: object = item.__hash__
            by_identity = method in (None, object.__hash__)
            return type(item) in (type, abc.ABCMeta) and plain and by_identity
        if id(item) in self._instances:
            kind = type(item)
            whole = builtin_base(kind) in _COPIED_BASES and not hasattr(kind, "__del__")
            return whole and not isinstance(item, enum.Enum)
        return True

    def _may_change(self, item: Any) -> bool:
        found, names = self._found, self._found.names
        if type(item) in (list, dict, set) or id(item) in found.opaque:
            return True
        if type(item) is tuple:
            return False
        if isinstance(item, np.ndarray):
            return bool(item.flags.writeable)
        if isinstance(item, SOURCES):
            globally = any(item is source for source in GLOBALS)
            return id(item) in self._private if globally else not isinstance(item, random.SystemRandom)
        if isinstance(item, (*CONTAINERS, *BUFFERS)) or objects.is_table(item) or id(item) in self._private:
            return not getattr(type(item), "closed", False) or not item.closed
        if isinstance(item, types.CellType):
            return bool(names.rebound)
        if id(item) in self._instances:
            lazy = any(
                isinstance(value, functools.cached_property)
                for base in type(item).__mro__
                for value in vars(base).values()
            )
            foreign = not found.is_own(item) and bool(namespace_of(item) or objects.slot_values(item))
            settable = hasattr(item, "__dict__") or bool(objects.slots_of(type(item)))
            changes = settable and (lazy or foreign or bool(names.stored) or found.reflects)
            return changes and self._can_copy(item)
        if objects.is_distribution(item):
            return "random_state" in names.stored
        if not found.is_own(item):
            return any(item is iterator for iterator in found.iterators)
        if isinstance(item, type):
            return self._can_copy(item) and any(hasattr(item, name) for name in names.stored)
        if isinstance(item, types.FunctionType):
            own = names_in(item.__code__)
            read = [*own.loaded, *vars(item)]
            return (
                bool(own.assigned)
                or found.reflects
                or any(x in names.assigned or x in names.stored for x in read)
            )
        return isinstance(item, LRU_CACHE | types.ModuleType)


def draws_noise(function: Any) -> bool:
    """Whether code may draw noise, as against only reading files and the like."""
    found = Reach(function)
    samplers = {
        "random",
        "rvs",
        "sample",
        "urandom",
        "getrandom",
        "secrets",
        "uuid4",
        "opendp",
        "diffprivlib",
    }
    held = [getattr(item, "__name__", "") for item in found.objects.values() if callable(item)]
    return (
        bool(found.generators)
        or not samplers.isdisjoint([*found.names.used, *found.libraries, *held])
        or "default_rng" in held
    )


def _closure(start: Iterable[Any], onward: Callable[[Any], Iterable[Any]]) -> set[int]:
    """The ids of some objects, and of all that they lead to."""
    stack, seen = list(start), set()
    while stack:
        if id(item := stack.pop()) not in seen:
            seen.add(id(item))
            stack += onward(item)
    return seen
