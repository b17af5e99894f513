"""The least noise on a table such that the guess about no class of women gains more than five points.

The data are 6,366 married women's answers, from Ray Fair, "A Theory of Extramarital Affairs", Journal of
Political Economy, February 1978, 45-61, as shipped in statsmodels with the author's permission.

The table counts 40 such women by age band and by whether they had an affair. The attacker knows that a woman
took part, and her age band. The choice is checked by a simulation in NumPy, and written up as a report.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.datasets import fair

import privana as pv

SIZE, LIMIT = 40, 0.05
SCALES = [0.35, 0.7, 1.4, 2.8, 5.6]


def population():
    answers = fair.load_pandas().data
    age = pd.cut(answers["age"], [0, 25, 40, 100], labels=["to 25", "26 to 40", "over 40"])
    return pd.DataFrame({"age": age, "affair": pd.cut(answers["affairs"], [-1, 0, 99], labels=["no", "yes"])})


def simulated_gain(cells, scale, rng, draws=4000):
    """Of an attacker who reads only the two cells of her class, whose chances are ``cells``."""
    counts = np.arange(SIZE)
    no, yes = np.meshgrid(counts, counts, indexing="ij")
    others = stats.multinomial.pmf(
        np.stack([no, yes, SIZE - 1 - no - yes], -1), SIZE - 1, [*cells, 1 - sum(cells)]
    )
    others, prior = np.nan_to_num(others), cells / cells.sum()
    seen = rng.multinomial(SIZE - 1, [*cells, 1 - sum(cells)], draws)[:, :2] + rng.multinomial(
        1, prior, draws
    )
    seen = seen + rng.laplace(0, scale, seen.shape)
    beliefs = []
    for own in np.eye(2):
        first, second = (stats.laplace.pdf(seen[:, [i]] - own[i], counts, scale) for i in (0, 1))
        beliefs.append(own @ prior * ((first @ others) * second).sum(axis=1))
    return (np.max(beliefs, axis=0) / np.sum(beliefs, axis=0)).mean() - prior.max()


def main(figures: Path) -> None:
    people = population()
    women = pv.Records("women", people, num_elements=SIZE)

    def noisy_table(scale):
        def table(women):
            counts = women.groupby(["age", "affair"], observed=False).size()
            return counts + np.random.laplace(0, scale, len(counts))

        return pv.Program(dataset=[women], function=table)

    def accuracy(program):
        """Minus the mean error of a cell."""
        error = "abs(output - women.groupby(['age', 'affair'], observed=False).size()).mean()"
        return -pv.expectation(program, error, tolerance=0.1).value

    best = pv.calibrate(
        noisy_table,
        lambda program: pv.risk(program, "affair", ["age"]).gain,
        at_most=LIMIT,
        among=SCALES,
        utility=accuracy,
        random_seed=1,
        time_limit=600,
    )
    print(f"{best}\n{best.table.to_string(index=False)}")

    classes, rng = people.value_counts(normalize=True).unstack().to_numpy(), np.random.default_rng(1)
    gains = [max(simulated_gain(cells, best.value / less, rng) for cells in classes) for less in (1, 2)]
    print("Simulated, the largest gain is {:.3f}, and {:.3f} with half the noise.".format(*gains))
    assert gains[0] < LIMIT < gains[1] + 0.005

    figures.mkdir(parents=True, exist_ok=True)
    ax = best.plot()
    ax.set(xlabel="Minus the mean error of a cell", ylabel="Largest gain of any class")
    ax.figure.savefig(figures / "choosing_noise.png", dpi=110)
    plt.close(ax.figure)
    report = pv.report(
        noisy_table(best.value),
        risk={"secret": "affair", "knows": ["age"]},
        membership={"age": "over 40", "affair": "yes"},
        calibration=best,
        random_seed=1,
    )
    print(report)
    report.save(figures / "choosing_noise.html")


if __name__ == "__main__":
    main(Path("figures"))
