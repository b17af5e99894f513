"""Effective draws a second on exactly observed sums, beside PyMC's stock samplers.

The effective size is the posterior variance over the real mean squared error of the records' means, so a
frozen chain counts as one draw whatever its diagnostics say. PyMC's compiler cache is warm.

PyMC cannot take an exact sum, so it gets a Normal penalty. Under the tight one its draws have the observed
sum, or are within 1% of the prior's spread of it. The loose one is quicker, but is another observation.
"""

import logging
import time
import warnings

import numpy as np
import pymc as pm

import privana as pv
from benchmarks.timing import print_table

RECORDS = 100
CASES = {
    # name: the prior in both libraries, the sum, a record's posterior variance, and the two penalties
    "count": (pv.Bernoulli, pm.Bernoulli, 0.2, 35, 0.35 * 0.65, (0.25, 1.0)),
    "total": (pv.Exponential, pm.Exponential, 1.0, 130.0, 1.3**2 * 99 / 101, (0.1, 1.0)),
}


def rate(sample, draws, observed, variance):
    """Every record has the same true mean, so one run gives a hundred errors."""
    sample(10)
    start = time.process_time()
    means = sample(draws).posterior["x"].mean(("chain", "draw")).values
    return variance / np.mean((means - observed / RECORDS) ** 2) / (time.process_time() - start)


def compare(name):
    ours, theirs, parameter, observed, variance, penalties = CASES[name]
    options = {"cores": 1, "random_seed": 1, "progressbar": False}
    seen = pv.Program(dataset=[ours("x", parameter, RECORDS)], function=np.sum).given(output=observed)
    own = rate(lambda draws: pv.infer(seen, draws, method="mcmc", **options), 2500, observed, variance)
    options |= {"chains": 1, "compute_convergence_checks": False}
    samplers = {
        "pm.sample": lambda draws: pm.sample(
            draws, tune=draws // 2, nuts_sampler="pymc", quiet=True, **options
        ),
        "pm.sample_smc": lambda draws: pm.sample_smc(draws, **options),
    }
    for label, penalty in zip(("tight", "loose"), penalties):
        with pm.Model():
            pm.Normal("sum", theirs("x", parameter, shape=RECORDS).sum(), penalty, observed=observed)
            best, method = max((rate(run, 400, observed, variance), key) for key, run in samplers.items())
        yield f"{name} of {RECORDS}", own, f"{label} ({penalty:g})", method, best, own / best


def main() -> None:
    for library in ("pymc", "pytensor"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    header = ["Observed", "privana (draws / CPU s)", "PyMC's penalty", "Its best method", "Its rate", "Ratio"]
    with warnings.catch_warnings(action="ignore"):
        print_table(header, (row for name in CASES for row in compare(name)))


if __name__ == "__main__":
    main()
