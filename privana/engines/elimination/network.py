"""Problems that are belief networks, solved by the junction tree.

Where draws depend on each other, or conditions tie a few at a time, the order of elimination decides the
cost, and working forwards is a poor one. Here the variables are the draws. A function of them is an array
over the draws that it reads, so it adds nothing to the network.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from privana.engines.elimination.functions import Functions
from privana.engines.elimination.outcomes import Lister
from privana.engines.elimination.problem import Plate
from privana.engines.elimination.terms import FEW, Term
from privana.engines.elimination.work import MOST_ENTRIES, NothingLeft, charge_table
from privana.errors import Declined, ImpossibleObservation, TooLarge
from privana.factors import Factor, Posterior, plan_propagation, propagate
from privana.factors.lineage import Particles, Step
from privana.factors.sparse import SparseFactor
from privana.graph.node import Array

_LARGEST_TABLE = 1 << 16
_FACTOR_SECONDS = 3e-4
Scope = tuple[Term, ...]


class _Function(NamedTuple):
    scope: Scope
    values: Array
    """With one axis for each draw of the scope."""

    def over(self, scope: Scope, shape: Sequence[int]) -> Array:
        """The values in each state of a wider scope, in flat order."""
        axes = [self.scope.index(draw) for draw in scope if draw in self.scope]
        lengths = [size if draw in self.scope else 1 for draw, size in zip(scope, shape)]
        return np.broadcast_to(self.values.transpose(axes).reshape(lengths), shape).ravel()


class _Unsuited(Exception):
    """The sparse solver does this better."""


def solve_network(lister: Lister, functions: Functions, plate: Plate | None) -> SparseFactor | None:
    """The joint of the targets, or ``None`` if the problem is no network of small tables."""
    problem = lister.problem
    if problem.given or (lister.attempt.traced and plate):
        return None
    if any(term.op in ("total", "plate", "call") for term in problem.terms):
        return None
    if sum(len(problem.parents(term)) > (not term.origin) for term in problem.terms) <= FEW:
        return None
    try:
        return _Network(lister, functions).solved()
    except (_Unsuited, TooLarge, Declined):  # it also tabulates states that cannot occur
        return None
    except ImpossibleObservation:
        raise NothingLeft from None


class _Network:
    def __init__(self, lister: Lister, functions: Functions):
        self.lister, self.problem, self.attempt = lister, lister.problem, lister.attempt
        self.known: dict[Term, _Function] = {}
        self.notes: dict[Term, object] = {}
        self.factors: list[Factor] = []
        for term in self.problem.terms:
            if term.origin:
                self._add_draw(term)
            elif term.op == "const":
                self.known[term] = _Function((), term.param)
            else:
                scope, shape, operands = self._states(term.inputs)
                self.known[term] = _Function(scope, functions.values(term, operands).reshape(shape))
        self.factors += [Factor(*self.known[test]) for test in self.problem.conditions]

    def _states(self, terms: Sequence[Term]) -> tuple[Scope, list[int], list[Array]]:
        """The draws that some terms read, their sizes, and each term's value in every joint state."""
        scope = tuple(dict.fromkeys(draw for term in terms for draw in self.known[term].scope))
        shape = [self.known[draw].values.size for draw in scope]
        if math.prod(shape) > _LARGEST_TABLE or len(scope) > 30:
            raise _Unsuited
        charge_table(self.attempt.budget, math.prod(shape) / 4, len(terms))
        return scope, shape, [self.known[term].over(scope, shape) for term in terms]

    def _add_draw(self, draw: Term) -> None:
        parents = self.problem.parents(draw)
        if draw.continuous and parents:
            raise _Unsuited
        scope, shape, columns = self._states(parents)
        named: dict[Hashable, Array] = dict(zip(parents, columns))
        found = self.lister.of(draw, named, math.prod(shape))
        values, states = np.unique(found.values, return_inverse=True)
        if (
            found.lost > -math.inf
            or found.orders is not None
            or math.prod(shape) * len(values) > _LARGEST_TABLE
        ):
            raise _Unsuited
        logs = np.full((math.prod(shape), len(values)), -np.inf)
        logs[found.owners, states] = found.logs
        self.factors.append(Factor((*scope, draw), logs.reshape(*shape, -1), in_logs=True))
        self.known[draw] = _Function((draw,), values)
        self.notes[draw] = found.cells.taken(np.argsort(states)) if found.cells else values

    def solved(self) -> SparseFactor:
        targets = [term for term in self.problem.targets if term.op != "const"]
        scope, _, columns = self._states(targets)
        budget = self.attempt.budget
        budget.charge(_FACTOR_SECONDS * len(self.factors), f"planning for {len(self.factors):,} tables")
        sizes: dict[Hashable, int] = {draw: self.known[draw].values.size for draw in self.notes}
        # The targets' draws share a clique, so that their joint costs no more than was planned.
        self.factors.append(Factor(scope, np.ones([sizes[draw] for draw in scope])))
        plan = plan_propagation([factor.variables for factor in self.factors], sizes)
        if plan.memory > 8 * MOST_ENTRIES or 3e-9 * plan.cost > budget.allowed - budget.spent:
            raise _Unsuited
        budget.charge(3e-9 * plan.cost, "propagating")
        posterior = propagate(self.factors, plan)
        logs = np.log(posterior.joint(*scope).ravel()) + posterior.log_evidence
        joint = SparseFactor(dict(zip(targets, columns)), logs).where(logs > -np.inf).summed()
        if self.attempt.traced and not targets:
            joint.step = _Tree(posterior, self.notes, {x: self.known[x] for x in self.problem.watched})
        return joint


class _Tree(Step):
    """The lineage of a network: behind it lies a step for each draw, and for each watched function."""

    def __init__(self, posterior: Posterior, draws: dict[Term, object], watched: dict[Term, _Function]):
        self.posterior = posterior
        self.scopes = [(draw,) for draw in draws] + [
            x.scope for term, x in watched.items() if term not in draws
        ]
        notes = draws | {term: x.values.ravel() for term, x in watched.items() if term not in draws}
        super().__init__(1, [Step(0) for _ in notes])
        for source, (term, values) in zip(self.sources, notes.items()):
            source.notes[term, None] = values

    def masses(self, mass: Array) -> Sequence[Array]:
        single = self.posterior.marginals()
        return [single[x[0]] if len(x) == 1 else self.posterior.joint(*x).ravel() for x in self.scopes]

    def particles(self, rows: Array, draws: Array, rng: np.random.Generator) -> Sequence[Particles]:
        states = self.posterior.sample(len(rows), rng)
        return [(states[draw], draws) for (draw,) in self.scopes]
