"""Estimators from draws and quadrature, against closed forms and SciPy's integrator."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from privana.budget import Budget
from privana.measures import learning, ratios
from privana.measures.capacity import counted_capacity, shannon_capacity
from privana.measures.counting import counted, counted_entropy
from privana.measures.divergence import Frequencies, divergence
from privana.measures.mixtures import Mixture, Noise, integrated
from privana.measures.scores import FewGuesses, Information, OneGuess, Pairs, entropy


def holds(bracket, truth):
    low, high = bracket.interval
    return low - 1e-12 <= truth <= high + 1e-12


def dense(codes):
    return np.unique(codes, return_inverse=True)[1]


def draws_of(joint, count, rng):
    cells = rng.choice(joint.size, count, p=joint.ravel())
    return dense(cells // joint.shape[1]), dense(cells % joint.shape[1])


@pytest.mark.parametrize("score", [Information(), OneGuess(), FewGuesses()], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize(
    "outputs, secrets, strength", [(3, 2, 1.0), (200, 5, 0.3), (30, 4, 0.0), (3000, 2, 0.5)]
)
def test_counting_covers_the_truth(score, outputs, secrets, strength):
    rng = np.random.default_rng(0)
    joint = np.outer(rng.random(outputs), rng.random(secrets) + 0.3)
    joint *= np.exp(strength * rng.normal(size=joint.shape))
    joint /= joint.sum()
    truth = score.mean(Pairs.grid(outputs, secrets), joint.ravel())
    assert sum(holds(counted(score, *draws_of(joint, 3000, rng)), truth) for _ in range(60)) >= 53


def test_outputs_that_never_repeat_give_only_a_lower_bound():
    secrets = np.random.default_rng(0).integers(2, size=2000)
    found = counted(Information(), np.arange(2000), secrets)
    assert found.interval[0] == 0 and found.interval[1] >= 1 and found.bound == "lower"


def test_repeated_draws_of_a_chain_are_not_taken_for_evidence():
    rng = np.random.default_rng(0)
    outputs, secrets = np.repeat(rng.integers(30, size=200), 20), np.repeat(rng.integers(2, size=200), 20)
    assert holds(counted(Information(), dense(outputs), secrets, np.arange(4000) // 20), 0.0)


def test_entropy_covers_the_truth_even_when_most_values_are_unseen():
    rng = np.random.default_rng(0)
    for count in (4, 300, 100_000):
        p = rng.dirichlet(np.ones(count))
        assert (
            sum(holds(counted_entropy(dense(rng.choice(count, 2000, p=p))), entropy(p)) for _ in range(10))
            >= 9
        )


def test_divergence_covers_the_truth():
    rng = np.random.default_rng(0)
    after, before = rng.dirichlet(np.ones(20)), rng.dirichlet(np.full(20, 5))
    truth = stats.entropy(after, before, base=2)
    found = [
        divergence(*(Frequencies(rng.choice(20, 3000, p=p)) for p in (after, before)), "") for _ in range(40)
    ]
    assert sum(holds(bracket, truth) for bracket in found) >= 37
    assert max(bracket.half_width for bracket in found) < 0.12


def test_counted_capacity_covers_the_truth():
    rng = np.random.default_rng(0)
    channel = rng.dirichlet(np.ones(6), 4)
    for shannon, truth in [
        (True, shannon_capacity(channel)[1]),
        (False, math.log2(channel.max(axis=0).sum())),
    ]:
        _, found = counted_capacity(*draws_of(channel.T / 4, 50_000, rng), None, shannon)
        assert holds(found, truth) and found.half_width < 0.03


def two_points(law):
    return Mixture.of(
        np.array([[0.0], [0.8]]), np.zeros(2), np.arange(2), np.array([0.7, 0.3]), Noise((law,))
    )[0]


@pytest.mark.parametrize(
    "law",
    [stats.norm(), stats.laplace(), stats.cauchy(), stats.uniform(-1, 2), stats.expon()],
    ids=lambda x: x.dist.name,
)
def test_quadrature_matches_scipy(law):
    def best(y):
        return max(0.7 * law.pdf(y), 0.3 * law.pdf(y - 0.8))

    cuts = [-np.inf, -1, -0.2, 0, 0.8, 1, 1.8, 5, np.inf]
    truth = sum(integrate.quad(best, a, b, epsabs=1e-11)[0] for a, b in zip(cuts, cuts[1:]))
    assert integrated(OneGuess(), two_points(law), Budget())[0] == pytest.approx(truth, abs=2e-8)


def test_epsilon_of_noise():
    assert ratios.mixture_epsilon(two_points(stats.laplace()), 0.0).interval == pytest.approx((0.8, 0.8))
    for law in (stats.norm(), stats.uniform(-1, 2)):
        assert ratios.mixture_epsilon(two_points(law), 0.0).value == math.inf


def test_sampled_epsilon_is_a_close_lower_bound():
    outputs, secrets = draws_of(np.array([[3, 1], [1, 3]]) / 8, 20_000, np.random.default_rng(0))
    low, high = ratios.sampled_epsilon([outputs], secrets, None).interval
    assert 0.95 < low < math.log(3) and high == math.inf


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.99])
def test_a_trained_attacker_nearly_reaches_gaussian_information(correlation):
    rng = np.random.default_rng(0)
    secret, noise = rng.normal(size=(2, 3000, 1))
    output = np.exp(correlation * secret + math.sqrt(1 - correlation**2) * noise)
    truth, found = -math.log2(1 - correlation**2) / 2, learning.learnt_information(output, secret, None, rng)
    assert holds(found, truth) and found.value == pytest.approx(truth, abs=0.03 + 0.03 * truth)


def test_differential_entropy_covers_the_truth():
    rng = np.random.default_rng(0)
    for points, truth in [
        (rng.exponential(size=(4000, 1)), 1 / math.log(2)),
        (rng.random((4000, 2)) * 2, 2.0),
    ]:
        found = learning.neighbour_entropy(points, None)
        assert holds(found, truth) and found.half_width < 0.15
