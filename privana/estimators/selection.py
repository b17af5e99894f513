"""The order of the estimators: exact ones first, and a bare lower bound last."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from privana.engines.decision import Decision
from privana.engines.sampling import inexact
from privana.errors import Declined
from privana.estimators.bands import Bands
from privana.estimators.checked import AlikeRecords, SimplerProgram
from privana.estimators.convolution import Convolution
from privana.estimators.counting import Counting
from privana.estimators.exact import ExactJoint, Independence, TextbookEntropy, known_prior, limited
from privana.estimators.exposure import ShownSecret
from privana.estimators.learning import NearestNeighbours, TrainedAttacker
from privana.estimators.nested import FixedSecret
from privana.estimators.pooling import SignalPool
from privana.estimators.posteriors import IndependentOutputs, NoisyPosterior
from privana.estimators.problem import Estimator, Problem, Question, information_goal
from privana.estimators.proven import ProvenEpsilon
from privana.estimators.quadrature import Quadrature
from privana.estimators.records import RecordCounts
from privana.estimators.rewrites import simplest
from privana.estimators.samples import Samples
from privana.estimators.whole_noise import WholeNoise
from privana.inference.source import Source
from privana.measures.bracket import Bracket

T = TypeVar("T")


def average(problem: Problem) -> Bracket:
    """The mean score of the best attacker. Each answer that is only a cap, or is wide, is cut by the next."""
    source, asked, goal = problem.source, problem.question, problem.goal
    problem = replace(problem, question=simplest(source, asked, band=goal.information))
    found, answered = None, False
    wanted = (
        estimator
        for estimator in _candidates(problem)
        if not answered or (estimator.tightens and not source.budget.with_grace().expired)
    )
    with _refusing():
        for estimator, bracket in _decision(problem, "the average").answers(
            wanted, lambda e: _sound(e.average(problem))
        ):
            found = bracket if found is None else found.cut(bracket)
            answered = not (estimator.final and bracket.bound == "upper")
            if answered and (estimator.final or not goal.is_wide(bracket)):
                break
    assert found is not None
    if not found.exact and (known := known_prior(source, problem.question)):
        found = limited(found, goal.score_for(known.examples), known.prior)
    return found if asked.named else found.within(*goal.score_for(Samples({}, 0)).limits(asked.kinds))


def first(source: Source, question: Question, measure: str, task: Callable[[Estimator, Problem], T]) -> T:
    """Any other measure, from the first estimator that reaches it."""
    problem = Problem(source, question, information_goal(source))
    with _refusing():
        return _decision(problem, measure).first(
            _candidates(problem), lambda estimator: task(estimator, problem)
        )


def _epsilon(problem: Problem) -> Bracket:
    return _decision(problem, "epsilon").first(_candidates(problem), lambda one: one.epsilon(problem))


ESTIMATORS: tuple[Estimator, ...] = (
    Independence(),
    TextbookEntropy(),
    WholeNoise(_epsilon),
    ExactJoint(),
    ShownSecret(),
    Quadrature(),
    NoisyPosterior(),
    RecordCounts(),
    IndependentOutputs(),
    SimplerProgram(average),
    SignalPool(),
    Convolution(),
    FixedSecret(),
    Bands(),
    AlikeRecords(),
    Counting(),
    NearestNeighbours(),
    ProvenEpsilon(),
    TrainedAttacker(),
)


def _sound(bracket: Bracket) -> Bracket:
    if any(map(math.isnan, (bracket.value, bracket.low, bracket.high, bracket.stderr))):
        raise Declined("the values are too large or too small for its arithmetic")
    return bracket


def _candidates(problem: Problem) -> list[Estimator]:
    return [
        one for one in ESTIMATORS if problem.source.settings.method in one.methods and one is not problem.skip
    ]


def _decision(problem: Problem, measure: str) -> Decision:
    problem.source.decisions.append(decision := Decision(measure, kind="Estimator"))
    return decision


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """Unless the method is ``"exact"``, the last estimators take anything."""
    try:
        yield
    except Declined as declined:
        raise inexact(declined) from None
