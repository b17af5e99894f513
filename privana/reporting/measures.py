"""Every number in a report, with what it means."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from privana.estimate import Estimate
from privana.queries.anonymity import Uniqueness
from privana.reporting.hiding import TITLES, shortfall
from privana.reporting.schedule import Refusal
from privana.reporting.study import AVERAGE, BEFORE, THIS, Subject
from privana.reporting.wording import Unit, number, percent

MEANINGS: dict[str, tuple[str, Unit]] = {
    "entropy": ("Uncertainty about the secret, in bits", number),
    "best_guess": ("Chance that the best guess is right", percent),
    "kl_divergence": ("How far the attacker's belief moved, in bits", number),
    "bayes_vulnerability": ("Chance that the best guess is right", percent),
    "mutual_information": ("Information revealed, in bits", number),
    "epsilon": ("Largest shift in the odds, as a natural logarithm", number),
    "dp_epsilon": ("Epsilon: the largest shift in any outcome's chance, as a natural logarithm", number),
    "unique": ("Chance that exactly one record matches", percent),
    "expected": ("Expected number of matches", number),
    "reidentification": ("Chance that a pick among the matches is right", percent),
    "k_is_1": ("Chance that some record stands alone", percent),
    "l_is_1": ("Chance that some group shares one sensitive value", percent),
}


@dataclass(frozen=True)
class Measure:
    subject: str
    scope: str
    name: str
    result: Estimate | Refusal

    def record(self) -> dict[str, Any]:
        found = self.result
        if isinstance(found, Refusal):
            fields = (math.nan, math.nan, math.nan, False, "", repr(found))
        else:
            note = "lower bound" if found.bound == "lower" else ""
            fields = (found.value, *found.interval, found.exact, found.method, note)
        place = {"subject": self.subject, "scope": self.scope, "measure": self.name}
        return place | dict(zip(("value", "low", "high", "exact", "method", "note"), fields))


def measures(
    subjects: Sequence[Subject], anonymity: Mapping[str, Mapping[str, Any]], observed: bool
) -> Iterator[Measure]:
    for subject in subjects:
        answers = subject.answers
        failed = answers["belief"] if subject.belief is None and not subject.continuous else None
        blind = subject.best_guess("prior")
        found = [
            (BEFORE, "best_guess", failed if blind is None else blind),
            (BEFORE, "entropy", answers.get("entropy")),
            (THIS, "best_guess", (failed or subject.best_guess("posterior")) if observed else None),
            (THIS, "kl_divergence", answers.get("kl_divergence")),
            *(
                (AVERAGE, name, answers.get(name))
                for name in ("bayes_vulnerability", "mutual_information", "epsilon")
            ),
        ]
        yield from (
            Measure(subject.name, scope, name, value) for scope, name, value in found if value is not None
        )
    for scope, results in anonymity.items():
        for query, result in results.items():
            names = (
                ("unique", "expected", "reidentification") if query == "uniqueness" else (f"{query[0]}_is_1",)
            )
            for name in names:
                if isinstance(result, Refusal):
                    value: Estimate | Refusal = result
                else:
                    value = getattr(result, name) if isinstance(result, Uniqueness) else shortfall(result)
                yield Measure(TITLES[query], scope, name, value)
