"""The states of a block: kinds whose statistics are read together, as a group's size and rate are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from privana.budget import Budget
from privana.engines.counts.factors import Factor, window
from privana.engines.counts.kinds import row_codes
from privana.engines.counts.terms import Values, evaluate, leaves
from privana.engines.counts.tree import Branch
from privana.errors import Declined
from privana.graph.densities import log_poisson
from privana.graph.kernels import snap
from privana.graph.node import Array, Node

MOST_VALUES = 12_000_000
"""States times cells."""
TOO_MANY = "statistics that overlap can be met in too many ways to list"


@dataclass(frozen=True)
class States:
    counts: Array
    """A row for each state, with the count of each cell, or its mean in that state."""
    totals: Array
    statistics: Array
    """A column for each of the block's, without its offset."""
    log: Array
    """The chance under independent Poisson counts, times the factors that are the same in every draw."""
    lost: float
    """The log of a bound on the chance of the states that were not looked at."""


class Block:
    def __init__(self, branch: Branch, rates: Array, limits: Array, total: int):
        """``limits`` holds the size of each kind's group, and ``total`` is the number of records."""
        self.kinds = branch.kinds[rates[branch.kinds] > 0]
        self.statistics = list(dict.fromkeys(term for factor in branch.factors for term in factor.statistics))
        if len(self.statistics) * len(branch.kinds) > MOST_VALUES:
            raise Declined(TOO_MANY)
        weights = np.zeros((len(self.statistics), len(branch.kinds)), np.int64)
        for row, term in zip(weights, self.statistics):
            row[branch.kinds.searchsorted(term.param.kinds)] = term.param.weights
        weights = weights[:, rates[branch.kinds] > 0]
        self.cell, first = row_codes(list(weights), len(self.kinds))
        self.weights = weights[:, first]
        """Statistics by cells."""
        self.rates = np.bincount(self.cell, rates[self.kinds])
        self.limits = np.minimum(np.bincount(self.cell, limits[self.kinds]), total).astype(int)
        self.pin, self.most = branch.pin, total
        self.fixed = [factor for factor in branch.factors if not factor.seen]
        self.drawn = [factor for factor in branch.factors if factor.seen]
        self.level = (self.weights == self.weights[:, :1]).all(axis=1)
        """The statistics that follow from the block's total."""

    def values(self, statistics: Array) -> Values:
        return {term: statistics[..., i] + term.param.offset for i, term in enumerate(self.statistics)}

    def rows(self, factor: Factor) -> list[int]:
        return [self.statistics.index(term) for term in factor.statistics]

    def settled(self, factor: Factor) -> Node | None:
        """What a drawn factor saw, as a term of the block's statistics alone, if they settle it."""
        term, seen = factor.pairs[0]
        forms = () if factor.noisy or seen.op != "seen" else (term, seen.param)
        own = set(self.statistics)
        return next((x for x in forms if own.issuperset(leaves([x], "statistic", "seen", "draw"))), None)

    def matches(self, states: States) -> float:
        """The mean number of states that a drawn release leaves open."""
        values = self.values(states.statistics)
        shown = [snap(evaluate(term, values)) for term in map(self.settled, self.drawn) if term]
        codes = row_codes(shown, len(states.log))[0]
        return float(special.softmax(states.log) @ np.bincount(codes)[codes]) if len(codes) else 0.0

    def log_factors(self, factors: Sequence[Factor], statistics: Array) -> Array:
        values = self.values(statistics) if factors else {}
        return sum((factor.log(values) for factor in factors), np.zeros(statistics.shape[:-1]))

    def totals(self, scale: float, depth: float) -> tuple[Array, Array, list[Factor], float]:
        """The totals that may be, their log factors, the other factors, and the chance of other totals."""
        low, high = (self.pin, self.pin) if self.pin is not None else window(self.rates.sum() * scale, depth)
        totals = np.arange(low, min(high, self.most) + 1)
        early = [factor for factor in self.fixed if self.level[self.rows(factor)].all()]
        log = self.log_factors(early, totals[:, None] * self.weights[:, :1].sum(axis=1))
        whole = self.pin is not None or (low == 0 and high >= self.most)
        later = [factor for factor in self.fixed if factor not in early]
        return totals[log > -np.inf], log[log > -np.inf], later, -np.inf if whole else math.log(2) - depth

    def listed(self, scale: float, depth: float, budget: Budget) -> States:
        """The total first and then cell by cell, with each factor applied as soon as it can be."""
        totals, log, waiting, lost = self.totals(scale, depth)
        rates, cells = self.rates * scale, len(self.rates)
        low, high = np.array([window(rate, depth) for rate in rates], int).reshape(-1, 2).T
        if cut := np.count_nonzero((low > 0) | (high < np.minimum(self.limits, totals.max(initial=0)))):
            lost = float(np.logaddexp(lost, math.log(2 * cut) - depth))
        high = np.minimum(high, self.limits)
        needs = {
            f: (self.weights[[i for i in self.rows(f) if not self.level[i]]] != 0).any(axis=0)
            for f in waiting
        }
        soonest = sorted(needs.values(), key=lambda needed: float(np.log1p(abs(high - low))[needed].sum()))
        order = list(
            dict.fromkeys([*(c for needed in soonest for c in np.flatnonzero(needed)), *range(cells)])
        )
        counts, left, done = np.zeros((len(totals), cells), np.int32), totals, np.zeros(cells, bool)
        for cell in order:
            done[cell] = True
            first = np.maximum(low[cell], left - high[~done].sum())
            widths = np.maximum(np.minimum(high[cell], left - low[~done].sum()) - first + 1, 0)
            if (size := int(widths.sum())) * max(cells, len(self.statistics)) > MOST_VALUES:
                raise Declined(TOO_MANY)
            budget.charge(1e-8 * size * (cells + len(self.statistics) + 4), "listing the counts")
            rows = np.repeat(np.arange(len(left)), widths)
            own = np.arange(size) - (np.cumsum(widths) - widths - first)[rows]
            counts, totals, left = counts[rows], totals[rows], left[rows] - own
            counts[:, cell] = own
            chances = log_poisson(np.arange(low[cell], max(high[cell], low[cell]) + 1), np.log(rates[cell]))
            log = log[rows] + chances[own - low[cell]]
            if ready := [factor for factor in waiting if done[needs[factor]].all()]:
                waiting = [factor for factor in waiting if factor not in ready]
                log += self.log_factors(ready, self._statistics(counts, totals))
                counts, totals, left, log = (x[log > -np.inf] for x in (counts, totals, left, log))
        counts, totals, log = (x[left == 0] for x in (counts, totals, log))
        return States(counts, totals, self._statistics(counts, totals), log, lost)

    def _statistics(self, counts: Array, totals: Array) -> Array:
        found = counts @ self.weights.T
        found[:, self.level] = totals[:, None] * self.weights[self.level, :1].sum(axis=1)
        return np.asarray(found)
