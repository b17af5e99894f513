"""Observed equalities turned into likelihoods, by solving them for a random element.

In ``f(x) + noise == v`` the noise must be ``v - f(x)``, so it is no longer drawn and its density there
weighs the draw. ``x.sum() == v`` is the same with one element of ``x`` as the noise, and so is ``x[0] == v``.
The element's value is substituted everywhere, so noise that is shared or used again stays right.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from privana.engines.equalities import simplified
from privana.engines.mixtures import with_noise_merged
from privana.engines.request import Request
from privana.errors import ImpossibleObservation
from privana.graph import build, families
from privana.graph.analysis.affine import Linear, linear_form
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import Continuity
from privana.graph.analysis.noise import additive
from privana.graph.node import Array, Node
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.graph.rewriting import (
    assembled,
    drawn_apart,
    flat,
    operand_at,
    parameters_at,
    product,
    substitute,
)

LARGEST_SYSTEM = 1 << 23
"""The most coefficients in a set of equalities that must be solved together."""
_SCALED = (*families.LOCATION_SCALE, families.EXPONENTIAL, families.GAMMA, families.WEIBULL)


@dataclass(frozen=True)
class Term:
    """Adds ``family.logp(value, *parameters)``, summed over the vector ``value``, to the log density."""

    family: families.Family
    name: str
    value: Node
    parameters: tuple[Node, ...]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.value, *self.parameters


@dataclass(frozen=True)
class Weighted:
    """A request whose draws are weighted by the terms and by every element of the log Jacobians.

    The conditions that are left include the limits of a solved element's support. Constant Jacobians
    are left out.
    """

    request: Request
    terms: tuple[Term, ...] = ()
    log_jacobians: tuple[Node, ...] = ()
    only_noise: bool = True
    """False if a sum was solved for one of several like records."""

    @property
    def factors(self) -> list[Node]:
        """Every node that the conditions and the weights read."""
        read = [node for term in self.terms for node in term.nodes]
        return [*self.request.conditions, *read, *self.log_jacobians]

    def rewritten(self, changes: dict[Node, Node], also: Sequence[Node] = ()) -> tuple[Weighted, list[Node]]:
        """The same after ``substitute``, and what became of some other nodes."""
        roots = [*self.request.targets, *self.factors, *also]
        new = dict(zip(roots, substitute(roots, changes))).__getitem__
        request = Request(tuple(map(new, self.request.targets)), tuple(map(new, self.request.conditions)))
        terms = tuple(Term(t.family, t.name, new(t.value), tuple(map(new, t.parameters))) for t in self.terms)
        jacobians = tuple(map(new, self.log_jacobians))
        return Weighted(request, terms, jacobians, self.only_noise), list(map(new, also))


def weighted(request: Request) -> Weighted:
    """The request with every equality solved that safely can be. It has the same distribution."""
    request = with_noise_merged(request)
    model = Weighted(Request(request.targets, tuple(conjuncts(simplified(request.conditions)))))
    for form in range(3):
        while (solved := _solve_some(model, form)) is not None:
            model = solved
    model = _within_support(model)
    if any(condition.op == "const" for condition in model.request.conditions):
        raise ImpossibleObservation(
            "The observations contradict each other or the priors. Check the observed values, and give "
            "precision= for any that were rounded."
        )
    return model


def _residual(equality: Node, form: int) -> tuple[Node, Node | None]:
    """What must be zero, and its log Jacobian. Forms 1 and 2 take a factor or a divisor to the other side."""
    left, right = equality.inputs
    inner = left.inputs[0] if left.op == "gather" else left
    if form and inner.applies("multiply", "divide") and right.op == "const" and right.param.all():
        index = left.param if left is not inner else build.positions(left.shape)
        a, b = (operand_at(side, inner.shape, index) for side in inner.inputs)
        if inner.param == "divide":
            residual, slope = build.apply("subtract", a, build.apply("multiply", b, right)), b
        else:
            a, b = (a, b) if form == 2 else (b, a)
            slope = build.apply("divide", 1.0, b)
            residual = build.apply("subtract", a, build.apply("multiply", slope, right))
        log_slope = build.apply("log", build.apply("absolute", build.cast(slope, float)))
        return residual, build.broadcast(log_slope, equality.shape)
    return build.apply("subtract", build.cast(left, float), build.cast(right, float)), None


def _solve_some(model: Weighted, form: int) -> Weighted | None:
    conditions = model.request.conditions
    continuity = Continuity(conditions)
    equalities = [
        test
        for test in conditions
        if (continuity.windowed(test) or (test.applies("equal") and not form))
        and all(side.op != "const" or np.isfinite(side.param).all() for side in test.inputs)
    ]
    if not equalities:
        return None
    residuals, jacobians = zip(*(_residual(test, form) for test in equalities))
    system = linear_form(residuals)
    whole = np.concatenate([np.full(test.size, not continuity.windowed(test)) for test in equalities])
    rows, columns = _pivots(system, whole, continuity)
    bare = np.diff(system.matrix.indptr) == 0  # such as an equality that repeats one already solved
    if not len(rows) and not bare.any():
        return None
    done = bare.copy()
    done[rows] = True
    taken = set(equalities)
    left = [test for test in conditions if test not in taken]
    left += [build.FALSE] * bool((np.abs(system.offset) > 1e-10 * system.magnitude)[bare].any())
    slopes = list(model.log_jacobians)
    ends = np.cumsum([test.size for test in equalities])
    for test, jacobian, mine, empty in zip(equalities, jacobians, np.split(done, ends), np.split(bare, ends)):
        if not mine.all():
            rest = np.flatnonzero(~mine)
            left.append(build.same(*(operand_at(side, test.shape, rest) for side in test.inputs)))
        if jacobian is not None and (mine & ~empty).any():
            slopes.append(build.gather(jacobian, np.flatnonzero(mine & ~empty)))
    changes, terms, only_noise = _solution(system, rows, columns) if len(rows) else ({}, [], True)
    request = Request(model.request.targets, tuple(left))
    model = Weighted(request, (*model.terms, *terms), tuple(slopes), model.only_noise and only_noise)
    return model.rewritten(changes)[0]


def _spreads(system: Linear, continuity: Continuity) -> tuple[Array, Array]:
    """For each column, how well it would serve as noise (0 for not at all), and whether it is discrete."""
    free = [term for term in additive(system) if not _may_collapse(term, continuity) and not _spiked(term)]
    spreads, discrete = np.zeros(system.matrix.shape[1]), np.zeros(system.matrix.shape[1], bool)
    for term, draws in zip(free, Plan(free).run(24, np.random.default_rng(0))):
        spread = np.abs(draws - np.median(draws, axis=0)).mean(axis=0).ravel()
        discrete[system.columns[term]] = term.param.family.discrete
        # A bounded element leaves a hard edge behind, which every sampler likes less.
        spreads[system.columns[term]] = (spread + 1e-300) * (1 if np.isinf(bounds(term)).all() else 0.05)
        # Solved, it could not follow its scale towards zero, and the neck of that funnel would be missed.
        if (scale := scale_of(term.param.family, term.inputs)) is not None and not bounds(scale)[0] > 0:
            spreads[system.columns[term]] *= 1e-6
    return spreads, discrete


def scale_of(family: families.Family, parameters: Sequence[Node]) -> Node | None:
    if family is families.UNIFORM:
        return build.apply("subtract", *parameters[::-1])
    return parameters[-1] if family in _SCALED else None


def _may_collapse(node: Node, continuity: Continuity) -> bool:
    """Whether continuous noise may have a scale of zero, and so a point mass."""
    if (scale := scale_of(node.param.family, node.inputs)) is None:
        return False
    return not (bounds(scale)[0] > 0 or scale in continuity.certain or scale in Continuity([scale]).certain)


def _spiked(node: Node) -> bool:
    """Whether mass crowds so close to an end of the support that a difference of floats cannot reach it."""
    family, parameters = node.param.family, [parent.param for parent in node.inputs]
    if family.discrete or any(parent.op != "const" for parent in node.inputs):
        return False
    with np.errstate(all="ignore"):
        return any(
            (
                family.logp(end + way * 1e-13, *parameters) - family.logp(end + way * 1e-7, *parameters) > 9
            ).any()
            for end, way in zip(family.support(*parameters), (1, -1))
            if np.isfinite(end).all() and family is not families.UNIFORM
        )


def _pivots(system: Linear, whole: Array, continuity: Continuity) -> tuple[Array, Array]:
    """Rows to solve, and the column to solve each for. Rows with a column of their own come first."""
    spreads, discrete = _spreads(system, continuity)
    entries = system.matrix.tocoo()
    row, column, weight = entries.row, entries.col, np.abs(entries.data)
    owner = np.repeat(np.arange(len(system.columns)), [term.size for term in system.columns])
    _, pair, siblings = np.unique(
        row.astype(int) * len(system.columns) + owner[column], return_inverse=True, return_counts=True
    )
    # Whole numbers have no Jacobian, but must divide. One of many like records is better left to swaps.
    fits = np.where(discrete[column], whole[row] & (weight == 1) & (siblings[pair] == 1), ~whole[row])
    merit = weight * spreads[column] * fits
    best = np.zeros(len(whole))
    np.maximum.at(best, row, merit)
    private = np.flatnonzero((np.bincount(column)[column] == 1) & (merit > 0.01 * best[row]))
    private = private[np.lexsort((-merit[private], row[private]))]
    private = private[np.unique(row[private], return_index=True)[1]]
    if len(private):
        return row[private], column[private]
    shared = (merit > 0) & ~discrete[column]
    rows, columns = np.unique(row[shared]), np.unique(column[shared])
    if not 0 < len(rows) * len(columns) <= LARGEST_SYSTEM:
        return rows[:0], columns[:0]
    block = system.matrix[rows][:, columns].toarray()
    block /= np.abs(block).max(axis=1, keepdims=True)
    triangle, order = linalg.qr(block.T, mode="r", pivoting=True)
    independent = order[: np.count_nonzero(np.abs(np.diag(triangle)) > 1e-9)]
    _, order = linalg.qr(block[independent] * spreads[columns], mode="r", pivoting=True)
    return rows[independent], columns[order[: len(independent)]]


def _solution(system: Linear, rows: Array, columns: Array) -> tuple[dict[Node, Node], list[Term], bool]:
    matrix = system.matrix[rows]
    square = matrix[:, columns]
    diagonal = square.nnz == len(rows) and square.diagonal().all()
    inverse: Any = (
        sparse.diags_array(-1 / square.diagonal()) if diagonal else -np.linalg.inv(square.toarray())
    )
    place = np.full(matrix.shape[1], -1)
    place[columns] = np.arange(len(columns))
    used = (np.bincount(matrix.indices, minlength=len(place)) > 0) & (place < 0)
    rests = {
        term: drawn_apart(term, np.flatnonzero(place[span] < 0))
        for term, span in system.columns.items()
        if (place[span] >= 0).any()
    }
    known = [
        build.gather(rests.get(term, term), np.flatnonzero(used[span][place[span] < 0]))
        for term, span in system.columns.items()
        if used[span].any()
    ]
    values = build.const(inverse @ system.offset[rows])
    if known:
        weights = sparse.csr_array(inverse @ matrix[:, np.flatnonzero(used)])
        values = build.apply("add", values, product(weights, build.concat(known)))
    changes, terms = {}, []
    for term, rest in rests.items():
        mine = place[system.columns[term]]
        value = build.cast(build.gather(values, mine[mine >= 0]), term.dtype)
        value = build.apply("positive", value)  # a node of its own, for _within_support to replace
        changes[term] = assembled(term, mine >= 0, value, rest)
        terms.append(
            Term(term.param.family, term.param.name, value, parameters_at(term, np.flatnonzero(mine >= 0)))
        )
    return changes, terms, not any(used[system.columns[term]].any() for term in rests)


def _within_support(model: Weighted) -> Weighted:
    """Demand that solved values lie in their support, and never show the program one that does not."""
    limits: list[Node] = []
    changes: dict[Node, Node] = {}
    for term in model.terms:
        fixed = term.value.op == "const"
        if all(node.op == "const" for node in term.nodes):
            if term.family not in families.LOCATION_SCALE:  # whose log density is infinite only by overflow
                limits.append(build.const(term.family.logp(*(node.param for node in term.nodes)) > -np.inf))
            continue
        raw = value = term.value if fixed else term.value.inputs[0]
        ends = term.family.support(*(p.param if p.op == "const" else p for p in term.parameters))
        for end, test, clip in zip(
            map(build.as_node, ends), ("greater_equal", "less_equal"), ("fmax", "fmin")
        ):
            if end.op != "const" or np.isfinite(end.param).any():
                limits.append(flat(build.apply(test, raw, end)))
                value = build.cast(build.apply(clip, value, end), raw.dtype)
        if not fixed:
            changes[term.value] = value
    request = Request(model.request.targets, (*model.request.conditions, *limits))
    model, _ = Weighted(request, model.terms, model.log_jacobians, model.only_noise).rewritten(changes)
    request = Request(model.request.targets, tuple(conjuncts(model.request.conditions)))
    terms = tuple(term for term in model.terms if any(node.op != "const" for node in term.nodes))
    return Weighted(request, terms, model.log_jacobians, model.only_noise)
