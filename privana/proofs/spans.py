"""Interval arithmetic on terms, for many cells of the changed inputs' domain at once."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from privana.graph import families as f
from privana.graph.kernels import MAPS
from privana.graph.node import Array
from privana.graph.operations import RISING
from privana.proofs.terms import ORDERINGS, Term, evaluated

SPAN_SECONDS = 4e-5
_MONOTONE = (*RISING, "negative", "sqrt", "log", "log2", "log10", "log1p", "expm1", "arctan", "bucket")
_TINY = float(np.finfo(float).tiny)


class Span(NamedTuple):
    """Limits on a finite number. They are NaN if it may be NaN or infinite, unless it is known exactly."""

    low: Array
    high: Array
    exact: Array

    @staticmethod
    def between(low: Any, high: Any) -> Span:
        return Span(np.asarray(low, float), np.asarray(high, float), np.asarray(False))

    @property
    def finite(self) -> Span:
        """The same, with an infinite value treated as unknown."""
        bad = np.isinf(self.low) & (self.low == self.high)
        if not bad.any():
            return self
        return Span(np.where(bad, np.nan, self.low), np.where(bad, np.nan, self.high), self.exact & ~bad)

    @property
    def true(self) -> Array:
        return np.asarray((self.low > 0) | (self.high < 0) | (self.exact & np.isnan(self.low)))

    @property
    def false(self) -> Array:
        return np.asarray((self.low == 0) & (self.high == 0))


def least(values: Iterable[Array]) -> Array:
    return functools.reduce(np.minimum, values)


def most(values: Iterable[Array]) -> Array:
    return functools.reduce(np.maximum, values)


def times(a: Array, b: Array) -> Array:
    """A product of limits, in which 0 times an endless one is 0."""
    return np.where(((a == 0) & np.isinf(b)) | ((b == 0) & np.isinf(a)), 0.0, a * b)


def corners(function: Callable[..., Any], *operands: Sequence[Array]) -> tuple[Array, Array]:
    values = [np.asarray(function(*ends), float) for ends in itertools.product(*(x[:2] for x in operands))]
    return least(values), most(values)


def span_of(term: Term, spans: dict[Term, Span]) -> Span:
    """The span of a term, from those of its operands."""
    if term.op == "const":
        value = term.param.astype(float)
        rounded = term.dtype.kind != "f" and abs(value) >= 2**53
        return Span.between(-np.inf, np.inf) if rounded else Span(value, value, np.asarray(True))
    operands = [spans[arg] for arg in term.args]
    if term.op == "where":
        test, yes, no = operands
        if term.dtype.itemsize < 8 or term.dtype.kind == "f":
            yes, no = (Span(_typed(x.low, term), _typed(x.high, term), x.exact) for x in (yes, no))
        either = Span.between(*hull([yes.finite, no.finite]))
        return Span(*(np.where(test.true, a, np.where(test.false, b, c)) for a, b, c in zip(yes, no, either)))
    low, high = (_typed(end, term) for end in _limits(term, operands, spans))
    exact = functools.reduce(np.logical_and, [x.exact for x in operands]) if operands else np.asarray(False)
    reordered = term.op in ("sum", "prod") and term.dtype.kind == "f"  # the real order of adding is unknown
    if reordered:
        exact = np.asarray(False)
    if exact.any():
        known = [np.where(x.exact, x.low, 0).astype(arg.dtype) for x, arg in zip(operands, term.args)]
        if (value := evaluated(term.op, term.param, term.dtype, known)) is None:
            exact = np.asarray(False)
        else:
            low, high = np.where(exact, value, low), np.where(exact, value, high)
    unknown = np.isnan(low) | np.isnan(high)
    if term.dtype.kind != "f":
        unknown |= (np.abs(low) >= 2**53) & np.isfinite(low) | (np.abs(high) >= 2**53) & np.isfinite(high)
        ends = (0, 1) if term.dtype.kind == "b" else (-np.inf, np.inf)
        low, high = np.where(unknown, ends[0], low), np.where(unknown, ends[1], high)
        return Span(low, high, np.asarray((low == high) & np.isfinite(low)))
    point = (low == high) & (low != 0) & np.isfinite(low)  # a zero has two signs
    return Span(np.where(unknown, np.nan, low), np.where(unknown, np.nan, high), exact | point)


def _typed(end: Any, term: Term) -> Array:
    return np.asarray(end, term.dtype if term.dtype.kind == "f" else float).astype(float)


def hull(ranges: Sequence[Sequence[Array]]) -> tuple[Array, Array]:
    return least(x[0] for x in ranges), most(x[1] for x in ranges)


def _limits(term: Term, operands: list[Span], spans: dict[Term, Span]) -> tuple[Any, Any]:
    op = term.op
    if op in ("fixed", "other", "input"):
        return term.param[0], term.param[1]
    if op == "draw":
        return term.param[1][0], term.param[1][1]
    if op == "noise":
        return {f.EXPONENTIAL: 0, f.GEOMETRIC: 1}.get(term.param.family, -math.inf), math.inf
    if op in ("best", "argmax", "argmin"):
        return 0, len(term.args[0].args if op == "best" else operands) - 1
    if term.dtype.kind == "b" and op not in ("row", "take", "order", "lookup"):
        holds, fails = _verdicts(term, operands)
        return holds, ~fails
    if op in ("maximum", "max", "minimum", "min"):
        pick = most if op.startswith("max") else least
        return pick(x.low for x in operands), pick(x.high for x in operands)
    operands = [x.finite for x in operands]
    a, b = operands[0], operands[-1]
    if op in ("row", "take", "order"):
        return hull(operands if op == "row" else operands[:1])
    if op == "lookup":
        return _looked_up(term.param, a)
    if op == "cast":
        return (a.low, a.high) if term.dtype.kind == "f" else (np.trunc(a.low), np.trunc(a.high))
    if op == "sum" and _all_shares(term, spans):
        return 1 - 1e-12, 1 + 1e-12
    if op in ("add", "sum"):
        slack = np.finfo(term.dtype).eps * len(operands) if op == "sum" and term.dtype.kind == "f" else 0
        low, high = sum(x.low for x in operands), sum(x.high for x in operands)
        if not slack:
            return low, high
        return low - slack * sum(abs(x.low) for x in operands), high + slack * sum(
            abs(x.high) for x in operands
        )
    if op == "subtract":
        return a.low - b.high, a.high - b.low
    if op == "multiply":
        return corners(times, a, b)
    if op in ("divide", "floor_divide"):
        low, high = corners(MAPS[op], a, b)
        if op == "divide" and (share := _is_share(term, spans)).any():
            return np.where(share, np.fmax(low, _TINY * (a.low > 0)), low), np.where(
                share, np.fmin(high, 1), high
            )
        apart = (b.low > 0) | (b.high < 0)
        return np.where(apart, low, np.nan), np.where(apart, high, np.nan)
    if op in ("absolute", "fabs", "square") or (op == "power" and b.exact.all() and (b.low == 2).all()):
        sizes = most([a.low, -a.high, np.asarray(0.0)]), np.maximum(-a.low, a.high)
        return _unless_wrapped(term, *corners(MAPS["square" if op == "power" else op], sizes))
    if op == "exp":  # over the reals it neither overflows nor reaches 0
        return np.clip(np.exp(a.low), _TINY, 1e300), np.maximum(np.exp(a.high), _TINY)
    if op in _MONOTONE:
        if op == "bucket":
            ends = [np.searchsorted(term.param[0], end, term.param[1]) for end in a[:2]]
            return np.where(np.isnan(a.low), 0, ends[0]), ends[1]
        low, high = corners(MAPS[op], a)
        return np.where(op.startswith("log") & (low == -np.inf), np.nan, low), high
    if op == "remainder":
        good = (b.low > 0) & ~np.isnan(a.low)
        return np.where(good, 0, np.nan), b.high - (term.dtype.kind != "f")
    return math.nan, math.nan


def _unless_wrapped(term: Term, low: Array, high: Array) -> tuple[Array, Array]:
    wrapped = high > np.iinfo(term.dtype).max if term.dtype.kind in "iu" else False
    return np.where(wrapped, np.nan, low), high


def _is_share(term: Term, spans: dict[Term, Span]) -> Array:
    """Where a quotient is one of some weights over their total."""
    part, total = term.args
    if total.op != "sum" or part not in total.args:
        return np.asarray(False)
    lows = [spans[arg].finite.low for arg in total.args]
    return np.asarray((least(lows) >= 0) & (most(lows) > 0))


def _all_shares(term: Term, spans: dict[Term, Span]) -> bool:
    first = term.args[0]
    if first.op != "divide" or any(x.op != "divide" or x.args[1] is not first.args[1] for x in term.args):
        return False
    parts = tuple(x.args[0] for x in term.args)
    return term.dtype == float and parts == first.args[1].args and bool(_is_share(first, spans).all())


def _looked_up(table: Array, codes: Span) -> tuple[Array, Array]:
    values = np.where(np.isfinite(table), table, np.nan).astype(float)
    ends = np.clip(np.broadcast_arrays(codes.low, codes.high), 0, len(table) - 1).astype(int)
    if (ends[0] == ends[1]).all():
        return values[ends[0]], values[ends[0]]
    ranges, which = np.unique(ends.reshape(2, -1), axis=1, return_inverse=True)
    found = np.array([(values[i : j + 1].min(), values[i : j + 1].max()) for i, j in ranges.T])
    return found[which.ravel(), 0], found[which.ravel(), 1]


def _verdicts(term: Term, operands: list[Span]) -> tuple[Array, Array]:
    """Where a test surely holds, and where it surely fails."""
    op, a, b = term.op, operands[0], operands[-1]
    if op in ORDERINGS or op in ("equal", "not_equal"):
        narrow = [arg.dtype for arg in term.args if arg.dtype.kind == "f" and arg.dtype.itemsize < 8]
        if narrow and term.args[0].dtype != term.args[1].dtype:
            return np.asarray(False), np.asarray(False)
    if op in ORDERINGS:
        a, b = (a, b) if ORDERINGS[op] > 0 else (b, a)
        return (a.low >= b.high, a.high < b.low) if "equal" in op else (a.low > b.high, a.high <= b.low)
    if op in ("equal", "not_equal"):
        verdicts = (a.low == b.high) & (a.high == b.low), (a.low > b.high) | (a.high < b.low)
        return verdicts if op == "equal" else verdicts[::-1]
    if op in ("cast", "logical_not", "invert"):
        return (a.true, a.false) if op == "cast" else (a.false, a.true)
    if op in ("logical_and", "bitwise_and", "all", "min", "minimum"):
        return least(x.true for x in operands), most(x.false for x in operands)
    if op in ("logical_or", "bitwise_or", "any", "max", "maximum"):
        return most(x.true for x in operands), least(x.false for x in operands)
    if op in ("isnan", "isinf", "isfinite"):
        finite = ~np.isnan(a.finite.low)
        return (finite, np.asarray(False)) if op == "isfinite" else (np.asarray(False), finite)
    return np.asarray(False), np.asarray(False)
