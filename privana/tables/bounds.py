"""What both solvers return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..constraints.system import Integers, Mask


@dataclass(frozen=True)
class Bounds:
    """Valid bounds, and the extremes seen in tables that fit. The tops are whole unless some is infinite."""

    lower: Integers
    upper: NDArray[Any]
    least: Integers
    most: NDArray[Any]

    @cached_property
    def sharp(self) -> Mask:
        """Where both bounds are attained."""
        return np.asarray((self.least == self.lower) & (self.most == self.upper))

    def at(self, where: Mask | Integers) -> "Bounds":
        return Bounds(self.lower[where], self.upper[where], self.least[where], self.most[where])


@dataclass(frozen=True)
class Solution:
    """Bounds on the cells of the full table, and on the suppressed cells of margins, by their title.

    Unless ``fits``, no table has been found to fit, and nothing has been seen. ``witness(cell, is_upper,
    deadline)`` is a table that attains a sharp bound, or any table if no cell is given; ``None`` if time
    runs out.
    """

    method: str
    cells: Bounds
    suppressed: dict[str, Bounds]
    fits: bool
    witness: Callable[[tuple[int, ...] | None, bool, float], Integers | None]

    @cached_property
    def may_be_empty(self) -> Mask:
        """The cells that are neither proven empty nor seen occupied."""
        return np.asarray((self.cells.most <= 0) & (self.cells.lower == 0) & (self.cells.upper > 0))
