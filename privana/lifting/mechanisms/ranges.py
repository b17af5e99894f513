"""Where a mechanism's numbers end: the limits of a type, and the tails that floats can hold."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array
from privana.lifting.proxies.arrays import numeric
from privana.lifting.proxies.base import Traced
from privana.lifting.proxies.tracer import Untraceable

_TAIL = 750
"""Scales of noise, beyond which a chance is 0 as a float."""


def saturated(noisy: Any, value: Any, scale: float, limits: tuple[Any, Any] | None) -> Any:
    """The noisy value within the limits. One that the noise cannot reach stays out of the graph."""
    if limits is None:
        return noisy
    low, high = bounds(numeric(value).node) if isinstance(noisy, Traced) else (-math.inf, math.inf)
    noisy = np.maximum(noisy, limits[0]) if low - _TAIL * scale < limits[0] else noisy
    return np.minimum(noisy, limits[1]) if high + _TAIL * scale > limits[1] else noisy


def unsaturated(values: Any, limits: tuple[int, int] | None) -> Any:
    """The values, if no sum of them can pass the limits."""
    if limits and isinstance(values, Traced):
        node = numeric(values).node
        if max(map(abs, bounds(node))) * node.size > limits[1]:
            raise Untraceable("a sum may pass the limits of its type")
    return values


@functools.lru_cache(maxsize=8)
def discrete_gaussian_table(scale: float) -> Array:
    """The chances of the whole numbers round 0, as far as they are normal floats."""
    reach = max(math.floor(37 * scale), 1)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / scale) ** 2)
    return np.asarray(weights / weights.sum())
