"""Exact inference for programs that are affine in Normal priors and noise."""

from __future__ import annotations

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.engine import EXACT, Engine, Sampler
from privana.engines.gaussian import posterior
from privana.engines.gaussian.events import probability
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.estimate import Estimate
from privana.joint import Evidence, Gaussian


class LinearGaussian(Engine):
    name = "gaussian"
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Gaussian:
        return posterior.joint(request)

    def marginals(self, request: Request, budget: Budget) -> Gaussian:
        return posterior.means(request)

    def mean(self, request: Request, budget: Budget) -> Estimate:
        event = request.targets[0].dtype == bool
        return Estimate.exactly(
            probability(request) if event else posterior.means(request).mean[0], self.name
        )

    def log_evidence(self, request: Request, budget: Budget) -> Evidence:
        return posterior.evidence(request)

    def sample(self, task: Sampling) -> Sampler:
        if not task.request.conditions:
            raise Unsupported  # forward draws are exact already
        return lambda chains, draws: posterior.sample(task.request, chains * draws, task.effort.rng)
