"""Signal times noise, which on the scale of logarithms is signal plus noise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import linear_form
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import real_valued
from privana.graph.analysis.dependence import Dependence
from privana.graph.analysis.noise import MOST_COORDINATES, Split, law_of
from privana.graph.families import LAPLACE, NORMAL
from privana.graph.node import Array, Node
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import origins, selected

_NEVER = 1e-15
"""A factor may be negative this seldom."""


@dataclass(frozen=True)
class _Logarithm:
    """The law of ``log(offset + slope * x)`` for a positive slope, with a frozen SciPy law's methods."""

    law: Any
    offset: float
    slope: float
    dist = SimpleNamespace(name="logarithm")

    def _of(self, x: Any) -> Any:
        return np.log(np.maximum(self.offset + self.slope * np.asarray(x), 1e-300))

    def _back(self, y: Any) -> Any:
        return (np.exp(np.minimum(y, 700)) - self.offset) / self.slope

    def ppf(self, level: Any) -> Any:
        return self._of(self.law.ppf(level))

    def isf(self, level: Any) -> Any:
        return self._of(self.law.isf(level))

    def median(self) -> Any:
        return self.ppf(0.5)

    def support(self) -> Any:
        return self._of(self.law.support())

    def rvs(self, size: int, random_state: np.random.Generator) -> Any:
        return self._of(self.law.rvs(size, random_state=random_state))

    def cdf(self, y: Any) -> Any:
        return self.law.cdf(self._back(y))

    def logpdf(self, y: Any) -> Any:
        return self.law.logpdf(self._back(y)) + y - np.log(self.slope)


def split_product(outputs: Sequence[Node], others: Sequence[Node]) -> Split | None:
    """As ``noise.split``, where each continuous output has a positive random factor of its own."""
    masks = origins(outputs)
    real = real_valued(list(masks))
    noisy = {node: np.flatnonzero(mask) for node, mask in masks.items() if node in real}
    if not 0 < sum(map(len, noisy.values())) <= MOST_COORDINATES:
        return None
    signals, tags, laws, scales = [], list(selected({n: masks[n] for n in masks if n not in real})), [], []
    for node, index in noisy.items():
        beside = [*others, *selected({n: mask for n, mask in masks.items() if n is not node})]
        for factor, rest, power in _factors(node):
            signal = build.gather(rest, index)
            if found := _noise(factor, index, [*beside, signal]):
                scales += [power * scale for _, scale in found]
                break
        else:
            return None
        # A signal of 0 has an infinite logarithm, which is seen through any noise.
        signals.append(build.apply("log", build.apply("absolute", build.cast(signal, float))))
        tags += [build.apply("less", signal, 0)] if bounds(signal)[0] < 0 else []
        laws += [law for law, _ in found]
    return Split(tuple(signals), tuple(tags), np.diag(1 / np.array(scales)), tuple(laws))


def _factors(node: Node, depth: int = 3) -> Iterator[tuple[Node, Node, int]]:
    """Each way to write the node as ``rest * factor**power``, where all three have one shape."""
    if depth and node.op == "map" and node.applies("multiply", "divide"):
        for place, operand in enumerate(node.inputs):
            power = -1 if place and node.param == "divide" else 1
            if operand.shape == node.shape:
                one = build.const(np.ones(node.shape))
                for factor, rest, inner in [(operand, one, 1), *_factors(operand, depth - 1)]:
                    operands = (node.inputs[0], rest) if place else (rest, node.inputs[1])
                    yield factor, build.apply(node.param, *operands), power * inner


def _noise(factor: Node, index: Array, others: Sequence[Node]) -> list[tuple[Any, float]] | None:
    """The law and the scale of each element's logarithm, if each has one draw that nothing else reads."""
    exponential = factor.applies("exp")
    try:
        form = linear_form([build.gather(factor.inputs[0] if exponential else factor, index)])
    except TooLarge:
        return None
    if len(form.used) != 1 or (np.diff(form.matrix.indptr) != 1).any():
        return None
    ((draw, mask),) = form.used.items()
    family = draw.param.family if fixed_law(draw) else None
    if not family or family.discrete or not family.scipy or mask.sum() != len(index):
        return None
    if (Dependence([draw, *others]).upstream(dict.fromkeys(others, True))[draw] & mask).any():
        return None
    found: list[tuple[Any, float]] = []
    for element, slope, offset in zip(
        form.matrix.indices - form.columns[draw].start, form.matrix.data, form.offset
    ):
        law, scale = law_of(draw, element)
        if family in (NORMAL, LAPLACE):
            offset += slope * np.broadcast_to(draw.inputs[0].param, draw.shape).flat[element]
        slope *= scale
        if not (slope != 0 if exponential else slope > 0 and law.cdf(-offset / slope) <= _NEVER):
            return None
        found.append((law, slope) if exponential else (_Logarithm(law, offset, slope), 1.0))
    return found
