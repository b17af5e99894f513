"""What a printed cell says about the true count, given rounding and suppression."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from ..constraints.system import Floats, Mask
from ..errors import SpecificationError, TooLarge
from .marks import is_total
from .variables import RANGE, UNLISTED, describe_cell

# With the limit on cells, this keeps every sum of bounds within 64 bits.
MAX_TOTAL = 10**11

ROUNDING_RULES = ("nearest", "half-up", "half-even", "random")


def per_table(setting: Any, tables: int, name: str, depth: int) -> list[Any]:
    """One setting for each table. A single one is a number (``depth`` 0) or a pair of numbers (1)."""
    is_list = isinstance(setting, list | tuple | np.ndarray)
    if not is_list or (depth and len(setting) and isinstance(setting[0], Real)):
        return [setting] * tables
    if len(setting) != tables:
        raise SpecificationError(
            f"{name} has {len(setting)} entries for {tables} tables. Give one, or one each."
        )
    return list(setting)


def intervals(
    title: str, table: xr.DataArray, base: Any, rule: str, suppressed_range: Any
) -> tuple[Floats, Floats, Mask]:
    """The least and the greatest true count of each cell, and which cells are suppressed."""
    counts = _counts(title, table)
    unlisted = _coordinate(table, UNLISTED, False)
    suppressed = np.isnan(counts) & ~np.asarray(unlisted)
    below, above = _rounding_error(title, table, counts, base, rule)
    least, most = _range(title, table, suppressed_range)
    low = np.where(suppressed, least, np.fmax(counts - below, 0))
    high = np.where(suppressed, most, np.fmin(counts + above, np.inf))
    _refuse(title, table, low > high, "is suppressed with ranges that exclude each other. Correct them")
    if max(low.sum(), high[high < np.inf].max(initial=0)) > MAX_TOTAL:
        raise TooLarge(
            f"{title} counts more than {MAX_TOTAL:,} in all, which is the limit. Give head counts."
        )
    return low, high, np.asarray(suppressed)


def _counts(title: str, table: xr.DataArray) -> Floats:
    try:
        if table.dtype.kind not in "iufO":
            raise TypeError(f"its type is {table.dtype}")
        counts = np.asarray(table.values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise SpecificationError(f"{title} must hold counts, with NaN where suppressed: {error}.") from error
    is_bad = (counts < 0) | (np.floor(counts) < counts) | (counts == np.inf)
    _refuse(title, table, is_bad, "is {}. A count is a whole number, zero or more")
    for name in table.dims:
        for label in table.get_index(name).tolist():
            if isinstance(label, str) and is_total(label):
                raise SpecificationError(
                    f"{title} has the label {name} = {label}, which would count as a category. Give totals "
                    "as tables of their own, as read_tables does, or rename the label."
                )
    return counts


def _rounding_error(title: str, table: xr.DataArray, counts: Floats, base: Any, rule: str) -> tuple[Any, Any]:
    """How far below and above the printed count the true one may be."""
    if rule not in ROUNDING_RULES:
        raise SpecificationError(f"rounding_rule is {rule!r}. Choose from {', '.join(ROUNDING_RULES)}.")
    if base is None:
        return 0, 0
    if not isinstance(base, Integral) or isinstance(base, bool) or base < 1:
        raise SpecificationError(f"rounding is {base!r}. Give the base, a whole number such as 5.")
    base = int(base)
    problem = (
        f"is {{}}, which is no multiple of {base}. If only some tables are rounded, give a base for each"
    )
    _refuse(title, table, counts % base > 0, problem)
    with_tie, without_tie = base // 2, (base - 1) // 2
    if rule == "half-even":
        error = np.where(counts // base % 2 == 0, with_tie, without_tie)
        return error, error
    errors = {"nearest": (with_tie,) * 2, "half-up": (with_tie, without_tie), "random": (base - 1,) * 2}
    return errors[rule]


def _range(title: str, table: xr.DataArray, stated: Any) -> tuple[Any, Any]:
    """The range of suppressed cells: the one stated for the table, narrowed by any that the cells carry."""
    try:
        least, most = (0, None) if stated is None else stated
        least, most = float(least), np.inf if most is None else float(most)
        if not (0 <= least <= most and least.is_integer() and np.floor(most) == most):
            raise ValueError(stated)
    except (TypeError, ValueError) as error:
        raise SpecificationError(
            f"suppressed_range is {stated!r} for {title}. Give two whole numbers in order, such as (1, 4)."
        ) from error
    own = [_coordinate(table, name, np.nan) for name in RANGE]
    return np.ceil(np.fmax(least, own[0])), np.floor(np.fmin(most, own[1]))


def _coordinate(table: xr.DataArray, name: str, default: object) -> Any:
    return table[name].variable.set_dims(table.sizes).values if name in table.coords else default


def _refuse(title: str, table: xr.DataArray, where: Any, problem: str) -> None:
    if where.any():
        at = tuple(np.argwhere(where)[0])
        cell = {name: table.get_index(name)[position] for name, position in zip(table.dims, at)}
        raise SpecificationError(f"In {title}, {describe_cell(cell)} {problem.format(table.values[at])}.")
