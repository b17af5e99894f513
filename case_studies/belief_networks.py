"""Bayes' rule on two variables, and one cause explaining away another.

The first example and the structure of the second are from Duncan Smith's talk "Aspects of Bayesian Inference
and Statistical Disclosure Control in Python". The probabilities of the second are ours.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from privana.networks import BayesianNetwork

RAIN, SPRINKLER = "rain", "sprinkler"
OWN_LAWN, NEXT_DOOR = "own lawn wet", "next door wet"


def table(values, *variables):
    return xr.DataArray(values, {variable: ["yes", "no"] for variable in variables}, variables)


def two_variables():
    net = BayesianNetwork([table([0.7, 0.3], "A"), table([[3 / 7, 4 / 7], [2 / 3, 1 / 3]], "A", "B")])
    beliefs = net.query(evidence={"B": "yes"})
    posterior = list(beliefs.marginals()["A"].values())
    print(f"P(A | B) = {posterior[0]:.3f}, {posterior[1]:.3f}; P(B) = {np.exp(beliefs.log_evidence):.3f}")
    np.testing.assert_allclose([*posterior, np.exp(beliefs.log_evidence)], [0.6, 0.4, 0.5])


def explaining_away(figures):
    tables = [
        table([0.2, 0.8], RAIN),
        table([0.1, 0.9], SPRINKLER),
        table([[0.95, 0.05], [0.1, 0.9]], RAIN, NEXT_DOOR),
        table([[[0.99, 0.01], [0.95, 0.05]], [[0.9, 0.1], [0.01, 0.99]]], RAIN, SPRINKLER, OWN_LAWN),
    ]
    net = BayesianNetwork(tables)
    everything = tables[0] * tables[1] * tables[2] * tables[3]
    stages = {
        "nothing seen": {},
        "own lawn is wet": {OWN_LAWN: "yes"},
        "so is next door's": {OWN_LAWN: "yes", NEXT_DOOR: "yes"},
    }
    figure, axes = plt.subplots(len(stages), figsize=(7, 4.5), sharex=True, layout="constrained")
    sprinkler = []
    for ax, (stage, evidence) in zip(axes, stages.items()):
        beliefs = net.query(evidence)
        found = {cause: beliefs.marginals()[cause]["yes"] for cause in (RAIN, SPRINKLER)}
        print(f"{stage:18} P(rain) = {found[RAIN]:.3f}  P(sprinkler) = {found[SPRINKLER]:.3f}")
        seen = everything.sel(evidence)
        for cause, probability in found.items():
            np.testing.assert_allclose(probability, seen.sel({cause: "yes"}).sum() / seen.sum())
        sprinkler.append(found[SPRINKLER])
        beliefs.plot(RAIN, SPRINKLER, ax=ax).set_title(stage)
        ax.label_outer()
    # The wet lawn casts suspicion on the sprinkler. Signs of rain then take most of it away.
    assert sprinkler[0] < sprinkler[2] < sprinkler[1] / 2
    figure.savefig(figures / "explaining_away.png", dpi=150)
    plt.close(figure)

    figure, (left, right) = plt.subplots(1, 2, figsize=(7, 2.6), layout="constrained")
    net.plot(left).set_title("network")
    net.plot_junction_tree(right).set_title("junction tree")
    figure.savefig(figures / "wet_lawn_network.png", dpi=150)
    plt.close(figure)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    two_variables()
    explaining_away(figures)


if __name__ == "__main__":
    main(Path("figures"))
