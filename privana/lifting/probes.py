"""Concrete draws on which code is tried while it is lifted. They never depend on the user's seed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from privana.graph.analysis.bounds import bounds
from privana.graph.families import CATEGORICAL, Family
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.plan import Plan
from privana.values.layouts import Value

EDGE_DRAWS = 8


class Probes:
    """Draws from the prior or, with ``data``, from the rows of a trace."""

    def __init__(self, data: Mapping[Node, Array] | None = None):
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

    def edges(self, plan: Plan) -> list[Array] | None:
        """Draws at the ends of every support, where code most often takes an unusual branch."""
        if self._data or plan.chunk < EDGE_DRAWS:
            return None
        return self.sample(plan.with_families(functools.cache(_at_edges)), EDGE_DRAWS)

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


def _at_edges(family: Family) -> Family:
    """A family whose draws, along the last axis, are: all low, all high, mixtures, and one shared value."""

    def sample(rng: np.random.Generator, size: Shape, *parameters: Any) -> Array:
        usual = family.sample(rng, size, *parameters)
        low, high = family.support(*parameters)
        others = [family.sample(rng, size, *parameters) for _ in range(4)]
        ends = []
        for end, farthest in ((low, np.minimum), (high, np.maximum)):
            # A continuous end is approached, not reached: exact ties there have probability zero.
            near = end if family.discrete else end + 1e-3 * (usual - end)
            ends.append(np.where(np.isfinite(end), near, functools.reduce(farthest, others, usual)))
        upper = rng.random(size) < [0, 1, 0.5, 0.1, 0.9, *rng.integers(0, 2, EDGE_DRAWS - 5)]
        result = np.where(upper, ends[1], ends[0]).astype(usual.dtype)
        return np.where(_possible(family, result, parameters), result, usual)

    return dataclasses.replace(family, sample=sample)


def _possible(family: Family, values: Array, parameters: Sequence[Any]) -> Any:
    """An end of a discrete support may still have probability zero."""
    if family is CATEGORICAL:
        return np.isfinite(family.logp(values, *parameters))
    return (parameters[-1] > 0) & (parameters[-1] < 1) if family.name in ("bernoulli", "binomial") else True
