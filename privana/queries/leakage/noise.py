"""Recognise an output as a signal plus independent noise of known density.

Noise is any random element that only adds to the output: what the program draws, or another record.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import Linear, linear_form
from privana.graph.analysis.dependence import Dependence
from privana.graph.families import LAPLACE, NORMAL
from privana.graph.node import Array, Node
from privana.measures.mixtures import Mixture, Noise
from privana.measures.scores import dense
from privana.queries.leakage.continuity import real_valued
from privana.queries.leakage.question import Question
from privana.queries.leakage.readings import Fingerprints, Reading
from privana.queries.leakage.reductions import fixed_law, origins, patched, selected

MOST_COORDINATES = 1000


@dataclass(frozen=True)
class Split:
    """The continuous outputs are a one-to-one function of ``signals @ unmixing.T`` plus the noise."""

    signals: tuple[Node, ...]
    tags: tuple[Node, ...]
    """The discrete outputs."""
    unmixing: Array
    noise: Noise

    def read(self, reading: Reading) -> Array:
        signals = np.nan_to_num(reading.matrix(self.signals), posinf=0.0, neginf=0.0)
        return np.asarray(signals @ self.unmixing.T)

    def tagged(self, reading: Reading, prints: Fingerprints) -> Array:
        """What is seen without noise. No noise hides a NaN, such as the mean of an empty group."""
        signals, found = reading.matrix(self.signals), prints.of(reading, self.tags)
        odd = ~np.isfinite(signals).all(axis=1)
        if odd.any():
            blanks = np.where(np.isfinite(signals[odd]), 0.0, signals[odd])
            found[odd] += prints.of_columns([blanks])
        return found

    def mixture(self, reading: Reading, secrets: Array, weights: Array) -> tuple[Mixture, Array]:
        tags = dense(self.tagged(reading, Fingerprints()))
        return Mixture.of(self.read(reading), tags, secrets, weights, self.noise)


def split(question: Question, conditions: Sequence[Node]) -> Split | None:
    outputs = selected(origins(question.outputs))
    real = real_valued(outputs)
    noisy, tags = [node for node in outputs if node in real], tuple(n for n in outputs if n not in real)
    size = sum(node.size for node in noisy)
    if not 0 < size <= MOST_COORDINATES or any(node.dtype == object for node in noisy):
        return None
    try:
        form = linear_form(noisy)
    except TooLarge:
        return None
    free = _free(form, [*question.secret, *tags, *conditions])
    if not free or not np.isfinite(form.matrix.data).all() or size * sum(map(len, free.values())) > 2e7:
        return None
    owners = [(node, element) for node, index in free.items() for element in index]
    columns = np.concatenate([form.columns[node].start + index for node, index in free.items()])
    spreads = np.concatenate([_spread(node)[index] for node, index in free.items()])
    reach = form.matrix[:, columns].toarray() * spreads
    normal = np.array([node.param.family is NORMAL for node, _ in owners])
    found = _choose(reach, normal)
    if found is None:
        return None
    chosen, mixing, merged = found
    laws = [_law(*owners[i]) for i in chosen[:size]]
    if not merged:
        mixing = mixing / spreads[chosen] * [scale for _, scale in laws]
    masks: dict[Node, Array] = {}
    for node, element in (owners[i] for i in chosen):
        masks.setdefault(node, np.zeros(node.shape, bool)).flat[element] = True
    silent = {node: patched(node, mask, build.const(np.zeros(mask.sum()))) for node, mask in masks.items()}
    noise = Noise(tuple(law for law, _ in laws))
    return Split(tuple(build.replace(noisy, silent)), tags, np.linalg.inv(mixing), noise)


def _free(form: Linear, others: Sequence[Node]) -> dict[Node, Array]:
    """The continuous random elements that add to the outputs and do nothing else."""
    used = np.bincount(form.matrix.indices, minlength=form.matrix.shape[1]) > 0
    atoms = {node: used[span].reshape(node.shape) for node, span in form.columns.items()}
    candidates = [n for n in atoms if fixed_law(n) and n.param.family.scipy and not n.param.family.discrete]
    if not candidates:
        return {}
    selection = {n: mask for n, mask in atoms.items() if n not in candidates} | dict.fromkeys(others, True)
    busy = Dependence(list(selection)).upstream(selection)
    free = {node: np.flatnonzero(atoms[node] & ~busy.get(node, np.False_)) for node in candidates}
    return {node: index for node, index in free.items() if len(index)}


def _parameters(node: Node) -> list[Array]:
    return [np.broadcast_to(parameter.param, node.shape).ravel() for parameter in node.inputs]


def _spread(node: Node) -> Array:
    """The standard deviation of a Normal with the same quartiles."""
    family, parameters = node.param.family, _parameters(node)
    if family is NORMAL:
        return np.asarray(parameters[1], float)
    return np.asarray((family.call("ppf", 0.75, *parameters) - family.call("ppf", 0.25, *parameters)) / 1.349)


def _law(node: Node, element: int) -> tuple[Any, float]:
    """The element's distribution, and the factor that was taken out of it. Its location tells nothing."""
    from scipy import stats

    parameters = [float(values[element]) for values in _parameters(node)]
    name, *arguments = node.param.family.scipy(*parameters)
    if node.param.family in (NORMAL, LAPLACE):
        return getattr(stats, name)(), parameters[1]
    return getattr(stats, name)(*arguments), 1.0


def _choose(reach: Array, normal: Array) -> tuple[Array, Array, bool] | None:
    """The widest noise that covers every coordinate: all the Normal elements as one, or one element each.

    Returns the elements, their effect on the outputs, and whether they were merged.
    """
    size = len(reach)
    norms = np.linalg.norm(reach, axis=1, keepdims=True)
    if reach.shape[1] < size or not norms.all():
        return None
    _, triangle, pivots = linalg.qr(reach / norms, mode="economic", pivoting=True)
    widths = np.abs(triangle.diagonal())
    if normal.sum() >= size:
        root = linalg.qr((reach / norms)[:, normal].T, mode="r")[0][:size].T
        merged = np.abs(root.diagonal())
        if merged.min() > 1e-9 and np.log(merged).sum() >= np.log(widths).sum() - 1e-9:
            return np.flatnonzero(normal), root * norms, True
    return (pivots[:size], reach[:, pivots[:size]], False) if widths.min() > 1e-9 else None
