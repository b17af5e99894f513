"""Going down an ordered list of engines or estimators, and keeping the reasons of those that decline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from privana.errors import Declined


class Named(Protocol):
    name: str


C = TypeVar("C", bound=Named)
T = TypeVar("T")


class Unsupported(Declined):
    """The candidate never does this task, so there is no reason to report."""


@dataclass
class Decision:
    question: str
    chosen: list[str] = field(default_factory=list)
    """Those that answered."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each of the others that was asked declined."""
    kind: str = "Engine"

    def __str__(self) -> str:
        lines = [f"{self.kind} for {self.question}: {' and '.join(self.chosen)}."]
        return "\n".join(lines + [f"  Not {name}: {reason}." for name, reason in self.reasons.items()])

    def answers(self, candidates: Iterable[C], task: Callable[[C], T]) -> Iterator[tuple[C, T]]:
        """The answer of each candidate in turn that gives one. Declines if none does."""
        for candidate in candidates:
            try:
                answer = task(candidate)
            except Unsupported:
                continue
            except Declined as declined:
                self.reasons[candidate.name] = str(declined).rstrip(".")
                continue
            self.chosen.append(candidate.name)
            yield candidate, answer
        if not self.chosen:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in self.reasons.items())
            raise Declined(reasons or "the method that was asked for rules it out")

    def first(self, candidates: Iterable[C], task: Callable[[C], T]) -> T:
        return next(self.answers(candidates, task))[1]
