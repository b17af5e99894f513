"""The information about a continuous secret that only shifts one noisy number, as it does a sum or a mean."""

from __future__ import annotations

import numpy as np

from privana.errors import Declined
from privana.estimators.counting import affordable
from privana.estimators.problem import Estimator, Problem
from privana.estimators.refinement import Look, until_precise
from privana.estimators.samples import Pool
from privana.graph import build
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.dependence import Dependence
from privana.graph.analysis.noise import Split
from privana.graph.analysis.sources import constrained, decided_by, independent_sources
from privana.graph.node import Node
from privana.graph.rewriting import Masks
from privana.measures.bracket import Bracket
from privana.measures.convolution import shift_information, soars


class Convolution(Estimator):
    name = "convolution"

    def average(self, problem: Problem) -> Bracket:
        problem.require(continuous=True)
        source, noise, sources = problem.source, problem.noisy(), independent_sources(problem.question.secret)
        alone = (
            not noise.tags
            and len(noise.laws) == 1
            and sources
            and not constrained(sources, source.conditions)[1]
        )
        if not (alone and sources and (terms := _terms(noise, sources))):
            raise Declined("the secret does more than shift one noisy number")
        if soars(noise.laws[0]):
            raise Declined("the noise's density soars, which no lattice resolves")
        pool, cost = Pool(source, terms), source.cost(terms)

        def look(size: float) -> Look[Bracket]:
            samples = pool.up_to(size)
            if not np.isfinite(samples.matrix(terms)).all() or samples.count < 100:
                raise Declined("the signal is sometimes NaN or infinite, or there is no time to draw it")
            found = shift_information(samples[terms[0]], samples[terms[1]], noise.laws[0], samples.groups)
            if found is None:
                raise Declined("the noise is too narrow for a lattice that spans the signal")
            return problem.goal.look(found, samples.count, samples.groups is None)

        first = float(np.clip(0.03 / cost.seconds, 1000, 30_000))
        return until_precise(
            source,
            look,
            first,
            cost._replace(traced=2 * cost.traced),
            affordable(source, 2 * cost.seconds),
            1.6,
        )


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
