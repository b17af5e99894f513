"""``cut`` and ``Categorical``."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import is_finite
from privana.graph.node import Node
from privana.lifting.numpy.registry import rule
from privana.lifting.pandas.columns import Column, TooMany
from privana.lifting.pandas.dtypes import floats_if
from privana.lifting.pandas.elementwise import astype, by_values
from privana.lifting.pandas.indexes import Categorical
from privana.lifting.pandas.tables import Series, real_only
from privana.lifting.proxies.promotion import CODES
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.written import INT


def _members(node: Node, bins: Any, right: bool, include_lowest: bool) -> Node:
    """For each number, one fixed member of its bin, or NaN outside them all."""
    edges = np.unique(np.array(bins, float))
    members = np.concatenate([[np.nan], edges[1:] if right else edges[:-1], [np.nan]])
    if right and include_lowest:
        edges[0] = np.nextafter(edges[0], -np.inf)
    low, high = bounds(node)
    if (
        is_finite(node)
        and (edges[0] < low or edges[0] == -np.inf)
        and (high < edges[-1] or edges[-1] == np.inf)
    ):
        edges, members = edges[1:-1], members[1:-1]
    return build.lookup(members, build.bucket(node, edges, "left" if right else "right"))


@rule(pd.cut)
def _cut(
    x: Any, bins: Any, right: bool = True, labels: Any = None, *, include_lowest: bool = False, **options: Any
) -> Any:
    real_only(bins, labels, *options.values())
    if not np.ndim(bins) or options.get("retbins"):
        raise Untraceable("the edges of the bins depend on the data")
    series = x if isinstance(x, Series) else tracer().call(pd.Series, x)
    cut = functools.partial(
        pd.cut, bins=bins, right=right, labels=labels, include_lowest=include_lowest, **options
    )
    try:
        found = by_values(series, cut)
    except TooMany:
        members = Column(_members(series.column.node, bins, right, include_lowest))
        found = by_values(series.changed([members]), cut)
    if labels is False and (gaps := found.column.present()):
        types = floats_if(build.negate(gaps), series.rows.mask, CODES[INT], build.const(np.nan))
        found = found.changed([Column(found.column.node, types=types)])
    return found if isinstance(x, Series) else found.to_numpy() if labels is False else Categorical(found)


@rule(pd.Categorical)
def _categorical(values: Any, categories: Any = None, ordered: bool = False) -> Categorical:
    real_only(categories)
    series = tracer().call(pd.Series, values)
    if categories is None:
        raise Untraceable("the categories would depend on the data: give them")
    return Categorical(
        Series.of(series.rows, astype(series, pd.CategoricalDtype(categories, ordered)).data[0])
    )
