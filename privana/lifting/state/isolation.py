"""A private copy of a function and of the state that it can reach, so that analysis leaves the user's alone.

Only what may change is copied, with all that leads to it. What a library holds on to cannot be replaced by a
copy. That is shared, and a ``Snapshot`` puts it back after each call.
"""

from __future__ import annotations

import array
import builtins
import collections
import copy
import functools
import random
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.lifting.noise.streams import GLOBALS, SOURCES
from privana.lifting.state import libraries, objects
from privana.lifting.state.modules import globals_read
from privana.lifting.state.mutability import Mutability, draws_noise
from privana.lifting.state.objects import ATOMS, BUFFERS, CONTAINERS, LRU_CACHE, builtin_base, namespace_of
from privana.lifting.state.reachability import Reach
from privana.lifting.state.substitutes import Cache, Importer, Rewindable, entries_of

_MADE_WITH_CLASS = ("__module__", "__slots__", "__doc__")
_MADE_BY_PYTHON = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Copier:
    """Called on an object of the graph, it gives the object to use in its place.

    ``shared`` must keep their identity. With ``private_globals``, the global generators are copied.
    """

    def __init__(self, found: Reach, shared: Sequence[Any], private_globals: bool):
        self._found = found
        self._private = {id(x) for x in (np, np.random, random, *GLOBALS)} if private_globals else set()
        self._needed = Mutability(found, self._private).to_copy(shared)
        self.copies: dict[int, Any] = {}
        self._unfilled: list[Callable[[], None]] = []
        self._empty: list[tuple[Any, list[Any]]] = []

    def __call__(self, item: Any) -> Any:
        result = self._copy(item)
        while self._unfilled:
            self._unfilled.pop()()
        while self._empty:  # last, since keys must be whole before they are hashed
            objects.refill(*self._empty.pop())
        return result

    def _copy(self, item: Any) -> Any:
        if id(item) not in self._needed or type(item) in ATOMS:
            return item
        if id(item) not in self.copies:
            made = self._make(item)
            self.copies.setdefault(id(item), made)  # a cycle may have made it meanwhile
        return self.copies[id(item)]

    def _later(self, target: Any, source: dict[str, Any]) -> None:
        """Fill a namespace with copies once the objects that may lead back to it exist."""
        self._unfilled.append(lambda: target.update({name: self._copy(x) for name, x in source.items()}))

    def _make(self, item: Any) -> Any:
        one = self._copy
        if type(item) in (list, dict, set) and id(item) not in self._found.edges:
            return item.copy()
        if isinstance(item, np.ndarray):
            return self._array(item)
        if isinstance(item, np.random.Generator):
            self._needed.add(id(item.bit_generator))
            return type(item)(one(item.bit_generator))
        if isinstance(item, random.Random):  # a subclass may need arguments, which deepcopy would not pass
            twin = random.Random.__new__(type(item))
            vars(twin).update(copy.deepcopy(vars(item)))
            twin.setstate(item.getstate())
            return twin
        if isinstance(item, SOURCES + BUFFERS):
            return copy.deepcopy(item)
        if objects.is_table(item):
            return item.copy()
        if isinstance(item, types.MethodType):
            return types.MethodType(one(item.__func__), one(item.__self__))
        if isinstance(item, types.BuiltinFunctionType | types.MethodWrapperType):
            return getattr(one(item.__self__), item.__name__)
        if isinstance(item, functools.partial):
            return type(item)(
                one(item.func), *map(one, item.args), **{k: one(x) for k, x in item.keywords.items()}
            )
        if isinstance(item, property):
            return type(item)(one(item.fget), one(item.fset), one(item.fdel))
        if isinstance(item, staticmethod | classmethod):
            return type(item)(one(item.__func__))
        if isinstance(item, types.CellType):
            cell = types.CellType()
            for value in objects.cell_value(item):
                self._unfilled.append(lambda: setattr(cell, "cell_contents", one(value)))  # noqa: B023
            return cell
        if isinstance(item, types.FunctionType):
            return self._function(item)
        if isinstance(item, types.ModuleType):
            return self._module(item)
        if isinstance(item, type):
            return self._class(item)
        if isinstance(item, LRU_CACHE):
            return self._cache(item)
        if any(item is iterator for iterator in self._found.iterators):
            return Rewindable(item)
        return libraries.copy_of(item) if id(item) in self._found.opaque else self._instance(item)

    def _array(self, item: Any) -> Any:
        base = item.base
        if type(item) is type(base) is np.ndarray and base.flags.forc and not item.dtype.hasobject:
            offset = item.ctypes.data - base.ctypes.data  # a view stays a view
            return np.ndarray(item.shape, item.dtype, self._copy(base), offset, item.strides)
        made = item.copy(order="K")
        if item.dtype == object:
            for index in np.ndindex(item.shape):
                made[index] = self._copy(item[index])
        return made

    def _instance(self, item: Any) -> Any:
        kind, base = self._copy(type(item)), builtin_base(type(item))
        if base in (tuple, frozenset):
            made = base.__new__(kind, map(self._copy, objects.contents_of(item)))
        else:
            made = base.__new__(kind, *([item.typecode] if base is array.array else []))
        if base is collections.deque:
            base.__init__(made, (), item.maxlen)
        elif base is collections.defaultdict:
            made.default_factory = self._copy(item.default_factory)

        def fill() -> None:
            for name, value in objects.slot_values(item).items():
                object.__setattr__(made, name, self._copy(value))
            if isinstance(item, CONTAINERS):
                held = objects.contents_of(item)
                self._empty.append(
                    (made, list(map(self._copy, held)) if id(item) in self._found.edges else held)
                )

        self._unfilled.append(fill)
        if namespace_of(item):
            self._later(namespace_of(made), namespace_of(item))
        return made

    def _module(self, module: types.ModuleType) -> types.ModuleType:
        made = self.copies[id(module)] = self._holder(vars(module))
        if id(module) in self._private:
            self._needed |= {id(x) for x in vars(module).values() if id(_owner(x)) in self._private}
        self._later(vars(made), vars(module))
        return made

    def _holder(self, space: dict[str, Any]) -> types.ModuleType:
        """The module that holds the one copy of these globals. Its imports give the copies of modules."""
        if id(space) not in self.copies:
            module = self.copies[id(space)] = types.ModuleType("")
            vars(module).clear()
            vars(module).update(space)
            if self._found.names.imported:
                vars(module)["__builtins__"] = vars(builtins) | {"__import__": Importer(self.copies)}
        return self.copies[id(space)]  # type: ignore[no-any-return]

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        space = function.__globals__
        own = vars(self._holder(space))
        closure = tuple(map(self._copy, function.__closure__ or ()))
        made = types.FunctionType(function.__code__, own, function.__name__, None, closure)
        made.__qualname__, made.__module__ = function.__qualname__, function.__module__
        self._later(own, {name: space[name] for name in globals_read(function) if name in space})
        self._later(vars(made), vars(function))

        def fill() -> None:
            made.__defaults__ = self._copy(function.__defaults__)
            made.__kwdefaults__ = self._copy(function.__kwdefaults__)
            for part in self._found.edges.get(id(function), ()):  # such as the modules that it imports
                self._copy(part)

        self._unfilled.append(fill)
        return made

    def _class(self, kind: Any) -> type:
        first = {name: vars(kind)[name] for name in _MADE_WITH_CLASS if name in vars(kind)}
        made: type = type(kind)(kind.__name__, tuple(map(self._copy, kind.__bases__)), first)
        made.__qualname__ = kind.__qualname__

        def fill() -> None:
            for name, value in vars(kind).items():
                if name not in (*first, "_abc_impl") and not isinstance(value, _MADE_BY_PYTHON):
                    setattr(made, name, self._copy(value))

        self._unfilled.append(fill)
        return made

    def _cache(self, cached: Any) -> Cache:
        """Remembered noise is left out: the attacker does not know it, so each draw makes its own."""
        made = Cache(cached.cache_parameters()["typed"], draws_noise(cached.__wrapped__))
        named = ("__module__", "__name__", "__qualname__", "__wrapped__")
        self._later(vars(made), {name: vars(cached)[name] for name in named if name in vars(cached)})
        if not made.noisy:
            held = objects.contents_of(entries_of(cached))
            self._unfilled.append(lambda: self._empty.append((made.entries, list(map(self._copy, held)))))
        return made


def _owner(method: Any) -> Any:
    return method.__self__ if isinstance(method, types.MethodType | types.BuiltinFunctionType) else None
