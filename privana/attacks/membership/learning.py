"""Scores that are fitted to simulated releases, and are high where the record is a member."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from privana.attacks.membership.simulation import USERS
from privana.attacks.outputs import Outputs
from privana.attacks.scores import Score, scores_for
from privana.budget import Budget
from privana.graph.node import Array

_SINGLE, _LINEAR, _BOOSTED = 8, 300, 24
"""The most columns that each kind of score uses."""
_RIDGES = (1.0, 0.03, 1e-6)
_MOST_BOOSTED_DRAWS = 15_000


def as_outputs(matrix: Array) -> Outputs:
    return Outputs({None: None}, np.zeros(len(matrix), int), matrix)


def _column(outputs: Outputs, i: int) -> Array:
    return outputs.numbers[:, i]


def _scaler(both: Array) -> Callable[[Array], Array]:
    """To about unit spread. What is absent lies below all else, and no outlier sways a fit."""
    finite = np.isfinite(both)
    ordered, counts = np.sort(np.where(finite, both, np.inf), axis=0), finite.sum(axis=0)
    low, high = (
        np.nan_to_num(np.take_along_axis(ordered, (share * (counts - 1)).astype(int)[None], 0)[0], posinf=0.0)
        for share in (0.001, 0.9995)
    )
    span = np.where(high > low, high - low, np.maximum(np.abs(low), 1.0))

    def scaled(matrix: Array) -> Array:
        return np.asarray(np.nan_to_num(np.clip((matrix - low) / span, -0.25, 1.25), nan=-0.25))

    spread = scaled(both).std(axis=0)
    return lambda matrix: scaled(matrix) / np.where(spread > 1e-12, spread, np.inf)


def attackers(inside: Array, outside: Array, names: Sequence[str], budget: Budget) -> Iterator[Score]:
    """The plainest first. Row by row the draws are paired, so their difference is the record's doing."""
    if not names:
        yield Score(lambda outputs: np.zeros(len(outputs)), "a guess")
        return
    if names[0] == USERS:
        yield Score(partial(_column, i=0), USERS)
        if len(names) == 1:
            return
    scale = _scaler(np.vstack([inside, outside]))
    first, second = scale(inside), scale(outside)
    shift, error = (first - second).mean(axis=0), (first - second).var(axis=0) / len(first)
    # Most columns do not move, so a shift counts only as far as it stands out from its own error.
    shift *= np.maximum(1 - 2 * error / np.maximum(shift**2, 1e-300), 0.0)
    telling = np.argsort(-np.abs(shift) - np.abs(first.std(axis=0) - second.std(axis=0)) / 2, kind="stable")
    for i in telling[:_SINGLE]:
        yield Score(partial(_column, i=i), names[i])

    columns = telling[:_LINEAR]
    both = np.vstack([x[:, columns] - x[:, columns].mean(axis=0) for x in (first, second)])
    covariance, weights = both.T @ both / len(both), np.zeros((len(names), len(_RIDGES)))
    for own, ridge in zip(weights.T, _RIDGES):
        own[columns] = np.linalg.solve(covariance + ridge * np.eye(len(columns)), shift[columns])
        if len(names) > 1:
            yield Score(lambda x, own=own: scale(x.numbers) @ own, "a linear discriminant", fitted=True)  # type: ignore[misc]
    if budget.expired:
        return

    def narrow(outputs: Outputs) -> Outputs:
        return as_outputs(outputs.numbers[:, np.sort(telling[:_BOOSTED])])

    for score in scores_for(*(narrow(as_outputs(x)) for x in (inside, outside))):
        if score.fitted and score.words != "the form of the output":
            words = "a table of the outputs" if score.listed else "a stepwise discriminant"
            yield replace(score, of=lambda x, of=score.of: of(narrow(x)), words=words)  # type: ignore[misc]
    if len(first) >= 150 and not budget.expired:
        from sklearn.ensemble import HistGradientBoostingClassifier
        from threadpoolctl import ThreadpoolController

        def inputs(matrix: Array) -> Array:
            scaled = scale(matrix)
            return np.asarray(np.c_[scaled[:, telling[:_BOOSTED]], scaled @ weights[:, :2]])

        data = np.vstack([inputs(x[:_MOST_BOOSTED_DRAWS]) for x in (inside, outside)])
        trees = HistGradientBoostingClassifier(
            max_iter=40,
            learning_rate=0.12,
            max_leaf_nodes=int(np.clip(len(data) // 200, 4, 16)),
            min_samples_leaf=max(len(data) // 500, 15),
            l2_regularization=3.0,
            early_stopping=False,
            random_state=0,
        )

        threads = ThreadpoolController()  # several are slower on so little, and far slower if cores are busy

        def boosted(outputs: Outputs) -> Array:
            with threads.limit(limits=1, user_api="openmp"):
                return np.asarray(trees.decision_function(inputs(outputs.numbers)))

        with threads.limit(limits=1, user_api="openmp"):
            trees.fit(data, np.repeat([1, 0], len(data) // 2))
        yield Score(boosted, "boosted trees", fitted=True)
