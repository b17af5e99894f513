"""What one population taught the search must not excuse another."""

import numpy as np

import privana as pv
from privana.budget import Budget
from privana.engines.latent import Latent
from privana.engines.likelihood import weighted
from privana.engines.request import Effort, Request
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.search import Search
from privana.engines.smc.target import Population, Target
from privana.lifting.model import analyse


def test_an_event_dismissed_beside_lucky_evidence_is_searched_again():
    inputs = [pv.Bernoulli("flag", 1e-9), pv.Normal("x")]
    program = pv.Program(dataset=inputs, function=lambda flag, x: x + 30 * flag + np.random.normal())

    def work(model):
        effort = Effort(np.random.default_rng(0), Budget())
        latent = Latent(weighted(Request((model.number("flag"),), model.conditions)))
        kernel = Kernel(Target(latent, latent.draw(512, effort), effort), 60)
        search, shares = Search(kernel, kernel.target.pilot), []
        for luck in (500, 0):
            start, target = latent.draw(512, effort), kernel.target
            population = Population(start, target.energies(start), np.zeros(len(target.kinds)), 8)
            population.beta[:] = 1
            search.restore(kernel, population, np.full((1, 8), luck - 225.0), 1)
            shares.append(latent.targets(population.state, effort)[0].mean())
        return shares

    assert analyse(program.given(output=30.0), work) == [0, 1]
