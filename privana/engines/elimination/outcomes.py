"""The outcomes of each draw of a problem, whatever its kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from privana.engines.elimination.cells import Asked, continuous_outcomes, rate_outcomes
from privana.engines.elimination.laws import Outcomes, discrete_outcomes
from privana.engines.elimination.problem import Problem, column_of
from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import Attempt
from privana.errors import Declined
from privana.factors.sparse import SparseFactor, log_add
from privana.graph.node import Array

Solved = tuple[SparseFactor, list[SparseFactor]]
"""The joint of a problem's targets, and a one-row factor for each part that is independent of them."""


class Lister:
    """Lists outcomes. Draws with fixed parameters and like probes are listed together, in one call."""

    def __init__(self, problem: Problem, attempt: Attempt, solve: Callable[[Problem], Solved]):
        self.problem, self.attempt, self._solve = problem, attempt, solve
        self._listed: dict[tuple[Hashable, tuple[Term, ...]], Outcomes] = {}
        self._waiting: dict[Hashable, dict[tuple[Term, ...], None]] = {}
        self._fixed: dict[Term, tuple[Hashable, tuple[Term, ...]]] = {}
        for draw in problem.terms:
            if draw.origin and not problem.is_given(draw):
                probes, operands = self._probes(draw), self._operands(draw)
                if all(x.op == "const" for x in operands) and not _is_rate(probes):
                    law = draw.tag if draw.op == "choice" else draw.param.family
                    self._fixed[draw] = kind, _ = (law, *(probe.tag for probe in probes)), operands
                    self._waiting.setdefault(kind, {})[operands] = None

    def _probes(self, draw: Term) -> list[Term]:
        return self.problem.probes.get(draw, [])

    def _operands(self, draw: Term) -> tuple[Term, ...]:
        return (*draw.inputs, *(level for probe in self._probes(draw) for level in probe.inputs[1:]))

    def of(self, draw: Term, parents: Mapping[Hashable, Array], rows: int) -> Outcomes:
        """The outcomes for each of some rows of values of the draw's parents."""
        if draw in self._fixed:
            kind, _ = self._fixed[draw]
            if kind in self._waiting:
                alike = list(self._waiting.pop(kind))
                found = self._from(
                    draw, [np.array([x.param for x in column]) for column in zip(*alike)], len(alike)
                )
                self._listed |= {
                    (kind, operands): part for operands, part in zip(alike, _split(found, len(alike)))
                }
            return self._listed[self._fixed[draw]]
        if _is_rate(self._probes(draw)):
            return rate_outcomes(draw, self._probes(draw), _trials(self.problem, draw), self.attempt)
        columns = [column_of(x, rows) if x.op == "const" else parents.get(x) for x in self._operands(draw)]
        return self._from(draw, columns, rows)

    def _from(self, draw: Term, operands: Sequence[Array | None], rows: int) -> Outcomes:
        remaining = iter(operands)
        parameters = [np.asarray(next(remaining)) for _ in draw.inputs]
        if not draw.continuous:
            return discrete_outcomes(draw, parameters, rows, self.attempt)
        early, lost = set(self.problem.in_advance(draw)), -math.inf
        asked: list[Asked] = []
        for probe in self._probes(draw):
            own = [next(remaining) for _ in probe.inputs[1:]]
            if probe in early:
                levels = self._every_level(probe)
                asked.append((probe, [levels.columns[x][None] for x in probe.inputs[1:]]))
                lost = log_add(lost, levels.lost + math.log(self.attempt.records))
            else:
                asked.append((probe, [np.asarray(column)[:, None] for column in own]))
        found = continuous_outcomes(draw, parameters, asked, rows, self.attempt)
        return found._replace(lost=log_add(found.lost, lost))

    def _every_level(self, probe: Term) -> SparseFactor:
        draw, problem = probe.inputs[0], Problem(probe.inputs[1:])
        # Solving apart must not disturb a black box's results, nor miss a level that only an equality gives.
        pinned = (x for x, probes in self.problem.probes.items() if any(y.param == ("hit",) for y in probes))
        entangled = any(x.op == "call" for x in problem.terms) or problem.probes.keys() & {draw, *pinned}
        if probe.param == ("hit",) or entangled:
            raise Declined(f"the continuous {draw.param.name!r} is compared with too many other values")
        levels, rest = self._solve(problem)
        levels.columns |= {x: column_of(x, len(levels)) for x in problem.targets if x.op == "const"}
        for part in rest:
            levels.lost = log_add(levels.lost, part.lost)
        return levels


def _is_rate(probes: Sequence[Term]) -> bool:
    return any(probe.param == ("rate",) for probe in probes)


def _split(found: Outcomes, rows: int) -> list[Outcomes]:
    """The outcomes of each row by themselves."""
    if rows == 1:
        return [found]
    order = np.argsort(found.owners, kind="stable")
    return [
        Outcomes(
            np.zeros(len(own), np.intp),
            found.values[own],
            found.logs[own],
            found.lost,
            None if found.orders is None else found.orders[own],
            found.cells and found.cells.taken(own),
        )
        for own in np.split(order, np.bincount(found.owners, minlength=rows).cumsum()[:-1])
    ]


def _trials(problem: Problem, rate: Term) -> float:
    """The number of Bernoulli trials that have this chance of success."""
    trials = 0.0
    for term in problem.terms:
        if term.op == "plate":
            trials += len(term.param.records) * _trials(term.param.record, rate)
        elif (
            term.op == "random" and not problem.is_given(term) and any(rate in x.inputs for x in term.inputs)
        ):
            first = term.inputs[0]
            trials += 1 if len(term.inputs) == 1 else float(first.param) if first.op == "const" else math.inf
    return trials
