"""What was published, as an interval for each cell of some margins of one full table."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..constraints.system import Floats, Integers, Mask
from ..errors import SpecificationError, TooLarge
from .formats.record import Reading
from .hierarchy import Level, positions
from .variables import Variables

MAX_CELLS = 50_000_000
MAX_VARIABLES = 32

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
        return block_of(self.variables, cell)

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


def check_size(shape: Sequence[int]) -> None:
    """Refuse a full table past the stated size."""
    if math.prod(shape) > MAX_CELLS or len(shape) > MAX_VARIABLES:
        raise TooLarge(
            f"The full table would have {math.prod(shape):,} cells in {len(shape)} variables; the limits are "
            f"{MAX_CELLS:,} and {MAX_VARIABLES}. Audit one area at a time, or merge categories. For nested "
            "areas, give each table one level of them, and pass a hierarchy."
        )


def block_of(variables: Variables, cell: Cell) -> Mask:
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
