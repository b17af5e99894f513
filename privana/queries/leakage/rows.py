"""Finds, in a question's graph, a vector of independent records of which the secret reads one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled
from privana.graph.plan import Plan
from privana.queries.leakage.question import Question
from privana.queries.leakage.reductions import fixed_law

LARGEST_CODE = 20_000_000
_SYMMETRIC = ("sum", "prod", "min", "max", "any", "all")


@dataclass(frozen=True)
class Group:
    """Records with one law."""

    slots: Array
    values: Array
    chances: Array


@dataclass(frozen=True)
class Rows:
    node: Node
    """A code for each record."""
    groups: list[Group]
    columns: frozenset[Node]
    """The nodes that apply one function to each record."""
    picks: list[Node]
    """The gathers by which the secret reads its record."""
    sinks: list[Node]
    """The nodes by which the outputs read the columns."""
    symmetric: bool
    """Whether the graph shows that every sink forgets the order."""

    @property
    def slot(self) -> int:
        return int(self.picks[0].param.flat[0])

    def entries(self, columns: Sequence[Node], values: Array) -> list[Array]:
        """Each column's entry for a record with each of these codes."""
        draws = -(-len(values) // self.node.size)
        given = {self.node: np.resize(values, (draws, self.node.size))}
        found = Plan(columns, given=[self.node]).run(draws, np.random.default_rng(0), given)
        return [entries.ravel()[: len(values)] for entries in found]

    def reordered(self, outputs: Sequence[Node]) -> dict[Node, Node]:
        """The column whose entries each output holds in another order, some perhaps blanked."""
        found = {}
        for output in outputs:
            node = output
            while node.shape == self.node.shape and (node.op == "take" or node.applies("where")):
                if (node := node.inputs[node.op != "take"]) in self.columns:
                    found[output] = node
                    break
        return found


def rows_of(question: Question) -> Rows | None:
    for node in ancestors(question.secret):
        if (groups := _groups(node)) and (found := _reads(node, groups, question)):
            return found
    return None


def _groups(rows: Node) -> list[Group] | None:
    """If each element is a code that is fixed or drawn independently."""
    if rows.ndim != 1 or rows.size < 3 or rows.dtype.kind != "i":
        return None
    slots, joined = np.arange(rows.size), rows
    if rows.op == "gather" and rows.inputs[0].size == rows.size == len(np.unique(rows.param)):
        slots, joined = rows.param.argsort(), rows.inputs[0]
    parts = joined.inputs if joined.op == "concat" else (joined,)
    groups, seen = [], set()
    for part, own in zip(parts, np.split(slots, np.cumsum([part.size for part in parts]))):
        if part.op == "const":
            continue
        node = part.inputs[0] if part.op == "lookup" else part
        if (
            not fixed_law(node)
            or node.param.family is not CATEGORICAL
            or node.inputs[0].ndim > 1
            or node in seen
        ):
            return None
        seen.add(node)
        chances = node.inputs[0].param
        codes = np.flatnonzero(chances)
        values = part.param.take(codes, mode="clip") if part.op == "lookup" else codes
        if values.min() < 0 or values.max() > LARGEST_CODE:
            return None
        groups.append(Group(own, values, chances[codes] / chances.sum()))
    return groups


def _reads(rows: Node, groups: list[Group], question: Question) -> Rows | None:
    nodes = ancestors(question.targets, stop={rows})
    if {node for node in ancestors([rows]) if node.op != "const"}.intersection(nodes) != {rows}:
        return None
    rowwise, readers = {rows}, Counter(parent for node in nodes for parent in node.inputs)
    for node in nodes:
        alike = (parent in rowwise or _uniform(parent) for parent in node.inputs)
        if node.op in ("map", "lookup", "bucket") and node.shape == rows.shape and all(alike):
            rowwise.add(node)

    def leaving(roots: Sequence[Node]) -> list[Node]:
        outer = [node for node in ancestors(roots, stop=rowwise) if node not in rowwise]
        return [node for node in outer if not rowwise.isdisjoint(node.inputs)]

    picks, sinks = leaving(question.secret_targets), leaving(question.outputs)
    if not picks or not sinks or not rowwise.isdisjoint(question.targets):
        return None
    if any(node.op != "gather" for node in picks) or len({i for n in picks for i in n.param.flat}) != 1:
        return None
    if any(node.stochastic for node in ancestors(question.secret_targets, stop=picks)):
        return None
    return Rows(rows, groups, frozenset(rowwise), picks, sinks, _symmetric(question, rowwise, sinks, readers))


def _symmetric(question: Question, rowwise: set[Node], sinks: list[Node], readers: Counter[Node]) -> bool:
    for order, uses in Counter(node.inputs[1] for node in sinks if shuffled(node)).items():
        (keys,) = order.inputs
        if readers[order] != uses or readers[keys] != 1 or {order, keys} & set(question.targets):
            return False
    return all(
        (node.op == "bincount" and all(x in rowwise or _uniform(x) for x in node.inputs))
        or (node.op == "reduce" and node.applies(*_SYMMETRIC))
        or node.op == "sort"
        or shuffled(node)
        for node in sinks
    )


def _uniform(node: Node) -> bool:
    return node.op == "const" and len(np.unique(node.param)) == 1
