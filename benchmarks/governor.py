"""The chance that Alice is unique: privana beside bare NumPy and a hand-written PyMC model."""

import logging
import warnings
from functools import partial

import numpy as np
import pymc as pm

import privana as pv
from benchmarks.timing import best_seconds, print_table
from case_studies.governor import release

MATCH = {"zip": 50, "gender": 1}


def with_numpy(others, draws):
    """The floor: draw the same numbers and count, with no model and no trace."""
    rng, shape = np.random.default_rng(), (draws, others)
    rng.integers(0, 6, shape)
    zips, ages = rng.integers(0, 101, shape), rng.normal(55.2, 3.5, shape)
    output = np.stack([zips, ages, rng.random(shape) < 0.5, rng.random(shape) < 0.2], axis=1)
    return np.mean(~((output[:, 0] == 50) & (output[:, 2] == 1)).any(axis=1))


def with_pymc(others, draws):
    """PyMC's quickest way to a trace when nothing is observed."""
    with pm.Model():
        pm.DiscreteUniform("names", 0, 5, shape=others)
        columns = [
            pm.DiscreteUniform("zips", 0, 100, shape=others),
            pm.Normal("ages", 55.2, 3.5, shape=others),
            pm.Bernoulli("genders", 0.5, shape=others),
            pm.Bernoulli("diagnoses", 0.2, shape=others),
        ]
        pm.Deterministic("output", pm.math.stack(columns))
        output = pm.sample_prior_predictive(draws).prior["output"].values[0]
    return np.mean(~((output[:, 0] == 50) & (output[:, 2] == 1)).any(axis=1))


def from_trace(others, draws):
    return pv.uniqueness(pv.infer(release(others), draws // 2, chains=2, progressbar=False), MATCH).unique


def exactly(others):
    return pv.uniqueness(release(others), MATCH, method="exact").unique


def main() -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    with_pymc(2, 2)
    rows = []
    for others, draws in ((10, 2000), (100, 20_000), (3000, 2000)):
        ways = (with_numpy, from_trace, with_pymc)
        numpy, trace, pymc = (
            best_seconds(partial(way, others, draws), 2 if way is with_pymc else 3) for way in ways
        )
        rows.append(
            [
                others,
                draws,
                numpy,
                pymc,
                trace,
                trace / numpy,
                pymc / trace,
                best_seconds(partial(exactly, others)),
            ]
        )
    header = [
        "Records",
        "Draws",
        "NumPy (s)",
        "PyMC (s)",
        "privana trace (s)",
        "Times NumPy",
        "Speed-up on PyMC",
    ]
    print_table([*header, "privana exact (s)"], rows)


if __name__ == "__main__":
    main()
