"""Two runs of a graph, or of two graphs, as one set of terms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from privana.errors import Declined
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.dependence import Dependence
from privana.graph.build import BOOL, positions
from privana.graph.families import BERNOULLI, CATEGORICAL, DISCRETE_UNIFORM, UNIFORM
from privana.graph.node import Node
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import Masks
from privana.proofs.fingerprints import UNORDERED, Fingerprints
from privana.proofs.terms import Domain, Expansion, Term, Terms, fixed_operands, shiftable, under

_ELEMENT_SECONDS = 1e-7
_COINS = (BERNOULLI, CATEGORICAL, DISCRETE_UNIFORM, UNIFORM)
_MOST_COINS = 256
_TOTALS = ("reduce", "bincount", "map")


class Run:
    """Some outputs of a graph. The ``inputs`` are given, and all its other random nodes are noise."""

    def __init__(self, outputs: Sequence[Node], inputs: Collection[Node]):
        self.outputs, self._inputs = outputs, inputs
        self.prints = Fingerprints(outputs, inputs)
        self._dependence = Dependence(outputs)
        self._needed = self._dependence.upstream(dict.fromkeys(outputs, True))
        self._noise = {node: True for node in self.prints.names if node not in inputs and shiftable(node)}
        self._seconds = sum(1e-5 + _ELEMENT_SECONDS * node.size for node in self.prints.nodes)

    def terms(
        self,
        terms: Terms,
        changed: Masks,
        stepped: Collection[Node] = (),
        like: Sequence[Term] = (),
        coins: Mapping[Node, Domain | None] = {},
    ) -> list[Term]:
        """A term for each element of the outputs, when some elements of the inputs may change.

        A run without a record is spelled out as far as the terms that it is ``like``, which have it.
        The changed elements of the ``coins`` are inputs too, over this domain or else their own.
        """
        terms.budget.charge(self._seconds, "following each record")
        totals = [x for x in under(like) if x.moved and x.op in (*UNORDERED, "add", "subtract")]
        names = np.array([x.key for term in totals for x in term.args if x.op == "fixed"], np.uint64)
        rests = {x: np.isin(self.prints.of[x], names) for x in self._needed if x.op in _TOTALS and len(names)}
        reached = self._dependence.downstream({**rests, **self._noise, **changed})
        plain = self._dependence.downstream({**self._noise, **changed}) if rests else reached
        reached |= {node: reached[node] & (plain[node] | ~mask) for node, mask in rests.items()}
        reached |= {node: changed.get(node, np.asarray(False)) for node in self._inputs if node in reached}
        live = {node: mask & self._needed[node] for node, mask in reached.items()}
        expansion = Expansion(terms, self.prints, live, partial(self._domain, stepped, coins))
        terms.budget.charge(1e-6 * sum(node.size for node in self.outputs), "following each output")
        return [expansion.at(node, i) for node in self.outputs for i in range(node.size)]

    def coins_met(self, outputs: Sequence[Term]) -> Masks:
        """The plain coins and dice behind what the changed inputs are combined with."""
        found: Masks = {}
        for node, i in itertools.islice(fixed_operands(outputs), _MOST_COINS):
            behind = self._dependence.upstream({node: positions(node.shape) == i})
            random = {x: behind[x] for x in self.prints.names if x in behind and behind[x].any()}
            plain = all(fixed_law(x) and x.param.family in _COINS and x not in self._inputs for x in random)
            if plain and sum(mask.sum() for mask in random.values()) <= 8:
                found |= {x: mask | found.get(x, False) for x, mask in random.items()}
        return found

    def _domain(
        self, stepped: Collection[Node], coins: Mapping[Node, Domain | None], node: Node, i: int
    ) -> Domain | None:
        if coins.get(node) or (node not in self._inputs and node not in coins):
            return coins.get(node)
        low, high = bounds(node)
        if fixed_law(node) and node.param.family is not CATEGORICAL:
            low, high = node.param.family.support(
                *(np.broadcast_to(x.param, node.shape).flat[i] for x in node.inputs)
            )
        return Domain(float(low), float(high), 1.0 if node in stepped else math.inf)


def merged(terms: Terms, longer: Sequence[Term], shorter: Sequence[Term]) -> tuple[list[Term], Term]:
    """Terms that are the first where a new input, also returned, is true, and else the second.

    They share all the structure that they can, so that the choice comes as early as possible.
    """
    if len(longer) != len(shorter):
        raise Declined("the size of the output shows the number of records")
    presence = terms.make("input", (), BOOL, Domain(0, 1, math.inf), "presence")
    made: dict[tuple[Term, Term], Term] = {}
    twins: dict[Term, Term] = {}
    stack = list(zip(longer, shorter))[::-1]
    while stack:
        a, b = pair = stack.pop()
        if a is b or pair in made:
            made.setdefault(pair, a)
            continue
        if a.dtype != b.dtype:
            raise Declined("the type of a value shows the number of records")
        operands = _paired(terms, a, b)
        if operands is None:
            made[pair] = terms.make("where", [presence, *terms.replaced([a], twins), b], a.dtype)
        elif missing := [x for x in operands if x not in made]:
            stack += [pair, *missing[::-1]]
        else:
            param = (
                a.param
                if a.op != "draw"
                else (a.param[0], (min(a.param[1][0], b.param[1][0]), max(a.param[1][1], b.param[1][1])))
            )
            made[pair] = twins[a] = terms.make(a.op, [made[x] for x in operands], a.dtype, param, a.key)
    return [made[pair] for pair in zip(longer, shorter)], presence


def _paired(terms: Terms, a: Term, b: Term) -> list[tuple[Term, Term]] | None:
    """The operands of ``a``, each with what stands for it in ``b``, if that can be the same step."""
    if a.op in ("add", "sum", "subtract"):
        zero = [terms.const(0, arg.dtype) for arg in a.args]
        places = [i for i, arg in enumerate(a.args[: 1 if a.op == "subtract" else None]) if arg is b]
        if places:  # a total, less the record's own part
            return [(arg, b if i == places[0] else zero[i]) for i, arg in enumerate(a.args)]
        if a.op == b.op == "sum" and len(a.args) > len(b.args):
            common, rest = set(b.args), [*b.args, *zero[len(b.args) :]]
            if b.args == tuple(x for x in a.args if x in common):
                rest = [arg if arg in common else nothing for arg, nothing in zip(a.args, zero)]
            return list(zip(a.args, rest)) if all(x.dtype == y.dtype for x, y in zip(a.args, rest)) else None
    if (
        a.op in UNORDERED
        and a.op not in ("sum", "prod")
        and b in a.args
        and all(x.dtype == b.dtype for x in a.args)
    ):
        return [(arg, b) for arg in a.args]
    if not a.args or (a.op, a.key, len(a.args)) != (b.op, b.key, len(b.args)) or a.op == "other":
        return None
    pairs = list(zip(a.args, b.args))
    fit = all(x.dtype == y.dtype and (x.op != "row" or len(x.args) == len(y.args)) for x, y in pairs)
    return pairs if fit else None
