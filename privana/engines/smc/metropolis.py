"""One Metropolis-Hastings step for every particle and every sphere of a block at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from privana.engines.latent import State
from privana.engines.rejection import summing
from privana.engines.smc.blocks import Block
from privana.engines.smc.prior import Prior
from privana.engines.smc.proposal import Proposal
from privana.engines.smc.target import Population, Target
from privana.graph import families
from privana.graph.families import CATEGORICAL, Family
from privana.graph.node import Array


def step(
    target: Target, prior: Prior, population: Population, block: Block, proposal: Proposal, carry: bool
) -> tuple[Array, Array]:
    """Try a proposal, in place. Returns where it differed from the present, and where it was accepted.

    The sites that read the block either stay, and their densities count, or with ``carry`` follow it.
    The first suits a hyper-parameter that the data pin down, and the second one that they do not.
    A black box is run only for the particles in which its sphere has changed.
    """
    latent, effort, state = target.latent, target.effort, population.state
    rows, x = proposal.rows, state.values
    children = [node for node in block.followers if node in latent.rows]
    by_sphere = np.ones((1, len(rows))) if block.count == 1 else summing(block.of_row[rows], block.count)
    undo: list[tuple[Array | slice, Array]] = [(rows, x[rows])]
    differs = proposal.values != undo[0][1]
    changed = (differs.any(axis=0)[None] if block.count == 1 else by_sphere @ differs > 0) | bool(block.rerun)
    log_ratio = np.zeros(changed.shape) if proposal.log_ratio is None else by_sphere @ proposal.log_ratio
    laws = {site: [np.array(p) for p in prior.parameters(site, state)] for site in children if carry}
    densities = {site: prior.of_site(site, state) for site in children if not carry}

    x[rows] = proposal.values
    trial = State(x, dict(state.results))
    for node in block.followers:
        if node in block.boxes:
            sphere, plan = block.boxes[node]
            columns = np.flatnonzero(changed[sphere] & (log_ratio[sphere] > -np.inf))
            for part, value in zip(plan.outputs, latent.run(plan, trial, effort, columns)):
                trial.results[part] = state.results[part].copy()
                trial.results[part][columns] = value
            continue
        span, family = latent.rows[node], node.param.family
        if not carry:
            log_ratio += summing(block.of_row[span], block.count) @ (
                prior.of_site(node, trial) - densities[node]
            )
            continue
        new = prior.parameters(node, trial)
        moved = np.zeros(x[span].shape, bool)
        for before, after in zip(laws[node], new):
            moved |= (before != after).any(axis=-1) if family is CATEGORICAL else before != after
        if moved.any():
            undo.append((span, x[span].copy()))
            x[span] = np.where(moved, carried(family, x[span], laws[node], new, effort.rng), x[span])

    energies = target.energies(trial)
    log_ratio -= block.sum_factors @ (population.beta[:, None] * (energies - population.energies))
    accepted = effort.rng.standard_exponential(log_ratio.shape) > -log_ratio
    kept = np.concatenate([accepted, np.zeros((1, state.count), bool)])  # for sphere -1
    for where, old in reversed(undo):
        x[where] = np.where(kept[block.of_row[where]], x[where], old)
    population.energies = np.where(kept[block.of_factor], energies, population.energies)
    for sphere, plan in block.boxes.values():
        for part in plan.outputs:
            state.results[part][accepted[sphere]] = trial.results[part][accepted[sphere]]
    return changed, accepted


def carried(family: Family, x: Array, old: list[Any], new: list[Any], rng: np.random.Generator) -> Array:
    """Values that follow a change of parameters, so that a draw from the old law is one from the new.

    Where it is cheap each value keeps its quantile. Doing it with the two laws exchanged undoes it, in law.
    """
    if family in families.LOCATION_SCALE:
        return np.asarray(new[0] + (x - old[0]) * (new[1] / old[1]))
    if family is families.UNIFORM:
        return np.asarray(new[0] + (x - old[0]) * ((new[1] - new[0]) / (old[1] - old[0])))
    if family is families.EXPONENTIAL:
        return np.asarray(x * (new[0] / old[0]))
    if family is families.BERNOULLI:
        u = rng.random(x.shape)
        return np.asarray(np.where(x == 1, u * old[0], old[0] + u * (1 - old[0])) < new[0])
    return family.sample(rng, x.shape, *new)
