"""What was published, as an interval for each cell of some margins of one full table."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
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
    nested_levels,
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
# Past this many cells, the full table does not cross towns with their regions.
MAX_CROSSED = 1_000_000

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

    The ``levels`` have an axis in margins, but length 1 in the full table, where a finer variable fixes them.
    """

    variables: Variables
    margins: tuple[Margin, ...]
    structural: Mask
    notes: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    levels: dict[int, Level] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.variables.values()))

    @property
    def full_shape(self) -> tuple[int, ...]:
        return self.layout(self.finest)

    @property
    def finest(self) -> frozenset[int]:
        """The axes of the full table."""
        return frozenset(range(len(self.variables))).difference(self.levels)

    @property
    def tied(self) -> frozenset[int]:
        """The axes on which some labels cannot occur together."""
        tied = frozenset(axis for axis, size in enumerate(self.structural.shape) if size > 1)
        return tied.union(*((axis, level.finer) for axis, level in self.levels.items() if level.is_printed))

    def layout(self, axes: frozenset[int]) -> tuple[int, ...]:
        """The shape of a margin."""
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.shape))

    def beneath(self, axes: frozenset[int]) -> frozenset[int]:
        """The axes of the full table that fix these."""
        return frozenset(self.levels[axis].finer if axis in self.levels else axis for axis in axes)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of a margin, in a shape that broadcasts to the full table."""
        for axis, level in self.levels.items():
            if values.shape[axis] > 1:
                groups = level.groups.reshape(self.layout(frozenset([level.finer])))
                values = np.take_along_axis(values, groups, axis)
        return values

    def places(self, axes: frozenset[int], cells: Integers) -> Integers:
        """Where some cells of the full table fall in a margin. All places are flat."""
        return np.asarray(np.broadcast_to(self._places(axes), self.full_shape).flat[cells])

    def sums(self, table: Integers | Mask, axes: frozenset[int]) -> Integers:
        """A margin of the full table."""
        counts = summed(table, self.beneath(axes))
        if axes.isdisjoint(self.levels):
            return counts
        sums = np.zeros(self.layout(axes), np.int64)
        np.add.at(sums.reshape(-1), *np.broadcast_arrays(self._places(axes), counts))
        return sums

    def _places(self, axes: frozenset[int]) -> Integers:
        return self.spread(np.arange(math.prod(layout := self.layout(axes))).reshape(layout))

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
        return np.broadcast_to(self.sums(~self.structural, axes) > 0, self.layout(axes))

    def finer_levels(self, axis: int) -> tuple[int, ...]:
        """The variables that are nested in this one, as towns are in regions."""
        return tuple(
            other
            for other in sorted(self.tied - {axis})
            if min(self.shape[other], self.shape[axis]) > 1
            and self.possible(frozenset([axis, other])).sum(axis).max() == 1
        )

    def block(self, cell: Cell) -> Mask:
        """Marks the cells with these labels. It has length 1 on the variables that are left out."""
        return _block(self.variables, cell)

    def position(self, cell: Cell) -> tuple[int, ...]:
        """The index of one cell of the full table."""
        block = self.spread(self.block(cell)) if isinstance(cell, Mapping) else None
        if block is None or block.sum() != 1 or block.shape != self.full_shape:
            raise SpecificationError(f"A cell is a dict with one label for each of {list(self.variables)}.")
        return tuple(np.argwhere(block)[0].tolist())

    def with_margins(self, margins: Iterable[Margin]) -> "Release":
        """The release of these tables and the structural zeros."""
        if (empty := self.structural).any():
            axes = frozenset(axis for axis, size in enumerate(empty.shape) if size > 1)
            limits = np.zeros(empty.shape), np.where(empty, 0.0, np.inf)
            margins = [*margins, Margin("the structural zeros", axes, *limits, np.zeros_like(empty))]
        return replace(self, margins=tuple(margins))


def summed(values: NDArray[Any], keep: frozenset[int]) -> NDArray[Any]:
    """The margin on the axes ``keep``, with the other axes left at length 1."""
    return np.asarray(values.sum(tuple(set(range(values.ndim)) - keep), keepdims=True))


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


def check_size(shape: Sequence[int]) -> None:
    """Refuse a full table past the stated size."""
    if math.prod(shape) > MAX_CELLS or len(shape) > MAX_VARIABLES:
        raise TooLarge(
            f"The full table would have {math.prod(shape):,} cells in {len(shape)} variables; the limits are "
            f"{MAX_CELLS:,} and {MAX_VARIABLES}. Audit one area at a time, or merge categories. For nested "
            "areas, give each table one level of them, and pass a hierarchy."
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
