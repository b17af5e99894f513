"""A file of records in a random or a sorted order. It tells only how many rows of each sort it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from privana.graph import build
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled


@dataclass(frozen=True)
class Order:
    shuffle: Node | None
    """The random numbers by which the records were sorted first, if they were."""
    keys: tuple[Node, ...]
    """The columns by which they were sorted then."""
    mask: Node | None
    """The records that are in the file, if not all are."""


@dataclass
class File:
    order: Order
    columns: list[Node] = field(default_factory=list)
    seen: list[Array] = field(default_factory=list)
    """The published values of each column, if the file was observed."""
    roots: list[Node] = field(default_factory=list)
    """The outputs or conditions that it stands for."""


def _order(node: Node) -> Order | None:
    """If the node is a column after some stable sorts. The last may have put the masked records first."""
    if node.op != "take" or node.ndim != 1 or node.inputs[0].shape != node.shape:
        return None
    order, keys = node.inputs[1], []
    while order.op == "take" and order.inputs[1].op == "argsort":
        order, moved = order.inputs[0], order.inputs[1].inputs[0]
        if moved.op != "take" or moved.inputs[1] is not order:
            return None
        keys.append(moved.inputs[0])
    if order.op != "argsort":
        return None
    (first,) = order.inputs
    shuffle = first if shuffled(build.take(node.inputs[0], order)) else None
    keys += [] if shuffle else [first]
    masked = bool(keys) and keys[0].applies("logical_not") and keys[0].inputs[0].dtype == bool
    if any(key.shape != node.shape for key in keys):
        return None
    return Order(shuffle, tuple(keys[masked:]), keys[0].inputs[0] if masked else None)


def _length_of(node: Node, mask: Node | None) -> bool:
    return node.op == "reduce" and node.param == "sum" and node.inputs[0] is mask


def _counts_up(values: Array) -> bool:
    return np.array_equal(values, np.arange(values.size))


def in_outputs(outputs: Sequence[Node]) -> list[File]:
    files: dict[Order, File] = {}
    for root in outputs:
        padded = root.applies("where") and root.inputs[0].applies("less") and root.inputs[2].op == "const"
        column = root.inputs[1] if padded else root
        if (found := _order(column)) is None or padded != (found.mask is not None):
            continue
        if padded:
            places, length = root.inputs[0].inputs
            if not (places.op == "const" and _counts_up(places.param) and _length_of(length, found.mask)):
                continue
        file = files.setdefault(found, File(found))
        file.columns.append(column.inputs[0])
        file.roots.append(root)
    for file in files.values():
        lengths = [root for root in outputs if _length_of(root, file.order.mask)]
        # Without its length, the padding of a file could not be told from its rows.
        file.roots = file.roots + lengths if lengths or file.order.mask is None else []
    return _private(files, outputs)


def in_conditions(conditions: Sequence[Node]) -> list[File]:
    files: dict[Order, File] = {}
    equalities = [c for c in conditions if c.applies("equal", "close") and c.inputs[1].op == "const"]
    for root in equalities:
        column, seen = root.inputs
        if column.op == "gather" and _counts_up(column.param):
            column = column.inputs[0]
        if seen.shape == root.inputs[0].shape and (found := _order(column)):
            file = files.setdefault(found, File(found))
            file.columns.append(column.inputs[0])
            file.seen.append(seen.param)
            file.roots.append(root)
    for file in files.values():
        lengths = [root for root in equalities if _length_of(root.inputs[0], file.order.mask)]
        rows = {len(seen) for seen in file.seen} | {root.inputs[1].param.item() for root in lengths}
        whole = bool(lengths) if file.order.mask else rows == {file.columns[0].size}
        file.roots = file.roots + lengths if whole and len(rows) == 1 else []
    return _private(files, conditions)


def _private(files: dict[Order, File], roots: Sequence[Node]) -> list[File]:
    """Those whose random order nothing else reads."""
    sharing = Counter(order.shuffle for order in files)

    def private(file: File) -> bool:
        others = [root for root in roots if root not in file.roots]
        read = ancestors([*others, *file.columns, *file.order.keys, file.order.mask or build.TRUE])
        return file.order.shuffle is None or (
            sharing[file.order.shuffle] == 1 and file.order.shuffle not in read
        )

    return [file for file in files.values() if file.roots and private(file)]
