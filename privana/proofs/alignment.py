"""Randomness alignment, which proves noisy max and sparse vector (Zhang and Kifer, POPL 2017).

On each path through the noisy comparisons, the noise of the second run is shifted so that it takes the same
path and gives the same output. Paths are disjoint, so epsilon is the greatest of their costs. The cheapest
shifts for a path solve a linear program.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from privana.errors import Declined
from privana.graph import families as f
from privana.graph.node import Array
from privana.proofs.cases import Cases
from privana.proofs.coupling import ZERO_SIGN, Coupling, Form, combined
from privana.proofs.terms import ORDERINGS, Term, Terms, under

Path: TypeAlias = tuple[list[Term], list[tuple[Term, Term]]]
"""The outputs on a path, and the pairs in which the first must gain on the second, or keep level."""
_PROGRAM_SECONDS = 1e-3
_MOST_ALTERNATIVES = 4096
_RISING_ONLY = (f.EXPONENTIAL, f.GEOMETRIC, f.GUMBEL)
"""Their density falls by at most the shift over the scale, but only upwards."""


def independent_parts(outputs: Sequence[Term], coins: Container[Term] = ()) -> list[list[Term]]:
    """The outputs, in groups that share no noise, no draw that is paid for, and none of some coins."""
    leader: dict[Term, Term] = {}

    def found(term: Term) -> Term:
        while leader[term] is not term:
            leader[term] = leader[leader[term]]
            term = leader[term]
        return term

    for term in under(outputs):
        random = [found(arg) for arg in term.args if arg in leader]
        if random or term.op in ("noise", "draw") or term in coins:
            leader.update(dict.fromkeys([term, *random], random[0] if random else term))
    parts: dict[Term | None, list[Term]] = {}
    for term in outputs:
        parts.setdefault(found(term) if term in leader else None, []).append(term)
    return list(parts.values())


def paths(terms: Terms, outputs: Sequence[Term]) -> Iterator[Path]:
    """Each way through the noisy comparisons that the outputs need."""
    stack: list[Path] = [(list(outputs), [])]
    while stack:
        shown, pairs = stack.pop()
        if (test := next_test(shown)) is None:
            yield shown, pairs
            continue
        for value, more in _outcomes(test):
            roots = [*shown, *itertools.chain(*pairs)]
            new = terms.replaced(roots, {test: terms.const(value, test.dtype)})
            rest = new[len(shown) :]
            left = [term for term in new[: len(shown)] if term.op != "const"]
            stack.append((left, [*zip(rest[::2], rest[1::2]), *more]))


class _Tests:
    def __contains__(self, term: Any) -> bool:
        return not term.noisy or term.tests_noise


def next_test(outputs: Sequence[Term]) -> Term | None:
    """The noisy comparison to settle next. One that turns out not to be needed costs for nothing."""
    for term in outputs:
        while term.noisy and not term.tests_noise:
            choice = (
                term.args[:1] if term.op == "where" else term.args[1:] if term.op == "take" else term.args
            )
            if len(deciding := [x for x in choice if x.noisy]) != 1 or not _weighed(deciding[0]):
                break
            term = deciding[0]
        if weights := _weighed(term):
            test = max(weights, key=weights.__getitem__)
            return next((x for x in test.args[1:] if x.op != "const"), test) if test.op == "best" else test
    return None


def _weighed(root: Term) -> dict[Term, float]:
    """The tests under a term. In a loop, the earlier weigh more: there are more and longer ways to them."""
    terms, weights = under([root], _Tests()), {root: 1.0}
    for term in reversed(terms):
        for arg in () if term in _Tests() else term.args:
            weights[arg] = weights.get(arg, 0.0) + 1.01 * weights[term]
    return {term: weights[term] for term in terms if term.tests_noise}


def _outcomes(test: Term) -> Iterator[tuple[int, list[tuple[Term, Term]]]]:
    if test.op in ORDERINGS:
        a, b = test.args[:: ORDERINGS[test.op]]
        yield from ((True, [(a, b)]), (False, [(b, a)]))
        return
    items, sign = test.args, 1 if test.op == "argmax" else -1
    gone = set()
    if test.op == "best":
        items, sign, gone = test.args[0].args, test.param, {int(x.param) for x in test.args[1:]}
    left = [i for i in range(len(items)) if i not in gone]
    for i in left:
        yield i, [(items[i], items[j]) if sign > 0 else (items[j], items[i]) for j in left if j != i]


def cost_of(path: Path, cases: Cases) -> Array:
    """The epsilon of one path, in each case."""
    outputs, pairs = path
    coupling = Coupling(cases, outputs, pairs)
    coupling.equalise(outputs)
    forms = [form for a, b in pairs for form in _alternatives(coupling, coupling.difference(a, b))]
    for term in dict.fromkeys(term for form in forms for term in form if term.op != "noise"):
        coupling.move(term)
    if any(cost.kind == "gaussian" and cost.size.any() for cost in coupling.costs):
        raise Declined("Gaussian noise has no bounded likelihood ratio")
    undone: dict[Term, Form] = {}
    paid = sum(cost.size for cost in coupling.costs)
    least = paid + _price(coupling, forms)
    # A value between two others, as in a ranking, may do better to undo its own move first.
    for term in sorted({a for a, _ in pairs} & {b for _, b in pairs}, key=lambda term: term.number):
        own = coupling.shifted(coupling.form(term))
        if len(noise := coupling.free(own)) == 1 and sum(x.noisy for x in own) == 1:
            weight = own.pop(noise[0])
            if own and coupling.laws[noise[0]].family is f.LAPLACE and weight and noise[0] not in undone:
                undone[noise[0]] = shift = combined([(own, -1 / Fraction(weight))])
                low, high = coupling.limits(shift)
                paid = paid + np.maximum(-low, high) / coupling.laws[noise[0]].scale
    if undone:
        forms = [
            combined([(form, 1), *((undone[x], form[x]) for x in form if x in undone)]) for form in forms
        ]
        return np.asarray(np.fmin(least.max(), np.max(paid + _price(coupling, forms))))
    return np.asarray(least)


def _price(coupling: Coupling, forms: Sequence[Form]) -> Array:
    """Of constant shifts of the unread noise, with which none of the forms falls in any case."""
    noise = list(dict.fromkeys(term for form in forms for term in coupling.free(form)))
    column = {term: i for i, term in enumerate(noise)}
    matrix, needed = np.zeros((len(forms), len(noise))), np.zeros(len(forms))
    for row, form in enumerate(map(coupling.shifted, forms)):
        for term in coupling.free(form):
            matrix[row, column[term]] = form.pop(term)
        low, high = coupling.limits(form)
        needed[row] = math.inf if np.isinf(high).any() else -low.min()
    needed[abs(needed) < 1e50 * ZERO_SIGN] = 0  # no comparison sees the sign of a zero
    laws = tuple((*coupling.laws[term], term.dtype.kind != "f") for term in noise)
    coupling.cases.budget.charge(
        _PROGRAM_SECONDS * (1 + matrix.size / 5000), "aligning the noise on each path"
    )
    return np.asarray(_cheapest(matrix.tobytes(), needed.tobytes(), laws))


def _alternatives(coupling: Coupling, form: Form) -> list[Form]:
    """Forms among which the move of this one lies: a maximum moves as one of its operands might."""
    done, stack = [], [form]
    while stack:
        form = stack.pop()
        term = next((x for x in form if x.noisy and coupling.extremum(x)), None)
        if term is None:
            done.append(form)
            continue
        rest = {x: weight for x, weight in form.items() if x is not term}
        for option in coupling.extremum(term) or ():
            stack.append(combined([(rest, 1), (coupling.form(option), form[term])]))
        if len(done) + len(stack) > _MOST_ALTERNATIVES:
            raise Declined("a comparison is between too many maxima")
    return done


@functools.lru_cache(maxsize=64)
def _cheapest(rows: bytes, limits: bytes, laws: tuple[tuple[f.Family, float, bool], ...]) -> float:
    """The least total of shifts over scales for which ``matrix @ shifts >= needed``."""
    from scipy import optimize

    needed = np.frombuffer(limits)
    matrix = np.frombuffer(rows).reshape(len(needed), len(laws))
    if (needed <= 0).all():
        return 0.0
    if not np.isfinite(needed).all() or not laws:
        return math.inf
    families, scales, whole = (np.array(column) for column in zip(*laws))
    sizes = np.maximum(abs(matrix).max(axis=1), ZERO_SIGN)
    unit = np.where(whole, 1.0, 2.0 ** np.round(np.log2((needed / sizes).max())))
    rising = np.where([family is f.NORMAL for family in families], 0, np.inf)
    falling = np.where([family in _RISING_ONLY for family in families], 0, rising)
    scaled, prices = matrix * unit / (sizes[:, None] * unit.max()), unit / scales
    solution = optimize.milp(
        np.tile(prices / prices.max(), 2),
        constraints=optimize.LinearConstraint(np.hstack([scaled, -scaled]), needed / (sizes * unit.max())),
        integrality=np.tile(whole, 2),
        bounds=optimize.Bounds(0, np.r_[rising, falling]),
        options={"time_limit": 1.0},
    )
    if solution.x is None:
        return math.inf
    up, down = np.clip(solution.x, 0, np.r_[rising, falling]).reshape(2, -1)
    shifts = np.where(whole, np.rint(up - down), (up - down) * unit)
    slack = 1e-12 * (abs(matrix) @ abs(shifts) + abs(needed))  # the solver's word is not taken for it
    return float(abs(shifts) @ (1 / scales)) if (matrix @ shifts >= needed - slack).all() else math.inf
