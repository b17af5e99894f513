import itertools
import pickle
from collections import Counter

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import privana as pv

PRIORS = [
    pv.Categorical("town", [0.7, 0.3], labels=["a", "b"], num_elements=4),
    pv.Bernoulli("ill", 0.4, num_elements=4),
]


def opaque(value):
    return pickle.loads(pickle.dumps(value))


def everyone(town, ill):
    return list(zip(town, ill))


def only_a(town, ill):
    return [(t, i) for t, i in zip(town, ill) if t == "a"]


def filtered_frame(town, ill):
    frame = pd.DataFrame({"town": town, "ill": ill})
    return frame[frame["town"] == "a"]


RELEASES = {
    "dict": (lambda town, ill: {"town": town, "ill": ill}, ("town", "ill"), None, everyone),
    "frame": (lambda town, ill: pd.DataFrame({"town": town, "ill": ill}), ("town", "ill"), None, everyone),
    "columns": (lambda town, ill: [town, ill], (0, 1), "columns", everyone),
    "rows": (everyone, (0, 1), "rows", everyone),
    "dicts": (lambda town, ill: [{"t": t, "i": i} for t, i in zip(town, ill)], ("t", "i"), None, everyone),
    "ragged": (only_a, (0, 1), "rows", only_a),
    "black box": (lambda town, ill: opaque(only_a(town, ill)), (0, 1), "rows", only_a),
    "filtered": (filtered_frame, ("town", "ill"), None, only_a),
}


def enumerated(rows_of, statistic):
    law = Counter()
    for town, ill in itertools.product(
        itertools.product("ab", repeat=4), itertools.product((0, 1), repeat=4)
    ):
        weight = np.prod([0.7 if t == "a" else 0.3 for t in town]) * np.prod([0.4 if i else 0.6 for i in ill])
        law[statistic(rows_of(town, ill))] += weight
    return dict(law)


@pytest.mark.parametrize("name", RELEASES)
def test_every_form_of_table_agrees_with_enumeration(name):
    function, (town, ill), orient, rows_of = RELEASES[name]
    program = pv.Program(dataset=PRIORS, function=function)
    matches = enumerated(rows_of, lambda rows: rows.count(("a", 1)))
    k = enumerated(rows_of, lambda rows: min(Counter(rows).values(), default=0))
    diversity = enumerated(rows_of, lambda rows: min(Counter(t for t, _ in set(rows)).values(), default=0))
    for source, slack in ((program, 0.04), (pv.infer(program, draws=100, random_seed=0), 0.1)):
        options = {"orient": orient, "random_seed": 0}
        found = pv.uniqueness(source, {town: "a", ill: 1}, **options)
        slack = 1e-9 if found.unique.exact else slack
        assert found.unique.value == pytest.approx(matches[1], abs=slack)
        assert found.reidentification.value == pytest.approx(
            sum(p / n for n, p in matches.items() if n), abs=slack
        )
        for result, law in (
            (pv.k_anonymity(source, [town, ill], **options), k),
            (pv.l_diversity(source, town, ill, **options), diversity),
        ):
            assert result.distribution.reindex(list(law), fill_value=0).to_dict() == pytest.approx(
                law, abs=slack
            )


def test_many_classes_agree_with_counting_each_draw():
    priors = [pv.DiscreteUniform("a", 0, 3, num_elements=60), pv.DiscreteUniform("b", 0, 40, num_elements=60)]
    trace = pv.infer(
        pv.Program(dataset=priors, function=lambda a, b: np.stack([a / 2, b], axis=1)), 50, 1, random_seed=0
    )
    tables = [list(map(tuple, table)) for table in trace.posterior["output"].values[0]]
    k = [min(Counter(a for a, _ in rows).values()) for rows in tables]
    diversity = [min(Counter(a for a, _ in set(rows)).values()) for rows in tables]
    assert pv.k_anonymity(trace, 0, orient="rows").expected == pytest.approx(np.mean(k))
    assert pv.k_anonymity(trace, 0, orient="rows").at_least(11) == pytest.approx(np.mean(np.array(k) >= 11))
    assert pv.l_diversity(trace, 0, 1, orient="rows").expected == pytest.approx(np.mean(diversity))


def test_uniqueness_among_a_million_is_exact():
    n = 1_000_000
    zips = pv.concatenate(
        pv.DiscreteUniform("others", 1, n, num_elements=n), pv.Constant("alice", 50, num_elements=1)
    )
    found = pv.uniqueness(pv.Program(dataset=[zips], function=lambda zips: {"zip": zips}), {"zip": 50})
    assert found.unique.exact and found.unique.value == pytest.approx(stats.binom.pmf(0, n, 1 / n))
    assert found.expected.value == pytest.approx(2)


def fixed(table):
    return pv.Program(dataset=[pv.Bernoulli("unused", 0.5)], function=lambda unused: table)


def test_any_column_name_works():
    program = fixed(pd.DataFrame({"net-pay": [1, 1, 2], "age (y)": [30, 30, 30]}))
    assert pv.uniqueness(program, {"net-pay": 2, "age (y)": 30}).unique.value == 1
    assert pv.k_anonymity(program, ["net-pay", "age (y)"]).distribution.to_dict() == {1: 1}


@pytest.mark.parametrize(
    "keys", [["a", "a", "b", "b", np.nan], ["a", "a", "b", "b", None], [1, 1, 2, 2, np.nan]]
)
def test_missing_is_a_category_of_its_own(keys):
    for table in (pd.DataFrame({"key": keys}), {"key": keys}):
        assert pv.k_anonymity(fixed(table), "key").distribution.to_dict() == {1: 1}
        assert pv.uniqueness(fixed(table), {"key": None}).unique.value == 1


@pytest.mark.parametrize(
    ("name", "match", "orient", "message"),
    [
        ("columns", {0: "a"}, None, "say how to read it"),
        ("black box", {0: "a"}, None, "say how to read it"),
        ("columns", {2: "a"}, "columns", "numbered from 0 to 1"),
        ("dict", {"towns": "a"}, None, "Did you mean 'town'"),
        ("dict", {"town": "A"}, None, "never holds 'A'"),
        ("dict", {"ill": "1"}, None, "holds numbers"),
        ("dict", {}, None, "match maps"),
        ("rows", {0: "a"}, "row", "orient must be"),
    ],
)
def test_a_mistaken_question_is_never_answered(name, match, orient, message):
    with pytest.raises(pv.SpecificationError, match=message):
        pv.uniqueness(pv.Program(dataset=PRIORS, function=RELEASES[name][0]), match, orient=orient)


def test_results_print_and_plot():
    program = pv.Program("released", PRIORS, function=RELEASES["dict"][0])
    for result, word in (
        (pv.uniqueness(program, {"town": "a"}), "unique"),
        (pv.k_anonymity(program, "town"), "k = 1"),
    ):
        assert word in repr(result)
        assert sum(bar.get_height() for bar in result.plot().patches) == pytest.approx(1)
    plt.close("all")
