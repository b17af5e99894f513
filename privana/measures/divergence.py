"""The Kullback-Leibler divergence of a posterior from its prior, in bits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from privana.measures.bracket import RULE_OF_THREE, Bracket, chosen_apart, folds_of, standard_error
from privana.measures.counting import SELDOM, lonely_share
from privana.measures.scores import Array


@dataclass(frozen=True)
class Frequencies:
    """Codes of a discrete value: draws, or with ``probability`` an exact table."""

    codes: Array
    groups: Array | None = None
    probability: Array | None = None

    def shares(self, size: int, fold: int | None = None) -> Array:
        chosen = self._in(fold)
        weights = None if self.probability is None else self.probability[chosen]
        totals = np.bincount(self.codes[chosen], weights, size)
        return totals / (totals.sum() or 1.0)

    def _in(self, fold: int | None) -> Array | slice:
        if fold is None or self.probability is not None:
            return slice(None)
        return np.asarray(folds_of(len(self.codes), self.groups, 2) == fold)

    @property
    def resolution(self) -> float:
        """The weight of one draw."""
        return 0.0 if self.probability is not None else 1 / len(self.codes)

    def error(self, function: Array) -> float:
        """The standard error of the mean of a function of the code."""
        return standard_error(function[self.codes], self.groups) if self.resolution else 0.0


def divergence(posterior: Frequencies, prior: Frequencies, method: str) -> Bracket:
    """Exact from two tables. Otherwise the plain estimate is too high, and a held-out one too low."""
    size = int(max(posterior.codes.max(), prior.codes.max())) + 1
    after, before = posterior.shares(size), prior.shares(size)
    missing = float(after[before == 0].sum())
    # A value beyond a cut support, or too rare for the prior's draws, is at most as likely as this.
    before = np.where(before > 0, before, prior.resolution or 1e-12)
    ratio = after / before
    logs = np.log2(ratio, out=np.zeros(size), where=ratio > 0)
    plain = max(float(after @ logs), 0.0)
    if not posterior.resolution and not prior.resolution and missing < 1e-9:
        return Bracket.exactly(plain, method)
    stderr = math.hypot(posterior.error(logs), prior.error(ratio) / math.log(2))
    tried = np.array([_held_out(posterior, prior, size, caution) for caution in (0.5, 5.0, 50.0)])
    held, errors = tried[chosen_apart(tried[..., 0]), [0, 1]].T
    low, stderr = min(float(held.mean()), plain), max(stderr, float(errors.mean()))
    if missing > 0.002 or (posterior.resolution and lonely_share(posterior.codes) > SELDOM):
        return Bracket(low, low, math.inf, method, stderr, least=0.0)
    unseen = (RULE_OF_THREE * posterior.resolution + missing) * math.log2(2 * size)
    # Learning from half of the draws costs twice what the plain estimate gains.
    return Bracket(plain - (plain - low) / 3, low, plain, method, stderr, unseen, least=0.0)


def _held_out(posterior: Frequencies, prior: Frequencies, size: int, caution: float) -> Array:
    """The Donsker-Varadhan bound on each half, with the ratio learnt on the other, and its error."""
    found = []
    smoothing = 2 * caution * max(posterior.resolution, prior.resolution, 1e-12)
    for fold in (0, 1):
        ratio = (posterior.shares(size, fold) + smoothing) / (prior.shares(size, fold) + smoothing)
        mean = prior.shares(size, 1 - fold) @ ratio + prior.resolution * (ratio.max() - 1)
        logs, mean = np.log2(ratio), max(mean, 1e-300)
        error = math.hypot(posterior.error(logs), prior.error(ratio) / mean / math.log(2))
        found.append((posterior.shares(size, 1 - fold) @ logs - math.log2(mean), error))
    return np.array(found)
