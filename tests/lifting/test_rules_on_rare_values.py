"""Each NumPy and pandas rule against the real library, on rare values, with verification off.

A rule may decline, or flag a draw as one where the real code may raise or differ. In every other draw it must give
what the library gives, written alike. ``PRIVANA_EXAMPLES=50`` tries more populations.
"""

# ruff: noqa: E501

import ast
import os
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import privana as pv
from privana.graph.analysis.zeros import is_negative_zero, negative_zeros, picks_a_zero
from privana.graph.plan import Plan
from privana.lifting import lift
from privana.lifting.agreement import agree
from privana.lifting.model import analyse
from tests.lifting.agreement import PRIORS, function_of
from tests.lifting.pandas.same_as_pandas import PEOPLE, script
from tests.lifting.pandas.test_agreement import ANY_COLUMNS, IDIOMS, RICH_COLUMNS
from tests.lifting.test_numpy_rules import EXPRESSIONS

EXAMPLES = int(os.environ.get("PRIVANA_EXAMPLES", "0"))
DRAWS = 12 if EXAMPLES else 4
seeded = settings(
    max_examples=EXAMPLES or 2,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
FLOATS = [np.nan, np.inf, -np.inf, -0.0, 0.0, -0.25, 0.5, 1.0, 2.5, -3.0, 21.5, 40.0]
MORE_NUMPY = """
np.round(reals), np.ceil(reals), np.trunc(reals), -reals, reals * ints, reals / k, np.clip(np.round(reals), 0, 5), np.maximum(np.round(reals), 0), np.round(reals).clip(0)
max(0, reals[0]), min(reals[0], 1), max(reals), sorted(reals.tolist()), sum(reals[bits == 1]), sum(v for v in reals if v > 1), max(ints[0], 0.5), str(reals[0])
sum(ints.tolist()), int(ints[0]) * 100, sum(ints), ints.sum() * ints[0], ints.mean(), np.cumsum(ints), -ints, abs(ints), ints - ints[::-1], ints + 0.5
0 if bits[0] else x, (1 if bits[0] else 0.5) * 2, -(0 if bits[0] else 0.0), [0 if b else 0.5 for b in bits], np.array([0 if b else 1.0 for b in bits[:2]]), str(0 if bits[0] else 0.0)
np.sum([v for v in ints if v > 0]), np.max([0 if b else 1.0 for b in bits[:2]]), bits[0] and n > 2, round(0 if bits[0] else 1.0, 1), isinstance(0 if bits[0] else 1.0, int)
[None if v < 1 else v for v in counts if v < 4], sorted([1 if b else 1.0 for b in bits]), statistics.mean(counts.tolist()), statistics.median(counts[bits == 1].tolist() + [1])
np.where(bits, ints, 300), np.isclose(reals, reals[::-1]), math.isclose(reals[0], reals[1]), np.nanmin(reals), np.nanstd(reals), np.argmax(reals[bits == 1]), np.unique(reals), np.isin(reals, [np.nan, 0.5])
np.histogram(reals, [-1, 0, 1])[0], np.digitize(reals, [0, 1]), np.searchsorted([0, 1], reals), np.sign(reals), np.argsort(reals), np.trapezoid(reals), np.linalg.norm(ints), np.average(ints, weights=counts + 1)
{len(t): t for t in {t: 1 for t in towns}}, {b: 1 for b in [bits[0] == 1, bits[1]]}, np.pad([0 if bits[0] else 1.0], 1), np.fmax(reals, 0), int(n) * 100 + ints, sum(ints, 0.5), np.trapezoid(ints)
math.sin(reals[0]), math.exp(reals[0]), math.floor(reals[0]), math.fsum(reals), float(reals[0]) // 2, float(reals[0]) % 2, float(reals[0]) ** 2, round(float(reals[0]), 1), reals[0] in reals.tolist()[1:]
"""
MORE_PANDAS = """
df.pay.mask(df.kids > 1), df.pay.where(df.kids > 1), df.age.where(df.ill).fillna(0), df.age.where(df.ill).sum(), df.age.where(df.ill, 0.0), df.age.where(df.ill, 0.5), df.age.where(df.ill, df.pay)
df.kids.clip(1), df.groupby("town").pay.mean(), df.age.clip(20.5), df.pay.clip(0, 5), df.pay.round().clip(lower=0), df.age.replace(25, np.nan).max(), df.town.map({"york": 1}).fillna(0), df.town.map({"york": 1, "bath": 2.0}), df.age.mask(df.ill).fillna("*")
g = df.groupby("town").pay; g.median(), g.quantile(0.25), g.var(), g.sum(), df.pay.quantile(0.5), df.pay.cumsum(), df.groupby("town").age.sum() * 2, df.age.cumsum(), df.pay.idxmax(), df.pay.nlargest(2)
n = df.town.value_counts(); n.drop("ely"), n.drop("ely", errors="ignore"), n.loc[["york"]], n.reindex(["york", "ely"]).fillna(0), n.reindex(["york", "ely"], fill_value=0.0), n.to_dict(), dict(n), n.add(df.job.value_counts(), fill_value=0)
df.apply(lambda r: r.job == r.job, axis=1), df.apply(lambda r: r["job"] != r["town"], axis=1), df.age.apply(lambda a: 0 if a < 30 else a / 2), df.age.map(lambda a: a * 100), sum(df.age), df.job.values == df.job.values[::-1]
df[["age", "pay"]].loc[df.age.idxmax()], df[["age", "pay"]].loc[df.age.idxmax()].tolist(), df.groupby(["town", "ill"]).size().unstack().fillna(0), df.groupby(df.pay.round()).size(), df.pay.astype(str), df.pay.value_counts(dropna=False)
s = df.age.copy(); s[df.ill] = np.nan; t = df.age.copy(); t.loc[df.ill] = np.nan; u = df[["age"]].copy(); u[u > 30] = np.nan; s, t, u
g = df.groupby("town"); df["age"] = df.age * 2; g.age.sum(), g.size()
a = df.age.to_numpy(); df.loc[df.ill, "age"] = 1; a.sum(), df.age
df.loc[df.ill, "age"] = np.nan; df.loc[df.ill, "one"] = 1; df.age, df.one, df.age.fillna(0).tolist()
"""


def pool(values, dtype):
    return st.permutations(values).map(lambda shuffled: np.array(shuffled[:4], dtype))


INTEGERS = st.one_of(
    pool([127, -128, 0, 100, -1, 25, 38], np.int8),
    pool([255, 0, 200, 1, 25, 38], np.uint8),
    pool([2**31 - 1, 0, -3, 25, 67], np.int32),
    pool([0, -4, 1, 25, 38, 67], np.int64),
)
REALS = st.one_of(pool(FLOATS, np.float64), pool(FLOATS[::-1], np.float64), pool(FLOATS, np.float32))


def parts(line):
    """A script for each item of the tuple that a line ends with, so that one that is declined hides no other."""
    *steps, last = line.split("; ")
    tree = ast.parse(last, mode="eval").body
    return [[*steps, ast.unparse(part)] for part in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def check(program, text):
    faults = []

    def no_verification(call, arguments, result, trace, *rest):
        faults[:] = trace.faults
        return None, ()

    with mock.patch.object(lift, "verify", no_verification), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = analyse(program, lambda model: model)
        except (pv.ProgramError, pv.SpecificationError):  # from a black box
            return
        if model.lifted[0].black_boxes or picks_a_zero(model.output.nodes):
            return
        values = [*(item.value for item in program.dataset.input_specs), model.output]
        floats = [node for node in model.output.nodes if node.dtype.kind == "f"]
        signs = dict(zip(floats, negative_zeros(floats)))
        nodes = [*(node for value in values for node in value.nodes), *faults, *filter(None, signs.values())]
        drawn = dict(zip(nodes, Plan(nodes).run(DRAWS, np.random.default_rng(0))))
        for row in range(DRAWS):
            if any(drawn[fault][row] for fault in faults):
                continue
            *arguments, output = (v.layout.decode([drawn[node][row] for node in v.nodes]) for v in values)
            shown = f"{text}\non {arguments}\ntraced\n{output!r}\n"
            try:
                real = program.function(*arguments)
            except Exception as error:
                pytest.fail(f"{shown}real\n{error!r}")
            assert agree(output, real), f"{shown}real\n{real!r}"
            for node, sign in signs.items():
                assert (is_negative_zero(drawn[node][row]) == (drawn[sign][row] if sign else False)).all(), (
                    shown
                )


@pytest.mark.parametrize("line", (EXPRESSIONS.strip() + MORE_NUMPY).strip().splitlines())
@seeded
@given(ints=INTEGERS, reals=REALS)
def test_numpy_rules(line, ints, reals):
    rare = {"ints": ints, "reals": reals}
    for (text,) in parts(line):
        names = [
            name for name in PRIORS if name in compile(text, "", "eval").co_names or f"in {name}" in text
        ] or ["n"]
        first = "".join(f"    {name} = POOLS[{name!r}][{name}]\n" for name in names if name in rare)
        function = function_of(f"def f({', '.join(names)}):\n{first}    return {text}\n")
        function.__globals__["POOLS"] = rare
        dataset = [pv.DiscreteUniform(name, 0, 3, 6) if name in rare else PRIORS[name]() for name in names]
        check(pv.Program(dataset=dataset, function=function), f"{text} with {rare}")


@pytest.mark.parametrize(
    "line", "".join(x.rstrip() for x in (ANY_COLUMNS, RICH_COLUMNS, IDIOMS, MORE_PANDAS)).strip().splitlines()
)
@settings(seeded, max_examples=EXAMPLES or 1)
@given(age=INTEGERS, pay=REALS, rows=st.permutations(range(9)))
def test_pandas_rules(line, age, pay, rows):
    population = PEOPLE.iloc[rows[:5]].assign(age=np.resize(age, 5), pay=np.resize(pay[::-1], 5))
    people = pv.Records("df", population, 8 if "range(8)" in line else 5)
    for steps in parts(line):
        body = "\n".join(steps)
        check(
            pv.Program(dataset=[people], function=script(body)),
            f"{body} with {population.dtypes.iloc[:2].tolist()}",
        )
