"""Equality on a continuous value is the limit of a shrinking window, so a point mass outweighs a density."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privana.engines.atoms import atoms_of
from privana.engines.decision import Unsupported
from privana.engines.engine import DRAWN, Engine, Sampler
from privana.engines.equalities import simplified
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.errors import Declined, ImpossibleObservation, InferenceError, NotFound
from privana.graph import build
from privana.graph.analysis.continuity import Continuity
from privana.graph.kernels import close
from privana.graph.node import Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.rewriting import operand_at
from privana.joint import Draws

_MOST_TRIED = 8
_UNDECIDED = (
    "Several observed numbers could each be a point mass, but not all at once, so the odds between them "
    "depend on how finely each was read. Say that with precision=."
)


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


class SeenAtoms(Engine):
    """Where an observed value could be a point mass of a sum, a branch or a clip, demands that it is one."""

    name = "atoms"
    methods = DRAWN
    decisive = True

    def sample(self, task: Sampling) -> Sampler:
        model = task.model
        if not (wanted := _on_atoms(model.request.conditions)):
            raise Unsupported

        def given(events: list[Node]) -> Sampling:
            conditions = tuple(conjuncts([*events, *model.request.conditions]))
            samplers = tuple(engine for engine in task.engines if engine.weighs)
            narrower = replace(task, engines=samplers)
            narrower.model = replace(model, request=Request(model.request.targets, conditions))
            return narrower

        likelier = given(wanted)

        def sampler(chains: int, draws: int) -> Draws:
            nonlocal likelier
            with contextlib.suppress(NotFound):
                return likelier.draw(chains, draws)
            single = [build.gather(node, i) for node in wanted for i in range(node.size)]
            if len(single) > _MOST_TRIED:
                raise InferenceError(_UNDECIDED)
            possible = [event for event in single if len(single) > 1 and _happens(given([event]))]
            if not possible:
                raise Declined("no point mass was found at the observed value")
            with contextlib.suppress(NotFound):
                return (likelier := given(possible)).draw(chains, draws)
            raise InferenceError(_UNDECIDED)

        return sampler


def _happens(task: Sampling) -> bool:
    with contextlib.suppress(NotFound):
        return bool(task.draw(1, 1))
    return False


def _on_atoms(conditions: Sequence[Node]) -> list[Node]:
    """For the observed numbers that equal one of their own point masses, the events that they are on one."""
    tests = [test for test in conditions if test.applies("close") and test.inputs[1].op == "const"]
    atoms, events = atoms_of([test.inputs[0] for test in tests]), []
    for test in tests:
        value, seen = test.inputs
        if value in atoms and (values := atoms[value].values) is not None and len(values):
            seen_values = np.broadcast_to(seen.param, test.shape).ravel()
            near = values.take(values.searchsorted(seen_values) - np.array([[0], [1]]), mode="clip")
            index = np.flatnonzero(close(near, seen_values).any(axis=0))
            event = operand_at(atoms[value].when, test.shape, index)
            events += [event] * (len(index) > 0 and event.op != "const")
    return events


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
