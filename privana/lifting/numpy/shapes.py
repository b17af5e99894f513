"""Functions that make arrays, or only move their elements. NumPy itself does the moving, on positions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.lifting.numpy.registry import array, dense, rule, types_of
from privana.lifting.proxies.arrays import Numeric, numeric
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.containers import certain, collect, entries
from privana.lifting.proxies.labels import Labels, from_table, relabelled
from privana.lifting.proxies.promotion import promoted
from privana.lifting.proxies.selections import Dense, Selection, like, node_of
from privana.lifting.proxies.tracer import Untraceable
from privana.values.layouts import Labelled
from privana.values.unify import unify

_MOVES = """reshape ravel transpose swapaxes moveaxis squeeze expand_dims flip flipud fliplr
    roll repeat tile broadcast_to atleast_1d atleast_2d diagonal delete rot90""".split()


def _move(function: Callable[..., Any], x: Any, *args: Any, **options: Any) -> Any:
    if is_traced((args, options)):
        raise Untraceable(f"{function.__name__} is given a random shape, count or position")
    x = array(x)
    if not isinstance(x, Selection):
        return x.moved(lambda index: function(index, *args, **options))
    if function is np.ravel and x.ndim == 1:
        return x
    raise Untraceable(f"{function.__name__} is given an array of random length")


def _split(function: Callable[..., Any], x: Any, *args: Any, **options: Any) -> list[Any]:
    x = dense(x)
    count = len(function(np.empty(x.shape), *args, **options))
    return [x.moved(lambda index, i=i: function(index, *args, **options)[i]) for i in range(count)]


def joined(parts: Sequence[Dense], join: Callable[[list[Any]], Any]) -> Dense:
    """Apply a NumPy function that puts several arrays together."""
    layout, leaves = unify(
        [(Numeric(x.node) if isinstance(x, Numeric) else x).freeze() for x in parts], any_shape=True
    )
    starts = np.cumsum([0, *(part.size for part in parts)])
    index = join([start + build.positions(part.shape) for start, part in zip(starts, parts)])
    result = Numeric(build.gather(build.concat([leaf for (leaf,) in leaves]), index))
    if isinstance(layout, Labelled):
        return Labels(result, layout.labels)
    result.types = promoted([part.code for part in parts], result.dtype)
    return result


def _join(function: Callable[..., Any], arrays: Any, *args: Any, **options: Any) -> Any:
    if set(options) - {"axis"}:
        raise Untraceable(f"{function.__name__} is given {', '.join(options)}")
    parts = [array(part) for part in certain(arrays)]
    values = [part.values if isinstance(part, Selection) else part for part in parts]
    result = joined(values, lambda indices: function(indices, *args, **options))
    if not any(isinstance(part, Selection) for part in parts):
        return result
    if result.ndim != 1:
        raise Untraceable("it stacks arrays of random length")
    masks = [
        part.mask if isinstance(part, Selection) else build.const(np.ones(part.size, bool)) for part in parts
    ]
    return Selection(result, build.concat(masks))


for _name in _MOVES:
    rule(getattr(np, _name))(functools.partial(_move, getattr(np, _name)))
for _name in ("split", "array_split"):
    rule(getattr(np, _name))(functools.partial(_split, getattr(np, _name)))
for _function in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack):
    rule(_function)(functools.partial(_join, _function))


@rule(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    parts = [array(arr), array(values)]
    return _join(
        np.concatenate, parts if axis is not None else [np.ravel(part) for part in parts], axis=axis or 0
    )


def _of_one_dtype(value: Any) -> Dense:
    if types_of(x := dense(value)):
        raise Untraceable("numbers are converted to a dtype that is random")
    return x


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    first = _of_one_dtype(arr)
    return joined([first, _asarray(values, first.dtype)], lambda pair: np.insert(pair[0], obj, pair[1], axis))


@rule(np.pad)
def _pad(values: Any, pad_width: Any, constant_values: Any = 0) -> Any:
    first = _of_one_dtype(values)
    parts = [first, _asarray(constant_values, first.dtype).reshape(())]
    return joined(parts, lambda pair: np.pad(pair[0], pad_width, constant_values=pair[1]))


@rule(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None) -> Any:
    x = array(a)
    if dtype is None or (x.dtype == dtype and not types_of(x)):
        return x
    if isinstance(x, Selection):
        return Selection(_asarray(x.values, dtype), x.mask, x.prefix)
    if isinstance(x, Labels):
        return from_table(x.table.astype(dtype), x.codes.node)
    if np.dtype(dtype).kind not in "biuf":
        return relabelled(x, lambda values: values.astype(dtype))
    return Numeric(build.cast(x.node, np.dtype(dtype)))


@rule(np.array, np.copy)
def _copy(a: Any, dtype: Any = None) -> Any:
    x = _asarray(a, dtype)
    if isinstance(x, Selection):
        return Selection(_copy(x.values), x.mask, x.prefix)
    return Numeric(x.node, types=x.types) if isinstance(x, Numeric) else like(x, node_of(x))


@rule(np.fromiter)
def _fromiter(iterable: Any, dtype: Any) -> Any:
    return _asarray(collect(entries(iterable)), dtype)


for _type in (np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.float32, np.float64):
    rule(_type)(functools.partial(_copy, dtype=_type))


@rule(np.ndarray.tolist)
def _tolist(x: Any) -> Any:
    x = array(x)
    if not x.ndim:
        return Numeric(x.node, True, x.types) if isinstance(x, Numeric) else x
    return collect((_tolist(item), there) for item, there in x.entries())


@rule(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _copy(_move(np.broadcast_to, fill_value, shape), dtype)


@rule(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    x = array(a)
    if isinstance(x, Selection):
        return Selection(_full_like(x.values, fill_value, dtype), x.mask, x.prefix)
    result = _full(x.shape, fill_value, dtype or numeric(x).dtype)
    if dtype is None and types_of(x):
        if is_traced(fill_value) or fill_value not in (0, 1):
            raise Untraceable("it fills an array whose dtype is random")
        result.types = types_of(x)
    return result


rule(np.zeros_like, np.empty_like)(lambda a, dtype=None: _full_like(a, 0, dtype))
rule(np.ones_like)(lambda a, dtype=None: _full_like(a, 1, dtype))
rule(np.shape)(lambda a: array(a).shape)
rule(np.ndim)(lambda a: array(a).ndim)
rule(np.size)(lambda a, axis=None: array(a).size if axis is None else array(a).shape[axis])
rule(np.isscalar)(lambda a: isinstance(a, Numeric | Labels) and not a.shape)
