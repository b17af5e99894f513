"""The error of mutual information beside scikit-learn's estimators, on six problems with known answers."""

import math
import time

import numpy as np
from scipy import integrate, stats
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import mutual_info_score

import privana as pv
from benchmarks.timing import print_table

SEEDS = 30
DRAWS = 4000


def counts(x, output, seed):
    return mutual_info_score(x, np.unique(output, axis=0, return_inverse=True)[1].ravel())


def classes(x, output, seed):
    return mutual_info_classif(output[:, None], x, random_state=seed)[0]


def neighbours(x, output, seed):
    return mutual_info_regression(output[:, None], x, random_state=seed)[0]


def shares(records, chances):
    k = np.arange(1, records + 1)
    return sum(stats.binom.pmf(k, records, p) @ (k / records * np.log2(k / records / p)) for p in chances)


def noisy_count():
    others = stats.binom.pmf(range(10), 9, 0.5)

    def left(y):
        joint = [others @ stats.laplace.pdf(y - np.arange(10) - bit) / 2 for bit in (0, 1)]
        return sum(joint) * stats.entropy(joint, base=2)

    return 1 - integrate.quad(left, -30, 40, points=range(11))[0]


def laplace_sum(x):
    return x.sum(axis=-1) + np.random.laplace(size=x.shape[:-1])


# Each function takes one draw or a batch of them, so that the peer gets its draws at NumPy's full speed.
PROBLEMS = [
    (
        "count of 20 bits",
        pv.Bernoulli("x", 0.3, 20),
        lambda n: np.random.binomial(1, 0.3, (n, 20)),
        lambda x: x.sum(axis=-1),
        counts,
        shares(20, [0.3, 0.7]),
    ),
    (
        "histogram of 15 in 4 classes",
        pv.DiscreteUniform("x", 0, 3, 15),
        lambda n: np.random.randint(4, size=(n, 15)),
        lambda x: np.stack([(x == k).sum(axis=-1) for k in range(4)], axis=-1),
        counts,
        shares(15, [0.25] * 4),
    ),
    (
        "count plus Laplace noise",
        pv.Bernoulli("x", 0.5, 10),
        lambda n: np.random.binomial(1, 0.5, (n, 10)),
        laplace_sum,
        classes,
        noisy_count(),
    ),
    (
        "mean of 100 Normals",
        pv.Normal("x", 0, 1, 100),
        lambda n: np.random.normal(size=(n, 100)),
        lambda x: x.mean(axis=-1),
        neighbours,
        math.log2(100 / 99) / 2,
    ),
    (
        "sum of 5 exponentials",
        pv.Exponential("x", 1, 5),
        lambda n: np.random.exponential(size=(n, 5)),
        lambda x: x.sum(axis=-1),
        neighbours,
        (stats.gamma.entropy(5) - stats.gamma.entropy(4)) / math.log(2),
    ),
    (
        "sign of a sum of 2 Normals",
        pv.Normal("x", 0, 1, 2),
        lambda n: np.random.normal(size=(n, 2)),
        lambda x: x.sum(axis=-1) > 0,
        lambda x, output, seed: classes(output, x, seed),
        1 - 1 / math.log(4),
    ),
]


def error(values, truth):
    return float(np.sqrt(np.mean((np.array(values) - truth) ** 2)))


def peer_in(seconds, sample, function, peer):
    """The peer's estimates from as many draws as it can make and use in this time."""

    def run(draws, seed):
        np.random.seed(seed)
        x = sample(draws)
        return peer(x[:, 0], function(x), seed) / math.log(2)

    draws = 1000
    for _ in range(2):
        start = time.process_time()
        run(draws, 0)
        draws = max(int(draws * seconds / (time.process_time() - start)), 100)
    return draws, [run(draws, seed) for seed in range(SEEDS)]


def main() -> None:
    same_draws, same_time = [], []
    for name, prior, sample, function, peer, truth in PROBLEMS:
        program = pv.Program(dataset=[prior], function=function)
        ours, theirs = [], []
        for seed in range(SEEDS):
            trace = pv.infer(program, draws=DRAWS, chains=1, random_seed=seed, progressbar=False)
            x, output = (trace.posterior[variable].values[0] for variable in ("x", "output"))
            ours.append(pv.mutual_information(trace, "x[0]", random_seed=seed).value)
            theirs.append(peer(x[:, 0], output, seed) / math.log(2))
        same_draws.append([name, truth, error(ours, truth), error(theirs, truth)])

        start = time.process_time()
        ours = [pv.mutual_information(program, "x[0]", random_seed=seed).value for seed in range(SEEDS)]
        seconds = (time.process_time() - start) / SEEDS
        draws, theirs = peer_in(seconds, sample, function, peer)
        same_time.append([name, seconds, error(ours, truth), error(theirs, truth), draws])
    print(f"Root mean square error in bits over {SEEDS} seeds, from the same {DRAWS:,} draws:\n")
    print_table(["Problem", "Truth", "privana", "scikit-learn"], same_draws)
    print("The same, given the program and the same processor time:\n")
    print_table(["Problem", "Seconds", "privana", "scikit-learn", "Its draws"], same_time)


if __name__ == "__main__":
    main()
