"""A secret and an output as graph nodes, and the checks that every leakage query makes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from privana.errors import SpecificationError
from privana.graph.analysis.support import finite_values
from privana.graph.node import Node
from privana.measures.bracket import Bracket
from privana.measures.scores import Information, Score
from privana.queries.leakage.continuity import is_continuous
from privana.queries.leakage.readings import Reading, targets_of
from privana.queries.source import Source
from privana.spec.expressions import Expression, describe
from privana.values.canonical import canonical
from privana.values.layouts import Value

Secret: TypeAlias = Expression | Sequence[Expression]


@dataclass(frozen=True)
class Question:
    secret: tuple[Node, ...]
    outputs: tuple[Node, ...]
    continuous: bool
    """Whether the secret is."""
    named: Value | None = None
    """The secret as the user sees it, where a measure needs its values."""

    @property
    def secret_targets(self) -> list[Node]:
        return targets_of(self.secret, self.named.nodes if self.named else ())

    @property
    def kinds(self) -> float:
        """A limit on the number of the secret's values."""
        supports = [(finite_values(node, 1 << 20), node.size) for node in self.secret if node.dtype != object]
        bits = sum(math.inf if values is None else size * math.log2(len(values)) for values, size in supports)
        return float(np.rint(2**bits)) if bits < 1000 and len(supports) == len(self.secret) else math.inf

    @property
    def targets(self) -> list[Node]:
        return targets_of(self.secret_targets, self.outputs)


@dataclass(frozen=True)
class Goal:
    """A measure, and how precisely it is wanted."""

    score_for: Callable[[Reading], Score]
    """Given one row for each code of the secret."""
    half_width: Callable[[float], float]
    """The half-width required of an estimate with this value."""
    information: bool = False

    def tightened(self, factor: float) -> Goal:
        return Goal(self.score_for, lambda value: factor * self.half_width(value), self.information)

    def wanted(self, bracket: Bracket, cheap: bool = False) -> float:
        """While draws are ``cheap``, a small value is wanted to a fifth of itself."""
        value = bracket.clip(bracket.value)
        required = max(self.half_width(value), 1e-12) if math.isfinite(value) else math.inf
        return min(required, max(abs(value) / 5, required / 200)) if cheap else required


def information_goal(source: Source) -> Goal:
    tolerance = source.settings.tolerance
    return Goal(lambda _: Information(), lambda value: tolerance or max(0.008, 0.04 * abs(value)), True)


def posed(source: Source, secret: Secret, of: Secret | None, query: str) -> Question:
    """The question of how much ``of``, or the whole output, tells about the secret."""
    if source.observed:
        raise SpecificationError(
            f"{query} averages over every output that the program could give, so it would hide what this one "
            "release gave away. Use belief or kl_divergence for the release that was given, or ask "
            "program.unobserved()."
        )
    value = source.scope.express(secret)
    nodes = tuple(canonical(value))
    output = source.output if of is None else source.scope.express(of)
    return Question(nodes, tuple(canonical(output)), is_continuous(source, nodes), value)


def require_discrete(question: Question, secret: Secret, query: str) -> None:
    if question.continuous:
        text = secret.strip() if isinstance(secret, str) else "x"
        text = text if text.replace("[", "").replace("]", "").isidentifier() else f"({text})"
        raise SpecificationError(
            f"{query} needs a secret with separate values, but {describe(secret)!r} is continuous. "
            f"Band it, as in '{text} // 10' or '{text} > 50'."
        )
