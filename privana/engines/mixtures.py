"""Branches that each add noise of one family, rewritten as one noise whose scale is chosen.

``where(t, a + n, b + m)`` becomes ``where(t, a, b) + noise``, which can be solved and needs no window.
"""

from __future__ import annotations

from collections import Counter

from privana.engines.request import Request
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Node, ancestors


def with_noise_merged(request: Request) -> Request:
    """The same distribution. Only noise that nothing else reads is merged."""
    roots = [*request.targets, *request.conditions]
    choices = [
        node for node in ancestors(request.conditions) if node.applies("where") and node.dtype == float
    ]
    if not choices:
        return request
    readers = Counter([*roots, *(parent for node in ancestors(roots) for parent in node.inputs)])
    changes: dict[Node, Node] = {}

    def split(branch: Node, choice: Node) -> tuple[Node, Node] | None:
        """The signal and the noise."""
        if readers[branch] > 1 or branch.shape != choice.shape:
            return None
        branch = changes.get(branch, branch)
        pairs = (
            [branch.inputs, branch.inputs[::-1]] if branch.applies("add") else [(build.const(0.0), branch)]
        )
        for signal, noise in pairs:
            own = noise.op == "random" and readers[noise] <= 1 and noise.shape == choice.shape
            if own and noise.param.family in LOCATION_SCALE and bounds(noise.inputs[1])[0] > 0:
                return signal, noise
        return None

    for choice in choices:
        test, yes, no = choice.inputs[0], *(split(branch, choice) for branch in choice.inputs[1:])
        if yes and no and yes[1].param.family is no[1].param.family:
            parameters = [build.where(test, *pair) for pair in zip(yes[1].inputs, no[1].inputs)]
            noise = build.random(yes[1].param.family, yes[1].param.name, parameters, choice.shape)
            changes[choice] = build.apply("add", build.where(test, yes[0], no[0]), noise)
    return request.rewritten(changes)
