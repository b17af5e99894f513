"""pandas' statistics, of a whole column or of each group. They skip missing values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from privana.graph import build
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.support import fused, is_finite
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Node
from privana.lifting.numpy import ordering, reductions
from privana.lifting.numpy.registry import in_full_precision
from privana.lifting.pandas.axes import Axis
from privana.lifting.pandas.columns import Column
from privana.lifting.pandas.dtypes import floats_if
from privana.lifting.pandas.groups import Groups
from privana.lifting.pandas.masks import meet
from privana.lifting.pandas.tables import real_only
from privana.lifting.proxies.promotion import code_of, varying
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.lifting.proxies.widths import is_narrow


@dataclass(frozen=True)
class Whole:
    """One group of all the slots of an axis, which is the last axis of the values."""

    rows: Axis
    lead: tuple[int, ...] = ()
    """The other axes of the values."""

    def _mask(self, valid: Node | None) -> Node | None:
        mask = meet(self.rows.mask, valid)
        return mask and build.broadcast(mask, (*self.lead, self.rows.size))

    def tally(self, valid: Node | None) -> Node:
        mask = self._mask(valid)
        return build.const(np.full(self.lead, self.rows.size)) if mask is None else build.reduce("sum", mask)

    def occupied(self, valid: Node | None) -> Node | None:
        return meet(self.rows.occupied() if valid is None else build.truth(self.tally(valid)))

    def total(self, node: Node, valid: Node | None) -> Node:
        return build.reduce("sum", fused(reductions.filled(node, self._mask(valid), 0)))

    def spread(self, values: Node) -> Node:
        return build.reshape(values, (*values.shape, 1))

    def extreme(self, name: str, node: Node, valid: Node | None) -> Node:
        beyond = reductions.extreme(node.dtype, high=name == "min")
        return build.reduce(name, fused(reductions.filled(node, self._mask(valid), beyond)))

    def quantile(self, node: Node, valid: Node | None, q: float, median: bool = False) -> Node:
        if not median and not is_finite(node):  # NumPy's interpolation makes NaN of an infinity
            tracer().fault(build.apply("isinf", node), raises=False)
        return ordering.quantile(node, self._mask(valid), q)

    def distinct(self, column: Column, dropna: bool) -> Node:
        if self.lead:
            raise Untraceable("the distinct values of each row are not traced")
        return build.reduce("sum", Groups(self.rows, [column], dropna=dropna, labelled=False).axis.flags)


Over: TypeAlias = Whole | Groups


def _sum(over: Over, node: Node, valid: Node | None) -> Node:
    return over.tally(meet(valid, node)) if node.dtype == bool else over.total(node, valid)


def _mean(over: Over, node: Node, valid: Node | None) -> Node:
    node = build.cast(node, build.INT) if node.dtype.kind in "iu" else node
    return build.apply("divide", _sum(over, node, valid), over.tally(valid))


def _var(over: Over, node: Node, valid: Node | None, ddof: int = 1) -> Node:
    if isinstance(over, Groups) and node.dtype.kind == "f" and not has_density(node):
        # pandas updates a running mean, so equal values have no spread. A plain mean may miss them.
        node = build.apply("subtract", node, over.spread(over.extreme("min", node, valid)))
    squares = build.apply("square", build.apply("subtract", node, over.spread(_mean(over, node, valid))))
    freedom = build.apply("subtract", over.tally(valid), ddof)
    variance = build.apply("divide", over.total(squares, valid), freedom)
    return build.where(build.apply("greater", freedom, 0), variance, np.nan)


def _std(over: Over, node: Node, valid: Node | None, ddof: int = 1) -> Node:
    return build.apply("sqrt", _var(over, node, valid, ddof))


def _nunique(over: Over, column: Column, dropna: bool = True) -> Node:
    return over.distinct(column, dropna)


def _or_nan(over: Over, found: Node, valid: Node | None) -> Node:
    there = over.occupied(valid)
    return found if there is None else build.where(there, found, np.nan)


def _quantile(over: Over, node: Node, valid: Node | None, q: float = 0.5, median: bool = False) -> Node:
    if not 0 <= q <= 1:
        raise Untraceable("a quantile is outside 0 to 1")
    return _or_nan(over, over.quantile(node, valid, q, median), valid)


def _any(over: Over, node: Node, valid: Node | None) -> Node:
    return build.truth(over.tally(meet(valid, fused(build.truth(node)))))


_OF_NUMBERS: dict[str, Callable[..., Node]] = {
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": _std,
    "min": lambda over, node, valid: _or_nan(over, over.extreme("min", node, valid), valid),
    "max": lambda over, node, valid: _or_nan(over, over.extreme("max", node, valid), valid),
    "median": lambda over, node, valid: _quantile(over, node, valid, median=True),
    "quantile": _quantile,
    "any": _any,
    "all": lambda over, node, valid: build.negate(_any(over, build.negate(node), valid)),
}
_OF_ANYTHING: dict[str, Callable[..., Node]] = {
    "size": lambda over, column: over.tally(None),
    "count": lambda over, column: over.tally(column.present()),
    "nunique": _nunique,
}
NAMES = (*_OF_NUMBERS, *_OF_ANYTHING)


def statistic(name: Any, over: Over, column: Column, *args: Any, **options: Any) -> Column:
    real_only(*args, *options.values())
    if name not in NAMES:
        raise Untraceable(f"the statistic {name!r} is not traced")
    if name in _OF_ANYTHING:
        return Column(_OF_ANYTHING[name](over, column, *args, **options))
    node, valid = column.numbers(), column.present()
    one_number = isinstance(over, Whole) and not over.lead
    if column.labels is not None and name not in ("sum", "any", "all") and not one_number:
        raise Untraceable(f"the {name} of a nullable column may be NA")
    if name not in ("min", "max", "any", "all"):
        in_full_precision(node)
    if name == "quantile" and node.dtype.itemsize < 8:
        raise Untraceable("quantiles of flags and narrow integers are not traced")
    if name in ("sum", "mean") and isinstance(over, Groups) and negative_zeros([node])[0]:
        raise Untraceable("whether a group of -0.0 adds up to -0.0 depends on the version of pandas")
    found = _OF_NUMBERS[name](over, node, valid, *args, **options)
    if node.dtype.kind == found.dtype.kind == "f":
        found = build.cast(found, node.dtype)
    if name not in ("sum", "min", "max") or found.dtype.kind != "f":
        return Column(found)
    code, there = column.types.code if column.types else code_of(node.dtype, None), over.occupied(valid)
    if name == "sum" or there is None:
        return Column(found, types=varying(code, found.dtype))
    if is_narrow(node.dtype) and node.dtype.kind != "f":
        raise Untraceable("the extremes of narrow integers may be missing")
    shown = over.axis.mask if isinstance(over, Groups) else None
    return Column(found, types=floats_if(build.negate(there), shown, code, build.const(np.nan)))


def summary(over: Over, column: Column) -> dict[str, Column]:
    """What ``describe`` lists for a column of numbers."""
    if column.labels is not None or column.dtype == bool:
        raise Untraceable("describe is traced for plain numbers")
    found = {name: statistic(name, over, column) for name in ("count", "mean", "std", "min")}
    found |= {f"{q:.0%}": statistic("quantile", over, column, q) for q in (0.25, 0.5, 0.75)}
    found["max"] = statistic("max", over, column)
    return {name: Column(build.cast(own.node, float)) for name, own in found.items()}
