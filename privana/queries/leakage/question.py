"""A secret and an output as graph nodes, and the checks that every leakage query makes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from privana.errors import Declined, SpecificationError
from privana.estimate import Estimate
from privana.estimators.continuity import is_continuous
from privana.estimators.problem import Question
from privana.estimators.samples import Samples, draw, targets_of
from privana.graph.analysis.continuity import Continuity
from privana.inference.source import Source
from privana.joint import Table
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


def guarded(source: Source, question: Question, leakage: Estimate) -> Estimate:
    """The leakage, marked if it is nothing only because the prior leaves the secret one value."""
    if leakage.interval[0] > 1e-9 or not source.has_graph:
        return leakage
    return replace(leakage, vacuous=_is_fixed(source.before() if source.observed else source, question))


def _is_fixed(source: Source, question: Question) -> bool:
    nodes = targets_of(question.secret)
    if not nodes:
        return True
    with contextlib.suppress(Declined):
        joint = source.changed(method="auto").joint(nodes)
        if isinstance(joint, Table):
            return not joint.truncated and not Samples.of(nodes, joint).codes(nodes).any()
        return bool(np.all(np.abs(joint.root).max(axis=0, initial=0.0) <= 1e-9 * np.abs(joint.mean)))
    # A number with a density repeats itself only where an assumption fixes it.
    if source.conditions and Continuity(nodes).certain.issuperset(nodes):
        samples = draw(source, nodes, 16)
        return samples.count > 1 and not samples.codes(nodes).any()
    return False
