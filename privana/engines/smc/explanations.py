"""The events that may explain an observation, listed from the graph and not from draws.

They are each side of each branch or kink, each kind of value in each position, the top of each steep
function, the far part of each heavy tail, and noise of ordinary size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from privana.engines.latent import Latent, State
from privana.engines.rejection import summing
from privana.engines.request import Effort
from privana.engines.smc.rare_values import Kinds
from privana.graph import build, families
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import Continuity
from privana.graph.analysis.support import tabled
from privana.graph.node import Array, Node, ancestors
from privana.graph.operations import ROUNDINGS
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.graph.rewriting import flat, origins

RARE = 0.015
"""A share of the particles too small for the checks on mixing to see."""
SWITCH = 4
"""Up to this many like, common tests are each followed alone. Of more, the question is whether any holds."""
_MOST_BINS = 32
_RUNG, _RUNGS = 7.0, 4
"""A steep function is followed up four times, by a factor of about a thousand each."""
_GENTLE_POWER = 16
_TAILS, _HEAVY = (1e-3, 1e-6, 1e-9, 1e-12), 100
"""A tail is heavy if the third of these quantiles lies so many times as far out as the first."""
_VALUES, _FEW_VALUES = 1 << 24, 256
_SCRAMBLING = ("remainder", "fmod", "bitwise_and", "bitwise_xor", "sin", "cos")
_PRODUCTS = ("multiply", "square", "power")
_CONNECTIVES = ("logical_and", "logical_or", "bitwise_and", "bitwise_or", "all", "any")
_SATURATING = ("tanh", "expit", "ndtr", "erf", "erfc")

Listed = tuple[Hashable, Node, Array]
"""What like tests share, a Boolean node, and the independent part that each element serves."""


class Explanations:
    """The elements of many tests, end to end. A *class* of them is alike in form, part and rarity."""

    def __init__(self, latent: Latent, kinds: Sequence[Kinds], prior: State, effort: Effort):
        self._latent, self._effort = latent, effort

        def pilot(node: Node) -> Array:
            return latent.run(Plan([node], latent.known), prior, effort, slice(0, 512))[0]

        listed = list(_tails(latent))
        tails = len(listed)
        listed += [*_values(latent, kinds), *_branches(latent, kinds, pilot), *_ordinary_noise(latent)]
        self._tests = [flat(test) for _, test, _ in listed]
        self._plan = Plan(self._tests, latent.known)
        sizes = [test.size for test in self._tests]
        self._starts = np.cumsum([0, *sizes])
        self.parts = np.concatenate([np.empty(0, int), *(parts.ravel() for _, _, parts in listed)])
        numbers: dict[Hashable, int] = {}
        forms = np.repeat([numbers.setdefault(form, len(numbers)) for form, _, _ in listed], sizes).astype(
            int
        )
        held = self.hold(prior)
        chance = held.mean(axis=1)
        rarity = (chance < RARE).astype(int) + (chance == 0)
        group = _numbered(forms, self.parts)
        alone = np.where((np.bincount(group)[group] <= SWITCH) & (rarity == 0), _ranks(group), 0)
        self.families = _numbered(forms, rarity, alone)
        """The classes, with those of different parts as one: they can be searched side by side."""
        self._classes = _numbered(self.families, self.parts)
        self._any = summing(self._classes, self._classes.max(initial=-1) + 1)
        self.unlikely = self.shares(held) < RARE
        """For each element, whether its whole class is rare under the prior."""
        self.unseen = self.shares(held) == 0
        self.class_sizes = np.bincount(self._classes)[self._classes]
        scrambled = _scrambled(self._tests)
        self.scrambled = np.repeat([test in scrambled for test in self._tests], sizes).astype(bool)
        """Whether the test reads low-order digits, so that no slope leads to where it holds."""
        # A run of a black box is dear, and a value that most draws have in some record was not overlooked.
        crowded = (np.bincount(group)[group] > SWITCH) & ~self.unlikely & bool(latent.results)
        self.possible = np.arange(len(self.parts)) < self._starts[tails]
        """Whether it is certain that the test can hold."""
        self.eligible = (self.parts >= 0) & ~crowded

    def hold(self, state: State) -> Array:
        """Whether each element holds, in some particles from all over the population."""
        every = max(state.count * max(len(self.parts), 1 << 13) // _VALUES, 1)
        columns = np.arange(0, state.count, every)
        found = self._latent.run(self._plan, state, self._effort, columns)
        return np.concatenate([np.empty((0, len(columns)), bool), *(values.T for values in found)])

    def shares(self, held: Array) -> Array:
        """For each element, the share of the particles in which some element of its class holds."""
        return np.asarray((self._any @ held > 0).mean(axis=1)[self._classes])

    def passing(self, held: Array, chosen: Array, more_than: Array) -> Array:
        """For each chosen element and each particle, whether more than so many of its class hold."""
        return np.asarray((self._any @ held)[self._classes[chosen]] > more_than[chosen, None])

    def prominent(self, held: Array) -> Array:
        """For each element, whether it holds nearly as often as any in its class."""
        counts, most = held.sum(axis=1), np.zeros(len(held))
        np.maximum.at(most, self._classes, counts)
        return np.asarray(10 * counts > most[self._classes])

    def usual_counts(self, held: Array) -> Array:
        """For each element, the count in its class that hardly any particle passes."""
        return np.asarray(np.quantile(self._any @ held, 1 - RARE, axis=1, method="higher")[self._classes])

    def whether_classes_hold(self) -> list[Node]:
        """Nodes for whether some element of each class holds."""
        families = (self.eligible & (self.families == family) for family in np.unique(self.families))
        return [self.event(chosen, np.zeros(len(chosen)))[0] for chosen in families if chosen.any()]

    def event(self, chosen: Array, more_than: Array) -> tuple[Node, Array]:
        """For each part with chosen elements, whether more than so many of them hold; and those parts."""
        index = np.flatnonzero(chosen)
        owners = self._starts.searchsorted(index, "right") - 1
        tests = build.concat(
            [build.gather(self._tests[i], index[owners == i] - self._starts[i]) for i in np.unique(owners)]
        )
        parts, first, row = np.unique(self.parts[index], return_index=True, return_inverse=True)
        column = _ranks(row)
        places = np.repeat(first[:, None], column.max() + 1, axis=1)
        filled = np.zeros(places.shape, np.int64)
        places[row, column], filled[row, column] = np.arange(len(index)), 1
        table = build.gather(tests, places)
        if not more_than[index].any():
            return build.reduce("any", table), parts
        count = build.reduce("sum", build.apply("multiply", table, filled))
        return build.apply("greater", count, more_than[index[first]].astype(np.int64)), parts


def _scrambled(tests: Sequence[Node]) -> set[Node]:
    """The tests that read so many low-order digits that chance may not meet them, and no slope leads there.

    Those come from remainders, waves and bits, and from an equality on a product of two wide whole numbers.
    """
    read: dict[Node, frozenset[Node]] = {}
    found = set()
    for node in ancestors(tests):
        inner = [read[x] for x in node.inputs if x.dtype != bool or node.dtype == bool]
        read[node] = frozenset([node] * _scrambles(node)).union(*inner)
        if node.applies("less", "less_equal", "greater", "greater_equal"):
            read[node] = frozenset(x for x in read[node] if not x.applies(*_PRODUCTS))
        # A part of a compound test that reads all its digits is itself listed.
        compound = node.applies(*_CONNECTIVES) and read[node] in inner
        if node.op == "gather" or node.applies("logical_not"):
            compound = node.inputs[0] not in found
        if not compound and not math.prod(map(_count, read[node])) <= _FEW_VALUES:
            found.add(node)
    return found


def _scrambles(node: Node) -> bool:
    if node.applies(*_PRODUCTS) and node.dtype.kind in "iu":
        return all(map(_is_wide, node.inputs[: 2 if node.param == "multiply" else 1]))
    if node.applies("add", "subtract") and all(x.op != "const" for x in node.inputs):
        first, second = map(_chain, node.inputs)  # as in k - m * (k // m)
        return bool(first & second) and any(map(_rounds, first ^ second))
    return node.applies(*_SCRAMBLING) and node.dtype != bool


def _chain(node: Node) -> set[Node]:
    """The node, and those of which it is a function by steps that read nothing else."""
    found = {node}
    while node.op == "map" and len(varying := [x for x in node.inputs if x.op != "const"]) == 1:
        found.add(node := varying[0])
    return found


def _rounds(node: Node) -> bool:
    truncates = node.applies("cast") and node.dtype.kind in "iu" and node.inputs[0].dtype.kind == "f"
    return truncates or node.applies("right_shift", *ROUNDINGS)


def _count(node: Node) -> float:
    return math.inf if node.dtype.kind == "f" else float(np.ptp(bounds(node)) + 1)


def _is_wide(node: Node) -> bool:
    return node.op != "const" and not np.ptp(bounds(node)) < _FEW_VALUES


def _numbered(*keys: Array) -> Array:
    numbers = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        numbers = np.unique(numbers * (key.max(initial=0) + 2) + key + 1, return_inverse=True)[1]
    return numbers


def _ranks(groups: Array) -> Array:
    """The place of each element in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return ranks


def _values(latent: Latent, kinds_of_value: Sequence[Kinds]) -> Iterator[Listed]:
    for kinds in kinds_of_value:
        codes = build.apply("subtract", kinds.site, kinds.low)
        for number, members in enumerate(kinds.members if len(kinds.members) > 1 else ()):
            yield (kinds.site, number), build.lookup(members, codes), latent.parts[kinds.site]


def _tails(latent: Latent) -> Iterator[Listed]:
    """Where a tail is so heavy that no walk from the bulk gets far along it, points ever further out."""
    for site in latent.sites:
        family = site.param.family
        if family.discrete or not family.scipy or not fixed_law(site):
            continue
        law = [parameter.param for parameter in site.inputs]
        for way, quantile in (("greater", "isf"), ("less", "ppf")):
            with np.errstate(all="ignore"):
                middle, *points = (family.call(quantile, chance, *law) for chance in (0.5, *_TAILS))
            heavy = np.abs(points[2] - middle) > _HEAVY * np.abs(points[0] - middle)
            for number, point in enumerate(points if heavy.any() else ()):
                test = build.broadcast(build.apply(way, site, point), site.shape)
                yield (site, way, number), test, np.where(heavy, latent.parts[site], -1)


def _ordinary_noise(latent: Latent) -> Iterator[Listed]:
    """If only noise far out in its tail explains a value, the inputs may have a way that is yet unseen."""
    for term, stand_in in zip(latent.model.terms, latent.weights):
        if term.family in families.LOCATION_SCALE or term.family is families.STUDENT_T:
            centre, scale = (0.0, 1.0) if term.family is families.STUDENT_T else term.parameters
            size = build.apply("absolute", build.apply("subtract", term.value, centre))
            test = build.apply("less", size, build.apply("multiply", scale, 4.0))
            if test.op != "const":
                yield term.name, test, latent.parts[stand_in]


def _branches(
    latent: Latent, kinds_of_value: Sequence[Kinds], pilot: Callable[[Node], Array]
) -> Iterator[Listed]:
    conditions, factors = set(latent.model.request.conditions), latent.model.factors
    continuity = Continuity(factors)
    settled = {kinds.site for kinds in kinds_of_value if len(kinds.members)}
    null: set[Node] = set()
    limits = {term.value for term in latent.model.terms}
    for node in ancestors(factors)[::-1]:  # the clips that keep a solved value in its support
        if node in limits and node.applies("fmax", "fmin"):
            limits.add(node.inputs[0])
    for node in ancestors(factors):
        varying = [parent for parent in node.inputs if parent.op != "const"]
        if continuity.windowed(node) or (node.dtype == bool and not null.isdisjoint(varying)):
            null.add(node)
        elif node.op in ("map", "lookup") and settled.issuperset(varying) and _is_table(node):
            settled.add(node)  # the kinds of value cover it
        elif node.op != "const" and node not in conditions and node not in limits:
            fixed = tuple(x.param.tobytes() if x.op == "const" else x.op for x in node.inputs)
            for number, test in enumerate([*_sides(node, continuity), *_peaks(node, pilot)]):
                form = node.op, node.param if node.op == "map" else None, fixed, number
                if test.op != "const":
                    yield form, build.broadcast(test, node.shape), latent.parts[node]


def _is_table(node: Node) -> bool:
    found = tabled(node, 6)
    return found is not None and found.source.op == "random"


def _is_input(node: Node) -> bool:
    """Whether an index is drawn outright, so that the kinds of value cover it, or is a shuffle."""
    return all(source.op in ("random", "argsort") for source in origins([node]))


def _bins(x: Node, inner: Array) -> Iterator[Node]:
    """Of very many, some are joined, but not the two at the ends."""
    if not len(inner):
        return
    edges = np.r_[-np.inf, inner[np.unique(np.linspace(0, len(inner) - 1, _MOST_BINS).astype(int))], np.inf]
    for low, high in zip(edges, edges[1:]):
        if bounds(x)[0] < high and low <= bounds(x)[1]:
            sides = [("greater_equal", low), ("less", high)]
            yield build.both(*(build.apply(way, x, end) for way, end in sides if np.isfinite(end)))


def _whole_factors(node: Node, continuity: Continuity) -> list[Node]:
    """The discrete factors of a product that may be zero. Until none is, no slope leads anywhere."""
    found, stack = [], [node]
    for _ in range(4 * _MOST_BINS):
        if (top := stack.pop()).applies("multiply"):
            stack += top.inputs
        elif top.op != "const" and top not in continuity.possible and bounds(top)[0] <= 0:
            found.append(top)
        if not stack:
            break
    return found


def _sides(node: Node, continuity: Continuity) -> Iterator[Node]:
    """Tests for the pieces on which the node is worked out in different ways."""
    x, y = (node.inputs[0], node.inputs[-1]) if node.inputs else (node, node)
    if node.dtype == bool and node.op in ("map", "reduce", "lookup", "part"):
        if not node.applies("logical_not", "invert"):
            yield from (node, build.negate(node))
    elif node.applies("maximum", "minimum", "fmax", "fmin"):
        yield from (build.apply("greater", a, b) for a, b in ((x, y), (y, x)) if bounds(a)[1] > bounds(b)[0])
    elif node.applies(*_SATURATING):
        yield from (build.apply(way, x, 0.0) for way in ("greater", "less"))
    elif node.op == "bucket":
        yield from _bins(x, node.param[0])
    elif node.op in ("lookup", "take") and y.shape == node.shape and not _is_input(y):
        changes = node.param[1:] != node.param[:-1] if node.op == "lookup" else np.ones(x.shape[0] - 1)
        yield from _bins(y, np.flatnonzero(changes) + 1)
    elif node.applies("argmax", "argmin") and x.shape[-1] <= _MOST_BINS:
        way, end = ("greater_equal", "max") if node.param == "argmax" else ("less_equal", "min")
        best = build.reduce(end, x)
        for column in np.moveaxis(build.positions(x.shape), -1, 0):
            yield build.apply(way, build.gather(x, column), best)
    elif node.applies("min", "max") and x.dtype.kind != "f" and np.isfinite(np.ptp(bounds(x))):
        way, limit = ("greater", bounds(x)[0]) if node.param == "min" else ("less", bounds(x)[1])
        yield build.reduce("all", build.apply(way, x, limit))
    elif node.applies("floor_divide") and y.op == "const" and bounds(x)[1] >= bounds(y)[0] > 0:
        yield build.apply("greater_equal", x, y)
    elif node.applies("prod") and x not in continuity.possible:
        yield build.reduce("all", build.truth(x))
    elif node.applies("multiply") and len(factors := _whole_factors(node, continuity)) > 2:
        yield build.both(*map(build.truth, factors))
    elif node.applies("floor", "ceil", "trunc", "rint", "sign", "cast") and node not in continuity.possible:
        # Where a step is wider than the prior, nearly every draw lies on the one at zero or beside it.
        edge = {"sign": 0.0, "rint": 0.5}.get(node.param, 1.0)
        if x in continuity.possible:
            yield from [build.apply("greater", x, edge)] * (bounds(x)[1] > edge)
            yield from [build.apply("less", x, -edge)] * (bounds(x)[0] < -edge)


def _peaks(node: Node, pilot: Callable[[Node], Array]) -> Iterator[Node]:
    """Tests that a steep function is near its top, or if it has none, on each rung of a ladder up it.

    They are on the log of its size, which has a slope where the function itself is flat.
    """
    x, y = (node.inputs[0], node.inputs[-1]) if node.inputs else (node, node)
    if node.applies("exp", "exp2", "expm1", "cosh", "sinh"):
        height = build.apply("absolute", x) if node.applies("cosh", "sinh") else x
    elif node.applies("divide", "reciprocal") and y.dtype.kind == "f" and y.op != "const":
        height = build.apply("negative", build.apply("log", build.apply("absolute", y)))
    elif node.applies("tan"):
        height = build.apply("negative", build.apply("log", build.apply("absolute", build.apply("cos", x))))
    elif node.applies("power", "float_power") and not 0 <= bounds(y)[0] <= bounds(y)[1] <= _GENTLE_POWER:
        height = build.apply("multiply", y, build.apply("log", build.apply("absolute", x)))
    else:
        return
    drawn, top = pilot(height), bounds(height)[1]
    if not (drawn := drawn[np.isfinite(drawn)]).size:
        return
    usual, high = np.quantile(drawn, [0.5, 0.99])
    start = max(usual, -_RUNG) if node.applies("exp", "exp2", "expm1", "power", "float_power") else usual
    rungs = [top - 1] if top < start + _RUNG * _RUNGS else []
    rungs += [rung for rung in start + _RUNG * np.arange(1, _RUNGS + 1) if rung < top - _RUNG / 2]
    yield from (build.apply("greater", height, float(rung)) for rung in rungs if rung > high + 1)
