"""The information about a continuous secret, from many runs of the program for each of its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from privana.graph import build
from privana.graph.dependence import Dependence
from privana.graph.node import Array, Node
from privana.graph.plan import Plan
from privana.measures.bracket import Bracket
from privana.measures.nested import counted_densities, nested_information, noisy_densities
from privana.queries.leakage.continuity import (
    atoms,
    bin_edges,
    binned,
    is_continuous,
    is_traced,
    real_valued,
    smooth_axis,
)
from privana.queries.leakage.noise import Split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import Fingerprints, Reading, dense, draw, out_of_time, seconds_each
from privana.queries.leakage.reductions import Masks, decided_by, patched, secret_sources, selected
from privana.queries.leakage.sampled import MOST_ROWS, is_cheap, next_sizes, with_remainder
from privana.queries.source import ProgramSource

BLOCK_VALUES = 1 << 22
TESTS = 16
"""Outputs for each secret at which a noise density is evaluated."""


def with_sources(nodes: Sequence[Node], sources: Masks, vector: Node) -> list[Node]:
    """The nodes with the masked elements read from a vector."""
    changes, start = {}, 0
    for node, mask in sources.items():
        piece = build.gather(vector, np.arange(start, start := start + mask.sum()))
        changes[node] = patched(node, mask, build.cast(piece, node.dtype))
    return build.replace(nodes, changes)


def is_separable(sources: Masks, nodes: Sequence[Node], conditions: Sequence[Node]) -> bool:
    """Whether the conditions leave free all that the nodes read besides the sources."""
    if not conditions:
        return True
    dependence = Dependence([*nodes, *conditions])
    mixed = decided_by(sources, dependence)[1]
    return not any(mixed[condition].any() for condition in conditions if condition in mixed)


class _Held:
    """Runs of some nodes with the secret set by the caller."""

    def __init__(self, source: ProgramSource, sources: Masks, nodes: Sequence[Node]):
        self.source, self.nodes, self.secret = source, nodes, selected(sources)
        self._slot = build.placeholder("secret", (sum(node.size for node in self.secret),), float)
        self._plan = Plan(with_sources(nodes, sources, self._slot), given=[self._slot])
        self.seconds = seconds_each(source, nodes)

    def secrets(self, count: int) -> tuple[Array, Array | None]:
        reading = draw(self.source, self.secret, count)
        reading = reading.rows(self.source.rng.permutation(reading.count)[:count])
        return reading.matrix(self.secret), reading.groups

    def run(self, secrets: Array, runs: int) -> Reading:
        given, count = {self._slot: np.repeat(secrets, runs, axis=0)}, len(secrets) * runs
        values = self._plan.run(count, self.source.rng, given, self.source.settings.cores)
        return Reading(dict(zip(self.nodes, values)), count)

    def blocks(self, secrets: Array, runs: int) -> list[Array]:
        size = min(
            BLOCK_VALUES / (1 + secrets.shape[1] + sum(node.size for node in self.nodes)), 1 / self.seconds
        )
        return np.array_split(secrets, min(math.ceil(len(secrets) * runs / size), len(secrets)))


def by_holding(source: ProgramSource, question: Question, goal: Goal, split: Split | None) -> Bracket | None:
    sources = secret_sources(question.secret)
    if not sources or not is_separable(sources, question.outputs, source.conditions):
        return None
    held = _Held(source, sources, split.signals + split.tags if split else question.outputs)
    if split:
        return _refined(held, goal, lambda count, runs: _noisy(held, split, count, runs), TESTS * 4e-8)
    axis = None
    if is_continuous(source, question.outputs):
        if _reveals(held):
            traced = is_traced(question.outputs)  # a black box may round to very many digits
            return Bracket(
                math.inf, math.inf if traced else 0.0, math.inf, "the output repeats the secret", least=0
            )
        if (axis := smooth_axis(question.outputs, source.rng)) is None:
            return None
    return _refined(held, goal, lambda count, runs: _counted(held, axis, count, runs), 0.0)


def _refined(held: _Held, goal: Goal, attempt: Callable[[int, int], Bracket], extra: float) -> Bracket:
    seconds = held.seconds + extra
    count, runs = 200, int(np.clip(2e-4 / seconds, 8, 200))
    while True:
        bracket = attempt(count, runs)
        wanted = goal.wanted(bracket, is_cheap(4 * count * runs, seconds))
        if bracket.half_width <= wanted or out_of_time(held.source):
            return bracket
        larger, more = next_sizes(bracket, wanted)
        room = min(held.source.settings.time_limit / 2 / seconds, math.inf if extra else 2 * MOST_ROWS) / (
            count * runs
        )
        if room < 1.5 or bracket.high == math.inf and room < 100:
            return bracket
        share = min(1.0, math.log(room) / math.log(larger * more))
        count, runs = int(count * more**share), int(runs * larger**share)


def _noisy(held: _Held, split: Split, count: int, runs: int) -> Bracket:
    secrets, groups = held.secrets(count)
    others = held.secrets(max(20 * runs, count))[0]
    rng, prints, rows = held.source.rng, Fingerprints(), []
    for block in held.blocks(secrets, runs):
        for part in np.array_split(block, math.ceil(len(block) / 8)):  # a pool's error is shared by its users
            own, pool = held.run(part, runs), held.run(others[rng.choice(len(others), 2 * runs)], 1)
            signals, tags = split.read(own).reshape(len(part), runs, -1), prints.of(own, split.tags)
            pooled = split.read(pool), prints.of(pool, split.tags)
            tests = min(TESTS, runs)
            rows.append(
                noisy_densities(
                    signals, tags.reshape(-1, runs), pooled, split.noise, tests, rng
                ).information()
            )
        if out_of_time(held.source) and len(rows) > 4:
            break
    pools = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return nested_information(np.concatenate(rows), pools if groups is None else groups[: len(pools)])


def _counted(held: _Held, axis: Node | None, count: int, runs: int) -> Bracket:
    secrets, groups = held.secrets(count)
    prints, exact = Fingerprints(), [node for node in held.nodes if node is not axis]
    found, values = [], []
    for block in held.blocks(secrets, runs):
        reading = held.run(block, runs)
        found.append(prints.of(reading, exact))
        values.append(reading[axis].ravel() if axis else np.empty(0))
        if out_of_time(held.source) and sum(map(len, found)) >= 30 * runs:
            break
    outputs = dense(np.concatenate(found))

    def of(codes: Array) -> Bracket:
        rows = counted_densities(codes.reshape(-1, runs)).information()
        return nested_information(rows, None if groups is None else groups[: len(rows)])

    if axis is None:
        return of(outputs)
    line, bins = np.concatenate(values), int(np.clip(math.sqrt(runs), 16, 256))
    edges, own = bin_edges(line, bins), atoms(line[::runs])
    fine, coarse = (
        of(dense(outputs * (bins + len(own) + 1) + binned(line, cuts, own))) for cuts in (edges, edges[1::4])
    )
    return with_remainder(fine, coarse)


def _reveals(held: _Held) -> bool:
    """Whether an output keeps taking one value for some secret, and never does for its neighbour."""
    secrets = held.secrets(min(20_000, BLOCK_VALUES // sum(node.size for node in held.secret)))[0]
    secrets = np.unique(secrets, axis=0)
    places = np.linspace(0, len(secrets) - 2, 17).astype(int)
    secrets = secrets[np.unique(np.r_[places, places + 1])]
    runs = int(np.clip(0.02 / held.seconds, 12, 400))
    reading, real = held.run(secrets, runs), real_valued(held.nodes)
    for column in reading.matrix([node for node in held.nodes if node in real and node.dtype != object]).T:
        codes = dense(column).reshape(-1, runs)
        densities = counted_densities(codes)
        if ((densities.same >= 2) & (densities.others == 0)).any():
            return True
    return False
