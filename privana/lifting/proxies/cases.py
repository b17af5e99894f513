"""Operations on values with few possibilities, done by trying each possibility."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import finite_values, positions_among
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Node
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.convert import stacked, thaw
from privana.lifting.proxies.labels import Labels, from_table
from privana.lifting.proxies.merge import each_option, is_label, merge
from privana.lifting.proxies.tracer import Raises, Untraceable, tracer
from privana.values.equality import is_number
from privana.values.layouts import Value
from privana.values.unify import Unlike
from privana.values.written import TYPES

MAX_TABLE = 100_000
"""Combinations of values for which a function is tabulated."""
MAX_BRANCHES = 1_000
"""Values of a key for which a statement is repeated."""


def possibilities(value: Any, limit: int) -> tuple[list[Any], Node] | None:
    """All that a scalar, or a tuple of scalars, can be, and the position of the one that it is."""
    if not is_traced(value):
        return [value], build.const(0)
    if isinstance(value, Labels) and not value.shape:
        return (list(value.labels), value.codes.node) if len(value.labels) <= limit else None
    if isinstance(value, Numeric) and not value.shape:
        return _numbers(value, limit)
    if type(value) is not tuple:
        return None
    distinct = {id(item): item for item in value}
    parts = [part for item in distinct.values() if (part := possibilities(item, limit))]
    if len(parts) < len(distinct) or math.prod(len(values) for values, _ in parts) > limit:
        return None
    position = build.const(0)
    for options, own in parts:
        if len(options) > 1:
            first = position.op == "const" and position.param == 0
            position = (
                own if first else build.apply("add", build.apply("multiply", position, len(options)), own)
            )
    slots = [list(distinct).index(id(item)) for item in value]
    combinations = itertools.product(*(values for values, _ in parts))
    return [tuple(combination[slot] for slot in slots) for combination in combinations], position


def _numbers(x: Numeric, limit: int) -> tuple[list[Any], Node] | None:
    """Numbers that are equal but written otherwise, such as 0, 0.0 and -0.0, are each a possibility."""
    values = finite_values(x.node, limit)
    if values is None or (values != values).any():
        return None
    position, (minus,) = positions_among(values, x.node), negative_zeros([x.node])
    if values.dtype.kind == "f":
        values = values + 0
    if minus is not None:
        position, values = build.where(minus, len(values), position), np.append(values, -values.dtype.type(0))
    if x.types:
        low, high = x.types.span
        shift = build.apply("multiply", build.apply("subtract", x.types.known(), low), len(values))
        with np.errstate(invalid="ignore"):
            kinds = [values.astype(kind) for kind in TYPES[low : high + 1]]
        return [y for own in kinds for y in (own.tolist() if x.native else own)], build.apply(
            "add", position, shift
        )
    return values.tolist() if x.native else list(values), position


def branches(value: Any) -> list[tuple[Node, Any]]:
    """Each real value that a key can be, with the test that it is."""
    found = possibilities(value, MAX_BRANCHES)
    if found is None:
        raise Untraceable(f"{value} is used as a key, and may have more than {MAX_BRANCHES:,} values")
    values, position = found
    tracer().step(len(values))
    if isinstance(value, Numeric) and len(set(values)) < len(values):
        raise Untraceable("keys that are equal may be written differently, as 0 and 0.0 are")
    if len(values) == 1:
        return [(build.TRUE, values[0])]
    return [(build.apply("equal", position, i), option) for i, option in enumerate(values)]


def select(position: Node, items: Sequence[Any]) -> Any:
    """``items[position]``, for a position within range."""
    if len(items) == 1 or position.op == "const":
        return items[0 if len(items) == 1 else int(position.param)]
    if all(map(is_number, items)) or all(map(is_label, items)):
        return from_table(items, position)
    items = items[: int(min(max(bounds(position)[1], 0), len(items))) + 1]  # the rest are never chosen
    tracer().step(len(items))
    if not any(isinstance(item, list | dict) for item in items):
        try:
            layout, columns = stacked(items)
            picked = thaw(Value(layout, tuple(build.take(column, position) for column in columns)))
        except Unlike:
            pass
        else:
            if isinstance(picked, Numeric) and picked.buffer:
                tracer().lock(picked.buffer, "it changes an array that a random index chose")
            return picked
    result = items[-1]
    for i in reversed(range(len(items) - 1)):
        result = merge(build.apply("equal", position, i), items[i], result)
    return result


def checked_index(index: Any, length: Any) -> Node:
    """An index as a position from 0, noting where it is out of range. The length may be random."""
    node, size = numeric(index).node, numeric(length).node
    if node.dtype.kind == "f":
        raise Untraceable("a float is used as an index")
    node = build.cast(node, build.INT)
    low, high = bounds(node)
    if low < 0:
        node = build.where(build.apply("less", node, 0), build.apply("add", node, size), node)
    if high >= bounds(size)[0] or low < -bounds(size)[0]:
        tracer().fault(build.either(build.apply("less", node, 0), build.apply("greater_equal", node, size)))
    return node


def tabulate(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A pure function of scalars with few values, as a table. ``NotImplemented`` if there are too many."""
    slow = (getattr(function, "__module__", None) or "").startswith(("scipy", "pandas"))
    found = possibilities((*args, *kwargs.values()), MAX_BRANCHES if slow else MAX_TABLE)
    if found is None:
        return NotImplemented
    combinations, position = found
    tracer().step(len(combinations) // 8)
    results, failed = [], np.zeros(len(combinations), bool)
    for i, values in enumerate(combinations):
        try:
            results.append(function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :]))))
        except Exception:
            results.append(None)
            failed[i] = True
    if failed.all():
        raise Raises(f"{getattr(function, '__name__', function)} raises for every value")
    if failed.any():
        tracer().fault(build.lookup(failed, position))
        filler = results[int(failed.argmin())]
        results = [filler if bad else result for result, bad in zip(results, failed)]
    if not any(hasattr(x, "__float__") or isinstance(x, tuple) or type(x).__hash__ is None for x in results):
        return from_table(results, position)  # even objects that are only a step on the way, such as a hash
    return select(position, results)


def by_cases(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A pure function of arguments that include a random label."""
    label = next(arg for arg in args if isinstance(arg, Labels))
    if (result := tabulate(function, args, kwargs)) is not NotImplemented:
        return result
    return each_option(
        branches(label), lambda option: function(*(option if arg is label else arg for arg in args), **kwargs)
    )
