"""Where each row of a sparse factor came from, and the pass back from the last rows to the first.

Going back with probabilities gives every marginal at once. Going back with particles gives exact draws.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Particles = tuple[Array, Array]
"""The row of each particle, and the draw that it belongs to."""


class Step:
    """One state of a factor's rows. This base class is a first state, which came from nothing."""

    def __init__(self, size: int, sources: Sequence[Step] = ()):
        self.size, self.sources = size, sources
        self.height: int = 1 + max([source.height for source in sources], default=0)
        self.exchangeable = False
        """Whether a draw holds several copies of this step, which are to be put in a random order."""
        self.notes: dict[Any, Any] = {}
        """What the caller wants to read off these rows on the way back."""

    def masses(self, mass: Array) -> Sequence[Array]:
        """The mass on the rows of each source, from that on this step's."""
        return ()

    def particles(self, rows: Array, draws: Array, rng: np.random.Generator) -> Sequence[Particles]:
        """The particles that these become in each source."""
        return ()


class Link(NamedTuple):
    """Row ``i`` of a step holds ``times[i]`` copies (or one) of row ``rows[i]`` of an earlier step."""

    source: Step
    rows: Array
    times: Array | None = None


class Product(Step):
    """Rows put together from the rows of earlier steps."""

    def __init__(self, *links: Link):
        super().__init__(len(links[0].rows), [link.source for link in links])
        self.links = links

    def masses(self, mass: Array) -> Sequence[Array]:
        return [
            np.bincount(x.rows, mass if x.times is None else mass * x.times, x.source.size)
            for x in self.links
        ]

    def particles(self, rows: Array, draws: Array, rng: np.random.Generator) -> Sequence[Particles]:
        return [
            (earlier[rows], draws)
            if times is None
            else (earlier[rows].repeat(times[rows]), draws.repeat(times[rows]))
            for _, earlier, times in self.links
        ]


class Sum(Step):
    """Row ``i`` of the source went to row ``groups[i]``, and has ``shares[i]`` of its weight."""

    def __init__(self, size: int, source: Step, groups: Array, shares: Array):
        super().__init__(size, [source])
        self.groups, self.shares = groups, shares

    def masses(self, mass: Array) -> Sequence[Array]:
        return [mass[self.groups] * self.shares]

    @cached_property
    def _ladder(self) -> tuple[Array, Array, Array, Array]:
        entries = np.argsort(self.groups, kind="stable")
        entries = entries[self.shares[entries] > 0]
        sizes = np.bincount(self.groups[entries])
        return entries, self.shares[entries].cumsum(), sizes.cumsum() - sizes, sizes.cumsum() - 1

    def particles(self, rows: Array, draws: Array, rng: np.random.Generator) -> Sequence[Particles]:
        entries, cumulative, first, last = self._ladder
        found = cumulative.searchsorted(rows + rng.random(len(rows)), "right")
        return [(entries[np.clip(found, first[rows], last[rows])], draws)]


class Convolution(Step):
    """Rows that are the sums of two whole numbers. The pairs are too many to list.

    Each source's rows lie at distinct ``places``, with ``weights`` on every place from 0.
    """

    def __init__(
        self, sources: Sequence[Step], places: Sequence[Array], weights: Sequence[Array], sums: Array
    ):
        self.found = sums.nonzero()[0]
        super().__init__(len(self.found), sources)
        self.places, self.weights, self.sums = places, weights, sums

    def masses(self, mass: Array) -> Sequence[Array]:
        ratio = np.zeros(len(self.sums))
        ratio[self.found] = mass / self.sums[self.found]
        sides = zip(self.places, self.weights, self.weights[::-1])
        return [(own * np.correlate(ratio, other, "valid"))[places] for places, own, other in sides]

    def particles(self, rows: Array, draws: Array, rng: np.random.Generator) -> Sequence[Particles]:
        (left, right), sums = self.weights, self.found[rows]
        order, shares = np.argsort(sums), rng.random(len(sums))
        chosen = np.empty(len(sums), np.intp)
        for alike in np.split(order, np.flatnonzero(np.diff(sums[order])) + 1):
            total = int(sums[alike[0]])
            low, high = max(0, total - len(right) + 1), min(total + 1, len(left))
            cumulative = (left[low:high] * right[total - high + 1 : total - low + 1][::-1]).cumsum()
            chosen[alike] = low + cumulative.searchsorted((1 - shares[alike]) * cumulative[-1])
        passed = []
        for places, weights, at in zip(self.places, self.weights, (chosen, sums - chosen)):
            row_at = np.zeros(len(weights), np.intp)
            row_at[places] = np.arange(len(places))
            passed.append((row_at[at], draws))
        return passed


def _backwards(ends: Sequence[Step]) -> list[Step]:
    found = list(ends)
    seen = set(found)
    for step in found:
        for source in step.sources:
            if source not in seen:
                seen.add(source)
                found.append(source)
    return sorted(found, key=lambda step: -step.height)


def expected_rows(ends: Sequence[Step]) -> Iterator[tuple[Step, Array]]:
    """Each step behind some one-row ``ends``, with how often a draw is expected to hold each of its rows."""
    pending: dict[Step, Array] = {step: np.ones(1) for step in ends}
    for step in _backwards(ends):
        mass = pending.pop(step)
        yield step, mass
        for source, passed in zip(step.sources, step.masses(mass)):
            pending[source] = pending[source] + passed if source in pending else passed


def drawn_rows(ends: Sequence[Step], count: int, rng: np.random.Generator) -> Iterator[tuple[Step, Array]]:
    """Each step behind some one-row ``ends``, with its rows in ``count`` independent draws.

    At and behind an exchangeable step there are several rows for each draw, draw after draw.
    """
    pending: dict[Step, list[Particles]] = {
        step: [(np.zeros(count, np.intp), np.arange(count))] for step in ends
    }
    for step in _backwards(ends):
        arrived = pending.pop(step)
        rows, draws = arrived[0] if len(arrived) == 1 else map(np.concatenate, zip(*arrived))
        if step.exchangeable:
            rows = rng.permuted(rows[np.argsort(draws, kind="stable")].reshape(count, -1), axis=1).ravel()
        yield step, rows
        for source, passed in zip(step.sources, step.particles(rows, draws, rng)):
            pending.setdefault(source, []).append(passed)
