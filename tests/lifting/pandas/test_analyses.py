"""Traced pandas with noise, as an observation, and in expressions, against enumeration and closed forms."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.graph.kernels import snap
from privana.graph.node import ancestors
from privana.graph.plan import Plan
from privana.lifting.model import analyse
from privana.lifting.observations import matches
from privana.values.canonical import canonical
from privana.values.equality import key
from tests.lifting.agreement import draws_of
from tests.lifting.pandas.same_as_pandas import PEOPLE, on_records, script

RELEASES = [
    "df.town.value_counts()",
    "df.town.value_counts(normalize=True)",
    "pd.crosstab(df.town, df.ill)",
    'df.groupby("town").ill.sum().reset_index()',
    'df.groupby("town").ill.sum().reset_index().query("ill > 0")',
    'df.groupby("town").size().reset_index(name="n").sort_values("n", ascending=False)',
    'df[df.ill].reset_index(drop=True).query("age > 40")[["town"]]',
    'df[["town", "ill"]].sort_values(["town", "ill"], ignore_index=True)',
    'df[["pay"]].sort_values("pay", kind="stable")',
]


@pytest.mark.parametrize("body", RELEASES)
def test_two_draws_are_one_release_exactly_when_their_tables_are_equal(body):
    def work(model):
        value, visible = model.output, canonical(model.output)
        sources = [node for node in ancestors(value.nodes) if node.op == "random"]
        given = dict(zip(sources, Plan(sources).run(150, np.random.default_rng(0))))
        leaves = Plan(value.nodes, given).run(150, None, given)
        tables = [value.layout.decode(row) for row in zip(*leaves)]
        tests = [matches(value, table) for table in tables[:6]]
        return tables, *(Plan(nodes, given).run(150, None, given) for nodes in (visible, tests))

    tables, visible, tests = analyse(on_records(body, rows=3), work)
    releases = list(map(key, tables))
    forms = [key([snap(leaf[i]) for leaf in visible]) for i in range(len(tables))]
    assert len(set(releases)) == len(set(forms)) == len(set(zip(releases, forms)))
    for wanted, test in zip(releases, tests):
        assert test.tolist() == [release == wanted for release in releases]


@pytest.mark.parametrize(
    "body",
    [
        'n = df.groupby("town").size()\nn + np.random.laplace(0, 2, len(n)) - n',
        "n = df.town.value_counts()\n(n + 2 * np.random.laplace(size=n.shape)) - n",
        "t = pd.crosstab(df.town, df.ill)\n(t + np.random.laplace(0, 2, t.shape) - t).stack()",
        "ill = df[df.ill]\nnp.random.laplace(ill.age, 2) - ill.age",
        "df[df.ill].age.apply(lambda age: np.random.laplace(0, 2))",
        'df.groupby("town").age.agg(lambda ages: np.random.laplace(0, 2))',
    ],
)
def test_noise_of_random_size_is_traced_and_keeps_its_law(body):
    model, draws = draws_of(on_records(body), 150)
    assert not model.lifted[0].black_boxes
    noise = np.concatenate([output.to_numpy() for _, output in draws])
    assert len(np.unique(noise)) == len(noise)
    assert stats.kstest(noise, stats.laplace(0, 2).cdf).pvalue > 1e-3


def test_a_shuffle_is_uniform_and_a_seeded_one_is_no_noise():
    model, draws = draws_of(on_records("df.age.sample(frac=1), df.age.sample(2, random_state=3)", 3), 300)
    assert not model.lifted[0].black_boxes
    orders = pd.Series([tuple(shuffled.index) for _, (shuffled, _) in draws]).value_counts()
    assert len(orders) == 6 and stats.chisquare(orders).pvalue > 1e-3
    for frame, (shuffled, seeded) in draws[:20]:
        assert shuffled.sort_index().tolist() == frame.age.tolist()
        assert seeded.equals(frame.age.sample(2, random_state=3))


@pytest.mark.parametrize(
    "body",
    [
        "pd.crosstab(df.town, df.ill)",
        'df.groupby("town").ill.mean().reset_index()',
        "df.town.value_counts()",
        'df[df.age > 30].groupby("ill").size().to_dict()',
    ],
)
def test_the_exact_posterior_is_that_of_enumeration(body):
    people, release = PEOPLE.iloc[:4], script(body)
    tables = [
        people.iloc[list(rows)].reset_index(drop=True) for rows in itertools.product(range(4), repeat=3)
    ]
    seen = release(people.iloc[[2, 3, 1]].reset_index(drop=True))
    fitting = [table.ill[0] for table in tables if key(release(table)) == key(seen)]
    program = pv.Program(dataset=[pv.Records("df", people, 3)], function=release).given(output=seen)
    found = pv.probability(program, 'df["ill"][0]')
    assert found.exact and found.value == pytest.approx(np.mean(fitting))


def test_the_size_of_one_class_among_many_records_is_exact():
    program = on_records('df.groupby(["town", "ill"]).age.transform("size").iloc[0]', rows=40)
    shares = PEOPLE.groupby(["town", "ill"]).size() / len(PEOPLE)
    found = pv.probability(program, "output == 3")
    assert found.exact and found.value == pytest.approx((shares * stats.binom.pmf(2, 39, shares)).sum())


def test_expressions_read_frames_in_programs_and_in_traces():
    program = on_records("df.town.value_counts()").given("output.get('ely', 0) == 8")
    assert pv.probability(program, "df['age'][0] == 25").value == pytest.approx(0.5)
    trace = pv.infer(on_records(RELEASES[5]), draws=20, chains=1, progressbar=False)
    assert pv.probability(trace, "output.n.iloc[0] == df.town.value_counts().max()").value == 1
    assert pv.probability(trace, "output.index[0] < 3").value == 1


def test_pandas_is_not_imported_for_a_program_without_it():
    code = """
import sys, privana as pv
from privana.lifting.model import analyse
analyse(pv.Program(dataset=[pv.Bernoulli("x", num_elements=3)], function=sum), lambda model: None)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
