"""Element-wise NumPy and ``math`` functions that are not plain ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.support import is_finite
from privana.graph.analysis.zeros import reading_signs, second_wins
from privana.graph.node import Node
from privana.lifting.numpy.registry import array, dense, few_pairs, rule, types_of
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import Traced, is_traced, operate
from privana.lifting.proxies.labels import Labels, from_table, relabelled
from privana.lifting.proxies.promotion import promoted
from privana.lifting.proxies.selections import Selection
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.lifting.proxies.widths import within_width
from privana.values.layouts import Labelled
from privana.values.unify import unify
from privana.values.written import INT


def _operand(value: Any) -> Any:
    """Python's scalars stay as they are: NumPy lets them take the dtype of what they meet."""
    return (
        value
        if type(value) in (int, float) or isinstance(value, Traced) and not isinstance(value, Numeric)
        else array(value)
    )


def ufunc(function: Callable[..., Any], *inputs: Any) -> Any:
    return operate(function, *map(_operand, inputs))


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a rule for arrays of fixed length to those of random length."""

    @functools.wraps(function)
    def extended(*operands: Any, **options: Any) -> Any:
        operands = tuple(array(x) if is_traced(x) else x for x in operands)
        for operand in operands:
            if isinstance(operand, Selection):
                return operand.elementwise(functools.partial(function, **options), operands)
        return function(*operands, **options)

    return extended


def _node(value: Any) -> Any:
    return value if type(value) in (int, float) else numeric(value).node


@elementwise
def where(condition: Any, x: Any, y: Any) -> Any:
    test = build.truth(numeric(condition).node)
    sides = [dense(x), dense(y)]
    labels = [side for side in sides if isinstance(side, Labels)]
    if not labels:
        within_width([_node(x), _node(y)])
        node = build.where(test, _node(x), _node(y))
        return Numeric(node, types=promoted([side.code for side in sides], node.dtype))
    common = str if labels[0].dtype.kind == "U" else object
    sides = [
        side if isinstance(side, Labels) else relabelled(side, lambda v: v.astype(common)) for side in sides
    ]
    layout, ((a,), (b,)) = unify([dense(side).freeze() for side in sides], any_shape=True)
    assert isinstance(layout, Labelled)
    return Labels(Numeric(build.where(test, a, b)), layout.labels)


rule(np.where)(
    lambda condition, *choices: where(condition, *choices) if choices else np.nonzero(array(condition))
)


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@rule(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    result, low, high = array(a), min if a_min is None else a_min, max if a_max is None else a_max
    example = np.clip(
        -np.zeros(result.ndim * [1]),
        None if low is None else 0.0,
        None if high is None else float(low is not None),
    )
    keeps = bool(np.signbit(example).all())  # whether a zero on a limit keeps its sign
    for function, limit in ((np.maximum, low), (np.minimum, high)):
        sides = (limit, result) if keeps == second_wins(function.__name__) else (result, limit)
        result = result if limit is None else ufunc(function, *sides)
    return result


def rounded(node: Node, decimals: int) -> Node:
    if node.dtype.kind != "f" and decimals >= 0:
        return node
    if decimals == 0:
        return build.apply("rint", node)
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = 10.0 ** abs(decimals)
    return build.cast(
        build.apply(back, build.apply("rint", build.apply(there, node, scale)), scale), node.dtype
    )


@rule(np.round, np.around)
@elementwise
def _round(a: Any, decimals: int = 0) -> Any:
    return Numeric(rounded(numeric(a).node, operator.index(decimals)), types=numeric(a).part_types)


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    a, b = array(a), array(b)
    b = b if b.dtype.kind == "f" else b.astype(float)
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


rule(np.allclose)(lambda *args, **options: Numeric(scalar(np.all(_isclose(*args, **options))), native=True))


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = dense(a1), dense(a2)
    return a1.shape == a2.shape and Numeric(numeric(np.all(a1 == a2)).node, native=True)


@rule(np.nan_to_num)
def _nan_to_num(x: Any, nan: float = 0.0) -> Any:
    x = array(x)
    if x.dtype.kind != "f":
        return x.copy()
    result = _clip(where(np.isnan(x), nan, x), np.finfo(x.dtype).min, np.finfo(x.dtype).max)
    (result.values if isinstance(result, Selection) else result).types = types_of(x)
    return result


@rule(np.isin)
def _isin(element: Any, test_elements: Any, invert: bool = False) -> Any:
    x = array(element)
    if isinstance(x, Selection):
        return Selection(_isin(x.values, test_elements, invert), x.mask, x.prefix)
    if isinstance(x, Labels) and not is_traced(test_elements):
        return from_table(np.isin(x.table, test_elements, invert=invert), x.codes.node)
    few_pairs(x, dense(test_elements))
    found = np.any(x[..., None] == dense(test_elements).ravel(), axis=-1)
    return ~found if invert else found


@rule(np.diff)
def _diff(a: Any, axis: int = -1) -> Any:
    x = np.moveaxis(dense(a), axis, 0)
    return np.moveaxis(x[1:] != x[:-1] if x.dtype == bool else x[1:] - x[:-1], 0, axis)


rule(divmod, np.divmod)(lambda a, b: (a // b, a % b))


def scalar(value: Any) -> Node:
    """The node of something that Python needs to be one number."""
    if isinstance(value, Labels):
        raise Untraceable("a label is used as a number")
    return build.reshape(numeric(value).node, ())


def whole(node: Node) -> Numeric:
    """Python's ``int`` of a float. It raises on NaN and infinity."""
    if node.dtype.kind == "f":
        low, high = bounds(node)
        if max(-low, high) >= 2**63 or node.applies("divide"):
            tracer().fault(
                build.negate(build.apply("less", build.apply("absolute", node), 2.0**63)), raises=False
            )
        else:
            tracer().fault_at_nan(node)
    return Numeric(build.cast(node, build.INT), native=True)


def _math(name: str, *args: Any) -> Any:
    nodes = [build.cast(scalar(arg), float) for arg in args]
    result = reading_signs(build.apply(name, *nodes))
    if name.startswith(("log", "sqrt", "arc", "power", "exp", "fmod", "gammaln")):  # NumPy would not raise
        tracer().fault(build.negate(build.apply("isfinite", result)), raises=False)
    if name in ("log", "log2", "log10", "sqrt"):
        tracer().fault(build.apply("less" if name == "sqrt" else "less_equal", nodes[0], 0))
    elif name in ("sin", "cos", "tan") and not is_finite(nodes[0]):
        tracer().fault(build.apply("isinf", nodes[0]))
    return Numeric(result, native=True)


def _to_whole(name: str, x: Any) -> Any:
    node = scalar(x)
    return whole(build.apply(name, node) if node.dtype.kind == "f" else node)


for _pair in """sqrt exp expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs erf erfc hypot
    copysign fmod isnan isinf isfinite degrees radians asin:arcsin acos:arccos
    atan:arctan atan2:arctan2 pow:power lgamma:gammaln""".split():
    _names = _pair.split(":")
    rule(getattr(math, _names[0]))(functools.partial(_math, _names[-1]))
for _name in ("floor", "ceil", "trunc"):
    rule(getattr(math, _name))(functools.partial(_to_whole, _name))
rule(math.log)(lambda x, base=None: _math("log", x) if base is None else _math("log", x) / _math("log", base))


@rule(math.isclose)
def _math_isclose(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = Numeric(scalar(a)), Numeric(scalar(b))
    near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return Numeric(((near & np.isfinite(a - b)) | (a == b)).node, native=True)


@rule(round)
def _builtin_round(number: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _to_whole("rint", number)
    node, native, digits = scalar(number), numeric(number).native, operator.index(ndigits)
    types = numeric(number).types and promoted([numeric(number).code], node.dtype, INT)
    if native and node.dtype.kind == "f" and digits > 0 and not has_density(node):
        # Python rounds the exact value, so that round(0.15, 1) is 0.1. NumPy multiplies first, and gives 0.2.
        scale = 10.0**digits
        return Numeric(build.apply("divide", build.apply("rint_product", node, scale), scale), native, types)
    return Numeric(
        rounded(build.cast(node, build.INT) if node.dtype == bool else node, digits), native, types
    )
