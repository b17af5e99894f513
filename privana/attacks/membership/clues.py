"""All that an attacker who holds the record can read off a release, as named numbers."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from privana.attacks.membership import models, rows
from privana.attacks.membership.rows import Clues
from privana.graph.node import Array
from privana.values.equality import is_number, key
from privana.values.layouts import Frame, Layout, Tensor

Name: TypeAlias = tuple[Any, Any, int]
"""What a clue is, where in the release it was found, and how many numbers it has."""

_MOST_PARTS = 32
_MOST_CELLS = 400
_DEEPEST = 4


class Reader:
    """Walks through a release, and turns each kind of part over to the attackers that suit it."""

    def __init__(self, row: pd.DataFrame, fits: list[tuple[models.Fits, models.Fits]], plain: bool):
        """``plain`` is for a release of no fixed form, whose numbers and cells must be found too."""
        self._row, self._fits, self._plain = row, fits, plain
        self._record = {name: column.iloc[0] for name, column in row.items()}
        self._queries: dict[Hashable, list[models.Query]] = {}
        self.paths: set[Hashable] | None = None
        """The parts of a release that are worth a look, once that is known."""

    def read(self, outputs: Sequence[Any]) -> list[dict[Name, Array]]:
        found: list[dict[Name, Array]] = []
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for output in outputs:
                found.append({(*name, len(x)): x for name, x in self._walk(output, ()) if len(x)})
        return found

    def read_stacked(self, layout: Layout, leaves: Sequence[Array]) -> list[dict[Name, Array]] | None:
        """The same for many releases at once, if each is one array or one whole frame of numbers."""
        columns: dict[Any, Array] = {}
        if isinstance(layout, Tensor) and len(layout.shape) == 1:
            columns = {0: leaves[0]}
        elif isinstance(layout, Tensor) and len(layout.shape) == 2:
            columns = dict(enumerate(np.moveaxis(leaves[0], 2 if self._by_row(layout.shape) else 1, 0)))
        elif isinstance(layout, Frame) and not layout.order and leaves[0].all() and leaves[1].all():
            numeric = all(isinstance(column, Tensor) for column in layout.columns)
            if numeric and self._record.keys().isdisjoint(layout.index.names):
                columns = dict(zip(layout.names, leaves[2:]))
        if not columns or not all(map(is_number, self._record.values())):
            return None
        count, clues = len(leaves[0]), {}
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, np.linalg.LinAlgError):
            for words, clue in rows.in_columns(columns, self._record):
                if np.size(clue):
                    clues[words, (), np.size(clue) // count] = np.reshape(clue, (count, -1))
        return [{name: clue[i] for name, clue in clues.items()} for i in range(count)]

    def _by_row(self, shape: tuple[int, ...]) -> bool:
        """Whether the records of a matrix seem to be its rows."""
        return shape[1] == len(self._record) or (shape[0] != len(self._record) and shape[1] <= shape[0])

    def _walk(self, value: Any, path: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Any, Any], Array]]:
        """A look that fails only leaves this attacker the weaker."""
        with contextlib.suppress(Exception):
            for words, clue in self._look(value, path) if self.paths is None or path in self.paths else ():
                yield (words, path), np.asarray(clue, float).ravel()
        if len(path) < _DEEPEST:
            for name, part in itertools.islice(self._parts(value), _MOST_PARTS):
                yield from self._walk(part, (*path, name))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return ((key(name), part) for name, part in value.items())
        if isinstance(value, list | tuple):
            return enumerate(value) if len(value) <= _MOST_PARTS else ()
        if isinstance(value, pd.DataFrame | pd.Series | np.ndarray | type):
            return ()
        return () if models.is_model(value) else getattr(value, "__dict__", {}).items()

    def _look(self, value: Any, path: tuple[Hashable, ...]) -> Clues:
        record = self._record
        if is_number(value):
            yield from [("a number in the release", value)] * self._plain
        elif value is None or isinstance(value, str | bytes):
            yield from [(("a word in the release", value), 1)] * self._plain
            if isinstance(value, str):
                yield "the record's values in a text", [value.count(str(own)) for own in record.values()]
        elif isinstance(value, pd.DataFrame | pd.Series):
            yield from self._in_table(value.to_frame() if value.ndim == 1 else value)
        elif isinstance(value, Mapping):
            yield from self._in_mapping(value)
        elif isinstance(value, np.ndarray | list | tuple | set | frozenset):
            yield from self._in_items(
                sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            )
        elif models.is_model(value):
            for name, part in getattr(value, "__dict__", {}).items():
                if name.endswith("_") and _is_small(part):  # what it has learnt, and not its settings
                    yield ("a parameter of the model", name), part
            if (place := (path, type(value).__name__)) not in self._queries:
                self._queries[place] = models.queries_for(value, self._row, self._fits)
            for i, query in enumerate(self._queries[place]):
                yield from (((words, i), clue) for words, clue in models.asked(value, query))
        elif self._plain and not hasattr(value, "__dict__"):
            yield ("a value in the release", key(value)), 1

    def _in_table(self, table: pd.DataFrame) -> Clues:
        columns = dict(table.items())
        if self._plain:
            yield "the size of the release", table.shape
            yield from rows.own_cells(table, self._record)
        if self._plain and table.size <= _MOST_CELLS and not isinstance(table.index, pd.RangeIndex):
            labels = list(map(str, table.index))
            for name, column in columns.items():
                if rows.is_numeric(column):
                    cells = zip(labels, rows.floats(column))
                    yield from ((("a cell of the table", name, label), x) for label, x in cells)
        if self._record.keys().isdisjoint(table.index.names):
            yield from rows.in_columns(columns, self._record)

    def _in_mapping(self, value: Mapping[Any, Any]) -> Clues:
        if self._plain and all(map(is_number, value.values())):  # counts, as in a Counter
            yield "the size of the release", len(value)
            own = set(self._record.values())
            under = (
                x for name, x in value.items() if own.issuperset(name if type(name) is tuple else [name])
            )
            yield "the record's own cells", sum(under)
            if _MOST_PARTS < len(value) <= _MOST_CELLS:
                yield from ((("a cell of the table", key(name)), x) for name, x in value.items())
        elif (
            len({np.shape(part) for part in value.values()}) == 1 and np.ndim(next(iter(value.values()))) == 1
        ):
            yield from rows.in_columns({name: np.asarray(part) for name, part in value.items()}, self._record)

    def _in_items(self, items: Any) -> Clues:
        yield from [("the size of the release", len(items))] * self._plain
        if isinstance(items[0], Mapping):
            yield from rows.in_columns(dict(pd.DataFrame(items).items()), self._record)
            return
        array = np.asarray(items)
        if self._plain and rows.is_numeric(array):
            flat = array.ravel()[:_MOST_CELLS]
            for i in range(0, len(flat), 16):  # in pieces, as the length may vary
                yield ("a number in the release", i), flat[i : i + 16]
        if array.ndim == 1 and len(array) > 1 and (rows.is_numeric(array) or isinstance(items[0], str)):
            yield from rows.in_columns({0: array}, self._record)
        elif array.ndim == 2:
            by_row = self._by_row(array.shape)
            columns = (
                (array.T if by_row else array) if rows.is_numeric(array) else zip(*items) if by_row else items
            )
            yield from rows.in_columns(dict(enumerate(map(np.asarray, columns))), self._record)


def _is_small(value: Any) -> bool:
    return is_number(value) or (
        isinstance(value, np.ndarray) and rows.is_numeric(value) and value.size <= _MOST_CELLS
    )


def in_words(name: Any) -> str:
    while isinstance(name, tuple):
        name = name[0]
    return str(name)
