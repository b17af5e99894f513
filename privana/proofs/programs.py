"""The proof for a whole program: for every change that a relation allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from privana.budget import Budget
from privana.errors import Declined, InferenceError, ProgramError, SpecificationError
from privana.graph import build
from privana.graph.node import Node
from privana.graph.rewriting import Masks
from privana.inference.unverified import analyse_closely
from privana.lifting.model import Model
from privana.proofs.changes import Changes
from privana.proofs.guarantee import Guarantee, guarantee_of, worst_of
from privana.proofs.runs import Run, merged
from privana.proofs.terms import Terms
from privana.spec.program import Program
from privana.values.canonical import visible
from privana.values.equality import key
from privana.values.layouts import Layout

SECONDS = 15.0
"""The most priced work that goes into one proof."""


class _Release(NamedTuple):
    layout: Layout
    nodes: list[Node]
    interval: tuple[float, float] = (0.0, 0.0)
    """With an upper end here, ``analyse_closely`` insists that the function never raises."""


def prove(program: Program, neighbours: str, budget: Budget) -> Guarantee:
    """Upper ends for the program's privacy over its whole domain, or the reason why there are none."""
    return _or_reason(lambda own: worst_of(_for_each_change(program, neighbours, own)), budget)


def prove_for(outputs: Sequence[Node], changed: Masks, given: Collection[Node], budget: Budget) -> Guarantee:
    """The same for some nodes, when the ``changed`` elements take any values and the ``given`` stay fixed."""

    def work(own: Budget) -> Guarantee:
        terms = Terms(own)
        return guarantee_of(terms, Run(outputs, {*changed, *given}).terms(terms, changed))

    return _or_reason(work, budget)


def _or_reason(work: Callable[[Budget], Guarantee], budget: Budget) -> Guarantee:
    try:
        return work(budget.allowing(min(SECONDS, budget.allowed)))
    except (Declined, InferenceError) as reason:
        return Guarantee(reason=str(reason))
    except (OverflowError, RecursionError):
        return Guarantee(reason="its numbers are too large, or its steps nested too deeply")


def _release(program: Program, budget: Budget) -> _Release:
    """What the function shows. Unless it is known never to raise, that includes whether it does."""

    def read(model: Model, settled: bool) -> _Release:
        lifted = model.lifted[0]
        if lifted.black_boxes:
            raise Declined(f"{lifted.black_boxes[0].what} cannot be traced: {lifted.black_boxes[0].reason}")
        faults = [] if settled else [branch.event for branch in lifted.unverified if branch.raises]
        nodes = [*visible(model.output), build.either(*faults)]
        return _Release(model.output.layout, nodes, (0.0, 0.0 if settled else float("inf")))

    try:
        return analyse_closely(program, lambda model: read(model, True), True, budget)
    except InferenceError:
        return analyse_closely(program, lambda model: read(model, False), True, budget)


def _for_each_change(program: Program, relation: str, budget: Budget) -> Iterator[Guarantee]:
    changes, release = Changes(program, relation), _release(program, budget)
    run = Run(release.nodes, changes.unit_of)
    units = changes.representatives(release.nodes, run.prints)
    for done, unit in enumerate(units):
        if done == 2:
            budget.foresee(
                budget.spent / 2 * (len(units) - 2), "a proof for each record, as they are not alike,"
            )
        terms, changed = Terms(budget), changes.changed(unit)
        outputs = run.terms(terms, changed, changes.stepped)
        if relation != "add_remove":
            yield guarantee_of(terms, [term for term in outputs if term.moved or term.noisy])
            continue
        assert unit is not None
        budget.charge(0.05, "lifting the function without each record")
        try:
            shorter = _release(changes.without(unit), budget)
        except (ProgramError, SpecificationError) as error:
            raise Declined(f"without one record, {error}") from None
        if not _same_form(release.layout, shorter.layout):
            raise Declined("the form of the output shows the number of records")
        yield guarantee_of(
            terms, *merged(terms, outputs, Run(shorter.nodes, changes.unit_of).terms(terms, changed))
        )


def _same_form(a: Any, b: Any) -> bool:
    """Whether two layouts write the same leaves alike."""
    if type(a) is not type(b):
        return False
    if isinstance(a, Layout) and dataclasses.is_dataclass(a):
        return all(_same_form(getattr(a, x.name), getattr(b, x.name)) for x in dataclasses.fields(a))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same_form, a, b))
    return a is b or key(a) == key(b)
