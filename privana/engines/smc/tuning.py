"""How large each move is and how often it is made. All the tuning of the moves is here."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from privana.engines.smc.blocks import Turns
from privana.engines.smc.proposal import Move
from privana.graph.node import Array

ACCEPTANCE = 0.3
"""The share of proposals that sizes are tuned to have accepted."""
FIRST_LENGTH, LONGEST = 0.3, 3.0
"""Of a step, in standard deviations."""
FIRST_SHARE = 1 / 8
"""Of the units, for a move whose size is their number."""
ODD_SIZES, ODD_SHARE = (1, 2, 2, 3, 4, 8), 0.2
"""Some constraints can be kept only by changing two, three or many rows at once, so these are tried too."""
LEAST_WEIGHT = 0.1
"""The share of the sweeps in which even a move that seems useless is made."""
RECENCY = 0.4
"""The weight of the latest sweep in a move's benefit."""


class Tuned:
    """A move, with what has been learnt about it."""

    def __init__(self, move: Move):
        self.move, self.turns = move, Turns(move.block)
        sizes = move.block.sizes
        self.size: Array = (
            np.full(len(sizes), FIRST_LENGTH) if move.by_length else np.ceil(FIRST_SHARE * sizes) + 1
        )
        self.benefit: Array | None = None
        """How far it has lately moved each kind of feature, for each second spent."""
        self.weight = self.credit = 1.0

    def next_size(self, rng: np.random.Generator) -> tuple[Array, bool]:
        """A size for each sphere, and whether it is near the tuned one, so that it informs the tuning."""
        size = self.size * np.exp(rng.uniform(-0.4, 0.4))
        if self.move.by_length:
            return size, True
        if rng.random() < ODD_SHARE:
            return np.full(len(size), rng.choice(ODD_SIZES)), False
        return np.maximum(np.floor(size + rng.random()), 1), True

    def resize(self, rate: Array) -> None:
        """Adapt to the share of proposals that each sphere accepted."""
        if self.move.by_length:
            self.size = np.clip(self.size * np.clip((rate / ACCEPTANCE) ** 0.8, 0.2, 2), 1e-14, LONGEST)
            if self.move.insistent and rate.mean() < ACCEPTANCE / 3:
                self.credit = 1
        else:
            growth = np.exp(1.2 * (rate - ACCEPTANCE) + (rate > 0.95))
            self.size = np.clip(self.size * growth, 1, np.maximum(self.move.block.sizes, 1) * 1.5)

    def note(self, benefit: Array) -> None:
        self.benefit = benefit if self.benefit is None else self.benefit + RECENCY * (benefit - self.benefit)


def reweigh(moves: Sequence[Tuned], settled: Array) -> None:
    """Make in every sweep each move that is the best at some kind of feature not yet ``settled``."""
    if measured := [tuned for tuned in moves if tuned.benefit is not None]:
        benefits = np.array([tuned.benefit for tuned in measured])
        shares = np.square(benefits / (benefits.max(axis=0) + 1e-3))
        shares[:, settled] *= 2 * LEAST_WEIGHT
        for tuned, share in zip(measured, shares.max(axis=1)):
            weight = max(share, (bool(tuned.move.block.rerun) or tuned.move.steady) / 2, LEAST_WEIGHT)
            tuned.weight = weight / math.sqrt(tuned.move.evaluations)


def economise(moves: Sequence[Tuned], sites: int, rng: np.random.Generator) -> None:
    """Make a sweep cost about two evaluations: the move that takes the rows furthest, and one other."""
    best = max(
        moves, default=None, key=lambda tuned: 0 if tuned.benefit is None else tuned.benefit[:sites].sum()
    )
    others = sum(tuned.weight * tuned.move.evaluations for tuned in moves if tuned is not best)
    for tuned in moves:
        tuned.weight = 1.0 if tuned is best else tuned.weight / max(others, 1)
        tuned.credit = 1.0 if tuned is best else rng.random()
