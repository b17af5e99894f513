"""Exact chances of comparisons between continuous draws, against closed forms and SciPy's quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import privana as pv
from privana.budget import Budget
from privana.engines.comparisons.integrals import log_chances
from privana.engines.comparisons.laws import continuous
from privana.errors import Declined
from privana.graph import families

EXACT = {"method": "exact", "cores": 1}
INF = math.inf


def area(function, *kinks):
    cuts = [-INF, *sorted(kinks), INF]
    return sum(integrate.quad(function, a, b, epsabs=0, epsrel=1e-11)[0] for a, b in zip(cuts, cuts[1:]))


def laplace_density(x, scale):
    return math.exp(-abs(x) / scale) / (2 * scale)


def laplace_below(x, scale):
    return math.exp(x / scale) / 2 if x < 0 else 1 - math.exp(-x / scale) / 2


def on(function, values):
    return pv.Program(dataset=[pv.Constant("x", np.array(values, float))], function=function)


def by_argmax(x):
    return np.argmax(x + np.random.gumbel(0, 2, len(x)))


def by_loop(x):
    winner, best = None, -INF
    for i, score in enumerate(x):
        noisy = score + np.random.gumbel(0, 2)
        if noisy > best:
            winner, best = i, noisy
    return winner


@pytest.mark.parametrize("function", [by_argmax, by_loop])
def test_the_greatest_of_gumbel_scores_is_a_softmax(function):
    scores = np.linspace(-20, 9, 25)
    found = pv.probability(on(function, scores), "output == 3", **EXACT)
    assert found.exact
    assert found.value == pytest.approx(np.exp(scores[3] / 2) / np.exp(scores / 2).sum(), rel=1e-9)


def test_a_ranking_by_gumbel_scores_follows_plackett_and_luce():
    scores = np.array([0.0, 1, 3, -2, 0.5, 2])
    program = on(lambda x: np.argsort(x + np.random.gumbel(0, 1, 6))[::-1][:4], scores)
    weights = np.exp(scores)
    truth = np.prod(weights[:4] / (weights.sum() - np.cumsum([0, *weights[:3]])))
    found = pv.probability(program, "(output == np.arange(4)).all()", **EXACT)
    assert found.value == pytest.approx(truth, rel=1e-8)


def first_above(x):
    bar = 1 + np.random.laplace(0, 2)
    for i, query in enumerate(x):
        if query + np.random.laplace(0, 4) >= bar:
            return i
    return -1


def test_a_belief_after_sparse_vector():
    def likelihood(first):
        def at(bar):
            below = laplace_below(bar - first, 4) * laplace_below(bar - 3, 4)
            return laplace_density(bar - 1, 2) * below * laplace_below(-2 - bar, 4)

        return area(at, first, 3, 1, -2)

    x = pv.concatenate(pv.Bernoulli("secret", 0.3, 1), pv.Constant("rest", [3, -2]))
    seen = pv.Program(dataset=[x], function=first_above).given(output=2)
    truth = 0.3 * likelihood(1) / (0.3 * likelihood(1) + 0.7 * likelihood(0))
    assert pv.probability(seen, "secret[0] == 1", **EXACT).value == pytest.approx(truth, rel=1e-9)


def test_a_belief_after_the_compared_value_is_released():
    def release(secret):
        bar, noisy = np.random.laplace(0, 2), secret + np.random.laplace(0, 1)
        if 2 * secret + np.random.laplace(0, 3) >= bar:
            return None
        return noisy if noisy >= bar else None

    def likelihood(secret):
        def at(bar):
            return laplace_density(bar, 2) * laplace_below(bar - 2 * secret, 3) * (bar < 0.7)

        return laplace_density(0.7 - secret, 1) * area(at, 0, 0.7, 2)

    seen = pv.Program(dataset=[pv.Bernoulli("secret")], function=release).given(output=0.7)
    truth = likelihood(1) / (likelihood(0) + likelihood(1))
    assert pv.probability(seen, "secret == 1", **EXACT).value == pytest.approx(truth, rel=1e-9)
    assert pv.probability(seen, "output == 0.7", **EXACT).value == 1


def test_the_leakage_of_noisy_max_is_exact():
    program = pv.Program(dataset=[pv.Bernoulli("x", num_elements=3)], function=by_argmax)
    found = pv.epsilon(program, "x", **EXACT)
    assert found.exact
    assert found.value == pytest.approx(math.log((1 + 2 * math.e**0.5) / (1 + 2 * math.e**-0.5)), rel=1e-9)


def test_an_order_that_bounded_noise_cannot_make_is_impossible():
    program = on(lambda x: np.argmax(x + np.random.uniform(0, 1, 3)), [0, 1.5, 1.2])
    assert pv.probability(program, "output == 0", **EXACT).value == 0
    assert pv.probability(program, "output == 2", **EXACT).value == pytest.approx(0.7**2 / 2, rel=1e-10)


def test_an_overlap_as_narrow_as_rounding_is_neither_ruled_out_nor_in_the_way():
    program = on(lambda x: np.argmax(x + np.random.uniform(0, 1, 3)), [1e-14, 1, 0.5])
    assert pv.probability(program, "output == 2", **EXACT).value == pytest.approx(0.125)
    assert pv.probability(program, "output == 0", **EXACT).interval[1] > 0


def chance_of(limits, *laws):
    return log_chances([limits], [continuous(*law) for law in laws], Budget())[0]


@pytest.mark.parametrize("gap", [0, 3, 500, 1e5])
@pytest.mark.parametrize("scale", [1e-5, 0.3, 1e4])
def test_a_difference_of_laplace_draws_far_into_the_tail(gap, scale):
    a, b = max(scale, 1), min(scale, 1)
    truth = -gap / a + math.log((a * a - b * b * math.exp(gap / a - gap / b)) / (2 * (a * a - b * b)))
    laws = (families.LAPLACE, (0.0, 1.0)), (families.LAPLACE, (0.0, scale))
    for some in (laws, laws[::-1]):
        assert chance_of([(((0, 1.0), (1, -1.0)), gap, INF)], *some) == pytest.approx(truth, abs=1e-8)


def test_heavy_tails_and_sums_of_normals():
    cauchy, normal = (families.CAUCHY, (0.0, 1.0)), (families.NORMAL, (1.0, 2.0))
    assert chance_of([(((0, 1.0), (1, 1.0)), 7, INF)], cauchy, cauchy) == pytest.approx(
        stats.cauchy.logsf(3.5), abs=1e-8
    )
    three = ((0, 1.0), (1, -2.0), (2, 2.0))
    assert chance_of([(three, 400, INF)], *[normal] * 3) == pytest.approx(stats.norm.logsf(400, 1, 6))


@pytest.mark.parametrize("law", [(families.LAPLACE, (0.0, 1.0)), (families.EXPONENTIAL, (2.0,))])
def test_each_order_of_like_draws_is_as_likely(law):
    chain = [(((i, 1.0), (i + 1, -1.0)), 0, INF) for i in range(6)]
    assert chance_of(chain, *[law] * 7) == pytest.approx(-math.lgamma(8), abs=1e-8)


@pytest.mark.parametrize("gap", [10, 20, 300])
def test_a_chain_of_normals_is_right_in_the_tail_or_else_unknown(gap):
    steps = np.diff([9000, 6000, 3000, 0, gap])
    chain = [(((i, 1.0), (i + 1, -1.0)), step, INF) for i, step in enumerate(steps)]
    truth = stats.norm.logsf(gap / math.sqrt(2)) if gap < 100 else math.nan
    found = chance_of(chain, *[(families.NORMAL, (0.0, 1.0))] * 5)
    assert found == pytest.approx(truth, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize("seed", range(6))
def test_a_ranking_by_gumbel_noise_has_the_chance_of_plackett_and_luce(seed):
    scores = np.random.default_rng(seed).normal(0, 4, 7)
    chain = [(((i, 1.0), (i + 1, -1.0)), step, INF) for i, step in enumerate(np.diff(scores))]
    truth = (scores - np.logaddexp.accumulate(scores[::-1])[::-1]).sum()
    assert chance_of(chain, *[(families.GUMBEL, (0.0, 1.0))] * 7) == pytest.approx(truth, abs=1e-8)


def test_a_chain_whose_inner_rules_disagree_is_unknown():
    laws = [(families.LAPLACE, (0.4, 0.03)), (families.GUMBEL, (3.4, 1.0))]
    laws += [(families.UNIFORM, (-0.6, -0.57)), (families.UNIFORM, (-0.1, -0.07))]
    laws += [(families.LOGISTIC, (-0.2, 1.0)), (families.LAPLACE, (2.1, 1.0))]
    found = chance_of([(((i, -1.0), (i + 1, 1.0)), 0, INF) for i in range(5)], *laws)
    assert not abs(found + 88.606419) > 1e-5  # by SciPy's quadrature, given the third draw


def test_a_cycle_is_declined():
    ring = [(((a, 1.0), (b, -1.0)), -1, INF) for a, b in ((0, 1), (1, 2), (0, 2))]
    with pytest.raises(Declined, match="cycle"):
        chance_of(ring, *[(families.LAPLACE, (0.0, 1.0))] * 3)
