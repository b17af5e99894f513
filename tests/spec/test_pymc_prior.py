import numpy as np
import pymc as pm
import pytest
from scipy import stats

import privana as pv
from privana.engines.gaussian import posterior as gaussian
from privana.engines.request import Request
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.plan import Plan

DRAWS = 3000
COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])

FAMILIES = {
    "normal": lambda: pm.Normal.dist(1, 2),
    "normal by element": lambda: pm.Normal.dist([1, 50], tau=[2, 3]),
    "exponential": lambda: pm.Exponential.dist(3),
    "gamma": lambda: pm.Gamma.dist(2, 3),
    "chi squared": lambda: pm.ChiSquared.dist(3),
    "weibull": lambda: pm.Weibull.dist(1.5, 3),
    "cauchy": lambda: pm.Cauchy.dist(1, 2),
    "laplace": lambda: pm.Laplace.dist(1, 2),
    "logistic": lambda: pm.Logistic.dist(1, 2),
    "gumbel": lambda: pm.Gumbel.dist(1, 2),
    "uniform": lambda: pm.Uniform.dist(1, 4),
    "beta": lambda: pm.Beta.dist(mu=0.3, sigma=0.1),
    "bernoulli": lambda: pm.Bernoulli.dist(logit_p=1),
    "binomial": lambda: pm.Binomial.dist(200, 0.3),
    "poisson": lambda: pm.Poisson.dist(2),
    "geometric": lambda: pm.Geometric.dist(0.3),
    "negative binomial": lambda: pm.NegativeBinomial.dist(2, 3),
    "discrete uniform": lambda: pm.DiscreteUniform.dist(-1, 3),
    "categorical": lambda: pm.Categorical.dist([0.2, 0.3, 0.5]),
    "half normal": lambda: pm.HalfNormal.dist(2),
    "half cauchy": lambda: pm.HalfCauchy.dist(2),
    "log normal": lambda: pm.LogNormal.dist([1, 2], 0.5),
    "inverse gamma": lambda: pm.InverseGamma.dist(2, 3),
    "student": lambda: pm.StudentT.dist(3, mu=1, sigma=2),
    "skew normal": lambda: pm.SkewNormal.dist(alpha=3, mu=1, sigma=2),
    "pareto": lambda: pm.Pareto.dist(2, 3),
    "wald": lambda: pm.Wald.dist(1, 2, alpha=0.5),
    "triangular": lambda: pm.Triangular.dist(0, 3, 1),
    "truncated normal": lambda: pm.TruncatedNormal.dist(1, 2, lower=0),
    "beta binomial": lambda: pm.BetaBinomial.dist(1, 2, 4),
    "hypergeometric": lambda: pm.HyperGeometric.dist(10, 4, 3),
    "kumaraswamy": lambda: pm.Kumaraswamy.dist([1, 4], 2),
    "half student": lambda: pm.HalfStudentT.dist(3, 2),
    "von mises": lambda: pm.VonMises.dist(1, 2),
    "discrete weibull": lambda: pm.DiscreteWeibull.dist(0.8, 1.2),
    "truncated tail": lambda: pm.Truncated.dist(pm.Exponential.dist(1), 8),
    "truncated log normal": lambda: pm.Truncated.dist(pm.LogNormal.dist(3, 1), upper=50),
    "truncated gamma": lambda: pm.Truncated.dist(pm.Gamma.dist(2, 1), 1, 4),
    "truncated geometric": lambda: pm.Truncated.dist(pm.Geometric.dist(0.2), lower=2),
}
OTHERS = {
    "censored": lambda: pm.Censored.dist(pm.Normal.dist(), 0, 1),
    "censored count": lambda: pm.Censored.dist(pm.Poisson.dist(3), None, 4),
    "mixture": lambda: pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(-4), pm.Exponential.dist(1)]),
    "normal mixture": lambda: pm.NormalMixture.dist([0.3, 0.7], [0, 9], [1, 2]),
    "zero inflated": lambda: pm.ZeroInflatedPoisson.dist(0.3, 4),
    "hurdle": lambda: pm.HurdleGamma.dist(0.6, 2, 1),
    "multivariate normal": lambda: pm.MvNormal.dist([1, 5], COVARIANCE),
    "multivariate student": lambda: pm.MvStudentT.dist(4, mu=[1, 5], scale=COVARIANCE),
    "dirichlet": lambda: pm.Dirichlet.dist([1, 2, 3]),
    "sparse dirichlet": lambda: pm.Dirichlet.dist([0.05, 0.08, 0.5]),
    "multinomial": lambda: pm.Multinomial.dist(9, [0.2, 0.3, 0.5]),
    "random walk": lambda: pm.GaussianRandomWalk.dist(steps=2, init_dist=pm.Normal.dist()),
    "interpolated": lambda: pm.Interpolated.dist(np.arange(3.0), np.array([0.0, 1, 0])),
    "custom": lambda: pm.CustomDist.dist(2.0, dist=lambda a, size: a + pm.Exponential.dist(1, size=size)),
}


def node_of(dist, num_elements=None):
    return pv.Prior("x", dist, num_elements).value.nodes[0]


def draw(node, draws=DRAWS):
    return Plan([node]).run(draws, np.random.default_rng(0))[0]


@pytest.mark.parametrize("name", [*FAMILIES, *OTHERS])
def test_draws_and_density_are_those_of_pymc(name):
    dist = (FAMILIES | OTHERS)[name]()
    node = node_of(dist)
    ours = draw(node)
    many = pm.distributions.shape_utils.change_dist_size(dist, (DRAWS,), expand=True)
    theirs = pm.draw(many, random_seed=1, mode="FAST_COMPILE")
    assert ours.shape == theirs.shape and ours.dtype == node.dtype
    assert bounds(node)[0] <= theirs.min() and theirs.max() <= bounds(node)[1]
    weights = np.arange(1, node.size + 1)
    for a, b in zip(*([*x.reshape(DRAWS, -1).T, x.reshape(DRAWS, -1) @ weights] for x in (ours, theirs))):
        assert stats.ks_2samp(a.round(9), b.round(9), method="asymp").pvalue > 1e-4
    if name in FAMILIES:
        assert node.param.family.discrete == (theirs == theirs.round()).all()
        logp = node.param.family.logp(ours[:9], *(parent.param for parent in node.inputs))
        np.testing.assert_allclose(logp, pm.logp(dist, ours[:9]).eval(mode="FAST_COMPILE"), atol=1e-5)


@pytest.mark.parametrize("name", ["gamma", "half student", "normal mixture", "multinomial", "random walk"])
def test_elements_are_independent_and_seeded(name):
    dist = (FAMILIES | OTHERS)[name]()
    node = node_of(dist, 4)
    assert node.shape == (4, *node_of(dist).shape)
    values = draw(node, 400).reshape(400, 4, -1)
    assert abs(stats.spearmanr(values[:, 0, 0], values[:, 1, 0]).statistic) < 4 / np.sqrt(400)
    np.testing.assert_array_equal(draw(node, 5), draw(node, 5))


def test_parameters_keep_double_precision():
    assert node_of(pm.Gamma.dist(2, 3)).inputs[1].param == 1 / 3


def test_a_multivariate_normal_is_open_to_the_gaussian_engine():
    x = node_of(pm.MvNormal.dist([1, 5], COVARIANCE))
    result = gaussian.joint(Request((build.gather(x, 0),), (build.same(build.gather(x, 1), 6.0),)))
    assert (result.mean[0], result.covariance[0, 0]) == pytest.approx((1.6, 2 - 0.36))


def test_it_serves_as_the_parameter_of_another_prior():
    shares = pv.Prior("shares", pm.Dirichlet.dist([1, 3]))
    assert draw(pv.Categorical("c", shares).value.nodes[0]).mean() == pytest.approx(0.75, abs=0.03)
    for spread in pm.HalfNormal.dist(1), pm.HalfStudentT.dist(30, 1):
        x = pv.Normal("x", 0, pv.Prior("spread", spread))
        assert draw(x.value.nodes[0]).std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pm.Normal, "must be a PyMC distribution"),
        (lambda: stats.norm(), "must be a PyMC distribution"),
        (lambda: pm.Normal.dist() + 1, "arithmetic"),
        (lambda: pm.Normal("named"), "variable 'named' of a PyMC model"),
        (lambda: pm.Normal.dist(pm.Normal.dist()), "itself random"),
        (lambda: pm.Normal.dist(2 * pm.Normal("named")), "itself random"),
        (lambda: pm.NormalMixture.dist(pm.Dirichlet.dist([1, 1]), [0, 1], 1), "itself random"),
        (lambda: pm.Truncated.dist(pm.Gamma.dist(pm.HalfNormal.dist(), 1), 1, 2), "itself random"),
        (lambda: pm.Flat.dist(), "cannot be drawn"),
        (lambda: pm.Normal.dist(0, -1), "cannot be drawn"),
        (lambda: pm.Poisson.dist(-1), "cannot be drawn"),
        (lambda: pm.Kumaraswamy.dist(-1, 1), "cannot be drawn"),
        (lambda: pm.MvNormal.dist([0, 0], np.array([[1, 2], [2, 1]])), "positive definite"),
        (lambda: pm.Normal.dist([0, 1]), r"shape \(2,\), but num_elements is 3"),
    ],
)
def test_bad_distributions_are_refused(make, message):
    with pm.Model(), pytest.raises(pv.SpecificationError, match=message):
        pv.Prior("x", make(), 3)
