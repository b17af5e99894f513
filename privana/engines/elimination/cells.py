"""A continuous draw as a discrete one: the cells between the levels that it is compared with.

A value inside each cell stands for all of it, since every probe gives one answer throughout. A level that the
draw is tested to equal is a cell of its own, weighted by the density there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.engines.elimination.laws import LEAST_LOG, SCIPY_SECONDS, Outcomes, invalid
from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import Attempt, charge_table
from privana.errors import Declined
from privana.factors.sparse import log_add, log_total
from privana.graph import families
from privana.graph.kernels import MAPS, close, snap
from privana.graph.node import Array

Asked = tuple[Term, Sequence[Array]]
"""A probe, and its operands: each with one row for each row of parameters, or one for all, by any columns."""

_MOST_NODES = 2000
_NARROW = 1e-3
_LIGHT_TAILS = (
    *(families.NORMAL, families.LAPLACE, families.LOGISTIC, families.GUMBEL),
    *(families.UNIFORM, families.EXPONENTIAL, families.GAMMA, families.BETA),
)


def probe_values(probe: Term, x: Array, *operands: Array) -> Array:
    """The probe's answer where the draw is ``x``."""
    kind = probe.param[0]
    if kind in ("mean", "rate"):
        return x
    if kind == "hit":
        return close(x, operands[0])
    if kind == "side":  # the place in (below, at, above, no order)
        return np.select([close(x, operands[0]), x < operands[0], x > operands[0]], [1, 0, 2], 3)
    value = snap(operands[0] * x + operands[1])
    return np.searchsorted(probe.param[1], value, probe.param[2]) if kind == "bucket" else MAPS[kind](value)


@dataclass(frozen=True)
class Cells:
    """Intervals, or points, each with the parameters of the law on it."""

    family: families.Family
    low: Array
    high: Array
    parameters: Sequence[Array]

    def taken(self, rows: Array) -> Cells:
        return Cells(self.family, self.low[rows], self.high[rows], [x[rows] for x in self.parameters])

    def tails(self) -> tuple[Array, Array, Array]:
        """Which cells lie in the upper half, and the log probability beyond their outer and inner ends."""
        below = self.family.call("logcdf", np.array([self.low, self.high]), *self.parameters)
        above = self.family.call("logsf", np.array([self.high, self.low]), *self.parameters)
        upper = below[0] > above[0]
        outer, inner = np.where(upper, above, below)
        return upper, outer, inner

    def log_masses(self) -> Array:
        _, outer, inner = self.tails()
        logs: Array = np.where(inner > -np.inf, inner + np.log(-np.expm1(outer - inner)), inner)
        narrow = np.flatnonzero(inner - outer < _NARROW)
        if len(narrow):  # the difference has lost digits, and the density may be all but flat
            cells = self.taken(narrow)
            nodes, weights = np.polynomial.legendre.leggauss(3)
            half = (cells.high - cells.low) / 2
            density = self.family.logp(cells.low + half * (1 + nodes[:, None]), *cells.parameters)
            flat = np.ptp(density, axis=0) < 1e-2
            logs[narrow[flat]] = (density[1] + np.log(half * (weights @ np.exp(density - density[1]))))[flat]
        return logs

    def quantiles(self, shares: Array) -> Array:
        """The values that leave these shares of each cell's mass on its outer side."""
        upper, outer, inner = self.tails()
        if ((inner < LEAST_LOG) & (self.low < self.high)).any():
            raise Declined("a continuous value lies too far out in its tail to be placed")
        tail = np.maximum(np.exp(outer) + shares * (np.exp(inner) - np.exp(outer)), 5e-324)
        values = np.empty(tail.shape)
        for method, side in ("isf", upper), ("ppf", ~upper):
            values[..., side] = self.family.call(method, tail[..., side], *(x[side] for x in self.parameters))
        inside = np.clip(values, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))
        return np.where(self.low < self.high, inside, self.low)

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        return self.taken(rows).quantiles(rng.random(len(rows)))

    def means(self) -> Array:
        """By the tanh-sinh rule, which is right to rounding although a quantile function ends steeply."""
        t = np.arange(-56, 57)[:, None] / 16
        shares = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
        weights = np.cosh(t) * shares * shares[::-1]
        means: Array = (weights * self.quantiles(shares)).sum(0) / weights.sum()
        return means


def continuous_outcomes(
    draw: Term, parameters: Sequence[Array], asked: Sequence[Asked], rows: int, attempt: Attempt
) -> Outcomes:
    family = draw.param.family
    wants_mean = any(probe.param == ("mean",) for probe, _ in asked)
    if family.scipy is None or (wants_mean and family not in _LIGHT_TAILS):
        raise Declined(f"the distribution function or the mean of {draw.param.name!r} is not known")
    attempt.budget.charge(8 * SCIPY_SECONDS, "cutting continuous values into intervals")
    middle = np.broadcast_to(family.call("ppf", 0.5, *parameters), rows)
    if not np.isfinite(middle).all():
        raise invalid(draw)
    low, high = (np.broadcast_to(end, rows).astype(float)[:, None] for end in family.support(*parameters))
    lost = -math.inf
    if any(probe.param[0] in MAPS for probe, _ in asked):  # rounding cuts the whole line, so it must end
        depth = min(attempt.depth, -LEAST_LOG)
        start, end = (
            np.reshape(family.call(x, math.exp(-depth), *parameters), (-1, 1)) for x in ("ppf", "isf")
        )
        lost = math.log(2) - depth if np.isinf(high - low).any() else lost
        low, high = np.where(np.isinf(low), start, low), np.where(np.isinf(high), end, high)
    levels = [low, high, *(_levels(*pair, low, high, attempt) for pair in asked)]
    levels += [middle[:, None]] * wants_mean
    attempt.table(rows * sum(x.shape[1] for x in levels), 300 if wants_mean else 30)
    cuts = np.concatenate([np.broadcast_to(x, (rows, x.shape[1])) for x in levels], axis=1)
    cuts = np.sort(np.clip(np.where(np.isnan(cuts), low, cuts), low, high), axis=1)
    owners, places = (cuts[:, :-1] < cuts[:, 1:]).nonzero()
    cells = Cells(family, cuts[owners, places], cuts[owners, places + 1], [x[owners] for x in parameters])
    logs, values = cells.log_masses(), _inside(cells.low, cells.high, middle[owners])
    # No probe could tell a sliver from its ends, and a mass that underflowed is not thereby impossible.
    kept = ~(close(values, cells.low) | close(values, cells.high)) & (
        logs > (LEAST_LOG if wants_mean else -np.inf)
    )
    lost = attempt.lose(log_add(lost, log_total(np.fmax(logs[~kept], LEAST_LOG))))
    cells = cells.taken(kept)
    values = cells.means() if wants_mean else values[kept]
    if (close(values, cells.low) | close(values, cells.high)).any():
        raise Declined(f"the spread of {draw.param.name!r} is lost in rounding")
    found = Outcomes(owners[kept], values, logs[kept], lost, None, cells)
    hits = [operands for probe, operands in asked if probe.param == ("hit",)]
    return _with_points(draw, found, parameters, hits, rows, attempt) if hits else found


def _inside(low: Array, high: Array, middle: Array) -> Array:
    one_sided = np.where(np.isinf(low), high - 1 - abs(high), low + 1 + abs(low))
    return np.where(
        np.isinf(high - low),
        np.where(np.isinf(one_sided) | np.isnan(one_sided), middle, one_sided),
        (low + high) / 2,
    )


def _levels(probe: Term, operands: Sequence[Array], low: Array, high: Array, attempt: Attempt) -> Array:
    """The values of the draw at which the probe's answer changes."""
    kind = probe.param[0]
    if kind in ("side", "hit"):
        return operands[0].astype(float)
    if kind == "mean":
        return low
    slope, intercept = (x[..., None] for x in operands)
    if kind == "bucket":
        steps = probe.param[1]
    else:
        ends = np.array([slope * end[..., None] + intercept for end in (low, high)])
        count = float(np.max(np.ptp(ends, axis=0), where=np.isfinite(slope + intercept), initial=0)) + 3
        charge_table(attempt.budget, count * ends[0].size, 0)
        steps = np.floor(ends.min(0)) + np.arange(int(count)) - 0.5 * (kind == "rint")
    levels: Array = (steps - intercept) / slope
    return levels.reshape(len(levels), -1)


def _with_points(
    draw: Term,
    intervals: Outcomes,
    parameters: Sequence[Array],
    hits: Sequence[Sequence[Array]],
    rows: int,
    attempt: Attempt,
) -> Outcomes:
    """Add a cell for each level that the draw is tested to equal."""
    family = draw.param.family
    attempt.budget.charge(4 * SCIPY_SECONDS, "working out densities")
    levels, scales = (np.concatenate(side, axis=1).astype(float) for side in zip(*hits))
    usable = np.isfinite(levels) & np.isfinite(scales) & (scales != 0)
    order = np.argsort(np.where(usable, levels, np.inf), axis=1)
    levels, scales, usable = (np.take_along_axis(x, order, 1) for x in (levels, abs(scales), usable))
    again = usable[:, 1:] & close(levels[:, 1:], levels[:, :-1])
    if not close(scales[:, 1:], scales[:, :-1])[again].all():
        raise Declined(f"one value of {draw.param.name!r} is observed on two different scales")
    usable[:, 1:][again] = False
    owners, places = usable.nonzero()
    points, scales, given = levels[owners, places], scales[owners, places], [x[owners] for x in parameters]
    low, high = family.support(*given)
    # A window around an end of the support is only half inside it.
    at_end = close(points, low) | close(points, high)
    points = np.where(close(points, low), low, np.where(close(points, high), high, points))
    logs = family.logp(points, *given) - np.log(scales * (1 + at_end))
    if not (logs < np.inf).all():
        raise Declined(f"the density of {draw.param.name!r} is infinite at the observed value")
    grid = family.call("ppf", np.linspace(0.001, 0.999, 9)[:, None], *parameters)
    peak = np.max(family.logp(grid, *parameters)) + 1 - np.log(scales.min(initial=np.inf))
    attempt.log_peak = max(attempt.log_peak, float(peak), float(logs.max(initial=0.0)))
    kept = logs > -np.inf
    underflowed = (~kept & (points >= low) & (points <= high)).any()
    lost = log_add(intervals.lost, attempt.lose(LEAST_LOG if underflowed else -math.inf))

    def joined(first: Array, second: Array) -> Array:
        return np.concatenate([first, second[kept]])

    old, every = intervals.cells, joined(intervals.owners, owners)
    cells = Cells(family, joined(old.low, points), joined(old.high, points), [x[every] for x in parameters])
    orders = joined(np.zeros(len(intervals.owners), np.intp), np.ones(len(owners), np.intp))
    return Outcomes(
        every, joined(intervals.values, points), joined(intervals.logs, logs), lost, orders, cells
    )


def rate_outcomes(draw: Term, probes: Sequence[Term], trials: float, attempt: Attempt) -> Outcomes:
    """A Beta or Uniform chance of success, at the nodes of a Gauss rule.

    Any probability is a polynomial in the chance, of no higher degree than the trials, so the rule is exact.
    """
    from scipy import special

    family, count = draw.param.family, trials // 2 + 2
    plain = all(x.op == "const" for x in draw.inputs) and all(x.param[0] in ("rate", "mean") for x in probes)
    if family not in (families.BETA, families.UNIFORM) or not plain or not count <= _MOST_NODES:
        raise Declined(f"the continuous {draw.param.name!r} is a parameter of other draws")
    attempt.budget.charge(1e-7 * count**2, "integrating over an unknown rate")
    parameters: list[Any] = [float(x.param) for x in draw.inputs]
    alpha, beta = parameters if family is families.BETA else (1.0, 1.0)
    nodes, weights = special.roots_jacobi(int(count), beta - 1, alpha - 1)
    logs = np.log(weights / weights.sum())
    if not (logs > LEAST_LOG).all():
        raise Declined(f"the prior of {draw.param.name!r} is too narrow to integrate over")
    low, high = family.support(*parameters)
    return Outcomes(np.zeros(len(nodes), np.intp), low + (high - low) * (nodes + 1) / 2, logs)
