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
AGES, *TRAITS = map(np.array, zip(*RESIDENTS))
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


def released(black_women: bool = True) -> pv.Program:
    publish = table(black_women)
    program = pv.Program(dataset=PRIORS, function=publish).assuming("((marital == 'S') | (age >= 15)).all()")
    return program.given(output=publish(AGES, *TRAITS))


def with_noise(noise: int) -> pv.Program:
    """For a neighbour who knows all but the exact ages. Noise that stops them stops all who know less.

    The figures are still the true ones, as noise may leave them. Only the attacker's doubt changes.
    """
    publish = table(noise=noise)
    bands = pv.DiscreteUniform("age", [5, 18, 18, 18, 18, 64, 64], [17, 63, 63, 63, 63, 125, 125], 7)
    program = pv.Program(dataset=[bands], function=lambda age: publish(age, *TRAITS))
    return program.given(output=table()(AGES, *TRAITS))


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

    print("\nThe age of the oldest resident, who is 84 and known to be from 64 to 125:")
    noises, ranges = [0, 1, 2, 4, 8, 16], []
    for noise in noises:
        found = pv.bounds(with_noise(noise), "age[6]", time_limit=600)
        ranges.append((found.lower, found.upper))
        print(f"  With noise of up to {noise}, {found.lower} to {found.upper}.")
        assert found.sharp and found.lower <= 84 <= found.upper and (found.lower < found.upper) == (noise > 0)
    enough = next(noise for noise, ends in zip(noises, ranges) if ends == (64, 125))
    print(f"Any noise hides the exact age. With up to {enough} years of it, the table rules out no age.")

    ax = prepared(None)
    ax.vlines(noises, *np.transpose(ranges), color=AFTER, linewidth=4)
    ax.plot(noises, [84] * len(noises), "o", color=ALARM)
    ax.set(xlabel="greatest noise on each median and mean, in years", xticks=noises)
    ax.set(ylabel="possible ages of the oldest resident")
    ax.figure.savefig(figures / "census_block.png", dpi=120)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
