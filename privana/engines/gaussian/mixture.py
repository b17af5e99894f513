"""A discrete choice between linear Gaussian models, each weighed by its evidence."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.engine import EXACT, Engine
from privana.engines.gaussian import LinearGaussian, posterior
from privana.engines.request import Request
from privana.errors import Declined, ImpossibleObservation
from privana.estimate import Estimate
from privana.graph import build
from privana.graph.analysis.support import finite_values
from privana.graph.families import NORMAL
from privana.graph.kernels import snap
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts, fixed_law
from privana.graph.rewriting import substitute
from privana.joint import Evidence, Table

MOST_MODELS = 256


class GaussianMixture(Engine):
    name = "a mixture of gaussians"
    methods = EXACT

    def joint(self, request: Request, budget: Budget) -> Table:
        if any(node.op == "random" and not node.param.family.discrete for node in ancestors(request.targets)):
            raise Declined("the quantity asked for is continuous")
        models, weights = _weighed(request, budget)
        columns = [
            np.array([model.targets[i].param for model in models]) for i in range(len(request.targets))
        ]
        rows = np.hstack([snap(column).reshape(len(models), -1) for column in columns])
        codes = np.array(
            [*map({row.tobytes(): i for i, row in enumerate(rows)}.get, map(np.ndarray.tobytes, rows))]
        )
        first = np.unique(codes)
        return Table(tuple(c[first] for c in columns), np.bincount(codes, weights)[first], method=self.name)

    def mean(self, request: Request, budget: Budget) -> Estimate:
        models, weights = _weighed(request, budget)
        means = [
            float(model.targets[0].param)
            if model.targets[0].op == "const"
            else LinearGaussian().mean(model, budget).value
            for model in models
        ]
        if not np.isfinite(means).all():
            raise Declined("the quantity is not a finite number in every outcome")
        return Estimate.exactly(float(weights @ means), self.name)


def _weighed(request: Request, budget: Budget) -> tuple[list[Request], Array]:
    """The models that can give the observations, and their posterior chances."""
    found: list[tuple[Request, float, Evidence]] = []
    for model, log in _models(request, budget):
        with contextlib.suppress(ImpossibleObservation):
            if not any(test.op == "const" for test in model.conditions):
                found.append(
                    (
                        model,
                        log,
                        posterior.evidence(Request((), model.conditions))
                        if model.conditions
                        else Evidence(0.0),
                    )
                )
    if not found:
        raise ImpossibleObservation("No value of the discrete inputs gives the observations.")
    fewest = min(evidence.dimensions for _, _, evidence in found)
    found = [one for one in found if one[2].dimensions == fewest]
    if len(found) > 1 and 0 < fewest < sum(test.size for test in request.conditions if test.applies("close")):
        raise Declined("the models may have densities on different subspaces, which cannot be compared")
    weights = special.softmax([log + evidence.log for _, log, evidence in found])
    return [one[0] for one, weight in zip(found, weights) if weight], weights[weights > 0]


def _models(request: Request, budget: Budget) -> Iterator[tuple[Request, float]]:
    """The request with each value of the discrete inputs, and the log of that value's prior chance."""
    if not any(test.applies("close") for test in request.conditions):
        raise Unsupported
    roots = [*request.targets, *request.conditions]
    nodes = ancestors(roots)
    random = [node for node in nodes if node.stochastic]
    choices = [node for node in random if node.op == "random" and node.param.family.discrete]
    normal = [node for node in random if node.op == "random" and node.param.family is NORMAL]
    if not choices or not normal or len(choices) + len(normal) < len(random):
        raise Declined("the inputs are not a discrete choice and Normal values")
    supports = [finite_values(node, MOST_MODELS) for node in choices]
    bits = sum(math.inf if s is None else n.size * math.log2(len(s)) for n, s in zip(choices, supports))
    if (
        bits > math.log2(MOST_MODELS)
        or not all(map(fixed_law, choices))
        or any(n.op == "blackbox" for n in nodes)
    ):
        raise Declined(f"the discrete inputs have over {MOST_MODELS} values, or depend on each other")
    budget.foresee(2**bits * (2e-3 + 3e-4 * len(nodes)), "weighing the Gaussian models")
    options = [itertools.product(s, repeat=n.size) for n, s in zip(choices, supports) if s is not None]
    for values in itertools.product(*options):
        budget.charge(2e-3 + 3e-4 * len(nodes), "weighing the Gaussian models")
        changes = {n: build.const(np.reshape(x, n.shape), n.dtype) for n, x in zip(choices, values)}
        log = sum(
            float(n.param.family.logp(x.param, *(p.param for p in n.inputs)).sum())
            for n, x in changes.items()
        )
        if log > -math.inf:
            fixed = _decided(build.replace(roots, changes))
            targets = len(request.targets)
            yield Request(tuple(fixed[:targets]), tuple(conjuncts(fixed[targets:]))), log


def _decided(roots: list[Node]) -> list[Node]:
    """Without the branches that a constant test rules out."""
    changes = {
        node: build.where(*node.inputs)
        for node in ancestors(roots)
        if node.applies("where") and node.inputs[0].op == "const" and node.inputs[0].size == 1
    }
    return substitute(roots, changes)
