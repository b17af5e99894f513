"""Which moves a model gets, how large they are, and how often each is made."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from privana.engines.densities import has_density
from privana.engines.latent import BOX_SECONDS, Latent
from privana.engines.smc import moves
from privana.engines.smc.blocks import Block, Turns
from privana.engines.smc.cells import Cells
from privana.engines.smc.levels import Levels
from privana.engines.smc.metropolis import step
from privana.engines.smc.mixing import Features
from privana.engines.smc.prior import Prior
from privana.engines.smc.solved import Solved
from privana.engines.smc.target import Population, Target
from privana.graph.analysis.bounds import bounds
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors

ACCEPTANCE = 0.3
LEAST_WEIGHT = 0.1
MOST_SITES = 12
"""Past this many sites, they are moved only together."""
_NONE = np.empty(0, int)
_BY_LENGTH = (moves.jiggle, moves.leap, moves.stretch, moves.shift)
_LEAST_UNITS: dict[moves.Move, int] = {
    **dict.fromkeys([moves.swap, moves.trade, moves.leap, moves.turn, moves.share], 2),
    **{moves.twist: 3, moves.stretch: 4, moves.shift: 4},
}


class Exhausted(Exception):
    """The time or the work allowed has run out."""


@dataclass
class Tuned:
    """A move on a block, with what has been learnt about it."""

    move: moves.Move
    block: Block
    carry: bool
    turns: Turns
    size: Array
    evaluations: float = 1.0
    """Its cost, in evaluations of the model."""
    benefit: Array | None = None
    """How far it has lately moved each kind of feature, for each second spent."""
    weight: float = 1.0
    credit: float = 1.0


class Kernel:
    """Sweeps of moves. Sizes and rates are pooled over all particles, and fixed before draws are kept."""

    def __init__(self, target: Target, seconds: float):
        self.target, self.prior = target, Prior(target.latent, target.effort)
        self.levels: list[Levels] = []
        self._watched: Prior | None = None
        self.moves = sorted(self._moves(), key=lambda tuned: not tuned.block.rerun)
        self.spread, self._archive = target.spread, np.empty((0, 0))
        self.features = Features(target, self.spread, np.zeros(len(self.spread)), self._watched)
        self.spent = 0.0
        """Nominal seconds, which steer the work so that a seed gives the same draws on any machine."""
        self.allowed = seconds
        self._real = 0.0
        self._luck = 1.0
        """How often a noisy black box is accepted when nothing else changes."""

    def _moves(self) -> Iterator[Tuned]:
        latent = self.target.latent
        blocks: dict[tuple[Node, ...], Block] = {}
        made: set[tuple[moves.Move, Block, bool]] = set()

        def block_of(sites: list[Node]) -> Block:
            if tuple(sites) not in blocks:
                rows = np.concatenate([np.r_[latent.rows[site]] for site in sites])
                blocks[tuple(sites)] = Block(self.target, rows[:, None])
            return blocks[tuple(sites)]

        def tuned(
            block: Block, chosen: list[moves.Move], modes: tuple[bool, ...] = (True, False)
        ) -> Iterator[Tuned]:
            children = [node for node in block.followers if node in latent.rows]
            can_hold = all(has_density(child.param.family) for child in children)
            modes = tuple(carry for carry in modes if carry or can_hold) if children else (False,)
            for move in chosen:
                least = _LEAST_UNITS.get(move, 1)
                for carry in modes if block.sizes.max() >= least else ():
                    if (move, block, carry) not in made:
                        made.add((move, block, carry))
                        size = (
                            np.full(block.count, 0.3) if move in _BY_LENGTH else np.ceil(block.sizes / 8) + 1
                        )
                        yield Tuned(move, block, carry, Turns(block), size)

        cells = Cells(self.target)
        sorts = any(node.op in ("sort", "argsort", "blackbox") for node in ancestors(latent.model.factors))
        curved: list[moves.Move] = [moves.twist, moves.turn] if _may_square(latent) else []
        if latent.sites:
            yield from tuned(block_of(latent.sites), [moves.redraw], (True,))
        for height in sorted(set(latent.heights.values())):
            layer = [site for site in latent.sites if latent.heights[site] == height]
            yield from tuned(block_of(layer), [moves.redraw])
            if cells.applies and block_of(layer).sizes.max() > 2:
                yield from tuned(block_of(layer), [cells.refresh], (False,))
            weighable = [site for site in layer if has_density(site.param.family)]
            for discrete in (False, True):
                if sites := [site for site in weighable if site.param.family.discrete == discrete]:
                    smooth = [] if discrete else [moves.jiggle, moves.leap, *curved]
                    if not discrete and len(cells.levels) and block_of(sites).count == 1 and sorts:
                        smooth.append(cells.squeeze)
                    yield from tuned(block_of(sites), [moves.swap, *_numeric(sites), *smooth])
            for site in weighable if len(latent.sites) <= MOST_SITES else ():
                smooth = [] if site.param.family.discrete else [moves.stretch, moves.shift, *curved]
                if smooth and np.isfinite(bounds(site)).any():
                    smooth.append(moves.share)
                yield from tuned(block_of([site]), [moves.redraw, moves.swap, *_numeric([site]), *smooth])
                keeping = [moves.share if moves.share in smooth else moves.trade, *curved[:1]]
                for rows, label in latent.labelled:
                    if latent.sites[latent.site_of[rows[0]]] is site:
                        grouped = [moves.within_groups(m, _LEAST_UNITS[m], rows, label) for m in keeping]
                        yield from tuned(block_of([site]), grouped[: len(rows) - 1], (False,))
            for site in weighable:
                if (solved := Solved(self.target, site)).applies:
                    self._watched = self.prior
                    yield from tuned(block_of([site]), [solved.exchange], (False,))
            if weighable and self.target.gaps.signed:
                block = block_of(weighable)
                if (levels := Levels(self.target, block)).applies:
                    self.levels.append(levels)
                    slides: list[moves.Move] = [levels.slide, levels.regroup]
                    for slide in tuned(block, slides[: 1 + bool(levels.labelled)], (False,)):
                        slide.evaluations = 10.0 * (min(levels.width, 4) + 1)
                        yield slide
        for units in latent.records:
            block = Block(self.target, units)
            if all(has_density(site.param.family) for site in block.sites):
                yield from tuned(block, [moves.swap], (False,))
            yield from tuned(block, [moves.redraw], (True,))
        if latent.noisy:
            block = Block(self.target, np.empty((0, 1), int), latent.noisy)
            yield Tuned(moves.redraw, block, True, Turns(block), np.ones(block.count))

    def rescale(self, population: Population) -> None:
        """Take each row's typical step from the population."""
        values = population.state.values[:, :: max(population.state.count // 512, 1)]
        self._archive = values.copy()
        self.spread = np.maximum(values.std(axis=1), 1e-3 * self.target.spread)
        self.features = Features(self.target, self.spread, values.mean(axis=1), self._watched)

    def sweep(self, population: Population, tune: bool = True, slow: Array = _NONE) -> None:
        """Make once each move that is the best at some feature (a ``slow`` one, if any), and others less."""
        every = max(population.state.count // 96, 1)
        before = self.features(population, every) if tune else None
        for tuned in self.moves:
            if tuned.credit >= 1:
                tuned.credit -= 1
                began = self.spent
                self.make(tuned, population, tune)
                if before is not None:
                    after = self.features(population, every)
                    benefit, before = self.features.jumps(before, after) / (self.spent - began), after
                    tuned.benefit = benefit if tuned.benefit is None else 0.6 * tuned.benefit + 0.4 * benefit
            tuned.credit += tuned.weight
        if tune:
            self.target.effort.progress(0.5 * self.spent / (self.spent + 2))
        if measured := [tuned for tuned in self.moves if tuned.benefit is not None and tune]:
            benefits = np.array([tuned.benefit for tuned in measured])
            shares = np.square(benefits / (benefits.max(axis=0) + 1e-3))
            if len(slow):
                shares[:, np.setdiff1d(self.features.kinds, self.features.kinds[slow])] *= 2 * LEAST_WEIGHT
            for tuned, share in zip(measured, shares.max(axis=1)):
                weight = max(share, bool(tuned.block.rerun) / 2, LEAST_WEIGHT)
                tuned.weight = weight / math.sqrt(tuned.evaluations)

    def economise(self) -> None:
        """Make a sweep cost about two evaluations: the move that takes the rows furthest, and one other."""
        sites = len(self.target.latent.sites)
        best = max(
            self.moves,
            default=None,
            key=lambda tuned: 0 if tuned.benefit is None else tuned.benefit[:sites].sum(),
        )
        others = sum(tuned.weight * tuned.evaluations for tuned in self.moves if tuned is not best)
        for tuned in self.moves:
            tuned.weight = 1.0 if tuned is best else tuned.weight / max(others, 1)
            tuned.credit = 1.0 if tuned is best else self.target.effort.rng.random()

    def make(self, tuned: Tuned, population: Population, tune: bool) -> Array:
        """Make one move, and return the share of its proposals that each sphere accepted."""
        target, block, rng = self.target, tuned.block, self.target.effort.rng
        by_length = tuned.move in _BY_LENGTH
        usual = by_length or rng.random() < 0.8
        size = tuned.size * np.exp(rng.uniform(-0.4, 0.4))
        if not by_length:  # some constraints can be kept only by changing two, three or many rows at once
            size = (
                np.floor(size + rng.random())
                if usual
                else np.full(block.count, rng.choice([1, 2, 2, 3, 4, 8]))
            )
            size = np.maximum(size, 1)
        scene = moves.Scene(population.state, self.prior, block, tuned.turns, self.spread, self._archive, rng)
        with np.errstate(all="ignore"):
            proposal = tuned.move(scene, size)
            changed, accepted = step(target, self.prior, population, block, proposal, tuned.carry)
        self._charge(tuned, len(proposal.rows), population.state.count, float(changed.any(axis=0).mean()))
        # A step so long that the prior refuses it changes nothing, and must not pass for a success.
        rate: Array = (accepted & (changed | (not by_length))).mean(axis=1)
        if block.rerun:
            self._luck = (self._luck * max(float(rate.mean()), 1e-3) ** 3) ** 0.25
        elif any(box.param.noisy for box in block.boxes):  # no step is so small as to escape fresh noise
            rate = np.where(changed, accepted / self._luck, not by_length).mean(axis=1)
        if tune:
            if by_length:
                tuned.size = np.clip(tuned.size * np.clip((rate / ACCEPTANCE) ** 0.8, 0.2, 2), 1e-14, 3)
                if tuned.move is moves.jiggle and rate.mean() < ACCEPTANCE / 3:
                    tuned.credit = 1  # left behind by a shrinking window, it would never show its worth
            elif usual:
                tuned.size = np.clip(
                    tuned.size * np.exp(1.2 * (rate - ACCEPTANCE) + (rate > 0.95)),
                    1,
                    np.maximum(block.sizes, 1) * 1.5,
                )
        return rate

    def _charge(self, tuned: Tuned, rows: int, count: int, changed: float) -> None:
        target, block = self.target, tuned.block
        rows += sum(node.size for node in block.followers)
        evaluation = target.call_seconds + count * target.draw_seconds
        traced = tuned.evaluations * evaluation + count * rows * 2e-8
        calls = count * (changed + tuned.evaluations - 1)
        self.spent += traced + calls * BOX_SECONDS * len(block.boxes)
        self._real += traced + calls * sum(box.param.seconds for box in block.boxes) / target.effort.cores
        if (
            self.spent > self.allowed
            or self._real > 3 * self.allowed
            or time.monotonic() > target.effort.deadline
        ):
            raise Exhausted


def _may_square(latent: Latent) -> bool:
    """Whether the observations may hold a sum of squares, such as a variance."""
    return any(
        node.op == "blackbox"
        or (node.applies("multiply") and "const" not in [side.op for side in node.inputs])
        or node.applies("square", "power", "float_power", "hypot")
        for node in ancestors(latent.model.factors)
    )


def _numeric(sites: list[Node]) -> list[moves.Move]:
    """Steps mean nothing for labels, and for bits a trade is a swap."""
    if all(
        site.param.family is CATEGORICAL or (site.param.family.discrete and np.ptp(bounds(site)) < 2)
        for site in sites
    ):
        return []
    return [moves.trade, moves.walk]
