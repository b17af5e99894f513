"""Signal plus noise: the random elements that add to a quantity and do nothing else.

Noise is any such element, whether the program draws it or it is another record.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import Linear, linear_form
from privana.graph.analysis.continuity import real_valued
from privana.graph.analysis.dependence import Dependence
from privana.graph.families import EXPONENTIAL, LAPLACE, LOCATION_SCALE, NORMAL, UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.rewriting import Masks, fixed, origins, selected, substitute

MOST_COORDINATES = 1000


def additive(form: Linear) -> list[Node]:
    """The random atoms of a linear form that have a density, and that no other atom of it reads."""
    atoms = form.used
    read = set(ancestors([parent for atom in atoms for parent in atom.inputs]))
    return [
        atom for atom in atoms if atom.op == "random" and atom.param.family.has_density and atom not in read
    ]


def as_one_draw(node: Node, uses: Mapping[Node, int]) -> Node | None:
    """``signal + noise`` as a random node located at the signal, if the noise has no other use."""
    if node.op == "random":
        return node
    for signal, noise in (node.inputs, node.inputs[::-1]) if node.applies("add") else ():
        private = noise.op == "random" and uses[noise] == 1 and noise.shape == node.shape
        if private and noise.param.family in LOCATION_SCALE:
            location, scale = noise.inputs
            centred = location.op == "const" and not location.param.any()
            location = build.cast(signal, float) if centred else build.apply("add", signal, location)
            return Node("random", (location, scale), noise.param, node.shape, node.dtype)
    return None


def without_null_noise(roots: Sequence[Node], kept: Container[Node]) -> list[Node]:
    """The roots with each draw of scale 0 replaced by its one value, unless the draw is ``kept``."""
    changes = {}
    for node in ancestors(roots):
        if node.op == "random" and node not in kept and node.inputs and node.inputs[-1].op == "const":
            family, first, last = node.param.family, node.inputs[0], node.inputs[-1].param
            flat = family is UNIFORM and first.op == "const" and (first.param == last).all()
            if flat or (family in (*LOCATION_SCALE, EXPONENTIAL) and not last.any()):
                changes[node] = build.broadcast(build.cast(first, node.dtype), node.shape)
    return substitute(roots, changes) if changes else list(roots)


@dataclass(frozen=True)
class Split:
    """The continuous outputs are a one-to-one function of ``signals @ unmixing.T`` plus independent noise."""

    signals: tuple[Node, ...]
    tags: tuple[Node, ...]
    """The discrete outputs."""
    unmixing: Array
    laws: tuple[Any, ...]
    """The noise on each coordinate, as frozen SciPy distributions. Normal and Laplace noise is standard."""


def split(outputs: Sequence[Node], others: Sequence[Node]) -> Split | None:
    """The outputs as signals plus noise of known density, which the ``others`` do not read."""
    outputs = selected(origins(outputs))
    real = real_valued(outputs)
    noisy, tags = [node for node in outputs if node in real], tuple(n for n in outputs if n not in real)
    size = sum(node.size for node in noisy)
    if not 0 < size <= MOST_COORDINATES or any(node.dtype == object for node in noisy):
        return None
    try:
        form = linear_form(noisy)
    except TooLarge:
        return None
    free = _free(form, [*others, *tags])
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
    laws = [law_of(*owners[i]) for i in chosen[:size]]
    if not merged:
        mixing = mixing / spreads[chosen] * [scale for _, scale in laws]
    masks: Masks = {}
    for node, element in (owners[i] for i in chosen):
        masks.setdefault(node, np.zeros(node.shape, bool)).flat[element] = True
    signals = fixed(noisy, masks, np.zeros(len(chosen)))
    return Split(tuple(signals), tags, np.linalg.inv(mixing), tuple(law for law, _ in laws))


def _free(form: Linear, others: Sequence[Node]) -> dict[Node, Array]:
    """As ``additive``, but element by element, for continuous laws that are fixed."""
    atoms = form.used
    candidates = [n for n in atoms if fixed_law(n) and n.param.family.scipy and not n.param.family.discrete]
    if not candidates:
        return {}
    selection = {n: mask for n, mask in atoms.items() if n not in candidates} | dict.fromkeys(others, True)
    busy = Dependence(list(selection)).upstream(selection)
    free = {node: np.flatnonzero(atoms[node] & ~busy.get(node, np.False_)) for node in candidates}
    free = {node: index[_spread(node)[index] > 0] for node, index in free.items() if len(index)}
    return {node: index for node, index in free.items() if len(index)}


def _parameters(node: Node) -> list[Array]:
    return [np.broadcast_to(parameter.param, node.shape).ravel() for parameter in node.inputs]


def _spread(node: Node) -> Array:
    """The standard deviation of a Normal with the same quartiles."""
    family, parameters = node.param.family, _parameters(node)
    if family is NORMAL:
        return np.asarray(parameters[1], float)
    return np.asarray((family.call("ppf", 0.75, *parameters) - family.call("ppf", 0.25, *parameters)) / 1.349)


@functools.cache
def _standard(name: str) -> Any:
    from scipy import stats

    return getattr(stats, name)()


def law_of(node: Node, element: int) -> tuple[Any, float]:
    """The element's distribution, and the factor that was taken out of it. Its location tells nothing."""
    from scipy import stats

    parameters = [float(values[element]) for values in _parameters(node)]
    name, *arguments = node.param.family.scipy(*parameters)
    if node.param.family in (NORMAL, LAPLACE):
        return _standard(name), parameters[1]
    return getattr(stats, name)(*arguments), 1.0


def _choose(reach: Array, normal: Array) -> tuple[Array, Array, bool] | None:
    """The widest noise that covers every coordinate: all the Normal elements as one, or one element each.

    Returns the elements, their effect on the outputs, and whether they were merged.
    """
    size = len(reach)
    norms = np.hypot.reduce(reach, axis=1, keepdims=True, initial=0.0)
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
