"""What one draw of some nodes costs. Every batch size and every choice of engine is worked out from this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from privana.graph.node import Node

BOX_SECONDS = 1e-4
"""The nominal cost of one call of a black box."""
_ELEMENT_SECONDS = 1.5e-9
_HEAVY = frozenset(["sort", "argsort", "take", "bucket", "bincount", "random"])


class Cost(NamedTuple):
    traced: float
    """The seconds of the traced steps, from their sizes."""
    boxes: float
    """The seconds of the black boxes, as they were timed."""
    calls: int

    @property
    def seconds(self) -> float:
        """The best guess. It is never zero."""
        return max(self.traced + self.boxes, _ELEMENT_SECONDS)

    @property
    def nominal(self) -> float:
        """The same from sizes alone. Work that is steered by it gives the same draws on any machine."""
        return self.traced + BOX_SECONDS * self.calls


def cost_of(steps: Iterable[Node]) -> Cost:
    """The cost of working out these nodes, given their inputs."""
    elements, boxes = 0, []
    for node in steps:
        if node.op == "blackbox":
            boxes.append(node.param.seconds)
        elif node.op in _HEAVY:
            elements += node.size + 6 * max(part.size for part in (node, *node.inputs))
        elif node.op != "const":
            elements += node.size
    return Cost(_ELEMENT_SECONDS * elements, sum(boxes), len(boxes))
