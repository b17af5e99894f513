"""Sets of rows that move together, and what feels it when they do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from privana.engines.latent import labels
from privana.engines.rejection import summing
from privana.engines.smc.target import Target
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan

if TYPE_CHECKING:
    from privana.engines.smc.rare_values import Kinds

MOST_SITES = 12
"""Past this many sites, they are moved only together."""


class Block:
    """Units that moves choose from: single rows, or the rows of whole records.

    The units fall into *spheres*, none of which feels a change in another while all else is held. One
    evaluation of the graph then accepts or rejects a proposal in each sphere separately. A thousand records
    that are observed one by one and share only a hyper-parameter are a thousand spheres.
    """

    def __init__(self, target: Target, units: Array, rerun: Sequence[Node] = ()):
        latent = target.latent
        self.units, self.rerun = units, frozenset(rerun)
        moved = np.zeros(latent.size, bool)
        moved[units] = True
        selection = {site: moved[rows] for site, rows in latent.rows.items()}
        numbers = latent.dependence.spheres({**selection, **dict.fromkeys(rerun, True)})
        of_row = labels(numbers, latent.sites)
        joined = _joined(of_row[units], 1 + max(int(n.max(initial=-1)) for n in numbers.values()))
        self.count = int(joined.max()) + 1
        self.of_row, self.of_factor = joined[of_row], joined[labels(numbers, target.nodes)]
        """The sphere of each row and factor, or -1."""
        self.of_unit = self.of_row[units[:, 0]]
        self.sizes = np.bincount(self.of_unit, minlength=self.count)
        self.sum_factors = summing(self.of_factor, self.count)
        self.sites = [site for site in latent.sites if selection[site].any()]
        self.followers = [
            node
            for node in ancestors([*latent.sites, *latent.results])
            if (node in latent.rows or node.op == "blackbox")
            and (node in rerun or any((numbers.get(parent, _NONE) >= 0).any() for parent in node.inputs))
        ]
        """The sites and black boxes that read the units, parents first."""
        self.boxes: dict[Node, tuple[int, Plan]] = {}
        for box in self.followers:
            if parts := [part for part in latent.results if part.inputs[0] is box]:
                self.boxes[box] = int(joined[numbers[box]]), Plan(parts, latent.known.difference(parts))
        self.followers = [node for node in self.followers if node in latent.rows or node in self.boxes]
        self.follower_numbers = [i for i, site in enumerate(latent.sites) if site in self.followers]
        held = [site for site in self.sites if site not in self.followers]
        self.alike = units.shape[1] >= len(self.sites) and all(map(_shares_parameters, held))
        """Whether all units have the same prior."""


_NONE = np.array(-1)


def _shares_parameters(site: Node) -> bool:
    rank = site.param.family is CATEGORICAL
    return all(
        p.ndim <= rank or (p.op == "const" and bool((p.param == p.param[0]).all())) for p in site.inputs
    )


def _joined(spheres: Array, count: int) -> Array:
    """New numbers for the spheres, so that each record lies in one. The last entry keeps -1 as it is."""
    first = np.broadcast_to(spheres[:, :1], spheres.shape)
    links = sparse.coo_array((np.ones(spheres.size), (first.ravel(), spheres.ravel())), shape=(count, count))
    return np.append(csgraph.connected_components(links, directed=False)[1], -1)


class Blocks:
    """The blocks of a model, from which each move picks those where it applies."""

    def __init__(self, target: Target, kinds_of_value: Sequence[Kinds]):
        self.target, self.kinds_of_value, latent = target, kinds_of_value, target.latent
        self.read = ancestors(latent.model.factors)
        """Every node that the observations read."""
        made: dict[tuple[Node, ...], Block] = {}

        def of(groups: Iterable[list[Node]]) -> list[Block]:
            listed = [tuple(sites) for sites in groups if sites]
            for sites in (sites for sites in listed if sites not in made):
                made[sites] = Block(
                    target, np.concatenate([np.r_[latent.rows[site]] for site in sites])[:, None]
                )
            return [made[sites] for sites in listed]

        heights = sorted(set(latent.heights.values()))
        layers = [[site for site in latent.sites if latent.heights[site] == height] for height in heights]
        dense = [[site for site in layer if site.param.family.has_density] for layer in layers]
        self.everything = of([latent.sites])
        self.layers = of(layers)
        """Sites of one height, which are independent given the rest."""
        self.weighable = of(dense)
        """The sites of each layer that have a density."""
        self.kinds = of(
            [s for s in layer if s.param.family.discrete == kind] for layer in dense for kind in (False, True)
        )
        """Those again, the continuous apart from the discrete."""
        self.sites = of([site] for layer in dense for site in layer if len(latent.sites) <= MOST_SITES)
        self.records = [Block(target, units) for units in latent.records]
        self.noisy = [Block(target, np.empty((0, 1), int), latent.noisy)] if latent.noisy else []


class Turns:
    """Chooses a block's units, those that have waited longest first, without looking at their values."""

    def __init__(self, block: Block):
        self._block = block
        self._last = np.zeros(len(block.units))
        self._starts = np.cumsum(block.sizes) - block.sizes

    def _ranked(self, key: Array) -> tuple[Array, Array]:
        order = np.lexsort((key, self._block.of_unit))
        return order, np.arange(len(order)) - self._starts[self._block.of_unit[order]]

    def units(self, counts: Array, rng: np.random.Generator) -> Array:
        """So many units from each sphere, or all that it has."""
        order, rank = self._ranked(self._last + rng.random(len(self._last)))
        chosen = order[rank < counts[self._block.of_unit[order]]]
        # Random waits keep the same units from always coming up together.
        self._last[chosen] += rng.uniform(0.5, 1.5, len(chosen))
        return np.asarray(self._block.units[np.sort(chosen)])

    def groups(self, size: int, counts: Array, rng: np.random.Generator) -> Array:
        """So many groups of units from each sphere, with no unit twice. A group lies along the first axis."""
        order, rank = self._ranked(rng.random(len(self._last)))
        spheres = self._block.of_unit[order]
        room = np.minimum(size * counts, self._block.sizes)[spheres]
        first = np.flatnonzero((rank % size == 0) & (rank + size <= room))
        return np.asarray(self._block.units[order[first + np.arange(size)[:, None]]])
