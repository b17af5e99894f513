"""One layout for several values, so that they can be stacked or chosen between."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.values.equality import label_key
from privana.values.layouts import Items, Keyed, Labelled, Layout, Tensor, Value, split


class Unlike(Exception):
    """The values have no common layout."""

    def __str__(self) -> str:
        return "values of different kinds or shapes are put together"


def number_labels(labels: Iterable[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """The distinct labels in order of appearance, and the position of each label among them."""
    seen: dict[Hashable, tuple[int, Any]] = {}
    codes = [seen.setdefault(label_key(label), (len(seen), label))[0] for label in labels]
    return tuple(label for _, label in seen.values()), codes


def recode(codes: Node, new: Sequence[int]) -> Node:
    return codes if list(new) == list(range(len(new))) else build.lookup(np.array(new, np.int64), codes)


def unify(values: Sequence[Value], any_shape: bool = False) -> tuple[Layout, list[tuple[Node, ...]]]:
    """A common layout, and the leaves of each value in it.

    With ``any_shape``, arrays may differ in shape, and the layout has that of the first.
    """
    layouts: list[Any] = [value.layout for value in values]
    first = layouts[0]
    if any(type(layout) is not type(first) for layout in layouts):
        raise Unlike
    if (
        isinstance(first, Tensor | Labelled)
        and not any_shape
        and len({layout.shape for layout in layouts}) > 1
    ):
        raise Unlike
    if isinstance(first, Tensor):
        dtype = np.result_type(*{layout.dtype for layout in layouts})
        common = Tensor(first.shape, dtype, all(layout.native for layout in layouts))
        return common, [(build.cast(value.nodes[0], dtype),) for value in values]
    if isinstance(first, Labelled):
        labels, codes = number_labels(label for layout in layouts for label in layout.labels)
        new = iter(codes)
        leaves = [
            recode(value.nodes[0], [next(new) for _ in own.labels]) for value, own in zip(values, layouts)
        ]
        return Labelled(first.shape, labels), [(leaf,) for leaf in leaves]
    if isinstance(first, Items) and len({(layout.kind, len(layout.items)) for layout in layouts}) == 1:
        items, nodes = _unify_items(values, 0)
        return Items(first.kind, items), nodes
    if isinstance(first, Keyed) and len({layout.keys for layout in layouts}) == 1:
        items, nodes = _unify_items(values, len(first.keys))
        return Keyed(first.keys, items), nodes
    raise Unlike


def _unify_items(values: Sequence[Value], flags: int) -> tuple[tuple[Layout, ...], list[tuple[Node, ...]]]:
    rows = []
    for value in values:
        assert isinstance(value.layout, Items | Keyed)
        rows.append(list(map(Value, value.layout.items, split(value.layout.items, value.nodes[flags:]))))
    columns = [unify(column) for column in zip(*rows)]
    nodes = [
        value.nodes[:flags] + tuple(leaf for _, leaves in columns for leaf in leaves[i])
        for i, value in enumerate(values)
    ]
    return tuple(layout for layout, _ in columns), nodes
