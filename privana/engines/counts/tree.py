"""Factors arranged by the sets of kinds that they count, each set inside its parent's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from privana.engines.counts.factors import Factor, crossing, overlaps
from privana.engines.counts.kinds import Kinds
from privana.graph.node import Array


@dataclass(eq=False)
class Branch:
    kinds: Array
    factors: list[Factor] = field(default_factory=list)
    block: bool = False
    """Whether its factors read more than its total, so that its cells must be listed together."""
    children: list[Branch] = field(default_factory=list)
    """They divide its kinds among them, if there are any."""
    pin: int | None = None
    """Its total, if that is known."""

    def walk(self) -> list[Branch]:
        return [self, *(branch for child in self.children for branch in child.walk())]


def apart_from_presence(factors: Sequence[Factor], kinds: Kinds) -> tuple[list[Factor], list[Factor]]:
    """The factors for a tree, and the tests of presence that cut across it.

    A crosstab shows that each of its rows and columns has someone in it. Only one of the two directions
    can nest. The rarer rows and columns get the places, since the rest hardly ever matter.
    """
    sets, others = [factor.kinds for factor in factors], dict[int, list[int]]()
    for first, second in zip(*crossing(sets, kinds.count)):
        others.setdefault(int(first), []).append(int(second))
    kept = [not (factor.presence and i in others) for i, factor in enumerate(factors)]
    for i in sorted(others, key=lambda i: float(kinds.rates[sets[i]].sum())):
        kept[i] = kept[i] or not any(kept[j] for j in others[i])
    blocks = [factor.kinds for factor, keep in zip(factors, kept) if keep and not factor.plain]
    for i in others:  # one inside a block costs nothing
        kept[i] = kept[i] or any(np.isin(sets[i], block).all() for block in blocks[:50])
    return [f for f, keep in zip(factors, kept) if keep], [f for f, keep in zip(factors, kept) if not keep]


def tree_of(factors: Sequence[Factor], kinds: Kinds) -> Branch:
    """Sets that cut across each other are joined into blocks, until all the rest nest."""
    root = Branch(np.flatnonzero(~kinds.fixed))
    alike = {root.kinds.tobytes(): root}
    for factor in factors:
        branch = alike.setdefault(factor.kinds.tobytes(), Branch(factor.kinds))
        branch.factors.append(factor)
        branch.block |= not factor.plain
    branches = list(alike.values())
    while len(joined := _joined(branches, kinds.count)) < len(branches):
        branches = joined
    branches.sort(key=lambda branch: -len(branch.kinds))
    parent = np.zeros(kinds.count, int)
    for i, branch in enumerate(branches[1:], 1):
        branches[parent[branch.kinds[0]]].children.append(branch)
        parent[branch.kinds] = i
    for i, branch in enumerate(branches):
        pins = (factor.pin for factor in branch.factors if len(factor.kinds) == len(branch.kinds))
        branch.pin = next((pin for pin in pins if pin is not None), None)
        if branch.children and len(rest := branch.kinds[parent[branch.kinds] == i]):
            branch.children.append(Branch(rest))
    branches[0].pin = int(kinds.sizes[np.unique(kinds.group[root.kinds])].sum())
    return branches[0]


def _joined(branches: list[Branch], count: int) -> list[Branch]:
    sets, block = [branch.kinds for branch in branches], np.array([branch.block for branch in branches])
    first, second, holds = overlaps(sets, count)
    sizes = np.array([len(kinds) for kinds in sets])
    linked = np.where(holds, block[first], sizes[first] >= sizes[second])
    links = sparse.coo_array((np.ones(linked.sum()), (first[linked], second[linked])), (len(sets),) * 2)
    parts: dict[int, list[Branch]] = {}
    for branch, label in zip(branches, csgraph.connected_components(links, directed=False)[1]):
        parts.setdefault(label, []).append(branch)
    return [
        part[0]
        if len(part) == 1
        else Branch(
            np.unique(np.concatenate([b.kinds for b in part])), [f for b in part for f in b.factors], True
        )
        for part in parts.values()
    ]
