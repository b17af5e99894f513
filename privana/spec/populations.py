"""Where records come from. Rows of which something is known are drawn straight from their conditional law."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from privana.errors import ImpossibleObservation, SpecificationError
from privana.factors import junction_tree
from privana.graph import build
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node
from privana.networks.node import unknown
from privana.values.columns import Coded

if TYPE_CHECKING:
    from privana.networks import BayesianNetwork

Facts: TypeAlias = Mapping[Any, Any]
Groups: TypeAlias = Sequence[tuple[Facts, Array]]
"""Row numbers, in groups of which the same is known."""
Conditional: TypeAlias = tuple[tuple[str, ...], Array]
"""Some variables, and a table with an axis for each and a last one that sums to 1."""


class Source:
    name: str
    names: Any
    """The ``pd.Index`` of the columns."""
    columns: list[Coded]
    description: str
    pools: tuple[tuple[Node, float], ...] = ()
    """Each node that picks real rows, and one over the most that a single real row's chance can be."""

    def draw(self, groups: Groups, order: Array) -> list[Node]:
        """A leaf for each column. ``order`` sorts the groups' rows, end to end, by number."""
        raise NotImplementedError

    def _allowed(self, column: Hashable, fact: Any, row: int) -> tuple[int, Array]:
        """The position of a column, and which of its distinct values fit a fact."""
        import pandas as pd

        place = f"known[{row}] of {self.name!r}"
        if column not in self.names.tolist():
            raise unknown(f"{place} names no column:", column, self.names.tolist())
        position = self.names.tolist().index(column)
        values = self.columns[position].series()
        several = isinstance(fact, list | set | frozenset | range | np.ndarray)
        wanted = list(fact) if several else [fact]
        allowed = values.isin(wanted).to_numpy(bool, copy=True)
        if not several and pd.api.types.is_scalar(fact):  # such as a date written as a string
            allowed |= (values == fact).fillna(False).to_numpy(bool)
        if any(pd.isna(value) is True for value in wanted):
            allowed |= values.isna().to_numpy()
        if not allowed.any():
            raise unknown(f"{place} matches nobody: the column {column!r} is never", fact, values.tolist())
        return position, allowed

    def _nobody(self, facts: Facts, row: int) -> SpecificationError:
        *others, last = (f"{column!r} is {reprlib.repr(fact)}" for column, fact in facts.items())
        among = f" where {' and '.join(others)}" if others else ""
        return SpecificationError(
            f"known[{row}] of {self.name!r} matches nobody: there is no one whose {last}{among}. "
            "Know less of this row, or use a larger population."
        )

    def _categorical(self, p: Node, what: str, facts: Facts, rows: Array) -> Node:
        name = f"{self.name}.{what}" + (f"[{rows[0]}]" if facts else "")
        return build.random(CATEGORICAL, name, [p], rows.shape)


class Population(Source):
    """One Categorical picks a distinct row, and each column is looked up from it."""

    def __init__(self, name: str, frame: Any, weights: Any):
        import pandas as pd

        self.name, self.names = name, frame.columns.copy()
        if frame.empty:
            raise SpecificationError(
                f"The population of {name!r} is empty: it has {len(frame)} rows and the columns "
                f"{reprlib.repr(self.names.tolist())}. Check the file, and any filter applied to it."
            )
        if self.names.has_duplicates:
            repeated = self.names[self.names.duplicated()][0]
            raise SpecificationError(f"The population of {name!r} has two columns {repeated!r}. Rename one.")
        mass = self._weights(frame, weights)
        self.columns, codes = [], []
        row = np.zeros(np.count_nonzero(mass), np.int64)
        for label, column in (frame if mass.all() else frame[mass > 0]).items():
            try:
                coded, own = Coded.of(column)
            except TypeError:
                raise SpecificationError(
                    f"The column {label!r} of {name!r} holds lists or other unhashable values. Use tuples."
                ) from None
            self.columns.append(coded)
            codes.append(own)
            row = pd.factorize(row * len(coded.values) + own)[0]
        first = np.unique(row, return_index=True)[1]
        self.codes = [own[first] for own in codes]
        self._mass = np.bincount(row, mass[mass > 0] / mass.max())
        weighted = "" if weights is None else " weighted"
        self.description = f"{len(frame):,}{weighted} rows of {reprlib.repr(self.names.tolist())}"

    def _weights(self, frame: Any, weights: Any) -> Array:
        import pandas as pd

        if weights is None:
            return np.ones(len(frame))
        if pd.api.types.is_scalar(weights):
            if weights not in self.names:
                raise unknown(f"weights of {self.name!r} names no column:", weights, self.names.tolist())
            weights = frame[weights]
        column = getattr(weights, "name", None)
        which = f"The weights of {self.name!r}" + ("" if column is None else f" (column {column!r})")
        try:
            if isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
                weights = weights.reindex(frame.index)
            mass: Array = pd.Series(weights).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            mass = np.empty(0)
        if len(mass) != len(frame):
            raise SpecificationError(f"{which} must be one number for each of the {len(frame):,} rows.")
        if (bad := np.flatnonzero(~(np.isfinite(mass) & (mass >= 0)))).size:
            raise SpecificationError(
                f"{which} must be finite and not negative, but row {frame.index[bad[0]]} has "
                f"{mass[bad[0]]:g}. Correct or drop such rows."
            )
        if not mass.any():
            raise SpecificationError(f"{which} are all 0, so the population is empty.")
        return mass

    def draw(self, groups: Groups, order: Array) -> list[Node]:
        chosen = build.gather(build.concat([self._rows(*group) for group in groups]), order)
        return [column.leaf(chosen, codes) for column, codes in zip(self.columns, self.codes)]

    def _rows(self, facts: Facts, rows: Array) -> Node:
        matching = np.arange(len(self._mass))
        tried = {}
        for column, fact in facts.items():
            position, allowed = self._allowed(column, fact, rows[0])
            tried[column] = fact
            if not (matching := matching[allowed[self.codes[position][matching]]]).size:
                raise self._nobody(tried, rows[0])
        mass = self._mass[matching]
        if matching.size == 1:
            drawn = build.const(np.repeat(matching, len(rows)))
        else:
            drawn = self._categorical(build.const(mass / mass.sum()), "row", facts, rows)
        self.pools += ((drawn, float(mass.sum())),)
        return build.lookup(matching, drawn) if facts and matching.size > 1 else drawn


class NetworkRows(Source):
    """Each variable is a Categorical whose chances are a row of a conditional table."""

    def __init__(self, name: str, network: BayesianNetwork):
        import pandas as pd

        self.name, self._network = name, network
        self.names = pd.Index(network.variables)
        self.columns = [Coded.of(pd.Series(list(states)))[0] for states in network.states.values()]
        self.description = f"a network of {reprlib.repr(list(network.variables))}"

    def draw(self, groups: Groups, order: Array) -> list[Node]:
        drawn = [self._states(*group) for group in groups]
        return [
            column.leaf(build.gather(build.concat([states[name] for states in drawn]), order))
            for name, column in zip(self._network.variables, self.columns)
        ]

    def _states(self, facts: Facts, rows: Array) -> dict[str, Node]:
        tables = self._posterior(facts, rows[0]) if facts else {}
        for name, node in self._network.nodes.items():
            tables.setdefault(name, (node.parents, node.table))
        states: dict[str, Node] = {}
        for name, (given, table) in tables.items():
            table = table[
                tuple(states[v].param[0] if states[v].op == "const" else slice(None) for v in given)
            ]
            row = None
            for parent, size in zip([states[v] for v in given if states[v].op != "const"], table.shape):
                row = (
                    parent if row is None else build.apply("add", build.apply("multiply", row, size), parent)
                )
            if row is None and np.count_nonzero(table) == 1:
                states[name] = build.const(np.full(len(rows), table.argmax()))
                continue
            p = build.const(table if row is None else table.reshape(-1, table.shape[-1]))
            p = p if row is None else build.take(p, row)
            states[name] = self._categorical(p, name, facts, rows)
        return states

    def _posterior(self, facts: Facts, row: int) -> dict[str, Conditional]:
        """The chain rule, along a junction tree, for the known variables and their ancestors.

        Given those, every other variable still follows its own table.
        """
        network = self._network
        allowed = {column: self._allowed(column, fact, row)[1] * 1.0 for column, fact in facts.items()}
        try:
            beliefs = network.query(likelihood=allowed, targets=list(allowed))
        except ImpossibleObservation:
            raise self._nobody(facts, row) from None
        needed = set(allowed)
        for name in reversed(network.variables):
            needed.update(network.parents[name] if name in needed else ())
        tables: dict[str, Conditional] = {name: ((), p) for name, p in allowed.items() if p.sum() == 1}
        families = [(*network.parents[name], name) for name in network.variables if name in needed]
        scopes = [scope for family in families if (scope := [v for v in family if v not in tables])]
        tree = junction_tree(scopes, {name: len(states) for name, states in network.states.items()})
        for clique, separator in zip(tree.cliques, tree.separators):
            members = [v for part in (separator, clique - separator) for v in network.variables if v in part]
            joint = beliefs.joint(*members).to_numpy()
            for i in range(len(separator), len(members)):
                margin = joint.sum(tuple(range(i + 1, len(members))))
                margin[~margin.any(-1)] = 1  # never reached, but it must be a distribution
                tables[members[i]] = tuple(members[:i]), margin / margin.sum(-1, keepdims=True)
        return tables
