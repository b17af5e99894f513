"""The budget of one request, and what is known of the accuracy of one attempt at it.

Work is priced from sizes before it is done, never read from the clock, so a request is always answered or
always declined.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from privana.engines.request import Declined

TERM_SECONDS = 1.2e-5
"""To make one scalar term."""
RECORD_SECONDS = 1.2e-4
"""The least that a record costs from start to finish, if it is taken by itself."""
STEP_SECONDS = 3e-5
"""The overhead of one operation on a table."""
ENTRY_SECONDS = 8e-9
"""To make, group and sum one entry of a table."""
MOST_ENTRIES = 80_000_000
"""In one table, or in the lineage of all. It keeps the peak memory near 1 GB."""
_SCRATCH_COLUMNS = 6


class Meter:
    """Counts the estimated seconds of work, and declines before they pass the budget."""

    def __init__(self, budget: float):
        self.budget = self.left = budget

    def foresee(self, seconds: float, what: str) -> None:
        """Decline now if work that is still to come will not fit."""
        if seconds > self.left:
            raise Declined(f"{what} would take more than the {self.budget:.3g} s allowed for exact inference")

    def charge(self, seconds: float, what: str) -> None:
        self.foresee(seconds, what)
        self.left -= seconds

    def table(self, rows: float, columns: int, repeats: int = 1) -> None:
        """Pay for a table that is about to be made. In all, ``repeats`` as large are expected."""
        self.left -= self.foresee_table(rows, columns, repeats)

    def foresee_table(self, rows: float, columns: int, repeats: int = 1) -> float:
        entries = rows * (columns + _SCRATCH_COLUMNS)
        if not entries <= MOST_ENTRIES:
            raise Declined(f"it needs a table of {rows:.3g} joint outcomes, which is too large")
        seconds = STEP_SECONDS + entries * ENTRY_SECONDS
        if seconds * repeats > self.left:
            self.foresee(seconds * repeats, f"listing {rows:,.0f} joint outcomes at a time")
        return seconds


@dataclass
class Attempt:
    """One pass over a problem, with long tails cut at one depth."""

    meter: Meter
    depth: float
    """Outcomes lighter than ``exp(-depth)`` of the heaviest may be left out."""
    short: int
    """A finite table with no more rows than this is never cut."""
    traced: bool
    """Whether to keep the lineage of rows, for marginals and draws."""
    records: int
    """The number of draws in the problem, like records included."""
    truncated: bool = False
    log_peak: float = 0.0
    """The logarithm of the greatest density that an observation could multiply a lost row by, or 0."""
    stored: float = 0

    def table(self, rows: float, columns: int, repeats: int = 1) -> None:
        self.meter.table(rows, columns, repeats)
        if self.traced:
            self.stored += 5 * rows
            if self.stored > MOST_ENTRIES:
                raise Declined("the tables that it must keep to trace outcomes back to records are too large")

    def lose(self, log_mass: float) -> float:
        """Note that this much may have been left out, and hand the amount back."""
        self.truncated |= log_mass > -math.inf
        return log_mass


class NothingLeft(Exception):
    """No outcome of this attempt fits the conditions."""
