"""PyMC's own step methods are believed only where they explore the posterior."""

import json
import math

import numpy as np
import pytest

import privana as pv

RUN = {"method": "pymc", "random_seed": 1, "cores": 1, "progressbar": False}
BITS = pv.Bernoulli("x", 0.3, num_elements=6)


def test_a_trace_of_a_constrained_model_passes_the_cross_check():
    seen = pv.Program(dataset=[BITS], function=lambda x: {"cases": x.sum(), "size": 6}).given(
        "output['cases'] >= 3"
    )
    trace = pv.infer(seen, draws=500, **RUN)
    assert trace.posterior.attrs["sampler"] == "pymc" and trace.posterior["x"].sum("x_dim_0").min() == 3
    assert pv.cross_check(seen, trace=trace).agrees


@pytest.mark.parametrize("function", [np.sum, lambda x: x[0] + x[1]], ids=["all records", "two of them"])
def test_frozen_chains_are_refused(function):
    with pytest.raises(pv.InferenceError, match="frozen"):
        pv.infer(pv.Program(dataset=[BITS], function=function).given(output=1), draws=100, **RUN)


def test_chains_that_keep_to_their_modes_are_refused():
    def release(x):
        return np.random.binomial(1, np.where(x.sum() % 6 == 0, 1 - 1e-12, 1e-12))

    seen = pv.Program(dataset=[pv.Bernoulli("x", 0.5, num_elements=6)], function=release).given(output=1)
    with pytest.raises(pv.InferenceError, match="frozen|disagree"):
        pv.infer(seen, draws=100, **RUN)


def test_a_rare_value_that_the_steps_cannot_reach_stays_inside_the_interval():
    priors = [pv.Bernoulli("s", 0.002), pv.Bernoulli("y", 0.5), pv.Bernoulli("x", 0.5, num_elements=4)]
    seen = pv.Program(dataset=priors, function=lambda s, y, x: (s == y, x.any())).given(output=(True, True))
    assert 0.002 in pv.probability(pv.infer(seen, draws=3000, **RUN), "s == 1")


def test_a_black_box_is_not_run_outside_the_priors(monkeypatch):
    monkeypatch.setattr("privana.engines.pymc.steps._TUNE", 50)

    def release(x):
        return sum(map(math.factorial, json.loads(str(x.tolist()))))

    seen = pv.Program(dataset=[pv.DiscreteUniform("x", 0, 3, 2)], function=release).given("output > 2")
    found = pv.probability(pv.infer(seen, draws=500, chains=2, **RUN), "x[0] == 3")
    assert abs(found.value - 4 / 12) < 4 * found.stderr


def test_a_release_that_is_one_of_the_inputs():
    x = pv.Normal("x", pv.Normal("centre", 0, 1), 1, num_elements=2)
    trace = pv.infer(pv.Program(dataset=[x], function=lambda x: x[0]).given(output=2.0), draws=500, **RUN)
    found = pv.expectation(trace, "centre")
    assert abs(found.value - 1) < 4 * found.stderr and (trace.posterior["output"] == 2).all()
