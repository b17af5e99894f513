"""The exact mean count of each kind of record, given a release."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.engines.counts.factors import PRIOR_DEPTH, Factor, window
from privana.engines.counts.kinds import Kinds
from privana.engines.counts.messages import Message, Pass
from privana.engines.counts.terms import Values, evaluate
from privana.engines.counts.tree import apart_from_presence, tree_of
from privana.errors import Declined, ImpossibleObservation
from privana.graph.node import Array
from privana.joint import CUT_MASS

_DEPTHS = (60.0, 200.0, 650.0)
_MOST_ACROSS = 4
"""Tests of presence that are met by inclusion and exclusion. Each doubles the work."""


def _subsets(factors: Sequence[Factor]) -> Iterator[tuple[Factor, ...]]:
    return itertools.chain.from_iterable(itertools.combinations(factors, n) for n in range(len(factors) + 1))


def _mask(factors: Sequence[Factor], kinds: Kinds) -> Array:
    mask = np.zeros(kinds.count, bool)
    for factor in factors:
        mask[factor.kinds] = True
    return mask


def _without(kinds: Kinds, empty: Sequence[Factor]) -> Array:
    return np.where(_mask(empty, kinds), 0.0, kinds.rates) if empty else kinds.rates


def _means(top: Message, kinds: Kinds, releases: int) -> Array:
    means = np.zeros((releases, kinds.count))
    if top.back:
        top.back(np.ones((1, top.weights.shape[1])), means)
    means[:, kinds.fixed] = kinds.rates[kinds.fixed]
    return means


def mean_counts(
    factors: Sequence[Factor], kinds: Kinds, wanted: Array, budget: Budget, gain: Callable[[Array], float]
) -> tuple[Array, bool]:
    """The means of the ``wanted`` kinds after one release, and whether any weight was left out.

    ``gain`` says, from the means, by how much the answer magnifies a share of the weight that is lost.
    """
    if kinds.fixed.all():
        return kinds.rates, False
    nested, across = apart_from_presence(factors, kinds)
    tree = tree_of(nested, kinds)
    for depth in _DEPTHS:
        top = Pass(kinds, kinds.rates, wanted, depth, budget).message(tree)
        if not top.weights.any():
            if not top.lost and all(branch.pin is not None for branch in tree.walk()):
                raise ImpossibleObservation(
                    "The published counts do not add up: check them against each other and num_elements."
                )
            continue
        means = _means(top, kinds, 1)[0]
        bounds = {factor: top.nobody(_mask([factor], kinds)) for factor in across}
        doubtful = [factor for factor in across if not bounds[factor] * gain(means) < CUT_MASS / 1000]
        if len(doubtful) > _MOST_ACROSS:
            return mean_counts_across(factors, kinds, wanted, budget, gain)
        lost, mass = top.lost + sum(bounds[factor] for factor in across if factor not in doubtful), 1.0
        gross = means
        for empty in itertools.islice(_subsets(doubtful), 1, None):
            part = Pass(kinds, _without(kinds, empty), wanted, depth, budget).message(tree)
            share = float(np.exp(part.log[0] - top.log[0]))
            if share:
                means = means + (-1) ** len(empty) * share * _means(part, kinds, 1)[0]
                mass, lost = mass + (-1) ** len(empty) * share, lost + share * part.lost
            elif part.lost:  # nothing was found, but not every count was tried
                lost += 0.0 if _emptied(empty, nested, kinds) else top.nobody(_mask(empty, kinds))
        means = np.where(means > 1e-13 * gross * bool(doubtful), means, 0.0) / mass
        if mass > 1e-4 and lost / mass * gain(means) < CUT_MASS or (mass > 1e-4 and not lost):
            return means, bool(lost)
    raise Declined("the published numbers are too far from any counts that the prior expects")


def _emptied(empty: Sequence[Factor], others: Sequence[Factor], kinds: Kinds) -> bool:
    """Whether another factor says that someone is among the kinds of these."""
    mask = _mask(empty, kinds)
    return any((factor.presence or bool(factor.pin)) and mask[factor.kinds].all() for factor in others)


def mean_counts_across(
    factors: Sequence[Factor], kinds: Kinds, wanted: Array, budget: Budget, gain: Callable[[Array], float]
) -> tuple[Array, bool]:
    """The same with the tests of presence inside blocks, which only a small table allows."""
    top = Pass(kinds, kinds.rates, wanted, _DEPTHS[1], budget).message(tree_of(factors, kinds))
    means = _means(top, kinds, 1)[0]
    if not top.weights.any() or not top.lost * gain(means) < CUT_MASS:
        raise Declined("too many rows and columns of a table may be empty")
    return means, bool(top.lost)


class Posteriors:
    """The same for many releases that are drawn from the prior."""

    def __init__(self, factors: Sequence[Factor], kinds: Kinds, wanted: Array, budget: Budget):
        self.kinds = kinds
        nested, self._across = apart_from_presence(factors, kinds)
        if len(self._across) > _MOST_ACROSS:
            nested, self._across = list(factors), []
        self._tree = tree_of(nested, kinds)
        self._passes = {
            empty: Pass(kinds, _without(kinds, empty), wanted, PRIOR_DEPTH, budget)
            for empty in _subsets(self._across)
        }
        branches = self._tree.walk()
        self.risk = 8 * math.exp(-PRIOR_DEPTH) * (len(branches) + kinds.count)
        """A bound on the chance that a count is outside the windows."""
        ends = [window(kinds.rates[branch.kinds].sum(), PRIOR_DEPTH) for branch in branches]
        self.width = float(sum(high - low + 1 for low, high in ends))
        """About how many values one release takes."""
        for one in self._passes.values():
            one.seen = {}
            for branch in branches:
                if branch.block:
                    block, states = one.states(branch, 0.0, PRIOR_DEPTH)
                    self.width += block.matches(states) / len(self._passes)
        self.seconds = 1.2e-7 * self.width * len(self._passes)

    def means(self, seen: Values, releases: int) -> Array:
        """A row for each release. It is NaN for one whose counts were outside the windows."""
        total: Any = 0.0
        mass: Any = 0.0
        first = None
        for empty, one in self._passes.items():
            one.seen = seen
            top = one.message(self._tree)
            first = top.log if first is None else first
            share = np.exp(top.log - first)
            for factor in self._across:
                present = evaluate(factor.pairs[0][1], seen)
                share = share * (np.where(present, -1.0, 1.0) if factor in empty else present)
            total, mass = total + share[:, None] * _means(top, self.kinds, releases), mass + share
        return np.where(mass[:, None] > 1e-9, np.maximum(total, 0.0) / mass[:, None], np.nan)
