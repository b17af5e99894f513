"""A Gibbs step among the values of a few discrete rows that give the same weighted sums.

Where the weights are unlike, no swap or trade keeps the sum, and its solutions lie far apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from privana.engines.smc.blocks import Blocks
from privana.engines.smc.proposal import Move, Proposal, Scene
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.bounds import bounds
from privana.graph.node import Array
from privana.graph.operations import COMPARISONS
from privana.graph.patterns import fixed_law

LARGEST_TABLE = 1 << 14
"""The joint values that are listed in one step."""
_MOST_SPHERES = 8


def same_sums(blocks: Blocks) -> Iterator[Move]:
    latent = blocks.target.latent
    for block in blocks.kinds:
        narrow = [site for site in block.sites if np.ptp(bounds(site)) ** 2 < LARGEST_TABLE / 2]
        sites = [site for site in narrow if site.param.family.discrete and fixed_law(site)]
        if not sites or block.count > _MOST_SPHERES:
            continue
        tests = [test for test in latent.model.request.conditions if test.applies(*COMPARISONS)]
        sums = [side for test in tests for side in test.inputs] + [term.value for term in latent.model.terms]
        if not (sums := [node for node in sums if node.op != "const"]):
            continue
        form = linear_form(sums, latent.known)
        # One random mixture of the sums tells apart all that they do.
        mixed = np.random.default_rng(0).uniform(1, 2, form.matrix.shape[0]) @ form.matrix
        weights, ends = np.zeros(latent.size), np.zeros((latent.size, 2), int)
        for site in (site for site in sites if site in form.columns):
            weights[latent.rows[site]], ends[latent.rows[site]] = mixed[form.columns[site]], bounds(site)
        if np.isfinite(weights).all() and len(np.unique(weights[weights != 0])) > 1:
            yield Move(partial(_resum, weights / np.abs(weights).max(), ends), block, least=2, evaluations=2)


def _resum(weights: Array, ends: Array, scene: Scene, counts: Array) -> Proposal:
    rows = scene.rng.permutation(np.flatnonzero(weights))
    rows = rows[scene.block.of_row[rows] == scene.block.of_row[rows[0]]]
    sizes = ends[rows, 1] - ends[rows, 0] + 1
    fits = (np.cumsum(np.log(sizes)) <= np.log(LARGEST_TABLE)) & (np.arange(len(rows)) < 24)
    rows, sizes = rows[fits], sizes[fits]
    totals, logs = np.zeros(1), np.zeros(1)
    for row, size in zip(rows, sizes):
        values = ends[row, 0] + np.arange(size, dtype=float)
        totals = np.add.outer(totals, weights[row] * values).ravel()
        logs = np.add.outer(logs, scene.logp(row[None], values[None])[0]).ravel()
    order = np.argsort(totals)
    group = np.cumsum(np.diff(totals[order], prepend=-np.inf) > 1e-10) - 1
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    # Each group is scaled by its own greatest mass, or an unlikely one would be lost in the running total.
    mass = np.nan_to_num(np.exp(logs[order] - np.maximum.reduceat(logs[order], starts)[group]))
    running = np.r_[0, np.cumsum(mass)]
    group_of = np.empty_like(group)
    group_of[order] = group
    mine = group_of[np.ravel_multi_index(tuple(scene.state.values[rows].astype(int) - ends[rows, :1]), sizes)]
    first, last = starts[mine], np.r_[starts[1:], len(order)][mine]
    drawn = running.searchsorted(scene.rng.uniform(running[first], running[last]), "right") - 1
    chosen = np.array(np.unravel_index(order[np.clip(drawn, first, last - 1)], sizes))
    return Proposal(rows, (chosen + ends[rows, :1]).astype(float))
