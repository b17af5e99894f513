"""PyMC models as priors, against PyMC's own evaluation and closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions import transforms
from scipy import special, stats

import privana as pv
from privana.graph.node import ancestors
from privana.graph.plan import Plan
from privana.spec.pymc_versions import compile_python

RUN = {"random_seed": 0, "cores": 1}
DESIGN = np.arange(6.0).reshape(2, 3)
TRACED = {
    "link": lambda x, k: pm.math.invprobit(x) + pm.math.sigmoid(2 * x - 1) * pt.softplus(x) / 3,
    "index": lambda x, k: x[[2, 0, 0]][::-1] + x[1],
    "mask": lambda x, k: x[np.array([True, False, True])],
    "random index": lambda x, k: x[k] + pt.constant(DESIGN)[k // 2, k - 1] + x[k[0]],
    "rows": lambda x, k: pt.constant(DESIGN.T)[k],
    "product": lambda x, k: pt.dot(DESIGN, x) @ DESIGN + (x[:, None] * x).sum(axis=0).max(),
    "join": lambda x, k: pt.concatenate([x, [1.5], pt.stack([x[0], k[0]])]).reshape((2, 3)).T.mean(axis=1),
    "choice": lambda x, k: pt.switch((x > 0) & pt.neq(k, 1), pt.clip(x, 0.2, 0.6), k % 2) + (k > 0),
    "softmax": lambda x, k: pt.special.softmax(x[:, None] * DESIGN.T, axis=-1),
    "set": lambda x, k: pt.set_subtensor(pt.zeros(4)[1:], x.cumsum()) + pt.argmax(x) + pt.ones_like(x).sum(),
}
BOXED = {
    "sort": lambda x, k: pt.sort(x),
    "columns": lambda x, k: pt.constant(DESIGN)[:, k],
    "column": lambda x, k: pt.constant(DESIGN)[:, k[0]],
    "int8": lambda x, k: (k > 0) * np.int8(100) + (k > 1) * np.int8(100),
}


def draws(priors, count):
    nodes = [prior.value.nodes[0] for prior in priors.values()]
    return dict(zip(priors, Plan(nodes).run(count, np.random.default_rng(0))))


def has_black_box(prior):
    return any(node.op == "blackbox" for node in ancestors(prior.value.nodes))


@pytest.mark.parametrize("name", [*TRACED, *BOXED])
def test_a_deterministic_is_what_pytensor_computes(name):
    function = (TRACED | BOXED)[name]
    with pm.Model(coords={"area": list("abc")}) as model:
        x, k = pm.Normal("x", dims="area"), pm.Categorical("k", [0.2, 0.3, 0.5], shape=3)
        pm.Deterministic("y", function(x, k))
    priors = pv.from_pymc(model)
    assert has_black_box(priors["y"]) == (name in BOXED)
    inputs, drawn = [pt.dvector(), pt.lvector()], draws(priors, 20)
    real = compile_python(inputs, function(*inputs))
    np.testing.assert_allclose(drawn["y"], [real(*pair) for pair in zip(drawn["x"], drawn["k"])], rtol=1e-6)


@pytest.mark.parametrize(
    "make, boxed",
    [
        (lambda p: pm.Gamma("y", mu=p, sigma=0.2, shape=2), False),
        (lambda p: pm.Exponential("y", 1 / p), False),
        (lambda p: pm.ZeroInflatedPoisson("y", psi=p, mu=[1, 1]), False),
        (lambda p: pm.StudentT("y", nu=8, mu=p, sigma=0.3), False),
        (lambda p: pm.Multinomial("y", 1, pt.stack([p, 0.5 - p / 2, 0.5 - p / 2])), False),
        (lambda p: pm.MvNormal("y", mu=pt.stack([p, p]), cov=np.eye(2) + 0.5), False),
        (lambda p: pm.Dirichlet("y", pt.stack([p, 1 - p])), True),
    ],
)
def test_a_distribution_follows_its_random_parameter(make, boxed):
    with pm.Model() as model:
        make(0.25 + 0.5 * pm.Bernoulli("high", 0.5))
    priors = pv.from_pymc(model)
    assert has_black_box(priors["y"]) == boxed
    drawn = draws(priors, 600)
    for high, mean in enumerate([0.25, 0.75]):
        first = drawn["y"].reshape(600, -1)[drawn["high"] == high, 0]
        assert abs(first.mean() - mean) < 4 * stats.sem(first)


def test_the_exact_engines_apply():
    with pm.Model() as model:
        old = pm.Bernoulli("old", 0.2, shape=8)
        pm.Bernoulli("ill", logit_p=2 * old - 2)
        pm.Normal("pay", pm.Normal("level", 0, 1) + pm.Data("age", [1.0, 2.0]), 1)
    priors, (low, high) = pv.from_pymc(model), special.expit([-2, 0])
    ill = pv.probability(pv.Program(dataset=[priors["ill"]], function=sum).given(output=8), "old[0] == 1")
    assert ill.exact and ill.value == pytest.approx(0.2 * high / (0.2 * high + 0.8 * low))
    level = pv.expectation(pv.Program(dataset=[priors["pay"]], function=sum).given(output=6), "level")
    assert level.exact and level.value == pytest.approx(1.0)


def fitted(**values):
    return xr.Dataset({name: (("chain", "draw", "i")[: np.ndim(x)], x) for name, x in values.items()})


def test_a_posterior_keeps_its_variables_together_and_the_rest_are_drawn_afresh():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        rate = pm.Deterministic("rate", pm.math.sigmoid(a + b))
        pm.Binomial("survey", 10, rate, observed=5)
        pm.Bernoulli("ill", rate, shape=3)
    trace = fitted(a=[[-3.0, 3.0]], b=[[3.0, -3.0]], ill=np.ones((1, 2, 3), int))
    program = pv.Program(dataset=[pv.from_pymc(model, trace)["ill"]], function=sum)
    found = pv.probability(program, "output == 3")
    assert found.exact and found.value == pytest.approx(1 / 8)
    for posterior, words in [
        (None, "bear on a, b"),
        (fitted(a=[[0.0]]), "bear on b"),
        (fitted(c=[[0.0]]), "must be a trace"),
        (fitted(a=[[[0.0]]], b=[[0.0]]), "needs chain and draw"),
    ]:
        with pytest.raises(pv.SpecificationError, match=words):
            pv.from_pymc(model, posterior)


def test_a_posterior_gives_an_ordered_variable_that_no_data_bear_on():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=1.0)
        pm.Normal("cuts", shape=2, transform=transforms.ordered)
    cuts = pv.from_pymc(model, fitted(a=[[0.0, 1.0]], cuts=[[[0.0, 1.0], [-1.0, 1.0]]]))["cuts"]
    assert pv.expectation(pv.Program(dataset=[cuts], function=min), "output").value == pytest.approx(-0.5)


def test_a_posterior_from_another_model():
    with pm.Model() as model:
        pm.Bernoulli("ill", pm.Uniform("rate"), shape=2)
    priors = pv.from_pymc(model, fitted(rate=[[0.1, 0.5]]))
    seen = pv.Program(dataset=[priors["ill"]], function=lambda ill: ill[1]).given(output=1)
    assert pv.probability(seen, "ill[0] == 1").value == pytest.approx(0.26 / 0.6)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: pm.Flat("x"), "cannot be drawn"),
        (lambda: pm.Normal("x", 0, pm.Normal("sigma")), "outside its range"),
        (lambda: pm.Bernoulli("x", pm.Exponential("p", 1)), "outside its range"),
        (lambda: pm.Normal("x", shape=2, transform=transforms.ordered), "transform"),
        (lambda: pm.Potential("tilt", pm.Normal("x")), "potentials"),
        (lambda: pm.Deterministic("x", pt.arange(2.0)[pm.Poisson("k", 2)]), "out of bounds"),
        (lambda: pm.Bernoulli("x", 0.5 + pm.Bernoulli("rare", 1e-6)), "outside its range"),
        (lambda: pm.Uniform("x", 0, 9, default_transform=transforms.Interval(0, 1)), "transform"),
    ],
)
def test_what_is_no_prior_is_refused(make, words):
    with pm.Model() as model:
        make()
    with pytest.raises(pv.SpecificationError, match=words):
        pv.from_pymc(model)


def test_a_mixture_with_a_rate_for_each_element():
    x = pv.Prior("x", pm.ZeroInflatedPoisson.dist(psi=0.5, mu=[1, 3]))
    found = pv.probability(pv.Program(dataset=[x], function=lambda x: x[1]), "output == 0", **RUN)
    assert found.value == pytest.approx(0.5 + 0.5 * np.exp(-3))


@pytest.mark.parametrize("compute", [lambda x: 2 * x, lambda x: x - 1, np.exp, lambda x: np.ones(2) + x])
def test_arithmetic_on_a_prior_points_to_from_pymc(compute):
    with pytest.raises(pv.SpecificationError, match="from_pymc"):
        compute(pv.Normal("x"))
