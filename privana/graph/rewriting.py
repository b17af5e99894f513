"""Rewriting a graph element by element: picking elements out, drawing them apart, and fixing them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, Shape

Masks: TypeAlias = dict[Node, Array]
"""Some elements of some nodes."""


def substitute(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """As ``build.replace``, but the changes apply inside each other too. They must form no cycle."""
    new: dict[Node, Node] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node in new:
            continue
        needed = (changes[node],) if node in changes else node.inputs
        if missing := [parent for parent in needed if parent not in new]:
            stack += [node, *missing]
        elif node in changes:
            new[node] = new[changes[node]]
        elif all(new[parent] is parent for parent in needed):
            new[node] = node
        elif node.op == "gather":
            new[node] = build.gather(new[needed[0]], node.param)
        else:
            (new[node],) = build.replace([node], {parent: new[parent] for parent in needed})
    return [new[root] for root in roots]


def flat(node: Node) -> Node:
    return build.reshape(node, (node.size,))


def source_of(operand: Node, shape: Shape, index: Array) -> Array:
    """The flat positions in an operand that feed some elements of a result of this shape."""
    if operand.shape == shape:
        return index
    if operand.size == 1:
        return np.zeros_like(index)
    return np.asarray(np.broadcast_to(build.positions(operand.shape), shape).ravel()[index])


def operand_at(operand: Node, shape: Shape, index: Array) -> Node:
    return build.gather(operand, source_of(operand, shape, index))


def parameters_at(node: Node, index: Array) -> tuple[Node, ...]:
    """The parameters of some elements of a random node. One that all elements share stays shared."""
    if node.param.family is CATEGORICAL:
        (p,) = node.inputs
        codes = p.shape[-1]
        if p.size == codes:
            return (flat(p),)
        return (operand_at(p, (*node.shape, codes), index[:, None] * codes + np.arange(codes)),)
    return tuple(
        build.reshape(parameter, ()) if parameter.size == 1 else operand_at(parameter, node.shape, index)
        for parameter in node.inputs
    )


def drawn_apart(node: Node, index: Array) -> Node:
    """A new random vector with the law of some elements of a random node."""
    return Node("random", parameters_at(node, index), node.param, (len(index),), node.dtype)


def assembled(node: Node, chosen: Array, inside: Node, outside: Node) -> Node:
    """The node, with the elements in the flat mask read from one vector and the rest from another."""
    if chosen.all():
        return build.reshape(inside, node.shape)
    place = np.where(chosen, np.cumsum(chosen) - 1, inside.size + np.cumsum(~chosen) - 1)
    return build.gather(build.concat([inside, outside]), place.reshape(node.shape))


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


def origins(nodes: Sequence[Node]) -> Masks:
    """The elements that the nodes only rearrange or repeat."""
    masks: Masks = {}
    stack = [(node, np.arange(node.size)) for node in reversed(nodes)]
    while stack:
        node, index = stack.pop()
        if node.op == "gather":
            stack.append((node.inputs[0], node.param.ravel()[index]))
        elif node.op == "concat":
            index = np.unique(index)
            pieces = np.split(index, index.searchsorted(node.param[1:]))
            parts = [(part, piece - start) for part, piece, start in zip(node.inputs, pieces, node.param)]
            stack += [pair for pair in parts[::-1] if len(pair[1])]
        elif node.op != "const" and len(index):
            masks.setdefault(node, np.zeros(node.shape, bool)).flat[index] = True
    return masks


def selected(masks: Mapping[Node, Array]) -> tuple[Node, ...]:
    return tuple(
        node if mask.all() else build.gather(node, np.flatnonzero(mask))
        for node, mask in masks.items()
        if mask.any()
    )


def patched(node: Node, mask: Array, patch: Node) -> Node:
    """The node with the masked elements taken, in order, from ``patch``."""
    index = build.positions(node.shape)
    index[mask] = node.size + np.arange(patch.size)
    return build.gather(build.concat([node, patch]), index)


def fixed(roots: Sequence[Node], elements: Masks, values: Any) -> list[Node]:
    """The roots with some elements of their inputs set to a vector of values, which may be a node.

    The values follow the nodes of ``elements``, and each mask in flat order. This is an intervention: the
    elements' own law plays no further part.
    """
    changes, start, vector = {}, 0, build.as_node(values)
    if vector.size != (count := sum(mask.sum() for mask in elements.values())):
        raise SpecificationError(f"{count} elements are to be fixed, but there are {vector.size} values.")
    for node, mask in elements.items():
        piece = build.gather(vector, np.arange(start, start := start + mask.sum()))
        if (
            piece.op == "const"
            and node.dtype.kind != "f"
            and (piece.param.astype(node.dtype) != piece.param).any()
        ):
            raise SpecificationError(f"An input of type {node.dtype} cannot be fixed at {piece.param}.")
        changes[node] = patched(node, mask, build.cast(piece, node.dtype))
    return build.replace(roots, changes)
