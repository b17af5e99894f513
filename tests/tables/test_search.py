"""Proofs must not rest on the solver's tolerances, or on its being right."""

from itertools import combinations

import highspy
import numpy as np
import pytest
import xarray as xr
from scipy import optimize, sparse

from privana import tables
from privana.constraints.relaxation import Relaxation
from privana.constraints.system import System
from privana.errors import ImpossibleObservation

PAIRS = list(combinations("ABCD", 2))


def margins(table, scopes):
    return [table.sum([name for name in table.dims if name not in scope]) for scope in scopes]


def pair_matrix():
    units = xr.DataArray(np.eye(16, dtype=int).reshape(2, 2, 2, 2, 16), dims=[*"ABCD", "cell"])
    return np.vstack([m.values.reshape(4, 16) for m in margins(units, [(*pair, "cell") for pair in PAIRS])])


def test_whole_numbers_disclose_what_fractions_hide():
    # No table has any other counts with these margins, yet half-people could occupy cell 0000.
    counts = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1])
    matrix = pair_matrix()
    assert -optimize.linprog(-np.eye(16)[0], A_eq=matrix, b_eq=matrix @ counts).fun >= 1
    audit = tables.audit(margins(xr.DataArray(counts.reshape(2, 2, 2, 2), dims=list("ABCD")), PAIRS))
    assert audit.upper.values.ravel().tolist() == counts.tolist() and audit.sharp.all()


@pytest.mark.parametrize("crowd", [10**6 + 1, 10**10 + 1])
def test_a_gap_is_proven_beside_a_huge_count(crowd):
    # A crowd in the last cell leaves the rest small enough for the integer solver to serve as a peer.
    counts = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 50])
    matrix, last = pair_matrix(), np.eye(16, dtype=np.int64)[-1]
    fits = optimize.LinearConstraint(matrix, matrix @ counts, matrix @ counts)
    peer = [round(-optimize.milp(-cost, constraints=fits, integrality=1).fun) for cost in np.eye(16)]
    table = xr.DataArray((counts + crowd * last).reshape(2, 2, 2, 2), dims=list("ABCD"))
    audit = tables.audit(margins(table, PAIRS))
    assert audit.sharp.all() and (audit.upper.values.ravel() == peer + crowd * last).all()


@pytest.mark.parametrize("scale", [10**3, 10**7, 10**9])
def test_large_counts_are_exact_to_one_person(scale):
    # With all its largest margins known, a binary table can only move along the checkerboard.
    counts = np.random.default_rng(scale).integers(1, scale, (2,) * 5)
    even = np.indices(counts.shape).sum(axis=0) % 2 == 0
    up, down = counts[~even].min(), counts[even].min()
    audit = tables.audit(margins(xr.DataArray(counts, dims=list("ABCDE")), combinations("ABCDE", 4)))
    assert (audit.upper.values == counts + np.where(even, up, down)).all()
    assert (audit.lower.values == counts - np.where(even, down, up)).all()
    assert audit.safe is True


def test_a_release_that_only_fractions_fit_is_impossible():
    # Four binary variables cannot be pairwise independent in four people.
    with pytest.raises(ImpossibleObservation):
        tables.audit([xr.DataArray(np.ones((2, 2)), dims=pair) for pair in PAIRS])


def test_any_multipliers_give_a_valid_bound():
    rng = np.random.default_rng(0)
    counts, matrix = rng.integers(0, 10**9, 16), sparse.csc_array(pair_matrix())
    box = System(matrix, matrix @ counts, counts - 1, counts + 1)
    relaxation = Relaxation(box, np.inf)
    for scale in 10.0 ** np.arange(-9, 30):
        assert relaxation._certificate(scale * rng.normal(size=24), 3, 1).bound <= counts[3]


def test_a_solver_that_wrongly_says_infeasible_proves_nothing(monkeypatch):
    monkeypatch.setattr(highspy.Highs, "getModelStatus", lambda self: highspy.HighsModelStatus.kInfeasible)
    monkeypatch.setattr(highspy.Highs, "getDualRay", lambda self: (None, True, np.ones(24)))
    table = xr.DataArray(np.random.default_rng(0).poisson(9, (2, 2, 2, 2)), dims=list("ABCD"))
    audit = tables.audit(margins(table, PAIRS), time_limit=0.2)
    assert audit.safe is None and ((audit.lower <= table) & (table <= audit.upper)).all()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("shape", "scopes"), [((4, 4), ["AB", "A", "B", ""]), ((2, 3, 2, 2), ["AB", "BC", "CD", ""])]
)
def test_flows_and_chains_agree_with_integer_programs(shape, scopes, seed):
    rng, names, size = np.random.default_rng(seed), list("ABCD"[: len(shape)]), np.prod(shape)
    units = xr.DataArray(np.eye(size).reshape(*shape, size), dims=[*names, "cell"])
    matrix = np.vstack([m.values.reshape(-1, size) for m in margins(units, [(*s, "cell") for s in scopes])])
    rounded = [3 * np.rint(m / 3) for m in margins(xr.DataArray(rng.poisson(4, shape), dims=names), scopes)]
    published = [m.where(rng.random(m.shape) > 0.15 * m.ndim) for m in rounded]
    shown = np.concatenate([m.values.ravel() for m in published])
    fits = optimize.LinearConstraint(matrix, np.fmax(shown - 1, 0), np.fmin(shown + 1, np.inf))
    audit = tables.audit(published, rounding=3)
    assert audit.sharp.all()
    for cell in rng.permutation(size)[:4]:
        for sign, bound in (1, audit.lower), (-1, audit.upper):
            peer = optimize.milp(sign * np.eye(size)[cell], constraints=fits, integrality=1)
            assert bound.values.flat[cell] == round(sign * peer.fun)


def test_a_two_way_table_needs_no_linear_program(monkeypatch):
    monkeypatch.delattr(highspy, "Highs")
    table = xr.DataArray(np.random.default_rng(0).poisson(6, (30, 30)), dims=list("AB"))
    rows, columns, total = margins(table, ["A", "B", ""])
    assert tables.audit([table.where(table > 4), rows.where(rows > 170), columns, total]).sharp.all()
