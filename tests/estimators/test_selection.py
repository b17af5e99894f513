"""Which estimator answers, what ``explain`` says of the others, and when the one loop stops."""

import math
from functools import partial

import numpy as np
import pytest

import privana as pv
from privana.estimators.refinement import Look, until_precise
from privana.graph.cost import Cost
from privana.inference.source import ask
from privana.measures.bracket import Bracket

TOTAL = pv.Program(dataset=[pv.Exponential("x", 1, num_elements=3)], function=np.sum)


def test_explain_gives_the_reason_of_each_estimator_that_declined():
    found = pv.explain(TOTAL, "x[0]", pv.mutual_information, random_seed=0)
    assert found.engine == "convolution"
    assert "not Normal" in found.reasons["the exact joint distribution"]
    assert "Not the noise's density: the secret is continuous." in repr(found)


def test_explain_reports_a_refusal():
    found = pv.explain(TOTAL, "x[0]", pv.mutual_information, method="exact")
    assert found.engine.startswith("none. No exact method applies")


def test_a_one_sided_answer_says_which_side_was_measured():
    trace = pv.infer(TOTAL, draws=250, random_seed=0, progressbar=False)
    assert pv.mutual_information(TOTAL, "x[0]", random_seed=0).bound is None
    assert pv.mutual_information(trace, "x[0]").bound == "lower"
    assert pv.bayes_vulnerability(trace, "x[0] > 1").bound == "lower"
    assert pv.bayes_risk(trace, "x[0] > 1").bound == "upper"


def sizes_looked_at(ratios, independent):
    sizes = []

    def look(size):
        sizes.append(size)
        return Look(None, size, ratios[len(sizes) - 1], independent=independent)

    ask(TOTAL, lambda source: until_precise(source, look, 1000, Cost(1e-9, 0.0, 0)), {})
    return sizes


def test_an_interval_that_is_narrow_sooner_than_was_foretold_is_looked_at_again():
    assert len(sizes_looked_at([0.9], independent=True)) == 1
    assert len(sizes_looked_at([0.9, 0.9], independent=False)) == 2
    assert len(sizes_looked_at([2.0, 0.9], independent=True)) == 2
    assert len(sizes_looked_at([10.0, 0.9, 0.9], independent=True)) == 3


def test_two_sampled_intervals_that_cut_each_other_keep_their_coverage():
    pairs = np.random.default_rng(0).normal(size=(4000, 2))
    found = [Bracket(a, a, a, "", 1.0).cut(Bracket(b, b, b, "", 1.0)).interval for a, b in pairs]
    assert np.mean([low <= 0 <= high for low, high in found]) >= 0.95 - 3 * math.sqrt(0.05 / 4000)
    assert np.max(np.diff(found)) < 2 * 2.25


def test_a_lower_bound_and_a_cap_make_a_two_sided_answer():
    lower, cap = Bracket(1, 1, math.inf, "a", 0.1), Bracket(2, -math.inf, 2, "b", 0.2)
    assert (lower.bound, cap.bound, lower.cut(cap).bound) == ("lower", "upper", None)
    assert lower.cut(cap).interval == pytest.approx((lower.interval[0], cap.interval[1]))


def test_time_that_runs_out_inside_a_later_look_leaves_the_earlier_answer():
    def work(source):
        def look(size):
            if size > 1000:
                source.budget.seconds = 0
                raise pv.InferenceError("out of time")
            return Look("first", size, 5.0)

        return until_precise(source, look, 1000, Cost(1e-9, 0.0, 0))

    assert ask(TOTAL, work, {}) == "first"


def test_explain_follows_the_method_and_takes_the_options_itself():
    assert pv.explain(TOTAL.given("output > 1"), method="pymc").engine == "PyMC's step methods"
    with pytest.raises(pv.SpecificationError, match="to explain itself"):
        pv.explain(TOTAL, "x[0]", partial(pv.mutual_information, method="forward"))
