"""The audit of a mechanism's differential privacy."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from privana.attacks.dp.witness import Witness
from privana.errors import SpecificationError
from privana.estimate import Estimate
from privana.values.equality import is_number

_SAME = 1e-9
"""Two ends that are this close are one number."""


def checked_number(name: str, value: Any, limit: float) -> float:
    if isinstance(value, bool) or not is_number(value) or not 0 <= value < limit:
        raise SpecificationError(f"{name} must be a number in [0, {limit:g}); got {reprlib.repr(value)}.")
    return float(value)


def between(low: float, high: float, trivial: float, method: str) -> Estimate:
    """The estimate whose lower end is witnessed, and whose upper end is proven or trivial."""
    if low == high or math.isclose(low, high, rel_tol=_SAME, abs_tol=1e-15):
        return Estimate.exactly(high, method)
    low = min(low, high)
    return Estimate(low, 0.0, (low, high), False, method, "lower" if high >= trivial else None)


@dataclass(frozen=True)
class DPAudit:
    """What ``audit_dp`` found."""

    epsilon: Estimate
    """At the delta that was asked for. The lower end is witnessed, and the upper one proven or infinite."""
    witness: Witness = field(repr=False)
    neighbours: str
    at_delta: float
    _delta: Callable[[float], Estimate] = field(repr=False)

    @property
    def pair(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Two neighbouring inputs by name, as the function receives them."""
        return self.witness.pair

    @property
    def event(self) -> Callable[[Any], bool]:
        """Call it on a real output to get True or False. Its ``str`` says it in words."""
        return self.witness.event

    @property
    def chances(self) -> Sequence[Estimate]:
        """The event's probability under each input of the pair, the larger first."""
        return self.witness.chances

    def delta(self, epsilon: float) -> Estimate:
        """The least delta that holds at this epsilon."""
        return self._delta(checked_number("epsilon", epsilon, math.inf))
