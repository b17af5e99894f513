"""An affine formula in place of a black box, such as a regression, that proves to follow one.

A window through real code takes a million calls, while an affine equality is simply solved.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
from scipy import sparse

from privana.engines.decision import Unsupported
from privana.engines.engine import DRAWN, Engine, Sampler
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.errors import Declined, ImpossibleObservation, InferenceError
from privana.graph import build, families
from privana.graph.analysis.continuity import Continuity
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.graph.rewriting import flat, product, substitute
from privana.joint import Draws

TRIALS = 1024
"""The formula must hold on this many draws from the prior, and on as many round the observed values."""
MOST_INPUTS = 512
_ROUNDING = 1e-8


def affine_fit(x: Array, y: Array, slack: Array, whole: bool = False) -> tuple[Array, Array, Array] | None:
    """``y = x @ weights.T / units + offset`` to within ``slack``, in all but a few rows.

    ``whole`` terms get whole weights. The fit is a guess, which the caller must check on fresh calls.
    """
    rows = np.flatnonzero(np.isfinite(y).all(axis=1) & np.isfinite(x).all(axis=1))
    # Past 2**48 a float could lose the last digit of a whole number.
    if len(rows) < x.shape[1] + 10 or np.abs(y[rows]).max(initial=0.0) > 2.0**48:
        return None
    unit = np.where(np.ptp(x[rows], axis=0) > 0, x[rows].std(axis=0), 1.0)
    design = np.column_stack([(x - x[rows].mean(axis=0)) / unit, np.ones(len(x))])
    for _ in range(3):
        shifted = y[rows] - y[rows[0]]
        solution = np.linalg.lstsq(design[rows], shifted, rcond=1e-10)[0]
        misfit = (np.abs(design[rows] @ solution - shifted) / slack).max(axis=1, initial=0.0)
        if misfit.max() <= 1:
            break
        rows = np.delete(rows, misfit.argmax())
    else:
        return None
    weights, units = solution[:-1].T / slack[:, None], np.ones(y.shape[1])
    if not whole:  # results that repeat each other must do so exactly, or rounding would pass for one more
        left, sizes, right = np.linalg.svd(weights, full_matrices=False)
        weights = (left * sizes * (sizes >= 0.1)) @ right
    weights = np.where(np.abs(weights) > 1e-3, weights, 0.0) * slack[:, None] / unit
    if whole:  # rounding in the weights would tell apart records that the program cannot
        units = np.array([_common_denominator(row) for row in weights], float)
        weights = np.rint(weights * units[:, None]).astype(np.int64)
    return weights, np.median(y[rows] - x[rows] @ weights.T / units, axis=0), units


def _common_denominator(row: Array) -> int:
    return min(math.lcm(*(Fraction(weight).limit_denominator(100_000).denominator for weight in row)), 10**9)


class AffineSurrogate(Engine):
    """Hands the other engines the formula, and then runs the real code on every draw that they return."""

    name = "an affine surrogate"
    methods = DRAWN

    def sample(self, task: Sampling) -> Sampler:
        request = task.request
        inputs, parts = _observed_boxes(request)
        x, y = (build.concat([flat(build.cast(node, float)) for node in group]) for group in (inputs, parts))
        for count in (x.size + 32, x.size + TRIALS):  # most boxes are not affine, which a few calls show
            terms, results = task.effort.run(Plan([x, y]), count)
            spread = (results - results[0]).std(axis=0) if np.isfinite(results).all() else np.zeros(y.size)
            slack = _ROUNDING * spread + 1e-300
            if not spread.any() or (fit := affine_fit(terms, results, slack)) is None:
                raise Declined("the black box is not affine")
            weights, offset, _ = fit
            _check(results, terms @ weights.T + offset, slack)
        formula = build.apply("add", product(sparse.csr_array(weights), x), offset)

        def using(values: Node, targets: tuple[Node, ...]) -> Request:
            changes = {}
            for part, end in zip(parts, np.cumsum([part.size for part in parts])):
                index = build.positions(part.shape) + end - part.size
                value = build.gather(values, index) if spread[index].any() else build.const(offset[index])
                changes[part] = build.cast(value, part.dtype)
            return Request((y, formula, *targets), tuple(conjuncts(substitute(request.conditions, changes))))

        def checked(simpler: Sampling, chains: int, draws: int) -> Draws:
            try:
                found = simpler.draw(chains, draws)
            except (ImpossibleObservation, InferenceError):  # a fitted formula is no proof of a contradiction
                raise Declined("its formula does not give the observed values") from None
            _check(found.values[0], found.values[1], slack)
            return replace(found, values=found.values[2:])

        # Blurred, the draws lie on both sides of the observed values, so they show a cap at one of them.
        noise = build.random(families.NORMAL, "blur", [0.0, 1.0], y.shape)
        blurred = build.apply("add", formula, build.apply("multiply", noise, 0.1 * spread))
        checked(replace(task, request=using(blurred, ()), method="auto", for_trace=True), 1, TRIALS)
        return partial(checked, task.of(using(formula, request.targets)))


def _observed_boxes(request: Request) -> tuple[list[Node], list[Node]]:
    """The arguments and the results of the black boxes whose continuous results were observed."""
    parts = [node for node in ancestors(request.conditions) if node.op == "part"]
    if not parts or not any(map((continuity := Continuity(request.conditions)).windowed, request.conditions)):
        raise Unsupported
    boxes = {part.inputs[0]: None for part in parts}
    inputs = list({node: None for box in boxes for node in box.inputs if node.op != "const"})
    if (
        not 0 < sum(node.size for node in inputs) <= MOST_INPUTS
        or any(box.param.noisy for box in boxes)
        or any(node.dtype == object for node in parts)
        or any(node.dtype != float or node not in continuity.certain for node in inputs)
        or any(node.op == "part" for node in ancestors(inputs))
    ):
        raise Declined(f"the black box is no fixed function of at most {MOST_INPUTS} continuous inputs")
    return inputs, parts


def _check(real: Array, fitted: Array, slack: Array) -> None:
    if not (np.abs(real - fitted) <= slack).all():
        raise Declined("the black box departs from its affine formula")
