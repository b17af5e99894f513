"""The paths on which an output moves with a continuous secret, and no continuous noise hides it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import real_valued
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Node, ancestors
from privana.graph.operations import NOWHERE_FLAT, PERIODIC, SMOOTH
from privana.graph.rewriting import Masks

_MOVES, _NOISY = 0, 1
_MOST_TERMS = 32
_NEVER_FLAT = (*NOWHERE_FLAT, *SMOOTH, *PERIODIC, "add", "subtract", "where")
Flags = tuple[Node, Node]
"""For each element in each draw: whether it moves with the secret, and with other continuous draws."""


class Exposure(NamedTuple):
    event: Node
    """True in the draws in which some output may be a function of the secret alone."""
    certain: bool
    """Whether it then surely is one, and not constant. Terms that might cancel leave that open."""


def exposure(outputs: Sequence[Node], secret: Masks) -> Exposure:
    """Follow each continuous value along the branches that a draw takes."""
    real, flags, certain = real_valued(outputs), dict[Node, Flags](), True
    terms: dict[Node, frozenset[Node]] = {}
    for node in ancestors(outputs):
        if node not in real:
            flags[node] = _all(False, node), _all(False, node)
        elif node.op == "random":
            flags[node] = _of_draw(node, secret, flags)
        elif node.op in ("blackbox", "part", "input"):
            flags[node] = _all(False, node), _all(True, node)
        else:
            operands = [flags[parent] for parent in node.inputs]
            moves, noisy = (_followed(node, [pair[i] for pair in operands]) for i in (_MOVES, _NOISY))
            if moves is None or noisy is None:
                moves = _either(*(_somewhere(pair[_MOVES]) for pair in operands))
                noisy = _all(all(_is(flags[x][_NOISY], True) for x in node.inputs if x in real), node)
                certain &= _is(moves, False)
            if _may_cancel(node, terms, flags):
                noisy, certain = build.FALSE, False
            certain &= node.op != "map" or node.applies(*_NEVER_FLAT) or _is(moves, False)
            selects = node.op != "map" or node.applies("where", "maximum", "minimum")
            certain &= selects or sum(not _is(pair[_MOVES], False) for pair in operands) < 2
            flags[node] = build.broadcast(moves, node.shape), build.broadcast(noisy, node.shape)
    shown = (_both(flags[node][_MOVES], build.negate(flags[node][_NOISY])) for node in outputs)
    return Exposure(_either(*map(_somewhere, shown)), certain)


def _may_cancel(node: Node, terms: dict[Node, frozenset[Node]], flags: dict[Node, Flags]) -> bool:
    """Whether the same noise stands on both sides of a difference. ``terms`` keeps that of each step."""
    if node.op != "map":
        return False
    sides = [terms.get(x, frozenset([x] * (not _is(flags[x][_NOISY], False)))) for x in node.inputs]
    terms[node] = frozenset(itertools.islice(frozenset().union(*sides), _MOST_TERMS))
    return node.applies("subtract", "divide") and not sides[0].isdisjoint(sides[1])


def _all(value: bool, node: Node) -> Node:
    return build.const(np.full(node.shape, value))


def _is(flag: Node, value: bool) -> bool:
    return flag.op == "const" and bool((flag.param == value).all())


def _either(*flags: Node) -> Node:
    if any(_is(flag, True) for flag in flags):
        return build.TRUE
    return build.either(*(flag for flag in flags if not _is(flag, False)))


def _both(*flags: Node) -> Node:
    if any(_is(flag, False) for flag in flags):
        return build.FALSE
    return build.both(*(flag for flag in flags if not _is(flag, True)))


def _somewhere(flag: Node) -> Node:
    return build.overall("any", flag)


def _chosen(test: Node, yes: Node, no: Node) -> Node:
    for value in (False, True):
        if _is(yes, value) and _is(no, value):
            return build.const(value)
    return build.where(test, yes, no)


def _nonzero(node: Node) -> Node:
    low, high = bounds(node)
    if low > 0 or high < 0 or (node.op == "random" and not node.param.family.discrete) or node.applies("exp"):
        return build.TRUE
    if node.applies("divide") and _is(_nonzero(node.inputs[0]), True):
        return build.TRUE
    return build.truth(node)


def _of_draw(node: Node, secret: Masks, flags: dict[Node, Flags]) -> Flags:
    if node in secret:
        return build.const(secret[node]), build.const(~secret[node])
    if node.param.family not in LOCATION_SCALE:
        return _all(False, node), _all(True, node)
    location, scale = node.inputs
    moves, noisy = flags[location]
    spread = _either(noisy, *flags[scale], _nonzero(scale))
    return build.broadcast(moves, node.shape), build.broadcast(spread, node.shape)


def _followed(node: Node, flags: list[Node]) -> Node | None:
    """One flag of a step, from the same flag of its operands."""
    x, flag = node.inputs[0], flags[0]
    if all(_is(one, False) for one in flags):
        return build.FALSE
    if node.op == "map":
        return _mapped(node, flags)
    if node.op in ("gather", "concat"):
        return build.gather(flag, node.param) if node.op == "gather" else build.concat(flags)
    if node.op == "bincount":
        return build.truth(build.bincount(x, node.size, build.cast(flags[1], int)))
    if _is(flag, True):
        return build.TRUE
    if node.op == "take":
        return build.take(flag, node.inputs[1])
    if node.op == "cumsum":
        return build.truth(build.cumsum(flag))
    if node.op == "sort" and x.ndim == 1:
        return build.take(flag, build.argsort(x))
    if node.applies("max", "min"):
        flag = build.both(flag, build.apply("equal", x, build.reshape(node, (*node.shape, 1))))
    return build.reduce("any", flag) if node.applies("sum", "max", "min") else None


def _mapped(node: Node, flags: list[Node]) -> Node:
    a, b = node.inputs[0], node.inputs[-1]
    if node.applies("where"):
        return _chosen(a, *flags[1:])
    if node.applies("maximum", "fmax", "minimum", "fmin"):
        return _chosen(build.apply("greater" if "max" in node.param else "less", a, b), *flags)
    if node.applies("multiply"):
        if _is(flags[0], True) and _is(flags[1], True):
            return build.TRUE
        return _either(_both(flags[0], _nonzero(b)), _both(flags[1], _nonzero(a)))
    if node.applies("divide"):
        return _either(flags[0], _both(flags[1], _nonzero(a)))
    return _either(*flags)
