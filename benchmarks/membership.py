"""``membership`` beside a plain shadow-model attack in scikit-learn, given the same processor time.

The shadow attack runs the real release with and without the record, reads the usual features off each, fits
a random forest to half of the runs, and bounds its accuracy on the other half as privana does. Its features
are a model's answer on the record, a table's cells, or the moments of synthetic rows and the distance to the
nearest. Each figure is a lower bound on the accuracy, from one run.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import privana as pv
from benchmarks.timing import print_table

SIZE = 300
RECORD = {"height": 2.2, "weight": -1.6, "ill": 1}
POINT = np.array([list(RECORD.values())])
DATASET = [
    pv.Normal("height", 0, 1, num_elements=SIZE),
    pv.Normal("weight", 0, 1, num_elements=SIZE),
    pv.Bernoulli("ill", 0.2, num_elements=SIZE),
]


def tree(height, weight, ill):
    return DecisionTreeClassifier(random_state=0).fit(np.c_[height, weight], ill)


def forest(height, weight, ill):
    return RandomForestClassifier(5, min_samples_leaf=2).fit(np.c_[height, weight], ill)


def neighbours(height, weight, ill):
    return KNeighborsClassifier().fit(np.c_[height, weight], ill)


def regression(height, weight, ill):
    return LogisticRegression().fit(np.c_[height, weight], ill)


def synthetic(height, weight, ill):
    """A smoothed bootstrap."""
    rows = np.c_[height, weight, ill][np.random.randint(0, SIZE, SIZE)]
    return rows + np.random.normal(0, 1, rows.shape) * [0.1, 0.1, 0.0]


def table(height, weight, ill):
    cells = 10 * np.digitize(height, [-1, 0, 1]) + 2 * np.digitize(weight, [-1.5, -0.5, 0.5, 1.5]) + ill
    return pd.Series(np.bincount(cells, minlength=40) + np.random.laplace(0, 1, 40))


def confidence(model):
    return model.predict_proba(POINT[:, :2])[0]


def summary(rows):
    nearest = np.linalg.norm(rows - POINT, axis=1).min()
    return [*rows.mean(axis=0), *rows.std(axis=0), *np.corrcoef(rows.T)[np.triu_indices(3, 1)], nearest]


RELEASES = {
    "Decision tree": (tree, confidence, 0.02),
    "Random forest": (forest, confidence, 0.05),
    "Nearest neighbours": (neighbours, confidence, 0.04),
    "Logistic regression": (regression, confidence, 0.03),
    "Synthetic rows": (synthetic, summary, 0.005),
    "Noisy table": (table, np.asarray, 0.004),
}
"""The release, the shadow attack's features, and a tolerance that keeps privana busy for some seconds."""


def shadow_runs(release, features, seconds, rng):
    """The features of runs with and without the record in turn, and when each pair was done."""
    start, rows, times = time.process_time(), [], [0.0]
    while times[-1] < seconds:
        for member in (True, False):
            columns = [rng.normal(size=SIZE), rng.normal(size=SIZE), rng.binomial(1, 0.2, SIZE)]
            for column, value in zip(columns, RECORD.values()):
                column[0] = value if member else column[0]
            rows.append(features(release(*columns)))
        times.append(time.process_time() - start)
    return np.array(rows), np.array(times[1:])


def shadow_bound(rows):
    """The time that the forest takes is not counted."""
    members, half = np.arange(len(rows)) % 2 == 0, len(rows) // 4 * 2
    attacker = RandomForestClassifier(50, min_samples_leaf=10, max_samples=min(half, 5000), random_state=0)
    right = attacker.fit(rows[:half], members[:half]).predict(rows[half:]) == members[half:]
    return max(stats.binomtest(right.sum(), len(right)).proportion_ci().low, 0.5)


def compared(release, features, tolerance, seed=0):
    program, start = pv.Program(dataset=DATASET, function=release), time.process_time()
    found = pv.membership(program, RECORD, time_limit=600, tolerance=tolerance, cores=1, random_seed=seed)
    seconds = time.process_time() - start
    rows, times = shadow_runs(release, features, 2 * seconds, np.random.default_rng(seed))
    same = shadow_bound(rows[: 2 * times.searchsorted(seconds)])
    return seconds, found.accuracy.interval[0], same, shadow_bound(rows)


def calibration_seconds():
    def noisy_count(scale):
        ill = pv.Bernoulli("ill", 0.2, num_elements=20)
        return pv.Program(dataset=[ill], function=lambda ill: ill.sum() + np.random.laplace(0, scale))

    def leak(program):
        return pv.mutual_information(program, "ill[0]")

    leak(noisy_count(1.0))  # imports
    start = time.process_time()
    found = pv.calibrate(noisy_count, leak, at_most=0.01, between=(0.1, 50.0))
    return time.process_time() - start, len(found.table)


if __name__ == "__main__":
    print("Calibration on an exact measure: {:.2f} CPU s for {} values.\n".format(*calibration_seconds()))
    pv.membership(pv.Program(dataset=DATASET, function=synthetic), RECORD, tolerance=0.03, cores=1)  # imports
    print_table(
        ["Release", "CPU s", "privana", "Shadow attack", "Shadow attack, twice the time"],
        (
            [name, *compared(*case)]
            for name, case in RELEASES.items()
            if not sys.argv[1:] or case[0].__name__ in sys.argv[1:]
        ),
    )
