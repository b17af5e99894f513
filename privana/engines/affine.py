"""Reading a graph as a linear combination, with constant coefficients, of whatever is not linear."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from privana.engines.elements import source_of
from privana.graph import build
from privana.graph.node import Array, Node, ancestors

CANCELLED = 1e-10
"""A sum this small beside its terms is zero."""

_Entries = tuple[Array, Array, Array]
"""For one node: rows of the result, elements of the node, and the coefficients between them."""


@dataclass(frozen=True)
class Affine:
    """``matrix @ (the flattened terms, end to end) + constant``."""

    matrix: Any
    constant: Array
    terms: dict[Node, slice]


def affine(nodes: Sequence[Node]) -> Affine:
    """The form of the flattened nodes, end to end. It is found from the top down, in one pass."""
    pending: dict[Node, list[_Entries]] = {}
    height = 0
    for node in nodes:
        index = np.arange(node.size)
        pending.setdefault(node, []).append((height + index, index, np.ones(node.size)))
        height += node.size
    constant, magnitude = np.zeros(height), np.zeros(height)
    terms: dict[Node, slice] = {}
    found: list[_Entries] = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    width = 0
    for node in reversed(ancestors(nodes, stop=_NotLinear())):
        if node not in pending:
            continue
        arrived = pending.pop(node)
        linear = _is_linear(node)
        rows, elements, weights = arrived[0] if linear and len(arrived) == 1 else _merged(arrived, node.size)
        if linear:
            for parent, entries in _pass_down(node, (rows, elements, weights)):
                pending.setdefault(parent, []).append(entries)
        elif node.op == "const":
            values = weights * node.param.ravel()[elements]
            np.add.at(constant, rows, values)
            np.add.at(magnitude, rows, np.abs(values))
        elif len(rows):
            terms[node] = slice(width, width + node.size)
            found.append((rows, elements + width, weights))
            width += node.size
    rows, columns, weights = map(np.concatenate, zip(*found))
    matrix = sparse.csr_array((weights, (rows, columns)), shape=(height, width))
    bare = np.diff(matrix.indptr) == 0
    constant[bare & (np.abs(constant) < CANCELLED * magnitude)] = 0
    return Affine(matrix, constant, terms)


def product(matrix: Any, vector: Node) -> Node:
    """A node for a constant sparse matrix times a vector."""
    lengths = np.diff(matrix.indptr)
    longest = int(lengths.max())
    if 4 * longest > vector.size:
        return build.reduce("sum", build.apply("multiply", matrix.toarray(), vector))
    filled = np.arange(longest) < lengths[:, None]
    index, weights = np.zeros(filled.shape, int), np.zeros(filled.shape)
    index[filled], weights[filled] = matrix.indices, matrix.data
    return build.reduce("sum", build.apply("multiply", weights, build.gather(vector, index)))


class _NotLinear:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and not _is_linear(node)


def _is_linear(node: Node) -> bool:
    if node.dtype not in (build.INT, build.FLOAT):  # the others wrap round, round off, or add by "or"
        return False
    if node.op in ("gather", "concat") or node.applies("add", "subtract", "negative", "positive", "sum"):
        return True
    if node.applies("cast"):
        return node.dtype == build.FLOAT or node.inputs[0].dtype.kind != "f"
    if node.applies("multiply"):
        return any(parent.op == "const" and np.isfinite(parent.param).all() for parent in node.inputs)
    if node.applies("divide"):
        return node.inputs[1].op == "const" and bool((np.abs(node.inputs[1].param) > 0).all())
    return (node.op == "bincount" or node.applies("where")) and node.inputs[0].op == "const"


def _merged(arrived: list[_Entries], size: int) -> _Entries:
    rows, elements, weights = map(np.concatenate, zip(*arrived))
    if len(rows) <= 1:
        return rows[weights != 0], elements[weights != 0], weights[weights != 0]
    cells, which = np.unique(rows * size + elements, return_inverse=True)
    total = np.bincount(which, weights)
    kept = np.abs(total) > CANCELLED * np.bincount(which, np.abs(weights))
    return cells[kept] // size, cells[kept] % size, total[kept]


def _pass_down(node: Node, entries: _Entries) -> Iterator[tuple[Node, _Entries]]:
    rows, elements, weights = entries
    first = node.inputs[0]
    if node.op == "gather":
        yield first, (rows, node.param.ravel()[elements], weights)
    elif node.op == "concat":
        order = np.argsort(elements, kind="stable")
        ends = np.searchsorted(elements[order], [*node.param, node.size])
        for which in np.flatnonzero(np.diff(ends)):
            mine = order[ends[which] : ends[which + 1]]
            yield node.inputs[which], (rows[mine], elements[mine] - node.param[which], weights[mine])
    elif node.op == "reduce":
        length = first.shape[-1]
        spread = (elements[:, None] * length + np.arange(length)).ravel()
        yield first, (rows.repeat(length), spread, weights.repeat(length))
    elif node.op == "bincount":
        entry, record = np.nonzero(elements[:, None] == first.param)
        yield node.inputs[1], (rows[entry], source_of(node.inputs[1], first.shape, record), weights[entry])
    else:
        for parent, factor in _factors(node, elements):
            scaled = weights * factor
            kept = scaled != 0
            yield parent, (rows[kept], source_of(parent, node.shape, elements[kept]), scaled[kept])


def _factors(node: Node, elements: Array) -> list[tuple[Node, Any]]:
    def value(constant: Node) -> Array:
        return np.asarray(constant.param.ravel()[source_of(constant, node.shape, elements)])

    first, last = node.inputs[0], node.inputs[-1]
    if node.param == "multiply":
        return [(last, value(first))] if first.op == "const" else [(first, value(last))]
    if node.param == "divide":
        return [(first, 1 / value(last))]
    if node.param == "where":
        return [(node.inputs[1], value(first) != 0), (last, value(first) == 0)]
    return list(zip(node.inputs, {"subtract": (1, -1), "negative": (-1,)}.get(node.param, (1, 1))))
