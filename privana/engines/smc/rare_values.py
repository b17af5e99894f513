"""The kinds of value that a discrete input can have, and a move into and out of the rare ones."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from privana.engines.latent import State
from privana.engines.smc.blocks import Blocks
from privana.engines.smc.prior import Prior
from privana.engines.smc.proposal import Move, Proposal, Scene
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.support import Tabled, tabled
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node
from privana.graph.rewriting import origins

FEW = 16
"""Up to this many values are each a kind of their own."""
_LONGEST, _BEYOND = 1 << 17, 64
_ELEMENTWISE = ("map", "lookup", "bucket")
_UNLIKELY = np.log(0.05)
"""A value is rare if its prior is so much less than its share when all kinds are equally likely."""


class Kinds:
    """Sets of values of one site. They follow what the program reads, such as a column of a population."""

    def __init__(self, site: Node, tables: list[tuple[Array, int]], prior: Prior, pilot: State):
        rows = np.r_[prior.latent.rows[site]]
        low, high = bounds(site)
        if site.param.family is not CATEGORICAL and not high - low <= FEW:
            drawn = pilot.values[rows]
            reach = _BEYOND + 4 * np.ptp(drawn)
            low, high = max(low, drawn.min() - reach), min(high, drawn.max() + reach, low + _LONGEST)
        self.site, self.low = site, int(low)
        values = np.arange(self.low, int(high) + 1)
        self.members = np.empty((0, len(values)), bool)
        self.log_even = np.full(len(values), -np.inf)
        """The law of a value when every kind is as likely as every other."""
        self.has_rare = False
        if not len(values):  # they lie too far apart to list
            return
        log_priors = np.array(list(_log_priors(rows, values, prior, pilot)))
        mass = np.where((log_priors > -np.inf).any(axis=0), np.exp(log_priors).mean(axis=0) + 1e-300, 0)
        if not mass.any():
            return
        read = [table.take(values - start, mode="clip") for table, start in tables]
        labels = [label for table in [values, *read] for label in _labels(table.astype(float), mass)]
        members = {
            (m := (label == k) & (mass > 0)).tobytes(): m for label in labels for k in np.unique(label)
        }
        self.members = np.array([member for member in members.values() if member.any()])
        even = sum(member * mass / mass[member].sum() for member in self.members) / len(self.members)
        with np.errstate(divide="ignore"):
            self.log_even = np.log(even)
        self.has_rare = bool(((log_priors > -np.inf) & (log_priors < self.log_even + _UNLIKELY)).any())

    def _log_even(self, x: Array) -> Array:
        padded = np.r_[-np.inf, self.log_even, -np.inf]
        return np.asarray(padded.take(x.astype(np.int64) - self.low + 1, mode="clip"))

    def birth_or_death(self, rows: Array, scene: Scene, counts: Array) -> Proposal:
        """In each sphere, give one row a rare value, or draw afresh a row that has one."""
        rng, order = scene.rng, np.argsort(scene.block.of_row[rows], kind="stable")
        rows = rows[order]
        _, starts, sphere, sizes = np.unique(
            scene.block.of_row[rows], return_index=True, return_inverse=True, return_counts=True
        )
        old = scene.state.values[rows]
        old_odds = scene.logp(rows, old) - self._log_even(old)
        rare = old_odds < _UNLIKELY
        dies = (rng.random((len(starts), old.shape[1])) < 0.5)[sphere]
        key = rng.random(old.shape) + (dies & rare)
        chosen = key == np.maximum.reduceat(key, starts)[sphere]
        born = self.low + CATEGORICAL.sample(rng, (len(starts), old.shape[1]), np.exp(self.log_even))
        new = np.where(dies, scene.prior.draw(rows, scene.state), born[sphere])
        new_odds = scene.logp(rows, new) - self._log_even(new)
        made = chosen & (rare == dies) & ((new_odds < _UNLIKELY) != dies) & (new_odds > -np.inf)
        held = np.add.reduceat(rare.astype(int), starts)[sphere]
        choices = np.log(sizes[sphere, None] / (held + ~dies))
        log_ratio = np.where(dies, -old_odds - choices, new_odds + choices)
        return Proposal(rows, np.where(made, new, old), np.where(made, log_ratio, 0.0))


def kinds_of(prior: Prior, pilot: State) -> list[Kinds]:
    """For each discrete site."""
    latent = prior.latent
    sites = [site for site in latent.sites if site.param.family.discrete and site.param.family.has_density]
    tables: dict[Node, dict[bytes, tuple[Array, int]]] = {site: {} for site in sites}
    wide = {site for site in sites if not np.ptp(bounds(site)) < FEW}
    for found in _read_tables(latent.model.factors).values() if wide else ():
        for site in wide.intersection(origins([found.source])):
            tables[site][found.values.tobytes()] = found.values, found.low
    return [Kinds(site, list(tables[site].values()), prior, pilot) for site in sites]


def with_rare_values(blocks: Blocks) -> Iterator[Move]:
    for kinds in (kinds for kinds in blocks.kinds_of_value if kinds.has_rare):
        rows = np.r_[blocks.target.latent.rows[kinds.site]]
        block = next(block for block in blocks.sites + blocks.kinds if kinds.site in block.sites)
        yield Move(partial(kinds.birth_or_death, rows), block, rare=True)


def _read_tables(roots: list[Node]) -> dict[Node, Tabled]:
    """The last steps that are element-wise functions of one array of whole numbers, with their tables."""
    tables, seen, stack = {}, set(), list(roots)
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        varying = [parent for parent in node.inputs if parent.op != "const"]
        if node.op in _ELEMENTWISE and (found := tabled(node, 6)) and found.source is not node:
            tables[node], varying = found, [found.source]
        stack += varying
    return tables


def _log_priors(rows: Array, values: Array, prior: Prior, pilot: State) -> Iterator[Array]:
    """The law of some rows in some draws: the least and the greatest of each parameter are among them."""
    site = prior.latent.sites[prior.latent.site_of[rows[0]]]
    family, parameters = site.param.family, prior.parameters(site, pilot)
    if family is CATEGORICAL:
        p = parameters[0].reshape(-1, len(values))
        with np.errstate(divide="ignore"):
            yield from np.log([p.mean(axis=0), np.where(p > 0, p, p.max(axis=0)).min(axis=0)])
        return
    columns = [p.ravel() for p in np.broadcast_arrays(*parameters)]
    for place in {0, *(int(end(column)) for column in columns for end in (np.argmin, np.argmax))}:
        yield np.fmax(family.logp(values, *(column[place] for column in columns)), -np.inf)


def _labels(table: Array, mass: Array) -> Iterator[Array]:
    """Ways to sort values into kinds: by what is read, or else by how far out and by how rare that is."""
    distinct, codes = np.unique(table, return_inverse=True)
    if len(distinct) <= FEW:
        yield codes
        return
    masses, finite = np.bincount(codes, mass), np.isfinite(distinct)
    yield np.floor(np.clip(np.log((masses + 1e-300) / masses.max()) / -5, 0, 8))[codes]
    centre = _median(distinct[finite], masses[finite])
    gaps = np.abs(distinct[finite] - centre)
    spread = max(_median(gaps, masses[finite]), gaps[gaps > 0].min())
    with np.errstate(all="ignore"):
        far = np.clip(np.trunc(np.arcsinh((distinct - centre) / spread)), -FEW, FEW)
    yield np.nan_to_num(far, nan=FEW + 1)[codes]


def _median(values: Array, mass: Array) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(mass[order]), mass.sum() / 2)]])
