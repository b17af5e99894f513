"""Sharp bounds for a system: prove a bound from outside, then find a solution that attains it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count
from time import monotonic

import numpy as np

from .relaxation import Relaxation, propose_solution
from .system import Floats, Integers, Mask, NoSolution, System

# A system is wide if it has this many unknowns for each equation.
_WIDE = 8

# Both sides are minimised: side 0 is x, and side 1 is -x.
_SIGNS = np.array([[1], [-1]])


class _Outcome(Enum):
    FOUND = "a solution was found"
    REFUTED = "there is none"
    GAVE_UP = "the effort ran out"


@dataclass(frozen=True)
class Task:
    """``enough`` tells, from the least and greatest values seen, of which unknowns no more need be known."""

    deadline: float
    settled: Callable[[int], None] | None = None
    enough: Callable[[Integers, Integers], Mask] | None = None


class Search:
    """What is known of one part. For each side and unknown, ``proven <= true extreme <= seen``."""

    def __init__(
        self, system: System, rows: Integers, extremes: Callable[[Integers], Integers] | None = None
    ) -> None:
        self.proven = _SIGNS * np.stack([system.lower, system.upper])
        self.seen = 1 - self.proven[::-1]
        self.open = self.seen > self.proven
        self.example: Integers | None = None
        self._system, self._rows, self._extremes = system, rows, extremes
        self._task, self._rng = Task(0.0), np.random.default_rng(0)
        self._packing_yield = 10.0

    def ranges(self) -> tuple[Integers, Integers]:
        """The proven box, and the extremes seen."""
        return _SIGNS * self.proven, _SIGNS * self.seen

    def offer(self, example: Integers, seen: Integers) -> None:
        """Take a solution, and extremes that are known to be attained."""
        self.example, self.seen = example, np.minimum(self.seen, _SIGNS * seen)

    def wanted(self, task: Task) -> Mask:
        """The bounds that are still to be settled."""
        wanted = np.asarray(self.seen > self.proven)
        if task.enough is None or self.example is None:
            return wanted
        return np.asarray(wanted & ~task.enough(self.seen[0], -self.seen[1]))

    def first(self, deadline: float) -> Integers | None:
        """Any solution. ``None`` if time runs out."""
        task = Task(deadline, enough=lambda least, most: least <= most)
        for effort in count(1):
            if self.example is not None or monotonic() > deadline:
                break
            self.advance(task, effort)
        return self.example

    def advance(self, task: Task, effort: int) -> None:
        """Try each wanted bound once. Effort 0 tries only unknowns that have been seen at a single value."""
        if monotonic() > task.deadline:
            return
        self._task, self.open = task, self.wanted(task)
        relaxation = Relaxation(self._system, task.deadline)
        if self.example is None and self._attain(relaxation, *self._box(), effort) is _Outcome.REFUTED:
            raise NoSolution(self._rows)
        while task.enough and self.example is not None and self._look_nearby(self.example, effort):
            pass
        for side, column in self._targets(effort):
            if self.example is None or monotonic() > task.deadline:
                break
            self._settle(relaxation, side, column, effort)
        self._task = Task(0.0)

    def _look_nearby(self, example: Integers, effort: int) -> bool:
        """Search with most unknowns held at their least values. Whether that settled anything.

        Where unknowns far outnumber equations, a dive among all of them only passes its fractions around.
        """
        system, task, before = self._system, self._task, np.count_nonzero(self.open)
        (rows, columns), (lower, upper) = system.matrix.shape, self._box()
        if not before or columns < _WIDE * (rows + 100):
            return False
        is_free = (example > lower) | (self._rng.random(columns) < rows / columns)
        is_free[self._rng.permutation(np.flatnonzero(self.open.any(axis=0)))[:rows]] = True
        free, seen = np.flatnonzero(is_free), self.seen.copy()
        if 2 * len(free) > columns:
            return False
        totals = system.totals - system.matrix @ np.where(is_free, 0, example)

        def enough(least: Integers, most: Integers) -> Mask:
            seen[:, free] = least, -most
            assert task.enough
            return task.enough(seen[0], -seen[1])[free]

        nearby = Search(System(system.matrix[:, free], totals, lower[free], upper[free]), self._rows)
        nearby.offer(example[free], _SIGNS * seen[:, free])
        nearby.advance(Task(task.deadline, enough=enough), effort)
        self.seen[:, free], found = nearby.seen, example.copy()
        assert nearby.example is not None
        found[free] = nearby.example
        self._accept(found.astype(float))
        return bool(np.count_nonzero(self.open) < before)

    def _targets(self, effort: int) -> Iterator[tuple[int, int]]:
        # Cells seen only at zero lead; then narrow ranges, which are quick and whose solutions serve others.
        width = -self.proven.sum(axis=0)
        order = np.lexsort((width, self.seen[1] < 0)).tolist()
        for side in (1, 0):
            for column in order:
                if self.open[side, column] and (effort or self._is_stuck(column)):
                    yield side, column

    def _is_stuck(self, column: int) -> bool:
        return bool(self.seen[0, column] == -self.seen[1, column])

    def _box(self) -> tuple[Integers, Integers]:
        return self.proven[0].copy(), -self.proven[1]

    def _settle(self, relaxation: Relaxation, side: int, column: int, effort: int) -> None:
        sign = 1 - 2 * side
        cost = np.zeros(self.proven.shape[1])
        cost[column] = sign
        relaxation.aim(cost)
        x = relaxation.solve(*self._box())
        if x is None:
            return
        certificate = relaxation.certify(column, sign)
        box = self._box()
        self._prove(side, column, certificate.bound)
        # Where one solution no longer serves many bounds, a second linear program does not pay.
        if self.open[side, column] and self._packing_yield < 2:
            self._accept(x)

        def reach(goal: int) -> _Outcome:
            lower, upper = (ends.copy() for ends in certificate.narrowed(goal, *box))
            (lower if side else upper)[column] = sign * goal
            outcome = self._attain(relaxation, lower, upper, effort)
            if outcome is _Outcome.REFUTED:
                self._prove(side, column, goal + 1)
            return outcome

        while self.open[side, column] and monotonic() < self._task.deadline:
            if reach(int(self.proven[side, column])) is _Outcome.GAVE_UP:
                # Any move at all shows that the cell is not disclosed, and is far easier to find.
                modest = int(self.seen[side, column]) - 1
                if self._is_stuck(column) and modest > self.proven[side, column]:
                    reach(modest)
                return

    def _attain(self, relaxation: Relaxation, lower: Integers, upper: Integers, effort: int) -> _Outcome:
        """Look in a box for a solution that also attains as many other open bounds as it can."""
        width = np.maximum(-self.proven.sum(axis=0), 1)
        pull = np.where(self.open[1], -1.0, self.open[0]) * np.where(self.seen[1] == 0, 30, 1)
        # Weights of very different sizes fill the cells greedily, one after another, which seldom needs
        # fractions. Similar weights make for long dives.
        weights = self._rng.lognormal(0, 2.5, len(width)) / width
        relaxation.aim(pull * weights / weights.mean())
        before = np.count_nonzero(self.open)
        # One dive can take a step for each unknown in the basis. The effort grows slowly, so that one
        # stubborn bound cannot take the time of all the others.
        nodes = (100 + min(self._system.matrix.shape)) * max(effort, 1)
        outcome = self._branch(relaxation, lower, upper, nodes)
        if outcome is _Outcome.FOUND:
            self._packing_yield += (before - np.count_nonzero(self.open) - self._packing_yield) / 2
        if outcome is _Outcome.GAVE_UP and effort > 2:
            seconds = min(effort / 8, self._task.deadline - monotonic())
            x = propose_solution(replace(self._system, lower=lower, upper=upper), seconds, effort)
            if x is not None and self._accept(x):
                return _Outcome.FOUND
        return outcome

    def _branch(self, relaxation: Relaxation, lower: Integers, upper: Integers, nodes: int) -> _Outcome:
        """Depth-first branch and bound. It refutes a box only when every leaf has an exact proof."""
        boxes, is_complete = [(lower, upper)], True
        for _ in range(nodes):
            if monotonic() > self._task.deadline:
                break
            lower, upper = boxes.pop()
            x = relaxation.solve(lower, upper)
            if x is None:
                is_complete = is_complete and relaxation.is_proven_empty()
            elif self._accept(x):
                return _Outcome.FOUND
            elif (column := self._branching_column(x, lower, upper)) is None:
                is_complete = False
            else:
                below, above = upper.copy(), lower.copy()
                below[column], above[column] = np.floor(x[column]), np.ceil(x[column])
                boxes += [(lower, below), (above, upper)]
            if not boxes:
                return _Outcome.REFUTED if is_complete else _Outcome.GAVE_UP
        return _Outcome.GAVE_UP

    def _branching_column(self, x: Floats, lower: Integers, upper: Integers) -> int | None:
        """The fractional unknown with the least room: it fails soonest, and the large ones adapt to it."""
        off = np.where((lower < x) & (x < upper), np.abs(x - np.rint(x)), 0)
        candidates = np.flatnonzero(off > min(off.max() / 2, 1e-3))
        if not candidates.size:
            return None
        room = (upper - lower)[candidates] - x[candidates] % 1
        return int(candidates[np.argmin(room)])

    def _accept(self, x: Floats) -> bool:
        """Record ``x`` if it rounds to an exact solution."""
        whole = np.rint(x).astype(np.int64)
        if np.abs(x - whole).max() > 0.1 or not self._system.is_solved_by(whole):
            return False
        self.example = whole
        attained = _SIGNS * (self._extremes(whole) if self._extremes else whole)
        # Only a cell that nothing limits can pass its box.
        np.clip(attained, self.proven, self.seen, out=self.seen)
        self._recount()
        return True

    def _prove(self, side: int, column: int, bound: int) -> None:
        if bound > self.proven[side, column]:
            self.proven[side, column] = bound
            self._recount()

    def _recount(self) -> None:
        before = np.count_nonzero(self.open)
        self.open = self.wanted(self._task)
        if self._task.settled:
            self._task.settled(int(before - np.count_nonzero(self.open)))
