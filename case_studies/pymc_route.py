"""From a program to PyMC and back: lift it, draw its graph, run ``pm.sample``, and check the trace.

Ten people share a corridor. For each pair of neighbours a survey publishes whether either is ill, and gives
the wrong answer 15% of the time.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from pymc.model_graph import ModelGraph

import privana as pv
from privana.plots.networks import plot_network

PUBLISHED = [0, 0, 1, 1, 0, 0, 1, 0, 0]
EVENT = "ill[3] == 1"


def survey(ill):
    either = ill[:-1] | ill[1:]
    return np.random.binomial(1, np.where(either, 0.85, 0.15))


def main(figures: Path) -> None:
    ill = pv.Bernoulli("ill", p=0.2, num_elements=len(PUBLISHED) + 1)
    seen = pv.Program(dataset=[ill], function=survey).given(output=PUBLISHED)

    model = pv.lift(seen)
    print(f"PyMC's model has the free variable {model.free_RVs} and the observed {model.observed_RVs}.")
    trace = pm.sample(model=model, chains=4, cores=1, random_seed=1, progressbar=False, quiet=True)

    exact, check = pv.probability(seen, EVENT), pv.cross_check(seen, trace=trace)
    checked = pv.infer(seen, method="pymc", cores=1, random_seed=1, progressbar=False)
    print(f"The fourth person is ill with chance {exact!r}.")
    for name, draws in (("pm.sample", trace), ("infer(method='pymc')", checked)):
        sampled = pv.probability(draws, EVENT)
        print(f"From {name}: {sampled}.")
        assert abs(sampled.value - exact.value) < 4 * sampled.stderr
    print(check)
    assert check.agrees and check.engine == exact.method == "junction tree"

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), width_ratios=[1, 2], layout="constrained")
    parents = ModelGraph(model).make_compute_graph()
    plot_network({name: sorted(parents[name]) for name in model.named_vars}, left).set_title("PyMC's graph")
    check.plot(right)
    figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(figures / "pymc_route.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
