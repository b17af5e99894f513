"""Which labels of a variable could be sums of others, going by the arithmetic alone.

Each function takes the least and the greatest count of each label (down) in each line of the table (across).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...constraints.system import Floats, Integers

# Sums are tried on this many cells. Leaving lines out can only add to what is possible.
MOST_CELLS = 200_000
_LONGEST_RUN = 50
_MOST_LABELS_IN_BLOCKS = 200
# Above any count, and small enough for running sums of it to stay exact.
_UNBOUNDED = 2**38


@dataclass(frozen=True)
class Run:
    """The label ``head`` could be the sum of the others from ``start`` up to ``stop``.

    It is seen to be so in ``matches`` lines. ``odds`` is the logarithm of the odds against that by chance.
    """

    head: int
    start: int
    stop: int
    matches: int
    odds: float

    @property
    def length(self) -> int:
        return self.stop - self.start - 1


def _running(ends: Floats) -> Integers:
    return np.cumsum(np.pad(np.minimum(ends, _UNBOUNDED).astype(np.int64), ((1, 0), (0, 0))), axis=0)


def find_runs(low: Floats, high: Floats, base: int = 1) -> Iterator[Run]:
    """The published labels that could be the total of all others, then of their neighbours.

    ``base`` is what the counts are multiples of.
    """
    size, least, most = len(low), _running(low), _running(high)
    own_least, own_most = np.diff(least, axis=0), np.diff(most, axis=0)
    is_published = np.asarray(own_least.any(axis=1))

    def tried(heads: Integers, starts: Integers, stops: Integers) -> Iterator[Run]:
        # One line rules out most runs, at little cost.
        near = least[stops, 0] - least[starts, 0] - own_least[heads, 0] <= own_most[heads, 0]
        near &= is_published[heads]
        heads, starts, stops = heads[near], starts[near], stops[near]
        floor, ceiling = own_least[heads], own_most[heads]
        below, above = least[stops] - least[starts] - floor, most[stops] - most[starts] - ceiling
        fits = ((below <= ceiling) & (floor <= above)).all(axis=1)
        for at in np.flatnonzero(fits).tolist():
            is_seen = (below[at] == above[at]) & (floor[at] == ceiling[at]) & (floor[at] > 0)
            # A count of n meets a given sum about once in n tries.
            odds = float(np.log1p(floor[at][is_seen] / base).sum())
            yield Run(int(heads[at]), int(starts[at]), int(stops[at]), int(is_seen.sum()), odds)

    if size > 2:
        yield from tried(np.arange(size), np.zeros(size, int), np.full(size, size))
    for length in range(2, min(size - 1, _LONGEST_RUN)):
        starts = np.arange(size - length)
        yield from tried(starts + length, starts, starts + length + 1)
        yield from tried(starts, starts, starts + length + 1)


def find_blocks(low: Floats, high: Floats) -> list[int] | None:
    """Where each block starts, if the labels can be cut into blocks of two or more with the same sums."""
    size, least, most = len(low), _running(low), _running(high)
    for first in range(2, size - 1) if size <= _MOST_LABELS_IN_BLOCKS else ():
        starts = {first: [0]}
        for start in range(first, size - 1):
            if start in starts:
                below, above = least[start + 2 :] - least[start], most[start + 2 :] - most[start]
                for stop in np.flatnonzero(((below <= most[first]) & (least[first] <= above)).all(axis=1)):
                    starts.setdefault(int(stop) + start + 2, [*starts[start], start])
        if size in starts:
            return starts[size]
    return None


def find_rates(low: Floats, high: Floats) -> list[int]:
    """The labels that are one of the others as a whole percentage of another, or of all, in several lines."""
    counts, found = low[:, (low == high).all(axis=0)], []
    for label in range(len(low)) if 2 < len(low) <= 20 else ():
        rate, others = counts[label], np.delete(counts, label, axis=0)
        wholes = np.vstack([others, others.sum(axis=0)])
        fits = np.abs(100 * others[:, None] - rate * wholes) <= wholes / 2
        if np.sum((rate > 0) & (rate < 100)) > 1 and (fits.all(axis=2) & wholes.all(axis=1)).any():
            found.append(label)
    return found
