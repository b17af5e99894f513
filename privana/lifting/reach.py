"""What a piece of real code can reach, and whether that may include a source of noise."""

from __future__ import annotations

import dis
import functools
import random
import sys
import sysconfig
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from privana.lifting.proxies.base import Traced

PURE_PACKAGES = frozenset(
    """builtins math cmath numpy scipy pandas itertools functools operator collections
    statistics string re fractions decimal hashlib hmac zlib binascii base64 struct
    bisect heapq copy json dataclasses enum typing datetime textwrap unicodedata numbers
    abc""".split()
)
"""Their functions depend on their arguments alone, but for those in ``IMPURE_NAMES``."""
IMPURE_NAMES = frozenset(
    """random rvs sample resample bootstrap permutation_test now today utcnow open input id
    eval exec __import__ globals locals vars super""".split()
)
_QUIET_PACKAGES = PURE_PACKAGES | {"sklearn", "statsmodels", "warnings", "logging", "privana", "__future__"}
"""These take any noise from NumPy's global generator, whose state shows it."""
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MAX_OBJECTS = 200_000
GLOBAL = np.random.random.__self__  # type: ignore[attr-defined]
"""The generator behind ``np.random``'s functions."""


def package_of(thing: Any) -> str:
    """The top-level package that defines a module, class, function, method or object."""
    name: str | None
    if isinstance(thing, types.ModuleType):
        name = thing.__name__
    elif isinstance(thing, type | types.FunctionType):
        name = thing.__module__
    elif isinstance(thing, types.MethodType):
        return package_of(
            thing.__func__ if isinstance(thing.__func__, types.FunctionType) else thing.__self__
        )
    elif isinstance(thing, types.BuiltinFunctionType):
        return (
            package_of(thing.__self__)
            if thing.__self__ is not None
            else (thing.__module__ or "builtins").split(".")[0]
        )
    else:
        name = getattr(thing, "__module__", None) if callable(thing) else None
        name = name or type(thing).__module__
    return (name or "").partition(".")[0].lstrip("_") if name != "__main__" and name != "__future__" else name


@functools.cache
def is_library(package: str) -> bool:
    """Whether a package is installed or part of Python, as against the user's own code."""
    if package == "privana":  # wherever it is run from
        return True
    if package in sys.stdlib_module_names and package != "test" and package not in sys.modules:
        return True
    module = sys.modules.get(package)
    if module is None or package == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return package in sys.stdlib_module_names if file is None else file.startswith(_LIBRARY_FOLDERS)


@dataclass
class Reach:
    generators: list[Any] = field(default_factory=list)
    """The random generators that live outside the code, in a fixed order."""
    may_be_noisy: bool = False
    reseeds: bool = False
    samples: bool = False
    """Whether it names a sampler, as against anything that might be noise."""
    assigned: list[tuple[types.FunctionType, str]] = field(default_factory=list)
    """The outer variables that its functions assign to."""
    objects: list[Any] = field(default_factory=list)
    holds_traced: bool = False
    modules: list[types.ModuleType] = field(default_factory=list)
    """The user's own modules that it comes from."""

    @property
    def writes_outside(self) -> bool:
        return bool(self.assigned)


def reach(start: Any, own_package: str = "", own_only: bool = False) -> Reach:
    """Follow the user's functions, classes and objects from ``start``.

    Libraries' code is not entered, nor with ``own_only`` are their objects.
    """
    found, seen, stack = Reach(), dict[int, Any](), [start]
    own_package = own_package if own_package not in _QUIET_PACKAGES else ""
    while stack and len(seen) < _MAX_OBJECTS:
        item = stack.pop()
        if isinstance(item, int | float | str | bytes | None | np.generic) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray):
            continue
        if isinstance(item, Traced):
            found.holds_traced = True
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            found.may_be_noisy = True
            found.generators += [] if isinstance(item, random.SystemRandom) else [item]
        elif isinstance(item, list | tuple | dict):
            stack.extend(item.values() if isinstance(item, dict) else item)
        elif isinstance(item, functools.partial):
            stack += [item.func, item.args, item.keywords]
        elif isinstance(item, property | staticmethod | classmethod):
            stack.append(item.fget if isinstance(item, property) else item.__func__)
        elif not (own_only and is_library(package := package_of(item)) and package != "privana"):
            found.may_be_noisy |= isinstance(item, Iterator)  # each call finds it further on
            stack += _inside(item, found, own_package)
    found.objects = list(seen.values())
    found.may_be_noisy |= bool(stack)
    return found


def _inside(item: Any, found: Reach, own_package: str) -> list[Any]:
    package = package_of(item)
    inner = (
        [getattr(item, name, None) for name in ("__self__", "__func__", "__wrapped__")]
        if callable(item)
        else []
    )
    inner = [part for part in inner if not isinstance(part, types.ModuleType)]
    if package in ("numpy", "scipy", "pandas"):  # their insides are their own, but for these
        held = getattr(item, "__dict__", {})
        inner += [held.get("pyfunc"), held.get("dist")]
        inner += [held.get("_random_state")] if held.get("_random_state") is not GLOBAL else []
    elif not isinstance(item, type | types.ModuleType) and isinstance(getattr(item, "__dict__", None), dict):
        inner.append(vars(item))
    if is_library(package) and package != own_package:
        name = getattr(item, "__name__", "") if callable(item) or isinstance(item, types.ModuleType) else ""
        path = f"{getattr(item, '__module__', '')}.{name}".split(".")
        found.may_be_noisy |= package not in _QUIET_PACKAGES or not IMPURE_NAMES.isdisjoint(path)
        return inner
    module = sys.modules.get(
        item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", "")
    )
    if module is not None and module not in found.modules and not is_library(package):
        found.modules.append(module)
    if isinstance(item, types.FunctionType):
        return inner + _used_by(item, found)
    if isinstance(item, type):
        return [*vars(item).values(), *item.__bases__]
    slots = [getattr(item, name, None) for name in getattr(type(item), "__slots__", ())]
    return [] if isinstance(item, types.ModuleType) else [*inner, *slots, type(item)]


def _used_by(function: types.FunctionType, found: Reach) -> list[Any]:
    names, loaded, imported, writes = _names_in(function.__code__)
    found.may_be_noisy |= not (IMPURE_NAMES - {"super"}).isdisjoint(names) or "random_state" in names
    found.reseeds |= "seed" in names
    found.samples |= not {"random", "rvs", "sample", "urandom", "default_rng"}.isdisjoint(names)
    found.assigned += [(function, name) for name in writes]
    used = [function.__globals__[name] for name in loaded if name in function.__globals__]
    used += [function.__defaults__, function.__kwdefaults__, *cells(function).values()]
    for name in imported:
        found.may_be_noisy |= name.partition(".")[0] not in _QUIET_PACKAGES
        used.append(sys.modules.get(name))
    for module in used:  # grows as it goes, to follow package.module.function
        if isinstance(module, types.ModuleType) and not is_library(package_of(module)):
            known = set(map(id, used))
            used += [vars(module)[name] for name in names if id(vars(module).get(name, module)) not in known]
    return used


def cells(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function takes from the functions around it."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


@functools.lru_cache(maxsize=512)
def _names_in(code: types.CodeType) -> tuple[tuple[str, ...], ...]:
    """All names, the globals read, the modules imported, and the outer variables assigned."""
    names, loaded, imported, writes = list(code.co_names), [], [], []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.append(step.argval)
        elif step.opname == "IMPORT_NAME":
            imported.append(step.argval)
            names += step.argval.split(".")
        elif step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            writes.append(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            more = _names_in(inner)
            names, loaded, imported = [*names, *more[0]], [*loaded, *more[1]], [*imported, *more[2]]
    return tuple(names), tuple(loaded), tuple(imported), tuple(writes)


class Generators:
    """The global generators, and some others, whose state belongs to the user."""

    def __init__(self, others: list[Any]):
        everywhere = [GLOBAL, random.random.__self__, *others]  # type: ignore[attr-defined]
        self.all = list({id(generator): generator for generator in everywhere}.values())

    def states(self) -> list[Any]:
        return [
            g.getstate()
            if isinstance(g, random.Random)
            else g.get_state(legacy=False)
            if isinstance(g, np.random.RandomState)
            else g.bit_generator.state
            for g in self.all
        ]

    def restore(self, states: list[Any]) -> None:
        for generator, state in zip(self.all, states):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)

    def moved_from(self, states: list[Any]) -> bool:
        def same(a: Any, b: Any) -> bool:
            if isinstance(a, dict):
                return all(same(a[key], b[key]) for key in a)
            return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)

        return not all(map(same, states, self.states()))

    def seed(self, seed: int) -> None:
        for generator, own in zip(self.all, np.random.SeedSequence(seed).spawn(len(self.all))):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                words = own.generate_state(4)
                generator.seed(words.tobytes() if isinstance(generator, random.Random) else words)

    @contextmanager
    def preserved(self) -> Iterator[list[Any]]:
        states = self.states()
        try:
            yield states
        finally:
            self.restore(states)
