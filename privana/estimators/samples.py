"""The values of some nodes in the rows of a table or in draws, as codes, numbers or Python values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph.kernels import snap
from privana.graph.node import Array, Node
from privana.inference.source import Source
from privana.joint import Draws, Table, merged
from privana.measures.scores import dense
from privana.values.equality import dissect, key
from privana.values.layouts import Value

_MIX = np.uint64(0x9E3779B97F4A7C15)


def targets_of(*nodes: Sequence[Node]) -> list[Node]:
    return list(dict.fromkeys(node for some in nodes for node in some if node.op != "const"))


@dataclass(frozen=True)
class Samples:
    """The values of some nodes in each of ``count`` rows."""

    values: dict[Node, Array]
    count: int
    groups: Array | None = None

    @staticmethod
    def of(targets: Sequence[Node], joint: Table | Draws) -> Samples:
        values = dict(zip(targets, joint.values))
        if isinstance(joint, Table):
            return Samples(values, len(joint.probability))
        groups = None if joint.groups is None else np.unique(joint.groups, return_inverse=True)[1]
        return Samples(values, len(joint.values[0]), groups)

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

    def rows(self, chosen: Any) -> Samples:
        values = {node: value[chosen] for node, value in self.values.items()}
        groups = None if self.groups is None else self.groups[chosen]
        return Samples(values, len(np.arange(self.count)[chosen]), groups)

    def examples(self, codes: Array) -> Samples:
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


def joined(parts: Sequence[Samples]) -> Samples:
    """Independent draws of the same nodes, as one."""
    if len(parts) == 1:
        return parts[0]
    nodes = list(parts[0].values)
    batches = [Draws((*map(r.__getitem__, nodes), np.empty(r.count, bool)), r.groups, "") for r in parts]
    whole = merged(batches)
    return Samples(dict(zip(nodes, whole.values)), len(whole.values[0]), whole.groups)


class Fingerprints:
    """Sixty-four bits for each row, equal for equal values in any samples, however wide the values are."""

    def __init__(self) -> None:
        self._objects: dict[Hashable, int] = {}

    def of(self, samples: Samples, nodes: Sequence[Node]) -> Array:
        return self.of_columns([np.empty((samples.count, 0), bool), *map(samples.flat, nodes)])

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

    def of(self, samples: Samples) -> Array:
        columns = [
            self._dissected(node, samples[node]) if node.dtype == object else samples.flat(node)
            for node in self._nodes
        ]
        return np.column_stack([np.empty((samples.count, 0)), *columns])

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


def batches(source: Source, targets: Sequence[Node], draws: float) -> Iterator[Samples]:
    """About this many new draws, or as many as there is time for, in batches of bounded size."""
    if not targets:
        yield Samples({}, int(draws))
    else:
        yield from (Samples.of(targets, batch) for batch in source.batches(targets, max(int(draws), 1)))


def draw(source: Source, targets: Sequence[Node], draws: float) -> Samples:
    return joined(list(batches(source, targets_of(targets), draws)))


class Pool:
    """Draws that are kept from one look to the next."""

    def __init__(self, source: Source, targets: Sequence[Node]):
        self._source, self._targets = source, targets
        self._kept: Samples | None = None

    def up_to(self, count: float) -> Samples:
        kept = self._kept
        new = draw(self._source, self._targets, count - (kept.count if kept else 0))
        self._kept = joined([kept, new]) if kept else new
        return self._kept
