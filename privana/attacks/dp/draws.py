"""A witness from draws, for a black box and for whatever has no exact chances."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from privana.attacks.dp.witness import Witness
from privana.attacks.outputs import ProgramWorld
from privana.attacks.two_worlds import Merit, distinguish
from privana.budget import Budget
from privana.graph.node import Array
from privana.inference.settings import Options, Settings
from privana.spec.priors import Constant
from privana.spec.program import Dataset, Program
from privana.values.equality import key

_SHARE = 0.9
"""Of the time limit."""


def world_of(program: Program, inputs: Mapping[str, Any], budget: Budget) -> ProgramWorld:
    """The mechanism on these inputs."""
    names = {item: name for name, item in program.inputs.items()}
    items = {
        item: item if isinstance(item, Constant) else Constant(names[item], inputs[names[item]])
        for item in program.dataset.input_specs
    }
    fixed = copy.copy(program)
    fixed.dataset = Dataset([items[item] for item in program.dataset.input_specs])
    fixed.inputs = {names[item]: constant for item, constant in items.items()}
    return ProgramWorld(fixed, budget)


def epsilon_shown(delta: float) -> Merit:
    def merit(likely: Array, unlikely: Array) -> Array:
        # An event that shows nothing yet ranks last, by how near it comes in standard errors.
        nearly = (likely - unlikely) / np.sqrt(unlikely * (1 - likely)) - 100
        return np.where(likely > unlikely, np.log(np.maximum(likely - delta, 1e-12) / unlikely), nearly)

    return merit


def witness_from_draws(
    program: Program,
    pairs: Sequence[tuple[dict[str, Any], dict[str, Any]]],
    delta: float,
    options: Options,
    budget: Budget | None = None,
) -> Witness:
    """The best of some pairs, of which the most promising come first, and an event that tells it apart."""
    settings = Settings.of(options)
    budget = budget or Budget(settings.time_limit, settings.cores)
    worlds: dict[Hashable, ProgramWorld] = {}

    def world(inputs: dict[str, Any]) -> ProgramWorld:
        exact = [value.tobytes() for value in map(np.asarray, inputs.values()) if value.dtype != object]
        return worlds.setdefault((key(inputs), *exact), world_of(program, inputs, budget))

    def enough(likely: float, unlikely: float) -> float:
        """The draws that bring the bound within the tolerance, or 1%, of what the event shows."""
        if not unlikely or likely <= delta:
            return math.inf
        wanted = settings.tolerance or max(0.01 * math.log((likely - delta) / unlikely), 5e-4)
        spread = math.sqrt(likely * (1 - likely)) / (likely - delta) + math.sqrt(1 / unlikely - 1)
        return max((2.6 * spread / wanted) ** 2, 1000)

    found = distinguish(
        [(world(a), world(b)) for a, b in pairs],
        epsilon_shown(delta),
        enough,
        budget.part(_SHARE),
        np.random.default_rng(settings.seed),
    )
    a, b = pairs[found.pair]
    return Witness((b, a) if found.swapped else (a, b), found.event, found.chances)
