"""Whose code a thing is: the user's own, or a library's."""

from __future__ import annotations

import functools
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

PURE_PACKAGES = frozenset(
    """builtins math cmath numpy scipy pandas itertools functools operator collections
    statistics string re fractions decimal hashlib hmac zlib binascii base64 struct
    bisect heapq copy json dataclasses enum typing datetime textwrap unicodedata numbers
    abc""".split()
)
"""Their functions depend on their arguments alone, but for those in ``IMPURE_NAMES``."""
IMPURE_NAMES = frozenset(
    """random rvs sample resample bootstrap permutation_test monte_carlo_test qmc sampling now today utcnow
    open input id eval exec __import__ globals locals vars super""".split()
)
QUIET_PACKAGES = PURE_PACKAGES | {"sklearn", "statsmodels", "warnings", "logging", "privana", "__future__"}
"""These take any noise from NumPy's global generator, whose state shows it."""
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def package_of(thing: Any) -> str:
    """The top-level package that defines a module, class, function, method or object."""
    name: str | None
    if isinstance(thing, types.ModuleType):
        name = thing.__name__
    elif isinstance(thing, types.FunctionType):  # a decorator's wrapper takes the __module__ of what it wraps
        name = thing.__globals__.get("__name__") if "__wrapped__" in vars(thing) else thing.__module__
    elif isinstance(thing, type):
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
    top = (name or "").partition(".")[0]
    return top[1:] if top[:1] == "_" and top[1:] in sys.stdlib_module_names else top  # as in _operator


def is_library(package: str) -> bool:
    """Whether a package is installed or part of Python, as against the user's own code."""
    if package in ("privana", "numpy", "scipy", "pandas", "sklearn"):  # even if run from their sources
        return True
    if package == "__main__":
        return False
    module = sys.modules.get(package)
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return is_installed(place) if place else package in sys.stdlib_module_names and package != "test"


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, or was put where it is by an installer."""
    path = Path(file).resolve()
    if _STANDARD_LIBRARY in path.parents or not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    return any(inner.name in _recorded(inner.parent) for inner in (path, *path.parents))


@functools.cache
def _recorded(folder: Path) -> frozenset[str]:
    """The files and folders that an installer lists as its own, as after ``pip install --target``."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return frozenset(line.split(",")[0].split("/")[0] for text in records for line in text.splitlines())
