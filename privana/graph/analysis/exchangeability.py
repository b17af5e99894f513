"""Records that are drawn alike, and outputs that do not depend on their order."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from privana.graph import build
from privana.graph.analysis.support import finite_values
from privana.graph.families import CATEGORICAL, UNIFORM
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.patterns import shuffled
from privana.graph.rewriting import Masks, origins

MOST_KINDS = 64
"""Of record, for a shuffled or sorted column to be counted."""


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
