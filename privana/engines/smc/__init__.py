"""Population MCMC: independent islands of particles, led to the observations and then moved in batches."""

from __future__ import annotations

from privana.engines.engine import Engine, Sampler
from privana.engines.sampling import Sampling


class PopulationMCMC(Engine):
    name = "population MCMC"
    methods = ("auto", "mcmc")
    chained = weighs = True

    def sample(self, task: Sampling) -> Sampler:
        from privana.engines.smc.population import sampler  # most queries never need the package

        return sampler(task)
