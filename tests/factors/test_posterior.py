import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp

from privana import ImpossibleObservation, SpecificationError, TooLarge
from privana.factors import Factor, plan_propagation, propagate


def random_problem(rng, spread):
    """Factors with zeros, and the log of their product by enumeration."""
    sizes = rng.integers(1, 4, rng.integers(1, 7))
    scopes = [rng.permutation(len(sizes))[: rng.integers(4)].tolist() for _ in range(rng.integers(9))]
    grid = np.indices(sizes)
    factors, total = [], np.zeros(sizes)
    for scope in [*scopes, *([v] for v in range(len(sizes)) if not any(v in scope for scope in scopes))]:
        logs = np.where(rng.random(sizes[scope]) < 0.1, -np.inf, rng.uniform(-spread, spread, sizes[scope]))
        factors.append(Factor(scope, logs, in_logs=True) if spread > 700 else Factor(scope, np.exp(logs)))
        total += logs[tuple(grid[scope])]
    return factors, total


@pytest.mark.parametrize("spread", [1, 300, 700, 5000])
def test_random_products_match_enumeration_however_wide_their_range(spread):
    rng = np.random.default_rng(spread)
    for _ in range(120):
        factors, logs = random_problem(rng, spread)
        if logs.max() == -np.inf:
            with pytest.raises(ImpossibleObservation):
                propagate(factors)
            continue
        posterior, truth = propagate(factors), np.exp(logs - logsumexp(logs))
        assert posterior.log_evidence == pytest.approx(logsumexp(logs), abs=1e-9)
        asked = rng.permutation(logs.ndim)[: rng.integers(4)].tolist()
        found = [(asked, posterior.joint(*asked)), *(([v], p) for v, p in posterior.marginals().items())]
        for axes, table in found:
            np.testing.assert_allclose(table, np.einsum(truth, range(logs.ndim), axes), 1e-9, 1e-290)
        states, log_probability = posterior.most_probable()
        assert logs[tuple(states[v] for v in range(logs.ndim))] == pytest.approx(logs.max())
        assert np.exp(log_probability) == pytest.approx(truth.max())
        draws = posterior.sample(2000, rng)
        counts = np.zeros(logs.shape)
        np.add.at(counts, tuple(draws[v] for v in range(logs.ndim)), 1)
        assert not counts[logs == -np.inf].any()
        assert (np.abs(counts - 2000 * truth) <= 5 * np.sqrt(2000 * truth) + 3).all()


def test_thousands_of_findings_may_overturn_thousands_of_others():
    findings = [Factor(["x"], np.array([0.9, 0.1]))] * 2001 + [Factor(["x"], np.array([0.1, 0.9]))] * 2000
    posterior = propagate(findings)
    np.testing.assert_allclose(posterior.marginals()["x"], [0.9, 0.1])
    assert posterior.log_evidence == pytest.approx(2000 * np.log(0.09))


def test_a_long_chain_needs_no_recursion():
    stay, length = 0.9999, 5000
    step = np.array([[stay, 1 - stay], [1 - stay, stay]])
    posterior = propagate([Factor((k, k + 1), step) for k in range(length)])
    assert np.trace(posterior.joint(0, length)) == pytest.approx((1 + (2 * stay - 1) ** length) / 2)


def grid(side):
    cells = list(itertools.product(range(side), repeat=2))
    pairs = [((i, j), (i + down, j + 1 - down)) for i, j in cells for down in (0, 1)]
    return [Factor(pair, np.array([[2.0, 1.0], [1.0, 2.0]])) for pair in pairs if max(pair[1]) < side]


def test_a_plan_bounds_the_memory_taken():
    factors = grid(13)
    plan = plan_propagation([f.variables for f in factors], {v: 2 for f in factors for v in f.variables})
    tracemalloc.start()
    posterior = propagate(factors, plan)
    posterior.marginals(), posterior.most_probable()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.memory / 10 < peak < plan.memory + 2**22
    with pytest.raises(TooLarge, match="iB, and the limit is 1000 bytes"):
        propagate(factors, plan, memory_limit=1000)


def test_draws_are_right_when_separators_have_more_states_than_there_are_draws():
    posterior, count = propagate(grid(13)), 3000
    draws = posterior.sample(count, np.random.default_rng(0))
    for row in range(11):
        a, b = (row, row), (row + 2, row + 1)
        same = np.trace(posterior.joint(a, b))
        assert abs(np.mean(draws[a] == draws[b]) - same) < 4 * np.sqrt(same * (1 - same) / count)


@pytest.mark.parametrize("side", [32, 70])
def test_a_hopeless_grid_is_refused(side):
    with pytest.raises(TooLarge, match="junction tree"):
        propagate(grid(side))


def test_reused_messages_give_the_same_answer_and_leave_the_old_one_alone():
    factors = grid(4)
    before = propagate(factors)
    factors[5] = Factor(factors[5].variables, np.array([[9.0, 1.0], [0.0, 1.0]]))
    reused, fresh = propagate(factors, before.plan, reuse=before), propagate(factors)
    np.testing.assert_allclose(reused.joint((0, 0), (3, 3)), fresh.joint((0, 0), (3, 3)))
    np.testing.assert_allclose(list(before.marginals().values()), 0.5)


def test_no_factors_and_bad_joints():
    assert propagate([]).log_evidence == 0
    for variables in (["nowhere"], [(0, 0), (0, 0)]):
        with pytest.raises(SpecificationError):
            propagate(grid(2)).joint(*variables)
