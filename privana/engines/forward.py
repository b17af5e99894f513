"""Independent draws where there is nothing to condition on."""

from __future__ import annotations

from privana.engines.request import Effort
from privana.graph.plan import Plan
from privana.joint import Draws


def forward(plan: Plan, count: int, effort: Effort, method: str = "forward") -> Draws:
    return Draws(tuple(plan.run(count, effort.rng, cores=effort.cores)), None, method)
