"""Scores of an output that may tell two worlds apart, and the events that a level of one makes."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.attacks.outputs import Outputs, distinct_rows
from privana.graph.node import Array

_MOST_COLUMNS = 64
_MOST_OUTPUTS = 4096
_FITTED_VALUES = 4_000_000
_SUMMARIES: dict[str, Any] = {"sum": np.add, "greatest": np.fmax, "least": np.fmin}


@dataclass(frozen=True)
class Score:
    of: Callable[[Outputs], Array]
    """NaN where an output has no such number."""
    words: str
    fitted: bool = False
    listed: tuple[tuple[float, str], ...] = ()
    """For a score that is a table, each entry with its words. All else scores 0."""

    def __call__(self, outputs: Outputs) -> Array:
        with np.errstate(all="ignore"):
            values = self.of(outputs)
        return np.where(np.isnan(values), -np.inf, values)


@dataclass(frozen=True)
class Event:
    """That a score is at least a level, or else that it is not."""

    score: Score
    level: float
    above: bool

    def holds(self, outputs: Outputs) -> Array:
        return np.asarray((self.score(outputs) >= self.level) == self.above)

    def __call__(self, output: Any) -> bool:
        return bool(self.holds(Outputs.of([output]))[0])

    def __str__(self) -> str:
        if not self.score.listed:
            return f"{self.score.words} is {'' if self.above else 'not '}at least {self.level:.6g}"
        others = (self.level <= 0) == self.above
        named = [
            words for value, words in self.score.listed if ((value >= self.level) == self.above) != others
        ]
        more = f" or one of {len(named) - 6} others" * (len(named) > 6)
        return f"{self.score.words} is {'not ' * bool(others)}{' or '.join(named[:6]) or 'impossible'}{more}"

    __repr__ = __str__


def scores_for(first: Outputs, second: Outputs) -> Iterator[Score]:
    """The plainest first. Those that are fitted are high where the first world is likelier."""
    both = Outputs.joined([first, second])
    labels = np.repeat([1.0, 0.0], [len(first), len(second)])
    width = both.numbers.shape[1]
    with np.errstate(all="ignore"):
        columns = _telling(both.numbers, labels)
    for j in columns[:12]:
        words = f"number {j + 1} of the output" if width > 1 else "the output's number"
        yield Score(lambda outputs, j=j: outputs.columns(j + 1)[:, j], words)  # type: ignore[misc]
    yield _table(both, labels, lambda outputs: outputs.numbers[:, :0], "the form of the output")
    if width and len(distinct_rows(both.numbers[:2000])[0]) < min(len(both), 2000) / 1.5:
        yield _table(both, labels, lambda outputs: outputs.numbers, "the output")
    for name in _SUMMARIES if width > 1 else ():
        yield Score(lambda x, name=name: _summary(name, x), f"the {name} of the output's numbers")  # type: ignore[misc]
    if width:
        with np.errstate(all="ignore"):
            fitted = _discriminant(both, labels, np.sort(columns))
        yield fitted


def _summary(name: str, outputs: Outputs) -> Array:
    numbers = outputs.columns(max(outputs.numbers.shape[1], 1))
    if name == "sum":  # column by column, so that one draw adds up as many do
        return np.asarray(sum(np.where(np.isnan(column), 0.0, column) for column in numbers.T))
    return np.asarray(_SUMMARIES[name].reduce(numbers, axis=1))


def _telling(numbers: Array, labels: Array) -> Array:
    """The columns whose ranks differ most between the worlds."""
    step = 1 + numbers.size // _FITTED_VALUES * 8
    some, labels = np.nan_to_num(numbers[::step], nan=-np.inf), labels[::step]
    cuts = np.sort(some, axis=0)[(np.array([0.1, 0.5, 0.9]) * len(some)).astype(int)]
    gaps = sum(abs((labels - labels.mean()) @ (some > cut)) for cut in cuts)
    return np.argsort(-np.asarray(gaps), kind="stable")[:_MOST_COLUMNS]


def _keys(outputs: Outputs, numbers: Array) -> tuple[list[Hashable], Array, Array]:
    first, codes = distinct_rows(np.c_[outputs.form, numbers])
    forms = list(outputs.forms)
    rows = zip(outputs.form[first].tolist(), numbers[first].tolist())
    return [(forms[form], *(x for x in row if x == x)) for form, row in rows], first, codes


def _table(both: Outputs, labels: Array, numbers: Callable[[Outputs], Array], words: str) -> Score:
    """The log ratio of the counts of each distinct value."""
    keys, first, codes = _keys(both, numbers(both))
    counts = [np.bincount(codes, weights) for weights in (labels, 1 - labels)]
    prior = 10 * np.array([labels.mean(), 1 - labels.mean()])
    ratios = np.log((counts[0] / prior[0] + 1) / (counts[1] / prior[1] + 1))
    common = np.argsort(-counts[0] - counts[1], kind="stable")[:_MOST_OUTPUTS].tolist()
    table = {keys[i]: ratios[i] for i in common}

    def score(outputs: Outputs) -> Array:
        keys, _, codes = _keys(outputs, numbers(outputs))
        return np.asarray(np.array([table.get(key, 0.0) for key in keys])[codes])

    def named(i: int) -> str:
        filled = ", ".join(f"{x:.12g}" for x in keys[i][1:])  # type: ignore[index]
        if filled and len(both.forms) == 1:
            return f"[{filled}]" if "," in filled else filled
        return f"like {reprlib.repr(both.example(first[i]))}" + f" with the numbers {filled}" * bool(filled)

    return Score(score, words, True, tuple((ratios[i], named(i)) for i in common))


def _discriminant(both: Outputs, labels: Array, columns: Array) -> Score:
    """Fisher's linear discriminant, on each number, on where it lies among its quantiles, and on the form."""
    forms = list(both.forms)
    forms = [forms[i] for i in np.argsort(-np.bincount(both.form), kind="stable")[:32]]
    step = 1 + len(both) * (6 * len(columns) + len(forms)) // (4 * _FITTED_VALUES)
    both, labels = both.rows(slice(None, None, step)), labels[::step]
    finite = [column[np.isfinite(column)] for column in both.numbers[:, columns].T]
    cuts = np.array(
        [np.quantile(x, [0.001, 0.15, 0.5, 0.85, 0.999]) if len(x) else np.zeros(5) for x in finite]
    )

    def features(outputs: Outputs) -> Iterator[Array]:
        numbers = outputs.columns(columns.max() + 1)
        for j, (low, *inner, high) in zip(columns, cuts):
            x = numbers[:, j].copy()
            yield np.nan_to_num((np.clip(x, low, high) - inner[1]) / (high - low or 1.0))
            yield from (np.isnan(x), *(x > cut for cut in inner))
        for form in forms:
            yield np.array([form == own for own in outputs.forms])[outputs.form]

    matrix = np.array(list(features(both)), float)
    matrix -= matrix.mean(axis=1, keepdims=True)
    gram = matrix @ matrix.T
    weights = np.linalg.solve(gram + np.diag(1e-4 * gram.diagonal() + 1), matrix @ labels)
    return Score(
        lambda outputs: np.asarray(sum(weight * x for weight, x in zip(weights, features(outputs)))),
        "a score fitted to the output's numbers",
        fitted=True,
    )
