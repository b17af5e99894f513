"""Rewrites of a question that leave its answer as it is, read off the program's graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.dependence import Dependence
from privana.graph.analysis.support import finite_values
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import shuffled
from privana.graph.plan import Plan
from privana.queries.leakage.continuity import is_traced, real_valued
from privana.queries.leakage.question import Question
from privana.queries.leakage.readings import Reading, targets_of

MOST_KINDS = 64
"""Of record, for a shuffled or sorted column to be counted."""
Masks = dict[Node, Array]


def origins(nodes: Sequence[Node]) -> Masks:
    """The elements that the nodes only rearrange or repeat."""
    masks: Masks = {}
    stack = [(node, np.arange(node.size)) for node in reversed(nodes)]
    while stack:
        node, index = stack.pop()
        if node.op == "gather":
            stack.append((node.inputs[0], node.param.ravel()[index]))
        elif node.op == "concat":
            index = np.unique(index)
            pieces = np.split(index, index.searchsorted(node.param[1:]))
            parts = [(part, piece - start) for part, piece, start in zip(node.inputs, pieces, node.param)]
            stack += [pair for pair in parts[::-1] if len(pair[1])]
        elif node.op != "const" and len(index):
            masks.setdefault(node, np.zeros(node.shape, bool)).flat[index] = True
    return masks


def selected(masks: Mapping[Node, Array]) -> tuple[Node, ...]:
    return tuple(
        node if mask.all() else build.gather(node, np.flatnonzero(mask))
        for node, mask in masks.items()
        if mask.any()
    )


def patched(node: Node, mask: Array, patch: Node) -> Node:
    """The node with the masked elements taken, in order, from ``patch``."""
    index = build.positions(node.shape)
    index[mask] = node.size + np.arange(patch.size)
    return build.gather(build.concat([node, patch]), index)


def fixed_law(node: Node) -> bool:
    """Whether this is a random node whose elements are independent of all others."""
    return node.op == "random" and all(parameter.op == "const" for parameter in node.inputs)


def independent_questions(question: Question, conditions: Sequence[Node]) -> list[Question]:
    """One question for each independent part of the secret, with the outputs that may tell of it."""
    secret, outputs = origins(question.secret), origins(question.outputs)
    selection: Masks = {}
    for masks in (secret, outputs, origins(conditions)):
        for node, mask in masks.items():
            selection[node] = selection.get(node, False) | mask
    parts = Dependence(list(selection)).parts(selection)
    numbers = np.unique(np.concatenate([[], *(parts[node][mask] for node, mask in secret.items())]))
    found = []
    for mine, theirs in zip(by_part(secret, parts, numbers), by_part(outputs, parts, numbers)):
        found.append(Question(mine, theirs, question.continuous and not real_valued(mine).isdisjoint(mine)))
    return found


def by_part(masks: Masks, parts: Masks, numbers: Array) -> list[tuple[Node, ...]]:
    """The masked elements of each of the numbered parts."""
    found: dict[int, list[Node]] = {int(number): [] for number in numbers}
    for node, mask in masks.items():
        index = np.flatnonzero(mask & np.isin(parts[node], numbers))
        labels = parts[node].ravel()[index]
        order = np.argsort(labels, kind="stable")
        distinct, starts = np.unique(labels[order], return_index=True)
        for label, piece in zip(distinct, np.split(index[order], starts[1:])):
            found[int(label)].append(node if len(piece) == node.size else build.gather(node, piece))
    return [tuple(nodes) for nodes in found.values()]


def reduced(question: Question, conditions: Sequence[Node]) -> Question:
    """Without the outputs that are independent of the secret, and with counts for shuffled records."""
    outputs = [node for part in independent_questions(question, conditions) for node in part.outputs]
    masks = origins(outputs)
    return replace(question, outputs=selected(_unshuffled(masks, [*question.secret, *conditions])))


def _unshuffled(outputs: Masks, others: Sequence[Node]) -> Masks:
    """A random order that nothing else reads tells nothing. Neither does a sorted one."""
    readers = Counter(
        [*others, *(parent for node in ancestors([*outputs, *others]) for parent in node.inputs)]
    )
    tables: dict[Node, list[Node]] = {}
    for node, mask in outputs.items():
        if mask.all() and (node.op == "sort" and node.ndim == 1 or shuffled(node) and not readers[node]):
            tables.setdefault(node if node.op == "sort" else node.inputs[1], []).append(node)
    result = dict(outputs)
    for order, columns in tables.items():
        if order.op == "argsort" and (order in outputs or order.inputs[0] in outputs):
            continue
        if order.op == "sort" or (readers[order] == len(columns) and readers[order.inputs[0]] == 1):
            counts = _counts([column.inputs[0] for column in columns])
            if counts is not None:
                result = {node: mask for node, mask in result.items() if node not in columns}
                result |= origins([counts])
    return result


def _counts(tables: Sequence[Node]) -> Node | None:
    """How many records there are of each kind, or one column sorted if the kinds are too many."""
    records = tables[0].shape[0]
    columns = [
        build.gather(table, index)
        for table in tables
        for index in build.positions((records, table.size // records)).T
    ]
    supports = [finite_values(column, MOST_KINDS) for column in columns]
    kinds = math.prod(MOST_KINDS + 1 if values is None else len(values) for values in supports)
    if kinds > MOST_KINDS:
        return build.sort(columns[0]) if len(columns) == 1 and columns[0].dtype != object else None
    code = record_codes(columns, [values for values in supports if values is not None])
    return build.reduce("sum", code) if kinds == 2 else build.bincount(code, kinds)


def record_codes(columns: Sequence[Node], supports: Sequence[Array]) -> Node:
    """One code for each combination of the columns' values. Each support is sorted."""
    code = None
    for column, values in zip(columns, supports):
        plain = column.dtype.kind in "bi" and np.array_equal(values, np.arange(len(values)))
        own = build.cast(column, build.INT) if plain else build.bucket(column, values[:-1], "left")
        code = own if code is None else build.apply("add", build.apply("multiply", code, len(values)), own)
    assert code is not None
    return code


def secret_sources(secret: Sequence[Node]) -> Masks | None:
    """Independent random elements, if knowing the secret is the same as knowing those."""
    masks = origins(secret)
    if all(map(fixed_law, masks)):
        return masks
    if all(node.op == "lookup" and len(np.unique(node.param)) == len(node.param) for node in masks):
        return secret_sources(
            [build.gather(node.inputs[0], np.flatnonzero(mask)) for node, mask in masks.items()]
        )
    try:
        form = linear_form(secret)
    except TooLarge:
        return None
    used = np.bincount(form.matrix.indices, minlength=form.matrix.shape[1]) > 0
    masks = {node: used[span].reshape(node.shape) for node, span in form.columns.items() if used[span].any()}
    return masks if np.diff(form.matrix.indptr).max() <= 1 and all(map(fixed_law, masks)) else None


def decided_by(sources: Masks, dependence: Dependence) -> tuple[Masks, Masks]:
    """The elements that the sources decide alone, and those that other randomness reaches."""
    rest = {node: ~sources[node] if node in sources else True for node in dependence.nodes if node.stochastic}
    mixed, reached = dependence.downstream(rest), dependence.downstream(sources)
    return {node: reached[node] & ~mixed[node] for node in dependence.nodes}, mixed


def banded(question: Question, conditions: Sequence[Node]) -> Question:
    """The secret replaced by the discrete values through which alone it acts, such as its band.

    This keeps the mutual information and the divergence, but not the chance of a guess.
    """
    sources = secret_sources(question.secret)
    seen = dict.fromkeys([*question.outputs, *conditions], True)
    if not sources or not seen:
        return question
    dependence = Dependence(list(seen))
    own, mixed = decided_by(sources, dependence)
    needed = dependence.upstream(seen)
    read = dependence.read_by({node: mixed[node] & needed[node] for node in dependence.nodes})
    acting = selected({node: own[node] & (read[node] | (node in seen)) for node in dependence.nodes})
    acting = selected(origins(acting))
    if not real_valued(acting).isdisjoint(acting):
        return question
    if not question.continuous and not _is_coarser(acting, question.secret):
        return question
    return Question(acting, question.outputs, False)


def _is_coarser(acting: Sequence[Node], secret: Sequence[Node]) -> bool:
    """Whether it is worth the exchange. That is valid either way, so a few draws may decide."""
    nodes = targets_of(acting, secret)
    size = sum(node.size for node in secret)
    if not acting or not is_traced(nodes) or sum(node.size for node in acting) > max(size, 8):
        return not acting
    draws = int(np.clip(1e6 / size, 20, 500))
    reading = Reading(dict(zip(nodes, Plan(nodes).run(draws, np.random.default_rng(0)))), draws)
    return bool(reading.codes(acting).max() < reading.codes(secret).max())


def parts_given_secret(question: Question) -> list[tuple[Node, ...]]:
    """The outputs, divided into parts that are independent once the secret is known."""
    sources, outputs = secret_sources(question.secret), origins(question.outputs)
    if not sources or not outputs:
        return [question.outputs]
    dependence = Dependence(list(outputs))
    parts = dependence.parts(outputs, known=decided_by(sources, dependence)[0])
    return by_part(
        outputs, parts, np.unique(np.concatenate([parts[node][mask] for node, mask in outputs.items()]))
    )
