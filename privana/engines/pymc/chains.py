"""Running PyMC's samplers."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from scipy import stats

from privana.budget import Budget
from privana.engines.likelihood import Weighted
from privana.engines.pymc import diagnostics, modes
from privana.engines.pymc.model import Export
from privana.engines.request import Effort, Request
from privana.errors import Declined, ProgramError
from privana.graph.node import Array, Node
from privana.spec.pymc_versions import sampler

_ATTEMPTS = ((400, 0.88), (1000, 0.97))
"""Tuning steps, and the acceptance rate aimed at."""
_LARGEST_MEAN_TREE = 256
"""Gradients for each step. Beyond this the posterior is too narrow in some direction for NUTS to repay."""


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # they advise on a model that the user never wrote
        yield


def _run(
    model: Any, starts: Sequence[Any], tune: int, draws: int, effort: Effort, cores: int, step: Any = None
) -> Any:
    """``pm.sample`` under the budget, with a chain from each start. Declines if a path diverges."""
    budget, sizes = effort.budget, []
    total = len(starts) * (tune + draws)

    def watch(trace: Any, draw: Any) -> None:
        _check_time(budget)
        sizes.append(0 if draw.tuning else draw.stats[0].get("tree_size", 0))
        if len(sizes) % 100 == 0:
            budget.progress(len(sizes) / total)
            if np.mean(sizes[-100:]) > _LARGEST_MEAN_TREE:
                raise Declined("the posterior is too narrow in some direction for NUTS")

    trace = pm.sample(
        draws,
        tune=tune,
        chains=len(starts),
        cores=min(cores, len(starts)),
        step=step,
        init="adapt_diag",
        nuts_sampler="pymc",
        initvals=starts,
        model=model,
        random_seed=effort.rng.integers(2**31, size=len(starts)).tolist(),
        callback=watch,
        quiet=True,
        progressbar=False,
        compute_convergence_checks=False,
        return_inferencedata=False,
    )
    if len(sizes) < total:  # pm.sample swallows Ctrl-C
        raise KeyboardInterrupt
    if "diverging" in trace.stat_names and trace.get_sampler_stats("diverging").any():
        raise _Diverged("its paths diverge")
    return trace


class _Diverged(Declined):
    pass


def _check_time(budget: Budget) -> None:
    if budget.expired:
        raise Declined("it did not finish within time_limit")


@_quietly()
def stock(
    export: Export, names: Sequence[str], starts: Sequence[Any], tune: int, draws: int, effort: Effort
) -> list[Array]:
    """The draws of the named variables, by the step methods that PyMC assigns."""
    try:  # a black box keeps its results, and the user's state, in this process
        trace = _run(
            export.model, starts, tune, draws, effort, 1 if export.calls_python else effort.budget.cores
        )
    except SamplingError:
        raise Declined("the model's density is zero or undefined at a draw from the posterior") from None
    except ProgramError:  # the pilot has run it on inputs that are possible
        raise Declined("its proposals run the black box on inputs where it fails") from None

    def constant(value: Array) -> Array:
        return np.broadcast_to(value, (len(starts) * draws, *value.shape))

    return [
        trace.get_values(name) if name in trace.varnames else constant(export.model[name].get_value())
        for name in names
    ]


@_quietly()
def nuts(
    model: Weighted, variables: Sequence[Node], chains: int, draws: int, effort: Effort
) -> tuple[list[Array], Array]:
    """The draws of each variable, and a group number for each draw. Tries twice, then declines."""
    names = [f"variable_{i}" for i in range(len(variables))]
    named = {
        node: Node("random", node.inputs, replace(node.param, name=name), node.shape, node.dtype)
        for node, name in zip(variables, names)
    }
    model = replace(model, request=Request(tuple(variables))).rewritten(named)[0]
    sampler = _Sampler(Export(model, names).model, effort)
    length = max(draws, -(-diagnostics.SHORTEST_RUN // chains))
    for tune, acceptance in _ATTEMPTS:
        try:
            trace = sampler.sample(chains, tune, length, acceptance)
        except _Diverged as diverged:
            fault = str(diverged)
            continue
        values = [trace.get_values(name) for name in names]
        watched = [
            value.reshape(chains * length, -1) for value in (trace.get_sampler_stats("model_logp"), *values)
        ]
        try:
            if not all(np.ptp(value.reshape(chains, length, -1), axis=1).all() for value in values):
                raise Declined("its chains are frozen")
            groups = diagnostics.converged(watched, chains)
        except Declined as declined:
            fault, length = str(declined), 3 * length
            continue
        kept = diagnostics.thinned(chains, length, draws)
        return [value[kept] for value in values], np.unique(groups[kept], return_inverse=True)[1]
    raise Declined(f"NUTS cannot be trusted here: {fault}")


class _Sampler:
    """One compiled log density, shared by the search for modes and by every attempt."""

    def __init__(self, model: Any, effort: Effort):
        self._model, self._effort = model, effort
        self._density = model.logp_dlogp_function(ravel_inputs=True)
        self._density.trust_input = True
        self._density.set_extra_values({})
        draw = sampler([], pm.math.concatenate([self._unconstrained(rv).ravel() for rv in model.free_RVs]))
        prior = np.array([draw(effort.rng) for _ in range(modes.STARTS)])
        self._spread = stats.iqr(prior, axis=0, scale="normal")
        if not (np.isfinite(prior).all() and (self._spread > 0).all()):
            raise Declined("a prior lies on the edge of its range, to rounding")
        self._modes = modes.find(self._timed_density, prior, self._spread)

    def _unconstrained(self, rv: Any) -> Any:
        transform = self._model.rvs_to_transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)

    def _timed_density(self, point: Array) -> tuple[float, Array]:
        _check_time(self._effort.budget)
        logp, gradient = self._density([point])
        return logp, gradient

    def _point(self, flat: Array) -> dict[str, Array]:
        model = self._model
        ends = np.cumsum([np.prod(rv.type.shape, dtype=int) for rv in model.free_RVs])
        parts = zip(model.free_RVs, np.split(flat, ends[:-1]))
        return {model.rvs_to_values[rv].name: part.reshape(rv.type.shape) for rv, part in parts}

    def sample(self, chains: int, tune: int, draws: int, acceptance: float) -> Any:
        effort, top = self._effort, self._modes[0]
        starts = [self._point(self._modes[i % len(self._modes)]) for i in range(chains)]
        step = pm.NUTS(
            model=self._model,
            potential=QuadPotentialDiagAdapt(len(top), top.copy(), self._spread**2, 1),
            target_accept=acceptance,
            logp_dlogp_func=self._density,
            initial_point=starts[0],
        )
        return _run(self._model, starts, tune, draws, effort, effort.budget.cores, step)
