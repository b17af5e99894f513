"""What an attacker can tell apart: a value's leaves with everything that it hides removed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.values.equality import key
from privana.values.layouts import Frame, Items, Keyed, Layout, OneOf, Ragged, Value, split


def canonical(value: Value) -> list[Node]:
    """Nodes that are equal in two draws exactly when the value is. Constants are left out.

    Compare floats after ``kernels.snap``, and the objects in an opaque leaf by ``equality.key``.
    """
    return [node for node in _visible(value.layout, value.nodes, build.TRUE) if node.op != "const"]


def _shown(node: Node, mask: Node) -> Node:
    if mask.op == "const" and mask.param.all():
        return node
    mask = build.reshape(mask, mask.shape + (1,) * (node.ndim - mask.ndim))
    return build.where(mask, node, build.const(0, bool if node.dtype == object else node.dtype))


def order_by(keys: Sequence[Node], mask: Node | None = None) -> Node:
    """The stable order of rows by several keys, the first deciding. Rows outside the mask go last."""
    order = None
    for column in reversed([*([] if mask is None else [build.negate(mask)]), *keys]):
        if column.op == "const" and len(np.unique(column.param)) == 1:
            continue
        step = build.argsort(column if order is None else build.take(column, order))
        order = step if order is None else build.take(order, step)
    return order or build.const(np.arange(keys[0].size))


def first_slots(mask: Node) -> Node:
    """The mask after the slots in use have moved to the front."""
    return build.apply("less", build.positions(mask.shape), build.reduce("sum", mask))


def compacted(mask: Node, columns: Sequence[Node], keys: Sequence[Node] = ()) -> tuple[Node, list[Node]]:
    """The mask and the columns, with the slots in use moved to the front, in their order or by the keys."""
    order = order_by(keys, mask) if keys else build.argsort(build.negate(mask))
    return first_slots(mask), [build.take(column, order) for column in columns]


def naming_columns(layout: Frame, nodes: Sequence[Node]) -> list[int]:
    """A frame's fixed columns, if they tell all its rows apart, as group keys do after ``reset_index``."""
    _, present, columns, _, _ = layout.parts(nodes)
    fixed = [i for i, node in enumerate(columns) if node.op == present.op == "const" and present.param[i]]
    cells = {key(row) for row in zip(*(columns[i].param.tolist() for i in fixed))}
    return fixed if len(cells) == len(layout.index) else []


def _select(flags: Node, i: int) -> Node:
    """Flag ``i`` of a leaf whose last axis runs over the flags."""
    return build.rearrange(flags, lambda index: index[..., i])


def _visible(layout: Layout, nodes: Sequence[Node], shown: Node) -> list[Node]:
    parts: Sequence[tuple[Layout, Sequence[Node], Node]]
    own: Sequence[Node]
    if isinstance(layout, Items):
        own, parts = [], [(*pair, shown) for pair in zip(layout.items, split(layout.items, nodes))]
    elif isinstance(layout, Keyed):
        own = nodes[: len(layout.keys)]
        leaves = split(layout.items, nodes[len(own) :])
        parts = [(item, part, build.both(shown, flag)) for item, part, flag in zip(layout.items, leaves, own)]
    elif isinstance(layout, OneOf):
        own = nodes[:1]
        parts = [
            (option, part, build.both(shown, build.apply("equal", nodes[0], i)))
            for i, (option, part) in enumerate(zip(layout.options, split(layout.options, nodes[1:])))
        ]
    elif isinstance(layout, Ragged):
        mask, columns = (nodes[0], nodes[1:]) if layout.prefix else compacted(nodes[0], nodes[1:])
        own, parts = [build.reduce("sum", nodes[0])], [(layout.item, columns, build.both(shown, mask))]
    elif isinstance(layout, Frame):
        rows, present, columns, keys, numbers = layout.parts(nodes)
        own = [rows, present]
        if layout.renumbered and not naming_columns(layout, nodes):
            own[0] = build.reduce("sum", rows)
            rows, columns = compacted(rows, columns + numbers, keys)
            numbers = columns[len(layout.columns) :]
        elif keys:
            used, (slots,) = compacted(rows, [build.const(np.arange(rows.size))], keys)
            own.append(_shown(slots, used))
        own += [_shown(node, rows) for node in numbers]
        parts = [
            (item, [column], build.both(shown, _select(present, i), rows))
            for i, (item, column) in enumerate(zip(layout.columns, columns))
        ]
    else:
        own, parts = nodes, []
    return [_shown(node, shown) for node in own] + [node for part in parts for node in _visible(*part)]
