"""Exact counts over random subsets of people give away everyone's secret bit, long before there is one each.

This is the attack of Dinur and Nissim, "Revealing information while preserving privacy", PODS 2003.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import privana as pv
from privana.plots.style import AFTER, BEFORE, prepared

PEOPLE = 30
COUNTS = [2, 5, 8, 10, 12, 14, 16, 20, 30]
ROUNDS = 3


def attack(members: np.ndarray, ill: np.ndarray) -> tuple[float, float]:
    """The share of bits that are proven, and the share that one data set which fits gets right."""
    program = pv.Program(dataset=[pv.Bernoulli("ill", 0.5, PEOPLE)], function=lambda ill: members @ ill)
    found = pv.bounds(program.given(output=members @ ill), "ill", time_limit=600)
    assert found.sharp.all() and ((found.lower <= ill) & (ill <= found.upper)).all()
    return np.mean(found.lower == found.upper), np.mean(found.witness("upper", 0)["ill"] == ill)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    rng, results = np.random.default_rng(2003), []
    for _ in range(ROUNDS):
        members, ill = rng.integers(0, 2, (max(COUNTS), PEOPLE)), rng.integers(0, 2, PEOPLE)
        results.append([attack(members[:count], ill) for count in COUNTS])
    proven, guessed = np.mean(results, axis=0).T
    for count, sure, right in zip(COUNTS, proven, guessed):
        print(f"{count:2} counts: {sure:4.0%} of {PEOPLE} bits are proven, {right:4.0%} guessed.")
    assert proven[0] == 0 and proven[COUNTS.index(20)] == 1 and (np.diff(proven) >= 0).all()

    ax = prepared(None)
    ax.plot(COUNTS, proven, "o-", color=AFTER, label="proven")
    ax.plot(COUNTS, guessed, "o-", color=BEFORE, label="right in one data set that fits")
    ax.set(xlabel="subset counts published", ylabel=f"share of {PEOPLE} bits recovered")
    ax.legend(frameon=False)
    ax.figure.savefig(figures / "subset_counts.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
