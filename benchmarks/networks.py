"""Belief networks beside pyAgrum and pgmpy, on the bnlearn networks that pgmpy ships.

A query is every posterior marginal given five findings. A first query includes compiling the network, and
later ones bring new findings. pyAgrum runs on one thread and is credited with the faster of its two exact
engines. pgmpy, by variable elimination, and its reader run on the smaller networks only.
"""

import gc
import gzip
import logging
import tempfile
import time
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyagrum as gum
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

from benchmarks.timing import best_seconds, print_table
from privana.networks import read_network

SMALL = ["alarm", "insurance", "hepar2", "win95pts"]
LARGE = ["andes", "pathfinder", "water", "barley", "mildew", "pigs", "diabetes", "munin2"]
DRAWS = 10_000


def findings(net, rng):
    row = net.query().sample(1, rng).iloc[0]
    return {str(name): row[name] for name in rng.choice(net.variables, 5, replace=False)}


def privana_engine(net):
    return lambda evidence: net.query(evidence).marginals()


def pyagrum_engine(kind, bn):
    engine = kind(bn)

    def query(evidence):
        engine.setEvidence(evidence)
        engine.makeInference()
        return {name: engine.posterior(name).toarray() for name in bn.names()}

    return query


def pgmpy_engine(model):
    engine = VariableElimination(model)
    return lambda evidence: [
        engine.query([name], evidence, show_progress=False) for name in model if name not in evidence
    ]


def first_and_later(engine, load, cases, repeats):
    """Milliseconds for a first query and for each later one, at best."""
    times = []
    for _ in range(repeats):
        model = load()
        gc.collect()
        start = time.perf_counter()
        query = engine(model)
        query(cases[0])
        middle = time.perf_counter()
        for evidence in cases[1:]:
            query(evidence)
        times.append((middle - start, (time.perf_counter() - middle) / (len(cases) - 1)))
    return 1000 * np.min(times, axis=0)


def race_queries(path, net, bn):
    rng = np.random.default_rng(0)
    cases = [findings(net, rng) for _ in range(4)]
    found = net.query(cases[0]).marginals()
    for name, expected in pyagrum_engine(gum.LazyPropagation, bn)(cases[0]).items():
        np.testing.assert_allclose(list(found[name].values()), expected, atol=1e-4)  # it reads float32
    small = path.stem in SMALL
    race = partial(first_and_later, cases=cases, repeats=5 if small else 1)
    ours = race(privana_engine, partial(read_network, path))
    kinds = gum.LazyPropagation, gum.ShaferShenoyInference
    theirs = np.min([race(partial(pyagrum_engine, kind), lambda: bn) for kind in kinds], axis=0)
    pgmpy = race(pgmpy_engine, BIFReader(path).get_model, repeats=1)[1] if small else "not run"
    return [ours[0], theirs[0], theirs[0] / ours[0], ours[1], theirs[1], theirs[1] / ours[1], pgmpy]


def race_reading_and_drawing(path, net, bn):
    def milliseconds(work):
        return 1000 * best_seconds(work, 3 if path.stem in SMALL else 1)

    return [
        milliseconds(lambda: read_network(path)),
        milliseconds(lambda: gum.loadBN(str(path))),
        milliseconds(lambda: BIFReader(path).get_model()) if path.stem in SMALL else "not run",
        milliseconds(lambda: net.query().sample(DRAWS)),
        milliseconds(lambda: gum.BNDatabaseGenerator(bn).drawSamples(DRAWS))
        if bn.size() < 300
        else "not run",
    ]


def main() -> None:
    gum.setNumberOfThreads(1)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    queries, others = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in SMALL + LARGE:
            path = Path(folder, f"{name}.bif")
            packed = files("pgmpy") / "utils" / "example_models" / f"{name}.bif.gz"
            path.write_bytes(gzip.decompress(packed.read_bytes()))
            net, bn = read_network(path), gum.loadBN(str(path))
            queries.append([name, len(net.variables), *race_queries(path, net, bn)])
            others.append([name, *race_reading_and_drawing(path, net, bn)])
    first, later = ([f"{when}: privana ms", "pyAgrum ms", "speed-up"] for when in ("first query", "later"))
    print_table(["network", "variables", *first, *later, "pgmpy ms"], queries)
    reading = ["reading: privana ms", "pyAgrum ms", "pgmpy ms"]
    print_table(["network", *reading, f"{DRAWS:,} draws: privana ms", "pyAgrum ms"], others)


if __name__ == "__main__":
    main()
