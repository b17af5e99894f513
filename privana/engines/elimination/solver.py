"""Variable elimination on sparse factors, run forwards.

Each term in turn becomes a column: a draw multiplies the rows, a function adds none, and a condition removes
some. A column is summed out as soon as its last reader has it. Summands go straight into partial results.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from privana.engines.elimination import sums
from privana.engines.elimination.functions import Functions
from privana.engines.elimination.iid_sums import cells, is_wide_histogram, power
from privana.engines.elimination.limits import Limit, limits
from privana.engines.elimination.network import solve_network
from privana.engines.elimination.outcomes import Lister, Solved
from privana.engines.elimination.problem import Plate, Problem, column_of
from privana.engines.elimination.schedule import schedule
from privana.engines.elimination.sums import CASE
from privana.engines.elimination.terms import Term
from privana.engines.elimination.work import STEP_SECONDS, Attempt, NothingLeft, foresee_table
from privana.factors.sparse import SparseFactor, group, log_add
from privana.graph.analysis.bounds import Interval
from privana.graph.node import Array

_SMALL_PRODUCT = 2000
_LARGE_TABLE = 50_000


@dataclass(eq=False)
class _Cluster:
    """Terms that depend on each other, and are independent of all others in play."""

    factor: SparseFactor
    spans: dict[Term, Interval] = field(default_factory=dict)
    """For each total with a limit, the bounds of the inputs that are in its partial result."""
    tidy: bool = True


def solve(
    problem: Problem,
    attempt: Attempt,
    functions: Functions,
    plate: Plate | None = None,
    cases: SparseFactor | None = None,
) -> Solved:
    """Solve one problem at one depth. For one record of a ``plate``, ``cases`` holds the given terms."""
    lister = Lister(problem, attempt, lambda other: solve(other, attempt, functions))
    joint = solve_network(lister, functions, plate)
    if joint is None:
        return _Solver(lister, functions, plate, cases).solved()
    attempt.method = "junction tree"
    if plate:
        joint.columns[CASE] = np.zeros(len(joint), np.intp)
    return joint, []


class _Solver:
    def __init__(self, lister: Lister, functions: Functions, plate: Plate | None, cases: SparseFactor | None):
        self.lister, self.functions, self.plate = lister, functions, plate
        self.problem, self.attempt = problem, attempt = lister.problem, lister.attempt
        attempt.budget.charge(
            len(problem.terms) * STEP_SECONDS / 2, f"solving for {len(problem.terms):,} values"
        )
        self._order = schedule(problem)
        attempt.budget.foresee(
            len(self._order) * STEP_SECONDS * 2, f"solving for {len(self._order):,} values"
        )
        self._limits = limits(problem)
        self._readers = Counter(problem.targets)
        self._feeds: dict[Term, list[Term]] = {}
        self._awaited: Counter[Term] = Counter()
        for term, parents in self._order.items():
            if term.op != "total":
                self._readers.update(parents)
            elif parents:
                for summand in term.inputs:
                    self._feeds.setdefault(summand, []).append(term)
                    self._awaited[term] += 1
        self._conditions, self._watched = set(problem.conditions), set(problem.watched)
        self._holders: dict[object, dict[_Cluster, None]] = {}
        """The clusters that have each column. Only a total that is not complete may have several."""
        self._clusters: dict[_Cluster, None] = {}
        self._sizes: list[Term] = []
        """For each histogram that is held cell by cell, the total of its cells."""
        self._draws_left = sum(bool(term.origin) for term in self._order)
        if cases is not None:
            self._cluster(cases)

    def solved(self) -> Solved:
        if any(term.op == "const" and not term.param for term in self._conditions):
            raise NothingLeft
        for term, parents in self._order.items():
            if self.problem.is_given(term):
                cluster = self._join([term])
            elif term.op == "total":
                cluster, parents = self._complete(term), ()
            elif term.op == "plate":
                cluster = self._add_plate(term, parents)
            else:
                cluster = self._draw(term, parents) if term.origin else self._compute(term, parents)
            if term.op != "plate":
                self._use(term, cluster)
            self._readers.subtract(parents)
            for spent in (term, *parents):
                if not self._readers[spent] and cluster.factor.columns.pop(spent, None) is not None:
                    del self._holders[spent]
                    cluster.tidy = False
        for size in self._sizes:
            cluster = self._complete(size)
            del cluster.factor.columns[size], self._holders[size]
        wanted = [term for term in self.problem.targets if term.op != "const"]
        joint = self._join([*wanted, CASE] if self.plate else wanted)
        return self._tidy(joint), [self._tidy(cluster) for cluster in self._clusters if cluster is not joint]

    def _cluster(self, factor: SparseFactor) -> _Cluster:
        cluster = _Cluster(factor)
        self._clusters[cluster] = None
        for name in factor.columns:
            self._holders.setdefault(name, {})[cluster] = None
        return cluster

    def _tidy(self, cluster: _Cluster) -> SparseFactor:
        if not cluster.tidy:
            self.attempt.budget.charge(STEP_SECONDS, "summing out values")
            cluster.factor, cluster.tidy = sums.tidy(cluster.factor, self.attempt), True
        return cluster.factor

    def _holding(self, names: Iterable[object]) -> list[_Cluster]:
        return list(dict.fromkeys([cluster for name in names for cluster in self._holders[name]]))

    def _repeats(self, cluster: _Cluster) -> int:
        """A low guess at how often a table of this size will come again, to decline early."""
        if len(cluster.factor) < _SMALL_PRODUCT:
            return 1
        awaited = [self._awaited[name] for name in cluster.factor.columns if isinstance(name, Term)]
        return max(8, *awaited, self._draws_left * (len(cluster.factor) > _LARGE_TABLE)) // 8

    def _join(self, names: Sequence[object]) -> _Cluster:
        """The one cluster that has all these columns."""
        clusters = self._holding(names)
        if len(clusters) < 2:
            return clusters[0] if clusters else self._cluster(SparseFactor.unit(1, self.attempt.traced))
        clusters.sort(key=lambda cluster: len(self._tidy(cluster)))
        if len(clusters) > 2:  # the columns asked for are all kept, so their outcomes multiply
            foresee_table(self.attempt.budget, self._outcomes(clusters, names), len(names))
        joined = clusters[0]
        for cluster in clusters[1:]:
            joined = self._merge(cluster, joined, self._repeats(cluster))
        return joined

    def _outcomes(self, clusters: Sequence[_Cluster], names: Sequence[object]) -> float:
        wanted, count = set(names), 1.0
        for factor in (cluster.factor for cluster in clusters):
            columns = [column for name, column in factor.columns.items() if name in wanted]
            count *= len(group(columns, len(factor))[1])
        return count

    def _merge(self, a: _Cluster, b: _Cluster, repeats: int = 1) -> _Cluster:
        left, right = self._tidy(a), self._tidy(b)
        a.factor = sums.product(left, right, self.attempt, repeats)
        shared = [name for name in right.columns if name in left.columns]
        for name in right.columns:
            del self._holders[name][b]
            self._holders[name][a] = None
        del self._clusters[b]
        for total, span in b.spans.items():
            self._widen(a, total, span)
        a.tidy = not shared
        self._cut(a, shared)
        return a

    def _widen(self, cluster: _Cluster, total: Term, span: Interval) -> None:
        low, high = cluster.spans.get(total, (0.0, 0.0))
        cluster.spans[total] = low + span[0], high + span[1]

    def _cut(self, cluster: _Cluster, names: Iterable[object]) -> None:
        limited = [name for name in names if isinstance(name, Term) and name in cluster.spans]
        windows = {total: self._limits[total].window(cluster.spans[total]) for total in limited}
        cluster.factor = sums.within(cluster.factor, windows)

    def _complete(self, total: Term) -> _Cluster:
        """Merge every partial result. Small ones pair up first, which pays only for a single total."""
        queue = [(len(self._tidy(x)), place, x) for place, x in enumerate(self._holders[total])]
        heapq.heapify(queue)
        _, place, cluster = heapq.heappop(queue)
        while (
            queue and len(cluster.factor.columns) == 1 and len(cluster.factor) * queue[0][0] <= _SMALL_PRODUCT
        ):
            cluster = self._merge(cluster, heapq.heappop(queue)[-1])
            _, place, cluster = heapq.heappushpop(queue, (len(self._tidy(cluster)), place, cluster))
        while queue:
            cluster = self._merge(cluster, heapq.heappop(queue)[-1], max(len(queue) // 2, 1))
        for term in total.inputs:
            if term.op == "const":
                self._feed(cluster, total, term, column_of(term, len(cluster.factor)))
        cluster.spans.pop(total, None)
        return cluster

    def _feed(self, cluster: _Cluster, total: Term, summand: Term, values: Array) -> None:
        columns, values = cluster.factor.columns, values.astype(total.dtype, copy=False)
        self.functions.add_to(total, summand, values)
        columns[total] = sums.combine(total, columns[total], values) if total in columns else values
        self._fed(cluster, total, summand)

    def _fed(self, cluster: _Cluster, total: Term, summand: Term) -> None:
        self._holders.setdefault(total, {})[cluster] = None
        self._awaited[total] -= 1
        cluster.tidy = False
        if total in self._limits:
            self._widen(cluster, total, self._limits[total].spans[summand])
            self._cut(cluster, [total])

    def _use(self, term: Term, cluster: _Cluster) -> None:
        """Do all that a new column is for, short of working out its readers."""
        if term.op != "total":
            self._holders[term] = {cluster: None}
        if term in self._conditions:
            cluster.factor = sums.within(cluster.factor.where(cluster.factor.columns[term].astype(bool)), {})
        if term in self._watched and cluster.factor.step:
            cluster.factor.step.notes[term, self.plate] = cluster.factor.columns[term]
        for total in self._feeds.get(term, ()):
            self._feed(cluster, total, term, cluster.factor.columns[term])

    def _compute(self, term: Term, parents: Sequence[Term]) -> _Cluster:
        if term.op == "call":
            runs, box = self._outcomes(self._holding(parents), parents), term.param.param
            self.attempt.budget.foresee(runs * box.seconds, f"running {box.name} on {runs:.3g} inputs")
        cluster = self._join(parents)
        factor = cluster.factor
        self.attempt.budget.charge(
            STEP_SECONDS / 2 + 3e-9 * len(factor) * len(term.inputs), "evaluating the program"
        )
        operands = [column_of(x, len(factor)) if x.op == "const" else factor.columns[x] for x in term.inputs]
        factor.columns[term] = self.functions.values(term, operands)
        return cluster

    def _cases(self, parents: Sequence[Term]) -> tuple[_Cluster, SparseFactor]:
        """The cluster of the parents, and their distinct rows. The column ``CASE`` links the two."""
        cluster = self._join(parents)
        factor = self._tidy(cluster)
        numbers, members = group([factor.columns[parent] for parent in parents], len(factor))
        cases = SparseFactor.unit(len(members), self.attempt.traced)
        cases.columns = {parent: factor.columns[parent][members] for parent in parents}
        cases.columns[CASE] = np.arange(len(members))
        if CASE in factor.columns:  # a record's own case number is set aside meanwhile
            factor.columns[self] = factor.columns[CASE]
        factor.columns[CASE] = numbers
        return cluster, cases

    def _extend(self, cluster: _Cluster, further: SparseFactor) -> None:
        """Multiply by a factor that is conditional on the case."""
        factor = cluster.factor
        lost = (
            log_add(factor.lost, further.lost + factor.log_mass) if further.lost > -math.inf else factor.lost
        )
        factor = sums.within(sums.by_case(factor, further, self.attempt, lost, self._repeats(cluster)), {})
        del factor.columns[CASE]
        if self in factor.columns:
            factor.columns[CASE] = factor.columns.pop(self)
        cluster.factor = factor

    def _draw(self, draw: Term, parents: Sequence[Term]) -> _Cluster:
        cluster, cases = self._cases(parents) if parents else (None, SparseFactor.unit(1, False))
        self._draws_left -= 1
        found = self.lister.of(draw, cases.columns, len(cases))
        factor = SparseFactor.unit(len(found.logs), self.attempt.traced)
        factor.columns, factor.logs, factor.orders, factor.lost = (
            {draw: found.values},
            found.logs,
            found.orders,
            found.lost,
        )
        if factor.step:
            factor.step.notes[draw, self.plate] = found.cells or found.values
        if cluster is None:
            self.attempt.budget.charge(STEP_SECONDS, "listing each record's outcomes")
            return self._cluster(factor)
        factor.columns[CASE] = found.owners
        self._extend(cluster, factor)
        return cluster

    def _add_plate(self, term: Term, parents: Sequence[Term]) -> _Cluster:
        plate: Plate = term.param
        count = len(plate.records)
        cluster, cases = self._cases(parents)
        one, rest = solve(plate.record, self.attempt, self.functions, plate, cases)
        for part in rest:
            one = sums.product(one, part, self.attempt)
        shares = dict(zip(plate.totals, plate.record.targets))
        one.columns = {CASE: one.columns[CASE]} | {
            total: one.columns[share] for total, share in shares.items()
        }
        for total, share in shares.items():
            self.functions.add_to(total, share, one.columns[total])
        limited = {total: self._limits[total] for total in shares if total in self._limits}

        def windows(copies: int) -> sums.Windows:
            spans = {total: [end / count * copies for end in x.spans[term]] for total, x in limited.items()}
            return {total: limited[total].window((low, high)) for total, (low, high) in spans.items()}

        if not parents and len(self.problem.targets) < len(shares) and is_wide_histogram(one, count):
            del cluster.factor.columns[CASE]
            self._add_cells(term, one, windows(count))
            return cluster
        self._extend(cluster, power(one, count, windows, self.attempt))
        for total in shares:
            self._fed(cluster, total, term)
        return cluster

    def _add_cells(self, plate: Term, one: SparseFactor, windows: sums.Windows) -> None:
        count, size = len(plate.param.records), Term("total", (), "add", (), np.dtype(np.int64))
        found = [self._cluster(cell) for cell in cells(one, count, windows, size, self.attempt)]
        for cluster in found:
            cluster.spans[size] = cluster.factor.columns[size].min(), cluster.factor.columns[size].max()
            for total in plate.param.totals:
                if total in cluster.factor.columns:
                    self._fed(cluster, total, plate)
        low, high = np.sum([cluster.spans[size] for cluster in found], axis=0)
        self._limits[size] = Limit("add", (count, count), {}, (low, high))
        self._sizes.append(size)
