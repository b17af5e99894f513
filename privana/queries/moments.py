"""The chance of an event, and the mean of a quantity."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Unpack

import numpy as np

from privana.errors import SpecificationError
from privana.estimate import UNBOUNDED, Estimate, Tally
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array, Node
from privana.inference.settings import Options
from privana.joint import Draws, Table
from privana.queries.normal_events import normal_probability
from privana.queries.source import Source, TraceSource, ask
from privana.spec.expressions import Expression, describe

PROBABILITY_TOLERANCE = 0.02
MEAN_TOLERANCE = 0.05
"""In standard deviations of the quantity."""
_CUT_MASS = 1e-12


def probability(source: Any, event: Expression, **options: Unpack[Options]) -> Estimate:
    """The chance that the attacker gives an event, such as ``"ill[0] == 1"``.

    ``source`` is a program or a trace. With a program the answer is exact where that is cheap. Otherwise it
    is sampled until its half-width is ``tolerance``: by default 0.02, or a fifth of a small probability.
    """
    return ask(source, lambda opened: probability_of(opened, opened.scope.event(event)), options)


def expectation(source: Any, quantity: Expression, **options: Unpack[Options]) -> Estimate:
    """The mean of a number, such as ``"ages[0]"``, in the attacker's belief.

    The default ``tolerance`` is 5% of the number's standard deviation.
    """
    return ask(
        source, lambda opened: mean_of(opened, opened.scope.number(quantity), describe(quantity)), options
    )


def probability_of(source: Source, event: Node) -> Estimate:
    if event.op == "const" and isinstance(source, TraceSource) and source.complete:
        return Estimate.exactly(event.param, "constant")

    def from_table(table: Table) -> Estimate:
        return table_probability(table, table.values[0].astype(bool))

    exact = source.solve(
        [event],
        gaussian=lambda engine, request: Estimate.exactly(normal_probability(engine, request), "gaussian"),
        discrete=lambda engine, request, budget: from_table(engine.joint(request, budget)),
    )
    if exact is not None:
        return exact
    tally = Tally()

    def absorb(batch: Draws) -> tuple[float, float]:
        estimate = tally.add(batch.values[0], batch.groups, batch.method).proportion()
        return probability_shortfall(estimate, source.settings.tolerance)

    source.refine([event], absorb)
    return tally.proportion()


def table_probability(table: Table, rows: Array) -> Estimate:
    """The mass of some rows. The mass that was cut from the table may be all that a tiny one has."""
    value = min(float(table.probability[rows].sum()), 1.0)
    if table.truncated and value < 1e6 * _CUT_MASS:
        return Estimate(
            value, _CUT_MASS / 2, (value * (1 - _CUT_MASS), value + _CUT_MASS), False, table.method
        )
    return Estimate.exactly(value, table.method)


def probability_shortfall(estimate: Estimate, tolerance: float | None) -> tuple[float, float]:
    """The ratios that ``Source.refine`` asks for."""
    wished = tolerance or min(PROBABILITY_TOLERANCE, max(estimate.value / 5, 1e-5))
    return estimate.half_width / (tolerance or PROBABILITY_TOLERANCE), estimate.half_width / wished


def mean_shortfall(tally: Tally, estimate: Estimate, tolerance: float | None) -> tuple[float, float]:
    """The same for a mean. A number that has never varied may yet, so it is worth all the cheap draws."""
    if tally.constant:
        return 0.0 if tally.groups >= 100 else 2.0, math.inf if estimate.half_width else 0.0
    ratio = estimate.half_width / (tolerance or MEAN_TOLERANCE * tally.deviation)
    if ratio == math.inf and tally.groups > 1e6:  # the tail is truly heavy, and more draws will not bound it
        ratio = 0.0
    return ratio, ratio


def mean_of(source: Source, quantity: Node, text: str) -> Estimate:
    if quantity.dtype == bool:
        return probability_of(source, quantity)
    if quantity.op == "const" and isinstance(source, TraceSource) and source.complete:
        return Estimate.exactly(quantity.param, "constant")
    exact = source.solve(
        [quantity],
        gaussian=lambda engine, request: Estimate.exactly(engine.joint(request).mean[0], "gaussian"),
        discrete=lambda engine, request, budget: Estimate.exactly(
            engine.expectation(request, budget), "junction tree"
        ),
    )
    if exact is not None:
        return exact
    tally, limits = Tally(), bounds(quantity)

    def absorb(batch: Draws) -> tuple[float, float]:
        tally.add(checked_finite(batch.values[0], text), batch.groups, batch.method)
        return mean_shortfall(tally, tally.mean(limits), source.settings.tolerance)

    source.refine([quantity], absorb)
    return tally.mean(_reach(source, quantity, tally.mean().value) if tally.constant else limits)


def checked_finite(values: Array, text: str) -> Array:
    if not np.isfinite(values).all():
        raise SpecificationError(
            f"{text!r} is NaN or infinite in {1 - np.isfinite(values).mean():.2%} of the draws, "
            "so it has no mean. Give it a value there with np.where, or rule those draws out with given()."
        )
    return values


def _reach(source: Source, quantity: Node, value: float) -> tuple[float, float]:
    """Where a number that never varied might yet lie: within its bounds, or where it lay before."""
    low, high = bounds(quantity)
    if low == high and not source.complete:
        return UNBOUNDED
    if source.observed and not math.isfinite(high - low):
        with (
            contextlib.suppress(SpecificationError),
            contextlib.closing(source.before().batches([quantity])) as batches,
        ):
            (earlier,) = next(batches).values
            if np.ptp(earlier) > 0:
                return min(float(earlier.min()), value), max(float(earlier.max()), value)
    return low, high
