"""Draws of a program's output, read as anyone who holds the real values would read them."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.budget import BATCH_VALUES, Budget
from privana.graph.kernels import snap
from privana.graph.node import Array
from privana.graph.plan import Plan
from privana.lifting.model import Model, analyse
from privana.spec.program import Program
from privana.values.equality import dissect
from privana.values.layouts import Items, Layout, Tensor

_FIRST_DRAWS = 64


@dataclass(frozen=True)
class Outputs:
    """Each output is a form, which is all that is not a number, and the numbers that fill it."""

    forms: dict[Hashable, Any]
    """The key of each form, with an example."""
    form: Array
    """For each draw, the position of its form."""
    numbers: Array
    """A row for each draw, filled up with NaN. Floats that differ only by rounding are one number."""

    def __len__(self) -> int:
        return len(self.form)

    @staticmethod
    def of(values: Sequence[Any]) -> Outputs:
        read = [dissect(value) for value in values]
        forms = {form: value for (form, _), value in zip(read, values)}
        numbers = np.full((len(read), max((len(row) for _, row in read), default=0)), np.nan)
        for place, (_, row) in zip(numbers, read):
            place[: len(row)] = row
        codes = {form: i for i, form in enumerate(forms)}
        return Outputs(forms, np.array([codes[form] for form, _ in read], int), snap(numbers))

    @staticmethod
    def joined(parts: Sequence[Outputs]) -> Outputs:
        forms = {form: value for part in parts for form, value in part.forms.items()}
        codes, width = {form: i for i, form in enumerate(forms)}, max(x.numbers.shape[1] for x in parts)
        form = [np.array([codes[form] for form in part.forms], int)[part.form] for part in parts]
        return Outputs(forms, np.concatenate(form), np.vstack([part.columns(width) for part in parts]))

    def columns(self, width: int) -> Array:
        """The numbers, cut or filled up to a width."""
        if (lacking := width - self.numbers.shape[1]) <= 0:
            return self.numbers[:, :width]
        return np.pad(self.numbers, [(0, 0), (0, lacking)], constant_values=np.nan)

    def rows(self, index: Any) -> Outputs:
        return Outputs(self.forms, self.form[index], self.numbers[index])

    def halves(self) -> tuple[Outputs, Outputs]:
        return self.rows(slice(len(self) // 2)), self.rows(slice(len(self) // 2, None))

    def example(self, i: int) -> Any:
        """An output of the same form as a draw."""
        return list(self.forms.values())[self.form[i]]


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The first of each distinct row of a matrix, and for each row which of those it is."""
    import pandas as pd

    codes = np.zeros(len(rows), np.int64)
    for column in rows.T if len(rows) > 1 else ():
        codes = pd.factorize(codes * len(rows) + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), codes


def _is_flat(layout: Layout) -> bool:
    return isinstance(layout, Tensor) or (isinstance(layout, Items) and all(map(_is_flat, layout.items)))


def _read(layout: Layout, leaves: Sequence[Array], count: int) -> Outputs:
    """Only one of each set of rows that must be written alike is built as a Python value."""
    first = codes = np.arange(count)
    plain = all(leaf.dtype != object for leaf in leaves)
    if plain:
        flat = [leaf.reshape(count, leaf[0].size) for leaf in leaves]
        numbers = np.hstack([np.empty((count, 0)), *flat], dtype=float)
        plain = not any(x.dtype.kind in "iu" and x.size and abs(x).max() >= 2**53 for x in flat)
    if plain and _is_flat(layout) and not (np.isnan(numbers) | ((numbers == 0) & np.signbit(numbers))).any():
        one = Outputs.of([layout.decode([leaf[0] for leaf in leaves])])
        if np.array_equal(one.numbers, snap(numbers[:1])):
            return Outputs(one.forms, np.zeros(count, int), snap(numbers))
    if plain:
        first, codes = distinct_rows(numbers.view(np.int64))
    return Outputs.of([layout.decode([leaf[i] for leaf in leaves]) for i in first]).rows(codes)


@dataclass(frozen=True, eq=False)
class ProgramWorld:
    """A program's output: from its graph, or from its real code across the cores or joblib's backend."""

    program: Program
    budget: Budget

    def outputs(self, count: int, seconds: float, seed: int) -> Outputs:
        parts: list[Outputs] = []
        end, size = math.inf, min(_FIRST_DRAWS, count)

        def work(model: Model) -> Outputs:
            nonlocal size, end
            plan, end = Plan(model.output.nodes), min(end, time.monotonic() + seconds)
            while True:
                # A batch that a black box's new form breaks off is made again from the same seed.
                rng, start = np.random.default_rng([seed, len(parts)]), time.monotonic()
                parts.append(_read(model.output.layout, plan.run(size, rng, cores=self.budget.cores), size))
                now, drawn = time.monotonic(), sum(map(len, parts))
                room = 4 * BATCH_VALUES // max(parts[-1].numbers.shape[1], 4)
                fitting = size * (end - now) / max(now - start, 1e-9)
                # Only the last batch is cut short, so that two worlds with one seed keep the same noise.
                cut = size < _FIRST_DRAWS * 4 ** (len(parts) - 1)
                size = int(min(min(count, room) - drawn, 4 * size, fitting))
                if cut or size < 1:
                    return Outputs.joined(parts)

        return analyse(self.program, work, self.budget)
