"""Nested Monte Carlo: the density of an output is estimated from a pool of other runs.

Leaving the run that gave the output in the pool errs in the attacker's favour, and leaving it out errs
against them. Both errors vanish as the pool grows, and meanwhile they bracket the truth.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from privana.measures.bracket import RULE_OF_THREE, Bracket, chosen_apart, standard_error
from privana.measures.mixtures import BLOCK, Mixture, Noise
from privana.measures.scores import Array, Score, dense

CAUTION = 1e-3
"""The share of belief that stays with the prior when the true run is left out."""


def pooled_scores(
    score: Score, mixture: Mixture, rows: Array, secrets: Array, own: float, rng: np.random.Generator
) -> Array:
    """A pessimistic and an optimistic score, for a fresh output of each of some runs in a pool.

    ``own`` is the weight of one run in the pool: 0 if the pool is the exact distribution.
    """
    prior = mixture.prior
    outputs = mixture.signals[rows] + mixture.noise.sample(len(rows), rng)
    step = max(1, BLOCK // max(mixture.weights.shape))
    found = []
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        kernel = mixture.log_kernel(outputs[part], mixture.tags[rows[part]])
        kernel = np.exp(kernel - kernel.max(axis=1, keepdims=True))
        belief = kernel @ mixture.weights
        true = np.arange(len(belief)), secrets[part]
        # Averaging over the secret, whose posterior is known, leaves less variance than its one true value.
        high = score.expected_on_rows(belief, prior) / belief.sum(axis=1)
        low = high
        if own:
            earned = score.earned_on_rows(belief, prior)
            total = belief.sum(axis=1, keepdims=True)
            belief[true] = np.maximum(belief[true] - own * kernel[true[0], rows[part]], 0.0)
            belief /= np.maximum(belief.sum(axis=1, keepdims=True), 1e-9 * total)
            low = high + score.earned_on_rows(belief, prior, CAUTION)[true] - earned[true]
        found.append(np.column_stack([low, high]))
    return np.concatenate(found)


@dataclass(frozen=True)
class Densities:
    """Estimates of the density at some outputs. Each array is secrets by outputs; a row may be scaled."""

    own: Array
    """Given the run that gave the output."""
    same: Array
    """The sum over the other runs with the same secret."""
    runs: int
    """The runs with each secret."""
    others: Array
    """The mean over runs with other secrets."""
    everyone: Array
    """The mean over those and the output's own."""

    def information(self) -> Array:
        """For each secret: lower bounds at three cautions, an upper bound, and the share of new outputs."""
        ratio = self.same / self.everyone
        lows = [np.log2((ratio + caution) / (self.runs - 1 + caution)) for caution in (0.2, 3, self.runs / 4)]
        floor = self.everyone / self.runs**2
        high = np.log2((self.own + self.same) / self.runs / np.maximum(self.others, floor))
        return np.column_stack([part.mean(axis=1) for part in (*lows, high, self.others < floor)])


def counted_densities(outputs: Array) -> Densities:
    """From the codes of a discrete output, as secrets by runs."""
    secrets, runs = outputs.shape
    cell = dense(outputs + np.arange(secrets)[:, None] * (outputs.max() + 1))
    same, total = (np.bincount(codes.ravel())[codes] for codes in (cell, outputs))
    others = (total - same) / (outputs.size - runs)
    return Densities(np.ones(1), same - 1, runs, others, total / outputs.size)


def noisy_densities(
    signals: Array, tags: Array, pool: tuple[Array, Array], noise: Noise, tests: int, rng: np.random.Generator
) -> Densities:
    """From signals (secrets by runs by coordinates) and their tags, and a pool of independent ones."""
    secrets, runs, _ = signals.shape
    added = noise.sample(secrets * tests, rng)
    exact = noise.log_density(added, np.zeros((1, added.shape[1]))).reshape(secrets, tests)
    added = added.reshape(secrets, tests, -1)
    own, same, others = np.empty((3, secrets, tests))
    tagged = (pool[1] != tags[0, 0]).any() or (tags != tags[0, 0]).any()
    for i in range(secrets):
        near = np.concatenate([signals[i], pool[0]]) - signals[i, 0]  # or tiny noise would be rounded away
        kernel = noise.log_density(near[:tests] + added[i], near)
        np.fill_diagonal(kernel, exact[i])
        if tagged:
            kernel[tags[i, :tests, None] != np.r_[tags[i], pool[1]]] = -np.inf
        kernel -= kernel.max(axis=1, keepdims=True)
        np.exp(kernel, out=kernel)
        own[i] = kernel.diagonal()
        np.fill_diagonal(kernel, 0.0)
        same[i], others[i] = kernel[:, :runs].sum(axis=1), kernel[:, runs:].sum(axis=1)
    size = len(pool[1])
    return Densities(own, same, runs, others / size, (own + others) / (size + 1))


def nested_information(rows: Array) -> Bracket:
    """The mutual information, from ``Densities.information`` as independent replicates by secrets."""
    replicates = rows.mean(axis=1)
    high, new = replicates[:, -2:].mean(axis=0)
    lows = replicates[np.arange(len(replicates)), chosen_apart(replicates[:, :-2].T)]
    low, stderr = float(lows.mean()), standard_error(lows)
    if new > 0.01:  # outputs that no other secret gave may tell any amount
        return Bracket(low, low, math.inf, "nested Monte Carlo", stderr, least=0.0)
    stderr, unseen = max(stderr, standard_error(replicates[:, -2])), 2 * RULE_OF_THREE / rows[..., 0].size
    return Bracket((low + high) / 2, low, max(low, high), "nested Monte Carlo", stderr, unseen, least=0.0)
