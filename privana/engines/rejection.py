"""Independent draws by rejection. Each independent part of the observations is matched on its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from privana.engines.latent import Latent, State, labels
from privana.engines.request import Effort
from privana.graph import families
from privana.graph.analysis.bounds import bounds
from privana.graph.families import Family
from privana.graph.node import Array
from privana.graph.plan import Plan


def summing(groups: Array, count: int) -> sparse.csr_array:
    """The matrix that adds up rows by their group. Rows in group -1 are left out."""
    rows = np.flatnonzero(groups >= 0)
    return sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), shape=(count, len(groups)))


class Rejection:
    """Keeps the matches that it has found, so that learning how likely they are wastes nothing."""

    def __init__(self, latent: Latent, effort: Effort):
        self._latent, self._effort = latent, effort
        conditions = latent.model.request.conditions
        self._conditions = Plan(conditions, latent.known)
        self._failures = summing(labels(latent.parts, conditions), latent.part_count)
        self._weights = summing(labels(latent.parts, latent.weights), latent.part_count)
        self._peak = log_peaks(latent)[:, None]
        self.seconds = latent.forward_seconds + latent.weight_seconds + self._conditions.cost.nominal
        """The nominal cost of one try."""
        self._tries = 0
        self._hits = np.zeros(latent.part_count, int)
        self._filled = np.zeros(latent.part_count, int)
        self._kept: State | None = None

    @property
    def applies(self) -> bool:
        """False if the likelihood has no known upper bound."""
        return bool((self._peak < np.inf).all())

    @property
    def rate(self) -> float:
        """The share of tries that have matched, in the least likely part."""
        return float(self._hits.min() / self._tries)

    def draw(
        self, count: int, tries: float, report: Callable[[float], None] = lambda share: None
    ) -> State | None:
        """Draws, or ``None`` as soon as it is clear that they would take more tries or time than there is."""
        if not self.applies:
            return None
        latent = self._latent
        largest = max(self._effort.budget.batch(2 * latent.size, 4 * self.seconds), 64)
        largest = min(largest, self._effort.budget.batch(0, self._latent.model.request.cost.boxes + 1e-12))
        limit = self._tries + tries
        if self._kept is not None and self._kept.count < count:
            self._kept, self._filled = None, np.zeros_like(self._filled)
        while (missing := count - self._filled.min()) > 0:
            hits = self._hits.min()
            hopeful = (hits + 1 + 2 * math.sqrt(hits + 1)) / max(self._tries, 1)
            if self._tries + missing / hopeful > limit or (self._tries and self._effort.budget.expired):
                return None
            needed = 1.05 * missing * self._tries / (hits + 1) + 16
            self._try(int(min(needed if self._tries else count, largest, 3 * self._tries + 128)), count)
            report(min(self._filled.min() / count, 1))
        assert self._kept is not None
        kept, self._kept, self._filled = self._kept, None, np.zeros_like(self._filled)
        return (
            kept
            if kept.count == count
            else latent.select(kept, np.tile(np.arange(count), (len(self._hits), 1)))
        )

    def _try(self, size: int, count: int) -> None:
        latent, effort = self._latent, self._effort
        state = latent.draw(size, effort)
        tests = [test.reshape(size, -1).T for test in latent.run(self._conditions, state, effort)]
        matched = self._failures @ ~np.concatenate([np.empty((0, size), bool), *tests]) == 0
        if latent.weights:
            shortfall = self._weights @ (self._peak - latent.log_weights(state, effort))
            matched &= effort.rng.standard_exponential(matched.shape) > shortfall
        self._tries += size
        self._hits += matched.sum(axis=1)
        if self._kept is None:
            results = {node: np.empty((count, *node.shape), node.dtype) for node in latent.results}
            self._kept = State(np.empty((latent.size, count)), results)
        # Each part's matches go, in order, to its next free columns.
        slots = self._filled[:, None] + np.cumsum(matched, axis=1) - 1
        matched &= slots < self._kept.count
        self._filled += matched.sum(axis=1)
        if latent.part_count == 1:
            self._kept.values[:, self._filled[0] - matched.sum() : self._filled[0]] = state.values[
                :, matched[0]
            ]
        else:
            rows, columns = np.nonzero(matched[latent.part_of_row])
            self._kept.values[rows, slots[latent.part_of_row[rows], columns]] = state.values[rows, columns]
        for node, result in state.results.items():
            part = latent.parts[node.inputs[0]]
            self._kept.results[node][slots[part, matched[part]]] = result[matched[part]]


def log_peaks(latent: Latent) -> Array:
    """An upper bound on each log weight. It is infinite where none is known."""
    peaks = [np.empty(0)]
    for term in latent.model.terms:
        fixed = all(parameter.op == "const" for parameter in term.parameters)
        peak = log_peak(term.family, *(parameter.param for parameter in term.parameters)) if fixed else None
        if term.family in families.LOCATION_SCALE and not fixed and bounds(term.parameters[1])[0] > 0:
            peak = log_peak(term.family, 0.0, bounds(term.parameters[1])[0])
        unknown = 0.0 if term.family.discrete else np.inf
        peaks.append(np.broadcast_to(unknown if peak is None else peak, term.value.shape))
    return np.concatenate([*peaks, *(np.full(node.size, np.inf) for node in latent.model.log_jacobians)])


def log_peak(family: Family, *parameters: Any) -> Array | None:
    """The greatest log density at these parameters, where it is known."""
    if family in families.LOCATION_SCALE or family is families.UNIFORM:
        return family.logp(parameters[0], *parameters)
    if family in (families.EXPONENTIAL, families.STUDENT_T):
        return family.logp(np.zeros(()), *parameters)
    return None
