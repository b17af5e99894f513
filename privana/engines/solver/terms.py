"""Scalar terms in a normal form, in which sums and extremes have no order.

======== ===================== =====================================================================
op       args; param           value
======== ===================== =====================================================================
const    none; its bytes       ``low``
local    none; (record, Table) a function of one record, listed for each kind that it may be
leaf     none; (record, slot)  a random number with too many values to list
sum      parts; ``Sum``        a weighted sum and a constant
rank     a bag, k              the k-th smallest item of the bag, from 0. NaN comes last
within   x; (low, high)        1 if ``low <= x <= high``, and otherwise 0
table    x; (start, Table)     the entry for x, which takes few values
where    test, yes, no
take     index, items
quotient x; c                  ``x // c``, of whole numbers
unknown  anything; a name      what has no rule. It may be any value in its range
======== ===================== =====================================================================

The others are ``isnan``, ``multiply``, ``divide``, ``sqrt``, ``floor`` and ``rint``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from privana.graph.node import Array, Node

INF = math.inf
EXACT = 2.0**50
"""Up to this many steps, sums of floats are exact."""


@dataclass(eq=False, slots=True)
class Term:
    op: str
    args: tuple[Term, ...]
    param: Any
    number: int
    low: float
    high: float
    """The limits of its finite values."""
    step: float
    """A power of two, at most 1, of which every finite value is an exact multiple. 0 if none is known."""
    wild: bool
    """Whether it may be NaN or infinite."""
    firm: bool
    """Whether nothing in it is rounded, so that constraints can state it exactly."""
    ordered: bool
    """Whether its last digits may depend on the order of the records, as a float sum's do."""
    brittle: bool
    """Whether more than its last digits may, since such a number is rounded or compared."""
    origin: tuple[Node, int] | None = None
    """An element of the graph that has this value."""

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_bit(self) -> bool:
        return self.step == 1 and self.low >= 0 and self.high <= 1 and not self.wild


class Sum(NamedTuple):
    weights: tuple[float, ...]
    constant: float
    error: float
    """How far rounding may take the float from the sum of real numbers."""
    history: Hashable
    """How a rounded sum was reached. Two ways may end on either side of a tie, so they are kept apart."""


class Table:
    def __init__(self, values: Array):
        finite = values[np.isfinite(values)]
        self.values, self.wild = values, finite.size < values.size
        self.low, self.high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        steps = (2.0**-k for k in range(11) if max(-self.low, self.high) * 2**k < EXACT)
        self.step = next((step for step in steps if not (finite % step).any()), 0.0)
        self.constant = values.tobytes() == values[:1].tobytes() * len(values)


def step_of(number: float) -> float:
    denominator = number.as_integer_ratio()[1] if abs(number) < EXACT else INF
    return 1 / denominator if denominator <= 1024 else 0.0


def descendants(roots: Iterable[Term]) -> list[Term]:
    """The roots and all that they are made of, parts first."""
    found = set(roots)
    stack = list(found)
    while stack:
        fresh = set(stack.pop().args) - found
        found |= fresh
        stack += fresh
    return sorted(found, key=_number)


def _number(term: Term) -> int:
    return term.number


class Terms:
    """Makes each term once, so that equal terms are one object."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}
        self._tables: dict[bytes, Table] = {}
        self.false, self.true = self.const(0.0), self.const(1.0)

    def make(
        self,
        op: str,
        args: Sequence[Term],
        param: Hashable,
        limits: tuple[float, float],
        step: float,
        wild: bool = False,
        *,
        firm: bool = True,
        ordered: bool = False,
        jumps: bool = False,
    ) -> Term:
        key = (op, args := tuple(args), param)
        if (term := self._made.get(key)) is None:
            ordered = ordered or any(x.ordered for x in args)
            brittle = (jumps and ordered) or any(x.brittle for x in args)
            firm = firm and all(x.firm for x in args)
            low, high = limits if limits[0] <= limits[1] else (-INF, INF)
            term = Term(op, args, param, len(self._made), low, high, step, wild, firm, ordered, brittle)
            self._made[key] = term
        return term

    def const(self, value: float) -> Term:
        key = ("const", (), value.hex())
        if key not in self._made:
            finite = value if math.isfinite(value) else 0.0
            self.make(*key, (finite, finite), step_of(finite), not math.isfinite(value))
        return self._made[key]

    def table(self, values: Array) -> Table:
        values = np.ascontiguousarray(values, float)
        if (key := values.tobytes()) not in self._tables:
            self._tables[key] = Table(values)
        return self._tables[key]

    def local(self, record: int, table: Table) -> Term:
        if table.constant:
            return self.const(float(table.values[0]))
        return self.make("local", (), (record, table), (table.low, table.high), table.step, table.wild)

    def linear(
        self,
        parts: Iterable[tuple[float, Term]],
        how: Hashable = None,
        precision: float = 2.3e-16,
        inexact: bool = False,
    ) -> Term:
        """A weighted sum. ``how`` names the operation, and ``precision`` is that of its floats."""
        adding = how == "add" or isinstance(how, Node)
        parts = list(parts)
        step = min([step_of(weight) * x.step for weight, x in parts], default=1.0)
        size = sum(abs(weight) * x.size for weight, x in parts if x.size < INF)
        exact = not inexact and step > 0 and size * precision < step / 4
        weights: dict[Term, float] = {}
        constant, error = 0.0, 0.0 if exact else 4 * (len(parts) + 1) * precision * size
        history, ordered = [], how == "variance"
        for weight, x in parts:
            if x.op == "const" and not x.wild:
                constant += weight * x.low
            elif x.op == "sum" and not x.wild and (exact or (not x.step and (adding or len(x.args) < 2))):
                constant, error = constant + weight * x.param.constant, error + abs(weight) * x.param.error
                history.append(x.param.history)
                ordered |= x.ordered
                for inner, y in zip(x.param.weights, x.args):
                    weights[y] = weights.get(y, 0.0) + weight * inner
            elif x.wild and weights.get(x, weight) * weight <= 0:  # infinity times 0, or less itself
                return self.unknown("a sum with infinities", [x for _, x in parts], how)
            else:
                weights[x] = weights.get(x, 0.0) + weight
        args = sorted((x for x in weights if weights[x] or not exact), key=_number)
        if exact and not args:
            return self.const(constant)
        if exact and not constant and len(args) == 1 and weights[args[0]] == 1:
            return args[0]
        ends = [sorted((weights[x] * x.low, weights[x] * x.high)) for x in args if weights[x]]
        error = error and 2.0 ** math.ceil(math.log2(min(error, 1e300)))
        low, high = (constant + sum(end[i] for end in ends) + side * error for i, side in enumerate((-1, 1)))
        ordered |= not exact and len(args) > 2 - any(x.op == "local" for x in args)
        past = None if exact else hash((how, inexact, *history))
        param = Sum(tuple(weights[x] for x in args), constant, error, past)
        wild = any(x.wild for x in args)
        return self.make("sum", args, param, (low, high), step * exact, wild, firm=exact, ordered=ordered)

    def negative(self, x: Term) -> Term:
        if x.op == "local":
            return self.local(x.param[0], self.table(-x.param[1].values))
        return self.const(-value_of(x)) if x.op == "const" else self.linear([(-1.0, x)])

    def negation(self, bit: Term) -> Term:
        if bit.op == "local":
            return self.local(bit.param[0], self.table(1 - bit.param[1].values))
        return self.within(bit, 0.0, 0.0)

    def within(self, x: Term, low: float, high: float, jumps: bool = True) -> Term:
        if x.op == "const":
            return self.const(float(low <= value_of(x) <= high))
        if x.op == "local":
            return self.local(
                x.param[0], self.table((low <= x.param[1].values) & (x.param[1].values <= high))
            )
        if not x.wild and (low <= x.low <= x.high <= high or low > x.high or high < x.low):
            return self.const(float(low <= x.low <= high))
        if x.is_bit and low <= 1 <= high:
            return x
        return self.make("within", [x], (low, high), (0, 1), 1.0, jumps=jumps)

    def isnan(self, x: Term) -> Term:
        if x.op in ("const", "local"):
            return self.negation(self.within(x, -INF, INF))
        return self.make("isnan", [x], None, (0, 1), 1.0) if x.wild else self.false

    def choice(self, op: str, args: Sequence[Term], items: Sequence[Term]) -> Term:
        """A term whose value is that of one of the items."""
        finite = [x for x in items if not (x.op == "const" and x.wild)] or items
        limits = min(x.low for x in finite), max(x.high for x in finite)
        return self.make(op, args, None, limits, min(x.step for x in items), any(x.wild for x in items))

    def bag(self, items: Iterable[Term]) -> Term:
        items = sorted(items, key=_number)
        return self.choice("bag", items, items)

    def rank(self, bag: Term, k: Term) -> Term:
        return bag.args[0] if len(bag.args) == 1 else self.choice("rank", [bag, k], [bag])

    def extreme(self, items: Iterable[Term], greatest: bool) -> Term:
        """The first or last in sorted order. Of bits, that is *and* or *or*."""
        found: set[Term] = set()
        for x in items:
            nested = x.op == "rank" and x.args[1] is self.const(greatest * (len(x.args[0].args) - 1.0))
            found.update(x.args[0].args if nested else [x])
        if not any(x.wild for x in found):  # a loop's starting value is folded into its first record
            edge = max(x.low for x in found) if greatest else min(x.high for x in found)
            clip = np.maximum if greatest else np.minimum
            found = {
                self.local(x.param[0], self.table(clip(x.param[1].values, edge)))
                if x.op == "local" and x.low < edge < x.high
                else x
                for x in found
            }
            live = {x for x in found if (x.high > edge if greatest else x.low < edge)}
            if not any((x.low if greatest else x.high) == edge for x in live):
                live.add(self.const(float(edge)))
            found = live
        return self.rank(self.bag(found), self.const(greatest * (len(found) - 1.0)))

    def where(self, test: Term, yes: Term, no: Term) -> Term:
        if test.op == "const" or yes is no:
            return yes if test.low else no
        if test.op == "local" and all(
            x.op == "const" or (x.op == "local" and x.param[0] == test.param[0]) for x in (yes, no)
        ):
            return self.local(test.param[0], self.table(np.where(*map(values_of, (test, yes, no)))))
        return self.choice("where", [test, yes, no], [yes, no])

    def multiply(self, a: Term, b: Term, precision: float = 2.3e-16, whole: bool = True) -> Term:
        """Unless the numbers are ``whole``, a product with 0 may be -0.0, so it is no constant."""
        for x, y in ((a, b), (b, a)):
            if x.op == "const" and not x.wild:
                return self.linear(
                    [(x.low, y)], ("multiply", x.low), precision, not x.low and y.low < 0 and not whole
                )
        for x, y in ((a, b), (b, a)):
            if x.is_bit and not y.wild and y.low >= 0:
                return self.where(x, y, self.false)
        ends = [p * q if p and q else 0.0 for p, q in itertools.product((a.low, a.high), (b.low, b.high))]
        limits = (max(min(ends), 0.0) if a is b else min(ends)), max(ends)
        step = a.step * b.step if max(map(abs, ends)) * precision < a.step * b.step / 4 else 0.0
        args = sorted((a, b), key=_number)
        return self.make("multiply", args, None, limits, step, a.wild or b.wild, firm=step > 0)

    def divide(self, a: Term, b: Term, precision: float = 2.3e-16) -> Term:
        if b.op == "const" and b.low and not b.wild:
            mean = a.op == "sum" and len(a.args) > 2 < b.low  # it stays one term, for a variance to find
            return self.linear([(1 / b.low, a)], ("divide", b.low), precision, mean)
        sides = [(max(b.low, b.step), b.high)] * (b.high > 0) + [(b.low, min(b.high, -b.step))] * (b.low < 0)
        divisors = [end for side in sides for end in side]
        limits = (0.0 if a.low >= 0 and b.low >= 0 else -INF), INF
        if divisors and all(divisors) and max(a.size, b.size) < INF:
            ends = [p / q for p in (a.low, a.high) for q in divisors] + [0.0] * b.wild
            limits = min(ends), max(ends)
        wild = a.wild or b.wild or b.low <= 0 <= b.high
        return self.make("divide", [a, b], None, limits, 0.0, wild, firm=False)

    def unknown(
        self, name: str, args: Sequence[Term], which: Hashable = None, like: Node | None = None
    ) -> Term:
        kind = like.dtype.kind if like else "f"
        limits = (0.0, 1.0) if kind == "b" else (-INF, INF)
        whole = kind in "biu"
        return self.make(
            "unknown", args, (name, which), limits, whole * 1.0, not whole, firm=False, jumps=True
        )

    def renamed(self, terms: Sequence[Term], records: Mapping[int, int]) -> dict[Term, Term] | None:
        """What each term becomes if the records change places. ``None`` if that is a term not yet made."""
        new: dict[Term, Term] = {}
        for term in terms:
            args, param = [new[x] for x in term.args], term.param
            if term.op in ("local", "leaf"):
                param = (records.get(param[0], param[0]), param[1])
            elif term.op == "sum":
                pairs = sorted(zip(args, param.weights), key=lambda pair: pair[0].number)
                args, param = [x for x, _ in pairs], param._replace(weights=tuple(w for _, w in pairs))
            elif term.op in ("bag", "multiply"):
                args.sort(key=_number)
            if (found := self._made.get((term.op, tuple(args), param))) is None:
                return None
            new[term] = found
        return new


def value_of(const: Term) -> float:
    return float.fromhex(const.param)


def values_of(term: Term) -> Array:
    """Of a constant or a local term."""
    return np.array([value_of(term)]) if term.op == "const" else np.asarray(term.param[1].values)
