"""When a column of integers turns into floats: pandas decides by the values, so it differs between draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.graph.analysis.zeros import never_whole
from privana.graph.node import Node
from privana.lifting.proxies.promotion import CODES, UNKNOWN, Types, varying, widest
from privana.values.written import BOOL, FLOAT, type_code


def somewhere(test: Node, mask: Node | None) -> Node:
    return build.overall("any", fused(build.both(test, mask or build.TRUE)))


def floats_if(test: Node, mask: Node | None, code: Node, fill: Node | None = None) -> Types | None:
    """The types of a column that holds floats if the test holds in some row, which then has the fill."""
    if code is CODES[FLOAT]:
        return None
    evident = code.op == "const" and fill is not None and never_whole(fill)
    found = varying(build.where(somewhere(test, mask), FLOAT, code), build.FLOAT, evident)
    return found and found._replace(rows=mask)


def inferred(codes: Node, mask: Node | None, dtype: np.dtype[Any]) -> Types | None:
    """The types of a column that is made of scalars with these types."""
    if dtype.kind not in "biuf" or (codes.op == "const" and (codes.param == type_code(dtype)).all()):
        return None
    return varying(build.reduce("max", build.where(mask or build.TRUE, codes, BOOL)), dtype)


def by_trial(
    function: Callable[..., Any], listed: Sequence[Any], result: Any, types: Sequence[Types | None]
) -> tuple[np.ndarray[Any, Any], Node] | Types | None:
    """For a function that gave floats: the values that force floats, and the type without them.

    pandas itself is asked, on the rows whose results are whole numbers.
    """
    whole = (result == np.rint(result)).to_numpy() & np.isfinite(result.to_numpy())
    for values, own in zip(listed, types):
        whole = whole & (
            np.isfinite(values.to_numpy()) & (values == np.rint(values)).to_numpy() if own else True
        )
    try:
        narrow = function(*(x[whole].astype(np.int64) if own else x[whole] for x, own in zip(listed, types)))
    except (ValueError, TypeError):
        return UNKNOWN
    if not whole.any() or narrow.dtype.kind not in "biu":
        return None
    return ~whole, widest([CODES[type_code(narrow.dtype)], *(own.code for own in types if own)])
