"""Two chains for each drawn release, whose beliefs bound the exact posterior's score from both sides.

One starts at the counts that gave the release, which are a draw from its posterior. So each of its states
is one too, and its mean belief is unbiased. A score is convex in the belief, so that is an upper bound. The
other chain sees only the release, which makes it an attacker, and so a lower bound. Neither bound assumes
that the chains mix, and the two meet as they do.
"""

from __future__ import annotations

import copy

import numpy as np

from privana.budget import Budget
from privana.engines.counts.attackers import seen_in
from privana.engines.counts.chain import Chains
from privana.engines.counts.factors import Published
from privana.errors import Declined
from privana.graph.node import Array


class Twins(Chains):
    def __init__(self, published: Published, law: Array, releases: int, rng: np.random.Generator):
        """``law`` has the target's chance of each kind."""
        if published.missed:
            raise Declined(published.missed)
        kinds, self._width = published.kinds, len(law)
        group = int(kinds.group[law.argmax()])
        if kinds.sizes[group] > 1:  # on its own, a rare target is never moved out of the data
            kinds, group = kinds.with_lone(law), len(kinds.sizes)
        self._truth = np.ascontiguousarray(kinds.draw(releases, rng).T)
        pooled = np.zeros((len(law), releases), np.int64)
        np.add.at(pooled, kinds.origin, self._truth)
        factors = [factor for factor in published.factors if factor.statistics]
        super().__init__(factors, kinds, releases, rng, seen_in(factors, pooled.T, rng), group)
        self._own, self._like = np.arange(kinds.count)[kinds.span(group)], (self._host(group) or (0, None))[1]

    def likelihoods(self, steps: int, budget: Budget) -> tuple[Array, Array]:
        """Of each kind of target, by release: from the chain at the truth, and from the attacker."""
        self._start(budget, steps // 8)
        informed = copy.copy(self)
        informed.counts = self._truth
        informed._refresh()
        if informed._misses.any():
            raise Declined("rounding hides the likelihood of a release that was drawn")
        self._rounds = informed._rounds = self._moves.rounds(min(steps // 8, 100), self.kinds.rates)
        sums, done = np.array([informed._chances(), 1e-9 * self._chances()]), 0
        while done < steps and not budget.expired:
            length, kept = self._leap()
            self._adapt(kept)  # by the attackers alone, so that the moves never depend on the truth
            informed._price = self._price
            informed._leap()
            done += length
            sums[0] += informed._chances()
            sums[1] += self._chances() * min(4 * done / steps, 1.0) ** 4  # its early states count for little
        found = np.zeros((2, self.counts.shape[1], self._width))
        shares = sums / sums.sum(axis=1, keepdims=True) / self.kinds.chances[self._own, None]
        found[..., self.kinds.origin[self._own]] = shares.transpose(0, 2, 1)
        return found[0], found[1]

    def _chances(self) -> Array:
        """Of the target's kind, given the counts of it and the records like it together."""
        weights, chances = self.counts[self._own] * 1.0, self.kinds.chances
        if self._like is not None:
            weights = (weights + self.counts[self._like]) * (chances[self._own] / chances[self._like])[
                :, None
            ]
        return np.asarray(weights / weights.sum(axis=0))
