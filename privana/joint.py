"""The three forms in which an engine states the joint distribution of some quantities.

Each holds one entry for each target of the request, in order.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Table:
    """An exact discrete distribution, with one row for each distinct outcome."""

    values: tuple[NDArray[Any], ...]
    """For each target, an array of shape ``(rows, *target.shape)``."""
    probability: NDArray[Any]
    """Positive, and sums to 1."""
    log_evidence: float = 0.0
    """The natural log of the probability of the conditions, or of their density."""
    truncated: bool = False
    """Whether an infinite support was cut, leaving out less than 1e-12 of the mass."""
    method: str = "junction tree"


@dataclass(frozen=True)
class Gaussian:
    """An exact Normal distribution over the flattened targets, end to end. It may be singular."""

    mean: NDArray[Any]
    root: NDArray[Any]
    """A square root of the covariance, with a column for each number. It keeps small variances accurate."""
    sizes: tuple[int, ...]
    method: str = "gaussian"

    @cached_property
    def covariance(self) -> NDArray[Any]:
        return np.asarray(self.root.T @ self.root)


@dataclass(frozen=True)
class Draws:
    """Equally weighted draws."""

    values: tuple[NDArray[Any], ...]
    """For each target, an array of shape ``(draws, *target.shape)``."""
    groups: NDArray[Any] | None
    """Draws with different group numbers are independent. ``None`` if all draws are."""
    method: str
    """The sampler, such as ``"forward"``, ``"nuts"`` or ``"population-mcmc"``."""
    window: float | None = None
    """The greatest half-width that stood in for equality on a continuous value, if any did."""


Joint: TypeAlias = Table | Gaussian | Draws
