"""Shapes of graph that more than one engine looks for."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from privana.graph import build
from privana.graph.families import UNIFORM
from privana.graph.node import Node


def conjuncts(conditions: Iterable[Node]) -> list[Node]:
    """Split conditions at every ``and`` and ``all``. Each element of each result must be true.

    What is always true is dropped, and equality of floats becomes ``close``.
    """
    found: dict[Node, None] = {}
    seen: set[Node] = set()
    stack = list(conditions)[::-1]
    while stack:
        node = stack.pop()
        if node in seen or node.size == 0 or (node.op == "const" and node.param.all()):
            continue
        seen.add(node)
        inner = node.inputs[0] if node.inputs else node
        if node.applies("logical_and", "all") or (node.applies("bitwise_and") and node.dtype == bool):
            stack += [build.truth(part) for part in node.inputs[::-1]]
        elif node.op == "concat":
            stack += node.inputs[::-1]
        elif node.op == "gather" and len(np.unique(node.param)) == inner.size:
            stack.append(inner)
        elif node.applies("logical_not") and inner.applies("logical_or", "any"):
            stack += [build.negate(part) for part in inner.inputs[::-1]]
        else:
            found[build.same(*node.inputs) if node.applies("equal") else node] = None
    return list(found)


def shuffled(node: Node) -> Node | None:
    """``x``, if the node is ``x`` in a uniformly random order along its first axis.

    A random order is ``argsort`` of fresh uniform keys. A sample without replacement takes a slice of it.
    """
    if node.op != "take" or node.inputs[1].op != "argsort":
        return None
    x, order = node.inputs
    (keys,) = order.inputs
    uniform = keys.op == "random" and keys.param.family is UNIFORM
    alike = all(parameter.op == "const" and parameter.size == 1 for parameter in keys.inputs)
    return x if uniform and alike and keys.shape == x.shape[:1] else None


def fixed_law(node: Node) -> bool:
    """Whether this is a random node whose elements are independent of all others."""
    return node.op == "random" and all(parameter.op == "const" for parameter in node.inputs)
