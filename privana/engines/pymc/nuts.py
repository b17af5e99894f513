"""PyMC's No-U-Turn sampler, for posteriors that are smooth and have one mode."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from privana.engines.decision import Unsupported
from privana.engines.engine import Engine, Sampler
from privana.engines.likelihood import Weighted
from privana.engines.pymc.smooth import free_variables, non_centred
from privana.engines.request import Effort, Request
from privana.engines.sampling import Sampling
from privana.errors import Declined
from privana.graph.plan import Plan
from privana.joint import Draws

LARGE_SMOOTH_MODEL = 200
"""With this many likelihood terms in one part, NUTS repays its compilation even within a query."""
_COMPILING_SECONDS = 3.0
"""Compiling cannot be interrupted, so it is not begun with less time than this."""


@dataclass
class Nuts(Engine):
    """It is asked ``early`` where it repays its compilation, and otherwise when the other samplers fail."""

    early: bool
    name = "nuts"
    methods = ("auto", "mcmc")
    chained = True

    def sample(self, task: Sampling) -> Sampler:
        model = task.model
        many = sum(term.value.size for term in model.terms) >= LARGE_SMOOTH_MODEL
        repays = model.only_noise and (task.for_trace or (many and task.latent.part_count == 1))
        if repays and not self.early:
            raise Unsupported  # it has been asked already
        if self.early and not repays:
            raise Declined("compiling the model would take longer than other samplers do")
        return partial(_checked, task)


def _checked(task: Sampling, chains: int, draws: int) -> Draws:
    """NUTS cannot search. So it declines if its draws lack an explanation that the graph lists."""
    model, effort = task.model, task.effort
    free_variables(model)
    from privana.engines.smc.explanations import Explanations

    latent, count = task.latent, len(model.request.targets)
    listed = Explanations(latent, (), latent.draw(64, effort), effort)
    request = Request((*latent.model.request.targets, *listed.whether_classes_hold()))
    found = sample(replace(latent.model, request=request), effort, chains, draws)
    if not all(held.any(axis=0).all() for held in found.values[count:]):
        raise Declined("its draws lack an explanation that may matter, such as noise of ordinary size")
    return replace(found, values=found.values[:count])


def sample(model: Weighted, effort: Effort, chains: int, draws: int) -> Draws:
    """``chains * draws`` draws, chain after chain. What the conditions do not read is drawn forward."""
    free_variables(model)
    if effort.budget.left < _COMPILING_SECONDS:
        raise Declined("no time was left to compile the model")
    from privana.engines.pymc.chains import nuts  # imports PyMC, so only once the model is known to suit

    model = non_centred(model)
    variables = free_variables(model)
    values, groups = nuts(model, variables, chains, draws, effort)
    plan = Plan(model.request.targets, given=variables)
    targets = plan.run(chains * draws, effort.rng, dict(zip(variables, values)), effort.budget.cores)
    return Draws(tuple(targets), groups, "nuts")
