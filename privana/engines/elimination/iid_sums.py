"""The partial results of many like records at once: a multinomial, repeated squaring, or separate cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from privana.engines.elimination.laws import reach
from privana.engines.elimination.sums import CASE, Windows, by_case, combine, product, tidy, within
from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import Attempt, foresee_table
from privana.factors.lineage import Link, Product
from privana.factors.sparse import SparseFactor, log_add, log_total, runs
from privana.graph.densities import log_binomial, log_poisson
from privana.graph.node import Array

_LEFT = "left"
_FEW_WAYS = 20_000
_MANY_WAYS = 200_000
_SHORT_CELL = 64


def power(one: SparseFactor, count: int, windows: Callable[[int], Windows], attempt: Attempt) -> SparseFactor:
    """The partial results of ``count`` records that are each like ``one``, in each case.

    ``windows(m)`` is what the conditions allow of ``m`` of them.
    """
    one = _exchangeable(within(one, windows(1)))
    sizes = np.bincount(one.columns[CASE])
    kinds = int(sizes.max())
    sums = sum(isinstance(name, Term) and name.param == "add" for name in one.columns)
    if kinds <= sums + 1 or (
        kinds < 9 and _log_ways(count, kinds) + math.log(len(sizes)) < math.log(_FEW_WAYS)
    ):
        return _multinomial(one, count, windows(count), attempt)
    if len(sizes) == 1:
        del one.columns[CASE]

    def grown(a: SparseFactor, b: SparseFactor, copies: int, repeats: int = 1) -> SparseFactor:
        if len(sizes) == 1:
            joint = product(a, b, attempt, repeats)
        else:
            lost = log_add(a.lost + _heaviest_case(b), b.lost + _heaviest_case(a))
            joint = by_case(a, b, attempt, lost, repeats)
        return tidy(within(joint, windows(copies)), attempt)

    result, copies = one, 1
    for bit in f"{count:b}"[1:]:
        target = 2 * copies + int(bit)
        if len(result) <= 4 * copies * len(one):  # squaring pays while the outcomes fill a line, not a plane
            copies *= 2
            result = grown(result, result, copies, max(count // copies // 2, 1) if sums else 1)
        while copies < target:
            copies += 1
            result = grown(result, one, copies, max((count - copies) // 2, 1) if copies < target else 1)
    result.columns.setdefault(CASE, np.zeros(len(result), np.intp))
    return result


def _exchangeable(one: SparseFactor) -> SparseFactor:
    one = one.taken(np.arange(len(one)))
    if one.step:
        one.step.exchangeable = True
    return one


def is_wide_histogram(one: SparseFactor, count: int) -> bool:
    """Whether each total counts one outcome of the records, and there are too many tallies to list."""
    if one.columns[CASE].any() or one.orders is not None or one.lost > -math.inf:
        return False
    totals = {name: column for name, column in one.columns.items() if isinstance(name, Term)}
    counting = all(_neutral(total) == 0 and np.count_nonzero(column) <= 1 for total, column in totals.items())
    return counting and len(one) > 3 and _log_ways(count, len(one)) > math.log(_MANY_WAYS)


def cells(
    one: SparseFactor, count: int, windows: Windows, size: Term, attempt: Attempt
) -> list[SparseFactor]:
    """The cells of a histogram, as independent Poisson counts. They are right once ``size`` is ``count``.

    Each cell can then be used and summed out before the next, so that the work grows with the number of cells
    and not with the number of tallies.
    """
    one, log_mass = _exchangeable(one), one.log_mass
    owners = {name: np.argmax(column != 0) for name, column in one.columns.items() if isinstance(name, Term)}
    found = []
    for row in range(len(one)):
        attempt.table(count + 1, 2)
        cell = SparseFactor({size: np.arange(count + 1)}, np.zeros(count + 1))
        for total in (total for total, owner in owners.items() if owner == row):
            copies = cell.columns[size] if total.param == "add" else cell.columns[size] > 0
            cell.columns[total] = np.where(copies, one.columns[total][row] * copies, 0).astype(total.dtype)
        cell = within(cell, {total: window for total, window in windows.items() if total in cell.columns})
        cell.logs = log_poisson(cell.columns[size], math.log(count) + one.logs[row] - log_mass)
        if count > _SHORT_CELL:
            cell = cell.trimmed(attempt.depth)
            attempt.lose(cell.lost)
        cell.step = one.step and Product(Link(one.step, np.full(len(cell), row), cell.columns[size]))
        found.append(cell)
    scale = count * log_mass - float(log_poisson(np.array(count), np.log(count)))
    found[0].logs, found[0].lost = found[0].logs + scale, found[0].lost + scale
    return found


def _log_ways(count: int, kinds: int) -> float:
    """Of dealing like records out to their outcomes."""
    return math.lgamma(count + kinds) - math.lgamma(count + 1) - math.lgamma(kinds)


def _heaviest_case(factor: SparseFactor) -> float:
    top = factor.logs.max()
    return log_add(
        top + math.log(np.bincount(factor.columns[CASE], np.exp(factor.logs - top)).max()), factor.lost
    )


def _neutral(total: Term) -> Any:
    if total.param == "add" or total.dtype == bool:
        return total.param == "minimum"
    limits = np.iinfo(total.dtype) if total.dtype.kind != "f" else None
    least, greatest = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    return least if total.param == "maximum" else greatest


def _multinomial(one: SparseFactor, count: int, windows: Windows, attempt: Attempt) -> SparseFactor:
    """Deal the records out to their outcomes in turn: of those left, a Binomial number take the next."""
    totals = [name for name in one.columns if isinstance(name, Term)]
    cases, sizes = np.unique(one.columns[CASE], return_counts=True)
    kinds = int(sizes.max())
    # The rows of ``one`` as a grid of cases by outcomes. A short case is padded at the front.
    places = np.arange(kinds) - (kinds - sizes[:, None])
    grid = np.lexsort([one.logs, one.columns[CASE]])[(sizes.cumsum() - sizes)[:, None] + places.clip(0)]
    logs = np.where(places >= 0, one.logs[grid], -np.inf)
    tails = np.logaddexp.accumulate(logs[:, ::-1], axis=1)[:, ::-1]
    state = SparseFactor.unit(len(cases), attempt.traced)
    state.logs = count * np.where(abs(tails[:, 0]) < 1e-14, 0.0, tails[:, 0])
    state.orders = None if one.orders is None else np.zeros(len(cases), np.intp)
    state.lost = math.log(count) + one.lost + (count - 1) * _heaviest_case(one)
    state.columns = {CASE: np.arange(len(cases)), _LEFT: np.full(len(cases), count)}
    state.columns |= {total: np.full(len(cases), _neutral(total), total.dtype) for total in totals}
    for kind in range(kinds):
        case, left = state.columns[CASE], state.columns[_LEFT]
        if kind == kinds - 1:
            attempt.table(len(state), len(state.columns))
            owners, taken, gained = np.arange(len(state)), left, np.zeros(len(state))
        else:
            log_p, log_q = ((x - tails[:, kind])[case] for x in (logs[:, kind], tails[:, kind + 1]))
            later = {total: one.columns[total][grid[:, kind:]].astype(float) for total in windows}
            low, high = _feasible(state, later, windows)
            high = np.where(log_p > -np.inf, high, np.minimum(high, 0))
            if one.orders is None and (high - low).clip(0).sum() > attempt.short:
                low, high = _likely(state, low, high, log_p, log_q, attempt)
            lengths = (high - low + 1).clip(0)
            if not windows and one.orders is None:  # rarer outcomes come first, so the growth will keep up
                growth = max(lengths.mean() / 3, 1.0) ** min(kinds - 2 - kind, 20)
                ways = len(cases) * math.exp(min(_log_ways(count, kinds), 100))
                foresee_table(attempt.budget, min(lengths.sum() * growth, ways), len(state.columns) + 12)
            attempt.table(lengths.sum(), len(state.columns) + 12)
            owners, taken = runs(lengths)
            taken += low[owners]
            gained = log_binomial(taken, left[owners], log_p[owners], log_q[owners])
        rows = grid[case[owners], kind]
        state = state.taken(owners)
        state.logs += gained
        state.columns[_LEFT] -= taken
        for total in totals:
            value = one.columns[total][rows] * (taken if total.param == "add" else True)
            state.columns[total] = np.where(
                taken > 0, combine(total, state.columns[total], value), state.columns[total]
            )
        if one.orders is not None:
            state.orders += taken * one.orders[rows]
        if isinstance(state.step, Product) and one.step:
            state.step = Product(*state.step.links, Link(one.step, rows, taken))
        state = within(state, windows if kind == kinds - 1 else {})
    state.columns[CASE] = cases[state.columns[CASE]]
    del state.columns[_LEFT]
    return tidy(state, attempt)


def _feasible(state: SparseFactor, values: Mapping[Term, Array], windows: Windows) -> tuple[Array, Array]:
    """How many may take the first of these outcomes, if the others are to bring each sum into its window."""
    case, left = state.columns[CASE], state.columns[_LEFT]
    low, high = np.zeros(len(state)), left.astype(float)
    for total, window in windows.items():
        for sign, end in zip((-1, 1), window) if total.param == "add" else ():
            # Even if all the rest take their most helpful value: slope * taken <= room.
            best = (sign * values[total][:, 1:]).min(1)[case]
            slope = sign * values[total][case, 0] - best
            room = sign * (end - state.columns[total]) - left * best
            high = np.where(slope > 0, np.fmin(high, np.floor(room / slope + 1e-6)), high)
            low = np.where(slope < 0, np.fmax(low, np.ceil(room / slope - 1e-6)), low)
            high = np.where((slope == 0) & (room < 0), -1, high)
    return np.minimum(low, left + 1).astype(np.intp), high.clip(-1).astype(np.intp)


def _likely(
    state: SparseFactor, low: Array, high: Array, log_p: Array, log_q: Array, attempt: Attempt
) -> tuple[Array, Array]:
    """Narrow the ranges to the counts that matter, and add the rest to what the state has lost."""
    left = state.columns[_LEFT]
    mean = left * np.exp(log_p)
    depth = (attempt.depth + state.logs - state.logs.max()).clip(0)
    centre, distance = np.clip(np.rint(mean), low, high), reach(mean * np.exp(log_q), depth)
    start, end = (
        np.maximum(low, centre - distance).astype(np.intp),
        np.minimum(high, centre + distance).astype(np.intp),
    )
    for edge, dropped in (start - 1, start - low), (end + 1, high - end):
        cut = dropped > 0  # masses fall away from the centre, so none dropped outweighs the one at the edge
        edges = log_binomial(edge[cut], left[cut], log_p[cut], log_q[cut])
        state.lost = log_add(
            state.lost, attempt.lose(log_total(state.logs[cut] + edges + np.log(dropped[cut])))
        )
    return start, end
