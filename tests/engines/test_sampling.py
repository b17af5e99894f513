"""The samplers against closed forms, judged in their own standard errors."""

import math
import time

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import privana as pv
from privana.budget import Budget
from privana.engines.request import Request
from privana.estimate import student
from privana.lifting.model import analyse
from tests.engines import calls


def draw(program, quantity, method="mcmc", seed=0, draws=500, **options):
    def work(model):
        request = Request((model.number(quantity),), model.conditions)
        return calls.sample(request, 4, draws, method, np.random.default_rng(seed), Budget(**options))

    return analyse(program, work)


def errors_off(found, truth):
    """The miss in standard errors, and the number of groups."""
    values = found.values[0].astype(float)
    groups = np.arange(len(values)) if found.groups is None else found.groups
    means = np.bincount(groups, values) / np.bincount(groups)
    return (values.mean() - truth) / (means.std(ddof=1) / math.sqrt(len(means)) + 1e-12), len(means)


def seen(inputs, function, output):
    return pv.Program(dataset=inputs, function=function).given(output=output)


def opaque(function):
    """The same function, as a black box."""
    return lambda x: function(np.frombuffer(x.astype(float).tobytes()))


def posterior_mean(values, weights):
    return np.sum(values * weights) / np.sum(weights)


def normals(n):
    return [pv.Normal("x", num_elements=n)]


def bits(n, p=0.5):
    return [pv.Bernoulli("x", p, num_elements=n)]


def shared_noise(x):
    noise = np.random.normal()
    return x[0] + noise, x[1] + noise


def two_means(flag, x):
    return x[flag == 1].sum() / flag.sum()


K = np.arange(4)
ANGLE = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
ELLIPSE = 4 * np.cos(ANGLE) ** 2
HAZARD = stats.norm.pdf([0.5, 1.5]) / stats.norm.cdf([0.5, 1.5])
SCALE = np.arange(0.0005, 10, 0.001)
DICE = [pv.DiscreteUniform("x", 1, 6, num_elements=2)]
CASES = {
    "sum of Normals": (seen(normals(3), sum, 3.0), "x[0]", 1),
    "its variance": (seen(normals(3), sum, 3.0), "(x[0] - 1) ** 2", 2 / 3),
    "two dice": (seen(DICE, sum, 10), "x[0] == 4", 1 / 3),
    "three bits": (seen(bits(3), sum, 1), "x[0]", 1 / 3),
    "a negative value": (seen([pv.Categorical("x", [0.5, 0.5], [-3, 3])], lambda x: x, -3), "x == -3", 1),
    "an observed input": (pv.Program(dataset=normals(2), function=sum).given("x[0] == 3"), "output", 3),
    "a rare count": (seen(bits(16, 0.05), np.sum, 8), "x[0]", 0.5),
    "a far sum of uniforms": (seen([pv.Uniform("x", num_elements=10)], np.sum, 9.5), "x[0]", 0.95),
    "who holds the maximum": (seen([pv.Uniform("x", num_elements=10)], np.max, 0.9), "x[0] == 0.9", 0.1),
    "a mean and a spread": (seen(normals(8), lambda x: (x.mean(), x.std()), (1.0, 2.0)), "x[0] ** 2", 5),
    "a curved surface": (
        seen(normals(2), lambda x: x[0] ** 2 + 9 * x[1] ** 2, 4.0),
        "x[0] ** 2",
        posterior_mean(ELLIPSE, np.exp(-ELLIPSE / 2 - (4 - ELLIPSE) / 18)),
    ),
    "slopes under or": (
        pv.Program(dataset=normals(2), function=sum).given("x[0] == 1 or 3 * x[1] == 1.5"),
        "abs(x[0] - 1) < 1e-3",
        stats.norm.pdf(1) / (stats.norm.pdf(1) + stats.norm.pdf(0.5) / 3),
    ),
    "a rare point mass": (seen(normals(2), lambda x: 1.0 if x[0] > 5 else x[1], 1.0), "x[0] > 5", 1),
    "a rare switch": (
        seen([pv.Bernoulli("flag", 1e-6), *bits(20)], lambda flag, x: np.where(flag == 1, 1, x), [1] * 20),
        "flag",
        1e-6 / (1e-6 + 0.5**20),
    ),
    "a rare flag on any one record": (
        seen([pv.Bernoulli("flag", 1e-6, num_elements=6), *normals(6)], lambda f, x: sum(x + 30 * f), 30.0),
        "flag[5]",
        1 / 6,
    ),
    "an implied alternative": (
        pv.Program(dataset=normals(2), function=sum).given("x[0] == 1 or x[1] > 0").given("2 * x[0] == 2"),
        "x[1] > 0",
        0.5,
    ),
    "all top-coded": (
        seen([pv.Exponential("x", 1, num_elements=5)], lambda x: np.minimum(x, 2).mean(), 2.0),
        "x[0]",
        3,
    ),
    "a discrete input under a density": (
        seen([pv.Bernoulli("flag", 0.5, num_elements=3), *normals(3)], two_means, 1.5),
        "flag.sum()",
        posterior_mean(K[1:], stats.binom.pmf(K[1:], 3, 0.5) * stats.norm.pdf(1.5, 0, K[1:] ** -0.5)),
    ),
    "shared noise": (seen(DICE, shared_noise, (2.5, 4.5)), "x[0]", 2.5),
    "the maximum of noisy values": (
        seen(bits(3), lambda x: np.max(x + np.random.normal(size=3)), 1.5),
        "x.sum()",
        posterior_mean(
            K,
            stats.binom.pmf(K, 3, 0.5)
            * (stats.norm.cdf(0.5) / stats.norm.cdf(1.5)) ** K
            * (K * HAZARD[0] + (3 - K) * HAZARD[1]),
        ),
    ),
    "an unread record": (
        seen([pv.Bernoulli("x", pv.Beta("rate", 2, 18), num_elements=13)], lambda x: x[1:].sum(), 10),
        "x[0]",
        12 / 32,
    ),
    "many independent parts": (
        seen(bits(100, 0.3), lambda x: x + np.random.laplace(size=100), [0.8] * 100),
        "x[0]",
        1 / (1 + 7 / 3 * math.exp(-0.6)),
    ),
    "two roots": (seen(normals(1), lambda x: x[0] ** 2, 4.0), "x[0] > 0", 0.5),
    "a factor that may be zero": (
        seen([pv.DiscreteUniform("k", 0, 2)], lambda k: k * np.random.normal(1, 1), 1.5),
        "k == 1",
        stats.norm.pdf(0.5) / (stats.norm.pdf(0.5) + stats.norm.pdf(0.25) / 2),
    ),
    "one record takes a heavy-tailed total": (
        seen([pv.Prior("x", pm.LogNormal.dist(0, 1), num_elements=3)], np.sum, 300.0),
        "x[0]",
        100,
    ),
    "densities without a bound": (
        seen([pv.Beta("x", 0.2, 0.2, num_elements=2)], np.sum, 0.6),
        "x[0] > 0.3",
        0.5,
    ),
    "a black box": (seen([pv.Uniform("x", num_elements=4)], opaque(max), 0.8), "x[0]", 0.5),
    "a black box that is affine but for a far cap": (
        seen(normals(2), opaque(lambda x: min(x.sum(), 6.0)), 6.0),
        "x.sum()",
        2**0.5 * stats.norm.pdf(18**0.5) / stats.norm.sf(18**0.5),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_mcmc_is_right(name):
    program, quantity, truth = CASES[name]
    found = draw(program, quantity)
    assert "mcmc" in found.method and len(found.values[0]) == 2000
    assert abs(errors_off(found, truth)[0]) < 4


@pytest.mark.parametrize("name", ["two dice", "sum of Normals", "many independent parts", "shared noise"])
def test_rejection_is_right(name):
    program, quantity, truth = CASES[name]
    found = draw(program, quantity, "forward")
    assert (found.method, found.groups) == ("rejection", None)
    assert abs(errors_off(found, truth)[0]) < 4


def test_the_neck_of_a_funnel_is_reached():
    x = pv.Normal("x", 0, pv.Exponential("scale", 1), num_elements=6)
    program = seen([x], lambda x: x + np.random.normal(0, 0.3, 6), [0.1] * 6)
    truth = posterior_mean(SCALE < 0.02, np.exp(-SCALE) * stats.norm.pdf(0.1, 0, np.hypot(SCALE, 0.3)) ** 6)

    def work(model):
        request = Request((model.number("scale < 0.02"),), model.conditions)
        return calls.batches(request, "mcmc", 4096)[0]

    assert abs(errors_off(analyse(program, work), truth)[0]) < 4


def test_an_affine_black_box_is_solved_though_its_results_repeat_each_other():
    years, runs = np.arange(6.0), []

    def fitted(x):
        runs.append(1)
        return np.polyval(np.polyfit(years, x, 1), years)

    found = draw(seen(normals(6), opaque(fitted), 1 + years / 2), "(x[0] - 1) ** 2")
    assert (
        found.window is None and len(runs) < 3000 + found.count
    )  # the real code runs once for each draw that is kept
    assert abs(errors_off(found, 1 - 1 / 6 - 2.5**2 / 17.5)[0]) < 4


def test_a_query_on_a_noisy_black_box_stops_soon_after_its_tolerance():
    program = seen(bits(6), opaque(lambda x: int(x.sum()) + np.random.bytes(1)[0] % 12), 6)
    found = pv.probability(program, "x[0] == 1", random_seed=0, cores=1)
    assert found.method.startswith("rejection") and 0.017 < found.half_width <= 0.02


def test_intervals_cover():
    misses = []
    for program, quantity, truth in (CASES["a rare count"], CASES["an unread record"]):
        for seed in range(24):
            off, groups = errors_off(draw(program, quantity, seed=seed), truth)
            misses.append(off / student(groups))
    assert np.mean(np.abs(misses) <= 1) >= 0.85
    assert abs(np.mean(misses)) < 0.3 and 0.3 < np.std(misses) < 0.7  # 0 and 0.51 for honest intervals


def test_groups_stay_inside_chains_and_seeds_repeat():
    program, quantity, _ = CASES["who holds the maximum"]
    first, second = (draw(program, "x[0]", draws=77) for _ in range(2))
    assert np.array_equal(first.values[0], second.values[0])
    assert sum(len(set(chain)) for chain in first.groups.reshape(4, 77)) == len(set(first.groups))
    assert 0 < first.window < 1e-4


@pytest.mark.parametrize("method", ["auto", "mcmc", "forward"])
def test_observations_add_up_and_hold_in_every_draw(method):
    die = pv.Program(dataset=[pv.DiscreteUniform("x", 1, 6)], function=lambda x: x)
    for program in (die.given("output > 2").given("output < 5"), die.given("2 < output < 5")):
        found = draw(program, "x", method)
        assert set(found.values[0]) == {3, 4} and abs(errors_off(found, 3.5)[0]) < 4


def test_nothing_leaks_from_one_analysis_to_the_next(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = [pv.DiscreteUniform("x", 0, 3)]
    odd, high = seen(x, lambda x: x % 2, 1), seen(x, lambda x: x // 2, 1)
    assert [set(draw(program, "x").values[0]) for program in (odd, high, odd)] == [{1, 3}, {2, 3}, {1, 3}]
    assert not list(tmp_path.iterdir())


def test_a_closure_works_on_two_cores():
    slope = 3
    program = seen([pv.Normal("x")], lambda x: slope * x + np.random.normal(), 2.0)
    assert abs(errors_off(draw(program, "x", "forward", cores=2), 0.6)[0]) < 4
    assert abs(errors_off(draw(program, "(x - 0.6) ** 2", "forward", cores=2), 0.1)[0]) < 4


def test_no_match_is_a_refusal():
    with pytest.raises(pv.InferenceError, match="No inputs were found"):
        draw(seen([pv.Uniform("x", num_elements=3)], np.max, 1.1), "x[0]")


def test_a_contradiction_among_finite_inputs_is_proven():
    program = pv.Program(dataset=bits(2), function=lambda x: x[0] or x[1])
    with pytest.raises(pv.ImpossibleObservation):
        draw(program.given("not output").given("x[0] + x[1] > 0"), "x[0]")


def test_streams_end_at_the_deadline():
    def batches(program):
        def work(model):
            request = Request((model.number("x[0]"),), model.conditions)
            return calls.batches(request, "auto", 1e9, Budget(1, started=time.monotonic() - 2))

        return analyse(program, work)

    assert len(batches(pv.Program(dataset=bits(3), function=sum))) == 1
    with pytest.raises(pv.InferenceError, match="time ran out"):
        batches(CASES["a rare count"][0])
