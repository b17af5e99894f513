"""The irregular result of a black box. Each use of it is a small black box too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from privana.graph.node import Node
from privana.lifting.proxies.arrays import numeric
from privana.lifting.proxies.base import Traced, call_method
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.layouts import Value


class Unknown(Traced):
    priority = 8

    def __init__(self, value: Value):
        self._value = value

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return tracer().box(function, *operands)

    def __getitem__(self, key: Any) -> Any:
        return tracer().box(operator.getitem, self, key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ("get", "count", "sum", "mean", "min", "max"):
            raise Untraceable(f"it reads {name} of {self}")
        return functools.partial(tracer().box, call_method, self, name)

    def truth(self) -> Node:
        return numeric(tracer().box(bool, self)).node

    def length(self) -> Any:
        return tracer().box(len, self)

    def freeze(self) -> Value:
        return self._value

    def __repr__(self) -> str:
        return "the irregular result of a black box"
