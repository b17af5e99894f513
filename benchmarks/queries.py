"""Every query on a program, through each way in and at two sizes; and the time to a first answer.

The release is a table of (region, ill) rows with a count of the ill. Each cell runs in a forked process,
so that it has its own peak memory.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import privana as pv
from benchmarks.timing import best_seconds, peak_megabytes, print_table

SIZES = (30, 300)
DRAWS = 4_000


def count(region, ill):
    return ill[region == 0].sum() + np.random.binomial(4, 0.5)


def rows(region, ill):
    return {"region": region // 2, "ill": ill}


def untraceable(function):
    def boxed(region, ill):
        with memoryview(b""):
            return function(region, ill)

    return boxed


def program(function, records):
    priors = [pv.DiscreteUniform("region", 0, 5, records), pv.Bernoulli("ill", 0.2, records)]
    return pv.Program(dataset=priors, function=function)


def by_hand(records):
    """The floor for a sampled answer: the same number of draws in bare NumPy, with no error bar."""
    rng = np.random.default_rng(0)
    region, ill = rng.integers(0, 6, (DRAWS, records)), rng.random((DRAWS, records)) < 0.2
    return ill[(ill & (region == 0)).sum(axis=1) + rng.binomial(4, 0.5, DRAWS) == 3 + records // 30, 0].mean()


SECRET = "ill[0]"
MEASURES = "entropy mutual_information bayes_vulnerability bayes_risk min_entropy_leakage guessing_entropy"
QUERIES = {  # name: (function, whether the output is observed, arguments)
    "probability": (count, True, ["ill[0] == 1"]),
    "expectation": (count, True, ["ill.sum()"]),
    "belief": (count, True, [SECRET]),
    "kl_divergence": (count, True, [SECRET]),
    "uniqueness": (rows, False, [{"region": 0, "ill": 1}]),
    "k_anonymity": (rows, False, [["region"]]),
    "l_diversity": (rows, False, [["region"], "ill"]),
    **{name: (count, False, [SECRET]) for name in [*MEASURES.split(), "epsilon", "channel"]},
    "g_vulnerability": (count, False, [SECRET, np.array([[1, 0], [0, 4]])]),
    "worst_case_prior": (count, False, [SECRET, "mutual_information"]),
    "cross_check": (count, True, []),
    "report": (count, True, [[SECRET]]),
    "infer": (count, True, []),
}
PROGRAM_ONLY = ("worst_case_prior", "cross_check", "report", "infer")


def measure(name, way, records):
    function, observed, arguments = QUERIES[name]
    source = program(untraceable(function) if way == "black box" else function, records)
    source = source.given(output=3 + records // 30) if observed else source
    if way == "trace":
        if name in PROGRAM_ONLY:
            return "", 0
        source = pv.infer(source, DRAWS // 4, random_seed=0, progressbar=False)
    options = {"progressbar": False} if name == "infer" else {}
    start = time.perf_counter()
    try:
        getattr(pv, name)(source, *arguments, random_seed=0, **options)
    except pv.InferenceError:
        return "refused", 0
    return time.perf_counter() - start, peak_megabytes()


def isolated(*arguments):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(measure(*arguments)))
    process.start()
    sender.close()
    result = receiver.recv()
    process.terminate()
    return result


FIRST = """import privana as pv
p = pv.Program(dataset=[pv.Bernoulli("b", 0.2, 100)], function=sum).given(output=30)
"""
COLD = {
    "`python`, doing nothing": ["-c", "pass"],
    "`import privana`": ["-c", "import privana"],
    "`privana --help`": ["-m", "privana", "--help"],
    "`privana audit` of a 2 × 2 table": ["-m", "privana", "audit", "counts.csv"],
    "A first exact `probability`": ["-c", FIRST + "pv.probability(p, 'b[0] == 1')"],
    "A first `infer`": ["-c", FIRST + "pv.infer(p)"],
    "`import pymc`": ["-c", "import pymc"],
}


def cold_starts():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "counts.csv").write_text("a,b,count\nx,u,3\nx,v,4\ny,u,5\ny,v,6\n")
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        times = [[name, best_seconds(partial(run, [sys.executable, *words]))] for name, words in COLD.items()]
    print_table(["In a new process", "Seconds"], times)


def main() -> None:
    cold_starts()
    for name in QUERIES:  # load the modules once, ahead of the forks
        measure(name, "traced", 4)
    ways = [(way, records) for way in ("traced", "black box", "trace") for records in SIZES]
    table = []
    for name in QUERIES:
        cells = [isolated(name, *way) for way in ways]
        table.append([f"`{name}`", *(seconds for seconds, _ in cells), max(peak for _, peak in cells)])
    table.append(["Bare NumPy, 4,000 draws", *(best_seconds(partial(by_hand, n)) for n in SIZES), *[""] * 5])
    print_table(["Seconds", *(f"{way}, {records}" for way, records in ways), "Peak MB"], table)


if __name__ == "__main__":
    main()
