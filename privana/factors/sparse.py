"""A factor that lists only its possible rows, so that a function of its variables is just one more column."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from .lineage import Array, Link, Product, Step, Sum

_MOST_CODES = 2**62


@dataclass(eq=False, slots=True)
class SparseFactor:
    """Rows of values with the logarithms of their weights. Rows may repeat until `summed`."""

    columns: dict[Hashable, Array]
    logs: Array
    orders: Array | None = None
    """The number of densities in each weight, if any has one. A lower order outweighs any higher."""
    lost: float = -math.inf
    """The logarithm of a bound on the weight of the rows that were left out as negligible."""
    step: Step | None = None
    """The rows' lineage, if it is kept."""

    @staticmethod
    def unit(rows: int, traced: bool) -> SparseFactor:
        """Rows of weight one, with no columns yet."""
        return SparseFactor({}, np.zeros(rows), step=Step(rows) if traced else None)

    def __len__(self) -> int:
        return len(self.logs)

    @property
    def log_mass(self) -> float:
        return log_total(self.logs)

    def taken(self, rows: Array) -> SparseFactor:
        """The rows at these positions, which may repeat."""
        return SparseFactor(
            {name: column[rows] for name, column in self.columns.items()},
            self.logs[rows],
            None if self.orders is None else self.orders[rows],
            self.lost,
            self.step and Product(Link(self.step, rows)),
        )

    def where(self, keep: Array) -> SparseFactor:
        return self if keep.all() else self.taken(keep.nonzero()[0])

    def times(
        self,
        other: SparseFactor,
        pairs: tuple[Array, Array],
        combine: Callable[[Hashable, Array, Array], Array],
        lost: float,
    ) -> SparseFactor:
        """The product on these pairs of rows. ``combine`` merges a column that both factors have."""
        left, right = pairs
        columns = {name: column[left] for name, column in self.columns.items()}
        for name, column in other.columns.items():
            columns[name] = combine(name, columns[name], column[right]) if name in columns else column[right]
        orders = None if self.orders is None else self.orders[left]
        if other.orders is not None:
            orders = other.orders[right] + (0 if orders is None else orders)
        links = [Link(step, rows) for step, rows in ((self.step, left), (other.step, right)) if step]
        step = Product(*links) if links else None
        return SparseFactor(columns, self.logs[left] + other.logs[right], orders, lost, step)

    def summed(self, keys: Sequence[Array] | None = None) -> SparseFactor:
        """One row for each distinct row of ``keys``, which are the columns unless given."""
        groups, members = group(list(self.columns.values()) if keys is None else keys, len(self))
        count = len(members)
        if count == len(self):
            return self
        logs, orders = self.logs, None
        if self.orders is not None:
            orders = self.orders[members]
            np.minimum.at(orders, groups, self.orders)
            logs = np.where(self.orders == orders[groups], logs, -np.inf)
        tops = logs[members]
        np.maximum.at(tops, groups, logs)
        weights = np.exp(logs - tops[groups])
        totals = np.bincount(groups, weights, count)
        step = self.step and Sum(count, self.step, groups, weights / totals[groups])
        columns = {name: column[members] for name, column in self.columns.items()}
        return SparseFactor(columns, tops + np.log(totals), orders, self.lost, step)

    def trimmed(self, depth: float) -> SparseFactor:
        """Without the rows lighter than ``exp(-depth)`` of the heaviest. Their weight goes to `lost`."""
        keep = self.logs >= self.logs.max() - depth
        if keep.all() or (self.orders is not None and self.orders.min() < self.orders.max()):
            return self
        kept = self.where(keep)
        kept.lost = log_add(self.lost, log_total(self.logs[~keep]))
        return kept


def log_total(logs: Array) -> float:
    top = float(logs.max()) if len(logs) else -math.inf
    return top if top == -math.inf else top + math.log(np.exp(logs - top).sum())


def log_add(a: float, b: float) -> float:
    return a if b == -math.inf else float(np.logaddexp(a, b))


def lost_in_product(a: SparseFactor, b: SparseFactor) -> float:
    """The weight missing from the product of two independent factors."""
    if a.lost == b.lost == -math.inf:
        return -math.inf
    return log_add(a.lost + log_add(b.log_mass, b.lost), b.lost + a.log_mass)


def _numbered(codes: Array, span: int) -> tuple[Array, int]:
    """Codes in ``range(span)``, renumbered in order with no gaps."""
    if span > 4 * len(codes) + 256:
        distinct, codes = np.unique(codes, return_inverse=True)
        return codes, len(distinct)
    used = np.zeros(span, np.intp)
    used[codes] = 1
    numbers = used.cumsum()
    return numbers[codes] - 1, int(numbers[-1])


def _coded(column: Array) -> tuple[Array, int]:
    if column.dtype.kind == "b":
        return column.astype(np.intp), 2
    if column.dtype.kind == "i":
        low = int(column.min())
        span = int(column.max()) - low + 1
        if span < 2**31:
            return column.astype(np.intp, copy=False) - low, span
    distinct, codes = np.unique(column, return_inverse=True)
    if column.dtype.kind == "f" and not distinct.all():
        minus = (column == 0) & np.signbit(column)  # a black box can tell the two zeros apart
        return 2 * codes + ~minus, 2 * len(distinct)
    return codes, len(distinct)


def group(columns: Sequence[Array], rows: int) -> tuple[Array, Array]:
    """The number of each row among the distinct rows in sorted order, and one member of each of those."""
    if rows <= 1 or not columns:
        return np.zeros(rows, np.intp), np.zeros(min(rows, 1), np.intp)
    codes, span = _coded(columns[0])
    for column in columns[1:]:
        digits, base = _coded(column)
        if span * base > _MOST_CODES:
            codes, span = _numbered(codes, span)
        codes, span = codes * base + digits, span * base
    codes, count = _numbered(codes, span)
    members = np.empty(count, np.intp)
    members[codes] = np.arange(rows)
    return codes, members


def runs(counts: Array) -> tuple[Array, Array]:
    """For runs of these lengths end to end, the run of each entry and its place in the run."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def all_pairs(left: int, right: int) -> tuple[Array, Array]:
    return np.divmod(np.arange(left * right), right)


def equal_pairs(left: Array, right: Array, allow: Callable[[int], None]) -> tuple[Array, Array]:
    """The pairs of positions that hold the same small whole number. ``allow`` is first told how many."""
    counts = np.bincount(right, minlength=int(left.max(initial=0)) + 1)
    allow(int(counts[left].sum()))
    owners, places = runs(counts[left])
    return owners, np.argsort(right, kind="stable")[(counts.cumsum() - counts)[left][owners] + places]
