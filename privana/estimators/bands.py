"""A continuous secret, counted in bands."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privana.errors import Declined
from privana.estimators.continuity import any_soars, atoms, bin_edges
from privana.estimators.counting import POWER, affordable, by_counting, counted_divergence
from privana.estimators.problem import Estimator, Problem, Question
from privana.estimators.refinement import Look, until_precise
from privana.estimators.samples import Pool, draw, targets_of
from privana.graph import build
from privana.graph.analysis.affine import is_affine
from privana.graph.analysis.continuity import any_real, folds_nothing, is_traced, real_valued
from privana.graph.node import Array, ancestors
from privana.graph.operations import COMPARISONS
from privana.graph.patterns import fixed_law
from privana.measures import learning
from privana.measures.bracket import Bracket
from privana.measures.counting import counted
from privana.measures.scores import Information, dense

BANDS, DIVERGENCE_BANDS = 64, 48


class Bands(Estimator):
    name = "bands of the secret"

    def average(self, problem: Problem) -> Bracket:
        """For one number, where a discrete output depends smoothly on it."""
        problem.require(continuous=True)
        source, question = problem.source, problem.question
        smooth = folds_nothing([*question.targets, *source.conditions])
        if sum(node.size for node in question.secret) > 1 or not smooth:
            raise Declined("it takes one number as the secret, and an output that is traced")
        if any_real(question.outputs):
            return _in_cells(problem)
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


def _in_cells(problem: Problem) -> Bracket:
    """Bands of the secret against bins of one continuous output, where all that matters is linear.

    A linear map has no rare branch and no fine structure. If it shows the secret it does so everywhere,
    and then each refinement gains its full two bits.
    """
    source, question = problem.source, problem.question
    nodes = [*question.targets, *(side for test in source.conditions for side in test.inputs)]
    steps = [node for node in ancestors(nodes) if not is_affine(node)]
    linear = all(fixed_law(node) and not node.param.family.discrete for node in steps)
    linear &= all(test.applies(*COMPARISONS) for test in source.conditions)
    if not linear or sum(node.size for node in question.outputs) > 1 or any_soars(nodes):
        raise Declined("the continuous output is not one linear function of smooth draws")
    pool, cost = Pool(source, question.targets), source.cost(question.targets)

    def look(size: float) -> Look[Bracket]:
        samples = pool.up_to(size)
        count = 4 * int(np.clip(samples.count**0.5 / 16, 6, 64))
        axes = [samples.matrix(side).ravel() for side in (question.outputs, question.secret)]

        def of(cuts: slice) -> Bracket:
            outputs, secrets = (dense(bin_edges(axis, count)[cuts].searchsorted(axis)) for axis in axes)
            return replace(counted(Information(), outputs, secrets, samples.groups), most=math.inf)

        found = of(slice(None)).refined_from(of(slice(1, None, 4)))
        hopeless = found.high == math.inf and samples.count > 100_000
        return problem.goal.look(found, samples.count, samples.groups is None, hopeless)

    return until_precise(source, look, 16_000, cost, affordable(source, cost.seconds, 500_000), POWER)


def _edges(posterior: Array, prior: Array, count: int) -> Array:
    """Quantiles of both, and the posterior's ends, where its density may drop to nothing."""
    ends = np.nan_to_num([posterior.min(), posterior.max()])
    return np.unique(np.r_[bin_edges(posterior, count), bin_edges(prior, count // 4), ends])


def _has_atom(posterior: Array, groups: Array | None, prior: Array) -> bool:
    """Whether independent draws of the posterior share a value that the prior never gave."""
    if groups is not None:
        posterior = np.unique(np.column_stack([posterior, groups]), axis=0)[:, 0]
    return bool(len(np.setdiff1d(atoms(posterior), prior)))
