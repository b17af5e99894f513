"""What a move is: a function that proposes new values for a block, and the places where it applies."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from privana.engines.latent import State
from privana.engines.smc.blocks import Block, Blocks, Turns
from privana.engines.smc.prior import Prior
from privana.graph.node import Array


@dataclass(frozen=True)
class Proposal:
    rows: Array
    values: Array
    """Inside the support of the prior, so that the program never sees a value that it should not."""
    log_ratio: Array | None = None
    """For each row, its share of the log acceptance ratio that the factors do not give."""


@dataclass(frozen=True)
class Scene:
    """What a move may look at."""

    state: State
    prior: Prior
    block: Block
    turns: Turns
    spread: Array
    """A typical step for each row."""
    archive: Array
    """The values of some particles when the moves were last tuned."""
    rng: np.random.Generator

    def logp(self, rows: Array, values: Array) -> Array:
        return self.prior.logp(rows, values, self.state)

    def steps(self, rows: Array, size: Array) -> Array:
        """Symmetric random steps, whole and never zero for discrete rows."""
        steps = self.rng.random((len(rows), self.state.count)) - 0.5
        steps *= 3.5 * size[:, None]
        return (
            np.copysign(np.ceil(np.abs(steps)), steps) if self.block.sites[0].param.family.discrete else steps
        )

    def passes(self, log_ratio: Array) -> Array:
        return np.asarray(self.rng.standard_exponential(log_ratio.shape) > -log_ratio)

    def gain(self, rows: Array, values: Array) -> Array:
        return np.asarray(self.logp(rows, values) - self.logp(rows, self.state.values[rows]))

    def weighed(self, rows: Array, values: Array, log_jacobian: Array | float = 0.0) -> Proposal:
        """A symmetric proposal, with the ratio of the priors."""
        gain = self.gain(rows, values)
        return Proposal(rows, np.where(gain > -np.inf, values, self.state.values[rows]), gain + log_jacobian)


Propose: TypeAlias = Callable[[Scene, Array], Proposal]
"""Takes a size for each sphere: a number of units, or the length of a step."""


@dataclass(frozen=True)
class Move:
    propose: Propose
    block: Block
    least: int = 1
    """The units that some sphere must have."""
    by_length: bool = False
    """Whether its size is the length of a step, and not a number of units."""
    carry: bool | None = None
    """Whether the sites that read the block follow it or stay. ``None`` tries both."""
    evaluations: float = 1.0
    """Its cost, in evaluations of the model."""
    insistent: bool = False
    """Whether it is made in every sweep while it is too long. A shrinking window would leave it behind."""
    finish: Callable[..., None] | None = None
    """Takes a copy of the population and the prior, before draws are kept from that copy."""
    steady: bool = False
    """Whether it is made in at least half of the sweeps, since the features understate what it does."""
    rare: bool = False
    """Whether it proposes rare values. In tempering it would leave their weight to luck."""
    whole_density: bool = False
    """Whether it trades prior density for likelihood, so that only their product shows mixing."""


Offer: TypeAlias = Callable[[Blocks], Iterable[Move]]
"""A move on each block of a model where it applies."""


def applies(where: Callable[[Blocks], Iterable[Block]], **traits: Any) -> Callable[[Propose], Offer]:
    """Declare the blocks on which a proposal is made, and the other fields of its ``Move``."""
    return lambda propose: lambda blocks: [Move(propose, block, **traits) for block in where(blocks)]
