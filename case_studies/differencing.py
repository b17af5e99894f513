"""Two harmless averages, before and after one employee leaves, give away that employee's pay."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import privana as pv
from privana.plots.leakage import plot_estimates

STAFF, SPREAD = 50, 10_000
PAY = pv.Normal("pay", 50_000, SPREAD, num_elements=STAFF)


def averages(noise: float) -> pv.Program:
    def publish(pay):
        return np.array([pay.mean(), pay[1:].mean()]) + noise * np.random.normal(size=2)

    return pv.Program(dataset=[PAY], function=publish)


def true_information(noise: float) -> float:
    """From the share of the leaver's variance that a regression on both averages explains."""
    covariance = SPREAD**2 * np.array(
        [[1 / STAFF, 1 / STAFF], [1 / STAFF, 1 / (STAFF - 1)]]
    ) + noise**2 * np.eye(2)
    return -math.log2(1 - (SPREAD / STAFF) ** 2 * np.linalg.inv(covariance)[0, 0]) / 2


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    first, second, both = (
        pv.mutual_information(averages(0), "pay[0]", of=seen) for seen in ("output[0]", "output[1]", "output")
    )
    print(f"Without noise the first average leaks {first} bit, the second {second}, and both {both}.")
    assert math.isclose(first.value, math.log2(STAFF / (STAFF - 1)) / 2)
    assert second.value == 0 and both.value == math.inf

    noises = np.geomspace(3, 3000, 13)
    curves = {
        name: [pv.mutual_information(averages(noise), "pay[0]", of=seen) for noise in noises]
        for name, seen in [("both averages", "output"), ("the first alone", "output[0]")]
    }
    for noise, leak in list(zip(noises, curves["both averages"]))[::4]:
        print(f"With Normal noise of {noise:4.0f} on each, both leak {leak:.4f} bit.")
    assert np.allclose(
        [leak.value for leak in curves["both averages"]], [true_information(x) for x in noises]
    )

    ax = plot_estimates(noises, curves)
    ax.set(xscale="log", yscale="log", xlabel="standard deviation of the noise on each average")
    ax.set(ylabel="bits about the leaver's pay", title="A differencing attack")
    ax.figure.savefig(figures / "differencing.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
