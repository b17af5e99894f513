"""The least and the greatest value of each asked element: a solution for one side, a proof for the other."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable

import numpy as np

from privana.constraints.model import combined
from privana.engines.solver.problem import Goal, Problem, Solution
from privana.engines.solver.terms import INF, Term, descendants
from privana.graph.node import Array

_SIGNS = np.array([[-1.0], [1.0]])
_FAR = 1e12
"""An end that has been pushed so far is left at its limit."""
_FLOAT_TOLERANCE = 1e-11
_REAL_TOLERANCE = 1e-6


class Extremes:
    """Row 0 of each array is for the least values, negated, and row 1 for the greatest."""

    def __init__(self, problem: Problem, enough: Callable[[Array], Array] | None = None):
        """``enough`` says, from the least values seen, which ends are not wanted."""
        self._problem, self._enough, targets = problem, enough, problem.targets
        self.proven = np.array(
            [
                [INF if x.wild else end for x, end in zip(targets, ends)]
                for ends in ([-x.low for x in targets], [x.high for x in targets])
            ]
        ).reshape(2, -1)
        self.attained = np.full(self.proven.shape, -INF)
        self.sharp = np.zeros(self.proven.shape, bool)
        self.witnesses = np.full(self.proven.shape, None, object)
        self._reached = self.attained.copy()  # by doubtful solutions too
        self._open = np.ones(self.proven.shape, bool)
        self._copies = self._representatives()
        self._open[:, list(self._copies)] = False
        problem.encode([x for i, x in enumerate(targets) if i not in self._copies])
        self._run()
        self._copy()

    def _representatives(self) -> dict[int, int]:
        """For a value of one record, the same value of the first record that is like it."""
        targets = self._problem.targets
        own = [i for i, x in enumerate(targets) if x.op in ("local", "leaf")]
        if len(own) < 2 or self._problem.brittle:  # a record's place may then settle a tie
            return {}
        alike = self._problem.symmetry([x for x in targets if x.op not in ("local", "leaf")])
        first, leaders = {record: some[0] for some in alike for record in some}, dict[int, int]()
        found: dict[Hashable, int] = {}
        copies = {}
        for i in own:
            record, what = targets[i].param
            if record in first:
                leader = leaders.setdefault(first[record], record)
                if record == leader:
                    found[leader, what] = i
                elif (leader, what) in found:
                    copies[i] = found[leader, what]
        return copies

    def _copy(self) -> None:
        problem = self._problem
        for i, source in self._copies.items():
            self.proven[:, i] = self.proven[:, source]
            a, b = problem.targets[i].param[0], problem.targets[source].param[0]
            for side, solution in enumerate(self.witnesses[:, source]):
                unmet = self.attained[side, i] < self.attained[side, source]
                if unmet and not problem.budget.with_grace().expired:
                    point = {
                        node: solution.values[node].astype(float).ravel() for node in problem.records.nodes
                    }
                    moved, holds, _ = problem.confirmed(
                        solution.raw, problem.records.moved(point, {a: b, b: a})
                    )
                    self._take([moved] if holds else [])
            self.sharp[:, i] = self.sharp[:, source] & (self.attained[:, i] >= self.attained[:, source])

    def _take(self, solutions: list[Solution]) -> None:
        for solution in solutions:
            better = (_SIGNS * solution.answers > self.attained) | (
                (_SIGNS * solution.answers == self.attained) & (self.witnesses == None)  # noqa: E711
            )
            self.attained[better], self.witnesses[better] = (_SIGNS * solution.answers)[better], solution
        for values in (self.attained, *(_SIGNS * x.answers for x in self._problem.doubtful)):
            self._reached = np.fmax(self._reached, values)
        self.sharp |= (self.attained >= self.proven) & (self.attained > -INF)
        self.proven = np.maximum(self.proven, self.attained)
        self._open &= self._reached < self.proven
        if self._enough:
            self._open &= ~self._enough(-self.attained[0])

    def _beyond(self, side: int, i: int) -> float:
        """The least value that would count as more than has been reached."""
        term, reached = self._problem.targets[i], float(self._reached[side, i])
        if term.step or reached == -INF:
            return reached + term.step
        if self._problem.continuous and not term.firm:
            return reached + _near(term, abs(reached))
        if term.firm:
            return math.nextafter(reached, INF)
        return reached + _FLOAT_TOLERANCE * max(abs(reached), 1e-2 * min(term.size, 1.0))

    def _goal(self, side: int, i: int, least: float) -> Goal:
        return Goal(i, least, INF) if side else Goal(i, -INF, -least)

    def _settle(self, side: int, i: int, bound: float, tolerance: float = 0.0) -> None:
        """No solution that the solver still allows goes past the bound."""
        term, problem = self._problem.targets[i], self._problem
        if problem.doubtful and (term.brittle or not problem.sure):
            self._open[side, i] = False
            return
        bound = min(bound, term.high if side else -term.low)
        if term.step and abs(bound) < INF:
            bound = math.floor(bound / term.step + 1e-4) * term.step
        reached = self._reached[side, i]
        rounding = 0.0 if term.step or reached == -INF else _FLOAT_TOLERANCE * abs(reached)
        near = bound <= reached + max(1e-3 * tolerance, rounding)
        self.proven[side, i] = min(self.proven[side, i], reached if near else bound)
        if self.proven[side, i] - tolerance <= reached:
            self._open[side, i] = False
            self.sharp[side, i] = self.proven[side, i] - tolerance <= self.attained[side, i]

    def _exhausted(self, side: int, i: int, least: float) -> None:
        """No solution reaches ``least``."""
        term, reached = self._problem.targets[i], float(self._reached[side, i])
        if least > self._beyond(side, i):
            near = self._beyond(side, i) - reached if self._problem.continuous and not term.step else 0.0
            self._settle(side, i, least - term.step, near)
        elif self._problem.continuous and not term.step and not term.firm and reached > -INF:
            self._settle(side, i, least, 1.01 * (least - reached))
        else:
            self._settle(side, i, reached)
            self._open[side, i] = False

    def _run(self) -> None:
        problem, budget = self._problem, self._problem.budget
        first = problem.search(seconds=budget.left * 0.7)
        if first.finished and not first.solutions and not problem.doubtful:
            raise problem.impossible()
        self._take(first.solutions)
        hopeful = True
        while self._open.any() and not budget.expired:
            for side, i in np.argwhere(self._open).tolist():
                if hopeful and self._open.sum() > 2 and not problem.continuous:
                    hopeful = False
                    self._all_at_once()
                if self._open[side, i] and not budget.expired:
                    before = self._reached[side, i]
                    self._push(side, i, max(budget.left / self._open.sum(), min(budget.left / 4, 2.0)))
                    hopeful = bool(self._reached[side, i] == before)

    def _all_at_once(self) -> None:
        """One proof may close every end."""
        ends = [(side, i, self._beyond(side, i)) for side, i in np.argwhere(self._open).tolist()]
        found = self._problem.search(
            [self._goal(*end) for end in ends], seconds=self._problem.budget.left / 2
        )
        for end in ends if found.finished and not found.solutions else ():
            self._exhausted(*end)
        self._take(found.solutions)

    def _push(self, side: int, i: int, seconds: float) -> None:
        """By the solver's objective where the element is linear, and otherwise by bisection."""
        problem, term, sign = self._problem, self._problem.targets[i], 2.0 * side - 1
        end, objective, leap, turns = time.monotonic() + seconds, None, True, 0
        direct = _is_linear(term) and (problem.continuous or term.op != "rank")
        if direct and (value := problem.encoding.value(term)).weights:
            objective = combined([(sign, value)])
        while self._open[side, i] and (left := end - time.monotonic()) > 0:
            least, reached = self._beyond(side, i), self._reached[side, i]
            top = min(self.proven[side, i], term.high if side else -term.low)
            if (
                objective is None
                and (leap := problem.continuous or not leap or (turns > 0 and term.step > 0))
                and reached > -INF
            ):
                halfway = (reached + top) / 2 if top < INF else reached + 1000 * (1 + abs(reached))
                least = max(least, math.ceil(halfway / term.step) * term.step if term.step else halfway)
            goals = [] if objective and problem.continuous else [self._goal(side, i, least)]
            found, turns = problem.search(goals, objective, seconds=left), turns + 1
            self._take(found.solutions)
            if objective and found.bound < INF:
                self._settle(side, i, found.bound, self._tolerance(side, i, objective.weights))
            if goals and found.finished and not found.solutions:
                self._exhausted(side, i, least)
            elif objective and (problem.continuous or found.finished):
                objective = None
            elif self._reached[side, i] == reached or (top == INF and self._reached[side, i] > _FAR):
                self._open[side, i] &= time.monotonic() > end - 0.1 * left  # otherwise time would not help
                return

    def _tolerance(self, side: int, i: int, weights: dict[int, float]) -> float:
        if not self._problem.continuous or self._problem.targets[i].step or not self.witnesses[side, i]:
            return 0.0
        raw = self.witnesses[side, i].raw[list(self._problem.variables.leaves.values())]
        return _near(self._problem.targets[i], float(max(map(abs, weights.values())) * np.abs(raw).max()))


def _near(term: Term, size: float) -> float:
    """How near a real number of this size must come to a bound, for that to be sharp."""
    width = term.high - term.low
    return max(min(_REAL_TOLERANCE * max(size, 1e-2), 1e-5 * width), 10 * _FLOAT_TOLERANCE * size)


def _is_linear(term: Term) -> bool:
    steps = descendants([term])
    return not term.wild and all(x.op not in ("divide", "sqrt", "unknown") for x in steps)
