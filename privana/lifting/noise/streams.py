"""The states of real generators: reading, comparing, seeding and putting back."""

from __future__ import annotations

import copy
import itertools
import random
import sys
import threading
import traceback
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from privana.lifting.packages import is_installed

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
SOURCES = (*GENERATORS, np.random.BitGenerator, np.random.SeedSequence)
GLOBAL = np.random.random.__self__  # type: ignore[attr-defined]
"""The generator behind ``np.random``'s functions."""
GLOBALS = (GLOBAL, random.random.__self__)  # type: ignore[attr-defined]
IN_WORKER: ContextVar[bool] = ContextVar("in a worker", default=False)
_OVERLAP = 10_000
"""Two streams are compared over this many words."""


def stream_of(source: Any) -> Any:
    """The object that holds a source's state. Two ``Generator`` objects may share one."""
    if isinstance(source, random.SystemRandom):
        return None
    return source.bit_generator if isinstance(source, np.random.Generator) else source


def state_of(stream: Any) -> Any:
    if isinstance(stream, random.Random):
        return stream.getstate()
    return stream.get_state(legacy=False) if isinstance(stream, np.random.RandomState) else stream.state


def fingerprint(state: Any) -> Hashable:
    """A hashable form of a state."""
    if isinstance(state, dict | list):
        return tuple(map(fingerprint, state.values() if isinstance(state, dict) else state))
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _set_state(stream: Any, state: Any) -> None:
    if isinstance(stream, np.random.SeedSequence):
        type(stream).__init__(stream, **state)
    elif isinstance(stream, np.random.BitGenerator):
        stream.state = state
    else:
        (stream.setstate if isinstance(stream, random.Random) else stream.set_state)(state)


def _seed(stream: Any, seed: np.random.SeedSequence) -> None:
    words = seed.generate_state(4)
    if isinstance(stream, np.random.SeedSequence):
        type(stream).__init__(stream, words.tolist())
    elif isinstance(stream, np.random.BitGenerator):
        stream.state = type(stream)(seed).state
    elif isinstance(stream, random.Random):
        stream.seed(words.tobytes())
    elif type(bits := stream._bit_generator) is np.random.MT19937:
        stream.seed(words)
    else:
        stream.set_state(type(bits)(seed).state)


def other_threads_run_user_code() -> bool:
    """Whether the global generators may be in use. A notebook's own threads run only library code.

    Another query counts, since it may call its function at any moment. Threads that privana starts do not.
    """
    if threading.active_count() == 1 or IN_WORKER.get():
        return False
    own = {thread.ident for thread in threading.enumerate() if thread.name == "privana"}
    return any(
        frame.f_globals.get("__name__", "").startswith("privana.")
        or not (frame.f_code.co_filename.startswith("<frozen") or is_installed(frame.f_code.co_filename))
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident() and thread not in own
        for frame, _ in traceback.walk_stack(top)
    )


class Generators:
    """The generators that some code may draw from.

    The global ones are among them, unless another thread may be using them: to seed or rewind those would
    make that thread's noise known, or repeat it. Nor are they for ``quiet`` code, which has no way to them.
    """

    def __init__(self, others: Iterable[Any], spawns: bool = False, quiet: bool = False):
        others = [stream_of(source) for source in others if source not in GLOBALS]
        if spawns:  # children come from the seed, not from the state
            others += [x.seed_seq for x in others if isinstance(x, np.random.BitGenerator) and x.seed_seq]
        self._borrowed = () if quiet or other_threads_run_user_code() else GLOBALS
        self.all = list({id(stream): stream for stream in (*self._borrowed, *others)}.values())
        first: dict[Hashable, int] = {}
        states = self.states() if others else range(len(self.all))
        self._groups = [first.setdefault(fingerprint(state), len(first)) for state in states]
        self.has_twins = len(first) < len(self.all)
        """Whether two have one state. Those are given one seed, so that their noise stays the same."""

    def states(self) -> list[Any]:
        return list(map(state_of, self.all))

    def moved(self, states: list[Any]) -> list[Any]:
        """Those that have been drawn from since they had these states."""
        return [x for x, state in zip(self.all, states) if fingerprint(state_of(x)) != fingerprint(state)]

    def seed(self, seed: int) -> None:
        for stream, group in zip(self.all, self._groups):
            _seed(stream, np.random.SeedSequence(seed, spawn_key=(group,)))

    @contextmanager
    def preserved(self) -> Iterator[list[Any]]:
        states = self.states()
        try:
            yield states
        finally:
            for stream, state in zip(self.all, states):
                _set_state(stream, state)


def overlap(sources: Iterable[Any]) -> bool:
    """Whether one generator is a few draws behind another, so that it will repeat the other's noise."""
    streams = {id(x): x for x in map(stream_of, sources) if not isinstance(x, np.random.SeedSequence)}
    if len(streams) < 2:
        return False
    words = [_next_words(copy.deepcopy(stream)) for stream in streams.values()]
    return any(a.find(b[:16]) > 0 for a, b in itertools.permutations(words, 2))


def _next_words(stream: Any) -> bytes:
    if isinstance(stream, random.Random):
        return stream.randbytes(4 * _OVERLAP)
    return bytes(getattr(stream, "_bit_generator", stream).random_raw(_OVERLAP).tobytes())
