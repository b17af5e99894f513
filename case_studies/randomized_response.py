"""Randomized response: what a coin's worth of deniability is worth, by four measures."""

import math
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import privana as pv
from privana.plots.leakage import plot_estimates

RATE = 0.2


def survey(honesty: float) -> pv.Program:
    def respond(used_drugs):
        return [
            int(truth) if random.random() < honesty else int(random.random() < 0.5) for truth in used_drugs
        ]

    return pv.Program(dataset=[pv.Bernoulli("used_drugs", RATE, num_elements=100)], function=respond)


def bits(p: float) -> float:
    return stats.entropy([p, 1 - p], base=2)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    honesties = np.linspace(0.1, 0.9, 9)
    curves = {"mutual information": [], "its worst case over priors": [], "min-entropy leakage": []}
    print("honesty  information  worst case  min-entropy  epsilon")
    for honesty in honesties:
        program, secret = survey(honesty), "used_drugs[0]"
        found = [
            pv.mutual_information(program, secret),
            pv.worst_case_prior(program, secret).leakage,
            pv.min_entropy_leakage(program, secret),
            pv.epsilon(program, secret),
        ]
        print(f"{honesty:7.1f}", *(f"{estimate:11.4f}" for estimate in found))
        kept = (1 + honesty) / 2
        truths = [
            bits(RATE * kept + (1 - RATE) * (1 - kept)) - bits(kept),
            1 - bits(kept),
            math.log2(max(kept, 1 - RATE) / (1 - RATE)),
            math.log(kept / (1 - kept)),
        ]
        assert np.allclose([estimate.value for estimate in found], truths, atol=1e-9)
        for curve, estimate in zip(curves.values(), found):
            curve.append(estimate)
    print(
        'Up to an honesty of 0.6 the best guess is "no" whatever is answered, yet each answer still informs.'
    )

    ax = plot_estimates(honesties, curves)
    ax.set(xlabel="chance of an honest answer", ylabel="bits", title="What one answer leaks")
    ax.figure.savefig(figures / "randomized_response.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
