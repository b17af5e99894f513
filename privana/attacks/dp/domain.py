"""The inputs that a mechanism must be private on, as points with one coordinate for each element.

Arrays of one length are the columns of one table, so a *record* is a row of all of them. A scalar is a
record by itself.
"""

from __future__ import annotations

import copy
import hashlib
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from privana.attacks.dp.supports import Support, supports_of
from privana.errors import SpecificationError, TooLarge
from privana.graph import build
from privana.graph.kernels import close
from privana.graph.node import Array, Node, ancestors
from privana.graph.operations import COMPARISONS
from privana.spec.inputs import Input
from privana.spec.program import Dataset, Program
from privana.values.equality import equal_key, label_key
from privana.values.layouts import Frame, Labelled, Layout, Value

MOST_ELEMENTS = 1_000_000


class Point(NamedTuple):
    at: Array
    """For each element, its value, or its row in the table of its support."""
    absent: int | None = None
    """The record that has been removed, if one has."""

    @property
    def key(self) -> tuple[bytes, int | None]:
        return hashlib.blake2b(self.at.tobytes(), digest_size=16).digest(), self.absent


class Domain:
    """The supports of a program's priors. An endless one is searched out to ``reach``."""

    def __init__(self, program: Program, reach: float = 1000.0):
        if program.observations or any(
            item.known or getattr(item, "known_columns", ()) for item in program.inputs.values()
        ):
            raise SpecificationError(
                "Differential privacy is a property of the mechanism on its whole domain, whatever the "
                "attacker has seen or knows. Audit the program without given(), assuming() and known=."
            )
        self.program = program
        names = {item: name for name, item in program.inputs.items()}
        self.arguments = {names[item]: item for item in program.dataset.input_specs}
        self.order = tuple(names[item] for item in program.dataset.input_specs)
        self.values = {name: item.value for name, item in self.arguments.items()}
        self.supports: list[Support] = []
        self.elements: dict[str, Array] = {}
        """The coordinates of each input that is not a constant, in its shape."""
        seen: set[tuple[Node, int]] = set()
        for name, item in self.arguments.items():
            if all(node.op == "const" for node in item.value.nodes):
                continue
            last = item.value.nodes[-1]
            if len(self.supports) + last.size > MOST_ELEMENTS:
                raise TooLarge(
                    f"The audit takes inputs of up to {MOST_ELEMENTS:,} elements. Use fewer records."
                )
            self.elements[name] = len(self.supports) + build.positions(last.shape)
            found = supports_of(name, item, seen)
            narrowed = {support: support.narrowed(reach) for support in set(found)}
            self.supports += [narrowed[support] for support in found]
        if not self.elements:
            raise SpecificationError(
                "Every input is a constant, so there are no neighbours. Give one a prior."
            )
        self.low: Array = np.array([support.low for support in self.supports], float)
        self.high: Array = np.array([support.high for support in self.supports], float)
        tables: dict[Any, list[Array]] = {}
        for name, index in self.elements.items():
            tables.setdefault(index.shape[:1] or name, []).append(index.reshape(*index.shape[:1] or (1,), -1))
        self.tables = [np.hstack(columns) for columns in tables.values()]
        """The coordinates of each table, with a row for each record."""
        self.records = [row for table in self.tables for row in table]
        self.record_of = np.empty(len(self.supports), int)
        self.record_of[np.concatenate(self.records)] = np.repeat(
            np.arange(len(self.records)), list(map(len, self.records))
        )
        self.table_of = np.repeat(np.arange(len(tables)), [len(table) for table in self.tables])
        removable = np.array([isinstance(key, tuple) for key in tables])[self.table_of]
        self.removable: list[int] = np.flatnonzero(removable).tolist()

    def kept(self, name: str, absent: int | None) -> Array:
        index = self.elements[name]
        if absent is None or not index.ndim:
            return index
        return np.asarray(index[~np.isin(index.reshape(len(index), -1)[:, 0], self.records[absent])])

    def _by_support(self, index: Array) -> dict[Support, Array]:
        """The places in a flat index that have each support."""
        groups: dict[Support, list[int]] = {}
        for place, element in enumerate(index.tolist()):
            groups.setdefault(self.supports[element], []).append(place)
        return {support: np.array(places) for support, places in groups.items()}

    def _value(self, name: str, index: Array, draw: Any) -> Value:
        """An input whose elements are ``draw(support, coordinates)``."""
        value, groups = self.arguments[name].value, self._by_support(index.ravel())
        layout: Any = value.layout
        leaves = value.nodes[2:] if isinstance(layout, Frame) else value.nodes
        drawn = {support: draw(support, index.ravel()[places]) for support, places in groups.items()}
        order = np.argsort(np.concatenate([np.empty(0, int), *groups.values()])).reshape(index.shape)
        nodes = []
        for i, leaf in enumerate(leaves):
            parts = [build.lookup(s.table[i], node) if s.table else node for s, node in drawn.items()]
            parts = [build.cast(part, leaf.dtype) for part in parts] or [build.const([], leaf.dtype)]
            nodes.append(build.gather(build.concat(parts), order))
        if not isinstance(layout, Frame):
            return Value(replace(layout, shape=index.shape), tuple(nodes))
        columns = tuple(replace(column, shape=index.shape) for column in layout.columns)
        layout = replace(layout, index=layout.index[: len(index)], columns=columns)
        return Value(layout, (build.const(np.ones(len(index), bool)), value.nodes[1], *nodes))

    def fixed(self, point: Point) -> dict[str, Value]:
        """The inputs that are not constants, at a point."""

        def there(support: Support, index: Array) -> Node:
            return build.const(point.at[index], build.INT if support.whole else float)

        return {name: self._value(name, self.kept(name, point.absent), there) for name in self.elements}

    def inputs(self, point: Point) -> dict[str, Any]:
        """The arguments by name, as the function receives them."""
        values = self.values | self.fixed(point)
        return {name: v.layout.decode([node.param for node in v.nodes]) for name, v in values.items()}

    def stand_in(self, absent: int | None) -> tuple[Program, dict[Node, Array]]:
        """The program with priors that are uniform on the domain, and the coordinates of their draws."""
        sources: dict[Node, Array] = {}

        def drawn(support: Support, index: Array) -> Node:
            if (node := support.draw(f"input_{len(sources)}", len(index))).op != "const":
                sources[node] = index
            return node

        items = {}
        for name, item in self.arguments.items():
            items[item] = twin = Input()
            twin.name, twin.description, twin.value = name, item.description, item.value
            if name in self.elements:
                twin.value = self._value(name, self.kept(name, absent), drawn)
        program = copy.copy(self.program)
        program.dataset = Dataset([items[item] for item in program.dataset.input_specs])
        program.inputs = dict(zip(self.arguments, items.values()))
        return program, sources

    def point(self, inputs: Any, absent: int | None = None) -> Point:
        """The point of some inputs by name. The coordinates of an absent record are left at their least."""
        if (
            not isinstance(inputs, Mapping)
            or not self.elements.keys() <= inputs.keys() <= self.arguments.keys()
        ):
            raise SpecificationError(
                f"Each of the pair is a dict of the inputs {list(self.elements)}; got {reprlib.repr(inputs)}."
            )
        for name in inputs.keys() - self.elements.keys():
            value = self.values[name]
            if equal_key(inputs[name]) != equal_key(value.layout.decode([x.param for x in value.nodes])):
                raise SpecificationError(f"{name} is a constant, and the pair gives it another value.")
        at = self.low.copy()
        for name in self.elements:
            index = self.kept(name, absent)
            try:
                leaves = _leaves(self.arguments[name].value.layout, inputs[name])
                fits = all(leaf.shape == index.shape for leaf in leaves)
            except (KeyError, TypeError, ValueError, IndexError):
                fits = False
            for place, element in enumerate(index.ravel().tolist() if fits else ()):
                at[element] = _coordinate(self.supports[element], [leaf.flat[place] for leaf in leaves])
            if not fits or np.isnan(at).any():
                raise SpecificationError(
                    f"{name} = {reprlib.repr(inputs[name])} is not in the domain, "
                    f"which is the support of {self.arguments[name].description}."
                )
        return Point(at, absent)


def _leaves(layout: Layout, given: Any) -> list[Array]:
    if isinstance(layout, Frame):
        return [_leaves(column, given[name])[0] for name, column in zip(layout.names, layout.columns)]
    if isinstance(layout, Labelled):
        labels = list(given) if layout.shape else [given]
        codes = np.array([layout.positions[label_key(label)] for label in labels])
        return [codes if layout.shape else codes.reshape(())]
    return [np.asarray(given, float)]


def _coordinate(support: Support, leaves: Sequence[float]) -> float:
    if support.table:
        rows = np.flatnonzero(np.all([close(own, leaf) for own, leaf in zip(support.table, leaves)], 0))
        return float(rows[0]) if len(rows) else math.nan
    inside = support.low <= leaves[0] <= support.high and not (support.whole and leaves[0] % 1)
    return leaves[0] if inside else math.nan


def constants(nodes: Sequence[Node]) -> list[float]:
    """The numbers that some nodes' steps are written with: their thresholds first, and then all others."""
    first: dict[float, None] = {}
    rest: dict[float, None] = {}
    for node in ancestors(nodes):
        tables = [node.param[0]] if node.op == "bucket" else [x.param for x in node.inputs if x.op == "const"]
        tests = node.op == "bucket" or node.applies(*COMPARISONS, "maximum", "minimum")
        for table in tables:
            values = table.ravel()[:64].astype(float)
            (first if tests else rest).update(dict.fromkeys(values[np.isfinite(values)].tolist()))
    return list(first | rest)
