"""Closed forms for jointly Normal quantities, in bits.

Each is given by a root R of its covariance ``R.T @ R``, which may be singular. The covariance itself would
round away the difference of two releases that share a large mask.
"""

from __future__ import annotations

import math

import numpy as np

from privana.measures.scores import Array

ROUNDING = 1e-12
"""A standard deviation this small beside the largest is rounding error."""


def _whitening(root: Array) -> tuple[Array, Array, float]:
    """An orthonormal basis of the root's columns, the map from them to it, and that map's rounding error."""
    scale = np.hypot.reduce(root, axis=0, initial=0.0)
    inverse = np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)
    basis, spreads, directions = np.linalg.svd(root * inverse, full_matrices=False)
    largest = spreads.max(initial=1.0)
    kept = spreads > ROUNDING * largest
    error = min(ROUNDING * largest / spreads[kept].min(initial=1.0), 1e-3)
    return basis[:, kept], (directions[kept] * inverse).T / spreads[kept], error


def mutual_information(root: Array, size: int) -> float:
    """Between the first ``size`` coordinates and the rest, from the angles between their spans."""
    (left, _, left_error), (right, _, right_error) = map(_whitening, (root[:, :size], root[:, size:]))
    if not left.size or not right.size:
        return 0.0
    overlap = right.T @ left
    cosines = np.linalg.svd(overlap, compute_uv=False)
    if cosines.max() < 0.9:
        return float(-np.log1p(-(cosines**2)).sum() / math.log(4)) + 0.0
    sines = np.linalg.svd(left - right @ overlap, compute_uv=False)
    return math.inf if sines.min() < max(left_error, right_error) else float(-np.log2(sines).sum())


def differential_entropy(root: Array) -> float:
    """1/2 log2 det(2 pi e covariance)."""
    whitening = _whitening(root)[1]
    if whitening.shape[1] < root.shape[1]:
        return -math.inf
    return float(np.linalg.slogdet(whitening / math.sqrt(2 * math.pi * math.e))[1] / -math.log(2))


def divergence(mean: Array, root: Array, prior_mean: Array, prior_root: Array) -> float:
    """The Kullback-Leibler divergence of a posterior from its prior."""
    _, whitening, error = _whitening(prior_root)
    shift = (mean - prior_mean) @ whitening
    spreads = np.linalg.svd(root @ whitening, compute_uv=False)
    if len(spreads) < len(shift) or spreads.min(initial=1.0) < error:
        return math.inf
    return max(float((shift @ shift + np.sum(spreads**2 - 1 - 2 * np.log(spreads))) / math.log(4)), 0.0)
