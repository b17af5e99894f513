"""Telling callables apart: whose they are, whether they are pure, and what they change."""

from __future__ import annotations

import functools
import logging
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.lifting.noise.streams import SOURCES
from privana.lifting.packages import IMPURE_NAMES, PURE_PACKAGES, is_library, package_of
from privana.lifting.state.reachability import Reach

_CHANGING_METHODS = frozenset(
    """append appendleft extend insert remove pop popleft popitem clear sort reverse add discard update
    subtract fill put partition resize move_to_end rotate __next__ __setitem__ __delitem__""".split()
)
_CHANGING_FUNCTIONS = frozenset(
    """put place putmask copyto fill_diagonal at heappush heappop heappushpop heapify heapreplace insort
    insort_left insort_right setattr delattr delitem iadd isub imul ior""".split()
)
_LEVELS = ("debug", "info", "warning", "error")
_REPORTERS = (print, warnings.warn, *(getattr(logging, level) for level in _LEVELS))


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def owner_of(function: Any) -> Any:
    """The object whose method this is, if it is one."""
    owner = getattr(function, "__self__", None)
    return None if isinstance(owner, types.ModuleType | type) else owner


def is_own(function: Any, own_package: str) -> bool:
    """Whether this is a Python function of the user's, whose syntax is worth running."""
    if not isinstance(function, types.FunctionType):
        return False
    package = package_of(function)
    if package == "privana":  # the queries lift small functions of their own
        queries = own_package == package and function.__module__.startswith("privana.queries")
        return queries or function.__module__ == "privana.lifting.mechanisms.laws"
    return package not in PURE_PACKAGES and (package == own_package or not is_library(package))


def unwrapped(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Callable[[Any], bool]
) -> tuple[Any, Sequence[Any], dict[str, Any]]:
    """See through partial functions, and through methods and callable objects whose code is the user's."""
    while True:
        if isinstance(function, functools.partial):
            function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
        elif isinstance(function, types.MethodType) and own(function.__func__):
            function, args = function.__func__, (function.__self__, *args)
        elif not isinstance(function, type) and own(type(function).__call__):
            function, args = type(function).__call__, (function, *args)
        else:
            return function, args, kwargs


def only_reports(function: Any) -> bool:
    """What is printed or logged is no part of the result."""
    logs = isinstance(getattr(function, "__self__", None), logging.Logger) and name_of(function) in _LEVELS
    return logs or any(function is reporter for reporter in _REPORTERS)


def is_pure(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the call is sure to give the same result each time."""
    package = package_of(function)
    active = [
        x for x in (owner_of(function), *args, *kwargs.values()) if callable(x) or isinstance(x, SOURCES)
    ]
    usual = "random" not in (getattr(function, "__module__", None) or "") and not hasattr(
        function, "cache_info"
    )
    if package in PURE_PACKAGES and usual and not active:
        return name_of(function) not in IMPURE_NAMES
    found = Reach((function, active))
    return not (found.may_be_noisy or found.writes_outside) and (
        package in PURE_PACKAGES or package == "privana" or not is_library(package)
    )


def changed_by(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The objects that a library call changes in place."""
    owner, name = owner_of(function), name_of(function)
    changed = [kwargs["out"]] if kwargs.get("out") is not None else []
    if owner is None or isinstance(owner, np.ufunc):
        return [*changed, *args[:1]] if name in _CHANGING_FUNCTIONS else changed
    in_pandas = package_of(owner) == "pandas" and name in ("add", "subtract", "append")  # these return a copy
    changes = (name in _CHANGING_METHODS and not in_pandas and not isinstance(owner, str)) or kwargs.get(
        "inplace"
    )
    return [*changed, owner] if changes else changed
