"""A published average far from what the attacker expected moves their belief about every record."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import privana as pv

PEOPLE, EXPECTED, SPREAD, PUBLISHED = 100, 35.0, 2.0, 44.0


def average(ages):
    return ages.mean()


def truth(precision: float) -> tuple[float, float]:
    """The mean and standard deviation of one age, by regression on the reading."""
    covariance = SPREAD**2 / PEOPLE
    slope = covariance / (covariance + precision**2)
    return EXPECTED + slope * (PUBLISHED - EXPECTED), math.sqrt(SPREAD**2 - slope * covariance)


def main(figures: Path) -> None:
    ages = pv.Normal("ages", mu=EXPECTED, std=SPREAD, num_elements=PEOPLE)
    program = pv.Program(dataset=[ages], function=average)
    figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
    style = {"bins": np.arange(27, 52, 0.5), "density": True, "alpha": 0.55}

    for label, precision in [("exactly", None), ("with precision 0.1", 0.1)]:
        seen = program.given(output=PUBLISHED, precision=precision)
        trace = pv.infer(seen, draws=2500, random_seed=1, progressbar=False)
        first = trace.posterior["ages"].values[..., 0].ravel()
        mean, deviation = truth(precision or 0)
        estimate = pv.expectation(trace, "ages[0]")
        print(
            f"Read {label}: the first age has mean {estimate} and sd {first.std():.2f} "
            f"(in closed form {mean:.1f} and {deviation:.3f})."
        )
        assert abs(estimate.value - mean) < 4 * estimate.stderr
        assert abs(first.std() - deviation) < 4 * deviation / math.sqrt(2 * first.size)
        if precision is None:
            ax.hist(trace.prior["ages"].values[..., 0].ravel(), label="prior", color="grey", **style)
        ax.hist(first, label=f"44, read {label}", **style)

    # The observation is 45 standard deviations out. Markov chains reach it without knowing that it is Normal.
    chains = pv.infer(program.given(output=PUBLISHED), method="mcmc", random_seed=1, progressbar=False)
    estimate = pv.expectation(chains, "ages[0]")
    print(f"By {chains.posterior.attrs['sampler']}, read exactly: mean {estimate}.")
    assert abs(estimate.value - PUBLISHED) < 4 * estimate.stderr

    ax.set(
        xlabel="age of the first person", ylabel="density", title="Before and after the average is published"
    )
    ax.set_ylim(top=0.28)
    ax.legend(ncols=3, loc="upper center", frameon=False)
    figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(figures / "average_age.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
