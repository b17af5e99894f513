import matplotlib.pyplot as plt
import numpy as np
import pytest

import privana as pv

AGE = pv.Program(
    dataset=[pv.DiscreteUniform("age", 16, 19)], function=lambda age: "minor" if age < 18 else "adult"
)
SUM = pv.Program(dataset=[pv.Normal("x", 0, 1, num_elements=3)], function=lambda x: x.sum()).given(output=3)
VOTES = pv.Program(
    dataset=[pv.Categorical("votes", [0.5, 0.5], labels=["$yes$", "$\\no$"], num_elements=4)],
    function=lambda votes: (votes == "$yes$").sum(),
).given(output=3)


def test_a_discrete_secret_gets_a_table():
    found = pv.belief(AGE.given(output="minor"), "age")
    assert found.exact and found.prior.to_dict() == pytest.approx(dict.fromkeys(range(16, 20), 0.25))
    assert found.posterior.to_dict() == pytest.approx({16: 0.5, 17: 0.5, 18: 0, 19: 0})
    assert pv.belief(AGE, "output").posterior.to_dict() == pytest.approx({"minor": 0.5, "adult": 0.5})


def test_what_was_assumed_is_part_of_the_prior():
    found = pv.belief(AGE.assuming("age > 16").given(output="minor"), "age")
    assert found.table[["prior", "posterior"]].loc[17].tolist() == pytest.approx([1 / 3, 1])


def test_several_secrets_get_their_combinations():
    found = pv.belief(VOTES, ["votes[0]", "votes[1]"])
    assert found.posterior.to_dict()["$yes$", "$yes$"] == pytest.approx(0.5)


def test_a_continuous_secret_gets_a_summary_whose_intervals_hold_the_exact_one():
    exact, drawn = pv.belief(SUM, "x[0]"), pv.belief(pv.infer(SUM, random_seed=1), "x[0]").table
    assert exact.posterior[["mean", "sd", "50%"]].tolist() == pytest.approx([1, (2 / 3) ** 0.5, 1])
    for side in ("prior", "posterior"):
        width = drawn[f"{side}_high"] - drawn[f"{side}_low"]
        assert (abs(drawn[side] - exact.table[side]) < width).all() and (width < 0.3).all()


@pytest.mark.parametrize("method", ["exact", "forward"])
def test_an_array_gets_a_row_for_each_element(method):
    found = pv.belief(VOTES, "votes", method=method, random_seed=0)
    assert found.posterior.xs("$yes$", level=1).tolist() == pytest.approx(
        [0.75] * 4, abs=1e-9 if found.exact else 0.04
    )
    assert pv.belief(SUM, "x").posterior.tolist() == pytest.approx([1, 1, 1])


def test_values_that_never_repeat_are_refused():
    with pytest.raises(pv.InferenceError, match="hardly ever"):
        pv.belief(SUM, ["x[0]", "x[1]"])


@pytest.mark.parametrize(
    ("program", "secret"), [(VOTES, "votes[0]"), (VOTES, "votes"), (SUM, "x[0]"), (SUM, "output")]
)
def test_it_prints_and_plots(program, secret):
    for source in (program, pv.infer(program, 200, random_seed=0)):
        found = pv.belief(source, secret)
        ax = found.plot()
        ax.figure.canvas.draw()
        assert len(ax.get_legend().texts) == 2 and secret in repr(found)
        assert np.isfinite(found.posterior).all()
    plt.close("all")


def test_the_means_of_many_normal_records_are_exact():
    total = pv.Program(dataset=[pv.Normal("x", 0, 1, num_elements=5000)], function=lambda x: x.sum())
    found = pv.belief(total.given(output=50), "x")
    assert found.exact and found.posterior.to_numpy() == pytest.approx(0.01)
