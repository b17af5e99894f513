"""Each sampler's rule has the law, the result type and the parameters of the real sampler."""

import inspect
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.lifting.noise import samplers
from privana.lifting.noise.streams import GLOBAL
from tests.lifting.agreement import draws_of
from tests.lifting.scripts import assert_chance, module_of, of_a_bit

DRAWS = 3000
NUMPY = {
    "normal": "3, 2", "laplace": "3, 2", "logistic": "3, 2", "gumbel": "3, 2", "standard_normal": "",
    "randn": "", "lognormal": "0.5, 2", "standard_cauchy": "", "standard_t": "1.5", "uniform": "3, 7",
    "random": "", "random_sample": "", "rand": "", "exponential": "3", "standard_exponential": "",
    "gamma": "0.5, 3", "standard_gamma": "3", "chisquare": "3", "beta": "0.5, 3", "weibull": "0.5",
    "binomial": "7, 0.2", "poisson": "2.5", "geometric": "0.3", "negative_binomial": "2.5, 0.3",
    "multinomial": "5, [0.6, 0.1, 0.3]", "integers": "-2, 3", "randint": "-2, 3",
    "choice": "[5, 1, 7], 2, True, [0.6, 0.1, 0.3]", "permutation": "3", "shuffle": "items",
}  # fmt: skip
PYTHON = {
    "random": "", "uniform": "7, 3", "gauss": "3, 2", "normalvariate": "3, 2", "lognormvariate": "0.5, 2",
    "expovariate": "3", "gammavariate": "0.5, 3", "betavariate": "0.5, 3", "weibullvariate": "0.5, 3",
    "randint": "-2, 3", "randrange": "-2, 3", "getrandbits": "2", "choice": "items",
    "choices": "items, [6, 1, 3], k=2", "sample": "items, 2", "shuffle": "items",
}  # fmt: skip
SCIPY = {
    "norm": "3, 2", "laplace": "3, 2", "logistic": "3, 2", "gumbel_r": "3, 2", "cauchy": "3, 2",
    "t": "1.5, 3, 2", "uniform": "3, 2", "expon": "3, 2", "gamma": "0.5, 3, 2", "chi2": "4, 3, 2",
    "beta": "0.5, 4, 3, 2", "weibull_min": "0.5, 3, 2", "lognorm": "0.5, 3, 2", "bernoulli": "0.2, 3",
    "binom": "7, 0.2, 3", "poisson": "2.5, 3", "geom": "0.3, 3", "nbinom": "2.5, 0.3, 3",
    "randint": "-2, 3, 5", "dlaplace": "0.5, 3",
}  # fmt: skip
TRACED = [
    *(f"np.random.{name}({given})" for name, given in NUMPY.items() if hasattr(GLOBAL, name)),
    *(f"rng.{name}({given})" for name, given in NUMPY.items() if hasattr(np.random.Generator, name)),
    *(f"random.{name}({given})" for name, given in PYTHON.items()),
    *(f"stats.{name}.rvs({given})" for name, given in SCIPY.items()),
    "stats.gamma(2, scale=bit + 1).rvs(2, rng)",
    "stats.dlaplace.rvs(0.5, loc=bit / 2 - 1)",
    "np.random.randint(0, 2, 2, int)",
    "rng.integers(0, 2, 2, np.int64, True)",
    "np.random.randint(-2.5, 2.5)",
    "rng.choice(items, 2, False)",
    "rng.choice(np.eye(3))",
    "rng.permutation(np.eye(3))[:, 0]",
    "np.random.uniform(bit, 0.5)",
    "rng.binomial(3 * bit, bit)",
    "rng.poisson(bit)",
    "rng.geometric(1 / (1 + bit))",
    "rng.negative_binomial(2, 1 / (1 + bit))",
    "rng.laplace(0, bit)",
    "rng.laplace(1, [0, 2])",
    "rng.normal([0, 9], 2)",
]
UNUSUAL = [
    "np.random.gamma(bit, 2)",
    "rng.gamma(0, 2) + bit",
    "rng.gamma(2, bit)",
    "rng.exponential(bit)",
    "rng.weibull(bit)",
    "np.isnan(rng.normal(0, np.array([1, np.nan])[bit]))",
    "stats.expon.rvs(3, bit)",
    "random.expovariate(2 * bit - 1)",
    "random.gauss(0, 2 * bit - 1)",
    "random.weibullvariate(2, -1)",
    "np.diff(random.gauss(np.array([0, bit]), 1)).round(9)",
    "np.diff(random.uniform(0, np.ones(2) + bit))",
    "random.choices(items, [2, -1 * bit, 1])",
    "random.choice({0: 5, 1: 7})",
    "random.choice(pd.Series([5, 7], [1, 0]) * bit)",
    "random.randrange(10**19) / 10**19",
    "random.getrandbits(64) / 2**64",
    "rng.integers(-(2**63), 2**63) / 2**63",
    "random.randrange(0, 9, 3)",
    "np.random.randint(0, 256, 2, np.uint8) + np.uint8(200)",
    "rng.integers(0, 2, 2, bool) + True",
    "rng.random(2, np.float32)",
    "rng.choice(items, 2, False, [0.6, 0.1, 0.3])",
    "rng.choice(np.eye(3)[:2], None, True, None, 1)",
    "rng.permutation(np.eye(3)[:2], 1)[0]",
]


def test_every_rule_is_tried():
    tables = samplers._NUMPY, samplers._PYTHON, samplers._SCIPY_CENTRED | samplers._SCIPY_STANDARD
    assert list(map(set, tables)) == [set(NUMPY), set(PYTHON), set(SCIPY)]


@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState, random.Random])
def test_a_rule_takes_the_first_parameters_of_its_sampler_under_their_names(kind):
    rules = samplers._PYTHON if kind is random.Random else samplers._NUMPY
    for name in rules.keys() & set(dir(kind)) - {"rand", "randn", "getrandbits", "random"}:
        sampler = getattr(kind, name)
        heading = sampler.__doc__.strip().partition(")")[0].partition("(")[2]  # older NumPy has no signatures
        real = list(
            inspect.signature(
                sampler if kind is random.Random else eval(f"lambda _, {heading}: 0")
            ).parameters.values()
        )
        own = list(inspect.signature(rules[name]).parameters.values())
        by_place = [x for x in own[1:] if x.kind is not x.KEYWORD_ONLY]
        assert [x.name for x in by_place] == [x.name for x in real[1 : len(by_place) + 1]], name
        for ours, theirs in zip(by_place, real[1:]):
            assert theirs.default in (ours.default, theirs.empty) or ours.default is ours.empty, name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", TRACED + UNUSUAL)
def test_the_graph_draws_what_the_library_does(call, tmp_path, monkeypatch):
    body = f"items = [5, 1, 7]; drawn = {call}; return {'items' if 'shuffle' in call else 'drawn'}"
    source = f"rng = np.random.default_rng(0)\ndef release(bit): {body}"
    release = module_of(source, tmp_path, monkeypatch).release
    model, rows = draws_of(of_a_bit(release, secret_seeds=True), DRAWS)
    assert call in UNUSUAL or (model.lifted[0].noise and not model.lifted[0].black_boxes)
    np.random.seed(1), random.seed(2)
    graph = np.array([np.ravel(output) for _, output in rows])
    real = np.array([np.ravel(release(bit)) for bit, _ in rows])
    assert graph.shape == real.shape and graph.dtype == real.dtype
    mixed = np.e ** np.arange(graph.shape[1])  # so that the joint law counts, and not only the margins
    for bit in (0, 1):
        chosen = np.array([row[0] == bit for row in rows])
        a, b = (draws[chosen] @ mixed for draws in (graph, real))
        assert stats.ks_2samp(a.round(9), b.round(9), method="asymp").pvalue > 1e-5
        assert all(np.mean(a == value) < 0.005 for value in set(a) - set(b))


def test_the_standard_shuffle_overwrites_the_rows_of_a_matrix():
    def release(bit):
        rows = np.array([[0, bit], [1, 0]])
        random.shuffle(rows)
        return rows[:, 0].sum()

    assert_chance(of_a_bit(release), "output == 0", 0.5)


def test_a_shuffled_series_is_shuffled_by_label():
    def release(bit):
        column = pd.Series([bit, 2, 3], [2, 1, 0])
        random.shuffle(column)
        return column[0]

    assert_chance(of_a_bit(release), "output == 3", 1 / 3)


@pytest.mark.parametrize(
    "sampler",
    [
        lambda rng, rare: rng.integers(rare, 1),
        lambda rng, rare: rng.uniform(2 * rare, 1),
        lambda rng, rare: rng.laplace(0, 1 - 2 * rare),
        lambda rng, rare: rng.choice(2, p=np.array([0.5, 0.5]) + 0.1 * rare),
        lambda rng, rare: rng.multinomial(2, np.array([0.6, 0.3, 0.1]) + 0.1 * rare)[0],
        lambda rng, rare: stats.uniform.rvs(0, 1 - 2 * rare),
    ],
)
def test_a_parameter_that_the_sampler_refuses_is_an_error_however_rare(sampler):
    kind = pv.Categorical("k", [0.5, 1e-7, 0.5 - 1e-7])
    program = pv.Program(dataset=[kind], function=lambda k: sampler(np.random.default_rng(), int(k == 1)))
    with pytest.raises(pv.ProgramError, match="k = 1"):
        pv.probability(program, "output > 0")


@pytest.mark.parametrize("noise", [lambda bit: np.random.laplace(0, 0), lambda bit: np.random.normal(0, bit)])
def test_noise_of_scale_zero_hides_nothing(noise):
    found = pv.mutual_information(of_a_bit(lambda bit: bit + noise(bit)), "bit", random_seed=1)
    assert found.interval[1] > 0.99
