"""The moves that need nothing but a block. Each leaves the prior invariant, or reports its ratio.

Many disjoint pairs are first accepted or refused one by one under the prior, which costs no evaluation
of the program. So one evaluation can carry a change to every record.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from privana.engines.likelihood import scale_of
from privana.engines.rejection import summing
from privana.engines.smc.blocks import Block, Blocks
from privana.engines.smc.proposal import Move, Proposal, Propose, Scene, applies
from privana.graph.analysis.bounds import bounds
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, Shape, ancestors


def _numeric(blocks: Blocks) -> list[Block]:
    """Steps mean nothing for labels, and for bits a trade is a swap."""

    def has_steps(site: Node) -> bool:
        family = site.param.family
        return family is not CATEGORICAL and not (family.discrete and np.ptp(bounds(site)) < 2)

    return [block for block in blocks.kinds + blocks.sites if any(map(has_steps, block.sites))]


def _real(chosen: list[Block]) -> list[Block]:
    return [block for block in chosen if not block.sites[0].param.family.discrete]


def _bounded(blocks: Blocks) -> list[Block]:
    return [block for block in _real(blocks.sites) if np.isfinite(bounds(block.sites[0])).any()]


def _curved(blocks: Blocks) -> list[Block]:
    """The continuous blocks, if the observations may hold a sum of squares, such as a variance."""
    squares = any(
        node.op == "blackbox"
        or (node.applies("multiply") and "const" not in [side.op for side in node.inputs])
        or node.applies("square", "power", "float_power", "hypot")
        for node in blocks.read
    )
    return _real(blocks.kinds + blocks.sites) if squares else []


def redraw(blocks: Blocks) -> Iterator[Move]:
    """Anywhere. A block of no rows only runs the noisy black boxes again."""
    yield from (
        Move(_redraw, block, carry=True) for block in blocks.noisy + blocks.everything + blocks.records
    )
    yield from (Move(_redraw, block) for block in blocks.layers + blocks.sites)


def swap(blocks: Blocks) -> Iterator[Move]:
    yield from (Move(_swap, block, least=2) for block in blocks.kinds + blocks.sites)
    for block in blocks.records:
        if all(site.param.family.has_density for site in block.sites):
            yield Move(_swap, block, least=2, carry=False)


def _redraw(scene: Scene, counts: Array) -> Proposal:
    """Draw some units afresh from the prior."""
    rows = scene.turns.units(counts, scene.rng).ravel()
    return Proposal(rows, scene.prior.draw(rows, scene.state))


def _swap(scene: Scene, counts: Array) -> Proposal:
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


@applies(_numeric, least=2)
def trade(scene: Scene, counts: Array) -> Proposal:
    """Move an amount from one row to another in each pair, which keeps their sum."""
    rows = scene.turns.groups(2, counts, scene.rng)[..., 0]
    amount = scene.steps(rows[0], scene.spread[rows].min(axis=0) * _reach(scene.rng))
    return _by_group(scene, rows, scene.state.values[rows] + np.array([amount, -amount]))


@applies(_bounded, least=2)
def share(scene: Scene, counts: Array) -> Proposal:
    """Split the sum of each pair afresh, evenly over what a support with a finite end allows."""
    rows, (low, high) = scene.turns.groups(2, counts, scene.rng)[..., 0], bounds(scene.block.sites[0])
    total = scene.state.values[rows].sum(axis=0)
    least = np.maximum(low, total - high)
    first = least + (total - 2 * least) * scene.rng.random(total.shape)
    return _by_group(scene, rows, np.array([first, total - first]))


@applies(_curved, least=2)
def turn(scene: Scene, counts: Array) -> Proposal:
    """Rotate each pair of rows about zero, which keeps their sum of squares."""
    rows = scene.turns.groups(2, counts, scene.rng)[..., 0]
    a, b = scene.state.values[rows]
    cos, sin = _angles(scene.rng, a.shape, scene.rng.choice([1, 0.1]))
    return _by_group(scene, rows, np.array([cos * a - sin * b, sin * a + cos * b]))


@applies(_curved, least=3)
def twist(scene: Scene, counts: Array) -> Proposal:
    """Rotate each triple of rows about its mean, which keeps their sum and their sum of squares."""
    rows = scene.turns.groups(3, counts, scene.rng)[..., 0]
    x = scene.state.values[rows]
    mean = x.mean(axis=0)
    cos, sin = _angles(scene.rng, mean.shape, 1)
    across = (x[[2, 0, 1]] - x[[1, 2, 0]]) / np.sqrt(3)
    return _by_group(scene, rows, mean + cos * (x - mean) + sin * across)


def within_groups(blocks: Blocks) -> Iterator[Move]:
    """Moves that keep a sum or a variance, on records that share a label. So each group keeps its own."""
    latent = blocks.target.latent
    for rows, labels in latent.labelled:
        site = latent.sites[latent.site_of[rows[0]]]
        for offer in (share if np.isfinite(bounds(site)).any() else trade, twist):
            for move in offer(blocks):
                if move.block in blocks.sites and move.block.sites == [site] and len(rows) >= move.least:
                    yield replace(move, propose=_grouped(move, rows, labels), carry=False)


def _grouped(move: Move, rows: Array, labels: Array) -> Propose:
    def grouped(scene: Scene, counts: Array) -> Proposal:
        proposal, x = move.propose(scene, counts), scene.state.values
        label_of = np.arange(len(x))
        label_of[rows] = labels
        seen = x[label_of[proposal.rows.reshape(move.least, -1)]]
        alike = np.tile((seen == seen[0]).all(axis=0), (move.least, 1))
        return Proposal(proposal.rows, np.where(alike, proposal.values, x[proposal.rows]))

    return grouped


@applies(_numeric)
def walk(scene: Scene, counts: Array) -> Proposal:
    """Move some rows, each by about its spread."""
    rows = scene.turns.units(counts, scene.rng).ravel()
    return _walked(scene, rows, scene.spread[rows] * 1.5 * _reach(scene.rng))


@applies(lambda blocks: _real(blocks.kinds), by_length=True, insistent=True)
def jiggle(scene: Scene, lengths: Array) -> Proposal:
    """Move every row a little. Inside a narrow window, this is what changes the residual."""
    rows = scene.block.units.ravel()
    return _walked(scene, rows, scene.spread[rows] * lengths[scene.block.of_unit])


@applies(lambda blocks: _real(blocks.kinds), least=2, by_length=True)
def leap(scene: Scene, lengths: Array) -> Proposal:
    """Add a multiple of the difference between two earlier particles (differential evolution).

    That follows the shape of the posterior, and keeps every linear equality, even inside a black box.
    """
    rows = scene.block.units.ravel()
    archive = scene.archive[rows]
    first, second = scene.rng.integers(archive.shape[1], size=(2, scene.state.count))
    steps = lengths[scene.block.of_unit, None] * (archive.take(first, axis=1) - archive.take(second, axis=1))
    return scene.weighed(rows, scene.state.values[rows] + steps)


@applies(lambda blocks: _real(blocks.sites), least=4, by_length=True)
def shift(scene: Scene, lengths: Array) -> Proposal:
    """Move a whole site one way: the means to take a total far out, and to keep a variance."""
    rows = scene.block.units.ravel()
    return scene.weighed(rows, scene.state.values[rows] + _common(scene, lengths) * scene.spread[rows].mean())


@applies(lambda blocks: _real(blocks.sites), least=4, by_length=True)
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


def _in_funnels(blocks: Blocks) -> list[Block]:
    """The continuous sites that set a scale or a factor which may near zero."""
    latent = blocks.target.latent
    laws = [(site.param.family, site.inputs) for site in latent.sites]
    laws += [(term.family, term.parameters) for term in latent.model.terms]
    scales = [scale for law in laws if (scale := scale_of(*law)) and not bounds(scale)[0] > 0]
    read = set(ancestors([*scales, *latent.model.log_jacobians]))
    return [block for block in _real(blocks.sites or blocks.kinds) if not read.isdisjoint(block.sites)]


@applies(_in_funnels, steady=True)
def zoom(scene: Scene, counts: Array) -> Proposal:
    """Multiply some rows' distance from zero or from an end: the neck of a funnel spans many magnitudes."""
    rng, rows = scene.rng, scene.turns.units(counts, scene.rng).ravel()
    low, high = bounds(scene.block.sites[0])
    x = scene.state.values[rows]
    anchor = rng.choice([0.0, 0.0, 0.0, *(end for end in (low, high) if np.isfinite(end))], x.shape[1])
    amount = rng.standard_normal(x.shape) * rng.choice([0.5, 2, 2, 8], x.shape)
    sign = np.where((low < anchor) & (anchor < high), rng.choice([-1, 1], x.shape), 1)
    return scene.weighed(rows, anchor + (x - anchor) * sign * np.exp(amount), amount)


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
