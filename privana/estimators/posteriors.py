"""Averages of the exact posterior over draws of the output, which have no bias."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from privana.errors import Declined
from privana.estimators.exact import limited, tabulated
from privana.estimators.problem import Estimator, Problem
from privana.estimators.quadrature import signal_table
from privana.estimators.refinement import Look, until_precise
from privana.estimators.rewrites import parts_given_secret
from privana.graph.cost import Cost
from privana.graph.node import Array
from privana.measures.bracket import Bracket, standard_error, unseen_share
from privana.measures.nested import pooled_scores
from privana.measures.products import product_scores
from privana.measures.scores import Score

MOST_SIGNALS = 200_000
MOST_PARTS = 500


def averaged(
    problem: Problem, score: Score, prior: Array, scores: Callable[[int], Array], seconds: float
) -> Bracket:
    """The mean of unbiased scores, each of which costs about ``seconds``."""
    source, found = problem.source, [np.empty(0)]
    largest = max(source.budget.batch(len(prior), seconds), 20)

    def look(size: float) -> Look[Bracket]:
        while (more := size - sum(map(len, found))) > 0 and not (len(found) > 1 and source.exhausted):
            found.append(scores(math.ceil(min(more, largest))))
        values = np.concatenate(found)
        mean, unseen = float(values.mean()), unseen_share(score, prior, len(values))
        bracket = Bracket(mean, mean, mean, "draws of the exact posterior", standard_error(values), unseen)
        return problem.goal.look(limited(bracket, score, prior), len(values), independent=True)

    # Without bias to outgrow, a small value repays less extra work than elsewhere.
    return until_precise(source, look, 1000, Cost(8 * seconds, 0.0, 0))


class NoisyPosterior(Estimator):
    name = "the exact posterior under noise"
    final = True

    def average(self, problem: Problem) -> Bracket:
        found, mixture, rows = signal_table(problem)
        if len(mixture.signals) > MOST_SIGNALS:
            raise Declined(f"the signal has over {MOST_SIGNALS:,} values")
        score, rng = problem.goal.score_for(found.examples), problem.source.rng
        mixture = mixture.drawn_together()

        def scores(draws: int) -> Array:
            chosen = rng.choice(len(rows), draws, p=found.table.probability)
            return pooled_scores(score, mixture, rows[chosen], found.secrets[chosen], 0.0, rng)[:, 0]

        return averaged(problem, score, found.prior, scores, 2e-8 * max(mixture.weights.shape))


class IndependentOutputs(Estimator):
    """Where the outputs are independent given the secret, and each has an exact table."""

    name = "a product of channels"
    final = True

    def average(self, problem: Problem) -> Bracket:
        source, question = problem.source, problem.question
        problem.require(continuous=False)
        if (
            source.conditions
            or problem.noise
            or not 1 < len(parts := parts_given_secret(question)) <= MOST_PARTS
        ):
            raise Declined("the output is not made of discrete parts that are independent given the secret")
        channels: list[Array] = []
        for outputs in parts:
            part = replace(question, outputs=outputs)
            found = tabulated(source, part)
            pairs, weights = found.pairs(part)
            shape = len(found.prior), len(pairs.starts)
            if math.prod(shape) > 1e6 or (channels and shape[0] != len(channels[0])):
                raise Declined("a part has too large a table, or one whose support was cut")
            channels.append(np.zeros(shape))
            channels[-1][pairs.secrets, pairs.outputs] = weights / found.prior[pairs.secrets]
        score, prior = problem.goal.score_for(found.examples), found.prior
        scores = partial(product_scores, score, prior, channels, rng=source.rng)
        return averaged(problem, score, prior, scores, len(parts) * (5e-8 + 3e-9 * len(prior)))
