"""A released file of records in a random order. It tells how many rows of each sort it has, and no more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled


@dataclass
class File:
    keys: Node
    """The random numbers by which it is sorted."""
    mask: Node | None
    """The records that are in it, if not all are."""
    columns: list[Node] = field(default_factory=list)
    seen: list[Array] = field(default_factory=list)
    """The published values of each column, if the file was observed."""
    roots: list[Node] = field(default_factory=list)
    """The outputs or conditions that it stands for."""


def _shuffle(node: Node) -> tuple[Node, Node | None] | None:
    """The random order and the mask, if the node is a column shuffled, with the masked records first."""
    if node.op != "take" or node.ndim != 1 or node.inputs[0].shape != node.shape:
        return None
    order = node.inputs[1]
    if shuffled(node):
        return order, None
    if order.op != "take" or order.inputs[1].op != "argsort":
        return None
    first, moved = order.inputs[0], order.inputs[1].inputs[0]
    hidden = shuffled(moved)
    if hidden and moved.inputs[1] is first and hidden.applies("logical_not"):
        return (first, hidden.inputs[0]) if hidden.inputs[0].dtype == bool else None
    return None


def _length_of(node: Node, mask: Node | None) -> bool:
    return node.op == "reduce" and node.param == "sum" and node.inputs[0] is mask


def _counts_up(values: Array) -> bool:
    return np.array_equal(values, np.arange(values.size))


def in_outputs(outputs: Sequence[Node]) -> list[File]:
    files: dict[tuple[Node, Node | None], File] = {}
    for root in outputs:
        padded = root.applies("where") and root.inputs[0].applies("less") and root.inputs[2].op == "const"
        column = root.inputs[1] if padded else root
        if (found := _shuffle(column)) is None or padded != (found[1] is not None):
            continue
        if padded:
            places, length = root.inputs[0].inputs
            if not (places.op == "const" and _counts_up(places.param) and _length_of(length, found[1])):
                continue
        file = files.setdefault(found, File(found[0].inputs[0], found[1]))
        file.columns.append(column.inputs[0])
        file.roots.append(root)
    for file in files.values():
        lengths = [root for root in outputs if _length_of(root, file.mask)]
        # Without its length, the padding of a file could not be told from its rows.
        file.roots = file.roots + lengths if lengths or file.mask is None else []
    return _private(files, outputs)


def in_conditions(conditions: Sequence[Node]) -> list[File]:
    files: dict[tuple[Node, Node | None], File] = {}
    equalities = [c for c in conditions if c.applies("equal", "close") and c.inputs[1].op == "const"]
    for root in equalities:
        column, seen = root.inputs
        if column.op == "gather" and _counts_up(column.param):
            column = column.inputs[0]
        if seen.shape == root.inputs[0].shape and (found := _shuffle(column)):
            file = files.setdefault(found, File(found[0].inputs[0], found[1]))
            file.columns.append(column.inputs[0])
            file.seen.append(seen.param)
            file.roots.append(root)
    for file in files.values():
        lengths = [root for root in equalities if _length_of(root.inputs[0], file.mask)]
        rows = {len(seen) for seen in file.seen} | {root.inputs[1].param.item() for root in lengths}
        whole = bool(lengths) if file.mask else rows == {file.columns[0].size}
        file.roots = file.roots + lengths if whole and len(rows) == 1 else []
    return _private(files, conditions)


def _private(files: dict[tuple[Node, Node | None], File], roots: Sequence[Node]) -> list[File]:
    """Those whose random order nothing else reads."""
    sharing = Counter(file.keys for file in files.values())

    def elsewhere(file: File) -> list[Node]:
        others = [root for root in roots if root not in file.roots]
        return ancestors([*others, *file.columns, *filter(None, [file.mask])])

    return [f for f in files.values() if f.roots and sharing[f.keys] == 1 and f.keys not in elsewhere(f)]
