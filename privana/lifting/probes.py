"""Concrete draws on which code is tried while it is lifted. They never depend on the user's seed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.graph.analysis.bounds import bounds
from privana.graph.designs import EDGES, LEVELLED, Design, unusual
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.values.layouts import Value


class Probes:
    """Draws from the prior or, with ``data``, from the rows of a trace."""

    def __init__(self, data: Mapping[Node, Array] | None = None, budget: Budget | None = None):
        self.budget = budget or Budget()
        self._data = data or {}

    def sample(self, plan: Plan, count: int, seed: int = 0) -> list[Array]:
        given = {}
        for node in plan.given:
            rows = self._data[node]
            given[node] = rows[
                np.random.default_rng(seed).permutation(max(len(rows), count))[:count] % len(rows)
            ]
        return plan.run(count, np.random.default_rng(seed), given)

    def plan(self, nodes: Sequence[Node]) -> Plan:
        return Plan(nodes, given=self._data)

    def unusual(
        self, plan: Plan, planted: list[Design], used: int | None = None
    ) -> tuple[list[Array], list[Design]] | None:
        """The draws that ``graph.designs`` describes, and the designs that end them.

        ``used`` says that, but for the designs, only so many of the first draws will be read.
        """
        if self._data or plan.chunk < EDGES:
            return None
        planted = planted[: max(plan.chunk - EDGES - LEVELLED, 0)]
        changed = plan.with_families(functools.partial(unusual, planted))
        count = used if used and not planted else EDGES + LEVELLED + len(planted)
        return self.sample(changed, min(count, plan.chunk)), planted

    def examples(self, value: Value, count: int) -> list[Any]:
        leaves = self.sample(self.plan(value.nodes), count)
        return [value.layout.decode([leaf[i] for leaf in leaves]) for i in range(count)]

    def only_bits(self, node: Node) -> bool:
        low, high = bounds(node)
        if (low, high) == (-np.inf, np.inf) and any(
            part.op in ("input", "part") for part in ancestors([node])
        ):
            (seen,) = self.sample(self.plan([node]), 64)
            low, high = seen.min(), seen.max()
        return bool(low >= 0 and high <= 1)
