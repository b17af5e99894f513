"""The time and the memory that one question may use. Every loop in the engines and estimators obeys it."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from privana.errors import Declined, TooLarge

BATCH_VALUES = 1 << 22
BATCH_SECONDS = 2.0
GRACE = 0.2
"""The share of the time limit that may be added for what makes the work so far usable, such as a check."""
_TRIFLE = 0.1
"""Priced work of fewer seconds is done however late it is."""


def _half_of_the_memory() -> float:
    return (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 16e9) / 2


@dataclass
class Budget:
    """Time is counted in two ways.

    Work that can stop anywhere, as sampling can, watches the clock. Work that is worthless unless finished
    is priced from its sizes before it is done, so that it is declined early and on every run alike.
    """

    seconds: float = math.inf
    """The time limit."""
    cores: int = 1
    progress: Callable[[float], None] = lambda share: None
    """Told the share of the work that is done, from 0 to 1."""
    memory: float = field(default_factory=_half_of_the_memory)
    """In bytes."""
    started: float = field(default_factory=time.monotonic)
    allowed: float = math.inf
    """The priced seconds that may be charged."""
    spent: float = 0.0

    @property
    def left(self) -> float:
        """The seconds until the time limit."""
        return self.started + self.seconds - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.left < 0

    def with_grace(self) -> Budget:
        """The same with a later deadline, which work that follows the main loop shares."""
        return replace(self, started=self.started + GRACE * min(self.seconds, 1e9))

    def allowing(self, seconds: float) -> Budget:
        """A fresh account of so many priced seconds, under the same clock."""
        return replace(self, allowed=seconds, spent=0.0)

    def foresee(self, seconds: float, what: str) -> None:
        """Decline now if work that is still to come will not fit."""
        total = self.spent + seconds
        if total > self.allowed:
            raise Declined(f"{what} would take more than the {self.allowed:.3g} s allowed for it")
        if total > _TRIFLE and self.expired:
            raise Declined(f"the time limit passed before {what}")

    def charge(self, seconds: float, what: str) -> None:
        self.foresee(seconds, what)
        self.spent += seconds

    def reserve(self, size: float, what: str, advice: str) -> None:
        """Refuse, before they are taken, more bytes than there are."""
        if size > self.memory:
            raise TooLarge(
                f"{what} would take {size / 1e9:,.1f} GB, and the limit is {self.memory / 1e9:.1f} GB, "
                f"half of this machine's memory. {advice}"
            )

    def batch(self, width: float, seconds: float) -> int:
        """The most draws to make between two looks at the clock, if each has this size and cost."""
        time_for = min(BATCH_SECONDS, GRACE / 2 * self.seconds)
        return max(int(min(BATCH_VALUES / max(width, 1), time_for / seconds)), 1)
