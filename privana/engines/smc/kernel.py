"""The list of moves, and sweeps of those that apply to a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from privana.engines.smc import moves
from privana.engines.smc.blocks import Blocks
from privana.engines.smc.manifold import along_equalities
from privana.engines.smc.metropolis import step
from privana.engines.smc.mixing import Features
from privana.engines.smc.partition import within_cells
from privana.engines.smc.prior import Prior
from privana.engines.smc.proposal import Move, Offer, Scene
from privana.engines.smc.rare_values import Kinds, kinds_of, with_rare_values
from privana.engines.smc.solved import with_solved
from privana.engines.smc.target import Population, Target, spread_of
from privana.engines.smc.tuning import Tuned, reweigh
from privana.engines.smc.weighted_sums import same_sums
from privana.graph.cost import cost_of
from privana.graph.node import Array, Node

MOVES: tuple[Offer, ...] = (
    moves.redraw,
    within_cells,
    moves.swap,
    moves.trade,
    moves.share,
    moves.walk,
    moves.jiggle,
    moves.leap,
    moves.twist,
    moves.turn,
    moves.stretch,
    moves.shift,
    moves.within_groups,
    moves.zoom,
    same_sums,
    with_solved,
    with_rare_values,
    along_equalities,
)
_NONE = np.empty(0, int)
_ROW_SECONDS = 2e-8


def _offered(target: Target, kinds_of_value: list[Kinds]) -> Iterator[Move]:
    """Each move that has room, once for each way in which the sites that read its block can respond."""
    blocks = Blocks(target, kinds_of_value)
    for move in (
        move
        for offer in MOVES
        for move in offer(blocks)
        if move.block.sizes.max() >= move.least or move.block.rerun
    ):
        children = [node for node in move.block.followers if node in target.latent.rows]
        can_stay = all(child.param.family.has_density for child in children)
        for carry in (True, False) if children else (False,):
            if not children or (move.carry in (None, carry) and (carry or can_stay)):
                yield replace(move, carry=carry)


class Kernel:
    """Sweeps of moves. Sizes and rates are pooled over all particles, and fixed before draws are kept."""

    def __init__(self, target: Target, seconds: float, kinds_of_value: list[Kinds] | None = None):
        self.target, self.prior = target, Prior(target.latent, target.effort)
        self.kinds_of_value = kinds_of(self.prior, target.pilot) if kinds_of_value is None else kinds_of_value
        self.moves = [Tuned(move) for move in dict.fromkeys(_offered(target, self.kinds_of_value))]
        self.eager: bool | None = None
        """Whether rare values are proposed in every sweep or in none. ``None`` leaves it to the tuning."""
        self._watched = self.prior if any(tuned.move.whole_density for tuned in self.moves) else None
        self.spread, self._archive = target.spread, np.empty((0, 0))
        self.features = Features(target, self.spread, np.zeros(len(self.spread)), self._watched)
        self.budget = target.effort.budget.allowing(seconds)
        """Nominal seconds, which steer the work so that a seed gives the same draws on any machine."""
        self._real = target.effort.budget.allowing(3 * seconds)
        self._sweeps = 0
        self._luck = 1.0
        """How often a noisy black box is accepted when nothing else changes."""

    def given(self, event: Node, parts: Array) -> Kernel:
        """Untuned moves for the stratum in which an event holds. Their work counts as this kernel's."""
        target = Target(self.target.latent.given(event, parts), self.target.pilot, self.target.effort)
        other = Kernel(target, 0, self.kinds_of_value)
        other.budget, other._real = self.budget, self._real
        return other

    def rescale(self, population: Population) -> None:
        """Take each row's typical step from the population."""
        values = population.state.values[:, :: max(population.state.count // 512, 1)]
        self._archive = values.copy()
        least = 1e-3 * self.target.spread
        least = np.where(self.target.latent.discrete, np.minimum(least, 1), least)  # to hit one whole number
        spread = spread_of(values)
        if self.target.latent.events:  # a stratum may be a sliver of the prior
            least = np.where(self.target.latent.discrete | (spread < 1e-11 * least), least, 0)
        self.spread = np.maximum(spread, least)
        self.features = Features(self.target, self.spread, values.mean(axis=1), self._watched)

    def sweep(self, population: Population, tune: bool = True, slow: Array = _NONE) -> None:
        """Make once each move that is the best at some feature (a ``slow`` one, if any), and others less."""
        every, budget = max(population.state.count // 96, 1), self.budget
        self._sweeps += 1
        # A search makes many short runs, in which watching the features would cost as much as the moves.
        watch = tune and (not self.target.latent.events or self._sweeps % 3 == 1)
        before = self.features(population, every) if watch else None
        for tuned in self.moves:
            if tuned.move.rare and self.eager is not None:
                if self.eager:
                    self.make(tuned, population, False)
                continue
            if tuned.credit >= 1:
                tuned.credit -= 1
                began = budget.spent
                self.make(tuned, population, tune)
                if before is not None:
                    after = self.features(population, every)
                    tuned.note(self.features.jumps(before, after) / (budget.spent - began))
                    before = after
            tuned.credit += tuned.weight
        if tune:
            budget.progress(0.5 * budget.spent / (budget.spent + 2))
            kinds = self.features.kinds
            reweigh(self.moves, np.setdiff1d(kinds, kinds[slow]) if len(slow) else _NONE)

    def make(self, tuned: Tuned, population: Population, tune: bool) -> Array:
        """Make one move, and return the share of its proposals that each sphere accepted."""
        move, block, rng = tuned.move, tuned.move.block, self.target.effort.rng
        size, usual = tuned.next_size(rng)
        scene = Scene(population.state, self.prior, block, tuned.turns, self.spread, self._archive, rng)
        with np.errstate(all="ignore"):
            proposal = move.propose(scene, size)
            changed, accepted = step(self.target, self.prior, population, block, proposal, bool(move.carry))
        self._charge(move, len(proposal.rows), population.state.count, float(changed.any(axis=0).mean()))
        # A step so long that the prior refuses it changes nothing, and must not pass for a success.
        rate: Array = (accepted & (changed | (not move.by_length))).mean(axis=1)
        if block.rerun:
            self._luck = (self._luck * max(float(rate.mean()), 1e-3) ** 3) ** 0.25
        elif any(box.param.noisy for box in block.boxes):  # no step is so small as to escape fresh noise
            rate = np.where(changed, accepted / self._luck, not move.by_length).mean(axis=1)
        if tune and usual:
            tuned.resize(rate)
        return rate

    def finish_regardless(self) -> None:
        """From now on only the clock ends the work."""
        self.budget.allowed = self._real.allowed = np.inf

    def _charge(self, move: Move, rows: int, count: int, changed: float) -> None:
        target, boxes = self.target, cost_of(move.block.boxes)
        rows += sum(node.size for node in move.block.followers)
        traced = (
            move.evaluations * (target.call_seconds + count * target.draw_seconds)
            + count * rows * _ROW_SECONDS
        )
        calls = count * (changed + move.evaluations - 1)
        self.budget.charge(traced + calls * boxes.nominal, "MCMC")
        self._real.charge(traced + calls * boxes.boxes / self.budget.cores, "MCMC")
