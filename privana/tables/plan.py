"""What is to be protected: the true table, the margins to publish, and the cells to keep."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ..constraints.system import Integers, Mask
from ..errors import SpecificationError
from .formats.reading import read_tables
from .hierarchy import Hierarchies, complete, impossible, levels_of, positions, read_hierarchies
from .marks import is_total, plain
from .release import Cell, Release, check_size, make_release, summed
from .variables import IMPOSSIBLE, describe_cell

_MISSING = "missing"
_COUNT_HEADINGS = ("count", "counts", "n", "freq", "frequency")

Axes = frozenset[int]
Source: TypeAlias = xr.DataArray | pd.DataFrame | pd.Series | Sequence[xr.DataArray] | str | PathLike[str]
Keep = Cell | Sequence[Cell | Sequence[Hashable]] | None


@dataclass(frozen=True)
class Plan:
    """``full`` names the variables and the structural zeros of ``counts``. ``margins`` are published."""

    full: Release
    counts: Integers
    margins: list[Axes]

    @cached_property
    def _finer(self) -> list[set[int]]:
        return [set(self.full.finer_levels(axis)) for axis in range(self.counts.ndim)]

    def coarser(self, axes: Axes) -> Axes:
        """The other variables whose labels follow from these, as a region does from a town."""
        return frozenset(axis for axis, finer in enumerate(self._finer) if finer & axes) - axes

    def closure(self, axes: Axes) -> Axes:
        """These variables, and all that would split none of their cells."""
        return axes | self.coarser(axes) | {axis for axis, size in enumerate(self.counts.shape) if size == 1}

    def every_margin(self, groups: Iterable[Collection[int]]) -> list[Axes]:
        """Each choice of one level, or none, from each group. The finest come first."""
        shape = self.counts.shape
        choices = [[*sorted(group, key=lambda axis: -shape[axis]), None] for group in groups]
        return [frozenset(axis for axis in chosen if axis is not None) for chosen in product(*choices)]

    def kept(self, keep: Keep) -> dict[Axes, Mask]:
        """For each published margin, the cells that must stay published."""
        kept = {axes: np.zeros(self.full.possible(axes).shape, bool) for axes in self.margins}
        names = list(self.full.variables)
        for entry in [] if keep is None else [keep] if isinstance(keep, Mapping | str) else keep:
            if not isinstance(entry, Mapping):
                entry = {
                    name: self.full.variables[names[self.full.axis(name)]].tolist() for name in _names(entry)
                }
            cell = {}
            for name, chosen in entry.items():
                if not (isinstance(chosen, str) and is_total(chosen)):
                    labels = self.full.variables[name := names[self.full.axis(name)]]
                    chosen = list(chosen) if isinstance(chosen, list | set | np.ndarray) else [chosen]
                    cell[name] = [
                        labels[at] if at >= 0 else x for x, at in zip(chosen, positions(labels, chosen))
                    ]
            block, axes = self.full.block(cell), frozenset(map(names.index, cell))
            homes = [own for own in self.margins if self.closure(own) == self.closure(axes)]
            if not homes or not (block := block & ~self.full.structural).any():
                raise SpecificationError(f"keep has {describe_cell(entry)}, which is in no published table.")
            for own in homes:
                kept[own] |= summed(block, own) > 0
        return kept


def make_plan(
    source: Source,
    count: Hashable | None,
    by: Sequence[Hashable] | None,
    publish: Sequence[Sequence[Hashable]] | None,
    hierarchy: Hierarchies,
) -> Plan:
    """Check what `protect` was given, and sum over the variables that no published table has."""
    frames = read_hierarchies(hierarchy)
    wanted = None if publish is None else [_names(names) for names in _margins_asked(publish)]
    if isinstance(source, pd.DataFrame):
        used = None if wanted is None else [name for names in wanted for name in names]
        table = _tabulated(source, count, by, used, frames)
    elif isinstance(source, str | PathLike):
        chosen: dict[str, Any] = {name: given for name, given in (("count", count), ("by", by)) if given}
        table = _finest(read_tables(source, **chosen))
    elif count is not None or by is not None:
        raise SpecificationError("count and by name the columns of a DataFrame or a file. Leave them out.")
    elif isinstance(source, pd.Series):
        table = _tabulated(source.rename("count").reset_index(), "count", None, None, frames)
    else:
        table = _finest([source] if isinstance(source, xr.DataArray) else source)
    for frame in frames:
        table = _with_levels(table, frame)
    if len({"count", *map(plain, table.dims)}) <= table.ndim:
        raise SpecificationError(
            f"The variables {list(table.dims)} must differ in more than case and spacing, and none may be "
            "called count. Rename one."
        )
    full = make_release({"the table": table}, None, "nearest", None, ())
    if (gaps := ~(full.margins[0].low == full.margins[0].high)).any():
        raise SpecificationError(
            f"The count for {describe_cell(full.cells(range(gaps.ndim), gaps)[0])} is missing, and protect "
            'needs the true counts. If it is zero, use fillna(0), or empty="zero" (--empty) for a file.'
        )
    plan = Plan(full, full.margins[0].low.astype(np.int64), [])
    if wanted is None:
        return replace(plan, margins=plan.every_margin(_groups(plan, frames)))
    margins = list(dict.fromkeys(frozenset(map(full.axis, names)) for names in wanted))
    return _narrowed(replace(plan, margins=margins))


def _margins_asked(publish: Any) -> Any:
    if isinstance(publish, str) or not isinstance(publish, Collection) or not len(publish):
        raise SpecificationError('publish is a list of margins, such as [("age", "sex"), ("town",), ()].')
    return publish


def _names(names: Any) -> tuple[Hashable, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def _finest(tables: Any) -> xr.DataArray:
    """The table, from a list that may have its totals too. They are checked against it."""
    if not isinstance(tables, Sequence) or not tables or not all(isinstance(t, xr.DataArray) for t in tables):
        raise SpecificationError(
            "protect takes a DataArray of counts, a DataFrame with a row for each person or each cell, or a "
            f"file of counts, not a {type(tables).__name__}."
        )
    table: xr.DataArray = max(tables, key=lambda table: (table.ndim, table.size))
    if len(tables) > 1 and len(make_release(tables, None, "nearest", None, ()).shape) > table.ndim:
        raise SpecificationError(
            "These are several tables, and protect needs one that crosses all their variables. Give that, or "
            "the records, and name the tables with publish= (--publish)."
        )
    return table


def _tabulated(
    frame: pd.DataFrame,
    count: Hashable | None,
    by: Sequence[Hashable] | None,
    used: list[Hashable] | None,
    hierarchies: list[pd.DataFrame],
) -> xr.DataArray:
    """A row for each person, or with a column of counts. Rows with the same labels are added up."""
    columns = list(frame.columns)
    if count is None:
        named = [name for name in columns if plain(name) in _COUNT_HEADINGS and name not in _names(by)]
        count = named[0] if named else None
    if by is None and used is not None:
        related = {plain(name) for name in used}
        for levels in hierarchies:
            related |= own if related & (own := set(map(plain, levels.columns))) else set()
        by = [name for name in columns if plain(name) in related] or None
    names = [name for name in columns if name != count] if by is None else list(_names(by))
    for name in [*names, *([] if count is None else [count])]:
        if columns.count(name) != 1:
            raise SpecificationError(f"There must be one column named {name!r}. The columns are {columns}.")
    if frame.empty or not names:
        raise SpecificationError("There is nothing to protect: the frame has no rows, or no variables.")
    weights = (
        np.ones(len(frame)) if count is None else pd.to_numeric(frame[count], errors="coerce").to_numpy(float)
    )
    if (is_bad := ~(weights >= 0) | (weights != np.floor(weights))).any():
        raise SpecificationError(
            f"The column {count!r} has {frame[count].iloc[np.argmax(is_bad)]!r}, which is no count. If it "
            "is a variable, name the variables with by= (--by)."
        )
    codes, labels = zip(*(_coded(frame[name]) for name in names))
    check_size(shape := [len(own) for own in labels])
    counts = np.zeros(shape)
    np.add.at(counts, codes, weights)
    return xr.DataArray(counts, {name: (name, np.asarray(own)) for name, own in zip(names, labels)}, names)


def _coded(column: pd.Series) -> tuple[Integers, pd.Index]:
    """People with no label are counted too, under a label of their own."""
    if column.isna().any():
        column = column.astype(object).where(column.notna(), _MISSING)
    codes, labels = pd.factorize(column, sort=True)
    return codes, labels


def _with_levels(table: xr.DataArray, frame: pd.DataFrame) -> xr.DataArray:
    """The table with an axis for each level of a hierarchy."""
    own = list(levels_of(frame, table.dims).columns)
    if not own:
        raise SpecificationError(
            f"The hierarchy has the columns {list(frame.columns)}, and the table has none of them: it has "
            f"{list(table.dims)}. Give the finest level the same name in both."
        )
    frame = frame.rename(columns={name: n for name in frame.columns for n in own if plain(n) == plain(name)})
    variables = {name: table.get_index(name) for name in own}
    found = np.stack([positions(variables[name], frame[name]) for name in own])
    for name, at in zip(own, found):
        if len(strays := variables[name].delete(at[at >= 0])):
            raise SpecificationError(f"The hierarchy lacks {name} = {strays.tolist()[0]!r}. Give it a row.")
    is_used = (found >= 0).all(axis=0)
    frame, keys = frame[is_used], [pd.Series(at[is_used], frame.index[is_used]) for at in found]
    # A column that splits the table's labels is a finer level, of which the table knows nothing.
    added = [
        name for name in frame.columns if name not in own and frame[name].groupby(keys).nunique().max() <= 1
    ]
    if len(own) + len(added) < 2:
        raise SpecificationError(
            f"No column of the hierarchy gives each {own[0]} one group. Correct its rows."
        )
    levels = complete(frame[own + added])
    variables |= {name: pd.Index(levels[name].unique()) for name in added}
    check_size([*table.shape, *(len(variables[name]) for name in added)])
    absent = impossible(levels, variables)
    if (table.where(absent.all(added), 0) > 0).any():
        raise SpecificationError(
            f"The table counts people with labels of {own} that the hierarchy keeps apart."
        )
    table = table.drop_vars(added, errors="ignore")
    marks = absent | table[IMPOSSIBLE].reset_coords(drop=True) if IMPOSSIBLE in table.coords else absent
    spread = table.where(~absent, 0).transpose(*added, ...)
    return spread.assign_coords({IMPOSSIBLE: marks.variable})


def _groups(plan: Plan, frames: list[pd.DataFrame]) -> list[set[int]]:
    """The variables, with the levels of each hierarchy together."""
    names = list(plan.full.variables)
    ties = [{names.index(name) for name in levels_of(frame, names).columns} for frame in frames]
    groups: list[set[int]] = []
    for tie in [{axis, *plan.full.finer_levels(axis)} for axis in range(len(names))] + ties:
        joined = tie.union(*(group for group in groups if group & tie))
        groups = [*(group for group in groups if not group & tie), joined]
    return sorted(groups, key=min)


def _narrowed(plan: Plan) -> Plan:
    used = sorted(frozenset().union(*plan.margins))
    dropped, names = tuple(set(range(plan.counts.ndim)) - set(used)), list(plan.full.variables)
    variables = {names[axis]: plan.full.variables[names[axis]] for axis in used}
    full = Release(variables, (), np.asarray(plan.full.structural.all(dropped)), ())
    margins = [frozenset(map(used.index, axes)) for axes in plan.margins]
    return Plan(full, np.asarray(plan.counts.sum(dropped)), margins)
