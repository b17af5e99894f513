"""What the conditions allow of each total, and so of its partial results."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from privana.engines.elimination.problem import Problem, walk
from privana.engines.elimination.terms import Term
from privana.graph.analysis.bounds import ANYTHING, Interval, bounds
from privana.graph.kernels import kernel_of
from privana.graph.node import Array

_WIDEST = 2_000_000
_SLACK = 1e-9


@dataclass(frozen=True)
class Limit:
    name: str
    """``add``, ``maximum`` or ``minimum``."""
    allowed: Interval
    spans: dict[Term, Interval]
    """The bounds of what each input brings."""
    whole: Interval
    """The sum of the spans."""

    def window(self, span: Interval) -> Interval:
        """The values that the rest can still complete, for a partial result of inputs with this span."""
        low, high = self.allowed
        if self.name != "add":
            return (-math.inf, high) if self.name == "maximum" else (low, math.inf)
        slack = _SLACK * max([abs(x) for x in (*self.allowed, *self.whole, 0) if math.isfinite(x)])
        low, high = low - (self.whole[1] - span[1]) - slack, high - (self.whole[0] - span[0]) + slack
        return (low if low < math.inf else -math.inf), (high if high > -math.inf else math.inf)


def limits(problem: Problem) -> dict[Term, Limit]:
    """The limit on each total that some condition reads alone."""
    sole: dict[Term, Term | None] = {}
    for term in problem.terms:
        if term.op == "total":
            sole[term] = term
        elif term.op in ("map", "lookup", "bucket") and not problem.is_given(term):
            found = {sole.get(parent) for parent in term.inputs if parent.op != "const"}
            sole[term] = found.pop() if len(found) == 1 else None
    tested = [(total, test) for test in problem.conditions if (total := sole.get(test))]
    spans = {term: _spans(term) for term in problem.terms if tested and term.op == "total"}
    allowed: dict[Term, Interval] = {}
    for total, test in tested:
        if not problem.is_given(total):
            (low, high), (old_low, old_high) = _allowed(test, total), allowed.get(total, ANYTHING)
            allowed[total] = max(low, old_low), min(high, old_high)
    return {total: Limit(total.param, x, spans[total], bounds(total)) for total, x in allowed.items()}


def _spans(total: Term) -> dict[Term, Interval]:
    """The bounds of each input's share. Those of the total are recorded on it."""
    spans = {}
    for term in total.inputs:
        share, copies = term, 1
        if term.op == "plate":
            share = term.param.record.targets[term.param.totals.index(total)]
            copies = len(term.param.records) if total.param == "add" else 1
        low, high = bounds(share)
        spans[term] = low * copies, high * copies
    lows, highs = zip(*(spans[term] for term in total.inputs))
    total.bounds = (sum(lows), sum(highs)) if total.param == "add" else (min(lows), max(highs))
    return spans


def _allowed(test: Term, total: Term) -> Interval:
    """The hull of the values of the total that pass the test."""
    low, high = bounds(total)
    if total.dtype.kind != "f" and high - low <= _WIDEST and max(-low, high) < 2**53:
        candidates = np.arange(int(low), int(high) + 1)
        values: dict[Term, Array] = {total: candidates.astype(total.dtype)}
        for term in walk([test], lambda x: x.inputs, [total]):
            values[term] = kernel_of(term)(*[values[parent] for parent in term.inputs])
        passed = candidates[values[test].astype(bool)]
        return (float(passed[0]), float(passed[-1])) if len(passed) else (high + 1, low - 1)
    if (
        test.op == "map"
        and len(test.inputs) == 2
        and test.inputs[0] is total
        and test.inputs[1].op == "const"
    ):
        level = float(test.inputs[1].param)
        low, high = level - _SLACK * max(abs(level), 1), level + _SLACK * max(abs(level), 1)
        if math.isfinite(level) and test.param.startswith(("equal", "close", "less", "greater")):
            return -math.inf if "less" in test.param else low, math.inf if "greater" in test.param else high
    return ANYTHING
