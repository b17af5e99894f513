"""An audit in words, for an output checker."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from .attribution import longest_searchable
from .auditing import Audit
from .variables import describe_cell

_LISTED = 20

_VERDICTS = {
    True: "SAFE: the tables allow no attribution, and pin down no suppressed cell.",
    False: "NOT SAFE: an intruder learns something for certain.",
    None: "UNDECIDED: no disclosure is proven, but some bounds were not settled within the limits.",
}


def summary(audit: Audit, small: int) -> str:
    """The verdict, then what it rests on. Long lists are cut short."""
    lower, upper, sharp = audit.lower.values, audit.upper.values, audit.sharp.values
    sizes = " x ".join(f"{name} ({size})" for name, size in audit.lower.sizes.items()) or "one total"
    lines = [
        _VERDICTS[audit.safe],
        "",
        f"Full table: {sizes}",
        f"Cells: {sharp.size:,}, of which {sharp.sum():,} have sharp bounds, "
        f"{np.sum(lower == upper):,} are known exactly and {np.sum(upper == 0):,} are known to be empty.",
    ]
    if doubtful := int(audit.may_be_empty.sum()):
        lines.append(f"More time might prove {doubtful:,} more cells empty.")
    longest = longest_searchable(sharp.shape)
    statements, pinned, hidden = audit.attributions(longest), audit.pinned(small), audit.suppressed()
    hidden = hidden[hidden["lower"] < hidden["upper"]]
    hidden = hidden.iloc[np.argsort((hidden["upper"] - hidden["lower"]).to_numpy(), kind="stable")]
    ranges = (
        f"{describe_cell(cell)}: {low} " + ("or more" if high == np.inf else f"to {high:.0f}")
        for cell, low, high in zip(hidden["cell"], hidden["lower"], hidden["upper"])
    )
    lines += _section("Attributions", statements["sentence"], len(statements))
    if longest < sharp.ndim:
        lines += [
            "",
            f"Attributions of more than {longest} variables count in the verdict, but are not listed.",
        ]
    lines += _section("Cells pinned down", pinned["sentence"], len(pinned))
    lines += _section("Suppressed cells that keep a range, narrowest first", ranges, len(hidden))
    notes = list(audit.notes)
    lines += _section("Assumptions", notes, len(notes))
    return "\n".join(lines)


def _section(heading: str, entries: Iterable[str], count: int) -> list[str]:
    if not count:
        return []
    rest = [f"  ... and {count - _LISTED:,} more; --json lists them all."] if count > _LISTED else []
    return ["", f"{heading} ({count:,}):", *(f"  {entry}" for entry in islice(entries, _LISTED)), *rest]
