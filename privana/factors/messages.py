"""Passing messages along a plan: inwards for the evidence, outwards for marginals or states."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .plan import Operand, Plan
from .weights import Array, Weights, column_products, sum_product

Positions = NDArray[np.intp]
Operands = list[tuple[Weights, Weights]]

ONE = Weights(np.ones((1, 1, 1)), 0.0)
_BLOCK = 1 << 20


def collect(
    plan: Plan, leaves: Sequence[Weights], product: Callable[[Weights, Weights], Weights] = sum_product
) -> tuple[Weights, Operands]:
    """Return the last table, and the two stacks of matrices that each step multiplied."""
    tables = [*leaves, *(Weights(np.ones(plan.sizes[v]), 0.0) for v in plan.units)]
    operands = []
    for step in plan.steps:
        left, right = _stacked(tables, step.left), _stacked(tables, step.right)
        operands.append((left, right))
        tables.append(product(left, _transposed(right)))
    return tables[-1] if tables else ONE, operands


def _stacked(tables: list[Weights], operand: Operand) -> Weights:
    source, shape, axes, stack = operand
    values, reach, log_scale = tables[source]
    tables[source] = ONE  # each table is used once
    return Weights(values.reshape(shape).transpose(axes).reshape(stack), reach, log_scale)


def _transposed(stack: Weights) -> Weights:
    return Weights(stack.values.mT, stack.reach, stack.log_scale)


def _unstacked(stack: Weights, operand: Operand) -> Array:
    _, shape, axes, _ = operand
    back = sorted(range(len(axes)), key=axes.__getitem__)
    return stack.values.reshape([shape[axis] for axis in axes]).transpose(back)


def distribute(plan: Plan, operands: Operands) -> list[Array]:
    """Return the marginal of each variable, read off at the step that sums it out."""
    marginals = [np.ones(1)] * len(plan.sizes)
    first = len(plan.scopes) - len(plan.steps)
    outside = {len(plan.scopes) - 1: ONE}
    for number in reversed(range(len(plan.steps))):
        step, (left, right) = plan.steps[number], operands[number]
        values, reach, _ = outside.pop(first + number)
        above = Weights(values.reshape(*step.left.stack[:2], -1), reach)
        pending = bool(step.summed)
        for operand, own, other, rest in (
            (step.right, right, left, _transposed(above)),
            (step.left, left, right, above),
        ):
            inner = operand.source >= first
            if inner or (pending and operand is step.left):
                message = sum_product(rest, other)
                if inner:
                    outside[operand.source] = Weights(_unstacked(message, operand), message.reach)
                if pending:
                    pending = False
                    joint = column_products(message, own)
                    joint = (joint / joint.sum()).reshape([plan.sizes[v] for v in step.summed])
                    for axis, variable in enumerate(step.summed):
                        marginals[variable] = joint.sum(tuple(k for k in range(joint.ndim) if k != axis))
    return marginals


def decode(plan: Plan, operands: Operands, count: int, choose: Callable[[Array], Positions]) -> Positions:
    """Return ``count`` states of each variable, chosen step by step from the root.

    ``choose`` picks one column in each row of an array of log weights.
    """
    states = np.zeros((len(plan.sizes), count), np.intp)

    def position(variables: list[int]) -> Positions:
        flat = np.zeros(count, np.intp)
        for variable in variables:
            flat = flat * plan.sizes[variable] + states[variable]
        return flat

    for step, (left, right) in zip(reversed(plan.steps), reversed(operands)):
        if not step.summed:
            continue
        shared, row, column = position(step.shared), position(step.left_only), position(step.right_only)
        shape = [plan.sizes[v] for v in step.summed]
        width = max(1, _BLOCK // step.left.stack[2])
        for start in range(0, count, width):
            block = slice(start, start + width)
            a = left._replace(values=left.values[shared[block], row[block]])
            b = right._replace(values=right.values[shared[block], column[block]])
            states[step.summed, block] = np.unravel_index(choose(a.logs() + b.logs()), shape)
    return states
