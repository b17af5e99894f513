"""The exact posterior, from a complete list of the solutions and the prior chance of each."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from privana.budget import Budget
from privana.constraints.model import Linear, combined
from privana.engines.counts.kinds import row_codes
from privana.engines.request import Effort, Request
from privana.engines.solver.problem import Problem, Solution
from privana.engines.solver.records import chance_of, parameters_of
from privana.engines.solver.terms import values_of
from privana.engines.solver.translation import check_size
from privana.errors import Declined, OutOfTime, TooLarge
from privana.graph.analysis.bounds import bounds
from privana.graph.families import CATEGORICAL
from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.joint import Table

MOST_SOLUTIONS = 1000
_MOST_STEPS = 300_000
_TRIES = 1000
"""Forward draws, which show whether a sampler could do without the solver."""
_UNSEEN_BITS = 24.0
"""What a published number is taken to tell if no forward draw gave it."""
_MANY_RECORDS = 200
"""More take long to compile, so they are screened by their number first."""
_SPARE_BITS = 16.0
"""A release is not listed if it tells so much less than there is to know."""


class Posterior:
    def __init__(self, request: Request, budget: Budget, scattered: int = 0):
        """With ``scattered``, it is no posterior: so many solutions that lie far apart, equally weighted."""
        self._targets = request.targets
        try:
            self._problem = problem = _compiled(request, budget.part(0.5), screened=not scattered)
        except (TooLarge, OutOfTime) as error:
            raise Declined(str(error)) from None
        self._chances = _chances(problem)
        if problem.may_tie():
            raise Declined("the order in which floats are added may decide a rounded figure")
        if scattered:
            self._solutions, self._weights = (
                _scattered(problem, self._chances, scattered),
                np.full(scattered, 1 / scattered),
            )
            return
        time = problem.budget
        if problem.model.products and 2 * budget.allowed < time.left:  # slow, and a sampler may do better
            time = Budget(2 * budget.allowed)
        self._solutions, complete = problem.listing(MOST_SOLUTIONS, time, patience=budget.allowed / 2)
        if not complete or problem.doubtful:
            raise Declined(f"{len(self._solutions):,} data sets give the release, and there may be more")
        if not self._solutions:
            raise problem.impossible()
        logs = np.array([self._log_chance(solution) for solution in self._solutions])
        weights = np.exp(logs - logs.max())
        self._weights = weights / weights.sum()

    def _log_chance(self, solution: Solution) -> float:
        """Of all its orders, and of every kind in each of its lumps."""
        problem, own = self._problem, self._problem.described(solution.raw)
        total = 0.0
        for record, (lump, *_) in own.items():
            lumps = problem.variables.group_of[record].lumps
            if (chance := self._chances[record][lumps == lump].sum()) < 1e-300:
                raise Declined("the prior chance of a solution is too small for a float")
            total += math.log(chance)
        for (record, slot), i in problem.variables.leaves.items():
            node, element = problem.records.slots[record][slot]
            total += float(
                node.param.family.logp(solution.raw[i], *(x[element] for x in parameters_of(node)))
            )
        for records in problem.alike:
            total -= sum(
                math.lgamma(count + 1) for count in Counter(own[record] for record in records).values()
            )
        return total

    def table(self, method: str) -> Table:
        values = [snap(np.array([x.values[node] for x in self._solutions])) for node in self._targets]
        count = len(self._solutions)
        codes, first = row_codes([column for x in values for column in x.reshape(count, -1).T], count)
        mass = np.bincount(codes, self._weights)
        return Table(tuple(x[first[mass > 0]] for x in values), mass[mass > 0], False, method)

    def draws(self, targets: Sequence[Node], count: int, effort: Effort) -> tuple[Array, ...]:
        """Independent ones: a solution by its weight, in a random order, with the rest from the prior."""
        problem, rng, records = self._problem, effort.rng, self._problem.records
        drawn = Plan(records.nodes).run(count, rng)
        given = {node: np.array(x).reshape(count, -1) for node, x in zip(records.nodes, drawn)}
        chosen = rng.choice(len(self._solutions), count, p=self._weights)
        described = [problem.described(x.raw) for x in self._solutions]
        together = {record for some in problem.alike for record in some}
        for some in problem.alike + [[record] for record in described[0] if record not in together]:
            rows = np.array([[own[record] for record in some] for own in described], np.int64)
            rows = rows[chosen[:, None], np.argsort(rng.random((count, len(some))), axis=1)]
            kinds = _within(
                problem.variables.group_of[some[0]].lumps, self._chances[some[0]], rows[..., 0], rng
            )
            for i, record in enumerate(some):
                values = {slot: x[kinds[:, i]] for slot, x in records.grids[record].columns.items()}
                slots = (
                    j for j in range(len(records.slots[record])) if (record, j) in problem.variables.leaves
                )
                for slot, x in (values | dict(zip(slots, rows[:, i, 1:].T))).items():
                    node, element = records.slots[record][slot]
                    given[node][:, element] = x
        given = {node: x.reshape(count, *node.shape) for node, x in given.items()}
        return tuple(effort.run(Plan(targets, given), count, given))


def _within(lumps: Array, chances: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """A kind from each of the wanted lumps, by its chance."""
    kinds = np.empty_like(wanted)
    for lump in np.unique(wanted):
        own = np.flatnonzero(lumps == lump)
        kinds[wanted == lump] = rng.choice(own, (wanted == lump).sum(), p=chances[own] / chances[own].sum())
    return kinds


def _scattered(problem: Problem, chances: dict[int, Array], count: int) -> list[Solution]:
    """The likeliest solutions, and then some ever further off in random directions, so that clusters show."""
    rng, found = np.random.default_rng(0), list[Solution]()
    first = problem.search()
    if first.finished and not first.solutions and not problem.doubtful:
        raise problem.impossible()
    likelihood = problem.variables.log_chance(chances)
    for done in range(count if first.solutions else 0):
        direction = Linear(dict(enumerate((rng.integers(-9, 10, problem.variables.count) * 1.0).tolist())))
        if done < count / 2:
            direction = combined([(1.0, direction), (2.0 ** (10 - done // 2), likelihood)])
        found += problem.search(
            (), direction, seconds=min(problem.budget.left / (count - done), 0.5)
        ).solutions
    if len({problem.key(solution.raw) for solution in found}) < count / 2 or len(found) < count:
        raise Declined("too few different solutions were found to start from")
    return found


def _compiled(request: Request, budget: Budget, screened: bool) -> Problem:
    roots = request.targets + request.conditions
    nodes = ancestors(roots)
    if any(node.op in ("blackbox", "input") for node in nodes):
        raise Declined("the program has a black box")
    randoms = [node for node in nodes if node.op == "random"]
    for node in randoms:
        if not node.param.family.discrete or not np.isfinite(bounds(node)).all():
            raise Declined(f"{node.param.name!r} has infinitely many values")
        if not (fixed_law(node) or node.param.family is CATEGORICAL):
            raise Declined(f"the parameters of {node.param.name!r} are random")
    check_size(roots, _MOST_STEPS)
    tries = min(_TRIES, budget.batch(0, 20 * request.cost.seconds))
    drawn = Plan(request.conditions).run(tries, np.random.default_rng(0))
    met = np.concatenate([x.reshape(tries, -1) for x in drawn], axis=1)
    optional = screened and budget.allowed < budget.seconds  # the user will take draws
    if optional and met.all(axis=1).sum() > 1:
        raise Declined("the release is common enough to be met by drawing")
    told = float(-np.log2(np.maximum(met.mean(axis=0), 2**-_UNSEEN_BITS)).sum())
    if optional and max((node.size for node in randoms), default=0) > max(told + _SPARE_BITS, _MANY_RECORDS):
        raise Declined("the release tells less than a bit for each of many records")
    problem = Problem(
        request.conditions, request.targets, [node for node in randoms if node.ndim == 1], budget
    )
    if screened and problem.bits() > told + _SPARE_BITS:
        raise Declined("too many data sets give such a release for them to be listed")
    problem.encode()
    if problem.variables.real or any(x.brittle for x in problem.targets):
        raise Declined("its numbers are too large, or the question may turn on the order of adding floats")
    return problem


def _chances(problem: Problem) -> dict[int, Array]:
    """For each record, the prior chance of each kind."""
    records = problem.records
    chances = {record: grid.chances for record, grid in enumerate(records.grids)}
    for node in (node for node in records.nodes if not fixed_law(node)):
        for (record, slot), term in zip(
            records.places[node], problem.translate(chance_of(node, node.inputs[0]))
        ):
            own = term.op == "const" or (term.op == "local" and term.param[0] == record)
            if not own or slot not in records.grids[record].columns:
                raise Declined(f"the chances of {node.param.name!r} depend on more than one small record")
            chances[record] = chances[record] * values_of(term)
    if any(
        not np.array_equal(chances[some[0]], chances[record]) for some in problem.alike for record in some
    ):
        raise Declined("records that are published alike have different priors")
    return chances
