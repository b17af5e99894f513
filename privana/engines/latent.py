"""The random elements that the observations touch, laid out as the rows of one matrix."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privana.engines.likelihood import Term, Weighted
from privana.engines.request import Effort, Request
from privana.graph import build
from privana.graph.analysis.dependence import Dependence
from privana.graph.families import CATEGORICAL, Family
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.graph.rewriting import assembled, drawn_apart, flat

_MOST_COLUMNS = 3


@dataclass(frozen=True)
class State:
    """Draws of the touched elements, one in each column."""

    values: Array
    results: dict[Node, Array]
    """The parts of the touched black boxes, with the draws first. A noisy one could not be run again."""

    @property
    def count(self) -> int:
        return int(self.values.shape[1])


def joined(first: State, second: State) -> State:
    results = {node: np.concatenate([value, second.results[node]]) for node, value in first.results.items()}
    return State(np.hstack([first.values, second.values]), results)


class Latent:
    """A model rewritten so that each random node is either wholly touched (a *site*) or not at all.

    Sites are vectors, parents first. The scalar noise of an unrolled loop is joined into one.
    """

    def __init__(self, model: Weighted):
        factors = model.factors
        touched = Dependence(factors).upstream(dict.fromkeys(factors, True))
        masks = {node: mask.ravel() for node, mask in touched.items() if node.op == "random" and mask.any()}
        heights = _heights(factors)
        groups: dict[object, list[Node]] = {}
        for node in masks:
            fixed = all(parameter.op == "const" for parameter in node.inputs)
            kind = node.param.family, heights[node], fixed, tuple(parameter.size for parameter in node.inputs)
            groups.setdefault(kind if node.size == 1 else node, []).append(node)
        members = sorted(groups.values(), key=lambda group: -heights[group[0]])
        changes: dict[Node, Node] = {}
        sites = [_site(group, masks, changes) for group in members]
        self.model, self.sites = model.rewritten(changes, sites)
        self.heights = {site: heights[group[0]] for site, group in zip(self.sites, members)}
        """The longest chain of randomness that hangs from each site. Sites of one height are independent."""
        ends = np.cumsum([0, *(site.size for site in sites)])
        self.size = int(ends[-1])
        self.rows = {site: slice(*span) for site, span in zip(self.sites, zip(ends, ends[1:]))}
        self.site_of = np.repeat(np.arange(len(sites)), np.diff(ends))
        self.records = _records([(group[0], masks[group[0]], end) for group, end in zip(members, ends)])
        """For each length that several inputs share, the rows of each record."""
        self.discrete = np.array([site.param.family.discrete for site in sites], bool)[self.site_of]
        self.labelled = [
            (rows, label)
            for table in self.records
            for rows in table.T[~self.discrete[table[0]]][:_MOST_COLUMNS]
            for label in table.T[self.discrete[table[0]]][:_MOST_COLUMNS]
        ]
        """Each continuous column of some records, with each discrete one that may put them in groups."""
        factors = self.model.factors
        self.weights = [*map(_readers, self.model.terms), *self.model.log_jacobians]
        """Stand-ins, element for element, for the log weights."""
        self.dependence = Dependence([*factors, *self.weights, *self.sites])
        self.parts = self.dependence.parts(dict.fromkeys([*factors, *self.weights], True))
        """For each element of each node, the independent part that it belongs to."""
        boxes = {node for node, part in self.parts.items() if node.op == "blackbox" and part >= 0}
        everything = ancestors([*factors, *self.model.request.targets])
        self.results = [node for node in everything if node.op == "part" and node.inputs[0] in boxes]
        self.noisy = list({part.inputs[0]: None for part in self.results if part.inputs[0].param.noisy})
        """The touched black boxes that draw noise of their own."""
        self.known = frozenset([*self.sites, *self.results])
        self.part_of_row = labels(self.parts, self.sites)
        self.part_count = 1 + max(int(part.max(initial=-1)) for part in self.parts.values())
        self._forward = Plan([*self.sites, *self.results])
        self._weights = Plan(factors[len(self.model.request.conditions) :], self.known)
        self._targets = Plan(self.model.request.targets, self.known)
        self.forward_seconds = self._forward.cost.nominal
        self.weight_seconds = self._weights.cost.nominal + 1e-8 * sum(node.size for node in self.weights)

        self.events = 0
        """How many elements at the start of the conditions are those of the event that was last given."""

    def given(self, event: Node, parts: Array) -> Latent:
        """The same rows under one more condition. Each of its elements reads only one of these parts."""
        other, request = copy.copy(self), self.model.request
        other.model = replace(self.model, request=Request(request.targets, (event, *request.conditions)))
        other.dependence = Dependence([*other.model.factors, *self.weights, *self.sites])
        other.parts, other.events = {**self.parts, event: parts}, event.size
        return other

    def draw(self, count: int, effort: Effort) -> State:
        """Draws from the prior."""
        drawn = effort.run(self._forward, count)
        values = np.empty((self.size, count))
        for site, value in zip(self.sites, drawn):
            values[self.rows[site]] = value.T
        return State(values, dict(zip(self.results, map(np.array, drawn[len(self.sites) :]))))

    def run(
        self, plan: Plan, state: State, effort: Effort, columns: Array | slice = slice(None)
    ) -> list[Array]:
        """Evaluate a plan whose given nodes are sites and results. Its values have the draws first."""
        given = {
            node: state.values[self.rows[node], columns].T
            if node in self.rows
            else state.results[node][columns]
            for node in plan.given
        }
        return effort.run(plan, len(np.arange(state.count)[columns]), given)

    def targets(self, state: State, effort: Effort) -> list[Array]:
        """The targets in each draw. What the observations do not touch is drawn now."""
        return self.run(self._targets, state, effort)

    def log_weights(self, state: State, effort: Effort) -> Array:
        """The elements of the terms and then of the Jacobians, with the draws last."""
        values = iter(self.run(self._weights, state, effort))
        found = [np.empty((0, state.count))]
        for term in self.model.terms:
            x = next(values).T
            found.append(
                log_density(
                    term.family, x, *(draws_last(term.family, p, next(values)) for p in term.parameters)
                )
            )
        # An infinite Jacobian comes from a factor of zero, which cannot give the observed product.
        return np.concatenate([*found, *(np.where(value < np.inf, value, -np.inf).T for value in values)])

    def select(self, state: State, columns: Array) -> State:
        """Draws made from, for each independent part, its own row of ``columns``."""
        if self.part_count == 1:
            values = state.values.take(columns[0], axis=1)
        else:
            values = np.take_along_axis(state.values, columns[self.part_of_row], axis=1)
        results = {node: old[columns[self.parts[node.inputs[0]]]] for node, old in state.results.items()}
        return State(values, results)


def log_density(family: Family, x: Array, *parameters: Any) -> Array:
    """``family.logp``, with what is undefined ruled out."""
    return np.asarray(np.fmax(family.logp(x, *parameters), -np.inf))


def draws_last(family: Family, parameter: Node, value: Array) -> Array:
    """A parameter's draws, shaped to broadcast against a matrix of elements by draws."""
    value = parameter.param[None] if parameter.op == "const" else value
    rows = value.ndim > 1 + (family is CATEGORICAL)
    return value.swapaxes(0, 1) if rows else value[None]


def labels(numbers: dict[Node, Array], nodes: Sequence[Node]) -> Array:
    """The numbers that ``Dependence`` gave to the elements of some nodes, end to end."""
    return np.concatenate([np.empty(0, int), *(numbers[node].ravel() for node in nodes)])


def _readers(term: Term) -> Node:
    """A node with each element reading just what the same element of the term does."""
    rows = term.family is CATEGORICAL
    read = [build.reduce("sum", parameter) if rows else parameter for parameter in term.parameters]
    return Node("map", (term.value, *read), "add", term.value.shape, build.FLOAT)


def _heights(roots: Sequence[Node]) -> dict[Node, int]:
    order = ancestors(roots)
    heights = dict.fromkeys(order, 0)
    for node in reversed(order):
        height = heights[node] + (node.op == "random")
        for parent in node.inputs:
            heights[parent] = max(heights[parent], height)
    return heights


def _site(group: list[Node], masks: dict[Node, Array], changes: dict[Node, Node]) -> Node:
    first = group[0]
    if len(group) == 1:
        mask = masks[first]
        site = drawn_apart(first, np.flatnonzero(mask))
        changes[first] = assembled(first, mask, site, drawn_apart(first, np.flatnonzero(~mask)))
        return site
    columns = [[flat(parameter) for parameter in column] for column in zip(*(node.inputs for node in group))]
    join = build.stack if first.param.family is CATEGORICAL else build.concat
    site = Node("random", tuple(map(join, columns)), first.param, (len(group),), first.dtype)
    changes.update({node: build.gather(site, np.full(node.shape, i)) for i, node in enumerate(group)})
    return site


def _records(sites: list[tuple[Node, Array, int]]) -> list[Array]:
    columns: dict[int, list[Array]] = {}
    for node, mask, start in sites:
        if node.shape and node.shape[0] > 1:
            rows = np.where(mask, start + np.cumsum(mask) - 1, -1)
            columns.setdefault(node.shape[0], []).append(rows.reshape(node.shape[0], -1))
    tables = [np.hstack(parts) for parts in columns.values()]
    tables = [table[:, (table >= 0).any(axis=0)] for table in tables]
    tables = [table[(table >= 0).all(axis=1)] for table in tables]
    return [table for table in tables if min(table.shape) > 1]
