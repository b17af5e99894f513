"""PyMC's No-U-Turn sampler, for posteriors that are smooth and have one hill."""

from __future__ import annotations

from privana.engines.likelihood import weighted
from privana.engines.pymc.smooth import free_variables, non_centred
from privana.engines.request import Effort, Request
from privana.graph.plan import Plan
from privana.joint import Draws


def sample(request: Request, chains: int, draws: int, effort: Effort) -> Draws:
    """``chains * draws`` draws, chain after chain. What the conditions do not read is drawn forward."""
    model = weighted(request)
    free_variables(model)
    from privana.engines.pymc.chains import run  # imports PyMC, so only once the model is known to suit

    model = non_centred(model)
    variables = free_variables(model)
    values, groups = run(model, variables, chains, draws, effort)
    plan = Plan(model.request.targets, given=variables)
    targets = plan.run(chains * draws, effort.rng, dict(zip(variables, values)), effort.cores)
    return Draws(tuple(targets), groups, "nuts")
