"""Measures from draws of a discrete secret and a discrete output.

An attacker who learns from all the draws and is scored on them does too well, and one who is scored on
draws held out does too badly. The truth lies between. Where outputs seldom repeat, the first attacker
is always right, so the upper end becomes the trivial bound by itself.
"""

from __future__ import annotations

import math

import numpy as np

from privana.estimate import Z
from privana.measures.bracket import (
    RULE_OF_THREE,
    Bracket,
    chosen_apart,
    folds_of,
    standard_error,
    unseen_share,
)
from privana.measures.scores import Array, Information, Pairs, Score, dense, entropy

FOLDS = 6
CAUTIONS = (0.02, 1.0, 8.0, 100.0, 1e5)
"""The weights of the prior, in draws, among which the held-out attacker chooses."""
SELDOM = 0.2
"""Values seldom repeat if this share of the draws is alone with its value."""


def lonely_share(codes: Array) -> float:
    """The share of draws whose value occurs once: Good and Turing's chance that the next is new."""
    return float(np.count_nonzero(np.bincount(codes) == 1) / len(codes))


def counted_entropy(secrets: Array, groups: Array | None = None) -> Bracket:
    """The entropy of a discrete value, from its codes."""
    counts = np.bincount(secrets)
    draws, seen = len(secrets), np.count_nonzero(counts)
    plain, lonely = entropy(counts / draws), lonely_share(secrets)
    surprise = -np.log2(counts[secrets] / draws)
    stderr = standard_error(surprise, groups)
    if lonely > SELDOM / 4:
        return Bracket(plain, plain, math.inf, "counting", stderr, least=0.0)
    inflation = max(1.0, stderr**2 * draws / surprise.var()) if surprise.var() > 1e-20 else 1.0
    bias = inflation * (seen - 1) / (2 * draws * math.log(2))  # Miller and Madow's
    high = plain + 1.5 * bias + lonely * math.log2(draws)
    unseen = RULE_OF_THREE / draws * math.log2(draws)
    return Bracket(plain + bias, plain, high, "counting", stderr, unseen, least=0.0)


def counted(
    score: Score,
    outputs: Array,
    secrets: Array,
    groups: Array | None = None,
    runs: int | None = None,
    kinds: float = 0,
) -> Bracket:
    """The mean score, from the codes of the draws.

    ``runs`` is their number before any were pooled, and ``kinds`` that of the secret's possible values.
    """
    draws, prior = len(secrets), np.bincount(secrets) / len(secrets)
    runs = runs or draws
    cells, cell = Pairs.of(outputs, secrets)
    counts = np.bincount(cell).astype(float)
    fold = dense(folds_of(draws, groups, FOLDS))
    tests = np.bincount(fold * len(counts) + cell, minlength=(fold.max() + 1) * len(counts))
    tests = tests.reshape(-1, len(counts))
    fitted = score.earned(cells, counts, prior)
    high = float(counts @ fitted / draws)
    earned, smaller = _held_out(score, cells, counts, tests)
    held = earned[fold, cell]
    low = float(held.mean())
    lonely = np.count_nonzero(np.add.reduceat(counts, cells.starts) <= draws / runs)
    seldom = lonely > SELDOM * runs
    jackknife = high - (len(tests) - 1) * (smaller - high)
    # With many pairs seen only once the bias falls too slowly for the jackknife, which then stays high.
    sparse = np.count_nonzero(counts == 1) > SELDOM / 4 * draws
    value = low if seldom else min(max(jackknife, low), (low + high) / 2 if sparse else high)
    # Where outputs seldom repeat the fitted attacker is always right, so its scores show no spread.
    stderr = max(standard_error(fitted[cell], groups), standard_error(held, groups))
    least, most = score.limits()
    if least == -math.inf and lonely_share(secrets) > 0.002:  # secrets never drawn need guesses too
        low = least
    if isinstance(score, Information):
        secret = counted_entropy(secrets, groups)
        most = secret.interval[1]
        value = min(value, secret.low)
        if len(cells.starts) > 1:
            high += secret.high - secret.low
    unseen = unseen_share(score, prior, runs, kinds)
    if not isinstance(score, Information):  # an attacker who was never seen to err may yet
        low -= max(unseen - Z * stderr, 0.0)
    return Bracket(
        value, min(low, high), math.inf if seldom else high, "counting", stderr, unseen, least, most
    )


def _held_out(score: Score, cells: Pairs, counts: Array, tests: Array) -> tuple[Array, float]:
    """The score in each fold and cell after learning from the other folds, and the mean score on those."""

    def earned(fold: int, caution: float) -> Array:
        train = counts - tests[fold]
        prior = np.bincount(cells.secrets, train) + 0.01
        return score.earned(cells, train, prior / prior.sum(), caution)

    folds = range(len(tests))
    tried = folds[:2] if len(counts) > 20_000 else folds  # with so many draws, few folds do to choose by
    totals = np.zeros((len(CAUTIONS), len(tests)))
    totals[:, tried] = [[tests[fold] @ earned(fold, caution) for fold in tried] for caution in CAUTIONS]
    held = np.array([earned(fold, CAUTIONS[best]) for fold, best in enumerate(chosen_apart(totals))])
    fitted = [score.mean(cells, train / max(train.sum(), 1)) for train in counts - tests]
    return held, float(np.mean(fitted))
