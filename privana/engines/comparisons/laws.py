"""The log chance that one continuous draw lies in an interval, accurate far into both tails."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.errors import Declined
from privana.graph import families
from privana.graph.node import Array

FLOOR = -700.0
"""Below this, the logs that SciPy gives may have underflowed."""
_SLIVER = 1e-13
"""An interval this narrow may be one number, reached by two orders of arithmetic."""


def _laplace(z: Array) -> Array:
    return np.where(z < 0, z - math.log(2), np.log1p(-np.exp(-abs(z)) / 2))


def _normal(z: Array) -> Array:
    from scipy import special

    return np.asarray(special.log_ndtr(z))


def _gumbel_above(z: Array) -> Array:
    return np.where(z > 40, -z, np.log(-np.expm1(-np.exp(-z))))


def _symmetric(below: Callable[[Array], Array]) -> tuple[Any, Any]:
    return below, lambda z: below(-z)


_TAILS = {
    families.LAPLACE: _symmetric(_laplace),
    families.NORMAL: _symmetric(_normal),
    families.LOGISTIC: _symmetric(lambda z: -np.logaddexp(0, -z)),
    families.GUMBEL: (lambda z: -np.exp(-z), _gumbel_above),
    families.EXPONENTIAL: (lambda z: np.log(-np.expm1(-z)), lambda z: -z),
    families.UNIFORM: (np.log, lambda z: np.log1p(-z)),
}
"""The log chances below and above a standardised value."""


def log_difference(larger: Array, smaller: Array) -> Array:
    return np.where(larger > -np.inf, larger + np.log(-np.expm1(np.minimum(smaller - larger, 0))), -np.inf)


class Continuous:
    """A family with fixed parameters. Call its methods with NumPy's warnings off."""

    def __init__(self, family: families.Family, parameters: tuple[float, ...]):
        self.family, self.parameters = family, parameters
        self.low, self.high = map(float, family.support(*parameters))
        self.precise = family in _TAILS
        if family in families.LOCATION_SCALE:
            self.centre, self.scale = parameters
        elif family is families.UNIFORM:
            self.centre, self.scale = self.low, self.high - self.low
        elif family is families.EXPONENTIAL:
            self.centre, self.scale = 0.0, parameters[0]
        elif family.scipy is None:
            raise Declined(f"the chances of a {family.name} draw have no formula")
        else:
            first, self.centre, third = family.call("ppf", [0.25, 0.5, 0.75], *parameters).tolist()
            self.scale = third - first
        if not (0 < self.scale < math.inf and math.isfinite(self.centre)):
            raise Declined(f"a {family.name} draw has the parameters {parameters}")
        peak = [self.centre] if family is families.LAPLACE else []
        self.kinks = [at for at in (self.low, self.high, *peak) if math.isfinite(at)]
        """Where the density is not smooth."""

    def _floored(self, logs: Array, inside: Array) -> Array:
        return np.where(inside, np.maximum(logs, FLOOR), logs)

    def log_density(self, x: Array) -> Array:
        logs = self.family.logp(x, *self.parameters)
        return logs if self.precise else self._floored(logs, (self.low < x) & (x < self.high))

    def _tail(self, x: Array, above: bool) -> Array:
        if self.precise:
            return np.asarray(_TAILS[self.family][above]((x - self.centre) / self.scale))
        logs = self.family.call("logsf" if above else "logcdf", x, *self.parameters)
        return self._floored(logs, x < self.high if above else x > self.low)

    def log_between(self, low: Any, high: Any) -> Array:
        low, high = np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)
        if (high == math.inf).all():
            return self._tail(low + np.zeros(high.shape), True)
        if (low == -math.inf).all():
            return self._tail(high + np.zeros(low.shape), False)
        upper = low > self.centre + self.scale / 2
        larger = np.where(upper, self._tail(low, True), self._tail(high, False))
        smaller = np.where(upper, self._tail(high, True), self._tail(low, False))
        logs = log_difference(larger, smaller)
        if (narrow := (larger - smaller < 1e-3) & (low < high)).any():  # the difference has lost its digits
            logs[narrow] = self._narrow(*(np.broadcast_to(end, logs.shape)[narrow] for end in (low, high)))
        if not self.precise:
            logs = np.maximum(logs, FLOOR)
        return np.where(self.empty(low, high), -np.inf, logs)

    def _narrow(self, low: Array, high: Array) -> Array:
        """By the two-point Gauss rule, on each side of the peak."""
        starts = np.array([low, np.clip(self.centre, low, high)])
        widths = np.array([starts[1], high]) - starts
        nodes = starts + widths * (0.5 + np.array([-1, 1])[:, None, None] / math.sqrt(12))
        logs = np.where(widths > 0, self.log_density(nodes) + np.log(widths / 2), -np.inf)
        return np.asarray(np.logaddexp.reduce(logs.reshape(4, -1)))

    def is_sliver(self, low: float, high: float) -> bool:
        """Whether an interval is too narrow to say if it is empty."""
        low, high = max(low, self.low), min(high, self.high)
        return 0 < high - low <= _SLIVER * max(min(abs(low), abs(high), 1e300), self.scale)

    def empty(self, low: Any, high: Any) -> Any:
        return high - low <= _SLIVER * np.maximum(
            np.minimum(np.minimum(abs(low), abs(high)), 1e300), self.scale
        )


continuous = functools.lru_cache(maxsize=1024)(Continuous)
