"""Epsilon against an attacker who knows every other record, where the noise is Laplace."""

from __future__ import annotations

import math

import numpy as np

from privana.engines.counts.attackers import Insider
from privana.engines.counts.factors import Factor, Published
from privana.engines.counts.noise import Noisy
from privana.engines.counts.terms import Values, evaluate
from privana.errors import Declined
from privana.graph.families import LAPLACE
from privana.graph.node import Array
from privana.measures.bracket import Bracket

_MOST_KINDS = 1000


def insider_epsilon(published: Published, own: Array, joint: Array) -> Bracket:
    """The largest sum, over the published numbers, of the shift between two secrets over the noise's scale.

    ``joint`` has the chances of the target's kinds, ``own``, by the values of the secret.
    """
    kinds = published.kinds
    others = np.setdiff1d(np.flatnonzero(~kinds.fixed), own)
    if len(others) or kinds.sizes[kinds.group[own[0]]] > 1 or published.missed or published.risk:
        raise Declined("other records are unknown too, or a published number has no likelihood")
    if ((joint > 0).sum(axis=0) > 1).any() or len(own) > _MOST_KINDS:
        raise Declined("the secret does not settle all that the record adds to the release")
    counts = np.tile(np.rint(kinds.rates * kinds.fixed).astype(np.int64), (len(own), 1))
    counts[np.arange(len(own)), own] = 1
    distance = np.zeros((len(own), len(own)))
    for factor in Insider([factor for factor in published.factors if factor.statistics], own).shifts:
        distance += _shifts(factor, {term: term.param.of(counts) for term in factor.statistics})
    return Bracket.exactly(float(distance.max()), "the shift over the scale of the noise")


def _shifts(factor: Factor, values: Values) -> Array:
    (term, seen), noisy = factor.pairs[0], factor.noisy
    if noisy is None and factor.seen == [seen]:
        shown = evaluate(factor.tests[0], values | {seen: evaluate(term, dict(values))[:, None]})
        return np.where(shown, 0.0, math.inf)
    if (
        not isinstance(noisy, Noisy)
        or noisy.family is not LAPLACE
        or term is not noisy.number
        or len(factor.pairs) > 1
    ):
        raise Declined("the noise is not Laplace, or is rounded or clipped")
    location, scale = noisy.draws[0].inputs
    if scale.op != "const" or factor.seen != [seen]:
        raise Declined("the scale of the noise depends on the records")
    signal, multiple = noisy.affine(values)
    centres = signal + multiple * evaluate(location, values)
    if not np.isfinite(centres).all():
        raise Declined("a published number may be missing")
    return np.asarray(abs(centres[:, None] - centres) / abs(multiple * scale.param))
