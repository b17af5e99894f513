"""One layout for several values, so that they can be stacked or chosen between."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.zeros import never_whole
from privana.graph.node import Node
from privana.values.equality import MISSING, is_missing, is_number, spelling
from privana.values.layouts import Items, Keyed, Labelled, Layout, OneOf, Tensor, Value, split
from privana.values.written import INT, Typed, type_code

Unified = tuple[Layout, list[tuple[Node, ...]]]


class Unlike(Exception):
    """The values have no common layout."""

    def __str__(self) -> str:
        return "values of different kinds or shapes are put together"


def _as_written(label: Any) -> Hashable:
    if type(label) is str:
        return label
    if is_missing(label):
        return MISSING, type(label).__name__.startswith("float")
    return (label, spelling(label)) if is_number(label) else label


def number_labels(labels: Iterable[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """The distinct labels in order of appearance, and the position of each label among them."""
    seen: dict[Hashable, tuple[int, Any]] = {}
    codes = [seen.setdefault(_as_written(label), (len(seen), label))[0] for label in labels]
    return tuple(label for _, label in seen.values()), codes


def recode(codes: Node, new: Sequence[int]) -> Node:
    return codes if list(new) == list(range(len(new))) else build.lookup(np.array(new, np.int64), codes)


def unify(values: Sequence[Value], any_shape: bool = False, written: bool = False) -> Unified:
    """A common layout, and the leaves of each value in it.

    With ``any_shape``, arrays may differ in shape, and the layout has that of the first. Numbers are
    promoted to one type as in an array, or with ``written`` keep their own as in a list.
    """
    layouts: list[Any] = [value.layout for value in values]
    first = layouts[0]
    if written and (found := _as_in_a_list(values)):
        return found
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
        items, nodes = _unify_items(values, 0, written)
        return Items(first.kind, items), nodes
    if isinstance(first, Keyed) and len({layout.keys for layout in layouts}) == 1:
        items, nodes = _unify_items(values, len(first.keys), written)
        return Keyed(first.keys, items), nodes
    raise Unlike


def _unify_items(
    values: Sequence[Value], flags: int, written: bool
) -> tuple[tuple[Layout, ...], list[tuple[Node, ...]]]:
    rows = []
    for value in values:
        assert isinstance(value.layout, Items | Keyed)
        rows.append(list(map(Value, value.layout.items, split(value.layout.items, value.nodes[flags:]))))
    columns = [unify(column, written=written) for column in zip(*rows)]
    nodes = [
        value.nodes[:flags] + tuple(leaf for _, leaves in columns for leaf in leaves[i])
        for i, value in enumerate(values)
    ]
    return tuple(layout for layout, _ in columns), nodes


def _as_in_a_list(values: Sequence[Value]) -> Unified | None:
    """The layout of items that differ in their type of number, or of which some are labels."""
    layouts = [value.layout for value in values]
    bare: list[Any] = [layout.inner if isinstance(layout, Typed) else layout for layout in layouts]
    if all(isinstance(layout, Tensor) for layout in bare):
        if bare == layouts and len({type_code(layout.dtype) for layout in bare}) == 1:
            return None
        inner, leaves = unify([Value(layout, value.nodes[:1]) for layout, value in zip(bare, values)])
        codes = [
            value.nodes[1] if value.nodes[1:] else build.const(type_code(layout.dtype))
            for layout, value in zip(bare, values)
        ]
        evident = all(
            own.evident
            if isinstance(own, Typed)
            else type_code(layout.dtype) == INT or never_whole(value.nodes[0])
            for own, layout, value in zip(layouts, bare, values)
        )
        return Typed(inner, evident=(0,) * evident), [(*own, code) for own, code in zip(leaves, codes)]
    if {type(layout) for layout in bare} != {Tensor, Labelled} and OneOf not in map(type, bare):
        return None
    options = [_options(value) for value in values]
    columns = []
    for kind in (Tensor, Labelled):
        filler = next((own[kind][1] for own in options if kind in own), None)
        if filler is None:
            raise Unlike
        columns.append(unify([own[kind][1] if kind in own else filler for own in options], written=True))
    tags = [build.cast(own[Labelled][0] if Labelled in own else build.FALSE, build.INT) for own in options]
    leaves = [(tag, *number, *label) for tag, number, label in zip(tags, columns[0][1], columns[1][1])]
    return OneOf((columns[0][0], columns[1][0])), leaves


def _options(value: Value) -> dict[type, tuple[Node, Value]]:
    """A value's number and its label, each with the test that it is in force."""
    pairs = [(build.TRUE, value)]
    if isinstance(layout := value.layout, OneOf):
        parts = map(Value, layout.options, split(layout.options, value.nodes[1:]))
        pairs = [(build.apply("equal", value.nodes[0], i), part) for i, part in enumerate(parts)]
    found = {type(getattr(part.layout, "inner", part.layout)): (test, part) for test, part in pairs}
    if len(found) < len(pairs) or not set(found) <= {Tensor, Labelled}:
        raise Unlike
    return found
