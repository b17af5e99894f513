"""Priors have the stated laws, and a bad specification names its cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.graph.plan import Plan
from privana.lifting.model import analyse

DRAWS = 20_000


def draws(prior, count=DRAWS):
    leaves = Plan(prior.value.nodes).run(count, np.random.default_rng(0))
    return np.array([prior.value.layout.decode([leaf[i] for leaf in leaves]) for i in range(count)])


def lift(program):
    return analyse(program, lambda model: model)


@pytest.mark.parametrize(
    "prior, truth",
    [
        (pv.Normal("x", 3, 2), stats.norm(3, 2)),
        (pv.Uniform("x", -1, 4), stats.uniform(-1, 5)),
        (pv.DiscreteUniform("x", 2, 5), stats.randint(2, 6)),
        (pv.Exponential("x", 4), stats.expon(scale=0.25)),
        (pv.Beta("x", 2, 5), stats.beta(2, 5)),
        (pv.Bernoulli("x", 0.3), stats.bernoulli(0.3)),
        (pv.Geometric("x", 0.3), stats.geom(0.3)),
        (pv.Binomial("x", 7, 0.3), stats.binom(7, 0.3)),
        (pv.Poisson("x", 2.5), stats.poisson(2.5)),
        (pv.Categorical("x", stats.binom.pmf(range(41), 40, 0.3)), stats.binom(40, 0.3)),
        (pv.Categorical("x", [0.25, 0.75], labels=[5, 6]), stats.bernoulli(0.75, loc=5)),
        (pv.Binomial("x", 9, pv.Beta("p", 2, 3)), stats.betabinom(9, 2, 3)),
        (pv.Normal("x", pv.Normal("m", 1, 3), 4), stats.norm(1, 5)),
    ],
)
def test_prior_has_its_law(prior, truth):
    (found,) = Plan(prior.value.nodes).run(DRAWS, np.random.default_rng(0))
    points = truth.ppf([0.05, 0.3, 0.5, 0.8, 0.95])
    assert np.abs((found[:, None] <= points).mean(axis=0) - truth.cdf(points)).max() < 4 * 0.5 / DRAWS**0.5


def test_parameters_may_differ_by_element():
    assert (draws(pv.Bernoulli("x", [0, 1, 0], num_elements=3), 5) == [0, 1, 0]).all()
    assert (draws(pv.Categorical("x", [[1, 0], [0, 1]], ["a", "b"], num_elements=2), 5) == ["a", "b"]).all()


def test_a_series_of_probabilities_brings_its_labels():
    assert set(draws(pv.Categorical("x", pd.Series({"f": 0.5, "m": 0.5})), 50)) == {"f", "m"}


def test_joined_priors_keep_labels_and_take_the_name_of_their_parameter():
    others = pv.Categorical("others", [1.0], ["ely"], num_elements=2)
    towns = pv.concatenate(others, pv.Constant("alice", "york"))
    assert draws(towns, 1).tolist() == [["ely", "ely", "york"]]
    assert list(pv.Program(dataset=[towns], function=lambda towns: 0).inputs) == ["others", "alice", "towns"]
    assert draws(pv.stack([pv.Constant("a", [1, 2]), pv.Constant("b", 0.5, 2)]), 1).tolist() == [
        [[1, 2], [0.5, 0.5]]
    ]


def test_kind_sets_the_dtype():
    parts = pv.Bernoulli("a", 0.5, 2), pv.Constant("b", 1.0, 1)
    assert draws(pv.concatenate(*parts, "discrete"), 1).dtype == np.int64
    assert draws(pv.concatenate(parts[0], parts[0], "continuous"), 1).dtype == float


bit = pv.Bernoulli("bit")
copy = pv.Program(dataset=[bit], function=lambda bit: bit)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: pv.Categorical("x", [0.5, 0.6]), "sum to 1, not 1.1"),
        (lambda: pv.Categorical("x", [0.5, 0.5], labels=["a"]), "as many labels"),
        (lambda: pv.Categorical("x", [0.5, 0.5], labels=["a", "a"]), "must differ"),
        (lambda: pv.Normal("x", 0, -1), "std of 'x' must be above 0; got -1"),
        (lambda: pv.Normal("x", np.nan, 1), "finite"),
        (lambda: pv.Normal("x", 0, pv.Normal("s")), "allows other values"),
        (lambda: pv.Normal("x", [0, 1], 1, num_elements=3), "one for each element"),
        (lambda: pv.Normal(0, 1), "name comes first"),
        (lambda: pv.Bernoulli("x", [0.2, 1.5]), "between 0 and 1; got 1.5"),
        (lambda: pv.Bernoulli("x", 0.5, num_elements=0), "num_elements"),
        (lambda: pv.Binomial("x", 2.5, 0.5), "whole number"),
        (lambda: pv.Uniform("x", 2, 1), "lower must be below upper"),
        (lambda: pv.concatenate(bit, 3), "Wrap a fixed value"),
        (lambda: pv.concatenate(bit, pv.Constant("c", "a")), "mixes labels with numbers"),
        (lambda: pv.concatenate(bit, pv.Normal("x"), "discrete"), "continuous prior"),
        (lambda: pv.stack([bit, pv.Normal("x", num_elements=2)]), "shapes"),
        (lambda: pv.Program(dataset=[bit, pv.Normal("bit")], function=max), "Two priors are called 'bit'"),
        (lambda: pv.Program(dataset=[bit], function=lambda a, b: 0), "missing a required argument: 'b'"),
        (lambda: pv.Program(dataset=[bit, 3], function=max), "Item 1 of the dataset"),
        (lambda: pv.Program("bit", dataset=[bit], function=abs), "both called"),
        (lambda: copy.given("bitt == 1"), "Did you mean 'bit'"),
        (lambda: copy.given("output = 1"), "Write =="),
        (lambda: copy.given(lambda secret: secret), "Unknown name 'secret'"),
        (lambda: copy.given(), "either a condition"),
        (lambda: copy.given("output == 1", precision=-1), "precision"),
        (lambda: lift(copy.given("output > 0", precision=1)), "applies to an equality"),
        (lambda: lift(copy.given("output + 1")), "true or false"),
        (lambda: lift(copy.given("output[3] == 1")), "IndexError"),
        (lambda: lift(pv.Program("output", [bit], pv.List(pv.Int), abs)), "output_type is List"),
        (lambda: lift(pv.Program("output", [pv.Normal("x")], pv.Int, abs)), "output_type is Int"),
    ],
)
def test_bad_input_names_its_cause(make, words):
    with pytest.raises(pv.SpecificationError, match=words):
        make()


def test_a_prior_past_the_limit_is_refused_at_once():
    with pytest.raises(pv.TooLarge, match="limit"):
        pv.Normal("x", num_elements=10**10)


@pytest.mark.parametrize("value", [[1, 0], "one", None, 0.5])
def test_an_output_that_cannot_occur_is_impossible(value):
    with pytest.raises(pv.ImpossibleObservation):
        lift(copy.given(output=value))


def test_given_leaves_the_program_as_it_was_and_add_observation_does_not():
    program = pv.Program(dataset=[bit], function=abs)
    seen = program.assuming("bit >= 0").given("output == 1")
    assert not program.observations and len(seen.unobserved().observations) == 1
    program.add_observation("output == 1")
    assert "given output == 1" in repr(program)
