"""A population model is fitted to a survey in PyMC, and then serves as the attacker's prior."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import special, stats

import privana as pv
from privana.plots.leakage import plot_estimates

# A made-up survey: in each of three age bands, the people asked and those of them who are ill.
ASKED, ILL = np.array([60, 50, 40]), np.array([4, 10, 18])
# The age band of each patient of a small practice, which publishes how many are ill. The target is first.
BANDS = np.repeat([2, 1, 0], 4)
COUNTS = [1, 3, 5, 7]


def population() -> pm.Model:
    with pm.Model() as model:
        level, slope = pm.Normal("level", -1, 1.5), pm.Normal("slope", 0, 1)
        rate = pm.Deterministic("rate", pm.math.sigmoid(level + slope * np.arange(-1, 2)))
        pm.Binomial("survey", ASKED, rate, observed=ILL)
    return model


def true_beliefs(rates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """That the target is ill, for each count: the other patients' counts are convolved for each rate."""
    young, middle, old = (
        np.fft.rfft(stats.binom.pmf(np.arange(16), size, rates[:, [band]]))
        for band, size in enumerate([4, 4, 3])
    )
    others, counts = np.fft.irfft(young * middle * old), np.array(COUNTS)
    ill, well = (
        (weights * rates[:, 2]) @ others[:, counts - 1],
        (weights * (1 - rates[:, 2])) @ others[:, counts],
    )
    return ill / (ill + well)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    with population() as model:
        fit = pm.sample(500, tune=500, chains=2, cores=1, random_seed=0, progressbar=False)
        pm.Bernoulli("ill", model["rate"][BANDS])
    program = pv.Program(dataset=[pv.from_pymc(model, fit)["ill"]], function=lambda ill: ill.sum())

    before = pv.probability(program, "ill[0] == 1", random_seed=0)
    after = [pv.probability(program.given(output=count), "ill[0] == 1", random_seed=0) for count in COUNTS]
    print(f"Before the release, the oldest patient is ill with probability {before}.")

    drawn = fit.posterior["rate"].to_numpy().reshape(-1, 3)
    level, slope = (x.reshape(-1, 1) for x in np.meshgrid(np.linspace(-3, 0, 120), np.linspace(-1, 3, 120)))
    grid = special.expit(level + slope * np.arange(-1, 2))
    weights = stats.binom.pmf(ILL, ASKED, grid).prod(axis=1)
    weights *= (stats.norm.pdf(level, -1, 1.5) * stats.norm.pdf(slope)).ravel()
    truths = zip(true_beliefs(drawn, np.ones(len(drawn))), true_beliefs(grid, weights))
    for count, found, (from_the_fit, from_the_model) in zip(COUNTS, after, truths):
        print(f"If {count} of {len(BANDS)} are ill, it is {found}. Quadrature gives {from_the_model:.3f}.")
        assert abs(found.value - from_the_fit) <= 3 * found.half_width + 1e-9
        assert abs(from_the_fit - from_the_model) < 0.02  # the fit's own Monte Carlo error

    figure, axes = plt.subplots(figsize=(5, 3.6), layout="constrained")
    plot_estimates(COUNTS, {"after": after, "before": [before] * len(COUNTS)}, axes)
    axes.set(xlabel="published count", ylabel="chance that the target is ill")
    figure.savefig(figures / "fitted_population.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
