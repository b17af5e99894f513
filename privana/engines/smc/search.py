"""A search for the explanations that a population lost or never had.

If an event's prior is tiny, or its promise shows only late, no particle has it and no diagnostic can tell.
So each that is missing becomes a condition, and gets a population of its own. That splits the posterior into
strata, which are weighed by their evidence. A stratum that matters is searched in its turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp

from privana.engines.latent import State, joined
from privana.engines.smc.explanations import RARE, Explanations
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.target import WINDOW, Population
from privana.engines.smc.tempering import Goal, enter, resampled, temper, understatement
from privana.errors import InferenceError
from privana.graph.node import Array, Node

NEGLIGIBLE = 1e-4
"""An explanation with less of the posterior than this is left as the population has it."""
_AT_STAKE = 3e-3
"""No more of the posterior than this may rest on a noisy weight."""
BATCHES = 4
"""Past this many missing classes, several share a search."""
SCOUT_ISLANDS, SCOUT_SIZE = 4, 32
_SCOUT_ERROR = 3.0
"""A small population understates the log evidence, so it is allowed this much more."""
_PREVAILING = 0.8
_DRAINING_TURNS, _SWEEPS, _LEFT_BEHIND = 8, 5, 0.2
_HOPELESS = -1e30
_MOST_SCALING = 4.0
_POINT_MASS = 500.0
"""What an exact hit gains over a window, in log evidence: enough to outweigh anything."""
_LATE, _ANY, _MORE = range(3)
"""The stages: a rare event that came in by luck; a missing one; more of one, such as a second record."""
_DEEPEST_LATE = 3

Path = tuple[bytes, ...]
"""The events that define a stratum."""


class Search:
    """It remembers how little an event weighed. A later run looks again unless it can neglect as much."""

    def __init__(self, kernel: Kernel, prior: State):
        self._listed = Explanations(kernel.target.latent, kernel.kinds_of_value, prior, kernel.target.effort)
        self._weighed: dict[tuple[Path, int], Array] = {}
        """For each element, a count, and the most log evidence that passing it was found to have."""
        self._wanted: dict[Path, Array] = {}
        self._at_stake = np.empty(0)
        """For each part, the most log evidence that rests on a weight too noisy to trust."""

    def complete(
        self, kernel: Kernel, population: Population, evidence: Array, diligence: int
    ) -> tuple[bool, bool]:
        """Whether a missing explanation was given weight, and whether all the weights can be trusted."""
        self._at_stake = np.full(len(evidence), -np.inf)
        restored = self._restore(kernel, population, evidence, diligence)
        return restored, bool((self._at_stake < _pooled(evidence) + np.log(_AT_STAKE)).all())

    def _restore(
        self,
        kernel: Kernel,
        population: Population,
        evidence: Array,
        diligence: int,
        path: Path = (),
        outer_floor: Array | float = -np.inf,
    ) -> bool:
        """Give missing explanations their weight in the population and its evidence. True if any had one."""
        listed, restored = self._listed, False
        if not listed.eligible.any():
            return False
        # A few islands may have met a rare event by luck, which leaves its weight to luck.
        noisy, shares = (
            understatement(evidence)[listed.parts] > 0,
            listed.shares(listed.hold(population.state)),
        )
        distrusted = np.where(noisy | (diligence > 1), listed.unlikely, listed.unseen) & (not path)
        distrusted &= np.where(noisy, shares > 0, shares >= RARE)
        settled, first, rivals = False, replace(population), np.full(len(evidence), -np.inf)
        own, outside = evidence.copy(), np.ones((len(evidence), population.state.count), bool)
        for stage in (_LATE, _ANY, _MORE)[len(path) >= _DEEPEST_LATE :]:
            weighed = self._weighed.setdefault((path, stage), np.full((2, len(listed.parts)), np.inf))
            floor = np.maximum(_pooled(evidence) + np.log(NEGLIGIBLE), outer_floor)[listed.parts]
            done = ~listed.eligible | (floor == np.inf)
            passed = np.where(weighed[1] < floor - _SCOUT_ERROR / 2, weighed[0], np.inf)
            for chosen, more_than in self._missing(population, done, passed, stage, distrusted):
                event, parts = listed.event(chosen, more_than)
                key = (*path, np.packbits(chosen).tobytes() + more_than[chosen].tobytes())
                if key[-1] in path:
                    done |= chosen
                    continue
                floor = np.maximum(_pooled(evidence) + np.log(NEGLIGIBLE), outer_floor)
                floor = np.where(np.isin(np.arange(len(floor)), parts), floor, np.inf)
                goal = Goal(_by_part(kernel, population), floor)
                thorough = stage == _LATE or (stage == _ANY and bool(distrusted[chosen].any()))
                wanted = self._wanted.setdefault(key, np.zeros(len(floor), bool))
                if not wanted[parts].all():
                    lenient = Goal(goal.windows, floor - _SCOUT_ERROR)
                    scout = _Stratum(kernel, event, parts, SCOUT_ISLANDS, SCOUT_SIZE, lenient, 0)
                    covered = chosen if stage != _ANY else self._covered(chosen, scout)
                    if not path and stage == _ANY:
                        self._require_entry(scout, covered)
                    promising = scout.outweighs(population, evidence, lenient.floor, thorough)
                    if promising.any() and stage != _LATE:
                        for _ in range(0 if settled else 2 * _SWEEPS):
                            kernel.sweep(population)
                        settled = True
                        promising &= ~scout.drains(population, listed, chosen, more_than)
                    wanted |= promising
                    if not wanted.any():
                        done |= covered
                        most = np.maximum(_pooled(scout.evidence), lenient.floor)
                        weighed[:, covered] = more_than[covered], most[listed.parts[covered]]
                        continue
                size = population.state.count // population.islands
                # It is not given up on the way, as it may owe its promise to a further rare event.
                goal = Goal(goal.windows, np.where(wanted, _HOPELESS, np.inf))
                stratum = _Stratum(kernel, event, parts, population.islands, size, goal, diligence)
                done |= chosen if stage != _ANY else self._covered(chosen, stratum)
                if not (stratum.evidence > -np.inf).any():
                    continue
                inner_floor = np.where((stratum.evidence > -np.inf).any(axis=1), floor, np.inf)
                self._restore(
                    stratum.kernel, stratum.population, stratum.evidence, diligence, key, inner_floor
                )
                self._note(stratum.weight(population), _pooled(evidence))
                rivals = np.maximum(rivals, _pooled(stratum.weight(population)))
                outside &= stratum.outside(first)
                if (worthy := stratum.outweighs(population, evidence, floor, thorough)).any():
                    stratum.merge_into(population, evidence, worthy)
                    restored = True
        left = outside.reshape(*own.shape, -1).mean(axis=2)
        with np.errstate(divide="ignore"):
            own += np.log(left)
        self._note(np.where(left > 0.5, own, -np.inf), rivals)
        lucky = np.where(understatement(own) > 0, np.minimum(_pooled(own), rivals), -np.inf)
        self._at_stake = np.maximum(self._at_stake, lucky)
        return restored

    def _note(self, evidence: Array, rivals: Array) -> None:
        """If this evidence is noisy, it may yet take as much from its rivals as it may truly have."""
        short = understatement(evidence, outliers=2)
        stake = np.where(short > 0, np.minimum(_pooled(evidence) + short, rivals), -np.inf)
        self._at_stake = np.maximum(self._at_stake, stake)

    def _require_entry(self, scout: _Stratum, covered: Array) -> None:
        """Refuse where an event that may well matter was neither entered nor shown to be too unlikely."""
        listed = self._listed
        doubtful = listed.scrambled | (listed.possible & scout.stranded[listed.parts])
        unmet = covered & doubtful & listed.unseen
        if unmet.any() and not listed.hold(scout.entered)[unmet].any():
            raise InferenceError(
                "A rare case could not be searched, and may explain the observations: a test of a remainder, "
                "a product or the bits of a number, or a prior's far tail. Give it a Bernoulli input."
            )

    def _missing(
        self, population: Population, done: Array, passed: Array, stage: int, distrusted: Array
    ) -> Iterator[tuple[Array, Array]]:
        """The elements of the next search, and the count to pass, until the caller has marked all done.

        To pass an element's count in ``passed`` is known to be negligible.
        """
        listed, turn, counting = self._listed, 0, stage == _MORE
        while not done.all():
            held = listed.hold(population.state)
            shares = listed.shares(held)
            more_than = listed.usual_counts(held) if counting else np.zeros(len(done))
            if counting:
                wanted = listed.unlikely & (shares >= RARE) & (more_than < listed.class_sizes) & ~done
            elif stage == _LATE:
                lagged = np.isin(listed.parts, np.flatnonzero(population.lagged))
                wanted = lagged & listed.unlikely & listed.prominent(held) & ~done
                wanted &= held.mean(axis=1) >= RARE
            else:
                wanted = (shares < np.where(distrusted, _PREVAILING, RARE)) & ~done
            if not (wanted := wanted & (more_than < passed)).any():
                return
            families = np.unique(listed.families[wanted])
            taken = 1 if counting else -(-len(families) // max(BATCHES - turn, 1))
            yield wanted & np.isin(listed.families, families[:taken]), more_than
            turn += 1

    def _covered(self, chosen: Array, stratum: _Stratum) -> Array:
        """The elements that the search has spoken for: not those that likelier ones crowded out."""
        parts = self._listed.parts
        counts = self._listed.hold(stratum.entered).sum(axis=1) * chosen
        totals = [np.bincount(parts[chosen], x[chosen], len(stratum.evidence)) for x in (counts**2, counts)]
        typical = totals[0] / np.maximum(totals[1], 1) * stratum.likely_enough
        return np.asarray(chosen & (10 * (counts + 1) > typical[parts]))


class _Stratum:
    """A population of the posterior given an event, and the log evidence of both."""

    def __init__(
        self,
        outer: Kernel,
        event: Node,
        parts: Array,
        islands: int,
        size: int,
        goal: Goal,
        diligence: int,
    ):
        self._outer, self._parts = outer, parts
        self.kernel = kernel = outer.given(event, parts)
        target = kernel.target
        start = target.latent.draw(islands * size, target.effort)
        self.population = Population(start, target.energies(start), np.zeros(len(target.kinds)), islands)
        entry, self.stranded = enter(kernel, self.population, diligence, goal)
        self.entered = State(self.population.state.values.copy(), self.population.state.results)
        self.likely_enough = (entry > -np.inf).any(axis=1)
        kernel.eager = not diligence  # a scout takes any way in, and weighs it roughly
        self.evidence = temper(kernel, self.population, diligence, goal, entry)

    def outside(self, population: Population) -> Array:
        """For each part, the particles of the outer population in which the event fails."""
        outside = np.ones((len(self.evidence), population.state.count), bool)
        outside[self._parts] = self.kernel.target.energies(population.state)[: len(self._parts)] > 0
        return outside

    def weight(self, population: Population) -> Array:
        """The log evidence, allowing for windows that only one of the two populations hits exactly."""
        target = self._outer.target
        windows = target.kinds == WINDOW
        own = self.population.energies[len(self._parts) :]
        hits = (own[windows] == 0).mean(axis=1) - (population.energies[windows] == 0).mean(axis=1)
        more = np.rint(np.bincount(target.part_of_factor[windows], hits, len(self.evidence)))
        return np.asarray(self.evidence + _POINT_MASS * more[:, None])

    def outweighs(self, population: Population, evidence: Array, floor: Array, thorough: bool) -> Array:
        """For each part, whether the event deserves more than the outer population gives it, if trusted."""
        share = (1 - self.outside(population).mean(axis=1)) * (not thorough)
        with np.errstate(divide="ignore"):
            least = np.maximum(floor, _pooled(evidence) + np.log(2 * share))
        leeway = understatement(self.evidence) / 2 * (self.population.islands == SCOUT_ISLANDS)
        return np.asarray(_pooled(self.weight(population)) + leeway > least)

    def drains(self, population: Population, listed: Explanations, chosen: Array, more_than: Array) -> Array:
        """For each part, whether the ordinary moves soon take these particles to where the others are.

        The moves are reversible, so they then give the event its weight with no help.
        """
        state = self.population.state
        state = State(state.values.copy(), {node: value.copy() for node, value in state.results.items()})
        freed = Population(state, self._outer.target.energies(state), population.beta, SCOUT_ISLANDS)
        others = listed.shares(held := listed.hold(population.state))
        scarce = listed.passing(held, chosen, more_than).mean(axis=1) < _PREVAILING
        stayed = listed.passing(listed.hold(state), chosen, more_than)
        for turn in range(1, _DRAINING_TURNS + 1):
            for _ in range(_SWEEPS):
                self._outer.sweep(freed, tune=False)
                stayed &= listed.passing(held := listed.hold(freed.state), chosen, more_than)
            apart = (listed.shares(held) > 2 * others + _LEFT_BEHIND) & listed.eligible
            apart[chosen] |= (stayed.mean(axis=1) > _LEFT_BEHIND) & scarce
            if not apart.any() or stayed.mean() > 0.95**turn:
                break
        return np.asarray(~np.isin(np.arange(len(self.evidence)), listed.parts[apart]))

    def merge_into(self, population: Population, evidence: Array, worthy: Array) -> None:
        target, count = self._outer.target, population.state.count
        shape = -1, population.islands, count // population.islands
        outside = self.outside(population)[worthy].reshape(shape)
        inner = self.weight(population)[worthy]
        outer = evidence[worthy] + np.log(outside.mean(axis=2) + 1e-300)
        share = _shares(inner, outer)[..., None]
        kept = (outside + 1e-300) / (outside + 1e-300).mean(axis=2, keepdims=True)
        weights = np.concatenate([(1 - share) * kept, share * np.ones(outside.shape)], axis=2)
        own = np.arange(count).reshape(shape[1:])
        columns = np.tile(np.arange(count), (len(worthy), 1))
        columns[worthy] = np.hstack([own, count + own]).ravel()[
            resampled(weights, shape[2], target.effort.rng)
        ]
        population.state = target.latent.select(joined(population.state, self.population.state), columns)
        energies = np.hstack([population.energies, self.population.energies[len(self._parts) :]])
        population.energies = np.take_along_axis(energies, columns[target.part_of_factor], axis=1)
        evidence[worthy] = np.logaddexp(inner, outer)


def _by_part(kernel: Kernel, population: Population) -> Array:
    """The beta that each part's windows have reached."""
    target = kernel.target
    reached, windows = np.zeros(target.latent.part_count), target.kinds == WINDOW
    reached[target.part_of_factor[windows]] = population.beta[windows]
    return reached


def _pooled(evidence: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(logsumexp(evidence, axis=1) - np.log(evidence.shape[1]))


def _shares(inner: Array, outer: Array) -> Array:
    """Each island's share for the inner stratum, from the log evidence of both.

    An island's own odds are biased towards even, and the pooled evidence is not. So all the odds are scaled
    until their mean share is the pooled one. Their spread stays, and carries the error into the interval.
    Where one lucky island rules the pooled evidence, it says nothing of what the others hold.
    """
    wanted = expit(_pooled(inner) - _pooled(outer))[:, None]
    odds = np.clip(inner - np.maximum(outer, -1e300), -600, 600)
    high = _MOST_SCALING * (understatement(inner) + understatement(outer) == 0)[:, None]
    low = -high
    for _ in range(30):
        middle = (low + high) / 2
        short = expit(odds + middle).mean(axis=1, keepdims=True) < wanted
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.asarray(expit(odds + low))
