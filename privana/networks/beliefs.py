"""The answer to a query, in the labels of the network."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ImpossibleObservation, SpecificationError
from .evidence import read_findings
from .node import Node, State, labelled, lookup, state_index
from .solver import Propagation

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes


class Beliefs:
    """The exact posterior of a network, made by `BayesianNetwork.query`.

    ``log_evidence`` is the natural logarithm of the probability of the hard evidence, times the likelihoods
    as they were given. A fixed marginal is no event, and does not count in it.
    """

    def __init__(self, nodes: Mapping[str, Node], solution: Propagation, log_evidence: float) -> None:
        self._nodes, self._solution, self.log_evidence = nodes, solution, log_evidence

    def marginals(self) -> dict[str, dict[State, float]]:
        """``{variable: {state: probability}}``, observed variables included."""
        found, nodes = self._solution.marginals, self._nodes
        return {name: dict(zip(nodes[name].states, found[name].tolist())) for name in self._solution.targets}

    def joint(self, *variables: str) -> xr.DataArray:
        """The joint probabilities of any variables, with a dimension for each."""
        nodes = [lookup(self._nodes, name) for name in variables]
        return labelled(self._solution.joint(variables), nodes)

    def probability(self, states: Mapping[str, State]) -> float:
        """The probability that all these variables have these states, however many they are."""
        try:
            narrowed = self._solution.given(read_findings(self._nodes, states, None))
        except ImpossibleObservation:
            return 0.0
        return math.exp(min(0.0, narrowed.log_total - self._solution.log_total))

    def most_probable(self) -> dict[str, State]:
        """The most probable explanation: the likeliest state of all the variables together."""
        positions = self._solution.most_probable()
        return {name: node.states[positions[name]] for name, node in self._nodes.items()}

    def sample(self, draws: int = 1000, random_seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """Independent draws from the posterior: a row for each, and a column of states for each variable."""
        import pandas as pd

        if not isinstance(draws, Integral) or draws < 0:
            raise SpecificationError(f"draws must be a whole number, at least 0, not {draws!r}.")
        positions = self._solution.sample(draws, np.random.default_rng(random_seed))
        columns = {name: state_index(node).take(positions.pop(name)) for name, node in self._nodes.items()}
        return pd.DataFrame(columns, copy=False)

    def plot(self, *variables: str, ax: Axes | None = None) -> Axes:
        """Draw a bar for each of the variables, or for every target, divided among its states."""
        from ..plots.networks import plot_marginals

        chosen = {name: self.joint(name).to_series().to_dict() for name in variables}
        return plot_marginals(chosen or self.marginals(), ax)

    def __repr__(self) -> str:
        marginals = self.marginals()
        lines = [f"Beliefs about {len(marginals):,} variables (log evidence {self.log_evidence:.6g})"]
        for name, states in list(marginals.items())[:12]:
            likeliest = sorted(states.items(), key=lambda item: -item[1])[:4]
            shown = ", ".join(f"{state} {p:.4g}" for state, p in likeliest)
            lines.append(f"  {name}: {shown}{', ...' * (len(states) > 4)}")
        return "\n".join(lines + ["  ..."] * (len(marginals) > 12))
