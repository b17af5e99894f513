"""What happens at a call in traced code.

In order: a rule gives its meaning; the user's own function is interpreted; pure library code on real
arguments just runs; on arguments with few values it is tabulated; and the rest is a black box.
"""

from __future__ import annotations

import ast
import copy
import dataclasses
import functools
import logging
import operator
import types
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import privana.lifting.rules  # noqa: F401
from privana.errors import PrivanaError
from privana.graph.node import Node
from privana.lifting.blackbox import Surprise, Surprises, black_box
from privana.lifting.probes import Probes
from privana.lifting.randomness import Entangled, Randomness, event
from privana.lifting.reach import IMPURE_NAMES, PURE_PACKAGES, cells, is_library, package_of, reach
from privana.lifting.rules.elementwise import ufunc
from privana.lifting.rules.methods import method_rule
from privana.lifting.rules.noise import GENERATORS, Frozen, is_scipy_distribution
from privana.lifting.rules.registry import ALWAYS, RULES, array
from privana.lifting.syntax.frames import Frame
from privana.lifting.syntax.intercept import intercepted
from privana.lifting.syntax.source import definition_of
from privana.lifting.syntax.statements import Closure
from privana.lifting.traced.base import Traced, is_traced, root_of
from privana.lifting.traced.cases import tabulate
from privana.lifting.traced.containers import Stream, is_uncertain
from privana.lifting.traced.convert import freeze, thaw
from privana.lifting.traced.merge import Either, merge
from privana.lifting.traced.paths import Path
from privana.lifting.traced.tracer import Place, Raises, Tracer, Untraceable
from privana.lifting.traced.unknown import Unknown
from privana.values import layouts
from privana.values.equality import key
from privana.values.inferred import varying_leaves

MAX_BOXES = 16
"""With more separate black boxes than this, one for the whole function is quicker."""
MAX_DEPTH = 40
_CHANGES_FIRST = frozenset(
    [
        "append",
        "appendleft",
        "extend",
        "insert",
        "remove",
        "pop",
        "popleft",
        "popitem",
        "clear",
        "sort",
        "reverse",
        "add",
        "discard",
        "update",
        "subtract",
        "fill",
        "put",
        "place",
        "putmask",
        "copyto",
        "fill_diagonal",
        "partition",
        "resize",
        "at",
        "heappush",
        "heappop",
        "heapify",
        "heapreplace",
        "insort",
        "move_to_end",
        "rotate",
        "__next__",
        "__setitem__",
        "__delitem__",
        "setattr",
        "delattr",
        "iadd",
        "isub",
        "imul",
        "ior",
    ]
)


@dataclass(frozen=True)
class Boxed:
    node: Node
    what: str
    reason: str
    place: Place | None
    site: Hashable


@dataclass(frozen=True)
class WithHoles:
    """A call whose real arguments are fixed, as a function of the others."""

    function: Callable[..., Any]
    arguments: dict[int | str, Any]
    holes: tuple[int | str, ...]

    @property
    def __name__(self) -> str:
        return name_of(self.function)

    def __call__(self, *values: Any) -> Any:
        given = self.arguments | dict(zip(self.holes, values))
        named = {name: value for name, value in given.items() if isinstance(name, str)}
        return self.function(*(value for name, value in given.items() if isinstance(name, int)), **named)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def unwrapped(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Callable[[Any], bool]
) -> tuple[Any, Sequence[Any], dict[str, Any]]:
    """See through partial functions, and through methods and callable objects whose code is the user's."""
    while True:
        if isinstance(function, functools.partial):
            function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
        elif isinstance(function, types.MethodType) and own(function.__func__):
            function, args = function.__func__, (function.__self__, *args)
        elif not isinstance(function, type) and own(method := getattr(type(function), "__call__", None)):  # noqa: B004
            function, args = method, (function, *args)
        else:
            return function, args, kwargs


class Calls(Tracer):
    """One attempt to trace a function. ``refused`` are the call sites that earlier attempts failed inside."""

    def __init__(
        self,
        function: Any,
        probes: Probes,
        surprises: Surprises,
        refused: Mapping[Hashable, Untraceable],
        taken: Collection[str],
        relevant: Node,
        text: str | None,
    ):
        super().__init__()
        self.randomness = Randomness(taken)
        self.events = self.randomness.events
        self.boxes: list[Boxed] = []
        self.interpreted: set[types.CodeType] = set()
        self.last_site: Hashable = None
        self._site: Hashable = None
        self._own_package = package_of(unwrapped(function, (), {}, lambda code: False)[0])
        self._probes, self._surprises, self._refused = probes, surprises, refused
        self._relevant, self._text = relevant, text
        self._running: list[tuple[ast.AST, Path]] = []

    def is_own(self, function: Any) -> bool:
        """Whether this is a Python function of the user's, as against one of a library."""
        if not isinstance(function, types.FunctionType):
            return False
        package = package_of(function)
        if package == "privana":
            return self._own_package == package and not function.__module__.startswith(
                ("privana.lifting", "privana.values", "privana.graph")
            )
        return package not in PURE_PACKAGES and (package == self._own_package or not is_library(package))

    @staticmethod
    def only_reports(function: Any) -> bool:
        """What is printed or logged is no part of the result."""
        logs = isinstance(getattr(function, "__self__", None), logging.Logger) and name_of(function) in (
            "debug",
            "info",
            "warning",
            "error",
        )
        return logs or any(
            function is known
            for known in (print, warnings.warn, logging.debug, logging.info, logging.warning)
        )

    @contextmanager
    def inside(self, definition: ast.AST) -> Iterator[None]:
        if len(self._running) > MAX_DEPTH or any(
            d is definition and path is not self.path for d, path in self._running
        ):
            raise Untraceable("it calls itself to a depth that is random or very great")
        self._running.append((definition, self.path))
        try:
            yield
        finally:
            self._running.pop()

    def call_at(self, site: Hashable, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        outer, self._site = self._site, site
        try:
            if site in self._refused:
                return self._box(function, args, kwargs, self._refused[site])
            return self.call(function, *args, **kwargs)
        except Untraceable as error:
            error.place = error.place or self.place
            raise
        finally:
            self._site, self.last_site = outer, site

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        for i, arg in enumerate(args):
            if type(arg) is Either and (
                package_of(function) in PURE_PACKAGES
                and getattr(function, "__self__", None).__class__ not in (list, dict)
            ):
                return arg.each(
                    lambda option, i=i: self.call(function, *args[:i], option, *args[i + 1 :], **kwargs)
                )  # type: ignore[misc]
        if isinstance(function, Traced):
            return (
                function(*args, **kwargs)
                if isinstance(function, Closure)
                else self.box(operator.call, function, *args, **kwargs)
            )
        rule = RULES.get(function) if isinstance(function, Hashable) else None
        if rule and function in ALWAYS:
            return self._by_rule(rule, function, args, kwargs)
        function, given, kwargs = unwrapped(function, args, kwargs, self.is_own)
        if given is not args:
            return self.call(function, *given, **kwargs)
        owner = getattr(function, "__self__", None)
        if self.is_own(function):
            return self._own_function(function, args, kwargs)
        if package_of(function) == "privana":  # a method of a stand-in
            return function(*args, **kwargs)
        if method := method_rule(owner, name_of(function), args):
            return method(owner, *args, **kwargs)
        if handler := self.randomness.handler(self._site, function, kwargs):
            return self._by_rule(handler, function, args, kwargs)
        if isinstance(function, type) and not is_library(package_of(function)):
            return self._construct(function, args, kwargs)
        return self._library(rule, function, owner, args, kwargs)

    def _own_function(self, function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.interpreted.add(function.__code__)
        site, definition = self._site, definition_of(function)
        try:
            if definition is None:
                if self.path is not self.root:
                    raise Untraceable(f"the source of {function.__name__} cannot be read")
                return intercepted(
                    function, lambda at, f, /, *args, **kwargs: self.call_at(at, f, args, kwargs)
                )(*args, **kwargs)
            defaults, named = self.lock_outside((function.__defaults__ or (), function.__kwdefaults__ or {}))
            frame = Frame(function.__code__.co_filename, function.__globals__, cells(function))
            return Closure(self, definition, frame, defaults, named)(*args, **kwargs)
        except Raises:
            raise
        except (Untraceable, Exception) as error:
            raise self._failure(error, site) from None

    def _failure(self, error: BaseException, site: Hashable = None) -> BaseException:
        if isinstance(error, PrivanaError | Surprise | MemoryError):
            return error
        failure = (
            error
            if isinstance(error, Untraceable)
            else Untraceable(f"tracing it raised {type(error).__name__}: {error}")
        )
        failure.place = failure.place or self.place
        failure.calls += [] if site is None else [site]
        return failure

    def _construct(self, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (
            kind.__new__ is object.__new__
            and self.is_own(kind.__init__)
            and not dataclasses.is_dataclass(kind)
        ):
            instance = self.born(object.__new__(kind))
            self.call(kind.__init__, instance, *args, **kwargs)
            return instance
        if is_traced((args, kwargs)) and not (dataclasses.is_dataclass(kind) or hasattr(kind, "_make")):
            return self.pure_call(kind, args, kwargs, f"{kind.__name__} is not traced")
        return self.born(kind(*args, **kwargs))

    def get_attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Either):
            return (
                owner.each(lambda option: self.get_attribute(option, name))
                if name in ("shape", "size", "real")
                else functools.partial(_method_of_each, owner, name)
            )
        if isinstance(owner, np.ndarray) and is_traced(owner):
            owner = array(owner)
        getter = getattr(type(owner), name, None)
        if isinstance(getter, property) and self.is_own(getter.fget):
            return self.call(getter.fget, owner)
        value = getattr(owner, name)
        return self.lock_outside(value) if isinstance(owner, types.ModuleType | type) else value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Traced) and type(owner).__setattr__ is object.__setattr__:
            raise Untraceable(f"it sets {name} of {owner}")
        guard = self.guard(owner)
        setattr(
            owner,
            name,
            value if guard is None or not hasattr(owner, name) else merge(guard, value, getattr(owner, name)),
        )

    def _by_rule(
        self, rule: Callable[..., Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        marks = len(self.faults), len(self.events), len(self.randomness.drawn)
        try:
            return rule(*args, **kwargs)
        except (Raises, Entangled):
            raise
        except (Untraceable, Exception) as error:
            if (
                isinstance(error, TypeError)
                and package_of(function) == "operator"
                and any(arg is None or isinstance(arg, str) for arg in args)
            ):
                raise
            failure = self._failure(error)
            if not isinstance(failure, Untraceable) or failure.calls or function is operator.setitem:
                raise failure from None
        del self.faults[marks[0] :], self.events[marks[1] :], self.randomness.drawn[marks[2] :]
        return self.pure_call(function, args, kwargs, failure.reason)

    def _library(
        self, rule: Any, function: Any, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = name_of(function)
        held = None if isinstance(owner, types.ModuleType | type) else owner
        changed = [kwargs["out"]] if "out" in kwargs else []
        if (
            name in _CHANGES_FIRST
            and not isinstance(function, np.ufunc)
            and (
                held is not None
                or package_of(function) not in ("numpy", "scipy")
                or name in ("put", "place", "putmask", "copyto", "fill_diagonal")
            )
            or kwargs.get("inplace")
        ):
            changed.append(args[0] if held is None or isinstance(held, np.ufunc) else held)
        traced = is_traced((held, args, kwargs))
        if any(
            traced or self.guard(root_of(x) if isinstance(x, np.ndarray) else x) is not None
            for x in changed
            if not isinstance(x, str)
        ):
            raise Untraceable(f"{name} changes an object in place, which is not traced here")
        if not traced:
            if self._is_pure(function, args, kwargs):
                return _owned(self, function(*args, **kwargs))
            return self._box(
                function, args, kwargs, Untraceable(f"{name} may draw noise, or read the world outside")
            )
        if isinstance(held, np.ndarray) and hasattr(array(held), name):
            return getattr(array(held), name)(*args, **kwargs)
        if function in (functools.partial, slice, dataclasses.replace) or (
            isinstance(function, type) and hasattr(function, "_make")
        ):
            return function(*args, **kwargs)
        if is_scipy_distribution(function):
            return Frozen(function, *args, **kwargs)
        if isinstance(function, operator.itemgetter | operator.attrgetter) and not is_uncertain(args[0]):
            return function(*args)
        if any(
            isinstance(arg, Stream) and not is_traced(arg.items) for arg in args
        ):  # a generator of real values
            return self.call(
                function,
                *(
                    iter(list(arg)) if isinstance(arg, Stream) and not is_traced(arg.items) else arg
                    for arg in args
                ),
                **kwargs,
            )
        if rule is None and isinstance(function, np.ufunc):
            rule = functools.partial(ufunc, function)
        if rule is None or any(isinstance(arg, Unknown) for arg in args):
            return self.pure_call(function, args, kwargs, f"{name} is not traced")
        return self._by_rule(rule, function, args, kwargs)

    def _is_pure(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        operands = [
            x
            for x in (getattr(function, "__self__", None), *args, *kwargs.values())
            if callable(x) or isinstance(x, GENERATORS)
        ]
        if package_of(function) in PURE_PACKAGES and name_of(function) not in IMPURE_NAMES and not operands:
            return (
                "random" not in (getattr(function, "__module__", None) or "")
                and not hasattr(function, "__wrapped__")
                or not reach(function).may_be_noisy
            )
        found = reach((function, operands))
        return not (found.may_be_noisy or found.writes_outside) and package_of(function) not in (
            "sklearn",
            "statsmodels",
        )

    def pure_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], reason: str) -> Any:
        """A call that has no rule: a table if its arguments have few values, or else a black box."""
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list | tuple | dict) and is_traced(owner):
            function, args = getattr(type(owner), function.__name__), (owner, *args)
        if is_traced((args, kwargs)) and self._is_pure(function, args, kwargs):
            if (result := tabulate(function, args, kwargs)) is not NotImplemented:
                return result
        return self._box(function, args, kwargs, Untraceable(reason))

    def box(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._box(function, args, kwargs, Untraceable("it reads the irregular result of a black box"))

    def _box(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], cause: Untraceable) -> Any:
        cause.place, cause.calls = cause.place or self.place, []
        given = dict[int | str, Any](enumerate(args)) | kwargs
        holes = tuple(name for name, value in given.items() if is_traced(value))
        real = {
            name: None
            if name in holes
            else copy.deepcopy(value)
            if isinstance(value, list | dict | np.ndarray)
            else value
            for name, value in given.items()
        }
        call = WithHoles(function, real, holes)
        found = reach(call)
        seeded = self.randomness.reseeded_outside or any(
            id(generator) in self.randomness.fixed for generator in found.generators
        )
        if (
            len(self.boxes) >= MAX_BOXES
            or found.holds_traced
            or found.writes_outside
            or (seeded and found.may_be_noisy)
        ):
            raise cause
        state = [
            x
            for x in (getattr(function, "__self__", function), *real.values())
            if not isinstance(x, (types.ModuleType, *GENERATORS))
            and not is_library(package_of(x))
            or isinstance(x, list | dict | set | np.ndarray)
        ]
        try:
            before = key(state)
            arguments = {f"argument {name}": freeze(given[name]) for name in holes}
            value, node = black_box(
                call,
                arguments,
                self._probes,
                self._surprises.at((self._site, len(self.boxes))),
                relevant=self._relevant,
                reached=self.path.condition,
                text=self._text,
            )
            changed = key(state) != before
        except (Untraceable, PrivanaError, RecursionError):
            raise cause from None
        irregular = isinstance(value.layout, layouts.Frame) or any(
            isinstance(part, layouts.Opaque) for part in varying_leaves(value.layout)
        )
        if changed or (irregular and not any(isinstance(given[name], Unknown) for name in holes)):
            raise cause
        self.boxes.append(
            Boxed(node, f"the call of {name_of(function)}", cause.reason, cause.place, self._site)
        )
        if node.param.noisy:
            self.events.append(event(self._site, value, args, kwargs))
        return thaw(value)


def _method_of_each(owner: Either, name: str, *args: Any, **kwargs: Any) -> Any:
    from privana.lifting.traced.tracer import tracer

    return owner.each(lambda option: tracer().call(getattr(option, name), *args, **kwargs))


def _owned(tracer: Tracer, result: Any) -> Any:
    mutable = isinstance(result, list | dict | set | np.ndarray) or hasattr(result, "__next__")
    return tracer.born(result) if mutable else result
