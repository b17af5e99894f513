"""What the published tables say of any margin by adding up alone, without a solver."""

import numpy as np

from ...constraints.system import Floats, Mask
from ..formats.record import Reading
from ..formats.runs import MOST_CELLS
from ..release import Margin, Release, summed
from ..variables import describe_cell

Axes = frozenset[int]


class Known:
    """A release, and the sums of its tables. ``tied`` holds the axes that structural zeros tie together."""

    def __init__(self, release: Release) -> None:
        self.release, self.margins, self.names = release, release.margins, list(release.variables)
        self.tied = frozenset(axis for axis, size in enumerate(release.structural.shape) if size > 1)
        self._intervals: dict[Axes, tuple[Floats, Floats]] = {}

    def read_by(self, reading: Reading) -> list[Margin]:
        return [margin for margin in self.margins if margin.reading is reading]

    def labels(self, axis: int) -> list[str]:
        return list(map(str, self.release.variables[self.names[axis]]))

    def interval(self, axes: Axes) -> tuple[Floats, Floats]:
        """The least and the greatest counts of a margin of some table."""
        if axes not in self._intervals:
            finer = [margin for margin in self.margins if axes <= margin.axes]
            low = np.max([summed(margin.low, axes) for margin in finer], axis=0)
            self._intervals[axes] = low, np.min([summed(margin.high, axes) for margin in finer], axis=0)
        return self._intervals[axes]

    def lines(self, axis: int, margins: set[Axes]) -> tuple[Floats, Floats]:
        """The intervals of these margins side by side, with a row for each label of the axis."""
        size = self.release.shape[axis]
        low, high = (
            np.hstack([np.moveaxis(end, axis, 0).reshape(size, -1) for end in ends])
            for ends in zip(*map(self.interval, sorted(margins, key=len)))
        )
        return low[:, : MOST_CELLS // size + 1], high[:, : MOST_CELLS // size + 1]

    def uncovered(self, margin: Margin) -> str | None:
        """A suppressed cell that no other table limits, unless totals are printed in every direction."""
        others = [other for other in self.margins if other.axes != margin.axes]
        totals = [other for other in others if other.axes < margin.axes and other.reading]
        if not margin.suppressed.any() or all(any(a not in t.axes for t in totals) for a in margin.axes):
            return None
        is_open: Mask = ~self.release.structural
        for other in others:
            is_open = is_open & (other.high == np.inf)
        is_open = (summed(is_open, margin.axes) > 0) & margin.suppressed
        first = is_open & (np.cumsum(is_open) == 1).reshape(is_open.shape)
        return describe_cell(self.release.cells(margin.axes, first)[0]) if is_open.any() else None

    def has_total(self, axis: int, tables: list[Margin]) -> bool:
        """Whether a published total runs over this variable. It would show a label that was counted twice."""
        shape = self.release.shape
        for other in self.margins:
            # A table of towns is no total over their regions.
            is_finer = axis in self.tied and any(shape[a] >= shape[axis] for a in other.axes & self.tied)
            is_whole = np.isfinite(other.high).all() and not other.suppressed.any()
            is_total = (other.low > 0).any() and any(other.axes < table.axes for table in tables)
            if axis not in other.axes and not is_finer and (is_whole or is_total):
                return True
        return False
