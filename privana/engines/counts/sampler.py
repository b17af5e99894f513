"""Draws of any quantity, from chains on the counts: the records are dealt out to fit each state."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privana.engines.counts.chain import Chains
from privana.engines.counts.factors import Published
from privana.engines.counts.rewrite import Record, Release, shallow
from privana.engines.counts.terms import Values, leaves
from privana.engines.decision import Unsupported
from privana.engines.engine import Engine, Sampler
from privana.engines.sampling import Sampling
from privana.errors import Declined
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.joint import Draws

NAME = "mcmc on counts"
CHAINS = 32
_CHEAP_DRAWS = 12_288
_CHUNK_VALUES = 1 << 21


@dataclass
class CountsMCMC(Engine):
    least: int
    """The fewest records that it takes on."""
    name = NAME
    methods = ("auto", "mcmc")
    chained = True

    def sample(self, task: Sampling) -> Sampler:
        request, rng = task.request, task.effort.rng
        if not request.conditions:
            raise Unsupported
        with shallow():
            release = Release(request.conditions, True, self.least)
            record = None
            with contextlib.suppress(Declined):
                if request.width <= 100:
                    record = release.record(request.targets, release.slot_of(request.targets))
            published = Published(release, release.shown, observed=True)
            dealer = None if record else _Dealer(published, request.targets)
            subject = int(release.kinds.group[record.kinds[0]]) if record else None

        def draw(chains: int, draws: int) -> Draws:
            each = -(-CHAINS // chains)
            if record and not task.for_trace:  # they cost little beside the chains
                draws = max(draws, _CHEAP_DRAWS // chains)
            with shallow():
                running = Chains(published.factors, release.kinds, each * chains, rng, subject=subject)
                states = running.states(task.effort.budget)
                place = np.arange(draws) * each / draws
                groups = (each * np.arange(chains)[:, None] + place.astype(int)).ravel()
                times = np.tile((place % 1 * states.shape[1]).astype(int), chains)
                step = max(
                    _CHUNK_VALUES // max(release.kinds.count, release.translation.size * bool(dealer)), 1
                )
                values = [np.empty((len(groups), *node.shape), node.dtype) for node in request.targets]
                for start in range(0, len(groups), step):
                    counts = states[groups[start : start + step], times[start : start + step]]
                    running.exchange(counts.T)
                    found = dealer.run(counts, rng) if dealer else _one_record(record, release, counts, rng)
                    for whole, part in zip(values, found):
                        whole[start : start + step] = part
            return Draws(tuple(values), groups, NAME)

        return draw


class _Outcomes:
    """Draws a record's outcome, given its kind."""

    def __init__(self, kinds: Array, chances: Array):
        self._order = kinds.argsort(kind="stable")
        within = chances / np.bincount(kinds, chances)[kinds]
        self._kinds, self._running = kinds[self._order], np.cumsum(within[self._order])
        self._first, self._last = (
            self._kinds.searchsorted(np.arange(kinds.max() + 1), s) for s in ("left", "right")
        )

    def of(self, kinds: Array, rng: np.random.Generator) -> Array:
        first, last = self._first[kinds], self._last[kinds] - 1
        if (first < last).any():
            below = np.r_[0.0, self._running][first]
            first = self._running.searchsorted(below + rng.random(kinds.shape)).clip(first, last)
        return np.asarray(self._order[first])


def _one_record(
    record: Record | None, release: Release, counts: Array, rng: np.random.Generator
) -> list[Array]:
    assert record is not None
    span = release.kinds.span(int(release.kinds.group[record.kinds[0]]))
    running = counts[:, span].cumsum(axis=1)
    kinds = span.start + (running <= rng.integers(running[:, -1:])).sum(axis=1)
    rows = _Outcomes(record.kinds, record.chances).of(kinds, rng)
    return [values[rows] for values in record.values]


class _Dealer:
    """Sets every random element that the release reads, and runs the targets from those."""

    def __init__(self, published: Published, targets: Sequence[Node]):
        self._release = release = published.release
        translation, needed = release.translation, set(ancestors(targets))
        self._noisy = [
            factor
            for factor in published.factors
            if factor.noisy and any(draw.param.node in needed for draw in factor.noisy.draws)
        ]
        noise = {draw.param.node for factor in self._noisy for draw in leaves(factor.tests, "draw")}
        self._random = [node for node in (*translation.reads, *noise) if node in needed]
        whole = {node for node, (_, elements, _) in translation.reads.items() if len(elements) == node.size}
        if not all(node in whole or fixed_law(node) for node in self._random) or needed & release.orders:
            raise Declined("the question reads a shuffled order, or noise whose size depends on the records")
        if any(
            node in needed and own.param.cuts is not None for node, (*_, own) in translation.reads.items()
        ):
            raise Declined("the question reads a real number of each record")
        self._fresh = Plan([node for node in self._random if node not in whole])
        self._plan = Plan(targets, given=self._random)
        self._groups = []
        for number, group in enumerate(release.kinds.groups):
            kinds = release.kinds.of(number, group.law.columns, len(group.law.chances))
            self._groups.append((group, _Outcomes(kinds, group.law.chances)))
        self._elements = {}
        for node, (slots, elements, _) in translation.reads.items():
            self._elements[node] = np.full(translation.size, -1)
            self._elements[node][slots] = elements
        dealt = dict.fromkeys(translation.reads, 0)
        for group, _ in self._groups:
            dealt |= {node: dealt[node] + len(group.slots) for node in group.law.draws}
        if any(dealt[node] != len(translation.reads[node][0]) for node in self._random if node in dealt):
            raise Declined("the release reads a column of only some of the records")

    def run(self, counts: Array, rng: np.random.Generator) -> list[Array]:
        draws, kinds = len(counts), self._release.kinds
        given = {node: np.empty((draws, node.size), node.dtype) for node in self._random}
        for node, values in zip(self._fresh.outputs, self._fresh.run(draws, rng)):
            given[node][:] = values.reshape(draws, -1)
        for number, (group, outcomes) in enumerate(self._groups):
            own = np.arange(kinds.count)[kinds.span(number)]
            dealt = np.tile(own, draws).repeat(counts[:, own].ravel()).reshape(draws, -1)
            rows = outcomes.of(rng.permuted(dealt, axis=1), rng)
            for node in group.law.draws.keys() & given.keys():
                given[node][:, self._elements[node][group.slots]] = group.law.draws[node][rows]
        for factor in self._noisy:
            assert factor.noisy
            known = Values({term: term.param.of(counts) for term in factor.statistics})
            for draw, noise in zip(factor.noisy.draws, factor.noisy.sample(known, draws, rng)):
                if draw.param.node in given:
                    given[draw.param.node][:, draw.param.element] = noise
        return self._plan.run(draws, rng, {node: x.reshape(draws, *node.shape) for node, x in given.items()})
