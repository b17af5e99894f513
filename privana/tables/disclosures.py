"""What breaks the rules, in sentences."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from .attribution import attributions, longest_searchable
from .release import Release
from .rules import Rules
from .variables import describe_cell
from .verdict import Verdict

Row = tuple[str, dict[Hashable, Any] | None, str]


def disclosures(release: Release, verdict: Verdict, rules: Rules) -> pd.DataFrame:
    """A row for each. A cell that breaks two rules, or stands in two tables, is listed once."""
    rows: list[Row] = [("file", None, leak) for leak in release.leaks]
    listed = set()
    for breach in verdict.breaches:
        ends = breach.bounds.lower.tolist(), breach.bounds.upper.tolist()
        for cell, low, high in zip(release.cells(breach.axes, breach.where), *ends):
            if (name := describe_cell(cell)) not in listed:
                listed.add(name)
                kind = "small" if breach.rule == "threshold" else "suppressed"
                count = f"exactly {low}" if low == high else f"from {low} to {high:.0f}"
                rows.append((breach.rule, cell, f"The {kind} count for {name} is {count}."))
    if verdict.has_attribution:
        rows += _attributions(release, rules, verdict)
    return pd.DataFrame(rows, columns=["rule", "cell", "sentence"])


def _attributions(release: Release, rules: Rules, verdict: Verdict) -> Iterator[Row]:
    empty, names = np.asarray(verdict.solution.cells.upper == 0), list(release.variables)
    axes = {release.axis(name) for name in rules.sensitive}
    if rules.zeros == "disclose":
        pairs = [frozenset([axis, other]) for axis in axes for other in release.tied]
        axes = axes.union(*(pair for pair in pairs if not release.possible(pair).all()))
    sensitive = {names[axis] for axis in axes}
    for _, condition, conclusion, sentence in attributions(
        release, empty, longest_searchable(empty.shape)
    ).values:
        subject = conclusion or (condition if rules.zeros == "disclose" else {})
        if not sensitive or sensitive & subject.keys():
            yield "zeros", condition | conclusion, sentence
