"""Audits of generated tables, beside two SciPy integer programs a cell, and their protection."""

import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize, sparse

from privana import tables

from .timing import best_seconds, print_table

SAMPLED_CELLS = 6


def population(shape, mean, skew=1.0):
    rng = np.random.default_rng(0)
    counts = rng.poisson(mean * rng.gamma(1 / skew, skew, shape))
    return xr.DataArray(counts, dims=list("ABCDEFG"[: len(shape)]))


def margins(table, scopes):
    return [table.sum([name for name in table.dims if name not in scope]) for scope in scopes]


def plain_bounds(table, scopes, hidden, cells):
    """Minimise and maximise each of ``cells`` from scratch. Only the ``hidden`` cells are unknown."""
    index, blocks = np.indices(table.shape).reshape(table.ndim, -1), []
    for scope in scopes:
        axes = list(table.get_axis_num(list(scope)))
        rows = np.ravel_multi_index(index[axes], [table.shape[axis] for axis in axes])
        blocks.append(sparse.csc_array((np.ones(table.size), (rows, np.arange(table.size)))))
    matrix = sparse.vstack(blocks, "csc")[:, hidden]
    totals = matrix @ table.values.ravel()[hidden]
    fits = optimize.LinearConstraint(matrix, totals, totals)

    def extreme(cell, sign):
        found = optimize.milp(
            sign * (hidden == cell), constraints=fits, integrality=1, options={"mip_rel_gap": 0}
        )
        return round(sign * found.fun)

    return [[extreme(cell, 1), extreme(cell, -1)] for cell in cells]


def race(name, table, scopes, suppress_below=None):
    published, hidden = margins(table, scopes), np.arange(table.size)
    if suppress_below:
        published.append(table.where(table >= suppress_below))
        hidden = np.flatnonzero(published[-1].isnull())
    cells = np.random.default_rng(0).choice(hidden, SAMPLED_CELLS, replace=False)
    audits, peers = [], []
    own = best_seconds(lambda: audits.append(tables.audit(published).sharpened()), repeats=2)
    peer = best_seconds(lambda: peers.append(plain_bounds(table, scopes, hidden, cells)), repeats=1)
    bounds = np.stack(
        [ends.transpose(*table.dims).values.ravel() for ends in (audits[0].lower, audits[0].upper)]
    )
    assert audits[0].sharp.all() and bounds.T[cells].tolist() == peers[0]
    peer *= len(hidden) / len(cells)
    return name, f"{len(hidden):,}", own, peer, peer / own


def races():
    yield race("2^6, all two-way margins", population((2,) * 6, 30), list(combinations("ABCDEF", 2)))
    yield race("2^6, all three-way margins", population((2,) * 6, 30), list(combinations("ABCDEF", 3)))
    yield race("3^4, two-way, counts in millions", population((3,) * 4, 2e6), list(combinations("ABCD", 2)))
    yield race("7x6x5x2, two-way, skewed", population((7, 6, 5, 2), 50, 5), list(combinations("ABCD", 2)))
    yield race("100x100 with totals, under 5 suppressed", population((100, 100), 20), ["A", "B"], 5)
    yield race("10x10x10, decomposable", population((10, 10, 10), 5), ["AB", "BC"])


def protection(name, table, **settings):
    results, audits = [], []
    seconds = best_seconds(lambda: results.append(tables.protect(table, **settings)), repeats=1)
    safe, rules = results[0], {"threshold": 5, "zeros": "allow", "protection": settings.get("protection", 1)}
    verdict = best_seconds(lambda: audits.append(tables.audit(safe.tables, **rules)), repeats=1)
    assert audits[0].safe is True and not safe.is_cut_short
    counts = sum(own.size for own in safe.tables), len(safe.primary), len(safe.secondary)
    return name, *(f"{count:,}" for count in counts), seconds, verdict


def protections():
    areas = pd.DataFrame({"A": range(400), "district": np.arange(400) // 10, "region": np.arange(400) // 50})
    sparse_table = population((9, 7, 15, 2, 2), 10, 10)
    yield protection("10x15", population((10, 15), 60, 2))
    yield protection("300x300", population((300, 300), 200))
    yield protection("20x20x20", population((20, 20, 20), 60))
    yield protection("400 towns in 3 levels x10x2", population((400, 10, 2), 60), hierarchy=areas)
    yield protection("9x7x15x2x2, sparse", sparse_table)
    yield protection("The same, `protection=3`", sparse_table, protection=3)
    linked = list(combinations("ABCD", 2))
    yield protection("8x7x6x2, two-way margins only", population((8, 7, 6, 2), 2, 4), publish=linked)


def large_jobs(folder):
    def files(table, scopes):
        paths = [str(folder / f"{scope}.csv") for scope in scopes]
        for path, margin in zip(paths, margins(table, scopes)):
            margin.to_dataframe("count").to_csv(path)
        return paths

    def command(*arguments):
        def run():
            done = subprocess.run([sys.executable, "-m", "privana", *arguments], capture_output=True)
            assert done.returncode in (0, 1), done.stderr

        return best_seconds(run, repeats=2)

    large, scopes = population((10,) * 7, 0.0003), ["ABC", "CDE", "EFG"]
    published = margins(large, scopes)
    audit = tables.audit(published)
    yield "Decomposable, 10 million cells: verdict and bounds", best_seconds(lambda: tables.audit(published))
    yield "The same: attributions", best_seconds(audit.attributions, repeats=1)
    yield "The same: a witness", best_seconds(lambda: audit.witness(dict.fromkeys(large.dims, 0), "upper"))
    yield "The same: `privana audit`", command("audit", *files(large, scopes))
    yield (
        "`privana audit`, 3x3x3 from its margins",
        command("audit", *files(population((3,) * 3, 9), ["AB", "BC", "AC"])),
    )
    yield "`privana --help`", command("--help")
    (path,) = files(population((100,) * 3, 20), ["ABC"])
    yield "`read_tables`, a million rows", best_seconds(lambda: tables.read_tables(path), repeats=1)


def main() -> None:
    print(f"SciPy's time is scaled up from {SAMPLED_CELLS} cells, on which the bounds agree.\n")
    print_table(["Release", "Unknown cells", "privana (s)", "SciPy milp (s)", "Ratio"], races())
    print_table(["Table", "Cells", "Primary", "Secondary", "`protect` (s)", "`audit` (s)"], protections())
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Job", "Seconds"], large_jobs(Path(folder)))


if __name__ == "__main__":
    main()
