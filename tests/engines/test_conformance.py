"""Every engine is held to the same known answers: exactly, or within its own stated error."""

import math

import numpy as np
import pytest
from scipy import stats

import privana as pv
from privana.budget import Budget
from privana.engines.elimination import Elimination
from privana.engines.gaussian import LinearGaussian
from privana.engines.request import Request
from privana.engines.selection import Selection
from privana.estimate import Tally
from privana.graph import build
from privana.graph.rewriting import origins
from privana.joint import Gaussian
from privana.lifting.model import analyse
from tests.engines import calls

CHAINS, DRAWS = 2, 1000
BUDGET = Budget(allowed=10)


def drawn(sample):
    return Tally().add(sample.values[0], sample.groups, sample.method).mean()


def tabulated(table):
    return float(table.values[0] @ table.probability)


def exact_tasks(engine):
    def joint(request, rng):
        found = engine.joint(request, BUDGET)
        return float(found.mean[0]) if isinstance(found, Gaussian) else tabulated(found)

    def marginals(request, rng):
        found = engine.marginals(request, BUDGET)
        return float(found.mean[0]) if isinstance(found, Gaussian) else tabulated(found[0])

    def draws(request, rng):
        return drawn(engine.sample(Selection("exact", BUDGET).sampling(request, rng))(CHAINS, DRAWS))

    def mean(request, rng):
        return engine.mean(request, BUDGET).value

    return {f"{engine.name}: {task.__name__}": task for task in (joint, marginals, mean, draws)}


def sampled(method):
    return lambda request, rng: drawn(calls.sample(request, CHAINS, DRAWS, method, rng))


NORMAL, TREE = map(exact_tasks, (LinearGaussian(), Elimination()))
ENGINES = {
    **NORMAL,
    **TREE,
    "nuts": lambda request, rng: drawn(calls.by_nuts(request, CHAINS, DRAWS, rng)),
    "forward": sampled("forward"),
    "mcmc": sampled("mcmc"),
    "pymc": sampled("pymc"),
    "stream": lambda request, rng: drawn(calls.batches(request, "auto", 4096)[0]),
}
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
        [*TREE, *CHAIN, "pymc"],
    ),
    "threshold": (
        program(lambda x: (x > 0).sum(), pv.Normal("x", 0, 1, num_elements=4)).given(output=3),
        "x[0]",
        0.5 * math.sqrt(2 / math.pi),
        ["variable elimination: mean", "variable elimination: draws", "forward", *CHAIN],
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
        [*NORMAL, "nuts", "pymc", "stream"],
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


BITS, REALS = pv.Bernoulli("x", 0.2, num_elements=3), pv.Normal("x", 1, 2, num_elements=3)


@pytest.mark.parametrize(
    ("prior", "function", "seen", "free", "fixed", "dimensions"),
    [
        (BITS, np.sum, 2, stats.binom.logpmf(2, 3, 0.2), stats.binom.logpmf(1, 2, 0.2), 0),
        (BITS, np.sum, 0, 3 * math.log(0.8), -math.inf, 0),
        (
            BITS,
            lambda x: 2 * (x.sum() + np.random.laplace(0, 2)),
            1.0,
            math.log(stats.binom.pmf(range(4), 3, 0.2) @ stats.laplace.pdf(1, [0, 2, 4, 6], 4)),
            math.log(stats.binom.pmf(range(3), 2, 0.2) @ stats.laplace.pdf(1, [2, 4, 6], 4)),
            1,
        ),
        (REALS, np.sum, 0.5, stats.norm.logpdf(0.5, 3, 12**0.5), stats.norm.logpdf(0.5, 3, 8**0.5), 1),
        (
            REALS,
            lambda x: x[:2] + x[2],
            [1.0, 4.0],
            stats.multivariate_normal.logpdf([1, 4], [2, 2], [[8, 4], [4, 8]]),
            stats.multivariate_normal.logpdf([1, 4], [2, 2], [[4, 4], [4, 8]]),
            2,
        ),
    ],
)
def test_the_evidence_with_an_input_free_and_fixed(prior, function, seen, free, fixed, dimensions):
    def work(model):
        request = Request((), model.conditions)
        requests = request, request.fixing(origins([model.number("x[0]")]), [1])
        return [Selection("exact", Budget(10)).log_evidence(request) for request in requests]

    found = analyse(program(function, prior).given(output=seen), work)
    assert [evidence.log for evidence in found] == pytest.approx([free, fixed])
    assert found[0].dimensions == dimensions


@pytest.mark.parametrize("values", [[1.9], [1, 0]])
def test_an_input_is_not_fixed_at_values_that_do_not_fit(values):
    def work(model):
        return Request((), model.conditions).fixing(origins([model.number("x[0]")]), values)

    with pytest.raises(pv.SpecificationError, match="fixed"):
        analyse(program(np.sum, BITS).given(output=1), work)
