"""Scalar terms: the graph one element at a time, with equal expressions shared.

A term that has ``sources`` is a *template*: it reads "this record's element" of those random nodes, and
stands for any number of like records. Any other term is *ground*. Besides the graph's ``const``, ``map``,
``lookup`` and ``bucket``, the operations are:

======== =========================== ===============================================================
random   the parameters              one element of a random node, of any family but the Categorical
choice   a row number, or chances    the same for a Categorical, whose ``param`` may be its table
total    the summands                their ``add``, ``maximum`` or ``minimum``, with those of ``bag``
rank     none                        the value at one place of the sorted ``bag``
row      the elements of a row       one element of a function of the whole row
call     the arguments' elements     the number of one run of a black box
pick     a call                      one element of what that run returned
line     base, slope, intercept      ``slope * base + intercept``, for a continuous base
probe    a continuous draw, operands a discrete fact about the draw
opaque   a continuous value          something of it that no rule makes discrete
pair     a code, a weight            no value: what one record brings to a ``bincount``
plate    what its records share      many like records, which add to totals
======== =========================== ===============================================================
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from privana.budget import Budget
from privana.engines.elimination.work import RECORD_SECONDS, TERM_SECONDS
from privana.graph import build
from privana.graph.kernels import MAPS, kernel_of
from privana.graph.node import Array, Node
from privana.values.equality import key

FEW = 3
"""So few summands or like records are simply taken one at a time."""
GROUND = -1
"""The record of a term that belongs to none."""
_NO_SOURCES: frozenset[Node] = frozenset()
_FOLDED = ("map", "lookup", "bucket")


class Term(Node):
    __slots__ = ("bag", "continuous", "number", "origin", "sources", "tag")

    inputs: tuple[Term, ...]
    number: int
    tag: Hashable
    """A hashable stand-in for ``param``."""
    sources: frozenset[Node]
    continuous: bool
    origin: tuple[Node, int] | None
    """For a draw, its random node and the element, which is ``GROUND`` in a template."""
    bag: Bag | None


class Bag(NamedTuple):
    """Many values in no order: some terms, and templates each with the records that it is applied to."""

    terms: tuple[Term, ...]
    batches: tuple[tuple[Term, Array], ...] = ()

    @property
    def size(self) -> int:
        return len(self.terms) + sum(len(records) for _, records in self.batches)

    @property
    def members(self) -> list[Term]:
        return [*self.terms, *(template for template, _ in self.batches)]

    def map(self, function: Callable[[Term], Term]) -> Bag:
        batches = tuple((function(template), records) for template, records in self.batches)
        return Bag(tuple(map(function, self.terms)), batches)


class Terms:
    """Makes the terms of one request."""

    def __init__(self, budget: Budget):
        self.budget = budget
        self.all: list[Term] = []
        self.objects: list[Any] = []
        """A term holds a Python object as its position here."""
        self._codes: dict[Hashable, int] = {}
        self._made: dict[Hashable, Term] = {}
        self._grounded: dict[tuple[Term, int], Term] = {}

    def fresh(self, op: str, inputs: tuple[Term, ...], param: Any, dtype: np.dtype[Any]) -> Term:
        """A term that is shared with no other."""
        self.budget.charge(TERM_SECONDS, "taking the program apart record by record")
        term = Term(op, inputs, param, (), dtype)
        term.number, term.tag, term.origin, term.bag = len(self.all), None, None, None
        term.sources, term.continuous = _NO_SOURCES, False
        for parent in inputs:
            term.continuous |= parent.continuous and op != "probe"
            if parent.sources and parent.sources is not term.sources:
                term.sources = term.sources | parent.sources if term.sources else parent.sources
        self.all.append(term)
        return term

    def make(
        self,
        op: str,
        inputs: tuple[Term, ...],
        param: Any,
        dtype: np.dtype[Any],
        origin: tuple[Node, int] | None = None,
        tag: Hashable = None,
    ) -> Term:
        tag = _hashable(param) if tag is None else tag
        term = self._made.get(name := (op, inputs, tag, dtype, origin))
        if term is None:
            term = self.fresh(op, inputs, param, dtype)
            term.tag, term.origin = tag, origin
            if op == "choice":
                term.bounds = 0, (len(inputs) if param is None else param.shape[1]) - 1
            elif op == "probe" and param[0] == "bucket":
                term.bounds = 0, len(param[1])
            if origin:
                term.continuous |= dtype.kind == "f"
                term.sources |= {origin[0]} if origin[1] == GROUND else _NO_SOURCES
            elif op in _FOLDED and all(parent.op == "const" for parent in inputs):
                term = self.const(kernel_of(term)(*(parent.param[None] for parent in inputs))[0], dtype)
            self._made[name] = term
        return term

    def const(self, value: Any, dtype: Any = None) -> Term:
        array = np.asarray(value, dtype)
        return self.make("const", (), array, array.dtype, tag=array.tobytes())

    def code(self, value: Any) -> int:
        """The position of a Python object, shared by all that are the same release."""
        code = self._codes.setdefault(key(value), len(self.objects))
        if code == len(self.objects):
            self.objects.append(value)
        return code

    def apply(self, name: str, *operands: Any) -> Term:
        """``MAPS[name]`` of terms and numbers, taken at face value."""
        inputs = tuple(x if isinstance(x, Term) else self.const(x) for x in operands)
        return self.map(name, inputs, build.apply(name, *inputs).dtype)

    def map(self, name: str, inputs: tuple[Term, ...], dtype: np.dtype[Any]) -> Term:
        if name == "where" and (inputs[0].op == "const" or inputs[1] is inputs[2]):
            return self.cast(inputs[1] if inputs[1] is inputs[2] or inputs[0].param else inputs[2], dtype)
        if name in ("logical_and", "logical_or"):
            for fixed, other in inputs, inputs[::-1]:
                if fixed.op == "const" and other.dtype == bool:
                    return other if bool(fixed.param) == (name == "logical_and") else self.cast(fixed, dtype)
        return self.make("map", inputs, name, dtype)

    def cast(self, term: Term, dtype: np.dtype[Any]) -> Term:
        return term if term.dtype == dtype else self.make("map", (term,), "cast", dtype)

    def total(self, name: str, bag: Bag, dtype: np.dtype[Any]) -> Term:
        """The ``add``, ``maximum`` or ``minimum`` of the values in a bag that is not empty."""
        terms = [term for term in bag.terms if term.op != "const"]
        fixed = [term.param.astype(dtype) for term in bag.terms if term.op == "const"]
        batches = []
        for template, records in bag.batches:
            if template.op == "const":
                fixed.append(template.param.astype(dtype) * (len(records) if name == "add" else True))
            elif template.sources:
                batches.append((template, records))
            else:
                terms.append(self.apply("multiply", template, len(records)) if name == "add" else template)
        if fixed:
            terms.append(self.const(MAPS[name].reduce(fixed), dtype))  # type: ignore[attr-defined]
        if batches:
            total = self.fresh("total", tuple(terms), name, dtype)
            total.bag = Bag((), tuple(batches))
            total.continuous |= any(template.continuous for template, _ in batches)
            return total
        if len(terms) > FEW or (len(terms) > 1 and any(term.continuous for term in terms)):
            return self.make("total", tuple(terms), name, dtype)
        total = self.cast(terms[0], dtype)
        for term in terms[1:]:
            total = self.make("map", (total, self.cast(term, dtype)), name, dtype, tag=(name, "reordered"))
        return total

    def ground(self, template: Term, record: int) -> Term:
        """The template applied to one record."""
        done = self._grounded
        stack = [template] if template.sources else []
        while stack:
            term = stack[-1]
            if (term, record) in done:
                stack.pop()
            elif waiting := [x for x in term.inputs if x.sources and (x, record) not in done]:
                stack += waiting
            else:
                inputs = tuple(done[x, record] if x.sources else x for x in term.inputs)
                origin = term.origin and (term.origin[0], record)
                done[term, record] = self.make(term.op, inputs, term.param, term.dtype, origin, term.tag)
        return done.get((template, record), template)

    def one_by_one(self, bag: Bag) -> tuple[Term, ...]:
        """A ground term for each value in the bag."""
        self.budget.foresee(bag.size * RECORD_SECONDS, f"taking {bag.size:,} records one at a time")
        applied = [self.ground(term, record) for term, records in bag.batches for record in records.tolist()]
        return (*bag.terms, *applied)


def contents(term: Term) -> Bag:
    """The values that a total or a rank is taken over."""
    if term.bag is None:
        return Bag(term.inputs)
    return Bag(term.inputs + term.bag.terms, term.bag.batches)


def _hashable(param: Any) -> Hashable:
    if isinstance(param, np.ndarray):  # the term keeps a large table alive, so its identity is safe
        return (param.dtype, param.shape, param.tobytes()) if param.size <= 512 else id(param)
    if isinstance(param, tuple):
        return tuple(map(_hashable, param))
    name: Hashable = param
    return name
