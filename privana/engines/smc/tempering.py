"""Leading a population from the prior to the posterior: sequential Monte Carlo in each island.

First the conditions are enforced, then the likelihood is brought in, and last the windows shrink. Each
independent part has a schedule of its own, and is resampled on its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from privana.engines.rejection import summing
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.mixing import squashed
from privana.engines.smc.target import CONDITION, FAR, FROZEN, LIKELIHOOD, WINDOW, Population
from privana.graph.node import Array

KEPT = 0.5
"""The effective share of the particles that survives a stage. A second run keeps more."""
NARROW, NARROW_FOR_BOXES, NARROWEST = 1e5, 5e2, 1e13
"""The beta of a finished window: the spread of the observed value over the window's width."""
HIT_RATE = 0.08
"""A window on hidden noise is narrow enough when fresh noise hits it this seldom, in each dimension."""
_PATIENCE = 12
_RAREST = 100.0
"""The log odds against the rarest value that is waited for."""
_NOISY, _MOST_LEEWAY = 1.8, 20.0
"""A standard deviation of the log evidence at which its mean over the islands can no longer be trusted."""
_LATE = 10.0
"""A move that lowers the tempered energy by this much found something that should have come in earlier."""


class NoMatch(Exception):
    """Some island found no draw that meets the observations."""


@dataclass(frozen=True)
class Goal:
    """What a search tempers towards. A part that cannot get there has a log evidence of minus infinity."""

    windows: Array
    """For each part, the beta at which its windows stop."""
    floor: Array
    """For each part, the log evidence below which it is given up."""


def enter(kernel: Kernel, population: Population, diligence: int, goal: Goal) -> tuple[Array, Array]:
    """Bring the prior into a stratum.

    Returns the log chance of that for each part in each island, and the parts whose chance stays unknown.
    """
    target = kernel.target
    evidence = np.where(goal.floor < np.inf, 0.0, -np.inf)[:, None].repeat(population.islands, axis=1)
    kernel.eager = True
    phase = _Phase(kernel, population, CONDITION, goal, entering=True)
    phase.run(max(diligence, 1), evidence)
    evidence[evidence.max(axis=1) + target.log_peak < goal.floor] = -np.inf
    return evidence, phase.stranded


def temper(
    kernel: Kernel,
    population: Population,
    diligence: int,
    goal: Goal | None = None,
    entry: Array | float = 0.0,
) -> Array:
    """Bring the population to the posterior. Returns the log evidence for each part in each island."""
    target = kernel.target
    evidence = np.zeros((target.latent.part_count, population.islands)) + entry
    kernel.eager = bool(kernel.eager)
    for kind in (CONDITION, LIKELIHOOD, WINDOW):
        if (target.kinds[target.latent.events :] == kind).any() and (evidence > -np.inf).any():
            _Phase(kernel, population, kind, goal).run(diligence, evidence)
    kernel.eager = None
    if not goal and (population.energies[population.beta > 0] >= FAR).any():
        raise NoMatch
    return evidence


def understatement(evidence: Array, outliers: int = 0) -> Array:
    """How far each part's log evidence may fall short. Islands that disagree all tend to be too low."""
    ranked = np.sort(evidence, axis=1)[:, ::-1]
    count = (ranked > -np.inf).sum(axis=1)
    with np.errstate(invalid="ignore"):
        gap = (
            ranked[:, outliers]
            - np.take_along_axis(ranked, count[:, None] // 2 % ranked.shape[1], axis=1)[:, 0]
        )
    deviation = gap / np.sqrt(np.log(count / (1 + outliers) + 2))
    return np.asarray(np.where(deviation > _NOISY, 4 * deviation, 0))


def resampled(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """For each part, so many columns from each island, by systematic resampling."""
    parts, islands, columns = weights.shape
    ends = np.cumsum(weights, axis=2)
    ends = np.floor(ends * (size / ends[..., -1:]) + rng.uniform(1e-9, 1 - 1e-9, (parts, islands, 1)))
    copies = np.diff(ends, axis=2, prepend=0).astype(int)
    return np.repeat(np.tile(np.arange(islands * columns), parts), copies.ravel()).reshape(parts, -1)


class _Phase:
    def __init__(
        self, kernel: Kernel, population: Population, kind: int, goal: Goal | None, entering: bool = False
    ):
        self.kernel, self.population, self.kind = kernel, population, kind
        self.latent, self.rng = kernel.target.latent, kernel.target.effort.rng
        kinds = kernel.target.kinds
        self.mine = (kinds == kind) & ((np.arange(len(kinds)) < self.latent.events) == entering)
        self.parts = kernel.target.part_of_factor
        self.total = summing(np.where(self.mine, self.parts, -1), self.latent.part_count)
        self.factors = self.total.sum(axis=1)
        self.beta = np.zeros(self.latent.part_count)
        self.active = self.factors > 0
        self.goal = goal
        self.stranded = np.zeros(len(self.beta), bool)
        self.limit = 1.0 if kind == LIKELIHOOD else goal.windows if goal and kind == WINDOW else np.inf
        self.has_rare = kind == CONDITION and any(tuned.move.rare for tuned in kernel.moves)
        self.opening = np.clip(np.median(self.energy(), axis=1), 1e-9, 1)
        """Earlier phases may have pinned the value down already, and a window must be narrow beside that."""
        self.open_rates = {part: rate for part, rate, _ in self._hit_rates()}

    def energy(self) -> Array:
        return np.asarray(self.total @ self.population.energies)

    def by_island(self, values: Array) -> Array:
        return values.reshape(len(values), self.population.islands, -1)

    def run(self, diligence: int, evidence: Array) -> None:
        stalled = np.zeros(len(self.beta))
        self._give_up(evidence)
        while self.active.any():
            energy = self.energy()
            rise, last = self._rise(energy, 1 - (1 - KEPT) / max(diligence, 1))
            if (stuck := self.active & (stalled > _PATIENCE * max(diligence, 0.5))).any():
                if not self.goal:
                    raise NoMatch
                # The islands that have a match keep their evidence.
                self.stranded |= stuck & (energy.min(axis=1) > 0)
                rise, last = self._capped(np.where(stuck, FROZEN, rise), last | stuck)
            lowest = self.by_island(energy).min(axis=2)
            weights = np.exp(-rise[:, None, None] * (self.by_island(energy) - lowest[..., None]))
            evidence += np.log(weights.mean(axis=2)) - rise[:, None] * lowest
            self._resample(weights)
            self.beta += rise
            self.population.beta[self.mine] = self.beta[self.parts[self.mine]]
            moving, self.active = self.active, self.active & ~last
            scouting = not diligence and self.kind == LIKELIHOOD
            if (moving := moving if scouting else moving & ~self._give_up(evidence)).any():
                fall = self._move(moving, diligence)
                if self.kind == LIKELIHOOD:
                    self.population.lagged = self.population.lagged | (fall.max(axis=1) > _LATE)
                if scouting:  # a rare value that came in late was worth more than the weights allowed
                    evidence += fall
                    self._give_up(evidence)
            if self.kind == WINDOW and not self.goal:
                self.active &= ~self._narrow_enough()
            if self.kind != LIKELIHOOD:
                # Near a match, the least violation in an island is about 1 / beta for each factor.
                least = self.by_island(self.energy()).min(axis=2).max(axis=1)
                stalled = (stalled + 1) * ((rise == 0) | (self.beta * least > 1e4 + 10 * self.factors))
        missed = self.beta[:, None] * self.energy() > 50 + 3 * self.factors[:, None]
        if self.kind != LIKELIHOOD and not self.goal and missed.any():
            raise NoMatch

    def _give_up(self, evidence: Array) -> Array:
        """Drop the parts of a search that can no longer matter. Only a likelihood can raise the evidence."""
        if not self.goal:
            return np.zeros(len(evidence), bool)
        to_come = 1.0 if self.kind == CONDITION else 1 - self.beta if self.kind == LIKELIHOOD else 0.0
        best = evidence.max(axis=1) + np.minimum(understatement(evidence) / 2, _MOST_LEEWAY)
        hopeless: Array = best + to_come * self.kernel.target.log_peak < self.goal.floor
        evidence[hopeless] = -np.inf
        self.active &= ~hopeless
        return hopeless

    def _rise(self, energy: Array, share: float) -> tuple[Array, Array]:
        """The greatest rise in beta that keeps enough particles, and whether it is the last."""
        excess = self.by_island(energy)
        lowest = excess.min(axis=2, keepdims=True)
        excess = excess - lowest

        def kept(rise: Array) -> Array:
            weights = np.exp(-rise[:, None, None] * excess)
            return np.asarray((weights.mean(axis=2) ** 2 / np.square(weights).mean(axis=2)).mean(axis=1))

        low, high = np.full(len(energy), -40.0), np.full(len(energy), 36.0)
        for _ in range(11):
            middle = (low + high) / 2
            enough = kept(np.exp(middle)) > share
            low, high = np.where(enough, middle, low), np.where(enough, high, middle)
        rise = np.exp(low)
        if self.kind == LIKELIHOOD:
            return self._capped(rise, np.zeros(len(rise), bool))
        last = (lowest == 0).all(axis=(1, 2)) & ((energy == 0).mean(axis=1) > 0.7 * KEPT)
        # On a plateau no rise would cost a particle, but a large one would stop all moves.
        gentle = 3 * self.beta + 2 / np.maximum(np.median(energy, axis=1), 1e-300) * (self.beta == 0) + 2
        flat = np.ptp(energy, axis=1) == 0
        # A rare value comes in when its violation is worth its prior odds, and that must not be stepped over.
        worst = lowest.max(axis=(1, 2))
        creeping = self.has_rare & (rise > gentle) & (worst > 0) & (self.beta * worst < _RAREST)
        rise = np.minimum(rise, gentle) * ~flat
        if creeping.any():
            rise, self.kernel.eager = np.where(creeping, 1.5 / np.maximum(worst, 1e-300), rise), True
        return self._capped(np.where(last, FROZEN, rise), last)

    def _capped(self, rise: Array, last: Array) -> tuple[Array, Array]:
        left = self.limit - self.beta
        return np.minimum(rise, left) * self.active, last | (rise >= left)

    def _resample(self, weights: Array) -> None:
        columns = resampled(weights, weights.shape[2], self.rng)
        population = self.population
        population.state = self.latent.select(population.state, columns)
        population.energies = np.take_along_axis(population.energies, columns[self.parts], axis=1)

    def _move(self, parts: Array, diligence: int) -> Array:
        """Sweep until the particles' energies have little to do with what they were.

        Returns how much further than by chance the least tempered energy fell, for each part in each island.
        """
        self.kernel.rescale(self.population)
        before, first = squashed(self.energy()[parts]), self.by_island(self.energy())
        for done in range(1, max(10 * diligence, 3) + 1):
            self.kernel.sweep(self.population)
            if done >= diligence and (before * squashed(self.energy()[parts])).mean() < 0.6 / max(
                diligence, 1
            ):
                break
        chance = np.median(np.median(first, axis=2) - first.min(axis=2), axis=1, keepdims=True)
        fall = first.min(axis=2) - self.by_island(self.energy()).min(axis=2) - chance
        return np.asarray(
            np.maximum(np.where(self.beta < FROZEN, self.beta * parts, 0)[:, None] * fall - 1, 0)
        )

    def _narrow_enough(self) -> Array:
        hits = self.population.energies == 0
        # Some exact hits show a point mass, which must be left time to take over.
        exact = self.total @ (hits.any(axis=1) & ~hits.all(axis=1)) > 0
        narrow = (NARROW_FOR_BOXES if self.latent.results else NARROW) / self.opening
        enough = self.beta >= np.where(exact, NARROWEST, np.minimum(narrow, NARROWEST))
        for part, rate, dimensions in self._hit_rates():
            enough[part] |= not exact[part] and rate < self.open_rates[part] * HIT_RATE**dimensions
        return np.asarray(enough)

    def _hit_rates(self) -> Iterator[tuple[int, float, int]]:
        """For each part whose windows all lie on one noisy black box, how often a fresh run is accepted."""
        for tuned in self.kernel.moves if self.kind == WINDOW else ():
            for sphere, rate in enumerate(
                self.kernel.make(tuned, self.population, False) if tuned.move.block.rerun else ()
            ):
                factors = self.mine & (tuned.move.block.of_factor == sphere)
                if factors.any() and factors.sum() == self.factors[part := self.parts[factors][0]]:
                    yield part, rate, (self.population.energies[factors] > 0).any(axis=1).sum()
