"""The error and time of MCMC against the exact answer, as the draws and the records grow.

Every record of a program has the same prior, so each gives its own estimate of one probability. The error is
their root mean square distance from the exact value.
"""

import time
from pathlib import Path

import numpy as np

import privana as pv
from benchmarks.timing import print_table

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "sampler_vs_exact.png"
CHAINS = 4
DRAWS = (400, 1600, 6400)
RECORDS = (20, 80, 320)


def released(function, prior):
    return pv.Program(dataset=[prior], function=function)


def count(n):
    program = released(lambda x: x.sum(), pv.Bernoulli("x", 0.2, num_elements=n))
    return program.given(output=round(0.35 * n)), lambda x: x == 1


def laplace_count(n):
    program = released(lambda x: x.sum() + np.random.laplace(0, 2), pv.Bernoulli("x", 0.2, num_elements=n))
    return program.given(output=0.3 * n + 0.3), lambda x: x == 1


def histogram(n):
    ages = pv.Uniform("x", 18, 90, num_elements=n)
    program = released(lambda x: np.histogram(x, [18, 30, 45, 65, 90])[0], ages)
    return program.given(output=[n // 10, n // 5, 3 * n // 10, 2 * n // 5]), lambda x: x >= 80


def mean_age(n):
    program = released(lambda x: x.mean(), pv.DiscreteUniform("x", 20, 60, num_elements=n))
    return program.given(output=42), lambda x: x > 50


def maximum(n):
    program = released(lambda x: x.max(), pv.Uniform("x", 20, 120, num_elements=n))
    return program.given("110 < output < 111"), lambda x: x > 90


PROGRAMS = {
    "Count": count,
    "Laplace count": laplace_count,
    "Histogram": histogram,
    "Mean age": mean_age,
    "Maximum": maximum,
}


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def compare(make, records, draws):
    """The errors of MCMC and of as many independent draws; the CPU seconds of MCMC and of the exact query."""
    program, event = make(records)
    exact, exact_seconds = timed(lambda: pv.probability(program, lambda x: event(x[0]), method="exact").value)
    options = {"chains": CHAINS, "cores": 1, "method": "mcmc", "random_seed": 1, "progressbar": False}
    trace, seconds = timed(lambda: pv.infer(program, draws=draws // CHAINS, **options))
    estimates = event(trace.posterior["x"].values).mean(axis=(0, 1))
    error = float(np.sqrt(np.mean((estimates - exact) ** 2)))
    return error, float(np.sqrt(exact * (1 - exact) / draws)), seconds, exact_seconds


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    errors, times = figure.subplots(1, 2)
    for number, name in enumerate(PROGRAMS):
        by_draws = np.array([results[name, RECORDS[1], draws] for draws in DRAWS]).T
        by_records = np.array([results[name, records, DRAWS[1]] for records in RECORDS]).T
        errors.loglog(DRAWS, by_draws[0], "o-", color=f"C{number}", label=name)
        errors.loglog(DRAWS, by_draws[1], ":", color=f"C{number}")
        times.loglog(RECORDS, by_records[2], "o-", color=f"C{number}")
        times.loglog(RECORDS, by_records[3], "s--", color=f"C{number}")
    errors.set(xlabel="Draws", ylabel="Error in a probability")
    errors.set_title(f"MCMC on {RECORDS[1]} records (dotted: independent draws)", fontsize=11)
    times.set(xlabel="Records", ylabel="CPU seconds")
    times.set_title(f"{DRAWS[1]:,} MCMC draws (dashed: the exact answer)", fontsize=11)
    for ax, ticks in (errors, DRAWS), (times, RECORDS):
        ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        ax.set_xticks([], minor=True)
    errors.legend(frameon=False)
    figure.savefig(PICTURE, dpi=110)


def main() -> None:
    compare(laplace_count, RECORDS[0], DRAWS[0])  # imports
    sizes = sorted({(RECORDS[1], draws) for draws in DRAWS} | {(records, DRAWS[1]) for records in RECORDS})
    results = {(name, *size): compare(make, *size) for name, make in PROGRAMS.items() for size in sizes}
    header = ["Program", "Records", "Draws", "MCMC error", "Error if independent", "MCMC (s)", "Exact (s)"]
    print_table(header, [(*key, *row) for key, row in results.items()])
    plot(results)


if __name__ == "__main__":
    main()
