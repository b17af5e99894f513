"""Families and black boxes that stand for PyMC distributions which ``graph.families`` does not have."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes
from scipy import stats

from privana.errors import SpecificationError
from privana.graph import families
from privana.graph.families import Family
from privana.graph.node import Array, Node, Shape
from privana.spec.pymc_versions import compile_python, rebuild, sampler

Spelling = Callable[..., tuple[Any, ...]]

FAMILIES = {family.name: family for family in vars(families).values() if isinstance(family, Family)}
"""PyMC's Ops of these names take the same parameters in the same order."""


def _positive(*parameters: Any) -> tuple[float, float]:
    return 0.0, np.inf


def _real(*parameters: Any) -> tuple[float, float]:
    return -np.inf, np.inf


_SCIPY: dict[str, tuple[Spelling, Callable[..., tuple[Any, Any]]]] = {
    # By the name of PyMC's Op, whose parameters need not be those of the class: SciPy's, then the support.
    "halfnormal": (lambda low, scale: ("halfnorm", low, scale), lambda low, scale: (low, np.inf)),
    "halfcauchy": (lambda scale: ("halfcauchy", 0.0, scale), _positive),
    "lognormal": (lambda mu, sigma: ("lognorm", sigma, 0.0, np.exp(mu)), _positive),
    "invgamma": (lambda shape, scale: ("invgamma", shape, 0.0, scale), _positive),
    "t": (lambda df, mu, sigma: ("t", df, mu, sigma), _real),
    "skewnormal": (lambda mu, sigma, alpha: ("skewnorm", alpha, mu, sigma), _real),
    "pareto": (lambda shape, low: ("pareto", shape, 0.0, low), lambda shape, low: (low, np.inf)),
    "wald": (lambda mu, lam, low: ("invgauss", mu / lam, low, lam), lambda mu, lam, low: (low, np.inf)),
    "triangular": (
        lambda low, mode, high: ("triang", (mode - low) / (high - low), low, high - low),
        lambda low, mode, high: (low, high),
    ),
    "truncated_normal": (
        lambda mu, sigma, low, high: ("truncnorm", (low - mu) / sigma, (high - mu) / sigma, mu, sigma),
        lambda mu, sigma, low, high: (low, high),
    ),
    "beta_binomial": (lambda n, a, b: ("betabinom", n, a, b), lambda n, a, b: (0, n)),
    "hypergeometric": (lambda good, bad, n: ("hypergeom", good + bad, good, n), lambda good, bad, n: (0, n)),
}


def is_builtin(op: Any) -> bool:
    """Whether the Op is one of PyMC's scalar laws that is all mass or all density, with no mix of the two."""
    module = type(op).__module__.rpartition(".")
    if module[2] == "truncated":
        return is_builtin(op.base_rv_op)
    return module[0] in ("pymc.distributions", "pytensor.tensor.random") and module[2] in (
        "continuous",
        "discrete",
        "basic",
    )


def _is_discrete(op: Any) -> bool:
    """PyMC gives some laws over whole numbers a float type, so the type of the variable cannot tell."""
    op = getattr(op, "base_rv_op", op)
    return type(op).__module__.endswith("discrete") or str(getattr(op, "dtype", "")).startswith("int")


def family_of(op: Any, parameters: Sequence[Node]) -> Family:
    """The family of a scalar distribution whose parameters are scalars too, or one for each element."""
    name, discrete = type(op).__name__.removesuffix("RV").lower(), _is_discrete(op)

    def pymc(pm: Any, *values: Any) -> tuple[Any, dict[str, Any]]:
        return _Rebuilt(op), {"values": values}

    if op.name in _SCIPY:
        scipy, support = _SCIPY[op.name]

        def draw(rng: np.random.Generator, size: Shape, *values: Array) -> Array:
            law, *arguments = scipy(*values)
            return np.asarray(getattr(stats, law).rvs(*arguments, size=size, random_state=rng))

        return Family(name, discrete, draw, pymc, scipy, support)
    if hasattr(op, "base_rv_op"):
        base = FAMILIES.get(op.base_rv_op.name) or family_of(op.base_rv_op, parameters[:-2])
        cut = _Truncated(base)
        if base.scipy:
            return Family(name, discrete, cut.sample, pymc, None, cut.support, cut.density)
    compiled = _Elementwise(op, [value.dtype for value in parameters], discrete)
    support = cut.support if hasattr(op, "base_rv_op") else _support(op, discrete)
    return Family(name, discrete, compiled.sample, pymc, None, support, compiled.density)


def _support(op: Any, discrete: bool) -> Callable[..., tuple[Any, Any]]:
    if any(isinstance(op, law.rv_type) for law in UnitContinuous.__subclasses__() if law.rv_type):
        return lambda *values: (0.0, 1.0)
    positive = any(isinstance(op, law.rv_type) for law in PositiveContinuous.__subclasses__() if law.rv_type)
    return _positive if positive or discrete else _real


class _Truncated:
    """A family cut to its last two parameters, by its quantile function. PyMC would reject draws instead."""

    def __init__(self, base: Family):
        self._base = base

    def support(self, *parameters: Any) -> tuple[Any, Any]:
        *own, low, high = parameters
        least, greatest = self._base.support(*own)
        return np.maximum(low, least), np.minimum(high, greatest)

    def _tails(self, own: Sequence[Any], low: Any, high: Any) -> tuple[Array, Array, Array]:
        """The mass below the limits, between them and above them. A far tail keeps its accuracy."""
        ends = low - self._base.discrete, high
        (below, up_to), (from_on, above) = (
            [self._base.call(f, x, *own) for x in ends] for f in ("cdf", "sf")
        )
        return below, np.where(below < above, up_to - below, from_on - above), above

    def sample(self, rng: np.random.Generator, size: Shape, *parameters: Any) -> Array:
        *own, low, high = parameters
        below, mass, above = self._tails(own, low, high)
        if not (mass > 0).all():
            raise ValueError("its limits leave no mass")
        share, x = rng.random(size) * mass, np.empty(size)
        for method, start, chosen in (("ppf", below, below < above), ("isf", above, below >= above)):
            if chosen.any():
                np.copyto(x, self._base.call(method, start + share, *own), where=chosen)
        return np.asarray(np.clip(x, *self.support(*parameters)), np.int64 if self._base.discrete else float)

    def density(self, x: Any, *parameters: Any) -> Array:
        *own, low, high = parameters
        logp = self._base.logp(x, *own) - np.log(self._tails(own, low, high)[1])
        return np.where((low <= x) & (x <= high), logp, -np.inf)


class _Rebuilt:
    """Stands for the PyMC class of an Op, and takes the Op's own parameters."""

    def __init__(self, op: Any):
        self._op = op

    def dist(self, values: Sequence[Any], shape: Shape) -> Any:
        return rebuild(self._op, values, shape)

    def __call__(self, name: str, values: Sequence[Any], shape: Shape, observed: Any = None) -> Any:
        return pm.modelcontext(None).register_rv(self.dist(values, shape), name, observed=observed)


class _Elementwise:
    """PyMC's own sampler and log density, on flat vectors of any length."""

    def __init__(self, op: Any, dtypes: Sequence[np.dtype[Any]], discrete: bool):
        self._op, self._dtypes, self._discrete = op, dtypes, discrete

    def _symbolic(self) -> tuple[list[Any], Any]:
        inputs = [pt.vector(dtype=str(dtype)) for dtype in self._dtypes]
        return inputs, rebuild(self._op, inputs, (inputs[0].shape[0],))

    @functools.cached_property
    def _draw(self) -> Callable[..., Array]:
        return sampler(*self._symbolic())

    @functools.cached_property
    def _logp(self) -> Callable[..., Array]:
        (inputs, dist), x = self._symbolic(), pt.vector(dtype="int64" if self._discrete else "float64")
        return compile_python([x, *inputs], pm.logp(dist, x))

    def _flat(self, shape: Shape, parameters: Sequence[Any]) -> list[Array]:
        return [
            np.broadcast_to(value, shape).astype(dtype).ravel()
            for value, dtype in zip(parameters, self._dtypes)
        ]

    def sample(self, rng: np.random.Generator, size: Shape, *parameters: Any) -> Array:
        draws = self._draw(rng, *self._flat(size, parameters))
        return draws.reshape(size).astype(np.int64 if self._discrete else float)

    def density(self, x: Any, *parameters: Any) -> Array:
        shape = np.broadcast_shapes(np.shape(x), *map(np.shape, parameters))
        x = np.broadcast_to(x, shape).ravel()
        with np.errstate(all="ignore"):
            point = x.astype(np.int64 if self._discrete else float)
            logp = self._logp(point, *self._flat(shape, parameters))
        return np.where((point == x) & ~np.isnan(logp), logp, -np.inf).reshape(shape)


class Simulator:
    """A black box that gives ``copies`` independent draws of any distribution, by PyMC's sampler."""

    noisy = True

    def __init__(self, name: str, dist: Any, copies: Shape, batches: bool):
        """``batches`` says that PyMC can resize the distribution without sharing anything between draws."""
        self.name, self._copies, self._batches = name, copies, batches
        count = pt.lscalar()
        self._draw = sampler([count], change_dist_size(dist, (count,), expand=True) if batches else dist)
        rng = np.random.default_rng(0)
        self.run([], 1, rng, 1)
        start = time.process_time()
        self.run([], 8, rng, 1)
        self.seconds = (time.process_time() - start) / 8

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        count = draws * math.prod(self._copies)
        values = (
            self._draw(rng, count) if self._batches else np.array([self._draw(rng, 1) for _ in range(count)])
        )
        values = values.astype(float if values.dtype.kind == "f" else np.int64)
        return [values.reshape(draws, *self._copies, *values.shape[1:])]


class Compiled:
    """A black box that runs a PyTensor graph on each draw of its inputs."""

    seconds = 1e-4

    def __init__(self, name: str, inputs: Sequence[Any], output: Any):
        self.name, self.noisy = name, bool(find_rng_nodes([output]))
        self._dtypes = [x.dtype for x in inputs]
        self._draw = sampler(inputs, output)

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        columns = [x.astype(dtype) for x, dtype in zip(arguments, self._dtypes)]
        try:
            values = np.array([self._draw(rng, *(x[i, ...] for x in columns)) for i in range(draws)])
        except (IndexError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise SpecificationError(
                f"The PyMC model's {self.name} fails on some draws ({reason}). Its indices and parameters "
                "must be valid, and its shape the same, in every draw."
            ) from None
        return [values.astype({"f": float, "b": bool}.get(values.dtype.kind, np.int64))]
