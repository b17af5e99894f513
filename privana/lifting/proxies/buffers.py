"""The memory of a random array."""

from __future__ import annotations

import numpy as np

from privana.graph import build
from privana.graph.node import Array, Node
from privana.lifting.proxies.tracer import Untraceable, tracer


class Buffer:
    """The memory that an array and its views share. Single writes wait, so that a loop of them is linear."""

    def __init__(self, node: Node):
        self._node = node
        self._written: dict[int, Node] = {}
        self.dtype = node.dtype
        self.stale = False
        """Whether the table that the array was taken from has been written to since."""
        tracer().born(self)

    def element(self, position: int) -> Node:
        if self.stale:
            self.whole()
        return self._written.get(position) or build.gather(self._node, position)

    def whole(self) -> Node:
        if self.stale:
            raise Untraceable("it reads an array that may share the memory of a table that has changed")
        if self._written:
            written, self._written = self._written, {}
            self.write(np.array(list(written)), build.concat(list(written.values())))
        return self._node

    def write(self, positions: Array, values: Node) -> None:
        if positions.ndim == 0:
            self._written[int(positions)] = values
            return
        old = self.whole()
        index = np.arange(old.size)
        index[positions.ravel()] = old.size + np.arange(positions.size)
        self._node = build.gather(build.concat([old, values]), index.reshape(old.shape))
