"""The order in which the ways of measuring are tried: exact ones first, and a bare lower bound last."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privana.errors import InferenceError
from privana.graph.node import ancestors
from privana.measures.bracket import Bracket
from privana.measures.counting import lonely_share
from privana.queries.leakage import exact, sampled, surrogates
from privana.queries.leakage.continuity import is_continuous, is_traced
from privana.queries.leakage.crowds import in_crowd
from privana.queries.leakage.held import by_banding, by_holding
from privana.queries.leakage.noise import split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import Reading, draw, seconds_each, with_time_left
from privana.queries.leakage.reductions import banded, reduced
from privana.queries.leakage.shifts import by_convolution
from privana.queries.leakage.surrogates import StandIn
from privana.queries.source import ProgramSource, Source

MARGIN_SHARE = 0.4
"""The part of the wanted half-width that a stand-in for the program may use up."""
SLOW = 3e-6
"""Seconds for a run, beyond which looking for a stand-in pays."""
CONTINUOUS_SPAN = 6.0
"""The bits about a continuous secret that a run unlike its stand-in is taken to tell."""


def measured(source: Source, question: Question, goal: Goal) -> Bracket:
    if isinstance(source, ProgramSource):
        found = _of_program(source, question, goal)
    else:
        found = (sampled.by_learning if question.continuous else sampled.by_counting)(source, question, goal)
    return found if question.named else found.within(*goal.score_for(Reading({}, 0)).limits(question.kinds))


def _of_program(source: ProgramSource, question: Question, goal: Goal) -> Bracket:
    question = _simplest(source, question, goal)
    if goal.information and not (question.outputs and question.secret):
        return Bracket.exactly(0.0, "independence")
    noise = split(question, source.conditions)
    if noise and not question.continuous:
        found = exact.from_mixture(source, question, goal, noise)
    else:
        found = exact.from_joint(source, question, goal)
    if source.settings.method == "exact" and not (found and found.exact):
        raise InferenceError(
            "No exact method applies: only a single noisy number can be integrated. Use method='auto'."
        )
    crowd = None if found or source.settings.method != "auto" else in_crowd(source, question, goal)
    if crowd and crowd.attained:
        return crowd.bracket
    if found is None and not (question.continuous or noise):
        found = exact.from_parts(source, question, goal)
    if found is None and not (noise and is_traced(question.outputs)):
        found = _through_stand_in(source, question, goal)
    found = found or _drawn(source, question, goal)
    found = crowd.capping(found) if crowd else found
    return found if found.exact else exact.with_known_prior(source, question, goal, found)


def _simplest(source: ProgramSource, question: Question, goal: Goal) -> Question:
    question = reduced(question, source.conditions)
    return banded(question, source.conditions) if goal.information else question


def _drawn(source: ProgramSource, question: Question, goal: Goal) -> Bracket:
    noise = split(question, source.conditions)
    if noise and not question.continuous:
        return sampled.by_pooling(source, question, goal, noise)
    if question.continuous:
        found = by_convolution(source, question, goal, noise) if noise else None
        found = found or by_holding(source, question, goal, noise) or by_banding(source, question, goal)
        if found is None or found.value < math.inf and found.half_width > 3 * goal.wanted(found):
            bound = sampled.by_learning(source, question, goal)
            return bound if found is None else found.within(0.0, bound.most).raised(bound)
        return found
    if is_continuous(source, question.outputs):
        return sampled.by_counting(source, question, goal)
    if goal.information:
        many = question.kinds > 2000 and is_traced(question.secret)
        many = many and lonely_share(draw(source, question.secret, 2000).codes(question.secret)) > 0.5
        if many and (found := by_holding(source, question, goal, None)):
            return found
    slow = seconds_each(source, question.targets) > SLOW
    if slow and (alike := surrogates.exchangeable(source, question)):
        found = sampled.by_counting(source, question, goal.tightened(1 - MARGIN_SHARE), alike.copies)
        if checked := _checked(source, question, goal, alike, found):
            return checked
    return sampled.by_counting(source, question, goal)


def _through_stand_in(source: ProgramSource, question: Question, goal: Goal) -> Bracket | None:
    boxes = [node for node in ancestors(question.outputs) if node.op == "blackbox"]
    seconds = seconds_each(source, question.targets)
    if any(box.param.noisy for box in boxes) or 200 * seconds > source.settings.time_limit / 4:
        return None
    if not boxes and not (goal.information and seconds > SLOW):
        return None
    bands = surrogates.stepwise(source, question, ancestors([*question.secret, *boxes]), seconds)
    bands = bands and bands.if_plausible(source)
    tighter = goal.tightened(1 - MARGIN_SHARE)
    if total := surrogates.additive(source, question, bands.question if bands else question, seconds):
        found = measured(source, total.question, tighter)
        if checked := _checked(source, question, goal, total, found):
            return checked
    if bands and goal.information and (simpler := bands.question).secret != question.secret:
        found = exact.from_joint(source, simpler, goal) or _drawn(source, simpler, goal.tightened(0.8))
        return _checked(source, question, goal, bands, found)
    return None


def _checked(
    source: ProgramSource, question: Question, goal: Goal, stand_in: StandIn, found: Bracket
) -> Bracket | None:
    """Widen the answer by what the stand-in's disagreement with the program could change."""
    span, wanted = _span(source, question, goal), goal.wanted(found)
    room = min(max(wanted - found.half_width, wanted / 5), max(abs(found.value), wanted) / 4)
    most = source.settings.time_limit / 3 / seconds_each(source, stand_in.needs)
    trials = max(min(3.1 * span / room, most), 300)
    differed, rate = stand_in.disagreement(with_time_left(source, 0.2), trials)  # unchecked, it is worthless
    if differed and (rate * span > 5 * wanted or stand_in.question.continuous):
        return None
    widened = found.widened(rate * span, f"{found.method}, on {stand_in.name}")
    # The stand-in's trivial bound may be that of a banded secret, which the program could exceed.
    return replace(widened, most=widened.most + rate * span * goal.information)


def _span(source: ProgramSource, question: Question, goal: Goal) -> float:
    """What an event can change in the measure, for each unit of its probability."""
    if question.continuous:
        return CONTINUOUS_SPAN
    reading = draw(source, question.secret_targets, 2000)
    codes = reading.codes(question.secret)
    span = goal.score_for(reading.examples(codes)).span(int(codes.max()) + 1)
    return max(span, math.log2(len(codes) / np.bincount(codes).min())) if goal.information else span
