"""Each move, made alone on independent draws from a posterior, moves them and leaves their law as it was."""

import numpy as np
import pymc as pm
import pytest

import privana as pv
from privana.budget import Budget
from privana.engines.latent import Latent, State
from privana.engines.likelihood import weighted
from privana.engines.rejection import Rejection
from privana.engines.request import Effort, Request
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.target import FROZEN, LIKELIHOOD, Population, Target
from privana.lifting.model import analyse

COUNT = 6000


def unlike_records():
    x = pv.Normal("x", mu=[0, 1, 2, 0, -1, 3], std=[1, 2, 1, 0.5, 1, 2], num_elements=6)
    return pv.Program(dataset=[x], function=lambda x: x.var() + np.random.laplace(0, 2)).given(output=5.0)


def skewed_records():
    x = pv.Exponential("x", lam=[1, 2, 3, 1, 0.5], num_elements=5)
    return pv.Program(dataset=[x], function=lambda x: (x > 1).sum()).given(output=2)


def hierarchy():
    rate, centre = pv.Beta("rate", 2, 3), pv.Normal("centre")
    inputs = [pv.Bernoulli("ill", rate, num_elements=4), pv.Normal("pay", centre, num_elements=4)]
    return pv.Program(dataset=inputs, function=lambda ill, pay: (ill * pay).sum()).given("output > 1")


def counts_in_parts():
    x = pv.Poisson("x", mu=[1, 2, 3, 4, 2, 1], num_elements=6)
    return pv.Program(dataset=[x], function=lambda x: (x[:3].sum(), x[3:].sum())).given(output=(7, 5))


def solved_sum():
    x = pv.Prior("x", pm.LogNormal.dist(0, [0.5, 0.7, 0.3]), num_elements=3)
    program = pv.Program(dataset=[x], function=lambda x: x @ [1, -2, 1] + np.random.laplace(0, 2))
    return program.given(output=3.0)


def noisy_black_box():
    def release(x):
        return int(str(x.sum()).zfill(2)) + np.random.default_rng().bytes(1)[0] % 3

    return pv.Program(dataset=[pv.Binomial("x", 3, 0.3, num_elements=4)], function=release).given(output=5)


def rare_values():
    x = pv.Bernoulli("x", np.linspace(0.01, 0.04, 12), num_elements=12)
    return pv.Program(dataset=[x], function=lambda x: (x[:9].sum() < 3, x[9:].sum() < 2)).given(output=(1, 1))


def unlike_weights():
    x = pv.Binomial("x", 3, [0.2, 0.5, 0.6, 0.3], num_elements=4)
    return pv.Program(dataset=[x], function=lambda x: x @ [2, 3, 5, 7]).given(output=17)


def funnel():
    x = pv.Normal("x", 0, pv.Uniform("spread", 0, 2), num_elements=3)
    return pv.Program(dataset=[x], function=np.sum).given("abs(output) < 0.2")


def prepare(program):
    def work(model):
        effort = Effort(np.random.default_rng(1), Budget())
        latent = Latent(weighted(Request((), model.conditions)))
        return latent, effort, Kernel(Target(latent, latent.draw(256, effort), effort), np.inf)

    return analyse(program, work)


def name(tuned):
    return getattr(tuned.move.propose, "func", tuned.move.propose).__name__.lstrip("_")


def summaries(values):
    z = np.tanh(values / 2)
    return np.concatenate([z, z * z, z * np.roll(z, 1, axis=0), np.sort(z, axis=0)])


def check_each_move(kernel, start, beta, wanted=None, steps=6):
    """The names of the moves that were checked."""
    moved = set()
    for tuned in kernel.moves:
        if wanted not in (None, name(tuned)):
            continue
        state = State(start.values.copy(), {node: value.copy() for node, value in start.results.items()})
        population = Population(state, kernel.target.energies(state), beta, start.count // 20)
        kernel.rescale(population)
        for _ in range(steps):
            kernel.make(tuned, population, tune=True)
        assert np.allclose(population.energies, kernel.target.energies(state))
        change = summaries(state.values) - summaries(start.values)
        change = change.reshape(len(change), population.islands, -1).mean(axis=2)
        error = change.std(axis=1) / np.sqrt(population.islands) + 1e-12
        assert np.abs(change.mean(axis=1) / error).max() < 4.7, name(tuned)
        if (np.abs(state.values - start.values) > 1e-3).any(axis=0).mean() > 0.05:
            moved.add(name(tuned))
    return moved


@pytest.mark.parametrize(
    ("make", "moves"),
    [
        (unlike_records, "redraw swap trade walk jiggle leap twist turn stretch shift"),
        (skewed_records, "redraw refresh swap share trade walk jiggle leap stretch shift"),
        (hierarchy, "redraw swap trade walk jiggle leap grouped"),
        (counts_in_parts, "redraw swap trade"),
        (solved_sum, "exchange"),
        (rare_values, "birth_or_death"),
        (unlike_weights, "resum"),
        (funnel, "zoom"),
        (noisy_black_box, "redraw swap trade walk"),
    ],
)
def test_every_move_keeps_the_posterior(make, moves):
    latent, effort, kernel = prepare(make())
    start = Rejection(latent, effort).draw(COUNT // (5 if latent.results else 1), np.inf)
    beta = np.where(kernel.target.kinds == LIKELIHOOD, 1.0, FROZEN)
    assert check_each_move(kernel, start, beta) >= set(moves.split())


@pytest.mark.parametrize(
    ("function", "move"),
    [
        (lambda x: np.exp(2 * x[0]) + x[1] ** 3, "slide"),
        (lambda x: np.median(x), "squeeze"),
        (lambda x: np.median(x), "refresh"),
    ],
)
def test_moves_along_a_surface_keep_the_prior_on_every_level(function, move):
    """With the window wide open the target is the prior, so a wrong Jacobian would show."""
    x = pv.Normal("x", mu=[0, 1, 0.5, 0], std=[1, 2, 1, 0.5], num_elements=4)
    latent, effort, kernel = prepare(pv.Program(dataset=[x], function=function).given(output=0.6))
    assert check_each_move(kernel, latent.draw(COUNT, effort), np.zeros(1), move, steps=25) == {move}


def test_regrouping_keeps_the_prior_on_every_level():
    inputs = [pv.Bernoulli("g", 0.6, num_elements=4), pv.Normal("x", mu=[0, 1, 2, 0], num_elements=4)]
    program = pv.Program(dataset=inputs, function=lambda g, x: (g * x).sum() + x[0] / 2).given(output=0.6)
    latent, effort, kernel = prepare(program)
    assert check_each_move(kernel, latent.draw(COUNT, effort), np.zeros(1), "regroup", 25) == {"regroup"}
