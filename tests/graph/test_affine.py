import numpy as np
import pytest

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis import affine
from privana.graph.analysis.affine import linear_form
from privana.graph.families import BERNOULLI, NORMAL
from privana.graph.plan import Plan


def random_step(rng, pool):
    a, b = (pool[i] for i in rng.integers(len(pool), size=2))
    weights = rng.normal(size=6)
    steps = [
        lambda: build.apply("add", a, b),
        lambda: build.apply("subtract", a, build.reduce("sum", b)),
        lambda: build.apply("multiply", weights, a),
        lambda: build.apply("divide", build.apply("add", a, 2.5), weights),
        lambda: build.apply("negative", a),
        lambda: build.apply("multiply", a, b),
        lambda: build.where(build.const(weights > 0), a, b),
        lambda: build.cumsum(a),
        lambda: build.gather(build.concat([a, build.const(weights), b]), rng.integers(18, size=6)),
        lambda: build.bincount(build.const(rng.integers(-1, 7, size=6)), 6, a),
        lambda: build.stack([build.apply("multiply", build.gather(a, i), 3) for i in range(6)]),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(25))
def test_the_form_equals_the_plan(seed):
    rng = np.random.default_rng(seed)
    pool = [build.random(NORMAL, "x", [1.0, 2.0], (6,)), build.random(BERNOULLI, "b", [0.5], (6,))]
    for _ in range(10):
        pool.append(random_step(rng, pool))
    form = linear_form(pool[-3:])
    values = Plan([*pool[-3:], *form.columns]).run(4, rng)
    atoms = np.hstack([value.reshape(4, -1) for value in values[3:]])
    np.testing.assert_allclose(atoms @ form.matrix.T + form.offset, np.hstack(values[:3]), atol=1e-8)


def test_named_atoms_and_boolean_addition_are_not_entered():
    x = build.random(NORMAL, "x", [0.0, 1.0], (3,))
    total = build.reduce("sum", x)
    assert list(linear_form([build.apply("add", total, 1)], {total}).columns) == [total]
    flags = build.apply("less", x, 0)
    either = build.apply("add", flags, flags)
    assert list(linear_form([either]).columns) == [either]


def test_coefficients_that_cancel_are_dropped():
    x = build.random(NORMAL, "x", [0.0, 1.0], (49,))
    centred = build.apply("subtract", x, build.apply("divide", build.reduce("sum", x), 49))
    assert linear_form([build.reduce("sum", centred)]).matrix.nnz == 0


def test_hubs_keep_running_sums_sparse(monkeypatch):
    sums = build.cumsum(build.random(NORMAL, "x", [0.0, 1.0], (3000,)))
    monkeypatch.setattr(affine, "MAX_COEFFICIENTS", 100_000)
    assert linear_form([sums], hubs=True).matrix.nnz < 60_000
    with pytest.raises(TooLarge):
        linear_form([sums])
