"""A search for explanations that the population lost or never had.

One bit, such as whether the target took part at all, can decide how likely all the rest is. If its prior
is tiny, or its promise shows only late, no particle has it and no diagnostic can tell. So each such value
that is missing gets a population of its own, and the two are weighed by their evidence.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from privana.engines.latent import joined
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.target import Population
from privana.engines.smc.tempering import Goal, NoMatch, resampled, temper
from privana.graph.analysis.support import finite_values
from privana.graph.node import Array

MOST_ELEMENTS, MOST_VALUES, MOST_SEARCHES = 4, 8, 4
RARE = 0.015
"""A share of the particles too small for the checks on mixing to see."""
NEGLIGIBLE = 1e-3


def _missing(kernel: Kernel, population: Population) -> Iterator[tuple[float, int, float, float]]:
    """Each rare value of a switch: its log prior, its row, the value, and its share of the particles."""
    latent = kernel.target.latent
    for site in latent.sites:
        fixed = all(parameter.op == "const" for parameter in site.inputs)
        values = finite_values(site, MOST_VALUES)
        many = site.size > MOST_ELEMENTS
        if values is None or (many and latent.results) or not fixed or not site.param.family.has_density:
            continue
        rows = np.r_[latent.rows[site]]
        # Of many records the first stands in, for an unlikely value that none has. Swaps then hand it round.
        for row, holders in [(rows[0], rows)] if many else zip(rows, rows[:, None]):
            log_priors = kernel.prior.logp(row[None], values[None].astype(float), population.state)[0]
            for value, log_prior in zip(values, log_priors):
                share = float((population.state.values[holders] == value).any(axis=0).mean())
                if share < RARE and -np.inf < log_prior <= (np.log(RARE) if many else 0):
                    yield log_prior, row, value, share


def restore(kernel: Kernel, population: Population, evidence: Array, diligence: int) -> None:
    """Give back their weight to the missing values that deserve it, in the population and its evidence."""
    target, latent, count = kernel.target, kernel.target.latent, population.state.count
    for log_prior, row, value, share in sorted(_missing(kernel, population))[:MOST_SEARCHES]:
        part = latent.part_of_row[row]
        total = logsumexp(evidence[part], b=1 / population.islands)
        start = latent.draw(count, target.effort, pinned=(row, value))
        other = Population(
            start, target.energies(start), np.zeros(len(target.kinds)), population.islands, row
        )
        try:
            goal = Goal(part, population.beta, total + np.log(NEGLIGIBLE) - log_prior)
            found = temper(kernel, other, diligence, goal)[part] + log_prior
        except NoMatch:
            continue
        if logsumexp(found, b=1 / population.islands) - total < np.log(max(10 * share, NEGLIGIBLE)):
            continue
        both = np.logaddexp(evidence[part], found)
        shape = population.islands, count // population.islands
        others = (population.state.values[row] != value).reshape(shape)
        weights = np.hstack(
            [
                np.exp(evidence[part] - both)[:, None] * (others + 1e-300),
                np.exp(found - both)[:, None] * np.ones(shape),
            ]
        )
        places = np.hstack([np.arange(count).reshape(shape), count + np.arange(count).reshape(shape)]).ravel()
        columns = np.tile(np.arange(count), (latent.part_count, 1))
        columns[part] = places[resampled(weights[None], shape[1], target.effort.rng)[0]]
        population.state = latent.select(joined(population.state, other.state), columns)
        energies = np.hstack([population.energies, other.energies])
        population.energies = np.take_along_axis(energies, columns[target.part_of_factor], axis=1)
        evidence[part] = both
