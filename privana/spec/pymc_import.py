"""A PyMC distribution as graph nodes, in the form that leaves the engines the most to work with.

In order of preference: one of privana's families, a composition of them, a family of its own, a black box.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pymc as pm

from privana.errors import PrivanaError, SpecificationError, TooLarge
from privana.graph import build, families
from privana.graph.designs import EDGES, unusual
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.plan import Plan
from privana.spec.inputs import MAX_ELEMENTS
from privana.spec.pymc_laws import FAMILIES, Simulator, family_of, is_builtin
from privana.spec.pymc_versions import evaluate, is_custom, is_distribution, is_random, parameters

_SMALLEST_CONCENTRATION = 0.1
"""Below this, the Gamma draws behind a Dirichlet one can all underflow."""


def imported(name: str, dist: Any, copies: Shape) -> Node:
    """The node of ``dist``, with ``copies`` independent draws along the first axis."""
    with explained(f"dist of {name!r}"):
        _require_fixed_parameters(name, dist)
        shape = _shape(dist)
        batch = shape[: len(shape) - _event_ndim(dist)]
        if copies and batch and batch[:1] != copies:
            raise SpecificationError(f"dist of {name!r} has shape {shape}, but num_elements is {copies[0]}.")
        shape = shape if batch else copies + shape
        if np.prod(shape) > MAX_ELEMENTS:
            raise TooLarge(f"{name!r} has {np.prod(shape):,} elements. The limit is {MAX_ELEMENTS:,}.")
        node = Reader().node(name, dist, shape)
        try_out(node)
    return node


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """PyMC checks parameters only when they are used, and has no one error for it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PrivanaError) and error.__cause__ is None:
            raise
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SpecificationError(
            f"{what} cannot be drawn from ({reason}). Give a proper distribution with valid parameters."
        ) from error


def _shape(dist: Any) -> Shape:
    known = dist.type.shape
    return tuple(known if None not in known else np.shape(pm.draw(dist, mode="FAST_COMPILE", random_seed=0)))


def _event_ndim(dist: Any) -> int:
    ndim = dist.owner.op.ndim_supp
    return int(dist.ndim if ndim is None else ndim)


def _require_fixed_parameters(name: str, dist: Any) -> None:
    """The components of a mixture are random inputs too, but they leave no trace in its density."""
    if not is_random(parameters(dist)):
        return
    try:
        fixed = not is_random([pm.logp(dist, dist.type(), warn_rvs=False)])
    except NotImplementedError:
        fixed = False
    if not fixed:
        raise SpecificationError(
            f"A parameter of the PyMC distribution of {name!r} is itself random. Make it a prior of its "
            "own, as in Normal('x', mu=Prior('mu', ...)), or write the two in a pm.Model and use from_pymc."
        )


def trial_draws(plan: Plan, count: int) -> list[Array]:
    """The first few are at the ends of each variable's range, or take its rare values."""

    def family(node: Node) -> families.Family:
        return unusual((), node) if node.param.family in FAMILIES.values() else node.param.family

    return plan.with_families(family).run(count, np.random.default_rng(0))


def try_out(node: Node) -> None:
    sources = [source for source in ancestors([node]) if source.op == "random"]
    parents = [parent for source in sources for parent in source.inputs if parent.op != "const"]
    plan = Plan([node, *sources, *parents])
    count = int(np.clip(100_000 // plan.width, 2, 1000)) if parents and not plan.has_black_box else 2
    found = trial_draws(plan, count) if count > EDGES else plan.run(count, np.random.default_rng(0))
    drawn = dict(zip([node, *sources, *parents], found))
    for source in sources:
        extra = source.param.family is families.CATEGORICAL
        values = [
            x.param
            if x.op == "const"
            else drawn[x].reshape(count, *[1] * (source.ndim + extra - x.ndim), *x.shape)
            for x in source.inputs
        ]
        logp = source.param.family.logp(drawn[source], *values)
        unshared = extra and not np.allclose(values[0].sum(-1), 1)
        if unshared or np.isnan(logp).any() or np.isneginf(logp).all(axis=0).any():
            raise ValueError("a parameter is outside its range")
        if source.param.family is families.BERNOULLI and (abs(values[0] - 0.5) > 0.5).any():
            raise ValueError("a parameter is outside its range")
    if np.isnan(drawn[node]).any():
        raise ValueError("it gives NaN")


class Reader:
    """Turns distributions whose parameters are fixed into nodes."""

    def read(self, variable: Any) -> Node:
        """The node of a parameter."""
        return build.const(evaluate(variable))

    def node(self, name: str, dist: Any, shape: Shape) -> Node:
        op, inputs = dist.owner.op, parameters(dist)
        compose = _COMPOSITIONS.get(type(op).__name__)
        if compose and (node := compose(self, name, shape, *inputs)):
            return node
        if is_builtin(op) and op.ndim_supp == 0:
            if op.name == "categorical":
                return _categorical(name, shape, self.read(inputs[0]))
            if op.name in FAMILIES or not any(getattr(op, "ndims_params", None) or ()):
                nodes = [build.reshape(x, ()) if x.size == 1 else x for x in map(self.read, inputs)]
                if op.name in FAMILIES:
                    return build.random(FAMILIES[op.name], name, _typed(op.name, nodes), shape)
                nodes = [build.cast(x, build.INT) if x.dtype == bool else x for x in nodes]
                return build.random(family_of(op, nodes), name, nodes, shape)
        return self.simulated(name, dist, shape)

    def simulated(self, name: str, dist: Any, shape: Shape) -> Node:
        own = _shape(dist)
        copies = shape[: len(shape) - len(own)]
        if copies + own != shape:  # a component that was broadcast
            dist, copies = pm.distributions.shape_utils.change_dist_size(dist, shape), ()
        box = Simulator(name, dist, copies, batches=not is_custom(dist))
        return build.blackbox(box, [], [(shape, float if dist.dtype.startswith("float") else int)])[0]


def _typed(law: str, nodes: list[Node]) -> list[Node]:
    whole = {"discrete_uniform": 2, "binomial": 1}.get(law, 0)
    return [build.cast(node, build.INT if i < whole else build.FLOAT) for i, node in enumerate(nodes)]


def _shares(p: Node) -> Node:
    if p.op != "const":
        return build.cast(p, float)
    if (p.param < 0).any() or not np.allclose(p.param.sum(-1), 1):
        raise ValueError("its probabilities must be 0 or more, and sum to 1")
    return build.const(p.param / p.param.sum(-1, keepdims=True))


def _categorical(name: str, shape: Shape, p: Node) -> Node:
    p = build.reshape(p, (p.size,)) if p.size == p.shape[-1] else p
    return build.random(families.CATEGORICAL, name, [_shares(p)], shape)


def _last(x: Node, index: Any) -> Node:
    return build.rearrange(x, lambda positions: positions[..., index])


def _clipped(x: Node, low: Any, high: Any) -> Node:
    return build.apply("minimum", build.apply("maximum", x, low), high)


def _point(reader: Reader, name: str, shape: Shape, value: Any) -> Node:
    return build.broadcast(reader.read(value), shape)


def _censored(reader: Reader, name: str, shape: Shape, dist: Any, low: Any, high: Any) -> Node | None:
    if is_random([low, high]):
        return None
    x = reader.node(f"{name}_uncensored", dist, shape)
    limits = [evaluate(low), evaluate(high)]
    if x.dtype.kind == "i" and all((limit == np.round(limit)).all() for limit in limits):
        limits = [np.clip(limit, -(2**62), 2**62).astype(np.int64) for limit in limits]
    return _clipped(x, *limits)


def _mixture(reader: Reader, name: str, shape: Shape, weights: Any, *components: Any) -> Node | None:
    if not all(is_distribution(part) and _event_ndim(part) == 0 for part in components):
        return None
    p = reader.read(weights)
    if len(components) == 1:  # the components lie along its last axis
        together = reader.node(f"{name}_components", components[0], (*shape, p.shape[-1]))
        options = [_last(together, i) for i in range(p.shape[-1])]
    else:
        options = [reader.node(f"{name}_component_{i}", part, shape) for i, part in enumerate(components)]
    choice, result = _categorical(f"{name}_choice", shape, p), options[0]
    for i, option in enumerate(options[1:], 1):
        result = build.where(build.apply("equal", choice, i), option, result)
    return result


def _multivariate_normal(reader: Reader, name: str, shape: Shape, mean: Any, covariance: Any) -> Node | None:
    if is_random([covariance]):
        return None
    matrix = evaluate(covariance)
    if not np.allclose(matrix, matrix.swapaxes(-1, -2)):
        raise ValueError("its covariance is not symmetric")
    z = build.random(families.NORMAL, f"{name}_standard", [0.0, 1.0], shape)
    rows = build.reshape(z, (*shape[:-1], 1, shape[-1]))
    terms = build.apply("multiply", np.linalg.cholesky(matrix), rows)
    return build.apply("add", reader.read(mean), build.reduce("sum", terms))


def _dirichlet(reader: Reader, name: str, shape: Shape, concentration: Any) -> Node | None:
    if is_random([concentration]):
        return None
    alpha = evaluate(concentration).astype(float)
    if (alpha <= 0).any():
        raise ValueError("its concentrations must be above 0")
    if alpha.min() >= _SMALLEST_CONCENTRATION:
        weights = build.random(families.GAMMA, f"{name}_weights", [alpha, 1.0], shape)
    else:  # Gamma(a) is Gamma(a + 1) * exp(-Exponential / a), which can be rescaled before it underflows
        base = build.random(families.GAMMA, f"{name}_weights", [alpha + 1, 1.0], shape)
        decay = build.random(families.EXPONENTIAL, f"{name}_decay", [1 / alpha], shape)
        excess = build.apply("subtract", _last_axis(build.reduce("min", decay)), decay)
        weights = build.apply("multiply", base, build.apply("exp", excess))
    # Clipping changes nothing, but shows that the result may serve as the p of another prior.
    return _clipped(build.apply("divide", weights, _last_axis(build.reduce("sum", weights))), 0.0, 1.0)


def _last_axis(x: Node) -> Node:
    return build.reshape(x, (*x.shape, 1))


def _multinomial(reader: Reader, name: str, shape: Shape, n: Any, p: Any) -> Node:
    shares, backwards = _shares(reader.read(p)), slice(None, None, -1)
    rest = _last(build.cumsum(_last(shares, backwards)), backwards)
    rest = build.where(build.apply("greater", rest, 0), rest, 1.0)
    chances = build.apply("minimum", build.apply("divide", shares, rest), 1.0)
    left, counts = build.broadcast(build.cast(reader.read(n), build.INT), shape[:-1]), []
    for i in range(shape[-1] - 1):
        counts.append(build.random(families.BINOMIAL, f"{name}_{i}", [left, _last(chances, i)], shape[:-1]))
        left = build.apply("maximum", build.apply("subtract", left, counts[-1]), 0)
    return build.rearrange(build.stack([*counts, left]), lambda positions: np.moveaxis(positions, 0, -1))


_COMPOSITIONS: dict[str, Callable[..., Node | None]] = {
    "DiracDeltaRV": _point,
    "CensoredRV": _censored,
    "MixtureRV": _mixture,
    "_HurdleRV": _mixture,
    "MvNormalRV": _multivariate_normal,
    "DirichletRV": _dirichlet,
    "MultinomialRV": _multinomial,
}
