"""Each deterministic operation of the graph in PyTensor, with NumPy's meaning.

PyTensor chooses narrower types than NumPy does, so every constant is typed and every operand is cast to
the type that NumPy would compute in. Nothing may raise either, because untaken branches are computed too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from privana.graph.analysis.bounds import bounds
from privana.graph.kernels import MAPS, RELATIVE_ROUNDING
from privana.graph.node import Array, Node, Shape

pt: Any = pytensor.tensor


class PythonStep(Op):
    """Runs Python code that has no PyTensor spelling, such as a black box."""

    def __init__(
        self, name: str, function: Callable[..., Sequence[Array]], results: Sequence[tuple[Shape, Any]]
    ):
        self.name, self.function, self.results = name, function, results

    def make_node(self, *inputs: Any) -> Any:
        return Apply(
            self, inputs, [pt.tensor(shape=shape, dtype=str(dtype)) for shape, dtype in self.results]
        )

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        for cell, value, (_, dtype) in zip(output_storage, self.function(*inputs), self.results):
            cell[0] = np.array(value, dtype)

    def __str__(self) -> str:
        return self.name


def constant(value: Any) -> Any:
    array = np.asarray(value)
    return pt.constant(array, dtype=str(array.dtype))


def translate(node: Node, operands: Sequence[Any]) -> Any:
    """The tensor of a deterministic, numeric node, given those of its inputs."""
    tensor = _cast(_OPS[node.op](node, *operands), node.dtype)
    return tensor if tensor.type.shape == node.shape else pt.specify_shape(tensor, node.shape)


def _cast(x: Any, dtype: np.dtype[Any]) -> Any:
    """A cast that wraps round. PyTensor's own raises on NaN or overflow when it is not compiled."""
    if dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        if x.dtype.startswith("float"):
            x = pt.switch(abs(x) < _number(2.0**63), x, 0).astype("int64")
        if dtype.itemsize < 8:
            low, count = np.int64(np.iinfo(dtype).min), np.int64(256**dtype.itemsize)
            x = (x.astype("int64") - low) % count + low
    return x.astype(str(dtype))


def _number(value: float) -> Any:
    return constant(np.float64(value))


def _finite(x: Any) -> Any:
    return ~(pt.isnan(x) | pt.isinf(x))


def _true(x: Any) -> Any:
    return x if x.dtype == "bool" else pt.neq(x, 0)


def _signbit(x: Any) -> Any:
    return (x < 0) | (pt.reciprocal(x) < 0)


def _dividing(whole: Callable[[Any, Any], Any], real: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def divide(a: Any, b: Any) -> Any:
        zero, floats = pt.eq(b, 0), a.dtype.startswith("float")
        result = (real if floats else whole)(a, pt.switch(zero, 1, b))
        return pt.switch(
            zero, real(a, b) if floats and real is _floor_divide else np.nan if floats else 0, result
        )

    return divide


def _floor_divide(a: Any, b: Any) -> Any:
    """From the remainder, as NumPy does it: ``1 // 0.1`` is 9, though ``floor(1 / 0.1)`` is 10."""
    zero = pt.eq(b, 0)
    return pt.switch(zero, a / b, pt.round((a - pt.mod(a, pt.switch(zero, 1, b))) / b, "half_to_even"))


def _fmod(a: Any, b: Any) -> Any:
    return pt.sign(a) * pt.mod(abs(a), abs(b))


def _power(a: Any, b: Any) -> Any:
    return pt.pow(a, b if a.dtype.startswith("float") else pt.maximum(b, 0))


def _rint_product(x: Any, scale: Any) -> Any:
    """In Python, since PyTensor's rewrites would cancel the terms that recover the rounding error."""
    x, scale = pt.broadcast_arrays(x, scale)
    step = PythonStep("round", lambda *given: [MAPS["rint_product"](*given)], [(x.type.shape, "float64")])
    return step(x, scale)


def _close(a: Any, b: Any) -> Any:
    least = pt.minimum(pt.minimum(abs(a), abs(b)), _number(1e9))
    scale = pt.switch(pt.eq(a, 0) | pt.eq(b, 0), _number(0.1), least)
    return (abs(a - b) <= _number(RELATIVE_ROUNDING) * scale) | pt.eq(a, b) | (pt.isnan(a) & pt.isnan(b))


def _ignoring_nan(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: pt.switch(pt.isnan(a), b, pt.switch(pt.isnan(b), a, choose(a, b)))


_SAME_NAME = """add sign sqrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin
arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc maximum minimum
bitwise_and bitwise_or bitwise_xor invert isnan isinf erf erfc gammaln"""
_RENAMED = """subtract:sub multiply:mul divide:true_div negative:neg absolute:abs fabs:abs float_power:pow
degrees:rad2deg radians:deg2rad rint:round_half_to_even equal:eq not_equal:neq less:lt less_equal:le
greater:gt greater_equal:ge expit:sigmoid"""

_MAPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(pt, name) for name in _SAME_NAME.split()},
    **{pair.split(":")[0]: getattr(pt, pair.split(":")[1]) for pair in _RENAMED.split()},
    "positive": lambda x: x,
    "cast": lambda x: x,
    "floor_divide": _dividing(pt.int_div, _floor_divide),
    "remainder": _dividing(pt.mod, pt.mod),
    "fmod": _dividing(_fmod, _fmod),
    "power": _power,
    "rint_product": _rint_product,
    "cbrt": lambda x: pt.sign(x) * abs(x) ** _number(1 / 3),
    "logaddexp": lambda a, b: (
        pt.switch(pt.eq(a, b), (a + b) / 2, pt.maximum(a, b))
        + pt.log1p(pt.exp(pt.switch(pt.eq(a, b), 0, -abs(a - b))))
    ),
    "hypot": lambda a, b: pt.sqrt(a * a + b * b),
    "copysign": lambda a, b: pt.switch(_signbit(b), -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: pt.switch(pt.eq(x, 0), at_zero, pt.switch(pt.isnan(x), x, x > 0)),
    "fmax": _ignoring_nan(pt.maximum),
    "fmin": _ignoring_nan(pt.minimum),
    "logical_and": lambda a, b: _true(a) & _true(b),
    "logical_or": lambda a, b: _true(a) | _true(b),
    "logical_xor": lambda a, b: _true(a) ^ _true(b),
    "logical_not": lambda x: ~_true(x),
    "isfinite": _finite,
    "signbit": _signbit,
    "logit": lambda p: pt.log(p) - pt.log1p(-p),
    "ndtr": lambda x: pt.erfc(-x / _number(np.sqrt(2))) / 2,
    "ndtri": lambda p: -_number(np.sqrt(2)) * pt.erfcinv(2 * p),
    "where": lambda test, yes, no: pt.switch(_true(test), yes, no),
    "close": _close,
}


def _operand_dtypes(node: Node) -> Sequence[np.dtype[Any]]:
    given = [parent.dtype for parent in node.inputs]
    function = MAPS[node.param]
    if node.param == "where":
        return given[0], node.dtype, node.dtype
    if node.param == "cast":
        return given
    if node.param == "close":
        return [np.dtype(float)] * 2
    loop = [node.dtype] * len(given)
    if isinstance(function, np.ufunc):
        loop = list(function.resolve_dtypes((*given, None))[:-1])
    # PyTensor has next to no arithmetic on float16, nor on Booleans.
    logical = node.param.startswith(("logical", "bitwise", "invert"))
    wider = {"float16": "float32"} if logical else {"float16": "float32", "bool": "int8"}
    return [np.dtype(wider.get(dtype.name, dtype)) for dtype in loop]


def _map(node: Node, *operands: Any) -> Any:
    # Compiled to C, a power of integers goes through floating point.
    inexact = node.param == "power" and node.dtype.kind != "f" and max(map(abs, bounds(node))) > 2**53
    if inexact or node.param not in _MAPS:  # gcd, lcm, shifts and bit counts
        function = MAPS[node.param]
        return PythonStep(node.param, lambda *values: [function(*values)], [(node.shape, node.dtype)])(
            *operands
        )
    return _MAPS[node.param](*(x.astype(str(dtype)) for x, dtype in zip(operands, _operand_dtypes(node))))


def _bucket(node: Node, x: Any) -> Any:
    edges, side = node.param
    dtype = np.result_type(edges, x.dtype)
    found = pt.searchsorted(constant(edges.astype(dtype)), x.astype(str(dtype)).ravel(), side)
    return found.reshape(node.shape)


def _gather(node: Node, x: Any) -> Any:
    index, flat = node.param, x.ravel()
    if index.ndim == 0:
        return flat[int(index)]
    run = index.size and (np.diff(index.ravel()) == 1).all()
    taken = flat[int(index.flat[0]) : int(index.flat[-1]) + 1] if run else flat[constant(index.ravel())]
    return taken if index.ndim == 1 else taken.reshape(index.shape)


def _concat(node: Node, *parts: Any) -> Any:
    parts = tuple(part.astype(str(node.dtype)) for part in parts)
    if all(part.ndim == 0 for part in parts):
        return pt.stack(parts)
    return pt.concatenate([part.ravel() for part in parts])


def _reduce(node: Node, x: Any) -> Any:
    if node.param in ("all", "any"):
        x = _true(x)
    elif node.param in ("sum", "prod"):
        x = x.astype(str(node.dtype))
    elif x.dtype != "float32" and x.dtype != "float64":  # a minimum is minus the maximum of the negatives
        x = x.astype("int64")
    return getattr(pt, node.param)(x, axis=-1)


def _take(x: Any, index: Any, length: int) -> Any:
    return x[pt.clip(index, 0, np.int64(length - 1))]


def _bincount(node: Node, codes: Any, weights: Any) -> Any:
    length = np.int64(node.size)
    cells = pt.switch((codes >= 0) & (codes < length), codes, length)
    spread = pt.broadcast_to(weights.astype(str(node.dtype)), node.inputs[0].shape)
    return pt.zeros(length + 1, str(node.dtype))[cells].inc(spread)[:length]


_OPS: dict[str, Callable[..., Any]] = {
    "const": lambda node: constant(node.param),
    "map": _map,
    "lookup": lambda node, codes: _take(constant(node.param), codes, len(node.param)),
    "bucket": _bucket,
    "gather": _gather,
    "concat": _concat,
    "reduce": _reduce,
    "cumsum": lambda node, x: pt.cumsum(x.astype(str(node.dtype)), axis=-1),
    "sort": lambda node, x: pt.sort(x, axis=-1),
    "argsort": lambda node, x: pt.argsort(x, axis=-1, kind="stable"),
    "take": lambda node, x, index: _take(x, index, node.inputs[0].shape[0]),
    "bincount": _bincount,
}
