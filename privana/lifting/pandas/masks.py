"""Masks of rows: where several hold, and whether one lies within another."""

from __future__ import annotations

from privana.graph import build
from privana.graph.analysis.support import fused
from privana.graph.node import Node
from privana.lifting.proxies.selections import equivalent


def meet(*masks: Node | None) -> Node | None:
    """Where all the masks hold. ``None`` is everywhere."""
    found = None
    for mask in masks:
        if mask is None or (mask.op == "const" and mask.param.all()):
            continue
        if found is None or _contains(mask, found):
            found = mask
        elif not _contains(found, mask):
            found = fused(build.both(found, mask))
    return found


def _contains(conjunction: Node, test: Node) -> bool:
    return equivalent(conjunction, test) or (
        conjunction.applies("logical_and") and any(_contains(part, test) for part in conjunction.inputs)
    )


def alike(a: Node | None, b: Node | None) -> bool:
    return a is b or (a is not None and b is not None and equivalent(a, b))


def implies(a: Node | None, b: Node | None) -> bool:
    """Whether one mask plainly lies within another."""
    return alike(meet(a, b), meet(a))
