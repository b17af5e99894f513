"""Hierarchies, such as towns in regions: which labels of several variables can occur together."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ..constraints.system import Integers
from ..errors import SpecificationError
from .formats.files import read_sheets
from .marks import plain
from .variables import UNLISTED, Variables

Hierarchy: TypeAlias = pd.DataFrame | str | PathLike[str]
Hierarchies: TypeAlias = Hierarchy | Sequence[Hierarchy] | None


@dataclass(frozen=True)
class Level:
    """A variable that follows from the one on axis ``finer``, whose labels lie in these ``groups``."""

    finer: int
    groups: Integers
    is_printed: bool = True


def read_hierarchies(given: Hierarchies) -> list[pd.DataFrame]:
    """Each hierarchy as a frame, with a column for each level and a row for each finest label."""
    if given is None:
        return []
    return [_frame(one) for one in (given if isinstance(given, list | tuple) else [given])]


def read_frame(path: Path, encoding: str = "utf-8-sig", sheets: Sequence[str] = ()) -> pd.DataFrame:
    """A file with a heading over each column, as text. Blanks are missing."""
    pages = read_sheets(path, encoding, sheets)
    rows = [row for row in pages[0].cells.tolist() if any(row)] if pages else []
    # A title fills only one cell of its row.
    start = next((at for at, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    frame = pd.DataFrame(rows[start + 1 :], columns=rows[start] if rows else [])
    return frame.loc[:, frame.columns != ""].replace("", None)


def _frame(given: Any) -> pd.DataFrame:
    if isinstance(given, str | PathLike):
        given = read_frame(Path(given))
    if not isinstance(given, pd.DataFrame) or given.shape[1] < 2 or given.empty:
        raise SpecificationError(
            "hierarchy is a DataFrame or a file with a column for each level, such as town and region, "
            "and a row for each town. Give a list for several."
        )
    if len(set(map(plain, given.columns))) < given.shape[1]:
        raise SpecificationError(f"The hierarchy repeats a column: {list(given.columns)}. Rename one.")
    return given.dropna(how="all")


def _renamed(frame: pd.DataFrame, names: list[Hashable]) -> pd.DataFrame:
    spellings = {plain(name): name for name in names}
    return frame.rename(columns=lambda name: name if name in names else spellings.get(plain(name), name))


def levels_of(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """The columns of a hierarchy that are among these variables, named as the variables are."""
    frame = _renamed(frame, names := list(names))
    return frame[[name for name in frame.columns if name in names]]


def joined(frames: list[pd.DataFrame], variables: Variables) -> list[pd.DataFrame]:
    """Hierarchies that share a variable, as one: towns in districts, and districts in regions."""
    apart: list[pd.DataFrame] = []
    for frame in frames:
        frame, others, apart = _renamed(frame, list(variables)).astype(object), apart, []
        for other in others:
            keys = [name for name in frame.columns if name in variables and name in other.columns]
            for name in keys:
                labels = pd.Index(other[name].unique())
                at = positions(labels, frame[name])
                frame[name] = frame[name].where(at < 0, labels[at].to_numpy())
            if keys:
                frame = other.merge(
                    frame.drop_duplicates(), "outer", keys, suffixes=("", f" {other.shape[1]}")
                )
            else:
                apart.append(other)
        apart.append(frame)
    return apart


def complete(levels: pd.DataFrame) -> pd.DataFrame:
    """The distinct rows. A row with a gap would leave a label free to belong anywhere."""
    if (gaps := levels.isna()).any(axis=None):
        row, column = np.argwhere(gaps.to_numpy())[0]
        raise SpecificationError(
            f"The hierarchy has no {levels.columns[column]} in the row {levels.iloc[row].dropna().tolist()}. "
            "Fill in every level."
        )
    return levels.drop_duplicates()


def positions(labels: pd.Index, wanted: Collection[object]) -> Integers:
    """Where each wanted label is, or -1. Case and spacing count only where they tell labels apart."""
    if not all(isinstance(x, Hashable) for x in wanted):
        raise SpecificationError(f"{wanted} must hold single names or labels, not lists or dicts of them.")
    exact = {label: at for at, label in enumerate(labels)}
    loose = {plain(label): at for at, label in enumerate(labels)}
    loose = loose if len(loose) == len(exact) else {str(label): at for label, at in exact.items()}
    return np.array([exact.get(x, loose.get(str(x), loose.get(plain(x), -1))) for x in wanted], np.int64)


def rows_in_use(frame: pd.DataFrame, variables: Variables) -> pd.DataFrame:
    """The rows that the tables touch. A national list may serve one region."""
    levels = levels_of(frame, variables)
    if levels.shape[1] < 2:
        raise SpecificationError(
            f"The hierarchy has the columns {list(frame.columns)}, and the tables have the variables "
            f"{list(variables)}. At least two must have the same name."
        )
    found = np.stack([positions(variables[name], levels[name]) for name in levels.columns])
    for name, own in zip(levels.columns, found):
        if len(strays := variables[name].delete(own[own >= 0])):
            raise SpecificationError(f"The hierarchy lacks {name} = {strays.tolist()[0]!r}. Give it a row.")
    return frame[(found >= 0).any(axis=0)]


def nested_levels(levels: pd.DataFrame, variables: Variables) -> dict[int, Level]:
    """The levels above the finest, by their axis. There are none if some of them overlap it."""
    names, finest = list(variables), max(levels.columns, key=lambda name: len(variables[name]))
    places = {name: positions(variables[name], levels[name]) for name in levels.columns}
    at = places.pop(finest)
    found = {names.index(name): _groups(at, codes) for name, codes in places.items()}
    nested = {axis: Level(names.index(finest), own) for axis, own in found.items() if own is not None}
    return nested if len(nested) == len(found) else {}


def unprinted_levels(frame: pd.DataFrame, variables: Variables) -> Iterator[tuple[Hashable, pd.Index, Level]]:
    """The other columns that group the labels of a variable. A label with a blank stands alone."""
    own = [name for name in frame.columns if name in variables]
    places = {name: positions(variables[name], frame[name]) for name in own}
    seen = {pd.factorize(at)[0].tobytes() for at in places.values()}
    for name in frame.columns.difference(own, sort=False):
        for finer, at in places.items():
            alone = f"{finer} " + frame[finer].astype(str)
            codes, labels = pd.factorize(frame[name].where(frame[name].notna(), alone))
            if len(labels) > 1 and codes.tobytes() not in seen and (groups := _groups(at, codes)) is not None:
                seen.add(codes.tobytes())
                yield name, labels, Level(list(variables).index(finer), groups, is_printed=False)


def _groups(finer: Integers, coarser: Integers) -> Integers | None:
    """The one coarser label of each finer one, from pairs of their places."""
    groups = np.zeros(finer.max() + 1, np.int64)
    groups[finer] = coarser
    return groups if (groups[finer] == coarser).all() else None


def coarsenings(levels: dict[int, Level]) -> Iterator[frozenset[int]]:
    """Each way to put levels in the place of finer variables. Levels that overlap are also crossed."""
    choices: dict[int, list[tuple[int, ...]]] = {}
    for axis, level in levels.items():
        own = choices.setdefault(level.finer, [()])
        crossing = {
            other
            for other, its in levels.items()
            if level.is_printed
            and its.is_printed
            and its.finer == level.finer
            and _groups(its.groups, level.groups) is None
            and _groups(level.groups, its.groups) is None
        }
        own += [(*chosen, axis) for chosen in own if crossing.issuperset(chosen)]
    return (frozenset(chain(*chosen)) for chosen in product(*choices.values()))


def hierarchies_in(tables: Iterable[xr.DataArray], variables: Variables) -> list[pd.DataFrame]:
    """Those that tables carry: a coordinate ``region`` along ``town``, where region is a variable too."""
    frames: dict[tuple[Hashable, Hashable], list[pd.DataFrame]] = {}
    for table in tables:
        for name, coordinate in table.coords.variables.items():
            if coordinate.ndim == 1 and name in variables and name not in table.dims:
                (finer,) = coordinate.dims
                frame = pd.DataFrame({finer: table.get_index(finer), name: coordinate.values})
                frames.setdefault((finer, name), []).append(frame)
    return [pd.concat(parts).drop_duplicates() for parts in frames.values()]


def unlisted_labels(levels: pd.DataFrame, variables: Variables) -> dict[str, xr.DataArray]:
    """Tables that say nothing, but name the labels that only the hierarchy has. Totals count those too."""
    tables = {}
    for name in levels.columns:
        if len(extra := levels[name][positions(variables[name], levels[name]) < 0].unique()):
            tables[f"the hierarchy ({name})"] = only_labels(name, variables[name].append(pd.Index(extra)))
    return tables


def only_labels(name: Hashable, labels: pd.Index) -> xr.DataArray:
    """A table that names a variable and its labels, and says nothing of their counts."""
    coords = {name: labels.rename(name), UNLISTED: (name, np.ones(len(labels), bool))}
    return xr.DataArray(np.full(len(labels), np.nan), coords, [name])


def impossible(levels: pd.DataFrame, variables: Variables) -> xr.DataArray:
    """Marks the combinations of labels that no row of the hierarchy has."""
    names = list(levels.columns)
    absent = np.ones([len(variables[name]) for name in names], bool)
    absent[tuple(positions(variables[name], levels[name]) for name in names)] = False
    return xr.DataArray(absent, {name: variables[name].rename(name) for name in names}, names)
