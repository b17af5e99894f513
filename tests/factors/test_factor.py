import numpy as np
import pytest

from privana import SpecificationError
from privana.factors import Factor

AB = Factor(("a", "b"), np.arange(6.0).reshape(2, 3))
CB = Factor(("c", "b"), np.arange(1.0, 13).reshape(4, 3))


def test_product_marginal_and_condition_follow_names_not_positions():
    product = AB * CB
    np.testing.assert_array_equal(product.values, np.einsum("ab,cb->abc", AB.values, CB.values))
    np.testing.assert_array_equal(product.marginal("c", "a").values, CB.values @ AB.values.T)
    assert product.condition({"b": 2, "elsewhere": 0}).sizes == {"a": 2, "c": 4}
    assert product.condition({"a": 1, "b": 2, "c": 3}).values == 5 * 12


def test_factors_in_logs_mix_with_plain_ones():
    found = (AB * Factor(CB.variables, np.log(CB.values) - 5000, in_logs=True)).marginal("a")
    assert found.in_logs
    np.testing.assert_allclose(np.exp(found.values + 5000), (AB * CB).marginal("a").values)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Factor(("a",), np.ones((2, 2))),
        lambda: Factor(("a", "a"), np.ones((2, 2))),
        lambda: Factor(("a",), np.ones(0)),
        lambda: Factor(("a",), np.array([1, -1])),
        lambda: Factor(("a",), np.array([1, np.nan])),
        lambda: AB * Factor(("a",), np.ones(5)),
        lambda: AB.marginal("z"),
    ],
)
def test_bad_factors_are_refused(build):
    with pytest.raises(SpecificationError):
        build()
