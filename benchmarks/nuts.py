"""``infer`` on smooth models beside a hand-written ``pm.sample``: 4 chains of 1,000 draws on one core."""

import time

import numpy as np
import pymc as pm

import privana as pv
from benchmarks.timing import print_table

CHAINS, DRAWS = 4, 1000
SCORES = np.random.default_rng(0).normal(3, 2, 50)


def total_spend():
    spend = pv.Exponential("spend", 1 / 50, num_elements=20)
    program = pv.Program(dataset=[spend], function=lambda spend: spend.sum() + np.random.normal(0, 100))
    with pm.Model() as model:
        pm.Normal("output", pm.Exponential("spend", 1 / 50, shape=20).sum(), 100, observed=1800.0)
    return program.given(output=1800.0), model, "spend"


def noisy_scores():
    scores = pv.Normal("scores", pv.Normal("mean", 0, 5), pv.Uniform("std", 1, 4), num_elements=50)
    program = pv.Program(dataset=[scores], function=lambda scores: scores + np.random.normal(0, 2, 50))
    with pm.Model() as model:
        scores = pm.Normal("scores", pm.Normal("mean", 0, 5), pm.Uniform("std", 1, 4), shape=50)
        pm.Normal("output", scores, 2, observed=SCORES)
    return program.given(output=SCORES), model, "scores"


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def compare(case):
    program, model, name = case()
    options = {"chains": CHAINS, "cores": 1, "random_seed": 1, "progressbar": False}

    def ours(draws):
        return pv.infer(program, draws=draws, method="mcmc", **options)

    def theirs(draws, **more):
        return pm.sample(draws, model=model, nuts_sampler="pymc", quiet=True, **options, **more)

    ours(10), theirs(10, tune=10, compute_convergence_checks=False)  # fill the compiler's cache
    (trace, seconds), (peer, peer_seconds) = timed(lambda: ours(DRAWS)), timed(lambda: theirs(DRAWS))
    means = [float(result.posterior[name][..., 0].mean()) for result in (trace, peer)]
    sampler = trace.posterior.attrs["sampler"]
    return case.__name__.replace("_", " "), sampler, seconds, peer_seconds, seconds / peer_seconds, *means


def main() -> None:
    header = ["Model", "Sampler", "infer (CPU s)", "pm.sample (CPU s)", "Ratio", "First mean", "PyMC's"]
    print_table(header, map(compare, (total_spend, noisy_scores)))


if __name__ == "__main__":
    main()
