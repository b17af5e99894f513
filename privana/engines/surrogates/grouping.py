"""One table of a result as a function of the count of each kind of record, as ``GROUP BY`` makes it.

A file of one kind alone shows the groups that the kind is in, and what it adds to each of their cells.
A row, or a cell, is shown once enough records are in it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from privana.engines.surrogates.rows import Order, Row, is_amount
from privana.errors import Declined
from privana.graph import build
from privana.graph.node import Array, Node
from privana.graph.plan import Plan
from privana.values.equality import key

Tally = Callable[[Array], Node]
"""From a weight for each group and kind, to each group's total over the records."""
Example = tuple[Array, list[Row]]
"""The count of each kind, and the rows that the real code gave."""
_STEPS = (1, 0.1, 0.01, 0.001, 0.0001, 5, 10, 3)
_ROUNDINGS = [None, *itertools.product(_STEPS, ("half up", "half even", "down"))]
_MOST_CELLS = 4_000_000
_NO_FIT = "its cells are not sums or means over groups of records"


def by_counts(counts: Node) -> Tally:
    return lambda weights: build.reduce("sum", build.apply("multiply", weights, counts))


def by_records(kinds: Node) -> Tally:
    """In the form of a table that is traced. A kind that is one past the last adds nothing."""

    def tally(weights: Array) -> Node:
        size, layers = weights.shape[0], []
        left = np.pad(weights, ((0, 0), (0, 1)))
        everywhere = (weights == weights[:, :1]).all(axis=1)
        left[everywhere] = 0
        while left.any():
            group, each = (left != 0).argmax(axis=0), np.arange(left.shape[1])
            amounts = build.lookup(left[group, each], kinds)
            layers.append(build.bincount(build.lookup(group, kinds), size, amounts))
            left[group, each] = 0
        if not layers or (weights[:, 0] * everywhere).any():
            layers.append(build.const(weights[:, 0] * everywhere * kinds.size))
        return functools.reduce(functools.partial(build.apply, "add"), layers)

    return tally


def close(a: Array, b: Array) -> Array:
    return np.isclose(a, b, rtol=1e-11, atol=1e-11) if "f" in (a.dtype.kind, b.dtype.kind) else a == b


@dataclass
class Column:
    place: int
    members: Array
    """For each group, the kinds that give it a number here."""
    weights: Array
    kind: type
    marks: set[Hashable]
    """What stands in place of a number."""
    least: int = 1
    mean: bool = False
    rounding: tuple[float, str] | None = None
    """To multiples of what, and which way."""

    def values(self, tally: Tally) -> Node:
        value = tally(self.weights)
        if self.mean:
            value = build.apply("divide", value, build.apply("maximum", tally(self.members.astype(int)), 1))
        if self.rounding:
            step, way = self.rounding
            scaled = (
                build.apply("divide", value, step) if step > 1 else build.apply("multiply", value, 1 / step)
            )
            lifted = build.apply("add", scaled, 1e-9 + (way == "half up") / 2)
            whole = build.apply("rint", scaled) if way == "half even" else build.apply("floor", lifted)
            value = build.apply("multiply", whole, step)
        return value


class Grouping:
    def __init__(self, alone: Sequence[list[Row]], examples: Sequence[Example], records: int):
        """``alone`` has the rows for a file of each kind."""
        pure, mixed = ([row for rows in some for row in rows] for some in (alone, [x for _, x in examples]))
        if len(widths := {len(row) for row in (*pure, *mixed)}) > 1:
            raise Declined("its rows differ in length")
        self._width, self._records = max(widths, default=0), records
        shown = [[{key(row[i]) for row in rows} for rows in (pure, mixed)] for i in range(self._width)]
        self._keys = [i for i, (listed, seen) in enumerate(shown) if seen <= listed]
        self._groups = {group: i for i, group in enumerate(dict.fromkeys(map(self._group, pure)))}
        if len(self._groups) * len(alone) > _MOST_CELLS:
            raise Declined("it has too many groups")
        self.members = np.zeros((len(self._groups), len(alone)), bool)
        for kind, rows in enumerate(alone):
            self.members[[self._groups[self._group(row)] for row in rows], kind] = True
        self.least = 1
        places = [i for i in range(self._width) if i not in self._keys]
        self.columns = [self._column(place, alone, [*pure, *mixed]) for place in places]
        listed = [self._listed(rows) for rows in (*alone, *(rows for _, rows in examples))]
        self._order = Order.of(listed, [*self._keys, *places])

    def _group(self, row: Row) -> Hashable:
        return tuple(key(row[i]) for i in self._keys)

    def _listed(self, rows: Sequence[Row]) -> list[tuple[Hashable, Row]]:
        return [(self._group(row), row) for row in rows]

    def _column(self, place: int, alone: Sequence[list[Row]], seen: Sequence[Row]) -> Column:
        kinds = {np.asarray(row[place]).dtype.kind for row in seen if is_amount(row[place])}
        marks = {key(row[place]) for row in seen if not is_amount(row[place])}
        if kinds not in ({"i"}, {"u"}, {"f"}) or len(marks) > 1:
            raise Declined(_NO_FIT)
        kind = float if kinds == {"f"} else int
        members, weights = np.zeros_like(self.members), np.zeros(self.members.shape, kind)
        for i, rows in enumerate(alone):
            for row in (row for row in rows if is_amount(row[place])):
                group = self._groups[self._group(row)]
                members[group, i], weights[group, i] = True, row[place]
        return Column(place, members, weights, kind, marks)

    def read(self, rows: Sequence[Row]) -> list[Array] | None:
        """The values of ``nodes`` for a real table. ``None`` if it shows anything that they do not."""
        if any(len(row) != self._width for row in rows):
            return None
        listed = self._listed(rows)
        places = [self._groups.get(group, -1) for group, _ in listed]
        if -1 in places or len(set(places)) < len(places) or not self._order.holds(listed):
            return None
        found = [np.isin(np.arange(len(self._groups)), places)]
        for column in self.columns:
            shown = np.zeros(len(self._groups), bool)
            values: Array = np.zeros(len(self._groups), column.kind)
            for place, cell in zip(places, (row[column.place] for row in rows)):
                if is_amount(cell) and np.asarray(cell).dtype.kind in ("f" if column.kind is float else "iu"):
                    shown[place], values[place] = True, cell
                elif key(cell) not in column.marks:
                    return None
            found += [shown, values]
        return found

    def nodes(self, tally: Tally) -> list[Node]:
        """Which rows are shown, and for each column which cells are, and their numbers."""
        found = [rows := build.apply("greater_equal", tally(self.members.astype(int)), self.least)]
        for column in self.columns:
            shown = rows
            if column.least > self.least or (column.members != self.members).any():
                enough = build.apply("greater_equal", tally(column.members.astype(int)), column.least)
                shown = build.both(rows, enough)
            found += [shown, build.where(shown, column.values(tally), 0)]
        return found

    def _read_all(self, examples: Sequence[Example]) -> tuple[Array, list[Array]]:
        read = [self.read(rows) for _, rows in examples]
        if any(found is None for found in read):
            raise Declined("its rows are not those of fixed groups of records")
        return np.array([counts for counts, _ in examples]), [np.array(x) for x in zip(*read)]

    def undecided(self, examples: Sequence[Example]) -> Iterator[tuple[Array, int]]:
        """Set each least size to the lowest that fits. Yields some kinds, and a count of them to try next."""
        counts, (rows, *cells) = self._read_all(examples)
        parts: list[tuple[Grouping | Column, Array, Array]] = [(self, rows, np.ones_like(rows))]
        parts += [(column, shown, rows) for column, shown in zip(self.columns, cells[::2])]
        for part, shown, among in parts:
            sizes = counts @ part.members.T
            part.least = int(sizes[among & ~shown].max(initial=0)) + 1
            most = int(sizes[shown].min(initial=self._records))
            if most < part.least:
                raise Declined("what it hides does not go by the number of records")
            partial = part.members[part.members.any(axis=1) & ~part.members.all(axis=1)]
            if most > max(part.least, self.least) and len(partial):
                yield partial[0], (max(part.least, self.least) + most - 1) // 2

    def fit(self, examples: Sequence[Example]) -> None:
        """Settle whether each column is a sum or a mean, and how it is rounded."""
        counts, (_, *cells) = self._read_all(examples)
        hole = build.placeholder("counts", counts.shape[1:], int)
        for column, shown, real in zip(self.columns, cells[::2], cells[1::2]):
            alone, best = column.weights, (np.inf, column.weights, False, _ROUNDINGS[0])
            for column.mean, column.rounding in ((m, r) for r in _ROUNDINGS for m in (False, True)):
                weights = alone if column.mean else alone / self._records
                banded = column.rounding and column.rounding[0] > 1 and not column.mean
                weights = np.rint(weights) if banded else weights  # the files of one kind were rounded too
                whole = (weights == np.rint(weights)).all()
                column.weights = weights.astype(int) if whole else weights
                plan = Plan([column.values(by_counts(hole))], given=[hole])
                (guess,) = plan.run(len(counts), np.random.default_rng(0), {hole: counts})
                misses = (shown & ~close(guess, real)).any(axis=1).sum()
                best = min(best, (misses, column.weights, column.mean, column.rounding), key=lambda x: x[0])
                if not misses:
                    break
            misses, column.weights, column.mean, column.rounding = best
            if misses > 1:
                raise Declined(_NO_FIT)
