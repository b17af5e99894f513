"""Two margins prove nothing about a department, yet make a good bet.

The counts are from Duncan Smith's talk "Aspects of Bayesian Inference and Statistical Disclosure Control
in Python". An audit finds the margins safe, as no cell is forced to 0. But an attacker to whom profession
and department are independent finds every placing of the 5 accountants among the 29 staff equally likely.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy import stats

import privana as pv

PROFESSIONS = {"Lawyer": 24, "Accountant": 5}
DEPARTMENTS = {"A": 20, "B": 7, "C": 2}
ACCOUNTANTS_IN_C = "((professions == 'Accountant') & (departments == 'C')).sum()"


def margins(professions, departments):
    return (
        [(professions == name).sum() for name in PROFESSIONS],
        [(departments == name).sum() for name in DEPARTMENTS],
    )


def main(figures: Path) -> None:
    published = {"profession": PROFESSIONS, "department": DEPARTMENTS}
    audit = pv.tables.audit(
        [xr.DataArray(list(counts.values()), {name: list(counts)}) for name, counts in published.items()]
    )
    print("What can be proved:", audit)
    assert audit.safe is True

    staff = [
        pv.Categorical("professions", [1 / 2] * 2, list(PROFESSIONS), num_elements=29),
        pv.Categorical("departments", [1 / 3] * 3, list(DEPARTMENTS), num_elements=29),
    ]
    seen = pv.Program(dataset=staff, function=margins).given(
        output=(list(PROFESSIONS.values()), list(DEPARTMENTS.values()))
    )
    truth = math.comb(24, 2) / math.comb(29, 2)
    chance = pv.probability(seen, f"{ACCOUNTANTS_IN_C} == 0", random_seed=1)
    print(f"The chance that department C has no accountant: {chance!r}\nBy counting: 276/406 = {truth:.6f}")
    assert truth == 276 / 406 and abs(chance.value - truth) <= 4 * chance.stderr + 1e-9

    belief = pv.belief(seen, ACCOUNTANTS_IN_C, random_seed=1)
    law = stats.hypergeom.pmf(belief.posterior.index, 29, 5, 2)
    assert np.allclose(belief.posterior, law, atol=1e-9 if belief.exact else 0.04)

    figures.mkdir(parents=True, exist_ok=True)
    ax = belief.plot()
    ax.set(xlabel="Accountants in department C", xlim=(-0.6, 12.6))
    ax.figure.savefig(figures / "two_margins.png", dpi=110)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
