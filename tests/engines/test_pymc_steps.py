"""PyMC's own step methods are believed only where they explore the posterior."""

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
