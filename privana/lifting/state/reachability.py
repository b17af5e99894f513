"""The graph of the objects that some real code can reach, and whether they may include a source of noise."""

from __future__ import annotations

import dataclasses
import enum
import functools
import gc
import io
import os
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from itertools import chain
from typing import Any

import numpy as np

from privana.lifting.noise.streams import GLOBAL, SOURCES
from privana.lifting.packages import IMPURE_NAMES, PURE_PACKAGES, QUIET_PACKAGES, is_library, package_of
from privana.lifting.proxies.base import Traced
from privana.lifting.state import libraries, objects
from privana.lifting.state.bytecode import Names, names_in
from privana.lifting.state.modules import globals_read, imported_by, variables_of
from privana.lifting.state.objects import ATOMS, CONTAINERS, LRU_CACHE, namespace_of
from privana.lifting.state.substitutes import Cache, Rewindable, entries_of
from privana.values.equality import hashes_by_value

_REFLECTIVE = frozenset("globals eval exec vars __dict__ getattr setattr delattr query modules".split())
"""With these, code can use a variable without naming it."""
_SEEDING = frozenset("seed set_state setstate state set_bit_generator jumped advance seed_seq".split())
_VIEWS: Any = (memoryview, types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_SERVICES = frozenset(
    """numpy pandas privana ast typing enum dataclasses inspect logging threading concurrent multiprocessing
    asyncio io tempfile os weakref matplotlib pytest IPython ipykernel tqdm rich ctypes numba""".split()
)
"""Packages whose objects are used as they are: they are constants, or they stand for something outside."""
_STATELESS = PURE_PACKAGES - {"decimal"} | {"privana", "random", "secrets", "__future__"}
_UNREPEATABLE = re.compile(
    "(?i)rand|rng|sampl|secrets|uuid|time|clock|temp|thread|process|concurrent|asyncio|socket|http|urllib|ssl"
    "|qmc|^(id|hash|now|today|input|eval|exec|getattr|popen|system|Generator|SeedSequence)$"
)


class Reach:
    """Follows the user's functions, classes and objects from ``start``. Libraries' code is not entered.

    ``own_package`` is the user's own even if it is installed.
    """

    def __init__(self, start: Any, own_package: str = ""):
        self.objects: dict[int, Any] = {}
        self.edges: dict[int, list[Any]] = {}
        """By id, the parts of each object that has any."""
        self.names = Names()
        """Those of all the functions."""
        self.generators: list[Any] = []
        """The random generators and seed sequences that live outside the code, in a fixed order."""
        self.iterators: list[Any] = []
        self.instances: list[Any] = []
        """The objects whose attributes are state."""
        self.opaque: set[int] = set()
        """The ids of libraries' objects that can be copied whole, but not entered."""
        self.stored_on_disk: list[Any] = []
        """The functions whose results a library's decorator keeps in files."""
        self.classes: list[type] = []
        self.functions: list[types.FunctionType] = []
        self.modules: list[types.ModuleType] = []
        """The user's own modules that the code comes from."""
        self.libraries: set[str] = set()
        self.sealed: list[Any] = []
        """What a library holds on to, so that a copy cannot be put in its place."""
        self.may_be_noisy = self.holds_traced = self._holds_service = False
        self.own_package = own_package if own_package not in QUIET_PACKAGES else ""
        self._library_names: set[str] = set()
        self._held_modules: list[types.ModuleType] = []
        self._follow([start])
        while self._follow_modules():
            pass

    @property
    def writes_outside(self) -> bool:
        return bool(self.names.assigned or self.names.rebound)

    @property
    def reflects(self) -> bool:
        return not _REFLECTIVE.isdisjoint(self.names.used)

    @property
    def reseeds(self) -> bool:
        """Whether the code may set or copy a generator's state, so that its noise need not be fresh."""
        copies = self.generators and not self.libraries.isdisjoint(("copy", "pickle"))
        seeded = any(isinstance(source, np.random.SeedSequence) for source in self.generators)
        named = not _SEEDING.isdisjoint(self.names.used) or "random_state" in self.names.stored
        return bool(copies or seeded or named and self.may_be_noisy)

    @property
    def may_hide_state(self) -> bool:
        """Whether the code can get at state that is not in this graph."""
        setters = any(name.startswith("set") and name != "set" for name in self.names.used)
        return self._holds_service or not self.libraries <= _STATELESS or setters or "open" in self.names.used

    @property
    def may_be_unrepeatable(self) -> bool:
        """Whether the code may have noise, or a clock, that seeding its generators does not fix."""
        unknown = self.libraries - {"numpy", "pandas", "privana"} - sys.stdlib_module_names
        named = {*self.names.used, *self.libraries, *self._library_names}
        in_sql = any("random" in text.lower() for text in self.names.strings)
        return bool(unknown or in_sql or any(map(_UNREPEATABLE.search, named)))

    @property
    def default_generators(self) -> list[Any]:
        """NumPy's global one, if the code names a sampler that falls back on it."""
        samples = "rvs" in self.names.used or "sample" in self.names.used
        given = self.generators or "random_state" in self.names.strings or self.reseeds
        return [GLOBAL] if samples and not given else []

    def is_own(self, item: Any) -> bool:
        package = package_of(item)
        return package == self.own_package or not is_library(package)

    def _follow(self, stack: list[Any]) -> None:
        while stack:
            item = stack.pop()
            if type(item) not in ATOMS and id(item) not in self.objects:
                self.objects[id(item)] = item
                parts = self._parts(item)
                if not ATOMS.issuperset(map(type, parts)):
                    parts = self.edges.setdefault(id(item), [x for x in parts if type(x) not in ATOMS])
                    if len(parts) > 100 and _are_plain_rows(parts):
                        self.objects.update(zip(map(id, parts), parts))
                    else:
                        stack += parts

    def _follow_modules(self) -> bool:
        """A module may be handed from one function to another, so any of their names may be read from it."""
        before = len(self.objects)
        for module in self._held_modules:
            names = variables_of(vars(module)) if self.reflects else list(self.names.used)
            self.edges[id(module)] = [vars(module)[name] for name in names if name in vars(module)]
            self._follow(list(self.edges[id(module)]))
        return len(self.objects) > before

    def _parts(self, item: Any) -> list[Any]:
        kind = type(item)
        if kind in (list, tuple, dict, set, frozenset):
            return [*item, *item.values()] if kind is dict else list(item)
        if kind is types.CellType:
            return objects.cell_value(item)
        if isinstance(item, type):
            self.classes.append(item)
        elif "__wrapped__" in namespace_of(item):
            maker = package_of(item if kind is types.FunctionType else kind)
            self.stored_on_disk += [item.__wrapped__] if maker in ("joblib", "diskcache") else []
        if isinstance(item, Traced):
            self.holds_traced = True
        elif isinstance(item, np.ndarray):
            base = [item.base] if isinstance(item.base, np.ndarray) else []
            return base + (item.ravel().tolist() if item.dtype == object else [])
        elif isinstance(item, SOURCES):
            self.may_be_noisy = True
            self.generators += [] if isinstance(item, random.SystemRandom) else [item]
        elif isinstance(item, functools.partial):
            return [item.func, item.args, item.keywords]
        elif isinstance(item, property):
            return [item.fget, item.fset, item.fdel]
        elif isinstance(item, staticmethod | classmethod):
            return [item.__func__]
        elif isinstance(item, Cache):
            return [item.__wrapped__, item.entries, *item.kept.values()]
        elif isinstance(item, LRU_CACHE) and self.is_own(item):
            return [item.__wrapped__, *objects.contents_of(entries_of(item))]
        elif objects.is_table(item):
            columns = (
                [item] if item.ndim == 1 else [item.iloc[:, i] for i in np.flatnonzero(item.dtypes == "O")]
            )
            cells = (cell for column in columns if column.dtype == "O" for cell in column.tolist())
            return self._seal([cell for cell in cells if isinstance(cell, CONTAINERS)])
        elif isinstance(item, _VIEWS):
            return self._seal([item.obj] if isinstance(item, memoryview) else gc.get_referents(item))
        elif not isinstance(item, Rewindable):
            return self._own_parts(item) if self.is_own(item) else self._library_parts(item)
        return []

    def _seal(self, parts: list[Any]) -> list[Any]:
        self.sealed += parts
        return parts

    def _own_parts(self, item: Any) -> list[Any]:
        if isinstance(item, types.MethodType | types.BuiltinFunctionType):
            return [item.__self__, getattr(item, "__func__", None)]
        name = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", "")
        module = sys.modules.get(name)
        if module is not None and module not in self.modules and not is_library(package_of(module)):
            self.modules.append(module)
        if isinstance(item, types.ModuleType):
            self._held_modules.append(item)
            return []
        if isinstance(item, types.FunctionType):
            return self._used_by(item)
        if isinstance(item, type):
            own = [x for name, x in vars(item).items() if name[:2] != "__" or hasattr(x, "__get__")]
            return [*own, *item.__bases__, type(item)]
        return [type(item), *self._attributes(item)]

    def _attributes(self, item: Any) -> list[Any]:
        self.instances.append(item)
        held = objects.contents_of(item) if isinstance(item, (*CONTAINERS, tuple, frozenset)) else []
        return [*held, *namespace_of(item).values(), *objects.slot_values(item).values()]

    def _library_parts(self, item: Any) -> list[Any]:
        package = package_of(item)
        name = getattr(item, "__name__", "") if callable(item) or isinstance(item, types.ModuleType) else ""
        path = f"{getattr(item, '__module__', '')}.{name}".split(".")
        self.libraries.add(package)
        quiet = package in QUIET_PACKAGES or package == "_thread" and not callable(item)  # such as a lock
        self.may_be_noisy |= not quiet or not IMPURE_NAMES.isdisjoint(path)
        self._library_names.add(name)
        owner = getattr(item, "__self__", None) if isinstance(item, types.BuiltinFunctionType) else None
        acts = isinstance(owner, io.IOBase) or package in ("queue", "_thread", "decimal")
        if name and (acts or name.startswith(("seed", "set_", "chdir"))):  # under whatever name it is held
            self.names.used[name] = None
        if isinstance(item, types.MethodType | types.BuiltinFunctionType | types.MethodWrapperType):
            return [] if isinstance(item.__self__, types.ModuleType) else [item.__self__]
        if isinstance(item, type | types.ModuleType | enum.Enum | np.ufunc):
            return []
        held = namespace_of(item)
        if objects.is_distribution(item):
            self.may_be_noisy |= "rvs" in self.names.used
            parts = [held.get(name) for name in ("dist", "_dist", "_random_state")]
            return [part for part in parts if part is not GLOBAL]
        if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
            self.may_be_noisy = True  # each call finds it further on
            self.iterators.append(item)
            return []
        if isinstance(item, weakref.WeakKeyDictionary | weakref.WeakValueDictionary | weakref.WeakSet):
            return self._seal([held.get("data"), *item])
        if isinstance(item, ContextVar):
            return self._seal([item.get(None)])
        if libraries.is_opaque(item):
            self.opaque.add(id(item))
            return []
        counts = isinstance(item, threading.Semaphore | threading.Event) or "_mask" in held
        counts |= package in ("concurrent", "asyncio") and ("_result" in held or "_queue" in held)
        if counts or isinstance(item, (*CONTAINERS, tuple)):
            return [getattr(item, "default_factory", None), *self._attributes(item)]
        service = package in _SERVICES and not type(item).__module__.startswith("privana.lifting")
        constant = hashes_by_value(item) and not dataclasses.is_dataclass(item)
        constant |= isinstance(item, types.FunctionType | LRU_CACHE)
        self._holds_service |= not (constant or callable(item))
        if package == "csv":  # it holds the write method of a file
            return self._seal(gc.get_referents(item))
        if not (service or constant):
            return self._attributes(item)
        inner = [held.get("__wrapped__"), held.get("pyfunc"), held.get("registry")]
        if isinstance(inner[-1], types.MappingProxyType):  # the cases of a singledispatch
            inner += inner[-1].values()
        inner = [part for part in inner if callable(part)]
        if isinstance(item, types.FunctionType) and inner and self.is_own(inner[0]):  # a library's cache
            inner += [
                x for x in objects.free_variables(item).values() if isinstance(x, dict | list | Mapping)
            ]
            inner = [part for part in inner if not isinstance(part, weakref.WeakKeyDictionary)]
        return self._seal([*inner, held.get("_obj"), held.get("file") if package == "tempfile" else None])

    def _used_by(self, function: types.FunctionType) -> list[Any]:
        names, space = names_in(function.__code__), function.__globals__
        self.functions.append(function)
        self.names.add(names)
        self.may_be_noisy |= not (IMPURE_NAMES - {"super"}).isdisjoint(names.used)
        self.may_be_noisy |= "random_state" in names.used
        used = [space[name] for name in globals_read(function) if name in space]
        used += [function.__defaults__, function.__kwdefaults__, *(function.__closure__ or ())]
        used += [value for name, value in vars(function).items() if name[:2] != "__" or name == "__wrapped__"]
        for name in names.imported:
            modules = imported_by(name, space)
            self.may_be_noisy |= not all(package_of(x) in QUIET_PACKAGES or self.is_own(x) for x in modules)
            self.may_be_noisy |= not modules
            used += modules
            self._holds_service |= not modules
            top = name.partition(".")[0]
            if top and not any(top in module.__name__.split(".") for module in modules):  # not loaded yet
                self.libraries.add(top)
        if not {"modules", "import_module", "__import__"}.isdisjoint(names.used):  # it may be any module
            named = [sys.modules.get(name) for name in (function.__module__, *names.strings)]
            used += self._seal([module for module in named if module])
        if not {"set_option", "reset_option", "options"}.isdisjoint(names.used) and "pandas" in sys.modules:
            used += self._seal([getattr(sys.modules["pandas"].options, "d", None)])
        used += self._seal([os.environ] if "environ" in names.used else [])
        used += self._seal([threading.current_thread()] if "current_thread" in names.used else [])
        return used + list(self._from_libraries(function))

    def _from_libraries(self, function: types.FunctionType) -> Iterable[Any]:
        """The objects with state that the code takes from libraries by name, such as ``sys.path``."""
        variables = objects.free_variables(function)
        for first, *rest in names_in(function.__code__).dotted:
            item = variables.get(first, function.__globals__.get(first))
            for name in rest:
                item = vars(item).get(name) if isinstance(item, types.ModuleType) else None
            if item is sys.path or objects.is_distribution(item):
                self.sealed.append(item)
                yield item
            elif isinstance(getattr(item, "__self__", None), SOURCES):
                yield item


def _are_plain_rows(parts: list[Any]) -> bool:
    """Whether these are containers of numbers and text alone. It stays in C, for tables of many rows."""
    kinds = set(map(type, parts))
    if kinds != {dict} and not kinds <= {list, tuple}:
        return False
    rows = chain(parts, map(dict.values, parts)) if dict in kinds else parts
    return ATOMS.issuperset(map(type, chain.from_iterable(rows)))
