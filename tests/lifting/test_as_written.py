"""The release is the value as it would be written. Each truth comes from running the real function on every input."""

# ruff: noqa: E501

import io
import itertools
import json
import math
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.lifting.spelling import AsWritten
from tests.lifting.pandas.same_as_pandas import script

PEOPLE = pd.DataFrame(
    {
        "town": ["york", "ely", "york", "bath"],
        "job": ["cook", "cook", None, "judge"],
        "n": [0, 2, 1, -1],
        "pay": [0.25, -0.25, np.nan, 2.0],
        "small": np.array([1, 100, 2, 0], np.int8),
        "left": pd.array([False, False, None, True], "boolean"),
    }
)
WEIGHTS = np.array([0.5, 0.495, 0.004, 0.001])
ROWS = 3
TRACED = """
import collections; collections.Counter(df.town.tolist())
import collections; {town: "some" for town, n in collections.Counter(df.town.values).items() if n}
seen = {}; for town in df.town: seen[town] = 0; seen
{town: 1 for town in df.town.value_counts().to_dict()}
{"a": 1, "b": 1} if df.n[0] > 0 else {"b": 1, "a": 1}
0 if df.n[0] > 0 else 0.0
[False if n else 0 for n in df.n]
max(0, df.n[0] * 0.0 - df.n[1] * 0.0)
sum(0.0 for n in df.n if n > 0)
np.round(df.pay.values[0])
np.cumsum(df.pay.round().values)[1]
df.pay.round().cumsum().iloc[-1]
df.pay.round().values.prod()
1 / (df.pay.round()[0] * df.n[1])
np.copysign(1, df.pay.round().fillna(1)[0] * df.n[1])
np.arctan2(df.pay.round()[0] * df.n[2], df.pay.round()[1] * df.n[2])
(df.pay.round()[0] * df.n[1]) ** 3
(df.pay.round() * df.n[0]).to_json()
(df.pay.round() * df.n[0]).to_csv()
(df.pay * 1e-12).to_json(), (df.pay * 1e-17).to_json()
t = df.groupby("town").n.sum(); t.loc["Mean"] = t.mean(); t
df.n.apply(lambda n: "some" if n > 0 else None).value_counts().to_dict()
df.town.value_counts(ascending=True).to_dict()
(df.pay.round() * 0).fillna(0).tolist()
str(round(df.pay.fillna(0)[0], 0))
(df.n * 0).where(df.town == "york").fillna(0)
df.n.where(df.job.notna()).count() * 0 + df.n.where(df.job.notna()).sum() * 0
df.town.map({"york": 0, "ely": 0}).fillna(0)
df.groupby(["town", "n"]).size().unstack().fillna(0).sum().sum()
df[["town", "n"]].value_counts().unstack().notna() | True
df.apply(lambda row: row["job"] != row["job"], axis=1).sum()
df.n.mask(df.left).count()
sum(df.small) > 150
(1 / df.n).groupby(df.town).median() > 5
df.groupby("town").size().apply(lambda n: n if n > 1 else "<2")
[n if n > 1 else None for n in df.groupby("town").size()]
t = df.groupby("town").size().reindex(["ely", "york"], fill_value=0); t.loc["Total"] = t.sum(); t.to_csv()
df[df.n > 0][["town"]].to_csv(index=False)
df.town.value_counts().to_json()
import json; json.dumps(df.town.value_counts().to_dict(), sort_keys=True)
"""
REAL_CODE = """
np.cumprod(df.pay.round().values).tolist()
df.n.apply(lambda n: "some" if n > -1 else None).tolist()
df.n.apply(lambda n: 1 if n > -1 else False).tolist()
(df[["n", "pay"]] * 0).fillna(0).abs().loc[df.n.idxmax()]
import collections; collections.OrderedDict((town, 0) for town in df.town.rank(method="first").sort_values().index)
0 if df.n.rank()[0] > 1 else 0.0
-0.0 if df.n.rank()[0] > 1 else 0.0
(df.n.rank() * 0).astype(int if df.n[0] else float)
g = df.groupby("town"); df["n"] = df.n.replace(1, np.nan); g.n.count().sum()
"""


def written(value):
    return (
        value.to_csv()
        if isinstance(value, pd.Series | pd.DataFrame)
        else json.dumps(value, default=np.generic.item)
    )


def entropy(counter):
    return stats.entropy(list(counter.values()), base=2)


def assert_leaks_as_enumerated(line):
    function = script(line.replace("; ", "\n"))
    joint, secrets, outputs = Counter(), Counter(), Counter()
    for rows in itertools.product(range(len(PEOPLE)), repeat=ROWS):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            output = written(function(PEOPLE.iloc[list(rows)].reset_index(drop=True)))
        for counter, key in ((joint, (rows[0], output)), (secrets, rows[0]), (outputs, output)):
            counter[key] += WEIGHTS[list(rows)].prod()
    program = pv.Program(dataset=[pv.Records("df", PEOPLE, ROWS, WEIGHTS)], function=function)
    leak = pv.mutual_information(program, "df.n[0]", random_seed=0, cores=1)
    assert leak.exact
    assert leak.value == pytest.approx(entropy(secrets) + entropy(outputs) - entropy(joint), abs=1e-9)
    return program


@pytest.mark.parametrize("line", TRACED.strip().splitlines())
def test_traced_code_leaks_what_it_writes(line):
    assert pv.explain(assert_leaks_as_enumerated(line)).traced


@pytest.mark.parametrize("line", REAL_CODE.strip().splitlines())
def test_a_black_box_leaks_what_it_writes(line):
    assert not pv.explain(assert_leaks_as_enumerated(line)).traced


DIE = pv.DiscreteUniform("die", 1, 6)
TOWNS = pv.Categorical("towns", [0.5, 0.5], ["Ely", "York"], num_elements=4)


def chance(function, prior, observed, event):
    return pv.probability(pv.Program(dataset=[prior], function=function).given(output=observed), event).value


def hidden(function):
    def call(die):
        try:
            return function(die)
        finally:
            pass

    return call


@pytest.mark.parametrize("wrap", [lambda function: function, hidden])
@pytest.mark.parametrize(
    ("function", "observed", "sides"),
    [
        (lambda die: 0 if die < 3 else (die - 3) / 4, 0, [1, 2]),
        (lambda die: 0 if die < 3 else (die - 3) / 4, 0.0, [3]),
        (lambda die: 0 if die < 3 else (die - 3) / 4, False, [1, 2, 3]),
        (lambda die: 0 if die < 3 else (die - 3) / 1, 2, [5]),
        (lambda die: np.round((die - 3) / 5), 0.0, [3, 4, 5]),
        (lambda die: np.round((die - 3) / 5), -0.0, [1, 2]),
        (lambda die: np.round((die - 3) / 5), 0, [1, 2, 3, 4, 5]),
        (lambda die: {"a": 0, "b": 0} if die < 3 else {"b": 0, "a": int(die > 4)}, {"b": 0, "a": 0}, [3, 4]),
        (lambda die: {"a": 0, "b": 0} if die < 3 else {"b": 0, "a": int(die > 4)}, {"a": 1, "b": 0}, [5, 6]),
        (lambda die: json.dumps([int(die > 4)]), "[1]", [5, 6]),
    ],
)
def test_an_observation_is_taken_as_written_if_it_can_be(wrap, function, observed, sides):
    assert chance(wrap(function), DIE, observed, f"die in {sides}") == pytest.approx(1)
    assert chance(wrap(function), DIE, observed, f"die == {sides[0]}") == pytest.approx(1 / len(sides))


BITS = pv.Bernoulli("die", 0.3, num_elements=5)


def clamped(die):
    return max(0, np.round(die.sum() + np.random.laplace(0, 2)))


@pytest.mark.parametrize("wrap", [lambda function: function, hidden])
@pytest.mark.parametrize(("observed", "low", "high"), [(3, 2.5, 3.5), (0.0, -np.inf, 0.5)])
def test_a_noisy_number_may_be_observed_in_a_type_that_it_never_has(wrap, observed, low, high):
    others, noise = np.arange(5), stats.laplace(0, 2)
    ill, well = (
        stats.binom.pmf(others, 4, 0.3) @ (noise.cdf(high - others - own) - noise.cdf(low - others - own))
        for own in (1, 0)
    )
    seen = pv.Program(dataset=[BITS], function=wrap(clamped)).given(output=observed)
    found = pv.probability(seen, "die[0] == 1", random_seed=0)
    assert found.exact or wrap is hidden
    assert found.value == pytest.approx(0.3 * ill / (0.3 * ill + 0.7 * well), abs=4 * found.stderr + 1e-9)


def test_a_spelling_that_the_first_draws_missed_is_still_taken_as_written(monkeypatch):
    monkeypatch.setattr(AsWritten, "is_written_otherwise", lambda self, probes: True)
    release = hidden(lambda die: 0 if die > 0.7 else 0.0)
    assert chance(release, pv.Uniform("die", 0, 1), 0, "die > 0.7") == 1


@pytest.mark.parametrize("order", ["bca", "abc"])
def test_counts_that_fix_their_own_order_stay_exact(order):
    people = pv.Records("people", pd.DataFrame({"town": list("abc")}), 300)
    program = pv.Program(dataset=[people], function=lambda people: people["town"].value_counts().to_dict())
    counts = {"a": 75, "b": 120, "c": 105}
    found = pv.probability(program.given(output={k: counts[k] for k in order}), "people['town'][0] == 'a'")
    assert found.exact and found.value == pytest.approx(75 / 300)


def test_an_observed_counter_shows_who_came_first():
    assert chance(lambda towns: Counter(towns), TOWNS, {"York": 1, "Ely": 3}, "towns[0] == 'York'") == 1


def test_expressions_see_the_real_value_and_compare_as_python_does():
    program = pv.Program(dataset=[TOWNS], function=lambda towns: Counter(towns))
    assert pv.probability(program, "list(output)[0] == towns[0]").value == pytest.approx(1)
    assert pv.probability(program, "output == {'York': 1, 'Ely': 3}").value == pytest.approx(1 / 4)
    rate = pv.Program(dataset=[DIE], function=lambda die: 0 if die < 3 else (die - 3) / 4)
    boxed = pv.Program(dataset=[DIE], function=hidden(rate.function))
    for source in (rate, boxed, pv.infer(rate, draws=50, random_seed=0, progressbar=False)):
        for fact in (
            "(output == 0) == (die <= 3)",
            "isinstance(output, int) == (die < 3)",
            "(str(output) == '0') == (die < 3)",
        ):
            assert pv.probability(source, fact).value == pytest.approx(1), fact
    assert pv.expectation(rate, "output").value == pytest.approx(1 / 4)


def test_a_secret_is_compared_by_value():
    program = pv.Program(dataset=[DIE], function=lambda die: die)
    for secret in ("0 if die < 3 else 0.0 * die", "np.round((die - 3) / 10)"):
        assert pv.entropy(program, secret).value == pv.mutual_information(program, secret).value == 0


@pytest.mark.parametrize(
    "function", [lambda die: np.round((die - 3.5) / 10), lambda die: [0 if die < 4 else 0.0, 1]]
)
def test_a_trace_keeps_how_the_output_is_written(function):
    trace = pv.infer(
        pv.Program(dataset=[DIE], function=function), draws=500, random_seed=0, progressbar=False
    )
    assert "output" in trace.posterior
    assert pv.mutual_information(trace, "die > 3").value > 0.95


def prints(die):
    print(die)


def saves(die):
    pd.Series([die]).rank().to_csv(io.StringIO())


@pytest.mark.parametrize("function", [prints, saves, lambda die: print(die), lambda die: None])
def test_a_function_with_no_result_is_refused(function):
    with pytest.raises(pv.SpecificationError, match="always returns None"):
        pv.mutual_information(pv.Program(dataset=[DIE], function=function), "die")


def test_a_function_that_mostly_returns_none_is_not():
    rare = pv.Bernoulli("die", 1e-4)
    leak = pv.mutual_information(
        pv.Program(dataset=[rare], function=hidden(lambda die: "!" if die else None)), "die"
    )
    assert leak.value == pytest.approx(stats.bernoulli.entropy(1e-4) / math.log(2))
