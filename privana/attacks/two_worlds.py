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
_FEWEST = 2000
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


def tails(*scores: Array) -> tuple[Array, Array]:
    """Rising levels, and how many of each row of scores are at least each."""
    values = [np.sort(one) for one in scores]
    share = np.geomspace(1e-6, 0.5, 100)
    share = np.r_[share, 1 - share, np.linspace(0, 1, 100)]
    levels = np.unique([one[(share * (len(one) - 1)).astype(int)] for one in values])
    return levels, np.array([len(one) - one.searchsorted(levels) for one in values])


def best_test(first: Outputs, second: Outputs, merit: Merit, fresh: int = 0) -> Test:
    """Half of the draws fit some scores, and the other half choose one, and a level of it."""
    (fit, held), (other_fit, other_held) = first.halves(), second.halves()
    return best_of(scores_for(fit, other_fit), (first, second), (held, other_held), merit, fresh)


def best_of(scores: Iterable[Score], draws: Pair, held_out: Pair, merit: Merit, fresh: int = 0) -> Test:
    """A score that was fitted is judged only on the draws that were held out.

    With ``fresh``, the number of draws that will bound the chances, the two worlds' draws come in pairs. Only
    the pairs that a level splits then make the gap between its two shares unsure.
    """
    tests = []
    for score in scores:
        values = [score(outputs) for outputs in (held_out if score.fitted else draws)]
        sizes = np.array([[len(one)] for one in values])
        levels, counts = tails(*values, *([np.maximum(*values)] if fresh else []))
        split = 2 * counts[-1] - counts[0] - counts[1]
        for above, seen in ((True, counts[:2]), (False, sizes - counts[:2])):
            scale = sizes / fresh if fresh else 1
            margin = 2.5 * np.sqrt(seen * (1 - seen / sizes) * scale)
            doubt = 1 + (2 * np.sqrt(split) if fresh else 0)
            low, high = np.maximum(seen - margin - doubt, 0) / sizes, (seen + margin + 5) / sizes
            for a, b in ((0, 1), (1, 0)):
                with np.errstate(all="ignore"):
                    merits = np.where(seen[b] > _USUAL * sizes[b], -np.inf, merit(low[a], high[b]))
                i = int(merits.argmax())
                shares = seen[a, i] / sizes[a, 0], seen[b, i] / sizes[b, 0]
                tests.append(Test(float(merits[i]), Event(score, levels[i], above), bool(a), shares))
    best = max(test.merit for test in tests)
    return next(test for test in tests if test.merit >= min(0.99 * best, best))  # the plainest come first


def _round(
    pairs: Mapping[int, tuple[World, World]], merit: Merit, count: int, budget: Budget, seed: int
) -> tuple[dict[int, Test], float]:
    """The best test of each pair that there is time for, and the seconds that a draw takes to judge.

    All worlds get the same noise, so that their draws differ by the inputs and little by luck.
    """
    drawn: dict[World, Outputs] = {}
    tests, pace = {}, math.inf
    worlds = len({world for pair in pairs.values() for world in pair})
    seconds = 0.7 * budget.left / worlds
    longest = max(seconds, budget.left / 10)
    for i, pair in pairs.items():
        size = count
        for world in pair:
            if world not in drawn:
                drawn[world] = world.outputs(size, seconds * (1 if size == count else 2), seed)
            size = min(size, len(drawn[world]))
        # Fewer pairs are tried, where otherwise none would get enough draws to stand out.
        seconds = min(seconds * max(min(count, _FEWEST) / size, 1) ** 0.5, longest)
        start, (first, second) = time.monotonic(), (drawn[world].rows(slice(size)) for world in pair)
        tests[i] = best_test(first, second, merit, min(2 * worlds * size, MOST_DRAWS))
        pace = min(pace, (time.monotonic() - start) / size)
        drawn = dict(list(drawn.items())[-16:])
        if budget.expired and (len(tests) > 3 or budget.with_grace().expired):
            break
    return tests, pace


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
    for most, share, kept in zip(_LEARNING_DRAWS, (0.25, 0.2, 0.25), (6, 2, 1)):
        if tests and budget.left < whole / 2:
            break
        own = budget.part(share)
        count = int(min(most, max(own.calls(pace * len(left), 0.4), _FEWEST)))
        tests, pace = _round({i: pairs[i] for i in left}, merit, count, own, int(rng.integers(2**62)))
        left = sorted(tests, key=lambda i: -tests[i].merit)[:kept]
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
