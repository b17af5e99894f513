"""Every engine is held to the same known answers: exactly, or within its own stated error."""

import math

import numpy as np
import pytest
from scipy import stats

import privana as pv
from privana.engines import elimination, gaussian, sampling
from privana.engines import pymc as nuts
from privana.engines.request import Effort, Request
from privana.estimate import Tally
from privana.graph import build
from privana.lifting.model import analyse

CHAINS, DRAWS = 2, 1000


def drawn(sample):
    return Tally().add(sample.values[0], sample.groups, sample.method).mean()


def tabulated(table):
    return float(table.values[0] @ table.probability)


def sampled(method):
    return lambda request, rng: drawn(sampling.sample(request, CHAINS, DRAWS, method, Effort(rng)))


ENGINES = {
    "gaussian": lambda request, rng: float(gaussian.joint(request).mean[0]),
    "gaussian draws": lambda request, rng: drawn(gaussian.sample(request, CHAINS * DRAWS, rng)),
    "tree joint": lambda request, rng: tabulated(elimination.joint(request, 10)),
    "tree marginals": lambda request, rng: tabulated(elimination.marginals(request, 10)[0][0]),
    "tree mean": lambda request, rng: elimination.expectation(request, 10),
    "tree draws": lambda request, rng: drawn(elimination.sample(request, CHAINS * DRAWS, rng, 10)),
    "nuts": lambda request, rng: drawn(nuts.sample(request, CHAINS, DRAWS, Effort(rng))),
    "forward": sampled("forward"),
    "mcmc": sampled("mcmc"),
    "stream": lambda request, rng: drawn(next(sampling.stream(request, "auto", Effort(rng)))),
}
TREE = ["tree joint", "tree marginals", "tree mean", "tree draws"]
NORMAL = ["gaussian", "gaussian draws"]
CHAIN = ["mcmc", "stream"]
ALL_DISCRETE = [*TREE, *CHAIN, "forward"]


def program(function, *priors):
    return pv.Program(dataset=list(priors), function=function)


def two_tests(ill):
    return [np.random.random() < (0.9 if ill else 0.1) for _ in range(2)]


def laplace_truth():
    weights = stats.binom.pmf(np.arange(21), 20, 0.2) * stats.laplace.pdf(7.3, np.arange(21), 2)
    return float(weights @ np.arange(21) / weights.sum() / 20)


DIE = program(lambda x: x, pv.DiscreteUniform("x", 1, 6))
CASES = {
    "two dice": (
        program(lambda x: x.sum(), pv.DiscreteUniform("x", 1, 6, num_elements=2)).given(output=10),
        "x[0] == 4",
        1 / 3,
        ALL_DISCRETE,
    ),
    "observations add up": (DIE.given("output > 2").given("output < 5"), "x", 3.5, ALL_DISCRETE),
    "labels": (
        program(lambda age: "minor" if age < 18 else "adult", pv.DiscreteUniform("age", 16, 19)).given(
            output="minor"
        ),
        "age",
        16.5,
        ALL_DISCRETE,
    ),
    "unlike records": (
        program(lambda x: x.sum(), pv.Bernoulli("x", [0.1, 0.5, 0.5], num_elements=3)).given(output=1),
        "x[0]",
        1 / 19,
        ALL_DISCRETE,
    ),
    "equal factors": (
        program(two_tests, pv.Bernoulli("ill", 0.01)).given(output=[True, True]),
        "ill",
        9 / 20,
        ALL_DISCRETE,
    ),
    "rare count": (
        program(lambda x: x.sum(), pv.Bernoulli("x", 0.05, num_elements=40)).given(output=16),
        "x[0]",
        0.4,
        [*TREE, *CHAIN],
    ),
    "noisy count": (
        program(lambda x: x.sum() + np.random.laplace(0, 2), pv.Bernoulli("x", 0.2, num_elements=20)).given(
            output=7.3
        ),
        "x[0]",
        laplace_truth(),
        [*TREE, *CHAIN],
    ),
    "threshold": (
        program(lambda x: (x > 0).sum(), pv.Normal("x", 0, 1, num_elements=4)).given(output=3),
        "x[0]",
        0.5 * math.sqrt(2 / math.pi),
        ["tree mean", "tree draws", "forward", *CHAIN],
    ),
    "exact sum": (
        program(lambda x: x.sum(), pv.Normal("x", 0, 1, num_elements=3)).given(output=3),
        "x[0]",
        1.0,
        [*NORMAL, *CHAIN],
    ),
    "noisy multiple": (
        program(lambda x: 3 * x + np.random.normal(), pv.Normal("x", 0, 1)).given(output=2),
        "x",
        0.6,
        [*NORMAL, "nuts", "stream"],
    ),
}


@pytest.mark.parametrize(
    ("name", "engine"), [(name, engine) for name, case in CASES.items() for engine in case[-1]]
)
def test_the_engine_gives_the_known_answer(name, engine):
    observed, quantity, truth, _ = CASES[name]

    def answer(model):
        request = Request((build.cast(model.number(quantity), float),), model.conditions)
        return ENGINES[engine](request, np.random.default_rng(0))

    found = analyse(observed, answer)
    if isinstance(found, float):
        assert found == pytest.approx(truth, rel=1e-9)
    else:
        assert abs(found.value - truth) < 4 * found.stderr < 0.3


@pytest.mark.parametrize("method", ["auto", "exact", "forward", "mcmc"])
def test_impossible_evidence_never_gives_a_number(method):
    either = program(lambda a, b: a or b, pv.Bernoulli("a", 0.5), pv.Bernoulli("b", 0.5))
    proven = method in ("auto", "exact")
    with pytest.raises(pv.ImpossibleObservation if proven else (pv.ImpossibleObservation, pv.InferenceError)):
        pv.probability(either.given(output=0).given("a"), "b", method=method, time_limit=1)
