"""Every path through a program: symbolic execution, with continuous values as linear forms of the draws.

A step is evaluated only when a result needs it. A comparison that the path has not settled forks it, and so
does a discrete draw. The greatest of several values forks once, on the winner.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from privana.budget import Budget
from privana.engines.comparisons.integrals import Limit, Terms
from privana.engines.comparisons.laws import Continuous, continuous
from privana.engines.comparisons.steps import WAYS, Step
from privana.errors import Declined
from privana.graph.families import CATEGORICAL, EXPONENTIAL, GUMBEL, LOCATION_SCALE, UNIFORM, Family
from privana.graph.kernels import MAPS, REDUCTIONS

_MOST_VALUES = 4096
_STEP_SECONDS = 3e-6
_WHAT = "following every path through the comparisons"


class Linear(NamedTuple):
    """A continuous value."""

    terms: Terms
    constant: float


def combined(values: Sequence[Any], weights: Sequence[float]) -> Any:
    """A weighted sum of numbers and linear forms. It is a number if the draws cancel."""
    total: dict[int, float] = {}
    constant = 0.0
    for value, weight in zip(values, weights):
        if type(value) is Linear:
            for draw, coefficient in value.terms:
                new = (old := total.get(draw, 0.0)) + weight * coefficient
                total[draw] = new if abs(new) > 1e-12 * abs(old) else 0.0
            value = value.constant
        constant += weight * float(value)
    terms = tuple(sorted([term for term in total.items() if term[1]]))
    return Linear(terms, constant) if terms and math.isfinite(constant) else np.float64(constant)


def parts(value: Any) -> Linear:
    return value if type(value) is Linear else Linear((), float(value))


@dataclass
class Path:
    values: dict[Step, Any] = field(default_factory=dict)
    above: dict[Linear, frozenset[Linear]] = field(default_factory=dict)
    """The values that each is known to exceed."""
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    """What comparisons with numbers have shown of single draws."""
    log: float = 0.0
    """The log chance of its discrete draws."""
    results: tuple[Any, ...] = ()
    pins: tuple[Linear, ...] = ()
    """Forms that are exactly 0, so that the path has a density and no chance."""
    apart: tuple[tuple[Linear, bool], ...] = ()
    """Forms taken not to be 0, which a pin may belie, each with whether another path has it pinned."""
    replaced: tuple[tuple[int, Any], ...] = ()
    """The draws whose logs were taken as new draws, each with the range that it had then."""

    def copy(self) -> Path:
        rest = self.log, self.results, self.pins, self.apart, self.replaced
        return Path(dict(self.values), dict(self.above), dict(self.ranges), *rest)

    def below(self, form: Linear) -> set[Linear]:
        """The values that one is known to exceed, directly or not."""
        found, stack = set[Linear](), [form]
        while stack:
            new = self.above.get(stack.pop(), frozenset()) - found
            found |= new
            stack += new
        return found

    def reuses_a_draw(self) -> bool:
        """Whether a draw that was replaced matters in its own right too."""
        forms = (*self.results, *self.pins, *self.above, *itertools.chain(*self.above.values()))
        read = {draw for form in forms if type(form) is Linear for draw, _ in form.terms}
        changed = any(draw in read or self.ranges.get(draw) != ends for draw, ends in self.replaced)
        return changed or len(dict(self.replaced)) < len(self.replaced)

    def limits(self) -> list[Limit]:
        """Its inequalities, less those that follow from two others."""
        limits: list[Limit] = [(((draw, 1.0),), *ends) for draw, ends in self.ranges.items()]
        for high, lows in self.above.items():
            for low in lows.difference(*[self.above[other] for other in lows if other in self.above]):
                limits.append(_exceeds(high, low))
        return limits


@functools.lru_cache(maxsize=1 << 14)
def _exceeds(high: Linear, low: Linear) -> Limit:
    terms, constant = parts(combined((high, low), (1, -1)))
    return terms, -constant, math.inf


class _Fork(Exception):
    """Its argument is the paths that the present one splits into."""


class Walk:
    """The paths to some results. With ``pinning``, a continuous value may be ``close`` to another."""

    def __init__(self, known: Sequence[Any], budget: Budget, pinning: bool = False):
        self.known, self.budget, self.pinning = known, budget, pinning
        self.laws: list[Continuous] = []
        """Of each continuous draw, by number."""
        self.farthest = 0.0
        """The most scales of its noise that a value lay from 0, of those that may have been rounded."""
        self._numbers: dict[tuple[Step, tuple[float, ...]], int] = {}
        self._path, self._work = Path(), 0

    def paths(
        self, results: Sequence[Step], wanted: Sequence[Any] = (), most: float = math.inf
    ) -> list[Path]:
        """All that give the ``wanted`` values for the first results. ``None`` there is any value."""
        stack, done, guessed = [Path()], [], False
        while stack:
            path = stack.pop()
            forks = self._advance(path, results, wanted)
            stack += forks or ()
            done += [path] * (forks is None)
            if (
                not guessed and max(len(done), len(stack) // 2) >= 64
            ):  # decline now if the rest costs too much
                count, guessed = sorted(self._guesses(results, wanted))[1], True
                self.budget.foresee(count * 1e-4, _WHAT)
                most = 0 if count > 4 * most else most
            if len(done) > most:
                raise Declined("there are too many paths through the comparisons")
        return done

    def _guesses(self, results: Sequence[Step], wanted: Sequence[Any]) -> Iterator[float]:
        """Knuth's estimates of the number of paths, each from one that is taken at random."""
        rng = np.random.default_rng(0)
        for _ in range(3):
            forks, count = [Path()], 1.0
            while forks := self._advance(forks[rng.integers(len(forks))], results, wanted) or []:
                if (count := count * len(forks)) > 1e12 and not any(x is not None for x in wanted):
                    break
            yield count

    def _advance(self, path: Path, results: Sequence[Step], wanted: Sequence[Any]) -> list[Path] | None:
        """Run the path to its end, or else give those that it splits into."""
        self._path, self._work = path, 3 + len(path.values) // 50
        found = list(path.results)
        try:
            with np.errstate(all="ignore"):
                for i in range(len(found), len(results)):
                    found.append(value := self._value(results[i]))
                    if i < len(wanted) and wanted[i] is not None and value != wanted[i]:
                        return []
            path.results, path.values = tuple(found), {}
            if path.replaced and path.reuses_a_draw():
                raise Declined("a continuous draw is used both as it is and through its log")
            return None
        except _Fork as fork:
            for branch in fork.args[0]:
                branch.results = tuple(found)
            return list(fork.args[0])
        except RecursionError:
            raise Declined("the program's steps are nested too deeply") from None
        finally:
            self.budget.charge(self._work * _STEP_SECONDS, _WHAT)

    def _value(self, step: Step) -> Any:
        if step.op == "const":
            return step.param
        if (value := self._path.values.get(step)) is None:
            self._work += 1 + len(step.args) // 4
            value = self._evaluated(step)
            if type(value) is Linear and (value.constant % 1 or abs(value.constant) > 1e15):
                scale = max(abs(c) * self.laws[draw].scale for draw, c in value.terms[:8])
                self.farthest = max(self.farthest, abs(value.constant) / scale)
            self._path.values[step] = value = value if type(value) is Linear else step.kind(value)
        return value

    def _truth(self, step: Step) -> bool:
        if type(value := self._value(step)) is Linear and self.pinning:
            self._path.apart += ((value, False),)
        return bool(value)  # a form is a tuple that is not empty, and is almost never 0

    def _evaluated(self, step: Step) -> Any:
        op, args = step.op, step.args
        if op == "known":
            return self.known[step.param]
        if step.way:
            rivals = [self._value(rival) for rival in step.rivals]
            if Linear in map(type, rivals):
                return rivals[self._winner(rivals, step.way)]
        if op == "where":
            return self._value(args[1] if self._truth(args[0]) else args[2])
        if op in ("logical_and", "all") or (op in ("bitwise_and", "multiply") and step.kind is np.bool_):
            return all(map(self._truth, args))
        if op in ("logical_or", "any") or (op == "bitwise_or" and step.kind is np.bool_):
            return any(map(self._truth, args))
        if op == "take":
            return self._value(args[1 + min(max(self._value(args[0]), 0), len(args) - 2)])
        if op in WAYS and (verdict := self._compared(step)) is not None:
            return verdict
        values = [self._value(arg) for arg in args]
        if op in ("sort", "argsort"):
            place = self._ranked(values, step.param)
            return values[place] if op == "sort" else place
        if op == "bincount":
            counted = [v for code, v in zip(values, values[len(args) // 2 :]) if code == step.param]
            return combined(counted, [1.0] * len(counted))
        if Linear in map(type, values):
            return self._of_forms(step, values)
        if op == "random":
            return self._drawn(step, tuple(map(float, values)))
        if op == "lookup":
            return step.param.take(values[0], mode="clip")
        if op == "bucket":
            return np.searchsorted(step.param[0], values[0], step.param[1])
        if op == "sum":  # in the graph's order, on which a threshold that is met exactly depends
            return np.cumsum(values)[-1]
        return MAPS[op](*values) if op in MAPS else REDUCTIONS[op](np.array(values))

    def _compared(self, step: Step) -> bool | None:
        """A comparison with the greatest of some values is one contest among them all."""
        high, low = step.args[:: WAYS[step.op]]
        for one, others, way in ((high, low.among(1), 1), (low, high.among(-1), -1)):
            if len(others) > 1 or way < 0:
                own, rivals = self._value(one), [self._value(other) for other in others]
                if Linear not in map(type, (own, *rivals)):
                    return None
                if step.op.endswith("equal"):  # of equals, the first wins
                    return self._winner([own, *rivals], way) == 0
                return self._winner([*rivals, own], way) == len(rivals)
        return None

    def _of_forms(self, step: Step, values: list[Any]) -> Any:
        op, a, b = step.op, values[0], values[-1]
        if step.kind in (np.float16, np.float32):
            raise Declined("a continuous value is rounded to a narrow float")
        if op in ("add", "sum", "positive") or (op == "cast" and step.kind is np.float64):
            return combined(values, [1.0] * len(values))
        if op in ("subtract", "negative"):
            return combined(values, [1.0, -1.0][-len(values) :])
        if op == "multiply" and type(a) is not type(b):
            form, factor = (a, b) if type(a) is Linear else (b, a)
            if factor and math.isfinite(factor):
                return combined([form], [float(factor)])
            return factor * (1.0 if self._winner([0.0, form], 1) else -1.0)
        if op == "divide" and type(b) is not Linear and b and math.isfinite(b):
            return combined([a], [1 / float(b)])
        if op in ("absolute", "fabs", "sign", "signbit"):
            sign = 1.0 if self._winner([0.0, a], 1) else -1.0
            return sign if op == "sign" else sign < 0 if op == "signbit" else combined([a], [sign])
        if op in ("argmax", "argmin"):
            return self._winner(values, 1 if op == "argmax" else -1)
        if op == "logical_not":
            return not self._truth(step.args[0])
        if op in ("isnan", "isinf", "isfinite"):
            return op == "isfinite"
        if op in ("equal", "not_equal", "close"):
            gap = combined(values, (1, -1))
            if type(gap) is not Linear:
                return bool(MAPS["close"](parts(a).constant, parts(b).constant)) != (op == "not_equal")
            if op == "close" and self.pinning:
                apart, pinned = self._path.copy(), self._path.copy()
                apart.values[step], pinned.values[step] = np.False_, np.True_
                pinned.pins += (gap,)
                apart.apart += ((gap, True),)
                raise _Fork([apart, pinned])
            self._path.apart += ((gap, False),) * self.pinning
            return op == "not_equal"
        if op in ("log", "log1p") and len(a.terms) == 1:
            return self._log(step, a.terms[0][0], a.terms[0][1], a.constant + (op == "log1p"))
        if op == "bucket":
            edges = step.param[0]
            return bisect.bisect(range(len(edges)), 0, key=lambda i: self._winner([a, edges[i]], 1))
        raise Declined(f"a continuous value goes into {'another draw' if op == 'random' else op}")

    def _new(self, step: Step, family: Family, parameters: tuple[float, ...]) -> Linear:
        if (number := self._numbers.setdefault((step, parameters), len(self.laws))) == len(self.laws):
            self.laws.append(continuous(family, parameters))
        return Linear(((number, 1.0),), 0.0)

    def _log(self, step: Step, draw: int, coefficient: float, constant: float) -> Any:
        """Noise made by hand: minus the log of a uniform draw is exponential, and of that, Gumbel."""
        law, known = self.laws[draw], self._path.ranges.get(draw)
        low, high = sorted(constant + coefficient * end for end in known or (law.low, law.high))
        if law.family is UNIFORM and abs(low) <= 1e-15 * high:
            noise, size = self._new(step, EXPONENTIAL, (1.0,)), high
        elif law.family is EXPONENTIAL and (low, high) == (0, math.inf):
            noise, size = self._new(step, GUMBEL, (0.0, 1.0)), coefficient * law.scale
        else:
            raise Declined("a continuous value goes into log")
        self._path.replaced += ((draw, known),)
        return combined([math.log(size), noise], (1, -1))

    def _drawn(self, step: Step, parameters: tuple[float, ...]) -> Any:
        family = step.param
        if family in LOCATION_SCALE and not parameters[1]:
            return parameters[0]
        if not family.discrete:
            return self._new(step, family, parameters)
        given: Any = (np.array(parameters),) if family is CATEGORICAL else parameters
        low, high = family.support(*given)
        if not high - low < _MOST_VALUES:
            raise Declined(f"a {family.name} draw has too many values to follow one by one")
        values = np.arange(int(low), int(high) + 1)
        logs = family.logp(values, *given) + np.zeros(len(values))
        if not abs(np.exp(logs).sum() - 1) < 1e-9:
            raise Declined(f"a {family.name} draw has parameters outside their range")
        self._work += 10 + len(values) * (1 + len(self._path.values) // 8)  # each fork copies the path
        forks = []
        for value, log in zip(values[logs > -np.inf], logs[logs > -np.inf].tolist()):
            forks.append(path := self._path.copy())
            path.values[step], path.log = value, path.log + log
        raise _Fork(forks)

    def _ranked(self, values: list[Any], rank: int) -> int:
        """The position of the value with this rank. Only the order from the nearer end is settled."""
        if Linear not in map(type, values):
            return int(np.argsort(values, kind="stable")[rank])
        way = 1 if 2 * rank >= len(values) else -1
        left = list(range(len(values)))[::-way]
        for _ in range(len(values) - rank if way > 0 else rank + 1):
            place = left.pop(self._winner([values[i] for i in left], way))
        return place

    def _winner(self, values: Sequence[Any], way: int) -> int:
        """The position of the greatest value or, against the way, the least. Of equals the first wins."""
        self._work += len(values)
        best: dict[Terms, tuple[Linear, int]] = {}
        for place, form in enumerate(map(parts, values)):
            if form.constant != form.constant:
                raise Declined("a continuous value is compared with NaN")
            if way * form.constant == math.inf:
                return place
            if way * form.constant > way * best.get(form.terms, (Linear((), -way * math.inf),))[0].constant:
                best[form.terms] = form, place
        if not best:
            return 0
        live, above = dict(best.values()), self._path.above
        lower = {form: self._path.below(form) & live.keys() for form in live if form in above}
        for form, lows in lower.items():
            for beaten in lows if way > 0 else [form] * bool(lows):
                live.pop(beaten, None)
        if len(live) == 2 and (found := self._by_range(live, way)) is not None:
            return found
        if len(live) == 1:
            return next(iter(live.values()))
        self._work += len(live) * (
            1 + (len(live) + len(self._path.values)) // 20
        )  # each fork copies the path
        forks = []
        for winner in live:
            forks.append(path := self._path.copy())
            others = frozenset(live.keys() - {winner})
            for high in [winner] if way > 0 else others:
                path.above[high] = above.get(high, frozenset()).union(others if way > 0 else [winner])
        raise _Fork(forks)

    def _by_range(self, two: dict[Linear, int], way: int) -> int | None:
        """The winner of two values whose difference is one draw. Its range settles most such tests."""
        first, second = two
        terms, threshold, _ = _exceeds(first, second)
        if len(terms) > 1:
            return None
        if not terms:
            return two[first if way * threshold <= 0 else second]
        ((draw, coefficient),) = terms
        low, high = self._path.ranges.get(draw, (self.laws[draw].low, self.laws[draw].high))
        if not low < (cut := threshold / coefficient) < high:
            return two[first if (cut <= low) == (way * coefficient > 0) else second]
        forks = [self._path.copy(), self._path.copy()]
        forks[0].ranges[draw], forks[1].ranges[draw] = (low, cut), (cut, high)
        raise _Fork(forks)
