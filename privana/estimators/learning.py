"""What is left when outputs seldom repeat: lower bounds from a trained attacker, and nearest neighbours."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privana.engines.atoms import atoms_of
from privana.errors import InferenceError, SpecificationError
from privana.estimators.continuity import bin_edges, is_continuous
from privana.estimators.counting import affordable
from privana.estimators.exposure import never_shows
from privana.estimators.problem import Estimator, Problem
from privana.estimators.samples import Features, draw
from privana.graph import build
from privana.measures import learning, ratios
from privana.measures.bracket import Bracket
from privana.measures.counting import counted, counted_entropy
from privana.measures.scores import Information, dense

LEARNING_SECONDS = 5.0
EPSILON_SECONDS = 2.0


class TrainedAttacker(Estimator):
    name = "a trained attacker"
    tightens = True

    def average(self, problem: Problem) -> Bracket:
        source, question, goal = problem.source.changed(grace=True), problem.question, problem.goal
        seconds = source.cost(question.targets).seconds
        spare = min(LEARNING_SECONDS, source.budget.seconds / 4)
        width = sum(node.size for node in question.targets)
        draws = np.clip(min(spare / seconds, 2e6 / width), 200, learning.MOST_DRAWS / 2)
        samples = draw(source, question.targets, draws).rows(slice(learning.MOST_DRAWS))
        features = Features(question.outputs).of(samples)
        if not question.continuous:
            secrets = samples.codes(question.secret)
            score = goal.score_for(samples.examples(secrets))
            return learning.learnt_score(score, features, secrets, samples.groups, source.rng, source.budget)
        values = Features(question.secret).of(samples)
        finite = never_shows(problem)
        bound = learning.learnt_information(
            features, values, samples.groups, source.rng, source.budget, finite
        )
        if bound.low == math.inf:
            return bound
        # Counting bands of the secret needs no order among the outputs, and so serves labels and hashes.
        outputs = samples.codes(question.outputs)
        column = values[:, np.argmax([len(np.unique(column)) for column in values.T])]
        for bands in (4, 16, 64):
            edges = np.quantile(np.nan_to_num(column), np.arange(1, bands) / bands)
            found = counted(Information(), outputs, dense(edges.searchsorted(column)), samples.groups)
            value = min(found.value, found.low + found.chance)
            bound = bound.cut(replace(found, value=value, most=math.inf).lower_only())
        if is_continuous(source, question.outputs, samples):
            return bound
        # The information cannot exceed the entropy of a discrete output.
        return bound.within(0.0, counted_entropy(outputs, samples.groups).interval[1])

    def epsilon(self, problem: Problem) -> Bracket:
        source, question = problem.source, problem.question
        width = sum(node.size for node in question.targets)
        seconds = min(EPSILON_SECONDS, source.budget.seconds) / source.cost(question.targets).seconds
        samples = draw(source, question.targets, max(min(seconds, 200_000, 1e7 / width), 200))
        secrets, features = samples.codes(question.secret), Features(question.outputs).of(samples)
        columns = [*features.T[:8], learning.linear_score(features, secrets, samples.groups)]
        statistics = [dense(bin_edges(column, 32).searchsorted(column)) for column in columns]
        return ratios.sampled_epsilon([samples.codes(question.outputs), *statistics], secrets, samples.groups)


class NearestNeighbours(Estimator):
    name = "nearest neighbours"

    def entropy(self, problem: Problem) -> Bracket:
        problem.require(continuous=True)
        source, question = problem.source, problem.question
        seconds = source.cost(question.secret).seconds
        samples = draw(source, question.secret, affordable(source, 10 * seconds, learning.MOST_DRAWS))
        points = Features(question.secret).of(samples)
        if (
            points.shape[1] > learning.NEIGHBOUR_DIMENSIONS
            or samples.count < 50
            or not np.isfinite(points).all()
        ):
            raise SpecificationError(
                f"A differential entropy from draws needs 50 or more, of at most "
                f"{learning.NEIGHBOUR_DIMENSIONS} finite numbers each. Ask about fewer at once, or band them."
            )
        with np.errstate(all="ignore"):
            found = learning.neighbour_entropy(points, samples.groups)
        if math.isnan(found.high):
            raise InferenceError("The density soars too steeply to be measured from draws. Band the secret.")
        atoms = atoms_of(question.secret)
        if any(node in atoms and atoms[node].when is not build.FALSE for node in question.secret):
            found = replace(found, low=-math.inf)  # a point mass that was not drawn would make it so
        return replace(found, method=f"differential entropy, {found.method}")
