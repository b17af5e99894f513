"""The likelihood as a chain on the counts sees it: a finite log, and how far an exact number is missed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.engines.counts.factors import Factor
from privana.engines.counts.kinds import Kinds
from privana.engines.counts.terms import evaluate
from privana.errors import Declined
from privana.graph.node import Array

_MOST_ENTRIES = 15_000_000
_FAR = 20.0
"""The miss, in records, that is charged where no distance can be measured."""


class Energy:
    """The factors of one statistic are joined in one part, and tabulated if that is a count.

    A part's miss is 0 exactly where its likelihood is above 0, and its log is then the log likelihood.
    """

    def __init__(self, factors: Sequence[Factor], kinds: Kinds):
        self.statistics = list(dict.fromkeys(term for factor in factors for term in factor.statistics))
        if len(self.statistics) * kinds.count > _MOST_ENTRIES:
            raise Declined("the release has too many numbers and kinds of record")
        place = {term: i for i, term in enumerate(self.statistics)}
        self.weights = np.zeros((kinds.count, len(place)), np.int64)
        for term, i in place.items():
            self.weights[term.param.kinds, i] = term.param.weights
        joined: dict[tuple[int, ...], list[Factor]] = {}
        for factor in factors:
            joined.setdefault(tuple(sorted(place[term] for term in factor.statistics)), []).append(factor)
        self.parts = list(joined.items())
        self.reads = np.zeros((len(place), len(joined)), np.float32)
        self._most = int(kinds.sizes.sum())
        self._offsets = np.array([term.param.offset for term in self.statistics])
        self._row, self._pin = np.full(len(joined), -1), np.full(len(joined), -1)
        self._first = np.array([read[0] for read in joined], int)
        self._units: dict[Factor, float] = {}
        tables: list[tuple[Array, Array]] = []
        for part, (read, members) in enumerate(self.parts):
            self.reads[list(read), part] = 1
            if members[0].plain and len(members) == 1 and (members[0].pin or 0) > 0:
                self._pin[part] = members[0].pin
            elif members[0].plain:
                if (len(tables) + 1) * self._most > _MOST_ENTRIES:
                    raise Declined("the release has too many numbers for so many records")
                self._row[part] = len(tables)
                tables.append(self._table(members))
            else:
                self._units |= {factor: self._unit(factor, kinds) for factor in members if not factor.noisy}
        self._logs, self._misses = (np.array([table[i] for table in tables]).ravel() for i in (0, 1))
        self.sharp = self.reads[
            :, [any(not f.noisy and not f.presence for f in m) for _, m in self.parts]
        ].any(axis=1)
        """The statistics that something exact was published of."""

    def _table(self, factors: Sequence[Factor]) -> tuple[Array, Array]:
        (term,), totals = factors[0].statistics, np.arange(self._most + 1)
        log = sum(
            (factor.log({term: totals + term.param.offset}) for factor in factors), np.zeros(len(totals))
        )
        allowed = np.flatnonzero(log > -np.inf)
        if not len(allowed):
            raise Declined("no count gives one of the published numbers")
        nearest = allowed[((allowed[1:] + allowed[:-1]) / 2).searchsorted(totals)]
        return log[nearest], abs(totals - nearest).astype(np.float32)

    def _unit(self, factor: Factor, kinds: Kinds) -> float:
        """About how much one record changes the published number."""
        usual = {term: np.rint(term.param.of(kinds.rates)).astype(np.int64) + 3 for term in factor.statistics}
        changes = []
        for term, value in usual.items():
            step, heaviest = abs(value) // 4 + 5, abs(term.param.weights).max()
            ends = evaluate(factor.pairs[0][0], usual | {term: value + np.array([-step, step]) // 2}) * 1.0
            changes.append(abs(ends[1] - ends[0]) / step * max(heaviest / 4, 1))
        return float(max(np.nan_to_num(changes, posinf=0.0).max(), 1e-12)) if any(changes) else 0.0

    def of(self, parts: Array, statistics: Array) -> tuple[Array, Array]:
        """The logs and the misses of some parts, a row for each and a column for each chain."""
        totals = statistics[self._first[parts]]
        logs, misses = np.zeros(totals.shape), abs(totals - self._pin[parts, None]).astype(float)
        if (listed := self._row[parts] >= 0).any():
            at = np.clip(totals[listed], 0, self._most) + self._row[parts[listed], None] * (self._most + 1)
            logs[listed], misses[listed] = self._logs[at], self._misses[at]
        for i in np.flatnonzero(~listed & (self._pin[parts] < 0)):
            read, factors = self.parts[parts[i]]
            values = {self.statistics[j]: statistics[j] + self._offsets[j] for j in read}
            misses[i] = 0.0
            for factor in factors:
                log, far = factor.log(values), np.array(_FAR)
                if unit := self._units.get(factor):
                    term, seen = factor.pairs[0]
                    gap = abs(evaluate(term, values) * 1.0 - seen.param) / unit
                    far = np.where(np.isfinite(gap), 1 + np.minimum(gap, 1e6), _FAR)
                logs[i] += np.where(log > -np.inf, log, -100.0 if factor.noisy else 0.0)
                misses[i] += np.where(log > -np.inf, 0.0, far)
        return logs, misses

    def slopes(self, statistics: Array) -> Array:
        """What 1 more, and 1 fewer, of each statistic adds to the miss, where a part reads only that one."""
        parts = np.flatnonzero(self.reads.sum(axis=0) == 1)
        here, above, below = (self.of(parts, statistics + step)[1] for step in (0, 1, -1))
        slopes = np.zeros((2, *statistics.shape))
        slopes[:, self._first[parts]] = above - here, below - here
        return slopes
