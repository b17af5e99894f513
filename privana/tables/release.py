"""What was published, as an interval for each cell of some margins of one full table."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..constraints.system import Floats, Integers, Mask
from ..errors import ImpossibleObservation, SpecificationError, TooLarge
from .formats.record import READING, Reading
from .hierarchy import (
    Hierarchies,
    Level,
    complete,
    hierarchies_in,
    impossible,
    joined,
    levels_of,
    positions,
    read_hierarchies,
    rows_in_use,
    unlisted_labels,
    unprinted_levels,
)
from .intervals import intervals, per_table
from .marks import plain
from .variables import IMPOSSIBLE, Variables, align, describe_cell, missing_rows, tell_same_variable

MAX_CELLS = 50_000_000
MAX_VARIABLES = 32

Table = xr.DataArray | int
Cell = Mapping[Any, Any]


@dataclass(frozen=True)
class Margin:
    """One table. Its arrays have every axis of the full table, with length 1 where it sums over one."""

    title: str
    axes: frozenset[int]
    low: Floats
    high: Floats
    suppressed: Mask
    reading: Reading | None = None

    @cached_property
    def is_exact(self) -> bool:
        return np.array_equal(self.low, self.high)


@dataclass(frozen=True)
class Release:
    """Margins of one full table. ``structural`` marks the cells that cannot occur, and broadcasts to it.

    ``notes`` say what was assumed. ``doubts`` keep the verdict from being safe, and ``leaks`` are
    disclosures that need no arithmetic, such as a hidden count that the file still holds.
    """

    variables: Variables
    margins: tuple[Margin, ...]
    structural: Mask
    notes: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    unprinted: tuple[Level, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.variables.values()))

    def cells(self, axes: Iterable[int], where: Mask) -> list[dict[Hashable, Any]]:
        """The labels on ``axes`` of each marked cell."""
        found, names = np.argwhere(where), list(self.variables)
        labels = {names[a]: self.variables[names[a]][found[:, a]].tolist() for a in sorted(axes)}
        return [dict(zip(labels, row)) for row in zip(*labels.values())] if labels else [{}] * len(found)

    def axis(self, name: Hashable) -> int:
        """The place of a variable. Case and spacing count only where they tell variables apart."""
        if (axis := int(positions(pd.Index(list(self.variables), object), [name])[0])) < 0:
            raise SpecificationError(f"No table has the variable {name!r}. They have {list(self.variables)}.")
        return axis

    def possible(self, axes: frozenset[int]) -> Mask:
        """The cells of a margin that are not structural zeros."""
        shape = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
        return np.broadcast_to(summed(~self.structural, axes) > 0, shape)

    def finer_levels(self, axis: int) -> tuple[int, ...]:
        """The variables that are nested in this one, as towns are in regions."""
        return tuple(
            other
            for other, size in enumerate(self.structural.shape)
            if other != axis
            and min(size, self.shape[axis]) > 1
            and self.possible(frozenset([axis, other])).sum(axis).max() == 1
        )

    def with_level(self, level: Level) -> "Release":
        """The same release, with this level as its last variable."""
        check_size(shape := (*self.shape, len(level.labels)))
        apart = level.groups[:, None] != np.arange(shape[-1])
        apart = apart.reshape(
            [size if a in (level.axis, len(self.shape)) else 1 for a, size in enumerate(shape)]
        )
        margins = [
            replace(m, low=m.low[..., None], high=m.high[..., None], suppressed=m.suppressed[..., None])
            for m in self.margins
        ]
        return replace(
            self,
            variables=self.variables | {level.name: level.labels},
            margins=(*margins, _as_zeros("the hierarchy", apart)),
            structural=self.structural[..., None] | apart,
            unprinted=(),
        )

    def block(self, cell: Cell) -> Mask:
        """Marks the cells with these labels. It has length 1 on the variables that are left out."""
        return _block(self.variables, cell)

    def position(self, cell: Cell) -> tuple[int, ...]:
        """The index of one cell of the full table."""
        if (
            not isinstance(cell, Mapping)
            or (block := _block(self.variables, cell)).sum() != 1
            or (block.shape != self.shape)
        ):
            raise SpecificationError(f"A cell is a dict with one label for each of {list(self.variables)}.")
        return tuple(np.argwhere(block)[0].tolist())


def summed(values: NDArray[Any], keep: frozenset[int]) -> NDArray[Any]:
    """The margin on the axes ``keep``, with the other axes left at length 1."""
    return np.asarray(values.sum(tuple(set(range(values.ndim)) - keep), keepdims=True))


def places_in(axes: frozenset[int], shape: tuple[int, ...], cells: Integers) -> Integers:
    """Where some cells of the full table fall in the margin on ``axes``. All places are flat."""
    kept = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.asarray(np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), shape).flat[cells])


def make_release(
    tables: Table | Iterable[Table] | Mapping[str, Table],
    rounding: object,
    rounding_rule: str,
    suppressed_range: object,
    structural_zeros: Sequence[Cell] | xr.DataArray,
    hierarchy: Hierarchies = None,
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
    check_size([len(labels) for labels in variables.values()])
    margins, structural = [], _structural(variables, structural_zeros)
    for levels in hierarchies:
        structural = structural | _structural(variables, impossible(levels, variables))
    for title in titled:
        table = aligned[title]
        low, high, suppressed = intervals(title, table, bases[title], rounding_rule, ranges[title])
        axes = frozenset(list(variables).index(name) for name in table.dims)
        most = 0.0 if missing_rows(table) == "zero" else np.inf
        low, high = _placed(variables, table, low, 0.0), _placed(variables, table, high, most)
        suppressed = _placed(variables, table, suppressed, False)
        margins.append(Margin(title, axes, low, high, suppressed, table.attrs.get(READING)))
        if IMPOSSIBLE in table.coords:
            structural = structural | _structural(variables, table[IMPOSSIBLE])
    from_files = all(missing_rows(table) for table in titled.values() if table.ndim)
    notes += _namesakes(variables, margins, from_files)
    if structural.any():
        margins.append(_as_zeros("the structural zeros", structural))
    unprinted = tuple(level for frame in frames for level in unprinted_levels(frame, variables))
    release = Release(variables, tuple(margins), structural, tuple(notes), unprinted=unprinted)
    _check_pairs(release)
    return release


def _as_zeros(title: str, empty: Mask) -> Margin:
    axes = frozenset(axis for axis, size in enumerate(empty.shape) if size > 1)
    return Margin(title, axes, np.zeros(empty.shape), np.where(empty, 0.0, np.inf), np.zeros_like(empty))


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


def check_size(shape: Sequence[int]) -> None:
    """Refuse a full table past the stated size."""
    if math.prod(shape) > MAX_CELLS or len(shape) > MAX_VARIABLES:
        raise TooLarge(
            f"The full table would have {math.prod(shape):,} cells in {len(shape)} variables; the limits are "
            f"{MAX_CELLS:,} and {MAX_VARIABLES}. Audit one area at a time, or merge categories."
        )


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


def _block(variables: Variables, cell: Cell) -> Mask:
    """Marks the cells with these labels. A variable may have a list of them, or be left out."""
    block = np.ones([1] * len(variables), bool)
    for name, chosen in cell.items():
        if name not in variables:
            raise SpecificationError(f"No table has the variable {name!r}. They have {list(variables)}.")
        labels = variables[name]
        chosen = list(chosen) if isinstance(chosen, list | set | np.ndarray) else [chosen]
        if strays := [x for x in chosen or [[]] if not isinstance(x, Hashable) or x not in labels]:
            raise SpecificationError(f"{name} has no label {strays[0]!r}. It has {labels[:20].tolist()}.")
        block = block & labels.isin(chosen).reshape([-1 if other == name else 1 for other in variables])
    return block


def _structural(variables: Variables, zeros: Sequence[Cell] | xr.DataArray) -> Mask:
    if isinstance(zeros, xr.DataArray) and zeros.dtype == bool:
        _block(variables, {name: zeros.get_index(name).tolist() for name in zeros.dims})
        return _placed(variables, zeros, zeros.values, False)
    structural = np.zeros([1] * len(variables), bool)
    for cell in zeros if isinstance(zeros, list | tuple) else [zeros]:
        if not isinstance(cell, Mapping):
            raise SpecificationError(
                'structural_zeros is a list such as [{"sex": "m", "mother": "yes"}], or a boolean DataArray.'
            )
        structural = structural | _block(variables, cell)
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
