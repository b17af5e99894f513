"""The report's ranking of who is most at risk, without the classes that are too small to name."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from privana.errors import SpecificationError
from privana.estimate import Estimate
from privana.inference.settings import Options
from privana.queries.leakage.question import Secret
from privana.queries.ranking import Ranking
from privana.queries.risk import risk
from privana.reporting import wording
from privana.reporting.redaction import FEWEST_PEOPLE, records_of
from privana.reporting.schedule import Refusal, Task
from privana.reporting.study import is_observed, limited
from privana.spec.program import Program

MOST_ROWS = 12
_ARGUMENTS = ("secret", "knows", "others", "measure")


def tasks(
    program: Program,
    asked: Mapping[str, Any] | None,
    secrets: Iterable[Secret],
    into: dict[str, Any],
    options: Options,
) -> list[tuple[int, Task]]:
    """The one query, with its turn, if it was asked for or the secrets imply it."""
    if asked is not None and not (
        isinstance(asked, Mapping) and "secret" in asked and set(asked) <= set(_ARGUMENTS)
    ):
        raise SpecificationError(
            f"risk holds {wording.listed(_ARGUMENTS)}, as in {{'secret': 'ill'}}; got {asked!r}."
        )
    arguments = asked or next(filter(None, (_implied(program, secret) for secret in secrets)), None)
    if arguments is None:
        return []

    def query(seconds: float) -> Ranking:
        return risk(program, **arguments, **limited(options, seconds))

    return [(1 if asked else 7, Task(4 if asked else 0, query, into, "risk", checks_arguments=bool(asked)))]


def _implied(program: Program, secret: Secret) -> dict[str, Any] | None:
    """For a secret such as ``people['ill'][0]``, an attacker who knows those same columns of anyone."""
    if len(found := records_of(program)) != 1 or not isinstance(secret, str):
        return None
    (records,) = found
    match ast.parse(f"({secret}\n)", mode="eval").body:
        case ast.Subscript(
            ast.Subscript(ast.Name(name), ast.Constant(column)) | ast.Attribute(ast.Name(name), column),
            ast.Constant(int(row)),
        ) if name == records.name and column in records.source.names:
            knows = next((columns for columns, rows in records.known_columns if row in rows), ())
            return {"secret": column, "knows": knows} if knows and column not in knows else None
    return None


@dataclass(frozen=True)
class Row:
    name: str
    share: str
    before: str
    after: str


@dataclass(frozen=True)
class Shown:
    rows: list[Row]
    withheld: int
    hidden_first: bool


def shown(program: Program, ranking: Ranking | Refusal | None) -> Shown | None:
    """A class is small if few rows of the population stand behind it, or few records of this release may."""
    if not isinstance(ranking, Ranking):
        return None
    (records,) = records_of(program)
    sizes = [size for _, size in records.without_known().source.pools] + [records.count] * is_observed(
        program
    )
    small = (ranking.table["share"] * min(sizes, default=float("inf")) < FEWEST_PEOPLE - 1e-9).tolist()
    unit = wording.percent if "chance" in ranking.measure else wording.number
    rows = [
        Row(
            name,
            wording.percent(share),
            wording.amount(Estimate.exactly(before, ""), unit),
            wording.amount(after, unit),
        )
        for name, share, before, after, hidden in zip(
            ranking.names(), ranking.table["share"], ranking.table["before"], ranking.estimates, small
        )
        if not hidden
    ]
    return Shown(rows[:MOST_ROWS], sum(small), small[0])
