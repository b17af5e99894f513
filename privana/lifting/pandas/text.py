"""``to_csv`` and ``to_json``. The text stands for the table, once all that it does not show is taken out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.support import fused, is_finite
from privana.lifting.numpy.elementwise import rounded
from privana.lifting.numpy.text import as_text, told_apart
from privana.lifting.pandas.columns import Column
from privana.lifting.pandas.tables import Table, method, real_only
from privana.lifting.proxies.tracer import Untraceable

_JSON_DIGITS = 10
_JSON_EXPONENT_BELOW = 1e-15


def _text(writer: str, table: Table, indexed: bool, headed: bool, options: dict[str, Any]) -> Any:
    real_only(*options.values())
    if not (headed or table.header.fixed):
        raise Untraceable(f"{writer} may not show which columns a table has")
    shown = [column.labels.values for column in table.data if column.labels]
    shown += [axis.index.unique() for axis in (table.header, *[table.rows] * indexed)]
    for labels in shown:
        told_apart(["" if pd.isna(label) is True else label for label in labels])
        if writer == "to_json" and any(isinstance(x, pd.Timestamp | pd.Timedelta) for x in labels):
            raise Untraceable("to_json rounds times")
    return as_text(table.renumbered(not indexed).freeze(), writer, options)


@method("to_csv")
def _to_csv(table: Table, **options: Any) -> Any:
    return _text(
        "to_csv", table, bool(options.get("index", True)), options.get("header", True) is True, options
    )


def _as_json(column: Column) -> Column:
    if column.labels is not None and column.dtype.kind == "f":
        raise Untraceable("to_json rounds the numbers of a nullable column")
    if column.node.dtype.kind != "f" or has_density(column.node):
        return column
    x = build.cast(column.node, build.FLOAT)
    node = build.apply("add", rounded(x, _JSON_DIGITS), 0.0)  # -0.0 is written as 0.0
    if bounds(x)[0] < 0:  # but a small negative number as -0.0
        node = build.where(build.both(build.apply("less", x, 0), build.apply("equal", node, 0)), -1e-11, node)
    tiny = build.apply("less", build.apply("absolute", x), _JSON_EXPONENT_BELOW)
    node = build.where(tiny, build.apply("add", x, 0.0), node)
    if not is_finite(node):  # an infinity is written as null
        node = build.where(build.apply("isinf", node), np.nan, node)
    return replace(column, node=fused(node))


@method("to_json")
def _to_json(table: Table, **options: Any) -> Any:
    orient = options.get("orient") or ("columns" if table.ndim == 2 else "index")
    if orient == "table":
        raise Untraceable("to_json writes the dtypes")
    indexed = orient not in ("records", "values")
    return _text("to_json", table.each(_as_json), indexed, orient in ("columns", "split"), options)
