"""Unusual draws for verification: the ends of each support, and each kind of row however small its weight.

One run of a plan makes them all. Along the axis of draws come the edges, then draws in which all the values
of a discrete variable are equally likely, then the designs of each categorical input in turn.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from privana.graph.families import CATEGORICAL, Family
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.plan import Plan

EDGES, LEVELLED = 8, 24
MOST_DESIGNS = 160
_MOST_PAIRED, _MOST_COVERED, _FEW_ROWS = 10, 64, 50


class Design(NamedTuple):
    """Values to plant in a categorical input. Where they are -1, it is drawn as usual."""

    node: Node
    codes: Array
    chance: float
    """The chance of the planted values."""


def designs(plan: Plan, inputs: Sequence[Node]) -> list[Design]:
    """For each categorical input: draws that hold every kind, each kind alone, and each pair of kinds."""
    tables: dict[Node, list[Array]] = {}
    for node in plan.nodes:
        if node.op == "lookup":
            tables.setdefault(node.inputs[0], []).append(node.param)
    sources = [x for x in ancestors(inputs) if x.op == "random" and x.param.family is CATEGORICAL]
    each = [
        _designs_of(node, tables.get(node, []))
        for node in sources
        if node.inputs[0].op == "const" and node.inputs[0].ndim == 1 and node.size
    ]
    in_turn = (design for row in itertools.zip_longest(*each) for design in row if design)
    return list(itertools.islice(in_turn, MOST_DESIGNS))


def _designs_of(node: Node, tables: list[Array]) -> Iterator[Design]:
    weights, size = node.inputs[0].param, node.size
    rng, kinds = np.random.default_rng(0), np.flatnonzero(weights)
    most = _MOST_PAIRED if size <= _FEW_ROWS else _MOST_PAIRED // 2 if len(kinds) <= _MOST_PAIRED // 2 else 2
    if len(kinds) > most:
        rarest = _rarest_first(weights, tables)
        covered = rarest if len(kinds) > max(_MOST_COVERED, 8 * size) and tables else rng.permutation(kinds)
        for start in range(0, min(len(covered), _MOST_COVERED * size), size):
            yield _planted(node, np.resize(np.roll(covered, -start), size))
        kinds = rarest[:most]
    for kind in kinds:
        if size > 1 and weights[kind] * size < 1:
            yield _planted(node, np.where(np.arange(size) == rng.integers(size), kind, -1))
        yield _planted(node, np.full(size, kind))
    for pair in itertools.combinations(kinds, 2) if size > 1 else ():
        yield _planted(node, rng.permutation(np.r_[pair, rng.choice(pair, size - 2)]))


def _planted(node: Node, codes: Array) -> Design:
    return Design(node, codes.reshape(node.shape), float(node.inputs[0].param[codes[codes >= 0]].prod()))


def _rarest_first(weights: Array, tables: list[Array]) -> Array:
    """A row for each value of each column. Of many floats, only for the ends, zero and gaps."""
    kinds = np.flatnonzero(weights)
    rarity = np.full(len(kinds), np.inf)
    for table in tables or [np.arange(len(weights))]:
        values, first, codes = np.unique(
            table.take(kinds, mode="clip"), return_index=True, return_inverse=True
        )
        mass = np.bincount(codes, weights[kinds]) - ~np.isfinite(values)
        finite = values[np.isfinite(values)]
        ends = np.isin(values, [*finite[:1], *finite[-1:], 0]) | ~np.isfinite(values)
        kept = ends | (len(values) <= _MOST_COVERED or values.dtype.kind != "f")
        np.minimum.at(rarity, first[kept], mass[kept])
    return np.asarray(kinds[np.argsort(rarity, kind="stable")[: np.isfinite(rarity).sum()]])


def unusual(planted: Sequence[Design], node: Node) -> Family:
    """The family of a random node, changed to give the unusual draws."""
    family = node.param.family

    def sample(rng: np.random.Generator, size: Shape, *parameters: Any) -> Array:
        draws = np.array(family.sample(rng, size, *parameters))
        draws[..., :EDGES] = _at_edges(family, rng, draws[..., :EDGES], _cut(family, parameters, 0, EDGES))
        if family.discrete and (level := draws[..., EDGES : EDGES + LEVELLED]).size:
            level[...] = _levelled(family, rng, level, _cut(family, parameters, EDGES, EDGES + LEVELLED))
        for i, design in enumerate(planted, EDGES + LEVELLED):
            if design.node is node:
                draws[..., i] = np.where(design.codes < 0, draws[..., i], design.codes)
        return draws

    return dataclasses.replace(family, sample=sample)  # type: ignore[no-any-return]


def _cut(family: Family, parameters: Sequence[Any], start: int, stop: int) -> list[Any]:
    """The parameters of some of the draws."""
    if family is CATEGORICAL:
        return [p[..., start:stop, :] if p.shape[-2] > 1 else p for p in parameters]
    return [p[..., start:stop] if np.ndim(p) and p.shape[-1] > 1 else p for p in parameters]


def _levelled(family: Family, rng: np.random.Generator, usual: Array, parameters: list[Any]) -> Array:
    if family is CATEGORICAL:
        return family.sample(rng, usual.shape, (parameters[0] > 0) * 1.0)
    low, high = family.support(*parameters)
    high = np.where(np.isfinite(high), high, np.maximum(2 * usual, low + 4))
    values = (low + rng.random(usual.shape) * (high - low + 1.0)).astype(usual.dtype)
    bounded = family.name not in ("poisson", "geometric", "negative_binomial")
    return np.where(_possible(family, values, parameters) if bounded else usual > low, values, usual)


def _at_edges(family: Family, rng: np.random.Generator, usual: Array, parameters: list[Any]) -> Array:
    """Draws that are all low, all high, mixtures, and one shared value."""
    low, high = family.support(*parameters)
    others = [family.sample(rng, usual.shape, *parameters) for _ in range(4 * (family is not CATEGORICAL))]
    ends = []
    for end, farthest in ((low, np.minimum), (high, np.maximum)):
        # A continuous end is approached, not reached: exact ties there have probability zero.
        near = end if family.discrete else end + 1e-3 * (usual - end)
        far = functools.reduce(farthest, others, usual)
        ends.append(near if np.isfinite(end).all() else np.where(np.isfinite(end), near, far))
    upper = rng.random(usual.shape) < [0, 1, 0.5, 0.1, 0.9, *rng.integers(0, 2, EDGES - 5)][: usual.shape[-1]]
    result = np.where(upper, ends[1], ends[0]).astype(usual.dtype)
    return np.where(_possible(family, result, parameters), result, usual)


def _possible(family: Family, values: Array, parameters: Sequence[Any]) -> Any:
    """A value within a discrete support may still have probability zero."""
    if family is CATEGORICAL:
        return bool((parameters[0] > 0).all()) or np.isfinite(family.logp(values, *parameters))
    return (parameters[-1] > 0) & (parameters[-1] < 1) if family.name in ("bernoulli", "binomial") else True
