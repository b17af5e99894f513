"""The best attacker, where the release has a known law in each world."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from privana.attacks.membership.worlds import World, Worlds
from privana.engines.counts import FEW
from privana.engines.counts.attackers import Reader, counted_exactly
from privana.engines.counts.factors import Published
from privana.engines.counts.rewrite import Release, shallow
from privana.engines.degenerate import regular
from privana.engines.engine import EXACT
from privana.engines.gaussian import LinearGaussian
from privana.engines.request import Request
from privana.errors import Declined
from privana.estimators.posteriors import MOST_SIGNALS
from privana.estimators.problem import Question
from privana.estimators.quadrature import mixture_of
from privana.estimators.records import METHOD, Target
from privana.estimators.refinement import Look, until_precise
from privana.estimators.rewrites import simplest
from privana.estimators.samples import Samples, joined, targets_of
from privana.graph.analysis.continuity import any_real
from privana.graph.analysis.noise import split
from privana.graph.cost import Cost
from privana.graph.node import Array, Node
from privana.joint import CUT_MASS, Table
from privana.measures.mixtures import BLOCK, Mixture
from privana.measures.roc import Roc, differences, normals
from privana.measures.scores import OneGuess
from privana.values.canonical import canonical, visible

TOLERANCE = 0.01
LOW_RATE = 0.01
"""The false-positive rate that is reported unless another is asked for."""
_MOST_DRAWS = 2_000_000
_QUADRATURE_SECONDS = 2.0


def best_test(worlds: Worlds) -> Roc:
    """From the first route that applies."""
    source, member = worlds.source, worlds.placed.member
    question = Question((member,), tuple(canonical(source.output)), False)
    outputs = simplest(source, question, band=False).outputs
    if not outputs:
        for world in worlds.pair([]):  # a draw raises if the record contradicts what is assumed
            if world.source.conditions:
                next(world.source.batches(world.source.conditions, 1))
        return Roc(np.ones(1), np.ones(1), "independence")
    reasons = []
    for route in (_from_gaussians, _from_tables, _through_noise, _on_counts):
        try:
            return route(worlds, outputs)
        except Declined as declined:
            reasons.append(str(declined))
    raise Declined("; ".join(dict.fromkeys(reasons)))


def _rows(nodes: Sequence[Node], pair: Sequence[World]) -> tuple[Samples, Array, Array, float, str]:
    """The rows of both worlds' tables, the world and the chance of each, the mass cut, and the method."""
    parts, chances, error, method = [], [], 0.0, ""
    for world in pair:
        if not isinstance(table := world.source.joint(targets_of(world.nodes)), Table):
            raise Declined("the release is continuous")
        own = Samples.of(targets_of(world.nodes), table)
        parts.append(Samples({node: own[mine] for node, mine in zip(nodes, world.nodes)}, own.count))
        chances.append(table.probability)
        # Beyond a row that a float can barely hold, there may be others that it cannot.
        error += CUT_MASS * (table.truncated or table.probability.min() < 1e-200)
        method = table.method if len(table.probability) > 1 or not method else method
    return (
        joined(parts),
        np.repeat([0, 1], [part.count for part in parts]),
        np.concatenate(chances),
        error,
        method,
    )


def _from_tables(worlds: Worlds, outputs: Sequence[Node]) -> Roc:
    if any_real(outputs):
        raise Declined("the release is continuous")
    samples, side, chances, error, method = _rows(outputs, worlds.pair(outputs))
    codes = samples.codes(outputs)
    inside, outside = (np.bincount(codes, chances * (side == i)) for i in (0, 1))
    return Roc.of(inside, outside, method, error=error)


def _from_gaussians(worlds: Worlds, _: Sequence[Node]) -> Roc:
    """A Normal value is never 0, so the sign of a zero can be left out."""
    source = worlds.source
    question = Question((worlds.placed.member,), tuple(targets_of(visible(source.output))), False)
    outputs = simplest(source, question, band=False).outputs
    if not outputs or any(node.dtype.kind != "f" for node in outputs):
        raise Declined("the release is not made of real numbers that the record moves")
    inside, outside = map(_moments, worlds.pair(outputs))
    if not np.vstack([*inside, *outside]).any(axis=0).all() and len(canonical(source.output)) > len(outputs):
        raise Declined("the sign of a zero may tell")
    size = (len(inside[1]) + len(outside[1]), len(inside[0]))
    source.budget.allowing(source.budget.seconds).foresee(
        1e-9 * math.prod(size) * min(size), "the comparison"
    )
    found = differences(inside, outside)
    if found is None:
        return Roc(np.array([1.0, 0.0]), np.array([0.0, 1.0]), "gaussian", error=CUT_MASS)
    means, spreads = found
    if len(means) == 1:
        return normals(means[0], spreads[0])

    def posteriors(draws: int) -> Array:
        x = source.rng.standard_normal((draws, len(means)))
        x = np.where(source.rng.random((draws, 1)) < 0.5, means + spreads * x, x)
        log = (x**2 - ((x - means) / spreads) ** 2).sum(axis=1) / 2 - np.log(spreads).sum()
        return np.asarray(special.expit(np.c_[log, -log]))

    return _sampled(worlds, posteriors, len(means), 3e-8 * len(means))


def _moments(world: World) -> tuple[Array, Array]:
    """The mean of the world's nodes, and a root of their covariance."""
    targets, rows = targets_of(world.nodes), np.empty((1, 0))
    if targets:
        if world.source.settings.method not in EXACT:
            raise Declined(f"method={world.source.settings.method!r} always samples")
        joint = LinearGaussian().joint(
            regular(Request(tuple(targets), world.source.conditions)), world.source.budget
        )
        rows = np.vstack([joint.mean, joint.root])
    blocks = dict(zip(targets, np.split(rows, np.cumsum([node.size for node in targets], dtype=int), axis=1)))
    rows = np.hstack(
        [blocks[x] if x in blocks else np.eye(len(rows), 1) * x.param.ravel() for x in world.nodes]
    )
    if not np.isfinite(rows).all():
        raise Declined("the release is not a finite number")
    return rows[0], rows[1:]


def _through_noise(worlds: Worlds, outputs: Sequence[Node]) -> Roc:
    noise = split(outputs, [worlds.placed.member, *worlds.source.conditions])
    if noise is None:
        raise Declined("the output is not a signal plus noise of known density")
    nodes = targets_of(noise.signals, noise.tags)
    samples, side, chances, error, method = _rows(nodes, worlds.pair(nodes))
    mixture = mixture_of(noise, samples, side, chances)[0].drawn_together()
    if len(mixture.signals) > MOST_SIGNALS:
        raise Declined(f"the signal has over {MOST_SIGNALS:,} values")
    if len(noise.laws) == 1:
        panels = len(mixture.panels()[0])
        pieces = min(40_000 // panels, int(_QUADRATURE_SECONDS / 4 / mixture.seconds(panels)))
        if max(pieces, 4) * mixture.seconds(panels) < _QUADRATURE_SECONDS:
            fine, coarse = (_on_a_line(mixture, max(pieces, 4) // k, error, method) for k in (1, 4))
            if fine.error < 1e-6:
                return replace(fine, coarse=coarse)
    if worlds.source.settings.method == "exact":
        raise Declined("only a single noisy number can be integrated")
    rng, weights = worlds.source.rng, np.asarray(mixture.weights.sum(axis=1))

    def posteriors(draws: int) -> Array:
        rows = rng.choice(len(weights), draws, p=weights / weights.sum())
        log = mixture.log_kernel(mixture.signals[rows] + mixture.noise.sample(draws, rng), mixture.tags[rows])
        return np.asarray(np.exp(log - log.max(axis=1, keepdims=True)) @ mixture.weights)

    width = len(weights) + len(noise.laws)
    return _sampled(worlds, posteriors, width, 2e-8 * width * math.sqrt(len(noise.laws)), error)


def _on_a_line(mixture: Mixture, pieces: int, error: float, method: str) -> Roc:
    starts, ends, tags = mixture.panels()
    cuts = starts[:, None] + (ends - starts)[:, None] * np.linspace(0, 1, pieces + 1)
    masses = 2 * mixture.on_panels(cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), np.repeat(tags, pieces))
    masses[~np.isfinite(masses)] = 0.0
    error += float(np.abs(masses.sum(axis=0) - 1).max()) + 1e-14
    return Roc.of(masses[:, 0], masses[:, 1], f"{method} and quadrature", error=error)


def _on_counts(worlds: Worlds, outputs: Sequence[Node]) -> Roc:
    """For a release that is a function of the count of each kind of record, at any number of records."""
    source, about = worlds.source, [worlds.placed.member]
    if source.conditions or source.settings.method != "auto":
        raise Declined("counts are used only with nothing assumed, and no method named")
    with shallow():
        release = Release(outputs, False, FEW, about)
        record = release.record(about, release.slot_of(about))
        published, kinds = Published(release, release.shown, observed=False), release.kinds
        target = Target.of(record.kinds, 1 - record.values[0], record.chances, OneGuess())
        reader = None
        if not counted_exactly(published, wanted := np.isin(np.arange(kinds.count), target.kinds)):
            reader = Reader(published, wanted, source.budget.part(0.5))
            if not reader.exact:
                raise Declined("the published counts overlap")

        def posteriors(draws: int) -> Array:
            counts = kinds.draw(draws, source.rng, without=int(kinds.group[target.kinds[0]]))
            counts[np.arange(draws), source.rng.choice(target.kinds, draws, p=target.joint.sum(axis=1))] += 1
            read = reader.likelihoods(counts, source.rng) if reader else counts / kinds.rates
            return np.asarray(read[:, target.kinds] @ target.joint)

        width, seconds = 4 * kinds.count + 3 * getattr(reader, "width", 0), getattr(reader, "seconds", 0)
        error = 2 * (published.risk + getattr(reader, "risk", 0))
        return _sampled(worlds, posteriors, width, seconds + 1e-7 * kinds.count, error)


def _sampled(
    worlds: Worlds, posteriors: Callable[[int], Array], width: float, seconds: float, error: float = 0.0
) -> Roc:
    """``posteriors`` draws releases from an even mixture of the worlds, and weighs the two given each."""
    source, found = worlds.source, [np.empty((0, 2))]
    if source.settings.method == "exact":
        raise Declined("the likelihood ratio is known, but its law must be sampled")
    chunk = int(max(min(4 * BLOCK / width, source.budget.batch(1, seconds)), 16))

    def look(size: float) -> Look[Roc]:
        while (more := size - sum(map(len, found))) > 0 and not (len(found) > 1 and source.exhausted):
            weights = posteriors(math.ceil(min(more, chunk)))
            if not (weights.sum(axis=1) > 0).all():
                raise Declined("rounding hides the likelihood of a release that was drawn")
            found.append(np.maximum(weights, 0.0) / weights.sum(axis=1, keepdims=True))
        beliefs = np.concatenate(found)
        inside, outside = beliefs.T * 2 / len(beliefs)
        roc = Roc.of(inside, outside, METHOD, draws=len(beliefs), error=error + CUT_MASS)
        widest = max(one.half_width for one in (roc.accuracy, roc.auc, roc.true_positive_rate(LOW_RATE)))
        required = widest / (source.settings.tolerance or TOLERANCE)
        return Look(roc, len(beliefs), required, widest / 0.001, independent=True)

    first = float(np.clip(0.2 / seconds, 200, 4000))
    return until_precise(source, look, first, Cost(4 * seconds + 3e-6, 0.0, 0), _MOST_DRAWS)
