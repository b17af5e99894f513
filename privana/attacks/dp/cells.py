"""The output cut into cells, each with its exact chance under two inputs.

A cell is an outcome and, for each of its continuous numbers, an interval. The choice of cells decides how
tight a lower bound is, and never whether it is right.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from privana.attacks.dp.outputs import Address, Branch, Kind, Law
from privana.budget import Budget
from privana.engines.comparisons.integrals import Limit, log_chances
from privana.engines.comparisons.paths import Linear, combined, parts
from privana.graph.families import NORMAL, UNIFORM
from privana.graph.node import Array

Measure: TypeAlias = tuple[tuple[int, float], ...]
"""A weighted sum of the continuous numbers of an outcome."""


class Detail(NamedTuple):
    regions: int
    """About the most integrals for one law."""
    steps: int
    """The most intervals in one scale of the noise."""
    reach: float
    """How many scales out the last edge lies."""


class Grid(NamedTuple):
    """The cells of one outcome."""

    measures: Sequence[Measure]
    edges: Sequence[Array]
    """For each measure, from minus to plus infinity."""
    cells: dict[tuple[int, ...], int]
    """From an interval of each measure to the number of the cell. Some may be left out."""


@dataclass(frozen=True, eq=False)
class Part:
    """Cells that are independent of those of other parts."""

    addresses: Sequence[Address]
    grids: dict[Kind, Grid]
    examples: dict[Kind, list[Any]]
    logs: Array
    """A row for each input. A cell whose chance is not known has none under either, and is never used."""
    cut: float
    known: bool
    """Whether no cell is such."""


def _measured(branch: Branch, measure: Measure) -> Linear:
    return parts(combined([branch.numbers[i] for i, _ in measure], [weight for _, weight in measure]))


def _measures(branch: Branch) -> list[Measure]:
    """Each number, less a multiple of an earlier one where that leaves fewer draws, as of running sums."""
    measures: list[Measure] = []
    last: dict[int, int] = {}
    for i, number in enumerate(branch.numbers):
        options: list[Measure] = [((i, 1.0),)]
        for j, (draw, coefficient) in {
            last[term[0]]: term for term in number.terms if term[0] in last
        }.items():
            options.append(((i, 1.0), (j, -coefficient / dict(branch.numbers[j].terms)[draw])))
        measures.append(min(options, key=lambda option: len(_measured(branch, option).terms)))
        last |= {draw: i for draw, _ in number.terms}
    return measures


def _discriminant(laws: Sequence[Law], branches: Sequence[Branch]) -> Measure | None:
    """For Normal numbers that differ only in their means, the one sum that tells all."""
    means, covariances = [], []
    for law, branch in zip(laws, branches):
        if any(draw.family is not NORMAL for draw in law.draws):
            return None
        matrix = np.zeros((len(branch.numbers), len(law.draws)))
        for row, number in zip(matrix, branch.numbers):
            row[[draw for draw, _ in number.terms]] = [coefficient for _, coefficient in number.terms]
        means.append(matrix @ [draw.centre for draw in law.draws] + [x.constant for x in branch.numbers])
        covariances.append(matrix * [draw.scale**2 for draw in law.draws] @ matrix.T)
    shift = means[0] - means[1]
    weights = np.linalg.lstsq(covariances[0], shift, rcond=1e-10)[0]
    size = abs(shift).max()
    if not size or abs(covariances[0] @ weights - shift).max() > 1e-6 * size:
        return None
    if abs(covariances[0] - covariances[1]).max() > 1e-9 * covariances[0].max():
        return None
    short = [float(f"{weight:.4g}") for weight in (weights / abs(weights).max()).round(6)]
    return tuple((i, weight) for i, weight in enumerate(short) if weight)


def _independent(branches: Sequence[Branch], measures: Sequence[Measure]) -> list[list[Measure]]:
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(len(measures)))
    for branch in branches:
        owners: dict[int, int] = {}
        for i, measure in enumerate(measures):
            for draw, _ in _measured(branch, measure).terms:
                sets.merge(i, owners.setdefault(draw, i))
    return [[measures[i] for i in sorted(group)] for group in sets.subsets()]


def _edges(
    laws: Sequence[Law], kind: Kind, measure: Measure, count: float, detail: Detail
) -> tuple[Array, bool]:
    """About so many edges, at the kinks and out into the tails, and whether the second input lies higher."""
    kinks: list[list[float]] = [[], []]
    scales, ends = [], []
    for law, own in zip(laws, kinks):
        for branch in law.branches.get(kind, ()):
            terms, constant = _measured(branch, measure)
            draws = [(c, law.draws[draw]) for draw, c in terms]
            own.append(constant + sum(c * draw.centre for c, draw in draws))
            kept = {limit[0]: limit[1:] for limit in branch.limits}  # as of a value shown past a threshold
            spans = [(c, kept.get(((i, 1.0),), (law.draws[i].low, law.draws[i].high))) for i, c in terms]
            for way in (1, -1) if draws else ():
                own.append(constant + sum(c * span[int(way * c > 0)] for c, span in spans))
            scales += [math.hypot(*(c * draw.scale for c, draw in draws))] * bool(draws)
            ends += own[-2:] if draws else [constant]
    finite = [[at for at in own if math.isfinite(at)] or [0.0] for own in kinks]
    places = np.unique([at for own in kinks for at in own if math.isfinite(at)])
    low, high, scale = places[0], places[-1], max(scales, default=0.0)
    steps = min(detail.steps, count / 24)
    out = np.array([0.25, detail.reach] if count < 9 else [0.25, 1, 4, detail.reach])
    inner = places if len(places) <= count / 3 else places[[0, -1]]
    if steps >= 1:
        out = np.r_[np.arange(0, 8, 1 / steps), np.geomspace(8, detail.reach, int(2 * steps) + 1), 0.25]
        between = (high - low) / min(scales, default=math.inf) * steps
        inner = np.r_[inner, np.linspace(low, high, int(min(max(between, 2 * steps), count / 3)) + 2)]
    inner = inner if scales else np.r_[inner, (places[1:] + places[:-1]) / 2]
    edges = np.unique(np.r_[inner, low - scale * out, high + scale * out])
    grain = 1e-12 * max(abs(low), abs(high), scale or 1.0)
    for end in filter(math.isfinite, set(ends)):  # rounding could put the end of a support on either side
        near = abs(edges - end) <= 100 * grain
        beside = [end - 200 * grain, end + 200 * grain] * bool(scales and near.any())
        edges = np.sort(np.r_[edges[~near], beside])
    edges = edges[np.diff(edges, prepend=-np.inf) > grain]
    return np.r_[-np.inf, edges, np.inf], np.mean(finite[1]) > np.mean(finite[0])


def _grid(
    laws: Sequence[Law], kind: Kind, measures: Sequence[Measure], room: float, start: int, detail: Detail
) -> Grid:
    """All cells if there is room, and otherwise those in which the numbers err alike towards one input."""
    count = room ** (1 / len(measures))
    found = [_edges(laws, kind, measure, count, detail) for measure in measures]
    sizes = [len(edges) - 1 for edges, _ in found]
    cells: Any = itertools.product(*map(range, sizes))
    if len(sizes) > 1 and math.prod(sizes) > 2 * room:
        ranks = np.linspace(0, 1, max(sizes))[:, None]
        ranks = np.where([rising for _, rising in found], ranks, 1 - ranks)
        cells = dict.fromkeys(map(tuple, np.rint(ranks * (np.array(sizes) - 1)).astype(int).tolist()))
    return Grid(measures, [edges for edges, _ in found], {cell: start + i for i, cell in enumerate(cells)})


def _regions(branch: Branch, grid: Grid) -> Iterator[tuple[int, list[Limit]]]:
    forms = [_measured(branch, measure) for measure in grid.measures]
    edges = [(own - form.constant).tolist() for own, form in zip(grid.edges, forms)]
    for cell, number in grid.cells.items():
        limits = [(form.terms, own[i], own[i + 1]) for form, own, i in zip(forms, edges, cell)]
        if all(terms or low < 0 <= high for terms, low, high in limits):
            yield number, [*branch.limits, *(limit for limit in limits if limit[0])]


def _doubt(law: Law, branch: Branch) -> float | None:
    """The most log chance of a branch that only rounding may have made, as a total of 1 - 1e-16 does."""
    for terms, low, high in branch.limits:
        draw = law.draws[terms[0][0]]
        if len(terms) == 1 and terms[0][1] == 1 and draw.family is UNIFORM and draw.is_sliver(low, high):
            return branch.log + math.log((min(high, draw.high) - max(low, draw.low)) / draw.scale)
    return None


def _chances(law: Law, grids: dict[Kind, Grid], count: int, budget: Budget) -> Array:
    logs, doubts = np.full((2, count), -np.inf)
    listed: list[tuple[int, float, Sequence[Limit]]] = []
    for kind, branches in law.branches.items():
        grid = grids[kind]
        first = next(iter(grid.cells.values()))
        if kind in law.chances:
            logs[first] = law.chances[kind]
            continue
        for branch in branches:
            terms, constant = _measured(branch, grid.measures[0]) if len(grid.measures) == 1 else ((), 0.0)
            if (doubt := _doubt(law, branch)) is not None:
                run = slice(first, first + len(grid.cells))
                doubts[run] = np.logaddexp(doubts[run], doubt)
            elif len(terms) == 1 and not branch.limits and (draw := law.draws[terms[0][0]]).precise:
                ends = (grid.edges[0] - constant) / terms[0][1]  # all the cells of one draw at once
                own = draw.log_between(np.minimum(ends[:-1], ends[1:]), np.maximum(ends[:-1], ends[1:]))
                run = slice(first, first + len(own))
                logs[run] = np.logaddexp(logs[run], own + branch.log)
                budget.charge(1e-4 + 2e-7 * len(own), "the chances of the output")
            else:
                listed += [(number, branch.log, limits) for number, limits in _regions(branch, grid)]
    if listed:
        numbers, weights, regions = zip(*listed)
        np.logaddexp.at(logs, list(numbers), log_chances(regions, law.draws, budget) + weights)
    logs[doubts > logs + math.log(1e-10)] = np.nan
    law.chances.update({kind: logs[grids[kind].cells[()]] for kind in law.branches if None not in kind[1]})
    return np.asarray(logs)


def parts_of(addresses: Sequence[Address], laws: Sequence[Law], detail: Detail, budget: Budget) -> list[Part]:
    """The cells of one independent group of slots."""
    kinds = {kind: branches[0] for law in laws for kind, branches in law.branches.items()}
    branches = [[b for own in law.branches.values() for b in own if b.numbers] for law in laws]
    choices = [{kind: _measures(branch) for kind, branch in kinds.items()}]
    plain = not any(branch.limits for own in branches for branch in own)
    if plain and len(kinds) == 1 and [len(own) for own in branches] == [1, 1]:
        ((kind, measures),), both = choices[0].items(), [own[0] for own in branches]
        best = _discriminant(laws, both) if len(measures) > 1 else None
        choices = [{kind: group} for group in ([[best]] if best else _independent(both, measures))]
    found = []
    for choice in choices:
        single = plain and all(len(measures) < 2 for measures in choice.values())
        single = single and all(len(b.numbers[0].terms) == 1 for own in branches for b in own)
        room = detail.regions * (50 if single else 1) / max(*map(len, branches), 1)
        grids, count = {}, 0
        for kind, measures in choice.items():
            grids[kind] = (
                _grid(laws, kind, measures, room, count, detail) if measures else Grid((), (), {(): count})
            )
            count += len(grids[kind].cells)
        budget.charge(1e-4 + 4e-6 * count + 2e-4 * sum(map(len, choice.values())), "cutting up the output")
        with np.errstate(all="ignore"):
            logs = np.array([_chances(law, grids, count, budget) for law in laws])
        logs[:, unknown := np.isnan(logs).any(0)] = -np.inf
        examples = {kind: laws[kind not in laws[0].branches].examples[kind] for kind in grids}
        found.append(Part(addresses, grids, examples, logs, max(law.cut for law in laws), not unknown.any()))
    return found
