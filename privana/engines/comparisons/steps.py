"""A graph taken apart into scalar steps, so that a path need evaluate only those that it reaches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from privana.errors import Declined
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors

WAYS = {"greater": 1, "greater_equal": 1, "less": -1, "less_equal": -1}
_EXTREMES = {"maximum": 1, "max": 1, "minimum": -1, "min": -1}
_MOST_STEPS = 300_000


class Step:
    """One number. ``op`` is a key of ``MAPS`` or of ``REDUCTIONS``, or else the operation of its node."""

    __slots__ = ("args", "kind", "op", "param", "rivals", "way")

    def __init__(self, op: str, args: Sequence[Step], node: Node, param: Any = None):
        self.op, self.args, self.param, self.kind = op, tuple(args), param, node.dtype.type
        self.way = _EXTREMES.get(op, 0)
        self.rivals: tuple[Step, ...] = ()
        """For the greatest (1) or the least (-1) of some steps, however it was written, those steps."""
        contest = self.args
        if op == "where" and args[0].op in WAYS and {*args[0].args} == {*args[1:]}:
            self.way, contest = WAYS[args[0].op] * (1 if args[0].args[0] is args[1] else -1), self.args[1:]
        if self.way:
            self.rivals = tuple(rival for arg in contest for rival in arg.among(self.way))

    def among(self, way: int) -> tuple[Step, ...]:
        return self.rivals if self.way == way and len(self.rivals) < 1000 else (self,)


class Steps:
    """The steps of some nodes. Those that no noise reaches are ``known``, and are read from a table.

    The nodes in ``given`` count as known, though they are random.
    """

    def __init__(self, roots: Sequence[Node], given: Collection[Node] = ()):
        self.known: list[Node] = []
        """A step whose ``op`` is "known" has as its ``param`` a position in these nodes, end to end."""
        self._count, self._of = 0, dict[Node, Array]()
        noisy: set[Node] = set()
        for node in (nodes := ancestors(roots, stop=given)):
            if node not in given and (node.stochastic or not noisy.isdisjoint(node.inputs)):
                noisy.add(node)
            if node.op == "input" or (node.dtype == object and (node in noisy or node.op != "blackbox")):
                raise Declined("the code is a black box")
        if sum(node.size + sum(x.size for x in node.inputs) * (node.op != "gather") for node in noisy) > (
            _MOST_STEPS
        ):
            raise Declined("the program has too many steps to follow one by one")
        for node in nodes:
            if node in noisy:
                self._of[node] = _array(self._made(node), node)

    def of(self, node: Node) -> Array:
        """An array of steps in the node's shape."""
        if node not in self._of:
            if node.size > _MOST_STEPS:
                raise Declined("the program has too many steps to follow one by one")
            if node.op == "const":
                made = [Step("const", (), node, value) for value in node.param.flat]
            else:
                made = [Step("known", (), node, self._count + i) for i in range(node.size)]
                self._count += node.size
                self.known.append(node)
            self._of[node] = _array(made, node)
        return self._of[node]

    def _made(self, node: Node) -> Iterable[Step]:
        operands = [self.of(x) for x in node.inputs]
        if node.op == "gather":
            return list(operands[0].ravel()[node.param.ravel()])
        if node.op == "concat":
            parts = zip(node.inputs, operands)
            return [s if x.dtype == node.dtype else Step("cast", [s], node) for x, p in parts for s in p.flat]
        if node.op == "random" and node.param.family is CATEGORICAL:
            chances = np.broadcast_to(operands[0], node.shape + operands[0].shape[-1:]).reshape(node.size, -1)
            return [Step("random", row, node, node.param.family) for row in chances]
        if node.op in ("map", "random", "lookup", "bucket"):
            op = node.param if node.op == "map" else node.op
            param = node.param.family if node.op == "random" else node.param
            columns = [np.broadcast_to(x, node.shape).flat for x in operands]
            return [Step(op, args, node, param) for args in zip(*columns)]
        if node.op == "take":
            choices = operands[0].reshape(len(operands[0]), -1).T
            if node.size * len(operands[0]) > 4 * _MOST_STEPS:
                raise Declined("the program has too many steps to follow one by one")
            return [Step("take", (i, *column), node) for i in operands[1].flat for column in choices]
        if node.op == "bincount":
            args = (*operands[0].flat, *np.broadcast_to(operands[1], operands[0].shape).flat)
            return [Step("bincount", args, node, code) for code in range(node.size)]
        rows = [tuple(row) for row in operands[0].reshape(-1, operands[0].shape[-1])]
        if node.op == "reduce":
            return [Step(node.param, row, node) for row in rows]
        made: list[Step] = []
        for row in rows:
            for i, step in enumerate(row):
                running = node.op == "cumsum"
                args = (made[-1], step) if running and i else (step,) if running else row
                made.append(Step("sum" if running else node.op, args, node, i))
        return made


def _array(steps: Iterable[Step], node: Node) -> Array:
    return np.fromiter(steps, object, node.size).reshape(node.shape)


def below(roots: Iterable[Step]) -> set[Step]:
    """The steps and all that they read."""
    found, stack = set(), list(roots)
    while stack:
        if (step := stack.pop()) not in found:
            found.add(step)
            stack += step.args
    return found
