"""Redrawing every record at once, within the cell that the program cannot see past.

A histogram sees only each record's bin, and a median only which side of it the record lies on. A plain
redraw can change one or two records for each evaluation of the program. Screened by cell, it changes all.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from privana.engines.latent import State
from privana.engines.rejection import summing
from privana.engines.smc.blocks import Blocks
from privana.engines.smc.proposal import Move, Proposal, Scene
from privana.engines.smc.target import Target
from privana.graph.analysis.continuity import Continuity
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan

_NO_ROW = -1
_FAITHFUL = ("cast", "add", "subtract", "multiply", "divide", "negative", "positive")
_MOST_LEVELS = 32


def within_cells(blocks: Blocks) -> Iterator[Move]:
    partition = Partition(blocks.target)
    if partition.applies:
        yield from (Move(partition.refresh, block, least=3, carry=False) for block in blocks.layers)
    if len(partition.levels) and any(node.op in ("sort", "argsort", "blackbox") for node in blocks.read):
        for block in blocks.kinds:
            if block.count == 1 and not block.sites[0].param.family.discrete:
                yield Move(partition.squeeze, block)


class Partition:
    def __init__(self, target: Target):
        self._target, latent = target, target.latent
        summaries, owners = _summaries(target)
        self._plan = Plan(summaries, latent.known)
        self._by_row = summing(owners, latent.size)
        seen = [test.inputs for test in target.violations.signed if test.inputs[1].op == "const"]
        levels = [level.param.ravel() / (2 if _is_sum(value) else 1) for value, level in seen]
        self.levels = np.unique(np.concatenate([np.empty(0), *levels]))[:_MOST_LEVELS]
        """The observed values that may be order statistics."""
        self.applies = bool(summaries) or len(self.levels) > 0

    def _summarised(self, state: State) -> Array:
        found = self._target.latent.run(self._plan, state, self._target.effort)
        return np.concatenate([value.reshape(state.count, -1).T for value in found])

    def refresh(self, scene: Scene, counts: Array) -> Proposal:
        """Redraw some rows, keeping each new value only if it lies in the cell of the old one."""
        state = scene.state
        rows = scene.turns.units(counts, scene.rng).ravel()
        old, new = state.values[rows], scene.prior.draw(rows, state)
        alike = np.ones(old.shape, bool)
        if self._plan.outputs:
            trial = State(state.values.copy(), state.results)
            trial.values[rows] = new
            alike = self._by_row[rows] @ (self._summarised(state) != self._summarised(trial)) == 0
        # The few records that make up an observed order statistic lie in a band round it, and stay.
        band = scene.spread[rows, None] * np.exp(scene.rng.uniform(0, 3)) / scene.block.sizes.max()
        for level in self.levels:
            below, above = level - band, level + band
            alike &= ((old < below) & (new < below)) | ((old > above) & (new > above))
        return Proposal(rows, np.where(alike, new, old))

    def squeeze(self, scene: Scene, counts: Array) -> Proposal:
        """Trade between the rows on either side of an observed level, which keeps a median between them."""
        rows, columns = scene.block.units.ravel(), np.arange(scene.state.count)
        x, level = scene.state.values[rows], scene.rng.choice(self.levels)
        nearest, room = [], []
        for side in (level - x, x - level):
            side[side <= 0] = np.inf
            nearest.append(side.argmin(axis=0))
            first = side[nearest[-1], columns]
            side[nearest[-1], columns] = np.inf
            room.append((-first, side.min(axis=0) - first))
        # Uniform over the stretch in which they stay the nearest two, which is the same from either end.
        low, high = np.maximum(room[0][0], room[1][0]), np.minimum(room[0][1], room[1][1])
        outwards = np.where(
            np.isfinite(room[0][1] + room[1][1]), low + (high - low) * scene.rng.random(len(low)), 0
        )
        x[nearest[0], columns] -= outwards
        x[nearest[1], columns] += outwards
        return scene.weighed(rows, x)


def _is_sum(value: Node) -> bool:
    """The median of an even number of records reaches here as the sum of two."""
    return (value.inputs[0] if value.op == "gather" else value).applies("add", "sum")


def _summaries(target: Target) -> tuple[list[Node], Array]:
    """The last discrete values that each depend on one row alone, and that row for each of their elements."""
    latent, roots = target.latent, target.latent.model.factors
    continuous = Continuity(roots).possible
    owners: dict[Node, Array] = {}
    lossy: set[Node] = set()
    last = dict.fromkeys(roots)
    for node in ancestors(roots, stop=latent.known):
        if node in latent.rows:
            owners[node] = np.r_[latent.rows[node]]
        elif node.op == "const":
            owners[node] = np.broadcast_to(_NO_ROW, node.shape)
        elif (owner := _owner(node, owners)) is not None:
            owners[node] = owner
            keeps = node.op in ("gather", "concat") or node.applies(*_FAITHFUL)
            if not keeps or not lossy.isdisjoint(node.inputs):
                lossy.add(node)
        elif node not in latent.known:
            last.update(dict.fromkeys(node.inputs))
    found = [node for node in last if node in lossy and node not in continuous]
    return found, np.concatenate([np.empty(0, int), *(owners[node].ravel() for node in found)])


def _owner(node: Node, owners: dict[Node, Array]) -> Array | None:
    if any(parent not in owners for parent in node.inputs):
        return None
    read = [owners[parent] for parent in node.inputs]
    if node.op == "gather":
        return np.asarray(read[0].ravel()[node.param])
    if node.op == "concat":
        return np.concatenate([owner.ravel() for owner in read])
    if node.op not in ("map", "lookup", "bucket"):
        return None
    found = read[0]
    for owner in read[1:]:
        if ((found != owner) & (found != _NO_ROW) & (owner != _NO_ROW)).any():
            return None
        found = np.where(found == _NO_ROW, owner, found)
    return np.broadcast_to(found, node.shape)
