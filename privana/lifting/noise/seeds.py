"""Seeds outside the function. One that can be guessed, or read in the code, makes the noise known."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from privana.lifting.noise import mersenne
from privana.lifting.noise.scripts import Script
from privana.lifting.noise.streams import GLOBAL, GLOBALS, stream_of

GUESSABLE_BITS = 64
"""A seed of no more bits may be a date, a time or a hash, or be found by trying each."""


def guessable_seed(source: Any, spaces: Iterable[dict[str, Any]]) -> str | None:
    """Words that name the generator's seed, if an attacker with the code of these modules can find it."""
    scripts = [script for space in spaces if (script := Script.of(space))]
    if source in GLOBALS:
        name = "np.random" if source is GLOBAL else "random"
        places = (place for script in scripts if script.is_file for place in script.seedings(source))
        return next((f"{name}, which is seeded by {place}" for place in places), None)
    kind = f"a {type(source).__name__}"
    seed = _borrowed_seed(stream_of(source), scripts)
    seed = _seed_of(source) if seed is None else seed
    bits = sum(int(word).bit_length() for word in np.ravel(np.array(seed, object))) if _whole(seed) else 0
    if seed is not None and bits <= GUESSABLE_BITS:
        return f"{kind} that was made with the seed {seed!r}"
    for script in scripts:
        if _whole(seed) and script.numbers.issuperset(np.ravel(np.array(seed, object)).tolist()):
            return f"{kind} whose seed, {seed!r}, stands in the code"
        for place in script.makings(source):
            return f"{kind} that was made by {place}"
    if isinstance(source, np.random.RandomState) and source._bit_generator.seed_seq is None:
        return f"{kind} that was given a seed"  # too long ago to be worked out
    return None


def _whole(seed: Any) -> bool:
    return seed is not None and not isinstance(seed, bytes | str)


def _seed_of(source: Any) -> Any:
    stream = getattr(source, "_bit_generator", stream_of(source))
    if isinstance(stream, random.Random):
        return _as_text(mersenne.seed_of(stream.getstate()[1][:-1]))
    sequence = getattr(stream, "seed_seq", stream)
    if sequence is not None:
        return getattr(sequence, "entropy", None)
    state = stream.state["state"]
    if isinstance(stream, np.random.MT19937):
        return mersenne.seed_of(tuple(state["key"].tolist()))
    return state["key"].tolist() if isinstance(stream, np.random.Philox) else None


def _borrowed_seed(stream: Any, scripts: list[Script]) -> int | None:
    """The number in the code that a PCG's state comes from, if the state was set or jumped.

    Its increment is fixed by the first seed, and never changes.
    """
    if not isinstance(stream, np.random.PCG64 | np.random.PCG64DXSM):
        return None

    def fits(seed: Any) -> bool:
        return type(stream)(seed).state["state"]["inc"] == stream.state["state"]["inc"]

    numbers = sorted(number for script in scripts for number in script.numbers)
    return None if fits(stream.seed_seq) else next(filter(fits, numbers), None)


def _as_text(seed: int | None) -> Any:
    """Python seeds with text by appending its hash. Other bytes are taken as the number that they spell."""
    raw = (seed or 0).to_bytes(((seed or 0).bit_length() + 7) // 8)
    text = raw[:-64]
    if hashlib.sha512(text).digest() != raw[-64:]:
        return seed
    readable = text.isascii() and text.decode().isprintable() and len(text) < 32
    return text.decode() if readable else int.from_bytes(text)
