"""Sweeney's re-identification of a governor: does removing names hide Alice?

The priors are those of Privugger's tutorial. Alice's record is released with 100 others, without names.
"""

from pathlib import Path

import matplotlib.pyplot as plt
from scipy import stats

import privana as pv

OTHERS = 100
ALICE = {"name": 0, "zip": 50, "age": 25.0, "gender": 1, "diagnosis": 1}
SHARED = {"name": 1 / 6, "zip": 1 / 101, "age": 0.0, "gender": 0.5, "diagnosis": 0.2}
"""The chance that another person has Alice's value."""
QUASI_IDENTIFIERS = [("gender",), ("zip",), ("zip", "gender")]


def remove_names(names, zips, ages, genders, diagnoses):
    return {"zip": zips, "age": ages, "gender": genders, "diagnosis": diagnoses}


def release(others=OTHERS, with_alice=True):
    priors = [
        pv.DiscreteUniform("other_names", 0, 5, num_elements=others),
        pv.DiscreteUniform("other_zips", 0, 100, num_elements=others),
        pv.Normal("other_ages", mu=55.2, std=3.5, num_elements=others),
        pv.Bernoulli("other_genders", p=0.5, num_elements=others),
        pv.Bernoulli("other_diagnoses", p=0.2, num_elements=others),
    ]
    if with_alice:
        alice = [pv.Constant(f"alice_{key}", value, num_elements=1) for key, value in ALICE.items()]
        priors = list(map(pv.concatenate, priors, alice))
    return pv.Program(dataset=priors, function=remove_names)


def show(label, truth, exact, sampled):
    print(f"  {label:<18}{truth:>12.6g}{exact!s:>14}   {sampled}")
    assert exact.exact and abs(exact.value - truth) <= 1e-9 * truth + 1e-300, (label, exact)
    assert abs(sampled.value - truth) <= 4 * sampled.stderr, (label, sampled)


def heading(text):
    print(f"{text}\n  {'':<18}{'closed form':>12}{'exact':>14}   sampled")


def study(with_alice, picture):
    program = release(with_alice=with_alice)
    trace = pv.infer(program, draws=10_000, chains=2, random_seed=1)

    heading("Records that share Alice's value, on average")
    for key, value in ALICE.items():
        # Names are not released, so they are counted among the inputs.
        table = None if key != "name" else "{'name': names}" if with_alice else "{'name': other_names}"
        means = [pv.uniqueness(source, {key: value}, of=table).expected for source in (program, trace)]
        show(key, with_alice + OTHERS * SHARED[key], *means)

    heading("Chance that exactly one record matches")
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
    for keys, ax in zip(QUASI_IDENTIFIERS, axes):
        match = {key: ALICE[key] for key in keys}
        exact, sampled = pv.uniqueness(program, match), pv.uniqueness(trace, match)
        share = SHARED[keys[0]] * (SHARED[keys[1]] if len(keys) > 1 else 1)
        show(" and ".join(keys), stats.binom.pmf(1 - with_alice, OTHERS, share), exact.unique, sampled.unique)
        exact.plot(ax)
        seen = sampled.distribution[sampled.distribution > 1e-3 * sampled.distribution.max()]
        ax.plot(seen.index, seen.to_numpy(), "k.", label="Sampled (bars are exact)")
    ax.legend(frameon=False)
    figure.savefig(picture, dpi=110)
    plt.close(figure)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    print("The attacker knows that Alice is in the data.")
    study(True, figures / "governor.png")
    print("\nThe attacker does not know that she is, so any match may be someone else.")
    study(False, figures / "governor_unsure.png")


if __name__ == "__main__":
    main(Path("figures"))
