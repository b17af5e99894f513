"""The priors under which a channel leaks most. A channel is a matrix of secrets by outputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse, special

from privana.budget import Budget
from privana.measures.bracket import RULE_OF_THREE, Bracket, folds_of, standard_error
from privana.measures.scores import Array

PRECISION = 1e-11
"""In nats."""
LARGEST_NEWTON = 1500


def bayes_capacity(channel: Any, budget: Budget | None = None) -> tuple[Array, float, float]:
    """A prior, its min-entropy leakage, and the same again as the upper limit.

    The uniform prior attains log2 of the sum of the columns' maxima.
    """
    matrix = sparse.csr_array(channel)
    leakage = max(math.log2(matrix.max(axis=0).sum()), 0.0)
    return np.full(matrix.shape[0], 1 / matrix.shape[0]), leakage, leakage


def shannon_capacity(channel: Any, budget: Budget | None = None) -> tuple[Array, float, float]:
    """A prior, its mutual information, and a proven upper limit on that of any prior.

    Blahut-Arimoto iteration, finished by Newton's method where it crawls. The limit is the greatest
    divergence of a row from the output's distribution, so it holds wherever the time limit ends the work.
    """
    budget = budget or Budget()
    matrix = sparse.csr_array(channel)
    matrix = matrix[:, np.flatnonzero(matrix.sum(axis=0) > 1e-200)]
    own = sparse.csr_array((special.xlogy(matrix.data, matrix.data), matrix.indices, matrix.indptr))
    negentropy = own.sum(axis=1)
    count = matrix.shape[0]
    if count * matrix.shape[1] < min(matrix.nnz * 4, budget.fitting(32)):
        matrix = matrix.toarray()

    def divergences(prior: Array) -> Array:
        return np.asarray(negentropy - matrix @ np.log(np.maximum(prior @ matrix, 1e-300)))

    prior = np.full(count, 1 / count)
    for _ in range(60 if count <= LARGEST_NEWTON else 3000):
        gains = divergences(prior)
        if gains.max() - prior @ gains < PRECISION or budget.expired:
            break
        prior = prior * np.exp(gains - gains.max())
        prior /= prior.sum()
    else:
        if count <= LARGEST_NEWTON:
            prior = _interior_point(matrix, divergences, 0.9 * prior + 0.1 / count, budget)
    gains = divergences(prior) / math.log(2)
    return prior, max(float(prior @ gains), 0.0), max(float(gains.max()), 0.0)


def _interior_point(matrix: Any, divergences: Any, prior: Array, budget: Budget) -> Array:
    """Primal-dual Newton steps on: divergence + slack = capacity, prior * slack = 0."""
    count = len(prior)
    gains = divergences(prior)
    slack = gains.max() - gains + 1e-3
    for _ in range(100):
        if gains.max() - prior @ gains < PRECISION or budget.expired:
            break
        barrier = max(0.2 * prior @ slack, PRECISION / 10) / count
        curvature = (matrix * (1 / np.maximum(prior @ matrix, 1e-300))) @ matrix.T
        system = np.asarray(curvature + np.diag(slack / prior + 1e-13))
        wanted = gains - prior @ gains + barrier / prior
        ascent, level = np.linalg.solve(system, np.column_stack([wanted, np.ones(count)])).T
        step = ascent - level * ascent.sum() / level.sum()
        slack_step = (barrier - slack * step) / prior - slack
        length = 1 / max(1.0, (-step / prior).max() / 0.99, (-slack_step / slack).max() / 0.99)
        prior, slack = prior + length * step, slack + length * slack_step
        prior /= prior.sum()
        gains = divergences(prior)
    return prior


def counted_capacity(
    outputs: Array, secrets: Array, groups: Array | None, shannon: bool, budget: Budget | None = None
) -> tuple[Array, Bracket]:
    """The worst prior for a channel known through draws, and the capacity.

    Capacity is convex in the channel, so that of the counted channel is too high. Too low is the score,
    on one half of the draws, of the prior and the attacker that the other half gives.
    """
    shape = int(secrets.max()) + 1, int(outputs.max()) + 1
    counts = np.bincount(secrets)
    solve = shannon_capacity if shannon else bayes_capacity

    def channel_of(chosen: Array) -> Any:
        weights = 1 / np.bincount(secrets[chosen], minlength=shape[0])[secrets[chosen]]
        return sparse.csr_array((weights, (secrets[chosen], outputs[chosen])), shape)

    if len(secrets) < 2 or not (learn := folds_of(len(secrets), groups, 2) == 0).any() or learn.all():
        return counts / len(secrets), Bracket(0.0, 0.0, math.inf, "counting")
    prior, _, high = solve(channel_of(np.ones(len(secrets), bool)), budget and budget.part(0.5))
    learnt, test = channel_of(learn), ~learn
    tested = np.bincount(secrets[test], minlength=shape[0])
    chosen = np.where(tested > 0, solve(learnt, budget)[0], 0.0)
    if not chosen.any():
        return prior, Bracket(0.0, 0.0, math.inf, "counting")
    chosen /= chosen.sum()
    if shannon:
        overall = (chosen @ learnt)[outputs[test]] + 1e-300
        earned = np.log2(0.001 + 0.999 * learnt[secrets[test], outputs[test]] / overall)
        earned[overall < 1e-200] = 0.0
    else:
        earned = (learnt.tocsc().argmax(axis=0)[outputs[test]] == secrets[test]) * float(
            np.count_nonzero(tested)
        )
    weights = (chosen / np.maximum(tested, 1))[secrets[test]] * test.sum()
    low = float(np.mean(weights * earned))
    means = np.bincount(secrets[test], earned, shape[0]) / np.maximum(tested, 1)
    stderr = standard_error(
        weights * (earned - means[secrets[test]]), None if groups is None else groups[test]
    )
    if not shannon:
        low, stderr = math.log2(max(low, 1.0)), stderr / max(low, 1.0) / math.log(2)
    unseen = RULE_OF_THREE / counts.min() * math.log2(2 * shape[0])
    low = min(low, high)
    return prior, Bracket(
        (low + 2 * high) / 3 if high - low < 0.1 else low, low, high, "counting", stderr, unseen
    )
