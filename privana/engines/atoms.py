"""When a continuous value sits on a point mass (an atom), and the values that its point masses can have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from privana.graph import build, families
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import real_valued
from privana.graph.analysis.support import finite_values
from privana.graph.kernels import kernel_of, snap
from privana.graph.node import Array, Node, ancestors

_MOST_VALUES, _MOST_WORK = 1 << 14, 1 << 22
_FEW = 8
_CHOICES = {"maximum": 1, "fmax": 1, "minimum": -1, "fmin": -1}


class Atoms(NamedTuple):
    when: Node
    """For each element, or for all, whether a small change in the continuous draws leaves it as it is."""
    values: Array | None
    """A superset of the values that it has then, if they are few enough to list."""


_NONE = Atoms(build.FALSE, np.empty(0))


def atoms_of(roots: Sequence[Node]) -> dict[Node, Atoms]:
    """For each continuous node under the roots. None are seen in a black box, or where terms cancel."""
    real, found = real_valued(roots), dict[Node, Atoms]()
    for node in (node for node in ancestors(roots) if node in real):
        sources = node.inputs[1:] if node.applies("where") else node.inputs
        if node.op in ("blackbox", "part") or all(found.get(x) is _NONE for x in sources):
            found[node] = _NONE
            continue
        operands = [found.get(x) or Atoms(build.TRUE, finite_values(x, _MOST_VALUES)) for x in sources]
        with np.errstate(all="ignore"):
            when, values = _rule(node, operands)
        never = (when.op == "const" and not when.param.any()) or (values is not None and not len(values))
        found[node] = _NONE if never else Atoms(build.broadcast(when, node.shape), values)
    return found


def _rule(node: Node, operands: list[Atoms]) -> Atoms:
    (x, y), (a, b) = (node.inputs[0], node.inputs[-1]), (operands[0], operands[-1])
    if node.op == "random":
        collapses = node.param.family in (*families.LOCATION_SCALE, families.EXPONENTIAL, families.GAMMA)
        centre = a if node.param.family in families.LOCATION_SCALE else Atoms(build.TRUE, np.zeros(1))
        return Atoms(build.both(_is(y, b, 0.0), centre.when), centre.values) if collapses else _NONE
    if node.applies("where"):
        return Atoms(_either_way(build.truth(x), a.when, b.when), _union(operands))
    if node.applies(*_CHOICES):
        return _extreme(x, y, a, b, _CHOICES[node.param])
    if node.op == "map":
        when, values = build.both(*(operand.when for operand in operands)), _mapped(node, operands)
        if node.applies("multiply", "divide"):
            zero = build.either(_is(x, a, 0.0), _is(y, b, 0.0) if node.param == "multiply" else build.FALSE)
            if zero.op != "const" or zero.param.any():
                return Atoms(build.either(when, zero), None if values is None else np.union1d(values, [0.0]))
        return Atoms(when, values)
    whens = [build.broadcast(operand.when, source.shape) for operand, source in zip(operands, node.inputs)]
    if node.op == "gather":
        return Atoms(build.gather(whens[0], node.param), a.values)
    if node.op == "concat":
        return Atoms(build.concat(whens), _union(operands))
    if node.applies("sum"):
        return Atoms(build.reduce("all", whens[0]), _sums(a.values, x.shape[-1]))
    if node.op in ("cumsum", "bincount"):
        loose = build.cast(build.negate(whens[-1]), int)
        count = build.cumsum(loose) if node.op == "cumsum" else build.bincount(x, node.size, loose)
        values = _sums(_union([b, Atoms(build.TRUE, np.zeros(1))]), y.shape[-1] if y.shape else 1)
        return Atoms(build.apply("equal", count, 0), values)
    if node.op == "take":
        return Atoms(build.take(whens[0], y), a.values)
    if (node.op == "sort" or node.applies("max", "min")) and a.values is not None and len(a.values) <= _FEW:
        chosen = Atoms(build.TRUE, a.values)
        return Atoms(build.either(*(_is(node, chosen, value) for value in a.values)), a.values)
    return _NONE


def _extreme(x: Node, y: Node, a: Atoms, b: Atoms, sign: int) -> Atoms:
    """A maximum or minimum. A clip at the end of a range, which only rounding reaches, is no atom."""
    cases = [Atoms(build.both(a.when, b.when), _union([a, b]))] if a is not _NONE and b is not _NONE else []
    for winner, loser, atoms in ((x, y, a), (y, x, b)):
        high, low = (winner, loser)[::sign]
        if atoms is not _NONE and bounds(high)[1] > bounds(low)[0]:
            cases.append(Atoms(build.both(build.apply("greater", high, low), atoms.when), atoms.values))
    return Atoms(build.either(*(case.when for case in cases)), _union(cases)) if cases else _NONE


def _is(node: Node, atoms: Atoms, value: float) -> Node:
    """Whether the node is on an atom at the value. An equality would get a window, so none is used."""
    low, high = bounds(node)
    if not low <= value <= high or (atoms.values is not None and value not in atoms.values):
        return build.FALSE
    sides = (build.apply(way, node, float(value)) for way in ("less_equal", "greater_equal"))
    return build.both(atoms.when, *sides)


def _either_way(test: Node, yes: Node, no: Node) -> Node:
    return build.either(build.both(test, yes), build.both(build.negate(test), no))


def _distinct(values: Array) -> Array | None:
    values = np.unique(snap(values.astype(float)))
    return values if len(values) <= _MOST_VALUES else None


def _union(operands: list[Atoms]) -> Array | None:
    listed = [operand.values for operand in operands if operand.values is not None]
    return _distinct(np.concatenate(listed)) if len(listed) == len(operands) else None


def _mapped(node: Node, operands: list[Atoms]) -> Array | None:
    listed = [operand.values for operand in operands if operand.values is not None]
    if not all(map(len, listed)):
        return np.empty(0)
    if len(listed) < len(operands) or np.prod([float(len(values)) for values in listed]) > _MOST_WORK:
        return None
    grids = np.meshgrid(*listed)
    return _distinct(kernel_of(node)(*(grid.ravel().astype(x.dtype) for grid, x in zip(grids, node.inputs))))


def _sums(values: Array | None, count: int) -> Array | None:
    """The totals of so many of the values, by repeated doubling."""
    if values is None or count == 1:
        return values
    half = _sums(values, count // 2)
    total = half
    for more in (half, values)[: 1 + count % 2]:
        if total is None or more is None or len(total) * len(more) > _MOST_WORK:
            return None
        total = _distinct(np.add.outer(total, more))
    return total
