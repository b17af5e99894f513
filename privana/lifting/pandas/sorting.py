"""Sorting and shuffling rows. They add keys to the axis, which are read only where the order matters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.graph.node import Array, Node
from privana.lifting.pandas.axes import MODERN, Axis
from privana.lifting.pandas.columns import Column
from privana.lifting.pandas.groups import ranked
from privana.lifting.pandas.indexing import sliced
from privana.lifting.pandas.tables import DataFrame, Table, as_list, axis_number, method, real_only
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.tracer import Untraceable, tracer


def sort_key(column: Column, ascending: bool) -> Node:
    """A key that puts a column in order, with its missing values last."""
    if column.labels is None:
        node = build.cast(column.node, np.promote_types(column.dtype, build.INT))
        return node if ascending else fused(build.apply("negative", node))
    ranks, level = ranked(column.labels.series())
    ranks = ranks if ascending else np.where(ranks < len(level), -ranks, 1)
    return fused(build.lookup(ranks, column.node))


@dataclass(frozen=True)
class _Quicksort:
    """The place that pandas' default sort gives each row. Only running it tells how it orders ties."""

    labels: Any
    ascending: bool
    seconds: float
    name: str = "the order of ties in sort_values"
    noisy: bool = False

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        places = np.zeros(arguments[0].shape, np.int64)
        for place, values, earlier, count in zip(places, *arguments):
            slots = earlier[:count]
            own = (
                pd.arrays.NumpyExtensionArray(values[slots])
                if self.labels is None
                else self.labels.take(np.clip(values[slots], 0, len(self.labels) - 1))
            )
            place[slots[own.argsort(ascending=self.ascending)]] = np.arange(count)
        return [places]


def _quicksorted(rows: Axis, column: Column, ascending: bool) -> Axis:
    key = sort_key(column, ascending)
    terms = column.node.inputs if column.node.applies("add", "subtract") else (column.node,)
    noisy = any(x.op == "random" and x.dtype.kind == "f" and x.shape == key.shape for x in terms)
    if noisy or (key.op == "const" and len(np.unique(key.param)) == key.size):  # there are no ties
        return replace(rows, order=(key,), open_order=False, tidy=False)
    if rows.open_order or (column.types and not column.only_text):
        return replace(rows, open_order=True, tidy=False)
    call = _Quicksort(column.labels and column.labels.series().array, ascending, 2e-5 + 3e-8 * rows.size)
    arguments = [column.node, rows.permutation, build.reduce("sum", rows.flags)]
    (places,) = build.blackbox(call, arguments, [(key.shape, np.int64)])  # type: ignore[arg-type]
    places.bounds = 0, rows.size - 1
    return replace(rows, order=(key, places), tidy=False)


@method("sort_values")
def _sort_values(
    table: Table,
    by: Any = None,
    *,
    ascending: Any = True,
    kind: str = "quicksort",
    ignore_index: bool = False,
) -> Table:
    columns = [table.data[table.slot(x)] for x in as_list(by)] if isinstance(table, DataFrame) else table.data
    directions = ascending if isinstance(ascending, list | tuple) else [ascending] * len(columns)
    pairs = list(zip(columns, map(bool, directions), strict=True))
    if len(pairs) == 1 and {"quicksort": True, "stable": False, "mergesort": False}[kind]:
        rows = _quicksorted(table.rows, *pairs[0])
    else:
        rows = table.rows.sorted_by([sort_key(*pair) for pair in pairs])
    return table.changed(rows=rows).renumbered(ignore_index)


def _extremes(ascending: bool, table: Table, n: int = 5, columns: Any = None) -> Table:
    if not MODERN or len(as_list(columns)) > 1:
        raise Untraceable("this form of nlargest or nsmallest is not traced")
    return sliced(_sort_values(table, columns, ascending=ascending, kind="stable"), slice(None, max(n, 0)))


method("nlargest")(functools.partial(_extremes, False))
method("nsmallest")(functools.partial(_extremes, True))


@method("sort_index")
def _sort_index(table: Table, *, axis: Any = 0, ascending: bool = True) -> Table:
    across = axis_number(axis) == 1
    old = table.header if across else table.rows
    if old.numbering is not None and ascending and not across:
        return table.changed(
            rows=replace(old, order=old.numbering.order, open_order=old.numbering.open_order)
        )
    if not old.labels.is_unique:
        raise Untraceable("it sorts labels that repeat")
    slots = pd.Series(np.arange(old.size), old.labels).sort_index(ascending=ascending).to_numpy()
    cleared = replace(old, order=(), open_order=False, tidy=old.tidy and not old.firsts)
    if isinstance(table, DataFrame) and across:
        return table.changed(header=cleared).at_columns(slots)
    moving = (np.diff(slots) < 0).any()
    return table.changed(rows=cleared).at_slots(slots) if moving else table.changed(rows=cleared)


@method("sample")
def _sample(
    table: Table, n: Any = None, frac: Any = None, *, random_state: Any = None, ignore_index: bool = False
) -> Table:
    real_only(n, frac, random_state)
    state, rows, seeded = tracer(), table.rows, isinstance(random_state, int | np.integer)
    if frac != 1 or seeded:
        if not rows.fixed:
            raise Untraceable("it samples some of a random number of rows")
        slots = pd.Series(np.arange(rows.size)).sample(n, frac, random_state=random_state if seeded else 0)
        if seeded:  # the attacker has the code, and so the order
            return table.at_slots(slots.to_numpy()).renumbered(ignore_index)
        n = len(slots)
    keys = state.call((np.random if random_state is None else random_state).random, rows.size)
    if not is_traced(keys):
        raise Untraceable("it samples with a generator that was seeded with a constant")
    shuffled = table.changed(rows=replace(rows, order=(keys.node,), open_order=False, tidy=False))
    result = (shuffled if n is None else sliced(shuffled, slice(n))).renumbered(ignore_index)
    state.events[-1] = replace(state.events[-1], result=result.freeze())  # verification replays the sample
    return result
