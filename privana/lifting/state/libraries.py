"""State that a library holds: its settings, and objects that are written in C."""

from __future__ import annotations

import contextlib
import copy
import decimal
import functools
import io
import logging
import os
import pickle
import queue
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from privana.lifting.noise.streams import other_threads_run_user_code
from privana.lifting.state.bytecode import Names
from privana.lifting.state.substitutes import Refusal

Access = tuple[Callable[[], Any], Callable[[Any], Any]]
"""How to read some state, and how to write back what was read."""

_LOCK = type(threading.Lock())
_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps", "flags")
_ALERTING = ("catch_warnings", "simplefilter", "filterwarnings", "seterr")
_DIGESTS = ("_hashlib", "_blake2", "_sha3", "zlib")
_PICKLED = ("Element", "BaseException", "ABCPolyBase")
_WRITES = frozenset(
    """write writelines writerow writerows truncate print dump save savetxt tofile to_csv to_json
    to_pickle""".split()
)
_READS = frozenset("read readline readlines readinto seek load loadtxt read_csv".split())


def _decimal(context: Callable[[], decimal.Context], names: Collection[str]) -> Access:
    """Plain arithmetic raises the flags, so they are state only for code that reads them."""
    fields = _DECIMAL if "flags" in names else _DECIMAL[:-1]

    def read() -> dict[str, Any]:
        values = {name: getattr(context(), name) for name in fields}
        return {name: x if isinstance(x, int | str) else dict(x) for name, x in values.items()}

    def write(saved: dict[str, Any]) -> None:
        for name, value in saved.items():
            setattr(context(), name, value)

    return read, write


def settings(names: Collection[str]) -> Iterator[Access]:
    """Those of the process that code with these names may change."""
    if "getcontext" in names or "setcontext" in names:
        yield _decimal(decimal.getcontext, names)
    if "set_printoptions" in names:
        yield np.get_printoptions, _set_printoptions
    if "chdir" in names:
        yield os.getcwd, os.chdir
    if "setrecursionlimit" in names:
        yield sys.getrecursionlimit, sys.setrecursionlimit


def _set_printoptions(options: Any) -> None:
    np.set_printoptions(**options)


class Formats:
    """The settings that decide how numbers are rounded and written, to be taken to a worker."""

    def __init__(self) -> None:
        self._decimal, self._numpy = decimal.getcontext().copy(), dict[str, Any](np.get_printoptions())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with decimal.localcontext(self._decimal), np.printoptions(**self._numpy):
            yield


class Alerts:
    """The user's settings for warnings and floating-point errors. Most code runs with both silenced."""

    def __init__(self) -> None:
        self._filters, self._errors = list(warnings.filters), dict[str, Any](np.geterr())

    @staticmethod
    def heeded_by(names: Names) -> Alerts | None:
        """The present ones, if code with these names may catch what they raise."""
        named = any(name in _ALERTING or name.endswith("Warning") for name in names.used)
        return Alerts() if names.handlers and (named or "raise" in np.geterr().values()) else None

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True), np.errstate(**self._errors):
            warnings.filters = list(self._filters)
            yield


def _is_digest(item: Any) -> bool:
    return type(item).__module__ in _DIGESTS and hasattr(item, "copy")


def _is_pickled(item: Any) -> bool:
    """Whether its pickle shows all its state."""
    if not any(base.__name__ in _PICKLED for base in type(item).__mro__):
        return False
    try:
        return bool(pickle.dumps(item))
    except Exception:
        return False


def is_opaque(item: Any) -> bool:
    """Whether it can be copied and compared, but not put back. A call that changes the copy is refused."""
    return _is_digest(item) or _is_pickled(item)


def copy_of(item: Any) -> Any:
    return item.copy() if _is_digest(item) else copy.deepcopy(item)


def _contents(item: Any) -> bytes:
    if not _is_digest(item):
        return pickle.dumps(item)
    if hasattr(item, "flush"):
        return bytes(item.copy().flush())
    return bytes(item.digest() if item.digest_size else item.digest(32))


def access_to(item: Any, names: Collection[str]) -> Access | None:
    """The state of an object, for code with these names. Raises ``Refusal`` if no trial would be harmless."""

    def refuse(saved: Any = None) -> None:
        raise Refusal(f"it changes a {type(item).__name__}, which cannot be put back")

    if isinstance(item, ContextVar):
        return lambda: _Same(_value_of(item)), lambda saved: item.set(saved.value)
    if isinstance(item, decimal.Context):
        return _decimal(lambda: item, names)
    if isinstance(item, _LOCK) and "acquire" in names and not other_threads_run_user_code():
        return item.locked, lambda locked: item.acquire() if locked else item.release()
    if isinstance(item, queue.SimpleQueue) and any(name.startswith(("put", "get")) for name in names):
        refuse()
    if isinstance(item, io.IOBase) and _has_a_place(item):
        if not item.writable() or _WRITES.isdisjoint(names):
            return (item.tell, item.seek) if item.readable() else None
        if "tell" in names or item.readable() and not _READS.isdisjoint(names):
            raise Refusal(f"it both reads and writes the open file {getattr(item, 'name', '')}")
    if type(item).__module__ == "sqlite3" and hasattr(type(item), "total_changes"):
        return lambda: item.total_changes, refuse
    if isinstance(item, logging.Logger) and not {"setLevel", "addHandler"}.isdisjoint(names):
        return lambda: (item.level, [*item.handlers]), functools.partial(_set_logger, item)
    if _is_memory(item):
        return lambda: bytes(memoryview(item)), functools.partial(_set_memory, item)
    return (lambda: _contents(item), refuse) if is_opaque(item) else None


def _set_logger(logger: logging.Logger, saved: tuple[int, list[logging.Handler]]) -> None:
    logger.setLevel(saved[0])
    logger.handlers = list(saved[1])


def _is_memory(item: Any) -> bool:
    """Whether it is a block of bytes that may be written, and is quick to compare."""
    try:
        with memoryview(item) as view:
            return not view.readonly and view.c_contiguous and view.nbytes <= 2**20
    except (TypeError, ValueError):
        return False


def _set_memory(item: Any, saved: bytes) -> None:
    np.frombuffer(item, np.uint8)[:] = list(saved)


class _Same:
    """Compares by identity."""

    def __init__(self, value: Any):
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value


def _value_of(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return None


def _has_a_place(file: Any) -> bool:
    standard = file in (sys.stdin, sys.stdout, sys.stderr)
    return not (standard or file.closed) and bool(file.seekable())
