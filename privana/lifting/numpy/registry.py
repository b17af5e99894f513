"""The table of rules, and the conversion of their arguments to arrays.

A rule has the signature of the function that it stands for, less the options that it does not support.
A call that does not fit, or for which the rule raises, becomes a black box.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.proxies.arrays import Numeric, numeric, shadowed
from privana.lifting.proxies.base import Entry, Traced, is_traced
from privana.lifting.proxies.containers import entries
from privana.lifting.proxies.convert import is_prefix, stacked
from privana.lifting.proxies.labels import Labels, as_labels
from privana.lifting.proxies.promotion import CODES, Types, promoted, varying
from privana.lifting.proxies.selections import Dense, Selection
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.layouts import Labelled
from privana.values.written import BOOL, FLOAT

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}
ALWAYS: set[Any] = set()
"""Functions whose rule also takes real arguments, because it calls back into user code or must be quick."""


def rule(*functions: Any, always: bool = False) -> Callable[[Rule], Rule]:
    def register(meaning: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, meaning))
        ALWAYS.update(functions if always else ())
        return meaning

    return register


def array(value: Any) -> Dense | Selection:
    """What ``np.asarray`` would give."""
    if isinstance(value, np.ndarray):
        value = shadowed(value)
    if isinstance(value, Numeric):
        return Numeric(value.node, types=value.types) if value.native else value
    if isinstance(value, Labels | Selection):
        return value
    if isinstance(value, Traced):
        if not hasattr(type(value), "to_numpy"):
            raise Untraceable(f"{value} is used as an array")
        return array(value.to_numpy())
    if not is_traced(value):
        labels = as_labels(value)
        return labels if isinstance(labels, Labels) else Numeric(numeric(value).node)
    if not isinstance(value, list | tuple):
        raise Untraceable(f"a {type(value).__name__} is used as an array")
    found = list(entries(value))
    tracer().step(len(found) // 8)
    items = [array(item) for item, _ in found]
    if any(isinstance(item, Selection) for item in items) or len({type(item) for item in items}) > 1:
        raise Untraceable("the rows of an array have random lengths, or mix numbers with labels")
    layout, (node, *_) = stacked(
        [Numeric(x.node) if isinstance(x, Numeric) and x.types else x for x in items]
    )
    layout = getattr(layout, "inner", layout)
    values = Labels(Numeric(node), layout.labels) if isinstance(layout, Labelled) else Numeric(node)
    if isinstance(values, Numeric):
        values.types = types_of_list([(item, there) for item, (_, there) in zip(items, found)], node, FLOAT)
    if all(there is None for _, there in found):
        return values
    return Selection(values, build.stack([there or build.TRUE for _, there in found]), is_prefix(value))


def types_of_list(found: Sequence[Entry], node: Node, empty: int) -> Types | None:
    """The widest type among the numbers that are there, or that of ``empty`` if none is."""
    codes = [numeric(item).code for item, _ in found]
    flags = [there or build.TRUE for _, there in found]
    alike = len(set(codes)) == 1
    if build.TRUE in flags and alike or all(flag is build.TRUE for flag in flags):
        return promoted(codes, node.dtype)
    if alike and codes[0] is CODES[empty]:
        return varying(codes[0], node.dtype)
    mask = build.stack(flags)
    code = codes[0] if alike else build.reduce("max", build.where(mask, build.stack(codes), BOOL))
    if build.TRUE not in flags:
        code = build.where(build.reduce("any", mask), code, empty)
    return varying(code, node.dtype, alike and codes[0].op == "const")


def few_pairs(a: Any, b: Any) -> None:
    """Refuse to compare every element of one large array with every element of another."""
    if min(a.size, b.size) > 100 and a.size * b.size > 100_000:
        raise Untraceable("it matches two large arrays against each other")


def dense(value: Any) -> Dense:
    result = array(value)
    if isinstance(result, Selection):
        raise Untraceable("it needs an array of fixed length")
    return result


def masked(value: Any) -> tuple[Node, Node | None]:
    """The numbers of an array, and the mask of those present if its length is random."""
    result = array(value)
    if not isinstance(result, Selection):
        return numeric(result).node, None
    node = numeric(result.values).node
    return node, build.broadcast(build.reshape(result.mask, (-1,) + (1,) * (node.ndim - 1)), node.shape)


def to_rows(node: Node, axis: Any) -> Node:
    """Move the given axes, or all of them, to the end as one."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(node.ndim) if axis is None else axis, node.ndim)
    if axes == (node.ndim - 1,):
        return node
    kept = [size for i, size in enumerate(node.shape) if i not in axes]
    return build.rearrange(
        node, lambda index: np.moveaxis(index, axes, range(-len(axes), 0)).reshape(*kept, -1)
    )


def from_rows(node: Node, axis: int | None) -> Node:
    """Move the last axis back to its place."""
    return node if axis is None else build.rearrange(node, lambda index: np.moveaxis(index, -1, axis))


def types_of(x: Any) -> Types | None:
    """The types of an array's elements, if they are random."""
    values = x.values if isinstance(x, Selection) else x
    return values.part_types if isinstance(values, Numeric) else None


def in_full_precision(node: Node) -> Node:
    """Decline to add up narrow floats: the order of adding shows within the digits that are compared."""
    if node.dtype.kind == "f" and node.dtype.itemsize < 8:
        raise Untraceable(f"it adds up {node.dtype} numbers, whose result depends on the order of adding")
    return node
