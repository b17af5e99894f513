"""A discrete Bayesian network, and the way to ask it questions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import SpecificationError
from ..factors import MEMORY_LIMIT, JunctionTree, junction_tree
from .beliefs import Beliefs
from .evidence import fit_marginals, read_findings, read_marginals
from .node import Node, State, checked, from_arrays, labelled, lookup
from .solver import Solver

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes


class BayesianNetwork:
    """A network with one conditional table for each variable, given in any order.

    A table is a `Node`, or a ``DataArray`` whose last dimension is the child and whose coordinates are the
    states. ``nodes`` maps each name to its `Node`, with parents before their children.
    """

    def __init__(self, tables: Iterable[xr.DataArray] | Iterable[Node]) -> None:
        if not isinstance(tables, Iterable):
            raise SpecificationError(f"Give a list of conditional tables, not {type(tables).__name__}.")
        given: list[Any] = list(tables)
        self.nodes = checked(given if all(isinstance(table, Node) for table in given) else from_arrays(given))
        self._solver = Solver(self.nodes)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, with parents before their children."""
        return tuple(self.nodes)

    @cached_property
    def states(self) -> Mapping[str, tuple[State, ...]]:
        return {name: node.states for name, node in self.nodes.items()}

    @cached_property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        return {name: node.parents for name, node in self.nodes.items()}

    def table(self, variable: str) -> xr.DataArray:
        """P(variable | its parents), with the variable last."""
        node = lookup(self.nodes, variable)
        return labelled(node.table.copy(), [*(self.nodes[parent] for parent in node.parents), node])

    def query(
        self,
        evidence: Mapping[str, State] | None = None,
        likelihood: Mapping[str, Any] | None = None,
        marginal: Mapping[str, Any] | None = None,
        *,
        targets: Iterable[str] | None = None,
        memory_limit: float = MEMORY_LIMIT,
    ) -> Beliefs:
        """The exact posterior. One query leaves no trace in the next.

        ``evidence`` fixes states. ``likelihood`` multiplies in a weight for each state (Pearl). ``marginal``
        fixes posteriors, and changes the rest as little as it can (Jeffrey). Both take a list in the order of
        the states, or a mapping from state to number. ``targets`` narrows `Beliefs.marginals` to a few
        variables, which spares the work for the others. ``memory_limit`` is in bytes.
        """
        names = [targets] if isinstance(targets, str) else self.nodes if targets is None else targets
        wanted = [lookup(self.nodes, name).name for name in names]
        findings = read_findings(self.nodes, evidence, likelihood)
        log_evidence = None
        if goals := read_marginals(self.nodes, marginal):
            findings, log_evidence = fit_marginals(self._solver, findings, goals, memory_limit)
        solution = self._solver.solve(findings, wanted, memory_limit)
        return Beliefs(self.nodes, solution, solution.log_total if log_evidence is None else log_evidence)

    def junction_tree(self) -> JunctionTree[str]:
        """The cliques and separators of the triangulated moral graph."""
        families = [(*node.parents, name) for name, node in self.nodes.items()]
        return junction_tree(families, {name: len(states) for name, states in self.states.items()})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the variables and arcs."""
        from ..plots.networks import plot_network

        return plot_network(self.parents, ax)

    def plot_junction_tree(self, ax: Axes | None = None) -> Axes:
        """Draw the cliques, with each separator on its edge."""
        from ..plots.networks import plot_junction_tree

        return plot_junction_tree(self.junction_tree(), ax)

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        names = ", ".join(map(str, self.variables[:6])) + (", ..." if len(self.nodes) > 6 else "")
        return f"BayesianNetwork({len(self.nodes):,} variables, {arcs:,} arcs: {names})"
