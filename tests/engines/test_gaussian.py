import numpy as np
import pytest

from privana.engines.gaussian import posterior as gaussian
from privana.engines.request import Request
from privana.errors import Declined, ImpossibleObservation
from privana.graph import build
from privana.graph.build import apply, gather, same
from privana.graph.families import BERNOULLI, LAPLACE, NORMAL


def normal(mu=0.0, std=1.0, n=None):
    return build.random(NORMAL, "x", [mu, std], () if n is None else (n,))


def total(x):
    return build.reduce("sum", x)


def mean(x):
    return apply("divide", total(x), x.size)


def moments(target, *conditions):
    result = gaussian.joint(Request((target,), conditions))
    return pytest.approx((result.mean[0], result.covariance[0, 0]), rel=1e-9, abs=1e-13)


def test_a_sum_can_be_observed():
    x = normal(n=3)
    assert moments(gather(x, 0), same(total(x), 3.0)) == (1, 2 / 3)
    assert moments(total(x)) == (0, 3)


def test_a_mean_of_many_records_far_out_in_the_tail():
    x = normal(35.0, 2.0, 200_000)
    assert moments(gather(x, 0), same(mean(x), 44.0)) == (44, 4 * (1 - 1 / 200_000))


def test_an_unrolled_loop():
    x, running = normal(n=3000), build.const(0.0)
    for i in range(3000):
        running = apply("add", running, gather(x, i))
    assert moments(gather(x, 7), same(running, 6000.0)) == (2, 1 - 1 / 3000)


def test_a_noisy_release_for_each_record_under_a_shared_mean():
    n, mu = 20_000, normal(0.0, 1e6)
    seen = np.random.default_rng(0).normal(5, 2, n)
    release = apply("add", normal(mu, 1.0, n), normal(0.0, 2.0, n))
    precision = 1e-12 + n / 5
    assert moments(mu, same(release, seen)) == (seen.sum() / 5 / precision, 1 / precision)


def test_differencing_determines_a_record_exactly():
    x = normal(5e4, 1e4, 50_000)
    conditions = same(total(x), 2.5e9), same(total(gather(x, np.arange(1, 50_000))), 2.5e9 - 61_000)
    result = gaussian.joint(Request((gather(x, 0),), conditions))
    assert result.mean[0] == pytest.approx(61_000, rel=1e-7) and result.covariance[0, 0] == 0


@pytest.mark.parametrize("rows, columns", [(2, 3), (60, 70)])
def test_redundant_margins_agree_or_are_impossible(rows, columns):
    x = build.reshape(normal(n=rows * columns), (rows, columns))
    table = np.random.default_rng(1).normal(size=(rows, columns))
    margins = same(total(x), table.sum(1)), same(total(build.rearrange(x, np.transpose)), table.sum(0))
    expected = table[0].mean() + table[:, 0].mean() - table.mean(), (1 - 1 / rows) * (1 - 1 / columns)
    assert moments(gather(x, 0), *margins, same(total(total(x)), table.sum())) == expected
    with pytest.raises(ImpossibleObservation):
        moments(gather(x, 0), *margins, same(total(total(x)), table.sum() + 1e-4))


def test_a_release_that_is_always_zero_tells_nothing():
    x = normal(3.0, 1.0, 49)
    nothing = total(apply("subtract", x, mean(x)))
    assert moments(gather(x, 0), same(nothing, 0.0)) == (3, 1)
    assert moments(gather(x, 0), same(nothing, 2e-14)) == (3, 1)
    with pytest.raises(ImpossibleObservation):
        moments(gather(x, 0), same(nothing, 1.0))


def test_centred_records_leave_only_the_mean_unknown():
    x, seen = normal(n=5000), np.linspace(-1, 1, 5000)
    assert moments(gather(x, 0), same(apply("subtract", x, mean(x)), seen)) == (-1, 1 / 5000)


def test_noisy_running_sums_match_the_kalman_filter():
    n = 5000
    sums, seen = build.cumsum(normal(n=n)), np.random.default_rng(2).normal(size=n).cumsum()
    level = variance = 0.0
    for value in seen:
        gain = (variance + 1) / (variance + 1 + 9)
        level, variance = level + gain * (value - level), (variance + 1) * (1 - gain)
    assert moments(gather(sums, n - 1), same(apply("add", sums, normal(0.0, 3.0, n)), seen)) == (
        level,
        variance,
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_match_dense_conditioning(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 120 if seed % 3 == 0 else 9, size=2)
    std, noise = rng.uniform(0.1, 5, n), rng.uniform(0.1, 2, m) * (rng.random(m) < seed % 2 * 0.7)
    weights = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < 0.6)
    x = normal(normal(1.0, 2.0), std, n)
    release = apply("add", total(apply("multiply", weights, x)), normal(0.0, noise, m))
    root = np.c_[np.full(n, 2.0), np.diag(std), np.zeros((n, m))]
    design = weights @ root + np.c_[np.zeros((m, n + 1)), np.diag(noise)]
    shift = design @ rng.normal(size=n + m + 1)
    gain = root @ np.linalg.pinv(design, 1e-12)
    result = gaussian.joint(Request((x,), (same(release, weights.sum(1) + shift),)))
    np.testing.assert_allclose(result.mean, 1 + gain @ shift, atol=1e-8)
    np.testing.assert_allclose(result.covariance, (root - gain @ design) @ root.T, atol=1e-8)


@pytest.mark.parametrize("ratio", [1e3, 1e6, 1e8, 1e11])
def test_scales_far_apart_are_right_or_declined(ratio):
    wide, narrow = normal(0.0, ratio), normal()
    conditions = same(apply("add", wide, narrow), 3.0), same(apply("subtract", wide, narrow), 1.0)
    try:
        assert moments(narrow, *conditions) == (1, 0)
    except Declined:
        assert ratio > 1e6


@pytest.mark.parametrize("n", [5, 300])
def test_draws_keep_the_observation_and_carry_other_targets_forward(n):
    x, coin = normal(normal(), 1.0, n), build.random(BERNOULLI, "coin", [0.3], ())
    child = build.random(LAPLACE, "child", [gather(x, 0), 1.0], ())
    request = Request((x, coin, child, apply("square", gather(x, 1)), normal(7.0)), (same(mean(x), 2.0),))
    draws = gaussian.sample(request, 4000, np.random.default_rng(0))
    np.testing.assert_allclose(draws.values[0].mean(1), 2, rtol=1e-11)
    np.testing.assert_array_equal(draws.values[3], draws.values[0][:, 1] ** 2)
    for values, truth in zip(draws.values[1:], (0.3, 2, 4 + 1 - 1 / n, 7)):
        assert abs(values.mean() - truth) < 4 * values.std() / np.sqrt(4000)


def test_declines_with_the_cause():
    x, laplace = normal(n=3), build.random(LAPLACE, "noise", [0.0, 1.0], ())
    for condition, reason in [
        (apply("less", total(x), 1), "not an equality"),
        (same(apply("add", total(x), laplace), 1.0), "'noise', which is not Normal"),
        (same(build.reduce("max", x), 1.0), "max, which is not linear"),
        (same(total(build.cast(x, int)), 1.0), "not linear"),
        (same(total(x), np.nan), "missing"),
    ]:
        with pytest.raises(Declined, match=reason):
            gaussian.joint(Request((x,), (condition,)))


@pytest.mark.parametrize("n", [3, 500])
def test_two_reads_of_one_element_are_equal_to_the_last_bit(n):
    x = normal(normal(), 1.0, n)
    top = build.reduce("max", build.stack([gather(x, 0), apply("multiply", gather(x, 1), 1.0), gather(x, 2)]))
    request = Request((apply("equal", gather(x, 0), top),), (same(total(x), 2.0),))
    (wins,) = gaussian.sample(request, 4000, np.random.default_rng(0)).values
    assert abs(wins.mean() - 1 / 3) < 4 * np.sqrt(2 / 9 / 4000)
