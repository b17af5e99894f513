"""The linear relaxation, solved by HiGHS and checked in exact arithmetic.

HiGHS works in floating point, to tolerances, so neither its objective value nor its "infeasible" is a proof.
Here it only proposes multipliers ``y`` for the equations. Whatever they are, every solution has

    cost @ x == y @ totals + (cost - y @ matrix) @ x,

and the last term is bounded by the box around ``x``. That is evaluated in whole numbers.
"""

from dataclasses import dataclass
from operator import mul
from time import monotonic
from typing import Any

import highspy
import numpy as np

from .system import Floats, Integers, System

# Multipliers are snapped to this grid. It holds all fractions with a denominator up to 16, so the usual
# multipliers lose nothing even when they meet counts in the billions.
_GRID = 720_720 * 2**14
_CHOOSE, _DUAL = 0, 1


@dataclass(frozen=True)
class Certificate:
    """``_GRID * cost @ x >= value``, plus ``|reduced[j]|`` for each step of x[j] off its best end."""

    value: int
    reduced: Integers

    @property
    def bound(self) -> int:
        """The least whole value that the objective can have."""
        return -(-self.value // _GRID)

    def narrowed(self, goal: int, lower: Integers, upper: Integers) -> tuple[Integers, Integers]:
        """The part of the box that holds every solution with an objective of at most ``goal``."""
        spare = goal * _GRID - self.value
        if not 0 <= spare < 2**62:
            return lower, upper
        steps = np.minimum(spare // np.maximum(np.abs(self.reduced), 1), upper - lower)
        return (
            np.where(self.reduced < 0, upper - steps, lower),
            np.where(self.reduced > 0, lower + steps, upper),
        )


class Relaxation:
    """One system held in HiGHS, so that each solve starts from the basis of the last."""

    def __init__(self, system: System, deadline: float) -> None:
        self._system = system
        self._transposed = system.matrix.T
        self._lower, self._upper = system.lower, system.upper
        self._columns = np.arange(len(system.lower), dtype=np.int32)
        self._deadline = deadline
        self._largest_multiplier = 2.0**61 / _GRID / int(np.diff(system.matrix.indptr).max())
        # Tolerances are absolute (1e-7), which rounding error alone would break at counts in the billions.
        self._unit = 2.0 ** max(int(system.totals.max()).bit_length() - 22, 0)
        # Presolve would discard the basis and the ray, and a matrix of ones needs no scaling.
        self._highs = _load(system, self._unit, whole=False, presolve="off", simplex_scale_strategy=0)

    def aim(self, cost: Floats) -> None:
        """Minimise ``cost @ x`` from now on."""
        # A single cost is a few primal steps from the last basis; for many the dual simplex is quicker.
        self._highs.setOptionValue("simplex_strategy", _DUAL if np.count_nonzero(cost) > 1 else _CHOOSE)
        self._highs.changeColsCost(len(cost), self._columns, cost)

    def solve(self, lower: Integers, upper: Integers) -> Floats | None:
        """An approximate optimum in this box, if HiGHS finds one."""
        changed = self._columns[(lower != self._lower) | (upper != self._upper)]
        if changed.size:
            self._highs.changeColsBounds(
                changed.size, changed, lower[changed] / self._unit, upper[changed] / self._unit
            )
        self._lower, self._upper = lower, upper
        # HiGHS compares its limit with the time of all runs so far.
        left = max(self._deadline - monotonic(), 0.0)
        self._highs.setOptionValue("time_limit", self._highs.getRunTime() + left)
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        self._solution = self._highs.getSolution()
        return np.asarray(np.fromiter(self._solution.col_value, float, len(lower)) * self._unit)

    def certify(self, column: int, sign: int) -> Certificate:
        """A proven bound on ``sign * x[column]`` in the last box. It is tight if that was the last aim."""
        return self._certificate(np.array(self._solution.row_dual), column, sign)

    def is_proven_empty(self) -> bool:
        """Whether the last box, in which HiGHS found nothing, holds no solution for certain."""
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kInfeasible:
            return False
        _, exists, ray = self._highs.getDualRay()
        return bool(exists and ray.any()) and self._certificate(ray, 0, 0).value > 0

    def _certificate(self, multipliers: Floats, column: int, sign: int) -> Certificate:
        limited = np.clip(multipliers, -self._largest_multiplier, self._largest_multiplier)
        snapped = np.rint(limited * _GRID).astype(np.int64)
        reduced = -(self._transposed @ snapped)
        reduced[column] += sign * _GRID
        best = np.where(reduced > 0, self._lower, self._upper)
        return Certificate(_exact_dot(snapped, self._system.totals) + _exact_dot(reduced, best), reduced)


def propose_solution(system: System, seconds: float, seed: int) -> Floats | None:
    """What HiGHS's own integer solver takes for a solution. Its failure to find one proves nothing."""
    highs = _load(system, 1.0, whole=True, time_limit=max(seconds, 0.0), random_seed=seed)
    highs.run()
    solution = highs.getSolution()
    return np.array(solution.col_value) if solution.value_valid else None


def _exact_dot(left: Integers, right: Integers) -> int:
    used = (left != 0) & (right != 0)
    return int(sum(map(mul, left[used].tolist(), right[used].tolist())))


def _load(system: System, unit: float, whole: bool, **options: Any) -> Any:
    """A `highspy.Highs` that holds the system. Its type stubs lack the methods for rays."""
    highs: Any = highspy.Highs()
    for name, value in {"output_flag": False, **options}.items():
        highs.setOptionValue(name, value)
    matrix = system.matrix
    rows, columns = matrix.shape
    highs.passModel(
        *(
            columns,
            rows,
            matrix.nnz,
            int(highspy.MatrixFormat.kColwise),
            int(highspy.ObjSense.kMinimize),
            0.0,
        ),
        *(
            np.zeros(columns),
            system.lower / unit,
            system.upper / unit,
            system.totals / unit,
            system.totals / unit,
        ),
        *(matrix.indptr, matrix.indices, matrix.data, np.full(columns, int(whole))),
    )
    return highs
