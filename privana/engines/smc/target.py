"""The distributions that lead from the prior to the posterior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from privana.engines.latent import Latent, State, labels
from privana.engines.request import Effort
from privana.engines.smc.violations import Violations
from privana.graph.node import Array, Node
from privana.graph.plan import Plan

CONDITION, LIKELIHOOD, WINDOW = range(3)
FAR = 1e40
"""The greatest energy: finite, so that a beta of zero switches it off."""
FROZEN = 1e200
"""The beta at which any violation is ruled out."""


@dataclass
class Population:
    """Particles, in islands of equal size that lie side by side and never exchange anything."""

    state: State
    energies: Array
    """For each factor, its energy in each particle."""
    beta: Array
    """For each factor, its inverse temperature: the multiplier of its energy."""
    islands: int
    pinned: int | None = None
    """A row that may not change."""


class Target:
    """The prior times ``exp(-beta * energy)`` for each factor.

    A factor is one element of a condition, with its violation as energy, or of a term of the likelihood.
    """

    def __init__(self, latent: Latent, pilot: State, effort: Effort):
        self.latent, self.effort = latent, effort
        conditions = latent.model.request.conditions
        some = slice(0, 512)
        self.violations = Violations(
            conditions, lambda nodes: latent.run(Plan(nodes, latent.known), pilot, effort, some)
        )
        self._plan = Plan(self.violations.nodes, latent.known)
        self.nodes: list[Node] = [*conditions, *latent.weights]
        self.part_of_factor = labels(latent.parts, self.nodes)
        self.kinds = np.full(len(self.part_of_factor), LIKELIHOOD)
        self.kinds[: len(self.violations.units)] = np.where(self.violations.units > 0, WINDOW, CONDITION)
        self.draw_seconds = self._plan.cost.nominal + latent.weight_seconds + 5e-9 * len(self.kinds)
        self.call_seconds = 3e-4 + 2e-6 * len(self._plan.nodes)
        spread = pilot.values[:, some].std(axis=1)
        self.spread = np.where(spread > 0, spread, 1.0)
        """For each row, its standard deviation under the prior."""

    def energies(self, state: State) -> Array:
        violations = [
            violation.reshape(state.count, -1).T
            for violation in self.latent.run(self._plan, state, self.effort)
        ]
        weights = [-self.latent.log_weights(state, self.effort)] if self.latent.weights else []
        return np.asarray(np.clip(np.concatenate(violations + weights), -FAR, FAR))

    def window(self, energies: Array) -> float:
        """The widest miss of a continuous equality, in its own units."""
        units = self.violations.units
        return float(np.max(energies[: len(units)].max(axis=1, initial=0) * units, initial=0))
