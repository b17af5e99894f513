"""The values of some nodes in the rows of a table or in draws, as codes, numbers or Python values."""

from __future__ import annotations

import contextlib
import copy
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.engines.choice import seconds_per_draw
from privana.graph.kernels import snap
from privana.graph.node import Array, Node
from privana.graph.plan import Plan
from privana.joint import Draws, Table
from privana.measures.scores import dense
from privana.queries.source import ProgramSource, Source, merged
from privana.values.equality import dissect, key
from privana.values.layouts import Value

BATCH_VALUES = 1 << 22
_MIX = np.uint64(0x9E3779B97F4A7C15)


def targets_of(*nodes: Sequence[Node]) -> list[Node]:
    return list(dict.fromkeys(node for some in nodes for node in some if node.op != "const"))


@dataclass(frozen=True)
class Reading:
    values: dict[Node, Array]
    count: int
    groups: Array | None = None

    @staticmethod
    def of(targets: Sequence[Node], joint: Table | Draws) -> Reading:
        values = dict(zip(targets, joint.values))
        if isinstance(joint, Table):
            return Reading(values, len(joint.probability))
        groups = None if joint.groups is None else np.unique(joint.groups, return_inverse=True)[1]
        return Reading(values, len(joint.values[0]), groups)

    def __getitem__(self, node: Node) -> Array:
        return (
            np.broadcast_to(node.param, (self.count, *node.shape))
            if node.op == "const"
            else self.values[node]
        )

    def flat(self, node: Node) -> Array:
        return self[node].reshape(self.count, node.size)

    def matrix(self, nodes: Sequence[Node]) -> Array:
        """Numeric nodes, side by side."""
        return np.column_stack([np.empty((self.count, 0)), *map(self.flat, nodes)])

    def codes(self, nodes: Sequence[Node]) -> Array:
        """Numbers from 0 that are equal in two rows exactly when all the nodes are."""
        return dense(Fingerprints().of(self, nodes))

    def rows(self, chosen: Any) -> Reading:
        values = {node: value[chosen] for node, value in self.values.items()}
        groups = None if self.groups is None else self.groups[chosen]
        return Reading(values, len(np.arange(self.count)[chosen]), groups)

    def examples(self, codes: Array) -> Reading:
        """One row for each code, in the codes' order."""
        first = np.empty(codes.max() + 1, np.intp)
        first[codes] = np.arange(len(codes))
        return self.rows(first)

    def decoded(self, value: Value) -> list[Any]:
        leaves = [self[node] for node in value.nodes]
        return [value.layout.decode([leaf[row] for leaf in leaves]) for row in range(self.count)]

    def order(self, value: Value) -> Array:
        """The rows in the order of a value: numbers rising, and labels as they were listed."""
        numbers = self.matrix([node for node in value.nodes if node.dtype != object])
        return np.lexsort([np.arange(self.count), *numbers.T[::-1]])


def joined(readings: Sequence[Reading]) -> Reading:
    """Independent draws of the same nodes, as one."""
    nodes = list(readings[0].values)
    batches = [Draws((*map(r.__getitem__, nodes), np.empty(r.count, bool)), r.groups, "") for r in readings]
    whole = merged(batches)
    return Reading(dict(zip(nodes, whole.values)), len(whole.values[0]), whole.groups)


class Fingerprints:
    """Sixty-four bits for each row, equal for equal values in any reading, however wide the values are."""

    def __init__(self) -> None:
        self._objects: dict[Hashable, int] = {}

    def of(self, reading: Reading, nodes: Sequence[Node]) -> Array:
        return self.of_columns([np.empty((reading.count, 0), bool), *map(reading.flat, nodes)])

    def of_columns(self, blocks: Sequence[Array]) -> Array:
        """Each block is rows by columns."""
        prints = np.zeros(len(blocks[0]), np.uint64)
        for block in blocks:
            for column in self._bits(block).T:
                prints += column
                for _ in range(2):
                    prints ^= prints >> np.uint64(32)
                    prints *= _MIX
        return prints

    def _bits(self, values: Array) -> Array:
        if values.dtype == object:
            known = self._objects
            codes = [known.setdefault(key(item), len(known)) for item in values.flat]
            return np.array(codes, np.uint64).reshape(values.shape)
        if values.dtype.kind == "f":
            return np.where(values == values, snap(values), np.nan).view(np.uint64)
        return values.astype(np.uint64)


class Features:
    """Rows as numbers. An irregular object of the commonest shape gives 1 and its numbers, any other NaN."""

    def __init__(self, nodes: Sequence[Node]):
        self._nodes = nodes
        self._shapes: dict[Node, tuple[Hashable, int]] = {}

    def of(self, reading: Reading) -> Array:
        columns = [
            self._dissected(node, reading[node]) if node.dtype == object else reading.flat(node)
            for node in self._nodes
        ]
        return np.column_stack([np.empty((reading.count, 0)), *columns])

    def _dissected(self, node: Node, values: Array) -> Array:
        pairs = [dissect(value) for value in values]
        if node not in self._shapes:
            self._shapes[node] = Counter((shape, len(numbers)) for shape, numbers in pairs).most_common(1)[0][
                0
            ]
        usual, size = self._shapes[node]
        return np.array(
            [[1, *numbers] if shape == usual else [np.nan] * (1 + size) for shape, numbers in pairs]
        )


def seconds_each(source: Source, targets: Sequence[Node]) -> float:
    """The rough cost of drawing and counting one run."""
    if not isinstance(source, ProgramSource):
        return 0.0
    traced, boxes = seconds_per_draw(source.request(targets))
    return (2 * traced + boxes + 3e-7) * (10 if source.conditions else 1)


def out_of_time(source: Source) -> bool:
    return not isinstance(source, ProgramSource) or time.monotonic() > source.deadline


def with_time_left(source: Source, share: float) -> Source:
    """The same source, with at least this share of the time limit still to run."""
    if isinstance(source, ProgramSource):
        source = copy.copy(source)
        source.deadline = max(source.deadline, time.monotonic() + share * source.settings.time_limit)
    return source


def batches(source: Source, targets: Sequence[Node], draws: float) -> Iterator[Reading]:
    """About this many draws, or as many as there is time for, in batches of bounded size."""
    if not targets:
        yield Reading({}, int(draws))
    elif isinstance(source, ProgramSource) and not source.conditions:
        plan, left = Plan(targets), max(int(draws), 1)
        largest = min(
            BATCH_VALUES // max(sum(node.size for node in targets), 1), int(1 / max(plan.seconds, 1e-9))
        )
        while left:
            size = min(left, max(largest, 16))
            yield Reading(dict(zip(targets, plan.run(size, source.rng, cores=source.settings.cores))), size)
            left = 0 if out_of_time(source) else left - size
    else:
        with contextlib.closing(with_time_left(source, 0.1).batches(targets)) as stream:
            for batch in stream:
                yield Reading.of(targets, batch)
                draws -= len(batch.values[0])
                if draws <= 0:
                    return


def draw(source: Source, targets: Sequence[Node], draws: float) -> Reading:
    return joined(list(batches(source, targets_of(targets), draws)))
