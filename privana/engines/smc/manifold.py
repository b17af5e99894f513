"""Moves along the surface on which continuous equalities hold, however curved it is.

Some rows are changed freely, and Newton's method then restores the residuals along random directions,
one for each independent equality. With a Jacobian and a check that the way back is found too, that is an
exact move whatever the width of the window (after Zappa, Holmes-Cerfon and Goodman, 2018). Derivatives
are finite differences, so black boxes need nothing special.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from privana.engines.latent import State, labels
from privana.engines.rejection import summing
from privana.engines.smc.blocks import Block, Blocks
from privana.engines.smc.metropolis import step
from privana.engines.smc.prior import Prior
from privana.engines.smc.proposal import Move, Proposal, Scene
from privana.engines.smc.target import FAR, FROZEN, WINDOW, Population, Target
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array
from privana.graph.plan import Plan

MOST_EQUALITIES = 64
_DELTA = 1e-6


def along_equalities(blocks: Blocks) -> Iterator[Move]:
    for block in blocks.weighable if blocks.target.violations.signed else ():
        if (manifold := Manifold(blocks.target, block)).applies:
            cost = 10.0 * (min(manifold.width, 4) + 1)
            yield Move(manifold.slide, block, carry=False, evaluations=cost, finish=manifold.polish)
            if manifold.labelled:
                yield Move(manifold.regroup, block, carry=False, evaluations=cost)


class Manifold:
    """The residuals of the equalities in each sphere of a block, as functions of its continuous rows."""

    def __init__(self, target: Target, block: Block):
        self._target, self._block = target, block
        latent, signed = target.latent, target.violations.signed
        rerun = {part for _, plan in block.boxes.values() for part in plan.outputs}
        self._plan = Plan(list(signed.values()), latent.known - rerun)
        spheres = block.of_factor[
            labels({n: np.full(n.size, n in signed) for n in target.nodes}, target.nodes) > 0
        ]
        self.width = int(np.bincount(spheres[spheres >= 0], minlength=1).max())
        self._index = np.full((block.count, self.width), -1)
        for sphere in np.unique(spheres[spheres >= 0]):
            mine = np.flatnonzero(spheres == sphere)
            self._index[sphere, : len(mine)] = mine
        continuous = [site for site in block.sites if not site.param.family.discrete]
        self.rows = np.concatenate([np.empty(0, int), *(np.r_[latent.rows[site]] for site in continuous)])
        self._limits = np.array([bounds(site) for site in latent.sites], float).reshape(-1, 2)[
            latent.site_of[self.rows]
        ]
        self._spheres = block.of_row[self.rows]
        self._units = target.spread[self.rows]
        self.labelled = [pair for pair in latent.labelled if pair[0][0] in self.rows]
        self.ranks = np.zeros(block.count, int)
        """How many of each sphere's equalities are independent."""

    @property
    def applies(self) -> bool:
        noisy = any(box.param.noisy for box in self._block.boxes)
        return 0 < self.width <= MOST_EQUALITIES and len(self.rows) > 0 and not noisy

    def _residuals(self, state: State, shift: Array | float = 0.0) -> Array:
        """Spheres by particles by equalities."""
        values = state.values.copy()
        values[self.rows] = np.clip(values[self.rows] + shift, self._limits[:, :1], self._limits[:, 1:])
        found = self._target.latent.run(self._plan, State(values, state.results), self._target.effort)
        flat = np.hstack([*(value.reshape(state.count, -1) for value in found), np.zeros((state.count, 1))])
        return np.asarray(np.nan_to_num(flat[:, self._index].swapaxes(0, 1), nan=0, posinf=0, neginf=0))

    def _slopes(self, state: State, shift: Array | float, residuals: Array, directions: Array) -> Array:
        moved = [self._residuals(state, shift + _DELTA * direction) for direction in directions]
        return np.asarray((np.stack(moved, axis=-1) - residuals[..., None]) / _DELTA)

    def _directions(self, ranks: Array, share: float, rng: np.random.Generator) -> Array:
        """Each uses about this share of a sphere's rows, and at least one."""
        shape = int(ranks.max()), len(self.rows)
        keys = rng.random(shape)
        least = np.ones((self._block.count, shape[0]))
        np.minimum.at(least, self._spheres, keys.T)
        used = (keys <= np.maximum(share, least[self._spheres].T)) & (
            np.arange(shape[0])[:, None] < ranks[self._spheres]
        )
        return np.asarray(rng.standard_normal(shape) * used * self._units)[..., None]

    def _by_label(self, scene: Scene, after: State) -> Array:
        """Each direction moves the records of one label, and is the same on the way back."""
        directions = self._directions(self.ranks, 1.0, scene.rng)
        rows, label = self.labelled[scene.rng.integers(len(self.labelled))]
        chosen = np.resize(scene.rng.permutation(np.unique(scene.archive[label])), (len(directions), 1, 1))
        members = sum(state.values[label] == chosen for state in (scene.state, after))
        found, rows = np.repeat(0.01 * directions, after.count, axis=2), np.searchsorted(self.rows, rows)
        found[:, rows] += members * (directions[:, rows] != 0) * self._units[rows, None]
        return found

    def measure_ranks(self, state: State, rng: np.random.Generator) -> None:
        some = _columns(state, np.linspace(0, state.count - 1, 15).astype(int))
        directions = self._directions(np.full(self._block.count, self.width), 1.0, rng)
        values = np.linalg.svd(self._slopes(some, 0.0, self._residuals(some), directions), compute_uv=False)
        self.ranks = np.median((values > 2e-5 * values[..., :1] + 1e-8).sum(axis=-1), axis=1).astype(int)

    def _solve(
        self, state: State, level: Array, directions: Array, tolerance: float = 1e-10, iterations: int = 8
    ) -> tuple[Array, Array]:
        """The shift that brings the residuals to a level, and the log volume of their slopes (or NaN)."""
        shift = np.zeros((len(self.rows), state.count))
        volume = np.full((self._block.count, state.count), np.nan)
        spare = np.eye(len(directions)) * (np.arange(len(directions)) >= self.ranks[:, None])[:, None, None]
        active, before = np.arange(state.count), np.full(volume.shape, np.inf)
        lost = np.zeros(volume.shape, bool)
        for _ in range(iterations):
            some = _columns(state, active)
            residuals = self._residuals(some, shift[:, active])
            ways = directions if directions.shape[2] == 1 else directions[..., active]
            slopes = self._slopes(some, shift[:, active], residuals, ways)
            gram = slopes.swapaxes(-1, -2) @ slopes + spare
            miss = level[:, active] - residuals
            distance = np.abs(miss).max(axis=-1)
            log_det = np.linalg.slogdet(gram)[1]
            sound = log_det > np.log(np.diagonal(gram, axis1=-2, axis2=-1) + 1e-14).sum(axis=-1) - 20
            lost[:, active] |= ~sound | ((distance > tolerance) & (distance >= before[:, active]))
            before[:, active] = distance
            volume[:, active] = np.where((distance <= tolerance) & ~lost[:, active], log_det / 2, np.nan)
            going = np.isnan(volume[:, active]) & ~lost[:, active]
            gram[~going] = np.eye(len(directions))
            amounts = (
                np.linalg.solve(gram, slopes.swapaxes(-1, -2) @ miss[..., None])[..., 0] * going[..., None]
            )
            shift[:, active] += np.einsum("rpd,drp->rp", amounts[self._spheres], ways)
            if not len(active := active[going.any(axis=0)]):
                break
        return shift, volume

    def regroup(self, scene: Scene, counts: Array) -> Proposal:
        """Redraw some labels, and shift whole groups to restore the residuals, such as their means."""
        return self.slide(scene, counts, by_label=True)

    def slide(self, scene: Scene, counts: Array, by_label: bool = False) -> Proposal:
        """Redraw some units, or nudge them, and restore the residuals."""
        block, state, rng = scene.block, scene.state, scene.rng
        rows, kicked = block.units.ravel(), scene.turns.units(counts, rng).ravel()
        self.measure_ranks(state, rng)
        if not self.ranks.any():
            return Proposal(kicked, scene.prior.draw(kicked, state))
        level = self._residuals(state)
        # The kick of a continuous row is symmetric, since the directions may move that row again.
        free = np.intersect1d(kicked, self.rows)
        start = State(state.values.copy(), state.results)
        start.values[kicked] = scene.prior.draw(kicked, state)
        size = scene.spread[free, None] * np.exp(-0.7 * rng.standard_exponential()) * (not by_label)
        kick = size * rng.standard_normal((len(free), state.count))
        start.values[free] = state.values[free] + kick
        directions = (
            self._by_label(scene, start)
            if by_label
            else self._directions(self.ranks, rng.choice([0.0, 1.0]), rng)
        )
        shift, arrival = self._solve(start, level, directions)
        start.values[self.rows] += shift
        back = State(state.values.copy(), state.results)
        back.values[self.rows] += shift
        undone, departure = self._solve(back, level, directions)
        by_sphere = summing(self._spheres, block.count)
        astray = by_sphere @ (np.abs(shift + undone) > 1e-6 * self._units[:, None]) > 0
        gain = scene.gain(self.rows, start.values[self.rows])
        log_ratio = np.where(astray, np.nan, departure - arrival) + by_sphere @ gain
        sound = np.isfinite(log_ratio)[block.of_unit]
        share = np.where(sound, (log_ratio / block.sizes[:, None])[block.of_unit], -np.inf)
        return Proposal(rows, np.where(sound, start.values[rows], state.values[rows]), share)

    def polish(self, population: Population, prior: Prior) -> None:
        """Take each particle from inside the window onto the surface itself, where a tiny shift does that."""
        target, state, rng = self._target, population.state, self._target.effort.rng
        self.measure_ranks(state, rng)
        level = np.zeros((self._block.count, state.count, self.width))
        windows = target.kinds == WINDOW
        for _ in range(3):
            reach = 100 * np.sqrt(len(self.rows)) * np.abs(self._residuals(state)).max()
            if not self.ranks.any() or not reach:
                return
            shift, _ = self._solve(state, level, self._directions(self.ranks, 1.0, rng), 1e-16, 3)
            old = state.values[self.rows]
            allowed = (np.abs(shift) < reach * self._units[:, None]) & (
                prior.logp(self.rows, old + shift, state) > -np.inf
            )
            # At this beta, only a shift that comes nearer and breaks no condition is accepted.
            beta = population.beta
            population.beta = np.where(windows, FROZEN / FAR / FAR, beta)
            step(target, prior, population, self._block, Proposal(self.rows, old + shift * allowed), False)
            population.beta = beta


def _columns(state: State, columns: Array) -> State:
    return State(state.values[:, columns], {node: value[columns] for node, value in state.results.items()})
