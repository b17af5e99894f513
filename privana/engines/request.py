"""What every engine is asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.errors import Declined
from privana.graph.cost import Cost, cost_of
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.graph.rewriting import Masks, fixed, substitute

_BRIEF = 0.02
"""Seconds of work that are done however late it is."""


@dataclass(frozen=True)
class Request:
    """The joint distribution of ``targets``, given that every element of every condition is true.

    Conditions are Boolean nodes, already split by ``graph.patterns.conjuncts``. ``close`` on a
    continuous value means the limit of a shrinking window.
    """

    targets: tuple[Node, ...]
    conditions: tuple[Node, ...] = ()

    @cached_property
    def cost(self) -> Cost:
        """Of one forward draw."""
        return cost_of(ancestors(self.targets + self.conditions))

    @property
    def tries(self) -> int:
        """A guess at the forward draws that one draw costs, if it must meet the conditions."""
        return 10 if self.conditions else 1

    @property
    def width(self) -> int:
        """The values in one draw."""
        return sum(target.size for target in self.targets)

    def rewritten(self, changes: Mapping[Node, Node]) -> Request:
        """The same after ``substitute``."""
        if not changes:
            return self
        roots = substitute(self.targets + self.conditions, changes)
        return Request(tuple(roots[: len(self.targets)]), tuple(conjuncts(roots[len(self.targets) :])))

    def fixing(self, elements: Masks, values: Any) -> Request:
        """The same, for a run on inputs that have these values."""
        roots = fixed(self.targets + self.conditions, elements, values)
        return Request(tuple(roots[: len(self.targets)]), tuple(conjuncts(roots[len(self.targets) :])))


@dataclass(frozen=True)
class Effort:
    """What a sampler works with."""

    rng: np.random.Generator
    budget: Budget

    def run(self, plan: Plan, count: int, given: Mapping[Node, Array] | None = None) -> list[Array]:
        """``plan.run``, with looks at the clock between the calls of a slow black box."""
        budget, given = self.budget, given or {}
        if not plan.has_black_box or count * plan.cost.seconds < _BRIEF:
            return plan.run(count, self.rng, given, budget.cores)
        step, pieces = budget.batch(0, plan.cost.seconds) if budget.seconds < np.inf else count, []
        for start in range(0, count, step):
            if budget.expired:
                raise Declined("the time limit passed while the black box ran")
            some = {node: values[start : start + step] for node, values in given.items()}
            pieces.append(plan.run(min(step, count - start), self.rng, some, budget.cores))
        return [np.concatenate(values) for values in zip(*pieces)]
