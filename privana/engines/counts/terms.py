"""Scalar expressions, each made only once, so that equal quantities are the same object.

A term is a ``Node`` without a shape. Besides ``const``, ``map``, ``lookup`` and ``bucket``, it may be:

========== ========================================================================================
draw       one random element; its inputs are the parameters, and its param a ``Draw``
slot       one of its inputs, chosen by the record's position
reduce     a reduction of its inputs
take       the input that its first input points to, among the rest
tally      the total of a weight, over the records whose code is its param
statistic  a ``Statistic``: what a tally becomes once the kinds of record are known
seen       a published value that differs from draw to draw; its param is the term that was published
records    stands under an opaque term for the records' own values, which no count gives
opaque     some function of its inputs, or of all the records' values of them in any order
========== ========================================================================================
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from privana.errors import Declined
from privana.graph import build
from privana.graph.kernels import kernel_of
from privana.graph.node import Array, Node, ancestors

ELEMENTWISE = ("map", "lookup", "bucket")
MOST_TERMS = 200_000
Values: TypeAlias = dict[Node, Any]


@dataclass(frozen=True, eq=False)
class Statistic:
    """``offset + weights @ counts[kinds]``, in whole numbers."""

    kinds: Array
    weights: Array
    offset: int

    @cached_property
    def plain(self) -> bool:
        """Whether it only counts."""
        return bool((self.weights == 1).all())

    def of(self, counts: Array) -> Array:
        """Its value for each row of counts."""
        return np.asarray(counts[..., self.kinds] @ self.weights + self.offset)


class Terms:
    def __init__(self) -> None:
        self._made: dict[Hashable, Node] = {}

    def make(self, op: str, inputs: Sequence[Node], param: Any, dtype: Any, name: Hashable = None) -> Node:
        """``name`` tells params apart. By default a string or a number does so itself."""
        if name is None:
            name = param if isinstance(param, str | int) else id(param)
        key = op, tuple(inputs), name, np.dtype(dtype)
        if key not in self._made:
            if len(self._made) > MOST_TERMS:
                raise Declined(f"the release has over {MOST_TERMS:,} steps")
            self._made[key] = Node(op, key[1], param, (), key[3])
        return self._made[key]

    def const(self, value: Any, dtype: Any = None) -> Node:
        array = np.asarray(value, dtype).reshape(())
        return self.make("const", (), array, array.dtype, array.tobytes())

    def statistic(self, kinds: Array, weights: Array, offset: int) -> Node:
        """The kinds are in rising order. A sum keeps those of weight 0, which belong to its group."""
        if not len(kinds) or (weights.min() >= 0 and weights.max() <= 1):
            kinds, weights = kinds[weights > 0], weights[weights > 0]
        if not len(kinds):
            return self.const(offset, build.INT)
        made = Statistic(kinds.astype(np.int64), weights.astype(np.int64), int(offset))
        name = made.kinds.tobytes(), made.weights.tobytes(), made.offset
        return self.make("statistic", (), made, build.INT, name)

    def total(self, terms: Iterable[Node], signs: Iterable[int] | None = None) -> Node:
        """The sum of statistics and whole constants, as one statistic."""
        terms = list(terms)
        signed = list(zip(terms, signs or [1] * len(terms)))
        parts = [(term.param, sign) for term, sign in signed if term.op == "statistic"]
        offset = sum(s * int(t.param if t.op == "const" else t.param.offset) for t, s in signed)
        if not parts:
            return self.const(offset, build.INT)
        kinds, place = np.unique(np.concatenate([part.kinds for part, _ in parts]), return_inverse=True)
        weights = np.zeros(len(kinds), np.int64)
        np.add.at(weights, place, np.concatenate([sign * part.weights for part, sign in parts]))
        return self.statistic(kinds, weights, offset)

    def apply(self, name: str, *inputs: Node) -> Node:
        made = build.apply(name, *(build.placeholder("", (), x.dtype) for x in inputs))
        return self.like(made, inputs)

    def cast(self, term: Node, dtype: Any) -> Node:
        return self.like(Node("map", (), "cast", (), np.dtype(dtype)), [term])

    def same(self, a: Node, b: Node) -> Node:
        return self.apply("close" if "f" in (a.dtype.kind, b.dtype.kind) else "equal", a, b)

    def like(self, node: Node, inputs: Sequence[Node]) -> Node:
        """The node's operation on other inputs, simplified."""
        if node.op in ELEMENTWISE and all(x.op == "const" for x in inputs):
            with np.errstate(all="ignore"):
                return self.const(kernel_of(node)(*(x.param[None] for x in inputs)), node.dtype)
        if node.op == "take" and inputs[0].op == "const":
            return inputs[1 + int(np.clip(inputs[0].param, 0, len(inputs) - 2))]
        simpler = self._simpler(node, inputs) if node.op == "map" else None
        return simpler or self.make(node.op, inputs, node.param, node.dtype)

    def _simpler(self, node: Node, inputs: Sequence[Node]) -> Node | None:
        first = inputs[0]
        if node.param == "cast" and first.dtype == node.dtype:
            return first
        if node.param == "where":
            if first.op == "const":
                return self.cast(inputs[1 if first.param else 2], node.dtype)
            if (
                _among(inputs[1], counted(first))
                and inputs[2].op == "const"
                and not any(inputs[2].param.tobytes())
            ):
                return self.cast(inputs[1], node.dtype)
        if node.param == "isnan" and first.applies("divide"):  # the mean of nobody
            total, count = map(whole, first.inputs)
            if counted(someone := self.apply("not_equal", count, self.const(0))) and _among(total, count):
                return self.apply("logical_not", someone)
        if node.param == "logical_not" and first.applies("logical_not") and first.inputs[0].dtype == bool:
            return first.inputs[0]
        if node.param in ("logical_and", "logical_or"):
            if first is inputs[1] and first.dtype == bool:
                return first
            for known, other in (inputs, inputs[::-1]):
                if known.op == "const" and other.dtype == bool:
                    decisive = bool(known.param) == (node.param == "logical_or")
                    return self.const(bool(known.param)) if decisive else other
        return None

    def rebuilder(self, change: Callable[[Node], Node | None]) -> Callable[[Node], Node]:
        """A function that rebuilds a term from the top, until ``change`` gives a replacement."""
        done: dict[Node, Node] = {}

        def rebuilt(term: Node) -> Node:
            if term not in done:
                found = change(term)
                if found is None:
                    inputs = tuple(map(rebuilt, term.inputs))
                    found = term if inputs == term.inputs else self.like(term, inputs)
                done[term] = found
            return done[term]

        return rebuilt


def counted(test: Node) -> Node | None:
    """The count that a test says is not zero, if it is such a test."""
    if test.applies("not_equal", "greater") and test.op == "map":
        count, zero = test.inputs
        if count.op == "statistic" and zero.op == "const" and zero.param == 0:
            return count if count.param.plain and count.param.offset >= 0 else None
    return None


def whole(term: Node) -> Node:
    """The statistic that a term holds as a float, or else the term."""
    exact = term.applies("cast") and term.dtype == float and term.inputs[0].op == "statistic"
    return term.inputs[0] if exact else term


def _among(total: Node, count: Node | None) -> bool:
    """Whether a total is over records that a count includes, so that it is 0 if the count is."""
    total = whole(total)
    if count is None or total.op != "statistic" or total is count:
        return total is count
    return bool(
        count.param.offset > 0
        or not total.param.offset
        and np.isin(total.param.kinds, count.param.kinds).all()
    )


def leaves(terms: Iterable[Node], *ops: str) -> list[Node]:
    return [term for term in ancestors(terms) if term.op in ops]


def evaluate(term: Node, values: Values) -> Array:
    """The term's value, given arrays for its leaves that broadcast together. ``values`` keeps each step."""
    if term.op == "const":
        return np.asarray(term.param)
    if term not in values:
        operands = [evaluate(x, values) for x in term.inputs]
        with np.errstate(all="ignore"):
            values[term] = np.asarray(kernel_of(term)(*operands))
    return np.asarray(values[term])
