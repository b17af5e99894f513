"""The chance that independent continuous draws meet some linear inequalities.

Each inequality may join two draws, and those that are joined must form a tree. Given the root, its children
are independent, so the chance is one integral over the root of a product of the children's chances. All
the trees with one root share a Gauss-Kronrod grid, cut at every kink. Everything is held in logs.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from privana.budget import Budget
from privana.engines.comparisons.laws import FLOOR, Continuous, continuous, log_difference
from privana.errors import Declined
from privana.graph.families import NORMAL
from privana.graph.node import Array

Terms: TypeAlias = tuple[tuple[int, float], ...]
"""The numbers of some draws, in order, each with its coefficient."""
Limit: TypeAlias = tuple[Terms, float, float]
"""The sum of the terms lies between the two numbers."""
Line: TypeAlias = tuple[float, float, float]
"""A slope and two intercepts: a child lies between those lines of its parent."""

_TOLERANCE = 1e-7
"""On the 7-point rule's relative error. That of the 15-point rule, which is the one used, is far less."""
_OWN = np.array([1, 2, 4, 8, 16, 32, 64, 256, 4096.0])
_CHILD = np.array([1, 4, 16, 64.0])
_ORDERS = (3, 4, 7, 12, 24)
"""Of the inner rules. The parent's nodes cut the panels so finely that a short one is mostly enough."""
_MOST_NODES = 400_000
_VALUE_SECONDS = 4e-8
_WHAT = "integrating the comparisons"


class Tree(NamedTuple):
    law: Continuous
    low: float
    high: float
    children: tuple[tuple[tuple[Line, ...], Tree], ...]


_gauss = functools.cache(np.polynomial.legendre.leggauss)


@functools.cache
def _kronrod() -> tuple[Array, Array, Array]:
    """Nodes on (0, 1), their weights, and three measures of the error.

    The first is the difference from the 7-point Gauss rule. The others compare the polynomial through the 15
    nodes with one more node at each end, and so find what is too narrow there for the rest to see.
    """
    legendre = np.polynomial.legendre
    gauss, weights = legendre.leggauss(7)
    x, w = legendre.leggauss(16)
    basis = legendre.legvander(x, 8)
    moments = (basis[:, :8].T * w * basis[:, 7]) @ basis  # Stieltjes' polynomial is orthogonal under these
    added = legendre.legroots([*np.linalg.lstsq(moments[:, :8], -moments[:, 8], rcond=None)[0], 1.0])
    nodes = np.concatenate([gauss, added.real])
    full = np.linalg.solve(legendre.legvander(nodes, 14).T, np.eye(15)[0])
    ends = np.array([-1, 1]) * (1 - 1e-9)
    beyond = np.linalg.solve(legendre.legvander(nodes, 14).T, legendre.legvander(ends, 14).T)
    errors = np.c_[np.pad(full - np.pad(weights / 2, (0, 8)), (0, 2)), np.r_[beyond, -np.eye(2)] / 200]
    return (np.r_[nodes, ends] + 1) / 2, np.pad(full, (0, 2)), errors


def _merged(limits: Sequence[Limit], laws: Sequence[Continuous]) -> tuple[list[Limit], dict[int, Continuous]]:
    """The same with one draw for each sum of Normals that always come together."""
    columns: dict[int, list[tuple[int, float]]] = defaultdict(list)
    for row, (terms, _, _) in enumerate(limits):
        for draw, coefficient in terms:
            columns[draw].append((row, coefficient))
    groups: dict[Any, list[int]] = defaultdict(list)
    for draw, column in columns.items():
        pattern = tuple((row, float(f"{c / column[0][1]:.12g}")) for row, c in column)
        groups[pattern if laws[draw].family is NORMAL else draw].append(draw)
    kept = {}
    for first, *others in groups.values():
        parts = [(columns[draw][0][1] / columns[first][0][1], laws[draw]) for draw in (first, *others)]
        summed = sum(c * law.centre for c, law in parts), math.hypot(*(c * law.scale for c, law in parts))
        kept[first] = continuous(NORMAL, summed) if others else laws[first]
    return [(tuple(t for t in terms if t[0] in kept), low, high) for terms, low, high in limits], kept


def _forest(limits: Sequence[Limit], every: Sequence[Continuous]) -> list[Tree]:
    laws: Any = every
    if any(sum(every[draw].family is NORMAL for draw, _ in terms) > 1 for terms, _, _ in limits):
        limits, laws = _merged(limits, every)
    ranges: dict[int, tuple[float, float]] = {}
    joined: dict[int, dict[int, list[Limit]]] = {}
    for limit in limits:
        terms, low, high = limit
        if len(terms) == 1:
            ((draw, c),) = terms
            low, high = (low / c, high / c) if c > 0 else (high / c, low / c)
            old = ranges.get(draw, (low, high))
            ranges[draw] = max(low, old[0]), min(high, old[1])
            joined.setdefault(draw, {})
        elif len(terms) == 2:
            a, b = terms[0][0], terms[1][0]
            joined.setdefault(b, {})[a] = shared = joined.setdefault(a, {}).setdefault(b, [])
            shared.append(limit)
        else:
            raise Declined("a comparison involves three continuous draws")

    def grown(draw: int, parent: int | None) -> Tree:
        children = []
        for child, between in joined[draw].items():
            if child != parent:
                lines = []
                for terms, low, high in between:
                    c, other = (
                        (terms[0][1], terms[1][1]) if terms[0][0] == child else (terms[1][1], terms[0][1])
                    )
                    lines.append(
                        (-other / c, low / c, high / c) if c > 0 else (-other / c, high / c, low / c)
                    )
                children.append((tuple(lines), grown(child, draw)))
        return Tree(laws[draw], *ranges.get(draw, (-math.inf, math.inf)), tuple(children))

    # Leaves are stripped, a layer at a time, so that the root is a centre and the nest is shallow.
    degree = {draw: len(others) for draw, others in joined.items()}
    queue, roots = [draw for draw in degree if degree[draw] <= 1], []
    for draw in queue:
        if not degree.pop(draw):
            roots.append(draw)
        for other in joined[draw]:
            if other in degree:
                degree[other] -= 1
                queue += [other] * (degree[other] == 1)
    if degree:
        raise Declined("the comparisons between continuous draws form a cycle")
    return [grown(root, None) for root in roots]


def _marks(tree: Tree, reach: Array) -> tuple[Array, Array]:
    """Where the root's density, times its children's chances, bends; and how roughly each place is meant."""
    law = tree.law
    kinks = [*law.kinks, *(end for end in (tree.low, tree.high) if math.isfinite(end))]
    places = [np.array(kinks), law.centre + law.scale * np.concatenate([[0], reach, -reach])]
    widths = [np.zeros(len(kinks)), law.scale * np.concatenate([[1], reach, reach]) / 2]
    for place, width in itertools.starmap(_seen_by_parent, tree.children):
        places.append(place)
        widths.append(width)
    return np.concatenate(places), np.concatenate(widths)


def _seen_by_parent(lines: Sequence[Line], child: Tree) -> tuple[Array, Array]:
    places, widths = _marks(child, _CHILD)
    edges = [(slope, end) for slope, *ends in lines for end in ends if math.isfinite(end)]
    crossings = [(d - b) / (a - c) for (a, b), (c, d) in itertools.combinations(edges, 2) if a != c]
    return (
        np.concatenate([crossings, *((places - end) / slope for slope, end in edges)]),
        np.concatenate([np.zeros(len(crossings)), *(widths / abs(slope) for slope, _ in edges)]),
    )


def _cuts(law: Continuous, marks: Sequence[tuple[Array, Array]], more: Any = ()) -> Array:
    places, widths = (np.concatenate(part) for part in zip(*marks))
    grain = 2.0 ** np.floor(np.log2(widths))  # rough places near each other become one
    places = np.concatenate([np.where(widths > 0, np.round(places / grain) * grain, places), more])
    cuts = np.unique(np.clip(places[np.isfinite(places)], law.low, law.high))
    return np.asarray(cuts[np.concatenate([[True], ~law.empty(cuts[:-1], cuts[1:])])])


def _given(lines: Sequence[Line], child: Tree, parent: Array, order: int, budget: Budget) -> Array:
    """The log chance that a child and all below it keep their limits, at each value of its parent."""
    low: Any = child.low
    high: Any = child.high
    for slope, least, most in lines:
        low = np.maximum(low, slope * parent + least) if least > -math.inf else low
        high = np.minimum(high, slope * parent + most) if most < math.inf else high
    law = child.law
    if not child.children:
        return law.log_between(low, high)
    low, high = (np.broadcast_to(end, parent.shape) for end in (low, high))
    cuts = _cuts(law, [_marks(child, _OWN)], np.concatenate([low, high]))
    if len(cuts) > _MOST_NODES or not (law.precise and len(cuts) > 1):
        raise Declined("the comparisons between continuous draws form too long a chain")
    nodes, weights = _gauss(order)
    x = (cuts[:-1, None] + np.diff(cuts)[:, None] * (nodes + 1) / 2).ravel()
    budget.charge(_VALUE_SECONDS * 4 * x.size * (1 + len(child.children)), _WHAT)
    logs = law.log_density(x) + sum(_given(*below, x, order, budget) for below in child.children)
    panels = np.logaddexp.reduce(logs.reshape(-1, order) + np.log(weights / 2), 1) + np.log(np.diff(cuts))
    left = np.concatenate([[-np.inf], np.logaddexp.accumulate(panels)])
    right = np.concatenate([np.logaddexp.accumulate(panels[::-1])[::-1], [-np.inf]])
    i, j = (np.maximum(cuts.searchsorted(end, "right") - 1, 0) for end in (low, high))
    inside = np.where(
        left[j] < right[i], log_difference(left[j], left[i]), log_difference(right[i], right[j])
    )
    # Past the last cut there is still a tail, whose chance must not be taken for none.
    beyond = (i >= j) & ((low >= cuts[-1]) | (high <= cuts[0])) & ~law.empty(low, high)
    if beyond.any():
        inside = np.where(beyond & (np.maximum(low, law.low) < np.minimum(high, law.high)), -1e9, inside)
    return np.where((i < j) | beyond, inside, -np.inf)


def _integrated(law: Continuous, trees: Sequence[Tree], order: int, budget: Budget) -> Array:
    """The log chance of each of some trees whose roots have one law, or NaN if the rule does not settle."""
    factors: dict[Any, int] = {None: 0}
    rows = [[factors.setdefault(f, len(factors)) for f in ((t.low, t.high), *t.children)] for t in trees]
    if len(trees) > 1 and (len(trees) > 600 or len(factors) > 64 + 2 * len(rows[0])):
        half = len(trees) // 2
        return np.concatenate(
            [_integrated(law, part, order, budget) for part in (trees[:half], trees[half:])]
        )
    index = np.array(list(itertools.zip_longest(*rows, fillvalue=0)))
    own = [factor for factor in factors if factor and not isinstance(factor[1], Tree)]
    marks = [_seen_by_parent(*factor) for factor in factors if factor and isinstance(factor[1], Tree)]
    cuts = _cuts(law, [*marks, _marks(Tree(law, law.low, law.high, ()), _OWN)], np.ravel(own))
    nodes, weights, errors = _kronrod()
    settled = np.zeros(len(trees), bool)
    for _ in range(24):
        x = (cuts[:-1, None] + np.diff(cuts)[:, None] * nodes).ravel()
        budget.charge(
            2e-4 + _VALUE_SECONDS * x.size * (2 * len(factors) + index.size / 20 + len(trees) / 3), _WHAT
        )
        table = np.zeros((len(factors), x.size))
        for factor, row in factors.items():
            if factor and isinstance(factor[1], Tree):
                table[row] = _given(factor[0], factor[1], x, order, budget)
            elif factor:
                table[row, (x < factor[0]) | (x > factor[1])] = -np.inf
        logs = table[index[0]] + (law.log_density(x) + np.repeat(np.log(np.diff(cuts)), len(nodes)))
        for some in index[1:]:
            logs += table[some]
        top = np.where(logs.max(1) == -np.inf, 0, logs.max(1))
        values = np.exp(logs - top[:, None]).reshape(len(trees), -1, len(nodes))
        panels = values @ weights
        total = panels.sum(1)
        rough = abs(values @ errors).max(2) > _TOLERANCE * total[:, None]
        ends = (panels[:, [0, -1]] > 1e-13 * total[:, None]) & [cuts[0] > law.low, cuts[-1] < law.high]
        # A limit beyond every cut would leave no node inside it.
        ends |= np.array([(t.high <= cuts[0] > law.low, t.low >= cuts[-1] < law.high) for t in trees])
        if (settled := ~rough.any(1) & ~ends.any(1)).all() or x.size > _MOST_NODES / 10:
            break
        split = np.flatnonzero(rough.any(0))
        inner = cuts[split, None] + np.diff(cuts)[split, None] * [0.1, 0.5, 0.9]
        outer = (cuts[[0, -1]] + (cuts[-1] - cuts[0]) * np.array([[-1, 1], [-15, 15]]))[:, ends.any(0)]
        cuts = np.unique(np.clip(np.concatenate([cuts, inner.ravel(), outer.ravel()]), law.low, law.high))
    return np.where(settled & (top > -1e8), np.log(total) + top, np.nan)


def _nested(law: Continuous, trees: Sequence[Tree], budget: Budget) -> Array:
    """The same, with longer inner rules until two in a row agree."""
    logs = _integrated(law, trees, _ORDERS[0], budget)
    left = np.flatnonzero([any(child.children for _, child in tree.children) for tree in trees])
    for order in _ORDERS[1:]:
        if len(left := left[np.isfinite(logs[left])]):
            before, logs[left] = (
                logs[left],
                _integrated(law, [trees[i] for i in left.tolist()], order, budget),
            )
            left = left[abs(logs[left] - before) > _TOLERANCE]
    logs[left] = np.nan
    return logs


def _room(tree: Tree) -> tuple[float, float]:
    """The root's values that let all below it keep their limits, by Fourier-Motzkin elimination."""
    low, high = max(tree.low, tree.law.low), min(tree.high, tree.law.high)
    for lines, child in tree.children:
        for (a, least, _), (b, _, most) in itertools.product([*lines, (0.0, *_room(child))], repeat=2):
            if a != b:
                crossing = (most - least) / (a - b)
                low, high = (low, min(high, crossing)) if a > b else (max(low, crossing), high)
            elif least >= most:
                return 0.0, 0.0
    return low, high


def log_chances(
    regions: Sequence[Sequence[Limit]], laws: Sequence[Continuous], budget: Budget, faint: float = math.nan
) -> Array:
    """The log chance of each region. It is minus infinity only if there is none, and NaN if unknown.

    It is ``faint`` for one that is too narrow or too rare to integrate, which rounding alone may have made.
    """
    budget.charge(sum(2e-5 + 1e-5 * len(limits) for limits in regions), _WHAT)
    numbers: dict[Tree, int] = {}
    forests = [
        [numbers.setdefault(tree, len(numbers)) for tree in _forest(limits, laws)] for limits in regions
    ]
    groups: dict[tuple[Continuous, bool], list[Tree]] = defaultdict(list)
    for tree in numbers:
        groups[tree.law, bool(tree.children)].append(tree)
    logs = np.zeros(len(numbers) + 1)
    with np.errstate(all="ignore"):
        for (law, nested), trees in groups.items():
            ends = np.array([(tree.low, tree.high) for tree in trees]).T
            found = _nested(law, trees, budget) if nested else law.log_between(*ends)
            logs[[numbers[tree] for tree in trees]] = found
    if not all(law.precise for law in laws):
        logs[(logs < FLOOR + 50) & (logs > -np.inf)] = np.nan
    logs[[n for tree, n in numbers.items() if logs[n] == -np.inf and operator.lt(*_room(tree))]] = faint
    index = np.array(list(itertools.zip_longest(*forests, fillvalue=-1)) or [(-1,) * len(regions)], int)
    return np.where((logs[index] == -np.inf).any(0), -np.inf, logs[index].sum(0))
