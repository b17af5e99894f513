"""Cut a release along its junction tree, and put the bounds together by Dobra and Fienberg (2000).

Tables on the two sides of an exactly known separator put no further limit on each other. So a cell is at
most the least of its pieces' upper bounds, and at least the sum of their lower bounds less the separators.
When each piece is a published table the release is decomposable, and this is a closed form.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..constraints.solver import Progress
from ..constraints.system import Integers
from .bounds import Bounds, Solution
from .general import Equations, cliques_of
from .release import Margin, Release, summed
from .rules import Rules

CLOSED_FORM = "closed form"

Axes = frozenset[int]


@dataclass(frozen=True)
class _Piece:
    """Some axes of the full table. It shares ``separator`` with the pieces before it."""

    axes: Axes
    separator: Axes


class Decomposition:
    """The pieces of a release whose tables are known to agree in pairs."""

    def __init__(self, release: Release) -> None:
        self._shape = release.full_shape
        self._exact = exact = [m for m in release.margins if m.is_exact and m.axes <= release.finest]
        grouped = [release.beneath(m.axes) for m in release.margins if not m.axes <= release.finest]
        self._pieces = _pieces(release, exact)
        self._published: dict[_Piece, Solution] = {}
        unknown = []
        for piece in self._pieces:
            if any(piece.axes <= m.axes for m in exact) and not any(own <= piece.axes for own in grouped):
                self._published[piece] = _published(release, exact, piece.axes)
            else:
                unknown.append((piece, _restricted(release, exact, piece.axes)))
        # Small pieces go first, and leave the time that they do not need to the large ones.
        unknown.sort(key=lambda entry: math.prod(entry[1].full_shape))
        self._sizes = [2 * math.prod(part.full_shape) for _, part in unknown]
        self._unknown = {piece: Equations(part) for piece, part in unknown}

    def solve(self, deadline: float, progress: Progress, rules: Rules | None) -> Solution:
        """Valid bounds, as sharp as the rules need and the time allows. Without rules, all are wanted."""
        solved, sizes = dict(self._published), self._sizes
        for turn, (piece, equations) in enumerate(self._unknown.items()):

            def report(settled: int, total: int, turn: int = turn) -> None:
                progress(sum(sizes[:turn]) + sizes[turn] * settled // total, sum(sizes))

            share = (deadline - monotonic()) / (len(sizes) - turn)
            solved[piece] = equations.solve(monotonic() + share, report, rules)
        solutions = {piece: solved[piece] for piece in self._pieces}
        cells = [solution.cells for solution in solutions.values()]
        proven = seen = self._joined([(own.lower, own.upper) for own in cells])
        if not (fits := all(solution.fits for solution in solutions.values())):
            seen = proven[0] + 1, proven[0] - 1
        elif not all(own.sharp.all() for own in cells):
            seen = self._joined([(own.least, own.most) for own in cells])
        return Solution(
            min({solution.method for solution in solutions.values()} - {CLOSED_FORM}, default=CLOSED_FORM),
            Bounds(*proven, *seen),
            {title: own for solution in solutions.values() for title, own in solution.suppressed.items()},
            fits,
            partial(_witness, solutions, self._shape),
        )

    def _joined(self, ranges: list[tuple[Integers, NDArray[Any]]]) -> tuple[Integers, NDArray[Any]]:
        # The arrays grow with each piece, so only the last step has the size of the full table.
        lower, upper = ranges[0]
        for piece, (low, high) in zip(self._pieces[1:], ranges[1:]):
            lower, upper = lower + (low - _known(self._exact, piece.separator)), np.minimum(upper, high)
        return np.asarray(np.maximum(lower, 0)), upper


def _pieces(release: Release, exact: list[Margin]) -> list[_Piece]:
    """The cliques of the junction tree, merged across each separator whose counts are not known exactly."""
    tree = cliques_of(release)
    pieces: list[_Piece] = []
    homes: list[int] = []
    for clique, separator, parent in zip(tree.cliques, tree.separators, tree.parents):
        if pieces and not any(separator <= margin.axes for margin in exact):
            home = 0 if parent is None else homes[parent]
            pieces[home] = replace(pieces[home], axes=pieces[home].axes | clique)
        else:
            home = len(pieces)
            pieces.append(_Piece(clique, separator))
        homes.append(home)
    return pieces or [_Piece(frozenset(), frozenset())]


def _known(exact: list[Margin], axes: Axes) -> Integers:
    return summed(next(margin.low for margin in exact if axes <= margin.axes), axes).astype(np.int64)


def _published(release: Release, exact: list[Margin], axes: Axes) -> Solution:
    """A piece that was published in full, which leaves nothing unknown in its margins either."""

    def pinned(counts: Integers) -> Bounds:
        return Bounds(counts, counts, counts, counts)

    counts = _known(exact, axes)
    suppressed = {
        margin.title: pinned(summed(counts, margin.axes)[margin.suppressed])
        for margin in release.margins
        if margin.axes <= axes and margin.suppressed.any()
    }
    return Solution(CLOSED_FORM, pinned(counts), suppressed, True, lambda *ask: counts)


def _restricted(release: Release, exact: list[Margin], axes: Axes) -> Release:
    """What the release says of some axes. The others keep their place, with a single label."""
    margins = [margin for margin in release.margins if release.beneath(margin.axes) <= axes]
    levels = {axis: level for axis, level in release.levels.items() if level.finer in axes}
    known = [margin.axes for margin in exact if margin.axes <= axes]
    for margin in exact:
        shared = margin.axes & axes
        if not any(shared <= covered for covered in known):
            counts = summed(margin.low, shared)
            margins.append(
                Margin(margin.title + ", summed", shared, counts, counts, np.zeros(counts.shape, bool))
            )
            known.append(shared)
    variables = {
        name: labels if axis in axes or axis in levels else labels[:1]
        for axis, (name, labels) in enumerate(release.variables.items())
    }
    return replace(release, variables=variables, margins=tuple(margins), levels=levels)


def _witness(
    solutions: dict[_Piece, Solution],
    shape: tuple[int, ...],
    cell: tuple[int, ...] | None,
    is_upper: bool,
    deadline: float,
) -> Integers | None:
    """Join the pieces' witnesses. Both sides queue their people by separator, and are paired in order.

    Those who match ``cell`` so far stand first. Those who match it in the next piece stand first too for
    the greatest overlap, and last for the least. People move in runs, so the work is not one step a person.
    """

    def queue(places: Integers, counts: Integers, axes: Axes, leads: bool) -> tuple[Integers, Integers]:
        matches = (places == (cell or 0))[:, sorted(axes)].all(axis=1)
        order = np.lexsort((matches != leads, *places.T[sorted(piece.separator)]))
        return places[order], np.cumsum(counts[order])

    seen: Axes = frozenset()
    for piece, solution in solutions.items():
        own = cell and tuple(at if axis in piece.axes else 0 for axis, at in enumerate(cell))
        table = solution.witness(own, is_upper, deadline)
        if table is None or len(solutions) == 1:
            return None if table is None else table.copy()
        runs = np.argwhere(table), table[table > 0]
        if not seen:
            places, counts = runs
        else:
            queues = queue(places, counts, seen, True), queue(*runs, piece.axes, is_upper)
            cuts = np.union1d(queues[0][1], queues[1][1])
            # A place is 0 on the axes that its side lacks, and the two agree on the separator.
            places = np.maximum(*(where[np.searchsorted(ends, cuts)] for where, ends in queues))
            counts = np.diff(cuts, prepend=0)
        seen |= piece.axes
    joined = np.zeros(shape, np.int64)
    joined[tuple(places.T)] = counts
    return joined
