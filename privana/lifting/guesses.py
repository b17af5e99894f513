"""A black box's layout is guessed from examples. Code that is traced on that guess must keep the box running.

If no example was ``None``, then ``result is None`` folds to false, and one side of the branch is gone. The
guess is checked whenever the box runs, so each answer that the lost side could change must make it run.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from privana.graph import build
from privana.graph.analysis.dependence import Dependence
from privana.graph.node import Node, ancestors
from privana.lifting.blackbox import BlackBox
from privana.lifting.proxies.tracer import Untraceable
from privana.values.layouts import Items, Layout, Opaque, Tensor, Value

_RELIED_ON = "it may depend on the form of a black box's result, which is only a guess"


def boxes_under(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in ancestors(nodes) if isinstance(node.param, BlackBox)]


def guarded(value: Value, arguments: Sequence[Value], own: Sequence[Node], read_form: bool) -> Value:
    """The value of traced code, such that no answer about it does without the boxes that it relied on.

    ``own`` are the boxes that the code called. Raises ``Untraceable`` if it must be a black box itself.
    """
    inputs = [node for argument in arguments for node in argument.nodes if node.op != "const"]
    boxes = list(dict.fromkeys([*boxes_under(inputs), *own]))
    # The lost side may have read any argument. An engine drops a box that is independent of the question.
    for box in boxes if read_form else [box for box in own if not _has_one_form(box.param.layout)]:
        if not _reads_all(box, inputs):
            raise Untraceable(_RELIED_ON)
        box.param.relied_on = True
    tied = checked_by(value, boxes, set(ancestors(value.nodes)))
    if not set(boxes) <= set(ancestors(tied.nodes)):
        raise Untraceable(_RELIED_ON)
    return tied


def _has_one_form(layout: Layout) -> bool:
    """Whether the layout tells nothing, such as a length or a set of labels, unless its type is tested."""
    if isinstance(layout, Items):
        return hasattr(layout.kind, "_fields") and all(map(_has_one_form, layout.items))
    return isinstance(layout, Tensor | Opaque) and not layout.shape


def _reads_all(box: Node, inputs: Sequence[Node]) -> bool:
    """Whether the box reads every random element that the inputs are made from."""
    if set(inputs) <= set(box.inputs):
        return True
    graph = Dependence([box, *inputs])
    read, wanted = graph.upstream({box: True}), graph.upstream(dict.fromkeys(inputs, True))
    return all(np.all(read[node] | ~wanted[node]) for node in graph.nodes if node.op in ("random", "input"))


def checked_by(value: Value, boxes: Sequence[Node], needed: Collection[Node]) -> Value:
    """The same value, made to depend on those black boxes that are not ``needed`` already."""
    missing = [box for box in boxes if box not in needed and isinstance(box.param, BlackBox)]
    place = next((i for i, node in enumerate(value.nodes) if node.dtype != object and node.size), None)
    if not missing or place is None:
        return value
    leaf, passed = (
        value.nodes[place],
        build.both(*(Node("part", (box,), -1, (), build.BOOL) for box in missing)),
    )
    if leaf.dtype == bool:
        tied = build.apply("equal", leaf, passed)
    else:  # adding would lose the sign of a zero
        tied = build.apply("subtract", leaf, build.cast(build.negate(passed), leaf.dtype))
    return Value(value.layout, (*value.nodes[:place], tied, *value.nodes[place + 1 :]))
