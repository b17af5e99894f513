"""Draws given observations: by rejection where they are likely, and otherwise by NUTS or population MCMC."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cached_property

from privana.engines.affine_boxes import straightened
from privana.engines.equalities import point_masses, simplified
from privana.engines.forward import forward
from privana.engines.latent import Latent
from privana.engines.likelihood import weighted
from privana.engines.rejection import Rejection
from privana.engines.request import Declined, Effort, Request
from privana.engines.smc import population
from privana.errors import ImpossibleObservation, InferenceError
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.joint import Draws

REJECTION_SECONDS = 2.0
"""Rejection is used if it takes less nominal time than this, or few tries for each draw."""
LARGE_SMOOTH_MODEL = 200
"""With this many likelihood terms in one part, NUTS repays its compilation even within a query."""


class Conditioned:
    """Remembers from one batch to the next which sampler worked."""

    def __init__(self, request: Request, method: str, effort: Effort, for_trace: bool):
        self._method, self._effort = method, effort
        self._for_trace = for_trace
        request = straightened(
            request, effort, lambda near, count: Conditioned(near, "auto", effort, False).sample(1, count)
        )
        conditions = conjuncts(simplified(request.conditions))
        masses = point_masses(conditions)
        self._request = request
        self._likelier: Conditioned | None = None
        if masses != conditions:
            with suppress(ImpossibleObservation):
                self._likelier = Conditioned(
                    Request(request.targets, tuple(masses)), method, effort, for_trace
                )
        self._model = weighted(request)
        self._rejects = method != "mcmc"

    @cached_property
    def _latent(self) -> Latent:
        return Latent(self._model)

    @cached_property
    def _rejection(self) -> Rejection:
        return Rejection(self._latent, self._effort)

    @property
    def width(self) -> int:
        """The values that one draw takes in memory, apart from the targets."""
        return self._latent.size if self._model.factors else 0

    def sample(self, chains: int, draws: int) -> Draws:
        if self._likelier is not None:
            with suppress(population.NotFound):
                return self._likelier.sample(chains, draws)
            self._likelier = None
        if not self._model.factors:
            name = "forward (nothing left for mcmc)" if self._method == "mcmc" else "forward"
            return forward(Plan(self._model.request.targets), chains * draws, self._effort, name)
        if self._method == "forward":
            return self._by_rejection_alone(chains * draws)
        many = sum(term.value.size for term in self._model.terms) >= LARGE_SMOOTH_MODEL
        worthwhile = self._for_trace or (many and self._latent.part_count == 1)
        if self._model.only_noise and worthwhile and (found := self._by_nuts(chains, draws)):
            return found
        if self._rejects:
            # Chains fill a trace with fewer runs of a black box, but with a noisy one add little precision.
            chained = self._latent.results and (self._for_trace or not self._latent.noisy)
            each = 6 if chained else 40
            tries = max(each * chains * draws, REJECTION_SECONDS / self._rejection.seconds)
            if found := self._by_rejection(chains * draws, tries):
                return found
            self._rejects = False
        try:
            return population.sample(self._latent, self._rejection, chains, draws, self._effort)
        except InferenceError:
            if time.monotonic() < self._effort.deadline and (found := self._by_nuts(chains, draws)):
                return found
            raise

    def _by_nuts(self, chains: int, draws: int) -> Draws | None:
        latent = self._latent
        if (
            self._model.request.conditions
            or latent.results
            or any(site.param.family.discrete for site in latent.sites)
        ):
            return None
        from privana.engines import pymc as nuts

        try:
            return nuts.sample(self._request, chains, draws, self._effort)
        except (Declined, InferenceError):  # such as divergences, which do not trouble the population
            return None

    def _by_rejection(self, count: int, tries: float) -> Draws | None:
        if (state := self._rejection.draw(count, tries, self._effort.progress)) is None:
            return None
        return Draws(tuple(self._latent.targets(state, self._effort)), None, "rejection")

    def _by_rejection_alone(self, count: int) -> Draws:
        tries = max(population.WORK_SECONDS / 3 / self._rejection.seconds, 40 * count)
        if found := self._by_rejection(count, tries):
            return found
        raise population.NotFound(
            "Too few simulated releases match the observations for method='forward'. Use method='auto', "
            "which moves draws towards them."
        )
