"""Which elements depend on which: the basis for dropping and separating parts of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from privana.graph.build import positions
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors

Selection = Mapping[Node, Any]
"""Some elements of some nodes: for each node a Boolean mask of its shape, or ``True`` for all."""

_ROW_WISE = ("cumsum", "sort", "argsort")


class Dependence:
    """The directed graph from each element of each node under ``roots`` to the elements it reads.

    It errs only towards dependence. Constants are left out, so they join nothing.
    """

    def __init__(self, roots: Sequence[Node]):
        self.nodes = [node for node in ancestors(roots) if node.op != "const"]
        self._start: dict[Node, int] = {}
        self._size = 0
        sources: list[Array] = []
        targets: list[Array] = []
        scalar: list[tuple[int, int]] = []
        for node in self.nodes:
            start = self._start[node] = self._claim(node.size)
            if node.op == "map" and not node.shape:  # the bulk of an unrolled loop
                scalar += [(start, self._start[parent]) for parent in node.inputs if parent.op != "const"]
                continue
            for pair in self._edges(node):
                source, target = np.broadcast_arrays(*pair)
                sources.append(source.ravel())
                targets.append(target.ravel())
        pairs = np.array(scalar, dtype=np.int64).reshape(-1, 2)
        self._from = np.concatenate([*sources, pairs[:, 0]])
        self._to = np.concatenate([*targets, pairs[:, 1]])

    def _claim(self, count: int) -> int:
        self._size += count
        return self._size - count

    def _ids(self, node: Node) -> Array:
        return self._start[node] + positions(node.shape)

    def _edges(self, node: Node) -> Iterator[tuple[Array, Array]]:
        own = self._ids(node)
        for i, parent in enumerate(node.inputs):
            if parent.op == "const":
                continue
            if node.op == "gather":
                yield own, self._start[parent] + node.param
                continue
            read = self._ids(parent)
            if node.op == "concat":
                yield own[node.param[i] : node.param[i] + parent.size], read.ravel()
            elif node.op == "reduce" or (node.op == "random" and node.param.family is CATEGORICAL):
                yield own[..., None], read
            elif node.op in ("map", "lookup", "bucket", "random"):
                yield own, read
            elif node.op == "take" and i == 1:
                yield own, read.reshape(read.shape + (1,) * (own.ndim - read.ndim))
            else:  # all to all, through a hub that keeps the edges linear in number
                shape = (*node.shape[:-1], 1) if node.op in _ROW_WISE else ()
                hubs = self._claim(int(np.prod(shape))) + positions(shape)
                yield own, hubs
                yield hubs, read

    def _matrix(self, sources: Array, targets: Array) -> Any:
        size = self._size + 1
        return sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), shape=(size, size))

    def _reach(self, selection: Selection, sources: Array, targets: Array) -> Array:
        chosen = [
            self._ids(node)[np.broadcast_to(mask, node.shape)]
            for node, mask in selection.items()
            if node in self._start
        ]
        first = np.concatenate([np.empty(0, np.int64), *chosen])
        matrix = self._matrix(np.r_[sources, np.full(len(first), self._size)], np.r_[targets, first])
        reached = np.zeros(self._size + 1, bool)
        reached[csgraph.breadth_first_order(matrix, self._size, return_predecessors=False)] = True
        return reached

    def _by_node(self, flat: Array) -> dict[Node, Array]:
        return {
            node: flat[start : start + node.size].reshape(node.shape) for node, start in self._start.items()
        }

    def upstream(self, selection: Selection) -> dict[Node, Array]:
        """For each node, the mask of its elements that are selected or that the selection reads."""
        return self._by_node(self._reach(selection, self._from, self._to))

    def downstream(self, selection: Selection) -> dict[Node, Array]:
        """For each node, the mask of its elements that are selected or that read the selection."""
        return self._by_node(self._reach(selection, self._to, self._from))

    def read_by(self, selection: Selection) -> dict[Node, Array]:
        """For each node, the mask of its elements that the selection reads directly."""
        chosen = self._flat(selection)
        hubs = ~self._flat(dict.fromkeys(self.nodes, True))
        read = np.zeros(self._size + 1, bool)
        read[self._to[chosen[self._from]]] = True
        read[self._to[(read & hubs)[self._from]]] = True
        return self._by_node(read)

    def _flat(self, selection: Selection) -> Array:
        flat = np.zeros(self._size + 1, bool)
        for node, mask in selection.items():
            if node in self._start:
                start = self._start[node]
                flat[start : start + node.size].reshape(node.shape)[...] = mask
        return flat

    def parts(self, selection: Selection, known: Selection | None = None) -> dict[Node, Array]:
        """For each node, the number of the independent part of the selection that each element serves.

        Parts are numbered from 0 and share no random element. An element that the selection does
        not read has -1. So have those that are ``known``, which join nothing.
        """
        return self._components(self._reach(selection, self._from, self._to) & ~self._flat(known or {}))

    def spheres(self, selection: Selection) -> dict[Node, Array]:
        """The same for the selection and all that reads it: a change in one sphere is felt in no other."""
        return self._components(self._reach(selection, self._to, self._from))

    def _components(self, reached: Array) -> dict[Node, Array]:
        reached[-1] = False
        kept = reached[self._from] & reached[self._to]
        _, labels = csgraph.connected_components(
            self._matrix(self._from[kept], self._to[kept]), directed=False
        )
        numbers = np.full(len(labels), -1)
        numbers[reached] = np.unique(labels[reached], return_inverse=True)[1]
        return self._by_node(numbers)
