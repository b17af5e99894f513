"""Nested Monte Carlo for a discrete secret: a pool of other runs gives each noisy output's density."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from privana.estimators.problem import Estimator, Problem
from privana.estimators.quadrature import mixture_of
from privana.estimators.refinement import Look, until_precise
from privana.estimators.samples import draw, targets_of
from privana.graph.analysis.noise import Split
from privana.graph.cost import Cost
from privana.graph.node import Array, Node
from privana.measures.bracket import Bracket, standard_error, unseen_share
from privana.measures.counting import counted_entropy
from privana.measures.nested import pooled_scores
from privana.measures.scores import Score

_POOL, _TESTS, _POOLS = 500, 100, 12


def grown(
    problem: Problem,
    attempt: Callable[[int, int], Bracket],
    first: tuple[int, int],
    cost: Cost,
    power: float = 2,
    most: float = math.inf,
) -> Bracket:
    """Make fresh attempts, with more outer draws against chance error and more inner ones against bias.

    Halving the chance error takes ``2**power`` times the outer draws.
    """
    goal, most = problem.goal, min(most, problem.source.budget.seconds / 2 / cost.seconds)
    sizes, plan = np.array(first, float), np.ones(2)

    def factors(bracket: Bracket, cheap: bool) -> Array:
        wanted, bias = goal.wanted(bracket, cheap), (bracket.high - bracket.low) / 2
        if bracket.half_width <= wanted:
            return np.ones(2)
        inner = float(np.clip(bias / (0.3 * wanted), 1, 8))
        room = max(wanted - bias / inner, 0.6 * wanted)
        outer = float(np.clip(1.15 * (bracket.chance / room) ** power, 1, 8 if inner < 8 else 1.5))
        return np.array([max(outer, 1.3 / inner), inner])

    def look(size: float) -> Look[Bracket]:
        nonlocal sizes, plan
        shares = np.log(plan) / np.log(plan).sum() if plan.prod() > 1 else np.array([1.0, 0.0])
        sizes = sizes * max(size / sizes.prod(), 1) ** shares
        bracket = attempt(*map(math.ceil, sizes))
        required, wished = (factors(bracket, cheap) for cheap in (False, True))
        plan = required if required.prod() > 1 else wished
        hopeless = bracket.high == math.inf and 100 * sizes.prod() > most
        return Look(bracket, sizes.prod(), required.prod(), wished.prod(), final=hopeless)

    # Each attempt starts afresh, so the earlier ones cost as much again.
    return until_precise(
        problem.source, look, sizes.prod(), cost._replace(traced=2 * cost.traced), most, power=1
    )


class SignalPool(Estimator):
    name = "nested Monte Carlo over a pool of signals"

    def average(self, problem: Problem) -> Bracket:
        problem.require(continuous=False)
        noise = problem.noisy()
        targets = targets_of(problem.question.secret_targets, noise.signals, noise.tags)
        cost = problem.source.cost(targets)
        cost = cost._replace(traced=cost.traced + 1e-8 * _TESTS * math.sqrt(len(noise.laws)))

        def attempt(count: int, size: int) -> Bracket:
            growth = math.sqrt(count / _POOLS)
            pools, tests = int(_POOLS * growth), min(int(_TESTS * growth), size)
            found: list[Array] = []
            while len(found) < pools and not (len(found) >= 3 and problem.source.exhausted):
                means, score, prior = _pool(problem, noise, targets, size, tests)
                found.append(means)
            low, high = np.mean(found, axis=0)
            stderr = max(map(standard_error, np.transpose(found)))
            unseen = unseen_share(score, prior, len(found) * tests, problem.question.kinds)
            bracket = Bracket((low + high) / 2, low, max(low, high), "nested Monte Carlo", stderr, unseen)
            return bracket.within(*score.limits())

        found = grown(problem, attempt, (_POOLS, _POOL), cost)
        return replace(found, value=found.low) if problem.goal.is_wide(found) else found


def _pool(
    problem: Problem, noise: Split, targets: Sequence[Node], size: int, tests: int
) -> tuple[Array, Score, Array]:
    source, question, goal = problem.source, problem.question, problem.goal
    samples = draw(source, targets, size)
    secrets = samples.codes(question.secret)
    mixture, rows = mixture_of(noise, samples, secrets, np.ones(samples.count))
    mixture, score = mixture.drawn_together(), goal.score_for(samples.examples(secrets))
    chosen = source.rng.choice(samples.count, tests)
    means = pooled_scores(score, mixture, rows[chosen], secrets[chosen], 1 / samples.count, source.rng).mean(
        axis=0
    )
    if goal.information:
        secret = counted_entropy(secrets)
        means[1] += secret.high - secret.low
    return means, score, mixture.prior
