"""The set of cells that tells two inputs apart best: the test of Neyman and Pearson."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from privana.attacks.dp.cells import Part
from privana.attacks.dp.witness import Witness
from privana.graph.node import Array

_LEVELS = 4000
_UNDERFLOW = 1e-300


@dataclass(frozen=True)
class Goal:
    """The least epsilon at a ``delta``, or else the least delta at an ``epsilon``."""

    delta: float = 0.0
    epsilon: float | None = None

    @property
    def pure(self) -> bool:
        return self.epsilon is None and not self.delta

    def of(self, witness: Witness) -> float:
        return witness.epsilon(self.delta) if self.epsilon is None else witness.delta(self.epsilon)

    def shown(self, likely: Array, unlikely: Array) -> Array:
        """What events with these log chances show. It goes below 0, which guides a search."""
        if self.epsilon is not None:
            return np.asarray(np.exp(likely) - np.exp(np.minimum(self.epsilon + unlikely, 1)))
        left = likely + np.log1p(-self.delta * np.exp(-likely) * (1 + 1e-12)) if self.delta else likely
        return np.where(left > -np.inf, left - unlikely, -np.inf)


class Test(NamedTuple):
    """It holds where the scores of the cells that an output lies in add up to the threshold."""

    shown: float
    logs: tuple[float, float]
    """Of its chance under the likelier input, and under the other, as the cells have them."""
    cut: float
    scores: dict[Part, Array]
    threshold: int = 0
    blur: float = 0.0
    """Taken off the first log chance, so that rounding shows nothing."""
    loss: float = 0.0
    """The privacy loss that the threshold stands for."""


def _best(goal: Goal, logs: Array, cut: float) -> tuple[float, int, tuple[float, float]]:
    """Of the first cells: the most that some show, how many is the most that show that, and their chances."""
    likely, unlikely = np.logaddexp.accumulate(logs, axis=1)
    shown = goal.shown(likely + math.log1p(-cut), np.logaddexp(unlikely, np.log(cut)))
    slack = 1e-11 * abs(shown.max()) + 1e-14 * goal.pure if abs(shown.max()) < np.inf else 0.0
    last = int(np.flatnonzero(shown >= shown.max() - slack)[-1])
    return float(shown[last]), last + 1, (min(float(likely[last]), 0.0), min(float(unlikely[last]), 0.0))


def _alone(part: Part, logs: Array, goal: Goal) -> Test:
    possible = np.flatnonzero(logs[0] > -np.inf)
    if not len(possible):
        return Test(-math.inf, (0.0, 0.0), 0.0, {})
    order = possible[np.argsort((logs[1] - logs[0])[possible], kind="stable")]
    shown, count, chances = _best(goal, logs[:, order], part.cut)
    scores = np.full(logs.shape[1], -np.inf)
    scores[order[:count]] = 0
    return Test(shown, chances, part.cut, {part: scores})


def _product(rows: dict[Part, Array], goal: Goal) -> Test:
    """Each part at its most telling. For a delta of 0 nothing is better."""
    tests = [test for part, logs in rows.items() if (test := _alone(part, logs, Goal())).shown > 1e-13]
    tests = [test for test in tests if test.shown == math.inf][:1] or tests
    likely, unlikely = (sum(test.logs[side] for test in tests) for side in (0, 1))
    greatest = sum(np.logaddexp(test.logs[1], np.log(test.cut)) for test in tests)
    cut = (
        max(float(np.exp(greatest) - np.exp(unlikely)), _UNDERFLOW)
        if any(test.cut for test in tests)
        else 0.0
    )
    shown = goal.shown(np.array(likely), np.logaddexp(unlikely, np.log(cut)))
    return Test(
        float(shown), (likely, unlikely), cut, {p: s for test in tests for p, s in test.scores.items()}
    )


def _summed(rows: dict[Part, Array], goal: Goal) -> Test:
    """Each cell scores its privacy loss, rounded. The law of the total is a convolution, under each input."""
    losses, least = {}, 0.0
    for part, logs in rows.items():
        loss = np.where(logs[0] > -np.inf, np.clip(logs[0] - logs[1], -50, 50), np.nan)
        usual = loss[logs[0] > math.log(1e-6 * (goal.delta or 1e-12))]
        low, high = (usual.min(), usual.max()) if len(usual) else (0.0, 0.0)
        losses[part], least = np.clip(loss, low, high) - low, least + low
    width = sum(np.nanmax(loss, initial=0) for loss in losses.values()) / max(_LEVELS, 16 * len(rows)) or 1.0
    totals, scores = np.ones((2, 1)), {}
    for part, loss in losses.items():
        used = ~np.isnan(loss)
        scores[part] = np.where(used, np.rint(loss / width), -np.inf)
        own = (np.bincount(scores[part][used].astype(int), np.exp(logs[used]), 1) for logs in rows[part])
        totals = np.array(list(map(np.convolve, totals, own)))
    cut = sum(part.cut for part in rows) + _UNDERFLOW
    shown, count, chances = _best(goal, np.log(totals[:, ::-1]), cut)
    threshold = totals.shape[1] - count
    return Test(shown, chances, cut, scores, threshold, 0.0, least + threshold * width)


def _tests(parts: Sequence[Part], goal: Goal, flipped: bool) -> Iterator[Test]:
    rows = {part: part.logs[:: -1 if flipped else 1] for part in parts}
    rows = {part: logs for part, logs in rows.items() if not np.array_equal(*logs)}
    yield _product(rows, goal)
    if not goal.pure:
        yield from (_alone(part, logs, goal) for part, logs in rows.items())
        yield from [_summed(rows, goal)] if len(rows) > 1 else []


def _blurred(test: Test, goal: Goal, blur: float) -> Test:
    shown = goal.shown(np.array(test.logs[0] - blur), np.logaddexp(test.logs[1], np.log(test.cut)))
    return test._replace(shown=min(float(shown), test.shown), blur=blur) if blur else test


def best_test(parts: Sequence[Part], goal: Goal, blur: float) -> tuple[Test, bool]:
    """The test, and whether it is the second input that it favours."""
    with np.errstate(all="ignore"):
        found = [
            (_blurred(test, goal, blur), flipped)
            for flipped in (False, True)
            for test in _tests(parts, goal, flipped)
        ]
    most = max(test.shown for test, _ in found)
    good = [pair for pair in found if math.isclose(pair[0].shown, most, rel_tol=1e-11)]
    return max(good, key=lambda pair: pair[0].logs[0])
