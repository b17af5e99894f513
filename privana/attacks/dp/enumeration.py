"""The search made complete: every pair of a finite domain, up to the order of the records."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from privana.attacks.dp.cells import Detail, parts_of
from privana.attacks.dp.domain import Domain, Point
from privana.attacks.dp.events import Goal
from privana.attacks.dp.mechanism import Lifted, Mechanism
from privana.attacks.dp.neighbours import Neighbours, Pair
from privana.budget import Budget
from privana.errors import Declined
from privana.graph.analysis.exchangeability import alike_columns
from privana.graph.node import Array
from privana.proofs.fingerprints import Fingerprints

METHOD = "enumeration of the domain"
_MOST_OUTCOMES = 1 << 18
_PAIR_SECONDS = 4e-4
_WHAT = "enumerating the domain"


def _ignores_order(lifted: Lifted) -> bool:
    """Whether the law of the output is the same for the records in any order, as a swap and a cycle show."""
    roots = [node for slot in lifted.slots.values() for node in slot.nodes]
    count = len(lifted.domain.records) - (lifted.absent is not None)
    if count < 2:
        return True
    if any(node.size % count for node in lifted.sources):
        return False
    noise = [node for node in alike_columns(roots, (count,)) if node not in lifted.sources]
    plain = Fingerprints(roots, lifted.sources).of
    record = np.empty(len(lifted.domain.low), int)
    for i, row in enumerate(r for j, r in enumerate(lifted.domain.records) if j != lifted.absent):
        record[row] = i

    def unchanged(order: Array, moved: Sequence[object]) -> bool:
        places = {node: order for node in noise if node in moved}
        for node, index in lifted.sources.items():
            own = np.argsort(record[index], kind="stable").reshape(count, -1)
            places[node] = np.empty(node.size, int)
            places[node][own] = own[order]
        prints = Fingerprints(roots, lifted.sources, places).of
        return all(np.array_equal(plain[root], prints[root]) for root in roots)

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


def _values(domain: Domain, index: Array) -> list[tuple[float, ...]]:
    return list(itertools.product(*(np.arange(domain.low[i], domain.high[i] + 1).tolist() for i in index)))


def _pairs(neighbours: Neighbours, symmetric: bool, budget: Budget) -> Iterator[Pair]:
    domain, relation = neighbours.domain, neighbours.relation
    sizes = [math.prod(domain.supports[i].count for i in record) for record in domain.records]
    if not max(sizes) < 1e6:
        raise Declined("the domain is too large to enumerate")
    kinds, count = int(sizes[0]), len(sizes)
    logs = math.log(math.comb(kinds + count - 1, count)) if symmetric else sum(map(math.log, sizes))
    each = min(count, kinds) * (kinds if relation == "replace_one" else 2) if symmetric else count
    budget.foresee(math.exp(min(logs, 99)) * each * _PAIR_SECONDS / 2, _WHAT)
    if relation == "all_by_1":
        budget.foresee(math.exp(min(logs + len(domain.low) * math.log(2), 99)) * 2e-5, _WHAT)
    values = [_values(domain, record) for record in domain.records[: 1 if symmetric else None]]
    order = np.concatenate(domain.records)

    def point(rows: Sequence[Sequence[float]]) -> Array:
        at = np.empty(len(order))
        at[order] = list(itertools.chain(*rows))
        return at

    def name(at: Array, absent: int | None = None) -> bytes:
        if not symmetric:
            return (
                repr(absent).encode()
                + np.delete(at, [] if absent is None else domain.records[absent]).tobytes()
            )
        rows = np.delete(at[domain.tables[0]], [] if absent is None else [absent], 0)
        return bytes(rows[np.lexsort(rows.T)].tobytes())

    def reached(at: Array, i: int, single: bool) -> Array:
        return domain.supports[i].within_one(at[i], single)

    seen: set[frozenset[bytes]] = set()
    for rows in (
        itertools.combinations_with_replacement(values[0], count) if symmetric else itertools.product(*values)
    ):
        at, own = point(rows), name(point(rows))
        records = {row: i for i, row in enumerate(rows)}.values() if symmetric else range(count)
        others: Iterator[Point]
        if relation == "add_remove":
            others = (Point(at, i) for i in records if i in domain.removable)
        elif relation == "replace_one":
            changed = (
                [*rows[:i], new, *rows[i + 1 :]] for i in records for new in values[i * (not symmetric)]
            )
            others = (Point(point(some)) for some in changed)
        elif relation == "one_by_1":
            moves = ((i, new) for r in records for i in domain.records[r] for new in reached(at, i, True))
            others = (Point(np.where(np.arange(len(at)) == i, new, at)) for i, new in moves)
        else:
            choices = ([at[i], *reached(at, i, False)] for i in range(len(at)))
            others = (Point(np.array(new, float)) for new in itertools.product(*choices))
        for other in others:
            budget.charge(2e-5 + 2e-7 * len(at), _WHAT)
            if len(both := frozenset((own, name(*other)))) == 2 and both not in seen:
                seen.add(both)
                yield Point(at), other


def _least_epsilon(logs: Array, delta: float) -> float:
    """Of one direction. The worst event is made of the outcomes with the greatest losses."""
    logs = logs[:, logs[0] > -np.inf]
    likely, unlikely = np.logaddexp.accumulate(logs[:, np.argsort(logs[1] - logs[0])], axis=1)
    return float(Goal(delta).shown(likely, unlikely).max(initial=0.0))


class Enumeration:
    """The laws of all pairs. It declines unless the domain and the outputs are finite, and few enough."""

    def __init__(self, mechanism: Mechanism, neighbours: Neighbours, budget: Budget):
        if not all(math.isfinite(support.count) for support in neighbours.landmarks):
            raise Declined("the domain is not finite")
        if not mechanism.whole.traced:
            raise Declined("the code is a black box")
        self._cases: dict[tuple[bytes, ...], tuple[Pair, list[Array], float]] = {}
        for pair in _pairs(neighbours, _symmetric(mechanism, neighbours.relation), budget):
            parts = []
            for group, *laws in mechanism.laws(pair, budget):
                if any(None in numbers for law in laws for _, numbers in law.branches):
                    raise Declined("the output is continuous")
                parts += parts_of(group, laws, Detail(1, 1, 1.0), budget)
            tables = [part.logs for part in parts]
            if not all(part.known for part in parts):
                raise Declined("the chance of some output is not known")
            name = tuple(sorted(table[:, np.lexsort(table)].round(13).tobytes() for table in tables))
            self._cases.setdefault(name, (pair, tables, sum(part.cut for part in parts)))
        if mechanism.may_raise:
            raise Declined("the function may raise")

    def worst(self, goal: Goal) -> tuple[float, Pair]:
        """What holds for every pair, and a pair for which nothing less does."""
        with np.errstate(all="ignore"):
            found = [
                (max(_bound([table[::way] for table in tables], cut, goal) for way in (1, -1)), pair)
                for pair, tables, cut in self._cases.values()
            ]
        return max(found, key=lambda entry: entry[0])


def _bound(tables: Sequence[Array], cut: float, goal: Goal) -> float:
    if goal.pure:
        return math.inf if cut else sum(_least_epsilon(table, 0.0) for table in tables)
    logs = functools.reduce(_joined, tables, np.zeros((2, 1)))
    logs[1] += math.log1p(-cut)
    if goal.epsilon is not None:
        return min(float(np.maximum(goal.shown(*logs), 0).sum()) + cut, 1.0)
    return _least_epsilon(logs, goal.delta - cut) if goal.delta > cut else math.inf


def _joined(first: Array, second: Array) -> Array:
    """The outcomes of two independent parts, with those of one loss as one."""
    if first.shape[1] * second.shape[1] > _MOST_OUTCOMES:
        raise Declined("there are too many outputs to enumerate")
    logs = (first[:, :, None] + second[:, None, :]).reshape(2, -1)
    logs = logs[:, logs[0] > -np.inf]
    losses, groups = np.unique((logs[0] - logs[1]).round(12), return_inverse=True)
    joined = np.full((2, len(losses)), -np.inf)
    for total, own in zip(joined, logs):
        np.logaddexp.at(total, groups, own)
    return joined
