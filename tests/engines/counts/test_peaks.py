"""Chains on the counts that all climb the wrong slope agree, and must still give no answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import privana as pv

SIZE, CHANCE = 2000, 0.06


def asked(recode, seen):
    people = pv.Records("people", pd.DataFrame({"ill": [0, 1]}), SIZE, weights=[1 - CHANCE, CHANCE])
    program = pv.Program(
        dataset=[people], function=lambda people: recode(people["ill"].sum()) + np.random.normal(0, 1)
    )
    return pv.probability(
        program.given(output=seen), "people['ill'][0] == 1", method="mcmc", time_limit=2, random_seed=1
    )


@pytest.mark.parametrize("recode", [lambda count: np.where(count > 175, 0, count), lambda count: count % 200])
def test_a_peak_that_no_chain_reached_is_refused(recode):
    with pytest.raises(pv.InferenceError, match="far from those that they reached"):
        asked(recode, 0.4)


def test_a_second_peak_that_the_prior_rules_out_does_not_matter():
    def recode(count):
        return np.where(count > 400, 100, count)

    counts = np.arange(SIZE + 1)
    truth = special.softmax(stats.binom.logpmf(counts, SIZE, CHANCE) + stats.norm.logpdf(recode(counts), 100))
    found = asked(recode, 100.0)
    assert abs(found.value - truth @ counts / SIZE) < 4 * found.stderr
