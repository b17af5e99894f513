"""Observations in the form that PyMC states them: as observed random variables, where they are such."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from privana.engines.equalities import simplified
from privana.engines.request import Request
from privana.graph import build
from privana.graph.analysis.noise import as_one_draw
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.rewriting import substitute


def with_likelihoods(targets: Sequence[Node], conditions: Sequence[Node]) -> tuple[Request, dict[str, Array]]:
    """Turn each observed ``f(x) + noise`` into one random node, and give the data of all observed nodes.

    Those nodes follow the targets, so that they stay in the model.
    """
    conditions = conjuncts(simplified(conditions))
    nodes = ancestors([*targets, *conditions])
    uses = Counter([*targets, *(parent for node in nodes for parent in node.inputs)])
    namesakes = Counter(node.param.name for node in nodes if node.op == "random")
    changes: dict[Node, Node] = {}
    data: dict[Node, Array] = {}
    observed: dict[str, Array] = {}
    left = []
    for condition in conditions:
        node, value = _seen(condition)
        variable = None if node is None or node in data else as_one_draw(node, uses)
        if node is None or variable is None or namesakes[variable.param.name] > 1:
            left.append(condition)
            continue
        data[node] = observed[variable.param.name] = value
        if variable is not node:
            changes[node] = variable
    left = substitute(left, {node: build.const(value, node.dtype) for node, value in data.items()})
    roots = substitute([*targets, *data, *left], changes)
    count = len(roots) - len(left)
    return Request(tuple(roots[:count]), tuple(roots[count:])), observed


def _seen(condition: Node) -> tuple[Node | None, Any]:
    """The node that a condition gives all the elements of, and their values."""
    if not condition.applies("close", "equal"):
        return None, None
    value, node = sorted(condition.inputs, key=lambda side: side.op != "const")
    if value.op != "const" or node.size != condition.size or not np.isfinite(value.param).all():
        return None, None
    values = np.broadcast_to(value.param, condition.shape)
    if node.op == "gather" and np.array_equal(node.param.ravel(), np.arange(node.inputs[0].size)):
        node = node.inputs[0]
    fits = (values.astype(node.dtype) == values).all()
    return (node, values.reshape(node.shape)) if fits else (None, None)
