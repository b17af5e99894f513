"""What is to be solved: the terms that matter, with like records gathered into plates."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privana.engines.elimination.terms import FEW, Term
from privana.errors import Declined
from privana.graph.node import Array


@dataclass(frozen=True, eq=False)
class Problem:
    targets: tuple[Term, ...] = ()
    """Those whose joint distribution is wanted."""
    conditions: tuple[Term, ...] = ()
    watched: tuple[Term, ...] = ()
    """Those whose separate distributions are wanted."""
    plates: tuple[Term, ...] = ()
    """Plates that matter even if no total reads them."""
    of_record: bool = False
    """Whether this is the problem of one record of a plate, to which all ground terms are given."""

    @property
    def roots(self) -> tuple[Term, ...]:
        return (*self.conditions, *self.plates, *self.watched, *self.targets)

    @cached_property
    def terms(self) -> list[Term]:
        """All that the roots read, inputs first."""
        return walk(self.roots, lambda term: () if self.is_given(term) else term.inputs)

    def is_given(self, term: Term) -> bool:
        return self.of_record and not term.sources

    @cached_property
    def given(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if self.is_given(term) and term.op != "const")

    @cached_property
    def probes(self) -> dict[Term, list[Term]]:
        """All that is asked about each continuous draw, here or in a plate."""
        found: dict[Term, list[Term]] = {}
        for term in self.terms:
            if term.op == "probe" and not self.is_given(term):
                found.setdefault(term.inputs[0], []).append(term)
            elif term.op == "plate":
                for draw, probes in term.param.record.probes.items():
                    if not draw.sources:
                        found.setdefault(draw, []).extend(probes)
        return found

    def in_advance(self, draw: Term) -> list[Term]:
        """The probes for which a draw is cut at every level that they could have, before any is known.

        A draw that meets only a few levels waits for them, and is cut at just those.
        """
        moving = [x for x in self.probes[draw] if any(level.op != "const" for level in x.inputs[1:])]
        if len({x.inputs[1:] for x in moving}) < FEW:
            return [x for x in moving if x.sources and not draw.sources]
        return [x for x in moving if x.param != ("hit",) or (x.sources and not draw.sources)]

    def parents(self, term: Term) -> tuple[Term, ...]:
        """The terms, other than constants, that must be known before this one."""
        if self.is_given(term):
            return ()
        inputs = term.inputs
        if term in self.probes:
            early = set(self.in_advance(term))
            inputs += tuple(level for x in self.probes[term] if x not in early for level in x.inputs[1:])
        return tuple(dict.fromkeys([parent for parent in inputs if parent.op != "const"]))


@dataclass(frozen=True, eq=False)
class Plate:
    """Records that are alike, and independent once the terms that they share are known."""

    records: Array
    record: Problem
    totals: tuple[Term, ...]
    """For each target of ``record``, the total that every record adds it to."""


def walk(
    roots: Iterable[Term], parents: Callable[[Term], Sequence[Term]], done: Container[Term] = ()
) -> list[Term]:
    """The roots and all that they need, but for those ``done``, parents first."""
    order: list[Term] = []
    finished: dict[Term, bool] = {}
    stack = [(term, False) for term in roots][::-1]
    while stack:
        term, entered = stack.pop()
        if entered:
            finished[term] = True
            order.append(term)
        elif term not in finished:
            if term not in done:
                finished[term] = False
                stack.append((term, True))
                stack += [(parent, False) for parent in parents(term)[::-1]]
        elif not finished[term]:
            raise Declined("a value is compared with, or added to, something that is computed from itself")
    return order


def names(term: Term) -> str:
    """The continuous draws under a term, in the user's words."""
    under = walk(
        [term], lambda x: [y for y in (*x.inputs, *(x.bag.members if x.bag else ())) if y.continuous]
    )
    found = list(dict.fromkeys(repr(x.origin[0].param.name) for x in under if x.origin))
    return ", ".join(found[:3]) + (" and others" if len(found) > 3 else "")


def column_of(term: Term, rows: int) -> Array:
    """A constant, once for each row."""
    return np.full(rows, term.param)
