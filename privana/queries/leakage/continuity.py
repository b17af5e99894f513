"""Whether a quantity is continuous, and whether its density is known to have no fine structure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.measures.learning import ranks
from privana.queries.leakage.readings import Features, Reading, draw, seconds_each
from privana.queries.source import Source

BLUR_DRAWS = 2000
_ROUNDINGS = ("floor", "ceil", "trunc", "rint", "rint_product", "floor_divide")
_STEPS = (*_ROUNDINGS, "sign", "heaviside")
_FOLDS = ("remainder", "fmod", "sin", "cos", "tan")
_UNSEEN = ("part", "input")


def real_valued(roots: Sequence[Node]) -> set[Node]:
    """The nodes under the roots that may take a continuum of values."""
    found: set[Node] = set()
    for node in ancestors(roots):
        if node.op in _UNSEEN:
            real = node.dtype.kind in "fO"
        elif node.op == "random":
            real = not node.param.family.discrete
        else:
            inputs = node.inputs[1:] if node.applies("where") else node.inputs
            real = node.dtype.kind in "fO" and not node.applies(*_STEPS) and not found.isdisjoint(inputs)
        if real:
            found.add(node)
    return found


def is_traced(nodes: Sequence[Node]) -> bool:
    return not any(node.op in _UNSEEN for node in ancestors(nodes))


def is_continuous(source: Source, nodes: Sequence[Node], reading: Reading | None = None) -> bool:
    """From the graph where it tells, and otherwise from draws that keep giving new, long fractions."""
    real = real_valued(nodes)
    nodes = [node for node in nodes if node in real]
    if not nodes:
        return False
    if folds_nothing(nodes):
        return True
    reading = reading or draw(source, nodes, np.clip(0.2 / max(seconds_each(source, nodes), 1e-4), 100, 2000))
    groups = np.arange(reading.count) if reading.groups is None else reading.groups
    return any(_keeps_changing(snap(column), groups) for column in Features(nodes).of(reading).T)


def _keeps_changing(values: Array, groups: Array) -> bool:
    """Whether there are long fractions of which none recur in independent draws, or only a few of many."""
    with np.errstate(all="ignore"):
        long = np.isfinite(values) & (snap(np.round(values, 6)) != values)
    pairs = np.unique(np.column_stack([values, groups])[long], axis=0)
    counts = np.unique(pairs[:, 0], return_counts=True)[1]
    allowed = 3 + len(counts) / 100 if len(counts) >= min(0.9 * len(values), 20) else 0
    return bool(len(counts) and (counts > 1).sum() <= allowed)


def folds_nothing(nodes: Sequence[Node]) -> bool:
    """Whether the nodes are traced, and nothing in them can bring a low-order digit to the front."""
    real = real_valued(nodes)
    if not is_traced(nodes):
        return False
    return not any(
        node.applies(*_FOLDS) and not real.isdisjoint(node.inputs) or _rounds(node, real)
        for node in ancestors(nodes)
    )


def _rounds(node: Node, real: set[Node]) -> bool:
    truncates = node.applies("cast") and node.dtype.kind in "iu"
    return (truncates or node.applies(*_ROUNDINGS)) and not real.isdisjoint(node.inputs)


def breaks(roots: Sequence[Node]) -> list[Node]:
    """The nodes at which a small change in a real number may make a large one."""
    real = real_valued(roots)
    return [
        node
        for node in ancestors(roots)
        if node.op == "part"
        or (
            node.op != "random"
            and not real.isdisjoint(node.inputs)
            and (node not in real or node.applies(*_FOLDS))
        )
    ]


def _reads_digits(nodes: Sequence[Node]) -> bool:
    """Whether a real number is folded, or is rounded and then combined, as in ``x - floor(x)``."""
    real = real_valued(nodes)
    rounded: set[Node] = set()
    for node in ancestors(nodes):
        varying = [parent for parent in node.inputs if parent.op != "const"]
        if node.applies(*_FOLDS, "bitwise_and") and node.dtype != bool and real:
            return True
        if not rounded.isdisjoint(varying) and node.op == "map" and len(varying) > 1:
            return True
        if not rounded.isdisjoint(varying) or _rounds(node, real):
            rounded.add(node)
    return False


def lone_axis(outputs: Sequence[Node], secret: Sequence[Node]) -> Node | None:
    """The one continuous number in the outputs, unless it or the secret is made of low-order digits."""
    real = real_valued(outputs)
    axes = [node for node in outputs if node in real]
    plain = is_traced(secret) and not _reads_digits(secret) and folds_nothing(axes)
    return axes[0] if plain and len(axes) == 1 and axes[0].size == 1 else None


def is_blurred(axis: Node, rng: np.random.Generator, held: Mapping[Node, Array] | None = None) -> bool:
    """Whether fine bins of a number lose next to nothing.

    With every discrete choice and the ``held`` nodes fixed, what is continuous must still move the number
    across many bins. Otherwise its density has spikes, and the secret could sit in their places.
    """
    real, held = real_valued([axis]), held or {}
    choices = list({parent: None for node in ancestors([axis]) if node in real for parent in node.inputs})
    choices = [node for node in choices if node not in real and node.op != "const"]
    draws = int(np.clip(2e7 / (1 + sum(node.size for node in choices)), 300, BLUR_DRAWS))
    given = {node: np.resize(values, (draws, *node.shape)) for node, values in held.items()}
    first, *chosen = Plan([axis, *choices], given=list(given)).run(draws, rng, given)
    given |= dict(zip(choices, chosen))
    (second,) = Plan([axis], given=list(given)).run(draws, rng, given)
    shift = np.abs(np.subtract(*ranks(np.r_[first.ravel(), second.ravel()]).reshape(2, -1)))
    moved, near, nearer = (
        np.count_nonzero((shift > 0) & (shift < reach)) for reach in (1, 1 / 256, 1 / 3000)
    )
    return bool(moved and near < 0.1 * draws and nearer <= 5 + near / 4)


def bin_edges(values: Array, count: int) -> Array:
    """Quantiles, closer together in both tails."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return np.zeros(1)
    levels = (1 - np.cos(np.linspace(0, np.pi, count + 1)[1:-1])) / 2
    return np.unique(values[(levels * len(values)).astype(int)])


def atoms(values: Array, most: int = 500) -> Array:
    """The values that occur three times or more, commonest first."""
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return np.asarray(distinct[order[counts[order] >= 3]])


def binned(values: Array, edges: Array, own: Array) -> Array:
    """A code for each value's bin. Each of the values in ``own`` is a bin by itself."""
    bins = edges.searchsorted(values)
    own = np.sort(own)
    return np.where(np.isin(values, own), len(edges) + 1 + own.searchsorted(values), bins)
