"""The value of a deterministic term in each row of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from privana.engines.elimination.cells import probe_values
from privana.engines.elimination.terms import Term, Terms
from privana.errors import Declined
from privana.factors.sparse import group
from privana.graph.kernels import kernel_of
from privana.graph.node import Array
from privana.values.layouts import objects

_JUMPS = "floor ceil trunc rint rint_product floor_divide remainder fmod sign heaviside".split()
_ROUNDING = 1e-13


class Functions:
    """Evaluates terms. It keeps what black boxes returned, and which sums depend on the order of adding."""

    def __init__(self, terms: Terms):
        self._terms = terms
        self._results: dict[Term, list[Array]] = {}
        self.rounded: set[Term] = set()
        """Terms whose last digits may differ from the program's, which adds in another order."""

    def add_to(self, total: Term, share: Term, values: Array) -> None:
        """Note that these values go into a sum."""
        if total.dtype.kind == "f" and total.param == "add" and total not in self.rounded:
            scaled = values[np.isfinite(values)] * 2.0**16
            if ((scaled != np.rint(scaled)) | (abs(scaled) > 2.0**50)).any():
                self.rounded.add(total)
        if share in self.rounded:
            self.rounded.add(total)

    def values(self, term: Term, operands: Sequence[Array]) -> Array:
        if term.op == "call":
            return self._call(term, operands)
        if term.op == "pick":
            return self._pick(term, operands[0])
        values = _computed(term, operands)
        if term.tag == ("add", "reordered"):
            for parent, operand in zip(term.inputs, operands):
                self.add_to(term, parent, operand)
        for place, parent in enumerate(term.inputs) if self.rounded else ():
            if parent in self.rounded:
                if term.dtype.kind == "f" and not term.applies(*_JUMPS):
                    self.rounded.add(term)
                elif term.op != "probe" and not term.applies("close"):
                    _refuse_ties(term, operands, place, values)
        return values

    def _call(self, call: Term, operands: Sequence[Array]) -> Array:
        box = call.param
        runs, members = group(operands, len(operands[0]) if operands else 1)
        count, remaining = len(members), iter(operands)
        self._terms.budget.charge(count * box.param.seconds, f"running {box.param.name} on {count:,} inputs")
        arguments = []
        for node in box.inputs:
            if node.op == "const":
                arguments.append(np.broadcast_to(node.param, (count, *node.shape)))
            else:
                flat = np.array([next(remaining)[members] for _ in range(node.size)]).T
                arguments.append(self.decoded(flat.reshape(count, *node.shape), node.dtype))
        self._results[call] = box.param.run(arguments, count, np.random.default_rng(0), 1)
        return runs

    def _pick(self, pick: Term, runs: Array) -> Array:
        part, place = pick.param
        results = self._results[pick.inputs[0]][part.param]
        column = results.reshape(len(results), -1)[:, place]
        if part.dtype == object:
            self._terms.budget.charge(2e-5 * len(column), "comparing the black box's results")
            column = np.array([self._terms.code(value) for value in column])
        values: Array = column.astype(pick.dtype)[runs]
        return values

    def decoded(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """The values of terms as those of a node of this dtype."""
        return (
            objects(self._terms.objects)[values.astype(np.intp)]
            if dtype.kind == "O"
            else values.astype(dtype)
        )


def _computed(term: Term, operands: Sequence[Array]) -> Array:
    if term.op == "probe":
        values = probe_values(term, *operands)
    elif term.op == "row":
        node, place = term.param
        values = kernel_of(node)(np.array(operands))
        values = values if place is None else values[place]
    else:
        values = kernel_of(term)(*operands)
    return values.astype(term.dtype, copy=False)


def _refuse_ties(term: Term, operands: Sequence[Array], place: int, values: Array) -> None:
    """Decline if the last digits of an operand decide the result: only the real program knows them."""
    x = operands[place]
    finite = np.where(np.isfinite(x), x, 0.0)
    error = _ROUNDING * (abs(finite).max() if finite.min() < 0 else finite)
    for moved in x - error, x + error:
        other = _computed(term, [*operands[:place], moved, *operands[place + 1 :]])
        if not np.allclose(other, values, rtol=1e-9, atol=1e-9, equal_nan=True):
            raise Declined(
                "a sum of fractions falls on a threshold, where the order of adding decides the result"
            )
