"""Where in its range one input changes what a program does: its thresholds, and where its values move.

Every step that reads the input is watched, in branches that are not taken too, so a range of a billion hides
no threshold near 1. Cells are halved until each threshold lies between two adjacent floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privana.estimators.samples import Fingerprints
from privana.graph import build
from privana.graph.analysis.continuity import real_valued
from privana.graph.analysis.dependence import Dependence
from privana.graph.families import CATEGORICAL, Family
from privana.graph.kernels import snap
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.operations import COMPARISONS
from privana.graph.plan import Plan
from privana.graph.rewriting import Masks, fixed
from privana.inference.source import Source

CONTEXTS = 8
"""Draws of the other inputs, each of which is held during one scan."""
MOST_THRESHOLDS = 128
"""In one context."""
MOST_POINTS = 20_000
_MOST_CURVES = 64
_FINEST_MOVE = 1 / 256
_EXTREMES = {1: 1e-9, 2: 1 - 1e-9}
"""The contexts in which every other input is at one end of its range, where rare values switch steps on."""


@dataclass(frozen=True)
class Scan:
    points: Array
    progress: Array
    """At each point, the share of all the movement that lies below it."""
    thresholds: Array
    """The last float before each threshold, and the first after it."""
    turns: Array
    """Where some step is least or greatest."""
    complete: bool

    @property
    def stretches(self) -> Array:
        """The middle of each stretch between thresholds."""
        ends = np.r_[self.points[0], self.thresholds.ravel(), self.points[-1]].reshape(-1, 2)
        return np.asarray(ends[:, 0] + (ends[:, 1] - ends[:, 0]) / 2)

    def grid(self, size: int) -> Array:
        """Values between which the program moves equally far, and those that mark its thresholds."""
        sides = self.thresholds + 1e-10 * np.abs(self.thresholds) * [-1, 1]  # clear of any rounding
        marks = np.concatenate([self.stretches, self.turns, sides.ravel()])[: 2 * MOST_THRESHOLDS]
        even = np.interp(np.linspace(0, 1, size), self.progress, self.points)
        grid = np.r_[self.points[[0, -1]], marks, even].clip(*self.points[[0, -1]])
        return np.asarray(grid[np.unique(snap(grid), return_index=True)[1]])


def scan(source: Source, outputs: Sequence[Node], element: Masks, low: float, high: float) -> Scan:
    """Watch the outputs' steps as one element of a prior goes from ``low`` to ``high``."""
    watch = _Watch(source, outputs, element)
    most = min(MOST_POINTS, source.pilot(outputs, 0.3) / watch.contexts, 2 / watch.seconds)
    points = np.linspace(low, high, int(np.clip(most / 4, 2, 1025)))
    (branches, curves), complete = watch.at(points), False
    for depth in range(140):
        jumps, moves = _changes(branches, curves)
        wanted = jumps.any(axis=1) | (moves > _FINEST_MOVE) | (_at_turns(curves) & (depth < 48))
        middles = _middles(points[:-1], points[1:], arithmetic=depth < 48)
        new = middles[wanted & (middles > points[:-1]) & (middles < points[1:])]
        complete = not len(new)
        if complete or jumps.sum(axis=0).max() > MOST_THRESHOLDS or len(points) + len(new) > most:
            break
        order = np.argsort(points := np.r_[points, new])
        branches, curves = (np.concatenate(pair)[order] for pair in zip((branches, curves), watch.at(new)))
        points = points[order]
    jumps, moves = _changes(branches, curves)
    cells = np.flatnonzero(jumps.any(axis=1))
    measure = moves / max(moves.sum(), 1e-300) + np.diff(points) / (high - low) / 16
    if len(cells):  # thresholds that differ between contexts lie where other inputs or noise blur one
        marks = np.unique(np.r_[low, points[cells], high])
        reach = np.ptp(points[cells])
        marks = np.unique(
            np.clip(np.r_[marks, points[cells[0]] - reach, points[cells[-1]] + reach], low, high)
        )
        measure += np.diff(np.interp(points, marks, np.linspace(0, 1, len(marks))))
    known = np.where(np.isfinite(curves), curves, np.nan)[:, np.isfinite(curves).any(axis=0)]
    turns = points[np.r_[np.nanargmin(known, axis=0), np.nanargmax(known, axis=0)]]
    progress = np.r_[0.0, measure.cumsum()] / measure.sum()
    thresholds = np.column_stack([points[cells], points[cells + 1]])
    resolved = high - low > 1e-8 * max(abs(low), abs(high))  # values that agree to 12 digits are one secret
    return Scan(points, progress, thresholds, np.unique(turns)[:16], complete and resolved and watch.sees_all)


class _Watch:
    """The steps that read the element: discrete ones as branches, and continuous ones as curves."""

    def __init__(self, source: Source, outputs: Sequence[Node], element: Masks):
        self._slot = build.placeholder("secret", (1,), float)
        steps, reading = ancestors(fixed(outputs, element, self._slot)), {self._slot}
        real, self._branches, self._curves = real_valued(steps), list[Node](), [self._slot]
        masks = Dependence(steps).downstream({self._slot: True})
        for node in steps:
            if reading.isdisjoint(node.inputs):
                continue
            reading.add(node)
            index = np.flatnonzero(masks[node])
            if node.applies(*COMPARISONS) and not real.isdisjoint(node.inputs):  # so that == is found too
                sides = (build.apply(name, *node.inputs) for name in ("less", "greater"))
                self._branches += [build.gather(side, index) for side in sides]
            elif node.dtype.kind == "f" and node in real:
                self._curves += [build.gather(node, index)] if node.op not in ("gather", "concat") else []
            elif node.op not in ("blackbox", "random") and (node.op == "part" or real & set(node.inputs)):
                self._branches.append(build.gather(node, index))
        self.sees_all = all(node.op != "blackbox" for node in reading)
        """A black box may do anything between two points."""
        plan = Plan([*self._branches, *self._curves], given=[self._slot])
        drawn = any(node.op == "random" and (node.size > 1 or node not in element) for node in steps)
        self.contexts = CONTEXTS if drawn and not plan.has_black_box else 1
        self.seconds = self.contexts * plan.cost.seconds
        self._plan, self._prints = plan.with_families(_held), Fingerprints()
        self._seed = int(source.rng.integers(2**62))

    def at(self, points: Array) -> tuple[Array, Array]:
        """A fingerprint of the branches in each context, and the curves in all of them."""
        if len(points) > self._plan.chunk:
            parts = np.array_split(points, -(-len(points) // self._plan.chunk))
            branches, curves = zip(*map(self.at, parts))
            return np.concatenate(branches), np.concatenate(curves)
        prints, lines = [], []
        for context in range(self.contexts):
            rng: Any = np.random.default_rng([self._seed, context])
            rng = _Extreme(rng, _EXTREMES[context]) if context in _EXTREMES else rng
            found = self._plan.run(len(points), rng, {self._slot: points[:, None]})
            rows = [values.reshape(len(points), -1) for values in found]
            steps = [np.empty((len(points), 0)), *rows[: len(self._branches)]]
            prints.append(self._prints.of_columns(steps))
            lines.append(_few(rows[len(self._branches) :]))
        return np.column_stack(prints), np.column_stack(lines)


def _few(blocks: list[Array]) -> Array:
    """The curves, or if there are very many an even choice of them that has the last."""
    curves = np.column_stack(blocks)
    return curves[:, :: -max(curves.shape[1] // _MOST_CURVES, 1)]


class _Extreme:
    """A generator whose uniform numbers are all one level."""

    def __init__(self, rng: np.random.Generator, level: float):
        self._rng, self._level = rng, level

    def random(self, size: Shape) -> Array:
        return np.full(size, self._level)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rng, name)


class _Level:
    """A generator that gives every point of the scan the same uniform numbers."""

    def __init__(self, rng: np.random.Generator):
        self._rng = rng

    def random(self, size: Shape) -> Array:
        return np.broadcast_to(self._rng.random((*size[:-1], 1)), size)


def _held(node: Node) -> Family:
    """A family whose draws differ from point to point only as their parameters do."""
    family: Family = node.param.family

    def sample(rng: Any, size: Shape, *parameters: Any) -> Array:
        if family is CATEGORICAL:
            return family.sample(_Level(rng), size, *parameters)
        if not family.scipy:
            return np.broadcast_to(family.sample(rng, (*size[:-1], 1), *parameters), size)
        found = family.call("ppf", rng.random((*size[:-1], 1)), *parameters)
        return np.broadcast_to(np.nan_to_num(found).astype(np.int64) if family.discrete else found, size)

    return replace(family, sample=sample)


def _changes(branches: Array, curves: Array) -> tuple[Array, Array]:
    """For each cell: whether the branches change in each context, and the most that a curve moves.

    That is as a share of the curve's whole movement, leaving out its jumps.
    """
    jumps = branches[1:] != branches[:-1]
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.abs(np.diff(curves, axis=0)), posinf=0.0)
        steps[steps < 1e-11 * np.abs(curves[1:])] = 0.0
        steps[jumps.any(axis=1)] = 0.0
        return jumps, np.nan_to_num(steps / steps.sum(axis=0)).max(axis=1)


def _at_turns(curves: Array) -> Array:
    """The cells that may hide a narrow peak: those beside a turn, a gap, or an end of the range."""
    with np.errstate(all="ignore"):
        steps = np.diff(curves, axis=0)
        slopes = np.where(np.abs(steps) > 1e-11 * np.abs(curves[1:]), np.sign(steps), 0.0)
    turning = (slopes[1:] * slopes[:-1] < 0).any(axis=1)
    gaps = np.diff(np.isfinite(curves), axis=0).any(axis=1)
    return np.asarray(np.r_[True, turning] | np.r_[turning, True] | gaps)


def _middles(starts: Array, ends: Array, arithmetic: bool) -> Array:
    """Halfway by value, or else by the number of floats between, of which there are most near 0."""
    if arithmetic:
        return np.asarray(starts + (ends - starts) / 2)
    a, b = (np.abs(side).view(np.int64) for side in (starts, ends))
    between = np.copysign((a + (b - a) // 2).view(float), starts + ends)
    return np.where((starts < 0) & (ends > 0), 0.0, between)
