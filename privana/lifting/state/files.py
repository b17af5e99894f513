"""State in files and databases cannot be copied. Code that keeps any there is stopped before it writes."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import tempfile
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from privana.lifting.state.bytecode import names_in
from privana.lifting.state.reachability import Reach
from privana.lifting.state.substitutes import Refusal
from privana.lifting.syntax.source import definition_of

_WRITING = re.compile(
    r"open|touch|mkdir|makedirs|unlink|dump|save(z|txt)?|tofile|write_\w+|to_(csv|json|pickle|excel|parquet)"
)
_LOOKING = frozenset("exists is_file isfile is_dir isdir listdir iterdir glob stat getsize".split())
_SQL_CHANGE = re.compile(
    r"\s*(insert|replace)\s+(or\s+\w+\s+)?into|\s*update\s+\S+\s+set|\s*delete\s+from"
    r"|\s*(alter|drop)\s+table|\s*create\s+table.*\sas\s",
    re.I,
)
_EVENTS = frozenset("open os.mkdir os.remove tempfile.mkdtemp tempfile.mkstemp".split())
_DATABASES = frozenset("sqlite3 sqlalchemy psycopg psycopg2 duckdb".split())


class FileUse:
    """The files that calls have opened. One that a call reads must not be what another call wrote."""

    def __init__(self, looks: bool):
        self._looks = looks
        self._read: set[str] = set()
        self._written: set[str] = set()
        self.scratch: set[str] = set()
        """The files that the present call has written from their start, and its temporary folders."""

    def _is_scratch(self, path: str) -> bool:
        return path in self.scratch or any(path.startswith(folder + os.sep) for folder in self.scratch)

    def altered(self, path: str) -> None:
        """Note that a file or folder is about to be made or removed."""
        if self._looks and not self._is_scratch(path):
            raise Refusal(f"it makes or removes {path}, which later calls would find")

    def opened(self, path: str, flags: int) -> None:
        reads, writes = not flags & os.O_WRONLY, bool(flags & (os.O_WRONLY | os.O_RDWR))
        if self._is_scratch(path):
            return
        if writes and (path in self._read or self._looks):
            raise Refusal(f"it writes to the file {path}, which later calls would find")
        if flags & (os.O_TRUNC | os.O_EXCL):
            self.scratch.add(path)
        elif reads and (writes or path in self._written):
            raise Refusal(f"it both reads and writes the file {path}")
        (self._written if writes else self._read).add(path)


_USE: ContextVar[FileUse | None] = ContextVar("files", default=None)


def file_use(found: Reach) -> FileUse | None:
    """A new record for code that may write files. Raises ``Refusal`` if it changes a database."""
    strings = found.names.strings
    databases = found.libraries & _DATABASES and ":memory:" not in strings
    if databases and ("to_sql" in found.names.used or any(map(_SQL_CHANGE.match, strings))):
        raise Refusal("it changes a database")
    if not found.libraries.isdisjoint(("shelve", "dbm")):
        raise Refusal("it keeps values in a shelf")
    if not any(map(_WRITING.fullmatch, found.names.used)):
        return None
    return FileUse(any(map(_looks, found.functions)))


def _looks(function: types.FunctionType) -> bool:
    """Whether it asks which files there are, other than to make a folder that is missing."""
    if _LOOKING.isdisjoint(names_in(function.__code__).used):
        return False
    if (definition := definition_of(function)) is None:
        return True
    guards = [node for node in ast.walk(definition) if isinstance(node, ast.If) and _makes_a_folder(node)]
    harmless = {part for guard in guards for part in ast.walk(guard.test)}
    rest = (node for node in ast.walk(definition) if node not in harmless)
    return any(getattr(node, "attr", getattr(node, "id", "")) in _LOOKING for node in rest)


def _makes_a_folder(branch: ast.If) -> bool:
    calls = [getattr(getattr(line, "value", None), "func", None) for line in (*branch.body, *branch.orelse)]
    return all(call and ast.unparse(call).endswith(("mkdir", "makedirs")) for call in calls)


@contextmanager
def watching(use: FileUse) -> Iterator[None]:
    """Around one call."""
    _install_hook()
    with suppress(OSError):
        tempfile.gettempdir()  # its first call writes a file
    use.scratch.clear()
    token = _USE.set(use)
    try:
        yield
    finally:
        _USE.reset(token)


@functools.cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not (use := _USE.get()) or isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if "__pycache__" in path or path == os.devnull:
            return
        if event == "open":
            use.opened(path, arguments[2])
        elif event.startswith("tempfile"):
            use.scratch.add(path)
        elif os.path.lexists(path) == (event == "os.remove"):
            use.altered(path)

    sys.addaudithook(hook)
