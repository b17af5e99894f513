"""Can an attacker tell that one woman was in a survey, from a model of it or from synthetic data?

The population is 6,366 married women's answers, from Ray Fair, "A Theory of Extramarital Affairs", Journal of
Political Economy, February 1978, 45-61, as shipped in statsmodels with the author's permission. The woman is
made up: young, long married, with many children, and she had an affair.

Both releases are black boxes, so each result is a lower bound. It can show a leak, and never its absence.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.tree import DecisionTreeClassifier
from statsmodels.datasets import fair

import privana as pv

SIZE = 150
FEATURES = ["age", "yrs_married", "children", "rate_marriage"]
WOMAN = {"age": 27.0, "yrs_married": 13.0, "children": 5.5, "rate_marriage": 5.0, "affair": 1}


def model(women):
    return DecisionTreeClassifier(random_state=0).fit(women[FEATURES].to_numpy(), women["affair"].to_numpy())


def synthetic(women):
    """Rows from a Normal with the survey's means and covariance, and a fifth of its own with noise."""
    rows, rng = women.to_numpy(float), np.random.default_rng()
    smooth = rng.multivariate_normal(rows.mean(axis=0), np.cov(rows.T), SIZE, method="eigh")
    copied = rows[rng.permutation(SIZE)[: SIZE // 5]]
    return np.vstack([smooth, copied + rng.normal(0, 0.02, copied.shape)])


def main(figures: Path) -> None:
    answers = fair.load_pandas().data
    women = pv.Records("women", answers[FEATURES].assign(affair=(answers["affairs"] > 0) * 1), SIZE)
    point = [[WOMAN[name] for name in FEATURES]]
    options = {"random_seed": 1, "time_limit": 600, "cores": 1}

    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    tree = pv.membership(
        pv.Program(dataset=[women], function=model),
        WOMAN,
        attack=lambda fitted: fitted.predict(point)[0],
        tolerance=0.035,
        **options,
    )
    print(f"A decision tree. {tree}")
    tree.plot(axes[0]).set_title("A decision tree", loc="left")
    assert tree.accuracy.interval[0] > max(0.7, tree.attack.value - 0.07)

    # One time in five she is copied, and then all but certain to be found. That alone is an accuracy of 0.6.
    rows = pv.membership(pv.Program(dataset=[women], function=synthetic), WOMAN, tolerance=0.02, **options)
    print(f"\nSynthetic rows. {rows}")
    rows.plot(axes[1]).set_title("Synthetic rows", loc="left")
    assert rows.accuracy.interval[0] > 0.55
    assert rows.true_positive_rate(0.01).interval[0] > 0.12

    figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(figures / "published_model.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
