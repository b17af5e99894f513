"""An office's rules for what counts as a disclosure."""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from time import monotonic
from typing import Any

import numpy as np

from ..errors import SpecificationError
from .intervals import MAX_TOTAL


@dataclass(frozen=True)
class Rules:
    """The bounds of a suppressed cell must differ by ``width``, and by ``share`` of the upper one."""

    threshold: int = 2
    width: int = 1
    share: Fraction = Fraction(0)
    zeros: str = "disclose"
    sensitive: tuple[Hashable, ...] = ()

    def is_small(self, counts: Any) -> Any:
        """Whether it would be a disclosure to know these counts."""
        return (counts >= 1) & (counts < self.threshold)

    def is_wide(self, lower: Any, upper: Any) -> Any:
        """Whether bounds leave a suppressed cell enough room. The true count may be the upper one."""
        kept, whole = self.share.denominator - self.share.numerator, self.share.denominator
        return (upper - lower >= self.width) & (lower * float(whole) <= upper * float(kept))

    @property
    def ignores_zeros(self) -> bool:
        return self.zeros == "allow" and not self.sensitive

    @property
    def protection(self) -> str:
        """As the user would write it."""
        return f"{float(self.share) * 100:g}%" if self.share else str(self.width)

    def __str__(self) -> str:
        zeros = "zeros are allowed" if self.zeros == "allow" else "zeros are disclosures"
        sensitive = f"; sensitive: {', '.join(map(str, self.sensitive))}" if self.sensitive else ""
        return f"threshold {self.threshold}; protection {self.protection}; {zeros}{sensitive}"


def deadline_after(time_limit: object) -> float:
    """The time on the monotonic clock at which to stop."""
    if time_limit is None:
        return np.inf
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise SpecificationError(
            f"time_limit is {time_limit!r}. Give a number of seconds, or None for no limit."
        )
    return monotonic() + float(time_limit)


def make_rules(
    threshold: object,
    protection: object,
    zeros: str = "allow",
    sensitive: Hashable | Collection[Hashable] | None = None,
) -> Rules:
    """Check the arguments of `audit` and `protect`."""
    if not _is_positive(threshold) or int(str(threshold)) > MAX_TOTAL:
        raise SpecificationError(
            f"threshold is {threshold!r}. Give the least count that may be known, such as 5; 1 allows all."
        )
    width, share = 1, Fraction(0)
    if _is_positive(protection):
        width = int(str(protection))
    elif (percent := re.fullmatch(r" *([0-9]{1,2}(\.[0-9]{1,2})?) *% *", str(protection))) is not None:
        share = Fraction(percent[1]) / 100
    else:
        raise SpecificationError(
            f"protection is {protection!r}. Give the least width of a suppressed cell's bounds: a whole "
            'number from 1, or a share below 100% such as "30%".'
        )
    if zeros not in ("disclose", "allow"):
        raise SpecificationError(f'zeros is "disclose" or "allow", not {zeros!r}.')
    if isinstance(sensitive, Collection) and not isinstance(sensitive, str):
        names = tuple(sensitive)
    else:
        names = () if sensitive is None else (sensitive,)
    return Rules(int(str(threshold)), width, share, zeros, names)


def _is_positive(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool | np.bool_) and int(number) >= 1
