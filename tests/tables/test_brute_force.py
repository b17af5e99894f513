"""Small random releases against a list of every table that fits them."""

import re
from itertools import combinations, product

import numpy as np
import pytest
import xarray as xr

from privana import tables
from privana.errors import ImpossibleObservation

SHAPES = [(2, 3), (3, 3), (2, 2, 2), (2, 1, 3), (2, 2, 3), (2, 2, 2, 2)]


def all_tables(shape, total):
    cells = int(np.prod(shape))
    bars = np.array(list(combinations(range(total + cells - 1), cells - 1)))
    return (np.diff(bars, prepend=-1, append=total + cells - 1) - 1).reshape(-1, *shape)


def margin(stack, names, kept):
    return stack.sum(tuple(1 + axis for axis, name in enumerate(names) if name not in kept))


def random_release(rng):
    """Published tables, the settings that describe them, and all the tables that fit."""
    shape = SHAPES[rng.integers(len(SHAPES))]
    names = "ABCD"[: len(shape)]
    total = int(rng.integers(0, {16: 6, 12: 7}.get(np.prod(shape), 10)))
    stack = all_tables(shape, total)
    truth, other = rng.integers(len(stack), size=2)
    fits = np.ones(len(stack), bool)
    published, bases, ranges = [total], [None], [None]
    pairs = list(combinations(names, 2))
    scopes = [pairs[i] for i in rng.permutation(len(pairs))[: rng.integers(len(pairs) + 1)]]
    scopes += [tuple(names)] * (rng.random() < 0.3) + [(name,) for name in names if rng.random() < 0.5]
    scopes += [(name,) for name in names if not any(name in scope for scope in scopes)]
    for kept in scopes:
        counts = margin(stack, names, kept)
        # Now and then a table comes from another population.
        shown = counts[other if rng.random() < 0.06 else truth].astype(float)
        base = int(rng.choice([1, 1, 1, 1, 3, 4]))
        hidden = rng.random(shown.shape) < rng.choice([0, 0, 0.4]) + 0.5 * (len(kept) > 2)
        known = (
            (int(shown[hidden].min()), int(shown[hidden].max()) + 1) if hidden.any() and base == 1 else None
        )
        known = known if rng.random() < 0.5 else None
        shown = np.floor(shown / base + 0.5) * base
        low, high = known or (0, total)
        agrees = np.where(
            hidden, (low <= counts) & (counts <= high), np.floor(counts / base + 0.5) * base == shown
        )
        fits &= agrees.reshape(len(stack), -1).all(axis=1)
        table = xr.DataArray(np.where(hidden, np.nan, shown), {n: range(shape[names.index(n)]) for n in kept})
        table = table.isel({name: rng.permutation(table.sizes[name]) for name in kept})
        published.append(table.transpose(*rng.permutation(kept).tolist()))
        bases.append(base)
        ranges.append(known)
    structural = np.zeros(shape, bool)
    zeros = []
    if rng.random() < 0.25:
        zeros = [{"A": 0, names[-1]: 1}]
        structural[0, ..., 1] = True
        fits &= ~stack[:, structural].any(axis=1)
    settings = {"rounding": bases, "rounding_rule": "half-up", "suppressed_range": ranges}
    return published, settings | {"structural_zeros": zeros}, stack[fits], names, structural


def in_order(table, names):
    return table.transpose(*names).sortby(list(names)).values


def statements(empty, names):
    """Every true statement that the empty cells allow, of any length, as (condition, conclusion)."""
    found = set()
    for cell in product(*([None, *range(size)] if size > 1 else [None] for size in empty.shape)):
        condition = frozenset((name, at) for name, at in zip(names, cell) if at is not None)
        block = empty[tuple(slice(None) if at is None else slice(at, at + 1) for at in cell)]
        if block.all():
            found.add((condition, None))
        for axis, name in enumerate(names):
            occupied = set(np.argwhere(~block)[:, axis].tolist())
            if block.shape[axis] > 1 and len(occupied) == 1:
                found.add((condition, (name, occupied.pop())))
    return found


@pytest.mark.parametrize("seed", range(250))
def test_audit_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    published, settings, fitting, names, structural = random_release(rng)
    if not len(fitting):
        with pytest.raises(ImpossibleObservation):
            tables.audit(published, **settings)
        return
    audit = tables.audit(published, threshold=1, **settings)
    lower, upper = fitting.min(axis=0), fitting.max(axis=0)
    assert (in_order(audit.lower, names) == lower).all()
    assert (in_order(audit.upper, names) == upper).all()
    assert audit.sharp.all() and not audit.may_be_empty.any()

    is_pinned = False
    hidden = audit.suppressed()
    assert len(hidden) == sum(int(table.isnull().sum()) for table in published[1:])
    for row in hidden.itertuples():
        at = tuple(row.cell.get(name, slice(None)) for name in names)
        counts = fitting[:, *at].reshape(len(fitting), -1).sum(axis=1)
        assert (row.lower, row.upper, row.sharp) == (counts.min(), counts.max(), True)
        is_pinned |= bool(counts.min() == counts.max() and not structural[at].all())

    true = statements(upper == 0, names)
    shortest = {(a, b) for a, b in true if not any(c < a and b == d for c, d in true)}
    expected = shortest - statements(structural, names)
    found = audit.attributions()
    assert len(found) == len(expected)
    assert expected == {
        (frozenset(row.condition.items()), next(iter(row.conclusion.items()), None))
        for row in found.itertuples()
    }
    assert audit.safe is (not expected and not is_pinned)

    at = tuple(int(rng.integers(size)) for size in lower.shape)
    for side, bound in ("lower", lower), ("upper", upper):
        witness = in_order(audit.witness(dict(zip(names, at)), side), names)
        assert witness[at] == bound[at]
        assert (fitting == witness).reshape(len(fitting), -1).all(axis=1).any()


def breaks_rules(published, fitting, names, structural, threshold, protection, zeros, sensitive):
    """The rules as the manual words them, on the list of all tables that fit."""
    for kept in (c for size in range(len(names) + 1) for c in combinations(names, size)):
        counts = margin(fitting, names, kept)
        least, most = counts.min(axis=0), counts.max(axis=0)
        if ((least == most) & (least >= 1) & (least < threshold)).any():
            return True
        needed = 0.4 * most if protection == "40%" else protection
        is_narrow = (most - least < np.maximum(needed, 1)) & (margin(~structural[None], names, kept)[0] > 0)
        for table in published[1:]:
            if set(table.dims) == set(kept) and (np.isnan(in_order(table, kept)) & is_narrow).any():
                return True
    empty = fitting.max(axis=0) == 0
    if not sensitive:
        return zeros == "disclose" and bool((empty & ~structural).any())
    axis = names.index(sensitive)
    choices = (~empty).sum(axis)
    if zeros == "allow":
        return bool(((choices == 1) & ((~structural).sum(axis) > 1)).any())
    return bool(((choices > 0) & (empty & ~structural).any(axis)).any())


@pytest.mark.parametrize("seed", range(300))
def test_the_verdict_agrees_with_enumeration(seed):
    rng = np.random.default_rng([1, seed])
    published, settings, fitting, names, structural = random_release(rng)
    rules = {
        "threshold": [1, 2, 2, 3][rng.integers(4)],
        "protection": [1, 1, 2, 3, "40%"][rng.integers(5)],
        "zeros": ["allow", "allow", "disclose"][rng.integers(3)],
        "sensitive": [None, None, names[-1]][rng.integers(3)],
    }
    if not len(fitting):
        return
    audit = tables.audit(published, **settings, **rules)
    assert audit.safe is not breaks_rules(published, fitting, names, structural, **rules)
    assert audit.safe is not None and audit.disclosures().empty is audit.safe

    cell = {name: 0 for name in names if rng.random() < 0.7}
    counts = (
        fitting[:, *(cell.get(name, slice(None)) for name in names)].reshape(len(fitting), -1).sum(axis=1)
    )
    for low, high in re.findall(r"is (?:from|exactly) (\d+)(?: to (\d+))?", audit.explain(cell)):
        assert int(low) <= counts.min() and counts.max() <= int(high or low)
