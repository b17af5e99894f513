"""What differs between PyMC 5 and PyMC 6, or lies below PyMC's stable interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import constant_fold, find_rng_nodes, reseed_rngs
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from privana.graph.node import Array


def is_distribution(variable: Any) -> bool:
    op = getattr(getattr(variable, "owner", None), "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def is_random(variables: Sequence[Any]) -> bool:
    """Whether a value is random. The shape of a distribution is not."""
    shapes = [x for x in ancestors(variables) if x.owner and isinstance(x.owner.op, Shape | Shape_i)]
    return any(map(is_distribution, ancestors(variables, blockers=shapes)))


def shape_of(variable: Any) -> tuple[int, ...]:
    known = variable.type.shape
    return tuple(known if None not in known else evaluate(variable.shape).tolist())


def is_custom(dist: Any) -> bool:
    """Whether a user's own code helps to draw it. That code may share one value between draws of a batch."""
    return any(
        isinstance(x.owner.op, CustomDistRV | CustomSymbolicDistRV) for x in ancestors([dist]) if x.owner
    )


def compile_python(inputs: Sequence[Any], output: Any) -> Callable[..., Array]:
    """A function run by NumPy. The default backends, C on PyMC 5 and Numba on 6, take seconds to compile."""
    function: Any = compile_graph(list(inputs), output, mode="FAST_COMPILE", on_unused_input="ignore")
    return function  # type: ignore[no-any-return]


def sampler(inputs: Sequence[Any], dist: Any) -> Callable[..., Array]:
    """``(rng, *inputs)`` to one draw of ``dist``."""
    function, states = compile_python(inputs, dist), find_rng_nodes([dist])

    def draw(rng: np.random.Generator, *values: Any) -> Array:
        reseed_rngs(states, int(rng.integers(2**63)))
        return np.asarray(function(*values))

    return draw


def evaluate(variable: Any) -> Array:
    """The value of a tensor that is not random, as float64 or int64."""
    if any(map(is_distribution, ancestors([variable]))):  # for its shape, which needs no draw
        (variable,) = constant_fold([variable], raise_not_constant=False)
        variable = as_tensor_variable(variable)
    value = np.asarray(
        variable.data if hasattr(variable, "data") else compile_python([], _widened(variable))()
    )
    return value.astype(float if value.dtype.kind == "f" else np.int64)


def _widened(variable: Any) -> Any:
    """PyMC 5 holds 3 as an int8, and so turns a rate of 3 into a scale in single precision."""
    if (
        variable.dtype != "float32"
        or not variable.owner
        or not isinstance(variable.owner.op, Elemwise | DimShuffle)
    ):
        return variable
    inputs = [_widened(x) for x in variable.owner.inputs]
    return variable.owner.op(*(x if x.dtype == "bool" else x.astype("float64") for x in inputs))


def parameters(dist: Any) -> list[Any]:
    """The inputs of a distribution, without its size and its random states."""
    op, inputs = dist.owner.op, dist.owner.inputs
    if hasattr(op, "base_rv_op"):  # a truncation has the inputs of its base, then its two limits
        return [*op.base_rv_op.dist_params(_Inputs(inputs[:-2])), *inputs[-2:]]
    if isinstance(op, SymbolicRandomVariable) and op.extended_signature is None:
        return [x for x in inputs if hasattr(x.type, "dtype")]
    return list(op.dist_params(dist.owner))


class _Inputs:
    def __init__(self, inputs: Sequence[Any]):
        self.inputs = inputs


def rebuild(op: Any, values: Sequence[Any], size: tuple[Any, ...]) -> Any:
    """The distribution of ``op`` with other parameters and another size."""
    if hasattr(op, "base_rv_op"):
        base = rebuild(op.base_rv_op, values[:-2], size)
        return pm.Truncated.dist(base, *values[-2:], size=size, max_n_steps=op.max_n_steps)
    return (op if isinstance(op, RandomVariable) else op.rv_op)(*values, size=size)
