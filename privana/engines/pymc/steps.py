"""PyMC's own step methods on the lifted model: what ``pm.sample(lift(program))`` does, with checks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from privana.engines.engine import Engine, Sampler
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.errors import Declined
from privana.estimate import Tally
from privana.graph.kernels import snap
from privana.graph.node import Array, Node
from privana.graph.patterns import conjuncts
from privana.joint import Draws

PILOT_DRAWS = 1000
_TUNE = 1000
_STANDARD_ERRORS = 5.0
_MOST_GROUPS = 32
"""The chains may never reach a part too small for the pilot to show. Few groups leave room for it."""


class PyMCSteps(Engine):
    """Single-site steps can freeze, or keep to one mode, while every diagnostic looks good.

    So a pilot run of the other engines says what should have moved, and roughly where. Those engines also
    find starting points that meet the observations.
    """

    name = "PyMC's step methods"
    methods = ("pymc",)
    chained = True

    def sample(self, task: Sampling) -> Sampler:
        from privana.engines.pymc import diagnostics
        from privana.engines.pymc.chains import stock
        from privana.engines.pymc.model import lifted

        def by_other_engines(request: Request, draws: int) -> Draws:
            return replace(task, request=request, method="auto", for_trace=True).draw(1, draws)

        pilot = by_other_engines(task.request, PILOT_DRAWS)
        targets = {f"target_{i}": node for i, node in enumerate(task.request.targets)}
        export = lifted(task.request, list(targets))
        pilots = dict(zip(task.request.targets, pilot.values))
        allowed = Request(tuple(export.free.values()), tuple(conjuncts(export.conditions)))

        def sampler(chains: int, draws: int) -> Draws:
            points = by_other_engines(allowed, 64 * chains).values
            starts = [
                {name: x[64 * chain] for name, x in zip(export.free, points)} for chain in range(chains)
            ]
            length = max(draws, -(-diagnostics.SHORTEST_RUN // chains))
            for longer in (True, False):
                found = stock(export, [*export.free, *targets], starts, _TUNE, length, task.effort)
                values = dict(zip(targets.values(), found[len(export.free) :]))
                pairs = [
                    (_matrix(x), _matrix(pilots[node])) for node, x in values.items() if node.dtype != object
                ]
                _require_moving(pairs, chains)
                try:
                    groups = diagnostics.converged(list(map(_matrix, found)), chains)
                    break
                except Declined:
                    if not longer:
                        raise
                    length *= 5
            _require_alike(pairs, groups, pilot.groups)
            kept = diagnostics.thinned(chains, length, draws)

            def drawn(node: Node) -> Array:
                return export.objects.at(values[node][kept]) if node.dtype == object else values[node][kept]

            each = max(min(int(groups.max()) + 1, _MOST_GROUPS) // chains, 1)
            return Draws(tuple(map(drawn, task.request.targets)), kept * each // length, "pymc")

        return sampler


def _matrix(values: Array) -> Array:
    return np.asarray(snap(np.nan_to_num(values.reshape(len(values), -1).astype(float), posinf=0, neginf=0)))


def _require_moving(pairs: list[tuple[Array, Array]], chains: int) -> None:
    for own, pilot in pairs:
        by_chain = own.reshape(chains, -1, own.shape[1])
        still = (np.ptp(by_chain, axis=1) == 0).all(axis=0)
        if (still & ((pilot != own[0]).sum(axis=0) >= 5)).any():
            raise Declined("its chains are frozen: a value that the observations leave open never changes")


def _require_alike(pairs: list[tuple[Array, Array]], groups: Array, pilot_groups: Array | None) -> None:
    """The share of each number that lies beyond the pilot's quantiles must be the same in both runs."""
    for own, pilot in pairs:
        for i in np.unique(np.linspace(0, own.shape[1] - 1, 32).astype(int)) if own.size else ():
            for cut in np.unique(np.quantile(pilot[:, i], [0.1, 0.5, 0.9], method="lower")):
                a, b = (
                    Tally().add(x[:, i] > cut, g, "").proportion()
                    for x, g in ((own, groups), (pilot, pilot_groups))
                )
                if abs(a.value - b.value) > _STANDARD_ERRORS * np.hypot(a.half_width, b.half_width) / 2:
                    raise Declined("its chains keep to a part of the posterior")
