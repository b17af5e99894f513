"""When the search may dismiss an event, and when it may trust a weight."""

import numpy as np
import pytest
from scipy import stats

import privana as pv
from privana.budget import Budget
from privana.engines.latent import Latent
from privana.engines.likelihood import weighted
from privana.engines.request import Effort, Request
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.search import Search
from privana.engines.smc.target import Population, Target
from privana.engines.smc.tempering import temper
from privana.lifting.model import analyse
from tests.engines.test_sampling import draw


def started(model, islands):
    effort = Effort(np.random.default_rng(0), Budget())
    latent = Latent(weighted(Request((model.number("flag"),), model.conditions)))
    target, start = Target(latent, latent.draw(512, effort), effort), latent.draw(64 * islands, effort)
    return Kernel(target, 60), Population(start, target.energies(start), np.zeros(len(target.kinds)), islands)


def test_an_event_dismissed_beside_lucky_evidence_is_searched_again():
    inputs = [pv.Bernoulli("flag", 1e-9), pv.Normal("x")]
    program = pv.Program(dataset=inputs, function=lambda flag, x: x + 30 * flag + np.random.normal())

    def work(model):
        kernel, population = started(model, 8)
        search, shares, target = Search(kernel, kernel.target.pilot), [], kernel.target
        for luck in (500, 0):
            population.beta[:] = 1
            search.complete(kernel, population, np.full((1, 8), luck - 225.0), 1)
            shares.append(target.latent.targets(population.state, target.effort)[0].mean())
        return shares

    assert analyse(program.given(output=30.0), work) == pytest.approx([0, 1], abs=0.1)


def test_a_weight_on_which_the_islands_disagree_is_not_trusted():
    """A count of 45 in 60 is as likely as the flag. A first run puts its chance far too low."""
    odds = stats.binom.pmf(45, 60, 0.2) / stats.binom.pmf(12, 60, 0.2)
    inputs = [pv.Bernoulli("flag", odds), pv.Bernoulli("x", 0.2, num_elements=60)]

    def work(model):
        kernel, population = started(model, 32)
        search = Search(kernel, kernel.target.pilot)
        return search.complete(kernel, population, temper(kernel, population, 1), 1)

    program = pv.Program(dataset=inputs, function=lambda flag, x: x.sum() + 33 * flag)
    assert analyse(program.given(output=45), work) == (True, False)


def test_two_rare_flags_that_explain_only_together():
    inputs = [pv.Bernoulli("a", 1e-6), pv.Bernoulli("b", 1e-6), pv.Normal("x", 0, 0.1, num_elements=40)]
    program = pv.Program(
        dataset=inputs, function=lambda a, b, x: x + 4 * a - 2.5 * b + np.random.normal(size=40)
    )
    assert draw(program.given(output=[1.5] * 40), "a * b").values[0].mean() > 0.99
