"""The variables of a release: which dimensions of which tables are the same thing, and their labels."""

import re
from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import SpecificationError
from .formats.record import READING
from .marks import ASK_FOR_EMPTY, is_answer, plain

Variables = dict[Hashable, pd.Index]

# Coordinates that give the range of each suppressed cell.
RANGE = ("at_least", "at_most")
# Coordinates that mark the cells that cannot occur, and those that are neither printed nor suppressed.
IMPOSSIBLE, UNLISTED = "is_impossible", "is_unlisted"
ANNOTATIONS = (*RANGE, IMPOSSIBLE, UNLISTED)
# A grid need not name its variables. Their coordinates then carry this attribute, which holds the file.
UNNAMED = "unnamed_in"
_PLACEHOLDER = re.compile(r"(row|column)( \d+)?")


def describe_cell(cell: Mapping[Hashable, object]) -> str:
    """``sex = f and age = 30``."""
    return " and ".join(f"{name} = {label}" for name, label in cell.items()) or "the total"


def missing_rows(table: xr.DataArray) -> str | None:
    """What a label is that a file leaves out: "zero", "suppressed" or "unknown". A slice leaves out more."""
    return table.attrs.get("empty") if table.attrs.get("cells") == table.size else None


def align(tables: dict[str, xr.DataArray]) -> tuple[dict[str, xr.DataArray], Variables, list[str]]:
    """The tables with one dimension for each variable, all labels of each, and what had to be assumed."""
    tables, notes = _name_unnamed(_same_names(_restore_slices(_narrowed(tables))))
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
    return tables, variables, notes


def _same_names(tables: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Names that differ only in case or spacing are one variable, unless some table has both."""
    spellings: dict[str, Hashable] = {}
    renames = {
        name: spellings.setdefault(plain(name), name)
        for table in tables.values()
        for name in table.indexes
        if UNNAMED not in table[name].attrs
    }
    for table in tables.values():
        for first, second in combinations(table.dims, 2):
            if plain(first) == plain(second):
                renames |= {first: first, second: second}
    return {
        title: table.rename(own)
        if (own := {n: renames[n] for n in table.dims if renames.get(n, n) != n})
        else table
        for title, table in tables.items()
    }


def _all_labels(
    name: Hashable, listed: dict[str, pd.Index], tables: dict[str, xr.DataArray], notes: list[str]
) -> pd.Index:
    """The labels of one variable. ``tables`` are respelled to match them."""
    fullest = max(listed, key=lambda title: len(listed[title]))
    labels = listed[fullest]
    # Where all tables leave out their empty rows, none need list every label.
    may_differ = all(missing_rows(tables[title]) == "zero" for title in listed)
    for title, own in listed.items():
        has_labels = {name in tables[title].coords, name in tables[fullest].coords}
        if has_labels != {True} and (True in has_labels or len(own) != len(labels)):
            raise SpecificationError(
                f"{name} cannot be matched between {fullest} and {title} without labels. "
                "Give it coordinates in both."
            )
        if own.equals(labels) or (labels.get_indexer(own) >= 0).all():
            continue
        listed[title] = own = _respelled(own, labels)
        tables[title] = tables[title].assign_coords({name: own})
        if len(strays := own[labels.get_indexer(own) < 0]) and not may_differ:
            raise SpecificationError(
                f"{title} has {name} = {strays.tolist()[0]!r}, which {fullest} lacks "
                f"(it has {_some(labels)}). Spell the labels alike, and let one table list them all."
            )
        labels = labels.append(strays) if len(strays) else labels
    for title, own in listed.items():
        if len(own) < len(labels):
            lacking, empty = _some(labels[~labels.isin(own)]), missing_rows(tables[title])
            if empty == "unknown":
                raise SpecificationError(
                    f"{title} has no row for {name} = {lacking}. That may mean zero, or that it is withheld "
                    f"or not covered, which counts as suppressed. {ASK_FOR_EMPTY}"
                )
            verb = "count no one with" if empty == "zero" else "say nothing of"
            notes.append(f"{title} is taken to {verb} {name} = {lacking}.")
    return labels


def _respelled(own: pd.Index, labels: pd.Index) -> pd.Index:
    """Each label as ``labels`` spell it, where case and spacing leave no doubt."""
    spellings = dict(zip(map(plain, labels), labels))
    if len(spellings) < len(labels) or len(set(map(plain, own))) < len(own):
        return own
    return pd.Index([spellings.get(plain(label), label) for label in own], tupleize_cols=False)


def _some(labels: pd.Index) -> str:
    return ", ".join(map(repr, labels[:6].tolist())) + (", ..." if len(labels) > 6 else "")


def _narrowed(tables: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Rows chosen with ``where={"sex": "f"}`` are a slice, if another table has that label of sex."""
    tables = dict(tables)
    for title, table in tables.items():
        for column, label in table.attrs[READING].where.items() if READING in table.attrs else ():
            indexes = (index for other in tables.values() for index in other.indexes.items())
            for name, labels in indexes:
                if (
                    plain(name) == plain(column)
                    and name not in table.dims
                    and plain(label) in map(plain, labels)
                ):
                    tables[title] = tables[title].assign_coords({name: label}).assign_attrs(cells=0)
    return tables


def _restore_slices(tables: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """``table.sel(sex="f")`` counts women only. Read as a margin, it would be taken to count everyone."""
    chosen: dict[Hashable, dict[str, object]] = {}
    for title, table in tables.items():
        for name, coordinate in table.coords.variables.items():
            if not coordinate.ndim and name not in ANNOTATIONS:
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
            # A variable that the user has renamed keeps the attribute.
            if _PLACEHOLDER.fullmatch(str(name)) and (source := table[name].attrs.get(UNNAMED)):
                unnamed.setdefault((source, name), []).append(title)
            elif table.sizes[name] > len(known.get(name, ())):
                known[name] = table.get_index(name)
    tables, notes = dict(tables), []
    for (source, placeholder), titles in unnamed.items():
        labels = max((tables[title].get_index(placeholder) for title in titles), key=len)
        beside = {name for title in titles for name in tables[title].dims if name != placeholder}
        keys = set(map(plain, labels))
        alike = [name for name in known if name not in beside and keys & set(map(plain, known[name]))]
        if len(alike) == 1 and tell_same_variable(labels, known[alike[0]]):
            name = alike[0]
            notes.append(f"By their labels, the {placeholder}s of {source} are taken to be {name}.")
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


def tell_same_variable(first: Iterable[object], second: Iterable[object]) -> bool:
    """Equal labels suggest one variable, unless they are codes or answers that any variable might have."""
    texts = list(map(plain, first))
    is_generic = all(text.isdigit() or is_answer(text) for text in texts)
    return not is_generic and set(texts) == set(map(plain, second))
