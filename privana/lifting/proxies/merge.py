"""Merging the values that two branches gave, so that tracing goes on once and never forks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.zeros import never_whole
from privana.graph.node import Node
from privana.lifting.proxies import arrivals
from privana.lifting.proxies.arrays import Numeric, numeric, plain, shadowed
from privana.lifting.proxies.base import Maybe, Traced, optional
from privana.lifting.proxies.labels import Labels, as_labels
from privana.lifting.proxies.promotion import Types, varying
from privana.lifting.proxies.selections import Selection
from privana.lifting.proxies.tracer import Raises, Untraceable, tracer
from privana.lifting.proxies.widths import is_narrow
from privana.values.equality import hashes_by_value, is_number
from privana.values.layouts import Labelled
from privana.values.unify import unify

_SHARED = "it changes a list, dict or array after a random branch chose it"


def is_label(value: Any) -> bool:
    """Whether a real object is an immutable atom that equals no number."""
    if isinstance(value, Traced | tuple) or is_number(value):
        return False
    return value is None or (hashes_by_value(value) and not hasattr(value, "__float__"))


def kind(value: Any) -> Any:
    """Values of one kind merge into one value. Values of different kinds are never equal."""
    if isinstance(value, Numeric | Labels):
        return ("array", type(value), value.shape) if value.shape else type(value)
    if is_number(value):
        return Numeric
    if isinstance(value, np.ndarray):
        return "array", Numeric if value.dtype.kind in "biuf" else Labels, value.shape
    if isinstance(value, tuple):
        return type(value), len(value)
    if isinstance(value, Selection):
        return "array", type(value.values), None
    if isinstance(value, list | dict):
        return list if isinstance(value, list) else dict
    if is_label(value):
        return Labels
    return type(value)


class Either(Traced):
    """A value whose kind is random, such as a count or ``None``. Operations apply to each option in turn."""

    priority = 9

    def __init__(self, options: Sequence[tuple[Node, Any]]):
        self.options = list(options)
        """Exclusive tests, one of which holds, each with a value of a different kind."""

    def each(self, function: Callable[[Any], Any]) -> Any:
        return each_option(self.options, function)

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return tracer().call(function, *operands)

    def truth(self) -> Node:
        return numeric(tracer().call(bool, self)).node

    def __getitem__(self, key: Any) -> Any:
        return self.each(lambda option: option[key])

    def __repr__(self) -> str:
        return "a value of random type"


def merge(test: Node, yes: Any, no: Any) -> Any:
    """``yes if test else no``."""
    if yes is no:
        return yes
    if test.op == "const":
        return yes if test.param else no
    yes, no = (shadowed(x) if isinstance(x, np.ndarray) else x for x in (yes, no))
    which = kind(yes)
    if which is Either or which != kind(no):
        return _merge_kinds(test, yes, no)
    if which is Numeric:
        a, b = numeric(yes), numeric(no)
        node = _merge_numbers(test, a.node, b.node)
        return plain(node, a.native or b.native, either_type(test, a, b, node))
    if which is Labels:
        return (
            yes
            if is_label(yes) and is_label(no) and yes == no and type(yes) is type(no)
            else _merge_arrays(test, yes, no)
        )
    if isinstance(yes, tuple):
        return getattr(type(yes), "_make", tuple)([merge(test, a, b) for a, b in zip(yes, no)])
    if which in (list, dict):
        merged = (_merge_lists if which is list else _merge_dicts)(test, yes, no)
        if which is list and tracer().unordered & {id(yes), id(no)}:
            tracer().unordered.add(id(merged))
    elif isinstance(yes, Selection) and yes.mask.shape == no.mask.shape:
        merged = Selection(_merge_arrays(test, yes.values, no.values), build.where(test, yes.mask, no.mask))
    elif isinstance(yes, Numeric | Labels | np.ndarray):
        merged = _merge_arrays(test, yes, no)
    elif isinstance(yes, Traced) and hasattr(type(yes), "merged"):
        merged = yes.merged(test, no)
    else:
        raise Untraceable(f"two objects of type {type(yes).__name__} cannot be merged after a random branch")
    _forbid_lost_changes(merged, yes, no)
    return merged


def either_type(test: Node, yes: Numeric, no: Numeric, merged: Node) -> Types | None:
    if yes.dtype != no.dtype and (is_narrow(yes.dtype) or is_narrow(no.dtype)):
        raise Untraceable(f"a number is a {yes.dtype} in some draws and a {no.dtype} in others")
    if yes.code is no.code:
        return yes.part_types
    evident = not merged.shape and all(
        x.types.evident if x.types else x.dtype.kind in "iu" or never_whole(x.node) for x in (yes, no)
    )
    return varying(build.where(test, yes.code, no.code), merged.dtype, evident)


def _memory(value: Any) -> Any:
    value = value.values if isinstance(value, Selection) else value
    value = value.codes if isinstance(value, Labels) else value
    return value.buffer if isinstance(value, Numeric) else value


def _forbid_lost_changes(merged: Any, *originals: Any) -> None:
    """The merged object is a copy, so a later change to one side would miss the other."""
    state = tracer()
    for original in map(_memory, originals):
        state.lock(original, _SHARED)
        if state.path.implies(state.birth(original)):  # older than the branch, so another name may hold it
            state.lock(_memory(merged), _SHARED)


def _merge_kinds(test: Node, yes: Any, no: Any) -> Either:
    def options(value: Any) -> dict[Any, tuple[Node, Any]]:
        pairs = value.options if isinstance(value, Either) else [(build.TRUE, value)]
        return {kind(option): (holds, option) for holds, option in pairs}

    first, second = options(yes), options(no)
    merged = []
    for which in first | second:
        a, b = first.get(which), second.get(which)
        holds = build.where(test, a[0] if a else build.FALSE, b[0] if b else build.FALSE)
        merged.append((holds, merge(test, a[1], b[1]) if a and b else (first | second)[which][1]))
    return Either(merged)


def _terms(node: Node) -> dict[Node, list[Node]]:
    """Each earlier value of a running total, with what has been added to it since."""
    found: dict[Node, list[Node]] = {node: []}
    while node.applies("add", "subtract") and len(found) < 8 and node.dtype == node.inputs[0].dtype:
        before, term = node.inputs
        if before.dtype == bool or term.shape != before.shape:
            break
        found[before] = [
            term if node.param == "add" else build.apply("negative", build.cast(term, node.dtype)),
            *found[node],
        ]
        node = before
    return found


def _merge_numbers(test: Node, yes: Node, no: Node) -> Node:
    """``if c: total += x`` becomes ``total + where(c, x, 0)``, so that a running total stays one sum."""
    if yes is not no and (yes.op == "map" or no.op == "map") and yes.dtype == no.dtype:
        theirs = _terms(no)
        for base, terms in _terms(yes).items():
            if base in theirs:
                return build.apply(
                    "add", base, build.where(test, _total(terms, base), _total(theirs[base], base))
                )
    return build.where(test, yes, no)


def _total(terms: list[Node], base: Node) -> Node:
    terms = [build.cast(term, base.dtype) for term in terms] or [build.const(0, base.dtype)]
    return functools.reduce(functools.partial(build.apply, "add"), terms)


def _merge_arrays(test: Node, yes: Any, no: Any) -> Any:
    sides = [Labels(numeric(0), (x,)) if is_label(x) else as_labels(x) for x in (yes, no)]
    if not isinstance(sides[0], Labels):
        first, second = numeric(yes), numeric(no)
        node = _merge_numbers(test, first.node, second.node)
        return Numeric(node, types=either_type(test, first, second, node))
    layout, ((a,), (b,)) = unify([side.freeze() for side in sides])
    assert isinstance(layout, Labelled)
    return Labels(Numeric(build.where(test, a, b)), layout.labels)


def _presence(entry: Any) -> tuple[Any, Node]:
    return (entry.value, entry.path.condition) if isinstance(entry, Maybe) else (entry, build.TRUE)


def _merge_entries(container: Any, test: Node, yes: list[Any], no: list[Any]) -> Any:
    """One entry from at most one on each side."""
    (a, in_a), (b, in_b) = (_presence(side[0]) if side else (None, build.FALSE) for side in (yes, no))
    value = merge(test, a, b) if yes and no else a if yes else b
    return optional(container, value, build.where(test, in_a, in_b))


def _merge_lists(test: Node, yes: list[Any], no: list[Any]) -> list[Any]:
    merged: list[Any] = tracer().born([])
    tracer().step(len(yes) + len(no))
    merged += [
        _merge_entries(merged, test, yes[i : i + 1], no[i : i + 1]) for i in range(max(len(yes), len(no)))
    ]
    return merged


def _places(keys: Iterable[Any], among: Iterable[Any]) -> list[int]:
    places = {key: i for i, key in enumerate(among)}
    return [places.get(key, 0) for key in keys]


def _merge_dicts(test: Node, yes: dict[Any, Any], no: dict[Any, Any]) -> dict[Any, Any]:
    merged = tracer().born(yes.copy())
    merged.clear()
    tracer().step(len(yes) + len(no))
    for key in {**yes, **no}:
        merged[key] = _merge_entries(
            merged, test, *([side[key]] if key in side else [] for side in (yes, no))
        )
    if [key for key in merged if key in no] != list(no) or tracer().unordered & {id(yes), id(no)}:
        sides = [(arrivals.ranks_of(side), _places(merged, side)) for side in (yes, no)]

        def ranks() -> Node:
            return build.where(
                test, *(build.gather(own(), at) if any(at) else 0 * np.array(at) for own, at in sides)
            )

        arrivals.set_order(merged, ranks, (_presence(entry)[1] for entry in merged.values()))
    return merged  # type: ignore[no-any-return]


def each_option(options: Sequence[tuple[Node, Any]], function: Callable[[Any], Any]) -> Any:
    """Apply a function to each of some exclusive options under its test, and merge the results."""
    state, results = tracer(), []
    for test, option in options:
        with state.under(None if test is build.TRUE else test):
            try:
                results.append((test, function(option)))
            except Raises:
                state.fault()
            except (TypeError, AttributeError):
                if not (isinstance(option, Labels) or is_label(option)):
                    raise
                state.fault()  # such as None + 1, which the real code should never reach
    if not results:
        raise Raises("it raises for every value")
    merged = results.pop()[1]
    for test, result in reversed(results):
        merged = merge(test, result, merged)
    return merged
