"""A mechanism's output in slots, and the exact law of some slots at one input."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from privana.budget import Budget
from privana.engines.comparisons.integrals import Limit
from privana.engines.comparisons.laws import Continuous
from privana.engines.comparisons.paths import Linear, Walk
from privana.engines.comparisons.steps import Steps
from privana.engines.request import Request
from privana.engines.selection import Selection
from privana.errors import Declined, PrivanaError
from privana.graph import build
from privana.graph.analysis.continuity import real_valued
from privana.graph.analysis.exchangeability import MOST_KINDS, without_order
from privana.graph.analysis.support import finite_values
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.families import UNIFORM
from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled
from privana.graph.plan import Plan
from privana.joint import Table
from privana.measures.ratios import omitted_mass
from privana.values.canonical import blanked
from privana.values.equality import dissect
from privana.values.layouts import Items, Keyed, Labelled, Layout, Tensor, split

MARK = 7_391_000.375
"""Stands for the first continuous number of an output that is decoded. The others follow it by 1."""
Address: TypeAlias = tuple[Any, ...]
"""The indices that lead to a part of an output. The last may be a ``Key`` or a ``Count``."""
Kind: TypeAlias = tuple[tuple[Hashable, ...], tuple[float | None, ...]]
"""The form of each slot, and their numbers, with ``None`` for one that is continuous."""
_MOST_SLOTS = 20_000
_FEW_PATHS, _MOST_PATHS = 32, 5000


@dataclass(frozen=True)
class Key:
    """One that a dict may lack."""

    name: Hashable


@dataclass(frozen=True)
class Count:
    """How many items of a list are this number."""

    value: float


@dataclass(frozen=True)
class Slot:
    layout: Layout
    nodes: tuple[Node, ...]


def _counts(layout: Layout, nodes: Sequence[Node], roots: Sequence[Node]) -> dict[Count, Node]:
    """Of numbers in a random order that nothing else shows, how many there are of each."""
    items = set(layout.items) if isinstance(layout, Items) and len(nodes) == len(layout.items) else ()
    listed = len(items) == 1 and all(isinstance(item, Tensor) and not item.shape for item in items)
    if not (listed or (isinstance(layout, Tensor) and len(layout.shape) == 1)):
        return {}
    if (x := shuffled(column := build.concat(nodes))) is None:
        return {}
    others = list((Counter(roots) - Counter(nodes)).elements())
    values = finite_values(x, MOST_KINDS)
    if (
        values is None
        or x.dtype.kind == "f"
        or column in without_order({column: np.ones(column.shape, bool)}, others)
    ):
        return {}
    counts = [build.reduce("sum", build.same(x, value)) for value in values[1:]]
    rest = functools.reduce(
        lambda total, count: build.apply("subtract", total, count), counts, build.const(x.size)
    )
    return {Count(value): count for value, count in zip(values.tolist(), [rest, *counts])}


def slots_of(
    layout: Layout, nodes: Sequence[Node], roots: Sequence[Node], at: Address = ()
) -> Iterator[tuple[Address, Slot]]:
    """The smallest parts that every output has. They leave out only what tells nothing."""
    if counts := _counts(layout, nodes, roots):
        yield from (((*at, name), Slot(Tensor((), build.INT), (count,))) for name, count in counts.items())
    elif isinstance(layout, Items) and layout.items:
        for i, (item, own) in enumerate(zip(layout.items, split(layout.items, nodes))):
            yield from slots_of(item, own, roots, (*at, i))
    elif isinstance(layout, Tensor | Labelled) and layout.shape and 0 < nodes[0].size <= _MOST_SLOTS:
        for i, index in enumerate(np.ndindex(layout.shape)):
            yield (*at, *index), Slot(replace(layout, shape=()), (build.gather(nodes[0], i),))
    elif isinstance(layout, Keyed) and layout.keys:
        leaves = split(layout.items, nodes[len(layout.keys) :])
        for name, item, flag, own in zip(layout.keys, layout.items, nodes, leaves):
            if flag.op == "const" and flag.param:
                yield from slots_of(item, own, roots, (*at, name))
            else:
                yield (*at, Key(name)), whole(Keyed((name,), (item,)), (flag, *own))
    else:
        yield at, whole(layout, nodes)


def whole(layout: Layout, nodes: Sequence[Node]) -> Slot:
    return Slot(layout, tuple(blanked(layout, nodes)))


def fetched(output: Any, address: Address) -> Any:
    for index in address:
        if isinstance(index, Key):
            return {index.name: output[index.name]} if index.name in output else {}
        if isinstance(index, Count):
            return int(np.sum(np.asarray(output) == index.value))
        output = output[index]
    return output


def taken_apart(values: Sequence[Any]) -> tuple[tuple[Hashable, ...], list[float]]:
    """The form of each value, and all their numbers."""
    pieces = [dissect(value) for value in values]
    return tuple(form for form, _ in pieces), [number for _, numbers in pieces for number in numbers]


class Branch(NamedTuple):
    """One way to an outcome."""

    log: float
    numbers: tuple[Linear, ...]
    """The continuous numbers of the outcome."""
    limits: tuple[Limit, ...]


@dataclass(frozen=True, eq=False)
class Law:
    branches: dict[Kind, list[Branch]]
    draws: Sequence[Continuous]
    cut: float
    """At most this chance was left out, and the rest was scaled up to make good."""
    blur: float
    """About the most that the rounding of its statistics may have moved a log chance."""
    examples: dict[Kind, list[Any]]
    """The slots of each outcome, with marks for its continuous numbers."""
    chances: dict[Hashable, float]
    """The log chances of discrete outcomes, once they have been integrated."""


class Component:
    """Some slots that share no noise with any others."""

    def __init__(self, slots: Sequence[Slot], sources: Collection[Node], steps: Steps | None, reads: Array):
        self.slots, self._sources, self._steps, self.reads = slots, sources, steps, reads
        self.nodes = [node for slot in slots for node in slot.nodes]
        self._kinds: dict[Hashable, tuple[Kind, list[int]]] = {}
        self._examples: dict[Kind, list[Any]] = {}
        self._laws: dict[bytes, Law] = {}
        self._routes: list[Callable[[dict[Node, Array], Sequence[Any], Budget], Law]] = [
            lambda *given: self._by_paths(_FEW_PATHS, *given),
            lambda *given: self._by_table(True, *given),
            lambda *given: self._by_paths(_MOST_PATHS, *given),
            lambda *given: self._by_table(False, *given),
        ]
        self._tabled: dict[bool, tuple[list[Node], list[Node | None], Steps, Plan]] = {}

    def law(self, name: bytes, inputs: dict[Node, Array], known: Sequence[Any], budget: Budget) -> Law:
        """Inputs with one ``name`` give one law. The route that served last is tried first."""
        reasons = []
        for route in () if name in self._laws else list(self._routes):
            try:
                law = route(inputs, known, budget)
            except Declined as declined:
                reasons.append(str(declined))
                continue
            if sum(len(old.branches) for old in self._laws.values()) > 200_000 or len(self._laws) > 4000:
                self._laws.clear()
            self._laws[name] = law
            self._routes.sort(key=lambda other: other is not route)
            break
        if name not in self._laws:
            raise Declined(next(filter(None, reasons), "the output has no exact law"))
        return self._laws[name]

    def _by_paths(self, most: int, inputs: dict[Node, Array], known: Sequence[Any], budget: Budget) -> Law:
        if self._steps is None:
            raise Declined("")
        return self._walked(self._steps, [(0.0, known)], 0.0, most, budget)

    def _by_table(self, coins: bool, inputs: dict[Node, Array], known: Sequence[Any], budget: Budget) -> Law:
        """The discrete part is left to the exact engines, which sum where paths would multiply."""
        if coins not in self._tabled:
            cut = _discrete_part(self.nodes, self._sources, coins)
            steps = Steps(self.nodes, {*self._sources, *cut})
            _ = [steps.of(node) for node in self.nodes]
            self._tabled[coins] = cut, negative_zeros(cut), steps, Plan(steps.known, {*self._sources, *cut})
        cut, signs, steps, plan = self._tabled[coins]
        fixed = {node: build.const(value) for node, value in inputs.items()}
        targets = build.replace([*cut, *filter(None, signs)], fixed)
        try:
            table = Selection("exact", budget).exactly(
                "", Request(tuple(targets)), lambda engine: engine.joint
            )
        except PrivanaError as error:
            raise Declined(str(error)) from None
        if not isinstance(table, Table) or len(table.probability) > 10 * _MOST_PATHS:
            raise Declined("the output has too many values")
        count, negative = len(table.probability), iter(table.values[len(cut) :])
        budget.charge(3e-3 + 2e-5 * count, "listing the outputs")
        given = {node: np.broadcast_to(value, (count, *node.shape)) for node, value in inputs.items()}
        for node, values, sign in zip(cut, table.values, signs):
            given[node] = values if sign is None else np.where(next(negative), -0.0, values + 0.0)
        columns = plan.run(count, np.random.default_rng(0), given)
        rows = ([x for column in columns for x in column[row].flat] for row in range(count))
        logs = np.log(table.probability).tolist()
        omitted = omitted_mass(table.probability, table.truncated)
        return self._walked(steps, list(zip(logs, rows)), omitted, _MOST_PATHS, budget)

    def _walked(
        self, steps: Steps, rows: Sequence[tuple[float, Sequence[Any]]], cut: float, most: int, budget: Budget
    ) -> Law:
        results = [step for node in self.nodes for step in steps.of(node).flat]
        walk, count = Walk((), budget), 0
        merged: dict[tuple[Kind, tuple[Linear, ...], tuple[Limit, ...]], float] = {}
        for log, walk.known in rows:
            paths = walk.paths(results, most=most - count)
            count += len(paths) - 1
            for path in paths:
                kind, places = self._kind(path.results)
                name = kind, tuple(path.results[i] for i in places), tuple(path.limits())
                total = log + path.log
                merged[name] = float(np.logaddexp(merged[name], total)) if name in merged else total
        branches: dict[Kind, list[Branch]] = {}
        for (kind, numbers, limits), log in merged.items():
            branches.setdefault(kind, []).append(Branch(log, numbers, limits))
        blur = 1e-15 * walk.farthest if walk.farthest > 1e4 else 0.0
        return Law(branches, walk.laws, cut, blur, self._examples, {})

    def _kind(self, results: Sequence[Any]) -> tuple[Kind, list[int]]:
        """The outcome, and which of the results its continuous numbers are."""
        marked = [MARK + i if type(x) is Linear else x for i, x in enumerate(results)]
        # The bytes tell the two zeros apart, and the tuple tells long integers.
        name = np.array(marked, float).tobytes(), tuple(x for x in marked if x == x)
        if name not in self._kinds:
            flat = iter(marked)
            leaves = (
                np.array([next(flat) for _ in range(n.size)], n.dtype).reshape(n.shape) for n in self.nodes
            )
            values = [slot.layout.read(leaves) for slot in self.slots]
            forms, numbers = taken_apart(values)
            marks = {MARK + i: i for i, x in enumerate(results) if type(x) is Linear}
            places = [marks[number] for number in numbers if number in marks]
            if sorted(places) != list(marks.values()):
                raise Declined("a continuous value is written as text, or decides an order")
            snapped = snap(np.array(numbers)).tolist()
            kind = forms, tuple(None if raw in marks else x for raw, x in zip(numbers, snapped))
            for new, old, fixed in zip(numbers, taken_apart(self._examples.get(kind, ()))[1], kind[1]):
                if fixed is not None and abs(new - old) > 1e-11 + 3e-14 * abs(new):
                    raise Declined("two outputs differ only past their twelfth digit")
            self._kinds[name], self._examples[kind] = (kind, places), values
        return self._kinds[name]


def _discrete_part(roots: Sequence[Node], sources: Collection[Node], coins: bool) -> list[Node]:
    """The last noisy nodes that are discrete. With ``coins``, they read no continuous noise but uniform."""
    noisy: set[Node] = set()
    wild: set[Node] = set()
    for node in ancestors(roots, stop=sources):
        draw = node.op == "random" and node not in sources
        noisy.update([node] * (draw or not noisy.isdisjoint(node.inputs)))
        smooth = coins and draw and not node.param.family.discrete and node.param.family is not UNIFORM
        wild.update([node] * (smooth or not wild.isdisjoint(node.inputs)))
    levelled = {node: build.const(np.zeros(node.shape), node.dtype) for node in sources}
    order = [node for node in ancestors(roots) if node in noisy]
    twins = build.replace(order, levelled)
    real = real_valued(twins)
    discrete = {node for node, twin in zip(order, twins) if twin not in real} - wild
    rest = ancestors(roots, stop=discrete)
    cut = [node for node in rest if node in discrete]
    if not cut or noisy.intersection(ancestors(cut), rest) - discrete:
        raise Declined("")
    return cut
