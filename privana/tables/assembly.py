"""A `Release` from the tables that a user gives: checked, aligned, and tied by their hierarchies."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..constraints.system import Floats, Mask
from ..errors import ImpossibleObservation, SpecificationError
from .formats.record import READING
from .hierarchy import (
    Hierarchies,
    Level,
    complete,
    hierarchies_in,
    impossible,
    joined,
    levels_of,
    nested_levels,
    read_hierarchies,
    rows_in_use,
    unlisted_labels,
    unprinted_levels,
)
from .intervals import intervals, per_table
from .marks import plain
from .release import Cell, Margin, Release, block_of, check_size, summed
from .variables import IMPOSSIBLE, Variables, align, describe_cell, missing_rows, tell_same_variable

# Past this many cells, the full table does not cross towns with their regions.
MAX_CROSSED = 1_000_000

Table = xr.DataArray | int


def make_release(
    tables: Table | Iterable[Table] | Mapping[str, Table],
    rounding: object,
    rounding_rule: str,
    suppressed_range: object,
    structural_zeros: Sequence[Cell] | xr.DataArray,
    hierarchy: Hierarchies = None,
    sensitive: Iterable[Hashable] = (),
) -> Release:
    """Check and align what `audit` was given. Tables that disagree in pairs are refused here."""
    titled = _titled(tables)
    bases = dict(zip(titled, per_table(rounding, len(titled), "rounding", depth=0)))
    ranges = dict(zip(titled, per_table(suppressed_range, len(titled), "suppressed_range", depth=1)))
    aligned, variables, notes = align(titled)
    frames = joined([*read_hierarchies(hierarchy), *hierarchies_in(aligned.values(), variables)], variables)
    frames = [rows_in_use(frame, variables) for frame in frames]
    hierarchies = [complete(levels_of(frame, variables)) for frame in frames]
    if extra := {k: v for levels in hierarchies for k, v in unlisted_labels(levels, variables).items()}:
        aligned, variables, notes = align(titled | extra)
    levels: dict[int, Level] = {}
    is_large, crossed = math.prod(map(len, variables.values())) > MAX_CROSSED, []
    for frame in hierarchies:
        may_fold = is_large and set(map(plain, sensitive)).isdisjoint(map(plain, frame.columns))
        levels |= (nested := nested_levels(frame, variables) if may_fold else {})
        crossed += [] if nested else [frame]
    check_size([1 if axis in levels else len(labels) for axis, labels in enumerate(variables.values())])
    printed = dict(variables)
    for name, labels, level in (found for frame in frames for found in unprinted_levels(frame, printed)):
        if folded := levels.get(level.finer):
            level = replace(level, finer=folded.finer, groups=level.groups[folded.groups])
        levels[len(variables)] = level
        variables[f"{name} {len(variables)}" if name in variables else name] = labels
    margins = [
        make_margin(variables, title, aligned[title], bases[title], rounding_rule, ranges[title])
        for title in titled
    ]
    from_files = all(missing_rows(table) for table in titled.values() if table.ndim)
    notes += _namesakes(printed, margins, from_files)
    release = Release(variables, (), np.zeros([1] * len(variables), bool), tuple(notes), levels=levels)
    zeros = [structural_zeros, *(impossible(frame, variables) for frame in crossed)]
    zeros += [table[IMPOSSIBLE] for table in aligned.values() if IMPOSSIBLE in table.coords]
    structural = reduce(np.logical_or, (release.spread(_structural(variables, own)) for own in zeros))
    release = replace(release, structural=np.asarray(structural)).with_margins(margins)
    _check_pairs(release)
    return release


def make_margin(
    variables: Variables, title: str, table: xr.DataArray, base: object, rule: str, suppressed_range: object
) -> Margin:
    """What one aligned table says."""
    low, high, suppressed = intervals(title, table, base, rule, suppressed_range)
    axes = frozenset(list(variables).index(name) for name in table.dims)
    most = 0.0 if missing_rows(table) == "zero" else np.inf
    low, high = _placed(variables, table, low, 0.0), _placed(variables, table, high, most)
    suppressed = _placed(variables, table, suppressed, False)
    return Margin(title, axes, low, high, suppressed, table.attrs.get(READING))


def _namesakes(variables: Variables, margins: list[Margin], refuse: bool) -> Iterator[str]:
    """Notes on variables with the same labels. "Sex" and "Gender" taken as two would hide disclosures."""

    def interval(axis: int, name: Hashable) -> tuple[Floats, Floats]:
        own, keep = [margin for margin in margins if axis in margin.axes], frozenset([axis])
        order = np.argsort([plain(label) for label in variables[name]])
        low = np.max([summed(margin.low, keep) for margin in own], axis=0)
        high = np.min([summed(margin.high, keep) for margin in own], axis=0)
        return low.ravel()[order], high.ravel()[order]

    for (i, first), (j, second) in combinations(enumerate(variables), 2):
        is_apart = not any({i, j} <= margin.axes for margin in margins)
        if is_apart and tell_same_variable(variables[first], variables[second]):
            (low, high), (other_low, other_high) = interval(i, first), interval(j, second)
            if (
                refuse
                and len(low) == len(other_low)
                and (low <= other_high).all()
                and (other_low <= high).all()
            ):
                raise SpecificationError(
                    f"{first!r} and {second!r} have the same labels, and their counts agree. If they are one "
                    "variable, give it one name. If not, give them different labels."
                )
            yield f"{first} and {second} have the same labels, but count as different variables."


def _titled(tables: Any) -> dict[str, xr.DataArray]:
    if isinstance(tables, xr.DataArray | str) or not isinstance(tables, Iterable) or hasattr(tables, "iloc"):
        tables = [tables]
    entries = tables.items() if isinstance(tables, Mapping) else ((None, table) for table in tables)
    titled = {}
    for number, (name, table) in enumerate(entries, 1):
        if isinstance(table, Real):
            table = xr.DataArray(table)
        if not isinstance(table, xr.DataArray):
            raise SpecificationError(
                f"Table {number} is a {type(table).__name__}. Give a list of xarray.DataArray; read_tables "
                "reads files, and a pandas Series has to_xarray()."
            )
        name = name or table.attrs.get("source") or (table.name if table.name != "count" else None)
        content = " by ".join(map(str, table.dims)) or "the total"
        title = f"{name or f'table {number}'} ({content})"
        titled[f"{title}, table {number}" if title in titled else title] = table
    if not titled:
        raise SpecificationError("There is nothing to audit. Give at least one table.")
    return titled


def _placed(variables: Variables, table: xr.DataArray, values: NDArray[Any], fill: object) -> NDArray[Any]:
    """``values``, which are laid out like ``table``, in the order of the full table's axes and labels."""
    names = [name for name in variables if name in table.dims]
    values = values.transpose(table.get_axis_num(names))
    if not all(table.get_index(name).equals(variables[name]) for name in names):
        whole = np.full([len(variables[name]) for name in names], fill)
        whole[np.ix_(*(variables[name].get_indexer(table.get_index(name)) for name in names))] = values
        values = whole
    return values.reshape([len(labels) if name in names else 1 for name, labels in variables.items()])


def _structural(variables: Variables, zeros: Sequence[Cell] | xr.DataArray) -> Mask:
    if isinstance(zeros, xr.DataArray) and zeros.dtype == bool:
        block_of(variables, {name: zeros.get_index(name).tolist() for name in zeros.dims})
        return _placed(variables, zeros, zeros.values, False)
    structural = np.zeros([1] * len(variables), bool)
    for cell in zeros if isinstance(zeros, list | tuple) else [zeros]:
        if not isinstance(cell, Mapping):
            raise SpecificationError(
                'structural_zeros is a list such as [{"sex": "m", "mother": "yes"}], or a boolean DataArray.'
            )
        structural = structural | block_of(variables, cell)
    return structural


def _check_pairs(release: Release) -> None:
    @cache
    def interval(number: int, axes: frozenset[int]) -> tuple[Floats, Floats]:
        margin = release.margins[number]
        return summed(margin.low, axes), summed(margin.high, axes)

    for (i, first), (j, second) in combinations(enumerate(release.margins), 2):
        shared = first.axes & second.axes
        (low, high), (other_low, other_high) = interval(i, shared), interval(j, shared)
        if (clash := (low > other_high) | (other_low > high)).any():
            at = np.argmax(clash)
            cell = release.cells(shared, np.arange(clash.size).reshape(clash.shape) == at)[0]
            raise ImpossibleObservation(
                f"The tables contradict each other on {describe_cell(cell)}: it is "
                f"{_span(low.flat[at], high.flat[at])} in {first.title}, but "
                f"{_span(other_low.flat[at], other_high.flat[at])} in {second.title}. "
                "Check that they count the same population, and state any rounding."
            )


def _span(low: float, high: float) -> str:
    if high == np.inf:
        return f"at least {low:.0f}"
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
