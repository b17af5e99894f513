"""Bounds from draws, against chances that are known."""

import math
from dataclasses import dataclass

import joblib
import numpy as np
import pytest
from scipy import stats

import privana as pv
from privana.attacks.dp.draws import epsilon_shown, witness_from_draws
from privana.attacks.outputs import Outputs, ProgramWorld
from privana.attacks.scores import Event, scores_for
from privana.attacks.two_worlds import distinguish
from privana.budget import Budget


@dataclass(frozen=True)
class Shifted:
    shift: float

    def outputs(self, count, seconds, seed):
        count = min(count, 1500)
        numbers = np.random.default_rng(seed).laplace(self.shift, 1, (count, 1))
        return Outputs({"a number": 0.0}, np.zeros(count, int), numbers)


def test_trying_many_pairs_of_like_worlds_shows_nothing():
    pairs = [(Shifted(0.0), Shifted(1e-9 * i)) for i in range(1, 13)]
    for seed in range(12):
        found = distinguish(pairs, epsilon_shown(0), lambda p, q: 1500, Budget(), np.random.default_rng(seed))
        assert found.chances[0].interval[0] <= found.chances[1].interval[1]


def test_the_best_pair_is_found_and_its_chances_are_covered():
    pairs = [(Shifted(0.0), Shifted(shift)) for shift in (0.1, 1.5, 0.3, 0.0)]
    found = distinguish(pairs, epsilon_shown(0), lambda p, q: 30_000, Budget(), np.random.default_rng(0))
    assert found.pair == 1
    grid = np.linspace(-20, 20, 40_001)
    inside = found.event.holds(Outputs({"a number": 0.0}, np.zeros(len(grid), int), grid[:, None]))
    for chance, shift in zip(found.chances, (1.5, 0.0) if found.swapped else (0.0, 1.5)):
        assert stats.laplace.pdf(grid, shift) @ inside / 1000 in chance
    assert 1.3 < math.log(found.chances[0].interval[0] / found.chances[1].interval[1]) < 1.5


def ragged(x):
    noisy = x + np.random.laplace(size=3)
    return {"above": [round(float(value)) for value in noisy if value > 0], "top": "ab"[int(noisy[0] > 1)]}


def flat(x):
    return [x[0] + np.random.normal(), int(x[1] > np.random.rand())]


@pytest.mark.parametrize("function", [ragged, flat])
def test_an_event_says_of_a_real_output_what_it_says_of_a_batch(function):
    programs = [pv.Program(dataset=[pv.Constant("x", [v, v, 0.0])], function=function) for v in (0.2, 0.7)]
    first, second = (ProgramWorld(one, Budget()).outputs(1500, math.inf, 0) for one in programs)
    real = [function(np.array([0.2, 0.2, 0.0])) for _ in range(300)]
    for score in scores_for(first, second):
        event = Event(score, np.sort(score(first))[1000], True)
        said = [event(output) for output in real]
        assert said == event.holds(Outputs.of(real)).tolist()
        assert abs(np.mean(said) - event.holds(first).mean()) < 5 * 0.5 / math.sqrt(250)
        assert score.words in str(event)


def hidden(x):
    return eval("int(x[0]) ^ int(np.random.rand() < 0.25)")


def shown(**options):
    program = pv.Program(dataset=[pv.Bernoulli("x", num_elements=1)], function=hidden)
    pair = {"x": np.array([0])}, {"x": np.array([1])}
    return witness_from_draws(program, [pair], 0.0, {"random_seed": 0, "time_limit": 2, **options})


def test_a_black_box_is_bounded_from_below():
    witness = shown(cores=1)
    assert 0 < witness.epsilon(0.0) < math.log(3) + 0.02
    assert witness.event(int(witness.pair[0]["x"][0]))


def test_a_black_box_runs_on_dask():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        witness = shown(time_limit=3)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0
    assert witness.epsilon(0.0) < math.log(3) + 0.02


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() + np.random.laplace(0, 1),
        lambda x: "$yes$" if x[0] + np.random.laplace(0, 1) > 0.5 else None,
    ],
)
def test_the_plot_shows_an_attack_between_a_false_claim_and_the_proof(function):
    audit = pv.audit_dp(pv.Program(dataset=[pv.Bernoulli("x", num_elements=2)], function=function))
    laws, curve = audit.plot(claim=0.5)
    laws.figure.canvas.draw()
    lines = {line.get_label().split(":")[0]: line.get_data() for line in curve.lines}
    alarms, hits = lines["An attack, on draws"]
    assert laws.get_xlabel() == "Output"
    assert (hits < np.interp(alarms, *lines["Proven"]) + 0.03).all()
    assert (hits > np.interp(alarms, *lines["Claimed"]) + 0.03).any()
