"""What an estimator is asked, and what it offers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from privana.engines.decision import Unsupported
from privana.engines.engine import DRAWN
from privana.errors import Declined
from privana.estimators.refinement import Look
from privana.estimators.samples import Samples, targets_of
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.noise import Split, split
from privana.graph.analysis.products import split_product
from privana.graph.analysis.support import finite_values
from privana.graph.node import Array, Node
from privana.inference.source import Source
from privana.measures.bracket import Bracket
from privana.measures.scores import Information, Score
from privana.values.layouts import Value


@dataclass(frozen=True)
class Question:
    secret: tuple[Node, ...]
    outputs: tuple[Node, ...]
    continuous: bool
    """Whether the secret is."""
    named: Value | None = None
    """The secret as the user sees it, where a measure needs its values."""

    @property
    def secret_targets(self) -> list[Node]:
        return targets_of(self.secret, self.named.nodes if self.named else ())

    @cached_property
    def kinds(self) -> float:
        """A limit on the number of the secret's values."""

        def values(node: Node) -> float:
            if node.dtype != object and (listed := finite_values(node, 1 << 20)) is not None:
                return len(listed)
            return np.ptp(bounds(node)) + 1 if node.dtype.kind in "iu" else math.inf

        bits = sum(node.size * math.log2(values(node)) for node in self.secret if node.size)
        return float(np.rint(2**bits)) if bits < 1000 else math.inf

    @property
    def targets(self) -> list[Node]:
        return targets_of(self.secret_targets, self.outputs)


@dataclass(frozen=True)
class Goal:
    """A measure, and how precisely it is wanted."""

    score_for: Callable[[Samples], Score]
    """Given one row for each code of the secret."""
    half_width: Callable[[float], float]
    """The half-width required of an estimate with this value."""
    information: bool = False

    def tightened(self, factor: float) -> Goal:
        return Goal(self.score_for, lambda value: factor * self.half_width(value), self.information)

    def wanted(self, bracket: Bracket, cheap: bool = False) -> float:
        """While draws are ``cheap``, a small value is wanted to a fifth of itself."""
        value = bracket.clip(bracket.value)
        required = max(self.half_width(value), 1e-12) if math.isfinite(value) else math.inf
        return min(required, max(abs(value) / 5, required / 200)) if cheap else required

    def is_wide(self, bracket: Bracket) -> bool:
        """Whether so much of its width is bias that another estimator might do better."""
        wanted = self.wanted(bracket)
        return bracket.half_width > wanted and bracket.high - bracket.low > 3 * max(wanted, bracket.chance)

    def look(
        self, bracket: Bracket, draws: float, independent: bool = False, final: bool = False
    ) -> Look[Bracket]:
        required, wished = (bracket.half_width / self.wanted(bracket, cheap) for cheap in (False, True))
        return Look(bracket, draws, required, wished, independent, final or bracket.value == math.inf)


def information_goal(source: Source) -> Goal:
    tolerance = source.settings.tolerance
    return Goal(lambda _: Information(), lambda value: tolerance or max(0.008, 0.04 * abs(value)), True)


@dataclass(frozen=True)
class Problem:
    source: Source
    question: Question
    goal: Goal
    skip: Estimator | None = None
    """The estimator that posed it, and must not be asked again."""

    @cached_property
    def noise(self) -> Split | None:
        """The outputs as signals plus noise of known density, if they or their logarithms are such."""
        with contextlib.suppress(Declined):
            outputs, others = self.question.outputs, [*self.question.secret, *self.source.conditions]
            return split(outputs, others) or split_product(outputs, others)
        return None

    def noisy(self) -> Split:
        if self.noise is None:
            raise Declined("the output is not a signal plus noise of known density")
        return self.noise

    def require(self, *, continuous: bool) -> None:
        if self.question.continuous != continuous:
            raise Declined(f"the secret is {'continuous' if self.question.continuous else 'discrete'}")


class Capacity(NamedTuple):
    examples: Samples
    """One row for each value of the secret."""
    prior: Array
    leakage: Bracket


class Channel(NamedTuple):
    """Pairs of a secret and an output: the rows of an exact table, or draws."""

    rows: Samples
    probability: Array | None
    method: str
    margin: float = 0.0
    """The widest 95% margin of any entry."""


class Estimator(Protocol):
    """A way to measure leakage. It overrides the measures that it can reach, and declines the rest.

    Each raises ``Declined`` with a reason when the estimator does not apply.
    """

    name: str
    methods: tuple[str, ...] = (*DRAWN, "pymc")
    """The values of ``method=`` under which it is asked."""
    final: bool = False
    """Whether its answer ends the search even if it is wide. One that is only an upper bound never does."""
    tightens: bool = False
    """Whether it is asked after an earlier estimator has given a wide answer."""

    def average(self, problem: Problem) -> Bracket:
        """The mean score of the best attacker, such as the mutual information."""
        raise Unsupported

    def entropy(self, problem: Problem) -> Bracket:
        raise Unsupported

    def divergence(self, problem: Problem) -> Bracket:
        """Of the secret's posterior from its prior."""
        raise Unsupported

    def epsilon(self, problem: Problem) -> Bracket:
        raise Unsupported

    def capacity(self, problem: Problem, shannon: bool) -> Capacity:
        """The prior on a discrete secret that leaks most: information, or else min-entropy."""
        raise Unsupported

    def channel(self, problem: Problem) -> Channel:
        raise Unsupported
