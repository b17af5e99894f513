"""Inference by solving for the inputs, where a release leaves so few that no sampler would find them.

``translation`` and its ``rules`` turn the graph into ``terms`` over the ``records``. ``symmetry`` finds those
that are alike, ``variables`` counts them, and ``encoding`` writes the constraints. A ``problem`` searches
them, for the ``extremes`` of a quantity or for the list that the ``posterior`` weighs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.engine import EXACT, Engine, Sampler
from privana.engines.request import Request
from privana.errors import Declined
from privana.estimate import Estimate
from privana.joint import Draws, Table

if TYPE_CHECKING:
    from privana.engines.sampling import Sampling
    from privana.engines.solver.posterior import Posterior

NAME = "constraint solver"


def _posterior(request: Request, budget: Budget) -> Posterior:
    if not request.conditions:
        raise Unsupported
    from privana.engines.solver.posterior import Posterior

    return Posterior(request, budget)


class Solver(Engine):
    name = NAME
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Table:
        return _posterior(request, budget).table(NAME)

    def mean(self, request: Request, budget: Budget) -> Estimate:
        table = self.joint(request, budget)
        (values,) = table.values
        if values.dtype == bool:
            return table.chance(values)
        if not (abs(values) < float("inf")).all():
            raise Declined("the quantity is not a finite number in every outcome")
        return Estimate.exactly(values @ table.probability, NAME)

    def sample(self, task: Sampling) -> Sampler:
        request, effort = task.request, task.effort
        posterior = _posterior(Request((), request.conditions), effort.budget)
        return lambda chains, draws: Draws(
            posterior.draws(request.targets, chains * draws, effort), None, NAME
        )
