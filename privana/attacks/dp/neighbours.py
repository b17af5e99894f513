"""The four ways in which two inputs can be neighbours, and the pairs that are worth trying."""

from __future__ import annotations

import contextlib
import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from privana.attacks.dp.domain import Domain, Point
from privana.attacks.dp.supports import Support
from privana.errors import SpecificationError
from privana.graph.node import Array

T = TypeVar("T")
RELATIONS = ("replace_one", "add_remove", "one_by_1", "all_by_1")
Pair: TypeAlias = tuple[Point, Point]
_FEW = 24
"""A support of so many values is tried whole, and so many records are each tried."""


def _spread(count: int) -> list[int]:
    """The numbers below a count, the ends and the middle first: all of a few, and a choice of many."""
    steps = np.unique(np.geomspace(1, max(count / 2 + 1, 1), _FEW).astype(int)) - 1
    steps = np.arange(count) if count <= 2 * _FEW else steps
    inwards = [k for step in steps.tolist() for k in (count - 1 - step, step)]
    return list(dict.fromkeys([count - 1, count // 2, *inwards]))


def _in_turn(*streams: Iterable[T]) -> Iterator[T]:
    return (pair for row in itertools.zip_longest(*streams) for pair in row if pair is not None)


def checked_relation(relation: Any) -> str:
    if not isinstance(relation, str) or relation not in RELATIONS:
        raise SpecificationError(
            f"neighbours must be one of {', '.join(map(repr, RELATIONS))}; got {reprlib.repr(relation)}."
        )
    return relation


class Neighbours:
    """A relation on a domain. Its worst pairs lie at the program's own ``thresholds`` and ``extremes``."""

    def __init__(
        self,
        domain: Domain,
        relation: str,
        thresholds: Sequence[float] = (),
        extremes: Mapping[Support, Sequence[float]] = {},
    ):
        self.domain, self.relation, self.thresholds = (
            domain,
            checked_relation(relation),
            list(thresholds)[:12],
        )
        self.by_one = relation.endswith("by_1")
        self.landmarks = {
            support: self._landmarks(support, extremes.get(support, ())) for support in set(domain.supports)
        }
        """The values worth trying in each support, the most promising first."""
        self.units: Sequence[Array] = domain.records
        """The coordinates that may change together."""
        if self.by_one:
            self.units = list(np.arange(len(domain.supports))[:, None])
        self.movable = domain.removable if relation == "add_remove" else []
        if relation != "add_remove":
            moves = {s: any(len(self._reached(s, at)) for at in marks) for s, marks in self.landmarks.items()}
            self.movable = [i for i, u in enumerate(self.units) if any(moves[domain.supports[e]] for e in u)]
        if not self.movable:
            raise SpecificationError(
                f"No two inputs of the domain are neighbours by {relation!r}. "
                + ("It needs a vector or Records." if relation == "add_remove" else "Try 'replace_one'.")
            )

    def _landmarks(self, support: Support, extremes: Sequence[float]) -> list[float]:
        low, high = support.low, support.high
        marks: list[float] = [low, high, *extremes]
        if support.table:
            for column in np.nan_to_num(support.places).T:
                marks += [column.argmin(), column.argmax()]
            for column in np.nan_to_num(support.places).T:
                values, rows = np.unique(column, return_index=True)
                near: Array = values.searchsorted(self.thresholds)[:, None] + [0, -1, 1]
                marks += list(rows if len(rows) <= _FEW else rows.take(near.ravel(), mode="clip"))
        else:
            steps = (0, 1, -1) if support.whole else (0, 1e-6, -1e-6, 1, -1)
            marks += [at + step for step in steps for at in self.thresholds]
            marks += [0, (low + high) / 2, low + 1, high - 1]
        few = support.whole and high - low < 4 * _FEW
        marks += list(np.arange(low, high + 1) if few else np.linspace(low, high, 9))
        marks = [float(math.floor(at) if support.whole else at) for at in marks]
        return [at for at in dict.fromkeys(marks) if low <= at <= high]

    def _reached(self, support: Support, at: float) -> list[float]:
        """The values worth moving to."""
        if self.by_one:
            return list(support.within_one(at, self.relation == "one_by_1")[:_FEW].astype(float))
        return [other for other in self.landmarks[support] if other != at]

    def level(self, rank: int) -> Array:
        """Every coordinate at the landmark of this rank."""
        marks = {support: values[rank % len(values)] for support, values in self.landmarks.items()}
        return np.array([marks[support] for support in self.domain.supports])

    def stepped(self, at: Array, way: int) -> Array:
        """Every coordinate moved by 1, up or down, or as far as it can go."""
        moved = np.clip(at + way, self.domain.low, self.domain.high)
        known: dict[tuple[Support, float], float] = {}
        for i, support in enumerate(self.domain.supports):
            if support.table:
                if (support, at[i]) not in known:
                    reached = [at[i], *self._reached(support, at[i])]
                    known[support, at[i]] = max(reached) if way > 0 else min(reached)
                moved[i] = known[support, at[i]]
        return np.asarray(moved)

    def changed(self, background: Array, unit: int, first: Array, second: Array) -> Pair:
        """A pair that is alike but for one unit, which each reads from a point of its own."""
        a, b, index = background.copy(), background.copy(), self.units[unit]
        a[index], b[index] = first[index], second[index]
        return (Point(a), Point(a, unit)) if self.relation == "add_remove" else (Point(a), Point(b))

    def candidates(self, more: Iterable[Pair] = ()) -> Iterator[Pair]:
        """Distinct pairs, the most promising first. ``more`` take their turn among them."""
        domain, seen = self.domain, set()
        streams = [self._one_unit(), self._staircase(_spread(len(domain.records)))]
        if self.relation == "all_by_1":
            streams = [self._crossed(), self._all_units(), _in_turn(*streams)]
        for pair in _in_turn(more, *streams):
            if (name := frozenset(point.key for point in pair)) not in seen and len(name) == 2:
                seen.add(name)
                yield pair

    def across(self, before: Array, after: Array, record: int) -> Iterator[Pair]:
        """Pairs across a border between two points that differ in one record."""
        domain, index = self.domain, self.domain.records[record]
        if self.relation == "add_remove":
            near = {0, len(domain.records) - 1, record}.intersection(domain.removable)
            yield from ((Point(at), Point(at, absent)) for at in (after, before) for absent in sorted(near))
        elif not self.by_one:
            yield Point(before), Point(after)
            for at, end in itertools.product((before, after), (domain.low, domain.high)):
                yield self.changed(at, record, at, end)
        for at, way in itertools.product((before, after), (1, -1)) if self.by_one else ():
            moved = self.stepped(at, way)
            yield from (self.changed(at, unit, at, moved) for unit in index.tolist())
            yield from [(Point(at), Point(moved))] * (self.relation == "all_by_1")

    def _moves(self, rank: int) -> list[tuple[Array, Array]]:
        at = self.level(rank)
        if self.by_one:
            return [(at, self.stepped(at, 1)), (at, self.stepped(at, -1))]
        if self.relation == "add_remove":
            return [(at, at)]
        return [(at, self.level(other)) for other in ([1] if not rank else range(min(rank, 3)))]

    def _one_unit(self) -> Iterator[Pair]:
        """One unit moves among others that are all alike."""
        ranks = min(max(map(len, self.landmarks.values())), 4 * _FEW)
        units = [self.movable[i] for i in _spread(len(self.movable))]
        first = [(unit, rank) for rank in range(2) for unit in units[:2]]
        rest = _in_turn(
            itertools.product(units[:2], range(2, ranks)),
            itertools.product(units[2:], range(2)),
        )
        for unit, rank in itertools.chain(first, rest):
            for background in map(self.level, dict.fromkeys((rank, 0, 1))):
                for move in self._moves(rank):
                    yield self.changed(background, unit, *move)

    def stair(self, count: int) -> Array:
        """So many records at the top of their supports, and the others at the bottom."""
        at: Array = self.domain.low.copy()
        index = np.concatenate([np.empty(0, int), *self.domain.records[:count]])
        at[index] = self.domain.high[index]
        return at

    def _staircase(self, counts: Sequence[int]) -> Iterator[Pair]:
        """One record moves while so many others are high, for each count."""
        domain, movable = self.domain, set(self.movable)
        moves = [(domain.low, domain.high), (domain.high, domain.low)]
        if self.by_one:
            moves = [(domain.low, self.stepped(domain.low, 1)), (domain.high, self.stepped(domain.high, -1))]
        for count in counts:
            for unit in domain.records[count].tolist() if self.by_one else [count]:
                if unit in movable:
                    yield from (self.changed(self.stair(count), unit, *move) for move in moves)

    def _crossed(self) -> Iterator[Pair]:
        """High values that rise, then low ones that fall, and the reverse: the worst for a comparison."""
        low, high = self.domain.low, self.domain.high
        under, over = self.stepped(high, -1), self.stepped(low, 1)
        for count in _spread(len(low)):
            head = np.arange(len(low)) < count
            for up in (head, ~head):
                yield Point(np.where(up, under, over)), Point(np.where(up, high, low))

    def _all_units(self) -> Iterator[Pair]:
        """From each landmark, all rise, all fall, or some do each."""
        place: Array = np.arange(len(self.domain.low))
        for rank in range(min(max(map(len, self.landmarks.values())), _FEW)):
            at = self.level(rank)
            up, down = self.stepped(at, 1), self.stepped(at, -1)
            for rising in (place >= 0, place < 0, place < len(place) / 2, place < len(place) - 1, place > 0):
                yield Point(at), Point(np.where(rising, up, down))

    def near(self, pair: Pair, rng: np.random.Generator) -> Pair:
        """A random pair that is like this one."""
        a, b, absent = pair[0].at.copy(), pair[1].at.copy(), pair[0].absent
        absent = pair[1].absent if absent is None else absent
        moved = np.flatnonzero(a != b) if absent is None else self.domain.records[absent]
        supports, borders = (
            self.domain.supports,
            np.flatnonzero(np.diff(a).astype(bool) | np.diff(b).astype(bool)),
        )
        if (
            self.relation == "all_by_1" and len(borders) and rng.random() < 0.5
        ):  # a run of like elements grows
            i, j = rng.permutation(rng.choice(borders) + np.arange(2)).tolist()
            if supports[i] is supports[j]:
                a[i], b[i] = a[j], b[j]
                return Point(a), Point(b)
        i = int(rng.choice(moved) if len(moved) and rng.random() < 0.4 else rng.integers(len(a)))
        support = self.domain.supports[i]
        marks = self.landmarks[support]
        at = [
            marks[rng.integers(min(2, len(marks)))],
            marks[rng.integers(len(marks))],
            rng.uniform(support.low, support.high + support.whole),
            a[i] + rng.normal() * (support.high - support.low) * 10 ** rng.uniform(-3, -0.5),
            a[i],
        ][rng.choice(5, p=[0.3, 0.25, 0.15, 0.15, 0.15])]
        at = min(max(math.floor(at) if support.whole else at, support.low), support.high)
        if absent is not None or (i not in moved and self.relation != "all_by_1"):
            alike = [j for j, other in enumerate(self.domain.supports) if other is support and j not in moved]
            index = [i] if i in moved or rng.random() < 0.8 else alike
            a[index] = b[index] = at
        elif self.by_one:
            reached = self._reached(support, at) or [at]
            a[i], b[i] = rng.permutation([at, reached[rng.integers(len(reached))]])
        else:
            (a, b)[rng.integers(2)][i] = at
        return (Point(a), Point(b)) if absent is None else (Point(a), Point(a, absent))

    def given(self, pair: Any) -> Pair:
        """The points of two dicts of inputs, which must be neighbours."""
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise SpecificationError(f"pair is two dicts of inputs by name; got {reprlib.repr(pair)}.")
        domain, error = self.domain, SpecificationError(f"The pair are not neighbours by {self.relation!r}.")
        if self.relation == "add_remove":
            return self._given_with_absent(pair, error)
        a, b = domain.point(pair[0]), domain.point(pair[1])
        moved = a.at != b.at
        changed = sum(moved[unit].any() for unit in self.units)
        if not changed or (changed > 1 and self.relation != "all_by_1"):
            raise error
        for i in np.flatnonzero(moved) if self.by_one else ():
            support, single = domain.supports[i], self.relation == "one_by_1"
            near = abs(a.at[i] - b.at[i]) <= 1 + 1e-9
            if not (b.at[i] in support.within_one(a.at[i], single) if support.table else near):
                raise error
        return a, b

    def _given_with_absent(self, pair: Sequence[Any], error: Exception) -> Pair:
        domain = self.domain
        for long, short in (pair, pair[::-1]):
            try:
                whole = domain.point(long)
            except SpecificationError:
                if long is pair[0] and long is not short:
                    continue
                raise
            for absent in domain.removable:
                with contextlib.suppress(SpecificationError):
                    moved = np.flatnonzero(domain.point(short, absent).at != whole.at)
                    if np.isin(moved, domain.records[absent]).all():
                        return whole, Point(whole.at, absent)
            break
        raise error

    def inputs(self, pairs: Iterable[Pair]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Each pair as two dicts of inputs by name, as the function receives them."""
        return [(self.domain.inputs(a), self.domain.inputs(b)) for a, b in pairs]
