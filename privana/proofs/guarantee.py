"""What is proven of a mechanism, and the proof for one way in which its inputs can change."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from privana.errors import Declined
from privana.graph.node import Array
from privana.proofs.alignment import cost_of, independent_parts, next_test, paths
from privana.proofs.cases import Cases, cases_of
from privana.proofs.composition import Composition
from privana.proofs.coupling import ZERO_SIGN, Coupling
from privana.proofs.terms import Term, Terms

_MOST_COMPOSITIONS = 8


@dataclass(frozen=True)
class Guarantee:
    """Upper ends that hold for all neighbours. Without a proof, they are the trivial ones."""

    compositions: tuple[Composition, ...] | None = None
    """By sensitivity: for any neighbours, one of these is no more private than the mechanism."""
    aligned: float = math.inf
    """An epsilon at a delta of 0, by another way."""
    reason: str = ""
    """Why there is no proof, if there is none."""
    rate: float = 1.0
    """The chance that a record is read at all. The rest is what holds if it is."""
    way: str = "alignment of the noise"
    """By which ``aligned`` was reached."""

    @property
    def _composed(self) -> float:
        return math.inf if self.compositions is None else max(one.total for one in self.compositions)

    @property
    def proven(self) -> bool:
        return self.compositions is not None or self.aligned < math.inf

    @property
    def method(self) -> str:
        if not self.proven:
            return "no proof"
        way = self.way if self.aligned < self._composed * (1 - 1e-9) else "sensitivity"
        return way + " and sampling" * (self.rate < 1)

    def _proofs(self) -> list[Sequence[Composition]]:
        return [[Composition(pure=(self.aligned,))], *([self.compositions] if self.compositions else [])]

    def epsilon(self, delta: float = 0.0) -> float:
        own = min(max(one.epsilon(delta / self.rate) for one in proof) for proof in self._proofs())
        return _amplified(own, self.rate)

    def delta(self, epsilon: float) -> float:
        own = _amplified(epsilon, 1 / self.rate)
        return self.rate * min(max(one.delta(own) for one in proof) for proof in self._proofs())


def _amplified(epsilon: float, rate: float) -> float:
    if rate == 1 or epsilon > 700:
        return epsilon + math.log(rate)
    return math.log1p(rate * math.expm1(epsilon))


def worst_of(guarantees: Iterable[Guarantee]) -> Guarantee:
    """What holds wherever one of these does."""
    compositions: set[Composition] | None = set()
    aligned, rate, way = 0.0, 0.0, Guarantee.way
    for one in guarantees:
        way = way if one.compositions else one.way
        aligned = max(aligned, own := min(one.aligned, one._composed))
        rate = max(rate, one.rate if own else 0.0)
        compositions = (
            None if compositions is None or one.compositions is None else compositions | {*one.compositions}
        )
        if compositions is None and aligned == math.inf:
            return Guarantee(reason=one.reason or "no one proof covers every record")
    if compositions is None:
        return Guarantee(None, aligned, rate=rate or 1.0, way=way)
    width = max((max(len(one.laplace), len(one.pure)) for one in compositions), default=0)
    rows = [[*_padded(one.laplace, width), *_padded(one.pure, width), one.gaussian] for one in compositions]
    return Guarantee(_covering(np.array(rows or [[0.0]]), width), aligned, rate=rate or 1.0)


def _padded(sizes: Sequence[float], width: int) -> list[float]:
    return [0.0] * (width - len(sizes)) + list(sizes)


def _covering(rows: Array, laplace: int) -> tuple[Composition, ...]:
    """A few compositions, with each row of sorted sizes below one of them."""
    kept: list[Composition] = []
    while len(rows):
        top = rows[rows.sum(axis=1).argmax()] if len(kept) < _MOST_COMPOSITIONS else rows.max(axis=0)
        rows = rows[(rows > top).any(axis=1)]
        steps = (tuple(part[part > 0].tolist()) for part in (top[:laplace], top[laplace:-1]))
        kept.append(Composition(next(steps), next(steps), float(top[-1])))
    return tuple(kept)


def guarantee_of(terms: Terms, outputs: Sequence[Term], presence: Term | None = None) -> Guarantee:
    """The guarantee for a change of the ``input`` terms under some outputs."""
    with np.errstate(all="ignore"):
        return worst_of(
            _in_cases(terms, outputs, cases) for cases in cases_of(outputs, presence, terms.budget)
        )


def _in_cases(terms: Terms, outputs: Sequence[Term], cases: Cases) -> Guarantee:
    compositions, aligned, reason = None, math.inf, ""
    try:
        sizes = _sensitivities(outputs, cases)
        rows = np.vstack(
            [np.sort(sizes["laplace"], 0), np.sort(sizes["pure"], 0), np.hypot.reduce(sizes["gaussian"])]
        )
        compositions = _covering(rows.T, len(sizes["laplace"]))
        aligned = max(one.total for one in compositions)
    except Declined as declined:
        reason = str(declined)
    if aligned and next_test(outputs) is not None:
        with contextlib.suppress(Declined):
            total = sum(_aligned(terms, part, cases) for part in independent_parts(outputs))
            aligned = min(aligned, float(np.max(total)))
    return Guarantee(compositions, aligned, reason)


def _sensitivities(outputs: Sequence[Term], cases: Cases) -> dict[str, Array]:
    """For each kind of step, its size in each case. A row of zeros stands first."""
    coupling = Coupling(cases, outputs)
    coupling.equalise(outputs)
    sizes = {kind: [np.zeros(len(cases.first))] for kind in ("laplace", "pure", "gaussian")}
    for kind, size in coupling.costs:
        if not np.isfinite(size).all():
            raise Declined("the sensitivity has no bound that could be found: clip the data before the noise")
        sizes[kind].append(np.where(size < 1e50 * ZERO_SIGN, 0.0, size) + sizes[kind][0])
    return {kind: np.array(rows) for kind, rows in sizes.items()}


def _aligned(terms: Terms, outputs: Sequence[Term], cases: Cases) -> Array:
    """The epsilon of some outputs in each case, by whichever proof gives less."""
    plain, worst = np.full(len(cases.first), np.inf), np.zeros(len(cases.first))
    with contextlib.suppress(Declined):
        sizes = _sensitivities(outputs, cases)
        plain = np.where(
            sizes["gaussian"].any(axis=0), np.inf, sizes["laplace"].sum(0) + sizes["pure"].sum(0)
        )
    if next_test(outputs) is None:
        return plain
    with contextlib.suppress(Declined):
        for path in paths(terms, outputs):
            worst = np.maximum(worst, cost_of(path, cases))
            if not worst.max() < plain.max() * (1 - 1e-9):
                return plain
        return np.asarray(np.minimum(worst, plain))
    return plain
