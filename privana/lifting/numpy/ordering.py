"""Sorting, and the statistics that come from it."""

from __future__ import annotations

import bisect
import functools
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.support import is_finite
from privana.graph.node import Node
from privana.lifting.numpy.reductions import count, extreme, filled, reduction
from privana.lifting.numpy.registry import (
    array,
    dense,
    few_pairs,
    from_rows,
    in_full_precision,
    masked,
    rule,
    to_rows,
)
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.labels import Labels
from privana.lifting.proxies.selections import Dense, Selection, like, node_of
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.canonical import first_slots, order_by
from privana.values.equality import is_missing
from privana.values.unify import recode


def in_label_order(x: Dense) -> Dense:
    """The same array, with codes that sort as its labels do."""
    if not isinstance(x, Labels):
        return x
    labels = sorted(x.labels, key=lambda label: (is_missing(label), label))
    rank = {label: i for i, label in enumerate(labels)}
    return Labels(Numeric(recode(x.codes.node, [rank[label] for label in x.labels])), tuple(labels))


@rule(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Any:
    x = array(a)
    if not isinstance(x, Selection):
        x = in_label_order(x)
        return like(x, from_rows(build.sort(to_rows(node_of(x), axis)), axis))
    if x.ndim > 1:
        raise Untraceable("it sorts a table of random length")
    values = in_label_order(x.values)
    node = node_of(values)
    return Selection(
        like(values, build.take(node, order_by([node], x.mask))), first_slots(x.mask), prefix=True
    )


@rule(np.argsort)
def _argsort(a: Any, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Any:
    node = node_of(in_label_order(dense(a)))
    if not has_density(node) and node.op != "argsort" and not (stable or kind in ("stable", "mergesort")):
        raise Untraceable("NumPy's default argsort leaves the order of ties open; kind='stable' is traced")
    return Numeric(from_rows(build.argsort(to_rows(node, axis)), axis))


def quantile(rows: Node, mask: Node | None, q: float) -> Node:
    """NumPy's default, linear, quantile of each row."""
    if not 0 <= q <= 1:
        raise Untraceable("a quantile is outside 0 to 1")
    rows = build.cast(rows, float) if rows.dtype.kind != "f" else in_full_precision(rows)
    ordered = build.sort(filled(rows, mask, extreme(rows.dtype, high=True)))
    size = count(rows, mask)
    place = build.apply("multiply", build.apply("subtract", size, 1), float(q))
    below = build.apply("floor", place)
    share = build.apply("subtract", place, below)
    starts = build.positions(rows.shape[:-1]) * rows.shape[-1]
    low, high = (
        build.take(
            build.reshape(ordered, (ordered.size,)), build.apply("add", build.cast(end, build.INT), starts)
        )
        for end in (below, build.apply("ceil", place))
    )
    if share.op == "const" and not share.param.any():
        result = low
    elif q == 0.5:
        result = build.apply("divide", build.apply("add", low, high), 2)
    else:
        result = build.apply("add", low, build.apply("multiply", build.apply("subtract", high, low), share))
    if not is_finite(rows):  # it sorts last, but makes every quantile NaN
        result = build.where(build.reduce("any", filled(build.apply("isnan", rows), mask, 0)), np.nan, result)
    return result if mask is None else build.where(build.truth(size), result, np.nan)


def _quantiles(scale: float, skip_nan: bool, a: Any, q: Any, axis: Any = None) -> Any:
    if is_traced(q) or np.ndim(q) > 1:
        raise Untraceable("the level of a quantile is random")
    x = array(a)
    if x.dtype == bool or (
        x.dtype.kind != "f" and (x.dtype != build.INT or (scale == 1 and np.asarray(q).dtype.kind != "f"))
    ):
        raise Untraceable("quantiles of narrow integers may wrap round, and whole levels give integers")
    if not is_finite(node := masked(x)[0]):
        tracer().fault(build.apply("isinf", node), raises=False)  # NumPy's interpolation makes NaN of them
    found = [reduction(quantile, skip_nan)(x, axis, q=level / scale) for level in np.atleast_1d(q)]
    return np.stack(found) if np.ndim(q) else found[0]


for _prefix in ("", "nan"):
    rule(getattr(np, f"{_prefix}quantile"))(functools.partial(_quantiles, 1, bool(_prefix)))
    rule(getattr(np, f"{_prefix}percentile"))(functools.partial(_quantiles, 100, bool(_prefix)))
    rule(getattr(np, f"{_prefix}median"))(reduction(functools.partial(quantile, q=0.5), bool(_prefix)))


@rule(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    x = array(v)
    if isinstance(x, Selection):
        return Selection(_searchsorted(a, x.values, side), x.mask, x.prefix)
    if not is_traced(a):
        return Numeric(build.bucket(numeric(x).node, numeric(a).node.param, side))
    few_pairs(dense(a), x)
    tracer().fault(build.negate(numeric(np.all(dense(a)[:-1] <= dense(a)[1:])).node))
    return np.sum((np.less if side == "left" else np.less_equal)(dense(a), x.reshape(*x.shape, 1)), -1)


@rule(bisect.bisect_left)
def _bisect_left(a: Any, x: Any) -> Any:
    tracer().fault_at_nan(numeric(x).node)
    return Numeric(_searchsorted(a, x, "left").node, native=True)


rule(bisect.bisect_right)(lambda a, x: Numeric(_searchsorted(a, x, "right").node, native=True))


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = np.asarray(bins)
    if (np.diff(edges) < 0).any():
        raise Untraceable("the bins are not in rising order")
    return _searchsorted(edges, x, "left" if right else "right")
