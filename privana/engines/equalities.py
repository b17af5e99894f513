"""Equalities on continuous values, with what can be undone taken off each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.continuity import Continuity
from privana.graph.kernels import close
from privana.graph.node import Array, Node
from privana.graph.rewriting import operand_at, source_of

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "negative": np.negative,
    "exp": np.log,
    "log": np.exp,
    "log1p": np.expm1,
    "log10": lambda v: 10.0**v,
    "log2": np.exp2,
    "sqrt": lambda v: np.where(v < 0, np.nan, v * v),
}


def simplified(conditions: Sequence[Node]) -> list[Node]:
    """The same conditions, with what can be undone taken off each observed continuous value.

    A clipped value seen inside its range is the value itself, and seen at the edge is an inequality.
    Each Jacobian met on the way is a constant, since the observed value is.
    """
    continuity = Continuity(conditions)
    found: list[Node] = []
    for condition in conditions:
        if not continuity.windowed(condition) or not any(side.op == "const" for side in condition.inputs):
            found.append(condition)
            continue
        seen, node = sorted(condition.inputs, key=lambda side: side.op != "const")
        index = np.arange(condition.size)
        values = operand_at(seen, condition.shape, index).param.astype(float)
        stack = [_Seen(node, source_of(node, condition.shape, index), values)]
        while stack:
            item = stack.pop()
            if not len(item.index):
                continue
            with np.errstate(all="ignore"):
                steps = list(_undone(item)) if item.node in continuity.possible else []
            found += [step for step in steps if isinstance(step, Node)] if steps else [item.condition()]
            stack += [step for step in steps if isinstance(step, _Seen)]
    return found


@dataclass(frozen=True)
class _Seen:
    """Some elements of a node, and the values that they were seen to have."""

    node: Node
    index: Array
    values: Array

    def condition(self, mask: Any = slice(None)) -> Node:
        return build.same(build.gather(self.node, self.index[mask]), self.values[mask])

    def operand(self, operand: Node, mask: Any = slice(None)) -> Node:
        return operand_at(operand, self.node.shape, self.index[mask])

    def into(self, operand: Node, values: Array, mask: Any = slice(None)) -> _Seen:
        return _Seen(operand, source_of(operand, self.node.shape, self.index[mask]), values[mask])


def _undone(seen: _Seen) -> Iterator[Node | _Seen]:
    node, values = seen.node, seen.values
    if node.op == "gather":
        yield _Seen(node.inputs[0], node.param.ravel()[seen.index], values)
    elif node.op == "concat":
        which = node.param.searchsorted(seen.index, "right") - 1
        for part in np.unique(which):
            yield _Seen(
                node.inputs[part], seen.index[which == part] - node.param[part], values[which == part]
            )
    elif node.op == "map" and node.param in _INVERSES:
        inner = _INVERSES[node.param](values)
        if np.isfinite(inner).all():
            yield seen.into(node.inputs[0], inner)
    elif node.applies("where") and any(branch.op == "const" for branch in node.inputs[1:]):
        test, yes, no = node.inputs
        fixed, other = (yes, no) if yes.op == "const" else (no, yes)
        differs = ~close(seen.operand(fixed).param, values)
        taken = build.truth(seen.operand(test, differs))
        yield from (taken if other is yes else build.negate(taken), seen.into(other, values, differs))
        yield seen.condition(~differs)
    elif node.op == "map" and sorted(side.op == "const" for side in node.inputs) == [False, True]:
        yield from _undone_with_constant(seen) if np.isfinite(values).all() else ()


def _undone_with_constant(seen: _Seen) -> Iterator[Node | _Seen]:
    node, values = seen.node, seen.values
    fixed, other = sorted(node.inputs, key=lambda side: side.op != "const")
    constant = seen.operand(fixed).param
    if node.applies("maximum", "minimum"):
        edge = close(constant, values)
        sign, beyond = (1, "less_equal") if node.param == "maximum" else (-1, "greater_equal")
        if (edge | (sign * values > sign * constant)).all():
            yield build.apply(beyond, seen.operand(other, edge), constant[edge])
            yield seen.into(other, values, ~edge)
        else:
            yield build.FALSE
    elif node.applies("multiply") and constant.all():
        yield seen.into(other, values / constant)
    elif node.applies("divide") and fixed is node.inputs[1] and constant.all():
        yield seen.into(other, values * constant)
