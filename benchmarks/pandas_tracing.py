"""Release scripts on 1,000 records of a real survey: traced, beside the same function as a black box."""

import operator

import numpy as np
import pandas as pd
from statsmodels.datasets import fair

import privana as pv
from benchmarks.timing import best_seconds, print_table
from privana.graph.plan import Plan
from privana.lifting.model import analyse

RECORDS = 1_000
KEYS = ["age", "educ", "occupation"]
GRADES = pd.DataFrame({"occupation": np.arange(1.0, 7), "grade": [1, 1, 2, 3, 4, 4]})


def filtered_mean(df):
    older = df[df["age"] >= 37]
    return None if len(older) < 10 else older["affairs"].mean()


def group_means(df):
    return df.groupby("occupation")["affairs"].mean().round(1)


def noisy_crosstab(df):
    table = pd.crosstab(df["religious"], df["affairs"] > 0)
    return table + np.random.laplace(0, 2, table.shape)


def banded_counts(df):
    return pd.cut(df["yrs_married"], [0, 5, 10, 20, 40]).value_counts()


def suppressed_cells(df):
    cells = df.groupby(["educ", "children"]).agg(n=("age", "size"), middle=("age", "median")).reset_index()
    cells.loc[cells["n"] < 5, "middle"] = np.nan
    return cells


def k_anonymous_rows(df):
    sizes = df.groupby(KEYS)["age"].transform("size")
    return df.loc[sizes >= 5, [*KEYS, "affairs"]].reset_index(drop=True)


def merged_total(df):
    return df.merge(GRADES, on="occupation", how="left")["grade"].sum()


SCRIPTS = [
    filtered_mean,
    group_means,
    noisy_crosstab,
    banded_counts,
    suppressed_cells,
    k_anonymous_rows,
    merged_total,
]


def seconds_a_draw(value, draws):
    plan = Plan(value.nodes)
    return best_seconds(lambda: plan.run(draws, np.random.default_rng(0))) / draws


def hidden(script):
    """The same function. A call through ``methodcaller`` has no rule, so it runs as a black box."""
    call = operator.methodcaller("pipe", script)
    return lambda df: call(df)


def seconds_as_a_black_box(model):
    assert model.lifted[0].black_boxes
    return seconds_a_draw(model.output, 100)


def compared(script, people):
    program = pv.Program(dataset=[people], function=script)
    model = analyse(program, lambda model: model)
    assert not model.lifted[0].black_boxes, script.__name__
    lifting = best_seconds(lambda: analyse(program, id))
    traced = seconds_a_draw(model.output, 10_000)
    boxed = analyse(pv.Program(dataset=[people], function=hidden(script)), seconds_as_a_black_box)
    return [script.__name__.replace("_", " "), lifting, traced * 1e6, boxed * 1e6, boxed / traced]


def main() -> None:
    people = pv.Records("df", fair.load_pandas().data, num_elements=RECORDS)
    header = ["script", "lifting (s)", "traced (µs a draw)", "black box (µs a draw)", "speed-up"]
    print_table(header, (compared(script, people) for script in SCRIPTS))


if __name__ == "__main__":
    main()
