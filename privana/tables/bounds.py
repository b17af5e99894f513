"""What both solvers return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ..constraints.system import Integers, Mask


@dataclass(frozen=True)
class Bounds:
    """Valid bounds, and where both are proven to be attained. ``upper`` is whole unless some is infinite."""

    lower: Integers
    upper: NDArray[Any]
    sharp: Mask


@dataclass(frozen=True)
class Solution:
    """Bounds on the cells of the full table, and on the suppressed cells of margins, by their title.

    ``may_be_empty`` marks the cells that are neither proven empty nor seen occupied in a table that fits.
    ``witness(cell, is_upper, deadline)`` is a table that attains a sharp bound; ``None`` if time runs out.
    """

    method: str
    cells: Bounds
    may_be_empty: Mask
    suppressed: dict[str, Bounds]
    witness: Callable[[tuple[int, ...], bool, float], Integers | None]
