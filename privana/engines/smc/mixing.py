"""Whether chains have forgotten where they began, and whether the islands agree where they have not.

R-hat on the reported variables misses a frozen chain, and swaps can mix every record while the set of
values stands still. So every touched element is watched, with summaries that no swap changes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from privana.engines.latent import State
from privana.engines.rejection import summing
from privana.engines.smc.prior import Prior
from privana.engines.smc.target import FAR, FROZEN, LIKELIHOOD, Population, Target, spread_of
from privana.graph.node import Array

FORGOTTEN = 0.1
"""A correlation with the start that no longer matters."""
_CHANCE = 4.5
_FREQUENCIES = np.array([0.0, 0.0, 1.0, 2.0])
_WAVES = len(_FREQUENCIES)
_CONSTANT = 1e-3


def squashed(values: Array) -> Array:
    """Each row standardised with its tails drawn in, so that a mean product is a robust correlation."""
    centred = values - values.mean(axis=1, keepdims=True)
    flat = np.tanh(centred / (3 * np.abs(centred).mean(axis=1, keepdims=True) + 1e-100))
    flat -= flat.mean(axis=1, keepdims=True)
    return np.asarray(flat / (flat.std(axis=1, keepdims=True) + 1e-100))


@dataclass(frozen=True)
class Memory:
    """What a population still shows of an earlier self."""

    correlation: float
    """The greatest one, of those that chance does not explain."""
    slow: Array
    """The features that have not been forgotten."""
    drifted: bool


class Features:
    """The numbers that are watched in each particle: its rows, summaries of them, and its energies."""

    def __init__(self, target: Target, spread: Array, centre: Array, prior: Prior | None):
        """With a prior, the energy is that of the whole posterior, which swaps with solved elements keep."""
        self._prior = prior
        latent, rng = target.latent, target.effort.rng
        self._centre, self._scale = centre[:, None], spread[:, None]
        tables = [np.r_[rows][:, None] for rows in latent.rows.values()]
        tables += [
            np.flatnonzero(latent.discrete == kind)[:, None] for kind in (False, True) if len(tables) > 1
        ]
        self._tables = []
        for units in [*tables, *latent.records]:
            if len(units) > 1:
                scale = np.hypot(
                    np.hypot.reduce(spread[units]) / len(units) ** 0.5, spread_of(centre[units].T)
                )
                frequencies = rng.standard_normal((_WAVES, units.shape[1])) + _FREQUENCIES[:, None]
                phases = rng.uniform(0, 2 * np.pi, _WAVES)
                self._tables.append((units, centre[units].mean(axis=0), scale, frequencies, phases))
        self._energies = summing(target.part_of_factor * 3 + target.kinds, 3 * latent.part_count)
        summaries = [latent.part_of_row[table[0][0, 0]] for table in self._tables for _ in range(_WAVES)]
        self.parts = np.r_[latent.part_of_row, summaries, np.arange(latent.part_count).repeat(3)].astype(int)
        """The independent part that each feature belongs to."""
        kinds = np.r_[np.arange(len(summaries)), len(summaries) + np.tile(np.arange(3), latent.part_count)]
        self.kinds = np.r_[latent.site_of, len(latent.sites) + kinds]

    def __call__(self, population: Population, every: int = 1) -> Array:
        values = np.ascontiguousarray(population.state.values[:, ::every])
        found = [(values - self._centre) / self._scale]
        for units, centre, scale, frequencies, phases in self._tables:
            table = ((values[units] - centre[:, None]) / scale[:, None]).astype(np.float32)
            for frequency, phase in zip(frequencies.astype(np.float32), phases.astype(np.float32)):
                waves = np.cos(np.einsum("c,ucp->up", frequency, table) + phase)
                found.append(waves.sum(axis=0, keepdims=True, dtype=float))
        beta = np.where(population.beta < FROZEN, population.beta, 0)
        energies = self._energies @ (beta[:, None] * population.energies[:, ::every])
        if self._prior:
            latent = self._prior.latent
            some = State(values, {node: value[::every] for node, value in population.state.results.items()})
            for site in (site for site in latent.sites if site.param.family.has_density):
                by_part = summing(3 * latent.part_of_row[latent.rows[site]] + LIKELIHOOD, len(energies))
                energies -= by_part @ np.clip(self._prior.of_site(site, some), -FAR, FAR)
        return np.concatenate([*found, energies])

    def jumps(self, before: Array, after: Array) -> Array:
        """For each kind of feature, the mean squared change in units of its variance."""
        variance = np.maximum(before.var(axis=1) + after.var(axis=1), _CONSTANT**2)
        return np.bincount(self.kinds, np.square(after - before).mean(axis=1) / variance) / np.bincount(
            self.kinds
        )


def memory(before: Array, after: Array, islands: int) -> Memory:
    varies = np.flatnonzero(np.maximum(before.std(axis=1), after.std(axis=1)) > _CONSTANT)
    before, after = before[varies], after[varies]
    products = squashed(before) * squashed(after)
    correlation = products.mean(axis=1)
    real = products.sum(axis=1) > _CHANCE * np.sqrt(np.square(products).sum(axis=1))
    slow = real & (correlation > FORGOTTEN)
    change = (after - before).reshape(len(varies), islands, after.shape[1] // islands).mean(axis=2)
    drifted = np.abs(change.mean(axis=1)) > (_CHANCE + 0.5) * change.std(axis=1, ddof=1) / np.sqrt(islands)
    return Memory(float(correlation[real].max(initial=0)), varies[slow], bool(drifted.any()))


def islands_agree(features: Array, log_evidence: Array, pooled: bool = False) -> bool:
    """Whether the islands' own weights can be trusted for features that the moves do not mix.

    An island worth ``e`` independent draws is biased by about ``skew / (2 e)`` standard deviations, and
    the mean of ``g`` islands has an error of ``1 / sqrt(g e)``. The first must be well below the second.
    Strata that were weighed by their ``pooled`` evidence have no such bias, and may be noisier.
    """
    islands = log_evidence.shape[1]
    z = squashed(features)
    worth = 1 / (z.reshape(len(z), islands, -1).mean(axis=2).var(axis=1, ddof=1) + 1e-12)
    needed = islands / 4 if pooled else islands * np.clip((z**3).mean(axis=1) ** 2, 1, 8)
    return bool((worth >= needed).all() and (log_evidence.std(axis=1) < (1.0 if pooled else 0.5)).all())
