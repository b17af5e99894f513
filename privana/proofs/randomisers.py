"""Local randomisers: all that the program learns of a record has first passed through a few coins.

The chances of each answer are then listed for each kind of record, and the rest is post-processing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from privana.budget import Budget
from privana.errors import Declined
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node
from privana.proofs.alignment import independent_parts
from privana.proofs.cases import MOST_CELLS, MOST_KINDS, cell, fill, local_terms, near, pieces_of
from privana.proofs.spans import Span
from privana.proofs.terms import Term, under


def local_epsilon(outputs: Sequence[Term], coins: dict[Term, tuple[Node, int]], budget: Budget) -> float:
    """The ``coins`` are ``input`` terms too, each with its random node and element."""
    terms = under(outputs)
    inputs = [term for term in terms if term.op == "input"]
    local = dict.fromkeys(local_terms(terms, inputs))
    read = [*outputs, *(arg for term in terms if term not in local for arg in term.args)]
    answers = [x for term in dict.fromkeys(read) for x in (term.args if term.op == "row" else [term])]
    answers = [term for term in answers if term in local and term.moved]
    if len(record := [term for term in inputs if term not in coins]) > 20:
        raise Declined("too many numbers change at once")
    stretches = {term: _stretches(term, list(local), budget) for term in inputs}
    kinds = math.prod(len(stretches[term][0]) for term in record)
    if not record or kinds > MOST_CELLS:
        raise Declined("a record has too many values")
    own = dict(zip(record, np.indices([len(stretches[x][0]) for x in record]).reshape(len(record), -1)))
    laws = []
    for part in independent_parts(answers, coins):
        steps = under(part)
        tossed = [term for term in steps if term in coins]
        shape = [kinds, *(len(stretches[term][0]) for term in tossed)]
        if math.prod(shape) > 10 * MOST_CELLS:
            raise Declined("the coins have too many outcomes")
        kind, *faces = np.indices(shape).reshape(len(shape), -1)
        index = {term: at[kind] for term, at in own.items()} | dict(zip(tossed, faces))
        spans = {term: cell(term, *(ends[at] for ends in stretches[term])) for term, at in index.items()}
        fill(spans, steps, budget)
        if not all(spans[term].exact.all() for term in part):
            raise Declined("an answer is not settled by the coins and the kind of record")
        values = np.array([np.broadcast_to(spans[term].low, kind.shape) for term in part]).view(np.int64)
        distinct, answer = np.unique(values, axis=1, return_inverse=True)
        if kinds * distinct.shape[1] > 10 * MOST_CELLS:
            raise Declined("there are too many answers")
        chances = [_chances(*coins[term], *stretches[term])[index[term]] for term in tossed]
        laws.append(np.zeros((kinds, distinct.shape[1])))
        np.add.at(laws[-1], (kind, answer.ravel()), math.prod(chances))
    if kinds <= MOST_KINDS:
        rows, allowed = (
            np.arange(kinds),
            near({x: cell(x, *(e[own[x]] for e in stretches[x])) for x in record}, kinds),
        )
    else:
        rows, allowed = np.unique(np.hstack(laws), axis=0, return_index=True)[1], np.asarray(True)
    budget.charge(1e-8 * len(rows) ** 2 * sum(law.shape[1] for law in laws), "comparing the kinds of record")
    logs = [np.log(law[rows]) for law in laws]
    ratios = sum(np.array([np.fmax.reduce(row - log, axis=1) for row in log]) for log in logs)
    return float(np.max(np.where(allowed, ratios, 0.0)))


def _stretches(term: Term, local: list[Term], budget: Budget) -> tuple[Array, Array]:
    """The pieces of an input's domain. Those of a real number are joined where no test tells them apart."""
    own = local_terms(local, [term])
    low, high = pieces_of(term, own, budget)
    if term.dtype.kind != "f" and (low == high).all():
        return low, high
    spans: dict[Term, Span] = {term: cell(term, low, high)}
    fill(spans, own, budget)
    tests = [np.broadcast_to(spans[x].low, low.shape) for x in own if x.dtype.kind == "b" or x.op == "bucket"]
    starts = np.flatnonzero(np.r_[True, np.diff(np.array([low == low, *tests], float)).any(axis=0)])
    return low[starts], high[np.r_[starts[1:] - 1, -1]]


def _chances(node: Node, i: int, low: Array, high: Array) -> Array:
    family = node.param.family
    codes = node.inputs[0].shape[-1:] if family is CATEGORICAL else ()
    law = [np.broadcast_to(x.param, node.shape + codes).reshape(node.size, *codes)[i] for x in node.inputs]
    if not family.discrete:
        return np.asarray(np.diff(np.r_[low, high[-1]]) / (law[1] - law[0]))
    if (low != high).any():
        raise Declined("a coin has too many faces")
    return np.asarray(np.exp(family.logp(low, *law)))
