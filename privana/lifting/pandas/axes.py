"""The rows, or the columns, of a random table: which slots are there, in what order, under what labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array, Node
from privana.lifting.pandas.columns import Column, index_column, moved
from privana.lifting.pandas.masks import alike, meet
from privana.lifting.proxies.arrays import plain
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.canonical import first_slots, order_by

MODERN = int(pd.__version__.partition(".")[0]) >= 3
"""From pandas 3, no two tables share memory, and counts are sorted stably."""


@dataclass(frozen=True, eq=False)
class Axis:
    index: Any
    """The real ``pd.Index`` of all slots."""
    mask: Node | None = None
    order: tuple[Node, ...] = ()
    """Keys that sort the slots, the first deciding. Ties keep the order of the slots."""
    open_order: bool = False
    """Whether pandas may give another order. Whatever depends on it is then not traced."""
    numbering: Axis | None = None
    """Set if the labels are not those of ``index``, but the positions that the slots had on that axis."""
    tidy: bool = False
    """Whether the slots are groups in their order, and no level of the index has an unused value."""
    firsts: tuple[Node | None, ...] = ()
    """For each level of a tidy index that is in order of appearance, the first row of each slot."""

    @staticmethod
    def counting(size: int, mask: Node | None = None) -> Axis:
        return Axis(pd.RangeIndex(size), mask).renumbered()

    @property
    def size(self) -> int:
        return len(self.index)

    @property
    def in_slot_order(self) -> bool:
        return not self.order and not self.open_order

    @property
    def fixed(self) -> bool:
        """Whether the real index is ``index`` in every draw."""
        return self.mask is None and self.in_slot_order and self.numbering is None

    @property
    def flags(self) -> Node:
        return self.mask or build.const(np.ones(self.size, bool))

    @property
    def labels(self) -> Any:
        """``index``, where it holds the labels."""
        if self.numbering is not None:
            raise Untraceable("it reads row numbers that were given after a random filter or sort")
        return self.index

    def length(self) -> Any:
        count = build.reduce("sum", self.flags)
        if self.order and not self.open_order:
            tracer().orders[count] = self.permutation
        return plain(count, native=True)

    def has(self, slot: int) -> Node | None:
        return meet(self.mask and build.gather(self.mask, slot))

    @property
    def group_codes(self) -> Node | None:
        """The slot of each row of another table, if the slots that are there are just those with a row."""
        counts = self.mask.inputs[0] if self.mask and self.mask.inputs else None
        if not counts or counts.op != "bincount" or not alike(counts.inputs[1], build.const(1)):
            return None
        return counts.inputs[0] if alike(self.mask, build.truth(counts)) else None

    def occupied(self) -> Node:
        """Whether any slot is there. Some group always is, if every row has one."""
        if (codes := self.group_codes) and 0 <= bounds(codes)[0] <= bounds(codes)[1] < self.size:
            return build.TRUE
        return build.reduce("any", self.flags)

    def same_slots(self, other: Axis) -> bool:
        """Whether each slot has one label on both axes."""
        if self.numbering is None or other.numbering is None:
            return self.numbering is other.numbering and bool(self.index.equals(other.index))
        known = not self.numbering.open_order and self.numbering.same_places(other.numbering)
        return known or self.numbering is other.numbering

    def same_places(self, other: Axis) -> bool:
        """Whether the same slots are there, in the same order."""
        return (
            (self.size, len(self.order)) == (other.size, len(other.order))
            and self.open_order == other.open_order
            and all(map(alike, (self.mask, *self.order), (other.mask, *other.order)))
        )

    def same(self, other: Axis) -> bool:
        return self is other or (self.same_slots(other) and self.same_places(other))

    def where(self, test: Node | None) -> Axis:
        return replace(self, mask=meet(self.mask, test), tidy=False)

    def take(self, slots: Array) -> Axis:
        """Some of the slots. On an axis with an order of its own, they must keep theirs."""
        keys = tuple(build.gather(key, slots) for key in self.order)
        mask = meet(self.mask and build.gather(self.mask, slots))
        return Axis(self.labels.take(slots), mask, keys, self.open_order)

    def renumbered(self) -> Axis:
        """The same slots, labelled 0, 1, ... in their order."""
        axis = Axis(pd.RangeIndex(self.size), self.mask, self.order, self.open_order)
        return axis if axis.fixed else replace(axis, numbering=axis)

    def numbered_by(self, source: Node) -> Axis:
        """The same slots, with labels that follow from the node in a way that is not traced."""
        return replace(self, numbering=Axis(self.index, order=(source,), open_order=True))

    def sorted_by(self, keys: Sequence[Node]) -> Axis:
        return replace(self, order=(*keys, *self.order), tidy=False)

    def settled(self) -> Axis:
        if self.open_order:
            raise Untraceable("it depends on an order that pandas leaves open: call sort_index first")
        return self

    @cached_property
    def permutation(self) -> Node:
        """The slot at each position. Those that are not there come last."""
        return order_by(self.settled().order or [build.const(np.zeros(self.size))], self.mask)

    @cached_property
    def rank(self) -> Node:
        """The position of each slot that is there."""
        if self.settled().order:
            return build.argsort(self.permutation)
        return build.apply("subtract", build.cumsum(self.flags), 1)

    def arranged(self, columns: Sequence[Column], compact: bool = False) -> tuple[list[Column], Node | None]:
        """The columns in their order, and their mask. With ``compact``, the rows in use come first."""
        axis = self.settled()
        if not axis.order and not (compact and axis.mask):
            return list(columns), axis.mask
        return moved(columns, lambda x: build.take(x, axis.permutation)), axis.mask and first_slots(axis.mask)

    def level(self, name: Any = None) -> Column:
        """The labels as a column: all of them, or those of one level."""
        if self.numbering is not None:
            return Column(self.numbering.rank)
        return index_column(self.index if name is None else self.index.get_level_values(name))
