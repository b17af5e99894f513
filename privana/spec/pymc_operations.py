"""PyTensor's operations as graph nodes, by the names of their classes, which both versions share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.tensor import constant

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import finite_values
from privana.graph.node import Node
from privana.spec.pymc_versions import compile_python

Read = Callable[[Any], Node]

_ARITHMETIC = {
    **{name.title(): name for name in "add exp log log2 log10 log1p expm1 sqrt sin cos tan tanh".split()},
    **{name.title(): name for name in "floor ceil trunc sign erf erfc reciprocal maximum minimum".split()},
    **{
        "Sub": "subtract",
        "Mul": "multiply",
        "TrueDiv": "divide",
        "IntDiv": "floor_divide",
        "Mod": "remainder",
    },
    **{
        "Neg": "negative",
        "Abs": "absolute",
        "Sqr": "square",
        "Pow": "power",
        "Sigmoid": "expit",
        "GammaLn": "gammaln",
    },
    **{"ScalarMaximum": "maximum", "ScalarMinimum": "minimum", "RoundHalfToEven": "rint", "ArcTan": "arctan"},
    **{"AND": "bitwise_and", "OR": "bitwise_or", "XOR": "bitwise_xor", "Invert": "invert"},
}
_COMPARISONS = {"EQ": "equal", "NEQ": "not_equal", "LT": "less", "LE": "less_equal"}
_COMPARISONS |= {"GT": "greater", "GE": "greater_equal"}
_REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "All": "all", "Any": "any"}
_REDUCTIONS |= {"Argmax": "argmax"}
_UNCHANGED = "ViewOp DeepCopyOp SpecifyShape ScalarFromTensor TensorFromScalar Unbroadcast".split()
_MOVES = {  # each only moves the elements of these inputs
    **dict.fromkeys("DimShuffle Reshape Alloc ExtractDiag Repeat".split(), slice(1)),
    **dict.fromkeys("Subtensor AdvancedSubtensor AdvancedSubtensor1".split(), slice(1)),
    **dict.fromkeys("IncSubtensor AdvancedIncSubtensor AdvancedIncSubtensor1".split(), slice(2)),
    "MakeVector": slice(None),
    "Join": slice(None),
}


def translated(apply: Any, given: Sequence[Node | None], read: Read) -> Node | None:
    """``given`` has the node of each input that is random."""
    op, name, inputs = apply.op, type(apply.op).__name__, apply.inputs
    kind = np.dtype(apply.outputs[0].dtype).kind
    dtype = {"b": build.BOOL, "f": build.FLOAT}.get(kind, build.INT)
    if len(apply.outputs) > 1:
        return None
    if name == "Elemwise":
        operands, output = [_compact(read(x)) for x in inputs], apply.outputs[0]
        found = _elementwise(type(op.scalar_op).__name__, operands, dtype, output.ndim)
        return None if found and _may_wrap(found, np.dtype(output.dtype)) else found
    if name in _UNCHANGED:
        return given[0]
    if name in _MOVES and getattr(op, "set_instead_of_inc", True):
        return _moved(apply, given, read, dtype)
    if name in _REDUCTIONS:
        return build.cast(_along(read(inputs[0]), op.axis, _REDUCTIONS[name]), dtype)
    if name == "Softmax":
        x = read(inputs[0])
        weights = build.apply("exp", build.apply("subtract", x, _along(x, op.axis, "max", keep=True)))
        return build.apply("divide", weights, _along(weights, op.axis, "sum", keep=True))
    if name == "CumOp" and op.mode == "add" and inputs[0].ndim == 1:
        return build.cumsum(read(inputs[0]))
    if type(getattr(op, "core_op", op)).__name__ == "Dot" and max(x.ndim for x in inputs) <= 2:
        a, b = (build.cast(read(x), dtype) for x in inputs)
        if b.ndim == 2:
            a, b = build.reshape(a, (*a.shape[:-1], 1, a.shape[-1])), build.rearrange(b, np.transpose)
        return build.reduce("sum", build.apply("multiply", a, b))
    return None


def _may_wrap(x: Node, dtype: np.dtype[Any]) -> bool:
    """PyTensor gives small constants, and so their products with Booleans, a type of 8 or 16 bits."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return False
    low, high = bounds(x)
    return bool(low < np.iinfo(dtype).min or high > np.iinfo(dtype).max)


def _compact(x: Node) -> Node:
    return build.reshape(x, ()) if x.size == 1 else x


def _elementwise(name: str, operands: list[Node], dtype: Any, ndim: int) -> Node | None:
    if name in _COMPARISONS:
        found = build.apply(_COMPARISONS[name], *operands)
    elif name == "Switch":
        found = build.where(build.truth(operands[0]), *operands[1:])
    elif name == "Second":
        found = build.broadcast(operands[1], np.broadcast_shapes(*(x.shape for x in operands)))
    elif name in ("Identity", "Cast"):
        found = operands[0]
    elif name == "Softplus":
        found = build.apply("logaddexp", 0.0, operands[0])
    elif name == "Clip":
        found = build.apply("minimum", build.apply("maximum", *operands[:2]), operands[2])
    elif name in _ARITHMETIC:
        first, *rest = (build.cast(x, dtype) for x in operands)
        step = functools.partial(build.apply, _ARITHMETIC[name])
        found = functools.reduce(step, rest, first) if rest else step(first)
    else:
        return None
    return build.reshape(build.cast(found, dtype), (1,) * (ndim - found.ndim) + found.shape)


def _along(x: Node, axis: Any, name: str, keep: bool = False) -> Node:
    axes = list(range(x.ndim)) if axis is None else [int(i) % x.ndim for i in np.ravel(axis)]
    rest = [size for i, size in enumerate(x.shape) if i not in axes]
    rows = build.rearrange(x, lambda at: np.moveaxis(at, axes, range(-len(axes), 0)).reshape(*rest, -1))
    kept = [1 if i in axes else size for i, size in enumerate(x.shape)]
    return build.reshape(build.reduce(name, rows), tuple(kept if keep else rest))


def _moved(apply: Any, given: Sequence[Node | None], read: Read, dtype: Any) -> Node | None:
    """PyTensor itself moves the positions of the elements."""
    name, places = type(apply.op).__name__, range(len(apply.inputs))
    moving = [i for i in places[_MOVES[name]] if name != "Join" or apply.inputs[i].ndim]  # not its axis
    if any(given[i] for i in places if i not in moving):
        return _indexed(apply, read) if "Subtensor" in name and "Inc" not in name else None
    parts = [build.cast(read(apply.inputs[i]), dtype) for i in moving]
    inputs, start = list(apply.inputs), 0
    for i, part in zip(moving, parts):
        inputs[i], start = constant(start + build.positions(part.shape), dtype="int64"), start + part.size
    op = type(apply.op)("int64") if name == "MakeVector" else apply.op
    return build.gather(build.concat(parts), compile_python([], op(*inputs))())


def _indexed(apply: Any, read: Read) -> Node | None:
    """``x[i]`` or ``x[i, j]``, where the indices are random whole numbers."""
    x, *indices = apply.inputs
    sliced = any(isinstance(entry, slice) for entry in getattr(apply.op, "idx_list", ()))
    if sliced or not all(str(getattr(i, "dtype", "")).startswith(("int", "uint")) for i in indices):
        return None
    table, flat = read(x), None
    for size, index in zip(table.shape, map(read, indices)):
        values = finite_values(index)
        low, high = bounds(index) if values is None else values[[0, -1]]
        if low < -size or high >= size:  # PyTensor itself must look, and raise if it passes the end
            return None
        index = index if low >= 0 else build.apply("remainder", index, size)
        flat = index if flat is None else build.apply("add", build.apply("multiply", flat, size), index)
    assert flat is not None
    return build.take(build.reshape(table, (-1, *table.shape[len(indices) :])), flat)
