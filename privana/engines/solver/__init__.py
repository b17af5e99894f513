"""Inference by solving for the inputs, where a release leaves so few that no sampler would find them.

``translation`` and its ``rules`` turn the graph into ``terms`` over the ``records``. ``symmetry`` finds those
that are alike, ``variables`` counts them, and ``encoding`` writes the constraints. A ``problem`` searches
them, for the ``extremes`` of a quantity or for the list that the ``posterior`` weighs.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.engine import EXACT, Engine, Sampler
from privana.engines.latent import State
from privana.engines.request import Request
from privana.errors import Declined
from privana.estimate import Estimate
from privana.joint import Draws, Table

if TYPE_CHECKING:
    from privana.engines.sampling import Sampling
    from privana.engines.solver.posterior import Posterior

NAME = "constraint solver"
_SCATTERED = 32


def _posterior(request: Request, budget: Budget, scattered: int = 0) -> Posterior:
    if not request.conditions:
        raise Unsupported
    from privana.engines.solver.posterior import Posterior

    return Posterior(request, budget, scattered)


class Solver(Engine):
    name = NAME
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Table:
        return _posterior(request, budget).table(NAME)

    def mean(self, request: Request, budget: Budget) -> Estimate:
        return self.joint(request, budget).mean()

    def sample(self, task: Sampling) -> Sampler:
        request, effort = task.request, task.effort
        posterior = _posterior(Request((), request.conditions), effort.budget)
        return lambda chains, draws: Draws(
            posterior.draws(request.targets, chains * draws, effort), None, NAME
        )


class SolvedStarts(Engine):
    """For a release with too many solutions to list, to which population MCMC finds no way by itself."""

    name = "MCMC from solutions"
    methods = ("auto", "mcmc")
    chained = True

    def sample(self, task: Sampling) -> Sampler:
        from privana.engines.smc.population import sample_from

        if (effort := task.effort).budget.expired:
            raise Unsupported
        latent = task.latent
        solutions = _posterior(Request((), latent.model.request.conditions), effort.budget, _SCATTERED)
        if latent.results:
            raise Declined("the program has a black box")
        values = np.empty((latent.size, 1024))
        for site, drawn in zip(latent.sites, solutions.draws(latent.sites, 1024, effort)):
            values[latent.rows[site]] = drawn.reshape(1024, -1).T
        return partial(sample_from, latent, effort, State(values, {}))
