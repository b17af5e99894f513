"""Comparisons of a column of ``Records`` with a value that it never holds, which would count nobody."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from privana.errors import SpecificationError
from privana.lifting.proxies.base import Traced
from privana.lifting.proxies.labels import Labels
from privana.networks.node import unknown
from privana.spec.records import Records
from privana.values.columns import Coded, is_plain
from privana.values.equality import is_missing, is_number


class Misspellings:
    """A comparison in a loop over a list of codes may miss some of them, as long as one is held."""

    def __init__(self, tables: Sequence[Records]):
        self._columns = [
            column
            for table in tables
            for column in zip(table.source.names, table.source.columns, table.value.nodes[2:])
        ]
        self._missed: dict[Hashable, tuple[Any, Coded, Any] | None] = {}

    def note(self, site: Hashable, a: Any, b: Any) -> None:
        side, value = (a, b) if isinstance(a, Traced) else (b, a)
        plain = isinstance(value, str) or (is_number(value) and not is_missing(value))
        if not (plain and self._columns) or self._missed.get(site, ()) is None:
            return
        column = side.column if isinstance(side, Traced) and type(side).__name__ == "Series" else None
        labels: Any = side.labels if isinstance(side, Labels) else ()
        labels = column.labels.values if column is not None and column.labels else labels
        for name, coded, leaf in self._columns:
            if is_plain(coded.dtype):
                same = column is not None and column.node is leaf and not labels
            else:
                same = len(labels) == len(coded.values) and all(map(operator.is_, labels, coded.values))
            if same:
                self._missed[site] = None if _may_hold(coded, value) else (name, coded, value)
                return

    def check(self) -> None:
        for name, coded, value in filter(None, self._missed.values()):
            error = unknown(f"The column {name!r} is never", value, coded.series().tolist())
            raise SpecificationError(
                f"{error} If nobody is meant to match, list the value among the categories of a categorical "
                "column, or use isin."
            )


def _may_hold(coded: Coded, value: Any) -> bool:
    if is_plain(coded.dtype) or coded.dtype.kind in "biuf":
        return not isinstance(value, str)
    with contextlib.suppress(TypeError, ValueError):
        listed = value in getattr(coded.dtype, "categories", ())
        return listed or coded.dtype.kind in "mM" or bool((coded.series() == value).any())
    return True
