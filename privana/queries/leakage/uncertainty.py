"""The entropy of a secret before the release, and how far one release moved the attacker."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from privana.errors import SpecificationError
from privana.estimate import Estimate
from privana.graph import build
from privana.graph.node import Array, Node
from privana.inference.settings import Options
from privana.joint import Gaussian, Table
from privana.measures import gaussian, scores
from privana.measures.bracket import Bracket, summed
from privana.measures.counting import counted_entropy
from privana.measures.divergence import Sample, divergence
from privana.measures.learning import MOST_DRAWS, NEIGHBOUR_DIMENSIONS, neighbour_entropy
from privana.measures.scores import dense
from privana.queries.leakage.averages import parts_of
from privana.queries.leakage.continuity import atoms, bin_edges, folds_nothing, is_continuous, real_valued
from privana.queries.leakage.exact import Tabulated, solved
from privana.queries.leakage.question import Question, Secret, information_goal, posed
from privana.queries.leakage.readings import (
    Features,
    Fingerprints,
    Reading,
    draw,
    joined,
    out_of_time,
    seconds_each,
    targets_of,
)
from privana.queries.leakage.reductions import banded, fixed_law, origins
from privana.queries.leakage.sampled import affordable, growth, with_remainder
from privana.queries.source import ProgramSource, Source, ask
from privana.values.canonical import canonical

MOST_VALUES = 30_000_000
BANDS = 48


def entropy(source: Any, secret: Secret, **options: Unpack[Options]) -> Estimate:
    """The secret's entropy before the release, in bits: differential entropy, if it is continuous."""

    def work(source: Source) -> Estimate:
        question = posed(source, secret, secret, "entropy")
        parts = parts_of(source, replace(question, outputs=()))
        repeats = sum(node.size for node in question.secret) > sum(n.size for p in parts for n in p.secret)
        if question.continuous and (repeats or not all(part.continuous for part in parts)):
            raise SpecificationError(
                "The secret mixes continuous values with discrete or repeated ones, so it has neither kind "
                "of entropy. Ask about each by itself, or band the continuous ones."
            )
        return summed([_entropy(source, part) for part in parts]).estimate()

    return ask(source, work, options)


def _entropy(source: Source, question: Question) -> Bracket:
    if question.continuous and (known := _textbook_entropy(source, question)) is not None:
        return Bracket.exactly(known, "differential entropy")
    joint = solved(source, question)
    if isinstance(joint, Gaussian):
        return Bracket.exactly(gaussian.differential_entropy(joint.root), "differential entropy")
    if joint is not None:
        return Bracket.exactly(scores.entropy(Tabulated.of(question, joint).prior), joint.method)
    seconds, width = seconds_each(source, question.secret), sum(node.size for node in question.secret)
    if question.continuous:
        reading = draw(source, question.secret, affordable(source, 10 * seconds, MOST_DRAWS))
        points = Features(question.secret).of(reading)
        if points.shape[1] > NEIGHBOUR_DIMENSIONS or reading.count < 50 or not np.isfinite(points).all():
            raise SpecificationError(
                f"A differential entropy from draws needs 50 or more, of at most {NEIGHBOUR_DIMENSIONS} "
                "finite numbers each. Ask about fewer at once, or band them."
            )
        found = neighbour_entropy(points, reading.groups)
        return replace(found, method=f"differential entropy, {found.method}")
    most = affordable(source, 2 * seconds, MOST_VALUES / (width + 4))
    readings = [draw(source, question.secret, min(4000, most))]
    while True:
        reading = joined(readings)
        found = counted_entropy(reading.codes(question.secret), reading.groups)
        found = found.within(0.0, math.log2(question.kinds))
        shortfall = found.half_width / information_goal(source).wanted(found)
        if (
            shortfall <= 1
            or out_of_time(source)
            or reading.count > most / (2 if found.high < math.inf else 20)
        ):
            return found
        readings.append(
            draw(source, question.secret, min(reading.count * growth(shortfall), most) - reading.count)
        )


def _textbook_entropy(source: Source, question: Question) -> float | None:
    """Of one element of a prior."""
    if (
        not isinstance(source, ProgramSource)
        or source.conditions
        or source.settings.method not in ("auto", "exact")
    ):
        return None
    (node, mask), *others = origins(question.secret).items()
    if others or mask.sum() != 1 or not fixed_law(node) or node.param.family.scipy is None:
        return None
    from scipy import stats

    name, *arguments = node.param.family.scipy(
        *(np.broadcast_to(p.param, node.shape)[mask] for p in node.inputs)
    )
    return float(getattr(stats, name).entropy(*arguments).item()) / math.log(2)


def kl_divergence(source: Any, secret: Secret, **options: Unpack[Options]) -> Estimate:
    """How far the release that was ``given`` moved the attacker: KL(posterior, prior), in bits."""

    def work(source: Source) -> Estimate:
        nodes = tuple(canonical(source.scope.express(secret)))
        if not source.observed or not nodes:
            return Estimate.exactly(0.0, "nothing was given" if nodes else "constant")
        question = Question(nodes, (), is_continuous(source.before(), nodes))
        if isinstance(source, ProgramSource):
            question = banded(question, source.conditions)
        if not question.secret:
            return Estimate.exactly(0.0, "independence")
        return _divergence(source, question).within(0.0, math.inf).estimate()

    return ask(source, work, options)


def _divergence(source: Source, question: Question) -> Bracket:
    before, nodes = source.before(), targets_of(question.secret)
    if not question.continuous:
        return _discrete_divergence(source, before, nodes, None)
    after = source.exact(nodes)
    prior = before.exact(nodes) if after else None
    if isinstance(after, Gaussian) and isinstance(prior, Gaussian):
        value = gaussian.divergence(after.mean, after.root, prior.mean, prior.root)
        return Bracket.exactly(value, after.method)
    real = real_valued(nodes)
    axes = [node for node in nodes if node in real and node.dtype != object]
    late, early = (draw(side, nodes, 4000) for side in (source, before))
    if any(_has_atom(x, late.groups, y) for x, y in zip(late.matrix(axes).T, early.matrix(axes).T)):
        return Bracket(math.inf, math.inf, math.inf, "the release may repeat the secret")
    columns = [build.gather(node, i) for node in axes for i in range(node.size)][:NEIGHBOUR_DIMENSIONS]
    count = max(int(BANDS ** (1 / max(len(columns), 1))), 3) if len(columns) > 1 else BANDS
    bands = [
        build.bucket(column, _edges(x, y, count), "left")
        for column, x, y in zip(columns, late.matrix(axes).T, early.matrix(axes).T)
    ]
    bands += [node for node in nodes if node not in real]
    smooth = isinstance(source, ProgramSource) and folds_nothing([*nodes, *source.conditions])
    if smooth and sum(node.size for node in nodes) == 1:
        return _discrete_divergence(source, before, bands, bands[0])
    found = _discrete_divergence(source, before, bands, None)
    return replace(found, high=math.inf, exact=False, method="lower bound from bands of the secret")


def _edges(posterior: Array, prior: Array, count: int) -> Array:
    """Quantiles of both, and the posterior's ends, where its density may drop to nothing."""
    ends = np.nan_to_num([posterior.min(), posterior.max()])
    return np.unique(np.r_[bin_edges(posterior, count), bin_edges(prior, count // 4), ends])


def _has_atom(posterior: Array, groups: Array | None, prior: Array) -> bool:
    """Whether independent draws of the posterior share a value that the prior never gave."""
    if groups is not None:
        posterior = np.unique(np.column_stack([posterior, groups]), axis=0)[:, 0]
    return bool(len(np.setdiff1d(atoms(posterior), prior)))


def _discrete_divergence(after: Source, before: Source, nodes: Sequence[Node], band: Node | None) -> Bracket:
    """``band`` is the one node, if it is the bin of a smooth secret."""
    sides = (after, before)
    tables = [table if isinstance(table := side.exact(nodes), Table) else None for side in sides]
    readings = [Reading.of(nodes, t) if t else draw(side, nodes, 4000) for side, t in zip(sides, tables)]
    method = tables[0].method if tables[0] and tables[1] else "counting"
    most = MOST_VALUES / (4 + sum(node.size for node in nodes)) / 2

    def of(prints: list[Array]) -> Bracket:
        codes = np.split(dense(np.concatenate(prints)), [len(prints[0])])
        samples = [
            Sample(c, r.groups, t.probability if t else None) for c, r, t in zip(codes, readings, tables)
        ]
        return divergence(samples[0], samples[1], method)

    while True:
        fingerprints = Fingerprints()
        found = plain = of([fingerprints.of(reading, nodes) for reading in readings])
        if band is not None:
            found = replace(
                with_remainder(found, of([reading[band] // 4 for reading in readings])), exact=False
            )
        shortfall = plain.half_width / information_goal(after).wanted(found)
        drawn = max((r.count for r, t in zip(readings, tables) if not t), default=most)
        if shortfall <= 1 or out_of_time(after) or drawn >= most / (2 if shortfall < math.inf else 20):
            return found
        readings = [
            reading
            if table
            else joined([reading, draw(side, nodes, reading.count * (growth(shortfall) - 1))])
            for side, reading, table in zip(sides, readings, tables)
        ]
