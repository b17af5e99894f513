"""Running PyMC's NUTS, and judging its chains."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from scipy import special, stats

from privana.engines import autocorrelation
from privana.engines.likelihood import Weighted
from privana.engines.pymc import hills
from privana.engines.pymc.model import Export
from privana.engines.request import Declined, Effort, Request
from privana.errors import InferenceError
from privana.graph.node import Array, Node
from privana.spec.pymc_versions import sampler

_ATTEMPTS = ((400, 0.88), (1000, 0.97))
"""Tuning steps, and the acceptance rate aimed at."""
_SHORTEST_RUN = 2000
"""Steps of all chains together. Fewer could not show whether they have converged."""
_FEWEST_GROUPS = 16
_LARGEST_R_HAT = 1.03
_LARGEST_MEAN_TREE = 256
"""Gradients for each step. Beyond this the posterior is too narrow in some direction for NUTS to repay."""


def run(
    model: Weighted, variables: Sequence[Node], chains: int, draws: int, effort: Effort
) -> tuple[list[Array], Array]:
    """The draws of each variable, and a group number for each draw. Tries twice, then declines."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # they advise on a model that the user never wrote
        return _run(model, variables, chains, draws, effort)


def _run(
    model: Weighted, variables: Sequence[Node], chains: int, draws: int, effort: Effort
) -> tuple[list[Array], Array]:
    names = [f"variable_{i}" for i in range(len(variables))]
    named = {
        node: Node("random", node.inputs, replace(node.param, name=name), node.shape, node.dtype)
        for node, name in zip(variables, names)
    }
    model = replace(model, request=Request(tuple(variables))).rewritten(named)[0]
    nuts = _Sampler(Export(model, names).model, effort)
    length = max(draws, -(-_SHORTEST_RUN // chains))
    for tune, acceptance in _ATTEMPTS:
        trace = nuts.sample(chains, tune, length, acceptance)
        values = [trace.get_values(name) for name in names]
        logp = trace.get_sampler_stats("model_logp").reshape(-1, 1)
        scores = _normal_scores(np.hstack([logp, *(value.reshape(chains * length, -1) for value in values)]))
        spreads = _normal_scores(np.abs(scores))
        groups = autocorrelation.blocks([scores, spreads, *_first_of_each(scores, variables)], chains, length)
        if trace.get_sampler_stats("diverging").any():
            fault = "its paths diverge"
        elif not max(_r_hat(scores, chains), _r_hat(spreads, chains)) <= _LARGEST_R_HAT:
            fault, length = "its chains disagree", 3 * length
        elif len(np.unique(groups)) < max(_FEWEST_GROUPS, 2 * chains):
            fault, length = "its chains move too slowly", 3 * length
        else:
            kept = (np.arange(chains)[:, None] * length + np.arange(draws) * length // draws).ravel()
            return [value[kept] for value in values], np.unique(groups[kept], return_inverse=True)[1]
    raise Declined(f"NUTS cannot be trusted here: {fault}")


def _first_of_each(scores: Array, variables: Sequence[Node]) -> list[Array]:
    """A slow shared parameter must not hide among many quick records."""
    return [scores[:, i] for i in np.cumsum([1, *(node.size for node in variables[:-1])])]


def _normal_scores(values: Array) -> Array:
    """Ranks as Normal quantiles, so that heavy tails do not blur the diagnostics."""
    return np.asarray(special.ndtri(stats.rankdata(values, axis=0) / (len(values) + 1)))


def _r_hat(values: Array, chains: int) -> float:
    """The largest split R-hat of the columns. It is NaN if a chain is frozen."""
    whole = values.reshape(chains, -1, values.shape[1])
    halves = whole[:, : whole.shape[1] // 2 * 2].reshape(2 * chains, -1, values.shape[1])
    with np.errstate(all="ignore"):
        return float(np.sqrt(1 + halves.mean(1).var(0, ddof=1) / halves.var(1, ddof=1).mean(0)).max())


class _Sampler:
    """One compiled log density, shared by the search for modes and by every attempt."""

    def __init__(self, model: Any, effort: Effort):
        self._model, self._effort = model, effort
        self._density = model.logp_dlogp_function(ravel_inputs=True)
        self._density.trust_input = True
        self._density.set_extra_values({})
        draw = sampler([], pm.math.concatenate([self._unconstrained(rv).ravel() for rv in model.free_RVs]))
        prior = np.array([draw(effort.rng) for _ in range(hills.STARTS)])
        self._spread = stats.iqr(prior, axis=0, scale="normal")
        if not (np.isfinite(prior).all() and (self._spread > 0).all()):
            raise Declined("a prior lies on the edge of its range, to rounding")
        self._summits = hills.summits(self._timed_density, prior, self._spread)

    def _unconstrained(self, rv: Any) -> Any:
        transform = self._model.rvs_to_transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)

    def _check_time(self) -> None:
        if time.monotonic() > self._effort.deadline:
            raise InferenceError("NUTS did not finish in time. Raise time_limit.")

    def _timed_density(self, point: Array) -> tuple[float, Array]:
        self._check_time()
        logp, gradient = self._density([point])
        return logp, gradient

    def _point(self, flat: Array) -> dict[str, Array]:
        model = self._model
        ends = np.cumsum([np.prod(rv.type.shape, dtype=int) for rv in model.free_RVs])
        parts = zip(model.free_RVs, np.split(flat, ends[:-1]))
        return {model.rvs_to_values[rv].name: part.reshape(rv.type.shape) for rv, part in parts}

    def sample(self, chains: int, tune: int, draws: int, acceptance: float) -> Any:
        effort, top = self._effort, self._summits[0]
        starts = [self._point(self._summits[i % len(self._summits)]) for i in range(chains)]
        sizes: list[int] = []

        def watch(trace: Any, draw: Any) -> None:
            self._check_time()
            sizes.append(0 if draw.tuning else draw.stats[0]["tree_size"])
            if len(sizes) % 100 == 0:
                effort.progress(len(sizes) / (chains * (tune + draws)))
                if np.mean(sizes[-100:]) > _LARGEST_MEAN_TREE:
                    raise Declined("the posterior is too narrow in some direction for NUTS")

        step = pm.NUTS(
            model=self._model,
            potential=QuadPotentialDiagAdapt(len(top), top.copy(), self._spread**2, 1),
            target_accept=acceptance,
            logp_dlogp_func=self._density,
            initial_point=starts[0],
        )
        trace = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=min(effort.cores, chains),
            step=step,
            initvals=starts,
            model=self._model,
            random_seed=effort.rng.integers(2**31, size=chains).tolist(),
            callback=watch,
            quiet=True,
            progressbar=False,
            compute_convergence_checks=False,
            return_inferencedata=False,
        )
        if len(sizes) < chains * (tune + draws):  # pm.sample swallows Ctrl-C
            raise KeyboardInterrupt
        return trace
