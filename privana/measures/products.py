"""An output whose parts are independent once the secret is known, so that its posterior is a product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.measures.scores import Array, Score


def product_scores(
    score: Score, prior: Array, channels: Sequence[Array], draws: int, rng: np.random.Generator
) -> Array:
    """Unbiased draws of the mean score. Each channel is secrets by outputs."""
    secrets = rng.choice(len(prior), draws, p=prior)
    belief = np.tile(np.log(prior), (draws, 1))
    for channel in channels:
        # The rows' cumulative sums, end to end, serve one search for all the secrets.
        cumulative = (channel.cumsum(axis=1).clip(max=1) + np.arange(len(prior))[:, None]).ravel()
        outputs = cumulative.searchsorted(secrets + rng.random(draws), "right") % channel.shape[1]
        with np.errstate(divide="ignore"):
            belief += np.log(channel.T)[outputs]
    belief = np.exp(belief - belief.max(axis=1, keepdims=True))
    return np.asarray(score.expected_on_rows(belief, prior) / belief.sum(axis=1))
