"""Sums, means, extremes and products of arrays. NaN-skipping and random lengths share one mask."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.numpy.registry import (
    array,
    dense,
    from_rows,
    in_full_precision,
    masked,
    rule,
    to_rows,
    types_of,
)
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.promotion import promoted
from privana.lifting.proxies.selections import Selection
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.written import BOOL, INT


def extreme(dtype: np.dtype[Any], high: bool) -> Node:
    """A value that sorts after, or before, all others of the dtype."""
    if dtype.kind in "iu":
        return build.const(np.iinfo(dtype).max if high else np.iinfo(dtype).min, dtype)
    return build.const(high if dtype.kind == "b" else np.inf if high else -np.inf, dtype)


def filled(rows: Node, mask: Node | None, neutral: Node | int) -> Node:
    neutral = neutral if isinstance(neutral, Node) else build.const(neutral, rows.dtype)
    if mask is not None and rows.dtype == bool and not neutral.param:
        return build.both(mask, rows)
    return rows if mask is None else build.where(mask, rows, neutral)


def count(rows: Node, mask: Node | None) -> Any:
    return rows.shape[-1] if mask is None else build.reduce("sum", mask)


def total(rows: Node, mask: Node | None) -> Node:
    return build.reduce("sum", filled(in_full_precision(rows), mask, 0))


def mean(rows: Node, mask: Node | None) -> Node:
    return build.apply("divide", total(rows, mask), count(rows, mask))


def variance(rows: Node, mask: Node | None, ddof: int = 0) -> Node:
    centre = mean(rows, mask)
    squares = build.apply("square", build.apply("subtract", rows, build.reshape(centre, (*centre.shape, 1))))
    freedom = build.apply("maximum", build.apply("subtract", count(rows, mask), ddof), 0)
    return build.apply("divide", total(squares, mask), freedom)


def deviation(rows: Node, mask: Node | None, ddof: int = 0) -> Node:
    return build.apply("sqrt", variance(rows, mask, ddof))


def extremum(name: str, rows: Node, mask: Node | None) -> Node:
    """``min``, ``max``, ``argmin`` or ``argmax``. Of nothing, NumPy raises."""
    if mask is None:
        return build.reduce(name, rows)
    tracer().fault(build.negate(build.reduce("any", mask)))
    if rows.dtype == bool and name.startswith("arg"):
        rows = build.cast(rows, build.INT)
    return build.reduce(name, filled(rows, mask, extreme(rows.dtype, high=name.endswith("min"))))


def reduction(
    function: Callable[..., Node], skip_nan: bool = False, least: int | None = None
) -> Callable[..., Any]:
    """The rule for a NumPy reduction, from its meaning on masked rows.

    With ``least``, the result has the type of the elements, or that type if it is wider.
    """

    def apply(a: Any, *args: Any, axis: Any = None, keepdims: bool = False, **options: Any) -> Any:
        (axis,) = args or (axis,)
        x = array(a)
        if (
            isinstance(x, Selection)
            and x.ndim > 1
            and axis is not None
            and 0 not in np.atleast_1d(axis) % x.ndim
        ):
            return Selection(apply(x.values, axis=axis, keepdims=keepdims, **options), x.mask, x.prefix)
        node, mask = masked(x)
        if (dtype := options.pop("dtype", None)) is not None:
            node = build.cast(node, np.dtype(dtype))
        if skip_nan and node.dtype.kind == "f":
            mask = build.both(mask or build.TRUE, build.negate(build.apply("isnan", node)))
        result = function(to_rows(node, axis), mask and to_rows(mask, axis), **options)
        types = types_of(x) if least is not None and dtype is None else None
        result = result if dtype is None else build.cast(result, np.dtype(dtype))
        return Numeric(
            build.reshape(result, np.empty(node.shape, bool).any(axis, keepdims=True).shape)
            if keepdims
            else result,
            types=types and promoted([types.code], result.dtype, least or 0),
        )

    return apply


def _position(name: str, a: Any, axis: int | None = None) -> Any:
    x = array(a)
    found = reduction(functools.partial(extremum, name))(x.compact() if isinstance(x, Selection) else x, axis)
    if isinstance(x, Selection) and x.ndim > 1 and axis is None:
        raise Untraceable(f"{name} of a table of random length")
    return found


def _nan_extremum(name: str, rows: Node, mask: Node | None) -> Node:
    if mask is None:
        return build.reduce(name, rows)
    found = build.reduce(name, filled(rows, mask, extreme(rows.dtype, high=name == "min")))
    return (
        build.where(build.reduce("any", mask), found, np.nan)
        if rows.dtype.kind == "f"
        else extremum(name, rows, mask)
    )


_MEANINGS: dict[str, Callable[..., Node]] = {
    "sum": total,
    "prod": lambda rows, mask: build.reduce("prod", filled(in_full_precision(rows), mask, 1)),
    "mean": mean,
    "var": variance,
    "std": deviation,
}
for _name, _meaning in _MEANINGS.items():
    _least = INT if _name in ("sum", "prod") else None
    rule(getattr(np, _name))(reduction(_meaning, least=_least))
    rule(getattr(np, f"nan{_name}"))(reduction(_meaning, True, _least))
for _name in ("min", "max"):
    rule(getattr(np, _name), getattr(np, f"a{_name}"))(
        reduction(functools.partial(extremum, _name), least=BOOL)
    )
    rule(getattr(np, f"nan{_name}"))(reduction(functools.partial(_nan_extremum, _name), True, BOOL))
    rule(getattr(np, f"arg{_name}"))(functools.partial(_position, f"arg{_name}"))
rule(np.any)(reduction(lambda rows, mask: build.reduce("any", filled(build.truth(rows), mask, 0))))
rule(np.all)(reduction(lambda rows, mask: build.reduce("all", filled(build.truth(rows), mask, 1))))
rule(np.count_nonzero)(reduction(lambda rows, mask: total(build.truth(rows), mask)))
rule(np.ptp)(lambda a, axis=None: np.max(array(a), axis) - np.min(array(a), axis))
for _ufunc, _whole in (
    (np.add, np.sum),
    (np.maximum, np.max),
    (np.minimum, np.min),
    (np.logical_and, np.all),
    (np.logical_or, np.any),
):
    rule(_ufunc.reduce)(lambda a, axis=0, whole=_whole: whole(array(a), axis))
rule(np.bitwise_xor.reduce)(lambda a: functools.reduce(np.bitwise_xor, dense(a)))


@rule(np.average)
def _average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    x = array(a)
    if weights is None:
        return np.mean(x, axis)
    w = array(weights)
    if w.ndim != x.ndim:
        x, axis = np.moveaxis(x, axis, -1), -1  # type: ignore[arg-type]
    scale = np.sum(w, axis)
    tracer().fault(numeric(scale == 0).node)
    return np.sum(x * (w if "f" in (x.dtype.kind, w.dtype.kind) else w.astype(float)), axis) / scale


@rule(np.cumsum)
def _cumsum(a: Any, axis: int | None = None) -> Any:
    x = array(a)
    node, mask = masked(x)
    sums = Numeric(from_rows(build.cumsum(to_rows(filled(node, mask, 0), axis)), axis))
    sums.types = (types := types_of(x)) and promoted([types.code], sums.dtype, INT)
    if isinstance(x, Selection) and x.ndim > 1:
        raise Untraceable("cumsum of a table of random length")
    return Selection(sums, x.mask, x.prefix) if isinstance(x, Selection) else sums
