"""The likelihood as a chain on the counts sees it: a finite log, and how far an exact number is missed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.engines.counts.factors import PRIOR_DEPTH, Factor, window
from privana.engines.counts.kinds import Kinds
from privana.engines.counts.terms import Values, evaluate
from privana.errors import Declined
from privana.graph.node import Array

_MOST_ENTRIES = 15_000_000
_FAR = 20.0
"""The miss, in records, that is charged where no distance can be measured."""


class Energy:
    """The factors of one statistic are joined in one part, and tabulated if that is a count.

    A part's miss is 0 exactly where its likelihood is above 0, and its log is then the log likelihood.
    With ``seen``, each chain has a release of its own, and the tables cover only the prior's windows.
    """

    def __init__(self, factors: Sequence[Factor], kinds: Kinds, seen: Values | None = None):
        self._seen, releases = seen or {}, max(map(len, (seen or {}).values()), default=1)
        self.statistics = list(dict.fromkeys(term for factor in factors for term in factor.statistics))
        if len(self.statistics) * kinds.count > _MOST_ENTRIES:
            raise Declined("the release has too many numbers and kinds of record")
        place = {term: i for i, term in enumerate(self.statistics)}
        self.weights = np.zeros((kinds.count, len(place)), np.int64)
        for term, i in place.items():
            self.weights[term.param.kinds, i] = term.param.weights
        self.weights = self.weights[kinds.origin]
        joined: dict[tuple[int, ...], list[Factor]] = {}
        for factor in factors:
            joined.setdefault(tuple(sorted(place[term] for term in factor.statistics)), []).append(factor)
        self.parts = list(joined.items())
        self.reads = np.zeros((len(place), len(joined)), np.float32)
        most = int(kinds.sizes.sum())
        self._offsets = np.array([term.param.offset for term in self.statistics])
        self._pinned, self._listed = np.zeros((2, len(joined)), bool)
        self._low, self._high, self._zero = np.zeros((3, len(joined), releases), np.int64)
        """A pinned part's one total, or the ends of a listed part's table and where a total of 0 would be."""
        self._first = np.array([read[0] for read in joined], int)
        self._units: dict[Factor, float] = {}
        tables, entries = list[tuple[Array, Array]](), 0
        for part, (read, members) in enumerate(self.parts):
            self.reads[list(read), part] = 1
            term, shown = members[0].pairs[0]
            if (
                members[0].plain
                and len(members) == 1
                and (members[0].exact if seen else (members[0].pin or 0) > 0)
            ):
                self._pinned[part] = True
                self._low[part] = self._high[part] = evaluate(shown, self._seen) - term.param.offset
            elif members[0].plain:
                mean = kinds.rates @ self.weights[:, read[0]]
                low, high = np.clip(window(mean, PRIOR_DEPTH), 0, most) if seen else (0, most)
                self._listed[part], self._low[part], self._high[part] = True, low, high
                self._zero[part] = entries - low + np.arange(releases) * (high - low + 1)
                if (entries := entries + releases * (high - low + 1)) > _MOST_ENTRIES:
                    raise Declined("the release has too many numbers for so many records")
                tables.append(self._table(members, np.arange(low, high + 1), releases))
            else:
                self._units |= {factor: self._unit(factor, kinds) for factor in members if not factor.noisy}
        self._logs, self._misses = (np.concatenate([[], *(x[i].ravel() for x in tables)]) for i in (0, 1))
        self.sharp = self.reads[
            :, [any(not f.noisy and not f.presence for f in m) for _, m in self.parts]
        ].any(axis=1)
        """The statistics that something exact was published of."""

    def _table(self, factors: Sequence[Factor], totals: Array, releases: int) -> tuple[Array, Array]:
        """For each release and total, the log at the nearest total that is possible, and the way there."""
        (term,), places = factors[0].statistics, np.arange(len(totals))
        values = {x: self._seen[x][:, None] for factor in factors for x in factor.seen}
        values[term] = totals + term.param.offset
        log = sum((factor.log(dict(values)) for factor in factors), np.zeros((releases, len(totals))))
        if not (allowed := log > -np.inf).any(axis=1).all():
            raise Declined("no count gives one of the published numbers")
        below = np.maximum.accumulate(np.where(allowed, places, -len(places)), axis=1)
        above = np.minimum.accumulate(np.where(allowed, places, 2 * len(places))[:, ::-1], axis=1)[:, ::-1]
        nearest = np.where(places - below <= above - places, below, above)
        return np.take_along_axis(log, nearest, axis=1), abs(places - nearest)

    def _unit(self, factor: Factor, kinds: Kinds) -> float:
        """About how much one record changes the published number."""
        usual = {term: np.rint(term.param.of(kinds.rates)).astype(np.int64) + 3 for term in factor.statistics}
        changes, shown = [], {x: np.max(self._seen[x]) for x in factor.seen}
        for term, value in usual.items():
            step, heaviest = abs(value) // 4 + 5, abs(term.param.weights).max()
            ends = (
                evaluate(factor.pairs[0][0], shown | usual | {term: value + np.array([-step, step]) // 2})
                * 1.0
            )
            changes.append(abs(ends[1] - ends[0]) / step * max(heaviest / 4, 1))
        return float(max(np.nan_to_num(changes, posinf=0.0).max(), 1e-12)) if any(changes) else 0.0

    def of(self, parts: Array, statistics: Array) -> tuple[Array, Array]:
        """The logs and the misses of some parts, a row for each and a column for each chain."""
        totals = statistics[self._first[parts]]
        nearest = np.clip(totals, self._low[parts], self._high[parts])
        logs, misses = np.zeros(totals.shape), abs(totals - nearest).astype(float)
        if (listed := self._listed[parts]).any():
            at = nearest[listed] + self._zero[parts[listed]]
            logs[listed], misses[listed] = self._logs[at], misses[listed] + self._misses[at]
        for i in np.flatnonzero(~listed & ~self._pinned[parts]):
            read, factors = self.parts[parts[i]]
            values = self._seen | {self.statistics[j]: statistics[j] + self._offsets[j] for j in read}
            misses[i] = 0.0
            for factor in factors:
                log, far = factor.log(values), np.array(_FAR)
                if unit := self._units.get(factor):
                    term, seen = factor.pairs[0]
                    gap = abs(evaluate(term, values) * 1.0 - evaluate(seen, values)) / unit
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
