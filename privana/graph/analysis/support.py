"""The values that a node can take, and whether NaN or an infinity is among them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.kernels import kernel_of
from privana.graph.node import Array, Node, ancestors
from privana.graph.operations import ROUNDINGS

MAX_VALUES = 100_000
"""The widest range of whole numbers that is listed, unless the caller says otherwise."""
_ELEMENTWISE = ("map", "lookup", "bucket")
_MOVES = ("gather", "take", "sort")
_KEEP_FINITE = """add subtract multiply negative positive absolute square where cast maximum minimum copysign
sum prod max min rint rint_product floor ceil trunc sign exp exp2 tanh expit ndtr""".split()


class Tabled(NamedTuple):
    """``values[source - low]``."""

    values: Array
    source: Node
    low: int
    looked_up: bool
    """Whether the array was read from a table already."""

    def at(self, values: Array) -> Node:
        """Other values, read from the same source."""
        if _all_alike(values):
            return build.const(np.full(self.source.shape, values[0]))
        if values.dtype == self.source.dtype and np.array_equal(values, np.arange(len(values)) + self.low):
            return self.source
        position = build.cast(self.source, build.INT)
        return build.lookup(values, build.apply("subtract", position, self.low) if self.low else position)


def _all_alike(values: Array) -> bool:
    """Bit for bit, so that NaN is like NaN and the two zeros differ."""
    return bool(values.tobytes() == values.flat[0].tobytes() * values.size)


def uniform(node: Node) -> Array | None:
    """The one value of a constant whose elements are all alike."""
    return node.param.ravel()[:1] if node.op == "const" and node.size and _all_alike(node.param) else None


def _whole_range(node: Node, limit: int) -> Array | None:
    low, high = bounds(node)
    if not high - low < limit or max(-low, high) >= 2**53:
        return None
    return np.arange(int(low), int(high) + 1).astype(node.dtype)


def tabled(node: Node, depth: int = 8) -> Tabled | None:
    """The array as an element-wise function of one array of few whole numbers, which may be itself."""
    if node.op in _ELEMENTWISE and depth:
        fixed = [uniform(x) for x in node.inputs]
        varying = [x for x, value in zip(node.inputs, fixed) if value is None]
        parts = [part for x in varying if x.shape == node.shape and (part := tabled(x, depth - 1))]
        if len(parts) == len(varying) and len({(p.source, p.low, len(p.values)) for p in parts}) == 1:
            tables = (part.values for part in parts)
            with np.errstate(all="ignore"):
                values = kernel_of(node)(*(next(tables) if value is None else value for value in fixed))
            looked_up = node.op == "lookup" or any(part.looked_up for part in parts)
            return Tabled(values.astype(node.dtype, copy=False), parts[0].source, parts[0].low, looked_up)
    if node.op == "lookup":
        return Tabled(node.param, node.inputs[0], 0, True)
    whole = _whole_range(node, MAX_VALUES) if node.dtype.kind in "biu" else None
    return None if whole is None else Tabled(whole, node, int(whole[0]), False)


def fused(node: Node) -> Node:
    """The same array, with the steps after a lookup folded into its table."""
    found = tabled(node) if node.op in _ELEMENTWISE and node.size else None
    return found.at(found.values) if found and found.looked_up else node


def finite_values(node: Node, limit: int = MAX_VALUES, depth: int = 8) -> Array | None:
    """A sorted superset of the node's values, with NaN last, if there is one of at most ``limit`` members."""
    listed = _listed(node, max(limit, MAX_VALUES), depth)
    values = None if listed is None else np.unique(listed.astype(node.dtype, copy=False))
    return values if values is not None and len(values) <= limit else None


def _listed(node: Node, limit: int, depth: int) -> Array | None:
    if node.op == "const":
        return np.asarray(node.param)
    if node.dtype == bool and node.op != "lookup":
        return np.array([False, True])
    if (found := tabled(node, min(depth, 4))) and found.source is not node:
        return found.values
    if depth and (listed := _from_inputs(node, limit, depth - 1)) is not None:
        return listed
    if node.dtype.kind in "iu":
        return _whole_range(node, limit)
    if node.applies(*ROUNDINGS) and (whole := _whole_range(node, limit)) is not None:
        return whole if is_finite(node) else np.append(whole, np.nan)
    return None


def _from_inputs(node: Node, limit: int, depth: int) -> Array | None:
    if node.op in _MOVES:
        return _listed(node.inputs[0], limit, depth)
    if (node.op == "concat" and len(node.inputs) <= 16) or node.applies("where"):
        parts = []
        for x in node.inputs[node.op == "map" :]:
            if (part := _listed(x, limit, depth)) is None:
                return None
            parts.append(part.ravel())
        return np.concatenate(parts)
    if node.op in _ELEMENTWISE:
        fixed = [uniform(x) for x in node.inputs]
        varying = [x for x, value in zip(node.inputs, fixed) if value is None]
        if len(varying) == 1 and (values := _listed(varying[0], limit, depth)) is not None:
            values = values.astype(varying[0].dtype).ravel()
            with np.errstate(all="ignore"):
                return kernel_of(node)(*(values if value is None else value for value in fixed))
    return None


def positions_among(values: Array, node: Node) -> Node:
    """Where each element stands among the node's ``finite_values``."""
    if node.dtype.kind != "f" and len(values) == int(values[-1]) - int(values[0]) + 1:
        position = build.cast(node, build.INT)
        return build.apply("subtract", position, int(values[0])) if values[0] else position
    if (found := tabled(node)) and found.source is not node:
        return found.at(np.searchsorted(values[:-1], found.values))
    return build.bucket(node, values[:-1], "left")


class _Settled:
    def __init__(self, known: dict[Node, bool]):
        self._known = known

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and (
            node.dtype.kind != "f" or node.op == "random" or node in self._known
        )


def is_finite(node: Node, known: dict[Node, bool] | None = None) -> bool:
    """True only if no element is ever NaN or infinite, overflow apart. ``known`` caches the answers."""
    known = {} if known is None else known
    settled = _Settled(known)
    for step in ancestors([node], stop=settled):
        if step not in settled:
            known[step] = _keeps_finite(step) and all(known.get(x, True) for x in step.inputs)
    return known.get(node, True)


def _keeps_finite(node: Node) -> bool:
    if node.op in ("const", "lookup"):
        return bool(np.isfinite(node.param).all())
    if node.applies("divide", "floor_divide"):
        low, high = bounds(node.inputs[1])
        return low > 0 or high < 0
    return node.op in (*_MOVES, "concat", "bincount", "cumsum") or node.applies(*_KEEP_FINITE)
