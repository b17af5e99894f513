"""The sparse saddle-point system of standard Normal variables under linear constraints.

    [ P  C' ] [ u ]   [ force ]      P is 1 for a standard Normal variable and 0 for a hub.
    [ C  0  ] [ l ] = [ value ]

Eliminating by least degree takes records out before the totals and shared means that link them, so
neither the covariance of the records nor that of the releases is formed. Constraints may be redundant.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from privana.errors import Declined
from privana.graph.analysis.affine import MAX_COEFFICIENTS, unrivalled
from privana.graph.node import Array

MAX_DENSE = 4000
"""Unknowns that all depend on each other."""
_MAX_PRODUCTS = 4e9
_CANCELLED = 1e-13
"""A pivot this small beside the terms that made it is rounding error: its constraint repeats others."""
_MAX_REFINEMENTS = 12


@dataclass(frozen=True)
class _Round:
    gone: Array
    kept: Array
    inverse: Array
    multipliers: Any


class Saddle:
    """The factorised system. It declines unless it solves a random trial problem to rounding."""

    def __init__(self, constraints: Any, hubs: int):
        self.width = constraints.shape[1]
        precision = sparse.diags_array((np.arange(self.width) < self.width - hubs).astype(float))
        self._matrix = sparse.block_array([[precision, constraints.T], [constraints, None]], format="csr")
        self._rounds: list[_Round] = []
        self._core: Array | None = None
        rng = np.random.default_rng(0)
        self._factorise(rng)
        self._passes = self._passes_needed(constraints, rng)

    def _factorise(self, rng: np.random.Generator) -> None:
        pivots = self._matrix.diagonal()
        links = self._matrix - sparse.diags_array(pivots)
        magnitude = np.abs(pivots)
        # Ties go to the constraints, so that one side of a dense block goes in one round.
        order = (rng.random(len(pivots)) + (np.arange(len(pivots)) < self.width)) / 2
        while (usable := np.abs(pivots) > _CANCELLED * magnitude).any():
            degree = np.diff(links.indptr).astype(float)
            least, size = degree[usable].min(), len(pivots)
            if size <= MAX_DENSE and least > max(30, size / 10):
                self._core = _pseudo_inverse(links.toarray() + np.diag(pivots), magnitude)
                return
            chosen = unrivalled(links, usable & (degree <= 2 * least + 1), degree + order)
            gone, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
            products = (degree[gone] ** 2).sum()
            fill = min(products, len(kept) ** 2) + links.nnz
            if products > _MAX_PRODUCTS or fill > MAX_COEFFICIENTS or len(self._rounds) > 1000:
                raise Declined(f"more than {MAX_DENSE:,} releases and records all depend on each other")
            rows = links[kept]
            coupling, inverse = rows[:, gone], 1 / pivots[gone]
            multipliers = coupling @ sparse.diags_array(inverse)
            update = multipliers @ coupling.T
            change = update.diagonal()
            links = rows[:, kept] - (update - sparse.diags_array(change))
            magnitude = magnitude[kept] + coupling.power(2) @ np.abs(inverse)
            pivots, order = pivots[kept] - change, order[kept]
            self._rounds.append(_Round(gone, kept, inverse[:, None], multipliers))

    def _substitute(self, right: Array) -> Array:
        heads = []
        for step in self._rounds:
            heads.append(right[step.gone])
            right = right[step.kept] - step.multipliers @ heads[-1]
        solution = np.zeros_like(right) if self._core is None else self._core @ right
        for step in reversed(self._rounds):
            wider = np.empty((len(step.gone) + len(step.kept), right.shape[1]))
            wider[step.kept] = solution
            wider[step.gone] = heads.pop() * step.inverse - step.multipliers.T @ solution
            solution = wider
        return solution

    def _passes_needed(self, constraints: Any, rng: np.random.Generator) -> int:
        """A constraint wrongly taken as redundant, or lost to rounding, leaves a residual in the trial."""
        force, point = rng.standard_normal((2, self.width, 2))
        right = np.vstack([force, constraints @ point])
        typical = np.vstack([np.ones((self.width, 2)), abs(constraints) @ np.ones((self.width, 2))])
        solution, residual = np.zeros_like(right), right
        for passes in range(1, _MAX_REFINEMENTS + 1):
            solution += self._substitute(residual)
            residual = right - self._matrix @ solution
            if (np.abs(residual) <= _CANCELLED * (abs(self._matrix) @ np.abs(solution) + typical)).all():
                return passes
        raise Declined("the releases are too nearly redundant to be told apart in floating point")

    def solve(self, force: Array, value: Array, polish: int = 0) -> Array:
        """``u`` for each column: the posterior covariance times ``force``, plus the mean for ``value``."""
        right = np.vstack([force, value])
        solution = self._substitute(right)
        for _ in range(self._passes - 1 + polish):
            solution += self._substitute(right - self._matrix @ solution)
        return solution[: self.width]


def _pseudo_inverse(matrix: Array, magnitude: Array) -> Array:
    for _ in range(3):  # an unknown with no pivot yet takes its scale from its neighbours
        known = magnitude > 0
        magnitude = np.where(known, magnitude, matrix[:, known] ** 2 @ (1 / magnitude[known]))
    scale = 1 / np.sqrt(np.where(magnitude > 0, magnitude, 1))
    values, vectors = linalg.eigh(matrix * scale * scale[:, None], driver="evd")
    kept = np.abs(values) > _CANCELLED * max(1, np.abs(values).max() / 10)
    vectors = vectors[:, kept] * scale[:, None]
    return np.asarray(vectors / values[kept] @ vectors.T)
