import numpy as np
import pymc as pm
import pytest
from scipy import stats

import privana as pv


def draw(model, *names, draws=20):
    return pm.draw([model[name] for name in names], draws, random_seed=0, mode="FAST_COMPILE")


def logp(model, **point):
    return model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point)


def names(variables):
    return {variable.name for variable in variables}


def noisy_count(ill):
    return ill.sum() + np.random.laplace(0, 2)


def test_priors_are_variables_constants_are_data_and_the_rest_is_deterministic():
    rate = pv.Beta("rate", 2, 3)
    ill = pv.concatenate(pv.Bernoulli("others", rate, 199), pv.Constant("alice", 1, 1))
    model = pv.lift(pv.Program(dataset=[ill], function=lambda ill: sum(1 for x in ill if x >= 0) + ill[0]))
    assert isinstance(model, pm.Model)
    assert names(model.free_RVs) == {"rate", "others"} and names(model.data_vars) == {"alice"}
    assert names(model.deterministics) == {"ill", "output"}
    others, output = draw(model, "others", "output", draws=3)
    np.testing.assert_array_equal(output, 200 + others[:, 0])
    assert "others" in pm.model_graph.ModelGraph(model).make_compute_graph()["ill"]


def test_observed_noise_is_a_likelihood():
    model = pv.lift(pv.Program(dataset=[pv.Bernoulli("ill", 0.2, 3)], function=noisy_count).given(output=2.5))
    assert len(model.observed_RVs) == 1 and not model.potentials
    expected = np.log(0.2 * 0.8 * 0.8) + stats.laplace.logpdf(2.5, 1, 2)
    assert logp(model, ill=np.array([0, 1, 0])) == pytest.approx(expected)
    trace = pm.sample_prior_predictive(400, model, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"})
    assert trace.prior["ill"].mean() == pytest.approx(0.2, abs=0.05)


def test_reading_noise_is_a_likelihood():
    program = pv.Program(dataset=[pv.Normal("x", 0, 1, 2)], function=np.mean).given(output=1, precision=0.1)
    expected = stats.norm.logpdf([0.5, 1.0]).sum() + stats.norm.logpdf(1, 0.75, 0.1)
    assert logp(pv.lift(program), x=np.array([0.5, 1.0])) == pytest.approx(expected)


def test_other_observations_are_potentials():
    program = pv.Program(dataset=[pv.Bernoulli("bits", 0.5, 3)], function=np.sum)
    model = pv.lift(program.given(output=2).assuming("bits[0] == 1"))
    assert logp(model, bits=np.array([1, 0, 1])) == pytest.approx(np.log(1 / 8))
    assert logp(model, bits=np.array([0, 1, 1])) == logp(model, bits=np.array([1, 1, 1])) == -np.inf


def test_an_exact_continuous_equality_is_solved():
    model = pv.lift(pv.Program(dataset=[pv.Normal("x", 0, 1, 3)], function=np.sum).given(output=3))
    (rest,) = model.free_RVs
    assert logp(model, **{rest.name: np.array([0.5, 0.5])}) == pytest.approx(
        stats.norm.logpdf([0.5, 0.5, 2]).sum()
    )
    np.testing.assert_allclose(draw(model, "x")[0].sum(1), 3)


def test_noise_shared_by_two_outputs_is_not_counted_twice():
    def release(x):
        noise = np.random.normal(0, 1)
        return x[0] + noise, x[1] + noise

    model = pv.lift(pv.Program(dataset=[pv.Normal("x", 0, 1, 2)], function=release).given(output=(1.0, 3.0)))
    assert not model.observed_RVs
    np.testing.assert_allclose(np.diff(draw(model, "x")[0]), 2)


def test_labels_are_positions():
    age = pv.DiscreteUniform("age", 16, 19)
    model = pv.lift(pv.Program(dataset=[age], function=lambda age: "minor" if age < 18 else "adult"))
    for age, code in zip(*draw(model, "age", "output")):
        assert model["output"].tag.labels[code] == ("minor" if age < 18 else "adult")


def test_a_black_box_is_an_op_and_its_noise_has_a_seed():
    def release(x):
        return stats.trim_mean(x, 0.25), stats.vonmises_line.rvs(1.0)

    model = pv.lift(pv.Program(dataset=[pv.Normal("x", 0, 1, 4)], function=release))
    x, output = draw(model, "x", "output")
    np.testing.assert_allclose(output[:, 0], np.median(x, axis=1))
    assert len(set(output[:, 1])) == 20
    np.testing.assert_array_equal(draw(model, "output")[0], draw(model, "output")[0])


def test_irregular_results_are_positions_among_those_seen():
    def release(n):
        return frozenset(np.flatnonzero(np.unpackbits(np.uint8(n))).tolist())

    model = pv.lift(pv.Program(dataset=[pv.DiscreteUniform("n", 0, 255)], function=release))
    for n, code in zip(*draw(model, "n", "output")):
        assert model["output"].tag.labels[code] == release(n)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pm.HalfNormal.dist(2),
        lambda: pm.Kumaraswamy.dist(2, 3),
        lambda: pm.Truncated.dist(pm.Gamma.dist(2, 1), 0.1, 4),
    ],
)
def test_a_pymc_prior_comes_back_as_itself(make):
    model = pv.lift(pv.Program(dataset=[pv.Prior("x", make(), 2)], function=np.sum))
    assert names(model.free_RVs) == {"x"} and model.rvs_to_transforms[model["x"]] is not None
    ours, theirs = (pm.logp(x, [0.2, 0.7]).eval(mode="FAST_COMPILE") for x in (model["x"], make()))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
