"""The distribution of a value with few outcomes, from an exact table or from draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.estimate import UNBOUNDED, Estimate, Tally, proportion_interval, shares
from privana.estimators.refinement import Look, until_precise
from privana.graph.node import Array, Node
from privana.inference.source import Source
from privana.joint import Draws, Table, merged
from privana.queries.moments import first_draws

_MOST_VALUES = 1 << 24


@dataclass(frozen=True)
class Outcomes:
    """Rows of values, weighted by a table or drawn. Each method takes one number for each row."""

    joint: Table | Draws

    @property
    def values(self) -> tuple[Array, ...]:
        return self.joint.values

    def chance(self, rows: Array) -> Estimate:
        if isinstance(self.joint, Table):
            return self.joint.chance(rows)
        return Tally().add(rows, self.joint.groups, self.joint.method).proportion()

    def mean(
        self, numbers: Array, bounds: tuple[float, float] | Callable[[Tally], Estimate] = UNBOUNDED
    ) -> Estimate:
        """``bounds`` are those of the numbers, or a way from their tally to their mean."""
        if isinstance(self.joint, Table):
            return Estimate.exactly(numbers @ self.joint.probability, self.joint.method)
        tally = Tally().add(numbers, self.joint.groups, self.joint.method)
        return bounds(tally) if callable(bounds) else tally.mean(bounds)

    def frequencies(self, codes: Array, length: int) -> tuple[Array, Array, Array]:
        """The probability of each code below ``length``, and the two ends of its interval."""
        if isinstance(self.joint, Table):
            mass = np.bincount(codes, self.joint.probability, length)
            return mass, mass, mass
        share, size = shares(codes, self.joint.groups, length)
        return share, *proportion_interval(share, size)


def collect(
    source: Source, targets: Sequence[Node], shortfall: Callable[[Draws], tuple[float, float]]
) -> Draws:
    """Keep draws until they fill their memory, or are precise by the ratios that ``shortfall`` gives."""
    batches: list[Draws] = []

    def look(size: float) -> Look[Draws]:
        batches[:] = [
            merged([*batches, *source.batches(targets, size - sum(batch.count for batch in batches))])
        ]
        return Look(
            batches[0], batches[0].count, *shortfall(batches[0]), independent=batches[0].groups is None
        )

    width = max(sum(target.size for target in targets), 1)
    cost, most = source.cost(targets), min(_MOST_VALUES, source.budget.fitting(64)) / width
    return until_precise(source, look, first_draws(cost), cost, max(most, 64))


def series(outcomes: Outcomes, name: str) -> Any:
    """The probability of each value of one number."""
    import pandas as pd

    values, codes = np.unique(outcomes.values[0], return_inverse=True)
    return pd.Series(
        outcomes.frequencies(codes, len(values))[0], pd.Index(values, name=name), name="probability"
    )
