"""What every engine is asked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.graph.cost import Cost, cost_of
from privana.graph.node import Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.rewriting import Masks, fixed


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

    def fixing(self, elements: Masks, values: Any) -> Request:
        """The same, for a run on inputs that have these values."""
        roots = fixed(self.targets + self.conditions, elements, values)
        return Request(tuple(roots[: len(self.targets)]), tuple(conjuncts(roots[len(self.targets) :])))


@dataclass(frozen=True)
class Effort:
    """What a sampler works with."""

    rng: np.random.Generator
    budget: Budget
