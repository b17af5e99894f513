"""Random labels: strings, ``None`` and other objects from a known, finite set."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.support import finite_values, positions_among, uniform
from privana.graph.analysis.zeros import negative_zeros, never_whole
from privana.graph.node import Array, Node, Shape
from privana.lifting.proxies.arrays import ArrayLike, Numeric
from privana.lifting.proxies.base import Entry, call_method, is_traced
from privana.lifting.proxies.promotion import Types
from privana.lifting.proxies.tracer import Untraceable, tracer
from privana.values.equality import hashes_by_value, is_missing, is_number
from privana.values.layouts import Labelled, Value
from privana.values.unify import number_labels, recode, unify
from privana.values.written import FLOAT, INT, type_code

MAX_LABELS = 100_000


class Labels(ArrayLike):
    """A random label, or an array of them. Whatever is done to one is done to each possible label."""

    priority = 2

    def __init__(self, codes: Numeric, labels: tuple[Any, ...]):
        self.codes = codes
        self._labels = [labels]  # shared with views, which see the labels that a write adds
        self.shape: Shape = codes.shape
        self.ndim, self.size = codes.ndim, codes.size

    @property
    def labels(self) -> tuple[Any, ...]:
        return self._labels[0]

    def admit(self, other: Labels) -> Numeric:
        """Add the labels of a value that is to be written here, and give its codes among them."""
        layout, (_, (codes,)) = unify([self.freeze(), other.freeze()], any_shape=True)
        assert isinstance(layout, Labelled)
        self._labels[0] = layout.labels
        return Numeric(codes)

    @property
    def table(self) -> Array:
        return Labelled((), self.labels).table

    @property
    def dtype(self) -> Any:
        return self.table.dtype

    def moved(self, move: Callable[[Array], Any]) -> Labels:
        result = Labels(self.codes.moved(move), self.labels)
        result._labels = self._labels if result.codes.buffer is self.codes.buffer else result._labels
        return result

    def __getattr__(self, name: str) -> Any:
        if self.shape or name.startswith("_"):
            return super().__getattr__(name)
        if name == "update":
            raise Untraceable("it changes an object that a random value chose")
        if all(callable(getattr(label, name, print)) for label in self.labels):
            return functools.partial(self._each, call_method, self, name)
        return self._each(getattr, self, name)

    @staticmethod
    def _each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from privana.lifting.proxies.cases import by_cases

        return by_cases(function, args, kwargs)

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        equality = function in (operator.eq, operator.ne, np.equal, np.not_equal)
        other = operands[-1] if operands[0] is self else operands[0]
        several = isinstance(other, Labels | np.ndarray) or (self.shape and isinstance(other, list | tuple))
        several = equality and several and isinstance(other := as_labels(other), Labels)
        if several and not any(type(label).__name__ == "NAType" for label in (*self.labels, *other.labels)):
            name = "equal" if function in (operator.eq, np.equal) else "not_equal"
            return Numeric(build.apply(name, *_comparable(self, other)), native=True)
        if not self.shape:
            return self._each(function, *operands)
        if other is not self and (is_traced(other) or np.ndim(other)):
            raise Untraceable(f"{function.__name__} of an array of labels and another array is not traced")
        return from_table(function(*(self.table if x is self else x for x in operands)), self.codes.node)

    def truth(self) -> Node:
        if self.shape:
            raise Untraceable("the truth of an array is ambiguous")
        return build.lookup(np.array([bool(label) for label in self.labels]), self.codes.node)

    def length(self) -> Any:
        return self.shape[0] if self.shape else self._each(len, self)

    def entries(self) -> Iterator[Entry]:
        if self.shape:
            yield from ((Labels(codes, self.labels), None) for codes in self.codes)
            return
        lengths = np.array([len(label) for label in self.labels])
        for i in range(lengths.max()):
            characters = [label[i] if i < len(label) else "" for label in self.labels]
            present = None if i < lengths.min() else build.lookup(i < lengths, self.codes.node)
            yield from_table(characters, self.codes.node), present

    def example(self) -> Any:
        if self.shape:
            return self.table
        return self.labels[0] if len(set(map(type, self.labels))) == 1 else super().example()

    def freeze(self) -> Value:
        for label in {type(label): label for label in self.labels}.values():
            if not (label is None or hashes_by_value(label) or is_missing(label)):
                raise Untraceable(f"a result of type {type(label).__name__} is not traced")
        return Value(Labelled(self.shape, self.labels), (self.codes.node,))

    def __repr__(self) -> str:
        return "an array of random labels" if self.shape else "a random label"


def _comparable(*sides: Labels) -> list[Node]:
    """Codes that are equal where ``==`` holds. NaN equals nothing, and 1 equals 1.0."""
    seen: dict[Any, int] = {}
    return [
        recode(
            side.codes.node, [-1 - i if is_missing(x) else seen.setdefault(x, len(seen)) for x in side.labels]
        )
        for i, side in enumerate(sides)
    ]


def from_table(results: Any, codes: Node) -> Any:
    """``results[codes]``, for numbers or for hashable labels."""
    numbers = (
        results.dtype.kind in "biuf" if isinstance(results, np.ndarray) else all(map(is_number, results))
    )
    if not numbers:
        labels, new = number_labels(results.tolist() if isinstance(results, np.ndarray) else results)
        if len(labels) == 1 and not codes.shape:
            return labels[0]
        if not codes.shape and any(map(is_number, labels)):
            raise Untraceable("an array mixes numbers with labels")
        return Labels(Numeric(recode(codes, new)), labels)
    table, native = np.array(results), type(results[0]) in (bool, int, float)
    if table.dtype == object:
        raise Untraceable("a whole number needs more than 64 bits")
    if not isinstance(results, np.ndarray) and len(set(map(type, results))) > 1:
        kinds = np.array([type_code(np.asarray(x).dtype) for x in results])
        if not codes.shape and kinds.min() < kinds.max():
            evident = kinds.min() == INT and never_whole(build.const(table[kinds == FLOAT]))
            return Numeric(build.lookup(table, codes), native, Types(build.lookup(kinds, codes), evident))
    if not codes.shape and uniform(build.const(table)) is not None:
        return results[0]
    if table.dtype == bool and table.sum() in (1, len(table) - 1) and len(table) > 2:
        odd = table.sum() == 1  # a comparison is quicker than a lookup, and plainer to the engines
        return Numeric(
            build.apply("equal" if odd else "not_equal", codes, int(np.argmax(table == odd))), native
        )
    return Numeric(build.lookup(table, codes), native)


def relabelled(x: Numeric, convert: Callable[[Array], Array]) -> Any:
    """Numbers with few values as labels, such as the strings that NumPy would turn them into."""
    values = finite_values(x.node, MAX_LABELS)
    if x.types or negative_zeros([x.node])[0]:
        raise Untraceable("numbers that are equal may be written differently, as 0 and 0.0 are")
    if values is None:
        raise Untraceable("numbers with too many values are mixed with labels")
    return from_table(convert(values), positions_among(values, x.node))


def as_labels(value: Any) -> Any:
    """A real label, or a real array or list of labels, as ``Labels``. Anything else is returned as it is."""
    if is_traced(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "UO":
        return value
    labels, codes = number_labels(array.ravel().tolist())
    tracer().step(array.size // 100)
    return Labels(Numeric(build.const(np.reshape(codes, array.shape), build.INT)), labels)
