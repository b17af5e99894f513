"""A few statistics about the seven residents of a block give away every record, until noise is added.

The block and its figures are the fictional ones of Garfinkel, Abowd and Martindale, "Understanding database
reconstruction attacks on public data", Communications of the ACM 62(3), 2019.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import privana as pv
from privana.plots.style import AFTER, ALARM, prepared

RESIDENTS = [
    (8, "F", "B", "S"),
    (18, "M", "W", "S"),
    (24, "F", "W", "S"),
    (30, "M", "W", "M"),
    (36, "F", "B", "M"),
    (66, "F", "B", "M"),
    (84, "M", "B", "M"),
]
PRIORS = [
    pv.DiscreteUniform("age", 0, 125, num_elements=7),
    pv.Categorical("sex", [0.5, 0.5], labels=["F", "M"], num_elements=7),
    pv.Categorical("race", [0.5, 0.5], labels=["B", "W"], num_elements=7),
    pv.Categorical("marital", [0.5, 0.5], labels=["S", "M"], num_elements=7),
]


def table(black_women: bool = True, noise: int = 0):
    """The release. Each age that it states is off by up to ``noise`` years."""

    def publish(age, sex, race, marital):
        woman, black, married = sex == "F", race == "B", marital == "M"
        groups = [age >= 0, woman, ~woman, black, ~black, ~married & (age >= 18), married & (age >= 18)]
        groups += [black & ~woman, ~black & ~woman, ~black & woman, age < 5, age < 18, age >= 64]
        groups += [black & woman] * black_women
        rows = []
        for group in groups:
            ages = age[group]
            if len(ages) < 3:
                rows.append(None)
            else:
                errors = np.random.randint(-noise, noise + 1, 2) if noise else (0, 0)
                rows.append((len(ages), np.median(ages) + errors[0], round(ages.mean() + errors[1], 1)))
        return rows

    return publish


def released(black_women: bool = True, noise: int = 0) -> pv.Program:
    """The figures are always the true ones, as noise may leave them. Only the attacker's doubt changes."""
    output = table(black_women)(*map(np.array, zip(*RESIDENTS)))
    program = pv.Program(dataset=PRIORS, function=table(black_women, noise))
    return program.assuming("((marital == 'S') | (age >= 15)).all()").given(output=output)


def records(frame) -> list[tuple]:
    return list(frame.itertuples(index=False, name=None))


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    found = pv.reconstruct(released(), time_limit=600)
    print(found)
    assert found.complete and [records(frame) for frame in found.datasets] == [RESIDENTS]

    found = pv.reconstruct(released(black_women=False), time_limit=600)
    print(f"\nWithout the row for Black women:\n{found}")
    assert found.complete and len(found.datasets) == 2 and RESIDENTS in map(records, found.datasets)

    # The oldest resident is 84. How much noise hides that age?
    print("\nThe oldest resident's age:")
    noises, ranges = [0, 1], []
    for noise in noises:
        found = pv.bounds(released(noise=noise), "age.max()", time_limit=600)
        ranges.append((found.lower, found.upper))
        print(f"  With noise of up to {noise}, {found.lower} to {found.upper}.")
        assert found.sharp and found.lower <= 84 <= found.upper and (found.lower < found.upper) == (noise > 0)

    ax = prepared(None)
    ax.vlines(noises, *np.transpose(ranges), color=AFTER, linewidth=4)
    ax.plot(noises, [84] * len(noises), "o", color=ALARM)
    ax.set(xlabel="greatest noise on each median and mean, in years", xticks=noises)
    ax.set(ylabel="possible ages of the oldest resident")
    ax.figure.savefig(figures / "census_block.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
