"""OpenDP's measurements and transformations, read from the arguments that each was made with.

Their privacy maps are never consulted.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from privana.lifting.mechanisms import laws
from privana.lifting.packages import package_of

_BUILDERS = frozenset(
    """measurements transformations combinators domains metrics measures accuracy mod new_function""".split()
)
_SAME_OUTPUT = frozenset(
    """make_approximate make_fix_delta make_fixed_approxDP_to_approxDP make_population_amplification
    make_pureDP_to_zCDP make_zCDP_to_approxDP""".split()
)
_LINKS = ("make_chain_tt", "make_chain_mt", "make_chain_pm")
_IGNORE_ORDER = ("make_sum", "make_mean", "make_count", "make_count_by_categories")
_NOISE: dict[tuple[bool, type], Callable[..., Any]] = {  # by whether the privacy is pure, and the numbers
    (True, int): laws.discrete_laplace,
    (True, float): laws.laplace,
    (False, int): laws.discrete_gaussian,
    (False, float): laws.gaussian,
}
_FINE_GRID = -60
"""Floats get discrete noise on a grid of ``2**k``. Up to this k, that is continuous noise."""


def _recipe(made: Any) -> tuple[str, dict[str, Any]]:
    record = getattr(made, "__opendp_dict__", None) or {}
    return record.get("__function__", ""), record.get("__kwargs__", {})


def _called(function: Any, kind: str) -> Any:
    """The measurement or transformation that a call invokes."""
    if isinstance(function, types.MethodType) and function.__name__ in ("invoke", "__call__"):
        function = function.__self__
    return function if type(function).__name__ == kind and package_of(function) == "opendp" else None


def only_builds(function: Any, args: Any) -> bool:
    if function is operator.rshift:
        return any(package_of(side) == "opendp" for side in args)
    if isinstance(function, types.MethodType):
        return package_of(function) == "opendp" and function.__name__ in ("map", "check")
    path = f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}".split(".")
    return isinstance(function, types.FunctionType) and path[0] == "opendp" and not _BUILDERS.isdisjoint(path)


def _numbers(carrier: Any) -> tuple[type | None, tuple[int, int] | None]:
    """The Python type of a number, or of a vector's elements, and the limits at which it saturates."""
    name = str(carrier).removeprefix("Vec<").removesuffix(">").replace("size", "64")
    if name[:1] not in ("i", "u") or not name[1:].isdigit() or int(name[1:]) > 64:
        return float if name == "f64" else None, None
    limits = np.iinfo(f"{'u' * (name[0] == 'u')}int{name[1:]}")
    return int, (limits.min, min(limits.max, 2**63 - 1))


def _steps(made: Any) -> list[Any]:
    name, given = _recipe(made)
    if name in _LINKS:  # its arguments are the later step, then the earlier
        return [step for part in reversed(given.values()) for step in _steps(part)]
    return [given["function"]] if name == "new_function" else [made]


def _chain(steps: list[Any]) -> partial[Any]:
    """``resize`` shuffles too, which is left out where the next step cannot tell."""
    for i, (step, following) in enumerate(zip(steps, steps[1:])):
        name, given = _recipe(step)
        if name == "make_resize" and _recipe(following)[0] in _IGNORE_ORDER:
            steps[i] = partial(laws.resized, step, given["size"], given["constant"])
    return partial(laws.in_turn, steps)


def law_of(function: Any) -> partial[Any] | None:
    """Of a measurement. The steps of a chain stay real, and each is looked up when it is called."""
    name, given = _recipe(measurement := _called(function, "Measurement"))
    if name in _LINKS:
        return _chain(_steps(measurement))
    if name in _SAME_OUTPUT:
        return _chain([given["measurement"]])
    if name in ("make_composition", "make_basic_composition"):
        return partial(laws.side_by_side, list(given["measurements"]))
    if name == "make_randomized_response_bool":
        return partial(laws.randomised_bit, given["prob"])
    if name == "make_randomized_response":
        return partial(laws.randomised_response, list(dict.fromkeys(given["categories"])), given["prob"])
    pure = name in ("make_laplace", "make_geometric") or str(given.get("output_measure")) == "MaxDivergence"
    if name in ("make_noisy_max", "make_report_noisy_max_gumbel") and given["scale"] > 0:
        negate = given.get("negate") or given.get("optimize") == "min"
        return partial(laws.noisy_max, not pure, given["scale"], negate)
    if name not in ("make_laplace", "make_geometric", "make_gaussian", "make_noise"):
        return None
    kind, limits = _numbers(carrier := measurement.input_carrier_type)
    if kind is None or (given.get("k") is not None and given["k"] > _FINE_GRID):
        return None
    if pure and kind is int and 0 < given["scale"] < laws.NARROW_LAPLACE:
        return None
    vector, bounds = str(carrier).startswith("Vec"), given.get("bounds")
    law = partial(laws.plus_noise, _NOISE[pure, kind], given["scale"], kind, bounds or limits, vector)
    return partial(laws.in_turn, [partial(laws.clamp, *bounds), law]) if bounds else law


def meaning_of(function: Any) -> partial[Any] | None:
    """Of a transformation that draws nothing. Verification runs the real one beside it."""
    name, given = _recipe(made := _called(function, "Transformation"))
    if not name:
        return None
    if name in _LINKS:
        return _chain(_steps(made))
    if name == "make_clamp":
        return partial(laws.clamp, *given["bounds"])
    if name == "make_is_equal":
        return partial(laws.is_equal, given["value"])
    if name not in _IGNORE_ORDER:
        return None
    domain = made.output_domain
    kind, limits = _numbers(domain.carrier_type)
    if kind is None or (limits and limits[1] < 2**31 - 1):
        return None
    if name == "make_sum":
        return partial(laws.total, kind, limits)
    if name == "make_mean":
        return partial(laws.mean, made.input_domain.size)
    if name == "make_count":
        return partial(laws.count, kind)
    return partial(laws.count_by_categories, kind, list(given["categories"]), given["null_category"])
