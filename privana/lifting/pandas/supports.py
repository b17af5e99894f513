"""The values that an array can take, and arrays that are a table of one other.

Every column of ``Records`` is looked up from one row number. So is whatever is computed row by row from
them: a filter and several keys fold into one lookup, which lists only the combinations that occur.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.kernels import kernel_of
from privana.graph.node import Array, Node, ancestors
from privana.lifting.proxies.selections import equivalent

MAX_VALUES = 100_000
"""The widest range of whole numbers that is listed."""
_ELEMENTWISE = ("map", "lookup", "bucket")
_MOVES = ("gather", "take", "sort")
_WHOLE = ("rint", "rint_product", "floor", "ceil", "trunc", "floor_divide")
_KEEP_FINITE = "add subtract multiply negative absolute square where cast maximum minimum sum rint floor ceil"


class Tabled(NamedTuple):
    """``values[source - low]``."""

    values: Array
    source: Node
    low: int
    looked_up: bool
    """Whether the array was read from a table already."""

    def at(self, values: Array) -> Node:
        """Other values, read from the same source."""
        if np.array_equal(values, np.full_like(values, values[0]), equal_nan=True):
            return build.const(np.full(self.source.shape, values[0]))
        if values.dtype == self.source.dtype and np.array_equal(values, np.arange(len(values)) + self.low):
            return self.source
        position = build.cast(self.source, build.INT)
        return build.lookup(values, build.apply("subtract", position, self.low) if self.low else position)


def uniform(node: Node) -> Array | None:
    """The one value of a constant whose elements are all alike."""
    if node.op != "const" or not node.size:
        return None
    first: Array = node.param.ravel()[:1]
    return first if np.array_equal(node.param, np.full_like(node.param, first[0]), equal_nan=True) else None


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
    low, high = bounds(node)
    if node.dtype.kind == "f" or not high - low < MAX_VALUES or max(-low, high) > 2**53:
        return None
    return Tabled(np.arange(int(low), int(high) + 1).astype(node.dtype), node, int(low), False)


def fused(node: Node) -> Node:
    """The same array, with the steps after a lookup folded into its table."""
    found = tabled(node) if node.op in _ELEMENTWISE and node.size else None
    return found.at(found.values) if found and found.looked_up else node


def possible(node: Node, depth: int = 8) -> Array | None:
    """A sorted superset of the values, with NaN last, if there is a small one."""
    if node.op == "const":
        return np.unique(node.param)
    found = tabled(node)
    listed = _from_inputs(node, depth - 1) if depth and (found is None or found.source is node) else None
    if listed is not None:
        return np.unique(listed.astype(node.dtype))
    return None if found is None else np.unique(found.values)


def _from_inputs(node: Node, depth: int) -> Array | None:
    if node.op in _MOVES:
        return possible(node.inputs[0], depth)
    if (node.op == "concat" and len(node.inputs) <= 16) or node.applies("where"):
        parts = [possible(x, depth) for x in node.inputs[node.op == "map" :]]
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]
    if node.op not in _ELEMENTWISE:
        return None
    fixed = [uniform(x) for x in node.inputs]
    varying = [x for x, value in zip(node.inputs, fixed) if value is None]
    if len(varying) == 1 and (values := possible(varying[0], depth)) is not None:
        with np.errstate(all="ignore"):
            return kernel_of(node)(*(values if value is None else value for value in fixed))
    low, high = bounds(node)
    if node.applies(*_WHOLE) and node.dtype.kind == "f" and high - low < MAX_VALUES:
        return np.append(np.arange(low, high + 1), [] if is_finite(node) else [np.nan])
    return None


class _NoFloat:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and (node.dtype.kind != "f" or node.op == "random")


def is_finite(node: Node) -> bool:
    """Whether no element is ever NaN or infinite. Without a test for those, a mean stays linear."""
    for step in ancestors([node], stop=_NoFloat()):
        if step in _NoFloat() or step.op in (*_MOVES, "concat", "bincount", "cumsum"):
            continue
        if step.op in ("const", "lookup"):
            safe = bool(np.isfinite(step.param).all())
        elif step.applies("divide", "floor_divide"):
            low, high = bounds(step.inputs[1])
            safe = low > 0 or high < 0
        else:
            safe = step.applies(*_KEEP_FINITE.split())
        if not safe:
            return False
    return True


def meet(*masks: Node | None) -> Node | None:
    """Where all the masks hold. ``None`` is everywhere."""
    found = None
    for mask in masks:
        if mask is None or (mask.op == "const" and mask.param.all()):
            continue
        if found is None or _contains(mask, found):
            found = mask
        elif not _contains(found, mask):
            found = fused(build.both(found, mask))
    return found


def _contains(conjunction: Node, test: Node) -> bool:
    return equivalent(conjunction, test) or (
        conjunction.applies("logical_and") and any(_contains(part, test) for part in conjunction.inputs)
    )


def alike(a: Node | None, b: Node | None) -> bool:
    return a is b or (a is not None and b is not None and equivalent(a, b))


def implies(a: Node | None, b: Node | None) -> bool:
    """Whether one mask plainly lies within another."""
    return alike(meet(a, b), meet(a))
