import subprocess
import sys

import numpy as np
import pytensor
import pytest

from privana.engines.pymc import diagnostics, modes
from privana.engines.request import Request
from privana.errors import Declined
from privana.graph import build
from privana.graph.build import apply, gather, same
from privana.graph.families import BERNOULLI, EXPONENTIAL, NORMAL, UNIFORM
from tests.engines import calls


def normal(mu=0.0, std=1.0, shape=()):
    return build.random(NORMAL, "x", [mu, std], shape)


def noisy(signal, std, value):
    return same(apply("add", signal, normal(0.0, std)), value)


def sample(targets, *conditions, count=2):
    return calls.by_nuts(Request(targets, conditions), count, 1000, np.random.default_rng(0))


def test_a_hierarchical_posterior_matches_quadrature():
    spread = build.random(EXPONENTIAL, "spread", [1.0], ())
    x, coin = normal(0.0, spread, (3,)), build.random(BERNOULLI, "coin", [0.3], ())
    result = sample((spread, gather(x, 0), coin), noisy(build.reduce("sum", x), 2.0, 4.0))
    grid = np.linspace(0, 30, 30_001)
    variance = 3 * grid**2 + 4
    weight = np.exp(-grid - 8 / variance) / np.sqrt(variance)
    truths = np.average(grid, weights=weight), np.average(4 * grid**2 / variance, weights=weight), 0.3
    assert result.method == "nuts" and not set(result.groups[:1000]) & set(result.groups[1000:])
    for values, truth in zip(result.values, truths):
        error = np.sqrt((np.bincount(result.groups, values - values.mean()) ** 2).sum()) / 2000
        assert abs(values.mean() - truth) < 4 * error < 0.4


def test_two_modes_are_declined_even_with_one_chain():
    x = normal(0.3)
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pytest.raises(Declined, match="several modes"):
        sample((x,), noisy(apply("square", x), 0.3, 4.0), count=1)


def test_modes_hidden_in_a_sum_are_found_and_one_hill_passes():
    prior = np.random.default_rng(0).normal(size=(modes.STARTS, 50))

    def density(power):
        def of(x):
            gap = x.sum() ** power - 9
            return -(x @ x + gap**2) / 2, -x - gap * power * x.sum() ** (power - 1)

        return of

    np.testing.assert_allclose(modes.find(density(1), prior, np.ones(50))[0], 9 / 51, atol=1e-3)
    with pytest.raises(Declined, match="several modes"):
        modes.find(density(2), prior, np.ones(50))


@pytest.mark.parametrize(("shift", "scale"), [(1, 1), (0, 3)])
def test_chains_that_differ_in_place_or_spread_fail_r_hat(shift, scale):
    draws = np.random.default_rng(0).normal(size=(4000, 300))
    assert len(set(diagnostics.converged([draws], 4))) > 100
    draws[:1000, 207] = shift + scale * draws[:1000, 207]
    with pytest.raises(Declined, match="disagree"):
        diagnostics.converged([draws], 4)


def test_what_is_not_smooth_is_declined():
    x, bits = normal(shape=(3,)), build.random(BERNOULLI, "bits", [0.5], (3,))
    bounded = build.random(UNIFORM, "u", [0.0, 1.0], (3,))
    for condition, reason in [
        (noisy(build.reduce("sum", bits), 1.0, 2.0), "not smooth|discrete"),
        (noisy(build.reduce("max", x), 1.0, 2.0), "max, which is not smooth"),
        (apply("less", gather(x, 0), 0.0), "hard edge"),
        (same(build.reduce("sum", bounded), 1.0), "hard edge"),
    ]:
        with pytest.raises(Declined, match=reason):
            sample((x,), condition)


def test_declining_does_not_import_pymc():
    code = "import sys, privana.engines.pymc, privana.spec.pymc_prior; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
