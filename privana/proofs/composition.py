"""Many noisy steps composed numerically, through the distribution of their privacy loss.

Losses are put on a grid by "connect the dots" (Doroshenko et al., PETS 2022), which never understates delta.
Gaussian steps compose in closed form, and stay off the grid.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from privana.graph.node import Array

_CELLS = 256
"""In the square root of the sum of the squared losses."""
_DROPPED = 1e-40


class _Losses(NamedTuple):
    start: int
    mass: Array
    endless: float = 0.0
    """The mass that was cut from the tails, and counts as a total loss."""

    def plus(self, other: _Losses) -> _Losses:
        mass = np.convolve(self.mass, other.mass)  # not by FFT, which would lose the tails
        first, last = np.flatnonzero(mass > _DROPPED)[[0, -1]]
        cut = mass[:first].sum() + mass[last + 1 :].sum()
        return _Losses(
            self.start + other.start + first, mass[first : last + 1], self.endless + other.endless + cut
        )

    def times(self, count: int) -> _Losses:
        if count == 1:
            return self
        half = self.times(count // 2)
        return half.plus(half).plus(self) if count % 2 else half.plus(half)


def _on_grid(size: float, laplace: bool, step: float) -> _Losses:
    if laplace:  # an atom at each end, and between them the mass of each cell, at the cell's own loss
        edges = np.unique(np.clip(np.arange(-math.ceil(size / step), size / step + 1) * step, -size, size))
        edges = np.r_[-size, edges, size]
        inner = -np.exp((edges[1:] - size) / 2) * np.expm1(-np.diff(edges) / 2) / 2
        losses, mass = (
            np.r_[size, -size, (edges[1:] + edges[:-1]) / 2],
            np.r_[0.5, math.exp(-size) / 2, inner],
        )
    else:
        losses, mass = np.array([size, -size]), np.array([1, math.exp(-size)]) / (1 + math.exp(-size))
    below = np.floor(losses / step).astype(int)
    upper = np.clip(np.expm1(below * step - losses) / math.expm1(-step), 0, 1)
    start = below.min()
    return _Losses(
        start, np.bincount(np.r_[below, below + 1] - start, np.r_[mass * (1 - upper), mass * upper])
    )


@dataclass(frozen=True)
class Composition:
    """Steps that may be chosen adaptively, each given by its shift over its scale."""

    laplace: tuple[float, ...] = ()
    pure: tuple[float, ...] = ()
    """Any steps with these epsilons."""
    gaussian: float = 0.0
    """All the Gaussian steps as one."""

    @property
    def total(self) -> float:
        """Epsilon at a delta of 0."""
        return math.inf if self.gaussian else math.fsum(self.laplace + self.pure)

    @cached_property
    def _distribution(self) -> tuple[Array, Array, float]:
        sizes = np.array(self.laplace + self.pure)
        if not sizes.any():
            return np.zeros(1), np.ones(1), 0.0
        cells = _CELLS * (8 if len(sizes) <= 4 else 1)
        step = sizes.max() / math.ceil(cells / np.linalg.norm(sizes / sizes.max()))
        found = _Losses(0, np.ones(1))
        for laplace, steps in ((True, self.laplace), (False, self.pure)):
            for size, count in Counter(steps).items():
                found = found.plus(_on_grid(size, laplace, step).times(count))
        return (found.start + np.arange(len(found.mass))) * step, found.mass, found.endless

    def delta(self, epsilon: float) -> float:
        from scipy.special import log_ndtr

        if math.isinf(math.fsum(self.laplace + self.pure) + self.gaussian):
            return 1.0
        if epsilon >= self.total:
            return 0.0
        losses, mass, endless = self._distribution
        left, mu = epsilon - losses, self.gaussian
        if not mu:
            return float(min(mass @ -np.expm1(np.minimum(left, 0)) + endless, 1.0))
        first, second = (
            log_ndtr(mu / 2 - left / mu),
            left + log_ndtr(-mu / 2 - left / mu),
        )  # Balle and Wang, 2018
        with np.errstate(invalid="ignore"):
            each = np.exp(first) * -np.expm1(np.fmin(second - first, 0))
        return float(min(mass @ each + endless + math.ulp(0.0), 1.0))

    def epsilon(self, delta: float) -> float:
        if not delta or self.delta(0.0) <= delta:
            return 0.0 if delta else self.total
        low, high = 0.0, self.total if not self.gaussian else 1.0
        while self.delta(high) > delta:
            if high > 1e12:
                return math.inf
            low, high = high, 2 * high
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if self.delta(middle) > delta else (low, middle)
        return high
