"""Where a program's own statistics say that its worst inputs lie."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from privana.attacks.dp.mechanism import Lifted
from privana.attacks.dp.neighbours import Neighbours, Pair
from privana.attacks.dp.supports import Support
from privana.budget import Budget
from privana.graph.node import Array
from privana.graph.operations import COMPARISONS, STEPS
from privana.graph.plan import Plan
from privana.lifting.real_code import LayoutMismatch

_MOST_ELEMENTS = 5_000_000
"""Of the inputs that are evaluated at once."""


def extremes(lifted: Lifted) -> dict[Support, list[float]]:
    """The values that, if every record has them, make some statistic greatest, least or steepest."""
    domain, found = lifted.domain, {}
    read = [*(x for node in lifted.nodes if node in lifted.noisy for x in node.inputs), *lifted.output.nodes]
    read = [x for x in dict.fromkeys(read) if x not in lifted.noisy and x.op != "const" and x.size][:32]
    supports = list(dict.fromkeys(domain.supports))
    if not (read and lifted.traced) or len(supports) > 16:
        return {}
    plan = Plan(read, lifted.sources)
    for support in supports:
        count = min(
            support.high + 1 if support.table else 1025, _MOST_ELEMENTS // max(plan.width, len(domain.low))
        )
        values = np.linspace(support.low, support.high, max(int(count), 2))
        values = np.unique(values.round() if support.whole else values)
        own = np.array([other is support for other in domain.supports])
        marks = []
        for others in (domain.low, domain.high)[: len(supports)]:
            seen = np.nan_to_num(
                lifted.evaluated(plan, np.where(own, values[:, None], others)), posinf=1e300, neginf=-1e300
            )
            seen = seen[:, (seen != seen[0]).any(0)][:, :16]
            steepest = abs(np.diff(seen, axis=0, append=seen[-1:])).argmax(0)
            marks += [seen.argmax(0), seen.argmin(0), *[steepest] * (not support.table)]
        found[support] = values[np.concatenate(marks)].tolist()
    return found


def straddling(lifted: Lifted, neighbours: Neighbours, budget: Budget) -> Iterator[Pair]:
    """Pairs on the two sides of each test that the program makes before it adds noise."""
    with contextlib.suppress(LayoutMismatch):
        yield from _straddling(lifted, neighbours, budget) if lifted.readable else ()


def _straddling(lifted: Lifted, neighbours: Neighbours, budget: Budget) -> Iterator[Pair]:
    """They are found by bisection, between two inputs that the test tells apart."""
    names = (*COMPARISONS, *STEPS, "argmax", "argmin", "any", "all")
    tests = [x for x in lifted.nodes if x not in lifted.noisy and (x.op == "bucket" or x.applies(*names))]
    if not (tests := [test for test in tests if 0 < test.size <= 32][-32:]) or lifted.seconds > 2e-3:
        return
    plan, domain = Plan(tests, lifted.sources), neighbours.domain

    def verdicts(points: Array) -> Array:
        found = lifted.evaluated(plan, points)
        return np.where(np.isnan(found), np.inf, found)

    ranks = min(max(map(len, neighbours.landmarks.values())), 96, _MOST_ELEMENTS // len(domain.low))
    levels = np.array([neighbours.level(rank) for rank in range(ranks)])
    seen = verdicts(levels)
    ranged = np.array([not support.table for support in domain.supports])
    whole = np.array([support.whole for support in domain.supports])

    def between(a: Array, b: Array, t: float) -> Array:
        """The records go from ``a`` to ``b`` one after another, as ``t`` goes up to their number."""
        share = np.clip(t - domain.record_of, 0, 1)
        moving = np.where(whole, np.rint(a + share * (b - a)), a + share * (b - a))
        return np.where(share == 1, b, np.where(ranged, np.clip(moving, domain.low, domain.high), a))

    for column in np.flatnonzero((seen != seen[0]).any(0))[::-1][:24]:
        if budget.expired:
            return
        other = int(np.argmax(seen[:, column] != seen[0, column]))
        for start, end in ((0, other), (other, 0)):
            a, b, low, high = levels[start], levels[end], 0.0, float(len(domain.records))
            while high - low > 2.0**-24:
                middle = (low + high) / 2
                same = verdicts(between(a, b, middle)[None])[0, column] == seen[start, column]
                low, high = (middle, high) if same else (low, middle)
            yield from neighbours.across(between(a, b, low), between(a, b, high), int(low))
