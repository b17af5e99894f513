"""One random column, and functions of columns with few values, which real pandas tabulates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import (
    MAX_VALUES,
    finite_values,
    fused,
    is_finite,
    positions_among,
    tabled,
    uniform,
)
from privana.graph.analysis.zeros import negative_zeros, never_whole
from privana.graph.node import Array, Node
from privana.lifting.pandas.dtypes import by_trial, floats_if, inferred, somewhere
from privana.lifting.pandas.masks import meet
from privana.lifting.proxies.arrays import Numeric, plain
from privana.lifting.proxies.cases import select
from privana.lifting.proxies.labels import Labels
from privana.lifting.proxies.promotion import CODES, UNKNOWN, Types, code_of, promoted
from privana.lifting.proxies.selections import Dense
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.lifting.proxies.widths import is_narrow
from privana.values.columns import Coded, is_plain
from privana.values.equality import is_missing, is_number
from privana.values.layouts import Labelled, Tensor, Value, objects
from privana.values.unify import unify
from privana.values.written import FLOAT


class TooMany(Untraceable):
    """The possible values cannot be listed."""


@dataclass(frozen=True, eq=False)
class Column:
    node: Node
    """The numbers, or the position of each value among the labels."""
    labels: Coded | None = None
    types: Types | None = None
    """Set if these floats are integers in some draws, as pandas has them when none is missing.

    For text, it is set if a gap is ``None`` in some draws and NaN in others.
    """

    @staticmethod
    def of(values: Any, position: Node | None = None) -> Column:
        """A real Series, or the rows of it at random positions."""
        position = position or build.const(np.arange(len(values)))
        if is_plain(values.dtype):
            return Column(_looked_up(values.to_numpy(), position))
        labels, codes = Coded.of(values)
        if values.dtype == object and any(isinstance(x, bool | np.bool_) for x in values.tolist()):
            raise Untraceable("a column mixes True and False with other objects")
        return Column(_looked_up(codes, position), labels)

    @staticmethod
    def holding(array: Dense) -> Column:
        """A random array, with the dtype that pandas would infer."""
        if isinstance(array, Numeric):
            return Column(array.node, types=array.part_types)
        column = Column.of(pd.Series(list(array.labels)), array.codes.node)
        # None becomes NaN only beside a string, so how a gap is written depends on the other rows.
        converted = column.dtype != object and any(label is None for label in array.labels)
        return replace(column, types=UNKNOWN) if converted else column

    @property
    def dtype(self) -> Any:
        return self.node.dtype if self.labels is None else self.labels.dtype

    @property
    def code(self) -> Node:
        """The code of the real type of the numbers."""
        return code_of(self.node.dtype, self.types)

    @property
    def part_types(self) -> Types | None:
        return self.types and Types(self.types.code)

    @property
    def categorical(self) -> bool:
        return isinstance(self.dtype, pd.CategoricalDtype)

    @property
    def only_text(self) -> bool:
        return self.labels is not None and isinstance(self.dtype, pd.StringDtype)

    @property
    def layout(self) -> Tensor | Labelled:
        shape = self.node.shape
        return Tensor(shape, self.dtype) if self.labels is None else Labelled(shape, self.labels.values)

    def coded(self, both_zeros: bool = False) -> tuple[Any, Node]:
        """A real Series of the possible values, and the position of each row's value in it."""
        values = finite_values(self.node)
        if values is not None and values.dtype.kind == "f":
            values = values + 0
        if self.labels is not None:
            count = len(self.labels.values)
            values = np.arange(count) if values is None else np.unique(np.clip(values, 0, count - 1))
        if values is None:
            raise TooMany(f"a column may have more than {MAX_VALUES:,} values")
        codes, (minus,) = positions_among(values, self.node), negative_zeros([self.node])
        if minus is not None and both_zeros:
            codes, values = (
                fused(build.where(minus, len(values), codes)),
                np.append(values, -values.dtype.type(0)),
            )
        listed = pd.Series(values) if self.labels is None else self.labels.series().take(values)
        return listed.reset_index(drop=True), codes

    def present(self) -> Node | None:
        """Where the value is not missing. ``None`` is everywhere."""
        if self.labels is not None:
            return meet(_looked_up(self.labels.series().notna().to_numpy(), self.node))
        return None if is_finite(self.node) else meet(fused(build.negate(build.apply("isnan", self.node))))

    def numbers(self) -> Node:
        """The values of a numeric column. Those of a nullable one that are missing are 0."""
        if self.labels is None:
            return self.node
        if not pd.api.types.is_numeric_dtype(self.dtype):
            raise Untraceable(f"a column of dtype {self.dtype} is used as numbers")
        return _looked_up(self.labels.series().to_numpy(self.dtype.numpy_dtype, na_value=0), self.node)

    def flags(self) -> Node:
        """The column as a filter."""
        if (node := self.numbers()).dtype != bool:
            raise Untraceable(f"a column of dtype {self.dtype} is used as a filter")
        return node

    def array(self) -> Dense:
        """What ``to_numpy`` gives."""
        if self.labels is None:
            array = Numeric(self.node, types=self.part_types)
            tracer().expose(self.node, array.buffer)
            return array
        if all(isinstance(label, str) for label in self.labels.values):
            return Labels(Numeric(self.node), self.labels.values)
        values, codes = self.coded()
        if is_plain((real := values.to_numpy()).dtype) and not values.hasnans:
            return Numeric(_looked_up(real, codes))
        if real.dtype != object or any(is_number(x) and not is_missing(x) for x in real):
            raise Untraceable(f"an array is made of a column of dtype {self.dtype}")
        return Labels(Numeric(codes), tuple(real))

    def scalar(self, node: Node, native: bool = False) -> Any:
        """One element, from its leaf."""
        if self.labels is None:
            return plain(node, native, self.types if not self.node.shape else self.part_types)
        labels = self.labels.values
        if self.types:
            raise Untraceable("it reads a column of labels in which the type of a number or a gap is random")
        if node.op == "const" or any(is_number(x) and not is_missing(x) for x in labels):
            return select(node, labels)
        return Labels(Numeric(node), labels)


def _looked_up(table: Array, position: Node) -> Node:
    if not position.size:
        return build.const(np.empty(position.shape, table.dtype))
    return fused(build.lookup(table, position))


def element(node: Node, slot: int) -> Node:
    """One element of an array. A row's share of a group total is summed directly, which engines can solve."""
    if node.op == "take" and node.inputs[0].op == "bincount":
        (codes, weights), own = node.inputs[0].inputs, build.gather(node.inputs[1], slot)
        return build.reduce("sum", build.where(build.apply("equal", codes, own), weights, 0))
    if node.op == "map" and any(x.op == "take" for x in node.inputs):
        parts = {x: element(build.broadcast(x, node.shape), slot) for x in node.inputs}
        return Node("map", tuple(parts[x] for x in node.inputs), node.param, (), node.dtype)
    return build.gather(node, slot)


def moved(columns: Sequence[Column], move: Callable[[Node], Node]) -> list[Column]:
    """The columns with their rows moved. Those looked up from one source still share one."""
    sources: dict[Node, Node] = {}

    def one(node: Node) -> Node:
        if node.op != "lookup":
            return sources.get(node) or sources.setdefault(node, move(node))
        return build.lookup(node.param, one(node.inputs[0]))

    return [replace(column, node=one(column.node), types=column.part_types) for column in columns]


def combinations(
    columns: Sequence[Column], mask: Node | None = None, both_zeros: bool = False
) -> tuple[list[Any], Node]:
    """Real Series that list what a row in the mask can hold, and the position of each row among those."""
    values, code = columns[0].coded(both_zeros)
    listed = [values]
    for column in columns[1:]:
        values, own = column.coded(both_zeros)
        cells = len(listed[0]) * len(values)
        kept, code = _narrowed(build.apply("add", build.apply("multiply", code, len(values)), own), cells)
        listed = [*(earlier.take(kept // len(values)) for earlier in listed), values.take(kept % len(values))]
    if mask is not None:
        kept, code = _narrowed(code, len(listed[0]), mask)
        listed = [values.take(kept) for values in listed]
    return [values.reset_index(drop=True) for values in listed], code


def _narrowed(code: Node, cells: int, mask: Node | None = None) -> tuple[Array, Node]:
    """The codes that can occur, and the code renumbered over them."""
    found = tabled(code if mask is None else build.where(mask, code, -1))
    if code.op == "const":
        kept = np.unique(code.param)
        return kept, build.const(np.searchsorted(kept, code.param))
    if found and found.looked_up and (kept := np.unique(found.values[found.values >= 0])).size:
        return kept, found.at(np.searchsorted(kept, found.values))
    if mask is None and cells > MAX_VALUES:
        raise TooMany(f"some columns may have more than {MAX_VALUES:,} combinations of values")
    return np.arange(cells), code


def tabulated(function: Callable[..., Any], columns: Sequence[Column], mask: Node | None) -> Column:
    """A function of real Series that works row by row, run once on all that the rows can hold."""
    listed, code = combinations(columns, mask, both_zeros=True)
    try:
        result = function(*listed)
    except (ValueError, TypeError):  # as astype(int) does, on a missing value that may never reach it
        whole = ~np.any([values.isna() for values in listed], axis=0)
        listed = [values[whole] for values in listed]
        result = function(*listed)
        tracer().fault(build.both(_looked_up(~whole, code), mask or build.TRUE))
        code = _looked_up(np.maximum(np.cumsum(whole) - 1, 0), code)
    found, types = Column.of(result, code), [column.types for column in columns]
    if found.labels and result.hasnans and any(x.labels and x.types for x in columns):
        return replace(found, types=UNKNOWN)
    if result.dtype == object and any(types):
        if not any(map(is_number, result)) or any(
            x.types and x.labels is None and x is not columns[0] for x in columns
        ):
            raise Untraceable("it converts numbers that are integers in some draws and floats in others")
        return replace(found, types=columns[0].part_types)
    if (
        found.labels is not None
        or found.dtype.kind != "f"
        or all(x.dtype.kind == "f" and not x.types for x in columns)
    ):
        return found
    if any(x.types and x.labels for x in columns):
        return replace(found, types=UNKNOWN)
    trial = by_trial(function, listed, result, types)
    if trial is None or isinstance(trial, Types):
        return replace(found, types=trial)
    return replace(
        found, types=floats_if(_looked_up(trial[0], code), mask, trial[1], build.const(result[trial[0]]))
    )


def filled_with(value: Any, size: int) -> Column:
    return Column.of(pd.Series([value]), build.const(np.zeros(size, int)))


def chosen(test: Node, column: Column, other: Any, mask: Node | None = None, lossless: bool = True) -> Column:
    """``column.where(test, other)``, for another column or a real scalar, in the rows of the mask.

    With ``lossless``, floats that are whole numbers fit in a column of integers.
    """
    test = build.broadcast(test, column.node.shape)
    if (always := uniform(test)) is not None and always:
        return column
    theirs = other.node if isinstance(other, Column) else other
    numbers = other.labels is None if isinstance(other, Column) else is_number(other)
    if column.labels is None and numbers and (column.dtype == bool) == (build.as_node(theirs).dtype == bool):
        return _numbers_chosen(test, column, theirs, mask, lossless)
    if not isinstance(other, Column):
        return tabulated(lambda x, keep: x.where(keep, other), [column, Column(test)], mask)
    joint = joined([column, other])
    size = column.node.size
    yes, no = (build.gather(joint.node, np.arange(size) + start) for start in (0, size))
    return replace(joint, node=fused(build.where(test, yes, no)))


def _numbers_chosen(test: Node, column: Column, other: Any, mask: Node | None, lossless: bool) -> Column:
    fill = build.as_node(other)
    if is_narrow(column.dtype) and fill.dtype != column.dtype:
        with np.errstate(all="ignore"):
            fits = fill.op == "const" and np.array_equal(fill.param.astype(column.dtype), fill.param, True)
        if not fits:
            raise Untraceable(f"pandas widens a column of {column.dtype} only in the draws that need it")
        other = fill = build.cast(fill, column.dtype)
    node = fused(build.where(test, column.node, other))
    if fill.dtype.kind != "f" or column.code is CODES[FLOAT]:
        return Column(node, types=column.part_types)
    if not never_whole(fill):
        if not lossless:
            raise Untraceable("integers are filled with a whole float, which pandas takes as either")
        broken = build.apply("not_equal", build.apply("remainder", fill, 1), 0)
        test = build.either(test, build.negate(somewhere(build.broadcast(broken, test.shape), mask)))
    return Column(node, types=floats_if(build.negate(test), mask, column.code, fill))


def or_missing(column: Column, there: Node | None, mask: Node | None, fill: Any = np.nan) -> Column:
    """The column where it is there, and the fill in the other rows of the mask."""
    return column if there is None else chosen(there, column, fill, mask, lossless=False)


def joined(columns: Sequence[Column], mask: Node | None = None) -> Column:
    """The columns end to end, with the dtype that ``pd.concat`` gives. A mask says which of them count."""
    if all(column.labels is None for column in columns) and len({c.dtype == bool for c in columns}) == 1:
        node, codes = build.concat([c.node for c in columns]), [c.code for c in columns]
        if mask is None or len(set(codes)) == 1:
            return Column(node, types=promoted(codes, node.dtype))
        return Column(node, types=inferred(build.stack(codes), mask, node.dtype))
    types = UNKNOWN if any(column.types for column in columns) else None
    if all(column.labels is not None and column.dtype == columns[0].dtype for column in columns):
        layout, leaves = unify([Value(column.layout, (column.node,)) for column in columns], any_shape=True)
        assert isinstance(layout, Labelled)
        return Column(
            build.concat([leaf for (leaf,) in leaves]), Coded(layout.labels, columns[0].dtype), types
        )
    listed, places = zip(*(column.coded(both_zeros=True) for column in columns))
    starts = np.cumsum([0, *map(len, listed)])
    position = build.concat([build.apply("add", own, int(start)) for own, start in zip(places, starts)])
    return replace(Column.of(pd.concat(listed), position), types=types)


def index_column(index: Any) -> Column:
    """The labels of a real index. Those of several levels are tuples."""
    return Column.of(pd.Series(objects(index.tolist())) if index.nlevels > 1 else pd.Series(index))
