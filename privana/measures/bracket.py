"""What an estimator vouches for: a range that holds its bias, and the chance error around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privana.estimate import Estimate, Z, student
from privana.measures.scores import Array

RULE_OF_THREE = 3.0
"""An event that n draws never showed has probability below 3 / n, with 95% confidence."""


@dataclass(frozen=True)
class Bracket:
    value: float
    low: float
    """In expectation, no more than the truth."""
    high: float
    """In expectation, no less than the truth."""
    method: str
    stderr: float = 0.0
    unseen: float = 0.0
    """What events too rare to have been drawn could add."""
    least: float = -math.inf
    most: float = math.inf
    """``least`` and ``most`` are the trivial bounds."""
    exact: bool = False

    @staticmethod
    def exactly(value: float, method: str) -> Bracket:
        return Bracket(value, value, value, method, exact=True)

    def clip(self, value: float) -> float:
        return float(min(max(value, self.least), self.most))

    @property
    def chance(self) -> float:
        """The part of the half-width that more draws shrink."""
        return Z * self.stderr + self.unseen / 2

    @property
    def interval(self) -> tuple[float, float]:
        margin = Z * self.stderr
        low, high = min(self.low - margin, self.value), max(self.high + margin + self.unseen, self.value)
        return self.clip(low), self.clip(high)

    @property
    def half_width(self) -> float:
        low, high = self.interval
        return 0.0 if low == high else (high - low) / 2

    def estimate(self) -> Estimate:
        if self.exact:
            return Estimate.exactly(self.clip(self.value), self.method)
        stderr = self.stderr or (self.half_width / Z if math.isfinite(self.half_width) else 0.0)
        return Estimate(self.clip(self.value), float(stderr), self.interval, False, self.method)

    def mapped(self, function: Callable[[float], float]) -> Bracket:
        """A monotone function of the same. Its chance error goes into the ends."""
        low, high = sorted(map(function, self.interval))
        value = function(self.clip(self.value))
        method = self.method.replace("lower", "upper") if function(2.0) < function(1.0) else self.method
        return Bracket(value, low, high, method, exact=self.exact)

    def within(self, least: float, most: float) -> Bracket:
        """The same, with what else is known of the possible range."""
        least = max(least, self.least)
        return replace(self, least=min(least, most), most=max(min(most, self.most), min(least, most)))

    def widened(self, margin: float, method: str) -> Bracket:
        """The same, for a model that may be this far from the true one."""
        return replace(self, low=self.low - margin, high=self.high + margin, method=method, exact=False)

    def raised(self, other: Bracket) -> Bracket:
        """The same, with another's lower bound and value if that bound is the higher."""
        if other.low - Z * other.stderr <= self.low - Z * self.stderr:
            return self
        if other.interval[0] > self.interval[1]:  # what the upper end rested on is disproved
            return other.within(self.least, self.most)
        stderr = max(self.stderr, other.stderr)
        low = max(self.interval[0], other.interval[0]) + Z * stderr
        method = other.method if self.interval[1] >= self.most else self.method
        value = min(max(other.value, self.low), self.interval[1])
        return replace(self, value=value, low=low, stderr=stderr, method=method)


def summed(terms: Sequence[Bracket]) -> Bracket:
    """The sum of independent estimates."""
    fields = ("value", "low", "high", "unseen", "least", "most")
    return Bracket(
        **{field: sum(getattr(term, field) for term in terms) for field in fields},
        method=", ".join(dict.fromkeys(term.method for term in terms)),
        stderr=math.hypot(*(term.stderr for term in terms)),
        exact=all(term.exact for term in terms),
    )


def standard_error(values: Array, groups: Array | None = None) -> float:
    """Of the mean, where only draws of different groups are independent.

    With few groups it is widened, so that Z of it is Student's 95% margin.
    """
    deviations = values - values.mean()
    count = len(values)
    if groups is not None:
        count = int(np.count_nonzero(np.bincount(groups)))
        deviations = np.bincount(groups, deviations)
    if count < 2:
        return math.inf
    spread = math.sqrt(float(deviations @ deviations) * count / (count - 1)) / len(values)
    return spread * student(count) / Z


def folds_of(draws: int, groups: Array | None, count: int) -> Array:
    """A fold for each draw, such that no group is divided."""
    return np.arange(draws) % count if groups is None else groups % count
