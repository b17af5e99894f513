import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv
from privana.graph.plan import Plan
from privana.networks import BayesianNetwork, Node

PEOPLE = pd.DataFrame(
    {
        "age (y)": np.array([30, 30, 45, 60, 30], np.int16),
        "pay": [1.5, 1.5, np.nan, 4.0, 2.0],
        "sex": ["f", "f", "m", None, "m"],
        "note": pd.Series([None, None, np.nan, ("a", 1), "x"], dtype=object).array,
        "ill": [True, True, False, False, True],
        "grade": pd.Categorical(["b", "b", None, "a", "a"], ["c", "b", "a"], ordered=True),
        "kids": pd.array([1, 1, None, 0, 2], "Int64"),
        "seen": pd.to_datetime(["2020-01-01", "2020-01-01", None, "2021-05-05", "2022-02-02"], utc=True),
        "weight": [1.0, 1.0, 2.0, 0.0, 4.0],
    },
    index=list("vwxyz"),
).astype({"note": object})


def network():
    """A loop, so that the evidence ties variables together which have no arc."""
    rng = np.random.default_rng(0)
    parents = {"a": "", "b": "a", "c": "a", "d": "b", "e": "cd", "f": "e"}
    states = {name: (0, 1, 5) if name == "c" else ("no", "yes") for name in parents}
    return BayesianNetwork(
        Node(x, states[x], tuple(own), rng.dirichlet([1] * len(states[x]), [len(states[p]) for p in own]))
        for x, own in parents.items()
    )


def draws(records, count):
    leaves = Plan(records.value.nodes).run(count, np.random.default_rng(1))
    return [records.value.layout.decode(row) for row in zip(*leaves)]


def assert_follows(values, law):
    counts = pd.Series(list(values)).value_counts().to_dict()
    assert set(counts) <= set(law)
    expected = np.array(list(law.values())) / sum(law.values()) * sum(counts.values())
    assert stats.chisquare([counts.get(value, 0) for value in law], expected).pvalue > 1e-3


def test_rows_reach_the_function_as_they_were():
    (frame,) = draws(pv.Records("people", PEOPLE, 40), 1)
    position = {1.5: 0, 4.0: 3, 2.0: 4}
    expected = PEOPLE.iloc[[position.get(pay, 2) for pay in frame["pay"]]].reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, expected)
    assert list(map(type, frame["note"])) == list(map(type, expected["note"]))


@pytest.mark.parametrize("weights", ["weight", PEOPLE["weight"][::-1], [1, 1, 2, 0, 4]])
def test_weights_are_a_column_a_series_or_a_list(weights):
    (frame,) = draws(pv.Records("people", PEOPLE, 2000, weights=weights), 1)
    assert_follows(frame["pay"].fillna(0), {1.5: 2, 0: 2, 2.0: 4})


@pytest.mark.parametrize(
    ("facts", "law"),
    [
        ({"age (y)": 30}, {1.5: 2, 2.0: 1}),
        ({"age (y)": range(40, 70)}, {0: 1, 4.0: 1}),
        ({"sex": ["f", None], "ill": False}, {4.0: 1}),
        ({"kids": np.nan}, {0: 1}),
        ({"seen": "2022-02-02"}, {2.0: 1}),
        ({"note": ("a", 1)}, {4.0: 1}),
        (PEOPLE.loc["z", ["sex", "grade"]], {2.0: 1}),
    ],
)
def test_known_rows_follow_their_conditional_law(facts, law):
    known = dict.fromkeys(range(1, 1200, 2), facts)
    records = pv.Records("people", PEOPLE, 1200, known=known)
    pay = draws(records, 1)[0]["pay"].fillna(0)
    assert not records.known and set(pay[1::2]) == set(law)
    if len(law) > 1:
        assert_follows(pay[1::2], law)
    assert_follows(pay[::2], {1.5: 2, 0: 1, 4.0: 1, 2.0: 1})


@pytest.mark.parametrize("facts", [{}, {"e": "yes"}, {"f": "no", "c": [0, 5]}, {"a": "no", "d": "yes"}])
def test_rows_of_a_network_follow_the_enumerated_posterior(facts):
    net, law = network(), {}
    for row in itertools.product(*net.states.values()):
        state = dict(zip(net.variables, row))
        if all(state[name] in (fact if isinstance(fact, list) else [fact]) for name, fact in facts.items()):
            cells = [
                x.table[tuple(net.nodes[v].position(state[v]) for v in (*x.parents, x.name))]
                for x in net.nodes.values()
            ]
            law[row] = np.prod(cells)
    (frame,) = draws(pv.Records("people", net, 20_000, known=dict.fromkeys(range(20_000), facts)), 1)
    assert frame["c"].dtype == np.int64
    assert_follows(frame.itertuples(index=False, name=None), law)


def test_an_exact_answer_on_a_network():
    net = network()
    people = pv.Records("people", net, 30, known={-1: {"f": "yes"}})
    program = pv.Program(dataset=[people], function=lambda people: (people["a"] == "yes").sum())
    found = pv.probability(program.given(output=12), "people['a'][29] == 'yes'")
    own, other = (net.query(evidence=e).marginals()["a"]["yes"] for e in ({"f": "yes"}, {}))
    yes, no = own * stats.binom.pmf(11, 29, other), (1 - own) * stats.binom.pmf(12, 29, other)
    assert found.exact and found.value == pytest.approx(yes / (yes + no))


@pytest.mark.parametrize(
    ("population", "options", "message"),
    [
        (PEOPLE.iloc[:0], {}, "is empty.*age"),
        (PEOPLE[[]], {}, "is empty"),
        (PEOPLE[["pay", "pay"]], {}, "two columns 'pay'"),
        (PEOPLE.assign(tags=[[1]] * 5), {}, "column 'tags'"),
        ("people.csv", {}, "DataFrame or a BayesianNetwork"),
        (PEOPLE.assign(weight=[1, -2, 1, 1, 1]), {"weights": "weight"}, "column 'weight'.*row w has -2"),
        (PEOPLE, {"weights": "pay"}, "column 'pay'.*row x has nan"),
        (PEOPLE, {"weights": "sex"}, "column 'sex'.*one number for each"),
        (PEOPLE, {"weights": "wieght"}, "no column.*'weight'"),
        (PEOPLE, {"weights": [0] * 5}, "all 0"),
        (PEOPLE, {"weights": [1, 2]}, "one number for each of the 5 rows"),
        (PEOPLE, {"known": {0: {"sex": "F"}}}, "column 'sex' is never 'F'.*'f'"),
        (PEOPLE, {"known": {0: {"Sex": "f"}}}, "no column: 'Sex'.*'sex'"),
        (PEOPLE, {"known": {0: {"sex": "f", "ill": False}}}, "nobody.*'ill' is False where 'sex' is 'f'"),
        (PEOPLE, {"known": {0: {"age (y)": 60}}, "weights": "weight"}, r"'age \(y\)' is never 60"),
        (PEOPLE, {"known": {3: {"sex": "f"}}}, "rows 0 to 2"),
        (PEOPLE, {"known": {"sex": "f"}}, "maps a row number"),
        (network(), {"known": {0: {"a": "maybe"}}}, "column 'a' is never 'maybe'"),
        (network(), {"weights": [1]}, "takes no weights"),
    ],
)
def test_bad_input_is_named(population, options, message):
    with pytest.raises(pv.SpecificationError, match=message):
        pv.Records("people", population, 3, **options)


def test_facts_that_a_network_rules_out():
    copy = BayesianNetwork([Node("a", (0, 1), (), np.ones(2) / 2), Node("b", (0, 1), ("a",), np.eye(2))])
    with pytest.raises(pv.SpecificationError, match="nobody.*'b' is 1 where 'a' is 0"):
        pv.Records("people", copy, 3, known={0: {"a": 0, "b": 1}})
