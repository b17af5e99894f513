"""Products, and library functions that are linear in one argument. Both keep Gaussian models exact."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.graph.analysis.support import is_finite
from privana.lifting.numpy.registry import array, dense, rule
from privana.lifting.proxies.arrays import numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.selections import Selection
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.proxies.widths import is_narrow

MAX_LINEAR_INPUTS = 2_000


@rule(np.dot, np.matmul)
def _dot(a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    if not x.ndim or not y.ndim:
        return x * y
    if x.ndim > 2 or y.ndim > 2 or (not isinstance(x, Selection) and x.shape[-1] != y.shape[0]):
        raise Untraceable("only products of matching vectors and matrices are traced")
    if y.ndim == 2:
        x, y = x[:, None, :] if x.ndim == 2 else x, y.T
    products = x * y
    return np.any(products, -1) if products.dtype == bool else _as_wide_as(np.sum(products, -1), products)


def _as_wide_as(total: Any, terms: Any) -> Any:
    return total if total.dtype == terms.dtype else total.astype(terms.dtype)


rule(np.inner)(lambda a, b: _dot(a, dense(b).T))
rule(np.outer)(lambda a, b: dense(a).reshape(-1, 1) * dense(b).ravel())
rule(np.trace)(lambda a: np.sum(np.diagonal(dense(a)), -1))


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: int | None = None) -> Any:
    sizes: Any = abs(array(x) * 1.0)
    if ord is not None and axis is None and sizes.ndim != 1:
        raise Untraceable("matrix norms are not traced")
    if ord in (None, 2):
        return np.sqrt(np.sum(sizes * sizes, axis))
    others: dict[float, Any] = {1: np.sum, np.inf: np.max}
    return others[ord](sizes, axis)


def _linear(function: Callable[..., Any], position: int, *args: Any, **options: Any) -> Any:
    """Read the function's matrix off its results for the unit vectors."""
    before, x, after = args[:position], dense(args[position]), args[position + 1 :]
    if is_traced((before, after, options)) or x.size > MAX_LINEAR_INPUTS:
        raise Untraceable(f"{function.__name__} is traced only for one random array of moderate size")
    if is_narrow(x.dtype) or not is_finite(numeric(x).node):
        raise Untraceable(
            f"{function.__name__} is traced only for numbers that are finite, in full precision"
        )
    images = np.array(
        [function(*before, unit.reshape(x.shape), *after, **options) for unit in np.eye(x.size)]
    )
    return _dot(images.reshape(x.size, -1).T, x.ravel()).reshape(images.shape[1:])


rule(np.linalg.solve)(functools.partial(_linear, np.linalg.solve, 1))
rule(np.gradient)(functools.partial(_linear, np.gradient, 0))
rule(np.trapezoid)(functools.partial(_linear, np.trapezoid, 0))
rule(np.polyfit)(lambda x, y, deg, w=None: _linear(np.polyfit, 1, x, y, deg, w=w))


def _sliding(function: Callable[..., Any], a: Any, v: Any, **options: Any) -> Any:
    dtype = np.result_type(dense(a).dtype, dense(v).dtype)
    if dtype.kind != "f":
        raise Untraceable(f"{function.__name__} is traced only for floats")
    return _linear(function, 0 if is_traced(a) else 1, a, v, **options)


rule(np.convolve)(lambda a, v, mode="full": _sliding(np.convolve, a, v, mode=mode))
rule(np.correlate)(lambda a, v, mode="valid": _sliding(np.correlate, a, v, mode=mode))


@rule(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    solution = _linear(lambda unit: np.linalg.lstsq(a, unit, rcond)[0], 0, b)
    _, residuals, rank, singular = np.linalg.lstsq(a, np.zeros(dense(b).shape), rcond)
    if residuals.size:
        residuals = np.sum((_dot(a, solution) - b) ** 2, axis=0).reshape(residuals.shape)
    return solution, residuals, rank, singular


@rule(np.cov)
def _cov(m: Any, y: Any = None, ddof: int = 1) -> Any:
    rows: Any = np.vstack([dense(m)] if y is None else [dense(m), dense(y)])
    centred = rows - rows.mean(axis=1, keepdims=True)
    return (_dot(centred, centred.T) / (rows.shape[1] - ddof)).squeeze()


@rule(np.corrcoef)
def _corrcoef(x: Any, y: Any = None) -> Any:
    covariance = _cov(x, y)
    spread = np.sqrt(np.diagonal(covariance))
    return np.clip(covariance / spread[:, None] / spread, -1, 1)
