"""An observed black box that proves to be affine, such as a regression, replaced by its formula.

A window through real code takes a million calls, while an affine equality is simply solved.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from privana.engines.elements import flat, product, substitute
from privana.engines.equalities import Continuity
from privana.engines.likelihood import weighted
from privana.engines.request import Effort, Request
from privana.errors import ImpossibleObservation, InferenceError
from privana.graph import build, families
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.joint import Draws

TRIALS = 1024
"""The formula must hold on this many draws from the prior, and on as many round the observed values."""
MOST_INPUTS = 512
_ROUNDING = 1e-8


def straightened(request: Request, effort: Effort, sample: Callable[[Request, int], Draws]) -> Request:
    """The request with formulas in its conditions, if every black box that they read has one."""
    nodes, continuity = ancestors(request.conditions), Continuity(request.conditions)
    parts = [node for node in nodes if node.op == "part"]
    boxes = {part.inputs[0]: None for part in parts}
    inputs = list({node: None for box in boxes for node in box.inputs if node.op != "const"})
    size = sum(node.size for node in inputs)
    if (
        not any(map(continuity.windowed, request.conditions))
        or not 0 < size <= MOST_INPUTS
        or any(box.param.noisy for box in boxes)
        or any(node.dtype == object for node in parts)
        or any(node.dtype != float or node not in continuity.certain for node in inputs)
        or any(node.op == "part" for node in ancestors(inputs))
    ):
        return request
    x, y = (build.concat([flat(build.cast(node, float)) for node in group]) for group in (inputs, parts))
    plan = Plan([x, y])
    for count in (size + 32, size + TRIALS):  # most boxes are not affine, which a few calls show
        if (fit := _fit(*plan.run(count, effort.rng, cores=effort.cores))) is None:
            return request
    assert fit is not None
    weights, offset, spread = fit
    formula = build.apply("add", product(sparse.csr_array(weights), x), offset)
    # Blurred, the draws lie on both sides of the observed values, so they show a cap at one of them.
    noise = build.random(families.NORMAL, "blur", [0.0, 1.0], y.shape)
    blurred = build.apply("add", formula, build.apply("multiply", noise, 0.1 * spread))

    def conditions(values: Node) -> tuple[Node, ...]:
        changes = {}
        for part, end in zip(parts, np.cumsum([part.size for part in parts])):
            index = build.positions(part.shape) + end - part.size
            value = build.gather(values, index) if spread[index].any() else build.const(offset[index])
            changes[part] = build.cast(value, part.dtype)
        return tuple(conjuncts(substitute(request.conditions, changes)))

    try:
        weighted(Request((), conditions(formula)))  # a fitted formula is no proof of a contradiction
        real, fitted = sample(Request((y, formula), conditions(blurred)), TRIALS).values
    except (ImpossibleObservation, InferenceError):
        return request
    return Request(request.targets, conditions(formula)) if _agree(real, fitted, spread) else request


def _fit(x: Array, y: Array) -> tuple[Array, Array, Array] | None:
    """Weights and offsets that give ``y`` from ``x`` up to rounding, and the spread of each result."""
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    spread, unit = (y - y[0]).std(axis=0), x.std(axis=0)
    centred = (y - y.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    weights = np.linalg.lstsq((x - x.mean(axis=0)) / unit, centred, rcond=_ROUNDING)[0].T
    # Results that repeat each other must do so exactly, or their rounding would pass for one more equality.
    left, sizes, right = np.linalg.svd(weights, full_matrices=False)
    weights = (left * np.where(sizes > _ROUNDING, sizes, 0)) @ right
    weights *= (np.abs(weights) > 1e-14) * spread[:, None] / unit
    offset = np.where(spread > 0, y.mean(axis=0) - weights @ x.mean(axis=0), y[0])
    return (weights, offset, spread) if spread.any() and _agree(y, x @ weights.T + offset, spread) else None


def _agree(real: Array, fitted: Array, spread: Array) -> bool:
    return bool((np.abs(real - fitted) <= _ROUNDING * spread).all())
