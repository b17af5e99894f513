"""Classes of people, ranked by what a release costs them."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from privana.errors import InferenceError
from privana.estimate import Estimate, Z

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Ranking:
    table: pd.DataFrame
    """A row for each class, the attacker's largest gain first: its ``share`` of the population, the
    measure ``before`` and ``after``, the 95% interval from ``low`` to ``high``, and if it is ``exact``."""
    estimates: tuple[Estimate, ...]
    """``after``, for each row."""
    measure: str
    attacker: str
    falling: bool = False
    """Whether the attacker gains when the measure falls."""

    @staticmethod
    def of(
        index: Any,
        shares: Any,
        before: Any,
        after: Sequence[Estimate],
        falling: bool,
        measure: str,
        attacker: str,
    ) -> Ranking:
        if not len(after):
            raise InferenceError(
                "No class of person was found in the release. Check the keys and the priors."
            )
        columns = {"share": shares, "before": before, "after": [one.value for one in after]}
        columns |= {end: [one.interval[i] for one in after] for i, end in enumerate(("low", "high"))}
        table = pd.DataFrame(columns | {"exact": [one.exact for one in after]}, index)
        order = np.argsort(
            (table["after"] - table["before"]).to_numpy() * (1 if falling else -1), kind="stable"
        )
        return Ranking(table.iloc[order], tuple(after[i] for i in order), measure, attacker, falling)

    @property
    def worst(self) -> Estimate:
        return self.estimates[0]

    @property
    def gain(self) -> Estimate:
        """The most that the attacker gains on any class, from ``before`` to ``after``."""
        sign, count = -1 if self.falling else 1, len(self.estimates)
        before = self.table["before"].to_numpy()[:, None]
        # Only the class that truly gains most can miss above, but any may be lucky below.
        high = float((sign * (self.table[["low", "high"]].to_numpy() - before)).max())
        ends = sign * (np.array([one.among(2 * count) for one in self.estimates]) - before)
        value = min(float(sign * (self.worst.value - before[0, 0])), high)
        if all(one.exact for one in self.estimates):
            return Estimate.exactly(value, self.worst.method)
        low = min(float(ends.min(axis=1).max()), value)
        unbounded = any(one.bound == ("upper" if self.falling else "lower") for one in self.estimates)
        stderr = self.worst.stderr or (high - low) / 2 / Z
        return Estimate(value, stderr, (low, high), False, self.worst.method, "lower" if unbounded else None)

    def names(self) -> list[str]:
        """Each class in words."""
        index = self.table.index
        rows = index if isinstance(index, pd.MultiIndex) else [(label,) for label in index]
        return [
            ", ".join(
                f"{value}" if key is None else f"{key} = {value}" for key, value in zip(index.names, row)
            )
            for row in rows
        ]

    def plot(self, ax: Axes | None = None, most: int = 20) -> Axes:
        from privana.plots.ranking import plot_ranking

        return plot_ranking(self.table.head(most), self.names()[:most], self.measure, ax)

    def _headline(self) -> str:
        return (
            f"Most at risk of {len(self.table):,} class{'es' * (len(self.table) > 1)}: {self.names()[0]}. "
            f"{self.attacker[0].upper()}{self.attacker[1:]}, {self.measure} goes from "
            f"{self.table['before'].iloc[0]:.3g} to {self.worst}."
        )

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.table.head(_SHOWN).to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.table.head(_SHOWN).to_html(float_format="{:.4g}".format)
        return f"<p>{html.escape(self._headline())}</p>{table}"
