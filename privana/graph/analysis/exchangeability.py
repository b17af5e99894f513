"""Records that are drawn alike, and outputs that do not depend on their order."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from privana.graph import build
from privana.graph.analysis.support import finite_values
from privana.graph.families import CATEGORICAL, UNIFORM
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.patterns import fixed_law, shuffled
from privana.graph.plan import Plan
from privana.graph.rewriting import Masks, origins

MOST_KINDS = 64
"""Of record, for a shuffled or sorted column to be counted."""
LARGEST_CODE = 20_000_000
_SYMMETRIC = ("sum", "prod", "min", "max", "any", "all")


@dataclass(frozen=True)
class Group:
    """Records with one law."""

    slots: Array
    values: Array
    chances: Array


@dataclass(frozen=True)
class Rows:
    node: Node
    """A code for each record."""
    groups: list[Group]
    columns: frozenset[Node]
    """The nodes that apply one function to each record."""
    picks: list[Node]
    """The gathers by which the secret reads its record."""
    sinks: list[Node]
    """The nodes by which the outputs read the columns."""
    symmetric: bool
    """Whether the graph shows that every sink forgets the order."""

    @property
    def slot(self) -> int:
        return int(self.picks[0].param.flat[0])

    def entries(self, columns: Sequence[Node], values: Array) -> list[Array]:
        """Each column's entry for a record with each of these codes."""
        draws = -(-len(values) // self.node.size)
        given = {self.node: np.resize(values, (draws, self.node.size))}
        found = Plan(columns, given=[self.node]).run(draws, np.random.default_rng(0), given)
        return [entries.ravel()[: len(values)] for entries in found]

    def reordered(self, outputs: Sequence[Node]) -> dict[Node, Node]:
        """The column whose entries each output holds in another order, some perhaps blanked."""
        found = {}
        for output in outputs:
            node = output
            while node.shape == self.node.shape and (node.op == "take" or node.applies("where")):
                if (node := node.inputs[node.op != "take"]) in self.columns:
                    found[output] = node
                    break
        return found


def rows_of(secret: Sequence[Node], outputs: Sequence[Node]) -> Rows | None:
    """A vector of independent records, of which the secret reads one."""
    for node in ancestors(secret):
        if (groups := _groups(node)) and (found := _reads(node, groups, secret, outputs)):
            return found
    return None


def _groups(rows: Node) -> list[Group] | None:
    """If each element is a code that is fixed or drawn independently."""
    if rows.ndim != 1 or rows.size < 3 or rows.dtype.kind != "i":
        return None
    slots, joined = np.arange(rows.size), rows
    if rows.op == "gather" and rows.inputs[0].size == rows.size == len(np.unique(rows.param)):
        slots, joined = rows.param.argsort(), rows.inputs[0]
    parts = joined.inputs if joined.op == "concat" else (joined,)
    groups, seen = [], set()
    for part, own in zip(parts, np.split(slots, np.cumsum([part.size for part in parts]))):
        if part.op == "const":
            continue
        node = part.inputs[0] if part.op == "lookup" else part
        if (
            not fixed_law(node)
            or node.param.family is not CATEGORICAL
            or node.inputs[0].ndim > 1
            or node in seen
        ):
            return None
        seen.add(node)
        chances = node.inputs[0].param
        codes = np.flatnonzero(chances)
        values = part.param.take(codes, mode="clip") if part.op == "lookup" else codes
        if values.min() < 0 or values.max() > LARGEST_CODE:
            return None
        groups.append(Group(own, values, chances[codes] / chances.sum()))
    return groups


def _reads(rows: Node, groups: list[Group], secret: Sequence[Node], outputs: Sequence[Node]) -> Rows | None:
    targets = [*secret, *outputs]
    nodes = ancestors(targets, stop={rows})
    if {node for node in ancestors([rows]) if node.op != "const"}.intersection(nodes) != {rows}:
        return None
    rowwise = {rows}
    for node in nodes:
        alike = (parent in rowwise or _uniform(parent) for parent in node.inputs)
        if node.op in ("map", "lookup", "bucket") and node.shape == rows.shape and all(alike):
            rowwise.add(node)

    def leaving(roots: Sequence[Node]) -> list[Node]:
        outer = [node for node in ancestors(roots, stop=rowwise) if node not in rowwise]
        return [node for node in outer if not rowwise.isdisjoint(node.inputs)]

    picks, sinks = leaving(secret), leaving(outputs)
    if not picks or not sinks or not rowwise.isdisjoint(targets):
        return None
    if any(node.op != "gather" for node in picks) or len({i for n in picks for i in n.param.flat}) != 1:
        return None
    if any(node.stochastic for node in ancestors(secret, stop=picks)):
        return None
    return Rows(rows, groups, frozenset(rowwise), picks, sinks, _symmetric(sinks, rowwise, targets))


def _symmetric(sinks: list[Node], rowwise: set[Node], roots: Sequence[Node]) -> bool:
    hidden = {node for table in _shuffled_tables(sinks, roots) for node in table}
    return all(
        (node.op == "bincount" and all(x in rowwise or _uniform(x) for x in node.inputs))
        or (node.op == "reduce" and node.applies(*_SYMMETRIC))
        or node.op == "sort"
        or node in hidden
        for node in sinks
    )


def _uniform(node: Node) -> bool:
    return node.op == "const" and len(np.unique(node.param)) == 1


def _readers(roots: Sequence[Node]) -> Counter[Node]:
    return Counter(parent for node in ancestors(roots) for parent in node.inputs)


def _shuffled_tables(columns: Iterable[Node], roots: Sequence[Node]) -> list[list[Node]]:
    """The columns that share a random order, for each order that nothing else under the roots reads."""
    tables: dict[Node, list[Node]] = {}
    for node in filter(shuffled, columns):
        tables.setdefault(node.inputs[1], []).append(node)
    readers = _readers(roots) + Counter(roots) if tables else {}
    return [
        table
        for order, table in tables.items()
        if (readers[order], readers[order.inputs[0]]) == (len(table), 1)
    ]


def without_order(outputs: Masks, others: Sequence[Node]) -> Masks:
    """The outputs with counts in place of shuffled or sorted records, whose order tells nothing."""
    whole = [node for node, mask in outputs.items() if mask.all() and (node.op == "sort" or shuffled(node))]
    read = {*others, *_readers([*outputs, *others])} if whole else set()
    tables = _shuffled_tables([node for node in whole if node not in read], [*outputs, *others])
    for columns in tables + [[node] for node in whole if node.op == "sort" and node.ndim == 1]:
        if (counts := _counts([column.inputs[0] for column in columns])) is not None:
            outputs = {node: mask for node, mask in outputs.items() if node not in columns} | origins(
                [counts]
            )
    return outputs


def _counts(tables: Sequence[Node]) -> Node | None:
    """How many records there are of each kind, or one column sorted if the kinds are too many."""
    records = tables[0].shape[0]
    columns = [
        build.gather(table, index)
        for table in tables
        for index in build.positions((records, table.size // records)).T
    ]
    supports = [finite_values(column, MOST_KINDS) for column in columns]
    kinds = math.prod(MOST_KINDS + 1 if values is None else len(values) for values in supports)
    if kinds > MOST_KINDS:
        return build.sort(columns[0]) if len(columns) == 1 and columns[0].dtype != object else None
    code = record_codes(columns, [values for values in supports if values is not None])
    return build.reduce("sum", code) if kinds == 2 else build.bincount(code, kinds)


def record_codes(columns: Sequence[Node], supports: Sequence[Array]) -> Node:
    """One code for each combination of the columns' values. Each support is sorted."""
    code = None
    for column, values in zip(columns, supports):
        plain = column.dtype.kind in "bi" and np.array_equal(values, np.arange(len(values)))
        own = build.cast(column, build.INT) if plain else build.bucket(column, values[:-1], "left")
        code = own if code is None else build.apply("add", build.apply("multiply", code, len(values)), own)
    assert code is not None
    return code


def alike_columns(roots: Sequence[Node], records: Shape) -> list[Node]:
    """The random vectors of this shape whose elements all have one law."""
    return [
        node
        for node in ancestors(roots)
        if node.op == "random" and node.shape == records
        if all(parameter.ndim == (node.param.family is CATEGORICAL) for parameter in node.inputs)
    ]


def permuted(columns: Sequence[Node]) -> dict[Node, Node]:
    """Each column in the same fresh random order. A symmetric function of them does not change."""
    order = build.argsort(build.random(UNIFORM, "order", (0.0, 1.0), columns[0].shape))
    return {node: build.take(node, order) for node in columns}
