"""The names that a function uses, read off its bytecode, so that no source is needed."""

from __future__ import annotations

import dis
import functools
import types
from dataclasses import dataclass, field, fields

_CONSTRUCTORS = ("__init__", "__post_init__")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")


@dataclass
class Names:
    """Each is kept as the keys of a dict, whose order does not change from one process to the next."""

    used: dict[str, None] = field(default_factory=dict)
    """Globals and attributes alike."""
    loaded: dict[str, None] = field(default_factory=dict)
    """The globals that are read."""
    dotted: dict[tuple[str, ...], None] = field(default_factory=dict)
    """Variables with the attributes that are read from them, such as ``("np", "random", "seed")``."""
    imported: dict[str, None] = field(default_factory=dict)
    assigned: dict[str, None] = field(default_factory=dict)
    """The globals that are assigned or deleted."""
    rebound: dict[str, None] = field(default_factory=dict)
    """The same for the variables of enclosing functions."""
    stored: dict[str, None] = field(default_factory=dict)
    """The attributes that are assigned or deleted, other than by a constructor on ``self``."""
    strings: dict[str, None] = field(default_factory=dict)
    handlers: dict[str, None] = field(default_factory=dict)
    """The functions that have a ``try`` or a ``with``."""

    def add(self, other: Names) -> None:
        for name in _FIELDS:
            getattr(self, name).update(getattr(other, name))


_FIELDS = [each.name for each in fields(Names)]


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """The names of some code, and of the functions inside it. The result is shared: do not change it."""
    names, path = Names(dict.fromkeys(code.co_names)), tuple[str, ...]()
    for step in dis.get_instructions(code):
        kind, name = step.opname, step.argval
        if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.loaded[name] = None
        elif kind == "PUSH_EXC_INFO":
            names.handlers[code.co_name] = None
        elif kind == "IMPORT_NAME":
            names.imported[name] = None
            names.used |= dict.fromkeys(name.split("."))
        elif kind in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            names.assigned[name] = None
        elif kind in ("STORE_DEREF", "DELETE_DEREF"):
            names.rebound[name] = None
        elif kind in ("STORE_ATTR", "DELETE_ATTR") and (
            path != ("self",) or code.co_name not in _CONSTRUCTORS
        ):
            names.stored[name] = None
        if path and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            names.dotted[path := (*path, name)] = None
        elif kind != "EXTENDED_ARG":
            path = (name,) if kind in _VARIABLES else ()
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names.add(names_in(constant))
        elif isinstance(constant, str):
            names.strings[constant] = None
        elif isinstance(constant, tuple):  # such as the keywords of a call
            names.strings |= {x: None for x in constant if isinstance(x, str)}
    names.rebound = {name: None for name in names.rebound if name in code.co_freevars}
    return names
