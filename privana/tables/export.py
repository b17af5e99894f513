"""Results for other programs: JSON, CSV and Excel."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SpecificationError, TooLarge
from .attribution import longest_searchable
from .auditing import Audit

_JSON_CELLS = 10_000
_EXCEL_ROWS = 1_048_576

Row = Sequence[object]


def as_json(audit: Audit, small: int, explanations: list[str]) -> str:
    """The findings. The bounds of each cell are included for small tables; an infinite one is null."""
    variables = {str(name): audit.lower.get_index(name).tolist() for name in audit.lower.dims}
    longest = longest_searchable(audit.lower.shape)
    suppressed = audit.suppressed().to_dict("records")
    bounds = None
    if audit.lower.size <= _JSON_CELLS:
        bounds = [
            {"cell": dict(zip(variables, labels)), "lower": low, "upper": _whole(high, None), "sharp": sharp}
            for labels, low, high, sharp in _cells(audit)
        ]
    findings = {
        "safe": audit.safe,
        "verdict": audit.verdict,
        "rules": audit.rules,
        "disclosures": audit.disclosures().to_dict("records"),
        "doubts": audit.doubts,
        "method": audit.method,
        "variables": variables,
        "cells": audit.sharp.size,
        "sharp": int(audit.sharp.sum()),
        "may_be_empty": int(audit.may_be_empty.sum()),
        "notes": audit.notes,
        "longest_attribution_listed": longest,
        "attributions": audit.attributions(longest).to_dict("records"),
        "pinned": audit.pinned(small).to_dict("records"),
        "suppressed": [{**row, "upper": _whole(row["upper"], None)} for row in suppressed],
        "explanations": explanations,
        "bounds": bounds,
    }
    return json.dumps(findings, indent=2, allow_nan=False)


def write_bounds(audit: Audit, path: Path) -> None:
    """A row for each cell: its labels, ``lower``, ``upper`` and ``sharp``."""
    rows = ((*labels, low, _whole(high, "inf"), sharp) for labels, low, high, sharp in _cells(audit))
    write_rows(
        path, "bounds", [*map(str, audit.lower.dims), "lower", "upper", "sharp"], rows, audit.lower.size
    )


def write_rows(path: Path, title: str, header: Row, rows: Iterable[Row], size: int) -> None:
    """Excel for .xlsx, otherwise CSV. Text stays text."""
    try:
        if path.suffix.lower() == ".xlsx":
            if size >= _EXCEL_ROWS:
                raise TooLarge(f"A sheet holds {_EXCEL_ROWS:,} rows, too few for these. Write them as CSV.")
            _write_workbook(path, title, chain([header], rows))
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                inert = lru_cache(None, typed=True)(_inert)
                csv.writer(file).writerows(map(inert, row) for row in chain([header], rows))
    except OSError as error:
        raise SpecificationError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from error


def _inert(field: object) -> object:
    """A spreadsheet would run a text that starts with one of these signs as a formula."""
    return (
        "'" + field if isinstance(field, str) and field.lstrip().startswith(("=", "+", "-", "@")) else field
    )


def _write_workbook(path: Path, title: str, rows: Iterable[Row]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def typed(value: object) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(page, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    with path.open("wb") as file:
        book = Workbook(write_only=True)
        page = book.create_sheet(title)
        for row in rows:
            page.append(list(map(typed, row)))
        book.save(file)


def _cells(audit: Audit) -> Iterator[tuple[tuple[str, ...], int, float, bool]]:
    labels = product(*(map(str, audit.lower.get_index(name)) for name in audit.lower.dims))
    columns = (table.values.ravel().tolist() for table in (audit.lower, audit.upper, audit.sharp))
    return zip(labels, *columns)


def _whole(bound: float, infinite: str | None) -> int | str | None:
    return infinite if bound == np.inf else int(bound)
