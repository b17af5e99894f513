"""What the far tails of the priors add to a mean, found by running the graph on values out there.

A steep function, or a step six standard deviations out, can outweigh everything that draws will meet.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from privana.graph import families
from privana.graph.analysis.bounds import Interval, bounds
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.graph.rewriting import origins

_DEPTHS = np.arange(4.07, 8.1, 0.5)
"""How far out the probes lie, as standard Normal quantiles."""
_CHANCES = np.array([math.erfc((depth - 0.5) / 2**0.5) / 2 for depth in _DEPTHS])
"""Of passing the probe before."""
_ELEMENTS, _VALUES, _MOST_PROBES = 4, 4e6, 4096
_COARSE = 1.5
"""A total of whole numbers moves less than their Normal scores do, so those are moved further."""
_GENTLE = ("add", "subtract", "multiply", "negative", "square", "sqrt", "cast", "where")
_SKEWED = (families.GAMMA, families.BETA, families.WEIBULL, families.NEGATIVE_BINOMIAL)


def tail_reach(
    nodes: Sequence[Node],
    drawn: Mapping[Node, Array],
    conditions: Sequence[Node],
    rng: np.random.Generator,
    draws: float,
) -> dict[Node, Interval]:
    """How far below and above its draws each node goes in the tails.

    What is rarer than 3 in so many ``draws`` is scaled down to match. ``drawn`` holds draws of every step.
    An input that has no fixed law, or that the conditions read, is taken to have Normal tails.
    """
    steps = [step for step in ancestors(nodes) if step in drawn]
    tied = set(ancestors(conditions))
    known = {x for x in steps if fixed_law(x) and x.param.family.scipy and x not in tied}
    leaves = [step for step in steps if step.op in ("random", "part", "input")]
    sites = [x for x in leaves if x.size and (x in known or (x.dtype.kind == "f" and x.op != "part"))]
    if not sites or not any(map(may_be_steep, steps)):
        return {}
    read = origins(
        [x for step in steps if step.op not in ("gather", "concat") for x in step.inputs] + [*nodes]
    )
    probes = [
        (site, element, sign * depth, weight)
        for site in sites
        for element in _elements(site, read, rng)
        for depth, weight in zip(_DEPTHS, draws / 3 * _CHANCES * (1 if element is None else site.size))
        for sign in (-1, 1)
    ]
    count = int(np.clip(_VALUES / sum(step.size for step in steps), 2 * len(_DEPTHS), _MOST_PROBES))
    probes = [probes[i] for i in rng.permutation(len(probes))[:count]]
    rows = rng.integers(len(drawn[leaves[0]]), size=len(probes))
    values = {x: drawn[x][rows] for x in leaves}
    for site in sites:
        if mine := [row for row, probe in enumerate(probes) if probe[0] is site]:
            scores = _scores(site, [probes[row][1:3] for row in mine], rng)
            values[site][mine] = (
                _quantiles(site, scores) if site in known else _stretched(site, scores, drawn[site])
            )
    weights, reach = np.minimum([probe[3] for probe in probes], 1)[:, None], {}
    for node, found in zip(nodes, Plan(nodes, given=leaves).run(len(probes), rng, values)):
        usual, found = drawn[node][np.isfinite(drawn[node])], found.reshape(len(probes), -1).astype(float)
        if usual.size:
            beyond = usual.min() - found, found - usual.max()
            below, above = (float(np.max(x * weights, initial=0, where=np.isfinite(x))) for x in beyond)
            reach[node] = below, above
    return reach


def may_be_steep(step: Node) -> bool:
    """Whether the step can make a tail so heavy that the draws give no sign of it."""
    if step.op == "random":
        return step.param.family in _SKEWED
    scales = step.applies("divide") and step.inputs[1].op == "const"
    smooth = step.op == "map" and step.dtype != bool and not scales and not step.applies(*_GENTLE)
    return smooth or step.applies("prod")


def _elements(site: Node, read: Mapping[Node, Array], rng: np.random.Generator) -> list[int | None]:
    """Those to move alone, and ``None`` for moving all a little, which takes their total as far out."""
    used = np.flatnonzero(read[site]) if site in read else np.arange(site.size)
    return [None, *rng.permutation(used)[: _ELEMENTS * (site.size > 1)].tolist()]


def _scores(site: Node, probes: Sequence[tuple[int | None, float]], rng: np.random.Generator) -> Array:
    scores = rng.standard_normal((len(probes), site.size))
    for row, (element, depth) in zip(scores, probes):
        if element is None:
            row += depth * (1 if site.dtype.kind == "f" else _COARSE) / site.size**0.5 - row.mean()
        else:
            row[element] = depth
    return scores.reshape(-1, *site.shape)


def _stretched(site: Node, scores: Array, drawn: Array) -> Array:
    with np.errstate(all="ignore"):
        spread = drawn.std(axis=0) * (1 + 2.5 / len(drawn) ** 0.5)  # the most that the draws allow
        far, (low, high) = drawn.mean(axis=0) + scores * spread, bounds(site)
    return np.asarray(
        np.where((low < far) & (far < high), far, np.clip(far, drawn.min(axis=0), drawn.max(axis=0)))
    )


def _quantiles(site: Node, scores: Array) -> Array:
    chances, law = families.NORMAL.call("sf", np.abs(scores), 0, 1), [x.param for x in site.inputs]
    above, below = (site.param.family.call(way, chances, *law) for way in ("isf", "ppf"))
    return np.asarray(np.where(scores > 0, above, below))
