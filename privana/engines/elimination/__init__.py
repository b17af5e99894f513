"""Exact inference on programs whose answers turn on finitely many outcomes.

The graph is taken apart into scalar terms (``translation``), comparisons of continuous values become
probes of single draws (``continuous``), and like records are gathered into plates (``plates``). The terms
are then eliminated on sparse factors (``solver``), or handed to the junction tree (``network``).

Every function raises ``Declined`` when it does not apply or would pass the budget,
and ``ImpossibleObservation`` when the conditions are proven to have probability zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.degenerate import with_zero_scales_apart
from privana.engines.elimination.draws import Completion, touched
from privana.engines.elimination.elements import refuse_many_records
from privana.engines.elimination.solution import Inquiry, Solution, quietly
from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import charge_table
from privana.engines.engine import EXACT, Engine, Sampler
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.errors import Declined
from privana.estimate import Estimate
from privana.factors.lineage import drawn_rows, expected_rows
from privana.factors.sparse import group
from privana.graph.analysis.bounds import bounds
from privana.graph.kernels import snap
from privana.graph.node import Array, Node
from privana.joint import Draws, Evidence, Table

_BATCH_VALUES = 1 << 21


class Elimination(Engine):
    name = "variable elimination"
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Table:
        return joint(with_zero_scales_apart(request), budget)

    def marginals(self, request: Request, budget: Budget) -> list[Table]:
        return marginals(with_zero_scales_apart(request), budget)[0]

    def mean(self, request: Request, budget: Budget) -> Estimate:
        return mean(with_zero_scales_apart(request), budget)

    def log_evidence(self, request: Request, budget: Budget) -> Evidence:
        with quietly():
            inquiry = Inquiry((), with_zero_scales_apart(request).conditions, budget)
            return inquiry.solve(inquiry.pose(), False).evidence

    def sample(self, task: Sampling) -> Sampler:
        if not task.request.conditions:
            raise Unsupported  # forward draws are exact already
        request = with_zero_scales_apart(task.request)
        return lambda chains, draws: sample(request, chains * draws, task.effort.rng, task.effort.budget)


@quietly()
def joint(request: Request, budget: Budget) -> Table:
    """The joint distribution of the targets."""
    inquiry = Inquiry(request.targets, request.conditions, budget)
    if not request.conditions:
        refuse_many_records(inquiry.elements, "the question reads")
    targets = [term for part in inquiry.elements for term in inquiry.translation.ground(part)]

    def rarer(solution: Solution) -> float:
        if len(targets) != 1 or targets[0].dtype != bool:
            return 1.0
        return float(np.bincount(solution.columns[0], solution.probability, 2).min())

    solution = inquiry.solve(inquiry.pose(targets), False, rarer)
    charge_table(inquiry.terms.budget, len(solution.probability), len(targets) // 2)
    return _table(inquiry, request.targets, solution)


@quietly()
def mean(request: Request, budget: Budget) -> Estimate:
    """The mean of one scalar target, which may be continuous."""
    if request.targets[0].dtype == bool:
        table = joint(request, budget)
        return table.chance(table.values[0])
    inquiry = Inquiry(request.targets, request.conditions, budget)
    (target,) = inquiry.translation.ground(inquiry.elements[0])

    reach = max(map(abs, bounds(request.targets[0])))  # a tail that was cut may hold the largest value

    def share_of_largest(solution: Solution) -> float:
        sizes = abs(solution.columns[0].astype(float))
        if not np.isfinite(sizes).all():
            raise Declined("the quantity is not a finite number in every outcome")
        largest = max(sizes.max(), reach if reach < math.inf else 0.0)
        return float(sizes @ solution.probability / largest) if sizes.any() else 0.0

    solution = inquiry.solve(
        inquiry.pose([inquiry.translation.algebra.mean(target)]), False, share_of_largest
    )
    return Estimate.exactly(
        solution.columns[0] @ solution.probability / solution.probability.sum(), solution.method
    )


@quietly()
def marginals(request: Request, budget: Budget) -> list[list[Table]]:
    """For each target, the distribution of each of its elements. Like records share one table."""
    inquiry = Inquiry(request.targets, request.conditions, budget)
    problem = inquiry.pose(watched=inquiry.elements)
    solution = inquiry.solve(problem, True)
    found: dict[tuple[Term, Any], tuple[Array, Array]] = {}
    for step, mass in expected_rows(solution.ends):
        found |= {name: (values, mass) for name, values in step.notes.items()}
    tables = []
    for node, elements in zip(request.targets, inquiry.elements):
        numbers, records = map(np.ravel, elements)
        scalar = Node("input", (), None, (), node.dtype)
        listed = np.full(node.size, None)
        for (term, plate), (values, mass) in found.items():
            if plate and term in plate.record.watched:
                inside = (numbers == term.number) & np.isin(records, plate.records)
                listed[inside] = _table(
                    inquiry, [scalar], replace(solution, columns=[values], probability=mass)
                )
        made: dict[Term, Table] = {}
        for place in np.flatnonzero(np.equal(listed, None)).tolist():  # type: ignore[call-overload]
            term = inquiry.terms.ground(inquiry.terms.all[numbers[place]], int(records[place]))
            if term not in made:
                values, mass = (term.param[None], np.ones(1)) if term.op == "const" else found[term, None]
                made[term] = _table(inquiry, [scalar], replace(solution, columns=[values], probability=mass))
            listed[place] = made[term]
        tables.append(listed.tolist())
    return tables


@quietly()
def sample(request: Request, draws: int, rng: np.random.Generator, budget: Budget) -> Draws:
    """Independent draws of any targets from the exact posterior."""
    inquiry = Inquiry((), request.conditions, budget)
    problem = inquiry.pose()
    for draw, probes in problem.probes.items():
        if any(probe.param == ("rate",) for probe in probes):
            raise Declined(f"the continuous {draw.param.name!r} is a parameter of other draws")
    solution = inquiry.solve(problem, True)
    nodes = touched(problem)
    completion = Completion(request.targets, nodes)
    results = [np.empty((draws, *node.shape), node.dtype) for node in request.targets]
    batch = max(
        _BATCH_VALUES // max(sum(node.size for node in nodes), 1), 256 if len(problem.terms) > 999 else 1
    )
    for start in range(0, draws, batch):
        count = min(batch, draws - start)
        steps = drawn_rows(solution.ends, count, rng)
        drawn = ((name, outcomes, rows) for step, rows in steps for name, outcomes in step.notes.items())
        for result, values in zip(results, completion.run(drawn, count, rng)):
            result[start : start + count] = values
    return Draws(tuple(results), None, "exact")


def _table(inquiry: Inquiry, nodes: Sequence[Node], solution: Solution) -> Table:
    """The rows that an attacker can tell apart, with the columns dealt out to the nodes."""
    groups, members = group([snap(column) for column in solution.columns], len(solution.probability))
    probability = np.bincount(groups, solution.probability)
    possible = probability > 0
    members, columns = members[possible], iter(solution.columns)
    values = []
    for node in nodes:
        flat = np.array([next(columns)[members] for _ in range(node.size)]).T
        values.append(inquiry.functions.decoded(flat.reshape(len(members), *node.shape), node.dtype))
    truncated = solution.log_lost > -math.inf or not (solution.ends or possible.all())
    return Table(tuple(values), probability[possible] / probability.sum(), truncated, solution.method)
