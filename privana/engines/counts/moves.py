"""Moves on the counts. Each adds a multiple of a direction that keeps every group's size.

A transfer turns records of one kind into another. A swap makes two transfers whose effects on the
statistics cancel, as when two records exchange a column (Diaconis and Sturmfels, 1998).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from privana.engines.counts.energy import Energy
from privana.engines.counts.kinds import Kinds
from privana.graph.node import Array

_NEIGHBOURS = 24
_SIGNS = np.array([1, -1, -1, 1])


@dataclass(frozen=True)
class Round:
    """Moves that share no kind and no part of the likelihood, so that each is accepted on its own."""

    kinds: Array
    signs: Array
    owners: Array
    """The move of each of the kinds, in rising order."""
    starts: Array
    reach: Array
    """The log of each move's longest step."""
    statistics: Array
    effects: Array
    movers: Array
    """The move that changes each of the statistics, by its effect times the step."""
    parts: Array
    touches: Array
    """Moves by parts."""


class Moves:
    def __init__(self, energy: Energy, kinds: Kinds, watched: list[int], rng: np.random.Generator):
        self._energy, self._kinds, self._rng = energy, kinds, rng
        self._free = np.flatnonzero(~kinds.fixed)
        self._pairs = np.concatenate([self._neighbours(g) for g in np.unique(kinds.group[self._free])])
        self._watched = self._pairs[np.isin(kinds.group[self._pairs[:, 0]], watched)]
        self.favour = np.ones(kinds.count)
        """How much more often than its count suggests each kind is moved."""
        self._swaps = []
        for kept in {mask.tobytes(): mask for mask in (energy.sharp, energy.sharp | True)}.values():
            prints = energy.weights[:, kept] @ rng.integers(1 << 40, size=kept.sum())
            effect = prints[self._pairs[:, 0]] - prints[self._pairs[:, 1]]
            pairs = np.where(effect[:, None] < 0, self._pairs[:, ::-1], self._pairs)
            order = np.flatnonzero(effect)[abs(effect[effect != 0]).argsort()]
            if len(order):
                self._swaps.append((pairs[order], abs(effect[order])))

    def _neighbours(self, group: int) -> Array:
        """Pairs of a group's kinds that differ in few statistics."""
        members = np.arange(self._kinds.count)[self._kinds.span(group)]
        counted = (self._energy.weights[members] != 0).astype(np.float32)
        sizes, count, pairs = counted.sum(axis=1), min(_NEIGHBOURS, len(members) - 1), []
        for start in range(0, len(members), 512):
            own = np.arange(start, min(start + 512, len(members)))
            distance = (
                sizes - 2 * counted[own] @ counted.T + self._rng.random((len(own), len(members)), np.float32)
            )
            distance[np.arange(len(own)), own] = np.inf
            nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
            pairs.append(np.c_[members[own].repeat(count), members[nearest].ravel()])
        return np.concatenate(pairs)

    def rounds(self, count: int, usual: Array) -> list[Round]:
        """New rounds. ``usual`` is about the count of each kind, and favours moves that can be made."""
        rng, kinds, tried = self._rng, self._kinds, int(np.clip(len(self._free) // 3, 8, 300))

        ease = self.favour * np.sqrt(np.minimum(usual, max(np.quantile(usual, 0.98), 1)) + 0.02)

        def picked(pairs: Array, size: tuple[int, int]) -> tuple[Array, Array]:
            running = np.r_[0, np.cumsum(ease[pairs[:, 0]] * ease[pairs[:, 1]])]
            return running.searchsorted(rng.random(size) * running[-1], "right") - 1, running

        transfers = self._pairs[picked(self._pairs, (count, tried))[0]]
        # Any two kinds of a group may be paired, and first in a round. So every state can reach every other.
        anywhere = rng.random(transfers.shape[:2]) < 0.1
        group = kinds.group[transfers[anywhere, 0]]
        transfers[anywhere, 1] = rng.integers(kinds.starts[group], kinds.starts[group + 1])
        candidates = [np.concatenate([transfers, np.full_like(transfers, -1)], axis=2)]
        for pairs, effect in self._swaps:
            first, running = picked(pairs, (count, tried))
            low, high = (running[effect.searchsorted(effect[first], side)] for side in ("left", "right"))
            second = (running.searchsorted(low + (high - low) * rng.random(first.shape), "right") - 1).clip(
                0, len(pairs) - 1
            )
            candidates.append(np.concatenate([pairs[first], pairs[second]], axis=2))
        moves = np.stack([rng.permutation(moves) for moves in np.concatenate(candidates, axis=1)])
        if len(own := self._watched):  # among many kinds, their turn would seldom come
            moves[::3, 0] = np.c_[own, np.full_like(own, -1)][picked(own, (1, len(moves[::3])))[0][0]]
        return [self._round(one, usual) for one in moves]

    def _round(self, moves: Array, usual: Array) -> Round:
        signs = _SIGNS * (moves >= 0)
        weights = self._energy.weights
        effects = (
            weights[moves[:, 0]]
            - weights[moves[:, 1]]
            + (weights[moves[:, 3]] - weights[moves[:, 2]]) * signs[:, 3:]
        )
        touches = (effects != 0).astype(np.float32) @ self._energy.reads > 0
        chosen, kinds_used, parts_used = [], set[int](), 0
        for i, (move, bits) in enumerate(zip(moves.tolist(), np.packbits(touches, axis=1))):
            own = move if move[2] >= 0 else move[:2]
            if len(set(own)) < len(own) or not kinds_used.isdisjoint(own):
                continue
            if not (touched := int.from_bytes(bits.tobytes())) & parts_used:
                chosen.append(i)
                kinds_used.update(own)
                parts_used |= touched
        moves, signs, effects, touches = (x[chosen] for x in (moves, signs, effects, touches))
        owners, places = np.nonzero(signs)
        movers, statistics = np.nonzero(effects)
        parts = np.flatnonzero(touches.any(axis=0))
        spread = (abs(signs) / (usual[moves] + 0.1)).sum(axis=1) ** -0.5
        return Round(
            moves[owners, places],
            signs[owners, places, None],
            owners,
            np.flatnonzero(places == 0),
            np.log(1.2 + 3 * spread)[:, None],
            statistics,
            effects[movers, statistics, None],
            movers,
            parts,
            touches[:, parts].astype(float),
        )
