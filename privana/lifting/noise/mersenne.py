"""The seed of a Mersenne Twister, worked out from its state, since neither Python nor NumPy keeps it.

Each step of MT19937 (Matsumoto and Nishimura, 1998), and of its two ways to seed, can be undone.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from privana.graph.node import Array

_N, _M, _MATRIX, _TOP = 624, 397, np.uint32(0x9908B0DF), np.uint32(0x80000000)
_INDEX = np.arange(_N, dtype=np.uint32)
ROUNDS = 160
"""A state is followed back through this many blocks, which is 100,000 words."""


@functools.lru_cache(maxsize=32)
def seed_of(words: tuple[int, ...]) -> int | None:
    """The number that these 624 words were seeded with, if it has fewer than 10,000 bits."""
    state = np.array(words, np.uint32)
    for _ in range(ROUNDS):
        if (seed := _single(state)) is not None or (seed := _by_array(state)) is not None:
            return seed
        state = _untwisted(state)
    return None


def _spread(state: Array, factor: int) -> Array:
    return np.asarray((state ^ (state >> 30)) * np.uint32(factor))


def _single(state: Array) -> int | None:
    """Undo ``init_genrand``, which NumPy uses for one integer."""
    if not np.array_equal(state[2:], _spread(state[1:-1], 1812433253) + _INDEX[2:]):
        return None
    mixed = (int(state[1]) - 1) * pow(1812433253, -1, 2**32) % 2**32
    return mixed ^ (mixed >> 30)


@functools.cache
def _start() -> Array:
    return np.asarray(np.random.RandomState(19650218).get_state()[1])  # type: ignore[index]


def _by_array(state: Array) -> int | None:
    """Undo ``init_by_array``. It adds the words of the seed in a cycle, so a short seed shows as a period."""
    first_pass = (state[3:] + _INDEX[3:]) ^ _spread(state[2:-1], 1566083941)
    added = first_pass[1:] - (_start()[4:] ^ _spread(first_pass[:-1], 1664525))  # from the fourth word on
    repeats: Sequence[int] = np.flatnonzero(added[1 : _N // 2] == added[0]).tolist()
    for period in (step + 1 for step in repeats):
        if np.array_equal(added[period:], added[:-period]):
            key = np.roll(added[:period], 3) - _INDEX[:period]
            return int.from_bytes(key.astype("<u4").tobytes(), "little")
    return None


def _unmixed(mixed: Array) -> Array:
    """The top bit of one word and the other bits of the next, from what the twist made of them."""
    odd = mixed >> 31
    return np.asarray(((mixed ^ (odd * _MATRIX)) << 1) | odd)


def _untwisted(state: Array) -> Array:
    """The block before."""
    joined = np.zeros(_N, np.uint32)

    def old() -> Array:
        return np.asarray((joined & _TOP) | (np.roll(joined, 1) & ~_TOP))

    joined[_N - _M :] = _unmixed(state[_N - _M :] ^ state[:_M])
    joined[: _N - _M] = _unmixed(state[: _N - _M] ^ old()[_M:])
    joined[-1:] = (joined[-1:] & _TOP) | (_unmixed(old()[-1:] ^ old()[_M - 1]) & ~_TOP)  # for the first word
    return old()
