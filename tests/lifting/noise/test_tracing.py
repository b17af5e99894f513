"""Noise becomes random variables with the law of the real sampler, and seeded noise is no noise."""

import functools
import random
import secrets

import numpy as np
import pytest
from numpy.random import laplace
from scipy import stats

import privana as pv
from privana.values.equality import dissect
from tests.lifting.agreement import assert_agrees, draws_of, lifted, program_of

rng = np.random.default_rng()
legacy = np.random.RandomState()
python = random.Random()
DRAWS = 1500


def shuffled(shuffle, items):
    shuffle(items)
    return items[0] + 3 * items[1]


class Mechanism:
    def __init__(self, scale):
        self.noise = functools.partial(np.random.default_rng().laplace, scale=scale)

    def __call__(self, value):
        return value + self.noise()


mechanism = Mechanism(2)
SAMPLERS = [
    lambda n: laplace(n, 2),
    lambda n: np.random.normal(scale=n + 1, loc=3),
    lambda n: rng.logistic(n, 2) + rng.gumbel(1, 3),
    lambda n: np.random.randn(2).sum() + rng.standard_normal() + legacy.rand(2, 2).sum(),
    lambda n: rng.lognormal(0.5, 0.3) + rng.standard_t(4),
    lambda n: rng.standard_cauchy(),
    lambda n: rng.uniform(-n, 2),
    lambda n: rng.exponential(3) - rng.gamma(2, 3),
    lambda n: rng.beta(2, 5) + rng.weibull(1.5) / 5,
    lambda n: rng.chisquare(3),
    lambda n: rng.binomial(n, 0.3) + rng.binomial(1, n / 5),
    lambda n: rng.poisson(n) + rng.geometric(0.4),
    lambda n: rng.negative_binomial(3, 0.6),
    lambda n: rng.integers(3) + rng.integers(-1, 1, endpoint=True),
    lambda n: np.random.randint(n, 7),
    lambda n: rng.multinomial(5, [0.2, 0.3, 0.5])[1],
    lambda n: rng.choice(4) + np.random.choice([0, 10], p=[0.8, 0.2]),
    lambda n: random.choices([0, 1, 2], weights=np.arange(18).reshape(6, 3)[n] ** 2)[0],
    lambda n: rng.choice([1, 2], p=np.array([n, 1]) / (n + 1)),
    lambda n: int(rng.choice(["a", "b"], p=[0.3, 0.7]) == "a"),
    lambda counts: rng.choice(np.arange(6) * counts, 4, replace=False).sum(),
    lambda n: rng.permutation(4)[:2].sum() + np.random.permutation([n, 9])[0],
    lambda n: shuffled(rng.shuffle, np.array([n, 0, 7])),
    lambda n: shuffled(random.shuffle, [n, 0, 7]),
    lambda n: random.random() + python.uniform(2, 1) + random.gauss(0, 0.2),
    lambda n: random.expovariate(0.5) + random.gammavariate(2, 0.5),
    lambda n: random.weibullvariate(2, 5) + random.betavariate(1, 3) + random.lognormvariate(0, 0.1),
    lambda n: random.randint(1, 3) + random.randrange(2) + random.getrandbits(1),
    lambda n: random.choice([n, 9]) + sum(random.sample(range(4), 2)),
    lambda n: sum(random.choices([0, 1, n], weights=[5, 1, 2], k=3)),
    lambda n: stats.norm.rvs(n, 2) + stats.laplace(scale=2).rvs(),
    lambda n: stats.norm(n, 0.5).rvs(size=2).sum(),
    lambda n: stats.uniform.rvs(2, 3) + stats.expon.rvs(scale=2, random_state=rng),
    lambda n: stats.gamma.rvs(2, loc=1, scale=2) + stats.lognorm.rvs(0.5, scale=3),
    lambda n: stats.dlaplace.rvs(0.7) + stats.bernoulli.rvs(0.3),
    lambda n: stats.randint.rvs(0, 3) + stats.poisson.rvs(2, loc=n) + stats.geom.rvs(0.5),
    lambda n: mechanism(n) + sum(map(mechanism, [0, 0])),
    lambda bits: sum(b if random.random() < 0.7 else random.randint(0, 1) for b in bits),
    lambda n: rng.geometric(1 / n) if n else 0,
]


@pytest.mark.parametrize("function", SAMPLERS)
def test_noise_is_traced_with_the_law_of_the_real_sampler(function):
    model, rows = draws_of(program_of(function, secret_seeds=True), DRAWS)
    assert model.lifted[0].black_boxes == () and model.lifted[0].noise, model.lifted[0].black_boxes
    np.random.seed(0), random.seed(0), legacy.seed(1), python.seed(1)
    rng.bit_generator.state = np.random.PCG64(np.random.PCG64(0).random_raw(2)).state  # not guessable
    real = [dissect(function(*arguments))[1][0] for *arguments, _ in rows]
    assert stats.ks_2samp([row[-1] for row in rows], real, method="asymp").pvalue > 1e-4


def reseeds(n):
    np.random.seed(7)
    random.seed(1)
    return n + np.random.laplace() + random.random() + stats.norm.rvs()


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n + np.random.default_rng(7).laplace(),
        lambda n: n + np.random.Generator(np.random.PCG64(7)).normal(size=2),
        lambda n: n + random.Random(7).random() + stats.norm.rvs(random_state=3),
        reseeds,
    ],
)
def test_a_constant_seed_gives_no_noise(function):
    found = assert_agrees(function, count=10)
    assert not found.noise and "no noise" in found.assumptions[0]


def test_a_seeded_generator_in_a_random_branch_is_still_no_noise():
    def release(bits):
        seeded = np.random.default_rng(1)
        return [seeded.random() for bit in bits if bit]

    assert_agrees(release, count=30, traced=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n + np.random.default_rng().laplace(),
        lambda n: n + secrets.randbelow(3) + secrets.choice([0, 1]),
    ],
)
def test_a_fresh_generator_is_noise_and_needs_no_assumption(function):
    found = lifted(function)
    assert found.noise and not found.black_boxes and not found.assumptions


def test_unknown_noise_is_a_noisy_black_box_even_when_it_is_rare():
    def release(n):
        return n + (rng.zipf(30) > 1)

    (note,) = lifted(release).black_boxes
    assert note.what == "the call of zipf" and note.noisy


@pytest.mark.parametrize(
    "function", [lambda n: laplace(n) + rng.random(), lambda n: rng.zipf(2) + np.random.zipf(2) + n]
)
def test_the_users_generators_are_left_as_they_were(function):
    def states():
        return (
            rng.bit_generator.state,
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    before = states()
    draws_of(program_of(function), 100)
    assert states() == before


def test_noise_has_names_that_the_priors_do_not():
    prior = pv.Normal("laplace_noise", 0, 1)
    model, _ = draws_of(pv.Program(dataset=[prior], function=lambda x: x + laplace()), 1)
    assert model.lifted[0].noise[0].name == "laplace_noise_2"
