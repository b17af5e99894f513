"""Whether a model suits NUTS, and the form in which it suits best. Nothing here imports PyMC."""

from __future__ import annotations

from privana.engines.likelihood import Weighted
from privana.errors import Declined
from privana.graph import build
from privana.graph.analysis.affine import is_affine
from privana.graph.families import LOCATION_SCALE
from privana.graph.node import Node, ancestors
from privana.graph.operations import SMOOTH

MAX_ELEMENTS = 50_000
MAX_STEPS = 200
"""Compiling takes about a tenth of a second for each step of an unrolled loop."""


def free_variables(model: Weighted) -> list[Node]:
    """The random nodes that the likelihood reads. Declines unless it is smooth in them."""
    if model.request.conditions:
        raise Declined("an observation leaves a hard edge, such as an inequality or a bounded noise")
    nodes = [node for node in ancestors(model.factors) if node.op != "const"]
    # The size of a factor in a Jacobian has a kink only where the density is zero or infinite.
    sizes = {jacobian for jacobian in ancestors(model.log_jacobians) if jacobian.applies("absolute")}
    sizes -= set(ancestors([node for term in model.terms for node in term.nodes]))
    for node in nodes:
        if node.op == "random":
            if node.param.family.discrete:
                raise Declined(f"the observations depend on {node.param.name!r}, which is discrete")
        elif node.dtype != float or not (is_affine(node) or node.applies(*SMOOTH) or node in sizes):
            step = node.param if node.op in ("map", "reduce") else node.op.replace("blackbox", "a black box")
            raise Declined(f"the observations pass through {step}, which is not smooth")
    variables = [node for node in nodes if node.op == "random"]
    if not variables:
        raise Declined("no observation is left to sample for")
    if sum(node.size for node in variables) > MAX_ELEMENTS:
        raise Declined(f"the observations depend on more than {MAX_ELEMENTS:,} numbers")
    if sum(node.op != "gather" and not node.applies("add") for node in nodes) > MAX_STEPS:
        raise Declined(f"the program has more than {MAX_STEPS} steps to compile")
    return variables


def non_centred(model: Weighted) -> Weighted:
    """The same, with hierarchical priors as ``location + scale * standard``.

    A release says little about each record, and then the centred form is a funnel.
    """
    changes = {}
    for node in ancestors(model.factors):
        hierarchical = node.op == "random" and any(parent.op != "const" for parent in node.inputs)
        if hierarchical and node.param.family in LOCATION_SCALE:
            standard = build.random(node.param.family, node.param.name, [0.0, 1.0], node.shape)
            changes[node] = build.apply(
                "add", node.inputs[0], build.apply("multiply", node.inputs[1], standard)
            )
    return model.rewritten(changes)[0]
