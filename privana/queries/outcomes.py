"""The distribution of a value with few outcomes, from an exact table or from draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.estimate import UNBOUNDED, Estimate, Tally, proportion_interval, shares
from privana.graph.node import Array, Node
from privana.joint import Draws, Table
from privana.queries.moments import table_probability
from privana.queries.source import Source, merged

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
            return table_probability(self.joint, rows)
        return Tally().add(rows, self.joint.groups, self.joint.method).proportion()

    def mean(self, numbers: Array, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
        if isinstance(self.joint, Table):
            return Estimate.exactly(numbers @ self.joint.probability, self.joint.method)
        return Tally().add(numbers, self.joint.groups, self.joint.method).mean(bounds)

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
    """Keep draws until they fill their memory, or ``shortfall`` of them all satisfies ``Source.refine``."""
    batches: list[Draws] = []
    judged, ratios = 0, (math.inf, math.inf)

    def absorb(batch: Draws) -> tuple[float, float]:
        nonlocal judged, ratios
        batches.append(batch)
        count = sum(len(batch.values[0]) for batch in batches)
        if count * sum(target.size for target in targets) > _MOST_VALUES:
            return 0.0, 0.0
        if count >= 1.25 * judged:  # judging after every batch would take quadratic time
            judged, ratios = count, shortfall(merged(batches))
        return ratios

    source.refine(targets, absorb)
    return merged(batches)


def series(outcomes: Outcomes, name: str) -> Any:
    """The probability of each value of one number."""
    import pandas as pd

    values, codes = np.unique(outcomes.values[0], return_inverse=True)
    return pd.Series(
        outcomes.frequencies(codes, len(values))[0], pd.Index(values, name=name), name="probability"
    )
