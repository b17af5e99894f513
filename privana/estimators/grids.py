"""A question with one element of a prior replaced by a choice among listed values."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privana.budget import BATCH_VALUES
from privana.estimators import selection
from privana.estimators.problem import Capacity, Question, information_goal
from privana.estimators.rewrites import (
    simplest,
)
from privana.estimators.samples import (
    Fingerprints,
    Samples,
    draw,
)
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import (
    breaks,
)
from privana.graph.families import DISCRETE_UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.graph.rewriting import fixed, origins
from privana.inference.source import Source
from privana.values.layouts import Value

GRIDS = (9, 17, 33, 65, 129, 257, 513)
MOST_STRETCHES = 128
SCAN_POINTS = 1 << 18
SCAN_SECONDS = 1.0


def lone_source(source: Source, question: Question) -> Node | None:
    """The random node of which the secret is one element, if that element can be set freely."""
    nodes = list(origins(question.secret))
    alone = sum(node.size for node in question.secret) == 1 and nodes and fixed_law(nodes[0])
    return nodes[0] if alone and not source.conditions else None


def stretches(source: Source, question: Question, low: float, high: float) -> Array:
    """A value of the secret in each stretch over which the program takes the same branches and steps.

    They come from a fine scan, with the other inputs held. An even grid can step over a narrow one.
    """
    slot = build.placeholder("secret", (1,), float)
    nodes = breaks(fixed(question.outputs, origins(question.secret), slot))
    if not nodes:
        return np.empty(0)
    inputs = [node for node in ancestors(nodes) if node.op == "random"]
    width = sum(node.size for node in [*inputs, *nodes])
    count = np.clip(min(SCAN_SECONDS / source.cost(nodes).seconds, BATCH_VALUES / width), 600, SCAN_POINTS)
    points = np.sort(source.rng.uniform(low, high, (int(count), 1)), axis=0)
    context = Plan(inputs, given=[slot]).run(1, source.rng, {slot: points[:1]})
    given = {slot: points} | {node: np.repeat(x, len(points), axis=0) for node, x in zip(inputs, context)}
    found = Plan(nodes, given=list(given)).run(len(points), source.rng, given)
    prints = Fingerprints().of(Samples(dict(zip(nodes, found)), len(points)), nodes)
    ends = np.r_[0, np.flatnonzero(prints[1:] != prints[:-1]) + 1, len(points)]
    return np.asarray(points[(ends[:-1] + ends[1:]) // 2, 0])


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
    previous, marks = 0.0, stretches(source, question, low, high)
    for size in GRIDS:
        grid = np.union1d(np.linspace(low, high, size), marks[:MOST_STRETCHES])
        posed_on_grid = on_grid(question, grid)
        found = capacity(source, posed_on_grid, shannon)
        gains.append(max(found.leakage.value - previous, 0.0))
        previous = found.leakage.value
        wanted = information_goal(source).wanted(found.leakage)
        converged = size >= 65 and max(gains[-2:]) < wanted / 8
        if converged or size >= 33 and not found.leakage.exact or source.exhausted:
            break
    # While each halving of the step gains at most about half of the last, the rest is no more than their sum.
    settled = len(gains) > 2 and max(gains[-2:]) < wanted and len(marks) <= MOST_STRETCHES
    leakage = found.leakage
    high = leakage.high + 2 * sum(gains[-2:]) if settled else math.inf
    method = f"a grid of {len(grid)} values"
    return posed_on_grid, found._replace(
        leakage=replace(leakage, high=high, most=math.inf, exact=False, method=method)
    )


def extremes(source: Source, question: Question) -> Question:
    """The secret's two ends and its middle. The values farthest apart likely give the largest ratio."""
    (values,) = draw(source, question.secret, 20_000).matrix(question.secret).T
    ends = np.nan_to_num(bounds(question.secret[0]), neginf=values.min(), posinf=values.max())
    ends += 1e-9 * (ends[::-1] - ends)  # the very ends never occur, and may act like nothing that does
    return on_grid(question, np.unique([*ends, np.median(values)]))
