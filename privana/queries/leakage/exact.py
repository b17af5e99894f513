"""Measures from exact joint distributions."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from privana.joint import Gaussian, Table
from privana.measures import gaussian
from privana.measures.bracket import RULE_OF_THREE, Bracket, standard_error
from privana.measures.mixtures import Mixture, integrated
from privana.measures.nested import pooled_scores
from privana.measures.products import product_scores
from privana.measures.scores import Array, Cells, Score
from privana.queries.leakage.noise import Split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import Reading, out_of_time, targets_of
from privana.queries.leakage.reductions import parts_given_secret
from privana.queries.source import ProgramSource, Source

LARGEST_QUADRATURE = 4000
"""Distinct signals. The work grows with their square."""
MOST_PARTS = 500


@dataclass(frozen=True)
class Tabulated:
    """An exact table, with its secrets coded."""

    table: Table
    reading: Reading
    secrets: Array

    @staticmethod
    def of(question: Question, table: Table) -> Tabulated:
        reading = Reading.of(question.targets, table)
        return Tabulated(table, reading, reading.codes(question.secret))

    @property
    def prior(self) -> Array:
        return np.bincount(self.secrets, self.table.probability)

    @property
    def examples(self) -> Reading:
        return self.reading.examples(self.secrets)

    def cells(self, question: Question) -> tuple[Cells, Array]:
        cells, cell = Cells.of(self.reading.codes(question.outputs), self.secrets)
        return cells, np.bincount(cell, self.table.probability)

    def mixture(self, split: Split) -> tuple[Mixture, Array]:
        return split.mixture(self.reading, self.secrets, self.table.probability)


def solved(source: Source, question: Question) -> Table | Gaussian | None:
    return source.exact(question.targets) if question.targets else Table((), np.ones(1), method="constant")


def tabulated(source: Source, question: Question) -> Tabulated | None:
    joint = solved(source, question)
    return Tabulated.of(question, joint) if isinstance(joint, Table) else None


def known_prior(source: Source, question: Question) -> Tabulated | None:
    """The secret's exact prior if it is cheap, whichever method was asked for."""
    source = copy.copy(source)
    source.settings = replace(source.settings, method="auto")
    return None if question.continuous else tabulated(source, replace(question, outputs=()))


def silenced(question: Question, split: Split) -> Question:
    """The question with the noise taken out of its outputs."""
    return replace(question, outputs=split.signals + split.tags)


def from_joint(source: Source, question: Question, goal: Goal) -> Bracket | None:
    joint = solved(source, question)
    if isinstance(joint, Gaussian):
        start = np.cumsum([0, *joint.sizes])
        spans = {node: np.arange(a, b) for node, a, b in zip(question.targets, start, start[1:])}
        left, right = (
            np.concatenate([np.empty(0, int), *(spans[node] for node in targets_of(nodes))])
            for nodes in (question.secret, question.outputs)
        )
        root = joint.root[:, np.r_[left, right]]
        return Bracket.exactly(gaussian.mutual_information(root, len(left)), joint.method)
    if joint is None:
        return None
    found = Tabulated.of(question, joint)
    score = goal.score_for(found.examples)
    return _limited(Bracket.exactly(score.mean(*found.cells(question)), joint.method), score, found.prior)


def _limited(bracket: Bracket, score: Score, prior: Array) -> Bracket:
    return bracket.within(score.blind(prior), score.perfect(prior))


def with_known_prior(source: Source, question: Question, goal: Goal, bracket: Bracket) -> Bracket:
    """Between what an attacker scores who sees nothing, and one who is told the secret."""
    found = known_prior(source, question)
    return _limited(bracket, goal.score_for(found.examples), found.prior) if found else bracket


def from_mixture(source: ProgramSource, question: Question, goal: Goal, split: Split) -> Bracket | None:
    """Where the signal has an exact table: by quadrature for one noisy number, and by draws for more."""
    found = tabulated(source, silenced(question, split))
    if found is None:
        return None
    mixture, rows = found.mixture(split)
    score = goal.score_for(found.examples)
    if mixture.signals.shape[1] == 1 and len(mixture.signals) <= LARGEST_QUADRATURE:
        value, error = integrated(score, mixture)
        bracket = Bracket(value, value - error, value + error, f"{found.table.method} and quadrature")
        return _limited(replace(bracket, exact=error < 1e-7 * max(abs(value), 1e-3)), score, found.prior)
    if len(mixture.signals) > 200_000:
        return None

    def scores(draws: int) -> Array:
        chosen = source.rng.choice(len(rows), draws, p=found.table.probability)
        return pooled_scores(score, mixture, rows[chosen], found.secrets[chosen], 0.0, source.rng)[:, 0]

    return averaged(source, goal, score, found.prior, scores, 2e-8 * max(mixture.weights.shape))


def from_parts(source: ProgramSource, question: Question, goal: Goal) -> Bracket | None:
    """Where the outputs are independent given the secret, and each has an exact table."""
    parts = parts_given_secret(question)
    if source.conditions or not 1 < len(parts) <= MOST_PARTS:
        return None
    channels: list[Array] = []
    for outputs in parts:
        part = replace(question, outputs=outputs)
        found = tabulated(source, part)
        if found is None:
            return None
        cells, weights = found.cells(part)
        if len(found.prior) * len(cells.starts) > 1e6 or not _alike(found.prior, channels):
            return None
        channels.append(np.zeros((len(found.prior), len(cells.starts))))
        channels[-1][cells.secrets, cells.outputs] = weights / found.prior[cells.secrets]
    assert found is not None
    score, prior = goal.score_for(found.examples), found.prior

    def scores(draws: int) -> Array:
        return product_scores(score, prior, channels, draws, source.rng)

    return averaged(source, goal, score, prior, scores, len(parts) * (5e-8 + 3e-9 * len(prior)))


def _alike(prior: Array, channels: list[Array]) -> bool:
    """Whether a table has the secrets of the earlier ones. A cut support may not."""
    return not channels or len(prior) == len(channels[0])


def averaged(
    source: ProgramSource,
    goal: Goal,
    score: Score,
    prior: Array,
    scores: Callable[[int], Array],
    seconds: float,
) -> Bracket:
    """The mean of unbiased scores, each of which costs about ``seconds``."""
    largest = int(np.clip(1 / seconds, 200, max((1 << 22) // len(prior), 200)))
    found = scores(min(1000, largest))
    while True:
        mean, unseen = float(found.mean()), RULE_OF_THREE / len(found) * score.span(len(prior))
        bracket = Bracket(mean, mean, mean, "draws of the exact posterior", standard_error(found), unseen)
        bracket = _limited(bracket, score, prior)
        if bracket.half_width <= goal.wanted(bracket, len(found) * seconds < 0.1) or out_of_time(source):
            return bracket
        found = np.r_[found, scores(min(len(found), largest))]
