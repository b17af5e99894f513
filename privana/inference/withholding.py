"""A trace of real records lists only the values that its arrays hold, and not the whole population's."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from privana.graph.node import Array, Node
from privana.values.layouts import Frame, Keyed, Labelled, Layout, Value, objects, split
from privana.values.written import Wrapper

Change = Callable[[Any, Sequence[Any]], Layout]


def rebuilt(layout: Any, leaves: Sequence[Any], change: Change) -> Layout:
    """The layout with each part changed, the innermost first. ``change`` also gets that part's leaves."""
    fields = {field.name: getattr(layout, field.name) for field in dataclasses.fields(layout)}
    nested = {name: part if isinstance(part, tuple) else (part,) for name, part in fields.items()}
    nested = {name: parts for name, parts in nested.items() if parts and isinstance(parts[0], Layout)}
    children = [part for parts in nested.values() for part in parts]
    start = 0 if isinstance(layout, Wrapper) else len(leaves) - sum(len(part.leaves) for part in children)
    new = (rebuilt(*pair, change) for pair in zip(children, split(children, leaves[start:])))
    changes = {
        name: tuple(next(new) for _ in parts) if isinstance(fields[name], tuple) else next(new)
        for name, parts in nested.items()
    }
    return change(dataclasses.replace(layout, **changes), leaves)


def without_absent(value: Value, groups: Sequence[Mapping[Node, Array]]) -> Value:
    """The value with a blank for each key, row and column that no draw has."""

    def present(mask: Node) -> Array:
        drawn = [mask.param[None]] if mask.op == "const" else [group[mask] for group in groups]
        return np.atleast_1d(np.any([values.any(axis=0) for values in drawn], axis=0))

    def change(layout: Any, nodes: Sequence[Node]) -> Layout:
        if isinstance(layout, Keyed):
            keys = _blanked(layout.keys, [present(flag).any() for flag in nodes[: len(layout.keys)]])
            return dataclasses.replace(layout, keys=tuple(keys))
        if isinstance(layout, Frame):
            index, names = (
                _index(axis, present(mask).reshape(-1, len(axis)).any(axis=0)) if len(axis) else axis
                for axis, mask in zip((layout.index, layout.names), nodes)
            )
            return dataclasses.replace(layout, index=index, names=names)
        return layout  # type: ignore[no-any-return]

    return Value(rebuilt(value.layout, value.nodes, change), value.nodes)


def _blanked(labels: Any, present: Any, levels: int = 0) -> list[Any]:
    blanks = ((f"(absent {i})",) * levels or f"(absent {i})" for i in range(len(labels)))
    return [label if there else blank for label, there, blank in zip(labels, present, blanks)]


def _index(index: Any, present: Any) -> Any:
    import pandas as pd

    if isinstance(index, pd.MultiIndex):  # its levels, too, list every value
        return pd.MultiIndex.from_tuples(_blanked(index, present, index.nlevels), names=index.names)
    if isinstance(index, pd.RangeIndex) or present.all():
        return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index
    return pd.Index(objects(_blanked(index, present)), object, name=index.name, tupleize_cols=False)


def relabelled(layout: Layout, leaves: Sequence[Any], labels: Callable[[Any], tuple[Any, ...]]) -> Layout:
    """The layout with the labels, and a frame's categories, that ``labels`` gives for each leaf of codes."""
    import pandas as pd

    def categories(column: Any, dtype: Any) -> Any:
        if not (isinstance(dtype, pd.CategoricalDtype) and isinstance(column, Labelled)):
            return dtype
        return pd.CategoricalDtype(pd.Index(list(column.labels)).dropna(), dtype.ordered)

    def change(part: Any, own: Sequence[Any]) -> Layout:
        if isinstance(part, Frame):
            return dataclasses.replace(part, dtypes=tuple(map(categories, part.columns, part.dtypes)))
        return Labelled(part.shape, labels(own[0])) if isinstance(part, Labelled) else part

    return rebuilt(layout, leaves, change)
