"""The variables of a release: which dimensions of which tables are the same thing, and their labels."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import SpecificationError

Variables = dict[Hashable, pd.Index]

# Coordinates that give the range of each suppressed cell.
RANGE = ("at_least", "at_most")
# A grid need not name its variables. Their coordinates then carry this attribute, which holds the file.
UNNAMED = "unnamed_in"
PLACEHOLDERS = ("row", "column")

_ANSWERS = {"y", "n", "yes", "no", "true", "false"}


def describe_cell(cell: Mapping[Hashable, object]) -> str:
    """``sex = f and age = 30``."""
    return " and ".join(f"{name} = {label}" for name, label in cell.items()) or "the total"


def align(tables: dict[str, xr.DataArray]) -> tuple[dict[str, xr.DataArray], Variables, list[str]]:
    """The tables with one dimension for each variable, all labels of each, and what had to be assumed."""
    tables, notes = _name_unnamed(_restore_slices(tables))
    listed: dict[Hashable, dict[str, pd.Index]] = {}
    for title, table in tables.items():
        if len(set(table.dims)) < table.ndim or not table.size:
            raise SpecificationError(f"{title} has an empty or repeated dimension. Give each its own labels.")
        for name in table.dims:
            labels = table.get_index(name)
            if labels.has_duplicates:
                raise SpecificationError(
                    f"{title} lists {name} = {labels[labels.duplicated()][0]} twice. Give each label once."
                )
            listed.setdefault(name, {})[title] = labels
    variables = {name: _all_labels(name, found, tables, notes) for name, found in listed.items()}
    for first, second in combinations(variables, 2):
        if listed[first].keys() & listed[second].keys():
            continue
        if str(first).strip().casefold() == str(second).strip().casefold():
            raise SpecificationError(
                f"The variables {first!r} and {second!r} differ only in spelling. Spell them alike if they "
                "are the same variable, and give them distinct names if not."
            )
        if _tell_same_variable(variables[first], variables[second]):
            notes.append(f"{first} and {second} have the same labels, but count as different variables.")
    return tables, variables, notes


def _all_labels(
    name: Hashable, listed: dict[str, pd.Index], tables: dict[str, xr.DataArray], notes: list[str]
) -> pd.Index:
    fullest = max(listed, key=lambda title: len(listed[title]))
    labels = listed[fullest]
    for title, own in listed.items():
        has_labels = {name in tables[title].coords, name in tables[fullest].coords}
        if has_labels != {True} and (True in has_labels or len(own) != len(labels)):
            raise SpecificationError(
                f"{name} cannot be matched between {fullest} and {title} without labels. "
                "Give it coordinates in both."
            )
        if not own.equals(labels) and (strays := own[labels.get_indexer(own) < 0].tolist()):
            raise SpecificationError(
                f"{title} has {name} = {strays[0]!r}, which {fullest} lacks (it has {_some(labels)}). "
                "Spell the labels alike, and let one table list them all."
            )
        if len(own) < len(labels):
            notes.append(f"{title} is taken to say nothing of {name} = {_some(labels[~labels.isin(own)])}.")
    return labels


def _some(labels: pd.Index) -> str:
    return ", ".join(map(repr, labels[:6].tolist())) + (", ..." if len(labels) > 6 else "")


def _restore_slices(tables: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """``table.sel(sex="f")`` counts women only. Read as a margin, it would be taken to count everyone."""
    chosen: dict[Hashable, dict[str, object]] = {}
    for title, table in tables.items():
        for name, coordinate in table.coords.variables.items():
            if not coordinate.ndim and name not in RANGE:
                chosen.setdefault(name, {})[title] = coordinate.values[()]
    tables = dict(tables)
    for name, labels in chosen.items():
        distinct = list(dict.fromkeys(labels.values()))
        is_variable = any(name in table.dims for table in tables.values())
        if not is_variable and len(labels) < len(tables):
            raise SpecificationError(
                f"{next(iter(labels))} is a slice at {name} = {distinct[0]}, and no table lists the other "
                f"labels of {name}. Add such a table (NaN where unknown), or use drop_vars({name!r}) "
                "if the slice counts everyone."
            )
        if is_variable or len(distinct) > 1:
            tables |= {title: tables[title].expand_dims([name]) for title in labels}
        if not is_variable and len(distinct) > 1:
            tables[f"the labels of {name}"] = xr.DataArray(np.full(len(distinct), np.nan), {name: distinct})
    return tables


def _name_unnamed(tables: dict[str, xr.DataArray]) -> tuple[dict[str, xr.DataArray], list[str]]:
    """Match the unnamed side of a grid to other tables by its labels, where they leave no doubt."""
    known: Variables = {}
    unnamed: dict[tuple[str, Hashable], list[str]] = {}
    for title, table in tables.items():
        for name in table.dims:
            if name in PLACEHOLDERS and (source := table[name].attrs.get(UNNAMED)):
                unnamed.setdefault((source, name), []).append(title)
            elif table.sizes[name] > len(known.get(name, ())):
                known[name] = table.get_index(name)
    tables, notes = dict(tables), []
    for (source, placeholder), titles in unnamed.items():
        labels = max((tables[title].get_index(placeholder) for title in titles), key=len)
        beside = {name for title in titles for name in tables[title].dims if name != placeholder}
        alike = [name for name in known if name not in beside and labels.isin(known[name]).any()]
        if len(alike) == 1 and _tell_same_variable(labels, known[alike[0]]):
            name = alike[0]
            notes.append(f"The {placeholder}s of {source} are taken to be {name}, which has the same labels.")
        elif alike:
            raise SpecificationError(
                f"{source} does not say which variable its {placeholder}s are; they might be {alike[0]}. "
                "Write both names in its top left cell, as in 'profession \\ department'."
            )
        else:
            name = f"{placeholder} of {source}" if placeholder in known else placeholder
            known[name] = labels
        if name != placeholder:
            tables |= {title: tables[title].rename({placeholder: name}) for title in titles}
    return tables, notes


def _tell_same_variable(first: Iterable[object], second: Iterable[object]) -> bool:
    """Equal labels suggest one variable, unless they are codes or answers that any variable might have."""
    texts = [str(label) for label in first]
    is_generic = all(text.isdigit() or text.casefold() in _ANSWERS for text in texts)
    return not is_generic and set(texts) == {str(label) for label in second}
