"""Which nodes take continuous values, and whether their densities are free of fine structure."""

from __future__ import annotations

from collections.abc import Sequence

from privana.graph.node import Node, ancestors
from privana.graph.operations import NOWHERE_FLAT, PERIODIC, ROUNDINGS, STEPS


class Continuity:
    """Which of the nodes under some roots take continuous values.

    Continuity starts at a continuous draw, at the hidden noise of a black box, or at a float that is supplied
    from outside. So a deterministic black box of discrete inputs is discrete.
    """

    def __init__(self, roots: Sequence[Node]):
        self.possible: set[Node] = set()
        """The nodes that may have a density, perhaps beside point masses."""
        self.certain: set[Node] = set()
        """The nodes that have no point mass, unless terms cancel."""
        for node in ancestors(roots):
            if node.dtype.kind not in "fO" or node.applies(*STEPS):
                continue
            sources = node.inputs[1:] if node.applies("where") else node.inputs
            if node.stochastic or node.op == "input" or any(source in self.possible for source in sources):
                self.possible.add(node)
                if self._has_no_mass(node, sources):
                    self.certain.add(node)

    def _has_no_mass(self, node: Node, sources: Sequence[Node]) -> bool:
        if node.applies("add", "subtract"):
            return any(source in self.certain for source in sources)
        if node.applies("multiply", "divide", "power"):
            sources = [source for source in sources if not (source.op == "const" and source.param.all())]
        elif node.op == "take":
            sources = sources[:1]
        elif not (node.op in ("gather", "concat", "sort", "cumsum") or node.applies("where", *NOWHERE_FLAT)):
            return node.op == "random"
        return all(source in self.certain for source in sources)

    def windowed(self, test: Node) -> bool:
        """Whether a Boolean node is an equality that may hold only in the limit."""
        return test.applies("close", "equal") and any(side in self.possible for side in test.inputs)


def real_valued(roots: Sequence[Node]) -> set[Node]:
    """The nodes under the roots that may take a continuum of values."""
    return Continuity(roots).possible


def has_density(node: Node) -> bool:
    """Whether a continuous draw reaches a float unrounded. It stops at the first, so a loop may ask often."""
    stack, seen = [node], {node}
    while stack:
        step = stack.pop()
        if step.dtype.kind == "f" and not step.applies(*STEPS):
            if step.op == "random":
                return True
            stack += (parent for parent in step.inputs if parent not in seen)
            seen.update(step.inputs)
    return False


def any_real(nodes: Sequence[Node]) -> bool:
    return not real_valued(nodes).isdisjoint(nodes)


def is_traced(nodes: Sequence[Node]) -> bool:
    """Whether the graph shows every step: there is no black box, and no variable of a trace."""
    return not any(node.op in ("part", "input") for node in ancestors(nodes))


def folds_nothing(nodes: Sequence[Node]) -> bool:
    """Whether the nodes are traced, and nothing in them can bring a low-order digit to the front."""
    real = real_valued(nodes)
    if not is_traced(nodes):
        return False
    return not any(
        node.applies(*PERIODIC) and not real.isdisjoint(node.inputs) or _rounds(node, real)
        for node in ancestors(nodes)
    )


def _rounds(node: Node, real: set[Node]) -> bool:
    truncates = node.applies("cast") and node.dtype.kind in "iu"
    return (truncates or node.applies(*ROUNDINGS)) and not real.isdisjoint(node.inputs)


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
            and (node not in real or node.applies(*PERIODIC))
        )
    ]


def _reads_digits(nodes: Sequence[Node]) -> bool:
    """Whether a real number is folded, or is rounded and then combined, as in ``x - floor(x)``."""
    real = real_valued(nodes)
    rounded: set[Node] = set()
    for node in ancestors(nodes):
        varying = [parent for parent in node.inputs if parent.op != "const"]
        if node.applies(*PERIODIC, "bitwise_and") and node.dtype != bool and real:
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
