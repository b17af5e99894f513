"""Bounds for any release, by way of a system of equations.

There is an unknown for each cell of the full table, and an equation for each published sum. A sum that is
known only to lie in an interval gains one more unknown: how far it falls short of the interval's top.
"""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy import sparse

from ..constraints.search import Progress, Solved, find_solution, solve
from ..constraints.system import Integers, Mask, NoSolution, System
from ..errors import ImpossibleObservation, TooLarge
from ..factors import JunctionTree, junction_tree
from .bounds import Bounds, Solution
from .release import Margin, Release, summed
from .variables import describe_cell

MAX_TERMS = 20_000_000


@dataclass(frozen=True)
class _Block:
    """The equations of one margin. The arrays are laid out like it, with -1 for none."""

    margin: Margin
    row: Integers
    shortfall: Integers


def solve_general(release: Release, deadline: float, progress: Progress) -> Solution:
    """Valid bounds, sharp as far as the time allows."""
    system, blocks, unlimited = _equations(release)
    tree = junction_tree([margin.axes for margin in release.margins], dict(enumerate(release.shape)))
    rearrange = partial(_rearranged, tree, release.shape) if len(tree.cliques) > 1 else None
    try:
        solved = solve(system, deadline, progress, rearrange)
    except NoSolution as failure:
        raise _contradiction(release, blocks, failure.rows) from None
    shape, size = release.shape, unlimited.size
    lower, upper = solved.system.lower, solved.system.upper
    sharp = (solved.least == lower) & (solved.most == upper)
    cells = _bounds(
        lower[:size].reshape(shape), upper[:size].reshape(shape), sharp[:size].reshape(shape), unlimited
    )
    suppressed = {}
    for margin in release.margins:
        if not (hidden := margin.suppressed).any():
            continue
        if block := next((block for block in blocks if block.margin is margin), None):
            top, column = system.totals[block.row[hidden]], block.shortfall[hidden]
            is_unlimited = summed(unlimited, margin.axes)[hidden] > 0
            bounds = _bounds(top - upper[column], top - lower[column], sharp[column], is_unlimited)
        else:
            bounds = Bounds(cells.lower[hidden], cells.upper[hidden], cells.sharp[hidden])
        suppressed[margin.title] = bounds
    may_be_empty = ((solved.most <= 0) & (lower == 0) & (upper > 0))[:size].reshape(shape)
    witness = partial(_witness, solved, shape)
    return Solution("integer programming", cells, may_be_empty, suppressed, witness)


def _rearranged(
    tree: JunctionTree[int], shape: tuple[int, ...], columns: Integers, values: Integers
) -> Integers:
    """Any table with the same sums on the cliques fits too, so one solution attains all their closed form."""
    table, is_cell = np.zeros(shape, np.int64), columns < math.prod(shape)
    table.flat[columns[is_cell]] = values[is_cell]
    cliques = [summed(table, clique) for clique in tree.cliques]
    overlap = sum(summed(counts, shared) for counts, shared in zip(cliques[1:], tree.separators[1:]))
    extremes = np.stack([values, values])
    for row, bound in zip(extremes, (np.maximum(sum(cliques) - overlap, 0), reduce(np.minimum, cliques))):
        row[is_cell] = np.broadcast_to(bound, shape).flat[columns[is_cell]]
    return extremes


def _bounds(lower: Integers, upper: Integers, sharp: Mask, unlimited: Mask) -> Bounds:
    return Bounds(lower, np.where(unlimited, np.inf, upper) if unlimited.any() else upper, sharp)


def _equations(release: Release) -> tuple[System, list[_Block], Mask]:
    shape, size = release.shape, math.prod(release.shape)
    sums = _needed([margin for margin in release.margins if margin.low.size < size])
    if size * len(sums) > MAX_TERMS:
        raise TooLarge(
            f"This release needs integer programming, on {size:,} cells in each of {len(sums)} tables; the "
            f"limit for their product is {MAX_TERMS:,}. Audit one area at a time, or merge categories."
        )
    lower, upper = np.zeros(shape), np.full(shape, np.inf)
    for margin in release.margins:
        np.minimum(upper, margin.high, out=upper)
        if margin.low.size == size:
            np.maximum(lower, margin.low, out=lower)
    # A cell that nothing limits meets every demand on it once it passes the largest, so it can stop there.
    unlimited = np.asarray(upper == np.inf)
    enough = max(margin.low.max() for margin in release.margins) + 1
    ceiling = np.where(unlimited, enough, upper).astype(np.int64)
    uppers, totals, blocks = [ceiling.ravel()], [np.zeros(0, np.int64)], []
    entries = [np.zeros((2, 0), np.int64)]
    rows, columns = 0, size
    for margin in sums:
        is_stated = (margin.low > 0) | (margin.high < np.inf) | margin.suppressed
        is_interval = is_stated & ((margin.low < margin.high) | margin.suppressed)
        block = _Block(margin, _numbered(is_stated, rows), _numbered(is_interval, columns))
        reach = summed(ceiling, margin.axes)
        low = margin.low.astype(np.int64)
        # Sums of ceilings can pass 2**53, so they stay out of floating point.
        high = np.minimum(margin.high, 2.0**62).astype(np.int64)
        top = np.clip(reach, low, high)
        row_of_cell = np.broadcast_to(block.row, shape).ravel()
        counted = np.flatnonzero(row_of_cell >= 0)
        entries.append(np.stack([row_of_cell[counted], counted]))
        entries.append(np.stack([block.row[is_interval], block.shortfall[is_interval]]))
        totals.append(top[is_stated])
        uppers.append((top - low)[is_interval])
        blocks.append(block)
        rows, columns = rows + len(totals[-1]), columns + len(uppers[-1])
    places = np.concatenate(entries, axis=1)
    matrix = sparse.csc_array((np.ones(places.shape[1], np.int64), tuple(places)), (rows, columns))
    floor = np.pad(lower.ravel().astype(np.int64), (0, columns - size))
    return System(matrix, np.concatenate(totals), floor, np.concatenate(uppers)), blocks, unlimited


def _needed(margins: list[Margin]) -> list[Margin]:
    """Leave out margins that are sums of an exact one. They have been checked against it."""
    needed = list(margins)
    for margin in margins[::-1]:
        finer = (other for other in needed if other is not margin and margin.axes <= other.axes)
        if not margin.suppressed.any() and any(other.is_exact for other in finer):
            needed = [other for other in needed if other is not margin]
    return needed


def _numbered(chosen: Mask, first: int) -> Integers:
    return np.where(chosen, first - 1 + np.cumsum(chosen).reshape(chosen.shape), -1)


def _contradiction(release: Release, blocks: list[_Block], rows: Integers) -> ImpossibleObservation:
    involved = [(block.margin, at) for block in blocks if (at := np.isin(block.row, rows)).any()]
    place = ""
    if involved and len(rows) <= len(blocks):
        margin, at = involved[0]
        place = f" It shows at {describe_cell(release.cells(margin.axes, at)[0])} in {margin.title}."
    return ImpossibleObservation(
        f"No table of whole counts fits all of {'; '.join(margin.title for margin in release.margins)}."
        f"{place} Check that they count the same population, and state any rounding."
    )


def _witness(
    solved: Solved, shape: tuple[int, ...], cell: tuple[int, ...], is_upper: bool, deadline: float
) -> Integers | None:
    assert solved.example is not None
    lower, upper = solved.system.lower.copy(), solved.system.upper.copy()
    column = np.ravel_multi_index(cell, shape)
    lower[column] = upper[column] = (upper if is_upper else lower)[column]
    found = find_solution(replace(solved.system, lower=lower, upper=upper), solved.example, deadline)
    return None if found is None else found[: math.prod(shape)].reshape(shape)
