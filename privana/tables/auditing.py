"""`audit`, and the `Audit` that it returns."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..constraints.solver import Progress, silent
from ..constraints.system import Mask
from ..errors import InferenceError, SpecificationError
from .assembly import Table, make_release
from .attribution import attributions
from .bounds import Bounds, Solution
from .disclosures import disclosures
from .doubts import with_doubts
from .explanation import explain
from .hierarchy import Hierarchies
from .release import Cell, Margin, Release
from .rules import Rules, deadline_after, make_rules
from .variables import describe_cell
from .verdict import Judge, Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Range = tuple[int, int | None]


def audit(
    tables: Table | Iterable[Table] | Mapping[str, Table],
    rounding: int | Sequence[int | None] | None = None,
    time_limit: float | None = 60,
    *,
    rounding_rule: str = "nearest",
    suppressed_range: Range | Sequence[Range | None] | None = None,
    structural_zeros: Sequence[Cell] | xr.DataArray = (),
    hierarchy: Hierarchies = None,
    threshold: int = 2,
    protection: int | str = 1,
    zeros: str = "disclose",
    sensitive: Hashable | Collection[Hashable] | None = None,
    progress: Progress | None = None,
) -> "Audit":
    """Whether the tables are safe together, and the least and greatest count that each cell can have.

    It returns once the rules are decided. The bounds are made sharp when they are first asked for.

    Args:
        tables: counts of one population, as ``DataArray`` with ``NaN`` where suppressed, or a bare total.
            A dict names them in messages.
        rounding: the base that the counts were rounded to; or a list with a base or ``None`` for each.
        time_limit: seconds after which the search stops, with bounds that are valid but not all sharp.
        rounding_rule: ``"nearest"`` (ties either way), ``"half-up"``, ``"half-even"``, or ``"random"``
            (to either neighbouring multiple, as in random and controlled rounding).
        suppressed_range: what the intruder knows of each suppressed cell, such as ``(1, 4)`` or
            ``(1, None)``; or a list with one for each table.
        structural_zeros: cells that cannot occur, such as ``[{"sex": "m", "pregnant": "yes"}]``, or a
            boolean ``DataArray``. That they are empty is no disclosure.
        hierarchy: a frame or a file with a column for each level, such as town and region; or a list.
        threshold: a count from 1 to ``threshold - 1`` that is published or can be deduced is a disclosure.
        protection: the least width of a suppressed cell's bounds: a number, or a share of the upper bound
            such as ``"30%"``.
        zeros: whether a count known to be zero is a disclosure (``"disclose"``) or not (``"allow"``).
        sensitive: the variables about which zeros matter. With ``zeros="allow"``, they matter only if they
            leave a group a single label of one of these.
        progress: called with the number of bounds settled and the number in all.

    Raises:
        ImpossibleObservation: the tables contradict each other.
    """
    deadline, rules = deadline_after(time_limit), make_rules(threshold, protection, zeros, sensitive)
    release = make_release(
        tables, rounding, rounding_rule, suppressed_range, structural_zeros, hierarchy, rules.sensitive
    )
    release = with_doubts(
        release, lambda other: Judge(other, rules).decide(deadline, silent).safe, threshold, hierarchy is None
    )
    judge = Judge(release, rules)
    verdict = judge.decide(deadline, progress or silent)
    return Audit(release, rules, judge, verdict, deadline - monotonic())


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What an intruder can deduce from a release."""

    _release: Release
    _rules: Rules
    _judge: Judge
    _verdict: Verdict
    _seconds_left: float

    def sharpened(self, time_limit: float | None = 60, progress: Progress | None = None) -> "Audit":
        """The same audit, with the bounds as sharp as this much more time makes them, and no sharper."""
        verdict, deadline = self._verdict, deadline_after(time_limit)
        solution = verdict.solution
        if not all(bounds.sharp.all() for bounds in (solution.cells, *solution.suppressed.values())):
            solution = self._judge.solver.solve(deadline, progress or silent, None)
        if verdict.safe is None:
            verdict = self._judge.decide(deadline, silent)
        return replace(self, _verdict=replace(verdict, solution=solution), _seconds_left=0)

    @cached_property
    def _solution(self) -> Solution:
        return (self.sharpened(self._seconds_left) if self._seconds_left > 0 else self)._verdict.solution

    @cached_property
    def lower(self) -> xr.DataArray:
        """No table that fits the release has a smaller count."""
        return self._labelled(self._solution.cells.lower, "lower")

    @cached_property
    def upper(self) -> xr.DataArray:
        """No table that fits the release has a greater count. Infinite where nothing limits the cell."""
        return self._labelled(self._solution.cells.upper, "upper")

    @cached_property
    def sharp(self) -> xr.DataArray:
        """Where both bounds are proven to be attained."""
        return self._labelled(self._solution.cells.sharp, "sharp")

    @cached_property
    def may_be_empty(self) -> xr.DataArray:
        """The undecided cells that more time might prove empty. The search settles these first."""
        return self._labelled(self._solution.may_be_empty, "may_be_empty")

    @property
    def method(self) -> str:
        """``"closed form"`` or ``"integer programming"``."""
        return self._verdict.solution.method

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed in reading and matching the tables, and what leaves the verdict in doubt."""
        return (*self._release.leaks, *self._release.doubts, *self._release.notes)

    @property
    def doubts(self) -> tuple[str, ...]:
        """The notes that keep the verdict from being safe."""
        return self._release.doubts

    @property
    def verdict(self) -> str:
        """`safe` in a word: ``"safe"``, ``"disclosure"`` or ``"undecided"``."""
        return {True: "safe", False: "disclosure", None: "undecided"}[self.safe]

    @property
    def safe(self) -> bool | None:
        """``False`` if a rule is proven broken; ``True`` if it is proven that none is; otherwise ``None``."""
        if self._release.leaks or self._verdict.safe is False:
            return False
        return None if self.doubts else self._verdict.safe

    @property
    def rules(self) -> str:
        """The rules that the verdict applies, in words."""
        return str(self._rules)

    def disclosures(self) -> pd.DataFrame:
        """What is proven to break a ``rule``: the ``cell``, and a ``sentence``."""
        return disclosures(self._release, self._verdict, self._rules)

    def explain(self, cell: Cell) -> str:
        """The arithmetic on printed counts that bounds a cell. A variable left out is summed over."""
        return explain(self._release, self._verdict, cell)

    def attributions(self, longest: int | None = None) -> pd.DataFrame:
        """The shortest certain statements about members of the population, of up to ``longest`` variables.

        A ``"negative"`` one says that no one meets ``condition``. A ``"positive"`` one says that all who meet
        ``condition`` also meet ``conclusion``. Both are dicts of labels; ``sentence`` puts it in words.
        """
        solution = self._solution if self._verdict.solution.may_be_empty.any() else self._verdict.solution
        return attributions(self._release, np.asarray(solution.cells.upper == 0), longest)

    def suppressed(self) -> pd.DataFrame:
        """Each suppressed ``cell`` of each ``table``, its bounds, and whether it is ``pinned`` down."""
        rows: list[tuple[Any, ...]] = []
        for margin, bounds, pinned in self._hidden():
            columns = (values.tolist() for values in (bounds.lower, bounds.upper, bounds.sharp, pinned))
            cells = self._release.cells(margin.axes, margin.suppressed)
            rows += [(margin.title, *row) for row in zip(cells, *columns)]
        return pd.DataFrame(rows, columns=["table", "cell", "lower", "upper", "sharp", "pinned"])

    def pinned(self, small: int = 4) -> pd.DataFrame:
        """The cells whose ``count`` is known exactly. Their ``kind`` is ``"suppressed"`` or ``"small"``.

        A small cell is one of the full table with a count from 1 to ``small``, whatever the threshold.
        """
        lower, upper = self._solution.cells.lower, self._solution.cells.upper
        is_small = np.asarray((lower == upper) & (lower >= 1) & (lower <= small))
        found = []
        for margin, bounds, pinned in self._hidden():
            where = margin.suppressed.copy()
            where[margin.suppressed] = pinned
            found.append(("suppressed", self._release.cells(margin.axes, where), bounds.lower[pinned]))
            if where.shape == is_small.shape:
                is_small = is_small & ~where
        found.append(("small", self._release.cells(self._release.finest, is_small), lower[is_small]))
        rows = [
            (kind, cell, count, f"The {kind} count for {describe_cell(cell)} is exactly {count}.")
            for kind, cells, counts in found
            for cell, count in zip(cells, counts.tolist())
        ]
        return pd.DataFrame(rows, columns=["kind", "cell", "count", "sentence"])

    def witness(self, cell: Cell, bound: str, time_limit: float | None = 60) -> xr.DataArray:
        """A full table that fits the release and attains the ``"lower"`` or ``"upper"`` bound of ``cell``."""
        if bound not in ("lower", "upper"):
            raise SpecificationError(f'The bound is "lower" or "upper", not {bound!r}.')
        at, cells = self._release.position(cell), self._solution.cells
        if bound == "upper" and cells.upper[at] == np.inf:
            raise SpecificationError(
                f"Nothing limits {describe_cell(cell)}, so no table attains its upper bound."
            )
        if not cells.sharp[at]:
            raise InferenceError(f"{describe_cell(cell)} is undecided. Audit again with a longer time_limit.")
        table = self._solution.witness(at, bound == "upper", deadline_after(time_limit))
        if table is None:
            raise InferenceError("No witness was found in time. Ask again with a longer time_limit.")
        return self._labelled(table, "count")

    def to_frame(self) -> pd.DataFrame:
        """``lower``, ``upper`` and ``sharp``, with a row for each cell, indexed by its labels."""
        variables = {name: self.lower.get_index(name) for name in self.lower.dims}
        index = (
            pd.MultiIndex.from_product(list(variables.values()), names=list(variables)) if variables else None
        )
        cells = self._solution.cells
        return pd.DataFrame(
            {name: getattr(cells, name).ravel() for name in ("lower", "upper", "sharp")}, index
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A heat map of the room between the bounds, with disclosed cells marked."""
        from ..plots.tables import plot_bounds

        structural = self._release.structural.squeeze(tuple(self._release.levels))
        return plot_bounds(self.lower, self.upper, self.sharp, structural, ax)

    def __repr__(self) -> str:
        verdict = {True: "safe", False: "not safe", None: "undecided"}[self.safe]
        sizes = ", ".join(f"{name}: {len(labels)}" for name, labels in self._release.variables.items())
        return f"<Audit ({sizes}): {verdict}>"

    def _hidden(self) -> Iterator[tuple[Margin, Bounds, Mask]]:
        """Each margin with suppressed cells, their bounds, and those pinned down that could have occurred."""
        for margin in self._release.margins:
            if bounds := self._solution.suppressed.get(margin.title):
                possible = self._release.possible(margin.axes)[margin.suppressed]
                yield margin, bounds, (bounds.lower == bounds.upper) & possible

    def _labelled(self, values: NDArray[Any], name: str) -> xr.DataArray:
        release, names = self._release, list(self._release.variables)
        dims = [names[axis] for axis in sorted(release.finest)]
        coords: dict[Hashable, Any] = {dim: release.variables[dim].rename(dim) for dim in dims}
        for axis, level in release.levels.items():
            coords[names[axis]] = names[level.finer], np.asarray(release.variables[names[axis]][level.groups])
        return xr.DataArray(values.squeeze(tuple(release.levels)), coords, dims, name)
