"""Linear rows joined by *and* and *or*, in a form that either solver reads.

A formula is only ever required, never negated. So a row may be widened, or left out, and every true
solution stays.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Linear(NamedTuple):
    """``constant`` plus the weighted variables, which is within ``error`` of the quantity that it states."""

    weights: dict[int, float]
    constant: float = 0.0
    error: float = 0.0

    def at(self, values: NDArray[Any]) -> float:
        return self.constant + math.fsum(weight * values[i] for i, weight in self.weights.items())


def combined(parts: Iterable[tuple[float, Linear]], constant: float = 0.0, error: float = 0.0) -> Linear:
    weights: dict[int, float] = {}
    for factor, part in parts:
        if factor:
            constant, error = constant + factor * part.constant, error + abs(factor) * part.error
            for i, weight in part.weights.items():
                weights[i] = weights.get(i, 0.0) + factor * weight
    return Linear(weights, constant, error)


@dataclass(frozen=True, eq=False)
class Row:
    """``low - slack <= weights @ variables <= high + slack``."""

    weights: dict[int, float]
    low: float
    high: float
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class Junction:
    every: bool
    """Whether all of the parts hold, or at least one."""
    parts: tuple[Row | Junction, ...]


Formula: TypeAlias = bool | Row | Junction
Guard: TypeAlias = tuple[int, bool] | None
"""A row counts only where this variable, which is 0 or 1, has this value."""


def _joined(every: bool, formulas: Iterable[Formula]) -> Formula:
    parts = []
    for formula in formulas:
        if isinstance(formula, Row | Junction):
            parts.append(formula)
        elif formula != every:
            return not every
    return every if not parts else parts[0] if len(parts) == 1 else Junction(every, tuple(parts))


def all_of(formulas: Iterable[Formula]) -> Formula:
    return _joined(True, formulas)


def any_of(formulas: Iterable[Formula]) -> Formula:
    return _joined(False, formulas)


class Outcome(NamedTuple):
    """What one run of a solver found."""

    solutions: Iterable[NDArray[Any]]
    finished: bool
    """Whether it is proven that there is no solution or, with an objective, no better one."""
    bound: float = math.inf
    """No solution has a greater objective."""


@dataclass
class Model:
    """It only grows, so a solver need read only what is new."""

    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)
    whole: list[bool] = field(default_factory=list)
    rows: list[tuple[Row, Guard]] = field(default_factory=list)
    products: list[tuple[int, int, int]] = field(default_factory=list)
    """The first variable is the product of the other two."""
    flags: dict[Row | Junction, int] = field(default_factory=dict)
    """For some formulas, a variable that is 1 only where they hold."""

    def variable(self, low: float, high: float, whole: bool = True) -> int:
        self.lower.append(low)
        self.upper.append(high)
        self.whole.append(whole)
        return len(self.whole) - 1

    def reach(self, weights: dict[int, float]) -> tuple[float, float]:
        """The least and the greatest weighted sum that the variables' own limits allow."""
        low = high = 0.0
        for i, weight in weights.items():
            if weight:
                a, b = weight * self.lower[i], weight * self.upper[i]
                low, high = (low + a, high + b) if weight > 0 else (low + b, high + a)
        return low, high

    def between(self, linear: Linear, low: float, high: float) -> Formula:
        least, most = self.reach(linear.weights)
        low, high = low - linear.constant, high - linear.constant
        if (low <= least and most <= high) or not linear.error < math.inf:
            return True
        if low > high or low - linear.error > most or high + linear.error < least:
            return False
        return Row(linear.weights, low, high, linear.error) if least < most else True

    def narrowed(self, passes: int = 8) -> list[tuple[float, float]]:
        """The limits of each variable that follow from the rows with no guard, one row at a time."""
        lower, upper = np.array(self.lower, float), np.array(self.upper, float)
        for row in [row for row, guard in self.rows if guard is None] * passes:
            used = [i for i, weight in row.weights.items() if weight]
            weights = np.array([row.weights[i] for i in used])
            for sign, end in ((1.0, row.high + row.slack), (-1.0, row.slack - row.low)):
                least = np.minimum(sign * weights * lower[used], sign * weights * upper[used])
                known, unknown = np.where(np.isinf(least), 0.0, least), np.isinf(least)
                room = end - (known.sum() - known) + 1e-12 * (np.abs(known).sum() + abs(end))
                limit = np.where(unknown.sum() > unknown, np.inf, room) / (sign * weights)
                upper[used] = np.where(sign * weights > 0, np.minimum(upper[used], limit), upper[used])
                lower[used] = np.where(sign * weights < 0, np.maximum(lower[used], limit), lower[used])
            if (lower > upper).any():  # the solver will find that out for itself
                return list(zip(self.lower, self.upper))
        lower[lower < -1e15], upper[upper > 1e15] = -np.inf, np.inf  # too far off to be of use
        whole = np.array(self.whole, bool)
        width, *sizes = (np.nan_to_num(abs(x), posinf=0.0) for x in (upper - lower, lower, upper))
        spare = 0.01 * width + 1e-6 * np.maximum(*sizes)  # so that the rows stay
        spare = np.where(whole, 0.0, np.where(spare > 0, spare, 0.01))
        lower, upper = np.maximum(lower - spare, self.lower), np.minimum(upper + spare, self.upper)
        return list(
            zip(
                np.where(whole, np.ceil(lower), lower).tolist(),
                np.where(whole, np.floor(upper), upper).tolist(),
            )
        )

    def flag(self, formula: Formula) -> Linear:
        """A number that may be 1 only where the formula holds, and may always be 0."""
        if not isinstance(formula, Row | Junction):
            return Linear({}, float(formula))
        if formula not in self.flags:
            self.flags[formula] = self.variable(0, 1)
            self.require(formula, (self.flags[formula], True))
        return Linear({self.flags[formula]: 1.0})

    def require(self, formula: Formula, guard: Guard = None) -> None:
        if not isinstance(formula, Row | Junction):
            self.rows += [] if formula else [(Row({}, 1, 1), guard)]
        elif isinstance(formula, Row):
            self.rows.append((formula, guard))
        elif formula.every:
            for part in formula.parts:
                self.require(part, guard)
        else:
            flags = combined([(1.0, self.flag(part)) for part in formula.parts])
            self.rows.append((Row(flags.weights, 1, math.inf), guard))
