"""The time and the memory that one question may use. Every loop in the engines and estimators obeys it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from privana.errors import Declined, TooLarge

BATCH_VALUES = 1 << 22
BATCH_SECONDS = 2.0
GRACE = 0.2
"""The share of the time limit that may be added for what makes the work so far usable, such as a check."""
_TRIFLE = 0.1
"""Priced work of fewer seconds is done however late it is."""
_PROCESS, _GROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_LIMIT_FILES = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))


@functools.cache
def _installed_memory() -> float:
    """The machine's memory or, if that is less, the limit of any control group that holds this process."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 16e9]
    with contextlib.suppress(OSError):
        for line in (_PROCESS / "cgroup").read_text().splitlines():
            group = PurePosixPath(line.split(":", 2)[2].lstrip("/"))
            for holder, (folder, name) in itertools.product((group, *group.parents), _LIMIT_FILES):
                with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
                    sizes.append(int((_GROUPS / folder / holder / name).read_text()))
    return float(min(sizes))


def _address_space_left() -> float:
    with contextlib.suppress(ImportError):
        import resource

        limit, used = resource.getrlimit(resource.RLIMIT_AS)[0], 0
        if limit != resource.RLIM_INFINITY:
            with contextlib.suppress(OSError):
                used = int((_PROCESS / "statm").read_text().split()[0]) * resource.getpagesize()
            return max(limit - used, 0)
    return math.inf


def _half_of_the_memory() -> float:
    return min(_installed_memory(), _address_space_left()) / 2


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

    def part(self, share: float) -> Budget:
        """The same with an earlier deadline, after this share of the time that is left."""
        return replace(self, started=self.started - (1 - share) * min(max(self.left, 0.0), 1e9))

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
                f"half of the memory that this process may use. {advice}"
            )

    def fitting(self, size: float) -> float:
        """How many things of so many bytes each there is room for."""
        return self.memory / size

    def calls(self, seconds: float, share: float = 1.0) -> float:
        """How many steps of this length fit in a share of the time that is left. One always does."""
        return max(share * self.left / seconds, 1.0) if seconds else math.inf

    def batch(self, width: float, seconds: float) -> int:
        """The most draws to make between two looks at the clock, if each has this size and cost."""
        time_for = min(BATCH_SECONDS, GRACE / 2 * self.seconds)
        return max(int(min(BATCH_VALUES / max(width, 1), time_for / seconds)), 1)
