"""The states of a block with many cells and few statistics, such as a group's size and mean age.

Given the group's size, the statistics are a sum of that many independent vectors. Its law is a power of
one vector's Fourier transform, taken under an exponential tilt that puts the observation in the bulk.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import fft, special

from privana.budget import Budget
from privana.engines.counts.blocks import MOST_VALUES, TOO_MANY, Block, States
from privana.errors import Declined
from privana.graph.densities import log_poisson
from privana.graph.node import Array

_MOST_POINTS = 3_000_000
_FLOOR = 1e-12
"""Of the peak. The transform's rounding is below this, and what is below this counts as nothing."""
_DOUBT = 1e-7
"""The share of the weight that may rest on chances below the floor."""


def convolved(block: Block, scale: float, depth: float, budget: Budget) -> States:
    totals, logs, factors, lost = block.totals(scale, depth)
    varying = ~block.level
    least = block.weights.min(axis=1)
    units = np.maximum(np.gcd.reduce(block.weights - least[:, None], axis=1), 1)
    steps = ((block.weights - least[:, None]) // units[:, None])[varying]
    if not 0 < len(steps) <= 3 or not len(totals):
        raise Declined(TOO_MANY)
    p = block.rates / block.rates.sum()
    boxes = [_box(steps, p, int(total), depth) for total in totals]
    points = [math.prod((high - low + 1).tolist()) for low, high in boxes]
    if max(points) > _MOST_POINTS or (block.drawn and sum(points) * len(p) > 4 * MOST_VALUES):
        raise Declined(TOO_MANY)
    budget.charge(2e-7 * sum(points), "convolving the records' values")
    parts, doubt, size = [], -np.inf, 0
    for total, log, (low, high) in zip(totals.tolist(), logs, boxes):
        sums = np.indices(high - low + 1).reshape(len(low), -1).T + low
        statistics = np.tile(total * least, (len(sums), 1))
        statistics[:, varying] += sums * units[varying]
        log = (
            log
            + block.log_factors(factors, statistics)
            + log_poisson(np.array(total), np.log(block.rates.sum() * scale))
        )
        sums, statistics, log = (x[log > -np.inf] for x in (sums, statistics, log))
        if not len(log):
            continue
        if (size := size + len(log) * len(p)) > 4 * MOST_VALUES:
            raise Declined(TOO_MANY)
        counts, chance, floor = _law(steps, p, total, sums, log, tilted=bool(factors))
        kept = chance > floor
        unsure = ~kept & _reachable(steps, total, sums)
        doubt = np.logaddexp.reduce((log + floor)[unsure], initial=doubt)
        parts.append((counts[kept], np.full(kept.sum(), total), statistics[kept], (log + chance)[kept]))
    if not parts:
        return States(np.empty((0, len(p))), totals[:0], np.empty((0, len(least)), int), logs[:0], 0.0)
    counts, totals, statistics, log = map(np.concatenate, zip(*parts))
    if not len(log) or doubt > special.logsumexp(log) + math.log(_DOUBT):
        raise Declined("a published sum is too unlikely for its chance to be worked out")
    return States(
        counts, totals, statistics, log, float(np.logaddexp(lost, math.log(2 * len(steps)) - depth))
    )


def _reachable(steps: Array, total: int, sums: Array) -> Array:
    return np.asarray((sums <= total * steps.max(axis=1)).all(axis=1))


def _box(steps: Array, p: Array, total: int, depth: float) -> tuple[Array, Array]:
    """Bernstein's limits for the sum."""
    mean, most = steps @ p, steps.max(axis=1)
    variance = np.square(steps - mean[:, None]) @ p
    ends = []
    for far, sign in ((mean, -1), (most - mean, 1)):
        reach = far * depth / 3 + np.sqrt((far * depth / 3) ** 2 + 2 * total * variance * depth)
        ends.append(np.clip(np.rint(total * mean + sign * (reach + 1)), 0, total * most).astype(np.int64))
    return ends[0], ends[1]


def _law(
    steps: Array, p: Array, total: int, sums: Array, log: Array, tilted: bool
) -> tuple[Array, Array, Array]:
    """For each sum: the mean count of each cell, its log chance, and the log of what can be told from 0."""
    if not total:
        return np.zeros((len(sums), len(p))), np.zeros(len(sums)), np.full(len(sums), -np.inf)
    tilt = _tilt(steps, p, total, sums, log) if tilted else np.zeros(len(steps))
    norm = special.logsumexp(tilt @ steps, b=p)
    q = p * np.exp(tilt @ steps - norm)
    low, high = _box(steps, q, total, 40.0)
    shape = [fft.next_fast_len(int(width), True) for width in high - low + steps.max(axis=1) + 1]
    if math.prod(shape) > 2 * _MOST_POINTS:
        raise Declined(TOO_MANY)
    one = np.zeros(shape)
    np.add.at(one, tuple(steps), q)
    others = fft.irfftn(fft.rfftn(one) ** (total - 1), shape)
    floor = _FLOOR * others.max()
    others[others < floor / 100] = 0.0
    counts = np.stack([others[tuple(((sums - step) % shape).T)] for step in steps.T], axis=1) * q
    counts[((sums < low) | (sums > high)).any(axis=1)] = 0.0
    chance, untilt = counts.sum(axis=1), total * norm - sums @ tilt
    return total * counts / chance[:, None], np.log(chance) + untilt, math.log(floor) + untilt


def _tilt(steps: Array, p: Array, total: int, sums: Array, log: Array) -> Array:
    """Newton's steps towards the tilt whose mean is the likeliest sum, by a Normal's reckoning."""
    tilt, aim = np.zeros(len(steps)), None
    for _ in range(30):
        q = special.softmax(np.log(p) + tilt @ steps)
        mean = steps @ q
        precision = np.linalg.pinv((steps - mean[:, None]) * q @ (steps - mean[:, None]).T)
        if aim is None:
            gaps = sums - total * mean
            aim = sums[np.argmax(log - ((gaps @ precision) * gaps).sum(axis=1) / (2 * total))] / total
        step = precision @ (aim - mean)
        if total * step @ (aim - mean) < 0.25:
            break
        tilt += step / max(float(np.ptp(step @ steps)) / 4, 1.0)
    return tilt
