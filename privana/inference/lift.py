"""A program as a PyMC model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from privana.engines.elements import substitute
from privana.engines.equalities import Continuity, simplified
from privana.engines.likelihood import Weighted, weighted
from privana.engines.request import Request
from privana.graph import build
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.inference.doubts import analyse_closely
from privana.inference.trace import Encoding
from privana.lifting.model import Model
from privana.spec.program import Program

if TYPE_CHECKING:
    import pymc as pm

_TRIAL_SECONDS = 0.5
_TRIAL_DRAWS = 1000


def lift(program: Program) -> pm.Model:
    """The program as a PyMC model, whose variables have the names that they have in a trace.

    Priors and noise are random variables, constants are data, and the output is a ``Deterministic``. An
    observed noisy value is an observed variable, and other observations are ``Potential`` terms. A variable
    that stands for labels or other objects holds their positions in its ``tag.labels``.
    """
    return analyse_closely(program, _exported)


def _exported(model: Model) -> pm.Model:
    from privana.engines.pymc.model import Export

    named = Encoding(model.variables).named
    targets = [node for node, _ in named.values()]
    _settle([*targets, *model.conditions])
    request, observed = _with_likelihoods(targets, model.conditions)
    continuity = Continuity(request.conditions)
    # No draw ever meets an equality of continuous values, so a Potential could not stand for it.
    solved = weighted(request) if any(map(continuity.windowed, request.conditions)) else Weighted(request)
    export = Export(solved, list(named), observed)
    for name, (node, labels) in named.items():
        if labels is not None or node.dtype == object:
            export.model[name].tag.labels = export.objects if labels is None else labels
    result: pm.Model = export.model
    return result


def _settle(nodes: Sequence[Node]) -> None:
    """Let black boxes show their rarer kinds of result now, while their layout can still change."""
    if any(node.op == "blackbox" for node in ancestors(nodes)):
        plan = Plan(nodes)
        for _ in plan.chunks(min(int(_TRIAL_SECONDS / plan.seconds), _TRIAL_DRAWS), np.random.default_rng(0)):
            pass


def _with_likelihoods(
    targets: Sequence[Node], conditions: Sequence[Node]
) -> tuple[Request, dict[str, Array]]:
    """Turn each observed ``f(x) + noise`` into one random node, and give the data of all observed nodes.

    Those nodes follow the targets, so that they stay in the model.
    """
    conditions = conjuncts(simplified(conditions))
    nodes = ancestors([*targets, *conditions])
    uses = Counter([*targets, *(parent for node in nodes for parent in node.inputs)])
    namesakes = Counter(node.param.name for node in nodes if node.op == "random")
    changes: dict[Node, Node] = {}
    data: dict[Node, Array] = {}
    observed: dict[str, Array] = {}
    left = []
    for condition in conditions:
        node, value = _seen(condition)
        variable = None if node is None or node in data else _as_variable(node, uses)
        if node is None or variable is None or namesakes[variable.param.name] > 1:
            left.append(condition)
            continue
        data[node] = observed[variable.param.name] = value
        if variable is not node:
            changes[node] = variable
    left = substitute(left, {node: build.const(value, node.dtype) for node, value in data.items()})
    roots = substitute([*targets, *data, *left], changes)
    count = len(roots) - len(left)
    return Request(tuple(roots[:count]), tuple(roots[count:])), observed


def _seen(condition: Node) -> tuple[Node | None, Any]:
    """The node that a condition gives all the elements of, and their values."""
    if not condition.applies("close", "equal"):
        return None, None
    value, node = sorted(condition.inputs, key=lambda side: side.op != "const")
    if value.op != "const" or node.size != condition.size or not np.isfinite(value.param).all():
        return None, None
    values = np.broadcast_to(value.param, condition.shape)
    if node.op == "gather" and np.array_equal(node.param.ravel(), np.arange(node.inputs[0].size)):
        node = node.inputs[0]
    fits = (values.astype(node.dtype) == values).all()
    return (node, values.reshape(node.shape)) if fits else (None, None)


def _as_variable(node: Node, uses: Counter[Node]) -> Node | None:
    if node.op == "random":
        return node
    for signal, noise in (node.inputs, node.inputs[::-1]) if node.applies("add") else ():
        private = noise.op == "random" and uses[noise] == 1 and noise.shape == node.shape
        if private and noise.param.family in LOCATION_SCALE:
            location, scale = noise.inputs
            centred = location.op == "const" and not location.param.any()
            location = build.cast(signal, float) if centred else build.apply("add", signal, location)
            return Node("random", (location, scale), noise.param, node.shape, node.dtype)
    return None
