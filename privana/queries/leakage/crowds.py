"""One record among many that are drawn alike, when the output does not depend on their order.

The output then tells no more than the number of records of each kind. Given those numbers, the target is
of kind c with a chance in proportion to count(c) * P(target is c) / P(another is c).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privana.graph import build
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled
from privana.graph.plan import Plan
from privana.measures.bracket import Bracket
from privana.queries.leakage.exact import averaged
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import Reading, draw, seconds_each
from privana.queries.leakage.reductions import fixed_law, origins
from privana.queries.leakage.surrogates import StandIn
from privana.queries.source import ProgramSource

MOST_CELLS = 2_000_000
"""Kinds that the target may be, times values of the secret."""
CHECKS = 4000
_SYMMETRIC = ("sum", "prod", "min", "max", "any", "all")


@dataclass(frozen=True)
class _Group:
    """Records with one law."""

    slots: Array
    values: Array
    chances: Array


@dataclass(frozen=True)
class Crowd:
    bracket: Bracket
    """The measure for an attacker who sees the counts."""
    attained: bool
    """Whether the output shows the counts. If not, it is an upper bound."""

    def capping(self, found: Bracket) -> Bracket:
        most = self.bracket.interval[1]
        if most >= found.interval[1]:
            return found
        method = f"{found.method.removeprefix('lower bound by ')}, capped by what the counts would tell"
        return replace(found.within(found.least, most), method=method)


def in_crowd(source: ProgramSource, question: Question, goal: Goal) -> Crowd | None:
    if source.conditions or question.continuous:
        return None
    for rows in ancestors(question.secret):
        groups = _groups(rows)
        if groups and (parts := _reads(rows, question)):
            return _measured(source, question, goal, rows, groups, *parts)
    return None


def _groups(rows: Node) -> list[_Group] | None:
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
        if values.min() < 0 or values.max() > 10 * MOST_CELLS:
            return None
        groups.append(_Group(own, values, chances[codes] / chances.sum()))
    return groups


def _reads(rows: Node, question: Question) -> tuple[list[Node], list[Node]] | None:
    """The picks of one record that the secret reads, and the nodes by which the outputs forget the order."""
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
    orders = Counter(node.inputs[1] for node in sinks if shuffled(node))
    for order, uses in orders.items():
        (keys,) = order.inputs
        if readers[order] != uses or readers[keys] != 1 or {order, keys} & set(question.targets):
            return None
    for node in sinks:
        counts = node.op == "bincount" and all(x in rowwise or _uniform(x) for x in node.inputs)
        if not (
            counts or node.op == "sort" or node.op == "reduce" and node.applies(*_SYMMETRIC) or shuffled(node)
        ):
            return None
    return picks, sinks


def _uniform(node: Node) -> bool:
    return node.op == "const" and len(np.unique(node.param)) == 1


def _per_value(rows: Node, columns: Sequence[Node], values: Array) -> Reading:
    """Each column's entry for a record with each of the values."""
    draws = -(-len(values) // rows.size)
    given = {rows: np.resize(values, (draws, rows.size))}
    found = Plan(columns, given=[rows]).run(draws, np.random.default_rng(0), given)
    return Reading({node: x.ravel()[: len(values)] for node, x in zip(columns, found)}, len(values))


def _measured(
    source: ProgramSource,
    question: Question,
    goal: Goal,
    rows: Node,
    groups: list[_Group],
    picks: list[Node],
    sinks: list[Node],
) -> Crowd | None:
    slot = picks[0].param.flat[0]
    target = next((group for group in groups if slot in group.slots), None)
    crowd = max(groups, key=lambda group: len(group.slots))  # to be told all other groups only helps
    others = crowd.slots[crowd.slots != slot]
    if target is None or not len(others):
        return None
    columns = list(dict.fromkeys(x for sink in sinks for x in sink.inputs[: 1 + (sink.op == "bincount")]))
    columns = [node for node in columns if node.op != "const"]
    values = np.r_[target.values, crowd.values]
    table = _per_value(rows, columns, values)
    kinds = np.unique(
        np.column_stack([np.unique(table[node], return_inverse=True)[1] for node in columns]),
        axis=0,
        return_inverse=True,
    )[1].ravel()
    # Kinds that the target cannot be tell nothing, and are counted as one.
    possible = np.unique(kinds[: len(target.values)])
    kinds = np.where(np.isin(kinds, possible), possible.searchsorted(kinds), len(possible))
    own, theirs = np.split(kinds, [len(target.values)])

    picked = _per_value(rows, [node.inputs[0] for node in picks], target.values)
    given = {n: np.repeat(picked[n.inputs[0]], n.size).reshape(-1, *n.shape) for n in picks}
    targets = question.secret_targets
    reading = Reading(dict(zip(targets, Plan(targets, picks).run(len(own), source.rng, given))), len(own))
    secrets = reading.codes(question.secret)
    if len(possible) * (secrets.max() + 1) > MOST_CELLS:
        return None
    joint = np.zeros((len(possible), secrets.max() + 1))
    np.add.at(joint, (own, secrets), target.chances)
    usual = np.bincount(theirs, crowd.chances, len(possible) + 1)
    score, prior = goal.score_for(reading.examples(secrets)), joint.sum(axis=0)
    odds = joint / np.maximum(usual[:-1], 1e-100)[:, None]

    def scores(draws: int) -> Array:
        counts = source.rng.multinomial(len(others), usual / usual.sum(), draws)[:, :-1]
        counts[np.arange(draws), source.rng.choice(own, draws, p=target.chances)] += 1
        belief = counts @ odds
        return score.expected_on_rows(belief / belief.sum(axis=1, keepdims=True), prior)

    seconds = 1e-7 * (len(possible) + len(prior)) + 1e-9 * joint.size
    bracket = averaged(source, goal, score, prior, scores, seconds)
    whole = len(others) + 1 == sum(len(group.slots) for group in groups)
    if whole and _shows_records(question, sinks):
        return Crowd(bracket, True)
    kind_of = np.full(values.max() + 1, len(possible))
    kind_of[values] = kinds
    counted = build.gather(build.lookup(kind_of, rows), np.r_[slot, others])
    missed = _misread(source, question, build.bincount(counted, len(possible))) * score.span(len(prior))
    if missed > goal.wanted(bracket) / 2:
        return Crowd(bracket, False)
    return Crowd(replace(bracket, low=bracket.low - missed), True)


def _shows_records(question: Question, sinks: Sequence[Node]) -> bool:
    """Whether the outputs hold every column that is read, in one shuffled order."""
    shown = origins(question.outputs)
    together = all(shuffled(node) for node in sinks) and len({node.inputs[1] for node in sinks}) == 1
    return together and all(node in shown and shown[node].all() for node in sinks)


def _misread(source: ProgramSource, question: Question, counts: Node) -> float:
    """A limit on how often the counts are not among the numbers of the output, each in its usual place."""
    outputs = question.outputs
    size = sum(node.size for node in outputs)
    slow = CHECKS * seconds_each(source, outputs) > source.settings.time_limit / 4
    if slow or not counts.size <= size <= 2000 or any(node.dtype == object for node in outputs):
        return 1.0
    pilot = draw(source, [counts, *outputs], CHECKS // 4)
    known = {column.tobytes(): i for i, column in enumerate(pilot.matrix(outputs).T.copy())}
    places = [known.get(column.tobytes()) for column in pilot.matrix([counts]).T.copy()]
    if None in places:
        return 1.0

    def agrees(reading: Reading) -> Array:
        return np.asarray((reading.matrix(outputs)[:, np.array(places)] == reading[counts]).all(axis=1))

    return StandIn(question, "counts", [counts, *outputs], agrees).disagreement(source, CHECKS)[1]
