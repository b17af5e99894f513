"""The law of each row of a population, given the present values of its parents."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from privana.engines.latent import Latent, State, draws_last, log_density
from privana.engines.request import Effort
from privana.graph.node import Array, Node
from privana.graph.plan import Plan


class Prior:
    def __init__(self, latent: Latent, effort: Effort):
        self.latent, self._effort = latent, effort
        self._plans = {site: Plan(site.inputs, latent.known) for site in latent.sites}

    def parameters(self, site: Node, state: State) -> list[Array]:
        """Each broadcasts against the site's rows."""
        plan = self._plans[site]
        fixed = [node.param for node in site.inputs if node.op == "const"]
        values = fixed if len(fixed) == len(site.inputs) else self.latent.run(plan, state, self._effort)
        return [draws_last(site.param.family, node, value) for node, value in zip(site.inputs, values)]

    def _by_site(self, rows: Array, state: State) -> Iterator[tuple[Node, Any, list[Array]]]:
        owners = self.latent.site_of[rows]
        present = np.unique(owners)
        for number in present:
            site = self.latent.sites[number]
            mine = slice(None) if len(present) == 1 else owners == number
            index = rows[mine] - self.latent.rows[site].start
            yield site, mine, [p if len(p) == 1 else p[index] for p in self.parameters(site, state)]

    def logp(self, rows: Array, values: Array, state: State) -> Array:
        found = np.empty(values.shape)
        for site, mine, parameters in self._by_site(rows, state):
            found[mine] = log_density(site.param.family, values[mine], *parameters)
        return found

    def draw(self, rows: Array, state: State) -> Array:
        found = np.empty((len(rows), state.count))
        for site, mine, parameters in self._by_site(rows, state):
            shape = len(rows[mine]), state.count
            if site.param.family.scipy:  # NumPy's samplers are faster with scalar parameters
                parameters = [p.reshape(())[()] if p.size == 1 else p for p in parameters]
            found[mine] = site.param.family.sample(self._effort.rng, shape, *parameters)
        return found

    def of_site(self, site: Node, state: State) -> Array:
        values = state.values[self.latent.rows[site]]
        return log_density(site.param.family, values, *self.parameters(site, state))
