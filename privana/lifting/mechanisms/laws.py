"""The laws of the libraries' mechanisms, and the meaning of their transformations.

These functions are traced as the user's own are, and are also run as they stand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from privana.lifting.mechanisms.ranges import discrete_gaussian_table, saturated, unsaturated

Step = Callable[[Any], Any]
WIDE_GAUSSIAN = 100.0
"""From this scale, a discrete Gaussian is a rounded Normal to about eleven digits."""
NARROW_LAPLACE = 0.04
"""Below this scale, the chance of no discrete noise is too near 1 for a float to hold the rest."""


def laplace(scale: float, size: Any) -> Any:
    return np.random.laplace(0.0, scale, size)


def gaussian(scale: float, size: Any) -> Any:
    return np.random.normal(0.0, scale, size)


def discrete_laplace(scale: float, size: Any) -> Any:
    p = -np.expm1(-1 / scale)
    return np.random.geometric(p, size) - np.random.geometric(p, size)


def discrete_gaussian(scale: float, size: Any) -> Any:
    if scale >= WIDE_GAUSSIAN:
        return np.rint(np.random.normal(0.0, np.sqrt(scale**2 - 1 / 12), size)).astype(int)
    chances = discrete_gaussian_table(scale)
    return np.random.choice(len(chances), size, p=chances) - len(chances) // 2


def plus_noise(
    noise: Callable[[float, Any], Any], scale: float, kind: type, limits: Any, vector: bool, value: Any
) -> Any:
    """``limits`` are the least and the greatest result, or ``None``."""
    value = np.asarray(value).astype(kind) if vector else kind(value)
    noisy = value + noise(scale, len(value) if vector else None) if scale else value
    noisy = saturated(noisy, value, scale, limits)
    return noisy.tolist() if vector else kind(noisy)


def randomised_bit(truthful: float, value: Any) -> bool:
    return bool(value) == bool(np.random.binomial(1, truthful))


def randomised_response(categories: Sequence[Any], truthful: float, value: Any) -> Any:
    """A value that is none of the categories gives each of them alike."""
    count = len(categories)
    place = {category: i + 1 for i, category in enumerate(categories)}.get(value, 0)
    chances = np.where(np.eye(count), truthful, (1 - truthful) / (count - 1))
    return categories[np.random.choice(count, p=np.vstack([np.full(count, 1 / count), chances])[place])]


def noisy_max(gumbel: bool, scale: float, negate: bool, scores: Any) -> int:
    """Gumbel noise gives the exponential mechanism, and exponential noise gives permute-and-flip."""
    signed = -np.asarray(scores).astype(float) if negate else np.asarray(scores)
    count = len(signed)
    noise = np.random.gumbel(0.0, scale, count) if gumbel else np.random.exponential(scale, count)
    return int(np.argmax(signed + noise))


def randomise(law: Step, value: Any) -> Any:
    return law(value)


def select(gumbel: bool, scale: float, scores: Any, candidates: Any) -> Any:
    best = noisy_max(gumbel, scale, False, scores)
    return candidates[best] if candidates else best


def in_turn(steps: Sequence[Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def side_by_side(parts: Sequence[Step], value: Any) -> list[Any]:
    return [part(value) for part in parts]


def clamp(low: Any, high: Any, values: Any) -> Any:
    return np.clip(np.asarray(values), low, high).tolist()


def truncate(low: Any, high: Any, value: Any) -> Any:
    """Unlike ``clamp``, it gives a limit with the limit's own type."""
    return min(max(value, low), high)


def resized(real: Step, size: int, constant: Any, values: Any) -> Any:
    """Padded to a size. Only the real step knows how it samples too many."""
    if len(values) > size:
        return real(values)
    return list(values) + [constant for _ in range(size - len(values))]


def total(kind: type, limits: Any, values: Any) -> Any:
    return kind(np.sum(unsaturated(np.asarray(values), limits)))


def mean(size: int, values: Any) -> float:
    return float(np.sum(np.asarray(values)) / size)


def count(kind: type, values: Any) -> Any:
    return kind(len(values))


def count_by_categories(kind: type, categories: Sequence[Any], rest: bool, values: Any) -> list[Any]:
    column = np.asarray(values)
    counts = [np.sum(np.isin(column, [category])) for category in categories]
    if rest:
        counts.append(np.sum(~np.isin(column, categories)))
    return [kind(each) for each in counts]


def is_equal(other: Any, values: Any) -> Any:
    return np.isin(np.asarray(values), [other]).tolist()
