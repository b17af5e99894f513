"""Methods of real lists and dicts that hold random values, or that run in a random branch."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

from privana.graph import build
from privana.lifting.numpy.folds import sort_items
from privana.lifting.numpy.iterables import count_into, mapped, shallow_copy, update, view
from privana.lifting.numpy.operators import equal, flag
from privana.lifting.proxies import containers
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.containers import append, collect, entries
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.equality import is_pandas


def extend(items: list[Any], source: Any) -> None:
    for item, there in list(entries(source)):
        with tracer().under(there):
            append(items, item)


def _count(items: Any, wanted: Any) -> Any:
    return tracer().call(sum, mapped(lambda item: flag(equal(item, wanted)), items))


def _index(items: Any, wanted: Any) -> Any:
    found = (
        (i, build.both(there or build.TRUE, equal(item, wanted)))
        for i, (item, there) in enumerate(containers.compact(items))
    )
    return tracer().call(next, containers.Stream(collect(found)))


def _sort(items: list[Any], **options: Any) -> None:
    state = tracer()
    if state.guard(items) is not None:
        raise Untraceable("it sorts a list in place in a random branch")
    ordered = sort_items(items, **options)
    items[:] = ordered
    state.uncertain[id(items)] = state.uncertain.get(id(ordered), 0)
    state.unordered.discard(id(items))
    state.arrivals.pop(id(items), None)


def _rearrange(name: str, container: Any, *args: Any) -> Any:
    """A change that only moves or removes whole entries is safe where every entry is certain."""
    if tracer().guard(container) is not None or containers.is_uncertain(container):
        raise Untraceable(f"{name} is called in a random branch, or on something of random length")
    if containers.is_unordered(container):
        raise Untraceable(f"{name} is called on something whose order is random")
    return getattr(container, name)(*args)


def _update(mapping: dict[Any, Any], source: Any = (), **named: Any) -> None:
    if not isinstance(mapping, collections.Counter):
        update(mapping, source, **named)
    elif named or isinstance(source, dict):
        raise Untraceable("a Counter is updated from a dict")
    else:
        count_into(mapping, source)


def _assign(frame: Any, /, **columns: Any) -> Any:
    if is_traced(columns) or any(map(callable, columns.values())):
        return tracer().call(type(frame).assign, frame, **columns)
    return tracer().born(frame.assign(**columns))


_LIST: dict[str, Callable[..., Any]] = {
    "append": append,
    "extend": extend,
    "copy": shallow_copy,
    "sort": _sort,
    **{name: functools.partial(_rearrange, name) for name in ("insert", "pop", "reverse", "clear")},
}
_SEARCHES: dict[str, Callable[..., Any]] = {"count": _count, "index": _index}
_DICT: dict[str, Callable[..., Any]] = {
    "get": lambda mapping, key, default=None: containers.fetch(mapping, key, default),
    "setdefault": containers.set_default,
    "update": _update,
    "copy": shallow_copy,
    "total": lambda counter: tracer().call(sum, view(counter, "values")),
    **{name: functools.partial(view, which=name) for name in ("keys", "values", "items")},
    "pop": containers.remove,
    "clear": functools.partial(_rearrange, "clear"),
}


def method_rule(owner: Any, name: str, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """The rule, if any, for a method of a real list, tuple or dict. It takes the owner first."""
    if name == "assign" and is_pandas(owner, "DataFrame"):
        return _assign
    if name in _SEARCHES and isinstance(owner, list | tuple):
        return _SEARCHES[name] if is_traced((owner, args)) else None
    return (
        _LIST.get(name) if isinstance(owner, list) else _DICT.get(name) if isinstance(owner, dict) else None
    )
