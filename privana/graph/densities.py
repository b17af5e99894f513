"""Log densities, where SciPy's are slow in an inner loop or lose digits far in a tail.

Each holds inside the support. ``Family.logp`` is the way to call them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from privana.graph.node import Array

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(128)])
_STIRLING = np.array([math.lgamma(k + 1) - k * math.log(max(k, 1)) + k for k in range(32)])


def log_poisson(count: Array, log_mean: Array) -> Array:
    """Loader's saddle-point form, whose large terms cancel on paper and not in floating point."""
    mean, k = np.exp(log_mean), np.maximum(count, 1.0)
    series = np.log(2 * np.pi * k) / 2 + (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / k**2) / k**2) / k**2) / k
    stirling = np.where(count < len(_STIRLING), _STIRLING.take(count, mode="clip"), series)
    ratio = np.where(abs(k - mean) < mean / 2, np.log1p((k - mean) / mean), np.log(k) - log_mean)
    return np.where(count > 0, count - mean - k * ratio - stirling, -mean)


def log_binomial(count: Array, trials: Array, log_p: Array, log_q: Array) -> Array:
    log_trials = np.log(trials)
    both = log_poisson(count, log_trials + log_p) + log_poisson(trials - count, log_trials + log_q)
    logs: Array = both - log_poisson(trials, log_trials)
    return logs


def _times(count: Any, log: Any) -> Any:
    return np.where(count == 0, 0.0, count * log)


def _log_factorial(count: Array) -> Any:
    return _LOG_FACTORIALS.take(count, mode="clip")


def poisson(x: Any, mean: Any) -> Any:
    x = np.asarray(x, np.int64)
    if x.max(initial=0) >= len(_LOG_FACTORIALS):
        return log_poisson(x, np.log(mean))
    return _times(x, np.log(mean)) - mean - _log_factorial(x)


def binomial(x: Any, n: Any, p: Any) -> Any:
    x, n = np.asarray(x, np.int64), np.asarray(n, np.int64)
    if n.max(initial=0) >= len(_LOG_FACTORIALS):
        return log_binomial(x, n, np.log(p), np.log1p(-p))
    ways = _log_factorial(n) - _log_factorial(x) - _log_factorial(n - x)
    return ways + _times(x, np.log(p)) + _times(n - x, np.log1p(-p))


def gamma(x: Any, shape: Any, scale: Any) -> Any:
    from scipy import special

    return special.xlogy(shape - 1, x) - x / scale - (special.gammaln(shape) + shape * np.log(scale))


def beta(x: Any, a: Any, b: Any) -> Any:
    from scipy import special

    return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)


def normal(x: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * np.square((x - mean) / sd) - np.log(sd * np.sqrt(2 * np.pi))


def laplace(x: Any, mean: Any, scale: Any) -> Any:
    return -np.abs(x - mean) / scale - np.log(2 * scale)


def geometric(x: Any, p: Any) -> Any:
    return _times(x - 1, np.log1p(-p)) + np.log(p)
