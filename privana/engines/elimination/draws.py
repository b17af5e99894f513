"""Exact posterior draws: what the conditions touch comes from the lineage, and the rest from the prior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from privana.engines.elimination.cells import Cells
from privana.engines.elimination.problem import Problem
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan

Drawn = Iterator[tuple[tuple[Any, Any], Any, Array]]
"""For each draw term and its plate (or ``None``): its outcomes, and the rows of them that were drawn."""


def touched(problem: Problem) -> set[Node]:
    """The random nodes that have an element in the problem."""
    records = [term.param.record for term in problem.terms if term.op == "plate"]
    return {term.origin[0] for part in (problem, *records) for term in part.terms if term.origin}


class Completion:
    """Works out the targets from the elements that were drawn from the posterior."""

    def __init__(self, targets: Sequence[Node], touched: set[Node]):
        needed = [node for node in ancestors(targets) if node in touched]
        self._sources = [node for node in ancestors(needed) if node.op == "random"]
        self._plan = Plan(targets, self._sources)

    def run(self, drawn: Drawn, count: int, rng: np.random.Generator) -> list[Array]:
        known: dict[Node, list[tuple[Any, Array]]] = {node: [] for node in self._sources}
        for (term, plate), outcomes, rows in drawn:
            if term.origin and term.origin[0] in known:
                values = outcomes.draw(rows, rng) if isinstance(outcomes, Cells) else outcomes[rows]
                known[term.origin[0]].append((plate.records if plate else [term.origin[1]], values))
        given: dict[Node, Array] = {}
        for node, parts in known.items():
            if sum(len(places) for places, _ in parts) == node.size:
                flat = np.empty((count, node.size), node.dtype)
            else:
                plan = Plan([node], given if any(x.op != "const" for x in node.inputs) else ())
                flat = np.array(plan.run(count, rng, given)[0]).reshape(count, node.size)
            for places, values in parts:
                flat[:, places] = values.reshape(count, len(places))
            given[node] = flat.reshape(count, *node.shape)
        return self._plan.run(count, rng, given)
