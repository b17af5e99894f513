"""The search made complete: every pair of a finite domain, up to the order of the records."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privana.attacks.dp.cells import Detail, parts_of
from privana.attacks.dp.domain import Domain, Point
from privana.attacks.dp.events import Goal
from privana.attacks.dp.mechanism import Lifted, Mechanism, sharing_noise
from privana.attacks.dp.neighbours import Neighbours, Pair
from privana.attacks.dp.outputs import Address, Branch, Kind, Law
from privana.budget import Budget
from privana.engines.comparisons.integrals import log_chances
from privana.engines.comparisons.steps import Step, Steps
from privana.errors import Declined
from privana.graph.analysis.continuity import has_density
from privana.graph.analysis.exchangeability import alike_columns
from privana.graph.analysis.support import finite_values
from privana.graph.families import LAPLACE
from privana.graph.node import Array, Node, ancestors
from privana.graph.operations import STEPS
from privana.proofs import Guarantee
from privana.proofs.fingerprints import Fingerprints

METHOD = "enumeration of the domain"
_MOST_OUTCOMES = 1 << 20
_KNOTS = 32
_PAIR_SECONDS = 3e-4
_WHAT = "enumerating the domain"


def _rounded_terms(roots: Sequence[Node]) -> list[Node]:
    """The terms of the float totals that meet a threshold, which they may do in one order and not another."""

    def rounds(x: Node) -> bool:
        return x.dtype.kind == "f" and (
            (values := finite_values(x)) is None or bool((values * 1024 % 1).any())
        )

    tests = [
        node
        for node in ancestors(roots)
        if (node.applies(*STEPS) or (node.dtype.kind != "f" and node.op in ("map", "bucket", "argsort")))
        and not any(map(has_density, node.inputs))
    ]
    terms = []
    for node in ancestors(tests):
        if node.op in ("cumsum", "bincount") or node.applies("sum", "prod"):
            terms += [node.inputs[-1]]
        elif node.applies("add") and not node.shape and node.inputs[0].applies("add"):
            terms += [node.inputs[1]]
    return list(filter(rounds, terms))


def _ignores_order(lifted: Lifted) -> bool:
    """Whether the law of the output is the same for the records in any order, as a swap and a cycle show."""
    roots = [node for slot in lifted.slots.values() for node in slot.nodes]
    count = len(lifted.domain.records) - (lifted.absent is not None)
    if count < 2:
        return True
    if any(node.size % count for node in lifted.sources):
        return False
    noise = [node for node in alike_columns(roots, (count,)) if node not in lifted.sources]
    plain, kept = Fingerprints(roots, lifted.sources).of, [*roots, *_rounded_terms(roots)]

    def unchanged(order: Array, moved: Sequence[object]) -> bool:
        places = {node: order for node in noise if node in moved}
        for node, index in lifted.sources.items():
            own = np.argsort(lifted.domain.record_of[index], kind="stable").reshape(count, -1)
            places[node] = np.empty(node.size, int)
            places[node][own] = own[order]
        prints = Fingerprints(roots, lifted.sources, places).of
        return all(np.array_equal(plain[node], prints[node]) for node in kept if node in plain)

    orders = np.r_[1, 0, 2:count], np.roll(np.arange(count), 1)
    # Noise that is drawn for each record, as in a subsample, may move with the records.
    return any(all(unchanged(order, moved) for order in orders) for moved in ([], noise))


def _symmetric(mechanism: Mechanism, relation: str) -> bool:
    domain = mechanism.domain
    if len(domain.tables) > 1 or not mechanism.records_alike:
        return False
    return all(
        _ignores_order(mechanism.lifted(absent)) for absent in [None, 0][: 1 + (relation == "add_remove")]
    )


def _blocks(lifted: Lifted) -> list[list[int]]:
    """Groups of records such that no slot, and no slots that share noise, read from two."""
    from scipy.cluster.hierarchy import DisjointSet

    domain = lifted.domain
    steps = Steps([node for slot in lifted.slots.values() for node in slot.nodes] + list(lifted.sources))
    ends: dict[Any, list[Step]] = {i: [] for i in range(len(domain.records))}
    for node, index in lifted.sources.items():
        for step, record in zip(steps.of(node).flat, domain.record_of[index].tolist()):
            ends[record].append(step)
    ends |= {at: [s for node in slot.nodes for s in steps.of(node).flat] for at, slot in lifted.slots.items()}
    sets = DisjointSet(ends)
    for link in sharing_noise(ends):
        sets.merge(*link)
    return [block for group in sets.subsets() if (block := sorted(i for i in group if isinstance(i, int)))]


def _points(domain: Domain, block: Sequence[int], symmetric: bool) -> Iterator[Array]:
    """Every value of some records, or only those in rising order. The others keep their least."""
    values = [_values(domain, record) for record in block[: 1 if symmetric else None]]
    index = np.concatenate([domain.records[record] for record in block])
    for rows in (
        itertools.combinations_with_replacement(values[0], len(block))
        if symmetric
        else itertools.product(*values)
    ):
        at = domain.low.copy()
        at[index] = np.concatenate(rows)
        yield at


def _values(domain: Domain, record: int) -> list[tuple[float, ...]]:
    ranges = (np.arange(domain.low[i], domain.high[i] + 1).tolist() for i in domain.records[record])
    return list(itertools.product(*ranges))


def _around(domain: Domain, relation: str, at: Array, records: Iterable[int]) -> Iterator[Point]:
    """Every neighbour of a point in which one of some records differs, or any may."""
    if relation == "all_by_1":
        choices = ([x, *support.within_one(x, False)] for x, support in zip(at, domain.supports))
        yield from (Point(np.array(new, float)) for new in itertools.product(*choices))
        return
    for record in records:
        index = domain.records[record]
        if relation == "add_remove":
            yield from [Point(at, record)] * (record in domain.removable)
            continue
        moves: list[tuple[Any, Any]]
        if relation == "replace_one":
            moves = [(index, row) for row in _values(domain, record)]
        else:
            moves = [(i, new) for i in index for new in domain.supports[i].within_one(at[i], True)]
        for where, new in moves:
            (moved := at.copy())[where] = new
            yield Point(moved)


def _pairs(mechanism: Mechanism, relation: str, budget: Budget) -> Iterator[Pair]:
    """Pairs that stand for all."""
    domain, symmetric = mechanism.domain, _symmetric(mechanism, relation)
    blocks = [list(range(len(domain.records)))]
    if not symmetric and relation in ("replace_one", "one_by_1"):
        with contextlib.suppress(Declined):
            blocks = _blocks(mechanism.whole)
    kinds = [min(math.prod(domain.supports[i].count for i in record), 1e9) for record in domain.records]
    seconds = 0.0
    for block in blocks:
        count, most = len(block), max(kinds[record] for record in block)
        logs = sum(math.log(kinds[record]) for record in block)
        if symmetric:
            logs, count = (
                math.lgamma(most + count) - math.lgamma(most) - math.lgamma(count + 1),
                min(count, int(most)),
            )
        each = math.log(count * (most / 2 if relation == "replace_one" else 1))
        each = len(domain.low) * math.log(2) - 3 if relation == "all_by_1" else each
        seconds += math.exp(min(logs + max(each, 0), 99)) * _PAIR_SECONDS
    budget.foresee(seconds, _WHAT)

    def name(point: Point) -> object:
        if not symmetric:
            return point.key
        rows = np.delete(point.at[domain.tables[0]], [] if point.absent is None else [point.absent], 0)
        return rows[np.lexsort(rows.T)].tobytes()

    for block in blocks:
        seen: set[frozenset[object]] = set()
        for at in _points(domain, block, symmetric):
            own = name(Point(at))
            unlike = (
                np.unique(at[domain.tables[0]], axis=0, return_index=True)[1].tolist() if symmetric else block
            )
            for other in _around(domain, relation, at, unlike):
                budget.charge(2e-5 + 2e-7 * len(at), _WHAT)
                if len(both := frozenset((own, name(other)))) == 2 and both not in seen:
                    seen.add(both)
                    yield Point(at), other


def _bumps(law: Law, branch: Branch, budget: Budget) -> tuple[float, list[tuple[float, ...]]]:
    """The log weight of a branch, and the peak, ends and scale of each of its independent Laplace numbers."""
    limits, bumps = list(branch.limits), list[tuple[float, ...]]()
    draws = [draw for number in branch.numbers for draw, _ in number.terms]
    if len(draws) > len(branch.numbers) or len(set(draws)) < len(draws):
        raise Declined("the output is continuous")
    for ((draw, coefficient),), constant in branch.numbers:
        noise, own = law.draws[draw], [limit for limit in limits if draw in dict(limit[0])]
        if noise.family is not LAPLACE or [terms for terms, _, _ in own] not in ([], [((draw, 1.0),)]):
            raise Declined("the output is continuous")
        ends = limits.pop(limits.index(own[0]))[1:] if own else (-math.inf, math.inf)
        low, high = sorted(constant + coefficient * end for end in ends)
        bumps.append((constant + coefficient * noise.centre, low, high, abs(coefficient) * noise.scale))
    log = branch.log + (log_chances([limits], law.draws, budget)[0] if limits else 0.0)
    if math.isnan(log) or any(low == high for _, low, high, _ in bumps):
        raise Declined("the chance of some output is not known")
    return log, bumps


def _at_knots(laws: Sequence[Law], kind: Kind, budget: Budget) -> Array:
    """Two discrete laws that tell no less than two mixtures of Laplace laws of one scale.

    Between two knots each density is a sum of a rising and a falling exponential, so it is fixed by its
    values at the two knots. Moving its chance to them keeps the greatest loss, and can only add to delta.
    """
    found = [_bumps(law, branch, budget) for law in laws for branch in law.branches.get(kind, ())]
    terms, axes = np.array([[log for log, _ in found]]), np.array([bumps for _, bumps in found])
    for peaks, lows, highs, scales in axes.transpose(1, 2, 0):
        if np.ptp(scales):
            raise Declined("the output is continuous")
        knots = np.unique(np.r_[np.clip(peaks, lows, highs), lows, highs, -np.inf, np.inf])
        knots = np.union1d(knots, np.linspace(knots[1], knots[-2], _KNOTS // axes.shape[1] ** 2 + 1))
        budget.charge(2e-4 + 4e-7 * terms.size * len(knots), _WHAT)
        starts, stops = knots[:-1, None], knots[1:, None]
        with np.errstate(divide="ignore"):
            logs = np.log(np.tanh((stops - starts) / (2 * scales)) / 2 * (lows <= starts) * (stops <= highs))
        own = np.vstack([logs - abs(at - peaks) / scales for at in (starts, stops)])
        terms = (terms[:, None] + own[(own > -np.inf).any(1)]).reshape(-1, len(found))
    sides = np.split(terms, [len(laws[0].branches.get(kind, ()))], axis=1)
    return np.array([np.logaddexp.reduce(side, axis=1) for side in sides])


def _table(group: Sequence[Address], laws: Sequence[Law], budget: Budget) -> Array:
    """The log chances of the outcomes of one independent part, with a row for each input."""
    if max(law.blur for law in laws) > 1e-9:
        raise Declined("the statistics are too large beside their noise for floats to hold")
    smooth = dict.fromkeys(kind for law in laws for kind in law.branches if None in kind[1])
    tables = [_at_knots(laws, kind, budget) for kind in smooth]
    atoms = [
        replace(law, branches={k: b for k, b in law.branches.items() if k not in smooth}) for law in laws
    ]
    if any(law.branches for law in atoms):
        (part,) = parts_of(group, atoms, Detail(1, 1, 1.0), budget)
        if not part.known:
            raise Declined("the chance of some output is not known")
        tables.append(part.logs)
    return np.hstack(tables)


def _least_epsilon(logs: Array, delta: float) -> float:
    """Of one direction. The worst event is made of the outcomes with the greatest losses."""
    logs = logs[:, logs[0] > -np.inf]
    likely, unlikely = np.logaddexp.accumulate(logs[:, np.argsort(logs[1] - logs[0])], axis=1)
    epsilon = float(Goal(delta).shown(likely, unlikely).max(initial=0.0))
    return epsilon if epsilon > 1e-14 else 0.0


class Enumeration:
    """The laws of all pairs. It declines unless the domain and the outputs are finite, and few enough."""

    def __init__(self, mechanism: Mechanism, neighbours: Neighbours, budget: Budget):
        if not all(math.isfinite(support.count) for support in neighbours.landmarks):
            raise Declined("the domain is not finite")
        if not mechanism.whole.traced:
            raise Declined("the code is a black box")
        self._cases: dict[tuple[bytes, ...], tuple[Pair, list[Array], float]] = {}
        for pair in _pairs(mechanism, neighbours.relation, budget):
            parts = mechanism.laws(pair, budget)
            tables = [_table(group, laws, budget) for group, *laws in parts]
            cut = sum(max(a.cut, b.cut) for _, a, b in parts)
            name = tuple(sorted(table[:, np.lexsort(table)].round(13).tobytes() for table in tables))
            self._cases.setdefault((*name, repr(cut).encode()), (pair, tables, cut))
        if mechanism.may_raise:
            raise Declined("the function may raise")

    def worst(self, goal: Goal, budget: Budget) -> tuple[float, Pair]:
        """What holds for every pair, and a pair for which nothing less does."""
        try:
            with np.errstate(all="ignore"):
                found = [
                    (
                        max(_bound([table[::way] for table in tables], cut, goal, budget) for way in (1, -1)),
                        pair,
                    )
                    for pair, tables, cut in self._cases.values()
                ]
        except Declined:  # what holds at a delta of 0 needs no joint table
            epsilon, pair = self.worst(Goal(), budget)
            if epsilon == math.inf:
                raise
            alone = Guarantee(aligned=epsilon)
            return alone.epsilon(goal.delta) if goal.epsilon is None else alone.delta(goal.epsilon), pair
        return max(found, key=lambda entry: entry[0])


def _bound(tables: Sequence[Array], cut: float, goal: Goal, budget: Budget) -> float:
    if goal.pure:
        return math.inf if cut else sum(_least_epsilon(table, 0.0) for table in tables)
    logs = functools.reduce(functools.partial(_joined, budget), tables, np.zeros((2, 1)))
    logs[1] += math.log1p(-cut)
    if goal.epsilon is not None:
        return min(float(np.maximum(goal.shown(*logs), 0).sum()) + cut, 1.0)
    return _least_epsilon(logs, goal.delta - cut) if goal.delta > cut else math.inf


def _joined(budget: Budget, first: Array, second: Array) -> Array:
    """The outcomes of two independent parts, with those of one loss as one."""
    if first.shape[1] * second.shape[1] > _MOST_OUTCOMES:
        raise Declined("there are too many outputs to enumerate")
    budget.charge(5e-5 + 1e-7 * first.size * second.size, _WHAT)
    logs = (first[:, :, None] + second[:, None, :]).reshape(2, -1)
    logs = logs[:, logs[0] > -np.inf]
    losses, groups = np.unique((logs[0] - logs[1]).round(12), return_inverse=True)
    joined = np.full((2, len(losses)), -np.inf)
    for total, own in zip(joined, logs):
        np.logaddexp.at(total, groups, own)
    return joined
