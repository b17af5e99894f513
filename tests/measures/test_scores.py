"""Exact measures of a channel, against qif and against the inequalities that they obey."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privana.measures import capacity, gaussian, ratios
from privana.measures.scores import FewGuesses, Gain, Information, OneGuess, Pairs, entropy

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds = st.integers(0, 2**32)


def random_channel(rng, secrets=None, holes=0.3):
    shape = secrets or rng.integers(2, 9), rng.integers(1, 9)
    channel = rng.random(shape) * (rng.random(shape) > holes)
    channel[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] += 0.1
    return channel / channel.sum(axis=1, keepdims=True)


def cells_of(prior, channel):
    joint = (prior[:, None] * channel)[:, channel.any(axis=0)].T
    return Pairs(*joint.nonzero()), joint[joint > 0]


def measure(score, prior, channel):
    return score.mean(*cells_of(prior, channel))


@pytest.mark.parametrize("seed", range(25))
def test_measures_equal_those_of_qif(seed):
    qif = pytest.importorskip("qif").measure
    rng = np.random.default_rng(seed)
    channel = random_channel(rng)
    prior, gain = rng.dirichlet(np.ones(len(channel))), rng.random((4, len(channel)))
    pairs = [
        (entropy(prior), qif.shannon.prior(prior)),
        (measure(Information(), prior, channel), qif.shannon.add_leakage(prior, channel)),
        (measure(OneGuess(), prior, channel), qif.bayes_vuln.posterior(prior, channel)),
        (-measure(FewGuesses(), prior, channel), qif.guessing.posterior(prior, channel)),
        (measure(Gain(gain), prior, channel), qif.g_vuln.posterior(gain, prior, channel)),
        (2 ** capacity.bayes_capacity(channel)[1], qif.bayes_vuln.mult_capacity(channel)),
    ]
    for ours, theirs in pairs:
        assert ours == pytest.approx(theirs, abs=1e-9)


@seeded
@given(seeds)
def test_processing_an_output_never_helps_and_measures_keep_their_bounds(seed):
    rng = np.random.default_rng(seed)
    channel = random_channel(rng)
    processed = channel @ random_channel(rng, channel.shape[1])
    prior = rng.dirichlet(np.ones(len(channel)))
    for score in (Information(), OneGuess(), FewGuesses(), Gain(rng.normal(size=(3, len(prior))))):
        chain = [score.blind(prior), measure(score, prior, processed), measure(score, prior, channel)]
        assert (np.diff([*chain, score.perfect(prior)]) > -1e-12).all()
        assert measure(score, prior, np.eye(len(prior))) == pytest.approx(score.perfect(prior))


@seeded
@given(seeds)
def test_information_is_below_capacity_which_is_below_epsilon(seed):
    rng = np.random.default_rng(seed)
    channel = random_channel(rng, holes=rng.choice([0.0, 0.3]))
    prior = rng.dirichlet(np.ones(len(channel)))
    worst, shannon, most = capacity.shannon_capacity(channel)
    epsilon = ratios.table_epsilon(*cells_of(prior, channel), 0.0, "").value
    used = channel[:, channel.any(axis=0)]
    with np.errstate(divide="ignore"):
        assert epsilon == pytest.approx(np.log(used.max(axis=0) / used.min(axis=0)).max(), abs=1e-12)
    assert most - shannon < 1e-9
    assert measure(Information(), worst, channel) == pytest.approx(shannon, abs=1e-12)
    chain = [measure(Information(), prior, channel), shannon, capacity.bayes_capacity(channel)[1]]
    assert (np.diff([*chain, epsilon / math.log(2)]) > -1e-9).all()


def test_capacity_of_the_z_channel():
    prior, value, _ = capacity.shannon_capacity(np.array([[1, 0], [0.5, 0.5]]))
    assert value == pytest.approx(math.log2(1.25), abs=1e-10)
    assert prior == pytest.approx([0.6, 0.4], abs=1e-6)


def test_capacity_converges_where_rows_are_nearly_alike():
    x, y = np.linspace(-3, 3, 200), np.linspace(-9, 9, 300)
    channel = np.exp(-((x[:, None] - y) ** 2) / 2)
    _, value, most = capacity.shannon_capacity(channel / channel.sum(axis=1, keepdims=True))
    assert 0 <= most - value < 1e-9


def test_a_cut_support_never_proves_an_infinite_epsilon():
    cells, weights = cells_of(np.array([0.5, 0.5]), np.array([[0.75, 0.25, 1e-13], [0.25, 0.75, 0]]))
    assert ratios.table_epsilon(cells, weights, 0.0, "").value == math.inf
    assert ratios.table_epsilon(cells, weights, 1e-12, "").interval == pytest.approx((math.log(3), math.inf))


def test_gaussian_closed_forms():
    mixing = np.array([[1.0, 0, 0], [1, 2, 0], [2e6, 4e6, 0], [0, 0, 0]])
    assert gaussian.mutual_information(mixing.T, 1) == pytest.approx(math.log2(1.25) / 2)
    differencing = np.array([[1.0, 0], [1, 300], [0, 300]])
    assert gaussian.mutual_information(differencing.T, 1) == math.inf
    assert gaussian.differential_entropy(np.array([[2.0]])) == pytest.approx(
        math.log2(8 * math.pi * math.e) / 2
    )
    one, zero = np.ones((1, 1)), np.zeros(1)
    expected = (math.log(2) + 1.25 / 2 - 0.5) / math.log(2)
    assert gaussian.divergence(zero + 1, one / 2, zero, one) == pytest.approx(expected)
    assert gaussian.divergence(zero, 0 * one, zero, one) == math.inf
