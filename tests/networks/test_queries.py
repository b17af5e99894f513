import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from privana import ImpossibleObservation, InferenceError, SpecificationError, TooLarge
from privana.networks import BayesianNetwork, Node, pruning


def table(values, *variables):
    return xr.DataArray(values, {variable: ["y", "n"] for variable in variables}, variables)


def random_network(rng):
    """A network with zeros and one-state variables, and its joint table by enumeration."""
    sizes = rng.integers(1, 4, rng.integers(1, 8))
    grid, joint, nodes = np.indices(sizes), np.ones(sizes), []
    for child, size in enumerate(sizes):
        family = [*rng.permutation(child)[: rng.integers(4)], child]
        rows = rng.random(sizes[family])
        rows *= (rng.random(rows.shape) > 0.3) | (rows == rows.max(-1, keepdims=True))
        rows /= rows.sum(-1, keepdims=True)
        joint *= rows[tuple(grid[family])]
        nodes.append(Node(str(child), tuple(range(size)), tuple(map(str, family[:-1])), rows))
    return BayesianNetwork([nodes[k] for k in rng.permutation(len(nodes))]), joint


@pytest.fixture(params=["whole", "pruned", "split"])
def route(request, monkeypatch):
    """Send small networks down the routes that large ones take."""
    if request.param != "whole":
        monkeypatch.setattr(pruning, "_WORTH_REPLANNING", 0)
    if request.param == "split":
        monkeypatch.setattr(pruning, "_WORTH_SPLITTING", np.inf)


def test_random_networks_match_enumeration(route):
    rng = np.random.default_rng(5)
    for _ in range(50):
        net, prior = random_network(rng)
        for _ in range(3):
            check_a_query(net, prior, rng)


def check_a_query(net, prior, rng):
    axes, grid = range(prior.ndim), np.indices(prior.shape)
    hard = {str(v): int(rng.integers(prior.shape[v])) for v in axes if rng.random() < 0.2}
    soft = {str(v): rng.integers(0, 6, prior.shape[v]) for v in axes if rng.random() < 0.2}
    weights = [grid[int(v)] == state for v, state in hard.items()] + [
        x[grid[int(v)]] for v, x in soft.items()
    ]
    truth = np.prod([prior, *weights], axis=0)
    if not truth.any():
        with pytest.raises(ImpossibleObservation):
            net.query(hard, soft)
        return
    log_evidence, truth = np.log(truth.sum()), truth / truth.sum()
    # Marginals that some reweighting attains can be reached by no other reweighting of those variables.
    fixed = [v for v in axes if rng.random() < 0.3]
    truth = np.prod([truth, *(rng.random(prior.shape[v])[grid[v]] for v in fixed)], axis=0)
    truth /= truth.sum()
    beliefs = net.query(hard, soft, {str(v): np.einsum(truth, axes, [v]) for v in fixed})
    assert beliefs.log_evidence == pytest.approx(log_evidence, abs=1e-12)
    for v in axes:
        found = list(beliefs.marginals()[str(v)].values())
        np.testing.assert_allclose(found, np.einsum(truth, axes, [v]), atol=1e-9)
    asked = rng.permutation(prior.ndim)[:3].tolist()
    joint = np.einsum(truth, axes, asked)
    np.testing.assert_allclose(beliefs.joint(*map(str, asked)), joint, atol=1e-9)
    assert beliefs.probability({str(v): 0 for v in asked}) == pytest.approx(joint.flat[0], abs=1e-9)
    best = beliefs.most_probable()
    assert truth[tuple(best[str(v)] for v in axes)] == pytest.approx(truth.max())
    draws, counts = beliefs.sample(2000, random_seed=rng), np.zeros(prior.shape)
    np.add.at(counts, tuple(draws[str(v)] for v in axes), 1)
    assert not counts[truth == 0].any()
    assert (np.abs(counts - 2000 * truth) <= 5 * np.sqrt(2000 * truth) + 3).all()


def test_equal_factors_are_not_merged():
    test = [[0.9, 0.1], [0.1, 0.9]]
    net = BayesianNetwork([table([0.01, 0.99], "ill"), table(test, "ill", "a"), table(test, "ill", "b")])
    assert net.query({"a": "y"}).marginals()["ill"]["y"] == pytest.approx(1 / 12)
    assert net.query({"a": "y", "b": "y"}).marginals()["ill"]["y"] == pytest.approx(9 / 20)


@pytest.mark.parametrize(
    "weights",
    [
        [0.75, 0.25],
        {"n": 0.25, "y": 0.75},
        pd.Series({"n": 0.25, "y": 0.75}),
        table([0.75, 0.25], "ill")[::-1],
    ],
)
def test_soft_evidence_has_two_meanings_and_leaves_no_trace(weights):
    net = BayesianNetwork([table([0.2, 0.8], "ill")])
    pearl = net.query(likelihood={"ill": weights})
    assert net.query(marginal={"ill": weights}).marginals()["ill"]["y"] == pytest.approx(0.75)
    assert net.query().marginals()["ill"]["y"] == pytest.approx(0.2)
    assert pearl.marginals()["ill"]["y"] == pytest.approx(3 / 7)
    assert pearl.log_evidence == pytest.approx(np.log(0.35))


def test_impossible_evidence_raises(route):
    either = table([[[1, 0], [1, 0]], [[1, 0], [0, 1]]], "a", "b", "a or b")
    net = BayesianNetwork([table([0.5, 0.5], "a"), table([0.5, 0.5], "b"), either])
    with pytest.raises(ImpossibleObservation):
        net.query({"a or b": "n", "a": "y"})
    with pytest.raises(ImpossibleObservation, match="rule out"):
        net.query({"a or b": "n"}, marginal={"a": [0.5, 0.5]})


def test_marginals_of_near_copies_are_fitted_and_those_of_copies_must_agree():
    def copies(slip):
        return BayesianNetwork(
            [table([0.5, 0.5], "a"), table([[1 - slip, slip], [slip, 1 - slip]], "a", "b")]
        )

    goals = {"a": [0.3, 0.7], "b": [0.3001, 0.6999]}
    found = copies(1e-7).query(marginal=goals).marginals()
    np.testing.assert_allclose([list(found[v].values()) for v in goals], list(goals.values()), atol=1e-10)
    with pytest.raises(InferenceError, match="contradict"):
        copies(0).query(marginal=goals)


def test_extreme_likelihoods_do_not_underflow():
    net = BayesianNetwork([table([1e-200, 1], "a")])
    assert net.query(likelihood={"a": [1e-200, 0]}).log_evidence == pytest.approx(-400 * np.log(10))


def test_barren_variables_cost_nothing_and_observed_ones_can_be_too_many():
    either = np.array([[[0.0, 1], [0, 1]], [[0.2, 0.8], [1, 0]]])[::-1, ::-1]
    roots = [Node(f"r{k}", (0, 1), (), np.array([0.5, 0.5])) for k in range(32)]
    pairs = [
        Node(a.name + b.name, (0, 1), (a.name, b.name), either) for a, b in itertools.combinations(roots, 2)
    ]
    net = BayesianNetwork(roots + pairs)
    beliefs = net.query({"r0r1": 0})
    assert beliefs.marginals()["r30r31"][0] == pytest.approx(0.3)
    assert beliefs.marginals()["r0"][0] == 1
    assert list(net.query(targets=["r4r5"]).marginals()) == ["r4r5"]
    with pytest.raises(TooLarge, match="GiB"):
        net.query({pair.name: 1 for pair in pairs})


def test_parent_states_are_matched_by_label():
    child = table([[0.9, 0.1], [0.3, 0.7]], "a", "b")
    net = BayesianNetwork([child.sel(a=["n", "y"]), table([0.2, 0.8], "a")])
    assert net.variables == ("a", "b")
    xr.testing.assert_allclose(net.table("b"), child)


def test_draws_repeat_with_their_seed():
    beliefs = BayesianNetwork([table([0.5, 0.5], "a")]).query()
    pd.testing.assert_frame_equal(beliefs.sample(50, random_seed=1), beliefs.sample(50, random_seed=1))
    assert "a: y 0.5, n 0.5" in repr(beliefs)


@pytest.mark.parametrize("row", [[0.33, 0.33, 0.33], [0.333, 0.666], [0.1234567, 0.8765432], [0.17] * 6])
def test_rounded_rows_are_rescaled(row):
    net = BayesianNetwork([xr.DataArray(row, dims="a")])
    np.testing.assert_allclose(net.table("a"), np.divide(row, sum(row)))


HALVES = np.full((2, 2), 0.5)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "at least one"),
        ([HALVES], "DataArray"),
        ([table(HALVES, "a", "b"), table(HALVES, "b", "a")], "cycle: . -> . -> ."),
        ([table(HALVES, "a", "b")], "'a', which has no table"),
        ([table([0.5, 0.5], "a")] * 2, "'a' more than once"),
        ([table([1.5, -0.5], "a")], "negative"),
        ([table([np.nan, 1], "a")], "missing"),
        ([table([0.5, 0.49], "a")], "sum to 1"),
        ([table([0.5, 0.5], "a"), table([[0.5, 0.5], [0.5, 0.6]], "a", "b")], r"P\(b \| a=n\)"),
        ([table([0.5, 0.5], "a"), table(HALVES, "a", "b").assign_coords(a=["y", "x"])], "same labels"),
    ],
)
def test_bad_tables_are_named(tables, message):
    with pytest.raises(SpecificationError, match=message):
        BayesianNetwork(tables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evidence": {"Ill": "y"}}, "no variable 'Ill'. Choose from 'ill'"),
        ({"evidence": {"ill": "yes"}}, "no state 'yes'"),
        ({"evidence": ["ill"]}, "mapping"),
        ({"likelihood": {"ill": [1, 2, 3]}}, "for each of"),
        ({"likelihood": {"ill": {"y": 1}}}, "for each of"),
        ({"likelihood": {"ill": [1, -1]}}, "at least 0"),
        ({"marginal": {"ill": [3, 1]}}, "sums to 4"),
        ({"targets": ["well"]}, "no variable 'well'"),
    ],
)
def test_bad_queries_are_named(arguments, message):
    with pytest.raises(SpecificationError, match=message):
        BayesianNetwork([table([0.2, 0.8], "ill")]).query(**arguments)


def test_importing_networks_loads_nothing_heavy():
    code = "import sys, privana.networks; print({'pymc', 'matplotlib', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
