"""The shortest statements that an intruder can make with certainty, from the cells proven empty."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..constraints.system import Mask
from ..errors import TooLarge
from .release import Release
from .rules import Rules
from .variables import describe_cell

# Work is counted in cells of margins. Each margin also has a fixed cost.
_MAX_WORK = 200_000_000
_WORK_PER_MARGIN = 10_000

Axes = tuple[int, ...]
Statement = tuple[str, dict[Hashable, Any], dict[Hashable, Any], str]


def longest_searchable(shape: tuple[int, ...]) -> int:
    """How many variables a statement may have before there are too many margins to search."""
    cells, margins = np.ones(1), np.ones(1)
    for size in shape:
        cells, margins = np.convolve(cells, [1, size]), np.convolve(margins, [1, 1])
    return int(np.count_nonzero(np.cumsum(cells + _WORK_PER_MARGIN * margins) <= _MAX_WORK)) - 1


def attributions(release: Release, empty: Mask, longest: int | None) -> pd.DataFrame:
    """Statements from which no variable can be dropped, shortest first.

    Those that follow from the structural zeros alone are left out: they were known beforehand.
    """
    longest = empty.ndim if longest is None else min(longest, empty.ndim)
    statements: list[Statement] = []
    if (empty & ~release.structural).any():
        if longest > (limit := longest_searchable(empty.shape)):
            raise TooLarge(f"There are too many margins to search for every statement. Pass longest={limit}.")
        learnt = dict(_empty_margins(empty, longest))
        known = dict(_empty_margins(np.broadcast_to(release.structural, empty.shape), longest))
        for axes in sorted(learnt, key=lambda axes: (len(axes), axes)):
            statements += _statements(release, learnt, known, axes)
    return pd.DataFrame(statements, columns=["kind", "condition", "conclusion", "sentence"])


def tells_of(release: Release, rules: Rules, sensitive: list[int], empty: Mask, occupied: Mask) -> bool:
    """Whether it breaks the rule on zeros to know that these cells are empty, and those may be occupied."""
    if rules.ignores_zeros or not (empty & ~release.structural).any():
        return False
    for axis in sensitive:
        # What is learnt of a region is learnt of its towns too, so they are no part of the group.
        finer = release.finer_levels(axis)
        for learnt, known, seen in _groups(empty, release.structural, occupied, {axis, *finer}):
            if rules.zeros == "disclose":
                is_told = (learnt & ~known).any((axis, *finer)) & seen.any((axis, *finer))
            else:
                before, after = (
                    _only_choice(np.asarray(cells.all(finer, keepdims=True)), axis)
                    for cells in np.broadcast_arrays(known, learnt)
                )
                is_told = after & ~before & seen.any(finer, keepdims=True)
            if is_told.any():
                return True
    return not sensitive


def _groups(empty: Mask, known: Mask, occupied: Mask, kept: set[int]) -> Iterator[tuple[Mask, Mask, Mask]]:
    """The cells, and their margins over the variables that structural zeros tie to others.

    That all in a chapter of causes died of its only cause is no news, but that all in a ward did is.
    """
    if (empty & ~known).any():
        yield empty, known, occupied
        for axis, size in enumerate(known.shape):
            if size > 1 and axis not in kept:
                kept = kept | {axis}
                over = (np.asarray(cells.all(axis, keepdims=True)) for cells in (empty, known, ~occupied))
                yield from _groups(next(over), next(over), ~next(over), kept)


def _empty_margins(empty: Mask, longest: int, axis: int = 0, kept: Axes = ()) -> Iterator[tuple[Axes, Mask]]:
    """Every margin of up to ``longest`` variables that has an empty cell."""
    if not empty.any():
        return
    if axis == empty.ndim:
        yield kept, empty
        return
    yield from _empty_margins(np.asarray(empty.all(axis, keepdims=True)), longest, axis + 1, kept)
    if len(kept) < longest and empty.shape[axis] > 1:
        yield from _empty_margins(empty, longest, axis + 1, (*kept, axis))


def _statements(
    release: Release, learnt: dict[Axes, Mask], known: dict[Axes, Mask], axes: Axes
) -> Iterator[Statement]:
    # A statement is not news if a shorter one implies it, or if it held beforehand.
    shorter = {axis: tuple(other for other in axes if other != axis) for axis in axes}
    earlier: list[tuple[int | None, Mask]] = [
        (a, learnt[rest]) for a, rest in shorter.items() if rest in learnt
    ]
    if axes in known:
        earlier.append((None, known[axes]))
    negative = learnt[axes]
    for _, empty in earlier:
        negative = negative & ~empty
    for cell in release.cells(axes, negative):
        yield "negative", cell, {}, f"No one has {describe_cell(cell)}." if cell else "No one is counted."
    for axis in axes:
        positive = _only_choice(learnt[axes], axis)
        for dropped, empty in earlier:
            if dropped != axis and positive.any():
                positive = positive & ~_only_choice(empty, axis)
        name = list(release.variables)[axis]
        for cell in release.cells(axes, positive):
            conclusion = {name: cell.pop(name)}
            who = f"Everyone with {describe_cell(cell)}" if cell else "Everyone"
            yield "positive", cell, conclusion, f"{who} has {describe_cell(conclusion)}."


def _only_choice(empty: Mask, axis: int) -> Mask:
    """The cells that are the only ones along ``axis`` not known to be empty."""
    return np.asarray(~empty & (empty.sum(axis, keepdims=True) == empty.shape[axis] - 1))
