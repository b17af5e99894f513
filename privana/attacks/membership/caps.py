"""Upper bounds on every attacker, from the leakage estimators, for a traced release of unknown law.

If a guess of "member" gains 1 when right and loses ``slope`` when wrong, the best attacker's gain is the
height at which a line of that slope clears the whole curve of true against false positives.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from privana.attacks.membership.laws import LOW_RATE, TOLERANCE
from privana.attacks.membership.trial import Trial
from privana.attacks.membership.worlds import Worlds
from privana.errors import InferenceError
from privana.estimate import Estimate
from privana.estimators import selection
from privana.estimators.problem import Goal, Problem, Question
from privana.graph.analysis.continuity import any_real
from privana.graph.node import Array, ancestors
from privana.measures.scores import Gain
from privana.values.canonical import canonical
from privana.values.layouts import Value

_RATES = (LOW_RATE, 0.2, 0.7)
_MOST_NUMBERS = 16
_LINE_SECONDS = 8.0
"""An estimator that has not closed in by then seldom will."""


@dataclass(frozen=True)
class Capped:
    """What the attackers reached, under lines that no attacker's curve crosses."""

    trial: Trial
    lines: dict[float, Estimate]
    """The height of each, by its slope."""

    def _top(self, rates: Array) -> Array:
        heights = [slope * rates + line.among(2 * len(self.lines))[1] for slope, line in self.lines.items()]
        return np.asarray(np.minimum(np.min(heights, axis=0), 1.0))

    def _under(self, found: Estimate, high: float) -> Estimate:
        low = found.interval[0]
        if not low <= high < 1:  # ends that cross show that one has missed
            return found
        method = f"{found.method.removeprefix('lower bound, ')}, capped by {self.lines[1.0].method}"
        return replace(found, value=min(found.value, high), interval=(low, high), method=method, bound=None)

    @property
    def accuracy(self) -> Estimate:
        return self._under(self.trial.accuracy, (1 + self.lines[1.0].interval[1]) / 2)

    @property
    def auc(self) -> Estimate:
        return self._under(self.trial.auc, float(self._top((np.arange(10_000) + 0.5) / 10_000).mean()))

    def true_positive_rate(self, rate: float) -> Estimate:
        return self._under(self.trial.true_positive_rate(rate), float(self._top(np.array(rate))))


def _slopes(trial: Trial) -> Iterator[float]:
    """Of the curve that the attackers reached, where it is wanted."""
    yield 1.0
    for rate in _RATES:
        low, high = (trial.true_positive_rate(x).value for x in (rate / 1.4, rate * 1.4))
        yield max((high - low) / (rate * 1.4 - rate / 1.4), 0.01)


def can_be_capped(worlds: Worlds) -> bool:
    """Not a black box, whose draws cannot show what it does seldom, nor many numbers from continuous data."""
    source, columns = worlds.source, [cell.column for cell in worlds.placed.cells]
    wide = sum(node.size for node in canonical(source.output)) > _MOST_NUMBERS and any_real(columns)
    uneven = worlds.placed.member in ancestors(worlds.either([]).source.conditions)
    return source.complete and not wide and not uneven


def capped(worlds: Worlds, trial: Trial) -> Capped | Trial:
    member, world = worlds.placed.member, worlds.either(canonical(worlds.source.output))
    question = Question((member,), tuple(world.nodes), False, Value.of(member))
    tolerance, lines = world.source.settings.tolerance or TOLERANCE, {}
    for i, slope in enumerate(_slopes(trial)):
        gains, source = np.array([[0.0, 0.0], [-2 * slope, 2.0]]), world.source.changed()
        seconds = min(source.budget.left / (len(_RATES) + 1 - i), _LINE_SECONDS)
        source.budget = replace(source.budget, started=time.monotonic(), seconds=seconds)
        goal = Goal(lambda rows: Gain(gains[:, rows[member]], (gains.min(), 2.0)), lambda _: tolerance)  # noqa: B023
        with contextlib.suppress(InferenceError):
            if (
                not source.exhausted
                and (line := selection.average(Problem(source, question, goal))).bound != "lower"
            ):
                lines[slope] = line.estimate()
        if not lines:
            return trial
    return Capped(trial, lines)
