"""The random elements that decide a quantity, and what else they reach."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.dependence import Dependence
from privana.graph.node import Array, Node
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import Masks, origins


def independent_sources(nodes: Sequence[Node]) -> Masks | None:
    """Independent random elements, if knowing the nodes is the same as knowing those."""
    masks = origins(nodes)
    if all(map(fixed_law, masks)):
        return masks
    if all(node.op == "lookup" and len(np.unique(node.param)) == len(node.param) for node in masks):
        return independent_sources(
            [build.gather(node.inputs[0], np.flatnonzero(mask)) for node, mask in masks.items()]
        )
    try:
        form = linear_form(nodes)
    except TooLarge:
        return None
    return form.used if np.diff(form.matrix.indptr).max() <= 1 and all(map(fixed_law, form.used)) else None


def decided_by(sources: Masks, dependence: Dependence) -> tuple[Masks, Masks]:
    """The elements that the sources decide alone, and those that other randomness reaches."""
    rest = {node: ~sources[node] if node in sources else True for node in dependence.nodes if node.stochastic}
    mixed, reached = dependence.downstream(rest), dependence.downstream(sources)
    return {node: reached[node] & ~mixed[node] for node in dependence.nodes}, mixed


def constrained(sources: Masks, conditions: Sequence[Node]) -> tuple[bool, bool]:
    """Whether a condition reads anything besides the sources, and whether one ties that to them."""
    if not conditions:
        return False, False
    dependence = Dependence(conditions)
    reached = dependence.downstream(sources)
    mixed = decided_by(sources, dependence)[1]
    read = [node for node in conditions if node in mixed]
    return any(mixed[node].any() for node in read), any((mixed[node] & reached[node]).any() for node in read)


def by_part(masks: Masks, parts: Masks, numbers: Array) -> list[tuple[Node, ...]]:
    """The masked elements of each of the numbered parts."""
    found: dict[int, list[Node]] = {int(number): [] for number in numbers}
    for node, mask in masks.items():
        index = np.flatnonzero(mask & np.isin(parts[node], numbers))
        labels = parts[node].ravel()[index]
        order = np.argsort(labels, kind="stable")
        distinct, starts = np.unique(labels[order], return_index=True)
        for label, piece in zip(distinct, np.split(index[order], starts[1:])):
            found[int(label)].append(node if len(piece) == node.size else build.gather(node, piece))
    return [tuple(nodes) for nodes in found.values()]
