"""Two runs side by side: how far each term moves between them, and the shifts of noise that undo it.

A step that is not linear reads its operands as linear forms. If a form holds noise that nothing has read yet,
that noise is shifted in the second run so that the form comes out the same, and all that follows is
post-processing. Each shift depends only on noise that was read before, so the shifts compose adaptively.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from privana.errors import Declined
from privana.graph import families as f
from privana.graph.node import Array
from privana.proofs.cases import Cases
from privana.proofs.spans import SPAN_SECONDS, Span, corners, hull, least, most, times
from privana.proofs.terms import ORDERINGS, Noise, Term, under

Form: TypeAlias = dict[Term, Fraction | int]
"""A linear form, less its constant. A coefficient of 0 stays, since ``x - x`` may be NaN."""
Move: TypeAlias = tuple[Array, Array]
"""Limits on the second run's value less the first's. With both endless, either value may be anything."""

STILL: Move = np.asarray(0.0), np.asarray(0.0)
ANYHOW: Move = np.asarray(-np.inf), np.asarray(np.inf)
ZERO_SIGN = 1e-200
"""The move of a float that keeps its value but may change the sign of a zero."""
_SHARED = 16
"""A linear term with more readers, such as a model's weight, is read once for them all."""
_SELECTIONS = ("maximum", "minimum", "max", "min", "fmax", "fmin", "row", "order")
_TWO_SIDED_GEOMETRIC = replace(f.GEOMETRIC, name="two-sided geometric")
_TWO_SIDED = (f.LAPLACE, f.NORMAL, f.LOGISTIC, _TWO_SIDED_GEOMETRIC)


class Cost(NamedTuple):
    kind: str
    """``"laplace"``, ``"gaussian"``, or ``"pure"`` for any step with a bounded likelihood ratio."""
    size: Array
    """In each case: the shift over the scale, or the bound on the log of the ratio."""


def summands(term: Term) -> list[tuple[Term, Any]] | None:
    """The operands and their coefficients, if the step is linear."""
    op, args = term.op, term.args
    if term.dtype.kind == "b":
        return None
    if op in ("add", "sum", "positive") or (op == "cast" and np.can_cast(args[0].dtype, term.dtype)):
        return [(arg, 1) for arg in args]
    if op in ("subtract", "negative"):
        return list(zip(args, (1, -1)[-len(args) :]))
    if op in ("multiply", "divide"):
        x, factor = args[::-1] if op == "multiply" and args[0].op == "const" else args
        if factor.op == "const" and factor.param and np.isfinite(factor.param):
            return [(x, Fraction(factor.param.item()) ** (1 if op == "multiply" else -1))]
    return None


def combined(parts: Sequence[tuple[Form, Any]]) -> Form:
    total: Form = {}
    for form, factor in parts:
        for term, weight in form.items():
            total[term] = total.get(term, 0) + weight * factor
    return total


def _uncast(term: Term) -> Term:
    return _uncast(term.args[0]) if term.op == "cast" and summands(term) else term


def _is_whole(term: Term, factor: Fraction) -> bool:
    """Whether a multiple of a term moves by whole numbers."""
    if term.op == "const" or (term.dtype.kind != "f" and factor.denominator == 1):
        return True
    parts = summands(term)
    return parts is not None and all(_is_whole(arg, factor * weight) for arg, weight in parts)


class Coupling:
    """The two runs under some roots, in each of some cases. Noise is shifted as ``move`` comes to read it."""

    def __init__(self, cases: Cases, equal: Sequence[Term], compared: Sequence[Sequence[Term]] = ()):
        self.cases = cases
        self.costs: list[Cost] = []
        self.shifts: dict[Term, Form] = {}
        """Of the noise that has been read, in terms of the moves of other terms."""
        self.laws: dict[Term, Noise] = {}
        self._moves: dict[Term, Move] = {}
        self._forms: dict[Term, Form] = {}
        self._readers: dict[Term, list[tuple[int, Any]]] = defaultdict(list)
        self._absorbed: set[Term] = set()
        roots = [*equal, *(term for pair in compared for term in pair)]
        terms = under(roots)
        uses = Counter(() if compared else (arg for term in terms for arg in term.args))
        self._opaque = _Opaque({x for x, count in uses.items() if count > _SHARED and summands(x)})
        steps = [term for term in terms if term.noisy and term in self._opaque]
        read = [form for term in steps for form in self._read_by(term)]
        self._merge_noise([*read, *map(self.form, roots)])

    def form(self, root: Term) -> Form:
        """A term as a sum of noise and of steps that are not linear or have no noise."""
        if root not in self._forms:
            form: Form = {}
            weights: Form = {root: 1}
            for term in reversed(under([root], self._opaque)):
                if term in self._opaque:
                    form.update(
                        {} if term.op == "const" and np.isfinite(term.param) else {term: weights[term]}
                    )
                else:
                    for arg, weight in summands(term) or ():
                        weights[arg] = weights.get(arg, 0) + weight * weights[term]
            self.cases.budget.charge(len(weights) * SPAN_SECONDS / 8, "following the noise")
            self._forms[root] = form
        return {term: weight for term, weight in self._forms[root].items() if term not in self._absorbed}

    def difference(self, a: Term, b: Term) -> Form:
        return combined([(self.form(a), 1), (self.form(b), -1)])

    def _read_by(self, term: Term) -> list[Form]:
        if term.op in ORDERINGS:
            return [self.difference(*term.args)]
        if parts := summands(term):
            return [combined([(self.form(arg), weight) for arg, weight in parts])]
        return [self.form(arg) for arg in term.args]

    def _merge_noise(self, forms: Sequence[Form]) -> None:
        """Noise that is only ever read together is one: two Normals, or one exponential less another."""
        for i, form in enumerate(forms):
            for term, weight in form.items():
                if term.op == "noise":
                    self._readers[term] += [(i, weight)] if weight else []
        partners: dict[Any, Term] = {}
        for term, readers in self._readers.items():
            self.laws[term] = term.param
            family, scale = self.laws[term]
            if not readers:
                continue
            if family is f.NORMAL:
                unit = readers[0][1]
                first = partners.setdefault(tuple((i, Fraction(w) / unit) for i, w in readers), term)
                if first is not term:
                    added = float(unit / Fraction(self._readers[first][0][1])) * term.param.scale
                    self.laws[first] = Noise(family, math.hypot(self.laws[first].scale, added))
                    self._absorbed.add(term)
            elif family in (f.EXPONENTIAL, f.GEOMETRIC):
                if other := partners.pop((term.param, *((i, -w) for i, w in readers)), None):
                    self.laws[other] = Noise(
                        f.LAPLACE if family is f.EXPONENTIAL else _TWO_SIDED_GEOMETRIC, scale
                    )
                    self._absorbed.add(term)
                else:
                    partners[term.param, *readers] = term

    def free(self, form: Form) -> list[Term]:
        """The noise in a form that nothing has read yet."""
        return [term for term in form if term.op == "noise" and term not in self.shifts]

    def shifted(self, form: Form) -> Form:
        """The form's move, as a form in the moves of other terms and the shifts of unread noise."""
        return combined([(self.shifts.get(term, {term: 1}), weight) for term, weight in form.items()])

    def read(self, form: Form) -> Move:
        """The move of a form, after its unread noise has been shifted to undo it."""
        moves = [self.move(term) for term in form if term.op != "noise"]
        if len(moves) == len(form) == 1 and [*form.values()] == [1]:
            return moves[0]
        free = self.free(form)
        self.shifts.update({term: {} for term in free})
        rest = self.shifted(form)
        move = self.limits(rest)
        size = np.maximum(-move[0], move[1])
        able = [term for term in free if self.can_undo(term, form[term], rest)]
        if not able or not size.any():
            return move
        noise = min(able, key=lambda x: (len(self._readers[x]), -abs(float(form[x])) * self.laws[x].scale))
        self.shifts[noise] = combined([(rest, -1 / Fraction(form[noise]))])
        family, scale = self.laws[noise]
        kind = {f.LAPLACE: "laplace", f.NORMAL: "gaussian"}.get(family, "pure")
        self.costs.append(Cost(kind, size / (abs(float(form[noise])) * scale)))
        return STILL

    def equalise(self, outputs: Sequence[Term]) -> None:
        """Shift the noise so that both runs give the same outputs."""
        for term in outputs:
            if not _is_still(self._of(term)).all():
                raise Declined("an output depends on the data in a way that no shift of the noise undoes")

    def can_undo(self, noise: Term, weight: Any, rest: Form) -> bool:
        """Whether some noise can be shifted either way by any move of the rest of a form."""
        if not weight or self.laws[noise].family not in _TWO_SIDED:
            return False
        return noise.dtype.kind == "f" or all(_is_whole(x, Fraction(w) / weight) for x, w in rest.items())

    def limits(self, form: Form) -> Move:
        """Of a form without noise."""
        low, high = STILL
        for term, weight in form.items():
            if (move := self.move(term)) is not STILL:
                ends = [float(weight) * end for end in move][:: 1 if weight >= 0 else -1]
                low, high = low + ends[0], high + ends[1]
        return _or_anyhow(low, high)

    def move(self, root: Term) -> Move:
        """Of a term that is no noise, nor linear in noise."""
        if root not in self._moves:
            for term in under([root], self._moves):
                if term not in self._moves and term.op != "noise" and term in self._opaque:
                    move = self._moved(term) if term.moved or term.noisy else STILL
                    self._moves[term] = move if move[0].any() or move[1].any() else STILL
        return self._moves[root]

    def _of(self, term: Term) -> Move:
        return self.read(self.form(term)) if term.noisy else self.move(term)

    def _moved(self, term: Term) -> Move:
        self.cases.budget.charge(SPAN_SECONDS * (1 + len(term.args) / 10), "bounding each step")
        moves = list(map(self.read, self._read_by(term)) if term.noisy else map(self.move, term.args))
        if term.noisy and summands(term):
            return moves[0]
        if term.op != "input" and all(move is STILL for move in moves):
            return STILL
        same = least(map(_is_still, moves)) if moves else np.asarray(False)
        if term.op == "draw":
            self.costs.append(Cost("pure", np.where(same, 0.0, self._likelihood_ratio(term))))
            return STILL
        self.cases.budget.charge(2 * SPAN_SECONDS * (1 + len(self.cases.first) / 2000), "bounding each step")
        first, second = self.cases.sides(term)
        low, high = self._by_rule(term, moves)
        if term.op != "row":
            a, b = first.finite, second.finite
            low, high = np.fmax(low, b.low - a.high), np.fmin(high, b.high - a.low)
            low, high = np.minimum(low, high), np.maximum(low, high)
            same = same | (
                first.exact & second.exact & (first.low.view(np.int64) == second.low.view(np.int64))
            )
        if term.op == "where":
            tests = self.cases.sides(term.args[0])
            same = same | (tests[0].true & tests[1].true & _is_still(moves[1]))
            same = same | (tests[0].false & tests[1].false & _is_still(moves[2]))
        if term.dtype.kind == "f":
            blurred = (low == 0) & (high == 0)
            low, high = np.where(blurred, -ZERO_SIGN, low), np.where(blurred, ZERO_SIGN, high)
        return np.where(same, 0.0, low), np.where(same, 0.0, high)

    def _by_rule(self, term: Term, moves: list[Move]) -> Move:
        op = term.op
        if op == "input":
            return np.asarray(-term.param.step, float), np.asarray(term.param.step, float)
        if (parts := summands(term)) is not None:
            return self.limits(combined([({arg: 1}, weight) for arg, weight in parts]))
        if term.dtype.kind == "b" and op != "row":
            return ANYHOW
        if op in _SELECTIONS:
            return hull(moves)
        if op in ("where", "take"):
            choice, options = (moves[0], moves[1:]) if op == "where" else (moves[1], moves[:1])
            kept = _is_still(choice) | (self.extremum(term) is not None)
            low, high = hull(options)
            return np.where(kept, low, -np.inf), np.where(kept, high, np.inf)
        if op in ("absolute", "fabs") and (term.dtype.kind == "f" or term.dtype.itemsize == 8):
            size = np.maximum(-moves[0][0], moves[0][1])
            return -size, size
        if op in ("multiply", "divide"):  # a'b' - ab = (a' - a) b' + a (b' - b)
            (a, _), (b, after) = ([x.finite for x in self.cases.sides(arg)] for arg in term.args)
            changed, factor, step = self.cases.sides(term.args[0])[1].finite, after[:2], moves[1]
            if op == "divide":
                factor = _reciprocal(after)
                step = corners(times, (-step[1], -step[0]), corners(times, _reciprocal(b), factor))
            one, other = corners(times, moves[0], factor), corners(times, a, step)
            unknown = np.where(np.isnan(changed.low) | np.isnan(b.low), np.nan, 0.0)
            return _or_anyhow(one[0] + other[0] + unknown, one[1] + other[1])
        return ANYHOW

    def extremum(self, term: Term) -> Sequence[Term] | None:
        """The terms of which this is the greatest or the least, if it is."""
        if term.op in ("maximum", "minimum", "max", "min") and term.dtype.kind != "b":
            return term.args
        if term.op != "where" or term.args[0].op not in ORDERINGS:
            return None
        compared = term.args[0].args
        if set(map(_uncast, compared)) != set(map(_uncast, term.args[1:])):
            return None
        return None if any(np.isnan(self.cases.span(x).low).any() for x in compared) else term.args[1:]

    def _likelihood_ratio(self, term: Term) -> Array:
        """A limit on the log ratio of the chances that the two runs give to any one value of a draw."""
        family = term.param[0]
        if family is f.BERNOULLI:
            first, second = self.cases.sides(term.args[0])
            ratios = [
                _log_ratio(first, second),
                _log_ratio(*(Span.between(1 - x.high, 1 - x.low) for x in (first, second))),
            ]
            return most(np.maximum(-low, high) for low, high in ratios)
        if family is not f.CATEGORICAL:
            raise Declined(f"a parameter of the {family.name} noise depends on the data")
        logs = [self._logarithm(weight) for weight in term.args]
        shared = {x for x, w in logs[0].items() if all(log.get(x) == w for log in logs)}
        moves = []
        for log in logs:
            parts = [(self._log_move(x), 0 if x in shared else float(w)) for x, w in log.items()]
            ends = [np.sort(np.broadcast_arrays(w * m[0], w * m[1]), axis=0) for m, w in parts if w]
            moves.append(_or_anyhow(sum((x[0] for x in ends), STILL[0]), sum((x[1] for x in ends), STILL[0])))
        low, high = hull(moves)  # a chance is a weight over the total, whose log moves within this hull
        by_weights = np.where(self._positive(term.args), high - low, np.inf)
        directly = [_log_ratio(*self.cases.sides(weight)) for weight in term.args]
        low, high = hull(directly)
        return np.asarray(np.minimum(by_weights, high - low))

    def _positive(self, terms: Sequence[Term]) -> Array:
        return least(side.finite.low > 0 for term in terms for side in self.cases.sides(term))

    def _logarithm(self, term: Term) -> dict[tuple[bool, Term], Any]:
        """The log of a weight, as a form in terms (false) and their logs (true)."""
        while term.op == "where" and self.cases.span(term.args[0]).true.all():
            term = term.args[1]
        parts: list[tuple[Any, Any]] = [({(True, term): 1}, 1)]
        if term.op == "exp":
            parts = [(self._spelled_out(term.args[0]), 1)]
        elif term.op in ("multiply", "divide") and self._positive(term.args).all():
            parts = list(zip(map(self._logarithm, term.args), (1, 1 if term.op == "multiply" else -1)))
        return combined(parts)  # type: ignore[return-value]

    def _spelled_out(self, term: Term, depth: int = 4) -> Any:
        if not depth or term.op == "sum" or (parts := summands(term)) is None:
            return {(False, term): 1}
        return combined([(self._spelled_out(arg, depth - 1), weight) for arg, weight in parts])

    def _log_move(self, part: tuple[bool, Term]) -> Move:
        logged, term = part
        move = self._of(term)
        if not logged:
            return move
        low, high = _log_ratio(*self.cases.sides(term))
        return np.where(_is_still(move), 0.0, low), np.where(_is_still(move), 0.0, high)


@dataclass(frozen=True)
class _Opaque:
    """The terms that a form does not look inside."""

    shared: set[Term]

    def __contains__(self, term: Any) -> bool:
        return not term.noisy or term in self.shared or summands(term) is None


def _is_still(move: Move) -> Array:
    return np.asarray((move[0] == 0) & (move[1] == 0))


def _or_anyhow(low: Array, high: Array) -> Move:
    if low is STILL[0] and high is STILL[1]:
        return STILL
    unknown = np.isnan(low) | np.isnan(high)
    return np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high)


def _reciprocal(span: Span) -> Move:
    apart = (span.low > 0) | (span.high < 0)
    return np.where(apart, 1 / span.high, np.nan), np.where(apart, 1 / span.low, np.nan)


def _log_ratio(first: Span, second: Span) -> Move:
    first, second = first.finite, second.finite
    alike = (first.low == second.high) & (first.high == second.low)
    low, high = np.log(second.low) - np.log(first.high), np.log(second.high) - np.log(first.low)
    return _or_anyhow(np.where(alike, 0.0, low), np.where(alike, 0.0, high))
