"""The information in ``shift + rest + noise`` about the shift, where the three are independent numbers.

It is h(output) - h(rest + noise). Both densities are histograms of draws, convolved with the noise's own.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import fft

from privana.measures.bracket import RULE_OF_THREE, Bracket, folds_of, standard_error
from privana.measures.scores import Array

FOLDS = 12
LARGEST_LATTICE = 1 << 18
STEPS = (16, 128)
"""The fewest and the most lattice steps between the quartiles of the noise."""


def shift_information(shifts: Array, rests: Array, law: Any, groups: Array | None) -> Bracket | None:
    """``None`` if the noise is too narrow for a lattice that spans the draws."""
    low, first, third, high = law.ppf([1e-9, 0.25, 0.75, 1 - 1e-9])
    width = np.ptp(shifts) + np.ptp(rests) + high - low
    step = max(width / LARGEST_LATTICE, (third - first) / STEPS[1])
    if not step <= (third - first) / STEPS[0]:
        return None
    fold = np.unique(folds_of(len(shifts), groups, FOLDS), return_inverse=True)[1]

    def on(step: float) -> tuple[Array, Array]:
        size = fft.next_fast_len(int(width / step) + 8, real=True)
        noise = fft.rfft(np.diff(law.cdf(low + step * np.arange((high - low) / step + 2))), size)
        rest, shift = (_spectra((x - x.min()) / step, fold, size) for x in (rests, shifts))
        without = _entropies(rest * noise, _others(rest) * noise, size)
        return _entropies(rest * shift * noise, _others(rest) * _others(shift) * noise, size), without

    (whole, without), coarse = on(step), on(2 * step)
    lattice = abs((whole - without).mean() - np.subtract(*coarse).mean())
    least, most = (whole[0] - without[1]).mean(), (whole[1] - without[0]).mean()
    stderr, unseen = (
        standard_error(whole[1] - without[1]),
        RULE_OF_THREE / len(shifts) * math.log2(len(shifts)),
    )
    value = float((whole - without).mean())
    return Bracket(value, least - lattice, most + lattice, "convolution", stderr, unseen, least=0.0)


def _spectra(places: Array, fold: Array, size: int) -> Array:
    """The transform of each fold's histogram. A draw is shared between the two nearest points."""
    cell, beyond = fold * size + places.astype(np.intp), places % 1
    length = (fold.max() + 1) * size
    counts = (np.bincount(cell, 1 - beyond, length) + np.bincount(cell + 1, beyond, length)).reshape(-1, size)
    return np.asarray(fft.rfft(counts / counts.sum(axis=1, keepdims=True)))


def _others(spectra: Array) -> Array:
    return np.asarray((spectra.sum(axis=0) - spectra) / max(len(spectra) - 1, 1))


def _entropies(own: Array, others: Array, size: int) -> Array:
    """For each fold: the entropy of the other folds, which is too low, and their cross-entropy on it."""
    held, learnt = fft.irfft(own, size), np.maximum(fft.irfft(others, size), 0.0)
    surprise = -np.log2(learnt + 1e-6 / size)
    return np.array([(learnt * surprise).sum(axis=1), (held * surprise).sum(axis=1)])
