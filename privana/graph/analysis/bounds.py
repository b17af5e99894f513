"""Interval arithmetic over a graph: limits that every element of a node keeps in every draw.

The limits are safe, not sharp. They say nothing about NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.families import CATEGORICAL
from privana.graph.kernels import MAPS
from privana.graph.node import Node, ancestors
from privana.graph.operations import RISING

Interval = tuple[float, float]
ANYTHING = (-math.inf, math.inf)


class _Known:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.bounds is not None


def bounds(node: Node) -> Interval:
    """The least and greatest value that the node's elements can take."""
    if node.bounds is None:
        with np.errstate(all="ignore"):
            for step in ancestors([node], stop=_Known()):
                if step.bounds is None:
                    step.bounds = _within_dtype(step)
    assert node.bounds is not None
    return node.bounds


def _within_dtype(node: Node) -> Interval:
    if node.dtype.kind == "b":
        return 0, 1
    low, high = map(float, _interval(node, [parent.bounds or ANYTHING for parent in node.inputs]))
    if not low <= high or (node.dtype.kind == "i" and 2**63 <= max(-low, high) < math.inf):
        return ANYTHING
    if node.dtype.kind == "u" or (node.dtype.kind == "i" and node.dtype.itemsize < 8):
        limits = np.iinfo(node.dtype)
        if low < limits.min or high > limits.max:  # it may wrap round
            return limits.min, limits.max
    return low, high


def _hull(intervals: Sequence[Sequence[float]]) -> Interval:
    return min(interval[0] for interval in intervals), max(interval[1] for interval in intervals)


def _corners(function: Callable[..., Any], *operands: Interval) -> Interval:
    values = [float(function(*corner)) for corner in itertools.product(*operands)]
    return ANYTHING if any(map(math.isnan, values)) else (min(values), max(values))


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _interval(node: Node, operands: list[Interval]) -> Interval:
    if node.op in ("const", "lookup"):
        known = node.param[node.param == node.param]
        return (known.min(), known.max()) if known.size else ANYTHING
    if node.op == "random":
        if node.param.family is CATEGORICAL:
            return 0, node.inputs[0].shape[-1] - 1
        return _hull([node.param.family.support(*corner) for corner in itertools.product(*operands)])
    if node.op == "map":
        return _map_interval(node, operands)
    if node.op == "bucket":
        return 0, len(node.param[0])
    if node.op == "concat":
        return _hull(operands)
    if node.op in ("gather", "sort", "take") or node.applies("max", "min"):
        return operands[0]
    if node.op == "argsort" or node.applies("argmax", "argmin"):
        return 0, node.inputs[0].shape[-1] - 1
    if node.applies("sum") or node.op in ("cumsum", "bincount"):
        count = node.inputs[0].shape[-1]
        return _corners(_times, operands[-1], ({"cumsum": 1, "bincount": 0}.get(node.op, count), count))
    return ANYTHING


def _map_interval(node: Node, operands: list[Interval]) -> Interval:
    name = node.param
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    if name == "add":
        return low + other_low, high + other_high
    if name == "where":
        return _hull(operands[1:])
    if name == "cast":
        return (low, high) if node.dtype.kind == "f" else _corners(np.trunc, (low, high))
    if name == "multiply":
        return _corners(_times, *operands)
    if name in RISING or name in ("subtract", "negative", "maximum", "minimum", "rint_product"):
        return _corners(MAPS[name], *operands)
    if name in ("divide", "floor_divide") and (other_low > 0 or other_high < 0):
        return _corners(MAPS[name], *operands)
    if name == "remainder" and other_low > 0:
        return 0, other_high - (node.dtype.kind != "f")
    if name in ("absolute", "fabs", "square"):
        return _corners(MAPS[name], (max(low, -high, 0), max(-low, high)))
    if name in ("sqrt", "log"):
        return _corners(MAPS[name], (max(low, 0), high))
    if name == "power" and other_low == other_high > 0 and other_low % 2 == 0:
        return _corners(np.power, (max(low, -high, 0), max(-low, high)), operands[1])
    if name == "power" and low >= 0 and other_low >= 0:
        return _corners(np.power, *operands)
    if name.startswith("bitwise") and min(low, other_low) >= 0 and max(high, other_high) < 2**52:
        ones = 2 ** int(max(high, other_high)).bit_length() - 1
        return 0, min(high, other_high) if name == "bitwise_and" else ones
    if name == "right_shift" and low >= 0:
        return 0, high
    return ANYTHING


def decided(test: Node, depth: int = 6) -> Node:
    """A scalar test as a constant, if the bounds settle it, or else the test itself."""
    if depth and test.applies("logical_not", "logical_and", "logical_or") and not test.shape:
        parts = [decided(build.truth(part), depth - 1) for part in test.inputs]
        if any(part.op == "const" for part in parts):
            if test.param == "logical_not":
                return build.negate(parts[0])
            return (build.both if test.param == "logical_and" else build.either)(*parts)
    if (
        test.applies("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
        and not test.shape
    ):
        (low, high), (other_low, other_high) = map(bounds, test.inputs)
        signs = np.arange(np.sign(low - other_high), np.sign(high - other_low) + 1)
        outcomes = set(MAPS[test.param](signs, 0).tolist())
        if len(outcomes) == 1 and (
            test.inputs[0].dtype.kind != "f" or outcomes == {test.param == "not_equal"}
        ):
            return build.const(outcomes.pop())  # with floats, only the outcome that NaN would share
    return test
