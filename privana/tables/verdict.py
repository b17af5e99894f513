"""The rules, applied to the bounds: what is proven to break them, and whether anything else could."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from ..constraints.solver import Progress, silent
from ..constraints.system import Integers, Mask
from ..errors import SpecificationError, TooLarge
from .attribution import tells_of
from .bounds import Bounds, Solution
from .decomposition import CLOSED_FORM, Decomposition
from .general import Equations, Known
from .hierarchy import coarsenings
from .release import Margin, Release
from .rules import Rules

# The most cells of margins that are searched for small counts.
_MAX_WORK = 400_000_000
_WORK_PER_MARGIN = 5_000

Axes = frozenset[int]


@dataclass(frozen=True)
class Breach:
    """The cells of one margin that are proven to break the ``"threshold"`` or ``"protection"`` rule."""

    rule: str
    axes: Axes
    where: Mask
    bounds: Bounds


@dataclass(frozen=True)
class Verdict:
    """``is_settled`` if it is proven that nothing but ``breaches`` and ``has_attribution`` breaks a rule."""

    solution: Solution
    breaches: list[Breach]
    has_attribution: bool
    is_settled: bool

    @property
    def safe(self) -> bool | None:
        return False if self.breaches or self.has_attribution else self.is_settled or None


class Judge:
    """Searches only as far as the rules need. What is ``known`` saves the search, and is checked."""

    def __init__(self, release: Release, rules: Rules, known: Known | None = None) -> None:
        self.release, self._rules, self._known = release, rules, known
        self._sensitive = [release.axis(name) for name in rules.sensitive]
        if not release.finest.issuperset(self._sensitive):
            raise SpecificationError(f"sensitive is {rules.sensitive}. Name only variables that a table has.")
        self.solver = self._solver(release)

    def decide(self, deadline: float, progress: Progress) -> Verdict:
        """The verdict, as far as the time allows."""
        verdict = self._applied(self.solver.solve(deadline, progress, self._rules))
        if verdict.safe is None and monotonic() < deadline:
            verdict = self._applied(self.solver.solve(deadline, progress, None))
        # In a closed form, any small count that is known has one in a published table within it.
        if not verdict.safe or verdict.solution.method == CLOSED_FORM:
            return verdict
        try:
            return self._with_other_margins(verdict, deadline)
        except TooLarge:
            return replace(verdict, is_settled=False)

    def _solver(self, release: Release) -> Decomposition | Equations:
        return Equations(release, self._known) if self._known else Decomposition(release)

    def _applied(self, solution: Solution) -> Verdict:
        release, rules, cells = self.release, self._rules, solution.cells
        breaches, is_settled = [], solution.fits
        shown: dict[Axes, Mask] = {}
        for margin in release.margins:
            if own := solution.suppressed.get(margin.title):
                possible = release.possible(margin.axes)[margin.suppressed]
                is_narrow = possible & ~rules.is_wide(own.lower, own.upper)
                breaches += _breach("protection", margin, is_narrow, own)
                is_settled &= bool((rules.is_wide(own.least, own.most) | ~possible).all())
            is_small = (margin.low == margin.high) & rules.is_small(margin.low)
            shown[margin.axes] = shown.get(margin.axes, False) | (is_small & ~margin.suppressed)
        everything = release.finest
        for axes, is_small in shown.items():
            if axes != everything and is_small.any():
                counts = np.max([m.low for m in release.margins if m.axes == axes], axis=0)[is_small]
                breaches.append(Breach("threshold", axes, is_small, Bounds(*[counts.astype(np.int64)] * 4)))
        if (is_small := np.asarray((cells.lower == cells.upper) & rules.is_small(cells.lower))).any():
            breaches.append(Breach("threshold", everything, is_small, cells.at(is_small)))
        has_attribution = tells_of(release, rules, self._sensitive, cells.upper == 0, cells.most > 0)
        if is_settled and not cells.sharp.all():
            is_settled = not ((cells.least == cells.most) & rules.is_small(cells.least) & ~is_small).any()
            is_settled &= rules.ignores_zeros or not solution.may_be_empty.any()
        return Verdict(solution, breaches, has_attribution, is_settled)

    def _with_other_margins(self, verdict: Verdict, deadline: float) -> Verdict:
        """A sum that no table prints may be known though its cells are not. Bound those that could be."""
        release, rules, cells = self.release, self._rules, verdict.solution.cells
        table = verdict.solution.witness(None, False, deadline)
        assert table is not None
        # A sum that holds a cell which can reach the threshold is not fixed below it.
        table = np.where(cells.most >= rules.threshold, rules.threshold, table)
        is_free, suspects = np.asarray(cells.lower < cells.upper), []
        for axes, where in small_sums(release, table, rules):
            for margin in release.margins:
                if margin.axes == axes:
                    where = where & ~margin.suppressed
            if where.any() and (where := where & (release.sums(is_free, axes) > 1)).any():
                low, high = np.zeros(where.shape), np.full(where.shape, np.inf)
                suspects.append(Margin(f"the sums on {sorted(axes)}", axes, low, high, where))
        if not suspects:
            return verdict
        margins = [*(_without_suppressed(margin) for margin in release.margins), *suspects]
        solver = self._solver(replace(release, margins=tuple(margins)))
        solution = solver.solve(deadline, silent, Rules(1, zeros="allow"))
        breaches, is_settled = [], solution.fits
        for margin in suspects:
            own = solution.suppressed[margin.title]
            breaches += _breach("threshold", margin, own.lower == own.upper, own)
            is_settled &= bool((own.least < own.most).all())
        return replace(verdict, breaches=breaches, is_settled=is_settled)


def small_sums(release: Release, table: Integers, rules: Rules) -> Iterator[tuple[Axes, Mask]]:
    """Each margin that has small counts, and where. A margin that has none has none in its own margins."""
    starts = (release.finest - release.beneath(chosen) | chosen for chosen in coarsenings(release.levels))
    pending, work = [(axes, 0, release.sums(table, axes)) for axes in starts][::-1], 0
    while pending:
        axes, first, counts = pending.pop()
        if (work := work + counts.size + _WORK_PER_MARGIN) > _MAX_WORK:
            raise TooLarge("Too many margins have small counts. Take fewer variables at a time.")
        if (is_small := np.asarray(rules.is_small(counts))).any():
            yield axes, is_small
            for axis in sorted(axes & release.finest - set(range(first))):
                pending.append((axes - {axis}, axis + 1, counts.sum(axis, keepdims=True)))


def _without_suppressed(margin: Margin) -> Margin:
    """The same limits, with no bounds asked for."""
    return replace(margin, suppressed=np.zeros_like(margin.suppressed))


def _breach(rule: str, margin: Margin, chosen: Mask, bounds: Bounds) -> list[Breach]:
    """``chosen`` and ``bounds`` have an entry for each suppressed cell."""
    where = margin.suppressed.copy()
    where[margin.suppressed] = chosen
    return [Breach(rule, margin.axes, where, bounds.at(chosen))] if chosen.any() else []
