"""Whether a quantity is continuous, and whether its density is known to have no fine structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.measures.learning import ranks
from privana.queries.leakage.readings import Features, draw, seconds_each
from privana.queries.source import Source

_STEPS = ("floor", "ceil", "trunc", "rint", "sign", "floor_divide", "heaviside")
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


def is_continuous(source: Source, nodes: Sequence[Node]) -> bool:
    """From the graph where it tells, and otherwise from draws that keep giving new, long fractions."""
    real = real_valued(nodes)
    nodes = [node for node in nodes if node in real]
    if not nodes:
        return False
    if folds_nothing(nodes):
        return True
    draws = np.clip(0.2 / max(seconds_each(source, nodes), 1e-4), 100, 2000)
    reading = draw(source, nodes, draws)
    groups = np.arange(reading.count) if reading.groups is None else reading.groups
    return any(_keeps_changing(snap(column), groups) for column in Features(nodes).of(reading).T)


def _keeps_changing(values: Array, groups: Array) -> bool:
    """Whether there are many long fractions, of which only a few recur in independent draws."""
    with np.errstate(all="ignore"):
        long = np.isfinite(values) & (snap(np.round(values, 6)) != values)
    pairs = np.unique(np.column_stack([values, groups])[long], axis=0)
    counts = np.unique(pairs[:, 0], return_counts=True)[1]
    return bool(len(counts) >= min(0.9 * len(values), 20) and (counts > 1).sum() <= 3 + len(counts) / 100)


def folds_nothing(nodes: Sequence[Node]) -> bool:
    """Whether the nodes are traced, and nothing in them can bring a low-order digit to the front."""
    real = real_valued(nodes)
    if not is_traced(nodes):
        return False
    return not any(
        node.applies(*_FOLDS, *_STEPS) and not real.isdisjoint(node.inputs) or _truncates(node, real)
        for node in ancestors(nodes)
    )


def _truncates(node: Node, real: set[Node]) -> bool:
    return node.applies("cast") and node.dtype.kind in "iu" and node.inputs[0] in real


def smooth_axis(outputs: Sequence[Node], rng: np.random.Generator) -> Node | None:
    """The one continuous number in the outputs, if fine bins of it lose next to nothing.

    With every discrete choice held, what is continuous must still move the number across many bins.
    Otherwise its density is a comb, and the secret could sit between the teeth.
    """
    real = real_valued(outputs)
    axes = [node for node in outputs if node in real]
    if len(axes) != 1 or axes[0].size != 1 or not folds_nothing(axes):
        return None
    choices = list({parent: None for node in ancestors(axes) if node in real for parent in node.inputs})
    choices = [node for node in choices if node not in real and node.op != "const"]
    draws = int(np.clip(2e7 / (1 + sum(node.size for node in choices)), 100, 2000))
    first, *held = Plan([axes[0], *choices]).run(draws, rng)
    (second,) = Plan(axes, given=choices).run(draws, rng, dict(zip(choices, held)))
    shift = np.abs(np.subtract(*ranks(np.r_[first.ravel(), second.ravel()]).reshape(2, -1)))
    return axes[0] if np.mean((shift > 0) & (shift < 1 / 256)) < 0.1 else None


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
