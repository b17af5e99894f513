"""Hard and soft evidence. Every kind becomes a log weight for each state of a variable."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import ImpossibleObservation, InferenceError, SpecificationError
from ..factors.weights import Array, logarithm
from .node import Node, State, lookup, sums_to_one
from .solver import Findings, Propagation, Solver, combined

_TOLERANCE = 1e-11
_MOST_STEPS = 100


def read_findings(
    nodes: Mapping[str, Node], evidence: Mapping[str, State] | None, likelihood: Mapping[str, Any] | None
) -> Findings:
    hard = {}
    for node, state in _entries(nodes, evidence, "evidence"):
        hard[node.name] = np.full(len(node.states), -np.inf)
        hard[node.name][node.position(state)] = 0.0
    given = _entries(nodes, likelihood, "likelihood")
    return combined(hard, {node.name: logarithm(_vector(node, x, "likelihood")) for node, x in given})


def read_marginals(nodes: Mapping[str, Node], marginal: Mapping[str, Any] | None) -> dict[str, Array]:
    goals = {}
    for node, given in _entries(nodes, marginal, "marginal"):
        goal = _vector(node, given, "marginal")
        if not sums_to_one(goal):
            raise SpecificationError(
                f"The marginal of {node.name!r} sums to {goal.sum():g}, not 1. For weights, use likelihood=."
            )
        goals[node.name] = goal / goal.sum()
    return goals


def _entries(nodes: Mapping[str, Node], given: Any, kind: str) -> list[tuple[Node, Any]]:
    if given is not None and not hasattr(given, "items"):
        raise SpecificationError(f"{kind} must be a mapping with variables as its keys, not {given!r}.")
    return [] if given is None else [(lookup(nodes, name), value) for name, value in given.items()]


def _vector(node: Node, given: Any, kind: str) -> Array:
    """A number for each state, matched by label where ``given`` has labels."""
    if hasattr(given, "to_series") and given.ndim == 1:
        given = given.to_series() if given.indexes else given.values
    if hasattr(given, "items"):
        given = [value for _, value in sorted((node.position(s), value) for s, value in given.items())]
    try:
        vector = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        vector = np.empty(0)
    if vector.shape != (len(node.states),) or not (np.isfinite(vector) & (vector >= 0)).all():
        raise SpecificationError(
            f"The {kind} of {node.name!r} needs a finite number, at least 0, for each of {node.states}. "
            f"Got {given!r}."
        )
    return vector


def fit_marginals(
    solver: Solver, findings: Findings, goals: dict[str, Array], memory_limit: float
) -> tuple[Findings, float]:
    """The findings under which the posteriors equal ``goals``, and the log evidence of the given ones.

    Of all distributions with those marginals, the result is nearest in KL divergence. Proportional fitting
    gets there in one step for one variable. It crawls on correlated ones, so Newton's method follows it.
    """
    names = list(goals)
    solution = solver.solve(findings, names, memory_limit)
    log_evidence = solution.log_total
    for _ in range(_MOST_STEPS):
        for name, goal in goals.items():
            solution = solution.given({name: _correction(solver.nodes[name], solution, goal)})
        if max(np.abs(solution.marginals[name] - goals[name]).max() for name in names) < _TOLERANCE:
            return solution.findings, log_evidence
        solution = _newton_step(solution, goals)
    raise InferenceError(
        f"No distribution was found with the given marginals of {names}. "
        "They seem to contradict each other in this network: fix fewer of them."
    )


def _correction(node: Node, solution: Propagation, goal: Array) -> Array:
    current = solution.marginals[node.name]
    for position in np.flatnonzero((goal > 0) & (current == 0)).tolist():
        only = logarithm(np.eye(1, len(goal), position)[0])
        complaint = f"The marginal of {node.name!r} gives weight to {node.states[position]!r}, which"
        try:
            solution.given({node.name: only})
        except ImpossibleObservation:
            raise ImpossibleObservation(f"{complaint} the model and the other evidence rule out.") from None
        raise InferenceError(f"{complaint} is too improbable to rescale. Check the marginals for conflicts.")
    return logarithm(goal) - np.log(np.where(goal > 0, current, 1.0))


def _newton_step(solution: Propagation, goals: dict[str, Array]) -> Propagation:
    """Descend the convex function log Z(w) - w . goal, whose Hessian is the covariance of the states."""
    goal = np.concatenate(list(goals.values()))
    current = np.concatenate([solution.marginals[name] for name in goals])
    ends = itertools.accumulate(map(len, goals.values()))
    spans = {name: slice(end - len(goals[name]), end) for name, end in zip(goals, ends)}
    moments = np.diag(current)
    for a, b in itertools.combinations(goals, 2):
        moments[spans[a], spans[b]] = solution.joint((a, b))
        moments[spans[b], spans[a]] = moments[spans[a], spans[b]].T
    step = np.linalg.lstsq(moments - np.outer(current, current), goal - current, rcond=1e-13)[0]
    step *= 4 / max(4.0, np.abs(step).max())
    for _ in range(8):
        moved = solution.given({name: step[span] for name, span in spans.items()})
        if moved.log_total - step @ goal <= solution.log_total + 1e-12:
            return moved
        step = step / 2
    return solution
