"""The sparse vector technique, and a variant that forgets to add noise to the queries and to stop."""

import itertools
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import privana as pv
from privana.plots.leakage import plot_estimates

THRESHOLD, QUERIES = 2.5, 4
BASE = pv.Binomial("base", 4, 0.5, num_elements=QUERIES)
MEMBER = pv.Bernoulli("member")
EFFECT = np.array([1, -1, 1, -1])
"""How the target's presence moves each query."""


def right(epsilon: float) -> pv.Program:
    def above_threshold(member, base):
        threshold = THRESHOLD + np.random.laplace(scale=2 / epsilon)
        for position, count in enumerate(base + member * EFFECT):
            if count + np.random.laplace(scale=4 / epsilon) >= threshold:
                return position
        return QUERIES

    return pv.Program(dataset=[MEMBER, BASE], function=above_threshold)


def broken(epsilon: float) -> pv.Program:
    def above_threshold(member, base):
        threshold = THRESHOLD + np.random.laplace(scale=2 / epsilon)
        return [count >= threshold for count in base + member * EFFECT]

    return pv.Program(dataset=[MEMBER, BASE], function=above_threshold)


def true_channel(epsilon: float, is_right: bool) -> np.ndarray:
    """The queries are independent given the threshold, which is summed over a fine grid."""
    edges = np.arange(-200, 200, 0.01)
    thresholds, weights = edges[1:] - 0.005, np.diff(stats.laplace.cdf(edges, THRESHOLD, 2 / epsilon))
    rows = []
    for member in (0, 1):
        gaps = np.arange(5)[:, None, None] + member * EFFECT[:, None] - thresholds
        above = stats.laplace.cdf(gaps, scale=4 / epsilon) if is_right else gaps >= 0
        hit = np.tensordot(stats.binom.pmf(range(5), 4, 0.5), above, 1)
        stops = [(0,) * k + (1,) for k in range(QUERIES)] + [(0,) * QUERIES]
        answers = stops if is_right else itertools.product([0, 1], repeat=QUERIES)
        rows.append([weights @ math.prod(p if yes else 1 - p for p, yes in zip(hit, a)) for a in answers])
    return np.array(rows)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    epsilons = [0.25, 0.5, 1, 2]
    curves = {"right": [], "broken": []}
    for epsilon, (name, make) in itertools.product(epsilons, [("right", right), ("broken", broken)]):
        found = pv.epsilon(make(epsilon), "member", random_seed=0)
        leak = pv.mutual_information(make(epsilon), "member", random_seed=0)
        print(f"{name:6} claims epsilon {epsilon:<4}, has {found!s:22} and leaks {leak} bit")
        rows = true_channel(epsilon, make is right)
        assert 0.5 * np.abs(np.log(rows[0] / rows[1])).max() - 0.03 <= found.value
        assert found.interval[0] <= np.abs(np.log(rows[0] / rows[1])).max() + 0.01
        information = np.mean([stats.entropy(row, rows.mean(axis=0), base=2) for row in rows])
        assert abs(leak.value - information) <= 2 * leak.half_width + 1e-5
        assert (found.interval[0] > epsilon) == (make is broken)
        curves[name].append(found)

    ax = plot_estimates(epsilons, curves)
    ax.plot([0, 2], [0, 2], ":", color="grey", label="as claimed")
    ax.legend(frameon=False)
    ax.set(xlabel="epsilon claimed", ylabel="epsilon found (▲ at least)", title="Sparse vector")
    ax.figure.savefig(figures / "sparse_vector.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
