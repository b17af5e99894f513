"""Tables that are safe alone can give everything away together, and how to mend one that is not safe.

The counts are from Duncan Smith's talk "Aspects of Bayesian Inference and Statistical Disclosure Control
in Python".
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from privana import tables


def professions(figures: Path) -> None:
    staff = xr.DataArray(
        [[18, 4, 2], [2, 3, 0]], {"profession": ["Lawyer", "Accountant"], "department": ["A", "B", "C"]}
    )
    whole = tables.audit([staff])
    print("Publishing the whole table:", whole, *whole.attributions()["sentence"], sep="\n  ")
    assert whole.safe is False
    assert "No one has profession = Accountant and department = C." in set(whole.attributions()["sentence"])
    assert "Everyone with department = C has profession = Lawyer." in set(whole.attributions()["sentence"])

    margins = tables.audit([staff.sum("department"), staff.sum("profession")])
    print("Publishing its two margins:", margins, margins.to_frame(), sep="\n")
    assert margins.safe is True
    # Every way of placing the five accountants, which settles the lawyers too.
    placings = np.array([(a, b, 5 - a - b) for a in range(6) for b in range(6) if 0 <= 5 - a - b <= 2])
    fitting = np.stack([[20, 7, 2] - placings, placings], axis=1)
    assert (margins.lower.values == fitting.min(axis=0)).all()
    assert margins.upper.values.tolist() == fitting.max(axis=0).tolist() == [[20, 7, 2], [5, 5, 2]]

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
    whole.plot(axes[0]).set_title("The whole table", pad=28)
    margins.plot(axes[1]).set_title("Its two margins", pad=28)
    figure.savefig(figures / "published_professions.png", dpi=120)
    plt.close(figure)


def linked_margins(figures: Path) -> None:
    secret = xr.DataArray(
        [[[0, 3], [1, 1]], [[8, 1], [2, 0]]], {"Var1": ["A", "B"], "Var2": ["C", "D"], "Var3": ["E", "F"]}
    )
    margins = [secret.sum(name) for name in ("Var3", "Var2", "Var1")]
    # The margins print counts of 1, which are allowed here: the point is what they add up to.
    two, three = tables.audit(margins[:2], threshold=1), tables.audit(margins, threshold=1)
    print("\nTwo 2x2 margins of a 2x2x2 table:", two)
    print("All three:", three, *three.attributions()["sentence"], sep="\n  ")
    assert all(tables.audit([margin], threshold=1).safe for margin in margins)
    assert two.safe is True and three.safe is False
    assert (three.lower == secret).all() and (three.upper == secret).all()
    print("The intruder recovers the whole table:", three.lower.values.tolist())

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    two.plot(axes[0]).set_title("Two margins", pad=28)
    three.plot(axes[1]).set_title("All three margins", pad=28)
    figure.savefig(figures / "published_linked_margins.png", dpi=120)
    plt.close(figure)


def protection() -> None:
    """Hiding the small counts is not enough. The counts of this part are made up."""
    cases = xr.DataArray(
        [[31, 2, 17], [12, 26, 9], [44, 19, 23]],
        {"ward": ["East", "Mid", "West"], "cause": ["flu", "TB", "fall"]},
    )
    rules = {"threshold": 5, "protection": 3}
    naive = tables.audit({"cases": cases.where(cases >= 5), "wards": cases.sum("cause")}, **rules)
    print("\nHiding only the count below 5:", naive)
    print(naive.explain({"ward": "East", "cause": "TB"}))
    assert naive.safe is False and naive.suppressed()["upper"].tolist() == [50 - 31 - 17]

    safe = tables.protect(cases, **rules)
    print(safe, safe.tables[0].to_pandas(), sep="\n")
    # A hidden cell needs a second in its row and in its column, so a rectangle is the least.
    assert len(safe.secondary) == 3 and tables.audit(safe.tables, **rules).safe is True


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    professions(figures)
    linked_margins(figures)
    protection()


if __name__ == "__main__":
    main(Path("figures"))
