"""diffprivlib's mechanisms, read from the attributes that their ``randomise`` reads."""

from __future__ import annotations

import math
import types
from functools import partial
from typing import Any

from privana.lifting.mechanisms import laws
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.containers import certain

_SELECTORS = ("Exponential", "PermuteAndFlip")


def with_random_utility(function: Any, kwargs: dict[str, Any]) -> Any:
    """The mechanism that a call makes, if it selects by scores that are traced. Only its law can use it."""
    others = {name: value for name, value in kwargs.items() if name != "utility"}
    if not (only_builds(function) and function.__name__ in _SELECTORS) or is_traced(others):
        return None
    utility = certain(kwargs["utility"])
    made = function(**others, utility=[0] * len(utility))
    made.utility = list(utility)
    return made


def only_builds(function: Any) -> bool:
    return isinstance(function, type) and function.__module__.startswith("diffprivlib.mechanisms")


def law_of(function: Any) -> partial[Any] | None:
    if not isinstance(function, types.MethodType) or function.__name__ != "randomise":
        return None
    made: Any = function.__self__
    name = type(made).__name__ if only_builds(type(made)) else ""
    if name in _SELECTORS and made.measure is None and 0 < made.sensitivity / made.epsilon < math.inf:
        scale = made.sensitivity * (2 - made.monotonic) / made.epsilon
        return partial(laws.select, name == "Exponential", scale, made.utility, made.candidates)
    law = _law(name.removesuffix("Truncated"), made, name.endswith("Truncated"))
    return law and partial(laws.randomise, law)


def _law(name: str, made: Any, truncated: bool) -> partial[Any] | None:
    limits = (made.lower, made.upper) if truncated else None
    if name == "Binary":
        truthful = (math.exp(made.epsilon) + made.delta) / (math.exp(made.epsilon) + 1)
        return partial(laws.randomised_response, [made.value0, made.value1], truthful)
    if name == "Laplace":
        scale = made.sensitivity / (made.epsilon - math.log1p(-made.delta))
        law = partial(laws.plus_noise, laws.laplace, scale, float, None, False)
        return partial(laws.in_turn, [law, partial(laws.truncate, *limits)]) if limits else law
    if name == "Geometric" and not 0 < -1 / made._scale < laws.NARROW_LAPLACE:
        return partial(laws.plus_noise, laws.discrete_laplace, -1 / made._scale, int, limits, False)
    if name in ("Gaussian", "GaussianAnalytic"):
        return partial(laws.plus_noise, laws.gaussian, made._scale, float, None, False)
    if name == "GaussianDiscrete":
        return partial(laws.plus_noise, laws.discrete_gaussian, made._scale, int, None, False)
    return None
