"""A fit is a black box on its own, where that is safe."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, Ridge

import privana as pv
from tests.lifting.agreement import assert_agrees, lifted, program_of

YEARS = np.array([[9.0], [1], [2], [3], [4], [5]])


def test_a_fit_is_one_black_box_and_keeps_the_data_as_it_was():
    def release(reals):
        model = Ridge(alpha=2)
        model.fit(YEARS, reals)
        reals[:] = 0
        return model.coef_, model.intercept_, model.predict([[7.0]]).round(1)

    notes = assert_agrees(release, count=10, traced=False).black_boxes
    assert [note.what for note in notes] == ["the call of fit"] * 2


def test_an_estimator_that_draws_noise_makes_the_whole_function_a_black_box():
    (note,) = lifted(lambda reals: KMeans(2, n_init=1).fit(reals.reshape(-1, 1)).inertia_).black_boxes
    assert note.what.startswith("all of") and note.noisy


def test_noise_on_a_fit_is_traced_so_its_leak_has_an_upper_end():
    program = program_of(
        lambda reals: LinearRegression().fit(YEARS, reals).coef_[0] + np.random.normal(0, 0.3)
    )
    weights = (YEARS[:, 0] - YEARS.mean()) / (6 * YEARS.var())
    truth = -np.log2(1 - 4 * weights[0] ** 2 / (4 * weights @ weights + 0.09)) / 2
    found = pv.mutual_information(program, "reals[0]", random_seed=0)
    low, high = found.interval
    assert high - low < 0.1 and found.value == pytest.approx(truth, abs=high - low)
