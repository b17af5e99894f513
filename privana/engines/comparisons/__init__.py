"""Exact inference where continuous draws are compared with each other, as in noisy max and sparse vector.

The graph is taken apart into scalar ``steps``, every path through them is followed (``paths``), and each
path's chance is a nest of one-dimensional ``integrals``.
"""

from __future__ import annotations

import math

import numpy as np

from privana.budget import Budget
from privana.engines.comparisons.integrals import Limit, log_chances
from privana.engines.comparisons.paths import Linear, Path, Walk, combined, parts
from privana.engines.comparisons.steps import Steps
from privana.engines.decision import Unsupported
from privana.engines.engine import EXACT, Engine
from privana.engines.request import Request
from privana.errors import Declined, ImpossibleObservation
from privana.estimate import Estimate
from privana.factors.sparse import group
from privana.graph.analysis.continuity import has_density
from privana.graph.kernels import close, snap
from privana.graph.node import Array, ancestors
from privana.graph.plan import Plan
from privana.joint import Evidence, Table

METHOD = "quadrature over comparisons"
_MOST_DRAWS = 1000
_FAINT = -1e300
"""Stands for the log of a chance below about 1e-13, which is left out beside likelier ones."""


class Comparisons(Engine):
    name = METHOD
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Table:
        if not request.conditions and any(map(has_density, request.targets)):
            raise Unsupported
        paths, logs, _ = _weighed(request, budget)
        start = sum(condition.size for condition in request.conditions)
        rows = [path.results[start:] for path in paths]
        if any(Linear in map(type, row) for row in rows):
            raise Declined("the quantity is continuous")
        columns = [np.array(column) for column in zip(*rows)]
        groups, members = group([snap(column) for column in columns], len(rows))
        chances = np.bincount(groups, np.exp(logs - logs.max()))
        kept, remaining = members[chances > 0], iter(columns)
        values = tuple(
            np.array([next(remaining)[kept] for _ in range(node.size)], node.dtype).T.reshape(
                len(kept), *node.shape
            )
            for node in request.targets
        )
        truncated = not chances.all() or bool(logs.min() <= _FAINT)
        return Table(values, chances[chances > 0] / chances.sum(), truncated, METHOD)

    def mean(self, request: Request, budget: Budget) -> Estimate:
        table = self.joint(request, budget)
        if table.truncated and request.targets[0].dtype != bool:
            raise Declined("the quantity may be too large in a rare outcome")
        return table.mean()

    def log_evidence(self, request: Request, budget: Budget) -> Evidence:
        _, logs, dimensions = _weighed(Request((), request.conditions), budget)
        return Evidence(float(np.logaddexp.reduce(logs)), dimensions)


def _weighed(request: Request, budget: Budget) -> tuple[list[Path], Array, int]:
    """The paths that meet the conditions with most weight, the log of each's, and its dimensions."""
    roots = request.conditions + request.targets
    nodes = ancestors(roots)
    draws = [node for node in nodes if node.op == "random"]
    if sum(node.size for node in draws if not node.param.family.discrete) < 2:
        raise Unsupported
    if sum(node.size for node in draws) > _MOST_DRAWS:
        raise Declined(f"there are more than {_MOST_DRAWS} draws")
    steps = Steps(roots)
    results = [step for node in roots for step in steps.of(node).flat]
    known = [x for values in Plan(steps.known).run(1, np.random.default_rng(0)) for x in values.flat]
    walk = Walk(known, budget, pinning=bool(request.conditions))
    every = walk.paths(results, [True] * sum(condition.size for condition in request.conditions))
    solved = [(path, *found) for path in every if (found := _without_pins(path, walk))]
    for dimensions in sorted({entry[3] for entry in solved}):
        paths, regions, densities, _ = zip(*(entry for entry in solved if entry[3] == dimensions))
        weights = np.add(densities, [path.log for path in paths])
        logs = log_chances(regions, walk.laws, budget, _FAINT) + weights
        if np.isnan(logs).any() or (logs == np.inf).any():
            raise Declined("an integral over the comparisons did not settle")
        if (weights[(-np.inf < logs) & (logs <= _FAINT)] > np.logaddexp.reduce(logs) + 9).any():
            raise Declined("the observations are too rare to be told from rounding")
        if (possible := logs > -np.inf).any():
            return [path for path, kept in zip(paths, possible) if kept], logs[possible], dimensions
    if any(path.pins for path in every):
        raise Declined("the observed values have no density")
    raise ImpossibleObservation("No path through the program meets the observations.")


def _without_pins(path: Path, walk: Walk) -> tuple[list[Limit], float, int] | None:
    """The limits once each pinned draw has its value, the log density of those, and how many they are."""
    fixed: dict[int, float] = {}
    log = 0.0

    def substituted(terms: tuple[tuple[int, float], ...], constant: float) -> Linear:
        values = [fixed.get(draw, Linear(((draw, 1.0),), 0.0)) for draw, _ in terms]
        return parts(combined([constant, *values], [1.0, *(c for _, c in terms)]))

    for pin in path.pins:
        terms, constant = substituted(*pin)
        if len(terms) > 1:
            raise Declined("a sum of continuous draws is observed")
        if not terms and not close(constant - pin.constant, -pin.constant):
            return None
        for draw, coefficient in terms:
            fixed[draw] = -constant / coefficient
            with np.errstate(all="ignore"):
                log += float(walk.laws[draw].log_density(np.array(fixed[draw]))) - math.log(abs(coefficient))
    if not fixed:
        return path.limits(), 0.0, 0
    for gap, forked in path.apart:
        terms, constant = substituted(*gap)
        if not terms and close(constant - gap.constant, -gap.constant):
            if forked:
                return None
            raise Declined("the program tests an observed value for equality")
    limits: list[Limit] = []
    for terms, low, high in path.limits():
        terms, constant = substituted(terms, 0.0)
        if not terms and close(constant, [low, high]).any():
            raise Declined("an observed value lies on a threshold")
        if not terms and not low < constant < high:
            return None
        limits += [(terms, low - constant, high - constant)] * bool(terms)
    path.results = tuple(_number_if_fixed(substituted(*x)) if type(x) is Linear else x for x in path.results)
    return limits, log, len(fixed)


def _number_if_fixed(form: Linear) -> Linear | float:
    return form if form.terms else form.constant
