"""The distribution that a product of factors defines."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np

from ..errors import ImpossibleObservation, SpecificationError
from .factor import Factor, Variable, sizes_of
from .messages import Operands, Positions, collect, decode, distribute, draw_columns
from .plan import MEMORY_LIMIT, Plan, check_memory, plan_propagation
from .weights import Array, Weights, max_product


class Posterior:
    """A normalised product of factors, made by `propagate`.

    ``log_evidence`` is the natural logarithm of the sum of the product over all states.
    """

    def __init__(
        self, leaves: Sequence[Weights], plan: Plan, memory_limit: float, reuse: "Posterior | None"
    ) -> None:
        plan.check(memory_limit)
        self.plan, self._leaves, self._memory_limit = plan, leaves, memory_limit
        earlier = (reuse._leaves, reuse._operands) if reuse and reuse.plan is plan else None
        total, operands = collect(plan, leaves, earlier=earlier)
        self._operands: Operands = operands
        self.log_evidence = total.log_total()
        if self.log_evidence == -math.inf:
            raise ImpossibleObservation(
                "The evidence has probability zero. Look for findings that conflict, given the model."
            )

    def marginals(self) -> dict[Variable, Array]:
        """The probabilities of the states of every variable, from one outward pass."""
        return dict(zip(self.plan.variables, distribute(self.plan, self._operands)))

    def joint(self, *variables: Variable) -> Array:
        """The joint probabilities of any variables, with one axis each in the order asked for."""
        if unknown := [v for v in variables if v not in self._numbers]:
            raise SpecificationError(f"No factor has the variable {unknown[0]!r}.")
        if len(set(variables)) < len(variables):
            raise SpecificationError(f"Name each variable of a joint once, not {variables}.")
        sizes = self.plan.sizes
        asked = [self._numbers[v] for v in variables]
        wanted = [v for v in asked if sizes[v] > 1]
        scopes, leaves = self._around(wanted)
        plan = plan_propagation(scopes, {v: sizes[v] for scope in scopes for v in scope}, wanted)
        plan.check(self._memory_limit)
        found = plan.scopes[-1]
        table = collect(plan, leaves)[0].normalised().reshape([plan.sizes[v] for v in found])
        axes = [found.index(plan.variables.index(v)) for v in wanted]
        return table.transpose(axes).reshape([sizes[v] for v in asked])

    def sample(self, count: int, rng: np.random.Generator) -> dict[Variable, Positions]:
        """``count`` independent draws of all the variables, as an array of states for each."""
        check_memory("The sample", 8 * count * len(self.plan.variables), self._memory_limit)
        states = decode(self.plan, self._operands, count, partial(draw_columns, rng=rng))
        return dict(zip(self.plan.variables, states))

    def most_probable(self) -> tuple[dict[Variable, int], float]:
        """A most probable joint state, and the natural logarithm of its posterior probability."""
        best, operands = collect(self.plan, self._leaves, max_product)
        states = decode(self.plan, operands, 1, lambda weights, rows: weights.argmax(1)[rows])[:, 0].tolist()
        return dict(zip(self.plan.variables, states)), min(0.0, best.log_total() - self.log_evidence)

    @cached_property
    def _numbers(self) -> dict[Variable, int]:
        return {variable: number for number, variable in enumerate(self.plan.variables)}

    def _around(self, wanted: list[int]) -> tuple[list[list[int]], list[Weights]]:
        """The messages whose product still holds ``wanted``: all the rest is already summed out."""
        plan = self.plan
        first = len(plan.scopes) - len(plan.steps)
        reopened: set[int] = set()
        scopes: list[list[int]] = [[]]
        leaves = [Weights(np.ones(()), 0.0)]
        for number, (step, stacks) in enumerate(zip(plan.steps, self._operands), first):
            sides = (step.left.source, step.left_only), (step.right.source, step.right_only)
            if any(source in reopened for source, _ in sides) or any(v in wanted for v in step.summed):
                reopened.add(number)
                for (source, own), stack in zip(sides, stacks):
                    if source not in reopened:
                        scopes.append(step.shared + own + step.summed)
                        leaves.append(stack)
        return scopes, leaves

    def __repr__(self) -> str:
        return f"Posterior({len(self.plan.variables):,} variables, log evidence {self.log_evidence:.6g})"


def propagate(
    factors: Iterable[Factor],
    plan: Plan | None = None,
    *,
    memory_limit: float = MEMORY_LIMIT,
    reuse: Posterior | None = None,
) -> Posterior:
    """Multiply the factors and normalise. Enter evidence by `Factor.condition`, or as one more factor.

    ``plan`` reuses a `plan_propagation` of the same scopes and sizes in the same order. With ``reuse``, an
    earlier result of that plan, messages that depend only on the same `Factor` objects are not sent again.
    Raises `TooLarge` before passing ``memory_limit`` bytes, and `ImpossibleObservation` if the product is
    zero everywhere.
    """
    factors = list(factors)
    if plan is None:
        plan = plan_propagation([factor.variables for factor in factors], sizes_of(factors))
    return Posterior([factor.weights for factor in factors], plan, memory_limit, reuse)
