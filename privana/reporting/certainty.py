"""The report's section on what the release makes certain, without what would describe a real person."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from privana.attacks.reconstruction.datasets import Reconstruction, reconstruct
from privana.inference.settings import Options
from privana.reporting.redaction import records_of
from privana.reporting.schedule import Refusal, Task
from privana.reporting.study import is_observed, limited
from privana.spec.program import Program

MOST_FACTS = 12
_MOST_DATASETS = 5


def tasks(program: Program, traced: bool, into: dict[str, Any], options: Options) -> list[tuple[int, Task]]:
    """The one query, with its turn, if a release was seen and its code can be compiled."""

    def query(seconds: float) -> Reconstruction:
        return reconstruct(program, _MOST_DATASETS, **limited(options, seconds / 2))

    return [(2, Task(0, query, into, "reconstruction"))] if traced and is_observed(program) else []


@dataclass(frozen=True)
class Shown:
    summary: str
    facts: list[str]
    more: int
    """The facts that are not listed."""


def shown(program: Program, found: Reconstruction | Refusal | None) -> Shown | None:
    """A fact says that someone in this release has certain values, so none is shown of real people."""
    if not isinstance(found, Reconstruction):
        return None
    facts = found.facts()
    listed = [] if records_of(program) else facts[:MOST_FACTS]
    return Shown(found.summary, listed, len(facts) - len(listed))
