"""Measures of a surrogate for the program, widened by what its disagreement with the program could change."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from privana.errors import Declined
from privana.estimators.continuity import is_continuous
from privana.estimators.counting import by_counting
from privana.estimators.problem import Estimator, Problem
from privana.estimators.samples import draw
from privana.estimators.surrogates import Surrogate, additive, exchangeable, on_counts, stepwise
from privana.graph.node import ancestors
from privana.measures.bracket import Bracket

MARGIN_SHARE = 0.4
"""The part of the wanted half-width that a surrogate may use up."""
SLOW = 5e-6
"""Seconds for a run, beyond which looking for a surrogate pays."""
CONTINUOUS_SPAN = 6.0
"""The bits about a continuous secret that a run unlike its surrogate is taken to tell."""


@dataclass
class SimplerProgram(Estimator):
    measure: Callable[[Problem], Bracket]
    """Puts the surrogate to all the estimators."""
    name = "a checked surrogate"
    final = True

    def average(self, problem: Problem) -> Bracket:
        source, question, goal = problem.source, problem.question, problem.goal
        boxes = [node for node in ancestors(question.outputs) if node.op == "blackbox"]
        seconds, _ = source.cost(question.targets).seconds, source.conditions
        if source.pilot(question.targets, 0.25) < 200:
            raise Declined("the black box is too slow to check a surrogate against")
        if not boxes and (problem.noise or not goal.information or seconds <= SLOW):
            raise Declined("the program itself is quick to run")
        try:
            return self._on(problem, on_counts(source, question))
        except Declined as declined:
            reason = f"it does not act as a sum over records, a linear map or a step function ({declined})"
        quiet = not any(box.param.noisy for box in boxes)  # a scan would take its noise for steps
        bands = stepwise(source, question, ancestors([*question.secret, *boxes]), seconds) if quiet else None
        bands = bands and bands.if_plausible(source)
        if total := additive(source, question, bands.question if bands else question, seconds):
            with contextlib.suppress(Declined):
                return self._on(problem, total)
        if bands and goal.information and bands.question.secret != question.secret:
            rest = replace(problem, question=bands.question, goal=goal.tightened(0.8), skip=self)
            return _checked(problem, bands, self.measure(rest))
        raise Declined(reason)

    def _on(self, problem: Problem, surrogate: Surrogate) -> Bracket:
        simpler = Problem(problem.source, surrogate.question, problem.goal.tightened(1 - MARGIN_SHARE))
        return _checked(problem, surrogate, self.measure(simpler))


class AlikeRecords(Estimator):
    name = "counting over every record"

    def average(self, problem: Problem) -> Bracket:
        source, question = problem.source, problem.question
        problem.require(continuous=False)
        if source.pilot(question.targets, 0.25) < 200:
            raise Declined("runs are too slow to check that records are alike")
        if source.cost(question.targets).seconds <= SLOW or is_continuous(source, question.outputs):
            raise Declined("runs are quick, or the output is continuous")
        if (alike := exchangeable(source, question)) is None:
            raise Declined("the output may depend on the order of the records")
        return _checked(
            problem,
            alike,
            by_counting(replace(problem, goal=problem.goal.tightened(1 - MARGIN_SHARE)), alike.copies),
        )


def _checked(problem: Problem, surrogate: Surrogate, found: Bracket) -> Bracket:
    source, goal = problem.source, problem.goal
    span, wanted = _span(problem), goal.wanted(found)
    room = min(max(wanted - found.half_width, wanted / 5), max(abs(found.value), wanted) / 4)
    most = source.budget.seconds / 3 / source.cost(surrogate.needs).seconds
    trials = max(min(3.1 * span / room, most), 300)
    differed, rate = surrogate.disagreement(source.changed(grace=True), trials)  # unchecked, it is worthless
    if differed and (rate * span > 5 * wanted or surrogate.question.continuous):
        raise Declined(f"{surrogate.name} failed on {differed:,} fresh runs")
    widened = found.widened(rate * span, f"{found.method}, on {surrogate.name}")
    # The surrogate's trivial bound may be that of a banded secret, which the program could exceed.
    return replace(widened, most=widened.most + rate * span * goal.information)


def _span(problem: Problem) -> float:
    """What an event can change in the measure, for each unit of its probability."""
    source, question, goal = problem.source, problem.question, problem.goal
    if question.continuous:
        return CONTINUOUS_SPAN
    samples = draw(source, question.secret_targets, 2000)
    codes = samples.codes(question.secret)
    span = goal.score_for(samples.examples(codes)).span(int(codes.max()) + 1)
    return max(span, math.log2(len(codes) / np.bincount(codes).min())) if goal.information else span
