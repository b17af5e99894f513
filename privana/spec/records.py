"""Rows of a table whose columns are correlated as in a reference population or a belief network."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from privana.errors import SpecificationError, TooLarge
from privana.graph import build
from privana.spec.inputs import MAX_ELEMENTS, Input, checked_name, checked_shape
from privana.spec.populations import Facts, NetworkRows, Population, Source
from privana.values.equality import is_pandas, key
from privana.values.layouts import Frame, Value

if TYPE_CHECKING:
    import pandas as pd

    from privana.networks import BayesianNetwork


class Records(Input):
    """A ``DataFrame`` of ``num_elements`` independent rows, indexed from 0.

    ``population`` is a ``DataFrame``, whose rows are drawn with replacement, or a ``BayesianNetwork``.
    ``weights`` is the name of one of the frame's columns, or a number for each of its rows.
    ``known={0: {"sex": "f", "age": range(30, 40)}}`` says what the attacker knows of single rows: a
    column's value, or a list, set or range that holds it.
    """

    name: str

    def __init__(
        self,
        name: str,
        population: pd.DataFrame | BayesianNetwork,
        num_elements: int | None = None,
        weights: Any = None,
        known: Mapping[int, Facts] | None = None,
    ):
        self.name = checked_name(name)
        (count,) = checked_shape(name, num_elements) or (1,)
        source = _source(name, population, weights)
        if count * len(source.names) > 5 * MAX_ELEMENTS:
            raise TooLarge(
                f"{name!r} has {count * len(source.names):,} cells. The limit is {5 * MAX_ELEMENTS:,}. "
                "Keep only the columns that the function reads."
            )
        self._draw(source, count, known)

    def without_known(self) -> Records:
        """The same prior for an attacker who knows nothing of single rows."""
        records, source = copy.copy(self), copy.copy(self.source)
        source.pools = ()
        records._draw(source, self.count, None)
        return records

    def _draw(self, source: Source, count: int, known: Any) -> None:
        import pandas as pd

        groups = _alike(self.name, {} if known is None else known, count)
        order = np.argsort(np.concatenate([rows for _, rows in groups]))
        columns = source.draw(groups, order)
        masks = (build.const(np.ones(size, bool)) for size in (count, len(columns)))
        layout = Frame(
            source.names,
            pd.RangeIndex(count),
            tuple(column.layout(count) for column in source.columns),
            tuple(column.dtype for column in source.columns),
        )
        self.value = Value(layout, (*masks, *columns))
        self.source, self.count = source, count
        self.known_columns = [(tuple(facts), rows) for facts, rows in groups if facts]
        """Which columns the attacker knows, and of which rows."""
        shown = f", known={reprlib.repr(known)}" if known else ""
        self.description = f"Records({source.description}, num_elements={count}{shown})"


def _source(name: str, population: Any, weights: Any) -> Source:
    if is_pandas(population, "DataFrame"):
        return Population(name, population, weights)
    from privana.networks import BayesianNetwork

    if not isinstance(population, BayesianNetwork):
        raise SpecificationError(
            f"The population of {name!r} must be a DataFrame or a BayesianNetwork, not "
            f"{type(population).__name__}. Read a file with pandas.read_csv or networks.read_network."
        )
    if weights is not None:
        raise SpecificationError(f"{name!r} is drawn from a network, which takes no weights. Leave them out.")
    return NetworkRows(name, population)


def _alike(name: str, known: Any, count: int) -> list[tuple[Facts, np.ndarray[Any, Any]]]:
    """The rows in groups of which the same is known, so that each group is one random variable."""
    form = f"known of {name!r} maps a row number to its facts, as in known={{0: {{'sex': 'f'}}}}"
    if not isinstance(known, Mapping):
        raise SpecificationError(f"{form}; got {reprlib.repr(known)}.")
    groups: dict[Hashable, tuple[Facts, list[int]]] = {}
    rest = np.ones(count, bool)
    for row, facts in known.items():
        facts = facts.to_dict() if is_pandas(facts, "Series") else facts
        if not isinstance(row, int | np.integer) or not isinstance(facts, Mapping):
            raise SpecificationError(f"{form}; got {row!r}: {reprlib.repr(facts)}.")
        if not -count <= row < count or not rest[int(row)]:
            raise SpecificationError(
                f"known of {name!r} names row {row}. Name each of the rows 0 to {count - 1} at most once."
            )
        if facts:
            rest[int(row)] = False
            same = key(facts), tuple(map(type, facts.values()))
            groups.setdefault(same, (facts, []))[1].append(int(row) % count)
    found = [(facts, np.array(rows)) for facts, rows in groups.values()]
    return found + [({}, np.flatnonzero(rest))] * bool(rest.any())
