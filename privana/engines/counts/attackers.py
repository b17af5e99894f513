"""Releases drawn from the prior, and how likely each makes every kind of target to three attackers.

One sees the release. Another is told the count of every kind, and a third is told all the other records.
The last two know at least as much as the first, so they bound its score where its own is out of reach.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.budget import Budget
from privana.engines.counts.factors import Factor, Published, crossing
from privana.engines.counts.posterior import Posteriors
from privana.engines.counts.terms import Values, evaluate, leaves
from privana.errors import Declined
from privana.graph.node import Array, Node


def _drawn(terms: Sequence[Node], counts: Array, rng: np.random.Generator) -> Values:
    """What stands for each of these published terms, in a release from each row of counts."""
    values = Values({term: term.param.of(counts) for term in leaves(terms, "statistic")})
    for draw in leaves(terms, "draw"):
        parameters = [evaluate(x, values) for x in draw.inputs]
        if draw.param.table is not None:
            parameters = [draw.param.table.take(parameters[0], axis=0, mode="clip")]
        values[draw] = draw.param.family.sample(rng, (len(counts),), *parameters)
    return values


def seen_in(factors: Sequence[Factor], counts: Array, rng: np.random.Generator) -> Values:
    stand_ins = list(dict.fromkeys(x for factor in factors for x in factor.seen))
    values = _drawn([x.param for x in stand_ins], counts, rng)
    return {x: np.broadcast_to(evaluate(x.param, values), len(counts)) for x in stand_ins}


class Reader:
    """The attacker who sees the release. If not ``exact``, it heeds only the numbers that nest."""

    def __init__(self, published: Published, wanted: Array, budget: Budget):
        self._kinds, self.factors = published.kinds, published.nested()
        self.exact = not published.missed
        try:
            self._posteriors = Posteriors(self.factors, self._kinds, wanted, budget)
        except Declined:
            self.factors, self.exact = self._nesting(wanted), False
            self._posteriors = Posteriors(self.factors, self._kinds, wanted, budget)
        self.risk, self.width = self._posteriors.risk, self._posteriors.width
        self.seconds = self._posteriors.seconds

    def _nesting(self, wanted: Array) -> list[Factor]:
        """The groups' sizes first, and then the counts that are most about the target."""
        plain = [factor for factor in self.factors if factor.plain]
        rates, dropped = self._kinds.rates, set[int]()
        first, second = crossing([factor.kinds for factor in plain], self._kinds.count)
        shares = [(rates * wanted)[f.kinds].sum() / rates[f.kinds].sum() ** 2 for f in plain]
        for i in sorted(
            range(len(plain)), key=lambda i: (bool(plain[i].seen), plain[i].presence, -shares[i])
        ):
            if i not in dropped:
                dropped.update(second[first == i].tolist())
        return [factor for i, factor in enumerate(plain) if i not in dropped]

    def likelihoods(self, counts: Array, rng: np.random.Generator) -> Array:
        means = self._posteriors.means(seen_in(self.factors, counts, rng), len(counts))
        return np.asarray(means / self._kinds.rates)


def counted_exactly(published: Published, wanted: Array) -> bool:
    """Whether the release shows the count of each kind that the target may be."""
    shown = published.kinds.fixed.copy()
    for factor in published.factors:
        if factor.exact and factor.plain and len(factor.kinds) == 1:
            shown[factor.kinds] = True
    return bool(shown[wanted].all())


class Insider:
    """The attacker who knows every other record, about a target of some kinds."""

    def __init__(self, factors: Sequence[Factor], kinds: Array):
        self.kinds, self.shifts = kinds, dict[Factor, tuple[Array, Array]]()
        """For each factor that the target can change: the distinct shifts, and that of each kind."""
        for factor in factors:
            added = np.zeros((len(kinds), len(factor.statistics)), np.int64)
            for column, term in zip(added.T, factor.statistics):
                place = term.param.kinds.searchsorted(kinds).clip(max=len(term.param.kinds) - 1)
                column[:] = term.param.weights[place] * (term.param.kinds[place] == kinds)
            if (added != added[0]).any():
                shifts, which = np.unique(added, axis=0, return_inverse=True)
                self.shifts[factor] = shifts, which.ravel()

    def likelihoods(self, counts: Array, truth: Array, rng: np.random.Generator) -> Array:
        """Of the target's kinds. It is of the kind at position ``truth``, and is among the counts."""
        seen, log = seen_in(list(self.shifts), counts, rng), np.zeros((len(counts), len(self.kinds)))
        for factor, (shifts, which) in self.shifts.items():
            values = Values({x: seen[x][:, None] for x in factor.seen})
            for term, shift in zip(factor.statistics, shifts.T):
                values[term] = (term.param.of(counts) - shift[which[truth]])[:, None] + shift
            log += np.broadcast_to(factor.log(values), (len(counts), len(shifts)))[:, which]
        return np.asarray(np.exp(log - log.max(axis=1, keepdims=True)))
