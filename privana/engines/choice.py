"""The order of the engines: an exact one when it is cheap, and otherwise a sampler."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from privana.engines.request import Declined, Request
from privana.errors import InferenceError, SpecificationError
from privana.graph import build
from privana.graph.node import ancestors
from privana.joint import Draws

T = TypeVar("T")

METHODS = {name: name for name in ("auto", "exact", "mcmc", "forward")} | {
    "pymc3": "auto",
    "scipy": "forward",
}
TIME_LIMIT = 60.0
_MOST_CONDITIONS = 32
_TYPICAL_DRAWS = 4000


@dataclass(frozen=True)
class Choice(Generic[T]):
    answer: T | None
    """What an exact engine gave, or ``None`` if it falls to a sampler."""
    engine: str | None
    reasons: dict[str, str]
    """Why each engine that was asked declined."""


def checked_method(method: Any) -> str:
    """The method's name, with Privugger's spellings translated."""
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]
    nearest = difflib.get_close_matches(str(method).lower(), METHODS, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise SpecificationError(f"method must be 'auto', 'exact', 'mcmc' or 'forward'; got {method!r}.{hint}")


def seconds_per_draw(request: Request) -> tuple[float, float]:
    """The rough cost of one forward draw: of the traced steps, and of the black boxes."""
    nodes = [node for node in ancestors(request.targets + request.conditions) if node.op != "const"]
    boxes = sum(node.param.seconds for node in nodes if node.op == "blackbox")
    return 3e-9 * sum(node.size for node in nodes), boxes


def choose(
    request: Request,
    method: str,
    *,
    gaussian: Callable[[Any], T],
    discrete: Callable[[Any, float], T],
    time_limit: float = TIME_LIMIT,
) -> Choice[T]:
    """Put one task to each exact engine in turn.

    ``gaussian`` is called with that engine's module, and ``discrete`` with its module and a budget in
    seconds: what sampling would cost, or a little more. With ``method="exact"`` the budget is the
    whole time limit, and an ``InferenceError`` gives the reasons if both decline.
    """
    if method not in ("auto", "exact"):
        return Choice(None, None, {})

    def by_gaussian() -> T:
        from privana.engines import gaussian as engine

        return gaussian(engine)

    def by_junction_tree() -> T:
        from privana.engines import elimination as engine

        # Meeting a condition takes a sampler many evaluations for each draw that it keeps.
        sampling = _TYPICAL_DRAWS * sum(seconds_per_draw(request)) * (10 if request.conditions else 1)
        cheap = min(max(sampling, 4.0 if request.conditions else 1.0), time_limit / 2)
        return discrete(engine, time_limit if method == "exact" else cheap)

    reasons: dict[str, str] = {}
    for name, attempt in (("gaussian", by_gaussian), ("junction tree", by_junction_tree)):
        try:
            return Choice(attempt(), name, reasons)
        except Declined as declined:
            reasons[name] = str(declined).rstrip(".")
    if method == "exact":
        listed = "".join(f"\n  {name}: {reason}." for name, reason in reasons.items())
        raise InferenceError(f"No exact engine applies.{listed}\nUse method='auto' to sample instead.")
    return Choice(None, None, reasons)


def exact_draws(
    request: Request, count: int, rng: np.random.Generator, method: str, time_limit: float = TIME_LIMIT
) -> Draws | None:
    """Independent draws from an exact posterior. Without conditions, forward draws are that already."""
    if not request.conditions:
        return None
    chosen: Choice[Draws] = choose(
        request,
        method,
        gaussian=lambda engine: engine.sample(request, count, rng),
        discrete=lambda engine, budget: engine.sample(request, count, rng, budget),
        time_limit=time_limit,
    )
    return chosen.answer


def without_unrelated(request: Request, time_limit: float) -> Request:
    """Leave out the conditions that share no randomness with the targets, if they are shown able to hold.

    A count and a mean of Normals each have an exact engine, though none takes both.
    """
    if len(request.conditions) > _MOST_CONDITIONS or not request.conditions:
        return request
    related = {node for node in ancestors(request.targets) if node.stochastic}
    others = {test: {node for node in ancestors([test]) if node.stochastic} for test in request.conditions}
    while linked := [test for test, sources in others.items() if not sources.isdisjoint(related)]:
        related.update(*map(others.pop, linked))
    if not others or not related:
        return request
    if (
        exact_draws(Request((build.TRUE,), tuple(others)), 1, np.random.default_rng(0), "auto", time_limit)
        is None
    ):
        return request
    return Request(request.targets, tuple(test for test in request.conditions if test not in others))
