"""A loop with two branches: lifted and drawn, beside calling the function itself."""

import numpy as np

import privana as pv
from benchmarks.timing import best_seconds, print_table
from privana.graph.plan import Plan
from privana.lifting.model import analyse

DRAWS = 20_000


def tax(incomes):
    total = 0.0
    for income in incomes:
        if income > 40_000:
            total += 0.4 * income
        else:
            total += 0.2 * income
    return total


def program(records):
    return pv.Program(dataset=[pv.Normal("incomes", 35_000, 10_000, num_elements=records)], function=tax)


def lifted(records):
    analyse(program(records), lambda model: Plan(model.output.nodes).run(DRAWS, np.random.default_rng(0)))


def called(records):
    for incomes in np.random.default_rng(0).normal(35_000, 10_000, (DRAWS, records)):
        tax(incomes)


def main() -> None:
    rows = []
    for records in (30, 300, 3_000):
        ours, theirs = (best_seconds(lambda: way(records), 2) for way in (lifted, called))  # noqa: B023
        rows.append([records, ours, theirs, theirs / ours])
    print_table(["records", "lift and 20,000 draws (s)", "20,000 calls (s)", "speed-up"], rows)
    times = {n: best_seconds(lambda: analyse(program(n), id), 2) for n in (100, 1_000, 10_000)}  # noqa: B023
    print_table(
        ["iterations", "lifting (s)", "per iteration (µs)"], [[n, t, t / n * 1e6] for n, t in times.items()]
    )


if __name__ == "__main__":
    main()
