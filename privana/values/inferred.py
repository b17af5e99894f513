"""The layout of a black box's results, guessed from examples, and the encoding of results in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.zeros import is_negative_zero, signed
from privana.graph.node import Node
from privana.values.equality import is_missing, is_number, is_pandas, key, label_key
from privana.values.layouts import Frame, Items, Keyed, Labelled, Layout, Opaque, Tensor, Value
from privana.values.unify import number_labels
from privana.values.written import Typed, type_code

MAX_ITEMS = 5_000
"""A longer list or dict is one opaque object, not a leaf for each item."""


class Misfit(Exception):
    """A value does not have the layout."""


def _one(values: Sequence[Any]) -> bool:
    return all(value == values[0] for value in values)


def layout_of(examples: Sequence[Any], labels: bool) -> Layout:
    """The most regular layout that fits them all. With ``labels``, strings that recur form a closed set."""
    first = examples[0]
    if all(map(is_number, examples)):
        dtype = np.result_type(*{np.asarray(example).dtype for example in examples})
        native = any(type(example) in (bool, int, float) for example in examples)
        return _numbers(examples, dtype, native) if dtype.kind in "biuf" else Opaque()
    if all(isinstance(example, str) for example in examples):
        return _objects(examples, (), labels)
    if not _one([type(example) for example in examples]) or _is_empty(first):
        return Opaque()
    if type(first) is np.ndarray and first.ndim and _one([example.shape for example in examples]):
        kinds = {example.dtype.kind for example in examples}
        if kinds <= set("biuf"):
            return _numbers(examples, np.result_type(*{example.dtype for example in examples}))
        found = _objects(np.ravel(examples).tolist(), first.shape, labels) if kinds == {"U"} else None
        return found if isinstance(found, Labelled) else Opaque()
    listed = type(first) in (list, tuple) or (isinstance(first, tuple) and hasattr(first, "_make"))
    if listed and len(first) <= MAX_ITEMS and _one(list(map(len, examples))):
        return Items(type(first), tuple(layout_of(column, labels) for column in zip(*examples)))
    if type(first) is dict and len(first) <= MAX_ITEMS and _one([key(list(example)) for example in examples]):
        return Keyed(
            tuple(first), tuple(layout_of([example[name] for example in examples], labels) for name in first)
        )
    if is_pandas(first, "Series", "DataFrame") and all(_same_axes(first, example) for example in examples):
        return _frame(examples, labels)
    return Opaque()


def _is_empty(value: Any) -> bool:
    """A layout for this would have no leaf to read, so nothing would ever run the black box again."""
    if isinstance(value, np.ndarray) or is_pandas(value, "Series", "DataFrame"):
        return not value.size
    return isinstance(value, list | tuple | dict) and not value


def _numbers(examples: Sequence[Any], dtype: Any, native: bool = False) -> Layout:
    arrays = [np.asarray(example) for example in examples]
    layout = Tensor(arrays[0].shape, dtype, native, any(is_negative_zero(x).any() for x in arrays))
    if _one([type_code(x.dtype) for x in arrays]):
        return layout
    return Opaque() if any(x.dtype.kind in "iu" and (abs(x) > 2**53).any() for x in arrays) else Typed(layout)


def _objects(values: Sequence[Any], shape: tuple[int, ...], labels: bool) -> Labelled | Opaque:
    if labels and all(isinstance(value, str) or is_missing(value) for value in values):
        distinct = number_labels(values)[0]
        if len(distinct) <= len(values) // 4:
            return Labelled(shape, tuple(sorted(distinct, key=str)))
    return Opaque(shape)


def _columns(table: Any) -> list[Any]:
    return [table] if table.ndim == 1 else [column for _, column in table.items()]


def _same_labels(a: Any, b: Any) -> bool:
    plain = a.dtype == b.dtype and a.dtype.kind != "f" and a.dtype != object
    return bool(a.equals(b) and (plain or key(a) == key(b)))


def _same_axes(a: Any, b: Any) -> bool:
    return bool(
        _same_labels(a.index, b.index)
        and (key(a.name) == key(b.name) if a.ndim == 1 else _same_labels(a.columns, b.columns))
    )


def _frame(examples: Sequence[Any], labels: bool) -> Layout:
    import pandas as pd

    first, shape = examples[0], (len(examples[0]),)
    layouts: list[Tensor | Labelled | Opaque] = []
    dtypes = []
    for columns in zip(*map(_columns, examples)):
        own = [column.dtype for column in columns]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in own):
            dtypes.append(np.result_type(*own))
            if not isinstance(numbers := _numbers(columns, dtypes[-1]), Tensor):
                return Opaque()
            layouts.append(numbers)
        elif not _one(own):
            return Opaque()
        else:
            dtypes.append(own[0])
            if isinstance(own[0], pd.CategoricalDtype):
                layouts.append(Labelled(shape, (*own[0].categories, np.nan)))
            else:
                layouts.append(
                    _objects([value for column in columns for value in column.tolist()], shape, labels)
                )
    names = pd.Index([first.name], dtype=object, tupleize_cols=False) if first.ndim == 1 else first.columns
    return Frame(names, first.index, tuple(layouts), tuple(dtypes), series=first.ndim == 1)


def varying_leaves(layout: Layout) -> list[Layout]:
    """The parts of an inferred layout that ``encode`` fills. Its flags and masks are always true."""
    if isinstance(layout, Tensor | Labelled | Opaque | Typed):
        return [layout]
    assert isinstance(layout, Items | Keyed | Frame)
    return [
        leaf
        for item in (layout.columns if isinstance(layout, Frame) else layout.items)
        for leaf in varying_leaves(item)
    ]


def assemble(layout: Layout, parts: Sequence[Node]) -> Value:
    """The value whose varying leaves are the parts."""

    def nodes(layout: Layout, remaining: Iterator[Node]) -> list[Node]:
        if isinstance(layout, Frame):
            masks = [build.const(np.ones(len(axis), bool)) for axis in (layout.index, layout.names)]
            return masks + [node for column in layout.columns for node in nodes(column, remaining)]
        if isinstance(layout, Items | Keyed):
            flags = [build.TRUE] * len(layout.items) if isinstance(layout, Keyed) else []
            return flags + [node for item in layout.items for node in nodes(item, remaining)]
        if isinstance(layout, Typed):
            return [*nodes(layout.inner, remaining), next(remaining)]
        return [signed(next(remaining)) if getattr(layout, "signed", False) else next(remaining)]

    return Value(layout, tuple(nodes(layout, iter(parts))))


def encode(layout: Layout, value: Any, leaves: list[Any]) -> None:
    """Append the varying leaves of a value. Raises ``Misfit``."""
    if isinstance(layout, Tensor | Typed):
        leaves += _encoded_numbers(layout, value)
    elif isinstance(layout, Opaque):
        leaves.append(value)
    elif isinstance(layout, Labelled):
        leaves.append(_codes(layout, value))
    elif isinstance(layout, Items | Keyed):
        fits = (
            type(value) is layout.kind
            if isinstance(layout, Items)
            else type(value) is dict and tuple(value) == layout.keys and all(map(_alike, value, layout.keys))
        )
        if not fits or len(value) != len(layout.items):
            raise Misfit
        for item, part in zip(layout.items, value.values() if isinstance(layout, Keyed) else value):
            encode(item, part, leaves)
    else:
        assert isinstance(layout, Frame)
        if not is_pandas(value, "Series" if layout.series else "DataFrame") or not _same_labels(
            value.index, layout.index
        ):
            raise Misfit
        if not (
            key(value.name) == key(layout.names[0])
            if layout.series
            else _same_labels(value.columns, layout.names)
        ):
            raise Misfit
        for item, column in zip(layout.columns, _columns(value)):
            encode(
                item, column.to_numpy(dtype=None if isinstance(item, Tensor) else object, copy=True), leaves
            )


def _alike(a: Any, b: Any) -> bool:
    return type(a) is str or key(a) == key(b)


def _encoded_numbers(layout: Tensor | Typed, value: Any) -> list[Any]:
    tensor = layout.inner if isinstance(layout, Typed) else layout
    assert isinstance(tensor, Tensor)
    if not (type(value) is np.ndarray if tensor.shape else is_number(value)):
        raise Misfit
    array = np.array(value)
    if array.shape != tensor.shape or (
        array.dtype != tensor.dtype and not np.can_cast(array.dtype, tensor.dtype)
    ):
        raise Misfit
    if array.dtype.kind == "f" and not tensor.signed and not array.all() and is_negative_zero(array).any():
        raise Misfit
    if tensor is not layout:
        return [array, type_code(array.dtype)]
    if array.dtype != tensor.dtype and type_code(array.dtype) != type_code(tensor.dtype):
        raise Misfit
    return [array]


def _codes(layout: Labelled, value: Any) -> Any:
    if layout.shape and (type(value) is not np.ndarray or value.shape != layout.shape):
        raise Misfit
    position = layout.positions
    try:
        if not layout.shape:
            return position[value]
        codes = [position[x] if x in position else position[label_key(x)] for x in value.ravel().tolist()]
    except (KeyError, TypeError):
        raise Misfit from None
    return np.reshape(codes, layout.shape)
