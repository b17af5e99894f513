"""A search for more than one mode. A few chains can all settle on one, and then agree with each other."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import optimize

from privana.errors import Declined
from privana.graph.node import Array

STARTS = 48
_NEGLIGIBLE = 40.0
"""A mode this far below the highest, in log density, holds no mass that draws could show."""
_VALLEY = 1.0
_PATH = np.linspace(0, 1, 13)[1:-1, None]


def find(density: Callable[[Array], tuple[float, Array]], prior: Array, spread: Array) -> Array:
    """The ends of climbs from draws of the prior, half of them moved further out. Highest first.

    ``density`` gives the log density and its gradient. Declines if a valley parts any end from the highest.
    """
    centre = np.median(prior, axis=0)
    starts = (prior - centre) / spread
    starts[::2] *= 3

    def depth(point: Array) -> tuple[float, Array]:
        logp, gradient = density(centre + spread * point)
        if not (np.isfinite(logp) and np.isfinite(gradient).all()):
            return np.inf, np.zeros_like(point)
        return -float(logp), -gradient * spread

    with np.errstate(all="ignore"):
        if not all(np.isfinite(depth(start)[0]) for start in starts[1::2]):
            raise Declined("the likelihood is zero or undefined on part of the prior")
        options = {"maxiter": 300, "ftol": 1e-7}
        ends = [optimize.minimize(depth, x, jac=True, method="L-BFGS-B", options=options) for x in starts]
        ends = sorted((end for end in ends if np.isfinite(end.fun)), key=lambda end: end.fun)
        ends = [end for end in ends if end.fun <= ends[0].fun + _NEGLIGIBLE]
        for end in ends[1:]:
            if max(depth(point)[0] for point in ends[0].x + _PATH * (end.x - ends[0].x)) > end.fun + _VALLEY:
                raise Declined("the posterior has several modes, or a curved ridge")
    return np.asarray(centre + spread * np.array([end.x for end in ends]))
