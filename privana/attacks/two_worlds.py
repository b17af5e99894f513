"""Telling two worlds apart by their outputs, from draws alone.

An event is chosen on some draws, and its chance in each world is bounded on others. So the bounds hold
however many events and pairs of worlds were tried (Bichsel et al., S&P 2021; Jagielski et al., NeurIPS 2020).
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from privana.attacks.outputs import Outputs
from privana.attacks.scores import Event, Score, scores_for
from privana.budget import GRACE, Budget
from privana.estimate import Estimate
from privana.graph.node import Array

MISS = 0.005
"""The chance that one end of one interval is on the wrong side."""
MOST_DRAWS = 30_000_000
_USUAL = 0.9
"""An event this likely in both worlds is not chosen. On few draws it would beat all that tell more."""
_FEWEST = 5000
_LEARNING_DRAWS = (30_000, 200_000, 1_000_000)
"""The most from each world, in each round of the choice."""


class World(Hashable, Protocol):
    def outputs(self, count: int, seconds: float, seed: int) -> Outputs:
        """Independent draws: so many, or fewer if they would take longer or not fit in memory."""


Pair = tuple[Outputs, Outputs]
Merit = Callable[[Array, Array], Array]
"""What an event shows, given a low chance in the first world and a high one in the second."""


class Test(NamedTuple):
    merit: float
    event: Event
    swapped: bool
    """Whether the event is likelier in the second world."""
    chances: tuple[float, float]
    """Rough, and the larger first."""


class Distinction(NamedTuple):
    pair: int
    swapped: bool
    event: Event
    chances: tuple[Estimate, Estimate]


def chance(hits: int, draws: int, miss: float = MISS) -> Estimate:
    """A share, with the interval of Clopper and Pearson."""
    from scipy.special import betaincinv

    low = betaincinv(hits, draws - hits + 1, miss) if hits else 0.0
    high = betaincinv(hits + 1, draws - hits, 1 - miss) if hits < draws else 1.0
    share = hits / draws
    error = math.sqrt(share * (1 - share) / draws)
    return Estimate(share, error, (float(low), float(high)), False, f"{draws:,} fresh draws")


def tails(score: Score, first: Outputs, second: Outputs) -> tuple[Array, Array, Array]:
    """Rising levels, and how many draws from each world score at least each."""
    values = [np.sort(score(outputs)) for outputs in (first, second)]
    share = np.geomspace(1e-6, 0.5, 100)
    share = np.r_[share, 1 - share, np.linspace(0, 1, 100)]
    levels = np.unique([one[(share * (len(one) - 1)).astype(int)] for one in values])
    hits, misses = (len(one) - one.searchsorted(levels) for one in values)
    return levels, hits, misses


def best_test(first: Outputs, second: Outputs, merit: Merit) -> Test:
    """Half of the draws fit some scores, and the other half choose one, and a level of it."""
    (fit, held), (other_fit, other_held) = first.halves(), second.halves()
    return best_of(scores_for(fit, other_fit), (first, second), (held, other_held), merit)


def best_of(scores: Iterable[Score], draws: Pair, held_out: Pair, merit: Merit) -> Test:
    """A score that was fitted is judged only on the draws that were held out."""
    tests = []
    for score in scores:
        judges = held_out if score.fitted else draws
        sizes = np.array([[len(outputs)] for outputs in judges])
        levels, *counts = tails(score, *judges)
        for above, seen in ((True, np.array(counts)), (False, sizes - counts)):
            margin = 2.5 * np.sqrt(seen * (1 - seen / sizes))
            low, high = np.maximum(seen - margin - 1, 0) / sizes, (seen + margin + 5) / sizes
            for a, b in ((0, 1), (1, 0)):
                with np.errstate(all="ignore"):
                    merits = np.where(seen[b] > _USUAL * sizes[b], -np.inf, merit(low[a], high[b]))
                i = int(merits.argmax())
                shares = seen[a, i] / sizes[a, 0], seen[b, i] / sizes[b, 0]
                tests.append(Test(float(merits[i]), Event(score, levels[i], above), bool(a), shares))
    best = max(test.merit for test in tests)
    return next(test for test in tests if test.merit >= min(0.99 * best, best))  # the plainest come first


def _separation(likely: Array, unlikely: Array) -> Array:
    """The gap between two chances, on the scale on which all shares of draws are equally sure."""
    return np.asarray(np.arcsin(np.sqrt(likely)) - np.arcsin(np.sqrt(np.minimum(unlikely, 1))))


def _round(
    pairs: Mapping[int, tuple[World, World]],
    merit: Merit,
    count: int,
    budget: Budget,
    rng: np.random.Generator,
) -> tuple[dict[int, Test], dict[int, float], float]:
    """For the pairs that there is time for: the best test, how far apart they are, and the seconds a draw."""
    drawn: dict[World, Outputs] = {}
    tests, apart, pace = {}, {}, math.inf
    seconds = 0.6 * budget.left / len({world for pair in pairs.values() for world in pair})
    longest = max(seconds, budget.left / 10)
    for i, (first, second) in pairs.items():
        for world in (first, second):
            if world not in drawn:
                drawn[world] = world.outputs(count, seconds, int(rng.integers(2**62)))
                # Fewer pairs are tried, where otherwise none would get enough draws to stand out.
                seconds = min(seconds * max(min(count, _FEWEST) / len(drawn[world]), 1) ** 0.5, longest)
        start = time.monotonic()
        tests[i] = best_test(drawn[first], drawn[second], merit)
        apart[i] = best_test(drawn[first], drawn[second], _separation).merit if len(pairs) > 1 else 0.0
        pace = min(pace, (time.monotonic() - start) / len(drawn[first]))
        drawn = dict(list(drawn.items())[-16:])
        if budget.expired and (len(tests) > 3 or budget.with_grace().expired):
            break
    return tests, apart, pace


def distinguish(
    pairs: Sequence[tuple[World, World]],
    merit: Merit,
    enough: Callable[[float, float], float],
    budget: Budget,
    rng: np.random.Generator,
) -> Distinction:
    """The pair and the event of most merit, by successive halving, and then the event's two chances.

    The most promising pairs come first. ``enough`` says how many draws suit an event of these chances.
    """
    whole, left = budget.left, list(range(len(pairs)))
    tests: dict[int, Test] = {}
    pace = 0.0
    for most, share, kept in zip(_LEARNING_DRAWS, (0.25, 0.2, 0.3), (6, 3, 1)):
        if tests and budget.left < whole / 2:
            break
        own = budget.part(share)
        count = int(min(most, max(own.calls(pace * len(left), 0.4), _FEWEST)))
        tests, apart, pace = _round({i: pairs[i] for i in left}, merit, count, own, rng)
        # On few draws merit is a noisy guide, so only its leader stays for it.
        leader = max(tests, key=lambda i: tests[i].merit)
        left = list(dict.fromkeys([leader, *sorted(apart, key=lambda i: -apart[i])]))[:kept]
        if enough(*tests[left[0]].chances) < count / 4:  # the choice was judged on more than the bound needs
            break
    test, chances = tests[left[0]], []
    wanted = int(min(enough(*test.chances), MOST_DRAWS))
    seconds = max(budget.left, GRACE * whole) / 2
    for world in pairs[left[0]][:: -1 if test.swapped else 1]:
        own, hits, draws = Budget(seconds), 0, 0
        while not draws or (draws < wanted and not own.expired):
            outputs = world.outputs(wanted - draws, 0.8 * own.left, int(rng.integers(2**62)))
            hits, draws = hits + int(test.event.holds(outputs).sum()), draws + len(outputs)
        chances.append(chance(hits, draws))
    return Distinction(left[0], test.swapped, test.event, (chances[0], chances[1]))
