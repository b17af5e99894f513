"""``json.dumps``. The text stands for the value, where no two values can give one text."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from privana.lifting.numpy.registry import rule
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.convert import freeze
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.proxies.unknown import Unknown
from privana.values.layouts import Items, Keyed, Labelled, Layout, OneOf, Ragged, Tensor, Value
from privana.values.written import WRITERS, Ordered, Text, Typed, by_value


def told_apart(labels: Iterable[Any]) -> None:
    texts = [str(label) for label in labels]
    if len(set(texts)) < len(texts):
        raise Untraceable("two labels are written alike")


def as_text(value: Value, writer: str, options: dict[str, Any]) -> Unknown:
    for name in set(options) - set(WRITERS[writer]):
        raise Untraceable(f"the option {name!r} of {writer} is not traced")
    return Unknown(Value(Text(value.layout, writer, tuple(options.items())), value.nodes))


def _check(layout: Layout) -> None:
    if isinstance(layout, Keyed):
        told_apart(json.dumps({key: 0}, default=str) for key in layout.keys)
    if isinstance(layout, Labelled):
        plain = not layout.shape and all(label is None or isinstance(label, str) for label in layout.labels)
    else:
        plain = isinstance(layout, Tensor | Items | Keyed | OneOf | Ragged | Typed | Ordered)
    if not plain:
        raise Untraceable("dumps is traced for numbers, strings, None, lists and dicts")
    parts = [getattr(layout, name) for name in ("inner", "item") if hasattr(layout, name)]
    for part in (*parts, *getattr(layout, "items", ()), *getattr(layout, "options", ())):
        _check(part)


@rule(json.dumps)
def _dumps(obj: Any, **options: Any) -> Unknown:
    if is_traced(options):
        raise Untraceable("an option of dumps is random")
    value = freeze(obj)
    _check(value.layout)
    return as_text(by_value(value, Ordered) if options.get("sort_keys") else value, "dumps", options)
