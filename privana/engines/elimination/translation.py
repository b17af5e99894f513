"""From the graph to terms: one rule for each operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.engines.elimination.continuous import Algebra
from privana.engines.elimination.elements import (
    Elements,
    Elementwise,
    end_to_end,
    refuse_many_records,
    stacked,
)
from privana.engines.elimination.terms import FEW, GROUND, Bag, Term, Terms
from privana.engines.elimination.work import ENTRY_SECONDS, MOST_ENTRIES, TERM_SECONDS
from privana.errors import Declined
from privana.factors.sparse import group
from privana.graph import families
from privana.graph.build import BOOL, FLOAT, INT, OBJECT
from privana.graph.node import Array, Node, ancestors

_TOTALS = {"sum": "add", "max": "maximum", "min": "minimum", "any": "maximum", "all": "minimum"}
_CHAINS = {name: name for name in _TOTALS.values()} | {"logical_or": "maximum", "logical_and": "minimum"}


class Translation(Elementwise):
    """The elements of the nodes under some roots."""

    def __init__(self, roots: Sequence[Node], terms: Terms):
        super().__init__(terms)
        self.algebra = Algebra(terms)
        self.nodes = ancestors(roots)
        _screen(self.nodes)
        size = sum(node.size for node in self.nodes if node.op != "const")
        if size > MOST_ENTRIES:
            raise Declined(f"one run of the program makes {size:,} values, which are too many to trace")
        seconds = len(self.nodes) * TERM_SECONDS + 2 * size * ENTRY_SECONDS
        terms.budget.charge(seconds, f"reading the program's {len(self.nodes):,} steps")
        self._readers: dict[Node, list[Node | None]] = {root: [None] for root in roots}
        for node in self.nodes:
            for parent in node.inputs:
                self._readers.setdefault(parent, []).append(node)
        self._done: dict[Node, Elements] = {}
        for node in self.nodes:
            if node.op != "const" and not self._absorbed(node):
                self._done[node] = getattr(self, f"_{node.op}")(node)

    def of(self, node: Node) -> Elements:
        if node not in self._done:  # a constant, which may be a large table that is never read this way
            flat = node.param.ravel()
            codes, members = group([flat], flat.size)
            self._foresee(len(members))
            numbers = np.array([self.terms.const(value).number for value in flat[members]], np.intp)
            found = Elements(numbers[codes], np.broadcast_to(GROUND, flat.shape))
            self._done[node] = found.moved(lambda x: x.reshape(node.shape))
        return self._done[node]

    def _converted(self, node: Node, dtype: np.dtype[Any]) -> Elements:
        def convert(term: Term) -> Term:
            if dtype != OBJECT:
                return self.algebra.map("cast", (term,), dtype)
            if term.op != "const":
                raise Declined("it mixes a black box's objects with numbers")
            return self.terms.const(self.terms.code(term.param.item()))

        return self.of(node) if node.dtype == dtype else self._elementwise(convert, [self.of(node)])

    def _absorbed(self, node: Node) -> bool:
        """Whether the node's only readers take what they need straight from its inputs."""
        readers = self._readers[node]
        if _is_table_row(node):
            return all(x and x.op == "random" and x.param.family is families.CATEGORICAL for x in readers)
        reader = readers[0]
        if len(readers) > 1 or reader is None or not _is_chain(node) or not _is_chain(reader):
            return False
        return bool(reader.param == node.param and reader.dtype == node.dtype)

    def _map(self, node: Node) -> Elements:
        if _is_chain(node) and any(
            parent.op != "const" and parent not in self._done for parent in node.inputs
        ):
            leaves, stack = [], list(node.inputs)
            while stack:
                link = stack.pop()
                if link.op == "const" or link in self._done:
                    leaves.append(self.of(link))
                else:
                    stack += link.inputs
            return self._total(_CHAINS[node.param], leaves, node.dtype)
        operands = [self.of(parent) for parent in node.inputs]
        if OBJECT in (node.dtype, *(parent.dtype for parent in node.inputs)):
            if node.param != "where":
                raise Declined("it computes with a black box's objects")
            operands[1:] = [self._converted(parent, OBJECT) for parent in node.inputs[1:]]
        dtype = INT if node.dtype == OBJECT else node.dtype
        return self._elementwise(lambda *inputs: self.algebra.map(node.param, inputs, dtype), operands)

    def _total(self, name: str, parts: Sequence[Elements], dtype: np.dtype[Any]) -> Elements:
        """The total of all elements of all parts."""
        if all(type(part.records) is int for part in parts) and len({r for _, r in parts} - {GROUND}) <= 1:
            return self._elementwise(lambda *inputs: self.algebra.total(name, Bag(inputs), dtype), parts)
        return Elements(self.algebra.total(name, self.bag(*parts), dtype).number, GROUND)

    def _lookup(self, node: Node) -> Elements:
        operands = [self.of(node.inputs[0])]
        return self._elementwise(lambda x: self.terms.make(node.op, (x,), node.param, node.dtype), operands)

    def _bucket(self, node: Node) -> Elements:
        algebra = self.algebra

        def bucket(x: Term) -> Term:
            return algebra.stepped(("bucket", *node.param), x, algebra.one, algebra.zero, INT)

        return self._elementwise(bucket, [self.of(node.inputs[0])])

    def _gather(self, node: Node) -> Elements:
        return self.of(node.inputs[0]).moved(lambda x: x.flat[node.param] if x.ndim != 1 else x[node.param])

    def _concat(self, node: Node) -> Elements:
        return end_to_end([self._converted(parent, node.dtype) for parent in node.inputs])

    def _random(self, node: Node) -> Elements:
        terms, law, origin = self.terms, node.param, (node, GROUND if node.shape else 0)
        own = np.arange(node.size).reshape(node.shape) if node.shape else np.array(GROUND)
        op, param = "random", law
        if law.family is not families.CATEGORICAL:
            operands = [self.of(parent) for parent in node.inputs]
        elif (chances := node.inputs[0]).op == "const":
            table = chances.param.reshape(-1, chances.shape[-1])
            codes, members = group(list(table.T) if len(table) > 1 else [], len(table))
            rows = Node("const", (), codes.reshape(chances.shape[:-1]), chances.shape[:-1], INT)
            op, param, operands = "choice", table[members], [self.of(rows)]
        elif _is_table_row(chances):
            op, param, operands = "choice", chances.inputs[0].param, [self.of(chances.inputs[1])]
        else:
            op, param, operands = "choice", None, self._columns(chances)

        def draw(*inputs: Term) -> Term:
            if (
                law.family in (families.BERNOULLI, families.BINOMIAL)
                and inputs[-1].origin
                and inputs[-1].continuous
            ):
                inputs = (*inputs[:-1], terms.make("probe", inputs[-1:], ("rate",), FLOAT))
            return terms.make(op, inputs, param, node.dtype, origin)

        return self._elementwise(draw, operands, own).moved(lambda x: x)

    def _columns(self, node: Node) -> list[Elements]:
        self._foresee(node.shape[-1])
        return [self.of(node).column(place) for place in range(node.shape[-1])]

    def _reduce(self, node: Node) -> Elements:
        (x,) = node.inputs
        name = _TOTALS.get(node.param)
        if name is None or node.dtype not in (BOOL, INT, FLOAT):
            return self._of_row(node, self._columns(x), None)
        elements = self._converted(x, BOOL) if node.dtype == BOOL else self.of(x)
        if node.size >= x.shape[-1] or (np.ptp(elements.records, axis=-1) == 0).all() and x.shape[-1] <= 64:
            columns = [elements.column(place) for place in range(x.shape[-1])]
            return self._elementwise(lambda *row: self.algebra.total(name, Bag(row), node.dtype), columns)
        rows = [Elements(*row) for row in zip(*(side.reshape(node.size, -1) for side in elements))]
        return stacked([self._total(name, [row], node.dtype) for row in rows], node.shape)

    def _of_row(self, node: Node, columns: Sequence[Elements], place: int | None) -> Elements:
        if not node.shape[:-1] and not place:
            refuse_many_records(columns, f"{node.param or node.op} reads")
        return self._elementwise(lambda *row: self.terms.make("row", row, (node, place), node.dtype), columns)

    def _argsort(self, node: Node) -> Elements:
        columns = self._columns(node.inputs[0])
        return stacked([self._of_row(node, columns, place) for place in range(len(columns))], node.shape)

    def _read(self, node: Node) -> Array:
        """The flat positions of the elements that anything reads."""
        indices = [x.param.ravel() for x in self._readers[node] if x and x.op == "gather"]
        whole = len(indices) < len(self._readers[node])
        return np.arange(node.size) if whole else np.unique(np.concatenate(indices))

    def _where_read(self, node: Node, make: Callable[[int], Term], cost: int) -> Elements:
        places = self._read(node)
        self._foresee(len(places) * cost)
        numbers = np.full(node.size, self.algebra.zero.number)
        numbers[places] = [make(place).number for place in places.tolist()]
        return Elements(numbers, np.broadcast_to(GROUND, node.shape))

    def _sort(self, node: Node) -> Elements:
        if node.ndim > 1:
            return self._argsort(node)
        bag = self.bag(self.of(node.inputs[0]))
        continuous = any(member.continuous for member in bag.members)

        def rank(place: int) -> Term:
            term = self.terms.fresh("rank", (), place, node.dtype)
            term.bag, term.continuous = bag, continuous
            return term

        return self._where_read(node, rank, 1)

    def _cumsum(self, node: Node) -> Elements:
        def add(a: Term, b: Term) -> Term:
            return self.algebra.map("add", (a, b), node.dtype)

        self._foresee(node.shape[-1])
        elements = self._converted(node.inputs[0], node.dtype)
        sums = [elements.column(0)]
        for place in range(1, node.shape[-1]):
            sums.append(self._elementwise(add, [sums[-1], elements.column(place)]))
        return stacked(sums, node.shape)

    def _bincount(self, node: Node) -> Elements:
        terms, nothing = self.terms, self.terms.const(0, node.dtype)
        operands = [self.of(node.inputs[0]), self._converted(node.inputs[1], node.dtype)]
        bag = self.bag(self._elementwise(lambda *pair: terms.make("pair", pair, None, INT), operands))

        def cell(code: int) -> Term:
            def share(pair: Term) -> Term:
                test = terms.apply("equal", pair.inputs[0], code)
                return terms.map("where", (test, pair.inputs[1], nothing), node.dtype)

            return self.algebra.total("add", bag.map(share), node.dtype)

        return (
            self._where_read(node, cell, len(bag.members))
            if bag.size
            else self._where_read(node, lambda _: nothing, 1)
        )

    def _take(self, node: Node) -> Elements:
        (x, index), terms = node.inputs, self.terms
        dtype = INT if node.dtype == OBJECT else node.dtype
        position = self.of(index).moved(lambda a: a.reshape(a.shape + (1,) * (x.ndim - 1)))
        last = x.shape[0] - 1
        self._foresee(x.size * (1 if x.op == "const" else index.size))

        def choose(at: Term, *options: Term) -> Term:
            if all(option.op == "const" for option in options):
                return terms.make("lookup", (at,), np.array([option.param for option in options]), dtype)
            at, nothing = terms.apply("minimum", terms.apply("maximum", at, 0), last), terms.const(0, dtype)
            if last < FEW or dtype not in (INT, FLOAT) or any(option.continuous for option in options):
                chosen = options[0]
                for place, option in enumerate(options[1:], 1):
                    chosen = terms.map("where", (terms.apply("equal", at, place), option, chosen), dtype)
                return chosen
            tests = [terms.apply("equal", at, place) for place in range(last + 1)]
            shares = [terms.map("where", (*pair, nothing), dtype) for pair in zip(tests, options)]
            return terms.total("add", Bag(tuple(shares)), dtype)

        options = [self.of(x).moved(lambda a, place=place: a[place]) for place in range(last + 1)]  # type: ignore[misc]
        return self._elementwise(choose, [position, *options])

    def _blackbox(self, node: Node) -> Elements:
        arguments = [self.of(x) for x in node.inputs if x.op != "const"]
        refuse_many_records(arguments, f"the black box {node.param.name} reads")
        inputs = tuple(term for argument in arguments for term in self.ground(argument))
        return Elements(self.terms.make("call", inputs, node, INT).number, GROUND)

    def _part(self, node: Node) -> Elements:
        call = self.terms.all[self.of(node.inputs[0]).numbers]
        dtype = INT if node.dtype == OBJECT else node.dtype
        picks = self._where_read(
            node, lambda place: self.terms.make("pick", (call,), (node, place), dtype), 1
        )
        return picks.moved(lambda x: x.reshape(node.shape))


def _is_table_row(node: Node) -> bool:
    return node.op == "take" and node.inputs[0].op == "const" and node.inputs[0].ndim == 2


def _is_chain(node: Node) -> bool:
    """Whether the node is one link of a running total in an unrolled loop."""
    if node.op != "map" or node.shape or node.param not in _CHAINS:
        return False
    if node.param.startswith("logical"):
        return all(parent.dtype == BOOL for parent in node.inputs)
    return node.dtype in (INT, FLOAT)


def _screen(nodes: Sequence[Node]) -> None:
    """Decline at once on what no rule could make exact."""
    for node in nodes:
        if node.op == "input":
            raise Declined("it reads draws, not priors")
        if node.op == "blackbox" and node.param.noisy:
            raise Declined(f"the black box {node.param.name} may draw noise whose law is not known")
