"""Rules that turn a discrete fact about a continuous value into probes of single draws.

A continuous value is kept as a choice (``where``) between discrete values and lines, or as an order statistic
of such values. A comparison moves inwards through these until it meets one draw. Anything else stays an
opaque continuous term, on which the engine declines if the answer needs it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from privana.engines.elimination.terms import Bag, Term, Terms, contents
from privana.graph.build import BOOL, FLOAT, INT

_MIRRORED = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
    "equal": "equal",
    "close": "close",
}
_SIDES = {"less": (-1,), "less_equal": (-1, 0), "greater": (1,), "greater_equal": (0, 1)}
ROUNDINGS = ("floor", "ceil", "rint", "trunc")


class Algebra:
    """Element-wise functions of terms that may be continuous."""

    def __init__(self, terms: Terms):
        self.terms = terms
        self.one, self.zero = terms.const(1.0), terms.const(0.0)
        self.may_hide_mass = False
        """Whether a value tested for equality has both a density and point masses that may pass the test."""
        self._known: dict[Hashable, Term] = {}

    def apply(self, name: str, *operands: Term) -> Term:
        if any(x.continuous for x in operands):
            return self.map(name, operands, BOOL if name in _MIRRORED else FLOAT)
        return self.terms.apply(name, *operands)

    def map(self, name: str, inputs: tuple[Term, ...], dtype: np.dtype[Any]) -> Term:
        if not any(x.continuous or _is_order_statistic(x) for x in inputs):
            return self.terms.map(name, inputs, dtype)
        if (known := self._known.get((name, inputs, dtype))) is None:
            known = self._rewritten(name, inputs, dtype) or self.terms.map(name, inputs, dtype)
            self._known[name, inputs, dtype] = known
        return known

    def _rewritten(self, name: str, inputs: tuple[Term, ...], dtype: np.dtype[Any]) -> Term | None:
        terms, x, y = self.terms, inputs[0], inputs[-1]
        if name == "not_equal":
            return terms.apply("logical_not", self.map("equal", inputs, BOOL))
        if name in _MIRRORED:
            if x.continuous and y.continuous:
                gap = self.apply("subtract", x, y)
                return self._compare(name, gap, self.zero, self.one) if name in _SIDES else None
            if y.continuous or x.op == "const":
                name, x, y = _MIRRORED[name], y, x
            return self._compare(name, x, y, self.one) if x.continuous or y.op == "const" else None
        if name == "where" or not (x.continuous or y.continuous):
            return None
        if name == "cast" and dtype == BOOL:
            return self.map("not_equal", (x, self.zero), BOOL)
        if name in ROUNDINGS or (name == "cast" and dtype == INT):
            whole = self.stepped(("trunc" if name == "cast" else name,), x, self.one, self.zero, FLOAT)
            return terms.cast(whole, dtype)
        if name == "floor_divide":
            return self.apply("floor", self.apply("divide", x, y))
        if name in ("maximum", "minimum") and dtype == FLOAT:
            if x.continuous and y.continuous:
                return terms.total(name, Bag(inputs), FLOAT)
            x, y = inputs if x.continuous else inputs[::-1]
            beyond = self.apply("greater" if name == "maximum" else "less", x, y)
            return terms.map("where", (beyond, x, y), FLOAT)
        if name in ("absolute", "fabs"):
            return terms.map("where", (self.apply("less", x, self.zero), self.apply("negative", x), x), FLOAT)
        if name == "negative":
            return self.apply("multiply", x, terms.const(-1.0))
        if name in ("isnan", "isinf", "isfinite"):
            if _is_choice(x):
                return self._each(x, lambda branch: self.map(name, (branch,), BOOL), BOOL)
            base, slope, intercept = self._line(x)
            return terms.apply(name, terms.apply("add", slope, intercept)) if base.origin else None
        if name in ("add", "subtract", "multiply", "divide") and dtype == FLOAT:
            return self._arithmetic(name, x, y)
        return None

    def _each(self, choice: Term, function: Callable[[Term], Term], dtype: np.dtype[Any]) -> Term:
        test, yes, no = choice.inputs
        return self.terms.map("where", (test, function(yes), function(no)), dtype)

    def _line(self, x: Term) -> tuple[Term, ...]:
        return x.inputs if x.op == "line" else (x, self.one, self.zero)

    def _arithmetic(self, name: str, x: Term, y: Term) -> Term | None:
        terms = self.terms
        if x.continuous and y.continuous:
            (base, a, b), (other, c, d) = self._line(x), self._line(y)
            if base is not other or not base.origin or name not in ("add", "subtract"):
                return None
            return self._sloped(base, terms.apply(name, a, c), terms.apply(name, b, d))
        if _is_choice(x):
            return self._each(x, lambda branch: self.apply(name, branch, y), FLOAT)
        if _is_choice(y):
            return self._each(y, lambda branch: self.apply(name, x, branch), FLOAT)
        base, a, b = self._line(x if x.continuous else y)
        if name in ("add", "subtract"):
            b = terms.apply(name, *((b, y) if x.continuous else (x, b)))
            a = terms.apply("negative", a) if name == "subtract" and y.continuous else a
            return terms.make("line", (base, a, b), None, FLOAT)
        if name == "divide" and y.continuous:
            return None
        factor = y if x.continuous else x
        line = self._sloped(base, terms.apply(name, a, factor), terms.apply(name, b, factor))
        if name == "multiply" or (y.op == "const" and y.param):
            return line
        sign = terms.apply("subtract", self.apply("greater", x, self.zero), 0.5)
        return terms.map("where", (terms.apply("equal", y, 0), terms.apply(name, sign, y), line), FLOAT)

    def _sloped(self, base: Term, slope: Term, intercept: Term) -> Term:
        """A line's slope is never zero where the line is chosen."""
        line = self.terms.make("line", (base, slope, intercept), None, FLOAT)
        return self.terms.map("where", (self.terms.apply("equal", slope, 0.0), intercept, line), FLOAT)

    def _compare(self, name: str, x: Term, level: Term, scale: Term) -> Term:
        """``x`` against a discrete level. The observed value moves by ``scale`` for each unit of ``x``."""
        if (known := self._known.get((name, x, level, scale))) is None:
            known = self._known[name, x, level, scale] = self._compared(name, x, level, scale)
        return known

    def _compared(self, name: str, x: Term, level: Term, scale: Term) -> Term:
        terms = self.terms
        if _is_order_statistic(x):
            return self._order_statistic(name, x, level, scale)
        if x.origin and x.continuous:
            if name not in _SIDES:
                return terms.make("probe", (x, level, scale), ("hit",), BOOL)
            side = terms.make("probe", (x, level), ("side",), INT)
            return terms.make("lookup", (side,), np.isin(np.arange(-1, 3), _SIDES[name]), BOOL)
        if _is_choice(x):
            test = self._each(x, lambda branch: self._compare(name, branch, level, scale), BOOL)
            for branch in x.inputs[1:] if name not in _SIDES else ():
                if not branch.continuous:
                    self.may_hide_mass |= self._compare(name, branch, level, scale) is not terms.const(False)
            return test
        if x.op != "line":
            return terms.map(name, (x, level), BOOL)
        base, slope, intercept = x.inputs
        level = terms.apply("divide", terms.apply("subtract", level, intercept), slope)
        scale = terms.apply("multiply", scale, slope)
        rising, falling = (self._compare(way, base, level, scale) for way in (name, _MIRRORED[name]))
        return terms.map("where", (terms.apply("greater", slope, 0.0), rising, falling), BOOL)

    def _order_statistic(self, name: str, x: Term, level: Term, scale: Term) -> Term:
        """The value at place ``k`` of a sorted row is below a level when more than ``k`` values are."""
        terms, bag = self.terms, contents(x)
        if bag.batches and (level.sources or scale.sources):  # one record's level, for all the records
            return terms.map(name, (x, level), BOOL)
        place = x.param if x.op == "rank" else 0 if x.param == "minimum" else bag.size - 1

        def at_least(needed: int, test: Callable[[Term], Term]) -> Term:
            if needed in (1, bag.size):
                return terms.total("maximum" if needed == 1 else "minimum", bag.map(test), BOOL)
            return terms.apply("greater_equal", terms.total("add", bag.map(test), INT), needed)

        def missing(value: Term) -> Term:
            return self.map("isnan", (value,), BOOL) if value.dtype.kind == "f" else terms.const(False)

        def beyond(*ways: str) -> Term:
            rising = ways[0].startswith("greater")

            def test(value: Term) -> Term:
                tests = [self._compare(way, value, level, scale) for way in ways] + [missing(value)] * rising
                return functools.reduce(lambda a, b: terms.apply("logical_or", a, b), tests)

            return at_least(bag.size - place if rising else place + 1, test)

        if name in _SIDES:
            holds = beyond(name)
        else:
            self.may_hide_mass |= x.continuous and not all(value.continuous for value in bag.members)
            holds = terms.apply("logical_and", beyond("less", name), beyond("greater", name))
        # Missing values sort last, and spoil a maximum or a minimum.
        spoilt = at_least(bag.size - place if x.op == "rank" else 1, missing)
        if name == "close":
            return terms.map("where", (spoilt, missing(level), holds), BOOL)
        return terms.apply("logical_and", holds, terms.apply("logical_not", spoilt))

    def stepped(self, kind: tuple[Any, ...], x: Term, a: Term, b: Term, dtype: np.dtype[Any]) -> Term:
        """A rising step function, one of ``ROUNDINGS`` or ``bucket``, of ``a * x + b``."""
        terms = self.terms
        if not x.continuous:
            x = (
                x
                if a is self.one and b is self.zero
                else terms.apply("add", terms.apply("multiply", x, a), b)
            )
            if kind[0] == "bucket":
                return terms.make("bucket", (x,), kind[1:], INT)
            return terms.map(kind[0], (terms.cast(x, FLOAT),), FLOAT)
        if x.origin:
            return terms.make("probe", (x, a, b), kind, dtype)
        if x.op == "line":
            base, slope, intercept = x.inputs
            b = terms.apply("add", terms.apply("multiply", a, intercept), b)
            return self.stepped(kind, base, terms.apply("multiply", a, slope), b, dtype)

        def inner(value: Term) -> Term:
            return self.stepped(kind, value, a, b, dtype)

        if _is_choice(x):
            return self._each(x, inner, dtype)
        if x.op == "total" and x.param != "add" and a.op == b.op == "const" and a.param > 0:
            return terms.total(x.param, contents(x).map(inner), dtype)
        return terms.make("opaque", (x, a, b), kind, dtype)

    def total(self, name: str, bag: Bag, dtype: np.dtype[Any]) -> Term:
        """A total, as a line or a choice if just one of its values is continuous."""
        moving = [term for term in bag.terms if term.continuous]
        if len(moving) > 2 or not moving or any(template.continuous for template, _ in bag.batches):
            return self.terms.total(name, bag, dtype)
        rest = Bag(tuple(term for term in bag.terms if not term.continuous), bag.batches)
        total = self.terms.total(name, rest, dtype) if rest.size else moving.pop()
        for term in moving:
            total = self.map(name, (total, term), dtype)
        return total

    def mean(self, x: Term) -> Term:
        """A discrete term with the same expectation, if ``x`` is linear in each draw between its probes."""
        terms = self.terms
        if not x.continuous:
            return x
        if x.origin:
            return terms.make("probe", (x,), ("mean",), FLOAT)
        if _is_choice(x):
            return self._each(x, self.mean, FLOAT)
        if x.op == "line":
            base, slope, intercept = x.inputs
            return terms.apply("add", terms.apply("multiply", self.mean(base), slope), intercept)
        if x.op == "total" and x.param == "add":
            return terms.total("add", contents(x).map(self.mean), FLOAT)
        return terms.apply(x.param, *map(self.mean, x.inputs)) if x.applies("add", "subtract") else x


def _is_order_statistic(x: Term) -> bool:
    return x.op == "rank" or (x.op == "total" and x.param != "add" and x.dtype != BOOL)


def _is_choice(x: Term) -> bool:
    return x.continuous and x.applies("where")
