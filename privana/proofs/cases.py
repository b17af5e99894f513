"""Case analysis on what changes: its domain is cut into cells, and each pair of cells is one case.

This is how a record is seen to fall in one bin of a histogram, and not in all of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from privana.budget import Budget
from privana.graph.node import Array
from privana.proofs.spans import SPAN_SECONDS, Span, span_of
from privana.proofs.terms import Term, under

MOST_CELLS = 100_000
MOST_KINDS = 400
_MOST_INPUTS = 12
_VALUES = 4_000_000
"""Held at once, over the terms and the cases."""


class Cases:
    """Some pairs of cells. ``first`` and ``second`` say which cell each run's inputs lie in."""

    def __init__(self, spans: dict[Term, Span], first: Array, second: Array, budget: Budget):
        self.spans, self.first, self.second, self.budget = spans, first, second, budget

    def span(self, term: Term) -> Span:
        """Of a term, in each cell."""
        if term not in self.spans:
            fill(self.spans, under([term], self.spans), self.budget)
        return self.spans[term]

    def sides(self, term: Term) -> tuple[Span, Span]:
        """Of a term, in each case's two runs."""
        span = self.span(term)
        first, second = (
            Span(*(x[at] if x.size > 1 else x for x in span)) for at in (self.first, self.second)
        )
        return first, second


def fill(spans: dict[Term, Span], terms: Sequence[Term], budget: Budget) -> None:
    for term in terms:
        if term not in spans:
            spans[term] = span = span_of(term, spans)
            budget.charge(
                SPAN_SECONDS * (1 + len(term.args) / 10 + span.low.size / 1000), "bounding each step"
            )


def cases_of(outputs: Sequence[Term], presence: Term | None, budget: Budget) -> Iterator[Cases]:
    """Cases that cover all neighbours, in both orders.

    With ``presence``, that input alone differs: it is true in one run and false in the other.
    """
    terms = under(outputs)
    inputs = [term for term in terms if term.op == "input" and term is not presence]
    local, most = local_terms(terms, inputs), MOST_KINDS * (1 if presence is None else 5)
    spans, count = (
        _kinds(terms, outputs, local, inputs, most, budget) if 0 < len(inputs) <= _MOST_INPUTS else ({}, 1)
    )
    cells = np.arange(count)
    if presence is not None:
        spans = {
            term: Span(*(np.tile(x, 2) if x.size > 1 else x for x in span)) for term, span in spans.items()
        }
        there = np.repeat([1.0, 0.0], count)
        spans[presence] = Span(there, there, np.asarray(True))
        yield Cases(spans, cells, cells + count, budget)
        yield Cases(spans, cells + count, cells, budget)
        return
    first, second = np.nonzero(near({term: spans[term] for term in inputs if count > 1}, count))
    size = max(_VALUES // max(sum(term.moved for term in terms), 1), 1)
    for start in range(0, len(first), size):
        yield Cases(spans, first[start : start + size], second[start : start + size], budget)


def near(inputs: dict[Term, Span], count: int) -> Array:
    """For each two cells, whether the inputs can move from one to the other."""
    found = np.ones((count, count), bool)
    for term, span in inputs.items():
        low, high = (np.broadcast_to(end, count) for end in span[:2])
        found &= ~(np.maximum(low[:, None] - high, low - high[:, None]) > term.param.step)
    return found


def local_terms(terms: Sequence[Term], inputs: Sequence[Term]) -> list[Term]:
    """The terms that these inputs decide alone."""
    found = dict.fromkeys(inputs)
    for term in terms:
        if term.op == "const" or (term.args and term.op != "draw" and all(x in found for x in term.args)):
            found[term] = None
    return list(found)


def _kinds(
    terms: Sequence[Term],
    outputs: Sequence[Term],
    local: list[Term],
    inputs: list[Term],
    most: int,
    budget: Budget,
) -> tuple[dict[Term, Span], int]:
    """The spans of the local terms in each kind of cell that the rest of the program can tell apart."""
    pieces = [pieces_of(term, local_terms(local, [term]), budget) for term in inputs]
    while math.prod(len(low) for low, _ in pieces) > MOST_CELLS:
        widest = max(range(len(pieces)), key=lambda i: len(pieces[i][0]))
        pieces[widest] = pieces[widest][0][:1], pieces[widest][1][-1:]
    grid = np.indices([len(low) for low, _ in pieces]).reshape(len(pieces), -1)
    spans = {term: cell(term, low[i], high[i]) for term, (low, high), i in zip(inputs, pieces, grid)}
    fill(spans, local, budget)
    read = {*outputs, *(arg for term in terms if term not in spans for arg in term.args)}
    read.update(arg for term in list(read) if term.op == "row" for arg in term.args)
    read.update(term for term in inputs if term.param.step < math.inf)
    shown = [spans[term] for term in local if term in read and spans[term].low.size > 1]
    tests = [spans[term] for term in local if term.dtype.kind == "b" and spans[term].low.size > 1]
    few = [span for span in shown if len(np.unique(span.low)) <= 3]
    for keys in (shown, few + tests, few, []):
        kind = np.zeros(grid.shape[1], int)
        for end in (end for span in keys for end in span[:2]):
            kind = np.unique(kind * len(kind) + np.unique(end, return_inverse=True)[1], return_inverse=True)[
                1
            ]
        if kind.max() < most:
            break
    order = np.argsort(kind, kind="stable")
    starts = np.flatnonzero(np.diff(kind[order], prepend=-1))
    return {term: _merged(span, order, starts) for term, span in spans.items()}, len(starts)


def cell(term: Term, low: Array, high: Array) -> Span:
    whole = term.dtype.kind != "f"
    return Span(low, high, (low == high) & (np.abs(low) < 2**53 if whole else np.isfinite(low) & (low != 0)))


def _merged(span: Span, order: Array, starts: Array) -> Span:
    if all(x.size == 1 for x in span):
        return span
    low, high, exact = (x[order] for x in np.broadcast_arrays(*span))
    bits = low.view(np.int64)
    alike = np.minimum.reduceat(bits, starts) == np.maximum.reduceat(bits, starts)
    exact = np.logical_and.reduceat(exact, starts) & alike
    endless = np.logical_or.reduceat(np.isinf(low) & (low == high), starts) & ~exact
    ends = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
    return Span(np.where(endless, np.nan, ends[0]), np.where(endless, np.nan, ends[1]), exact)


def pieces_of(term: Term, local: list[Term], budget: Budget) -> tuple[Array, Array]:
    """Intervals that cover one input's domain: its values, or else the stretches between its thresholds."""
    low, high = (np.array([end], float) for end in term.param[:2])
    whole = term.dtype.kind != "f"
    if whole and high[0] - low[0] < MOST_CELLS and max(-low[0], high[0]) < 2**53:
        values = np.arange(low[0], high[0] + 1)
        return values, values
    tests = [x for x in local if x.dtype.kind == "b" or x.op == "bucket"]
    steps = under(tests)
    while tests and not (whole and 2**53 <= max(-low[0], high[-1]) < math.inf):
        spans = {term: cell(term, low, high)}
        fill(spans, steps, budget)
        settled = np.logical_and.reduce(np.broadcast_arrays(low == low, *(spans[x].exact for x in tests)))
        first, last = _ordinal(np.maximum(low, -1e15)), _ordinal(np.minimum(high, 1e15))
        split = ~settled & (first < last)
        if not split.any() or len(low) + 16 * split.sum() > MOST_CELLS / 4:
            break
        step = np.maximum(last[split] // 16 - first[split] // 16, 1)
        cuts = _ordinal(np.minimum(first[split] + step * np.arange(1, 17)[:, None], last[split]).ravel())
        low = np.unique(np.r_[low, np.ceil(cuts) if whole else cuts])
        high = np.r_[low[1:] - 1 if whole else np.nextafter(low[1:], -np.inf), high[-1]]
        if len(low) == len(split):
            break
    return low, high


def _ordinal(values: Array) -> Array:
    """Floats as whole numbers in the same order, with none left out, or the reverse."""
    if values.dtype.kind == "f":
        return np.where(values < 0, -1, 1) * np.abs(values).view(np.int64)
    return np.asarray(np.where(values < 0, -1, 1) * np.abs(values).view(float))
