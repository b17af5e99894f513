"""Where each row of a sparse factor came from, and the pass back from the last rows to the first.

Going back with probabilities gives every marginal at once. Going back with particles gives exact draws.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Link(NamedTuple):
    """Row ``i`` of a step holds ``times[i]`` copies (or one) of row ``rows[i]`` of an earlier step."""

    source: Step
    rows: Array
    times: Array | None = None


@dataclass(eq=False)
class Step:
    """One state of a factor's rows."""

    size: int
    links: Sequence[Link] = ()
    groups: Array | None = None
    """For a step that summed rows, the row that each entry of the link went to."""
    shares: Array | None = None
    """The share that each entry of the link has in its group."""
    exchangeable: bool = False
    """Whether a draw holds several copies of this step, which are to be put in a random order."""
    notes: dict[Hashable, Any] = field(default_factory=dict)
    """What the caller wants to read off these rows on the way back."""

    def __post_init__(self) -> None:
        self.height: int = 1 + max([link.source.height for link in self.links], default=0)

    @cached_property
    def _ladder(self) -> tuple[Array, Array, Array]:
        assert self.groups is not None and self.shares is not None
        entries = np.argsort(self.groups, kind="stable")
        entries = entries[self.shares[entries] > 0]
        return entries, self.shares[entries].cumsum(), np.bincount(self.groups[entries]).cumsum() - 1

    def split(self, rows: Array, rng: np.random.Generator) -> Array:
        """For each row, one of the entries that were summed into it, in proportion to their shares."""
        entries, cumulative, last = self._ladder
        found = cumulative.searchsorted(rows + rng.random(len(rows)), "right")
        chosen: Array = entries[np.clip(found, np.where(rows > 0, last[rows - 1] + 1, 0), last[rows])]
        return chosen


def _backwards(ends: Sequence[Step]) -> list[Step]:
    found = list(ends)
    seen = set(found)
    for step in found:
        for link in step.links:
            if link.source not in seen:
                seen.add(link.source)
                found.append(link.source)
    return sorted(found, key=lambda step: -step.height)


def expected_rows(ends: Sequence[Step]) -> Iterator[tuple[Step, Array]]:
    """Each step behind some one-row ``ends``, with the expected number of times that a draw holds each row."""
    pending = {step: np.ones(1) for step in ends}
    for step in _backwards(ends):
        mass = pending.pop(step)
        yield step, mass
        if step.groups is not None:
            mass = mass[step.groups] * step.shares
        for source, rows, times in step.links:
            passed = np.bincount(rows, mass if times is None else mass * times, source.size)
            pending[source] = pending[source] + passed if source in pending else passed


def drawn_rows(ends: Sequence[Step], count: int, rng: np.random.Generator) -> Iterator[tuple[Step, Array]]:
    """Each step behind some one-row ``ends``, with its rows in ``count`` independent draws.

    At and behind an exchangeable step there are several rows for each draw, draw after draw.
    """
    pending = {step: [(np.zeros(count, np.intp), np.arange(count))] for step in ends}
    for step in _backwards(ends):
        arrived = pending.pop(step, None)
        if arrived is None:
            continue
        rows, owners = arrived[0] if len(arrived) == 1 else map(np.concatenate, zip(*arrived))
        if step.exchangeable:
            rows = rng.permuted(rows[np.argsort(owners, kind="stable")].reshape(count, -1), axis=1).ravel()
        yield step, rows
        if step.groups is not None:
            rows = step.split(rows, rng)
        for source, earlier, times in step.links:
            if times is None:
                passed = earlier[rows], owners
            else:
                passed = earlier[rows].repeat(times[rows]), owners.repeat(times[rows])
            pending.setdefault(source, []).append(passed)
