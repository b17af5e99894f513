"""Path conditions: the tests that hold where a piece of code runs."""

from __future__ import annotations

from privana.graph import build
from privana.graph.node import Node


class Path:
    """A conjunction of tests, as a branch of the tree of all paths. The root always holds."""

    __slots__ = ("_condition", "depth", "parent", "positive", "test")

    def __init__(self, parent: Path | None = None, test: Node = build.TRUE, positive: bool = True):
        self.parent, self.test, self.positive = parent, test, positive
        self.depth: int = parent.depth + 1 if parent else 0
        self._condition = None if parent else test

    @property
    def literal(self) -> Node:
        return self.test if self.positive else build.negate(self.test)

    @property
    def condition(self) -> Node:
        pending, path = [], self
        while path._condition is None:
            assert path.parent
            pending.append(path)
            path = path.parent
        condition = path._condition
        for path in reversed(pending):
            condition = path._condition = build.both(condition, path.literal)
        return condition

    def _at(self, depth: int) -> Path:
        path = self
        while path.parent and path.depth > depth:
            path = path.parent
        return path

    def implies(self, other: Path) -> bool:
        if other.parent is None or (self.positive and self.test is other._condition):
            return True
        return self._at(other.depth) is other

    def complements(self, other: Path) -> bool:
        return self.parent is other.parent and self.test is other.test and self.positive != other.positive

    def _below(self, ancestor: Path) -> Node:
        literals, path = [], self
        while path.parent and path is not ancestor:
            literals.append(path.literal)
            path = path.parent
        return build.both(*reversed(literals))

    def join(self, other: Path) -> tuple[Node, Path]:
        """For two exclusive paths: a test that tells this one from the other, and their union."""
        if self.parent and self.complements(other):
            return self.literal, self.parent
        depth = min(self.depth, other.depth)
        mine, theirs = self._at(depth), other._at(depth)
        while mine.parent is not theirs.parent:
            assert mine.parent and theirs.parent
            mine, theirs = mine.parent, theirs.parent
        fork = mine.parent or mine
        here = self._below(fork)
        union = Path(fork, build.either(here, other._below(fork)))
        return mine.literal if mine.complements(theirs) else here, union
