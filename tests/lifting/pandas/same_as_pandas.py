"""Shared by the pandas tests: a script must be traced, and give what real pandas gives on fresh draws."""

import linecache
import textwrap
import warnings

import numpy as np
import pandas as pd

import privana as pv
from tests.lifting.agreement import draws_of

PEOPLE = pd.DataFrame(
    {
        "age": [17, 25, 25, 38, 44, 59, 67, 81, 38],
        "pay": [0.0, 21.5, np.nan, 40.25, 38.0, np.nan, 12.5, 9.0, 40.25],
        "town": ["york", "bath", "ely", "york", "york", "bath", "ely", "york", "bath"],
        "job": ["cook", None, "nurse", "cook", "judge", "nurse", None, "judge", "cook"],
        "ill": [False, False, True, False, True, True, True, False, False],
        "grade": pd.Categorical(list("bbaacbacb"), list("cdba"), ordered=True),
        "kids": pd.array([0, None, 1, 2, 2, None, 3, 1, 0], "Int64"),
        "seen": pd.to_datetime(["2020-01-05", "2020-03-01", None, *["2021-03-09"] * 3, *["2022-12-31"] * 3]),
    }
)
FEES = pd.DataFrame({"town": ["ely", "york", "hull"], "fee": [4, 9, 2], "coast": ["n", "n", "y"]})
ROWS = 8


def script(body, parameters="df", first=""):
    """A function whose last line is returned. It has source, as a notebook cell has."""
    *lines, last = [*filter(None, [first]), *textwrap.dedent(body).strip().splitlines()]
    source = "\n    ".join([f"def release({parameters}):", *lines, f"return {last}"]) + "\n"
    file = f"<cell {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    space = {"np": np, "pd": pd, "FEES": FEES}
    exec(compile(source, file, "exec"), space)
    return space["release"]


def on_records(body, rows=ROWS):
    return pv.Program(dataset=[pv.Records("df", PEOPLE, rows)], function=script(body))


def on_priors(body, rows=ROWS):
    """Independent columns, one of them continuous, which the script puts in a frame itself."""
    dataset = [
        pv.DiscreteUniform("age", 15, 70, rows),
        pv.Normal("pay", 30, 12, rows),
        pv.Categorical("town", [0.5, 0.3, 0.2], ["york", "bath", "ely"], rows),
        pv.Bernoulli("ill", 0.4, rows),
    ]
    first = 'df = pd.DataFrame({"age": age, "pay": pay, "town": town, "ill": ill == 1})'
    return pv.Program(dataset=dataset, function=script(body, "age, pay, town, ill", first))


def _cells(values):
    return [None if pd.isna(x) is True else x for x in values]


def assert_same(traced, real):
    if isinstance(real, pd.DataFrame | pd.Series):
        assert type(traced) is type(real)
        for mine, theirs in zip(traced.axes, real.axes):
            assert_same(list(mine), list(theirs))
            assert not len(theirs) or list(mine.names) == list(theirs.names)
        if real.ndim == 1:
            assert traced.name == real.name
        pairs = zip(traced.items(), real.items()) if real.ndim == 2 else [((0, traced), (0, real))]
        for (_, mine), (_, theirs) in pairs:
            assert_same(mine.tolist(), theirs.tolist())
            assert not len(real) or (mine.dtype == "category") == (theirs.dtype == "category")
    elif isinstance(real, dict):
        assert_same(
            *(sorted(zip(_cells(x), x.values()), key=lambda pair: _order(pair[0])) for x in (traced, real))
        )
    elif pd.api.types.is_list_like(real):
        assert len(traced) == len(real)
        for mine, theirs in zip(_cells(traced), _cells(real)):
            assert_same(mine, theirs)
    elif isinstance(real, float | np.floating) and real == real:
        assert traced == real or abs(traced - real) < 1e-7
    else:
        assert _cells([traced]) == _cells([real])


def _order(label):
    return str(float(label) if pd.api.types.is_number(label) else label)


def assert_agrees(program, count=12, traced=True):
    model, draws = draws_of(program, count)
    boxes = model.lifted[0].black_boxes
    assert (not boxes) == traced, boxes
    for *arguments, output in draws:
        shown = repr(arguments)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            real = program.function(*arguments)
        try:
            assert_same(output, real)
        except AssertionError as error:
            raise AssertionError(f"on {shown}\ntraced\n{output}\nreal\n{real}") from error
