"""The type of a number where it is random, as after ``0 if hidden else rate``.

The graph holds such a number in its widest type. Beside it goes a node with the code of the real type,
which follows Python's and NumPy's promotion, and is read only where the number is written down.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Node, ancestors
from privana.lifting.proxies.tracer import Untraceable
from privana.values.layouts import Value
from privana.values.written import FLOAT, INT, TYPES, Typed, type_code

CODES = tuple(build.const(code) for code in range(3))
_UNKNOWN = build.placeholder("type", (), build.INT)
_UNKNOWN.bounds = INT, FLOAT


class Types(NamedTuple):
    code: Node
    evident: bool = False
    """Whether the values tell the type, as when the floats among them are never whole."""
    rows: Node | None = None
    """For a column, the mask of the rows whose values tell it."""

    @property
    def span(self) -> tuple[int, int]:
        low, high = bounds(self.code)
        return int(low), int(high)

    def known(self) -> Node:
        if _UNKNOWN in ancestors([self.code]):
            raise Untraceable("the type of a number or a gap that it writes differs between draws")
        return self.code


UNKNOWN = Types(_UNKNOWN)
"""For a rule that cannot tell. The numbers can be computed with, but not written."""


def code_of(dtype: np.dtype[np.generic], types: Types | None) -> Node:
    return CODES[type_code(dtype)] if types is None else types.code


def varying(code: Node, dtype: np.dtype[np.generic], evident: bool = False) -> Types | None:
    """The types, unless they are always that of the dtype."""
    low, high = bounds(code)
    return None if low == high == type_code(dtype) else Types(code, evident)


def widest(codes: Sequence[Node]) -> Node:
    floor = max(bounds(code)[0] for code in codes)
    open_ = [code for code in dict.fromkeys(codes) if bounds(code)[1] > floor]
    if not any(bounds(code)[0] == floor for code in open_):
        open_.append(CODES[int(floor)])
    if len(open_) > 3:
        return build.reduce("max", build.stack(open_))
    return functools.reduce(functools.partial(build.apply, "maximum"), open_)


def promoted(codes: Sequence[Node], dtype: np.dtype[np.generic], least: int = 0) -> Types | None:
    """The types of a result that is as wide as the widest operand."""
    return varying(widest([*codes, CODES[least]]), dtype)


def through(name: str, codes: Sequence[Node], dtype: np.dtype[np.generic], native: bool) -> Types | None:
    """The types of an element-wise function's result. Python's own bools count as integers."""

    def result(end: int) -> int:
        kinds = [TYPES[max(int(bounds(code)[end]), native * INT)] for code in codes]
        try:
            return type_code(build.map_dtype(name, *map(np.dtype, kinds)))
        except TypeError:  # the real code raises
            return type_code(dtype)

    low, high = result(0), result(1)
    return varying(CODES[low], dtype) if low == high else promoted(codes, dtype, low)


def typed(value: Value, types: Types | None) -> Value:
    if types is None:
        return value
    return Value(Typed(value.layout, evident=(0,) * types.evident), (*value.nodes, types.known()))
