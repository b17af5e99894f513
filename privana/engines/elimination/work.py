"""The prices of exact work, and what is known of the accuracy of one attempt at a request."""

from __future__ import annotations

import math
from dataclasses import dataclass

from privana.budget import Budget
from privana.errors import Declined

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
_SCRATCH_COLUMNS, _ENTRY_BYTES = 6, 12


def foresee_table(budget: Budget, rows: float, columns: int, repeats: int = 1) -> float:
    """The price of a table that is about to be made. In all, ``repeats`` as large are expected."""
    entries = rows * (columns + _SCRATCH_COLUMNS)
    if not entries <= min(MOST_ENTRIES, budget.memory / _ENTRY_BYTES):
        raise Declined(f"it needs a table of {rows:.3g} joint outcomes, which is too large")
    seconds = STEP_SECONDS + entries * ENTRY_SECONDS
    budget.foresee(seconds * repeats, f"listing {rows:,.0f} joint outcomes at a time")
    return seconds


def charge_table(budget: Budget, rows: float, columns: int, repeats: int = 1) -> None:
    budget.spent += foresee_table(budget, rows, columns, repeats)


@dataclass
class Attempt:
    """One pass over a problem, with long tails cut at one depth."""

    budget: Budget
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
    method: str = "variable elimination"
    """It becomes "junction tree" if messages were passed."""

    def table(self, rows: float, columns: int, repeats: int = 1) -> None:
        charge_table(self.budget, rows, columns, repeats)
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
