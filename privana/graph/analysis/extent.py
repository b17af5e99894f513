"""How far beyond some draws a quantity can go, by a branch or a discrete value that they did not meet.

Interval arithmetic alone would allow for every record being extreme at once. Here each step starts from the
range that was drawn, and is widened only by what its operands could add.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from privana.graph.analysis.bounds import Interval, bounds
from privana.graph.kernels import MAPS
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law

_KINKS = ("maximum", "minimum", "fmax", "fmin")
_FEW = 64
"""A whole number with no more values than this may take any of them."""


def is_switch(step: Node) -> bool:
    """Whether the step is discrete, or has a kink or a peak."""
    varies = step.op not in ("const", "blackbox")
    return varies and (step.dtype.kind in "biu" or step.applies(*_KINKS) or _peaks(step))


def _peaks(step: Node) -> bool:
    """Whether it is a bell or a bounded reciprocal, whose top may be too narrow to be drawn."""
    if step.applies("exp"):
        return bounds(step)[1] <= 1
    reciprocal = (
        step.applies("divide") and step.inputs[0].op == "const" and math.isfinite(np.ptp(bounds(step)))
    )
    return reciprocal and all(x.dtype.kind == "f" for x in ancestors(step.inputs[1:]) if x.op != "const")


def extent(node: Node, drawn: Mapping[Node, Array], beyond: Mapping[Node, Interval]) -> Interval:
    """``drawn`` holds draws of the node and of the numeric steps under it, down to some that are given.

    ``beyond`` says how far below and above their draws some steps are known to go.
    """
    return _ranges([node], drawn, beyond)[1].get(node, (math.inf, -math.inf))


def margins(
    nodes: Sequence[Node], drawn: Mapping[Node, Array], beyond: Mapping[Node, Interval]
) -> dict[Node, Interval]:
    """How far below and above its draws each node can go, for those that can."""
    seen, wide = _ranges(nodes, drawn, beyond)
    moved = (x for x in nodes if wide.get(x) != seen.get(x))
    return {x: (seen[x][0] - wide[x][0], wide[x][1] - seen[x][1]) for x in moved}


def _ranges(
    nodes: Sequence[Node], drawn: Mapping[Node, Array], beyond: Mapping[Node, Interval]
) -> tuple[dict[Node, Interval], dict[Node, Interval]]:
    """For each step, the range that was drawn and the one that is possible."""
    seen: dict[Node, Interval] = {}
    wide: dict[Node, Interval] = {}
    for step in ancestors(nodes):
        values = step.param if step.op == "const" else drawn.get(step)
        if values is None or step.dtype == object or not (finite := values[np.isfinite(values)]).size:
            continue
        seen[step] = low, high = float(finite.min()), float(finite.max())
        with np.errstate(all="ignore"):
            least, most = _possible(step, seen, wide) if step.op != "const" else (low, high)
        if step in beyond:
            least, most = min(least, low - beyond[step][0]), max(most, high + beyond[step][1])
        floor, ceiling = bounds(step)
        wide[step] = float(np.fmin(max(least, floor), low)), float(np.fmax(min(most, ceiling), high))
    return seen, wide


def _possible(step: Node, seen: dict[Node, Interval], wide: dict[Node, Interval]) -> Interval:
    if step.dtype == bool or step.op in ("lookup", "bucket") or _peaks(step):
        return bounds(step)
    if step.applies("prod", "min") and bounds(step.inputs[0]) == (0, 1) and step.dtype.kind != "f":
        return 0, 1
    if step.op == "input" and step.dtype.kind != "f" and np.ptp(bounds(step)) <= _FEW:
        return bounds(step)
    if step.op == "random" and step.param.family.discrete:
        return _likely(step)
    operands = [x for x in step.inputs if x in seen and step.op != "part"]
    if step.op == "map" and len(operands) == len(step.inputs):
        return _mapped(step, seen, wide)
    operands = list({"take": step.inputs[:1], "bincount": step.inputs[1:]}.get(step.op, operands))
    adds = step.applies("sum") or step.op in ("cumsum", "bincount")
    count = step.inputs[0].shape[-1] if adds else 1
    below, above = (
        max((abs(wide[x][i] - seen[x][i]) for x in operands if x in seen), default=0) for i in (0, 1)
    )
    if step.op == "random":  # a rare scale, too, moves a draw either way
        below = above = max(below, above)
    return seen[step][0] - count * below, seen[step][1] + count * above


def _likely(draw: Node) -> Interval:
    """The support of a discrete draw, or if that is wide, all but 1e-15 of it."""
    low, high = bounds(draw)
    family = draw.param.family
    if high - low <= _FEW or not family.scipy:
        return low, high
    if not fixed_law(draw):
        return (low, high) if high < math.inf else (low, low + 1)
    law = [parameter.param for parameter in draw.inputs]
    return float(family.call("ppf", 1e-15, *law).min()), float(family.call("isf", 1e-15, *law).max()) + 1


def _mapped(step: Node, seen: dict[Node, Interval], wide: dict[Node, Interval]) -> Interval:
    def beyond(x: Node, untaken: bool) -> Interval:
        """A branch that no draw took is taken only out in its operand's tail."""
        spread = untaken * (seen[x][1] - seen[x][0])
        return wide[x][0] - spread, wide[x][1] + spread

    def corners(*operands: Interval) -> Interval:
        function = np.asarray if step.param == "cast" else MAPS[step.param]
        values = np.array(
            [function(*corner) for corner in itertools.product(*np.array(operands, float))], float
        )
        return values.min(), values.max()

    first, last = step.inputs[0], step.inputs[-1]
    if step.applies("where"):
        yes, no = beyond(step.inputs[1], seen[first][1] == 0), beyond(last, seen[first][0] == 1)
        return min(yes[0], no[0]), max(yes[1], no[1])
    if step.applies(*_KINKS):
        apart = seen[first][1] <= seen[last][0] or seen[last][1] <= seen[first][0]
        return corners(beyond(first, apart), beyond(last, apart))
    if step.applies("multiply"):
        for switch, other in ((first, last), (last, first)):
            if bounds(switch) == (0, 1) and (switch.dtype.kind != "f" or switch.applies("cast")):
                return corners((0, 1), beyond(other, seen[switch][1] == 0))
    if all(wide[x] == seen[x] for x in step.inputs):
        return seen[step]
    try:
        outer, inner = (corners(*map(ranges.__getitem__, step.inputs)) for ranges in (wide, seen))
    except TypeError:  # a function of whole numbers alone
        return bounds(step) if math.isfinite(np.ptp(bounds(step))) else seen[step]
    below, above = np.nan_to_num([inner[0] - outer[0], outer[1] - inner[1]], posinf=0, neginf=0)
    return seen[step][0] - below, seen[step][1] + above
