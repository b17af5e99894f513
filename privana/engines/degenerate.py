"""Rewrites for values at which a density means nothing: NaN, infinities, and noise of no size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from privana.engines.request import Request
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import any_real, real_valued
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.rewriting import operand_at

_LOST = 1e-13
"""Noise this small beside an observed value cannot be told from the rounding of the rest."""


def regular(request: Request) -> Request:
    """The same, with an observed NaN or infinity as an event, and without noise that is lost in rounding."""
    conditions = tuple(new for test in request.conditions for new in _regular(test))
    return (
        request
        if conditions == request.conditions
        else Request(request.targets, tuple(conjuncts(conditions)))
    )


def _regular(test: Node) -> Iterator[Node]:
    if not test.applies("close") or test.inputs[1].op != "const":
        yield test
        return
    value, seen = test.inputs[0], np.broadcast_to(test.inputs[1].param, test.shape).ravel()
    if np.isfinite(seen).all() or not any_real([value]):
        signal = _without_lost_noise(value, float(np.abs(seen).max(initial=0)))
        yield test if signal is value else build.same(signal, test.inputs[1])
        return
    for mask in (np.isfinite(seen), np.isnan(seen), np.isinf(seen)):
        if mask.any():
            some, ends = operand_at(value, test.shape, np.flatnonzero(mask)), seen[mask]
            if np.isinf(ends[0]):
                yield build.apply("isinf", some)
                yield build.apply("greater", build.apply("multiply", some, np.sign(ends)), 0.0)
            else:
                yield build.apply("isnan", some) if np.isnan(ends[0]) else build.same(some, ends)


def _without_lost_noise(value: Node, size: float) -> Node:
    for signal, noise in (value.inputs, value.inputs[::-1]) if value.applies("add") else ():
        added = noise.op == "random" and noise.param.family in LOCATION_SCALE and size < np.inf
        if added and bounds(noise.inputs[1])[1] < _LOST * size:
            return build.broadcast(build.apply("add", signal, noise.inputs[0]), value.shape)
    return value


def with_zero_scales_apart(request: Request) -> Request:
    """The same, with a branch for noise whose discrete scale may be zero. It is then just its centre."""
    roots = [*request.targets, *request.conditions]
    noises = [
        node for node in ancestors(roots) if node.op == "random" and node.param.family in LOCATION_SCALE
    ]
    noises = [node for node in noises if not bounds(node.inputs[1])[0] > 0]
    real, changes = real_valued([node.inputs[1] for node in noises]), {}
    for node in (node for node in noises if node.inputs[1] not in real):
        centre, scale = node.inputs
        zero = build.apply("equal", scale, 0)
        noise = build.random(
            node.param.family, node.param.name, [centre, build.where(zero, 1.0, scale)], node.shape
        )
        changes[node] = build.where(zero, centre, noise)
    return request.rewritten(changes)
