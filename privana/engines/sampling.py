"""One request for draws: what its samplers share, and which of them has worked so far."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privana.budget import Budget
from privana.engines.decision import Decision
from privana.engines.engine import Engine, Sampler
from privana.engines.latent import Latent
from privana.engines.likelihood import Weighted, weighted
from privana.engines.rejection import Rejection
from privana.engines.request import Effort, Request
from privana.errors import Declined, InferenceError
from privana.graph.node import ancestors
from privana.joint import Draws

_CHAINS = 4
_CHAIN_BATCH = (4096, 1 << 16)
_CHAIN_BATCH_FOR_BOXES = (1024, 4096)
"""The fewest draws that repay the start of some chains, and the most that are made in one run."""


@dataclass
class Sampling:
    request: Request
    method: str
    effort: Effort
    engines: tuple[Engine, ...]
    decisions: list[Decision]
    for_trace: bool = False
    """Whether the number of draws is fixed. Otherwise a query takes as many as come cheaply."""

    def __post_init__(self) -> None:
        self._left = [engine for engine in self.engines if self.method in engine.methods]
        self._sampler: Sampler | None = None
        self._decision = Decision("draws")

    def of(self, request: Request) -> Sampling:
        """The same task for a rewritten request."""
        return replace(self, request=request)

    @cached_property
    def model(self) -> Weighted:
        return weighted(self.request) if self.request.conditions else Weighted(self.request)

    @cached_property
    def latent(self) -> Latent:
        return Latent(self.model)

    @cached_property
    def rejection(self) -> Rejection:
        return Rejection(self.latent, self.effort)

    def draw(self, chains: int, draws: int) -> Draws:
        """From the first engine that has not yet declined or failed."""
        failures: list[InferenceError] = []

        def attempt(engine: Engine) -> Draws:
            sampler, self._sampler = self._sampler, None
            try:
                sampler = sampler or engine.sample(self)
                least = self._chain_batch[0] // chains if engine.chained and not self.for_trace else 1
                found = sampler(chains, max(draws, least))
            except InferenceError as error:
                if engine.decisive:
                    raise
                failures.append(error)
                raise Declined(str(error)) from None
            self._sampler, self._left = sampler, self._left[self._left.index(engine) :]
            return found

        self._decision = Decision("draws", [], self._decision.reasons)
        self.decisions.append(self._decision)
        try:
            return _pinned(self.request, self._decision.first(self._left, attempt))
        except Declined as declined:
            raise (failures[0] if failures else self._refusal(declined)) from None

    def _refusal(self, declined: Declined) -> InferenceError:
        if self.method == "exact":
            return inexact(declined)
        advice = "Observe less of the output." if self.method == "auto" else "Use method='auto'."
        advice = "The time ran out: allow a longer time_limit." if self.effort.budget.expired else advice
        return InferenceError(
            f"method={self.method!r} gave no draws that can be trusted. {declined}. {advice}"
        )

    @cached_property
    def _chain_batch(self) -> tuple[int, int]:
        least, most = _CHAIN_BATCH_FOR_BOXES if self.request.cost.calls else _CHAIN_BATCH
        touched = sum(node.size for node in ancestors(self.request.conditions) if node.op == "random")
        most = min(max(2 * Budget().batch(max(self.request.width, touched), 1e-9), 512), most)
        return min(least, most), most

    def batches(self, count: float, budget: Budget) -> Iterator[Draws]:
        """At least so many draws, in independent batches of bounded size, or as many as there is time for.

        There is always one batch, or an error.
        """
        wanted = count
        while count > 0:
            started = self._sampler is not None
            if started and self._left[0].chained:
                size = min(count, self._chain_batch[1])
            else:
                size = min(count, budget.batch(self.request.width, self.request.cost.seconds))
                size = min(size, self._chain_batch[1]) if self.request.conditions and not started else size
            chains = _CHAINS if self.request.conditions else 1
            try:
                batch = self.draw(chains, int(np.ceil(size / chains)))
            except InferenceError:
                if count < wanted and budget.expired:
                    return
                raise
            yield batch
            count = 0 if budget.expired else count - batch.count


def inexact(declined: Declined) -> InferenceError:
    return InferenceError(f"No exact method applies. {declined}. Use method='auto' to sample instead.")


def _pinned(request: Request, draws: Draws) -> Draws:
    """Give an observed float its observed value, so that rounding does not pass for variation."""
    seen = {test.inputs[0]: test.inputs[1] for test in request.conditions if test.applies("close")}
    values = list(draws.values)
    for i, target in enumerate(request.targets):
        value = seen.get(target)
        if value and value.op == "const" and value.shape in ((), target.shape) and target.dtype.kind == "f":
            values[i] = np.full(values[i].shape, value.param, target.dtype)
    return replace(draws, values=tuple(values))
