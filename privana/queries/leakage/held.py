"""The information about a continuous secret, from many runs of the program for each of its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from privana.graph import build
from privana.graph.analysis.dependence import Dependence
from privana.graph.node import Array, Node
from privana.graph.plan import Plan
from privana.measures.bracket import Bracket
from privana.measures.nested import counted_densities, nested_information, noisy_densities
from privana.measures.scores import dense
from privana.queries.leakage.continuity import (
    BLUR_DRAWS,
    atoms,
    bin_edges,
    binned,
    folds_nothing,
    is_blurred,
    is_continuous,
    is_traced,
    lone_axis,
    real_valued,
)
from privana.queries.leakage.noise import Split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import Fingerprints, Reading, draw, out_of_time, seconds_each
from privana.queries.leakage.reductions import Masks, decided_by, patched, secret_sources, selected
from privana.queries.leakage.sampled import MOST_ROWS, by_counting, cheap_draws, next_sizes, with_remainder
from privana.queries.source import ProgramSource

BLOCK_VALUES = 1 << 22
BANDS = 64
REPLICATES = 16
TESTS = 16
"""Outputs for each secret at which a noise density is evaluated."""


def with_sources(nodes: Sequence[Node], sources: Masks, vector: Node) -> list[Node]:
    """The nodes with the masked elements read from a vector."""
    changes, start = {}, 0
    for node, mask in sources.items():
        piece = build.gather(vector, np.arange(start, start := start + mask.sum()))
        changes[node] = patched(node, mask, build.cast(piece, node.dtype))
    return build.replace(nodes, changes)


def constrained(sources: Masks, conditions: Sequence[Node]) -> tuple[bool, bool]:
    """Whether a condition reads anything besides the sources, and whether one ties that to them."""
    if not conditions:
        return False, False
    dependence = Dependence(conditions)
    reached = dependence.downstream(sources)
    mixed = decided_by(sources, dependence)[1]
    read = [node for node in conditions if node in mixed]
    return any(mixed[node].any() for node in read), any((mixed[node] & reached[node]).any() for node in read)


class _Held:
    """Runs of some nodes with the secret set by the caller."""

    def __init__(self, source: ProgramSource, sources: Masks, nodes: Sequence[Node]):
        self.source, self.nodes, self.secret = source, nodes, selected(sources)
        self._slot = build.placeholder("secret", (sum(node.size for node in self.secret),), float)
        self._fed = with_sources(nodes, sources, self._slot)
        self._plan = Plan(self._fed, given=[self._slot])
        self.seconds = seconds_each(source, nodes)

    def secrets(self, count: int) -> Array:
        reading = draw(self.source, self.secret, count)
        return reading.matrix(self.secret)[self.source.rng.permutation(reading.count)[:count]]

    def blurs(self, axis: Node) -> bool:
        secrets = self.secrets(min(BLUR_DRAWS, BLOCK_VALUES // self._slot.size))
        return is_blurred(self._fed[self.nodes.index(axis)], self.source.rng, {self._slot: secrets})

    def replicates(self, count: int, runs: int) -> Iterator[Array]:
        """Independent sets of secrets, each with one from every stratum. Time may cut them short."""
        strata, spare = math.ceil(count / REPLICATES), min(runs, 30)
        for done in range(1, REPLICATES + 1):
            secrets = self.secrets(strata * spare)
            order, share = np.argsort(secrets.sum(axis=1)), len(secrets) / strata
            yield secrets[order[((np.arange(strata) + self.source.rng.random(strata)) * share).astype(int)]]
            if done >= 3 and out_of_time(self.source):
                return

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
    if not sources or constrained(sources, source.conditions)[0]:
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
        axis = lone_axis(question.outputs, question.secret)
        if axis is None or not held.blurs(axis):
            return None
    return _refined(held, goal, lambda count, runs: _counted(held, axis, count, runs), 0.0)


def by_banding(source: ProgramSource, question: Question, goal: Goal) -> Bracket | None:
    """For one number that cannot be held, where a discrete output depends smoothly on it."""
    nodes = [*question.secret, *question.outputs]
    if sum(node.size for node in question.secret) > 1 or not real_valued(nodes).isdisjoint(question.outputs):
        return None
    if not folds_nothing([*nodes, *source.conditions]):
        return None
    edges = bin_edges(draw(source, question.secret, 10_000).matrix(question.secret).ravel(), BANDS)
    fine, coarse = (
        by_counting(source, Question((band,), question.outputs, False), goal.tightened(0.5))
        for band in (build.bucket(question.secret[0], cuts, "left") for cuts in (edges, edges[1::4]))
    )
    found = with_remainder(fine, coarse)
    return replace(found, most=math.inf) if found.high < math.inf else None


def _refined(held: _Held, goal: Goal, attempt: Callable[[int, int], Bracket], extra: float) -> Bracket:
    seconds = held.seconds + extra
    most = min(held.source.settings.time_limit / 2 / seconds, math.inf if extra else MOST_ROWS)
    count, runs = 256, int(np.clip(2e-4 / seconds, 8, 200))
    while True:
        bracket = attempt(count, runs)
        cheap = bracket.half_width <= goal.wanted(bracket)
        wanted = goal.wanted(bracket, cheap)
        room = min(most, cheap_draws(seconds) / 2 if cheap else most) / (count * runs)
        hopeless = room < 100 and bracket.high == math.inf
        if bracket.half_width <= wanted or room < 1.5 or hopeless or out_of_time(held.source):
            return bracket
        larger, more = next_sizes(bracket, wanted, power=1.2)
        share = min(1.0, math.log(room) / math.log(larger * more))
        count, runs = int(count * more**share), int(runs * larger**share)


def _noisy(held: _Held, split: Split, count: int, runs: int) -> Bracket:
    rng, prints, rows = held.source.rng, Fingerprints(), []
    for secrets in held.replicates(count, runs):
        pool = held.run(held.secrets(3 * runs), 1)
        pooled, found = (split.read(pool), split.tagged(pool, prints)), []
        for block in held.blocks(secrets, runs):
            own = held.run(block, runs)
            signals = split.read(own).reshape(len(block), runs, -1)
            tags = split.tagged(own, prints).reshape(-1, runs)
            found.append(
                noisy_densities(signals, tags, pooled, split.noise, min(TESTS, runs), rng).information()
            )
        rows.append(np.concatenate(found))
    return nested_information(np.array(rows))


def _counted(held: _Held, axis: Node | None, count: int, runs: int) -> Bracket:
    prints, exact = Fingerprints(), [node for node in held.nodes if node is not axis]
    found, values, strata = [], [], 0
    for secrets in held.replicates(count, runs):
        strata = len(secrets)
        for block in held.blocks(secrets, runs):
            reading = held.run(block, runs)
            found.append(prints.of(reading, exact))
            values.append(reading[axis].ravel() if axis else np.empty(0))
    outputs = dense(np.concatenate(found))

    def of(codes: Array) -> Bracket:
        rows = counted_densities(codes.reshape(-1, runs)).information()
        return nested_information(rows.reshape(-1, strata, rows.shape[1]))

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
    secrets = held.secrets(min(20_000, BLOCK_VALUES // sum(node.size for node in held.secret)))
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
