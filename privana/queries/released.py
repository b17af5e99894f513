"""A released value read as records: as columns of the graph where its layout allows, or else draw by draw."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.node import Node
from privana.values.equality import is_number, is_pandas
from privana.values.layouts import Fixed, Frame, Items, Keyed, Labelled, Ragged, Tensor, Value, split
from privana.values.unify import Unlike, unify


@dataclass(frozen=True)
class Column:
    node: Node
    labels: tuple[Any, ...] | None
    """What the node's codes stand for, if it holds codes."""
    present: Node = build.TRUE


def nearest_hint(wanted: Any, known: Iterable[Any]) -> str:
    by_text = {str(item): item for item in known}
    nearest = difflib.get_close_matches(str(wanted), by_text, n=1)
    return f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""


def _position(key: Any, names: Sequence[Any]) -> int:
    found = [i for i, name in enumerate(names) if name == key]
    if len(found) != 1:
        fault = "several columns" if found else "no column"
        hint = "" if found else nearest_hint(key, names)
        raise SpecificationError(
            f"The release has {fault} called {key!r}.{hint} Its columns are {reprlib.repr(list(names))}."
        )
    return found[0]


def _numbered(key: Any, count: int) -> int:
    if not isinstance(key, int | np.integer) or not -count <= key < count:
        raise SpecificationError(
            f"The release has no column {key!r}. Its columns are numbered from 0 to {count - 1}."
        )
    return int(key)


def _by_rows(orient: str | None, named_rows: bool) -> bool:
    if orient is None and not named_rows:
        raise SpecificationError(
            "The release is a bare list or array, so say how to read it: orient='columns' if each item "
            "is one attribute of all records, or orient='rows' if each item is one record."
        )
    return orient != "columns"


def columns_of(value: Value, keys: Sequence[Any], orient: str | None) -> list[Column] | None:
    """The named columns, if each has a fixed place in the value and all have the same rows."""
    try:
        columns = [_column(value, key, orient) for key in keys]
    except Unlike:
        return None
    first = columns[0]
    alike = all(
        column.present is first.present and column.node.shape == first.node.shape for column in columns
    )
    return columns if alike else None


def _items(value: Value, skip: int = 0) -> list[Value]:
    layouts = value.layout.items  # type: ignore[attr-defined]
    return list(map(Value, layouts, split(layouts, value.nodes[skip:])))


def _always(flag: Node) -> bool:
    return flag.op == "const" and bool(flag.param.all())


def _is_named(layout: Any) -> bool:
    return isinstance(layout, Keyed) or hasattr(getattr(layout, "kind", None), "_fields")


def _column(value: Value, key: Any, orient: str | None) -> Column:
    layout, nodes = value.layout, value.nodes
    if isinstance(layout, Frame):
        i = 0 if layout.series and key == 0 else _position(key, layout.names)
        if not _always(build.gather(nodes[1], i)):
            raise Unlike
        return _vector(Value(layout.columns[i], (nodes[2 + i],)), nodes[0])
    if _is_named(layout) and orient != "rows":
        return _vector(_field(value, key, 0))
    if isinstance(layout, Tensor | Labelled) and len(layout.shape) in (1, 2):
        return _vector(_field(value, key, -1) if _by_rows(orient, False) else _field(value, key, 0))
    if isinstance(layout, Ragged) and _by_rows(orient, _is_named(layout.item)):
        return _vector(_field(Value(layout.item, nodes[1:]), key, -1), nodes[0])
    if isinstance(layout, Items) and layout.items:
        if _by_rows(orient, _is_named(layout.items[0])):
            return _joined([_field(row, key, 0) for row in _items(value)])
        return _vector(_field(value, key, 0))
    raise Unlike


def _field(value: Value, key: Any, axis: int) -> Value:
    """One item of a dict, a list or an array. With axis -1, the leaves have a first axis over the records."""
    layout = value.layout
    if isinstance(layout, Keyed):
        i = _position(key, layout.keys)
        if not _always(value.nodes[i]):
            raise Unlike
        return _items(value, len(layout.keys))[i]
    if isinstance(layout, Items):
        fields = getattr(layout.kind, "_fields", None) if isinstance(key, str) else None
        return _items(value)[_position(key, fields) if fields else _numbered(key, len(layout.items))]
    if not isinstance(layout, Tensor | Labelled):
        raise Unlike
    (node,) = value.nodes
    if node.ndim == -axis:  # a record that is one number or label
        _numbered(key, 1)
        return value
    i = _numbered(key, node.shape[axis])
    node = build.rearrange(node, lambda index: index.take(i, axis))
    return (
        Value(Labelled(node.shape, layout.labels), (node,))
        if isinstance(layout, Labelled)
        else Value.of(node)
    )


def _vector(value: Value, present: Node = build.TRUE) -> Column:
    layout, nodes = value.layout, value.nodes
    if present is build.TRUE:
        if isinstance(layout, Ragged):
            return _vector(Value(layout.item, nodes[1:]), nodes[0])
        if isinstance(layout, Frame) and layout.series:
            return _vector(Value(layout.columns[0], nodes[2:]), nodes[0])
        if isinstance(layout, Items) and layout.items:
            return _joined(_items(value))
    if not isinstance(layout, Tensor | Labelled) or nodes[0].ndim != 1:
        raise Unlike
    return Column(nodes[0], getattr(layout, "labels", None), build.TRUE if _always(present) else present)


def _joined(cells: list[Value]) -> Column:
    for i, cell in enumerate(cells):
        if isinstance(cell.layout, Fixed) and is_number(cell.layout.value):
            cells[i] = Value.of(build.const(cell.layout.value))
        elif isinstance(cell.layout, Fixed) and isinstance(cell.layout.value, str):
            cells[i] = Value(Labelled((), (cell.layout.value,)), (build.const(0),))
    layout, leaves = unify(cells)
    if not isinstance(layout, Tensor | Labelled):
        raise Unlike
    return _vector(Value(layout, (build.stack([leaf for (leaf,) in leaves]),)))


def read_columns(release: Any, keys: Sequence[Any], orient: str | None) -> list[Sequence[Any]]:
    """The named columns of one real release. ``None`` is a release that was withheld."""
    if release is None or (hasattr(release, "__len__") and not len(release)):
        return [[] for _ in keys]
    if is_pandas(release, "Series"):
        release = {0: release, release.name: release}
    if is_pandas(release, "DataFrame"):
        return [release.iloc[:, _position(key, release.columns)].tolist() for key in keys]
    if not isinstance(release, Mapping | list | tuple | set | frozenset | np.ndarray):
        raise SpecificationError(
            f"The release is {reprlib.repr(release)}, which is not a table. Pick the table with of=."
        )
    named = isinstance(release, Mapping) or hasattr(release, "_fields")
    rows = list(release.values() if isinstance(release, Mapping) else release)
    if orient == "rows" or (
        not named and _by_rows(orient, isinstance(rows[0], Mapping) or hasattr(rows[0], "_fields"))
    ):
        return [[_pick(row, key) for row in rows] for key in keys]
    columns = [_pick(release if named else rows, key) for key in keys]
    if (
        any(np.isscalar(column) or not hasattr(column, "__len__") for column in columns)
        or len(set(map(len, columns))) > 1
    ):
        raise SpecificationError(
            f"The columns {list(keys)} must be lists of one length, but are {reprlib.repr(columns)}."
        )
    return [list(column.values() if isinstance(column, Mapping) else column) for column in columns]


def _pick(record: Any, key: Any) -> Any:
    if isinstance(record, Mapping):
        return record[key] if key in record else _position(key, list(record))
    if isinstance(key, str) and hasattr(record, "_fields"):
        return record[_position(key, record._fields)]
    fields = record if isinstance(record, list | tuple | np.ndarray) else [record]
    return fields[_numbered(key, len(fields))]
