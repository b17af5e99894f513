"""Between the live objects of a trace and the frozen ``Value`` that the engines read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.proxies.arrays import Numeric, numeric, plain
from privana.lifting.proxies.base import Maybe, Traced, optional, present
from privana.lifting.proxies.labels import Labels, as_labels
from privana.lifting.proxies.merge import Either, is_label
from privana.lifting.proxies.selections import Selection
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.equality import is_number
from privana.values.layouts import (
    Fixed,
    Frame,
    Items,
    Keyed,
    Labelled,
    Layout,
    OneOf,
    Opaque,
    Ragged,
    Tensor,
    Value,
    split,
)
from privana.values.unify import Unlike, unify


def freeze(value: Any) -> Value:
    if isinstance(value, Traced):
        return value.freeze()
    if is_number(value) or isinstance(value, np.ndarray):
        labels = as_labels(value) if isinstance(value, np.ndarray) else value
        return (labels if isinstance(labels, Labels) else numeric(value)).freeze()
    if is_label(value):
        return Value(Labelled((), (value,)), (build.const(0),))
    if isinstance(value, dict):
        tracer().orders_lost += id(value) in tracer().unordered
        entries = [present(entry) for entry in value.values()]
        items = [freeze(item) for item, _ in entries]
        flags = tuple(flag or build.TRUE for _, flag in entries)
        return Value(Keyed(tuple(value), tuple(item.layout for item in items)), flags + _leaves(items))
    if isinstance(value, list | tuple):
        if id(value) in tracer().unordered:
            raise Untraceable("the order of a list follows that of a dict whose keys arrive in random order")
        entries = [present(entry) for entry in value]
        if any(flag for _, flag in entries):
            return _ragged(value, entries)
        items = [freeze(item) for item, _ in entries]
        return Value(Items(type(value), tuple(item.layout for item in items)), _leaves(items))
    raise Untraceable(f"a result of type {type(value).__name__} is not traced")


def _leaves(values: Sequence[Value]) -> tuple[Node, ...]:
    return tuple(node for value in values for node in value.nodes)


def is_prefix(items: Sequence[Any]) -> bool:
    """Whether each item of a list can be there only if those before it are."""
    paths = [item.path if isinstance(item, Maybe) else tracer().root for item in items]
    return all(later.implies(earlier) for earlier, later in zip(paths, paths[1:]))


def _ragged(items: Sequence[Any], entries: list[tuple[Any, Node | None]]) -> Value:
    try:
        layout, columns = stacked([item for item, _ in entries])
    except Unlike:
        raise Untraceable("a list of random length holds items of different kinds") from None
    mask = build.stack([flag or build.TRUE for _, flag in entries])
    return Value(Ragged(type(items), layout, len(entries), is_prefix(items)), (mask, *columns))


def stacked(items: Sequence[Any]) -> tuple[Layout, list[Node]]:
    """The common layout of like items, and each of its leaves stacked over them. Raises ``Unlike``."""
    layout, rows = unify([freeze(item) for item in items])
    return layout, [build.stack(column) for column in zip(*rows)]


def unstacked(layout: Layout, columns: Sequence[Node], count: int) -> list[Any]:
    tracer().step(count)
    rows = [build.positions(column.shape) for column in columns]
    return [
        thaw(Value(layout, tuple(build.gather(c, r[i]) for c, r in zip(columns, rows)))) for i in range(count)
    ]


def thaw(value: Value) -> Any:
    """A fresh stand-in, which the traced code may change without harm to the value."""
    layout, nodes = value.layout, value.nodes
    if isinstance(layout, Tensor):
        return plain(nodes[0], layout.native)
    if isinstance(layout, Labelled):
        constant = nodes[0].op == "const" and not layout.shape
        return layout.decode([nodes[0].param]) if constant else Labels(Numeric(nodes[0]), layout.labels)
    if isinstance(layout, Fixed):
        return layout.decode([])
    return _THAW[type(layout)](layout, nodes)


def _parts(layouts: Sequence[Layout], nodes: Sequence[Node]) -> list[Any]:
    return [thaw(Value(layout, leaves)) for layout, leaves in zip(layouts, split(layouts, nodes))]


def _thaw_items(layout: Items, nodes: Sequence[Node]) -> Any:
    return getattr(layout.kind, "_make", layout.kind)(_parts(layout.items, nodes))


def _thaw_keyed(layout: Keyed, nodes: Sequence[Node]) -> Any:
    result: dict[Any, Any] = {}
    for key, item, flag in zip(layout.keys, _parts(layout.items, nodes[len(layout.keys) :]), nodes):
        result[key] = optional(result, item, flag)
    return result


def _thaw_ragged(layout: Ragged, nodes: Sequence[Node]) -> Any:
    mask, *columns = nodes
    if layout.kind is np.ndarray:
        values = Numeric(columns[0])
        labelled = Labels(values, layout.item.labels) if isinstance(layout.item, Labelled) else None
        return Selection(values if labelled is None else labelled, mask, layout.prefix)
    result: list[Any] = []
    for i, item in enumerate(unstacked(layout.item, columns, layout.slots)):
        result.append(optional(result, item, build.gather(mask, i)))
    return result


def _thaw_one_of(layout: OneOf, nodes: Sequence[Node]) -> Any:
    options = _parts(layout.options, nodes[1:])
    return Either([(build.apply("equal", nodes[0], i), option) for i, option in enumerate(options)])


def _thaw_unknown(layout: Layout, nodes: Sequence[Node]) -> Any:
    from privana.lifting.proxies.unknown import Unknown

    return Unknown(Value(layout, tuple(nodes)))


def _thaw_frame(layout: Frame, nodes: Sequence[Node]) -> Any:
    if any(isinstance(column, Opaque) for column in layout.columns):
        return _thaw_unknown(layout, nodes)
    from privana.lifting.pandas.tables import thawed

    return thawed(layout, nodes)


_THAW: dict[type, Callable[[Any, Sequence[Node]], Any]] = {
    Items: _thaw_items,
    Keyed: _thaw_keyed,
    Ragged: _thaw_ragged,
    OneOf: _thaw_one_of,
    Opaque: _thaw_unknown,
    Frame: _thaw_frame,
}
