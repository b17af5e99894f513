"""One request from end to end: its problem, solved deeply enough that what was left out cannot matter."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from privana.budget import Budget
from privana.engines.elimination.elements import Elements
from privana.engines.elimination.functions import Functions
from privana.engines.elimination.laws import LEAST_LOG
from privana.engines.elimination.plates import pose
from privana.engines.elimination.problem import Problem, column_of
from privana.engines.elimination.solver import solve
from privana.engines.elimination.subsamples import without_subsamples
from privana.engines.elimination.terms import Term, Terms
from privana.engines.elimination.translation import Translation
from privana.engines.elimination.work import Attempt, NothingLeft
from privana.errors import BeyondTails, Declined, ImpossibleObservation
from privana.factors.lineage import Step
from privana.factors.sparse import SparseFactor, log_total
from privana.graph.node import Array, Node
from privana.joint import Evidence

LOG_NEGLIGIBLE = math.log(1e-12)
_FIRST_DEPTH = 46.0
_MOST_ATTEMPTS = 7
_MANY_RECORDS = 500


@dataclass(frozen=True)
class Solution:
    columns: list[Array]
    """The values of each target. Rows may repeat."""
    probability: Array
    evidence: Evidence
    log_lost: float
    """The logarithm of a bound on the posterior probability that was left out."""
    ends: list[Step]
    """The last step of each independent part, if the lineage was kept."""
    method: str


@contextmanager
def quietly() -> Iterator[None]:
    """Untaken branches are computed too, and the rules for continuous values recurse."""
    try:
        with np.errstate(all="ignore"):
            yield
    except RecursionError:
        raise Declined("a continuous value passes through too long a chain of branches") from None


class Inquiry:
    """The terms of some nodes under some conditions, and the means to solve for them."""

    def __init__(self, nodes: Sequence[Node], conditions: Sequence[Node], budget: Budget):
        self.terms = Terms(budget.allowing(budget.allowed))
        roots, assumed, self._log_assumed = without_subsamples([*nodes, *conditions])
        self.translation = Translation(roots + assumed, self.terms)
        self.functions = Functions(self.terms)
        self.elements = [self.translation.of(node) for node in roots[: len(nodes)]]
        """Those of each of the nodes."""
        self._conditions = self.translation.bag(*map(self.translation.of, roots[len(nodes) :] + assumed))

    def pose(self, targets: Sequence[Term] = (), watched: Sequence[Elements] = ()) -> Problem:
        return pose(self.terms, targets, self._conditions, self.translation.bag(*watched))

    def solve(
        self, problem: Problem, traced: bool, smallest: Callable[[Solution], float] = lambda solution: 1.0
    ) -> Solution:
        """``smallest`` is the least probability in a solution that must be right in relative terms."""
        depth = _FIRST_DEPTH
        records = sum(len(x.param.records) if x.op == "plate" else bool(x.origin) for x in problem.terms)
        for _ in range(_MOST_ATTEMPTS):
            short = 256 if records > _MANY_RECORDS else 16_384
            attempt = Attempt(self.terms.budget, depth, short, traced, max(records, 1))
            try:
                solution = self._attempted(problem, attempt)
            except NothingLeft:
                if not attempt.truncated:
                    raise ImpossibleObservation(
                        "The observations have probability zero under these priors. "
                        "Check the observed values, and that the priors allow them."
                    ) from None
                depth *= 4
                continue
            scale = smallest(solution)
            excess = solution.log_lost - LOG_NEGLIGIBLE - (math.log(scale) if scale > 0 else LEAST_LOG + 60)
            if excess <= 0:
                return solution
            depth += min(excess + 5, 3 * depth)
        raise BeyondTails("the observation is impossible, or lies further out in a tail than can be listed")

    def _attempted(self, problem: Problem, attempt: Attempt) -> Solution:
        joint, rest = solve(problem, attempt, self.functions)
        parts = [_least_order(part) for part in (joint, *rest)]
        orders = [0 if part.orders is None else int(part.orders[0]) for part in parts]
        masses = [part.log_mass for part in parts]
        lost = log_total(
            np.array([x.lost + k * attempt.log_peak - m for x, k, m in zip(parts, orders, masses)])
        )
        if (
            any(k and x.lost > -math.inf for x, k in zip(parts, orders))
            and self.translation.algebra.may_hide_mass
        ):
            raise Declined("a point mass in a tail that was cut might outweigh the observed density")
        joint = parts[0]
        columns = [column_of(x, len(joint)) if x.op == "const" else joint.columns[x] for x in problem.targets]
        ends = [step for part in parts if (step := part.summed([]).step)] if attempt.traced else []
        evidence = Evidence(math.fsum(masses) - self._log_assumed, sum(orders))
        return Solution(columns, np.exp(joint.logs - masses[0]), evidence, lost, ends, attempt.method)


def _least_order(factor: SparseFactor) -> SparseFactor:
    """A point mass outweighs any density."""
    return factor if factor.orders is None else factor.where(factor.orders == factor.orders.min())
