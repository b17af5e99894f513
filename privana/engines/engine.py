"""What every engine offers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeAlias

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.request import Request
from privana.estimate import Estimate
from privana.joint import Draws, Evidence, Gaussian, Table

if TYPE_CHECKING:
    from privana.engines.sampling import Sampling

Sampler: TypeAlias = Callable[[int, int], Draws]
"""From a number of chains and of draws in each to the draws, chain after chain. No group spans two chains."""

EXACT = ("auto", "exact")
DRAWN = ("auto", "mcmc", "forward")


class Engine(Protocol):
    """A method of inference. It overrides the tasks that it can do, and inherits a refusal of the rest.

    Each task raises ``Declined`` with a reason when the engine does not apply or would pass the budget,
    and ``ImpossibleObservation`` when the conditions are proven to have probability zero.
    """

    name: str
    methods: tuple[str, ...]
    """The values of ``method=`` under which it is asked."""
    chained: bool = False
    """Whether its draws are dependent, so that each batch has a start to repay."""
    weighs: bool = False
    """Whether it samples any weighted model, and never looks at the request behind it."""
    decisive: bool = False
    """Whether its failure ends the search, because the engines after it would miss what it looked for."""

    def joint(self, request: Request, budget: Budget) -> Table | Gaussian:
        """The exact joint distribution of the targets."""
        raise Unsupported

    def marginals(self, request: Request, budget: Budget) -> list[Table] | Gaussian:
        """The exact law of each element of the one target. A ``Gaussian`` holds only the means."""
        raise Unsupported

    def mean(self, request: Request, budget: Budget) -> Estimate:
        """The exact mean of the one scalar target: for a Boolean one, its probability."""
        raise Unsupported

    def log_evidence(self, request: Request, budget: Budget) -> Evidence:
        """The exact probability, or density, of the conditions."""
        raise Unsupported

    def sample(self, task: Sampling) -> Sampler:
        """A function that draws independent batches. It may decline too, and the next engine takes over."""
        raise Unsupported
