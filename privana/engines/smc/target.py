"""The distributions that lead from the prior to the posterior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privana.engines.latent import Latent, State, labels
from privana.engines.rejection import log_peaks
from privana.engines.request import Effort
from privana.engines.smc.violations import Violations
from privana.graph.node import Array, Node
from privana.graph.plan import Plan

CONDITION, LIKELIHOOD, WINDOW = range(3)
FAR = 1e40
"""The greatest energy: finite, so that a beta of zero switches it off."""
FROZEN = 1e200
"""The beta at which any violation is ruled out."""
_SOARING = 50.0
"""Stands in for the log peak of a density that has no known bound."""


def spread_of(values: Array) -> Array:
    """The standard deviation of each row, even where squares would overflow."""
    unit = np.abs(values).max(axis=1, initial=1e-300)
    return np.asarray((values / unit[:, None]).std(axis=1) * unit)


@dataclass
class Population:
    """Particles, in islands of equal size that lie side by side and never exchange anything."""

    state: State
    energies: Array
    """For each factor, its energy in each particle."""
    beta: Array
    """For each factor, its inverse temperature: the multiplier of its energy."""
    islands: int
    lagged: Array | bool = False
    """For each part, whether a move found something so much better that the evidence is void."""


class Target:
    """The prior times ``exp(-beta * energy)`` for each factor.

    A factor is one element of a condition, with its violation as energy, or of a term of the likelihood.
    """

    def __init__(self, latent: Latent, pilot: State, effort: Effort):
        self.latent, self.pilot, self.effort = latent, pilot, effort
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
        spread = spread_of(pilot.values[:, some])
        self.spread = np.where(spread > 0, spread, 1.0)
        """For each row, its standard deviation under the prior."""

    def energies(self, state: State) -> Array:
        violations = [
            violation.reshape(state.count, -1).T
            for violation in self.latent.run(self._plan, state, self.effort)
        ]
        weights = [-self.latent.log_weights(state, self.effort)] if self.latent.weights else []
        return np.asarray(np.clip(np.concatenate(violations + weights), -FAR, FAR))

    @cached_property
    def log_peak(self) -> Array:
        """For each part, the most that its log likelihood can be."""
        parts = self.part_of_factor[self.kinds == LIKELIHOOD]
        return np.bincount(parts, np.minimum(log_peaks(self.latent), _SOARING), self.latent.part_count)

    def window(self, energies: Array) -> float:
        """The widest miss of a continuous equality, in its own units."""
        units = self.violations.units
        return float(np.max(energies[: len(units)].max(axis=1, initial=0) * units, initial=0))
