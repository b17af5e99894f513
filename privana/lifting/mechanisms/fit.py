"""The test of a law against draws of the real mechanism, on the arguments that verification met.

For each case, real draws are compared with the law's by linear rank statistics, which are also summed
over the cases. Bernstein's inequality bounds their tails. A doubtful result gets more draws.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.errors import OutOfTime, SpecificationError
from privana.graph.node import Array
from privana.lifting.callables import name_of, owner_of
from privana.lifting.mechanisms import laws
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.state.objects import is_table
from privana.spec.stated_laws import stated_law
from privana.values.equality import dissect, is_number, key

DRAWS = 4_000
"""Real numbers drawn at each call site, at first. Each doubtful round triples them."""
ROUNDS = 4
MOST_CASES = 64
_FEWEST = 32
"""Draws of one case."""
_BRIEF = 3.0
"""A test of fewer seconds is made however late it is."""
_MOST_COLUMNS = 500
_DOUBT, _REJECT = 2.0, 16.0
"""How far a statistic's log bound must pass the log of the number of statistics."""


@dataclass
class Case:
    real: Callable[..., Any]
    law: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: tuple[list[Any], list[Any]] = field(default_factory=lambda: ([], []))

    @property
    def owner(self) -> int:
        return id(owner_of(self.real) or self.real)

    @property
    def is_chain(self) -> bool:
        """Its steps are tested by themselves, so it takes few draws to check how they are joined."""
        return getattr(self.law, "func", None) in (laws.in_turn, laws.side_by_side)

    def call(self, function: Callable[..., Any]) -> Any:
        return function(*map(_copied, self.args), **{name: _copied(x) for name, x in self.kwargs.items()})

    def draw(self, count: int, budget: Budget) -> None:
        for function, results, share in zip((self.real, self.law), self.results, (1, 2 - self.is_chain)):
            while len(results) < share * count:
                if budget.expired:
                    raise OutOfTime(
                        f"The time limit passed while {name_of(self.real)} was tested against its law. "
                        "Raise time_limit."
                    )
                result = self.call(function)
                form, numbers = dissect(result)
                container = None if is_number(result) or isinstance(result, str) else type(result)
                results.append(((container, form), numbers[:_MOST_COLUMNS]))

    def statistics(self) -> Array:
        """For each score: its centred sum over the real draws, that sum's variance, and its range."""
        results, count = [*self.results[0], *self.results[1]], len(self.results[0])
        forms: dict[Hashable, int] = {}
        table = np.zeros((len(results), 1 + max(len(numbers) for _, numbers in results)))
        for row, (form, numbers) in zip(table, results):
            row[: 1 + len(numbers)] = forms.setdefault(form, len(forms)), *numbers
        scores = _scores(table)
        scores = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-6)
        variance = scores.var(axis=0) * count * (1 - count / len(results))
        return np.array([scores[:count].sum(axis=0), variance, np.abs(scores).max(axis=0)])


def _copied(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, list | dict | np.ndarray) or is_table(value) else value


def _scores(table: Array) -> Array:
    """Of each column's place, spread, shape and ties, and of how the columns move together."""
    from scipy import special, stats

    first, last = (stats.rankdata(table, method, axis=0) for method in ("min", "max"))
    u = (first + last) / 2 / (len(table) + 1)
    z, ties = special.ndtri(u), np.log(last - first + 1)
    each = [z, np.abs(z), z**2, np.cos(3 * np.pi * u), np.cos(4 * np.pi * u), ties, z * np.roll(z, 1, axis=1)]
    return np.column_stack([*each, *(score.mean(axis=1) for score in each), np.abs(z.mean(axis=1))])


def _surprise(cases: Sequence[Case]) -> float:
    """The largest of the statistics: in single cases, in those of one mechanism, and in all."""
    groups: dict[tuple[int, Hashable, Hashable], list[Array]] = defaultdict(list)
    for case in cases:
        found = case.statistics()
        for level, name in enumerate((id(case), case.owner, None)):
            groups[level, name, found.shape].append(found)
    levels: dict[int, list[Array]] = defaultdict(list)
    for (level, *_), group in groups.items():
        (total, variance, _), span = np.sum(group, axis=0), np.max(group, axis=0)[2]
        exponent = total**2 / np.maximum(2 * (variance + span * np.abs(total) / 3), 1e-9)
        levels[level].append(exponent[variance > 1e-3])
    exponents = [np.concatenate(found) for found in levels.values()]
    return max(float(x.max(initial=0.0)) - math.log(max(x.size, 1)) for x in exponents)


def _fits(cases: Sequence[Case], budget: Budget) -> bool:
    for case in cases:
        case.draw(1, budget)
    width = max(len(cases[0].results[0][0][1]), 1)
    draws = DRAWS / 40 if all(case.is_chain for case in cases) else max(DRAWS / width, 100)
    count = max(draws / len(cases), _FEWEST / (8 if cases[0].is_chain else min(width, 4)))
    for step in range(ROUNDS):
        for case in cases:
            case.draw(math.ceil(count * 3**step), budget)
        if not _DOUBT < (surprise := _surprise(cases)) < _REJECT:
            break
    return surprise < _REJECT


class LawCheck:
    """Collects the calls that trials make of mechanisms, and tests those that are new."""

    def __init__(self, budget: Budget):
        self._budget = budget.with_grace()
        self._met: dict[Hashable, Case] = {}
        self._untested: dict[tuple[Hashable, bool], list[Case]] = defaultdict(list)

    def note(self, site: Hashable, case: Case) -> None:
        """Raises if the real mechanism does."""
        name = site, case.owner, key([*case.args, *case.kwargs.values()])
        if name not in self._met:
            case.args, case.kwargs = case.call(lambda *args, **kwargs: (args, kwargs))
            args, kwargs = case.call(lambda *args, **kwargs: (args, kwargs))
            case.real(*args, **kwargs)
            if key([*args, *kwargs.values()]) != name[2]:
                raise _failure(site, f"{name_of(case.real)} changes its arguments, which its law cannot say")
            self._met[name] = case
            self._untested[site, case.is_chain].append(case)

    def run(self) -> None:
        untested, self._untested = self._untested, defaultdict(list)
        budget = self._budget if self._budget.left > _BRIEF else Budget(_BRIEF)
        for (site, _), cases in untested.items():
            order = np.random.default_rng(0).permutation(len(cases))[:MOST_CASES]
            name = name_of(cases[0].real)
            try:
                if _fits([cases[i] for i in order], budget):
                    continue
            except OutOfTime:
                raise
            except Exception as error:
                raise _failure(site, f"{name} or its law raised {type(error).__name__}: {error}") from None
            if stated_law(cases[0].real):
                raise LawError(
                    f"Draws of {name} do not follow the law that has_law states for it. Correct the law, "
                    "the types of its result too, or take it away, and the function runs as a black box."
                )
            raise _failure(site, f"draws of {name} do not follow the law that its parameters give")


class LawError(SpecificationError):
    """A law that the user stated is false."""


def _failure(site: Hashable, reason: str) -> Untraceable:
    failure = Untraceable(reason)
    failure.calls.append(site)
    return failure
