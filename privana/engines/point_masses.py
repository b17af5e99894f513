"""Equality on a continuous value is the limit of a shrinking window, so a point mass outweighs a density."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.engines.decision import Unsupported
from privana.engines.engine import DRAWN, Engine, Sampler
from privana.engines.equalities import simplified
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.errors import Declined, ImpossibleObservation, NotFound
from privana.graph import build
from privana.graph.analysis.continuity import Continuity
from privana.graph.node import Node, ancestors
from privana.graph.patterns import conjuncts
from privana.joint import Draws


class PointMasses(Engine):
    """Hands the other engines just the alternatives of positive probability, if those can happen."""

    name = "point masses"
    methods = DRAWN
    decisive = True

    def sample(self, task: Sampling) -> Sampler:
        conditions = conjuncts(simplified(task.request.conditions))
        if (masses := point_masses(conditions)) == conditions:
            raise Unsupported
        likelier = task.of(Request(task.request.targets, tuple(conjuncts(masses))))

        def sampler(chains: int, draws: int) -> Draws:
            try:
                return likelier.draw(chains, draws)
            except (ImpossibleObservation, NotFound):
                raise Declined("no point mass was found at the observed value") from None

        return sampler


def point_masses(conditions: Sequence[Node]) -> list[Node]:
    """The conditions without their alternatives of probability zero, where another alternative is left.

    If what is left can happen at all, it outweighs what was dropped, however rare it is.
    """
    continuity = Continuity(conditions)

    def null(test: Node) -> bool:
        sides = sorted(test.inputs, key=lambda side: side.op == "const")
        return continuity.windowed(test) and sides[0] in continuity.certain and sides[1].op == "const"

    def likeliest(condition: Node) -> tuple[Node, list[Node]]:
        options, stack = [], [condition]
        while stack:
            node = stack.pop()
            if node.applies("logical_or", "bitwise_or") and node.dtype == bool:
                stack += [build.truth(side) for side in node.inputs]
            elif continuity.windowed(node) and node.inputs[1].op == "const" and (split := _by_branch(node)):
                options += split
            else:
                options.append((build.TRUE, node))
        dropped = [test for _, test in options if null(test)]
        kept = [build.both(guard, test) for guard, test in options if test not in dropped]
        if not dropped or not kept or any(map(continuity.windowed, ancestors(kept))):
            return condition, []
        return build.either(*kept), dropped

    found = [likeliest(condition) for condition in conditions]
    if not any(dropped for _, dropped in found):
        return list(conditions)
    # An equality that the others imply does not have probability zero beside them.
    fixed = set(ancestors(filter(continuity.windowed, ancestors(kept for kept, _ in found))))

    def free(test: Node) -> bool:
        return any(
            node.stochastic and node not in fixed for node in ancestors([test]) if node.dtype.kind == "f"
        )

    return [kept if all(map(free, dropped)) else old for old, (kept, dropped) in zip(conditions, found)]


def _by_branch(equality: Node) -> list[tuple[Node, Node]]:
    value, seen = equality.inputs
    shape = value.shape
    if value.op == "gather" and np.array_equal(value.param.ravel(), np.arange(value.inputs[0].size)):
        value = value.inputs[0]
    if not value.applies("where") or (seen.size > 1 and shape != seen.shape):
        return []
    test, seen = build.truth(value.inputs[0]), build.reshape(seen, value.shape if seen.size > 1 else ())
    return [
        (test, build.same(value.inputs[1], seen)),
        (build.negate(test), build.same(value.inputs[2], seen)),
    ]
