"""Four ways to release a sensitive survey, compared by risk and by usefulness.

The data are 6,366 married women's answers, from Ray Fair, "A Theory of Extramarital Affairs", Journal of
Political Economy, February 1978, 45-61, as shipped in statsmodels with the author's permission.

A survey of 300 such women is released. The attacker knows that Alice took part, and her age, education and
occupation. The risk is what they learn of whether she had an affair: from the rows, or from her own
group's counts in a table. The usefulness is how closely a researcher recovers the survey's
share of affairs in each age band.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.datasets import fair

import privana as pv

SIZE = 300
ALICE = {"age": 42.0, "educ": 16.0, "occupation": 4.0}
SECRET = "women['affair'][0]"
THRESHOLD, SCALE = 15, 4.0
HER_CELLS = "output.to_numpy()[-2:]"
"""The two counts of graduates of 35 and over. The other cells tell of Alice only through the total."""
rng = np.random.default_rng(1)
"""Seeded so that the study repeats. A real release would keep its seed secret, and each Program says so."""


def remove_names(women):
    return women.sample(frac=1, random_state=rng).reset_index(drop=True)


def generalise(women):
    bands = women.assign(
        age=pd.cut(women["age"], [0, 25, 35, 100], labels=["under 25", "25 to 34", "35 and over"]),
        educ=pd.cut(women["educ"], [0, 15, 20], labels=["no degree", "degree"]),
    )
    return bands.groupby(["age", "educ", "affair"], observed=False).size()


def suppress(women):
    table = generalise(women)
    return table.where(table >= THRESHOLD)


def add_noise(women):
    table = generalise(women)
    return table + rng.laplace(0, SCALE, len(table))


RELEASES = {
    "Names removed": remove_names,
    "Generalised": generalise,
    "Cells suppressed": suppress,
    "Noise added": add_noise,
}


def shares(release):
    """The researcher's estimate for each age band. A suppressed cell is taken to be half the threshold."""
    rows = isinstance(release, pd.DataFrame)
    table = generalise(release) if rows else release.fillna(THRESHOLD / 2).clip(lower=0)
    totals = table.groupby(level=["age", "affair"], observed=False).sum().unstack()
    return totals["yes"] / totals.sum(axis=1)


def error(function, population):
    """The mean absolute error of those estimates, over many surveys."""
    surveys = (population.sample(SIZE, replace=True, random_state=rng, ignore_index=True) for _ in range(40))
    return np.mean([(shares(function(women)) - shares(women)).abs().mean() for women in surveys])


def truth(population, name):
    """The bits revealed, from the law of the two counts in Alice's group."""
    alike = (population[list(ALICE)] == pd.Series(ALICE)).all(axis=1)
    group = alike if name == "Names removed" else (population["age"] > 35) & (population["educ"] >= 16)
    prior = population["affair"][alike].value_counts(normalize=True).sort_index().to_numpy()
    cells = [(group & (population["affair"] == answer)).mean() for answer in ("no", "yes")]
    no, yes = np.meshgrid(np.arange(70), np.arange(70), indexing="ij")
    others = stats.multinomial.pmf(
        np.dstack([no, yes, SIZE - 1 - no - yes]), SIZE - 1, [*cells, 1 - sum(cells)]
    )
    laws = [np.roll(others, 1, axis) for axis in (0, 1)]
    counts = np.arange(70)
    if name == "Cells suppressed":
        blur = np.eye(70)[np.where(counts < THRESHOLD, 0, counts)]
    elif name == "Noise added":
        blur = np.diff(stats.laplace.cdf(np.arange(-60, 130, 0.25), counts[:, None], SCALE))
    else:
        blur = np.eye(70)
    joint = np.array([chance * blur.T @ law @ blur for chance, law in zip(prior, laws)])
    return special.rel_entr(joint, prior[:, None, None] * joint.sum(axis=0)).sum() / np.log(2)


def main(figures: Path) -> None:
    answers = fair.load_pandas().data
    population = answers[list(ALICE)].assign(
        affair=pd.cut(answers["affairs"], [-1, 0, 99], labels=["no", "yes"])
    )
    women = pv.Records("women", population, num_elements=SIZE, known={0: ALICE})

    print(f"{'':<18}{'bits revealed':>28}{'closed form':>13}{'error':>8}")
    figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    for name, function in RELEASES.items():
        program = pv.Program(dataset=[women], function=function, secret_seeds=True)
        seen = None if function is remove_names else HER_CELLS
        bits = pv.mutual_information(program, SECRET, of=seen, random_seed=1, tolerance=0.003, time_limit=20)
        (low, high), exact, missed = bits.interval, truth(population, name), error(function, population)
        print(f"{name:<18}{bits!s:>28}{exact:>13.4f}{missed:>8.1%}   {bits.method}")
        assert abs(bits.value - exact) <= 2 * bits.half_width + 1e-7 < 0.02, (name, bits, exact)
        ax.errorbar(100 * missed, bits.value, [[bits.value - low], [high - bits.value]], fmt="o")
        ax.annotate(name, (100 * missed, high), (0, 7), textcoords="offset points", ha="center")

    rows = pv.Program(dataset=[women], function=remove_names, secret_seeds=True)
    alone = pv.uniqueness(rows, ALICE).unique
    share = (population[list(ALICE)] == pd.Series(ALICE)).all(axis=1).mean()
    print(f"With only names removed, Alice's row is the only one like hers with chance {alone:.1%}.")
    assert abs(alone.value - (1 - share) ** (SIZE - 1)) <= 4 * alone.stderr + 1e-9

    figures.mkdir(parents=True, exist_ok=True)
    ax.set(xlabel="Researcher's error, in percentage points", ylabel="Bits revealed about Alice's answer")
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(0.16)
    figure.savefig(figures / "survey.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
