"""Equality on a continuous value: the limit of a shrinking window, where a point mass outweighs a density."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.engines.elements import operand_at, source_of
from privana.graph import build
from privana.graph.kernels import close
from privana.graph.node import Array, Node, ancestors

_STEPS = ("floor", "ceil", "trunc", "rint", "rint_product", "sign", "floor_divide", "heaviside")
_NOWHERE_FLAT = (
    *("negative", "positive", "absolute", "fabs", "sqrt", "square", "exp", "log", "log1p", "reciprocal"),
    *("cast", "multiply", "divide", "power", "maximum", "minimum", "sum", "prod", "max", "min"),
)
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "negative": np.negative,
    "exp": np.log,
    "log": np.exp,
    "log1p": np.expm1,
    "log10": lambda v: 10.0**v,
    "log2": np.exp2,
    "sqrt": lambda v: np.where(v < 0, np.nan, v * v),
}


class Continuity:
    """Which of the nodes under some roots take continuous values."""

    def __init__(self, roots: Sequence[Node]):
        self.possible: set[Node] = set()
        """The nodes that may have a density, perhaps beside point masses."""
        self.certain: set[Node] = set()
        """The nodes that have no point mass, unless terms cancel."""
        for node in ancestors(roots):
            if node.dtype.kind not in "fO" or node.applies(*_STEPS):
                continue
            sources = node.inputs[1:] if node.applies("where") else node.inputs
            if node.stochastic or any(source in self.possible for source in sources):
                self.possible.add(node)
                if self._has_no_mass(node, sources):
                    self.certain.add(node)

    def _has_no_mass(self, node: Node, sources: Sequence[Node]) -> bool:
        if node.applies("add", "subtract"):
            return any(source in self.certain for source in sources)
        if node.applies("multiply", "divide", "power"):
            sources = [source for source in sources if not (source.op == "const" and source.param.all())]
        elif node.op == "take":
            sources = sources[:1]
        elif not (node.op in ("gather", "concat", "sort", "cumsum") or node.applies("where", *_NOWHERE_FLAT)):
            return node.op == "random"
        return all(source in self.certain for source in sources)

    def windowed(self, test: Node) -> bool:
        """Whether a Boolean node is an equality that may hold only in the limit."""
        return test.applies("close", "equal") and any(side in self.possible for side in test.inputs)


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


def point_masses(conditions: Sequence[Node]) -> list[Node]:
    """The conditions without their alternatives of probability zero, where another alternative is left.

    If what is left can happen at all, it outweighs what was dropped, however rare it is.
    """
    continuity = Continuity(conditions)

    def null(test: Node) -> bool:
        sides = sorted(test.inputs, key=lambda side: side.op == "const")
        return continuity.windowed(test) and sides[0] in continuity.certain and sides[1].op == "const"

    def likeliest(condition: Node) -> tuple[Node, list[Node]]:
        options, stack = [], [condition]
        while stack:
            node = stack.pop()
            if node.applies("logical_or", "bitwise_or") and node.dtype == bool:
                stack += [build.truth(side) for side in node.inputs]
            elif continuity.windowed(node) and node.inputs[1].op == "const" and (split := _by_branch(node)):
                options += split
            else:
                options.append((build.TRUE, node))
        dropped = [test for _, test in options if null(test)]
        kept = [build.both(guard, test) for guard, test in options if test not in dropped]
        if not dropped or not kept or any(map(continuity.windowed, ancestors(kept))):
            return condition, []
        return build.either(*kept), dropped

    found = [likeliest(condition) for condition in conditions]
    if not any(dropped for _, dropped in found):
        return list(conditions)
    # An equality that the others imply does not have probability zero beside them.
    fixed = set(ancestors(filter(continuity.windowed, ancestors(kept for kept, _ in found))))

    def free(test: Node) -> bool:
        return any(
            node.stochastic and node not in fixed for node in ancestors([test]) if node.dtype.kind == "f"
        )

    return [kept if all(map(free, dropped)) else old for old, (kept, dropped) in zip(conditions, found)]


def _by_branch(equality: Node) -> list[tuple[Node, Node]]:
    value, seen = equality.inputs
    shape = value.shape
    if value.op == "gather" and np.array_equal(value.param.ravel(), np.arange(value.inputs[0].size)):
        value = value.inputs[0]
    if not value.applies("where") or (seen.size > 1 and shape != seen.shape):
        return []
    test, seen = build.truth(value.inputs[0]), build.reshape(seen, value.shape if seen.size > 1 else ())
    return [
        (test, build.same(value.inputs[1], seen)),
        (build.negate(test), build.same(value.inputs[2], seen)),
    ]
