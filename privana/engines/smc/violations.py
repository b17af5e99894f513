"""How far a draw is from meeting a condition: zero if it does, and otherwise a guide to the way there.

Only the zero matters to the answer, with one exception: near an equality on a continuous value it is the
distance itself, in the same units for all alternatives, so that a window on it is a true window.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import Continuity
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Array, Node, ancestors

STEP = 0.02
"""The violation of a comparison that fails by a tie, in standard deviations of what is compared."""
_SPIKE = 3e3
"""A finished window is then a thirtieth of the narrowest noise."""
_ORDERS = {"less": (-1, True), "less_equal": (-1, False), "greater": (1, True), "greater_equal": (1, False)}
_CONNECTIVES = {"logical_and": "all", "bitwise_and": "all", "logical_or": "any", "bitwise_or": "any"}
_OFFSETS = {"rint": 0.0, "floor": -0.5, "ceil": 0.5}

_Goal = tuple[Node, bool]
"""A Boolean node, and the value that is wanted of it."""


class Violations:
    """The violation of each element of each condition. ``pilot`` draws any nodes, to set scales."""

    def __init__(self, conditions: Sequence[Node], pilot: Callable[[list[Node]], list[Array]]):
        self._continuity = Continuity(conditions)
        self._needs: dict[_Goal, list[_Goal]] = {}
        order = self._ordered([(condition, True) for condition in conditions])
        leaves = [goal[0] for goal in order if not self._needs[goal]]
        tests = list(dict.fromkeys(filter(self._compares, leaves)))
        self._margins = {test: self._margin(test) for test in tests}
        draws = pilot([margin for margin, _ in self._margins.values()])
        self._scales = {test: self._scale(test, values) for test, values in zip(tests, draws)}
        direct = set(conditions)
        nested = [test for test in tests if self._continuity.windowed(test) and test not in direct]
        self._scales.update(
            dict.fromkeys(nested, np.min([self._scales[test].min() for test in nested] or [1]))
        )
        violations: dict[_Goal, Node] = {}
        windows: dict[_Goal, float] = {}
        for goal in order:
            violations[goal] = self._violation(*goal, [violations[need] for need in self._needs[goal]])
            windows[goal] = max([windows[need] for need in self._needs[goal]], default=0.0)
            if goal[1] and goal[0] in self._scales and self._continuity.windowed(goal[0]):
                windows[goal] = float(self._scales[goal[0]].max())
        self.nodes = [build.broadcast(violations[test, True], test.shape) for test in conditions]
        signed = [test for test in conditions if windows[test, True] and test in self._scales]
        self.signed = {
            test: build.apply("divide", self._margins[test][0], self._scales[test]) for test in signed
        }
        """For each condition that is itself an equality on continuous values, its violation with a sign."""
        units = [self._scales[test] if test in self.signed else windows[test, True] for test in conditions]
        self.units = np.concatenate(
            [
                np.empty(0),
                *(np.broadcast_to(unit, test.shape).ravel() for unit, test in zip(units, conditions)),
            ]
        )
        """For each element, a violation of 1 in the units of its continuous equality, or 0 if it has none."""

    def _ordered(self, goals: list[_Goal]) -> list[_Goal]:
        order: dict[_Goal, None] = {}
        while goals:
            goal = goals.pop()
            if goal in self._needs:
                order[goal] = None
            else:
                self._needs[goal] = _needs(*goal)
                goals += [goal, *self._needs[goal]]
        return list(order)

    @staticmethod
    def _compares(test: Node) -> bool:
        numbers = all(side.dtype.kind in "iuf" for side in test.inputs)
        return numbers and test.applies("close", "equal", "not_equal", *_ORDERS)

    def _margin(self, test: Node) -> tuple[Node, float]:
        """The left side less the right, and the slack that rounding gives it."""
        left, right = (build.cast(side, float) for side in test.inputs)
        slack = 0.0
        if right.op == "const" and not self._continuity.windowed(test):
            left, slack = _unrounded(left)
        return build.apply("subtract", left, right), slack

    def _scale(self, test: Node, margins: Array) -> Array:
        finite = np.isfinite(margins)
        margins = np.where(
            finite, margins, np.sum(margins, axis=0, where=finite) / np.maximum(finite.sum(axis=0), 1)
        )
        unit = np.abs(margins).max(axis=0, initial=1e-300)
        scale = (margins / unit).std(axis=0) * unit
        if self._continuity.windowed(test):  # a window must be narrow beside a skewed or tiny value too
            for size in (
                np.median(np.abs(margins), axis=0),
                *(np.abs(s.param) for s in test.inputs if s.op == "const"),
                _SPIKE * _finest_noise(test),
            ):
                scale = np.where(size > 1e-12 * scale, np.minimum(scale, size), scale)
        fallback = np.abs(margins).mean(axis=0)
        return np.where(scale > 1e-9 * fallback, scale, np.where(fallback > 0, fallback, 1.0))

    def _violation(self, test: Node, wanted: bool, inner: list[Node]) -> Node:
        if not inner:
            return self._leaf(test, wanted)
        if test.op == "gather":
            return build.gather(build.broadcast(inner[0], test.inputs[0].shape), test.param)
        if test.op == "concat":
            return build.concat(
                [build.broadcast(violation, part.shape) for violation, part in zip(inner, test.inputs)]
            )
        if len(inner) == 4:
            return build.apply("minimum", build.apply("add", *inner[:2]), build.apply("add", *inner[2:]))
        every = (_CONNECTIVES.get(test.param, test.param) == "all") == wanted
        if test.op == "reduce":
            return build.reduce("sum" if every else "min", build.broadcast(inner[0], test.inputs[0].shape))
        return inner[0] if len(inner) == 1 else build.apply("add" if every else "minimum", *inner)

    def _leaf(self, test: Node, wanted: bool) -> Node:
        distance: Node | float = np.inf if test.op == "const" else 1.0
        if test in self._margins:
            (margin, slack), scale = self._margins[test], self._scales[test]
            if test.param in _ORDERS:
                sign, strict = _ORDERS[test.param]
                short = build.apply("multiply", margin, -sign if wanted else sign)
                distance = self._beyond(test, short, -slack if strict == wanted else slack)
            elif wanted and self._continuity.windowed(test):
                test = build.same(*test.inputs)
                distance = build.apply("divide", build.apply("absolute", margin), scale)
            elif wanted != (test.param == "not_equal"):
                distance = self._beyond(test, build.apply("absolute", margin), slack)
            distance = build.apply("fmin", distance, 1e12)  # NaN is far from everything
        return build.apply("where", test, *((0.0, distance) if wanted else (distance, 0.0)))

    def _beyond(self, test: Node, distance: Node, slack: float) -> Node:
        """It has no step at a continuous edge, which would spoil the evidence of a narrow region."""
        excess = build.apply("maximum", build.apply("subtract", distance, slack), 0.0) if slack else distance
        scale = self._scales[test]
        scaled = build.apply("divide", excess, scale)
        if slack or not self._continuity.possible.isdisjoint(test.inputs):
            return build.where(build.apply("greater", scaled, 0.0), scaled, STEP)
        whole = all(side.dtype.kind != "f" for side in test.inputs)
        return build.apply("add", scaled, np.minimum(STEP, 0.5 / scale) if whole else STEP)


def _finest_noise(test: Node) -> float:
    """The least fixed scale among the draws that a test reads. A rare branch may have a spike that narrow."""
    draws = [
        node for node in ancestors([test]) if node.op == "random" and node.param.family in LOCATION_SCALE
    ]
    return min((low for node in draws if (low := bounds(node.inputs[1])[0]) > 0), default=np.inf)


def _needs(test: Node, wanted: bool) -> list[_Goal]:
    """The goals that this one is made of. Four mean the first two, or else the last two."""
    if test.applies("logical_not", "invert"):
        return [(build.truth(test.inputs[0]), not wanted)]
    if test.op in ("gather", "concat") or test.applies("all", "any", *_CONNECTIVES):
        return [(build.truth(part), wanted) for part in test.inputs]
    if test.applies("where"):
        choice, yes, no = map(build.truth, test.inputs)
        return [(choice, True), (yes, wanted), (choice, False), (no, wanted)]
    if test.applies("equal", "close", "not_equal") and test.inputs[1].op == "const":
        return _needs_of_label(test, wanted)
    return []


def _needs_of_label(test: Node, wanted: bool) -> list[_Goal]:
    """A label or a flag says nothing of how near it is, but the test that chose it does."""
    value, seen = test.inputs
    value = value.inputs[0] if value.applies("cast") and value.inputs[0].dtype == bool else value
    if value.dtype == bool:
        choice, yes, no = value, build.const(1), build.const(0)
    elif value.applies("where") and any(branch.op == "const" for branch in value.inputs[1:]):
        choice, yes, no = value.inputs
    else:
        return []
    yes, no = (build.apply(test.param, branch, seen) for branch in (yes, no))
    return [(build.truth(choice), True), (yes, wanted), (build.truth(choice), False), (no, wanted)]


def _unrounded(value: Node) -> tuple[Node, float]:
    """A value before it was rounded, and the most by which the two differ. Rounding leaves no slope."""
    node, factor = value, 1.0
    while node.applies("cast", "multiply", "divide"):
        inner, other = node.inputs[0], node.inputs[-1]
        if node.param == "multiply" and inner.op == "const":
            inner, other = other, inner
        if node.param != "cast":
            if other.op != "const" or other.size != 1 or not other.param.all():
                return value, 0.0
            factor *= float(other.param.item()) ** (1 if node.param == "multiply" else -1)
        node = inner
    if not node.applies(*_OFFSETS):
        return value, 0.0
    centred = build.apply("add", node.inputs[0], _OFFSETS[node.param])
    return build.apply("multiply", centred, factor), abs(factor) / 2
