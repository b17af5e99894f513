"""Random small programs, against a sum over every assignment of their draws."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from privana.budget import Budget
from privana.engines import elimination
from privana.engines.request import Request
from privana.errors import ImpossibleObservation
from privana.graph import build, families
from privana.graph.node import ancestors
from privana.graph.patterns import conjuncts
from privana.graph.plan import Plan

BUDGET = Budget(allowed=30.0)
RECORDS = 5
QUARTERS = np.arange(1, 4) / 4


class Generator:
    """Builds a graph from every kind of node. Uniform draws are only ever compared with quarters."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shared = build.random(families.CATEGORICAL, "shared", [self.rng.dirichlet([2] * 3)], ())
        self.coin = build.apply(
            "less", build.random(families.UNIFORM, "u", [0.0, 1.0], ()), self.pick(QUARTERS)
        )
        self.vectors = [self.bits(), self.codes()]
        self.scalars = [self.shared, build.cast(self.coin, int)]
        for _ in range(self.rng.integers(1, 5)):
            self.vectors.append(self.vector())
            self.scalars.append(self.scalar())

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def bits(self):
        chances = [0.3, self.rng.choice([0.1, 0.6], RECORDS), build.lookup(self.rng.random(3), self.shared)]
        return build.random(families.BERNOULLI, "bits", [self.pick(chances)], (RECORDS,))

    def codes(self):
        table = build.const(self.rng.dirichlet([1] * 2, 3))
        if self.rng.random() < 0.3:
            return build.random(families.BINOMIAL, "codes", [2, 0.4], (RECORDS,))
        chances = self.pick([np.array([0.25, 0.75]), build.take(table, self.shared)])
        return build.random(families.CATEGORICAL, "codes", [chances], (RECORDS,))

    def vector(self):
        x, y, s = self.pick(self.vectors), self.pick(self.vectors), self.pick(self.scalars)
        options = [
            lambda: build.apply(self.pick(["add", "subtract", "multiply", "maximum", "bitwise_xor"]), x, y),
            lambda: build.where(build.apply("greater", x, 0), y, s),
            lambda: build.cast(build.apply(self.pick(["equal", "less"]), x, s), int),
            lambda: build.apply("multiply", x, self.rng.integers(-1, 3, RECORDS)),
            lambda: build.lookup(self.rng.integers(-2, 4, 3), x),
            lambda: build.gather(x, self.rng.integers(0, RECORDS, RECORDS)),
            lambda: build.concat([build.gather(x, np.arange(1, RECORDS)), s]),
            lambda: build.bincount(x, RECORDS, self.pick([None, y])),
            lambda: self.pick([build.sort, build.cumsum, build.argsort])(x),
            lambda: build.take(x, y),
            lambda: build.reduce("sum", build.apply("less", build.reshape(x, (RECORDS, 1)), np.arange(3))),
        ]
        return self.pick(options)()

    def scalar(self):
        x = self.pick(self.vectors[1:])

        def unrolled():
            total, name = self.pick(self.scalars), self.pick(["add", "add", "maximum", "minimum"])
            for record in range(RECORDS):
                total = build.apply(name, total, build.gather(x, record))
            return total

        options = [
            unrolled,
            lambda: build.reduce("sum", x),
            lambda: build.reduce("sum", build.gather(x, np.arange(1, RECORDS))),
            lambda: build.cast(
                build.reduce(self.pick(["max", "min", "any", "all", "argmax", "prod"]), x), int
            ),
            lambda: build.cast(build.reduce("sum", build.apply("multiply", x, 0.5)), int),
            lambda: build.apply("floor_divide", build.reduce("sum", x), 2),
        ]
        return self.pick(options)()

    def request(self):
        first = build.gather(self.vectors[self.rng.integers(2)], self.rng.integers(RECORDS))
        targets = [self.pick([first, first, *self.vectors, *self.scalars]) for _ in range(2)]
        conditions = []
        for _ in range(self.rng.integers(3)):
            x = self.pick([self.scalars[-1], self.scalars[-1], self.vectors[-1], *self.scalars])
            level = Plan([x]).run(1, self.rng)[0][0] + (self.rng.random() < 0.1)
            conditions.append(
                build.apply(self.pick(["equal", "equal", "less_equal", "greater_equal"]), x, level)
            )
        return Request(tuple(targets), tuple(conjuncts(conditions)))


def enumerated(request):
    """The targets in every assignment that meets the conditions, and its prior probability."""
    draws = [node for node in ancestors(request.targets + request.conditions) if node.op == "random"]
    supports = {"u": np.arange(0.125, 1, 0.25), "shared": range(3), "bits": range(2), "codes": range(3)}
    grids = []
    for node in draws:
        values = (
            range(2)
            if node.shape and node.param.family is families.CATEGORICAL
            else supports[node.param.name]
        )
        grids.append(np.array(list(itertools.product(values, repeat=node.size))).reshape(-1, *node.shape))
    rows = np.indices([len(grid) for grid in grids]).reshape(len(grids), -1)
    given = {node: grid[index] for node, grid, index in zip(draws, grids, rows)}
    count = rows.shape[1]

    def evaluate(nodes):
        return Plan(nodes, given).run(count, None, given)

    weights = np.ones(count)
    for node, values in given.items():
        family, parameters = node.param.family, evaluate(node.inputs)
        axes = node.ndim + 1 + (family is families.CATEGORICAL)
        parameters = [x.reshape(count, *[1] * (axes - x.ndim), *x.shape[1:]) for x in parameters]
        weights *= (
            np.exp(family.logp(values, *parameters).reshape(count, -1).sum(1)) if family.discrete else 0.25
        )
    for holds in evaluate(request.conditions):
        weights *= holds.reshape(count, -1).all(1)
    return [values[weights > 0] for values in evaluate(request.targets)], weights[weights > 0]


def distribution(arrays, weights):
    found = defaultdict(float)
    rows = np.concatenate([x.reshape(len(weights), -1) for x in arrays], axis=1)
    for row, weight in zip(map(tuple, rows.tolist()), (weights / weights.sum()).tolist()):
        found[row] += weight
    return found


@pytest.mark.parametrize("seed", range(120))
def test_a_random_program_is_solved_as_by_enumeration(seed):
    request = Generator(seed).request()
    values, weights = enumerated(request)
    if not len(weights):
        with pytest.raises(ImpossibleObservation):
            elimination.joint(request, BUDGET)
        return
    truth = distribution(values, weights)

    table = elimination.joint(request, BUDGET)
    assert len(table.probability) == len(truth)
    assert distribution(table.values, table.probability) == pytest.approx(truth, rel=1e-9)
    assert elimination.Elimination().log_evidence(request, BUDGET).log == pytest.approx(
        np.log(weights.sum()), abs=1e-9
    )

    for target, tables in zip(values, elimination.marginals(request, BUDGET)):
        for column, table in zip(target.reshape(len(weights), -1).T, tables, strict=True):
            assert distribution(table.values, table.probability) == pytest.approx(
                distribution([column], weights)
            )

    count = 2000
    draws = elimination.sample(request, count, np.random.default_rng(seed), BUDGET)
    seen = distribution(draws.values, np.ones(count))
    assert seen.keys() <= truth.keys()
    for row, p in truth.items():
        assert abs(seen[row] - p) < 5 * np.sqrt(abs(p * (1 - p)) / count) + 4 / count
