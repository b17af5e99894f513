"""What every engine is asked, and how it says no."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privana.graph.node import Node


class Declined(Exception):
    """The engine does not apply, or would cost too much. The message says why, in the user's terms."""


@dataclass(frozen=True)
class Request:
    """The joint distribution of ``targets``, given that every element of every condition is true.

    Conditions are Boolean nodes, already split by ``graph.patterns.conjuncts``. ``close`` on a
    continuous value means the limit of a shrinking window.
    """

    targets: tuple[Node, ...]
    conditions: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Effort:
    """What a sampler may use."""

    rng: np.random.Generator
    cores: int = 1
    deadline: float = math.inf
    """On the clock of ``time.monotonic``."""
    progress: Callable[[float], None] = lambda share: None
    """Told the share of the work that is done, from 0 to 1."""
