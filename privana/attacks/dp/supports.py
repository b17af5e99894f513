"""The values that each element of a prior can take, whatever their chances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from privana.errors import SpecificationError, TooLarge
from privana.graph import build, families
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array, Node
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.spec.inputs import Input
from privana.spec.populations import Population
from privana.spec.records import Records
from privana.values.equality import is_number
from privana.values.layouts import Frame, Labelled

_LARGEST = 2.0**52
"""Coordinates are floats, which count in ones up to here."""
_DRAWS = 20_000
_APART = 1e200
"""How far a label that is no number lies from all others."""


@dataclass(frozen=True, eq=False)
class Support:
    """A range of real or whole numbers, or else the rows of a table, numbered from ``low`` to ``high``."""

    low: float
    high: float
    whole: bool
    table: tuple[Array, ...] = ()
    """For each leaf of the input, its value in each row."""
    labels: tuple[Sequence[Any], ...] = ((),)
    """For each leaf that holds codes, what they stand for."""
    complete: bool = True
    """False if it is only a part of what the prior allows."""

    @staticmethod
    def of_rows(*table: Array, labels: tuple[Sequence[Any], ...] = ((),), complete: bool = True) -> Support:
        return Support(0, len(table[0]) - 1, True, table, labels, complete)

    @property
    def count(self) -> float:
        return self.high - self.low + 1 if self.whole and self.complete else math.inf

    @cached_property
    def places(self) -> Array:
        """Where each row of the table lies, with a column for each leaf."""
        columns = []
        for leaf, labels in zip(self.table, self.labels):
            at = np.array([x if is_number(x) else _APART * (i + 1) for i, x in enumerate(labels)], float)
            columns.append(at[leaf] if labels else leaf.astype(float))
        return np.stack(columns, 1)

    def within_one(self, at: float, single: bool) -> Array:
        """The other values that a move by 1 reaches: of a range, the two farthest."""
        if not self.table:
            return np.array(sorted({max(at - 1, self.low), min(at + 1, self.high)} - {at}))
        places = np.nan_to_num(self.places, nan=-_APART, posinf=-2 * _APART, neginf=-3 * _APART)
        moves = abs(places - places[int(at)])
        changed = (moves != 0).sum(1)
        return np.flatnonzero((moves <= 1 + 1e-12).all(1) & (changed > 0) & ((changed == 1) | (not single)))

    def draw(self, name: str, count: int) -> Node:
        """Elements that are uniform on it."""
        if self.low == self.high:
            return build.const(np.full(count, self.low), build.INT)
        if self.whole:
            return build.random(families.DISCRETE_UNIFORM, name, (int(self.low), int(self.high)), (count,))
        return build.random(families.UNIFORM, name, (self.low, self.high), (count,))

    def narrowed(self, reach: float) -> Support:
        """The part of an endless range that is searched."""
        if max(-self.low, self.high) <= _LARGEST:
            return self
        low = self.low if math.isfinite(self.low) else min(self.high, 0) - math.ceil(reach)
        high = self.high if math.isfinite(self.high) else max(self.low, 0) + math.ceil(reach)
        if self.whole and (low := max(low, -_LARGEST)) > (high := min(high, _LARGEST)):
            raise TooLarge("The audit needs a domain with whole numbers below 2**52. Subtract an offset.")
        return replace(self, low=low, high=high, complete=False)


def supports_of(name: str, item: Input, seen: set[tuple[Node, int]]) -> list[Support]:
    """One for each element of an input, or for each row of ``Records``. ``seen`` gains the draws read."""
    layout, nodes = item.value.layout, item.value.nodes
    if isinstance(item, Records):
        return [_rows(item)] * item.count
    if len(nodes) != 1:
        raise SpecificationError(f"The audit needs numbers, labels or Records, but {name!r} is none of them.")
    found = _elements(nodes[0], np.arange(nodes[0].size), seen, {})
    if isinstance(layout, Labelled):
        coded = {s: Support.of_rows(_listed(s), labels=(layout.labels,)) for s in set(found)}
        return [coded[support] for support in found]
    return found


def _rows(records: Records) -> Support:
    layout, source = records.value.layout, records.source
    assert isinstance(layout, Frame)
    labels = tuple(column.labels if isinstance(column, Labelled) else () for column in layout.columns)
    if isinstance(source, Population):
        rows = build.const(np.arange(len(source.codes[0])))
        table = [column.leaf(rows, codes).param for column, codes in zip(source.columns, source.codes)]
    else:  # a network has too many rows to list
        drawn = Plan(records.value.nodes[2:]).run(-(-_DRAWS // records.count), np.random.default_rng(0))
        table = [column.ravel() for column in drawn]
    first = np.unique(np.stack(table, 1).astype(float), axis=0, return_index=True)[1]
    every = math.prod(len(column.values) for column in source.columns)
    complete = isinstance(source, Population) or len(first) == every
    first = np.lexsort(table[::-1]) if isinstance(source, Population) else first
    return Support.of_rows(*(leaf[first] for leaf in table), labels=labels, complete=complete)


def _listed(support: Support) -> Array:
    return support.table[0] if support.table else np.arange(int(support.low), int(support.high) + 1)


def _among(values: Any, made: dict[Any, Support]) -> Support:
    values = np.unique(values)
    return made.setdefault((values.dtype, values.tobytes()), Support.of_rows(values))


def _between(low: float, high: float, whole: bool, made: dict[Any, Support]) -> Support:
    if low == high:
        return _among([low], made)
    return made.setdefault((low, high, whole), Support(float(low), float(high), whole))


def _elements(
    node: Node, index: Array, seen: set[tuple[Node, int]], made: dict[Any, Support]
) -> list[Support]:
    if node.op == "const":
        return [_among([value], made) for value in node.param.ravel()[index]]
    if node.op == "gather":
        return _elements(node.inputs[0], node.param.ravel()[index], seen, made)
    if node.op == "concat":
        which, found = node.param.searchsorted(index, "right") - 1, np.empty(len(index), object)
        for i in np.unique(which):
            found[which == i] = _elements(node.inputs[i], index[which == i] - node.param[i], seen, made)
        return list(found)
    if node.applies("cast") and node.dtype.kind != "b":
        return _elements(node.inputs[0], index, seen, made)
    if node.op == "lookup":
        codes = _elements(node.inputs[0], index, seen, made)
        values = {s: _among(node.param.take(_listed(s), mode="clip"), made) for s in set(codes)}
        return [values[support] for support in codes]
    count = len(seen)
    seen.update((node, i) for i in index.tolist())
    if len(seen) < count + len(index):
        raise SpecificationError("One prior stands in two places of the inputs. Give each place its own.")
    whole = node.dtype.kind != "f"
    if node.op != "random":
        raise SpecificationError(
            "The support of a mixture, or of a function of draws, cannot be read. Only the domain matters to "
            "the audit, so give it as a plain prior, such as Uniform or Categorical."
        )
    if not fixed_law(node):
        return [_between(*bounds(node), whole, made)] * len(index)
    family, parameters = node.param.family, [parameter.param for parameter in node.inputs]
    if family is families.CATEGORICAL:
        possible = np.broadcast_to(parameters[0] > 0, (*node.shape, parameters[0].shape[-1]))
        if parameters[0].ndim == 1:
            return [_among(np.flatnonzero(parameters[0]), made)] * len(index)
        return [_among(np.flatnonzero(row), made) for row in possible.reshape(node.size, -1)[index]]
    low, high = family.support(*parameters)
    if family in (families.BERNOULLI, families.BINOMIAL):
        low, high = np.where(parameters[-1] == 1, high, low), np.where(parameters[-1] == 0, low, high)
    if family in (families.POISSON, families.GEOMETRIC):
        high = np.where(parameters[0] == low, low, high)
    ends = (np.broadcast_to(end, node.shape).ravel()[index].tolist() for end in (low, high))
    return [_between(a, b, whole, made) for a, b in zip(*ends)]
