"""Markov chains on the counts, for tables that overlap.

Moves that keep every exact table need not connect all the counts that give it. So within a leap a chain
may miss an exact number, at a price for each record that it is out by, and a leap that ends on a miss is
undone. Each round is reversible for the priced law, so a leap is reversible for the posterior. Every state
has some priced weight, transfers connect them all, and a leap may be of any length: the chain is
irreducible. That proves nothing of its speed, so the chains start from independent draws of the prior, and
give no answer until they agree and have stopped drifting.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from privana.budget import Budget
from privana.engines.counts.energy import Energy
from privana.engines.counts.factors import Factor
from privana.engines.counts.kinds import Kinds
from privana.engines.counts.moves import Moves, Round
from privana.engines.counts.peaks import missed_peak
from privana.engines.counts.terms import Values
from privana.errors import Declined, InferenceError
from privana.graph.node import Array

MOST_KINDS = 12_000
_STRETCH, _NEW_ROUNDS, _OLD_ROUNDS = 100, 10, 100
"""For each stretch of steps some rounds of moves are made, and join the last ones."""
_MOST_ROUNDS = 60_000
_MANY_KINDS = 200
_KEPT = 64
"""States of each chain."""
_APART = 0.5
"""The share of a count's variance that may lie between the chains."""
_SUBJECT_APART = 0.15
"""The same for a small group that the question is about."""
_MOST_LONE, _SMALL = 32, 100


class Chains:
    def __init__(
        self,
        factors: Sequence[Factor],
        kinds: Kinds,
        chains: int,
        rng: np.random.Generator,
        seen: Values | None = None,
        subject: int | None = None,
    ):
        """``seen`` has a release for each chain, if the factors are of releases that are drawn.

        ``subject`` is the group that the question is about. By default those are the records on their own.
        """
        factors = [factor for factor in factors if factor.statistics]
        if kinds.count > MOST_KINDS or not factors:
            raise Declined(f"the release tells apart no kinds of record, or over {MOST_KINDS:,}")
        self.kinds, self._rng, self._energy = kinds, rng, Energy(factors, kinds, seen)
        self._factorials = np.r_[special.gammaln(np.arange(kinds.sizes.max() + 1) + 1), np.inf]
        self._log_rates = np.log(kinds.rates)[:, None]
        self.counts = np.ascontiguousarray(kinds.draw(chains, rng).T)
        lone = np.flatnonzero(kinds.sizes == 1).tolist()
        watched = lone[:_MOST_LONE] if subject is None else [subject] * int(kinds.sizes[subject] <= _SMALL)
        self._watched = [kinds.span(group) for group in watched]
        for group, span in zip(watched, self._watched):  # from starts far apart, frozen counts disagree
            spread = rng.dirichlet(np.ones(span.stop - span.start), chains)
            self.counts[span] = rng.multinomial(kinds.sizes[group], spread).T
        self._moves = Moves(self._energy, kinds, watched, rng)
        self._weights = self._energy.weights.astype(float)
        self._refresh()
        self._price, self._rounds = 1.0, list[Round]()
        guests = dict.fromkeys([*lone[:_MOST_LONE], *{*watched} & {*lone}])
        self._guests = [found for group in guests if (found := self._host(group))]
        for _, twins in self._guests:  # a lone record is the likely subject, and mixes only as these do
            self._moves.favour[twins] = max(kinds.count / (30 * len(twins) * len(self._guests)), 1.0)

    def _host(self, group: int) -> tuple[Array, Array] | None:
        """The kinds of a lone record, and those of a larger group that the release cannot tell from them."""
        kinds, weights = self.kinds, self._energy.weights
        own = np.arange(kinds.count)[kinds.span(group)]
        for host in np.argsort(-kinds.sizes)[:64].tolist():
            span = kinds.span(host)
            twins = (span.start + kinds.sorts[span].searchsorted(kinds.sorts[own])).clip(max=kinds.count - 1)
            alike = (kinds.group[twins] == host).all() and np.array_equal(weights[own], weights[twins])
            if host != group and alike and len(own) > 1 and (kinds.sorts[own] == kinds.sorts[twins]).all():
                return own, twins
        return None

    def exchange(self, counts: Array) -> None:
        """Draw each lone record afresh from among those like it. It is a Gibbs step, made in place."""
        for own, twins in self._guests:
            pooled = counts[own] + counts[twins]
            running = np.cumsum(
                pooled * (self.kinds.chances[own] / self.kinds.chances[twins])[:, None], axis=0
            )
            chosen = (running <= self._rng.random(counts.shape[1]) * running[-1]).sum(axis=0)
            counts[own] = np.arange(len(own))[:, None] == chosen
            counts[twins] = pooled - counts[own]

    def _step(self, moves: Round) -> None:
        if not len(moves.starts):
            return
        rng, shape = self._rng, (len(moves.starts), self.counts.shape[1])
        luck = rng.random(shape) * 2 - 1
        steps = np.copysign(np.exp(abs(luck) * moves.reach), luck).astype(np.int64)
        old, change = self.counts[moves.kinds], moves.signs * steps[moves.owners]
        new = np.clip(old + change, -1, len(self._factorials) - 1)
        gains = change * self._log_rates[moves.kinds] + self._factorials[old] - self._factorials[new]
        gain = np.add.reduceat(gains, moves.starts)
        if len(moves.parts):
            statistics, shift = self._statistics.copy(), moves.effects * steps[moves.movers]
            statistics[moves.statistics] += shift
            logs, misses = self._energy.of(moves.parts, statistics)
            gain += moves.touches @ (
                logs - self._logs[moves.parts] - self._price * (misses - self._misses[moves.parts])
            )
        accepted = gain > -rng.standard_exponential(shape)
        self.counts[moves.kinds] = old + change * accepted[moves.owners]
        if len(moves.parts):
            self._statistics[moves.statistics] += shift * accepted[moves.movers]
            taken = accepted[moves.touches.argmax(axis=0)]
            self._logs[moves.parts] = np.where(taken, logs, self._logs[moves.parts])
            self._misses[moves.parts] = np.where(taken, misses, self._misses[moves.parts])

    def _refresh(self) -> None:
        self._statistics = (self._weights.T @ self.counts).astype(np.int64)
        self._logs, self._misses = self._energy.of(np.arange(len(self._energy.parts)), self._statistics)

    def _repair(self) -> None:
        """In each chain that misses, move records in the direction that most lessens the miss."""
        kinds, rng, chains = self.kinds, self._rng, np.flatnonzero(self._misses.any(axis=0))
        more, fewer = self._energy.slopes(self._statistics)[..., chains]
        group = rng.choice(kinds.group[~kinds.fixed])
        start, span = kinds.starts[group], kinds.span(group)
        held, weights = self.counts[span, chains], self._weights[span]
        luck = rng.random((2, *held.shape), np.float32) * 1.5
        source = start + np.where(held > 0, weights @ fewer + luck[0], np.inf).argmin(axis=0)
        costs = np.where(self._weights[source].T != 0, -fewer, more)
        target = start + (weights @ costs + luck[1] * (1 + (held == 0))).argmin(axis=0)
        most = np.minimum(self.counts[source, chains], self._misses[:, chains].mean(axis=0) / 2)
        step = 1 + (rng.random(len(chains)) * most).astype(int)
        before = self._misses.sum(axis=0)[chains]
        for _ in range(2):  # the second time undoes the steps that did harm
            self.counts[source, chains] -= step
            self.counts[target, chains] += step
            self._refresh()
            step = -step * (self._misses.sum(axis=0)[chains] > before)

    def _start(self, budget: Budget, steps: int = _MOST_ROUNDS // 12) -> bool:
        """Anneal each chain on its own until it gives the published numbers."""
        found, starts = np.zeros(self.counts.shape[1], bool), self.counts.copy()
        for step in range(steps):
            if step % _STRETCH == 0:
                if budget.expired:
                    break
                self._renew(self.counts.mean(axis=1))
            self._price = 1 + 12 * (step % _STRETCH) / _STRETCH
            self._step(self._rounds[self._rng.integers(len(self._rounds))])
            for _ in range(2):
                if self._misses.any():
                    self._repair()
            fresh = ~self._misses.any(axis=0)
            starts[:, fresh], found = self.counts[:, fresh], found | fresh
            if found.all():
                break
        self.counts, self._price = np.where(found, starts, self.counts), 4.0
        self._refresh()
        return bool(found.all())

    def _renew(self, usual: Array) -> None:
        self._rounds = self._rounds[-_OLD_ROUNDS:] + self._moves.rounds(_NEW_ROUNDS, usual)

    def _leap(self) -> tuple[int, float]:
        """Some rounds, undone in the chains that then miss by more. Returns how many, and the share kept."""
        rng, state = self._rng, (self.counts, self._statistics, self._logs, self._misses)
        before = [values.copy() for values in state]
        length = rng.geometric(1 / (40 if rng.random() < 0.05 else 5))
        for index in rng.integers(len(self._rounds), size=length):
            self._step(self._rounds[index])
        missing = self._misses.sum(axis=0) > before[-1].sum(axis=0)
        for values, old in zip(state, before):
            values[:, missing] = old[:, missing]
        self.exchange(self.counts)
        return length, 1 - float(missing.mean())

    def _adapt(self, kept: float) -> None:
        self._price = float(np.clip(self._price * np.exp(0.3 * (0.9 - kept)), 0.1, 100.0))

    def _run(self, stretches: int, usual: Array | None, budget: Budget) -> list[Array]:
        """States at even steps. Without ``usual`` counts, the moves and the price adapt."""
        kept, done, each = list[Array](), 0, _STRETCH
        for stretch in range(stretches):
            if budget.expired:
                return []
            self._renew(self.counts.mean(axis=1) if usual is None else usual)
            while done < (stretch + 1) * each:
                length, share = self._leap()
                done += length
                if usual is None:
                    self._adapt(share)
                while usual is not None and len(kept) < min(done / (stretches * each), 1) * _KEPT:
                    kept.append(self.counts.T.astype(np.int32))
        return kept

    def states(self, budget: Budget) -> Array:
        """Draws from the posterior, by chain, draw and kind."""
        fault = "they did not all find counts that give the published numbers"
        if self._start(budget):
            self._run(3, None, budget)
            stretches, fault = 4 if self.kinds.count < _MANY_KINDS else 9, "the time ran out"
            while stretches * _STRETCH < _MOST_ROUNDS:
                if not (kept := self._run(stretches, self.counts.mean(axis=1), budget)):
                    break
                if not (fault := self._fault(states := np.stack(kept, axis=1))):
                    visited = (states.reshape(-1, self.kinds.count) @ self._weights).astype(np.int64)
                    if not missed_peak(self._energy, self.kinds.rates, visited):
                        return states
                    fault = "a published number also fits counts far from those that they reached"
                    break
                self._run(1, None, budget)  # the last run was the warm-up
                stretches *= 2
        raise InferenceError(
            f"The chains on the counts of records gave no draws that can be trusted: {fault}. "
            "Check the published numbers, allow more time, or leave out some of the exact tables."
        )

    def _fault(self, states: Array) -> str:
        still = (states == states[:, :1]).all(axis=(0, 1))
        if np.count_nonzero(still & (states[:, 0] != states[0, 0]).any(axis=0)) >= 4:  # the kinds of one swap
            return "they are frozen at different counts"
        for span in self._watched:
            values = np.concatenate([states[..., span], states[..., span] @ self._weights[span]], axis=2)
            if (values.mean(axis=1).var(axis=0) > _SUBJECT_APART * values.var(axis=(0, 1)) + 1e-3).any():
                return "they disagree about the record in question, which few others are like"
        for values in (states.astype(float), states @ self._weights):
            variance = values.var(axis=(0, 1))
            # Among many kinds, some rare one keeps a record for long in one chain by chance.
            floor = 0.02 if len(variance) < _MANY_KINDS else 0.25
            if (values.mean(axis=1).var(axis=0) > _APART * np.maximum(variance, floor)).any():
                return "they disagree"
            drift = values[:, _KEPT // 2 :].mean(axis=1) - values[:, : _KEPT // 2].mean(axis=1)
            if (
                abs(drift.mean(axis=0))
                > 6 * drift.std(axis=0) / np.sqrt(len(drift)) + 0.05 * np.sqrt(variance)
            ).any():
                return "they were still drifting"
        return ""
