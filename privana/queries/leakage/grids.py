"""A question with one element of a prior replaced by a choice among listed values."""

from __future__ import annotations

from privana.graph import build
from privana.graph.families import DISCRETE_UNIFORM
from privana.graph.node import Array, Node
from privana.queries.leakage.held import with_sources
from privana.queries.leakage.question import Question
from privana.queries.leakage.reductions import fixed_law, origins
from privana.queries.source import ProgramSource, Source
from privana.values.layouts import Value


def lone_source(source: Source, question: Question) -> Node | None:
    """The random node of which the secret is one element, if that element can be set freely."""
    if not isinstance(source, ProgramSource) or source.conditions:
        return None
    nodes = list(origins(question.secret))
    return nodes[0] if sum(node.size for node in question.secret) == 1 and fixed_law(nodes[0]) else None


def on_grid(question: Question, grid: Array) -> Question:
    value = build.lookup(grid, build.random(DISCRETE_UNIFORM, "grid", (0, len(grid) - 1), ()))
    outputs = with_sources(question.outputs, origins(question.secret), build.reshape(value, (1,)))
    return Question((value,), tuple(outputs), False, Value.of(value))
