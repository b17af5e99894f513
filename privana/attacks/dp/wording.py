"""An event on real outputs: the test itself, and the same in words."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from privana.attacks.dp.cells import Measure, Part
from privana.attacks.dp.events import Test
from privana.attacks.dp.outputs import MARK, Address, Count, Key, Kind, fetched, taken_apart
from privana.graph.kernels import snap
from privana.graph.node import Array
from privana.values.equality import is_number, is_pandas, read_out

_LISTED = 6


class Event:
    """A set of outputs. Call it on one to learn whether that is in the set."""

    def __init__(self, test: Test):
        self._scores, self._threshold, self._loss = test.scores, test.threshold, test.loss
        self._patterns: dict[Part, dict[Any, list[tuple[bool, ...]]]] = {}
        for part in test.scores:
            found: dict[Any, set[tuple[bool, ...]]] = {}
            for forms, numbers in part.grids:
                found.setdefault(forms, set()).add(tuple(number is None for number in numbers))
            # A number that could be an atom or continuous is almost surely the atom.
            self._patterns[part] = {forms: sorted(own, key=sum) for forms, own in found.items()}

    def __call__(self, output: Any) -> bool:
        output = read_out(output)
        return bool(sum(self._score(part, output) for part in self._scores) >= self._threshold)

    def _score(self, part: Part, output: Any) -> float:
        try:
            forms, numbers = taken_apart([fetched(output, address) for address in part.addresses])
        except (LookupError, TypeError):
            return -np.inf
        patterns = self._patterns[part].get(forms, ())
        snapped = numbers if all(map(all, patterns)) else snap(np.array(numbers)).tolist()
        for free in patterns:
            if grid := part.grids.get((forms, tuple(None if f else x for f, x in zip(free, snapped)))):
                values = list(itertools.compress(numbers, free))
                totals = (sum(weight * values[i] for i, weight in measure) for measure in grid.measures)
                cell = tuple(bisect.bisect_left(edges, x) - 1 for edges, x in zip(grid.edges, totals))
                return float(self._scores[part][grid.cells[cell]]) if cell in grid.cells else -np.inf
        return -np.inf

    def __str__(self) -> str:
        if any(scores.max() > 0 for scores in self._scores.values()):
            names = dict.fromkeys(_name(address) for part in self._scores for address in part.addresses)
            return (
                f"{_some(list(names), ', ', 'others')} together are about exp({self._loss:.3g}) or more "
                "times as likely under the first input as under the second"
            )
        clauses = [list(_alternatives(part, scores == 0)) for part, scores in self._scores.items()]
        texts = [_some(own, ", or ", "other cases") for own in clauses]
        texts = [f"({text})" if len(own) > 1 < len(texts) else text for text, own in zip(texts, clauses)]
        return (
            " and ".join(
                dict.fromkeys(" and ".join(texts).split(" and "))
                if all(len(own) == 1 for own in clauses)
                else texts
            )
            or "any output"
        )

    def __repr__(self) -> str:
        return f"Event({self})"


def _some(texts: Sequence[str], joint: str, rest: str) -> str:
    more = [f"{len(texts) - _LISTED} {rest}"] if len(texts) > _LISTED + 1 else texts[_LISTED:]
    return joint.join([*texts[:_LISTED], *more])


def _name(address: Address) -> str:
    if address and isinstance(address[-1], Count):
        return f"the count of {address[-1].value} in {_name(address[:-1])}"
    return "output" + "".join(f"[{(i.name if isinstance(i, Key) else i)!r}]" for i in address)


def _written(value: Any, names: Iterator[str]) -> str:
    """With a name for each continuous number, in the order in which ``dissect`` finds them."""
    if is_pandas(value, "DataFrame"):
        return _written(dict(value.items()), names)
    if is_pandas(value, "Series") or isinstance(value, Mapping):
        return "{" + ", ".join(f"{label!r}: {_written(item, names)}" for label, item in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ", ".join(_written(item, names) for item in value) + "]"
    if is_number(value) and value >= MARK and (value - MARK) % 1 == 0:
        return next(names, "?")
    return repr(value.item() if isinstance(value, np.generic) else value)


def _form(part: Part, kind: Kind) -> tuple[list[str], list[str]]:
    """What the slots are, and the names of the continuous numbers."""
    clauses: list[str] = []
    names: list[str] = []

    def fresh() -> Iterator[str]:
        while True:
            names.append(f"y{len(names) + 1}")
            yield names[-1]

    for address, value in zip(part.addresses, part.examples[kind]):
        keyed = bool(address) and isinstance(address[-1], Key)
        if keyed and not value:
            clauses.append(f"{_name(address)} is missing")
            continue
        text = _written(next(iter(value.values())) if keyed else value, fresh())
        if names and text == names[-1]:
            names[-1] = _name(address)
            clauses += [f"{names[-1]} is present"] * keyed
        else:
            clauses.append(f"{_name(address)} is {text}")
    return clauses, names + ["?"] * (kind[1].count(None) - len(names))


def _sum(measure: Measure, names: Sequence[str]) -> str:
    terms = (f"{'-+'[w > 0]} {f'{abs(w):.6g} * ' * (abs(w) != 1)}{names[i]}" for i, w in measure)
    return " ".join(terms).removeprefix("+ ")


def _within(name: str, low: float, high: float) -> str:
    if low == -np.inf:
        return f"{name} <= {high:.13g}" if high < np.inf else ""
    return f"{name} > {low:.13g}" if high == np.inf else f"{low:.13g} < {name} <= {high:.13g}"


def _boxes(cells: Sequence[tuple[int, ...]]) -> list[tuple[tuple[int, int], ...]]:
    """The cells joined where they adjoin, one axis after another."""
    boxes = [tuple((i, i + 1) for i in cell) for cell in cells]
    for axis in range(len(cells[0]) if cells else 0):
        joined: list[tuple[tuple[int, int], ...]] = []
        for box in sorted(boxes, key=lambda box: (box[:axis], box[axis + 1 :], box[axis])):
            start = joined[-1][axis][0] if joined else -1
            if joined and joined[-1] == (*box[:axis], (start, box[axis][0]), *box[axis + 1 :]):
                box = (*box[:axis], (joined.pop()[axis][0], box[axis][1]), *box[axis + 1 :])
            joined.append(box)
        boxes = joined
    return boxes


def _alternatives(part: Part, chosen: Array) -> Iterator[str]:
    kinds = dict(part.grids)
    plain = [k for k in kinds if len(k[1]) == 1 and k[1][0] is not None and is_number(part.examples[k][0])]
    if len(part.addresses) == 1 and len(plain) == len(kinds) and len({k[0] for k in plain}) == 1:
        plain.sort(key=lambda kind: kind[1][0] or 0)
        for inside, group in itertools.groupby(plain, lambda kind: chosen[part.grids[kind].cells[()]]):
            if inside and len(run := list(group)) > 2:
                yield f"{run[0][1][0]:.12g} <= {_name(part.addresses[0])} <= {run[-1][1][0]:.12g}"
                kinds = {kind: grid for kind, grid in kinds.items() if kind not in run}
    for kind, grid in kinds.items():
        for box in _boxes([cell for cell, number in grid.cells.items() if chosen[number]]):
            clauses, names = _form(part, kind)
            for measure, edges, (low, high) in zip(grid.measures, grid.edges, box):
                clauses.append(_within(_sum(measure, names), edges[low], edges[high]))
            yield " and ".join(filter(None, clauses)) or f"{_name(part.addresses[0])} is a number"
