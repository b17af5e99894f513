"""What the published tables say of any margin by adding up alone, without a solver."""

from functools import reduce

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
        self.tied = release.tied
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

    def lines(self, axis: int, margins: set[Axes]) -> tuple[Floats, Floats, Floats]:
        """The intervals of these margins side by side, with a row for each label of the axis.

        Then the least that other tables give for the sum of each line.
        """
        size, parts = self.release.shape[axis], []
        for axes in sorted(margins, key=len):
            low, high = self.interval(axes)
            over = [m for m in self.margins if axes - {axis} <= m.axes and self._sums_over(m, axis)]
            total = reduce(np.maximum, (summed(m.low, axes - {axis}) for m in over), np.zeros(low.shape))
            parts.append([np.moveaxis(end, axis, 0).reshape(size, -1) for end in (low, high, total)])
        low, high, total = (np.hstack(ends)[:, : MOST_CELLS // size + 1] for ends in zip(*parts))
        return low, high, total[0]

    def uncovered(self, margin: Margin) -> str | None:
        """A suppressed cell that no other table limits, unless totals are printed in every direction."""
        others = [other for other in self.margins if other.axes != margin.axes]
        totals = [other for other in others if other.axes < margin.axes and other.reading]
        if not margin.suppressed.any() or all(any(a not in t.axes for t in totals) for a in margin.axes):
            return None
        is_open: Mask = ~self.release.structural
        for other in others:
            is_open = is_open & self.release.spread(other.high == np.inf)
        is_open = (self.release.sums(is_open, margin.axes) > 0) & margin.suppressed
        first = is_open & (np.cumsum(is_open) == 1).reshape(is_open.shape)
        return describe_cell(self.release.cells(margin.axes, first)[0]) if is_open.any() else None

    def has_total(self, axis: int, tables: list[Margin]) -> bool:
        """Whether a published total runs over this variable. It would show a label that was counted twice."""
        for other in self.margins:
            is_whole = np.isfinite(other.high).all() and not other.suppressed.any()
            is_total = (other.low > 0).any() and any(other.axes < table.axes for table in tables)
            if self._sums_over(other, axis) and (is_whole or is_total):
                return True
        return False

    def _sums_over(self, margin: Margin, axis: int) -> bool:
        """A table of towns is no total over their regions."""
        shape = self.release.shape
        is_finer = axis in self.tied and any(shape[a] >= shape[axis] for a in margin.axes & self.tied)
        return axis not in margin.axes and not is_finer
