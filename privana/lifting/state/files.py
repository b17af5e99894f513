"""State in files and databases cannot be copied. Code that keeps any there is stopped before it writes."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from privana.lifting.state.reachability import Reach
from privana.lifting.state.substitutes import Refusal

_WRITING = re.compile(r"open|touch|dump|save(z|txt)?|tofile|write_\w+|to_(csv|json|pickle|excel|parquet)")
_LOOKING = frozenset("exists is_file isfile listdir iterdir glob stat getsize".split())
_SQL_CHANGE = re.compile(
    r"\s*(insert|replace)\s+(or\s+\w+\s+)?into|\s*update\s+\S+\s+set|\s*delete\s+from", re.I
)
_DATABASES = frozenset("sqlite3 sqlalchemy psycopg psycopg2 duckdb".split())


class FileUse:
    """The files that calls have opened. One that a call reads must not be what another call wrote."""

    def __init__(self, looks: bool):
        self._looks = looks
        self._read: set[str] = set()
        self._written: set[str] = set()
        self.scratch: set[str] = set()
        """The files that the present call has written from their start."""

    def opened(self, path: str, flags: int) -> None:
        reads, writes = not flags & os.O_WRONLY, bool(flags & (os.O_WRONLY | os.O_RDWR))
        if path in self.scratch:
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
    if found.libraries & _DATABASES and ":memory:" not in strings and any(map(_SQL_CHANGE.match, strings)):
        raise Refusal("it changes a database")
    if not found.libraries.isdisjoint(("shelve", "dbm")):
        raise Refusal("it keeps values in a shelf")
    if not any(map(_WRITING.fullmatch, found.names.used)):
        return None
    return FileUse(not _LOOKING.isdisjoint(found.names.used))


@contextmanager
def watching(use: FileUse) -> Iterator[None]:
    """Around one call."""
    _install_hook()
    use.scratch.clear()
    token = _USE.set(use)
    try:
        yield
    finally:
        _USE.reset(token)


@functools.cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (use := _USE.get()) and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if "__pycache__" not in path and path != os.devnull:
                use.opened(path, arguments[2])

    sys.addaudithook(hook)
