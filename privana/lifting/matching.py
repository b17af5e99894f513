"""Conditions that one leaf holds what was observed, and that rows are in the observed order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Array, Node
from privana.graph.patterns import conjuncts
from privana.values.canonical import sort_keys
from privana.values.equality import dissect, equal_key, is_missing, is_number, is_pandas, key, label_key
from privana.values.layouts import Labelled, Layout, Opaque, objects
from privana.values.unify import recode
from privana.values.written import type_code

Reading = Callable[[Node, Any], Node]
"""The test that some numbers were read as the given ones."""


def as_written(value: Node, seen: Any) -> Node:
    """The exact reading in which the types of numbers, the order of keys and the sign of zero count."""
    return build.same(value, seen)


def as_typed(value: Node, seen: Any) -> Node:
    """The same, for numbers whose type has been tested apart."""
    return build.same(value, seen)


def all_of(tests: Sequence[Node]) -> Node:
    if any(test.op == "const" and not test.param.all() for test in tests):
        return build.FALSE
    tests = [build.overall("all", test) for test in tests if test.op != "const"]
    return build.both(*tests) if len(tests) < 3 else build.reduce("all", build.stack(tests))


def listed_items(observed: Any) -> list[Any] | None:
    if isinstance(observed, list | tuple | range) or (isinstance(observed, np.ndarray) and observed.ndim):
        return list(observed)
    return list(observed) if is_pandas(observed, "Series", "Index") else None


def _elements(observed: Any, shape: tuple[int, ...]) -> Array | None:
    """The observed value as an object array of the shape, if it has it."""
    if not shape:
        return objects(
            [observed[()] if isinstance(observed, np.ndarray) and not observed.ndim else observed]
        ).reshape(())
    rows = listed_items(observed.to_numpy() if is_pandas(observed, "DataFrame") else observed)
    if rows is None or len(rows) != shape[0]:
        return None
    if len(shape) == 1:
        return objects(rows)
    parts = [part for row in rows if (part := _elements(row, shape[1:])) is not None]
    return np.array(parts, dtype=object).reshape(shape) if len(parts) == len(rows) else None


def leaf_matches(layout: Layout, node: Node, observed: Any, read: Reading) -> Node:
    elements = _elements(observed, node.shape)
    if elements is None:
        return build.FALSE
    flat = elements.ravel().tolist()
    if isinstance(layout, Opaque):
        return opaque_matches(Opaque(node.shape), [node], elements if node.shape else flat[0], read)
    if isinstance(layout, Labelled):
        name = key if read is as_written else label_key
        places: dict[Hashable, int] = {}
        node = recode(node, [places.setdefault(name(label), i) for i, label in enumerate(layout.labels)])
        codes = [places.get(name(x), -1) if isinstance(x, Hashable) else -1 for x in flat]
        return (
            build.FALSE
            if -1 in codes
            else all_of([build.same(node, np.reshape(codes, node.shape).astype(int))])
        )
    if not all(is_number(x) or is_missing(x) for x in flat):
        return build.FALSE
    numbers = np.array([np.nan if is_missing(x) else x for x in flat]).reshape(node.shape)
    if read is as_written and any(
        type_code(np.asarray(x).dtype) != type_code(node.dtype) for x in flat if not is_missing(x)
    ):
        return build.FALSE
    if (
        read in (as_written, as_typed)
        and node.dtype.kind == "f"
        and (zeros := np.flatnonzero(numbers == 0)).size
    ):
        minus = build.gather(negative_zeros([node])[0] or build.const(np.zeros(node.shape, bool)), zeros)
        signs = build.same(minus, np.signbit(numbers.astype(float).ravel()[zeros]))
        return all_of([signs, build.same(node, numbers.astype(node.dtype))])
    if read not in (build.same, as_written, as_typed) and node.dtype != bool:
        return all_of([read(node, numbers.astype(float))])
    if node.dtype.kind == "f":
        return all_of([build.same(node, numbers.astype(node.dtype))])
    if numbers.dtype == object or not (np.isfinite(numbers) & (numbers == np.round(numbers * 1))).all():
        return build.FALSE
    return all_of(
        [build.same(node, numbers.astype(numbers.dtype if numbers.dtype.kind == "u" else build.INT))]
    )


class _Comparison:
    """A black box that lines an irregular value up with the observed one, for samplers to approach."""

    name, noisy, seconds = "comparison", False, 3e-5

    def __init__(self, observed: Any, written: bool, layout: Layout):
        self._written, self._layout = written, layout
        self._unnamed = is_pandas(observed, "Series") and observed.name is None
        self.form, self.numbers = dissect(observed, written)

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        alike, numbers = np.zeros(draws, bool), np.full((draws, len(self.numbers)), np.nan)
        for i, leaves in enumerate(zip(*arguments)):
            value = self._layout.decode(leaves)
            form, found = dissect(
                value.rename(None) if self._unnamed and is_pandas(value, "Series") else value, self._written
            )
            if form == self.form:
                alike[i], numbers[i] = True, found
        return [alike, numbers]


def opaque_matches(layout: Layout, nodes: Sequence[Node], observed: Any, read: Reading) -> Node:
    comparison = _Comparison(observed, read is as_written, layout)
    alike, numbers = build.blackbox(comparison, nodes, [((), bool), ((len(comparison.numbers),), float)])
    return all_of([alike, read(numbers, np.array(comparison.numbers))] if comparison.numbers else [alike])


def rising(keys: Sequence[Node], slots: list[int]) -> Node:
    """Whether rows with these keys are in order. NaN comes last, and the slots settle ties."""

    def below(a: Node, b: Node) -> Node:
        missing = [build.apply("isnan", x) if x.dtype.kind == "f" else build.FALSE for x in (a, b)]
        return build.either(build.apply("less", a, b), build.both(build.negate(missing[0]), missing[1]))

    tied, tests = build.const(np.ones(max(len(slots) - 1, 0), bool)), []
    pairs = np.arange(tied.size)
    for node in (*keys, build.const(slots)):
        a, b = build.gather(node, pairs), build.gather(node, pairs + 1)
        tests.append(build.negate(build.both(tied, below(b, a))))
        tied = build.both(tied, build.negate(below(a, b)))
        if tied.op == "const":
            pairs, tied = pairs[tied.param], build.const(tied.param[tied.param])
    return all_of([test for test in tests if test.size])


def in_order(ranks: Node, slots: list[int], held: Node) -> Node:
    """Whether the slots come in this order. Sort keys that ``held`` fixes leave only their ties to test."""
    known: dict[Node, dict[int, Any]] = defaultdict(dict)
    for test in conjuncts([held]):
        fixes = test.applies("equal", "close") and test.inputs[1].op == "const"
        node, value = (test.inputs[0], test.inputs[1].param) if fixes else (test, True)
        if node.op == "gather" and node.size == np.size(value) == 1:
            known[node.inputs[0]][node.param.item()] = np.asarray(value).item()

    def at_slots(node: Node) -> Node:
        if slots and known[node].keys() >= set(slots):
            return build.const([known[node][slot] for slot in slots], node.dtype)
        if node.applies("negative", "logical_not") and (inner := at_slots(node.inputs[0])).op == "const":
            return build.apply(node.param, inner)
        return build.gather(node, slots)

    keys = sort_keys(ranks.inputs[0]) if ranks.op == "argsort" else None
    return rising([at_slots(node) for node in keys or [ranks]], slots)


def locate(labels: Any, wanted: Any) -> list[int] | None:
    if not isinstance(labels, list) and labels.equals(wanted):
        return list(range(len(labels)))
    position = {equal_key(label): i for i, label in enumerate(labels)}
    found = [position.get(equal_key(label), -1) for label in wanted]
    if len(position) < len(labels):
        raise SpecificationError(
            "The output's index repeats labels, so rows cannot be matched. Reset it in the function."
        )
    return None if -1 in found or len(set(found)) < len(found) else found
