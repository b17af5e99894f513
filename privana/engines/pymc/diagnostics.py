"""Whether chains that PyMC ran can be trusted."""

from __future__ import annotations

from collections.abc import Sequence

import arviz as az
import numpy as np
import xarray as xr
from scipy import special, stats

from privana.engines import autocorrelation
from privana.errors import Declined
from privana.graph.node import Array

SHORTEST_RUN = 2000
"""Steps of all chains together. Fewer could not show whether they have converged."""
FEWEST_GROUPS = 16
LARGEST_R_HAT = 1.03
_SUSPECTS = 24


def normal_scores(values: Array) -> Array:
    """Ranks as Normal quantiles, so that heavy tails do not blur the diagnostics."""
    return np.asarray(special.ndtri(stats.rankdata(values, axis=0) / (len(values) + 1)))


def converged(variables: Sequence[Array], chains: int) -> Array:
    """An independent group for each draw, from matrices of draws by numbers. Declines in doubt.

    Numbers that never change are passed over: the caller must know whether they should have.
    """
    variables = [values[:, np.ptp(values, axis=0) > 0] for values in variables]
    # Each variable is judged by itself, or a slow shared parameter would hide among many quick records.
    scores = [normal_scores(values) for values in variables if values.size]
    if not scores:
        return np.arange(chains).repeat(len(variables[0]) // chains)
    places = np.hstack(scores)
    spreads, length = normal_scores(np.abs(places)), len(places) // chains
    # ArviZ takes one number at a time, so it gets those on which the halves of the chains differ most.
    halves = np.arange(len(places)) * 2 // length
    apart = [
        np.add.reduceat(x, halves.searchsorted(range(2 * chains))).var(axis=0) for x in (places, spreads)
    ]
    suspects = places[:, np.unique(np.argsort(apart)[:, -_SUSPECTS:])]
    split = (
        suspects.reshape(chains, length, -1)
        if chains > 1
        else suspects[: length // 2 * 2].reshape(2, length // 2, -1)
    )
    with np.errstate(all="ignore"):  # the spread of a fair bit never changes, and its R-hat is NaN
        r_hat = az.rhat(xr.Dataset({"x": (("chain", "draw", "number"), split)}))["x"].values
    if (r_hat > LARGEST_R_HAT).any():
        raise Declined(f"its chains disagree (R-hat is {np.nanmax(r_hat):.3g})")
    groups = autocorrelation.blocks([places, spreads, *(x[:, 0] for x in scores)], chains, length)
    if len(np.unique(groups)) < max(FEWEST_GROUPS, 2 * chains):
        raise Declined("its chains move too slowly")
    return groups


def thinned(chains: int, length: int, draws: int) -> Array:
    """The positions of so many draws from each chain, evenly spread."""
    return np.asarray(np.arange(chains)[:, None] * length + np.arange(draws) * length // draws).ravel()
