"""A question with one element of a prior replaced by a choice among listed values."""

from __future__ import annotations

import numpy as np

from privana.graph import build
from privana.graph.families import DISCRETE_UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.queries.leakage.continuity import breaks
from privana.queries.leakage.held import with_sources
from privana.queries.leakage.question import Question
from privana.queries.leakage.readings import BATCH_VALUES, Fingerprints, Reading, seconds_each
from privana.queries.leakage.reductions import fixed_law, origins
from privana.queries.source import ProgramSource, Source
from privana.values.layouts import Value

SCAN_POINTS = 1 << 18
SCAN_SECONDS = 1.0


def lone_source(source: Source, question: Question) -> Node | None:
    """The random node of which the secret is one element, if that element can be set freely."""
    if not isinstance(source, ProgramSource) or source.conditions:
        return None
    nodes = list(origins(question.secret))
    return nodes[0] if sum(node.size for node in question.secret) == 1 and fixed_law(nodes[0]) else None


def stretches(source: Source, question: Question, low: float, high: float) -> Array:
    """A value of the secret in each stretch over which the program takes the same branches and steps.

    They come from a fine scan, with the other inputs held. An even grid can step over a narrow one.
    """
    slot = build.placeholder("secret", (1,), float)
    nodes = breaks(with_sources(question.outputs, origins(question.secret), slot))
    if not nodes:
        return np.empty(0)
    inputs = [node for node in ancestors(nodes) if node.op == "random"]
    width = sum(node.size for node in [*inputs, *nodes])
    count = np.clip(min(SCAN_SECONDS / seconds_each(source, nodes), BATCH_VALUES / width), 600, SCAN_POINTS)
    points = np.sort(source.rng.uniform(low, high, (int(count), 1)), axis=0)
    context = Plan(inputs, given=[slot]).run(1, source.rng, {slot: points[:1]})
    given = {slot: points} | {node: np.repeat(x, len(points), axis=0) for node, x in zip(inputs, context)}
    found = Plan(nodes, given=list(given)).run(len(points), source.rng, given)
    prints = Fingerprints().of(Reading(dict(zip(nodes, found)), len(points)), nodes)
    ends = np.r_[0, np.flatnonzero(prints[1:] != prints[:-1]) + 1, len(points)]
    return np.asarray(points[(ends[:-1] + ends[1:]) // 2, 0])


def on_grid(question: Question, grid: Array) -> Question:
    value = build.lookup(grid, build.random(DISCRETE_UNIFORM, "grid", (0, len(grid) - 1), ()))
    outputs = with_sources(question.outputs, origins(question.secret), build.reshape(value, (1,)))
    return Question((value,), tuple(outputs), False, Value.of(value))
