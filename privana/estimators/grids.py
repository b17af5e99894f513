"""A question with one element of a prior replaced by a choice among listed values."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from privana.estimators import selection
from privana.estimators.problem import Capacity, Question, information_goal
from privana.estimators.rewrites import simplest
from privana.estimators.samples import draw
from privana.estimators.scan import scan
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.families import DISCRETE_UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import fixed, origins
from privana.inference.source import Source
from privana.values.layouts import Value

GRIDS = (9, 17, 33, 65, 129, 257, 513)
MOST_COMPARED = 24


def lone_source(source: Source, question: Question) -> Node | None:
    """The random node of which the secret is one element, if that element can be set freely."""
    nodes = list(origins(question.secret))
    alone = sum(node.size for node in question.secret) == 1 and nodes and fixed_law(nodes[0])
    return nodes[0] if alone and not source.conditions else None


def on_grid(question: Question, grid: Array) -> Question:
    value = build.lookup(grid, build.random(DISCRETE_UNIFORM, "grid", (0, len(grid) - 1), ()))
    outputs = fixed(question.outputs, origins(question.secret), build.reshape(value, (1,)))
    return Question((value,), tuple(outputs), False, Value.of(value))


def capacity(source: Source, question: Question, shannon: bool) -> Capacity:
    question = simplest(source, question, band=False)
    return selection.first(
        source, question, "the capacity", lambda estimator, problem: estimator.capacity(problem, shannon)
    )


def capacity_between(
    source: Source, question: Question, low: float, high: float, whole: bool, shannon: bool
) -> tuple[Question, Capacity]:
    """On every whole number in a range, or on finer and finer grids until one more leaks hardly more."""
    if whole:
        posed_on_grid = on_grid(question, np.arange(math.ceil(low), math.floor(high) + 1))
        return posed_on_grid, capacity(source, posed_on_grid, shannon)
    gains: list[float] = []
    scanned, found = scan(source, question.outputs, origins(question.secret), low, high), None
    for size in GRIDS:
        started, finer = time.monotonic(), scanned.grid(size)
        better = capacity(source, posed := on_grid(question, finer), shannon)
        previous = found.leakage.value if found else 0.0
        if found and found.leakage.exact and not better.leakage.exact and better.leakage.value < previous:
            break  # the grid has outgrown the exact methods
        grid, posed_on_grid, found = finer, posed, better
        gains.append(max(found.leakage.value - previous, 0.0))
        wanted = information_goal(source).wanted(found.leakage)
        converged = size >= 65 and max(gains[-2:]) < wanted / 8
        late = source.budget.left < 2 * (time.monotonic() - started)
        if converged or size >= 33 and not found.leakage.exact or late:
            break
    assert found is not None
    # While each halving of the step gains at most about half of the last, the rest is no more than their sum.
    settled = len(gains) > 2 and max(gains[-2:]) < wanted and scanned.complete
    leakage = found.leakage
    # Under noise the best value may lie between two that did equally well.
    noisy = sum(node.size for node in ancestors(question.outputs) if node.stochastic) > 1
    high = leakage.high + max(2 * sum(gains[-2:]), noisy * wanted / 16) if settled else math.inf
    method = f"a grid of {len(grid)} values"
    return posed_on_grid, found._replace(
        leakage=replace(leakage, high=high, most=math.inf, exact=False, method=method)
    )


def extremes(source: Source, question: Question) -> Question:
    """The secret's ends and its middle, a value in each stretch between thresholds, and each turn."""
    (values,) = draw(source, question.secret, 20_000).matrix(question.secret).T
    ends = np.nan_to_num(bounds(question.secret[0]), neginf=values.min(), posinf=values.max())
    ends += 1e-9 * (ends[::-1] - ends)  # the very ends never occur, and may act like nothing that does
    ((node, mask),) = origins(question.secret).items()
    wide = ends
    if node.param.family.scipy:  # a threshold may lie beyond the draws
        law = [np.broadcast_to(parameter.param, node.shape)[mask] for parameter in node.inputs]
        wide = np.concatenate([node.param.family.call(name, 1e-12, *law) for name in ("ppf", "isf")])
        ends = np.clip(ends, *wide)
    marks = [*ends, np.median(values)]
    if wide[0] < wide[1]:
        scanned = scan(source, question.outputs, {node: mask}, *wide)
        stretches = scanned.stretches[~np.isin(scanned.stretches, scanned.thresholds)]
        turns = scanned.turns[(scanned.turns > ends[0]) & (scanned.turns < ends[1])]
        marks += (
            [*stretches, *turns[~np.isin(turns, scanned.thresholds)]]
            if len(stretches) > 1 or len(turns)
            else []
        )
    return on_grid(question, np.unique(marks[:MOST_COMPARED]))
