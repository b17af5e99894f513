"""Where a float is ``-0.0``, as ``np.round(-0.3)`` is. It equals ``0.0``, and is written otherwise.

The test is spelt out in terms of a node's inputs, since engines take the two zeros for one value.
The rules are those of IEEE 754 for rounding to nearest.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.support import is_finite
from privana.graph.kernels import MAPS
from privana.graph.node import Array, Node, ancestors

_TO_WHOLE = ("rint", "rint_product", "ceil", "trunc")
_ODD = """positive cast floor sqrt cbrt sin tan arcsin arctan sinh tanh arcsinh arctanh expm1 log1p erf
degrees radians deg2rad rad2deg""".split()
"""They keep the sign of a zero, and make no other number -0.0."""
_POWERS = ("power", "float_power")


def is_negative_zero(values: Array) -> Array:
    return np.asarray((values == 0) & np.signbit(values))


def signed(node: Node) -> Node:
    """The same floats, marked as holding either zero. The results of real code are taken to hold only 0.0."""
    return build.apply("copysign", node, node)


@functools.cache
def second_wins(name: str) -> bool:
    """Whether NumPy's ``maximum`` or ``minimum`` of the two zeros is its second, which depends on the CPU."""
    return bool(np.signbit(MAPS[name](np.zeros(1), -np.zeros(1))[0]))


def never_whole(node: Node, depth: int = 12) -> bool:
    """Whether the elements are, with probability 1, no whole numbers: fractions, NaN, or continuous."""
    if node.dtype.kind != "f" or not depth:
        return False
    if node.op in ("const", "lookup"):
        return not (np.isfinite(node.param) & (node.param == np.rint(node.param))).any()
    return has_density(node, depth)


def _plainly_positive(node: Node) -> bool:
    return (
        node.dtype.kind != "f"
        or node.op in ("random", "input", "part", "bincount")
        or node.applies("sum", "absolute", "fabs", "square", "exp", "sign", "hypot")
    )


def negative_zeros(nodes: Sequence[Node]) -> list[Node | None]:
    """For each node, the test that each element is ``-0.0``, or ``None`` if none ever is."""
    found: dict[Node, Node | None] = {}
    stack = list(nodes)
    while stack:
        step = stack[-1]
        # A sum is -0.0 only if its first term is, so the other terms of a running total need no look.
        settled = step.applies("add", "subtract") and found.get(step.inputs[0], step) is None
        if step in found or settled or _plainly_positive(step):
            found.setdefault(stack.pop(), None)
        elif waiting := [x for x in step.inputs if x not in found]:
            stack += waiting[:1] if step.applies("add", "subtract") else waiting
        else:
            test = _test(stack.pop(), [found[x] for x in step.inputs])
            never = test is None or (test.op == "const" and not test.param.any())
            found[step] = None if test is None or never else build.broadcast(test, step.shape)
    return [found[node] for node in nodes]


def reading_signs(node: Node) -> Node:
    """A new operation, made to take the sign of a zero from its test if that matters, as in ``1 / x``."""
    if node.applies("divide", "floor_divide", "reciprocal", "signbit", "copysign"):
        places = [len(node.inputs) - 1]
    elif node.applies("arctan2") or (node.applies(*_POWERS) and bounds(node.inputs[1])[0] < 0):
        places = [0, 1] if node.applies("arctan2") else [0]
    else:
        return node
    inputs, result = list(node.inputs), node
    read = [i for i in places if inputs[i].dtype.kind == "f" and inputs[i].op != "const"]
    read = [i for i in read if _zero(inputs[i]) is not build.FALSE]
    for i, minus in reversed(list(zip(read, negative_zeros([inputs[i] for i in read])))):
        if minus is None:
            continue
        inputs[i] = build.apply("add", inputs[i], 0.0)
        if node.applies("arctan2") and i == 1:
            inputs[i] = build.where(minus, -float(np.finfo(inputs[i].dtype).smallest_subnormal), inputs[i])
            result = build.apply(node.param, *inputs)
            continue
        plain = build.apply(node.param, *inputs)
        flipped = build.both(minus, _is_odd(inputs[1])) if node.applies(*_POWERS) else minus
        result = build.where(flipped, True if node.dtype == bool else build.apply("negative", plain), plain)
    return result


def _is_odd(node: Node) -> Node:
    return build.apply("equal", build.apply("remainder", node, 2), 1)


def picks_a_zero(nodes: Sequence[Node]) -> bool:
    """Whether the sign of a zero comes from sorting, or from an extreme. Libraries break ties freely."""
    tests = ancestors(test for test in negative_zeros(nodes) if test is not None)
    picked = (step.inputs[0] for step in tests if step.applies("signbit"))
    return any(node.op == "sort" or node.applies("max", "min", "fmax", "fmin") for node in picked)


def _zero(node: Node) -> Node:
    low, high = bounds(node)
    return build.FALSE if low > 0 or high < 0 or never_whole(node) else build.apply("equal", node, 0)


def _minus(node: Node, negative: Node) -> Node:
    """Whether the sign is minus."""
    low, high = bounds(node)
    below = build.const(high < 0) if high < 0 or low >= 0 else build.apply("less", node, 0)
    return build.either(below, negative)


def _differ(a: Node, b: Node) -> Node:
    a, b = (b, a) if a.op == "const" else (a, b)
    if b.op == "const" and (b.param.all() or not b.param.any()):
        return build.negate(a) if b.param.all() else a
    return build.apply("logical_xor", a, b)


def _test(node: Node, inner: list[Node | None]) -> Node | None:
    if node.op in ("const", "lookup"):
        table = is_negative_zero(node.param)
        if node.op == "const" or not table.any():
            return build.const(table) if table.any() else None
        return build.lookup(table, node.inputs[0])
    x, own = node.inputs[0], [test or build.FALSE for test in inner]
    if node.applies("add"):
        return inner[0] and inner[1] and build.both(*own)
    if node.applies("subtract"):
        return inner[0] and build.both(own[0], _zero(node.inputs[1]), build.negate(own[1]))
    if node.applies("negative"):
        return build.both(_zero(x), build.negate(own[0]))
    if node.applies(*_TO_WHOLE):
        return build.both(_minus(x, own[0]), _zero(node))
    if node.applies("multiply", "divide", "floor_divide"):
        minus = _differ(*map(_minus, node.inputs, own))
        if minus.op == "const" and not minus.param.any():
            return None
        if node.param == "multiply" and is_finite(node):
            return build.both(minus, build.either(*map(_zero, node.inputs)))
        return build.both(
            minus, _zero(x if node.inputs[1].op == "const" and node.param == "divide" else node)
        )
    if node.applies("remainder"):
        return build.both(_minus(node.inputs[1], own[1]), _zero(node))
    if node.applies("copysign") and x is node.inputs[1]:  # marked as signed
        return inner[0] or build.both(_zero(node), build.apply("signbit", node))
    if node.applies("copysign"):
        return build.both(_minus(node.inputs[1], own[1]), _zero(x))
    if node.applies("fmod", "arctan2"):
        return build.both(_minus(x, own[0]), _zero(node))
    if node.applies("reciprocal", *_POWERS):
        odd = build.TRUE if node.applies("reciprocal") else _is_odd(node.inputs[1])
        rising = node.applies(*_POWERS) and bounds(node.inputs[1])[0] > 0
        return build.both(odd, own[0] if rising else build.both(_minus(x, own[0]), _zero(node)))
    if node.applies("prod"):
        minus = build.broadcast(_minus(x, own[0]), x.shape)
        return build.both(_is_odd(build.reduce("sum", minus)), _zero(node))
    if not any(inner):
        return None
    return _passed_on(node, own)


def _passed_on(node: Node, own: list[Node]) -> Node | None:
    """For an operation that has a negative zero among its inputs."""
    if node.applies(*_ODD):
        return own[0]
    if node.applies("where"):
        return build.where(node.inputs[0], own[1], own[2])
    if node.op == "gather":
        return build.gather(own[0], node.param)
    if node.op == "take":
        return build.take(own[0], node.inputs[1])
    if node.op == "concat":
        return build.concat([build.broadcast(test, x.shape) for test, x in zip(own, node.inputs)])
    if node.applies("maximum", "minimum"):
        first, second = (0, 1) if second_wins(node.param) else (1, 0)
        beats = build.apply(
            "greater" if node.param == "maximum" else "less", node.inputs[first], node.inputs[second]
        )
        if (
            node.inputs[second].op == "const"
            and own[second] is build.FALSE
            and not node.inputs[second].param.any()
        ):
            return None  # a clamp at 0.0 that wins ties
        return build.both(_zero(node), build.where(beats, own[first], own[second]))
    if node.applies("heaviside"):
        return build.both(_zero(node.inputs[0]), own[1])
    if node.op == "cumsum":
        return build.apply("equal", build.cumsum(build.negate(own[0])), 0)
    if node.op == "map" and not node.applies("fmax", "fmin"):
        return None
    return build.both(_zero(node), build.apply("signbit", node))
