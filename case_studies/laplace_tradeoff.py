"""A count with Laplace noise: leakage against accuracy as epsilon varies, in NumPy and in OpenDP."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import opendp.prelude as dp
from scipy import stats

import privana as pv
from privana.plots.leakage import plot_estimates

PEOPLE, RATE = 10, 0.3
ILL = pv.Bernoulli("ill", RATE, num_elements=PEOPLE)
EPSILONS = [0.25, 0.5, 1, 2, 4]


def with_numpy(epsilon: float) -> pv.Program:
    return pv.Program(dataset=[ILL], function=lambda ill: ill.sum() + np.random.laplace(0, 1 / epsilon))


def with_opendp(epsilon: float) -> pv.Program:
    dp.enable_features("contrib")
    mechanism = dp.m.make_laplace(dp.atom_domain(T=int), dp.absolute_distance(T=int), scale=1 / epsilon)
    assert math.isclose(mechanism.map(1), epsilon)
    return pv.Program(dataset=[ILL], function=lambda ill: mechanism(int(ill.sum())))


def true_information(epsilon: float, step: float) -> float:
    """Summed over a lattice of outputs: the integers for OpenDP, and a fine one for real noise."""
    outputs = np.arange(-80, 90, step)
    noise = np.exp(-epsilon * np.abs(outputs - np.arange(PEOPLE + 1)[:, None]))
    noise /= noise.sum(axis=1, keepdims=True)
    others = stats.binom.pmf(range(PEOPLE), PEOPLE - 1, RATE)
    joint = np.array([(1 - RATE) * others @ noise[:-1], RATE * others @ noise[1:]])
    return stats.entropy(joint.ravel(), np.outer(joint.sum(axis=1), joint.sum(axis=0)).ravel(), base=2)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    error = "abs(output - ill.sum())"
    leaks = {"NumPy, real noise": [], "OpenDP, whole noise": []}
    errors = {name: [] for name in leaks}
    for epsilon in EPSILONS:
        real, whole = with_numpy(epsilon), with_opendp(epsilon)
        assert math.isclose(pv.epsilon(real, "ill[0]").value, epsilon)
        cases = [(real, 0.002, 1 / epsilon), (whole, 1, 1 / math.sinh(epsilon))]
        for name, (program, step, true_error) in zip(leaks, cases):
            leak = pv.mutual_information(program, "ill[0]", random_seed=0, tolerance=0.015, time_limit=2)
            miss = pv.expectation(program, error, random_seed=0, time_limit=2)
            print(f"epsilon {epsilon:<5} {name:20} leaks {leak!s:24} bit, and is off by {miss}")
            assert abs(leak.value - true_information(epsilon, step)) <= 3 * leak.half_width + 1e-6
            assert abs(miss.value - true_error) <= 3 * miss.half_width + 1e-6
            leaks[name].append(leak)
            errors[name].append(miss)

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    plot_estimates(EPSILONS, leaks, left).set(ylabel="bits about one person", title="Leakage")
    plot_estimates(EPSILONS, errors, right).set(ylabel="mean absolute error", title="Accuracy")
    for ax in (left, right):
        ax.set(xscale="log", xlabel="epsilon")
        ax.set_xticks(EPSILONS, map(str, EPSILONS))
        ax.minorticks_off()
    figure.savefig(figures / "laplace_tradeoff.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
