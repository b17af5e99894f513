"""Independent draws by simulation: as they come where nothing is observed, and otherwise by rejection."""

from __future__ import annotations

import numpy as np

from privana.engines.decision import Unsupported
from privana.engines.engine import DRAWN, Engine, Sampler
from privana.engines.request import Effort
from privana.engines.sampling import Sampling
from privana.errors import Declined, NotFound
from privana.graph.plan import Plan
from privana.joint import Draws

REJECTION_SECONDS = {"auto": 2.0, "forward": 30.0}
"""Rejection is used if it takes less nominal time than this, or few tries for each draw."""


class Forward(Engine):
    name = "forward simulation"
    methods = (*DRAWN, "exact", "pymc")

    def sample(self, task: Sampling) -> Sampler:
        if task.model.factors:
            raise Unsupported
        plan, asked = (
            Plan(task.model.request.targets),
            task.method in ("mcmc", "pymc") and task.request.conditions,
        )
        name = f"forward (nothing left for {task.method})" if asked else "forward"
        return lambda chains, draws: Draws(_run(plan, chains * draws, task.effort), None, name)


def _run(plan: Plan, count: int, effort: Effort) -> tuple[np.ndarray, ...]:
    budget = effort.budget
    step = max(budget.batch(0, plan.cost.seconds), 256)
    if count <= step:
        return tuple(plan.run(count, effort.rng, cores=budget.cores))
    results = [np.moveaxis(np.empty((*node.shape, count), node.dtype), -1, 0) for node in plan.outputs]
    for start in range(0, count, step):
        budget.progress(start / count)
        for result, values in zip(
            results, plan.run(min(step, count - start), effort.rng, cores=budget.cores)
        ):
            result[start : start + step] = values
    return tuple(results)


class RejectionSampling(Engine):
    name = "rejection"
    methods = tuple(REJECTION_SECONDS)
    weighs = True

    def sample(self, task: Sampling) -> Sampler:
        latent, rejection, alone = task.latent, task.rejection, task.method == "forward"
        # Chains fill a trace with fewer runs of a black box, but with a noisy one add little precision.
        each = 6 if latent.results and (task.for_trace or not latent.noisy) and not alone else 40

        def sampler(chains: int, draws: int) -> Draws:
            tries = max(each * chains * draws, REJECTION_SECONDS[task.method] / rejection.seconds)
            if state := rejection.draw(chains * draws, tries, task.effort.budget.progress):
                return Draws(tuple(latent.targets(state, task.effort)), None, "rejection")
            if alone and not task.effort.budget.expired:
                raise NotFound(
                    "Too few simulated releases match the observations for method='forward'. "
                    "Use method='auto', which moves draws towards them."
                )
            raise Declined(
                "too few simulated releases match"
                if rejection.applies
                else "the likelihood has no known bound"
            )

        return sampler
