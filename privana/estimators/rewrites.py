"""Rewrites of a question that leave its answer as it is, read off the program's graph."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privana.errors import Declined
from privana.estimators.problem import Question
from privana.estimators.samples import Samples, targets_of
from privana.graph.analysis.continuity import any_real, is_traced
from privana.graph.analysis.dependence import Dependence
from privana.graph.analysis.differences import differenced
from privana.graph.analysis.exchangeability import without_order
from privana.graph.analysis.noise import without_null_noise
from privana.graph.analysis.sources import by_part, decided_by, independent_sources
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Node, ancestors
from privana.graph.plan import Plan
from privana.graph.rewriting import Masks, origins, selected
from privana.inference.source import Source

MOST_PARTS = 2000


def parts_of(source: Source, question: Question) -> list[Question]:
    """Independent parts of the secret, over which information adds up and chances multiply."""
    question = replace(question, named=None)
    with contextlib.suppress(Declined):
        if 1 < sum(node.size for node in question.secret) <= MOST_PARTS:
            return independent_questions(question, source.conditions) or [question]
    return [question]


def simplest(source: Source, question: Question, band: bool) -> Question:
    """The question ``reduced``, and perhaps ``banded``, if the source has a graph to read."""
    with contextlib.suppress(Declined):
        read = set(ancestors([*question.secret, *source.conditions]))
        question = replace(question, outputs=tuple(without_null_noise(question.outputs, read)))
        question = reduced(question, source.conditions) if question.outputs else question
        return banded(question, source.conditions) if band else question
    return question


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
        found.append(Question(mine, theirs, question.continuous and any_real(mine)))
    return found


def reduced(question: Question, conditions: Sequence[Node]) -> Question:
    """Without the outputs that are independent of the secret, and with counts for shuffled records."""
    options = dict.fromkeys([question.outputs, differenced(question.outputs)])
    parts = (independent_questions(replace(question, outputs=shown), conditions) for shown in options)
    kept = [[node for part in found for node in part.outputs] for found in parts]
    outputs = min(kept, key=lambda nodes: sum(node.size for node in nodes))
    return replace(
        question, outputs=selected(without_order(origins(outputs), [*question.secret, *conditions]))
    )


def banded(question: Question, conditions: Sequence[Node]) -> Question:
    """The secret replaced by the discrete values through which alone it acts, such as its band.

    This keeps the mutual information and the divergence, but not the chance of a guess.
    """
    sources = independent_sources(question.secret)
    seen = dict.fromkeys([*question.outputs, *conditions], True)
    if not sources or not seen:
        return question
    dependence = Dependence(list(seen))
    own, mixed = decided_by(sources, dependence)
    needed = dependence.upstream(seen)
    read = dependence.read_by({node: mixed[node] & needed[node] for node in dependence.nodes})
    acting = selected({node: own[node] & (read[node] | (node in seen)) for node in dependence.nodes})
    acting = selected(origins(acting))
    if any_real(acting):
        return question
    acting += tuple(sign for sign in negative_zeros(acting) if sign)  # a secret's two zeros are one value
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
    samples = Samples(dict(zip(nodes, Plan(nodes).run(draws, np.random.default_rng(0)))), draws)
    return bool(samples.codes(acting).max() < samples.codes(secret).max())


def parts_given_secret(question: Question) -> list[tuple[Node, ...]]:
    """The outputs, divided into parts that are independent once the secret is known."""
    sources, outputs = independent_sources(question.secret), origins(question.outputs)
    if not sources or not outputs:
        return [question.outputs]
    dependence = Dependence(list(outputs))
    parts = dependence.parts(outputs, known=decided_by(sources, dependence)[0])
    return by_part(
        outputs, parts, np.unique(np.concatenate([parts[node][mask] for node, mask in outputs.items()]))
    )
