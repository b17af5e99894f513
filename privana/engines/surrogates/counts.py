"""A black box, such as a query in SQL or polars, as tables over the counts of each kind of record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privana.budget import Budget
from privana.engines.decision import Unsupported
from privana.engines.engine import Engine, Sampler
from privana.engines.request import Request
from privana.engines.sampling import Sampling
from privana.engines.surrogates.grouping import Grouping, by_records, close
from privana.engines.surrogates.rows import Tables, tables_of
from privana.errors import Declined, ImpossibleObservation, InferenceError
from privana.graph import build
from privana.graph.analysis.exchangeability import record_codes
from privana.graph.analysis.support import finite_values
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan
from privana.joint import Draws
from privana.lifting.blackbox import BlackBox
from privana.values.equality import key

FEWEST_RECORDS = 12
MOST_KINDS = 5_000
NEIGHBOURS = 300
"""Files a few records from those that give the observation, on which a surrogate is checked too."""
_EXAMPLES = 12
_MOST_COMBINATIONS = 1_000_000


def only_box(nodes: Sequence[Node]) -> Node:
    boxes = [node for node in ancestors(nodes) if isinstance(node.param, BlackBox)]
    if len(boxes) != 1:
        raise Declined("the release is not that of one black box")
    return boxes[0]


class CountTables:
    """What a box seems to compute. Whoever uses it must check it on fresh calls."""

    def __init__(self, box: Node, rng: np.random.Generator, budget: Budget):
        self.result = box.param.unread(box.inputs)
        """Whatever the real code returns."""
        self.inputs = list(dict.fromkeys(node for node in box.inputs[:-1] if node.op != "const"))
        self._rng, self._budget, self._size = rng, budget, self.inputs[0].size if self.inputs else 0
        if self._size < FEWEST_RECORDS or any(node.shape != (self._size,) for node in self.inputs):
            raise Declined(f"its arguments are not the columns of {FEWEST_RECORDS} or more records")
        self._plan = Plan([self.result], given=self.inputs)
        self._usual = Plan(self.inputs).run(int(np.clip(1e6 / self._size, _EXAMPLES, 1000)), rng)
        self._read = self._read_columns()
        supports = [finite_values(self.inputs[i], MOST_KINDS) for i in self._read]
        self._supports = [values for values in supports if values is not None]
        self._shape = [len(values) for values in self._supports]
        if not 0 < len(supports) == len(self._supports) or math.prod(self._shape) > _MOST_COMBINATIONS:
            raise Declined("the columns that it reads have too many values")
        code = record_codes([self.inputs[i] for i in self._read], self._supports)
        (usual,) = Plan([code], given=self.inputs).run(len(self._usual[0]), rng, self._given(self._usual))
        affordable = min(budget.calls(box.param.measured, 0.25), MOST_KINDS)
        self._codes = np.arange(math.prod(self._shape))
        if len(self._codes) > affordable and len(seen := np.unique(usual)) < len(self._codes):
            self._codes = seen
        if len(self._codes) > affordable:
            raise Declined(f"there is no time to try each of {len(self._codes):,} kinds of record")
        kind_of = np.full(math.prod(self._shape), len(self._codes))
        kind_of[self._codes] = np.arange(len(self._codes))
        self._tables = self._learn(kind_of[usual[:_EXAMPLES]])
        tally = by_records(build.lookup(kind_of, code))
        self.nodes = [node for table in self._tables.values() for node in table.nodes(tally)]
        """Together they tell what the result does."""

    def _given(self, columns: Sequence[Array]) -> dict[Node, Array]:
        return dict(zip(self.inputs, columns))

    def results(self, columns: Sequence[Array]) -> Array:
        if self._budget.expired:
            raise Declined("the time limit passed while the black box ran")
        return self._plan.run(len(columns[0]), self._rng, self._given(columns), self._budget.cores)[0]

    def _read_columns(self) -> list[int]:
        """Those that change the result of some file."""
        base = [column[:4].copy() for column in self._usual]
        for column, usual in zip(base, self._usual):  # rare values are made common in half of the files
            column[2:] = self._rng.choice(np.unique(usual[:100]), column[2:].shape)
        before, read = list(map(key, self.results(base))), []
        if list(map(key, self.results([column[:, ::-1] for column in base]))) != before:
            raise Declined("its result depends on the order of the records, or on chance")
        for i, usual in enumerate(self._usual):
            other = self._rng.choice(np.unique(usual[:100]), base[i].shape)
            read += [i] * (list(map(key, self.results([*base[:i], other, *base[i + 1 :]]))) != before)
        return read

    def _run(self, files: Array) -> list[Tables]:
        """On files that are given as the kind of each record."""
        found: list[Tables] = []
        for some in np.array_split(files, -(-len(files) // max(min(200_000 // self._size, 64), 1))):
            columns = [np.broadcast_to(column[0], some.shape) for column in self._usual]
            for i, values, places in zip(
                self._read, self._supports, np.unravel_index(self._codes[some], self._shape)
            ):
                columns[i] = values[places].astype(self.inputs[i].dtype)
            found += map(tables_of, self.results(columns))
        return found

    def _learn(self, usual: Array) -> dict[Any, Grouping]:
        count, size, rng = len(self._codes), self._size, self._rng
        skewed = rng.dirichlet(np.full(count, min(0.3, 8 / count) + 0.02), 2 * _EXAMPLES)
        files = np.array([*usual, *(rng.choice(count, size, p=p) for p in skewed), rng.choice(count, size)])
        mixed = self._run(files)
        if any(list(found) != list(mixed[0]) for found in mixed):
            raise Declined("the form of its result changes")
        alone = self._run(np.broadcast_to(np.arange(count)[:, None], (count, size)))
        tables = {}
        for place in mixed[0]:
            examples = [(np.bincount(x, minlength=count), found[place]) for x, found in zip(files, mixed)]
            table = Grouping([found.get(place, []) for found in alone], examples, size)
            while gap := list(table.undecided(examples)):
                members, wanted = gap[0]
                file = rng.choice(np.flatnonzero(~members), size)
                file[:wanted] = rng.choice(np.flatnonzero(members), wanted)
                examples.append((np.bincount(file, minlength=count), self._run(file[None])[0].get(place, [])))
                if len(examples) > len(files) + 64:
                    raise Declined("what it hides does not go by the number of records")
            table.fit(examples)
            tables[place] = table
        return tables

    def values(self, result: Any) -> list[Array] | None:
        """Those of the nodes for a real result, if it has the form that was learnt."""
        try:
            found = tables_of(result)
        except Declined:
            return None
        if list(found) != list(self._tables):
            return None
        read = [table.read(found[place]) for place, table in self._tables.items()]
        return None if any(x is None for x in read) else [x for each in read for x in each or ()]

    def agrees(self, results: Array, guesses: Sequence[Array]) -> Array:
        """For each draw, whether the nodes' values are those of the real result."""
        return np.array(
            [
                real is not None and all(close(x, guess[i]).all() for x, guess in zip(real, guesses))
                for i, real in enumerate(map(self.values, results))
            ]
        )


class CountsSurrogate(Engine):
    """Draws from the posterior of the tables, and runs the real code on every draw and on files nearby."""

    name = "a checked surrogate on counts"
    methods = ("auto", "mcmc")

    def sample(self, task: Sampling) -> Sampler:
        request, rng = task.request, task.effort.rng
        if not any(node.op == "blackbox" for node in ancestors(request.conditions)):
            raise Unsupported
        box = only_box(request.conditions)
        stated, observed = box.param.observed or ((), None)
        if not stated or not set(stated) <= set(request.conditions):
            raise Declined("the whole result of the black box was not observed")
        tables = CountTables(box, rng, task.effort.budget)
        if (values := tables.values(observed)) is None:
            raise Declined("the observed value does not have the form of its tables")
        real = [test for test in request.conditions if box in ancestors([test])]
        tests = conjuncts(
            [*map(build.same, tables.nodes, values), *(x for x in request.conditions if x not in real)]
        )
        holds = build.both(*(build.overall("all", test) for test in real))

        def drawn(simpler: Sampling, chains: int, draws: int) -> Draws:
            try:
                return simpler.draw(chains, draws)
            except (ImpossibleObservation, InferenceError):  # a surrogate is no proof of a contradiction
                raise Declined("its tables do not give the observed value") from None

        files = replace(task, request=Request(tuple(tables.inputs), tuple(tests)), for_trace=True)
        _check_nearby(
            tables, drawn(files, 4, max(min(NEIGHBOURS, 4_000_000 // tables.inputs[0].size) // 4, 8)), task
        )
        simpler = task.of(Request((holds, *request.targets), tuple(tests)))

        def checked(chains: int, draws: int) -> Draws:
            found = drawn(simpler, chains, draws)
            if not found.values[0].all():
                raise Declined("the black box departs from its tables")
            return replace(found, values=found.values[1:], method=f"draws on {self.name}")

        return checked


def _check_nearby(tables: CountTables, files: Draws, task: Sampling) -> None:
    """Other files may give the observation too, if the real code blurs or hides what the tables show."""
    columns, rng = [np.array(column) for column in files.values], task.effort.rng
    count, size = columns[0].shape
    changed = rng.random((count, size)) < 2.0 ** rng.integers(0, 4, (count, 1)) / size
    for column, usual in zip(columns, Plan(tables.inputs).run(count, rng)):
        values = np.where(rng.random((count, 1)) < 0.5, usual, rng.choice(np.unique(usual), usual.shape))
        np.copyto(column, values, where=changed)
    guesses = Plan(tables.nodes, given=tables.inputs).run(count, rng, dict(zip(tables.inputs, columns)))
    if not tables.agrees(tables.results(columns), guesses).all():
        raise Declined("the black box departs from its tables near the observed value")
