"""Reading and writing items, for arrays, lists and dicts, where the key or the contents are random."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.node import Node
from privana.lifting.numpy.registry import array, dense, few_pairs, rule
from privana.lifting.proxies import containers
from privana.lifting.proxies.arrays import Numeric, numeric, shadowed
from privana.lifting.proxies.base import Traced, is_traced
from privana.lifting.proxies.cases import branches, by_cases, checked_index, select
from privana.lifting.proxies.labels import Labels
from privana.lifting.proxies.merge import each_option, merge
from privana.lifting.proxies.selections import Dense, Selection, equivalent, like, node_of
from privana.lifting.proxies.tracer import Untraceable, tracer


@rule(operator.getitem, always=True)
def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, np.ndarray):
        container = array(container) if is_traced(key) else shadowed(container)
    if isinstance(container, Labels) and not container.shape:
        return by_cases(operator.getitem, [container, key], {})
    if isinstance(container, Numeric | Labels):
        return _random_item(container, key) if is_traced(key) else container.moved(lambda index: index[key])
    if isinstance(container, Selection):
        return _selection_item(container, key)
    if isinstance(container, dict):
        return containers.fetch(container, key)
    if isinstance(container, list | tuple | str | range) and (
        is_traced(key) or containers.is_uncertain(container)
    ):
        return _sequence_item(container, key)
    if is_traced(key) and not isinstance(container, Traced):
        return tracer().call(container.__getitem__, key)
    if containers.is_unordered(container):
        containers.entries(container)  # refuses
    return container[key]


def _in_slice(key: slice, count: int, length: Any) -> Node:
    """Which of ``count`` positions a slice with random ends keeps, of an array of the given length."""
    if key.step is not None:
        raise Untraceable("a slice with a step has random ends")
    kept = build.const(np.ones(count, bool))
    for end, compare in ((key.start, "greater_equal"), (key.stop, "less")):
        if end is not None:
            end = merge(numeric(end < 0).node, end + length, end)
            kept = build.both(kept, build.apply(compare, np.arange(count), numeric(end).node))
    return kept


def _sequence_item(items: Any, key: Any) -> Any:
    found, length = containers.compact(items), containers.length(items)
    if not isinstance(key, slice):
        return select(checked_index(key, length), [item for item, _ in found])
    if not isinstance(items, list):
        raise Untraceable(f"a {type(items).__name__} is cut to a random length")
    kept = _in_slice(key, len(found), length)
    flags = [build.both(there or build.TRUE, build.gather(kept, i)) for i, (_, there) in enumerate(found)]
    return containers.collect(
        (item, flag) for (item, _), flag in zip(found, flags) if flag.op != "const" or flag.param
    )


def _selection_item(selection: Selection, key: Any) -> Any:
    if isinstance(key, tuple) and isinstance(key[0], slice) and key[0] == slice(None):
        return Selection(selection.values[key], selection.mask, selection.prefix)
    if isinstance(key, Selection) and key.dtype == bool and equivalent(key.mask, selection.mask):
        return Selection(selection.values, build.both(selection.mask, node_of(key.values)))
    packed, length = selection.compact(), selection.length()
    if isinstance(key, slice):
        kept = build.both(packed.mask, _in_slice(key, packed.mask.size, length))
        return Selection(packed.values, kept, prefix=key.start is None)
    if numeric(key).dtype == bool or isinstance(key, tuple):
        raise Untraceable("this index into an array of random length is not traced")
    return like(packed.values, build.take(node_of(packed.values), checked_index(key, length)))


def _random_item(x: Dense, key: Any) -> Any:
    if isinstance(key, slice):
        return Selection(x.copy(), _in_slice(key, x.shape[0], x.shape[0]), prefix=key.start is None)
    if isinstance(key, tuple):
        return _random_item(x, key[0]) if len(key) == 1 else _random_items(x, key)
    key = array(key)
    if isinstance(key, Selection):
        if key.dtype == bool:
            raise Untraceable("a mask has a random length")
        return Selection(_random_item(x, key.values), key.mask, key.prefix)
    if key.dtype != bool:
        return like(x, build.take(node_of(x), checked_index(key, x.shape[0])))
    if not key.shape or key.shape != x.shape[: key.ndim]:
        raise Untraceable("a mask does not fit the array")
    return Selection(x.reshape(-1, *x.shape[key.ndim :]).copy(), node_of(key.reshape(-1)))


def _random_items(x: Dense, key: tuple[Any, ...]) -> Any:
    if not any(isinstance(part, slice) or part is None or part is ... for part in key):
        flat: Any = 0
        for part, size in zip(key, x.shape):
            if numeric(part).dtype == bool:
                raise Untraceable("a random mask is one of several indices")
            flat = flat * size + Numeric(checked_index(part, size))
        return like(x, build.take(node_of(x.reshape(-1, *x.shape[len(key) :])), flat.node))
    (axis,) = (i for i, part in enumerate(key) if is_traced(part))
    if not all(isinstance(part, slice | int) for part in key[:axis] + key[axis + 1 :]):
        raise Untraceable("this mixture of indices is not traced")
    rest = x[(*key[:axis], slice(None), *key[axis + 1 :])]
    axis = sum(isinstance(part, slice) for part in key[:axis])
    picked = _random_item(np.moveaxis(rest, axis, 0), next(part for part in key if is_traced(part)))
    if not axis:
        return picked
    new = picked.ndim - rest.ndim + 1
    return np.moveaxis(picked, list(range(new)), list(range(axis, axis + new)))


rule(np.take)(
    lambda a, indices, axis=None: (
        dense(a).ravel()[indices]
        if axis is None
        else dense(a)[(slice(None),) * (axis % dense(a).ndim) + (indices,)]
    )
)


@rule(operator.setitem, always=True)
def set_item(container: Any, key: Any, value: Any) -> None:
    state = tracer()
    if isinstance(container, np.ndarray):
        container = shadowed(container)
    if isinstance(container, np.ndarray):
        if state.guard(container.base if container.base is not None else container) is None and not is_traced(
            (key, value)
        ):
            container[key] = value
            return
        container = shadowed(container, create=True)
    if isinstance(container, Numeric):
        _write(container, key, value)
    elif isinstance(container, Labels):
        _write_labels(container, key, value)
    elif isinstance(container, dict):
        each_option(branches(key), lambda option: containers.store(container, option, value))
    elif isinstance(container, list) and not containers.is_uncertain(container):
        _write_list(container, key, value)
    elif (
        isinstance(container, Traced)
        and type(container).__setitem__ is not Selection.__setitem__
        or state.guard(container) is None
        and not is_traced((container, key, value))
    ):
        container[key] = value
    else:
        raise Untraceable(f"assignment into a {type(container).__name__} here is not traced")


def _write_list(items: list[Any], key: Any, value: Any) -> None:
    guard = tracer().guard(items)
    if isinstance(key, slice):
        if guard is not None:
            raise Untraceable("a slice of a list is assigned in a random branch")
        items[key] = containers.certain(value)
    elif is_traced(key):
        position = checked_index(key, len(items))
        tracer().step(len(items))
        for i, old in enumerate(items):
            items[i] = merge(build.both(guard or build.TRUE, build.apply("equal", position, i)), value, old)
    else:
        items[key] = value if guard is None else merge(guard, value, items[key])


def _write_labels(x: Labels, key: Any, value: Any) -> None:
    new = dense(value)
    if not isinstance(new, Labels) or x.dtype.kind == new.dtype.kind == "U" and new.dtype > x.dtype:
        raise Untraceable("NumPy may convert, or cut short, what is written to an array of strings")
    _write(x.codes, key, x.admit(new))


def _write(x: Numeric, key: Any, value: Any) -> None:
    assert x.buffer is not None
    if x.types:
        raise Untraceable("it writes to an array whose dtype is random")
    guard = tracer().guard(x.buffer)
    if isinstance(key, tuple) and len(key) == 1:
        key = key[0]
    if is_traced(key):
        chosen, value = _chosen(x, key, value)
        guard, key = build.both(guard or build.TRUE, chosen), ...
    target = np.asarray(x.index[key])
    new = Numeric(build.broadcast(build.cast(numeric(value).node, x.dtype), target.shape))
    if guard is not None:
        old = Numeric.view(x.buffer, target)
        new = (
            numeric(merge(guard, new, old))
            if not target.shape
            else Numeric(build.where(guard, new.node, old.node))
        )
    tracer().step(target.size // 1000)
    x.buffer.write(target, new.node)


def _chosen(x: Numeric, key: Any, value: Any) -> tuple[Node, Any]:
    """The mask of the elements that a random key assigns, and the values lined up with the array."""
    if isinstance(key, tuple):
        flat = _random_items(Numeric(build.const(build.positions(x.shape))), key)
        chosen = numeric(np.isin(build.positions(x.shape), flat)).node
    elif isinstance(key, slice):
        chosen = _in_slice(key, x.shape[0], x.shape[0])
    elif (key := array(key)).dtype == bool:
        chosen = numeric(key).node
        if isinstance(value, Selection) and x.ndim == 1 and equivalent(value.mask, chosen):
            return chosen, value.values
    else:
        index, mask = (key.values, key.mask) if isinstance(key, Selection) else (key, None)
        weights = None if mask is None else build.cast(mask, build.INT)
        chosen = build.truth(build.bincount(checked_index(index, x.shape[0]), x.shape[0], weights))
        if numeric(value).shape == index.shape and x.ndim == index.ndim == 1 and mask is None:
            few_pairs(x, index)
            # The last write to each position wins.
            hits = Numeric(checked_index(index, x.size)) == np.arange(x.size)[:, None]
            return chosen, numeric(value)[np.max(hits * np.arange(index.size), axis=1)]
    if numeric(value).shape:
        raise Untraceable("several values are written to random positions")
    return build.reshape(chosen, chosen.shape + (1,) * (x.ndim - chosen.ndim)), value
