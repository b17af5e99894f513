"""``has_density`` is a proof that no value recurs. Draws show where one does."""

import numpy as np
import pytest

import privana as pv
from privana.graph import build
from privana.graph.analysis.continuity import has_density
from privana.graph.plan import Plan

(X,) = pv.Normal("x", 0, 1, num_elements=3).value.nodes
(Y,) = pv.Uniform("y", -2, 0).value.nodes


@pytest.mark.parametrize(
    "node",
    [
        Y,
        build.apply("add", X, Y),
        build.apply("add", build.apply("rint", X), X),
        build.apply("subtract", X, build.apply("divide", build.reduce("sum", X), 3)),
        build.apply("subtract", X, build.reduce("max", X)),
        build.apply("subtract", build.gather(X, 0), X),
        build.where(build.apply("less", X, 0), 0.15, X),
    ],
)
def test_a_density_is_claimed_just_where_no_value_recurs(node):
    (draws,) = Plan([node]).run(50, np.random.default_rng(0))
    assert has_density(node) == (len(np.unique(draws)) == draws.size)
