import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import privana as pv

COUNT = pv.Program(dataset=[pv.Bernoulli("ill", 0.2, num_elements=10)], function=lambda ill: ill.sum()).given(
    output=4
)


def foreign(ill):
    return xr.Dataset({"ill": (("chain", "draw", "record"), ill)})


def shuffles(weights, draws=1000):
    keys = np.random.default_rng(0).exponential(size=(4, draws, 10)) / weights
    return (keys.argsort().argsort() < 4).astype(int)


@pytest.mark.parametrize(
    "program",
    [
        COUNT,
        pv.Program(
            dataset=[
                pv.Records(
                    "rows", pd.DataFrame({"sex": ["f", np.nan, "m"], "ill": [1, 0, 0]}), num_elements=4
                )
            ],
            function=lambda rows: rows["ill"].sum(),
        ).given(output=3),
        pv.Program(dataset=[pv.Normal("x", 0, 1, num_elements=3)], function=lambda x: x.sum()).given(
            output=3
        ),
        pv.Program(dataset=[pv.Uniform("x", 0, 1, num_elements=5)], function=lambda x: (x > 0.7).sum()).given(
            output=3
        ),
        pv.Program(
            dataset=[pv.Categorical("v", [0.6, 0.4], labels=["a", "b"], num_elements=5), pv.Poisson("n", 9)],
            function=lambda v, n: (v == "a").sum() + n,
        ).given("output > 16"),
    ],
)
def test_mcmc_agrees_with_exact_inference(program):
    check = pv.cross_check(program, draws=500, random_seed=0)
    assert check.agrees and not check.skipped and "agrees" in repr(check)
    assert check.table["stderr"].max() < 0.05


def test_a_right_trace_from_elsewhere_passes():
    check = pv.cross_check(COUNT, trace=foreign(shuffles(np.ones(10))))
    assert check.agrees and check.table.loc["ill[0] == 1", "exact"] == pytest.approx(0.4)


def test_a_biased_trace_is_caught():
    check = pv.cross_check(COUNT, trace=foreign(shuffles(np.r_[1.3, np.ones(9)])))
    assert not check.agrees and check.table["z"].idxmax() == "ill[0] == 1"
    assert "Disagrees" in [text.get_text() for text in check.plot().get_legend().texts]
    plt.close("all")


def test_a_frozen_trace_is_caught():
    check = pv.cross_check(COUNT, trace=foreign(shuffles(np.ones(10), 1).repeat(1000, axis=1)))
    assert not check.agrees and check.table["frozen"].all() and "never change" in repr(check)


def test_it_says_when_there_is_nothing_to_compare():
    program = pv.Program(dataset=[pv.Exponential("x", 1, num_elements=5)], function=lambda x: np.sin(x).sum())
    with pytest.raises(pv.InferenceError, match="No input has exact marginals"):
        pv.cross_check(program.given("output > 3"))
    with pytest.raises(pv.SpecificationError, match="no variable 'ill' of shape"):
        pv.cross_check(COUNT, trace=foreign(shuffles(np.ones(10))[..., :3]))
