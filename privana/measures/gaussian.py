"""Closed forms for jointly Normal quantities, in bits. Covariances may be singular."""

from __future__ import annotations

import math

import numpy as np

from privana.measures.scores import Array

ROUNDING = 1e-13
"""A variance this small beside the largest is rounding error."""


def _whitening(covariance: Array) -> tuple[Array, float]:
    """Rows that map the quantity to independent standard Normals, and the rounding error of that map."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    inverse = np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)
    variances, directions = np.linalg.eigh(covariance * np.outer(inverse, inverse))
    largest = variances.max(initial=1.0)
    kept = variances > ROUNDING * largest
    rows = (directions[:, kept] / np.sqrt(variances[kept])).T * inverse
    return rows, ROUNDING * largest / variances[kept].min(initial=1.0)


def mutual_information(covariance: Array, size: int) -> float:
    """Between the first ``size`` coordinates and the rest, from their canonical correlations."""
    (left, left_error), (right, right_error) = map(
        _whitening, (covariance[:size, :size], covariance[size:, size:])
    )
    if not left.size or not right.size:
        return 0.0
    explained = np.linalg.svd(left @ covariance[:size, size:] @ right.T, compute_uv=False) ** 2
    if explained.max() > 1 - min(max(left_error, right_error), 1e-6):
        return math.inf
    return float(-np.log1p(-explained).sum() / math.log(4)) + 0.0


def differential_entropy(covariance: Array) -> float:
    """1/2 log2 det(2 pi e covariance)."""
    if len(_whitening(covariance)[0]) < len(covariance):
        return -math.inf
    return float(np.linalg.slogdet(2 * math.pi * math.e * covariance)[1] / math.log(4))


def divergence(mean: Array, covariance: Array, prior_mean: Array, prior_covariance: Array) -> float:
    """The Kullback-Leibler divergence of a posterior from its prior."""
    rows, error = _whitening(prior_covariance)
    shift = rows @ (mean - prior_mean)
    ratios = np.linalg.eigvalsh(rows @ covariance @ rows.T)
    if ratios.min(initial=1.0) < min(error, 1e-6):
        return math.inf
    return max(float((shift @ shift + np.sum(ratios - 1 - np.log(ratios))) / math.log(4)), 0.0)
