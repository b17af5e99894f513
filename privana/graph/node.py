"""Graph nodes, and the order in which to visit them.

A node is one array-valued step in one draw. Its shape is static. The operations are few, so that
an engine needs few rules; "row" below means the last axis.

========== ============================== ==========================================================
op         inputs; param                  value
========== ============================== ==========================================================
const      none; the array                the array
input      none; a name                   supplied by the caller, such as a variable of a trace
random     the parameters; a ``Law``      elements independent given the broadcast parameters
map        operands; a key of ``MAPS``    an element-wise function, with NumPy's broadcasting
lookup     codes; a 1-D table             ``table[codes]``
bucket     x; ``(edges, side)``           ``np.searchsorted(edges, x, side)``
gather     x; an index array              ``x.ravel()[index]``: any fixed slice, reshape or repeat
concat     parts; their start offsets     the flattened parts, end to end
reduce     x; a key of ``REDUCTIONS``     one value for each row
cumsum     x                              running sums along each row
sort       x                              each row in order
argsort    x                              the stable order of each row
take       x, index                       ``x[index]`` along the first axis of x, for a random index
bincount   codes, weights; none           for each code below the node's length, its total weight
blackbox   arguments; a ``Call``          no value of its own: read it through ``part``
part       a black box; a position        one of the arrays that the black box returns
========== ============================== ==========================================================

Codes and indices outside their range are clipped by ``lookup`` and ``take``, and ignored by
``bincount``: that happens only in branches that the program does not take.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class Node:
    """One step of a draw. Nodes never change, and compare by identity."""

    __slots__ = ("bounds", "dtype", "inputs", "op", "param", "shape", "size")

    def __init__(self, op: str, inputs: tuple[Node, ...], param: Any, shape: Shape, dtype: np.dtype[Any]):
        self.op = op
        self.inputs = inputs
        self.param = param
        self.shape = shape
        self.size: int = math.prod(shape)
        self.dtype = dtype
        self.bounds: tuple[float, float] | None = None  # a cache for graph.analysis.bounds

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stochastic(self) -> bool:
        """Whether the node adds randomness of its own to that of its inputs."""
        return self.op == "random" or (self.op == "blackbox" and self.param.noisy)

    def applies(self, *names: str) -> bool:
        """Whether this is a ``map`` or a ``reduce`` of one of the named functions."""
        return self.op in ("map", "reduce") and self.param in names

    def __repr__(self) -> str:
        detail = self.param if self.op in ("map", "reduce", "input", "random", "part") else ""
        return f"<{self.op} {detail} {self.dtype}{list(self.shape)}>"


class Call(Protocol):
    """Real Python code, run once for each draw."""

    name: str
    noisy: bool
    """True if it may draw noise that the graph cannot see. Each run is then a fresh draw."""
    seconds: float
    """The measured cost of one draw."""

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        """The parts of the result. Every array has the draws along its first axis."""


def ancestors(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The roots and all they depend on, inputs first. Nodes in ``stop`` are listed but not entered."""
    order: dict[Node, None] = {}
    seen: set[Node] = set()
    stack = list(roots)[::-1]
    while stack:  # a node stays on the stack, under its inputs, until they are listed
        node = stack[-1]
        if node not in seen:
            seen.add(node)
            if node.inputs and node not in stop:
                stack += node.inputs[::-1]
                continue
        order[stack.pop()] = None
    return list(order)
