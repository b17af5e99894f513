"""The one door to all samplers, and the choice between them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from privana.engines.forward import forward
from privana.engines.request import Effort, Request
from privana.errors import InferenceError
from privana.graph.plan import Plan
from privana.joint import Draws

BATCH_VALUES = 1 << 23
BATCH_SECONDS = 2.0


def sample(request: Request, chains: int, draws: int, method: str, effort: Effort) -> Draws:
    """``chains * draws`` draws, chain after chain. No group spans two chains."""
    if not request.conditions:
        return forward(Plan(request.targets), chains * draws, effort)
    from privana.engines.conditioning import Conditioned

    return _pinned(request, Conditioned(request, method, effort, for_trace=True).sample(chains, draws))


def stream(request: Request, method: str, effort: Effort) -> Iterator[Draws]:
    """Independent batches of bounded memory, small at first, until the deadline."""
    plan = Plan(request.targets + request.conditions)
    width = max(sum(target.size for target in request.targets), 1)
    largest = max(min(BATCH_VALUES // width, int(BATCH_SECONDS / max(plan.seconds, 1e-9))), 8)
    if not request.conditions:
        for size in _sizes(min(2000, largest), largest, effort):
            yield forward(plan, size, effort)
        return
    from privana.engines.conditioning import Conditioned

    conditioned = Conditioned(request, method, effort, for_trace=False)
    largest = max(
        min(BATCH_VALUES // max(width, conditioned.width), 1 << (12 if plan.has_black_box else 16)), 512
    )
    size, count = min(1024 if plan.has_black_box else 4096, largest), 0
    while not count or time.monotonic() <= effort.deadline:
        try:
            batch = conditioned.sample(4, size // 4)
        except InferenceError:
            if count and time.monotonic() > effort.deadline:
                return
            raise
        yield _pinned(request, batch)
        count += size
        # Runs of a black box are dear and rejection has no start to repay, so the query looks often.
        often = plan.has_black_box and batch.method == "rejection"
        size = min(max(count // 8, 256) if often else 2 * size, largest)


def _sizes(size: int, largest: int, effort: Effort) -> Iterator[int]:
    yield size
    while time.monotonic() <= effort.deadline:
        yield (size := min(2 * size, largest))


def _pinned(request: Request, draws: Draws) -> Draws:
    """Give an observed float its observed value, so that rounding does not pass for variation."""
    seen = {test.inputs[0]: test.inputs[1] for test in request.conditions if test.applies("close")}
    values = list(draws.values)
    for i, target in enumerate(request.targets):
        value = seen.get(target, target)
        if value.op == "const" and value.shape in ((), target.shape) and target.dtype.kind == "f":
            values[i] = np.full(values[i].shape, value.param, target.dtype)
    return replace(draws, values=tuple(values))
