"""Audits of differential privacy: both ends and the time, and the lower end when the code is hidden."""

import time

import numpy as np
import pandas as pd

import privana as pv
from benchmarks.timing import print_table
from case_studies.sparse_vector import SparseVector

rng = np.random.default_rng()
REGIONS = [f"region {i}" for i in range(20)]
POPULATION = pd.DataFrame({"region": np.tile(REGIONS, 50), "pay": np.arange(1000) * 150.0})


def by_region(staff):
    return staff.region.value_counts().reindex(REGIONS, fill_value=0) + rng.laplace(0, 1, len(REGIONS))


def total_pay(staff):
    return staff.pay.clip(0, 100_000).sum() + rng.laplace(0, 100_000)


def sampled_sum(x):
    return x[rng.random(len(x)) < 0.1].sum() + rng.laplace(0, 1)


def repeated_sum(x):
    return x.sum() + rng.laplace(0, 20, 200)


def noisy_max(x):
    return int(np.argmax(x + rng.laplace(0, 2, len(x))))


def reals(count, top):
    return pv.Uniform("x", 0, top, num_elements=count)


CASES = {
    "Histogram of 10,000 records": (by_region, pv.Records("staff", POPULATION, 10_000), "replace_one", 0),
    "Clipped sum of 10,000 records": (total_pay, pv.Records("staff", POPULATION, 10_000), "add_remove", 0),
    "Sum of a 10% sample of 100": (sampled_sum, reals(100, 1), "add_remove", 0),
    "200 Laplace answers, delta 1e-6": (repeated_sum, reals(10, 1), "replace_one", 1e-6),
    "Noisy max of 20": (noisy_max, reals(20, 50), "all_by_1", 0),
    "Sparse vector, 10 queries, 2 hits": (SparseVector(2, 8), reals(10, 20), "all_by_1", 0),
    "The same with too little noise": (SparseVector(4, 4 / 3), reals(10, 4), "all_by_1", 0),
}


def audited(function, prior, neighbours, delta):
    start = time.process_time()
    program = pv.Program(dataset=[prior], function=function)
    found = pv.audit_dp(program, neighbours, delta, random_seed=0, cores=1, time_limit=20).epsilon
    return *found.interval, time.process_time() - start


def hidden(function):
    return lambda x: eval("function(x)", {"function": function, "x": x})


if __name__ == "__main__":
    print_table(
        ["Mechanism", "Lower end", "Upper end", "CPU seconds", "Lower end as a black box"],
        (
            (name, *audited(function, *rest), audited(hidden(function), *rest)[0])
            for name, (function, *rest) in CASES.items()
        ),
    )
