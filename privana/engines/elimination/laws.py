"""The outcomes of one discrete draw, for each row of its parameters, accurate far into the tails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import Attempt
from privana.errors import Declined
from privana.factors.sparse import log_total, runs
from privana.graph import families
from privana.graph.node import Array

SCIPY_SECONDS = 1e-4
"""The overhead of one call of a SciPy distribution."""
LEAST_LOG = -700.0
"""SciPy's probabilities below this may have underflowed."""


class Outcomes(NamedTuple):
    """For each row of parameters in turn, the possible values."""

    owners: Array
    values: Array
    logs: Array
    lost: float = -math.inf
    """The logarithm of a bound on the probability left out of any one row."""
    orders: Array | None = None
    cells: Any = None
    """For a continuous draw, the intervals that the values stand for."""


def reach(variance: Array, depth: Any) -> Array:
    """A count passes its mean by this much with probability under ``exp(-depth)`` (Bernstein)."""
    distance: Array = np.ceil(depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * variance)) + 1
    return distance


def discrete_outcomes(draw: Term, parameters: Sequence[Array], rows: int, attempt: Attempt) -> Outcomes:
    if draw.op == "choice":
        return _choices(draw, parameters, rows, attempt)
    family = draw.param.family
    if family is families.BERNOULLI:
        chances = np.array([1 - parameters[0], parameters[0]], float).T
        return _listed(draw, chances)
    low, high = (np.broadcast_to(end, rows).astype(float) for end in family.support(*parameters))
    lost = -math.inf
    if not (high - low).max() <= attempt.short and family is not families.DISCRETE_UNIFORM:
        start, end, lost = _bulk(draw, parameters, attempt.depth)
        lost = attempt.lose(lost if (start > low).any() or (end < high).any() else -math.inf)
        low, high = np.maximum(low, start), np.minimum(high, end)
    if not (low <= high).all():
        raise invalid(draw)
    attempt.table((high - low + 1).sum(), 2)
    owners, places = runs((high - low + 1).astype(np.intp))
    values = low.astype(np.int64)[owners] + places
    if family is families.DISCRETE_UNIFORM:
        return Outcomes(owners, values, -np.log(high - low + 1)[owners])
    attempt.budget.charge(SCIPY_SECONDS + 1e-7 * len(values), "working out probabilities")
    logs = family.logp(values, *(parameter[owners] for parameter in parameters))
    if np.isnan(logs).any() or (lost > -math.inf and abs(log_total(logs) - math.log(rows)) > 1e-9):
        raise invalid(draw)
    possible = logs > -np.inf
    return Outcomes(owners[possible], values[possible], logs[possible], lost)


def _bulk(draw: Term, parameters: Sequence[Array], depth: float) -> tuple[Any, Any, float]:
    """The ends of a range, and the logarithm of a bound on the probability outside it."""
    family, last = draw.param.family, parameters[-1]
    if family is families.POISSON or family is families.BINOMIAL:
        mean = last if family is families.POISSON else parameters[0] * last
        distance = reach(mean if family is families.POISSON else mean * (1 - last), depth)
        return np.floor(mean - distance), np.ceil(mean + distance), math.log(2) - depth
    if family is families.GEOMETRIC:
        return 1, np.ceil(-depth / np.log1p(-last)) + 1, -depth
    if family.scipy is None:
        raise Declined(f"the tail of {draw.param.name!r} is not known in closed form")
    depth = min(depth, -LEAST_LOG)
    middle = family.call("ppf", 0.5, *parameters)
    for distance in 2.0 ** np.arange(3, 24):
        tails = (
            family.call("sf", middle + distance, *parameters),
            family.call("cdf", middle - distance, *parameters),
        )
        if np.max(tails) < math.exp(-depth):
            return middle - distance, middle + distance, math.log(2) - depth
    raise Declined(f"the tail of {draw.param.name!r} is too long to list")


def _choices(draw: Term, parameters: Sequence[Array], rows: int, attempt: Attempt) -> Outcomes:
    attempt.table(rows * (len(parameters) if draw.param is None else draw.param.shape[1]), 0)
    chances = (
        np.transpose(parameters) if draw.param is None else draw.param.take(parameters[0], 0, mode="clip")
    )
    return _listed(draw, chances / chances.sum(1, keepdims=True))


def _listed(draw: Term, chances: Array) -> Outcomes:
    if not chances.min() >= 0:
        raise invalid(draw)
    owners, values = chances.nonzero()
    return Outcomes(owners, values, np.log(chances[owners, values]))


def invalid(draw: Term) -> Declined:
    assert draw.origin is not None
    return Declined(f"{draw.origin[0].param.name!r} may be given a parameter outside its range")
