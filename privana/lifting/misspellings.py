"""Comparisons of a column of ``Records`` with a value that it never holds, which would count nobody."""

from __future__ import annotations

import contextlib
import difflib
import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from privana.errors import SpecificationError
from privana.lifting.proxies.base import Traced
from privana.lifting.proxies.labels import Labels
from privana.networks.node import unknown
from privana.spec.records import Records
from privana.values.columns import Coded, is_plain
from privana.values.equality import is_missing, is_number

_NO_ANSWER = frozenset(["", "-", "?", "missing", "n/a", "na", "nan", "none", "null", "unknown"])
"""Code that cleans its data looks for these, whether or not the attacker expects any."""


class Misspellings:
    """A list of codes, or a loop over one, may miss some of them, as long as one is held."""

    def __init__(self, tables: Sequence[Records]):
        self._columns = [
            column
            for table in tables
            for column in zip(table.source.names, table.source.columns, table.value.nodes[2:])
        ]
        self._missed: dict[Hashable, tuple[int, Any] | None] = {}
        self._seen: dict[tuple[Hashable, int], set[Any]] = defaultdict(set)

    def note(self, site: Hashable, a: Any, b: Any, among: bool = False) -> None:
        """With ``among``, ``b`` is a list, which is at fault only for a value that is nearly a label."""
        side, given = (a, b) if isinstance(a, Traced) else (b, a)
        if (i := self._column_of(side)) is None:
            return
        coded, seen = self._columns[i][1], self._seen[site, i]
        for value in given if among and type(given) in (list, tuple, set, frozenset) else [given][among:]:
            plain = isinstance(value, str) or (is_number(value) and not is_missing(value))
            if not plain or value in seen:
                continue
            seen.add(value)
            if _may_hold(coded, value):
                self._missed[site] = None
            elif _word(value) not in _NO_ANSWER and (not among or _is_near(coded, value)):
                self._missed.setdefault(site, (i, value))

    def _column_of(self, side: Any) -> int | None:
        column = side.column if isinstance(side, Traced) and type(side).__name__ == "Series" else None
        labels: Any = side.labels if isinstance(side, Labels) else ()
        labels = column.labels.values if column is not None and column.labels else labels
        for i, (_, coded, leaf) in enumerate(self._columns):
            if is_plain(coded.dtype):
                same = column is not None and column.node is leaf and not labels
            else:
                same = len(labels) == len(coded.values) and all(map(operator.is_, labels, coded.values))
            if same:
                return i
        return None

    def check(self) -> None:
        """Where the code names every label of a column, one more is a spare case."""
        for i, value in filter(None, self._missed.values()):
            name, coded, _ = self._columns[i]
            named = {x for (_, column), seen in self._seen.items() if column == i for x in seen}
            if _is_near(coded, value) or not named.issuperset(coded.series().dropna()):
                error = unknown(f"The column {name!r} is never", value, coded.series().tolist())
                raise SpecificationError(
                    f"{error} If nobody is meant to match, list the value among the categories of a "
                    "categorical column."
                )


def _word(value: Any) -> str:
    return str(value).strip().casefold()


def _is_near(coded: Coded, value: Any) -> bool:
    return bool(difflib.get_close_matches(_word(value), map(_word, coded.values), 1, 0.8))


def _may_hold(coded: Coded, value: Any) -> bool:
    if is_plain(coded.dtype) or coded.dtype.kind in "biuf":
        return not isinstance(value, str)
    with contextlib.suppress(TypeError, ValueError):
        listed = value in getattr(coded.dtype, "categories", ())
        return listed or coded.dtype.kind in "mM" or bool((coded.series() == value).any())
    return True
