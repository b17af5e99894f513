"""Exact measures of a random channel, from a program that samples it, beside qif given the matrix."""

from functools import partial

import numpy as np
from qif import measure

import privana as pv
from benchmarks.timing import best_seconds, print_table

PEERS = {
    "mutual_information": measure.shannon.add_leakage,
    "bayes_vulnerability": measure.bayes_vuln.posterior,
    "guessing_entropy": measure.guessing.posterior,
}


def rows_for(size):
    rng = np.random.default_rng(size)
    prior, channel = rng.dirichlet(np.ones(size)), rng.dirichlet(np.ones(size), size)
    program = pv.Program(
        dataset=[pv.Categorical("secret", prior)],
        function=lambda secret: np.random.choice(size, p=channel[secret]),
    )
    for name, peer in PEERS.items():
        ours, theirs = partial(getattr(pv, name), program, "secret"), partial(peer, prior, channel)
        yield (
            f"`{name}`",
            size,
            1e3 * best_seconds(ours),
            1e3 * best_seconds(theirs),
            abs(ours().value - theirs()),
        )


def main() -> None:
    header = ["Measure", "Secrets and outputs", "privana (ms)", "qif (ms)", "Difference"]
    print_table(header, [row for size in (30, 300) for row in rows_for(size)])


if __name__ == "__main__":
    main()
