"""Infinite information: on some path, however rare, the output shows a continuous secret."""

from __future__ import annotations

import contextlib
import math

from privana.errors import Declined
from privana.estimators.problem import Estimator, Problem
from privana.estimators.samples import draw
from privana.graph.analysis.continuity import Continuity, is_traced
from privana.graph.analysis.exposure import exposure
from privana.graph.analysis.sources import independent_sources
from privana.graph.node import Node, ancestors
from privana.measures.bracket import Bracket

NOT_SHOWN = "no path is proven to show the secret"


class ShownSecret(Estimator):
    name = "a path that shows the secret"
    methods = (*Estimator.methods, "exact")
    final = True

    def average(self, problem: Problem) -> Bracket:
        problem.require(continuous=True)
        source, sources = problem.source, independent_sources(problem.question.secret)
        if problem.noise or not sources or _has_equality(source.conditions):
            raise Declined(NOT_SHOWN)
        event, certain = exposure(problem.question.outputs, sources)
        chance = _exact_chance(problem, event) if certain else 0.0
        if chance is None:
            count = min(20_000, 0.2 / source.cost([event]).seconds, source.pilot([event]))
            chance = float(draw(source, [event], count)[event].mean())
        if not chance:
            raise Declined(NOT_SHOWN)
        method = "the output repeats the secret" + (f" with chance {chance:.2g}" if chance < 0.995 else "")
        return Bracket(math.inf, math.inf, math.inf, method, least=0.0)


def may_show(problem: Problem) -> bool:
    """Whether the graph leaves open that some path shows the secret."""
    sources = independent_sources(problem.question.secret)
    return not sources or _exact_chance(problem, exposure(problem.question.outputs, sources).event) != 0


def never_shows(problem: Problem) -> bool:
    """Whether the graph rules that out, so that draws which repeat the secret only rounded the noise away."""
    source, outputs = problem.source, problem.question.outputs
    if problem.noise or not source.has_graph:
        return bool(problem.noise)
    lone = sum(node.size for node in outputs) == 1 and is_traced(outputs)
    return lone and not _has_equality(source.conditions) and not may_show(problem)


def _exact_chance(problem: Problem, event: Node) -> float | None:
    if event.op == "const":
        return float(event.param)
    with contextlib.suppress(Declined):
        found = problem.source.changed(method="auto").mean(event)
        return found.value if found.value or found.exact else None
    return None


def _has_equality(conditions: tuple[Node, ...]) -> bool:
    """Whether a continuous value is assumed, which could fix the secret beforehand."""
    return any(map(Continuity(conditions).windowed, ancestors(conditions)))
