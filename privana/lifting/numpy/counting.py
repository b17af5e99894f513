"""Histograms and other counts by category."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import finite_values, is_finite, positions_among
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Array, Node
from privana.lifting.numpy.indexing import set_item
from privana.lifting.numpy.ordering import in_label_order
from privana.lifting.numpy.reductions import filled
from privana.lifting.numpy.registry import array, dense, in_full_precision, masked, rule
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.cases import checked_index
from privana.lifting.proxies.labels import Labels
from privana.lifting.proxies.selections import Dense, Selection, equivalent
from privana.lifting.proxies.tracer import Untraceable, tracer

MAX_CATEGORIES = 100_000


def tally(codes: Node, length: int, mask: Node | None, weights: Any = None) -> Node:
    """The count, or total weight, of each code, over the elements in the mask."""
    if weights is not None:
        weights, own = masked(weights)
        if (mask is None) != (own is None) or (mask and own and not equivalent(mask, own)):
            raise Untraceable("the weights have a random length of their own")
    return build.bincount(filled(codes, mask, -1), length, weights)


def categories(x: Dense) -> tuple[Dense, Node]:
    """Every value that the elements can take, in rising order, and the position of each among them."""
    if isinstance(ordered := in_label_order(x), Labels):
        return Labels(
            Numeric(build.const(np.arange(len(ordered.labels)))), ordered.labels
        ), ordered.codes.node
    if x.types and not x.types.evident or negative_zeros([x.node])[0]:
        raise Untraceable("it counts numbers that are equal but may be written differently, as 0 and 0.0 are")
    values = finite_values(x.node, MAX_CATEGORIES)
    if values is None:
        raise Untraceable(
            f"it counts the distinct values of something that may have more than {MAX_CATEGORIES:,}"
        )
    return Numeric(
        build.const(values + 0 if x.dtype.kind == "f" else values), types=x.types
    ), positions_among(values, x.node)


def _row_categories(x: Dense) -> tuple[Dense, Node]:
    """The same for the rows of a table of numbers."""
    if x.ndim == 1:
        return categories(x)
    levels, codes = zip(*(categories(numeric(column)) for column in x.T))
    if x.ndim > 2 or math.prod(level.size for level in levels) > MAX_CATEGORIES:
        raise Untraceable(f"it counts distinct rows, and there may be more than {MAX_CATEGORIES:,}")
    code: Any = 0
    for level, own in zip(levels, codes):
        code = code * level.size + Numeric(own)
    return Numeric(
        build.const(list(itertools.product(*(level.node.param for level in levels))), x.dtype)
    ), code.node


@rule(np.unique)
def _unique(ar: Any, return_counts: bool = False, axis: int | None = None) -> Any:
    if axis not in (None, 0):
        raise Untraceable("it finds distinct columns")
    x = array(ar).ravel() if axis is None else array(ar)
    values, codes = _row_categories(x.values if isinstance(x, Selection) else x)
    counts = tally(codes, len(values), x.mask if isinstance(x, Selection) else None)
    seen = build.truth(counts)
    return (
        (Selection(values, seen), Selection(Numeric(counts), seen))
        if return_counts
        else Selection(values, seen)
    )


@rule(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    node, mask = masked(x)
    low, high = bounds(node)
    if node.dtype.kind == "f" or high > MAX_CATEGORIES:
        raise Untraceable("bincount is given values with no known upper limit")
    codes = build.cast(node, build.INT)
    if low < 0:
        tracer().fault(build.apply("less", filled(codes, mask, 0), 0))
    length = max(int(high) + 1, minlength)
    counts = tally(codes, length, mask, weights)
    counts = counts if weights is None else build.cast(counts, float)
    if length == minlength:
        return Numeric(counts)
    last = build.apply("maximum", build.reduce("max", filled(codes, mask, -1)), minlength - 1)
    return Selection(Numeric(counts), build.apply("less_equal", np.arange(length), last), prefix=True)


def _bins(node: Node, bins: Any, limits: Any) -> tuple[Array, Node]:
    """The edges of a histogram, and the bin of each element: -1 or beyond the last if it has none."""
    if is_traced((bins, limits)) or (np.ndim(bins) == 0 and (limits is None or isinstance(bins, str))):
        raise Untraceable("the edges of a histogram depend on the data")
    edges = np.histogram_bin_edges([], bins, limits)
    closed = np.append(
        edges[:-1].astype(float), np.nextafter(float(edges[-1]), np.inf)
    )  # the last bin holds its end
    return edges, build.apply("subtract", build.bucket(node, closed, "right"), 1)


@rule(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    node, mask = masked(a)
    edges, codes = _bins(node, bins, range)
    counts = Numeric(tally(codes, len(edges) - 1, mask, weights))
    if weights is not None:
        own = masked(weights)[0]
        if own.dtype not in (build.INT, build.FLOAT) or not is_finite(own):
            raise Untraceable("a histogram has weights that are narrow, or may not be finite")
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


@rule(np.nonzero)
def _nonzero(a: Any) -> Any:
    x = numeric(dense(a))
    mask = build.truth(build.reshape(x.node, (x.size,)))
    return tuple(Selection(Numeric(build.const(axis.ravel())), mask) for axis in np.indices(x.shape))


rule(np.flatnonzero)(lambda a: _nonzero(dense(a).ravel())[0])


@rule(np.add.at, always=True)
def _add_at(a: Any, indices: Any, b: Any) -> None:
    flat: Any = 0
    for index, size in zip(indices if isinstance(indices, tuple) else (indices,), a.shape, strict=True):
        flat = flat * size + Numeric(checked_index(index, size))
    if a.dtype.kind != "f" and numeric(b).dtype.kind == "f" or a.dtype == bool:
        raise Untraceable("add.at rounds at each step")
    sums = Numeric(build.bincount(flat.node, a.size, in_full_precision(numeric(b).node))).reshape(a.shape)
    set_item(a, ..., sums + a)
