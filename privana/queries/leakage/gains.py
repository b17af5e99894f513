"""A user's gain function or matrix, as the score of an attacker."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from privana.errors import InferenceError, ProgramError, SpecificationError, TooLarge
from privana.estimators.continuity import is_continuous
from privana.estimators.exact import known_prior
from privana.estimators.problem import Goal, Question
from privana.estimators.samples import Samples, draw
from privana.graph import build
from privana.graph.node import Array
from privana.inference.source import Source
from privana.measures.counting import lonely_share
from privana.measures.scores import Gain
from privana.queries.leakage.question import Secret, require_discrete
from privana.queries.moments import extent_of
from privana.values.canonical import canonical
from privana.values.equality import equal_key, is_pandas
from privana.values.layouts import Value
from privana.values.written import by_value

MOST_GAINS = 4_000_000
MOST_TRACED = 32


def gain_goal(
    source: Source, question: Question, secret: Secret, gain: Any, guesses: list[Any] | None
) -> tuple[Question, Goal]:
    assert question.named is not None
    if guesses is not None and not (guesses and callable(gain)):
        raise SpecificationError(
            "guesses lists one or more guesses for a gain function. A matrix has its rows."
        )
    if question.continuous and guesses:
        # All that matters of a continuous secret is what each guess would gain.
        function, actions = gain, guesses
        gains = by_value(
            source.scope.apply(lambda x: [function(w, x) for w in actions], question.named, text="gain")
        )
        nodes = tuple(canonical(gains, written=False))
        question = Question(nodes, question.outputs, is_continuous(source, nodes), gains)
        gain, guesses = (lambda i, gained: gained[i]), list(range(len(actions)))
    require_discrete(question, secret, "g_vulnerability without guesses= and a gain that takes few values")
    named = question.named
    assert named is not None
    prior = known_prior(source, question)
    known = prior.samples if prior else draw(source, question.secret_targets, 20_000)
    codes = known.codes(question.secret)
    if not prior and not guesses and lonely_share(codes) > 0.01:
        raise InferenceError("The draws miss many of the secret's values. List the guesses with guesses=.")
    known = known.examples(codes)
    values = known.rows(known.order(named)).decoded(named)
    column_of = _from_function(gain, guesses or values) if callable(gain) else _from_matrix(gain, values)
    if len(values) * len(column_of(values[0])) > MOST_GAINS:
        raise TooLarge(
            f"The gain would have over {MOST_GAINS:,} entries. Band the secret, or list fewer guesses."
        )
    columns: dict[Any, Array] = {}

    def matrix(secrets: list[Any]) -> Array:
        for value in secrets:
            if equal_key(value) not in columns:
                columns[equal_key(value)] = column_of(value)
        return np.column_stack([columns[equal_key(value)] for value in secrets])

    table = matrix(values)
    ends = [table.min(), table.max()]
    if not prior:
        ends += _unseen_gains(source, named, gain, guesses or values, bool(guesses))

    def score_for(examples: Samples) -> Gain:
        return Gain(matrix(examples.decoded(named)), (float(min(ends)), float(max(ends))))

    tolerance = source.settings.tolerance or 0.02 * float(np.ptp(table)) or 0.02
    return question, Goal(score_for, lambda _: tolerance)


def _unseen_gains(source: Source, secret: Value, gain: Any, guesses: list[Any], listed: bool) -> list[float]:
    """The extent of the gains, over values of the secret that were never drawn too."""
    if not callable(gain):
        return [_numbers(gain).min(), _numbers(gain).max()]
    some = guesses[:: -max(len(guesses) // MOST_TRACED, 1)]

    def gains(value: Any) -> list[Any]:
        return [gain(guess, value) for guess in (some if listed else [*some, value])]

    nodes = [
        node
        for node in by_value(source.scope.apply(gains, secret, text="gain")).nodes
        if node.dtype != object
    ]
    found = extent_of(source, build.concat(nodes)) if nodes else None
    return list(found) if found and found[0] <= found[1] else []


def _numbers(gains: Any) -> Array:
    try:
        array = np.array(gains, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise SpecificationError(f"Gains must be finite numbers; got {reprlib.repr(gains)}.")
    return array


def _from_function(gain: Any, guesses: list[Any]) -> Any:
    def column(value: Any) -> Array:
        try:
            gains = [gain(guess, value) for guess in guesses]
        except Exception as error:
            raise ProgramError(f"gain(guess, secret) raised {error!r} for the secret {value!r}.") from error
        if (array := _numbers(gains)).ndim != 1:
            raise SpecificationError(
                f"gain(guess, secret) must give one number; got {reprlib.repr(gains[0])}."
            )
        return array

    return column


def _from_matrix(gain: Any, values: list[Any]) -> Any:
    matrix = _numbers(gain)
    names = list(gain.columns) if is_pandas(gain, "DataFrame") else values
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or not matrix.size:
        raise SpecificationError(
            f"The gain must be a function, or a matrix with a column for each of the secret's {len(values)} "
            f"values, {reprlib.repr(values)}; its shape is {matrix.shape}."
        )
    columns = dict(zip(map(equal_key, names), matrix.T))

    def column(value: Any) -> Array:
        if equal_key(value) not in columns:
            raise SpecificationError(
                f"The gain has no column for the secret {value!r}. Add one, or give a function."
            )
        return np.asarray(columns[equal_key(value)])

    return column
