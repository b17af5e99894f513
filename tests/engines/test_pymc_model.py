import itertools

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.compile.mode import Mode
from scipy import stats

from privana.engines.likelihood import Weighted
from privana.engines.pymc.model import Export, flattened
from privana.engines.pymc.operations import constant, pt, translate
from privana.engines.request import Request
from privana.graph import build, families
from privana.graph.kernels import _KERNELS, MAPS, REDUCTIONS
from privana.graph.node import ancestors
from privana.graph.plan import Plan

SAMPLES = {
    "float64": [-np.inf, -2.5, -1, -0.0, 0, 0.1, 0.5, 1, 1.5, 200, np.inf, np.nan],
    "int64": [-3, -1, 0, 1, 2, 5, 200],
    "uint8": [0, 1, 3, 200],
    "bool": [False, True],
}
FINITE_ONLY = ("floor_divide", "remainder", "fmod", "hypot")


def agree(cases, mode=Mode(linker="py", optimizer=None)):  # noqa: B008
    """Each case is a function from nodes to a node, and arrays to call it on."""
    inputs, values, tensors, expected = [], [], [], []
    for make, arrays in cases:
        given = {build.placeholder("x", x.shape, x.dtype): x[None] for x in arrays}
        node = make(*given)
        known = {x: pt.tensor(shape=x.shape, dtype=str(x.dtype)) for x in given}
        inputs += known.values()
        values += arrays
        for step in ancestors([node], stop=given):
            if step not in given:
                known[step] = translate(step, [known[parent] for parent in step.inputs])
        tensors.append(known[node])
        expected.append(Plan([node], given).run(1, np.random.default_rng(0), given)[0][0])
    with np.errstate(all="ignore"):
        results = pytensor.function(inputs, tensors, mode=mode, on_unused_input="ignore")(*values)
    assert results
    for result, truth in zip(results, expected):
        tolerance = 1e-12 if truth.dtype.itemsize == 8 else 1e-3
        np.testing.assert_allclose(result, truth, rtol=tolerance, atol=1e-15, strict=True)


def map_cases(name, kinds=tuple(SAMPLES)):
    arity = getattr(MAPS[name], "nin", {"power": 2, "close": 2, "rint_product": 2, "where": 3}.get(name, 1))
    mixed = [("int64", "float64", "bool")[:arity], ("bool", "uint8", "int64")[:arity]]
    for dtypes in dict.fromkeys([(kind,) * arity for kind in kinds] + mixed):
        rows = itertools.product(*(SAMPLES[dtype] for dtype in dtypes))
        rows = [row for row in rows if name not in FINITE_ONLY or np.isfinite(row).all()]
        if name == "reciprocal" and dtypes != ("float64",):  # of the integer 0, it is undefined
            rows = [row for row in rows if all(row)]
        arrays = [np.array(column, dtype) for column, dtype in zip(zip(*rows), dtypes)]
        try:
            build.apply(name, *arrays)
        except TypeError:  # NumPy has no such loop
            continue
        yield lambda *nodes: build.apply(name, *nodes), arrays


@pytest.mark.parametrize("name", MAPS)
def test_each_map_has_numpys_meaning(name):
    agree(map_cases(name))


def structural_cases(dtype):
    x = np.array([[3, 0, 200, 3], [1, 200, 200, 0], [0, 0, 7, 100]], dtype)
    codes = np.array([-1, 2, 0, 9])
    steps = [
        *(lambda x, i, name=name: build.reduce(name, x) for name in REDUCTIONS),
        lambda x, i: build.lookup(np.array([0.5, 0.1, 4]), i),
        lambda x, i: build.bucket(x, np.array([0.5, 3, 150]), "left"),
        lambda x, i: build.bucket(build.gather(x, 0), np.array([1, 3]), "right"),
        lambda x, i: build.gather(x, [[5, 0], [5, 11]]),
        lambda x, i: build.reshape(x, (2, 6)),
        lambda x, i: build.gather(x, np.arange(0)),
        lambda x, i: build.concat([x, build.const(True), i]),
        lambda x, i: build.stack([build.gather(x, 2), build.const(0.1)]),
        lambda x, i: build.cumsum(x),
        lambda x, i: build.sort(x),
        lambda x, i: build.argsort(x),
        lambda x, i: build.take(x, i),
        lambda x, i: build.take(i, build.gather(i, 1)),
        lambda x, i: build.bincount(x, 201),
        lambda x, i: build.bincount(i, 3, build.gather(x, np.arange(4))),
        lambda x, i: build.cast(build.apply("multiply", x, -0.7), int),
        lambda x, i: build.cast(x, bool),
    ]
    return [(step, [x, codes]) for step in steps]


@pytest.mark.parametrize("dtype", SAMPLES)
def test_each_other_op_has_numpys_meaning(dtype):
    cases = structural_cases(dtype)
    roots = [make(*(build.placeholder("x", x.shape, x.dtype) for x in arrays)) for make, arrays in cases]
    assert {node.op for node in ancestors(roots)} >= set(_KERNELS) - {"part"}
    agree(cases)


PARAMETERS = {
    "student_t": [3.0],
    "uniform": [-1.0, 3.0],
    "exponential": [3.0],
    "bernoulli": [0.3],
    "binomial": [200, 0.9],
    "poisson": [3.0],
    "geometric": [0.3],
    "negative_binomial": [2.5, 0.3],
    "discrete_uniform": [-2, 3],
    "categorical": [np.array([0.2, 0.1, 0.7])],
}


@pytest.mark.parametrize(
    "family", [x for x in vars(families).values() if isinstance(x, families.Family)], ids=lambda x: x.name
)
def test_the_three_spellings_of_a_family_agree(family):
    parameters = PARAMETERS.get(family.name, [1.5, 3.0])
    node = build.random(family, "x", parameters, (4000,))
    (ours,) = Plan([node]).run(1, np.random.default_rng(0))[0]
    variable = Export(Weighted(Request((node,))), ["x"]).model["x"]
    theirs = pm.draw(variable, random_seed=1, mode="FAST_COMPILE")
    assert theirs.dtype == node.dtype and stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4
    low, high = family.support(*parameters)
    ends = [low - 1, high + 1, *((low, high) if family.discrete else (low + 1e-3, high - 1e-3))]
    points = np.resize([x for x in (*ends, *ours[:20]) if np.isfinite(x)], 4000).astype(node.dtype)
    logp = family.logp(points, *parameters)
    np.testing.assert_array_equal(np.isfinite(logp), (low <= points) & (points <= high))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(pm.logp(variable, constant(points)).eval(mode="FAST_COMPILE"), logp, 1e-7)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_long_chain_of_additions_becomes_one_sum(shape):
    x, total = build.random(families.POISSON, "x", [3.0], (2000,)), build.const(5)
    for i in range(1000):
        total = build.apply("add", total, build.gather(x, i + build.positions(shape) if i % 3 else i))
        if i == 500:
            halfway = total
    short = flattened([total, halfway])
    assert len(ancestors(short)) < 25
    values = Plan([total, halfway, *short]).run(3, np.random.default_rng(0))
    np.testing.assert_array_equal(values[:2], values[2:], strict=True)
