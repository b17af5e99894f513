"""Log densities for the samplers' inner loops, where SciPy's argument checks would cost most of the time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from privana.graph import families
from privana.graph.families import Family
from privana.graph.node import Array

_FORMULAS: dict[Family, Callable[..., Any]] = {
    families.NORMAL: lambda x, mu, sd: -0.5 * np.square((x - mu) / sd) - np.log(sd * np.sqrt(2 * np.pi)),
    families.LAPLACE: lambda x, mu, b: -np.abs(x - mu) / b - np.log(2 * b),
    families.UNIFORM: lambda x, lower, upper: -np.log(upper - lower),
    families.EXPONENTIAL: lambda x, scale: -x / scale - np.log(scale),
    families.GAMMA: lambda x, k, scale: xlogy(k - 1, x) - x / scale - (gammaln(k) + k * np.log(scale)),
    families.BETA: lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
    families.BERNOULLI: lambda x, p: np.where(x == 1, np.log(p), np.log1p(-p)),
    families.BINOMIAL: lambda x, n, p: (
        _log_factorial(n) - _log_factorial(x) - _log_factorial(n - x) + xlogy(x, p) + xlog1py(n - x, -p)
    ),
    families.POISSON: lambda x, mu: xlogy(x, mu) - mu - _log_factorial(x),
    families.GEOMETRIC: lambda x, p: xlog1py(x - 1, -p) + np.log(p),
    families.DISCRETE_UNIFORM: lambda x, lower, upper: -np.log(upper - lower + 1),
}
_LOG_FACTORIALS = gammaln(np.arange(4096) + 1)


def _log_factorial(k: Array) -> Any:
    if np.max(k) >= len(_LOG_FACTORIALS):
        return gammaln(k + 1)
    return _LOG_FACTORIALS.take(np.asarray(k, np.intp), mode="clip")


def has_density(family: Family) -> bool:
    return family.scipy is not None or family.density is not None


def log_density(family: Family, x: Array, *parameters: Any) -> Array:
    """As ``family.logp``, but never NaN. The values of a discrete family must be whole."""
    with np.errstate(all="ignore"):
        if family not in _FORMULAS:
            return np.asarray(np.fmax(family.logp(x, *parameters), -np.inf))
        logp = _FORMULAS[family](x, *parameters)
        if family not in families.LOCATION_SCALE:
            low, high = family.support(*parameters)
            logp = np.where((x >= low) & (x <= high), logp, -np.inf)
        return np.asarray(np.fmax(logp, -np.inf))


def log_peak(family: Family, *parameters: Any) -> Array | None:
    """The greatest log density at these parameters, where it is known."""
    if family in families.LOCATION_SCALE or family is families.UNIFORM:
        return log_density(family, parameters[0], *parameters)
    if family in (families.EXPONENTIAL, families.STUDENT_T):
        return log_density(family, np.zeros(()), *parameters)
    return None


def carried(family: Family, x: Array, old: list[Any], new: list[Any], rng: np.random.Generator) -> Array:
    """Values that follow a change of parameters, so that a draw from the old law is one from the new.

    Where it is cheap each value keeps its quantile. Doing it with the two laws exchanged undoes it, in law.
    """
    if family in families.LOCATION_SCALE:
        return np.asarray(new[0] + (x - old[0]) * (new[1] / old[1]))
    if family is families.UNIFORM:
        return np.asarray(new[0] + (x - old[0]) * ((new[1] - new[0]) / (old[1] - old[0])))
    if family is families.EXPONENTIAL:
        return np.asarray(x * (new[0] / old[0]))
    if family is families.BERNOULLI:
        u = rng.random(x.shape)
        return np.asarray(np.where(x == 1, u * old[0], old[0] + u * (1 - old[0])) < new[0])
    return family.sample(rng, x.shape, *new)
