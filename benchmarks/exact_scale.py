"""Exact queries on many records, at a tenth of the size and at the full size.

Each query runs in a fresh process. Its time includes lifting the program but not the imports, and the
memory is the peak of the whole process.
"""

import math
import multiprocessing
import time

import numpy as np

import privana as pv
from benchmarks.timing import peak_megabytes, print_table


def count(ill):
    return ill.sum()


def governor(n):
    """Is Alice the only woman in her zip code, among n others who live in n zip codes?"""

    def release(names, zips, genders):
        return {"zip": zips, "gender": genders}

    columns = [
        pv.concatenate(others, pv.Constant(f"alice_{others.name}", value, num_elements=1))
        for others, value in [
            (pv.DiscreteUniform("name", 0, 5, num_elements=n), 0),
            (pv.DiscreteUniform("zip", 1, n, num_elements=n), 50),
            (pv.Bernoulli("gender", 0.5, num_elements=n), 1),
        ]
    ]
    program = pv.Program(dataset=columns, function=release)
    return pv.uniqueness(program, {"zip": 50, "gender": 1}).unique, math.exp(n * math.log1p(-0.5 / n))


def like_records(n):
    seen = round(0.2 * n + 6 * math.sqrt(0.16 * n))
    program = pv.Program(dataset=[pv.Bernoulli("ill", 0.2, num_elements=n)], function=count)
    return pv.probability(program.given(output=seen), "ill[0] == 1"), seen / n


def unlike_records(n):
    p = np.random.default_rng(0).uniform(0.05, 0.4, n)
    seen = round(p.sum() + 3 * math.sqrt(p @ (1 - p)))
    program = pv.Program(dataset=[pv.Bernoulli("ill", p, num_elements=n)], function=count)
    estimate = pv.probability(program.given(output=seen), "ill[0] == 1")
    others = np.ones(1)
    for chance in p[1:]:
        others = np.convolve(others, [1 - chance, chance])
    return estimate, 1 / (1 + (1 - p[0]) * others[seen] / (p[0] * others[seen - 1]))


def normal_mean(n):
    program = pv.Program(
        dataset=[pv.Normal("ages", 35, 2, num_elements=n)], function=lambda ages: ages.mean()
    )
    return pv.expectation(program.given(output=35.01), "ages[0]"), 35.01


CASES = [
    ("Governor uniqueness, as many zip codes as records", governor, 1_000_000),
    ("Count of like records, 6 sd out", like_records, 200_000),
    ("Count of records with different priors", unlike_records, 5_000),
    ("Mean of Normal records", normal_mean, 200_000),
]


def measure(case, n):
    case(20)  # imports
    start = time.process_time()
    estimate, truth = case(n)
    seconds = time.process_time() - start
    assert estimate.exact, f"{case.__name__} was answered by {estimate.method}"
    return seconds, peak_megabytes(), abs(estimate.value / truth - 1)


def main() -> None:
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, case, n in CASES:
            rows += [(name, f"{size:,}", *pool.apply(measure, (case, size))) for size in (n // 10, n)]
    print_table(["Query", "Records", "CPU seconds", "Peak MB", "Relative error"], rows)


if __name__ == "__main__":
    main()
