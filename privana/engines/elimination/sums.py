"""Adding up the partial results of independent sets of records.

In a factor here, a column named by a total that is not yet complete holds its partial result.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import Attempt, NothingLeft
from privana.factors.lineage import Convolution
from privana.factors.sparse import SparseFactor, all_pairs, equal_pairs, lost_in_product
from privana.graph.analysis.bounds import Interval
from privana.graph.kernels import MAPS, snap
from privana.graph.node import Array

CASE = "case"
"""The column that numbers the values of what like records share."""
_MANY_PAIRS = 1_000_000
_LINEAR_DEPTH = 345
"""The product of two weights this far below 1, in logarithms, is still a normal double."""
Windows = Mapping[Term, Interval]


def combine(total: Any, a: Array, b: Array) -> Array:
    """Two partial results of a total, as one."""
    if not isinstance(total, Term):
        return a
    both = MAPS[total.param](a, b)
    if total.param == "add" and both.dtype.kind == "f":
        return np.where(abs(both) < 1e-13 * abs(a), 0.0, both)  # what cancels leaves only rounding
    return both


def tidy(factor: SparseFactor, attempt: Attempt) -> SparseFactor:
    """One row for each outcome, and no negligible tail."""

    def key(name: Hashable, column: Array) -> Array:
        return (
            snap(column) if isinstance(name, Term) and name.op == "total" and name.param == "add" else column
        )

    factor = factor.summed([key(*item) for item in factor.columns.items()])
    if len(factor) > attempt.short:
        factor = factor.trimmed(attempt.depth)
        attempt.lose(factor.lost)
    return factor


def within(factor: SparseFactor, windows: Windows) -> SparseFactor:
    """The rows whose partial results can still meet the conditions."""
    for total, (low, high) in windows.items():
        factor = factor.where(~((factor.columns[total] < low) | (factor.columns[total] > high)))
    if not len(factor):
        raise NothingLeft
    return factor


def product(a: SparseFactor, b: SparseFactor, attempt: Attempt, repeats: int = 1) -> SparseFactor:
    """The joint of two independent factors, with partial results of the same total combined."""
    if len(a) * len(b) > 4000 and (dense := _convolved(a, b, attempt, repeats)):
        return dense
    attempt.table(len(a) * len(b), len(a.columns.keys() | b.columns.keys()), repeats)
    return a.times(b, all_pairs(len(a), len(b)), combine, lost_in_product(a, b))


def by_case(
    a: SparseFactor, b: SparseFactor, attempt: Attempt, lost: float, repeats: int = 1
) -> SparseFactor:
    """The same for factors that are independent within each case."""
    width = len(a.columns.keys() | b.columns.keys())
    pairs = equal_pairs(a.columns[CASE], b.columns[CASE], lambda rows: attempt.table(rows, width, repeats))
    return a.times(b, pairs, combine, lost)


def _convolved(a: SparseFactor, b: SparseFactor, attempt: Attempt, repeats: int) -> SparseFactor | None:
    """The product as a direct convolution, for one sum of whole numbers. An FFT would lose the tails."""
    total = next(iter(a.columns), None)
    if not a.columns.keys() == b.columns.keys() == {total} or a.orders is not None or b.orders is not None:
        return None
    if not isinstance(total, Term) or total.param != "add":
        return None
    if np.ptp(a.logs) + np.ptp(b.logs) > 2 * _LINEAR_DEPTH:
        if len(a) * len(b) < _MANY_PAIRS or attempt.depth > _LINEAR_DEPTH:
            return None
        a, b = a.trimmed(attempt.depth), b.trimmed(attempt.depth)
        attempt.lose(max(a.lost, b.lost))
    x, y = a.columns[total], b.columns[total]
    values = np.concatenate([x - x.min(), y - y.min()])
    if not (values == np.rint(values)).all() or values.max() > 2**50:
        return None
    stride = max(int(np.gcd.reduce(values.astype(np.int64))), 1)
    places = np.split(values.astype(np.int64) // stride, [len(x)])
    work = math.prod(float(place.max()) + 1 for place in places)
    if work > 100 * len(x) * len(y) or values.max() // stride > 100 * len(values):
        return None
    seconds = (2e-9 if attempt.traced else 2e-10) * work
    attempt.budget.foresee(seconds * repeats, "adding up the records")
    attempt.budget.charge(1e-4 + seconds, "adding up the records")
    weights = [np.bincount(at, np.exp(factor.logs - factor.logs.max())) for at, factor in zip(places, (a, b))]
    sums = np.convolve(weights[0], weights[1])
    (found,) = sums.nonzero()
    logs = np.log(sums[found]) + a.logs.max() + b.logs.max()
    step = Convolution([a.step, b.step], places, weights, sums) if a.step and b.step else None
    return SparseFactor({total: x.min() + y.min() + stride * found}, logs, None, lost_in_product(a, b), step)
