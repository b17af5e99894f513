"""A continuous secret, counted in bands."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privana.errors import Declined
from privana.estimators.continuity import atoms, bin_edges
from privana.estimators.counting import by_counting, counted_divergence
from privana.estimators.problem import Estimator, Problem, Question
from privana.estimators.samples import (
    draw,
    targets_of,
)
from privana.graph import build
from privana.graph.analysis.continuity import (
    any_real,
    folds_nothing,
    is_traced,
    real_valued,
)
from privana.graph.node import Array
from privana.measures import learning
from privana.measures.bracket import Bracket

BANDS, DIVERGENCE_BANDS = 64, 48


class Bands(Estimator):
    name = "bands of the secret"

    def average(self, problem: Problem) -> Bracket:
        """For one number, where a discrete output depends smoothly on it."""
        problem.require(continuous=True)
        source, question = problem.source, problem.question
        smooth = folds_nothing([*question.targets, *source.conditions])
        if sum(node.size for node in question.secret) > 1 or any_real(question.outputs) or not smooth:
            raise Declined("it takes one number as the secret, and a discrete output that is traced")
        edges = bin_edges(draw(source, question.secret, 10_000).matrix(question.secret).ravel(), BANDS)
        fine, coarse = (
            by_counting(
                Problem(source, Question((band,), question.outputs, False), problem.goal.tightened(0.5))
            )
            for band in (build.bucket(question.secret[0], cuts, "left") for cuts in (edges, edges[1::4]))
        )
        return replace(fine.refined_from(coarse), most=math.inf)

    def divergence(self, problem: Problem) -> Bracket:
        problem.require(continuous=True)
        source, before, nodes = problem.source, problem.source.before(), targets_of(problem.question.secret)
        real = real_valued(nodes)
        axes = [node for node in nodes if node in real and node.dtype != object]
        late, early = (draw(side, nodes, 4000) for side in (source, before))
        if any(_has_atom(x, late.groups, y) for x, y in zip(late.matrix(axes).T, early.matrix(axes).T)):
            return Bracket(math.inf, math.inf, math.inf, "the release may repeat the secret")
        columns = [build.gather(node, i) for node in axes for i in range(node.size)][
            : learning.NEIGHBOUR_DIMENSIONS
        ]
        count = (
            max(int(DIVERGENCE_BANDS ** (1 / max(len(columns), 1))), 3)
            if len(columns) > 1
            else DIVERGENCE_BANDS
        )
        bands = [
            build.bucket(column, _edges(x, y, count), "left")
            for column, x, y in zip(columns, late.matrix(axes).T, early.matrix(axes).T)
        ]
        bands += [node for node in nodes if node not in real]
        if (
            sum(node.size for node in nodes) == 1
            and is_traced(nodes)
            and folds_nothing([*nodes, *source.conditions])
        ):
            return counted_divergence(problem, bands, bands[0])
        return replace(counted_divergence(problem, bands).lower_only(), method=self.name)


def _edges(posterior: Array, prior: Array, count: int) -> Array:
    """Quantiles of both, and the posterior's ends, where its density may drop to nothing."""
    ends = np.nan_to_num([posterior.min(), posterior.max()])
    return np.unique(np.r_[bin_edges(posterior, count), bin_edges(prior, count // 4), ends])


def _has_atom(posterior: Array, groups: Array | None, prior: Array) -> bool:
    """Whether independent draws of the posterior share a value that the prior never gave."""
    if groups is not None:
        posterior = np.unique(np.column_stack([posterior, groups]), axis=0)[:, 0]
    return bool(len(np.setdiff1d(atoms(posterior), prior)))
