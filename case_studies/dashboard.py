"""A dashboard of twenty statistics on a survey, first with small cells suppressed and then with noise.

The data are 6,366 married women's answers, from Ray Fair, "A Theory of Extramarital Affairs", Journal of
Political Economy, February 1978, 45-61, as shipped in statsmodels with the author's permission.

The dashboard counts 500 such women by age, religion and whether they had an affair, and by age band alone.
The attacker knows that a woman took part, and her age and religion. Which women does it expose?
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import fair

import privana as pv

SIZE, THRESHOLD, SCALE = 500, 5, 4.0
KEYS = ["age", "religion"]
rng = np.random.default_rng(1)
"""Seeded so that the study repeats. A real release would keep its seed secret, and each Program says so."""


def statistics(women):
    cells = women.groupby([*KEYS, "affair"], observed=False).size()
    return cells, women.groupby("age", observed=False).size()


def suppressed(women):
    return [table.where(table >= THRESHOLD) for table in statistics(women)]


def noisy(women):
    return [table + rng.laplace(0, SCALE, len(table)) for table in statistics(women)]


def main(figures: Path) -> None:
    answers = fair.load_pandas().data
    population = pd.DataFrame(
        {
            "age": pd.cut(
                answers["age"], [0, 20, 25, 35, 100], labels=["to 20", "21 to 25", "26 to 35", "over 35"]
            ),
            "religion": pd.cut(answers["religious"], [0, 1, 4], labels=["none", "some"]),
            "affair": pd.cut(answers["affairs"], [-1, 0, 99], labels=["no", "yes"]),
        }
    )
    women = pv.Records("women", population, num_elements=SIZE)
    survey = population.sample(SIZE, replace=True, random_state=rng, ignore_index=True)

    figure, axes = plt.subplots(1, 2, figsize=(12, 4), layout="constrained", sharex=True)
    gains = {}
    for ax, function in zip(axes, (suppressed, noisy)):
        program = pv.Program(dataset=[women], function=function, secret_seeds=True)
        found = pv.risk(
            program, "affair", KEYS, measure=pv.mutual_information, tolerance=0.004, random_seed=1
        )
        print(f"\n{function.__name__.capitalize()}, on average.\n{found}")
        found.plot(ax).set_title(function.__name__.capitalize(), loc="left")
        gains[function] = found.table["high"].max(), found.table["low"].max()
    assert gains[noisy][0] < gains[suppressed][1], gains

    # Where both cells of a class are shown, the attacker's best guess is its majority.
    program = pv.Program(dataset=[women], function=suppressed)
    found = pv.risk(program.given(output=suppressed(survey)), "affair", KEYS)
    print(f"\nSuppressed, for one survey.\n{found}")
    shown = suppressed(survey)[0].unstack().dropna()
    for key, cells in shown.iterrows():
        assert np.isclose(found.table.loc[key, "after"], cells.max() / cells.sum()), key

    figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(figures / "dashboard.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
