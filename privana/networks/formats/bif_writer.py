"""BIF text in the narrow dialect that pyAgrum and pgmpy both read."""

import itertools
import re
from collections.abc import Hashable, Iterable, Mapping
from urllib.parse import quote

import numpy as np

from ..node import Node, refuse_repeats
from .bif import LABELS, READERS, TYPES

_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
# pyAgrum takes "1e5" for a number, and a number other than an integer for a fault.
_STATE = re.compile(r"(?:[A-Za-z_]|\d+[A-DF-Za-df-z_])[\w.-]*|-?\d+", re.ASCII)


def format_bif(nodes: Mapping[str, Node]) -> str:
    names = dict(zip(nodes, _portable(nodes, _NAME)))
    states = {name: _portable(node.states, _STATE) for name, node in nodes.items()}
    lines = ["network unknown {", "}"]
    for name, node in nodes.items():
        lines.append(f"variable {names[name]} {{")
        lines.append(f"  type discrete [ {len(node.states)} ] {{ {', '.join(states[name])} }};")
        labels = [str(label) for label in (name, *node.states)]
        if labels != [names[name], *states[name]]:
            lines.append(f'  property {LABELS} = "{" ".join(quote(label, safe="") for label in labels)}";')
        if set(types := [_type_of(state) for state in node.states]) != {"str"}:
            lines.append(f'  property {TYPES} = "{" ".join(types)}";')
        lines.append("}")
    for name, node in nodes.items():
        given = " | " + ", ".join(names[parent] for parent in node.parents) if node.parents else ""
        lines.append(f"probability ( {names[name]}{given} ) {{")
        rows = node.table.reshape(-1, len(node.states)).tolist()
        for labelled, row in zip(itertools.product(*(states[parent] for parent in node.parents)), rows):
            start = f"({', '.join(labelled)})" if labelled else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _type_of(state: Hashable) -> str:
    name = type(state.item() if isinstance(state, np.generic) else state).__name__
    return name if name in READERS else "str"


def _portable(labels: Iterable[Hashable], allowed: re.Pattern[str]) -> list[str]:
    """Distinct identifiers for the labels. Those that are identifiers already stay as they are."""

    def valid(word: str) -> bool:
        return bool(allowed.fullmatch(word)) and word not in _KEYWORDS

    texts = [str(label) for label in labels]
    refuse_repeats(texts, "As text, the network has the label")
    taken = set(texts)
    identifiers = []
    for word in texts:
        if not valid(word):
            word = re.sub(r"\W", "_", word, flags=re.ASCII)
            while word in taken or not valid(word):
                word = "_" + word
            taken.add(word)
        identifiers.append(word)
    return identifiers
