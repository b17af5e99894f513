"""The one loop that samples until an answer is precise."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from privana.errors import InferenceError
from privana.graph.cost import Cost
from privana.inference.source import Source

T = TypeVar("T")

CHEAP_SECONDS, CHEAP_BOX_SECONDS = 1.0, 6.0
"""The work in traced steps, and in black boxes, that may go into more precision than is required."""
STEADY_DRAWS = 1000
"""With this many independent draws, the width of an interval varies little from run to run."""
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 8.0


@dataclass(frozen=True)
class Look(Generic[T]):
    """An answer from the draws so far."""

    answer: T
    draws: float
    required: float
    """Its half-width, as a multiple of the one that is required."""
    wished: float = 0.0
    """The same, for the half-width that is worth having while draws are cheap."""
    independent: bool = False
    """Whether the draws are."""
    final: bool = False
    """Whether it is plain that more draws would not help."""


def until_precise(
    source: Source,
    look: Callable[[float], Look[T]],
    first: float,
    cost: Cost,
    most: float = math.inf,
    power: float = 2,
) -> T:
    """Look at more and more draws until the answer is precise, or the draws or the time run out.

    ``look`` is told how many draws to have in all. Halving the width takes ``2**power`` times the draws.

    To stop as soon as an interval looks narrow would favour those that are narrow by chance. So the look
    before must have foretold that this many draws would do. Only a steady first look is exempt.
    """
    patience = min(CHEAP_BOX_SECONDS, source.budget.seconds / 4)
    cheap, cheap_until = (
        min(CHEAP_SECONDS / cost.traced, patience / cost.seconds),
        time.monotonic() + patience,
    )
    seen = look(min(first, most))
    foretold = 0.0 if seen.independent and seen.draws >= STEADY_DRAWS else math.inf
    while True:
        required, wished = seen.draws * np.fmin([seen.required, seen.wished], 1e9) ** power
        needed = max(required, min(wished, cheap) if time.monotonic() < cheap_until else 0)
        size = min(max(1.15 * needed, _LEAST_GROWTH * seen.draws), _MOST_GROWTH * seen.draws, most)
        if max(needed, foretold) <= seen.draws or seen.final or source.exhausted or size < 1.1 * seen.draws:
            return seen.answer
        try:
            seen, foretold = look(size), needed
        except InferenceError:
            if not source.exhausted:
                raise
            return seen.answer  # the time ran out inside a sampler
