"""Shrinking a network for one query: impossible states, observed variables and barren variables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ImpossibleObservation, TooLarge
from ..factors import Factor, Plan, plan_propagation
from ..factors.messages import Positions
from ..factors.weights import Array
from .node import Node

# A plan is worth shrinking when running it takes this many times as long as shrinking it.
_WORTH_REPLANNING = 4
_PRUNING_COST = 6  # for each entry of a table, in the units of `Plan.cost`
# Two parts replace one when they cost less than this share of it.
_WORTH_SPLITTING = 0.5


def is_cheap(plan: Plan, memory_limit: float) -> bool:
    shrinking = plan.planning_cost + _PRUNING_COST * plan.given_entries
    return plan.memory <= memory_limit and plan.cost <= _WORTH_REPLANNING * shrinking


def possible_states(nodes: Mapping[str, Node], findings: Mapping[str, Array]) -> dict[str, Positions]:
    """The states left to each variable that has lost some, after a sweep down the network and one back up.

    Only states of posterior probability zero are lost. An observed variable keeps one, which takes it out of
    the plan.
    """
    kept = {name: np.flatnonzero(logs > -np.inf) for name, logs in findings.items() if logs.min() == -np.inf}
    with_zeros = [node for node in nodes.values() if not node.table.all()]
    settled: dict[str, list[int]] = {}

    def counts(family: Sequence[str]) -> list[int]:
        return [len(kept.get(name, nodes[name].states)) for name in family]

    for node in with_zeros + with_zeros[::-1]:
        family = (*node.parents, node.name)
        if settled.get(node.name) == counts(family):
            continue
        allowed = restricted(node.table, family, kept) > 0
        for name in family:
            # Folding the leading axis away leaves less to search for the next variable.
            alive, allowed = allowed.any(tuple(range(1, allowed.ndim))), np.asarray(allowed.any(0))
            if not alive.all():
                kept[name] = kept[name][alive] if name in kept else np.flatnonzero(alive)
        settled[node.name] = counts(family)
    for name, positions in kept.items():
        if not len(positions):
            raise ImpossibleObservation(
                f"The evidence has probability zero: it leaves {name!r} no possible state. "
                "Look for findings that conflict, given the model."
            )
    return kept


def restricted(table: Array, variables: Sequence[str], kept: Mapping[str, Positions]) -> Array:
    for axis, name in enumerate(variables):
        if name in kept:
            table = table.take(kept[name], axis)
    return table


@dataclass(frozen=True)
class Part:
    """Some variables with all their ancestors. Those left out are barren: their tables sum to 1."""

    names: list[str]
    plan: Plan


@dataclass(frozen=True)
class Pruner:
    """Plans the parts of a network that some targets need, given that ``observed`` have findings."""

    nodes: Mapping[str, Node]
    factors: Mapping[str, Factor]
    observed: Sequence[str]
    memory_limit: float

    def part(self, targets: Iterable[str], effort: float = 0.5) -> Part:
        needed = {*targets, *self.observed}
        for name in reversed(list(self.nodes)):
            if name in needed:
                needed.update(self.nodes[name].parents)
        names = [name for name in self.nodes if name in needed]
        sizes = {name: self.factors[name].values.shape[-1] for name in names}
        return Part(names, plan_propagation([self.factors[n].variables for n in names], sizes, effort=effort))

    def cover(self, targets: Sequence[str]) -> list[Part]:
        """Parts that hold all the targets between them.

        An unobserved child ties its parents together only for the sake of its own marginal. So two parts with
        half of the childless targets each are often far smaller than one with all.
        """
        parents = {parent for name in targets for parent in self.nodes[name].parents}
        ends = [name for name in targets if name not in parents and name not in self.observed]
        whole = self._estimate(ends) if len(ends) > 1 else None
        if len(ends) > 1 and (whole is None or whole.plan.memory > self.memory_limit):
            self.part([]).plan.check(self.memory_limit)  # every part holds this one, so refuse early
        return self._split(ends, whole)

    def _split(self, ends: list[str], whole: Part | None) -> list[Part]:
        # The first part stays in memory while the others run, so each may take half.
        limit = self.memory_limit / 2
        if whole and is_cheap(whole.plan, limit):
            return [whole]
        if len(ends) > 1:
            halves = [
                (half, self._estimate(half)) for half in (ends[: len(ends) // 2], ends[len(ends) // 2 :])
            ]
            cost = sum(part.plan.cost + part.plan.planning_cost if part else math.inf for _, part in halves)
            if whole is None or whole.plan.memory > limit or cost < _WORTH_SPLITTING * whole.plan.cost:
                return [part for half in halves for part in self._split(*half)]
        best = self.part(ends)
        best.plan.check(self.memory_limit)
        return [best]

    def _estimate(self, ends: list[str]) -> Part | None:
        try:
            return self.part(ends, effort=0)
        except TooLarge:
            return None
