"""Independent groups for chains of which nothing is known but their draws."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from privana.graph.node import Array

_COLUMNS = 32
_BLOCK = 10
"""Autocorrelation times in a block. Block means then miss about a twentieth of the variance."""


def correlation_time(chains: Array) -> float:
    """Draws for each independent draw, of one number with shape ``(chain, draw)`` that varies.

    This is Geyer's initial monotone sequence. Deviations are taken from the mean of all chains, so a
    chain that stays apart from the rest is correlated at every lag.
    """
    length = chains.shape[1]
    spectrum = np.fft.rfft(chains - chains.mean(), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(axis=0)
    pairs = (covariance[: length - 1 : 2] + covariance[1::2]) / covariance[0]
    return max(2 * float(np.minimum.accumulate(pairs).clip(0).sum()) - 1, 1.0)


def blocks(arrays: Sequence[Array], chains: int, draws: int) -> Array:
    """A group number for each draw: runs within a chain, long enough for the slowest array to forget.

    If nothing moves, the chains may be frozen, and each is one group.
    """
    times = []
    for array in arrays:
        if array.dtype != object and array.size:
            flat = array.reshape(chains, draws, -1)
            for i in np.unique(np.linspace(0, flat.shape[-1] - 1, _COLUMNS).astype(int)):
                column = np.nan_to_num(flat[..., i].astype(float), posinf=0.0, neginf=0.0)
                if np.ptp(column) > 1e-10 * np.abs(column).max():
                    times.append(correlation_time(column))
    count = max(math.floor(draws / (_BLOCK * max(times, default=math.inf))), 1)
    return (np.arange(chains)[:, None] * count + np.arange(draws) * count // draws).ravel()
