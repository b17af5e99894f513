"""Measures of a discrete secret from draws, and the lower bound that is left when nothing else applies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privana.graph.node import Array, Node
from privana.measures import learning
from privana.measures.bracket import RULE_OF_THREE, Bracket, standard_error
from privana.measures.counting import counted, counted_entropy, lonely_share
from privana.measures.nested import pooled_scores
from privana.measures.scores import Information, Score, dense
from privana.queries.leakage.continuity import atoms, bin_edges, binned, is_blurred, is_continuous, lone_axis
from privana.queries.leakage.noise import Split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import (
    Features,
    Fingerprints,
    Reading,
    batches,
    draw,
    joined,
    out_of_time,
    seconds_each,
    targets_of,
)
from privana.queries.source import ProgramSource, Source

MOST_ROWS = 12_000_000
"""Counted at once."""
FEWEST_ROWS = 1000
ROW_SECONDS = 2.5e-6
"""What counting a row can cost, over all the rounds. It cannot be cut short."""
CHEAP_SECONDS = 1.0
CHEAP_BOX_SECONDS = 6.0
LEARNING_SECONDS = 5.0


def affordable(source: Source, seconds: float, most: float = MOST_ROWS) -> float:
    """The most draws that the time limit allows, at this cost for each."""
    return min(source.settings.time_limit / max(seconds, ROW_SECONDS), most) if seconds else most


def cheap_draws(seconds: float) -> float:
    """The draws, at this cost for each, that may be spent on more precision than is required."""
    return (CHEAP_BOX_SECONDS if seconds > 2e-5 else CHEAP_SECONDS) / max(seconds, 1e-9)


def growth(shortfall: float) -> float:
    """By how much to multiply the work when the half-width is this many times too wide."""
    return float(np.clip(1.15 * shortfall**1.6, 1.4, 8))


def more_draws(bracket: Bracket, goal: Goal, count: int, seconds: float, most: float) -> float:
    """The draws to add to ``count``: 0 if they would be too few to matter."""
    required, wished = (
        count * growth(shortfall)
        if (shortfall := bracket.half_width / goal.wanted(bracket, cheap)) > 1
        else 0
        for cheap in (False, True)
    )
    total = min(max(required, min(wished, cheap_draws(seconds)), FEWEST_ROWS), most)
    return total - count if total > 1.2 * count else 0


class _Runs:
    """All the runs so far, each as fingerprints of its output and of one or more secrets."""

    def __init__(self, question: Question, copies: Sequence[Sequence[Node]], axis: Node | None):
        self.question, self.axis = question, axis
        self.copies = copies or [question.secret]
        self.targets = targets_of(question.targets, *self.copies)
        self._prints = Fingerprints()
        self._kept: list[Reading] = []
        self._examples: list[Reading] = []
        self._rows: list[Array] = []

    def add(self, reading: Reading) -> None:
        exact = [node for node in self.question.outputs if node is not self.axis]
        self._rows.append(
            np.column_stack([self._prints.of(reading, nodes) for nodes in (exact, *self.copies)])
        )
        kept = {self.axis: reading[self.axis]} if self.axis else {}
        self._kept.append(Reading(kept, reading.count, reading.groups))
        secret = {node: reading[node] for node in self.question.secret_targets}
        if self.question.named:
            self._examples.append(Reading(secret, reading.count).examples(dense(self._rows[-1][:, 1])))

    @property
    def count(self) -> int:
        return sum(map(len, self._rows))

    def counted(self, goal: Goal) -> tuple[Bracket, float]:
        """The measure, and the share of outputs that were seen only once."""
        rows, kept = np.concatenate(self._rows), joined(self._kept)
        outputs, secrets = dense(rows[:, 0]), dense(rows[:, 1:].ravel())
        examples = joined(self._examples) if self._examples else kept
        if self._examples:
            examples = examples.examples(dense(self._prints.of(examples, self.question.secret)))
        score, copies = goal.score_for(examples), len(self.copies)
        groups = kept.groups if copies == 1 else np.repeat(np.arange(len(rows)), copies)

        def of(codes: Array) -> Bracket:
            return counted(score, np.repeat(codes, copies), secrets, groups, len(rows))

        if self.axis is None:
            return of(outputs), lonely_share(outputs)
        values = kept[self.axis].ravel()
        count = int(np.clip(math.sqrt(len(values) / (secrets.max() + 1)) / 2, 32, 1024))
        edges, own = bin_edges(values, count), atoms(values)
        fine, coarse = (
            of(dense(outputs * (count + len(own) + 1) + binned(values, cuts, own)))
            for cuts in (edges, edges[1::4])
        )
        blind = None if goal.information else score.blind(np.bincount(secrets) / len(secrets))
        return with_remainder(fine, coarse, blind), 0.0


def with_remainder(fine: Bracket, coarse: Bracket, blind: float | None = None) -> Bracket:
    """Finer bins would add less than the last fourfold refinement did, once that added little.

    ``blind`` is the score of an attacker who sees nothing, unless the score is in bits. Bins that are still
    far too wide gain two bits from the refinement, however many they tell already.
    """
    gain = max(fine.value - coarse.value, 0.0)
    learnt = min(fine.value, 3.0) if blind is None else fine.value - blind
    if gain > 0.3 * learnt + fine.chance + coarse.chance:
        return replace(fine, high=math.inf, method="lower bound from bins")
    return replace(
        fine, value=fine.value + gain / 5, high=fine.high + gain, method=f"{fine.method} in refined bins"
    )


def by_counting(
    source: Source, question: Question, goal: Goal, copies: Sequence[Sequence[Node]] = ()
) -> Bracket:
    """``copies`` are secrets that stand to the output as the real one does, and come from the same run."""
    axis = lone_axis(question.outputs, question.secret) if isinstance(source, ProgramSource) else None
    axis = axis if axis and is_blurred(axis, source.rng) else None
    runs = _Runs(question, copies, axis)
    seconds = seconds_each(source, runs.targets)
    most = affordable(source, seconds, MOST_ROWS / len(runs.copies))
    endless = axis is None and is_continuous(source, question.outputs)
    more: float = np.clip(0.05 / max(seconds, 1e-9), 200, 20_000)
    while True:
        for reading in batches(source, runs.targets, more):
            runs.add(reading)
        bracket, lonely = runs.counted(goal)
        count = runs.count
        more = more_draws(bracket, goal, count, seconds, most)
        # Outputs that still do not repeat will not do so in the time that is left.
        unsettled = lonely > 0.7 or axis is not None and bracket.high == math.inf
        hopeless = (
            endless or count > most / 30 and unsettled or count > min(most / 100, 20_000) and lonely > 0.99
        )
        if not more or hopeless or out_of_time(source):
            break
    if (
        bracket.high - bracket.low <= 3 * max(goal.wanted(bracket), bracket.chance)
        or lonely < 0.02
        and axis is None
    ):
        return bracket
    return bracket.raised(by_learning(source, question, goal))


def by_learning(source: Source, question: Question, goal: Goal) -> Bracket:
    """A lower bound."""
    seconds = seconds_each(source, question.targets)
    budget = min(LEARNING_SECONDS, source.settings.time_limit / 4)
    width = sum(node.size for node in question.targets)
    draws = np.clip(min(budget / max(seconds, 1e-9), 2e6 / width), 200, learning.MOST_DRAWS / 2)
    reading = draw(source, question.targets, draws).rows(slice(learning.MOST_DRAWS))
    features = Features(question.outputs).of(reading)
    if not question.continuous:
        secrets = reading.codes(question.secret)
        score = goal.score_for(reading.examples(secrets))
        return learning.learnt_score(score, features, secrets, reading.groups, source.rng)
    values = Features(question.secret).of(reading)
    bound = learning.learnt_information(features, values, reading.groups, source.rng)
    if bound.low == math.inf:
        return bound
    # Counting bands of the secret needs no order among the outputs, and so serves labels and hashes.
    outputs = reading.codes(question.outputs)
    column = values[:, np.argmax([len(np.unique(column)) for column in values.T])]
    for bands in (4, 16, 64):
        edges = np.quantile(np.nan_to_num(column), np.arange(1, bands) / bands)
        found = counted(Information(), outputs, dense(edges.searchsorted(column)), reading.groups)
        value = min(found.value, found.low + found.chance)
        bound = bound.raised(replace(found, value=value, high=math.inf, method="lower bound by counting"))
    if is_continuous(source, question.outputs, reading):
        return bound
    # The information cannot exceed the entropy of a discrete output.
    return bound.within(0.0, counted_entropy(outputs, reading.groups).interval[1])


def by_pooling(source: ProgramSource, question: Question, goal: Goal, split: Split) -> Bracket:
    """For a discrete secret and a noisy output whose signal has no exact table."""
    targets = targets_of(question.secret_targets, split.signals, split.tags)
    seconds = seconds_each(source, targets)
    pool, tests, pools = 500, 100, 12
    while True:
        found = [_pool(source, question, goal, split, targets, pool, tests) for _ in range(pools)]
        (low, high), score, width = np.mean([means for means, _, _ in found], axis=0), *found[0][1:]
        stderr = max(standard_error(column) for column in np.array([means for means, _, _ in found]).T)
        unseen = RULE_OF_THREE / (pools * tests) * score.span(width)
        bracket = Bracket((low + high) / 2, low, max(low, high), "nested Monte Carlo", stderr, unseen)
        bracket = bracket.within(*score.limits())
        work = pools * pool * (seconds + 1e-8 * tests * math.sqrt(len(split.unmixing)))
        wanted = goal.wanted(bracket, work < CHEAP_SECONDS / 8)
        larger, more = next_sizes(bracket, wanted)
        if (
            bracket.half_width <= wanted
            or out_of_time(source)
            or work * larger * more > source.settings.time_limit / 2
        ):
            break
        pool = int(pool * larger)
        pools, tests = int(pools * more**0.5), int(tests * more**0.5)
        pool = max(pool, tests)
    if bracket.high - bracket.low <= 6 * wanted:
        return bracket
    return replace(bracket, value=bracket.low).raised(by_learning(source, question, goal))


def next_sizes(bracket: Bracket, wanted: float, power: float = 2) -> tuple[float, float]:
    """The factors by which to grow the inner pools, which shrinks the bias, and the outer draws.

    Halving the chance error takes ``2**power`` times the draws.
    """
    bias = (bracket.high - bracket.low) / 2
    larger = float(np.clip(bias / (0.3 * wanted), 1, 8))
    room = max(wanted - bias / larger, 0.6 * wanted)
    more = float(np.clip(1.3 * (bracket.chance / room) ** power, 1, 8 if larger < 8 else 1.5))
    return larger, max(more, 1.5 / larger)


def _pool(
    source: Source,
    question: Question,
    goal: Goal,
    split: Split,
    targets: Sequence[Node],
    size: int,
    tests: int,
) -> tuple[Array, Score, int]:
    reading = draw(source, targets, size)
    secrets = reading.codes(question.secret)
    mixture, rows = split.mixture(reading, secrets, np.ones(reading.count))
    score = goal.score_for(reading.examples(secrets))
    chosen = source.rng.choice(reading.count, tests)
    means = pooled_scores(score, mixture, rows[chosen], secrets[chosen], 1 / reading.count, source.rng).mean(
        axis=0
    )
    if goal.information:
        secret = counted_entropy(secrets)
        means[1] += secret.high - secret.low
    return means, score, int(secrets.max()) + 1
