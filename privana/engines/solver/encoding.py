"""From terms to linear rows. Each rule states only what must be so, which makes the whole a relaxation.

``may(term, low, high)`` holds for every input on which the term lies in the interval. ``value(term)``
can be within its error of the term for every input on which the term is finite. Where floats are rounded
an interval is widened, so a tie is let through on both sides, and running the function settles it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from privana.constraints.cp_sat import LARGEST, in_whole_numbers
from privana.constraints.model import Formula, Linear, all_of, any_of, combined
from privana.engines.solver.terms import INF, Term, value_of, values_of
from privana.engines.solver.variables import Variables
from privana.graph.node import Array

FREE = Linear({}, 0.0, INF)
_DEEP = 24
"""A term with more levels is read from a variable, since intervals that are pushed further may multiply."""
_MOST_CASES = 200
_MOST_DENOMINATORS = 100_000
_SELECTIONS = ("const", "local", "table", "where", "take", "rank")


def _widened(low: float, high: float, by: float = 0.0) -> tuple[float, float]:
    return low - by - 1e-14 * abs(low), high + by + 1e-14 * abs(high)


def _inside(values: Array, low: float, high: float, nan: bool) -> Array:
    return np.asarray((low <= values) & (values <= high) | (nan & np.isnan(values)))


def _less(a: Linear, b: Linear, factor: float = 1.0) -> Linear:
    return combined([(1.0, a), (-factor, b)])


class Encoding:
    def __init__(self, variables: Variables, terms: Sequence[Term]):
        self._variables, self.model = variables, variables.model
        self.left_out = {term.param[0]: None for term in terms if term.op == "unknown"}
        """What has no constraints, by name."""
        self._formulas: dict[tuple[Term, float, float, bool], Formula] = {}
        self._values: dict[Term, Linear] = {}
        self._singles: dict[Term, Linear] = {}
        self._running: dict[Term, tuple[list[float], list[Linear]]] = {}
        self._deep: set[Term] = set()
        depths: dict[Term, int] = {}
        for term in terms:
            depths[term] = 1 + max((depths[x] for x in term.args), default=0)
            if depths[term] > _DEEP and not term.wild and term.op != "bag" and self.value(term) is not FREE:
                depths[term] = 0
                self._deep.add(term)

    def may(self, term: Term, low: float, high: float, nan: bool = False) -> Formula:
        """With ``nan``, the term may also be NaN."""
        if term.step:
            low = float(np.ceil(low / term.step)) * term.step if abs(low) < LARGEST else low
            high = float(np.floor(high / term.step)) * term.step if abs(high) < LARGEST else high
        if not term.wild:
            if low <= term.low and term.high <= high:
                return True
            if max(low, term.low) > min(high, term.high):
                return False
            low, high, nan = -INF if low <= term.low else low, INF if high >= term.high else high, False
        if (key := (term, low, high, nan)) not in self._formulas:
            if term in self._deep:
                found = self.model.between(self.value(term), low, high)
            elif term.op in _SELECTIONS:
                found = self._selected(*key)
            else:
                ends = max(low, term.low), min(high, term.high)
                finite = ends[0] <= ends[1] and low < 1e300 and high > -1e300 and self._finite(term, *ends)
                signs = [sign for sign, end in ((-1, low), (1, high)) if end == sign * INF and low <= high]
                found = any_of([finite, *(self._not_finite(term, sign) for sign in signs + [0] * nan)])
            self._formulas[key] = found
        return self._formulas[key]

    def finite(self, term: Term) -> Formula:
        return self.may(term, -1.7e308, 1.7e308) if term.wild else True

    def _odd(self, term: Term) -> Formula:
        return term.wild and any_of([self.may(term, -INF, -INF), self.may(term, INF, INF, True)])

    def _not_finite(self, term: Term, sign: int) -> Formula:
        """That arithmetic gives the infinity of this sign or, for 0, NaN."""
        if not term.wild or term.op == "unknown":
            return term.wild
        if term.op == "sum":
            parts = [(w, x) for w, x in zip(term.param.weights, term.args) if x.wild]
            if any(x.op == "local" and not self._variables.leads(x) for _, x in parts):
                return self._at_least([x for _, x in parts], Linear({}, 1.0), 0, 0, odd=True)
            if sign:
                return any_of(self.may(x, end := math.copysign(INF, sign * w), end) for w, x in parts)
            if len(parts) == 1 and parts[0][0]:
                return self.may(parts[0][1], 1, 0, True)
        a, b = term.args[0], term.args[-1]
        ways = [self._odd(x) for x in term.args]
        if term.op == "divide":
            ways.append(all_of([self.may(b, 0, 0), bool(sign) or self.may(a, 0, 0)]))
        if term.op == "sqrt" and not sign:
            ways.append(self.may(a, -INF, -1e-300))
        return any_of(ways)

    def _selected(self, term: Term, low: float, high: float, nan: bool) -> Formula:
        model, args = self.model, term.args
        if term.op == "const":
            return bool(_inside(values_of(term), low, high, nan)[0])
        if term.op == "local":
            if not self._variables.is_counted(term):
                return model.between(self.value(term), low, high)
            outside = ~_inside(values_of(term), low, high, nan)
            return model.between(self._variables.total(term.param[0], outside), -INF, 0)
        if term.op == "table":
            edges = np.flatnonzero(np.diff(np.r_[0, _inside(term.param[1].values, low, high, nan), 0]))
            runs = (edges.reshape(-1, 2) - [0, 1]) * args[0].step + term.param[0]
            return any_of(self.may(args[0], *run) for run in runs.tolist())
        if term.op != "rank":
            cases = self._cases(term)
            return any_of(all_of([self.may(args[0], i, i), self.may(x, low, high, nan)]) for i, x in cases)
        items, k = args[0].args, self.value(args[1])
        upto, onwards = k._replace(constant=k.constant + 1), _less(Linear({}, len(items)), k)
        missing = nan and self._at_least(items, onwards, 1, 0, True)
        if low > high:
            return missing
        below = (high == INF and not term.wild) or self._at_least(items, upto, -INF, high)
        above = low == -INF or self._at_least(items, onwards, low, INF, True)
        return any_of([all_of([below, above]), missing])

    def _cases(self, term: Term) -> Iterable[tuple[int, Term]]:
        return zip((1, 0), term.args[1:]) if term.op == "where" else enumerate(term.args[1:])

    def _at_least(
        self,
        items: Sequence[Term],
        count: Linear,
        low: float,
        high: float,
        nan: bool = False,
        odd: bool = False,
    ) -> Formula:
        """That so many items are in the interval or, with ``odd``, are not finite."""
        variables, totals, others, size = self._variables, [], [], 0
        for x in items:
            if x.op != "local" or not variables.is_counted(x):
                others.append(self._odd(x) if odd else self.may(x, low, high, nan))
                continue
            size += 1
            if variables.leads(x):
                values = values_of(x)
                totals.append((x.param[0], ~np.isfinite(values) if odd else _inside(values, low, high, nan)))
        if count == Linear({}, len(items)):
            none = combined((1.0, variables.total(record, ~inside)) for record, inside in totals)
            return all_of([self.model.between(none, -INF, 0), *others])
        found = combined((1.0, variables.total(*total)) for total in totals)
        if count == Linear({}, 1.0):
            return any_of([self.model.between(found, 1, INF), *others])
        found = combined([(1.0, found), (-1.0, count), *((1.0, self.model.flag(x)) for x in others)])
        return self.model.between(found, 0, INF)

    def _finite(self, term: Term, low: float, high: float) -> Formula:
        """That arithmetic gives a finite number in the interval."""
        op, x = term.op, term.args[0] if term.args else term
        if op == "unknown":
            return True
        if op == "within":
            a, b = term.param
            if low > 0:
                return self.may(x, a, b)
            under = a > -INF and self.may(x, -INF, math.nextafter(a, -INF))
            over = b < INF and self.may(x, math.nextafter(b, INF), INF)
            return any_of([under, over, self.may(x, 1, 0, True)])
        if op == "isnan":
            return self.may(x, 1, 0, True) if low > 0 else self.may(x, -INF, INF)
        if op in ("floor", "rint"):
            ends = (low - 0.5, high + 0.5) if op == "rint" else (low, math.nextafter(high + 1, -INF))
            return any_of([self.may(x, *ends), not term.wild and self._odd(x)])
        if op == "quotient":
            return self.may(x, low * term.param, (high + 1) * term.param - 1)
        if op == "sqrt":
            return self.may(x, *_widened(low * low, min(high * high, 1e308)))
        if op == "divide":
            return self._ratio(x, term.args[1], *_widened(low, high))
        if op == "sum" and len(term.args) == 1 and (weight := term.param.weights[0]):
            constant, error = term.param.constant, term.param.error
            low, high = _widened(low, high, error + 1e-14 * abs(constant)) if not term.step else (low, high)
            low, high = _widened(*sorted(((low - constant) / weight, (high - constant) / weight)))
            return self.may(x, max(low, -1.7e308), min(high, 1.7e308)) if x.wild else self.may(x, low, high)
        if op == "sum" and len(term.args) == 2 and term.step and min(term.param.weights) > 0:
            middle = all(
                x.op == "rank" and not x.is_bit and all(map(self._is_tallied, x.args[0].args))
                for x in term.args
            )
            if middle:
                return self._middle(term, low - term.param.constant, high - term.param.constant)
        if op == "sum" and (loose := [x for x in term.args if x.op == "where" and x.args[2].op == "unknown"]):
            # Such as NaN made an integer. Unless one of them is, they are the numbers that they stand for.
            own = [x.args[1] if x in loose else x for x in term.args]
            parts = [
                (w, self.value(x))
                for w, x in zip(term.param.weights, own)
                if x.op != "local" or self._variables.leads(x)
            ]
            row = self.model.between(combined(parts, term.param.constant, term.param.error), low, high)
            return any_of(
                [
                    row,
                    *(self.may(x.args[0], 0, 0) for x in loose),
                    *(x.args[1].wild and self._odd(x.args[1]) for x in loose),
                ]
            )
        wild = [x for x in term.args if x.wild]
        finite = not wild or self._at_least(wild, Linear({}, len(wild)), -1.7e308, 1.7e308)
        low, high = -INF if low <= term.low else low, INF if high >= term.high else high
        return all_of([finite, (low, high) == (-INF, INF) or self.model.between(self.value(term), low, high)])

    def _middle(self, term: Term, low: float, high: float) -> Formula:
        """A sum of two ranks, such as a median. Each step that one passes limits the steps of the other."""
        (a, b), (p, q), model = map(self.value, term.args), term.param.weights, self.model
        levels, others = (x.constant + np.cumsum([0.0, *x.weights.values()]) for x in (a, b))
        own, theirs = ([Linear({}, 1.0), *(Linear({i: 1.0}) for i in x.weights), Linear({})] for x in (a, b))
        rows = [self.finite(x) for x in term.args]
        for j, level in enumerate(p * levels):
            too_far, enough = (
                np.searchsorted(q * others, high - level, "right"),
                np.searchsorted(q * others, low - level),
            )
            rows.append(model.between(combined([(1.0, own[j]), (1.0, theirs[too_far])]), -INF, 1))
            rows.append(model.between(combined([(1.0, own[j + 1]), (1.0, theirs[enough])]), 1, INF))
        return all_of(rows)

    def _ratio(self, a: Term, b: Term, low: float, high: float) -> Formula:
        top, bottom = self._single(a), self._single(b)
        ends = [(end if abs(end) > 1e-200 else 0.0, 1.0) for end in (low, high)]
        if a.step == b.step == 1 and b.size <= _MOST_DENOMINATORS and b.size * max(-low, high) < LARGEST:
            sizes = np.arange(1.0, b.size + 1)  # the nearest fractions that there can be
            least, most = np.ceil(low * sizes), np.floor(high * sizes)
            i, j = (least / sizes).argmin(), (most / sizes).argmax()
            ends = [(float(least[i]), float(sizes[i])), (float(most[j]), float(sizes[j]))]
        ways = [low <= 0 <= high and self._odd(b)]
        for sign, side in ((1.0, (1e-300, 1.7e308)), (-1.0, (-1.7e308, -1e-300))):
            rows = [
                self.model.between(combined([(turn * q, top), (-turn * p, bottom)]), 0, INF)
                for turn, (p, q) in zip((sign, -sign), ends)
                if abs(p) < 1e300
            ]
            ways.append(all_of([self.may(b, *side), self.finite(a), *rows]))
        return any_of(ways)

    def value(self, term: Term) -> Linear:
        if term not in self._values:
            found = self._value(term)
            self._values[term] = found if found.error < INF else FREE
        return self._values[term]

    def _single(self, term: Term) -> Linear:
        """The value, held in one variable if it is exact."""
        if term not in self._singles:
            value = self._singles[term] = self.value(term)
            exact = term.step and not (value.error or term.wild) and term.size < INF
            if len(value.weights) > 1 and exact and (own := self._fresh(term)) is not FREE:
                self._singles[term] = own
                self.model.require(self.model.between(_less(value, own), 0, 0))
        return self._singles[term]

    def _fresh(self, term: Term, bits: int = 24) -> Linear:
        if self._variables.real and not term.step:
            error = 1e-15 * term.size if term.size < INF else 0.0
            return Linear({self.model.variable(term.low, term.high, False): 1.0}, 0.0, error)
        if not self._variables.real and term.size / (term.step or 1) > LARGEST:
            return FREE
        step = term.step or 2.0 ** (math.frexp(term.size)[1] - bits)
        own = self.model.variable(float(np.floor(term.low / step)), float(np.ceil(term.high / step)))
        return Linear({own: step}, 0.0, 0.0 if term.step else step)

    def _value(self, term: Term) -> Linear:
        model, variables, op = self.model, self._variables, term.op
        if op == "const":
            return Linear({}, 0.0 if term.wild else value_of(term))
        if op == "leaf":
            return Linear({variables.leaves[term.param]: 1.0})
        if op == "local":
            return variables.total(term.param[0], values_of(term))._replace(
                error=1e-15 * term.size * (not term.step)
            )
        if op == "sum":
            parts = [
                (w, x) for w, x in zip(term.param.weights, term.args) if x.op != "local" or variables.leads(x)
            ]
            return combined(((w, self.value(x)) for w, x in parts), term.param.constant, term.param.error)
        if op == "multiply":
            found = self._product(*map(self._single, term.args))
            return found if term.step else found._replace(error=found.error + 1e-15 * min(term.size, 1e15))
        if op == "rank" and not term.is_bit and all(map(self._is_tallied, term.args[0].args)):
            return self._counted_rank(*term.args)
        finer = op == "divide" and term.args[0].op == "multiply"  # in a variance, most of it cancels
        if (op == "unknown" and not term.is_bit) or (own := self._fresh(term, 32 if finer else 24)) is FREE:
            return FREE
        if term.is_bit:
            for bit in (0, 1):
                model.require(self.may(term, bit, bit), (next(iter(own.weights)), bool(bit)))
        else:
            outside = self._odd(term.args[0] if op == "floor" else term)
            model.require(any_of([outside, self._link(term, own)]))
        return own

    def _is_tallied(self, term: Term) -> bool:
        return term.op == "const" or (term.op == "local" and self._variables.is_counted(term))

    def _gap(self, x: Term, own: Linear, low: float, high: float) -> Formula:
        return all_of([self.finite(x), self.model.between(_less(self.value(x), own), low, high)])

    def _link(self, term: Term, own: Linear) -> Formula:
        """That a finite term has the value of its own variable."""
        model, op, x = self.model, term.op, term.args[0]
        if op in ("where", "take"):
            return any_of(all_of([self.may(x, i, i), self._gap(y, own, 0, 0)]) for i, y in self._cases(term))
        if op == "table":
            values = np.unique(term.param[1].values[np.isfinite(term.param[1].values)]).tolist()
            return any_of(all_of([self.may(term, v, v), model.between(own, v, v)]) for v in values)
        if op in ("floor", "rint"):
            return self._gap(x, own, *((-0.5, 0.5) if op == "rint" else (0, 1 - x.step)))
        if op == "quotient":
            return model.between(_less(self.value(x), own, term.param), 0, term.param - 1)
        if op == "sqrt":
            return self._gap(x, self._product(own, own), 0, 0)
        if op == "divide":
            b = term.args[1]
            return any_of([self._odd(b), self._gap(x, self._product(own, self._single(b)), 0, 0)])
        items, k = x.args, self.value(term.args[1])
        below = [any_of([self._gap(y, own, -INF, 0), y.wild and self.may(y, -INF, -INF)]) for y in items]
        above = [any_of([self._gap(y, own, 0, INF), y.wild and self.may(y, INF, INF, True)]) for y in items]
        rows = []
        for tests, count in (
            (below, k._replace(constant=k.constant + 1)),
            (above, _less(Linear({}, len(items)), k)),
        ):
            if count == Linear({}, len(items)):
                rows += tests
            else:
                rows.append(
                    model.between(_less(combined((1.0, model.flag(test)) for test in tests), count), 0, INF)
                )
        return all_of(rows)

    def _counted_rank(self, bag: Term, rank: Term) -> Linear:
        """The k-th item passes each value that no more than k items stay within."""
        model, variables = self.model, self._variables
        if bag not in self._running:
            items = [x for x in bag.args if x.op == "const" or variables.leads(x)]
            values = np.unique(np.concatenate([values_of(x) for x in items]))
            steps, so_far, start = values[np.isfinite(values)].tolist() or [0.0], [Linear({})], -INF
            for value in steps[:-1]:
                hits = [(x, (start <= values_of(x)) & (values_of(x) <= value)) for x in items]
                more = [
                    Linear({}, float(at[0])) if x.op == "const" else variables.total(x.param[0], at)
                    for x, at in hits
                ]
                count = Linear({model.variable(0, len(bag.args)): 1.0})
                model.require(
                    model.between(combined([(-1.0, count), *((1.0, x) for x in (so_far[-1], *more))]), 0, 0)
                )
                so_far, start = [*so_far, count], math.nextafter(value, INF)
            self._running[bag] = steps, so_far[1:]
        (steps, counts), k, weights = self._running[bag], self.value(rank), dict[int, float]()
        for count, value, following in zip(counts, steps, steps[1:]):
            passed = model.variable(0, 1)
            model.require(model.between(_less(count, k), -INF, 0), (passed, True))
            model.require(model.between(_less(count, k), 1, INF), (passed, False))
            if weights:
                model.require(model.between(Linear({next(reversed(weights)): 1.0, passed: -1.0}), 0, INF))
            weights[passed] = following - value
        return Linear(weights, steps[0], 0.0 if bag.step else 1e-15 * bag.size * len(steps))

    def _product(self, a: Linear, b: Linear) -> Linear:
        model = self.model
        if FREE in (a, b):
            return FREE
        reaches = [np.add(model.reach(x.weights), x.constant).tolist() for x in (a, b)]
        sizes = [max(-low, high) for low, high in reaches]
        error = sum(e * size for e, size in ((a.error, sizes[1] + b.error), (b.error, sizes[0])) if e)
        for x, y in ((a, b), (b, a)):
            if not x.weights:
                return combined([(x.constant, y._replace(error=0.0))], 0.0, error)
        if not self._variables.real:
            (i, p, slip), (j, q, other_slip) = self._whole(a), self._whole(b)
            ends = [u * v for u in (model.lower[i], model.upper[i]) for v in (model.lower[j], model.upper[j])]
            if max(map(abs, ends)) <= LARGEST:
                model.products.append((own := model.variable(min(ends), max(ends)), i, j))
                parts = [(p * q, own), (p * b.constant, i), (q * a.constant, j)]
                error += slip * (sizes[1] + other_slip) + other_slip * sizes[0]
                return combined(((w, Linear({v: 1.0})) for w, v in parts), a.constant * b.constant, error)
        elif max(sizes) < INF:
            for x, y in ((a, b), (b, a)):
                (i, weight), *more = x.weights.items()
                if not more and model.whole[i] and model.upper[i] - model.lower[i] < _MOST_CASES:
                    size = sizes[0] * sizes[1]
                    found, y = Linear({model.variable(-size, size, False): 1.0}), y._replace(error=0.0)
                    cases = [
                        all_of(
                            [
                                model.between(Linear({i: 1.0}), n, n),
                                model.between(_less(found, y, weight * n + x.constant), 0, 0),
                            ]
                        )
                        for n in range(int(model.lower[i]), int(model.upper[i]) + 1)
                    ]
                    model.require(any_of(cases))
                    return found._replace(error=error)
        self.left_out["a product of real or very large numbers"] = None
        return FREE

    def _whole(self, linear: Linear) -> tuple[int, float, float]:
        """One variable and its weight in place of the weighted variables, and the error of that."""
        if len(linear.weights) == 1:
            return (*next(iter(linear.weights.items())), 0.0)
        whole, factor, error = in_whole_numbers(self.model, linear.weights)
        weights = {i: float(weight) for i, weight in whole.items()}
        own = self.model.variable(*self.model.reach(weights))
        self.model.require(self.model.between(Linear({**weights, own: -1.0}), 0, 0))
        return own, 1 / factor, error / factor
