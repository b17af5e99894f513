"""The channel from a secret to the output, and the largest ratio between two of its rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from privana.errors import InferenceError, SpecificationError, TooLarge
from privana.estimate import Estimate, proportion_interval
from privana.graph.analysis.bounds import bounds
from privana.inference.settings import Options
from privana.measures import ratios
from privana.measures.bracket import Bracket, summed
from privana.measures.counting import lonely_share
from privana.measures.learning import linear_score
from privana.measures.scores import Array, dense
from privana.queries.leakage.averages import parts_of
from privana.queries.leakage.continuity import bin_edges, is_continuous
from privana.queries.leakage.exact import silenced, tabulated
from privana.queries.leakage.grids import lone_source, on_grid
from privana.queries.leakage.noise import split
from privana.queries.leakage.question import Question, Secret, posed, require_discrete
from privana.queries.leakage.readings import Features, Reading, draw, joined, out_of_time, seconds_each
from privana.queries.leakage.reductions import banded, reduced
from privana.queries.source import ProgramSource, Source, ask
from privana.spec.expressions import describe
from privana.values.equality import is_number, is_pandas
from privana.values.layouts import Value, objects

if TYPE_CHECKING:
    import xarray as xr

MOST_ENTRIES = 20_000_000
EPSILON_SECONDS = 2.0


def epsilon(source: Any, secret: Secret, *, of: Secret | None = None, **options: Unpack[Options]) -> Estimate:
    """The largest natural log of P(output | secret) / P(output | another secret).

    It holds for this prior on the other inputs, and is no proof of differential privacy. From draws, or
    from a support that had to be cut, it is a lower bound.
    """

    def work(source: Source) -> Estimate:
        parts = parts_of(source, posed(source, secret, of, "epsilon"))
        return summed([_epsilon(source, part, secret) for part in parts]).estimate()

    return ask(source, work, options)


def _epsilon(source: Source, question: Question, secret: Secret) -> Bracket:
    if isinstance(source, ProgramSource):
        question = reduced(question, source.conditions)
        question = banded(question, source.conditions) if question.continuous else question
        if not question.outputs or not question.secret:
            return Bracket.exactly(0.0, "independence")
    if question.continuous and lone_source(source, question):
        # The ratio between any two values is a lower bound, and the farthest apart are likely the best.
        (values,) = draw(source, question.secret, 20_000).matrix(question.secret).T
        ends = np.nan_to_num(bounds(question.secret[0]), neginf=values.min(), posinf=values.max())
        ends += 1e-9 * (ends[::-1] - ends)  # the very ends never occur, and may act like nothing that does
        found = _epsilon(source, on_grid(question, np.unique([*ends, np.median(values)])), secret)
        return (
            found if found.value == math.inf else ratios.at_least(found.value, "three values of the secret")
        )
    require_discrete(question, secret, "epsilon")
    noise = split(question, source.conditions) if isinstance(source, ProgramSource) else None
    if known := tabulated(source, silenced(question, noise) if noise else question):
        omitted = ratios.omitted_mass(known.table.probability, known.table.truncated)
        if noise:
            return ratios.mixture_epsilon(known.mixture(noise)[0], omitted)
        return ratios.table_epsilon(*known.cells(question), omitted, known.table.method)
    width = sum(node.size for node in question.targets)
    seconds = min(EPSILON_SECONDS, source.settings.time_limit) / max(
        seconds_each(source, question.targets), 1e-9
    )
    reading = draw(source, question.targets, max(min(seconds, 200_000, 1e7 / width), 200))
    secrets, features = reading.codes(question.secret), Features(question.outputs).of(reading)
    columns = [*features.T[:8], linear_score(features, secrets, reading.groups)]
    statistics = [dense(bin_edges(column, 32).searchsorted(column)) for column in columns]
    return ratios.sampled_epsilon([reading.codes(question.outputs), *statistics], secrets, reading.groups)


def channel(
    source: Any, secret: Secret, *, of: Secret | None = None, **options: Unpack[Options]
) -> xr.DataArray:
    """P(output | secret), with a row for each value of the secret and a column for each output.

    ``attrs`` holds ``exact``, ``method`` and ``half_width``, the widest 95% margin of any entry.
    """

    def work(source: Source) -> xr.DataArray:
        question = posed(source, secret, of, "channel")
        require_discrete(question, secret, "channel")
        if is_continuous(source, question.outputs):
            raise SpecificationError(
                "A channel has a column for each output, but this output is continuous. "
                f"Band it, as in of='round({source.output_name})'."
            )
        output = source.output if of is None else source.scope.express(of)
        whole = replace(question, outputs=question.outputs + output.nodes)
        found = tabulated(source, whole)
        reading, weights = (
            (found.reading, found.table.probability) if found else (_counts(source, whole), None)
        )
        array = _labelled(question, output, reading, weights)
        error = 0.0 if found else _widest_margin(question, reading)
        names = describe(secret), source.output_name if of is None else describe(of)
        array = array.rename(secret=names[0], seen=names[1] + "'" * (names[0] == names[1]))
        method = found.table.method if found else "counting"
        return array.assign_attrs(exact=found is not None, method=method, half_width=error)

    return ask(source, work, options)


def _counts(source: Source, question: Question) -> Reading:
    width = sum(node.size for node in question.targets)
    first = np.clip(0.2 / max(seconds_each(source, question.targets), 1e-9), 500, 20_000)
    readings = [draw(source, question.targets, min(first, MOST_ENTRIES / 4 / width))]
    while True:
        reading = joined(readings)
        lonely = lonely_share(reading.codes(question.outputs))
        precise = lonely < 0.02 and _widest_margin(question, reading) <= (source.settings.tolerance or 0.02)
        if precise or lonely > 0.9 or out_of_time(source) or reading.count * (width + 4) > MOST_ENTRIES / 2:
            break
        readings.append(draw(source, question.targets, reading.count))
    if lonely > 0.2:
        raise InferenceError(
            f"The output has too many values for a channel: {lonely:.0%} of {reading.count:,} draws gave one "
            "that no other did. Name a part or a summary of it with of=."
        )
    return reading


def _widest_margin(question: Question, reading: Reading) -> float:
    """For an entry of a half, in the row with the fewest independent draws."""
    secrets = reading.codes(question.secret)
    if reading.groups is not None:
        secrets = np.unique(np.column_stack([secrets, reading.groups]), axis=0)[:, 0]
    return float(proportion_interval(0.5, np.bincount(secrets).min())[1] - 0.5)


def _labelled(question: Question, output: Value, reading: Reading, weights: Array | None) -> xr.DataArray:
    import xarray as xr

    assert question.named is not None
    rows, columns = reading.codes(question.secret), reading.codes(question.outputs)
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    if math.prod(shape) > MOST_ENTRIES:
        raise TooLarge(
            f"The channel would have {shape[0]:,} by {shape[1]:,} entries. The limit is {MOST_ENTRIES:,}. "
            "Band the secret, or name a part of the output with of=."
        )
    joint = np.bincount(rows * shape[1] + columns, weights, math.prod(shape)).reshape(shape)
    (down, secrets), (across, outputs) = (
        ordered_labels(reading.examples(codes), value)
        for codes, value in ((rows, question.named), (columns, output))
    )
    matrix = (joint / joint.sum(axis=1, keepdims=True))[np.ix_(down, across)]
    return xr.DataArray(matrix, {"secret": secrets, "seen": outputs}, ("secret", "seen"), name="probability")


def ordered_labels(examples: Reading, value: Value) -> tuple[Array, Array]:
    """The order of some distinct values, and a label for each in that order."""
    order = examples.order(value)
    labels = [_label(item) for item in examples.rows(order).decoded(value)]
    plain = all(map(is_number, labels)) or all(isinstance(label, str) for label in labels)
    return order, np.array(labels) if plain else objects(labels)


def _label(value: Any) -> Any:
    """A hashable form that still reads as the value."""
    if is_pandas(value, "Series", "DataFrame"):
        return _label(value.to_dict())
    if isinstance(value, np.ndarray | np.generic):
        return _label(value.tolist())
    if isinstance(value, dict):
        return _label(list(value.items()))
    if isinstance(value, set):
        return frozenset(value)
    return tuple(map(_label, value)) if isinstance(value, list | tuple) else value
