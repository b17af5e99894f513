"""The exact chance of an event that compares one Normal quantity with thresholds."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from privana.engines.gaussian import posterior
from privana.engines.request import Request
from privana.errors import Declined
from privana.graph import build
from privana.graph.kernels import RELATIVE_ROUNDING
from privana.graph.node import Node, ancestors
from privana.graph.operations import COMPARISONS
from privana.graph.plan import Plan

_MOST_COMPARISONS = 64


def probability(request: Request) -> float:
    """The chance of the request's one target."""
    (event,) = request.targets
    tests = _comparisons(event)
    changes, gaps, sides = {}, [], []
    for test in tests:
        # abs(u) - c is the greater of u - c and -u - c, and both of those are affine.
        a, b = (build.cast(side, float) for side in test.inputs)
        signs = [
            [x.inputs[0], build.apply("negative", x.inputs[0])] if x.applies("absolute", "fabs") else [x]
            for x in (a, b)
        ]
        if min(map(len, signs)) == 2:
            raise Declined("the event compares two absolute values")
        own = [build.apply("subtract", left, right) for left in signs[0] for right in signs[1]]
        gaps += own
        sides += [signs[0][0]] * len(own)
        gap = build.apply("maximum" if len(signs[0]) == 2 else "minimum", *own) if len(own) == 2 else own[0]
        changes[test] = build.apply(test.param, gap, 0.0)
    joint = posterior.joint(replace(request, targets=(*gaps, *sides)))
    mean, size = np.split(joint.mean, 2)
    covariance = joint.covariance[: len(gaps), : len(gaps)]
    widest = covariance.diagonal().argmax()
    slope = covariance[widest] / (np.sqrt(covariance[widest, widest]) or 1.0)
    if not np.allclose(slope**2, covariance.diagonal(), rtol=1e-12, atol=0):
        raise Declined("the event compares more than one Normal quantity")
    mean = np.where((slope == 0) & (abs(mean) <= RELATIVE_ROUNDING * np.maximum(abs(size), 0.1)), 0.0, mean)

    # Each gap is mean + slope * z for one standard Normal z, so the event changes only where a gap is zero.
    cuts = np.unique([*(-mean[slope != 0] / slope[slope != 0]), 0.0])
    low, high = np.r_[-np.inf, cuts], np.r_[cuts, np.inf]
    inside = np.r_[2 * cuts[0] - 1, (cuts[1:] + cuts[:-1]) / 2, 2 * cuts[-1] + 1]
    values = {gap: m + s * inside for gap, m, s in zip(gaps, mean, slope)}
    (holds,) = Plan(build.replace([event], changes), values).run(
        len(inside), np.random.default_rng(0), values
    )
    mass = np.where(
        high <= 0, special.ndtr(high) - special.ndtr(low), special.ndtr(-low) - special.ndtr(-high)
    )
    return float(mass[holds].sum())


class _Comparisons:
    def __contains__(self, node: Any) -> bool:
        return bool(node.applies(*COMPARISONS)) and not node.shape


def _comparisons(event: Node) -> list[Node]:
    """The comparisons of single numbers that the event is a function of."""
    nodes = ancestors([event], stop=_Comparisons())
    tests = [node for node in nodes if node in _Comparisons()]
    if not 0 < len(tests) <= _MOST_COMPARISONS or any(node.op in ("random", "blackbox") for node in nodes):
        raise Declined("the event is not a comparison of one Normal quantity with thresholds")
    return tests
