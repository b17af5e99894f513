"""Arrays of terms. An element is a term and a record, so that like records share one template."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from privana.engines.elimination.terms import FEW, GROUND, Bag, Term, Terms
from privana.engines.elimination.work import RECORD_SECONDS
from privana.errors import Declined
from privana.factors.sparse import group
from privana.graph.node import Array

_MOST_RECORDS = 64


class Elements(NamedTuple):
    """The term's number and the record of each element: arrays of one shape, or two plain numbers."""

    numbers: Any
    records: Any

    def moved(self, move: Callable[[Array], Any]) -> Elements:
        numbers, records = move(np.asarray(self.numbers)), move(np.asarray(self.records))
        return Elements(numbers, records) if np.ndim(numbers) else Elements(int(numbers), int(records))

    def column(self, place: int) -> Elements:
        return self.moved(lambda x: x[..., place])


class Elementwise:
    """Works on arrays of terms at the cost of their distinct terms, not of their size."""

    def __init__(self, terms: Terms):
        self.terms = terms

    def bag(self, *parts: Elements) -> Bag:
        """All the elements of the parts, with like records in batches."""
        numbers, records = end_to_end(parts)
        order = np.argsort(numbers, kind="stable")
        numbers, records = numbers[order], records[order]
        starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        self._foresee(len(starts))
        single: list[Term] = []
        batches = []
        for start, end in zip(starts, [*starts[1:], len(numbers)]):
            term = self.terms.all[numbers[start]]
            if end - start > FEW:
                batches.append((term, records[start:end]))
            else:
                single += [self.terms.ground(term, record) for record in records[start:end].tolist()]
        return Bag(tuple(single), tuple(batches))

    def ground(self, elements: Elements) -> list[Term]:
        """A ground term for each element, in flat order."""
        self._foresee(np.size(elements.numbers))
        numbers, records = (np.ravel(side).tolist() for side in elements)
        return [self.terms.ground(self.terms.all[number], record) for number, record in zip(numbers, records)]

    def _foresee(self, count: int) -> None:
        self.terms.budget.foresee(count * RECORD_SECONDS, f"taking {count:,} unlike values one at a time")

    def _elementwise(
        self, make: Callable[..., Term], operands: Sequence[Elements], own: Any = None
    ) -> Elements:
        """``make`` of each distinct combination of terms. Operands from another record are made ground."""
        terms = self.terms
        if own is None and all(type(operand.numbers) is int for operand in operands):
            record = max([operand.records for operand in operands])
            term = make(
                *[terms.all[n] if r == record else terms.ground(terms.all[n], r) for n, r in operands]
            )
            return Elements(term.number, record if term.sources else GROUND)
        shape = np.broadcast_shapes(np.shape(own), *(np.shape(operand.numbers) for operand in operands))
        lifted = [operand.records for operand in operands if np.max(operand.records, initial=GROUND) > GROUND]
        records = np.full(shape, GROUND) if own is None else own
        for candidate in sorted(lifted, key=lambda x: -int(np.ptp(x))) if own is None else ():
            records = np.where(records == GROUND, candidate, records)
        columns = [np.broadcast_to(self._aligned(operand, records), shape).ravel() for operand in operands]
        codes, members = group([x for x in columns if x.size and x.min() < x.max()], records.size)
        self._foresee(len(members))
        rows = zip(*(column[members].tolist() for column in columns)) if columns else [()]
        made = [make(*[terms.all[number] for number in row]) for row in rows]
        if len(made) == 1:
            return Elements(
                *(np.broadcast_to(x, shape) for x in (made[0].number, records if made[0].sources else GROUND))
            )
        numbers = np.array([term.number for term in made], np.intp)[codes].reshape(shape)
        if not all(term.sources for term in made):
            records = np.where(
                np.array([bool(term.sources) for term in made])[codes], records.ravel(), GROUND
            )
        return Elements(numbers, records.reshape(shape))

    def _aligned(self, operand: Elements, records: Array) -> Any:
        if (
            np.max(operand.records, initial=GROUND) == GROUND
            or not (apart := operand.records != records).any()
        ):
            return operand.numbers
        apart &= np.not_equal(operand.records, GROUND)
        strays = operand.moved(lambda x: np.broadcast_to(x, apart.shape)[apart])
        codes, members = group(strays, len(strays.numbers))
        grounded = self.ground(strays.moved(lambda x: x[members]))
        numbers = np.broadcast_to(operand.numbers, apart.shape).copy()
        numbers[apart] = np.array([term.number for term in grounded], np.intp)[codes]
        return numbers


def refuse_many_records(parts: Sequence[Elements], reader: str) -> None:
    """Decline before the joint outcomes of many separate records are even begun."""
    records = end_to_end(parts).records
    if (count := np.count_nonzero(np.bincount(records + 1)[1:])) > _MOST_RECORDS:
        raise Declined(f"{reader} {count:,} records at once, and they have too many joint outcomes")


def end_to_end(parts: Sequence[Elements]) -> Elements:
    if all(type(part.numbers) is int for part in parts):
        return Elements(*np.array(parts, np.intp).reshape(-1, 2).T)
    return Elements(*(np.concatenate([np.ravel(x) for x in side]) for side in zip(*parts)))


def stacked(parts: Sequence[Elements], shape: tuple[int, ...]) -> Elements:
    return Elements(*(np.stack(side, axis=-1) for side in zip(*parts))).moved(lambda x: x.reshape(shape))
