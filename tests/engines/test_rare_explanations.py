"""Posteriors that turn on something rare, narrow or degenerate, against closed forms and enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from benchmarks import rare_programs
from privana.budget import Budget
from privana.engines.request import Request
from privana.graph.node import ancestors
from privana.lifting.model import analyse
from tests.engines import calls
from tests.engines.test_sampling import bits, draw, errors_off, normals, opaque, seen

RARE_BITS = pv.Bernoulli("flag", 1e-7, num_elements=4)
EVEN_ODDS = 4e-7 * stats.norm.pdf(0, 0, 2), stats.norm.pdf(11, 0, 2)


def sometimes_bare(x, u):
    return x, x if u < 1e-9 else x + np.random.normal()


CASES = {
    "as likely as the ordinary way": (
        seen([RARE_BITS, *normals(4)], lambda flag, x: (x + 11 * flag).sum(), 11.0),
        "flag.sum()",
        EVEN_ODDS[0] / sum(EVEN_ODDS),
    ),
    "two rare records": (
        seen([RARE_BITS, *normals(4)], lambda flag, x: (x + 25 * flag).sum(), 50.0),
        "flag[3]",
        0.5,
    ),
    "each of many parts has its own": (
        seen(
            [RARE_BITS, *normals(4)], lambda flag, x: x + 20 * flag + np.random.normal(size=4), [0, 20, 1, 21]
        ),
        "flag.sum()",
        2,
    ),
    "a rate that is itself unknown": (
        seen(
            [pv.Bernoulli("f", pv.Uniform("rate", 0, 1e-6)), *normals(3)], lambda f, x: x.sum() + 20 * f, 20.0
        ),
        "rate * 1e6",
        2 / 3,
    ),
    "an outlier in a population": (
        seen(
            [pv.Records("rows", pd.DataFrame({"age": np.r_[np.linspace(20, 60, 30_000), 999]}), 4)],
            lambda rows: rows["age"].mean() + np.random.normal(0, 5),
            280.0,
        ),
        "rows['age'][2] == 999",
        1 / 4,
    ),
    "a far kink": (
        seen(normals(5), lambda x: 50 * np.maximum(x[0] - 5, 0) + x[1:].sum(), 18.0),
        "x[0] > 5",
        1,
    ),
    "a clip that never bites has no point mass": (
        seen([pv.Uniform("x", 0, 100, num_elements=2)], lambda x: np.clip(x, 0, 100).sum(), 100.0),
        "x[0] < 25",
        1 / 4,
    ),
    "a product that is nearly always zero": (
        seen(
            [pv.Bernoulli("f", 0.3, num_elements=14), *normals(3)], lambda f, x: x.sum() + 25 * f.prod(), 25.0
        ),
        "f.prod()",
        1,
    ),
    "an unlikely winner": (
        seen(
            [pv.Normal("score", [0, -8], 1, num_elements=2), *normals(3)],
            lambda score, x: x.sum() + np.array([0.0, 25.0])[np.argmax(score)],
            25.0,
        ),
        "score[1] > score[0]",
        1,
    ),
    "one whole number in ten million": (
        seen([pv.DiscreteUniform("k", 0, 10**7), *normals(3)], lambda k, x: x.sum() + 20 * (k == 4321), 20.0),
        "k == 4321",
        1,
    ),
    "a narrow peak": (
        seen([pv.Uniform("u"), *normals(3)], lambda u, x: x.sum() + 20 / (1 + (1e7 * u - 3e6) ** 2), 20.0),
        "abs(u - 0.3) < 1e-6",
        1,
    ),
    "a pole": (seen([pv.Uniform("u"), *normals(3)], lambda u, x: x.sum() + 1e-7 / u, 20.0), "u < 1e-7", 1),
    "a high power": (
        seen([pv.Uniform("u"), *normals(3)], lambda u, x: x.sum() + 20 * u**1e7, 20.0),
        "u > 0.99999",
        1,
    ),
    "the least of many flags": (
        seen([*bits(16, 0.3), pv.Normal("z")], lambda x, z: z + 20 * x.min(), 20.0),
        "x.min()",
        1,
    ),
    "a total far out, among values that the moves mix": (
        seen([pv.Poisson("k", 1, num_elements=5)], np.sum, 30),
        "k[0] > 6",
        stats.binom.sf(6, 30, 0.2),
    ),
    "a rare value is observed": (seen([RARE_BITS], np.sum, 1), "flag[1]", 1 / 4),
    "a point mass that shows once an equality is solved": (
        seen([pv.Normal("x"), pv.Uniform("u")], sometimes_bare, (1.0, 1.0)),
        "u < 1e-9",
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rare_explanation_gets_its_weight(name):
    program, quantity, truth = CASES[name]
    assert abs(errors_off(draw(program, quantity), truth)[0]) < 4


@pytest.mark.parametrize("seed", range(len(rare_programs.KINDS)))
def test_a_generated_program_of_each_kind(seed):
    case = rare_programs.KINDS[seed](np.random.default_rng(seed))
    assert abs(errors_off(draw(case.program, case.event, seed=seed), case.truth)[0]) < 4


def test_noise_on_a_rare_branch_stays_traced():
    def release(x):
        return x + (np.random.normal(0, 100) if np.random.random() < 1e-6 else np.random.normal())

    assert "Black box" not in str(pv.explain(seen([pv.Normal("x")], release, 10.0)))


def test_point_masses_that_exclude_each_other_are_refused():
    def release(side, x):
        return (0.0 if side else x[0] ** 3), (x[1] ** 3 if side else 0.0)

    with pytest.raises(pv.InferenceError, match="precision="):
        draw(seen([pv.Bernoulli("side", 0.5), *normals(2)], release, (0.0, 0.0)), "side")


@pytest.mark.parametrize(
    "opens",
    [
        lambda key: key * 48_271 % 2_147_483_647 == 12_345,
        lambda key: key * 48_271 - 2_147_483_647 * (key * 48_271 // 2_147_483_647) == 12_345,
        lambda key: np.sin(key * 1.0) > 1 - 1e-14,
        lambda key: (key % 197 == 5) & (key % 199 == 7) & (key % 193 == 1) & (key % 191 == 3),
        lambda key: (key // 50_000) ** 2 + (key % 50_000) ** 2 == 9973**2 + 7919**2,
    ],
)
def test_a_branch_that_no_search_can_enter_is_refused(opens):
    def release(key, x):
        return x.sum() + (20.0 if opens(key) else 0.0)

    program = seen([pv.DiscreteUniform("key", 1, 2_147_483_646), *normals(3)], release, 20.0)
    with pytest.raises(pv.InferenceError, match="could not be searched"):
        draw(program, "x[0]")


@pytest.mark.parametrize("method", ["exact", "mcmc"])
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf])
def test_an_observed_nan_or_infinity_is_an_event(wild, method):
    values = pv.Categorical("x", [0.5, 0.3, 0.2], [0.0, 1.0, wild], num_elements=2)
    program = seen([values], lambda x: x.sum() + np.random.normal(), wild)
    found = pv.probability(program, "x[0] == 1", method=method, random_seed=0, tolerance=0.1)
    assert abs(found.value - 0.3 * 0.2 / (1 - 0.8**2)) < 2 * found.half_width + 1e-12


@pytest.mark.parametrize("method", ["exact", "mcmc"])
@pytest.mark.parametrize("scale", [0.0, 1e-15, 1e-200])
def test_noise_of_no_size_shows_the_bare_value(scale, method):
    program = seen(bits(5), lambda x: (0.1 * x).sum() + np.random.normal(0, scale), 0.3)
    found = pv.probability(program, "x[0] == 1", method=method, random_seed=0, tolerance=0.1)
    assert abs(found.value - 0.6) < 2 * found.half_width + 1e-12


def test_a_scale_that_may_be_zero_is_a_point_mass_or_a_density():
    def release(x):
        return x.sum() + np.random.laplace(0, x[0])

    assert pv.probability(seen(bits(2), release, 1.0), "x[0] == 0", method="exact").value == 1
    assert pv.probability(seen(bits(2), release, 0.5), "x[1] == 0", method="exact").value == pytest.approx(
        1 / (1 + np.exp(-1))
    )


@pytest.mark.parametrize("method", ["auto", "mcmc"])
@pytest.mark.parametrize("unit", [1e-160, 1e160])
def test_the_unit_does_not_matter(unit, method):
    program = seen([pv.Exponential("x", 1 / unit, num_elements=3)], np.sum, 2 * unit)
    assert abs(errors_off(draw(program, f"x[0] > {unit}", method), 1 / 4)[0]) < 4


@pytest.mark.parametrize("method", ["auto", "mcmc", "forward"])
def test_a_slow_black_box_is_not_called_past_the_limit(method, monkeypatch):
    """The clock is one that only the box moves, by a twentieth of a second for each call."""
    now = [0.0]

    def slowed(run):
        def timed(arguments, draws, *rest):
            now[0] += 0.05 * draws
            return run(arguments, draws, *rest)

        return timed

    def work(model):
        request = Request((model.number("x[0]"),), model.conditions)
        for box in (node for node in ancestors(request.conditions) if node.op == "blackbox"):
            monkeypatch.setattr(box.param, "seconds", 0.05)
            monkeypatch.setattr(box.param, "run", slowed(box.param.run))
        monkeypatch.setattr(Budget, "left", property(lambda budget: budget.seconds - now[0]))
        with pytest.raises(pv.InferenceError) as refusal:
            calls.batches(request, method, 1e6, Budget(2))
        return str(refusal.value)

    assert "time_limit" in analyse(seen(normals(3), opaque(max), 2.5), work)
    assert 1.5 < now[0] <= 2 * 1.2 + 0.05
