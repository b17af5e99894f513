"""A 64-bit hash of how each element is computed, for the whole graph at once.

Elements with one fingerprint are one function of the inputs and the noise, even in two graphs. The order of
the operands of a sum or a maximum is left out, which is how a program is seen to ignore the order of records.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from privana.errors import Declined
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors

UNORDERED = ("sum", "prod", "max", "min", "all", "any")


def tag(*parts: Any) -> Array:
    """The hash of some words and arrays."""
    flat = [(x.dtype.str, x.tobytes()) if isinstance(x, np.ndarray) else x for x in parts]
    return np.frombuffer(hashlib.blake2b(repr(flat).encode(), digest_size=8).digest(), np.uint64).reshape(())


def mixed(*hashes: Any) -> Array:
    """One hash from several, in their order, by the finaliser of SplitMix64."""
    x: Any = np.uint64(0x9E3779B97F4A7C15)
    with np.errstate(over="ignore"):
        for part in hashes:
            x = x + np.asarray(part).astype(np.uint64)
            x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
            x = (x ^ (x >> 27)) * 0x94D049BB133111EB
            x = x ^ (x >> 31)
    return np.asarray(x)


def of_reduction(name: str, dtype: Any, operands: Array) -> Array:
    return mixed(tag(name, dtype), operands.sum(axis=-1))


def _in_order(rows: Array) -> Array:
    return np.asarray(mixed(rows, np.arange(rows.shape[-1])).sum(axis=-1))


class Fingerprints:
    """Of every node under some roots. The laws of the ``inputs`` play no part.

    ``places`` says, for some random nodes, which element stands in each place.
    """

    def __init__(self, roots: Sequence[Node], inputs: Collection[Node], places: Mapping[Node, Array] = {}):
        self.nodes = ancestors(roots, stop=inputs)
        self.of: dict[Node, Array] = {}
        self.names: dict[Node, Array] = {}
        """What tells each random element from the others. Noise of one name is shared by two graphs."""
        self._uses = Counter([*roots, *(x for node in self.nodes for x in node.inputs)])
        self._totals: dict[Node, Array] = {}
        seen: Counter[str] = Counter()
        for node in self.nodes:
            if node.op == "random":
                seen[node.param.name] += 1
                name = tag(id(node)) if node in inputs else tag(repr(node.param), seen[node.param.name])
                self.names[node] = mixed(name, places.get(node, np.arange(node.size)).reshape(node.shape))
            self.of[node] = self.names[node] if node in inputs else self._hashed(node)

    def _hashed(self, node: Node) -> Array:
        operands = [self.of[x] for x in node.inputs]
        if node.op == "const":
            bits = node.param.astype(float if node.dtype.kind == "f" else np.int64).view(np.uint64)
            return mixed(tag(node.dtype), bits)
        if node.op == "random":
            ordered = [_in_order(operands[0])] if node.param.family is CATEGORICAL else operands
            return mixed(self.names[node], *ordered)
        if node.op == "gather":
            return np.asarray(operands[0].ravel()[node.param])
        if node.op == "concat":
            cast = tag("map", "cast", node.dtype)
            parts = [h if x.dtype == node.dtype else mixed(cast, h) for x, h in zip(node.inputs, operands)]
            return np.concatenate([part.ravel() for part in parts])
        if node.applies("add") and not node.shape:  # a running total
            inner = [self._totals.get(x) if self._goes_on(x, node) else None for x in node.inputs]
            terms = np.array([h if total is None else total for h, total in zip(operands, inner)])
            self._totals[node] = terms.sum()
            return of_reduction("add", node.dtype, terms)
        if node.op == "reduce" and node.param in UNORDERED:
            return of_reduction(node.param, node.dtype, operands[0])
        if node.op == "bincount":
            return self.of_bins(node, np.ones(node.inputs[0].size, bool))
        label = tag(node.op, *(node.param if node.op == "bucket" else [node.param]), node.dtype)
        if node.op in ("map", "lookup", "bucket"):
            return mixed(label, *operands)
        if node.op == "reduce":
            return mixed(label, _in_order(operands[0]))
        if node.op == "cumsum":
            return mixed(label, np.cumsum(operands[0], axis=-1))
        if node.op in ("sort", "argsort"):
            rows = operands[0].sum(axis=-1) if node.op == "sort" else _in_order(operands[0])
            return mixed(label, np.asarray(rows)[..., None], np.arange(node.shape[-1]))
        if node.op == "take":
            columns = _in_order(np.moveaxis(operands[0], 0, -1))
            return mixed(label, columns, operands[1].reshape(operands[1].shape + (1,) * columns.ndim))
        raise Declined("some of the code cannot be traced")

    def _goes_on(self, total: Node, node: Node) -> bool:
        return self._uses[total] == 1 and total.dtype == node.dtype

    def of_bins(self, node: Node, entries: Array) -> Array:
        """The bins of a ``bincount``, if it had only some of its entries."""
        total = mixed(*(self.of[x] for x in node.inputs))[entries].sum()
        return mixed(tag("bincount", node.dtype), total, np.arange(node.size))
