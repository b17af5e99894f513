"""Attackers that ask a fitted model about the record, and about points near it.

A model takes the record as the function prepares it: some of its columns, scaled or coded. The attacker has
the code, so that form is found by watching what the function hands to ``fit``.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from privana.attacks.membership.rows import Clues, in_columns, is_numeric
from privana.graph.node import Array

METHODS = {
    "predict_proba": "the model's confidence",
    "decision_function": "the model's margin",
    "score_samples": "the model's density",
    "predict": "the model's prediction",
    "transform": "the model's transform",
    "__call__": "the function's result",
}
"""Only the first that works is used. The later ones tell no more."""
_STEPS = (0.02, 0.06, 0.15, 0.4, 1.0)
"""How far the points near the record lie on the way to other rows."""
_DIRECTIONS = 6
_MOST_QUERIES = 2

Fits = dict[str, tuple[Any, Any]]
"""The features and the targets that each kind of model was first fitted to."""


@dataclass(frozen=True)
class Query:
    points: Any
    """The record's features, and then those of other points."""
    target: Any
    method: str


def is_model(value: Any) -> bool:
    return not isinstance(value, type) and any(hasattr(value, name) for name in METHODS)


def _is_tree(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.tree")


def watching_fits(run: Callable[[], Any]) -> Fits:
    found: Fits = {}

    def watch(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "fit" and code.co_argcount > 1:
            model, *data = (frame.f_locals.get(name) for name in code.co_varnames[: min(code.co_argcount, 3)])
            found.setdefault(type(model).__name__, (data[0], data[-1] if len(data) > 1 else None))

    if sys.getprofile() is None:  # a profiler that is written in C could not be put back
        sys.setprofile(watch)
        try:
            run()
        finally:
            sys.setprofile(None)
    return found


def _table(data: Any) -> pd.DataFrame:
    return pd.DataFrame(data.toarray() if hasattr(data, "toarray") else data).reset_index(drop=True)


def _changed_row(inside: tuple[Any, Any], outside: tuple[Any, Any]) -> int | None:
    """Where two runs on the same other records differ most."""
    first, second = (
        pd.concat([_table(part) for part in fit if part is not None], axis=1, ignore_index=True)
        for fit in (inside, outside)
    )
    if first.shape != second.shape:
        return None
    change = np.zeros(len(first))
    for (_, a), (_, b) in zip(first.items(), second.items()):
        if is_numeric(a) and is_numeric(b):
            change += ((a.astype(float) - b).abs() / (a.astype(float).std() or 1.0)).fillna(0.0).to_numpy()
        else:
            change += (a.astype(str) != b.astype(str)).to_numpy()
    # Unless one row stands out, the rows were sorted or drawn anew.
    return int(change.argmax()) if change.max() > 5 * np.median(change) else None


def _around(row: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """The row, and points on the way from it to each of the others."""
    others = others.iloc[np.resize(np.arange(len(others)), _DIRECTIONS * len(_STEPS)) % _DIRECTIONS]
    points = pd.concat([row] * (1 + len(others)), ignore_index=True)
    for i, (_, column) in enumerate(row.items()):
        if column.dtype.kind in "iuf" and others.iloc[:, i].nunique() > 2:
            steps = (others.iloc[:, i].to_numpy(float) - float(column.iloc[0])) * np.repeat(
                _STEPS, _DIRECTIONS
            )
            points.isetitem(i, float(column.iloc[0]) + np.r_[0.0, np.nan_to_num(steps)])
    return points


def _watched(name: str, fits: list[tuple[Fits, Fits]]) -> Iterator[tuple[Any, Any]]:
    for inside, outside in fits:
        with contextlib.suppress(Exception):  # the data may be of any type
            kind = name if name in inside else next(iter(inside))
            if (row := _changed_row(inside[kind], outside[kind])) is not None:
                features, targets = inside[kind]
                table = _table(features)
                points = _around(table.iloc[[row]], table.drop(index=row).head(_DIRECTIONS))
                if not isinstance(features, pd.DataFrame):
                    points = points.to_numpy()[:, 0] if np.ndim(features) == 1 else points.to_numpy()
                yield points, None if targets is None else _table(targets).iloc[row, 0]
                return


def _guessed(model: Any, row: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """The record's own columns: by name, all of them, or all but one or two, with or without a constant."""
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        coded = row.join(pd.get_dummies(row).filter(regex="_").drop(columns=row.columns, errors="ignore"))
        yield coded.reindex(columns=names, fill_value=0), None
        return
    numbers = [float(column.iloc[0]) for _, column in row.items() if is_numeric(column)]
    for size in range(len(numbers), max(len(numbers) - 3, 0), -1):
        for chosen in itertools.islice(itertools.combinations(numbers, size), 12):
            yield np.array([chosen]), None
    yield from ((np.array([[1.0, *numbers[:size]]]), None) for size in (len(numbers) - 1, len(numbers)))
    yield row, None


def queries_for(model: Any, row: pd.DataFrame, fits: list[tuple[Fits, Fits]]) -> list[Query]:
    """The forms of the record that the model accepts."""
    for forms in (_watched(type(model).__name__, fits), _guessed(model, row)):
        found = []
        for points, target in forms:
            for method in METHODS:
                with contextlib.suppress(Exception):  # the model refuses this form, or lacks the method
                    _numbers(getattr(model, method)(points), target)
                    found.append(Query(points, target, method))
                    break
            if len(found) == _MOST_QUERIES:
                break
        if found:
            return found
    return []


def _numbers(answers: Any, target: Any) -> Array:
    answers = np.atleast_1d(answers.toarray() if hasattr(answers, "toarray") else answers)
    answers = answers if is_numeric(answers) else answers == target
    return np.asarray(answers, float).reshape(len(answers), -1)


def asked(model: Any, query: Query) -> Clues:
    """The model's answer and its loss, how the answer stands out from those nearby, and the record's leaf."""
    words, target = METHODS[query.method], query.target
    first = query.points[:1]
    if np.shape(first)[1:] not in ((), (getattr(model, "n_features_in_", np.shape(first)[-1]),)):
        return  # it was fitted to other columns, and a tree would read past the record's
    if _is_tree(model) and isinstance(query.points, np.ndarray):  # checking them is most of the work
        answers = getattr(model, query.method)(
            np.ascontiguousarray(query.points, np.float32), check_input=False
        )
    else:
        answers = getattr(model, query.method)(query.points)
    answers = _numbers(answers, target)
    if query.method == "predict_proba":
        own = np.asarray(getattr(model, "classes_", ())) == target
        if len(own) == answers.shape[1] and target is not None:
            answers = answers[:, own].sum(axis=1, keepdims=True)
        yield "the model's loss", -np.log(answers[0, :10] + 1e-6)
    elif query.method == "predict" and np.asarray(target).dtype.kind in "biuf":
        yield "the model's loss", np.log(np.abs(answers[0, 0] - target) + 1e-9)
    elif query.method == "transform":
        answers = np.sort(answers, axis=1) if hasattr(model, "cluster_centers_") else answers
    yield words, answers[0, :10]
    if len(answers) > 1:
        rings = answers[1:, :2].reshape(len(_STEPS), _DIRECTIONS, -1)
        yield f"{words} near the record", rings.mean(axis=1) - answers[0, :2]
        yield f"{words} at other points", rings[-1]
    if _is_tree(model):
        wrong = query.method == "predict_proba" and target is not None and answers[0, 0] < 0.5
        yield from _leaf(model.tree_, np.asarray(first, np.float32)[0], bool(wrong))
    elif trees := [one.tree_ for one in getattr(model, "estimators_", ())[:20] if _is_tree(one)]:
        point = np.ascontiguousarray(first, np.float32)
        if all(tree.n_features == point.shape[1] for tree in trees):
            sizes = np.array([tree.n_node_samples[tree.apply(point)[0]] for tree in trees])
            yield "the sizes of the record's leaves", [np.log(sizes).mean(), (sizes == 1).mean()]
    for name in ("_fit_X", "support_vectors_", "cluster_centers_", "means_", "X_train_"):
        kept = getattr(model, name, None)
        if (
            isinstance(kept, np.ndarray)
            and kept.ndim == 2
            and kept.shape[1:] == np.shape(first)[1:]
            and len(kept)
        ):
            for part, clue in in_columns(dict(enumerate(kept.T)), dict(enumerate(np.asarray(first)[0]))):
                yield (f"the rows that the model keeps ({name})", part), clue


def _leaf(tree: Any, point: Array, wrong: bool) -> Clues:
    """A tree cuts halfway between two rows, so a row that it fitted has a leaf of its own around it."""
    node, depth, gaps = 0, 0, np.full((2, len(point)), np.inf)
    left, right, features, thresholds = tree.children_left, tree.children_right, tree.feature, tree.threshold
    while left[node] >= 0:
        gap = point[features[node]] - thresholds[node]
        side = int(gap > 0)
        gaps[side, features[node]] = min(gaps[side, features[node]], abs(gap))
        node, depth = (right if side else left)[node], depth + 1
    yield "the size and depth of the record's leaf", [np.log(tree.n_node_samples[node]), depth]
    yield "the distance to the sides of the record's leaf", np.log(gaps[:, :12] + 1e-12)
    if len(sides := np.log(np.sort(gaps[np.isfinite(gaps)]) + 1e-12)):
        near = [sides[0], sides[:2].mean(), sides.mean(), sides.mean() - depth / 4]
        yield "a right answer from a tight leaf", np.full(4, np.nan) if wrong else np.negative(near)
