"""One record among many that are drawn alike, when the output does not depend on their order.

The output then tells no more than the number of records of each kind. Given those numbers, the target is
of kind c with a chance in proportion to count(c) * P(target is c) / P(another is c).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privana.errors import Declined
from privana.estimators.posteriors import averaged
from privana.estimators.problem import Estimator, Goal, Problem, Question
from privana.estimators.samples import (
    Fingerprints,
    Samples,
    batches,
    draw,
)
from privana.estimators.surrogates import Surrogate, same_outputs
from privana.graph import build
from privana.graph.analysis.continuity import (
    is_traced,
)
from privana.graph.analysis.exchangeability import (
    Group,
    Rows,
    permuted,
    rows_of,
)
from privana.graph.node import Array, Node
from privana.graph.patterns import shuffled
from privana.graph.plan import Plan
from privana.graph.rewriting import origins
from privana.inference.source import Source
from privana.measures.bracket import Bracket, standard_error
from privana.measures.scores import Score

MOST_CELLS = 2_000_000
"""Kinds that the target may be, times values of the secret."""
CHECKS = 4000
CAUTION = 0.002
"""The weight that an attacker who may have misread the counts leaves on the prior."""


@dataclass(frozen=True)
class _Target:
    rows: Rows
    own: Group
    rest: Group
    """The largest group. An attacker who is told the records of all the others can only do better."""
    secrets: Array
    """The code of the secret for each of the target's values."""
    prior: Array
    score: Score

    @property
    def others(self) -> Array:
        return np.asarray(self.rest.slots[self.rest.slots != self.rows.slot])

    @property
    def span(self) -> float:
        return self.score.span(len(self.prior))


def _prints(columns: Sequence[Array]) -> Array:
    """A number for each record, equal where all its entries are."""
    return Fingerprints().of_columns([column.reshape(-1, 1) for column in columns])


class _Kinds:
    """Records told apart by some columns. The kinds that the target cannot be are one, the last."""

    def __init__(self, target: _Target, columns: Sequence[Node]):
        own, rest = target.own, target.rest
        self.values = np.r_[own.values, rest.values]
        prints = _prints(target.rows.entries(columns, self.values))
        self.possible = np.unique(prints[: len(own.values)])
        self.count = len(self.possible)
        self.of_values = self.of(prints)
        self.own, theirs = np.split(self.of_values, [len(own.values)])
        self.usual = np.bincount(theirs, rest.chances, self.count + 1)
        self.odds = np.zeros((self.count, len(target.prior)))
        np.add.at(self.odds, (self.own, target.secrets), own.chances)
        self.odds /= np.maximum(self.usual[:-1], 1e-100)[:, None]

    def of(self, prints: Array) -> Array:
        places = self.possible.searchsorted(prints)
        return np.where(self.possible.take(places, mode="clip") == prints, places, self.count)

    def belief(self, counts: Array) -> Array:
        weights = counts[:, :-1] @ self.odds
        return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))


class RecordCounts(Estimator):
    """If the output tells about as much as the counts, this answers. If not, it gives only an upper bound."""

    name = "the counts of each kind of record"
    methods = ("auto",)
    final = True

    def average(self, problem: Problem) -> Bracket:
        source, question, goal = problem.source, problem.question, problem.goal
        problem.require(continuous=False)
        rows = None if source.conditions else rows_of(question.secret_targets, question.outputs)
        if rows is None or (target := _target(source, question, goal, rows)) is None:
            raise Declined("the secret is not of one of many independent records, with nothing assumed")
        margin = 0.0 if rows.symmetric else _unlike_when_shuffled(source, question, rows) * target.span
        if margin > 0.02:
            raise Declined("the output may depend on the order of the records")
        read = dict.fromkeys(x for sink in rows.sinks for x in sink.inputs if x in rows.columns)
        kinds = _Kinds(target, list(read))

        def scores(draws: int) -> Array:
            counts = source.rng.multinomial(len(target.others), kinds.usual / kinds.usual.sum(), draws)
            counts[np.arange(draws), source.rng.choice(kinds.own, draws, p=target.own.chances)] += 1
            return target.score.expected_on_rows(kinds.belief(counts), target.prior)

        seconds = 1e-7 * (kinds.count + len(target.prior)) + 1e-9 * kinds.odds.size
        bracket = averaged(problem, target.score, target.prior, scores, seconds)
        bracket = replace(bracket, high=bracket.high + margin)
        if rows.symmetric and _shows_records(question, target):
            return bracket
        missed = _misread(source, question, target, kinds) * target.span
        if missed <= goal.wanted(bracket) / 2:
            return replace(bracket, low=bracket.low - missed)
        cap = replace(bracket, low=-math.inf, method=self.name)
        if (earned := _by_counting_rows(source, question, target)) is None:
            return cap
        mean = float(earned.mean())
        if bracket.value - mean > max((bracket.value - bracket.least) / 2, goal.wanted(bracket)):
            return cap
        found = cap.cut(Bracket(mean, mean, math.inf, self.name, standard_error(earned)))
        return replace(found, value=min((mean + bracket.value) / 2, bracket.value), method=self.name)


def _target(source: Source, question: Question, goal: Goal, rows: Rows) -> _Target | None:
    own = next((group for group in rows.groups if rows.slot in group.slots), None)
    rest = max(rows.groups, key=lambda group: len(group.slots))
    if own is None or len(rest.slots) < 2:
        return None
    picked = rows.entries([node.inputs[0] for node in rows.picks], own.values)
    given = {n: np.repeat(x, n.size).reshape(-1, *n.shape) for n, x in zip(rows.picks, picked)}
    targets, count = question.secret_targets, len(own.values)
    samples = Samples(dict(zip(targets, Plan(targets, rows.picks).run(count, source.rng, given))), count)
    secrets = samples.codes(question.secret)
    if count * (secrets.max() + 1) > MOST_CELLS:
        return None
    score = goal.score_for(samples.examples(secrets))
    return _Target(rows, own, rest, secrets, np.bincount(secrets, own.chances), score)


def _checks(source: Source, nodes: Sequence[Node]) -> float:
    """As many runs as are needed and quick, or none."""
    runs = min(source.budget.seconds / 5 / source.cost(nodes).seconds, CHECKS)
    return runs if runs >= CHECKS / 8 and is_traced(nodes) else 0


def _unlike_when_shuffled(source: Source, question: Question, rows: Rows) -> float:
    """A limit on how often the output changes when the records are put in another order."""
    moved = build.replace(question.outputs, permuted([rows.node]))
    nodes = [*question.outputs, *moved]
    runs = _checks(source, nodes)
    alike = Surrogate(question, "shuffled", nodes, same_outputs(question.outputs, moved))
    return alike.disagreement(source, runs)[1] if runs and alike.if_plausible(source) else 1.0


def _shows_records(question: Question, target: _Target) -> bool:
    """Whether the outputs hold every column that is read, in one shuffled order, of no other groups."""
    shown, sinks = origins(question.outputs), target.rows.sinks
    together = all(shuffled(node) for node in sinks) and len({node.inputs[1] for node in sinks}) == 1
    alone = len(target.others) + 1 == sum(len(group.slots) for group in target.rows.groups)
    return alone and together and all(node in shown and shown[node].all() for node in sinks)


def _misread(source: Source, question: Question, target: _Target, kinds: _Kinds) -> float:
    """A limit on how often the counts are not among the numbers of the output, each in its usual place."""
    outputs, runs = question.outputs, _checks(source, question.outputs)
    if not runs or not kinds.count <= sum(node.size for node in outputs) <= 2000:
        return 1.0
    kind_of = np.full(kinds.values.max() + 1, kinds.count)
    kind_of[kinds.values] = kinds.of_values
    counted = build.gather(build.lookup(kind_of, target.rows.node), np.r_[target.rows.slot, target.others])
    counts = build.bincount(counted, kinds.count)
    pilot = draw(source, [counts, *outputs], runs / 4)
    known = {column.tobytes(): i for i, column in enumerate(pilot.matrix(outputs).T.copy())}
    places = [known.get(column.tobytes()) for column in pilot.matrix([counts]).T.copy()]
    if None in places:
        return 1.0

    def agrees(samples: Samples) -> Array:
        return np.asarray((samples.matrix(outputs)[:, np.array(places)] == samples[counts]).all(axis=1))

    return Surrogate(question, "counts", [counts, *outputs], agrees).disagreement(source, runs)[1]


def _by_counting_rows(source: Source, question: Question, target: _Target) -> Array | None:
    """The scores of an attacker who counts the released rows. Any attacker's mean is a lower bound."""
    shown, runs = target.rows.reordered(question.outputs), _checks(source, question.outputs)
    if not shown or not runs:
        return None
    kinds, code = _Kinds(target, list(shown.values())), build.gather(target.rows.node, target.rows.slot)
    secret_of = np.zeros(target.own.values.max() + 1, int)
    secret_of[target.own.values] = target.secrets
    scores = []
    for samples in batches(source, [code, *shown], runs):
        entries = [samples[node].astype(column.dtype) for node, column in shown.items()]
        found = kinds.of(_prints(entries)).reshape(samples.count, -1)
        counts = np.array([np.bincount(row, minlength=kinds.count + 1) for row in found])
        belief = kinds.belief(counts) + CAUTION * target.prior
        earned = target.score.earned_on_rows(belief, target.prior)
        scores.append(earned[np.arange(samples.count), secret_of[samples[code]]])
    return np.concatenate(scores)
