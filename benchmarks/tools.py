"""The same question of a release made with another tool, and of its twin in NumPy or pandas."""

import importlib
import sqlite3
import sys
import tempfile
import time
import types
from pathlib import Path

import duckdb
import numpy as np
import opendp.prelude as dp
import pandas as pd
import polars as pl
import pymc as pm

import privana as pv
from benchmarks.timing import print_table

ILL = pv.Bernoulli("ill", 0.3, num_elements=30)
KINDS = pd.DataFrame({"area": np.repeat(["city", "coast", "hills", "hamlet"], 2), "ill": [0, 1] * 4})
PEOPLE = pv.Records("people", KINDS, 300, [500, 200, 150, 50, 70, 20, 8, 2], known={0: {"area": "hamlet"}})
QUERY = "select area, count(*), sum(ill) from people group by area"


def whole_noise(ill):
    p = 1 - np.exp(-1)
    return ill.sum() + (np.random.geometric(p) - np.random.geometric(p))


def real_noise(ill):
    return ill.sum() + np.random.laplace(0, 1)


def untraceable(ill):
    with np.errstate(all="raise"):
        return ill.sum() + np.random.laplace(0, 1)


def in_pandas(people):
    return people.groupby("area")["ill"].agg(["size", "sum"])


def large_in_pandas(people):
    table = in_pandas(people)
    return table[table["size"] >= 5]


def in_sqlite(query):
    def release(people):
        connection = sqlite3.connect(":memory:")
        people.to_sql("people", connection, index=False)
        return connection.execute(query).fetchall()

    return release


def in_duckdb(people):
    return duckdb.query_df(people, "people", f"{QUERY} order by area").fetchall()


def in_polars(people):
    table = pl.DataFrame(people.to_dict("list"))
    return table.group_by("area").agg(pl.len(), pl.col("ill").sum()).sort("area")


def from_a_model():
    with pm.Model() as model:
        pm.Bernoulli("ill", logit_p=np.log(0.3 / 0.7), shape=30)
    return pv.from_pymc(model)["ill"]


def measured(prior, function, secret):
    """The least CPU time of two runs, and the answer."""
    times = []
    for _ in range(2):
        start = time.process_time()
        program = pv.Program(dataset=[prior() if callable(prior) else prior], function=function)
        found = pv.mutual_information(program, secret, random_seed=0, cores=1)
        times.append(time.process_time() - start)
    return min(times), str(found)


def compared(name, function, twin, prior=ILL):
    plain, secret = (PEOPLE, "people['ill'][0]") if prior is PEOPLE else (ILL, "ill[0]")
    (seconds, bits), (twins, twin_bits) = measured(prior, function, secret), measured(plain, twin, secret)
    return [name, bits, twin_bits, seconds, twins, seconds / twins]


def main() -> None:
    dp.enable_features("contrib")
    count = dp.m.make_laplace(dp.atom_domain(T=int), dp.absolute_distance(T=int), scale=1.0)
    rows = dp.vector_domain(dp.atom_domain(T=int)), dp.symmetric_distance()
    chain = rows >> dp.t.then_clamp((0, 1)) >> dp.t.then_sum() >> dp.m.then_laplace(1.0)
    sys.modules["diffprivlib.models"] = types.ModuleType("models")  # they need an older scikit-learn
    laplace = importlib.import_module("diffprivlib.mechanisms").Laplace(epsilon=1, sensitivity=1)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "count.py")).write_text(
            "def f(ill):\n    return ill.sum() + np.random.laplace()\n"
        )
        cases = [
            ("OpenDP, Laplace", lambda ill: count(int(ill.sum())), whole_noise),
            ("OpenDP, a chain", lambda ill: chain(ill.tolist()), whole_noise),
            ("diffprivlib, Laplace", lambda ill: laplace.randomise(ill.sum()), real_noise),
            ("has_law", pv.has_law(real_noise)(untraceable), real_noise),
            ("noise in a black box", untraceable, real_noise),
            ("from_pymc", real_noise, real_noise, from_a_model),
            ("a function in a file", file, real_noise),
            ("SQLite", in_sqlite(QUERY), in_pandas, PEOPLE),
            ("SQLite, HAVING", in_sqlite(f"{QUERY} having count(*) >= 5"), large_in_pandas, PEOPLE),
            ("DuckDB", in_duckdb, in_pandas, PEOPLE),
            ("polars", in_polars, in_pandas, PEOPLE),
        ]
        header = ["release", "bits", "twin's bits", "CPU seconds", "twin's", "ratio"]
        print_table(header, (compared(*case) for case in cases))


if __name__ == "__main__":
    main()
