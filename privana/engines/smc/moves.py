"""Proposals. Each leaves the prior invariant, by itself or through the ratio that it reports.

Many disjoint pairs are first accepted or refused one by one under the prior, which costs no evaluation
of the program. So one evaluation can carry a change to every record.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from privana.engines.latent import State
from privana.engines.rejection import summing
from privana.engines.smc.blocks import Block, Turns
from privana.engines.smc.prior import Prior
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array, Shape


@dataclass(frozen=True)
class Proposal:
    rows: Array
    values: Array
    """Inside the support of the prior, so that the program never sees a value that it should not."""
    log_ratio: Array | None = None
    """For each row, its share of the log acceptance ratio that the factors do not give."""


@dataclass(frozen=True)
class Scene:
    """What a move may look at."""

    state: State
    prior: Prior
    block: Block
    turns: Turns
    spread: Array
    """A typical step for each row."""
    archive: Array
    """The values of some particles when the moves were last tuned."""
    rng: np.random.Generator

    def logp(self, rows: Array, values: Array) -> Array:
        return self.prior.logp(rows, values, self.state)

    def steps(self, rows: Array, size: Array) -> Array:
        """Symmetric random steps, whole and never zero for discrete rows."""
        steps = self.rng.random((len(rows), self.state.count)) - 0.5
        steps *= 3.5 * size[:, None]
        return (
            np.copysign(np.ceil(np.abs(steps)), steps) if self.block.sites[0].param.family.discrete else steps
        )

    def passes(self, log_ratio: Array) -> Array:
        return np.asarray(self.rng.standard_exponential(log_ratio.shape) > -log_ratio)

    def gain(self, rows: Array, values: Array) -> Array:
        return np.asarray(self.logp(rows, values) - self.logp(rows, self.state.values[rows]))

    def weighed(self, rows: Array, values: Array, log_jacobian: Array | float = 0.0) -> Proposal:
        """A symmetric proposal, with the ratio of the priors."""
        gain = self.gain(rows, values)
        return Proposal(rows, np.where(gain > -np.inf, values, self.state.values[rows]), gain + log_jacobian)


Move: TypeAlias = Callable[[Scene, Array], Proposal]
"""Takes a size for each sphere: a number of units, or the length of a step."""


def redraw(scene: Scene, counts: Array) -> Proposal:
    """Draw some units afresh from the prior."""
    rows = scene.turns.units(counts, scene.rng).ravel()
    return Proposal(rows, scene.prior.draw(rows, scene.state))


def swap(scene: Scene, counts: Array) -> Proposal:
    """Exchange the values of pairs of units, which keeps every symmetric statistic."""
    block = scene.block
    if block.boxes and block.alike and block.count == 1 and 2 * counts[0] >= len(block.units):
        # A run of a black box is dear, and for the same price the records can be shuffled outright.
        order = np.argsort(scene.rng.random((len(block.units), 1, scene.state.count)), axis=0)
        shuffled = np.take_along_axis(scene.state.values[block.units], order, axis=0)
        return Proposal(block.units.ravel(), shuffled.reshape(block.units.size, -1))
    one, other = scene.turns.groups(2, counts, scene.rng)
    rows, x = np.concatenate([one.ravel(), other.ravel()]), scene.state.values
    a, b = x[one], x[other]
    # Were all pairs swapped, copies of a particle would stay alike, and one bad pair would spoil all.
    swapped = scene.rng.random((len(one), 1, x.shape[1])) < (0.5 if len(one) > 2 or block.alike else 1)
    if not scene.block.alike:
        # The density of a site that reads another in the block is the kernel's to judge.
        held = ~np.isin(scene.prior.latent.site_of[one], scene.block.follower_numbers)
        gain = (
            scene.gain(rows, np.concatenate([b, a]).reshape(len(rows), -1)).reshape(2, *a.shape).sum(axis=0)
        )
        swapped = swapped & scene.passes(np.where(held[..., None], gain, 0).sum(axis=1, keepdims=True))
    return Proposal(
        rows, np.concatenate([np.where(swapped, b, a), np.where(swapped, a, b)]).reshape(len(rows), -1)
    )


def trade(scene: Scene, counts: Array) -> Proposal:
    """Move an amount from one row to another in each pair, which keeps their sum."""
    rows = scene.turns.groups(2, counts, scene.rng)[..., 0]
    amount = scene.steps(rows[0], scene.spread[rows].min(axis=0) * _reach(scene.rng))
    return _by_group(scene, rows, scene.state.values[rows] + np.array([amount, -amount]))


def share(scene: Scene, counts: Array) -> Proposal:
    """Split the sum of each pair afresh, evenly over what a support with a finite end allows."""
    rows, (low, high) = scene.turns.groups(2, counts, scene.rng)[..., 0], bounds(scene.block.sites[0])
    total = scene.state.values[rows].sum(axis=0)
    least = np.maximum(low, total - high)
    first = least + (total - 2 * least) * scene.rng.random(total.shape)
    return _by_group(scene, rows, np.array([first, total - first]))


def turn(scene: Scene, counts: Array) -> Proposal:
    """Rotate each pair of rows about zero, which keeps their sum of squares."""
    rows = scene.turns.groups(2, counts, scene.rng)[..., 0]
    a, b = scene.state.values[rows]
    cos, sin = _angles(scene.rng, a.shape, scene.rng.choice([1, 0.1]))
    return _by_group(scene, rows, np.array([cos * a - sin * b, sin * a + cos * b]))


def twist(scene: Scene, counts: Array) -> Proposal:
    """Rotate each triple of rows about its mean, which keeps their sum and their sum of squares."""
    rows = scene.turns.groups(3, counts, scene.rng)[..., 0]
    x = scene.state.values[rows]
    mean = x.mean(axis=0)
    cos, sin = _angles(scene.rng, mean.shape, 1)
    across = (x[[2, 0, 1]] - x[[1, 2, 0]]) / np.sqrt(3)
    return _by_group(scene, rows, mean + cos * (x - mean) + sin * across)


def within_groups(move: Move, size: int, rows: Array, labels: Array) -> Move:
    """A move on pairs or triples, kept to those whose records share a label. So it keeps each group's sum."""

    def grouped(scene: Scene, counts: Array) -> Proposal:
        proposal, x = move(scene, counts), scene.state.values
        label_of = np.arange(len(x))
        label_of[rows] = labels
        seen = x[label_of[proposal.rows.reshape(size, -1)]]
        alike = np.tile((seen == seen[0]).all(axis=0), (size, 1))
        return Proposal(proposal.rows, np.where(alike, proposal.values, x[proposal.rows]))

    return grouped


def walk(scene: Scene, counts: Array) -> Proposal:
    """Move some rows, each by about its spread."""
    rows = scene.turns.units(counts, scene.rng).ravel()
    return _walked(scene, rows, scene.spread[rows] * 1.5 * _reach(scene.rng))


def jiggle(scene: Scene, lengths: Array) -> Proposal:
    """Move every row a little. Inside a narrow window, this is what changes the residual."""
    rows = scene.block.units.ravel()
    return _walked(scene, rows, scene.spread[rows] * lengths[scene.block.of_unit])


def leap(scene: Scene, lengths: Array) -> Proposal:
    """Add a multiple of the difference between two earlier particles (differential evolution).

    That follows the shape of the posterior, and keeps every linear equality, even inside a black box.
    """
    rows = scene.block.units.ravel()
    archive = scene.archive[rows]
    first, second = scene.rng.integers(archive.shape[1], size=(2, scene.state.count))
    steps = lengths[scene.block.of_unit, None] * (archive.take(first, axis=1) - archive.take(second, axis=1))
    return scene.weighed(rows, scene.state.values[rows] + steps)


def shift(scene: Scene, lengths: Array) -> Proposal:
    """Move a whole site one way: the means to take a total far out, and to keep a variance."""
    rows = scene.block.units.ravel()
    return scene.weighed(rows, scene.state.values[rows] + _common(scene, lengths) * scene.spread[rows].mean())


def stretch(scene: Scene, lengths: Array) -> Proposal:
    """Scale a whole site from an end of its support or, if it has none, about its mean."""
    block = scene.block
    rows, amount = block.units.ravel(), _common(scene, lengths)
    x, sizes = scene.state.values[rows], block.sizes[block.of_unit, None]
    if ends := [end for end in bounds(block.sites[0]) if np.isfinite(end)]:
        end = ends[scene.rng.integers(len(ends))]
        return scene.weighed(rows, end + (x - end) * np.exp(amount), amount)
    mean = (summing(block.of_unit, block.count) @ x)[block.of_unit] / sizes
    return scene.weighed(rows, mean + (x - mean) * np.exp(amount), amount * (1 - 1 / sizes))


def _common(scene: Scene, lengths: Array) -> Array:
    steps = lengths[:, None] * scene.rng.standard_normal((scene.block.count, scene.state.count))
    return np.asarray(steps[scene.block.of_unit])


def _angles(rng: np.random.Generator, shape: Shape, share: float) -> tuple[Array, Array]:
    """Cosines and sines of symmetric random angles, from the tangents of their halves."""
    half = rng.uniform(-1, 1, shape) * share * _reach(rng)
    return (1 - half * half) / (1 + half * half), 2 * half / (1 + half * half)


def _by_group(scene: Scene, rows: Array, values: Array) -> Proposal:
    """Accept each group's symmetric change under the prior."""
    flat = values.reshape(rows.size, scene.state.count)
    passed = scene.passes(scene.gain(rows.ravel(), flat).reshape(values.shape).sum(axis=0))
    return Proposal(rows.ravel(), np.where(passed, values, scene.state.values[rows]).reshape(flat.shape))


def _reach(rng: np.random.Generator) -> float:
    """Mostly long steps, and some short ones for where the posterior is much narrower than it looks."""
    return float(np.exp(-0.8 * rng.standard_exponential()))


def _walked(scene: Scene, rows: Array, size: Array) -> Proposal:
    return _by_group(scene, rows[None], (scene.state.values[rows] + scene.steps(rows, size))[None])
