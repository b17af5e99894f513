"""Amplification by sampling: a record that is seldom read is better hidden (Balle et al., 2018)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from privana.graph import build
from privana.graph.families import BERNOULLI, CATEGORICAL, UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import operand_at, substitute
from privana.proofs.terms import ORDERINGS, Domain, Term, fixed_operands


class Coin(NamedTuple):
    """An element of noise that may decide whether a record is read."""

    node: Node
    element: int
    off: Domain
    """The values with which it would leave the record out."""
    rate: float
    """The chance of the others."""


def coins(outputs: Sequence[Term]) -> Iterator[Coin]:
    """Those that the changed record meets."""
    for node, i in fixed_operands(outputs)[:4]:
        while (
            node.applies("cast", "logical_not", "equal", "not_equal") and node.inputs[0].shape == node.shape
        ):
            node = node.inputs[0]
        level = None
        if node.applies(*ORDERINGS) and any(x.op == "const" for x in node.inputs):
            other, limit = sorted(node.inputs, key=lambda x: x.op == "const")
            level = float(operand_at(limit, node.shape, np.array(i)).param)
            node = other if other.shape == node.shape else node
        if not fixed_law(node) or node.param.family is not (BERNOULLI if level is None else UNIFORM):
            continue
        law = [float(np.broadcast_to(x.param, node.shape).flat[i]) for x in node.inputs]
        if level is None:
            yield from (Coin(node, i, Domain(k, k, np.inf), abs(k - law[0])) for k in (0, 1))
        elif law[0] < level < law[1]:
            below = (level - law[0]) / (law[1] - law[0])
            yield Coin(node, i, Domain(np.nextafter(level, np.inf), law[1], np.inf), below)
            yield Coin(node, i, Domain(law[0], np.nextafter(level, -np.inf), np.inf), 1 - below)


def unshuffled(outputs: Sequence[Node], unit_of: Mapping[Node, Array]) -> tuple[list[Node], float]:
    """If the records are read only in one random order: the outputs without it, and the share that is read.

    In any order neighbours stay neighbours, so what holds without the shuffle holds with it.
    """
    orders: dict[Node, Node] = {}
    for node in ancestors(outputs):
        if node.op == "take":
            order = node.inputs[1].inputs[0] if node.inputs[1].op == "gather" else node.inputs[1]
            if _is_random_order(order, unit_of) and _by_record(node.inputs[0], order.size, unit_of):
                orders[node] = order
    if len(found := set(orders.values())) != 1:
        return list(outputs), 1.0
    (order,) = found
    rest = ancestors(outputs, stop=orders)
    if order.inputs[0] in rest or any(node in unit_of for node in rest):
        return list(outputs), 1.0
    rows = {x: np.arange(order.size) if x.inputs[1] is order else x.inputs[1].param for x in orders}
    changes = {x: build.take(x.inputs[0], build.const(index)) for x, index in rows.items()}
    return substitute(outputs, changes), len(
        np.unique(np.concatenate([*map(np.ravel, rows.values())]))
    ) / order.size


def _is_random_order(order: Node, inputs: Mapping[Node, Array]) -> bool:
    keys = order.inputs[0] if order.op == "argsort" and order.ndim == 1 else order
    alike = fixed_law(keys) and keys.param.family is UNIFORM and all(x.size == 1 for x in keys.inputs)
    return alike and keys is not order and keys not in inputs


def _by_record(column: Node, count: int, unit_of: Mapping[Node, Array]) -> bool:
    """Whether each element is one function of its own record, and all records have one domain."""
    for node in ancestors([column], stop=unit_of):
        if node in unit_of:
            even = all(x.ndim <= (node.param.family is CATEGORICAL) for x in node.inputs)
            if not even or node.shape != (count,) or not np.array_equal(unit_of[node], np.arange(count)):
                return False
        elif node.op not in ("map", "lookup", "bucket") and not (node.op == "const" and not node.shape):
            return False
    return column.shape == (count,)
