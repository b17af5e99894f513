"""The information about a continuous secret that only shifts one noisy number, as it does a sum or a mean."""

from __future__ import annotations

import numpy as np

from privana.graph import build
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.dependence import Dependence
from privana.graph.node import Node
from privana.measures.bracket import Bracket
from privana.measures.convolution import shift_information
from privana.queries.leakage.held import constrained
from privana.queries.leakage.noise import Split
from privana.queries.leakage.question import Goal, Question
from privana.queries.leakage.readings import draw, joined, out_of_time, seconds_each
from privana.queries.leakage.reductions import Masks, decided_by, secret_sources
from privana.queries.leakage.sampled import affordable, more_draws
from privana.queries.source import ProgramSource


def by_convolution(source: ProgramSource, question: Question, goal: Goal, split: Split) -> Bracket | None:
    sources = secret_sources(question.secret)
    if split.tags or len(split.unmixing) > 1 or not sources:
        return None
    terms = None if constrained(sources, source.conditions)[1] else _terms(split, sources)
    if terms is None:
        return None
    seconds = seconds_each(source, terms)
    most = affordable(source, 2 * seconds)
    reading = draw(source, terms, np.clip(0.03 / seconds, 500, 30_000))
    while True:
        shifts, rests = (reading[term] for term in terms)
        found = shift_information(shifts, rests, split.noise.laws[0], reading.groups)
        if found is None:
            return None
        more = more_draws(found, goal, reading.count, 2 * seconds, most)
        if not more or out_of_time(source):
            return found
        reading = joined([reading, draw(source, terms, more)])


def _terms(split: Split, sources: Masks) -> list[Node] | None:
    """The signal as what the secret decides alone plus what it does not touch, if it is such a sum."""
    form = linear_form(split.signals)
    weights = form.matrix.toarray()[0] * split.unmixing.item()
    dependence = Dependence(list(form.columns))
    own, reached = decided_by(sources, dependence)[0], dependence.downstream(sources)
    mine, touched = (
        np.concatenate([np.empty(0, bool), *(masks[node].ravel() for node in form.columns)])
        for masks in (own, reached)
    )
    if (weights != 0)[touched & ~mine].any() or not weights[mine].any():
        return None
    atoms = build.concat(list(form.columns))
    return [
        build.reduce("sum", build.apply("multiply", weights[index], build.gather(atoms, index)))
        for index in (np.flatnonzero(mask & (weights != 0)) for mask in (mine, ~touched))
    ]
