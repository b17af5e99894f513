"""The Bayesian Interchange Format, as bnlearn, JavaBayes, pyAgrum and pgmpy write it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...errors import SpecificationError
from ...factors.weights import Array
from ..node import Node, unknown
from .declarations import Declarations, not_a_belief_network, numbers
from .scanner import QUOTED, Scanner, pattern, unquoted, words

LABELS, TYPES = "privana_labels", "privana_types"
READERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": {"False": False, "True": True}.__getitem__,
}

_BLOCK = pattern(rf'(network|variable|probability|decision|utility)\b((?:[^{{}};"]++|{QUOTED})*+)\{{')
_END = pattern(r"\}\s*;?")
_PROPERTY = pattern(rf'property\b((?:[^;"]++|{QUOTED})*+);')
_TYPE = pattern(rf'type\s+discrete\s*\[\s*(\d{{1,9}})\s*\]\s*\{{((?:[^{{}}"]++|{QUOTED})*+)\}}\s*;?')
_OTHER_TYPE = pattern(r"type\s+(continuous|decision|utility)\b")
_FAMILY = pattern(rf'\s*\(((?:[^|"]|{QUOTED})*?)(?:\|(.*))?\)\s*')
# A label may hold brackets, as "(0-5]" does, so a row's labels run to the last bracket before its numbers.
_ENTRY = pattern(rf'(?:\(((?:[^;{{}}"]*+{QUOTED})*+[^;{{}}"]*)\)|(table|default)\b)([^;{{}}()]*+);')


@dataclass(frozen=True)
class _Probability:
    position: int
    family: str
    entries: list[re.Match[str]]


def parse_bif(text: str) -> list[Node]:
    scanner, declared = Scanner(text, r"(?<!\w:)//[^\n]*|/\*.*?(?:\*/|\Z)"), Declarations()
    labels: dict[str, list[Any]] = {}
    blocks = []
    while not scanner.done:
        block = scanner.expect(_BLOCK, "a BIF, Hugin NET or XMLBIF declaration, such as 'variable A {'")
        kind, name = block[1].lower(), unquoted(block[2])
        if kind == "variable":
            labels[name] = _variable(scanner, declared, name, block.start())
        elif kind == "probability":
            entries = []
            while entry := scanner.take(_ENTRY) or scanner.take(_PROPERTY):
                entries += [entry] if entry.re is _ENTRY else []
            blocks.append(_Probability(block.start(), block[2], entries))
        elif kind == "network":
            while scanner.take(_PROPERTY):
                pass
        else:
            with scanner.at(block.start()):
                raise not_a_belief_network(kind, name)
        scanner.expect(_END, f"'}}' or a statement ending in ';' in {kind} {name}")
    for probability in blocks:
        _add_table(scanner, declared, probability)
    return [
        Node(labels[n.name][0], tuple(labels[n.name][1:]), tuple(labels[p][0] for p in n.parents), n.table)
        for n in declared.nodes()
    ]


def _variable(scanner: Scanner, declared: Declarations, name: str, position: int) -> list[Any]:
    """Declare a variable. Return its true name and states, which `write_bif` may have kept in a property."""
    labels: list[str] = []
    types: list[str] = []

    def read_properties() -> None:
        while statement := scanner.take(_PROPERTY):
            key, _, value = statement[1].partition("=")
            if key.strip() == LABELS:
                labels[:] = map(unquote, unquoted(value).split(" "))
            elif key.strip() == TYPES:
                types[:] = unquoted(value).split()

    read_properties()
    if other := scanner.take(_OTHER_TYPE):
        with scanner.at(position):
            raise not_a_belief_network(other[1], name)
    kind = scanner.expect(_TYPE, f"'type discrete [ n ] {{ states }};' for {name!r}")
    read_properties()
    count = int(kind[1])
    states = _items(kind[2], count)
    with scanner.at(position):
        if len(states) != count:
            raise SpecificationError(f"{name!r} declares {count} states and lists {len(states)}: {states}.")
        if labels and len(labels) != count + 1:
            raise SpecificationError(f"The property {LABELS} of {name!r} does not fit its states. Remove it.")
        declared.add_variable(name, states)
        name, *states = labels or [name, *states]
        try:
            return [name, *(READERS[t](x) for t, x in zip(types or ["str"] * count, states, strict=True))]
        except (KeyError, ValueError):
            raise SpecificationError(
                f"The property {TYPES} of {name!r} does not fit its states. Remove it."
            ) from None


def _items(text: str, count: int) -> list[str]:
    """A list that should have ``count`` items. A single item may hold spaces."""
    items = words(text)
    return [text.strip()] if count == 1 and len(items) > 1 and "," not in text else items


def _add_table(scanner: Scanner, declared: Declarations, block: _Probability) -> None:
    def names(text: str) -> list[str]:
        return [text.strip()] if text.strip() in declared.states else words(text)

    with scanner.at(block.position):
        family = _FAMILY.fullmatch(block.family)
        children = names(family[1]) if family else []
        if not family or not children or (family[2] and len(children) > 1):
            raise SpecificationError(f"Expected '( child | parents )', but found {block.family.strip()!r}.")
        name, *parents = children + names(family[2] or "")
        shape = declared.shape(name, parents)
    table = _Table(name, {parent: declared.states[parent] for parent in parents}, parents, shape[-1])
    entry = None
    try:
        for entry in block.entries:
            table.add(entry[1], (entry[2] or "").lower(), entry[3].replace(",", " ").split())
    except SpecificationError:
        with scanner.at(entry.start() if entry else block.position):
            raise
    with scanner.at(block.position):
        declared.add_table(name, parents, table.entries())


class _Table:
    """Puts each row where its labels say."""

    def __init__(self, name: str, states: dict[str, tuple[str, ...]], parents: list[str], width: int) -> None:
        self.name, self.parents, self.width = name, parents, width
        self.positions = [{state: k for k, state in enumerate(states[parent])} for parent in parents]
        self.shape = [len(positions) for positions in self.positions]
        self.rows: dict[int, list[str]] = {}
        self.whole: dict[str, list[str]] = {}  # "table" and "default"

    def add(self, labels: str | None, keyword: str, cells: list[str]) -> None:
        needed = self.width * (math.prod(self.shape) if keyword == "table" else 1)
        if len(cells) != needed:
            raise SpecificationError(f"Expected {needed} numbers for {self.name!r}, but found {len(cells)}.")
        row = None if labels is None else self._row(labels)
        if row in self.rows or keyword in self.whole:
            raise SpecificationError(f"{self.name!r} has the entry {keyword or f'({labels})'} twice.")
        if row is None:
            self.whole[keyword] = cells
        else:
            self.rows[row] = cells

    def _row(self, labels: str) -> int:
        states = _items(labels, len(self.parents))
        if len(states) != len(self.parents):
            raise SpecificationError(f"The row ({labels}) needs one state for each of {self.parents}.")
        row = 0
        for parent, positions, state in zip(self.parents, self.positions, states):
            if state not in positions:
                raise unknown(f"{parent!r} has no state", state, positions)
            row = row * len(positions) + positions[state]
        return row

    def entries(self) -> Array:
        count = math.prod(self.shape)
        if "table" in self.whole:
            if self.rows:
                raise SpecificationError(f"{self.name!r} has both a whole table and single rows. Keep one.")
            # Here alone the child runs slowest.
            return numbers(self.whole["table"], self.name).reshape(self.width, count).T
        if "default" not in self.whole and len(self.rows) < count:
            absent = np.unravel_index(next(k for k in range(count) if k not in self.rows), self.shape)
            labels = ", ".join(list(positions)[k] for positions, k in zip(self.positions, absent))
            raise SpecificationError(f"The table of {self.name!r} lacks the row ({labels}).")
        table = np.empty((count, self.width))
        if "default" in self.whole:
            table[:] = numbers(self.whole["default"], self.name)
        cells = [cell for row in self.rows.values() for cell in row]
        table[list(self.rows)] = numbers(cells, self.name).reshape(-1, self.width)
        return table
