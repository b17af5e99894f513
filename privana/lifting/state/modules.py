"""The globals and the modules that a function can get at."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import types
from collections.abc import Iterable
from typing import Any

from privana.lifting.packages import is_installed
from privana.lifting.state import objects
from privana.lifting.state.bytecode import names_in


def globals_read(function: types.FunctionType) -> Iterable[str]:
    names = names_in(function.__code__)
    if not {"globals", "eval", "exec"}.isdisjoint(names.loaded):
        return variables_of(function.__globals__)
    return names.loaded


def variables_of(space: dict[str, Any]) -> list[str]:
    """All of a module's names, less those of Python and of a notebook."""
    return [name for name in space if name[:2] != "__" and name not in ("In", "Out", "_ih", "_oh", "_dh")]


def imported_by(name: str, space: dict[str, Any]) -> list[types.ModuleType]:
    """The modules that an import inside a function may give. The user's own are imported now."""
    package = space.get("__package__")
    names = [name, name.partition(".")[0], *([f"{package}.{name}".rstrip("."), package] if package else [])]
    if name and name not in sys.modules and not any(each in sys.modules for each in names[2:3]):
        with contextlib.suppress(Exception):  # the function meets the same error, if it gets that far
            spec = importlib.util.find_spec(names[1])
            if spec and spec.has_location and not is_installed(spec.origin):
                importlib.import_module(name)
    copies = getattr(objects.importer_of(space), "copies", {})
    return [copies.get(id(sys.modules[each]), sys.modules[each]) for each in names if each in sys.modules]
