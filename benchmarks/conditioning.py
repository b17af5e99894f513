"""Effective draws a second on exactly observed sums, beside PyMC's stock samplers.

The effective size is the posterior variance over the real mean squared error of the records' means, so a
frozen chain counts as one draw whatever its diagnostics say. PyMC's compilation is not counted.
"""

import logging
import time
import warnings

import numpy as np
import pymc as pm

import privana as pv
from benchmarks.timing import print_table

RECORDS, CHAINS = 100, 2


def count():
    def model(soft):
        x = pm.Bernoulli("x", 0.2, shape=RECORDS)
        if soft:
            pm.Normal("count", x.sum(), 0.25, observed=35)
        else:
            pm.Potential("count", pm.math.switch(pm.math.eq(x.sum(), 35), 0, -np.inf))

    return pv.Bernoulli("x", 0.2, num_elements=RECORDS), 35, model, np.arange(RECORDS) < 35, 0.35 * 0.65


def total():
    def model(soft):
        pm.Normal("total", pm.Exponential("x", 1, shape=RECORDS).sum(), 0.1 if soft else 0.01, observed=130)

    start = 130 * np.random.default_rng(0).dirichlet(np.ones(RECORDS))
    return pv.Exponential("x", 1, num_elements=RECORDS), 130.0, model, start, 1.3**2 * 99 / 101


def rate(sample, observed, variance):
    """Every record has the same true mean, so one run gives a hundred errors."""
    start = time.process_time()
    means = sample().posterior["x"].mean(("chain", "draw")).values
    return variance / np.mean((means - observed / RECORDS) ** 2) / (time.process_time() - start)


def stock_rates(build, observed, start, variance):
    options = {"chains": CHAINS, "cores": 1, "random_seed": 1, "progressbar": False}
    options["compute_convergence_checks"] = False
    for name, soft in (("default steps", False), ("default steps, soft penalty", True)):
        with pm.Model():
            build(soft)
            step = (
                pm.NUTS(max_treedepth=8)
                if start.dtype.kind == "f"
                else pm.BinaryGibbsMetropolis(pm.modelcontext(None).free_RVs)
            )
            begin = {"x": start.astype(float if start.dtype.kind == "f" else int)}

            def sample(draws=300, step=step, begin=begin):
                return pm.sample(draws, tune=draws, step=step, initvals=begin, quiet=True, **options)

            sample(2)
            yield rate(sample, observed, variance), name
    with pm.Model():
        build(soft=True)
        pm.sample_smc(20, **options)
        yield rate(lambda: pm.sample_smc(300, **options), observed, variance), "SMC, soft penalty"


def compare(case):
    prior, observed, build, start, variance = case()
    program = pv.Program(dataset=[prior], function=np.sum).given(output=observed)

    def ours(draws):
        return pv.infer(program, draws=draws, method="mcmc", random_seed=1, progressbar=False)

    ours(10)
    own = rate(lambda: ours(2500), observed, variance)
    best, name = max(stock_rates(build, observed, start, variance))
    return f"{case.__name__} of {RECORDS}", own, best, name, own / best


def main() -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    header = ["Observed", "privana (effective draws / CPU s)", "PyMC's best", "Its method", "Ratio"]
    with warnings.catch_warnings(action="ignore"):
        print_table(header, map(compare, (count, total)))


if __name__ == "__main__":
    main()
