"""The one door to all samplers."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

from privana.engines.request import Effort, Request
from privana.errors import InferenceError
from privana.graph import build
from privana.graph.plan import Plan
from privana.joint import Draws

BATCH_VALUES = 1 << 23
BATCH_SECONDS = 2.0


def sample(request: Request, chains: int, draws: int, method: str, effort: Effort) -> Draws:
    """``chains * draws`` draws, chain after chain. No group spans two chains."""
    if not request.conditions:
        values = Plan(request.targets).run(chains * draws, effort.rng, cores=effort.cores)
        return Draws(tuple(values), None, "forward")
    found, count = [], 0
    for batch in stream(request, method, effort):
        found.append(batch.values)
        count += len(batch.values[0])
        if count >= chains * draws:
            break
    return Draws(tuple(np.concatenate(parts)[: chains * draws] for parts in zip(*found)), None, "rejection")


def stream(request: Request, method: str, effort: Effort) -> Iterator[Draws]:
    """Independent batches of bounded memory, small at first, until the deadline."""
    holds = build.both(*(build.overall("all", condition) for condition in request.conditions))
    plan = Plan([*request.targets, holds])
    width = max(sum(target.size for target in request.targets), 1)
    largest = max(min(BATCH_VALUES // width, int(BATCH_SECONDS / max(plan.seconds, 1e-9))), 64)
    size, misses = min(2000, largest), 0
    while True:
        *values, kept = plan.run(size, effort.rng, cores=effort.cores)
        if not request.conditions:
            yield Draws(tuple(values), None, "forward")
        elif kept.any():
            yield Draws(tuple(value[kept] for value in values), None, "rejection")
        elif (misses := misses + 1) > 12:
            raise InferenceError("No draw matched the observations.")
        if time.monotonic() > effort.deadline:
            return
        size = min(2 * size, largest)
