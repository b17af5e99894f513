"""A secret and an output as graph nodes, and the checks that every leakage query makes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from privana.errors import SpecificationError
from privana.estimators.continuity import is_continuous
from privana.estimators.problem import Question
from privana.inference.source import Source
from privana.spec.expressions import Expression, describe
from privana.values.canonical import canonical
from privana.values.written import by_value

Secret: TypeAlias = Expression | Sequence[Expression]


def posed(source: Source, secret: Secret, of: Secret | None, query: str) -> Question:
    """The question of how much ``of``, or the whole output, tells about the secret."""
    if source.observed:
        raise SpecificationError(
            f"{query} averages over every output that the program could give, so it would hide what this one "
            "release gave away. Use belief or kl_divergence for the release that was given, or ask "
            "program.unobserved()."
        )
    value = by_value(source.scope.express(secret))
    nodes = tuple(canonical(value, written=False))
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
