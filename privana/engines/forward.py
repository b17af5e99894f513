"""Independent draws where there is nothing to condition on."""

from __future__ import annotations

import numpy as np

from privana.engines.request import Effort
from privana.graph.plan import Plan
from privana.joint import Draws

_REPORT_SECONDS = 2.0
"""The nominal work between two reports of progress."""


def forward(plan: Plan, count: int, effort: Effort, method: str = "forward") -> Draws:
    step = max(int(_REPORT_SECONDS / max(plan.seconds, 1e-9)), 256)
    if count <= step:
        return Draws(tuple(plan.run(count, effort.rng, cores=effort.cores)), None, method)
    results = [np.moveaxis(np.empty((*node.shape, count), node.dtype), -1, 0) for node in plan.outputs]
    for start in range(0, count, step):
        effort.progress(start / count)
        for result, values in zip(
            results, plan.run(min(step, count - start), effort.rng, cores=effort.cores)
        ):
            result[start : start + step] = values
    return Draws(tuple(results), None, method)
