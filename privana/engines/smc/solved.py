"""Swaps between a record and the element that an equality was solved for.

That element is no row, so plain swaps pass it by. Under a heavy tail, one element takes nearly all of a
large total, and it would always be that one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from privana.engines.latent import State
from privana.engines.smc.blocks import Block, Blocks
from privana.engines.smc.proposal import Move, Proposal, Scene
from privana.engines.smc.target import Target
from privana.graph import families
from privana.graph.analysis.affine import linear_form
from privana.graph.node import Array, Node
from privana.graph.plan import Plan

_LOG_CONCAVE = (families.NORMAL, families.LAPLACE, families.UNIFORM, families.EXPONENTIAL)


def with_solved(blocks: Blocks) -> Iterator[Move]:
    target = blocks.target
    for site in (site for block in blocks.weighable for site in block.sites):
        if (solved := Solved(target, site)).applies:
            block = Block(target, np.r_[target.latent.rows[site]][:, None])
            yield Move(solved.exchange, block, carry=False, whole_density=True)


class Solved:
    """The rows of one site that enter a solved element with a constant slope."""

    def __init__(self, target: Target, site: Node):
        self._target, latent = target, target.latent
        light = _light(site.param.family, site.inputs)
        values = [
            _unclipped(term.value)
            for term in latent.model.terms
            if not (term.family.discrete or site.param.family.discrete)
            and not (light and _light(term.family, term.parameters))
        ]
        self._plan = Plan(values, latent.known)
        system = linear_form(values, latent.known) if values else None
        self.applies = system is not None and site in system.columns
        if system is not None and self.applies:
            entries = system.matrix[:, system.columns[site]].tocoo()
            self._element, self._slope = entries.row, entries.data
            self._row = latent.rows[site].start + entries.col
            self.applies = entries.nnz > 0

    def _values(self, state: State) -> Array:
        return np.hstack(self._target.latent.run(self._plan, state, self._target.effort)).T

    def exchange(self, scene: Scene, counts: Array) -> Proposal:
        """In each sphere of each particle, one row and a solved element exchange their shares of a sum."""
        state, rows = scene.state, scene.block.units.ravel()
        spheres = scene.block.of_row[self._row]
        _, starts, sizes = np.unique(np.sort(spheres), return_index=True, return_counts=True)
        places = starts[:, None] + scene.rng.integers(sizes[:, None], size=(len(sizes), state.count))
        chosen, columns = np.argsort(spheres)[places], np.arange(state.count)
        row, element, slope = self._row[chosen], self._element[chosen], self._slope[chosen]
        trial, old = State(state.values.copy(), state.results), state.values[row, columns]
        new = trial.values[row, columns] = -self._values(state)[element, columns] / slope
        # A row that also enters in some other way would not come back.
        back = -self._values(trial)[element, columns] / slope
        trial.values[row, columns] = np.where(np.abs(back - old) <= 1e-9 * (abs(old) + abs(new)), new, old)
        return scene.weighed(rows, trial.values[rows])


def _light(family: families.Family, parameters: tuple[Node, ...]) -> bool:
    """Sums of such laws have one mode."""
    return family in _LOG_CONCAVE and all(parameter.op == "const" for parameter in parameters)


def _unclipped(value: Node) -> Node:
    while value.applies("fmax", "fmin"):
        value = value.inputs[0]
    return value
