"""The world in which the record is in the data, and the one in which a fresh draw takes its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from privana.attacks.membership.record import Cell, Placed
from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.analysis.continuity import any_real
from privana.graph.node import Node
from privana.graph.patterns import conjuncts
from privana.graph.rewriting import substitute
from privana.inference.source import ProgramSource

CONTRADICTED = "What is assumed cannot hold with this record in the data. Change one of the two."


@dataclass(frozen=True)
class World:
    """A belief, and what some nodes of the program have become in it."""

    source: ProgramSource
    nodes: list[Node]


@dataclass(frozen=True)
class Worlds:
    """Both come from one graph, so an output is laid out alike in each.

    What is assumed holds in each world, and does not change their odds.
    """

    source: ProgramSource
    placed: Placed

    def pair(self, nodes: Sequence[Node]) -> tuple[World, World]:
        """With the record, and without it."""
        member, cells = self.placed.member, self.placed.cells
        inside = self._first(lambda cell: build.const(cell.entry)) | {member: build.const(1)}
        outside = {cell.either: cell.column for cell in cells} | {member: build.const(0)}
        return self._changed(nodes, inside), self._changed(nodes, outside)

    def either(self, nodes: Sequence[Node]) -> World:
        """One or the other. A continuous column is split, so that its other records may serve as noise."""
        if not any_real([cell.column for cell in self.placed.cells]):
            return self._changed(nodes, {})
        heads, first = build.truth(self.placed.member), build.const(0)
        changes = self._first(lambda cell: build.where(heads, cell.entry, build.take(cell.column, first)))
        return self._changed(nodes, changes)

    def _first(self, entry: Callable[[Cell], Node]) -> dict[Node, Node]:
        return {cell.either: cell.with_first(entry(cell)) for cell in self.placed.cells}

    def _changed(self, nodes: Sequence[Node], changes: dict[Node, Node]) -> World:
        # In one pass, because a random node that reads the record is made anew.
        roots, source = substitute([*nodes, *self.source.conditions], changes), self.source
        conditions = tuple(conjuncts(roots[len(nodes) :]))
        if any(test.op == "const" for test in conditions):
            raise SpecificationError(CONTRADICTED)
        own = ProgramSource(source.model, conditions, source.settings, source.budget)
        own.rng, own.decisions = source.rng, source.decisions
        return World(own, roots[: len(nodes)])
