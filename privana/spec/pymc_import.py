"""A PyMC distribution as graph nodes, in the form that leaves the engines the most to work with.

In order of preference: one of privana's families, a composition of them, a family of its own, a black box.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from privana.errors import PrivanaError, SpecificationError, TooLarge
from privana.graph import build, families
from privana.graph.node import Array, Node, Shape, ancestors
from privana.graph.plan import Plan
from privana.spec.inputs import MAX_ELEMENTS
from privana.spec.pymc_laws import FAMILIES, Simulator, family_of, is_builtin
from privana.spec.pymc_versions import evaluate, is_custom, is_distribution, is_random, parameters

_SMALLEST_CONCENTRATION = 0.1
"""Below this, the Gamma draws behind a Dirichlet one can all underflow."""


def imported(name: str, dist: Any, copies: Shape) -> Node:
    """The node of ``dist``, with ``copies`` independent draws along the first axis."""
    try:
        _require_fixed_parameters(name, dist)
        shape = _shape(dist)
        batch = shape[: len(shape) - _event_ndim(dist)]
        if copies and batch and batch[:1] != copies:
            raise SpecificationError(f"dist of {name!r} has shape {shape}, but num_elements is {copies[0]}.")
        shape = shape if batch else copies + shape
        if np.prod(shape) > MAX_ELEMENTS:
            raise TooLarge(f"{name!r} has {np.prod(shape):,} elements. The limit is {MAX_ELEMENTS:,}.")
        node = _node(name, dist, shape)
        _try_out(node)
    except Exception as error:  # PyMC checks parameters only when they are used, and has no one error for it
        if isinstance(error, PrivanaError) and error.__cause__ is None:
            raise
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SpecificationError(
            f"dist of {name!r} cannot be drawn from ({reason}). "
            "Give a proper distribution with valid parameters."
        ) from error
    return node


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
            "own, as in Normal('x', mu=Prior('mu', ...)), or combine the two in the program's function."
        )


def _try_out(node: Node) -> None:
    sources = [source for source in ancestors([node]) if source.op == "random"]
    fixed = [source for source in sources if all(parent.op == "const" for parent in source.inputs)]
    value, *draws = Plan([node, *fixed]).run(2, np.random.default_rng(0))
    for source, x in zip(fixed, draws):
        logp = source.param.family.logp(x, *(parent.param for parent in source.inputs))
        if np.isnan(logp).any() or np.isneginf(logp).all(axis=0).any():
            raise ValueError("a parameter is outside its range")
    if np.isnan(value).any():
        raise ValueError("it gives NaN")


def _node(name: str, dist: Any, shape: Shape) -> Node:
    op, inputs = dist.owner.op, parameters(dist)
    compose = _COMPOSITIONS.get(type(op).__name__)
    if compose and (node := compose(name, shape, *inputs)):
        return node
    if not is_random(inputs) and is_builtin(op) and op.ndim_supp == 0:
        values = [_compact(evaluate(x)) for x in inputs]
        if op.name == "categorical":
            return _categorical(name, shape, evaluate(inputs[0]))
        if op.name in FAMILIES:
            return build.random(FAMILIES[op.name], name, _typed(op.name, values), shape)
        if not any(getattr(op, "ndims_params", None) or ()):
            return build.random(family_of(op, values), name, values, shape)
    own = _shape(dist)
    copies = shape[: len(shape) - len(own)]
    if copies + own != shape:  # a component that was broadcast
        dist, copies = pm.distributions.shape_utils.change_dist_size(dist, shape), ()
    box = Simulator(name, dist, copies, batches=not is_custom(dist))
    return build.blackbox(box, [], [(shape, float if dist.dtype.startswith("float") else int)])[0]


def _compact(value: Array) -> Array:
    return value.reshape(()) if value.size == 1 else value


def _typed(law: str, values: list[Array]) -> list[Array]:
    whole = {"discrete_uniform": 2, "binomial": 1}.get(law, 0)
    return [value.astype(np.int64 if i < whole else float) for i, value in enumerate(values)]


def _shares(p: Array) -> Array:
    if (p < 0).any() or not np.allclose(p.sum(-1), 1):
        raise ValueError("its probabilities must be 0 or more, and sum to 1")
    return np.asarray(p / p.sum(-1, keepdims=True))


def _categorical(name: str, shape: Shape, p: Array) -> Node:
    return build.random(
        families.CATEGORICAL, name, [_shares(p.ravel() if p.size == p.shape[-1] else p)], shape
    )


def _last(x: Node, index: Any) -> Node:
    return build.rearrange(x, lambda positions: positions[..., index])


def _clipped(x: Node, low: Any, high: Any) -> Node:
    return build.apply("minimum", build.apply("maximum", x, low), high)


def _point(name: str, shape: Shape, value: Any) -> Node:
    return build.broadcast(build.const(evaluate(value)), shape)


def _censored(name: str, shape: Shape, dist: Any, low: Any, high: Any) -> Node:
    x = _node(f"{name}_uncensored", dist, shape)
    limits = [evaluate(low), evaluate(high)]
    if x.dtype.kind == "i" and all((limit == np.round(limit)).all() for limit in limits):
        limits = [np.clip(limit, -(2**62), 2**62).astype(np.int64) for limit in limits]
    return _clipped(x, *limits)


def _mixture(name: str, shape: Shape, weights: Any, *components: Any) -> Node | None:
    if not all(is_distribution(part) and _event_ndim(part) == 0 for part in components):
        return None
    p = evaluate(weights)
    if len(components) == 1:  # the components lie along its last axis
        together = _node(f"{name}_components", components[0], (*shape, p.shape[-1]))
        options = [_last(together, i) for i in range(p.shape[-1])]
    else:
        options = [_node(f"{name}_component_{i}", part, shape) for i, part in enumerate(components)]
    choice, result = _categorical(f"{name}_choice", shape, p), options[0]
    for i, option in enumerate(options[1:], 1):
        result = build.where(build.apply("equal", choice, i), option, result)
    return result


def _multivariate_normal(name: str, shape: Shape, mean: Any, covariance: Any) -> Node:
    matrix = evaluate(covariance)
    if not np.allclose(matrix, matrix.swapaxes(-1, -2)):
        raise ValueError("its covariance is not symmetric")
    z = build.random(families.NORMAL, f"{name}_standard", [0.0, 1.0], shape)
    rows = build.reshape(z, (*shape[:-1], 1, shape[-1]))
    terms = build.apply("multiply", np.linalg.cholesky(matrix), rows)
    return build.apply("add", evaluate(mean), build.reduce("sum", terms))


def _dirichlet(name: str, shape: Shape, concentration: Any) -> Node:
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


def _multinomial(name: str, shape: Shape, n: Any, p: Any) -> Node:
    shares = _shares(evaluate(p))
    rest = np.cumsum(shares[..., ::-1], -1)[..., ::-1]
    chances = np.minimum(shares / np.where(rest > 0, rest, 1), 1)
    left, counts = build.broadcast(build.const(evaluate(n), int), shape[:-1]), []
    for i in range(shape[-1] - 1):
        counts.append(build.random(families.BINOMIAL, f"{name}_{i}", [left, chances[..., i]], shape[:-1]))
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
