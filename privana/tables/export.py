"""An audit for other programs: JSON, CSV and Excel."""

import csv
import json
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SpecificationError, TooLarge
from .attribution import longest_searchable
from .auditing import Audit

_JSON_CELLS = 10_000
_EXCEL_ROWS = 1_048_576


def as_json(audit: Audit, small: int, explanations: list[str]) -> str:
    """The findings. The bounds of each cell are included for small tables; an infinite one is null."""
    variables = {str(name): audit.lower.get_index(name).tolist() for name in audit.lower.dims}
    longest = longest_searchable(audit.lower.shape)
    suppressed = audit.suppressed().to_dict("records")
    bounds = None
    if audit.lower.size <= _JSON_CELLS:
        bounds = [
            {"cell": dict(zip(variables, labels)), "lower": low, "upper": _whole(high, None), "sharp": sharp}
            for labels, low, high, sharp in _cells(audit, str)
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
    """A row for each cell: its labels, ``lower``, ``upper`` and ``sharp``. Excel for .xlsx, otherwise CSV."""
    try:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(audit, path)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(_rows(audit, _inert))
    except OSError as error:
        raise SpecificationError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from error


def _inert(label: object) -> str:
    """A spreadsheet would run a field that starts with one of these signs as a formula."""
    text = str(label)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_workbook(audit: Audit, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def typed(value: object) -> Any:
        cell = WriteOnlyCell(page, value)
        if isinstance(value, str):
            cell.data_type = "s"
        return cell

    if audit.lower.size >= _EXCEL_ROWS:
        raise TooLarge(f"A sheet holds {_EXCEL_ROWS:,} rows, too few for these bounds. Write them as CSV.")
    with path.open("wb") as file:
        book = Workbook(write_only=True)
        page = book.create_sheet("bounds")
        for row in _rows(audit, lambda label: ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(label))):
            page.append(list(map(typed, row)))
        book.save(file)


def _rows(audit: Audit, text: Callable[[object], str]) -> Iterator[tuple[object, ...]]:
    yield *map(text, audit.lower.dims), "lower", "upper", "sharp"
    for labels, low, high, sharp in _cells(audit, text):
        yield *labels, low, _whole(high, "inf"), sharp


def _cells(audit: Audit, text: Callable[[object], str]) -> Iterator[tuple[tuple[str, ...], int, float, bool]]:
    labels = product(*(map(text, audit.lower.get_index(name)) for name in audit.lower.dims))
    columns = (table.values.ravel().tolist() for table in (audit.lower, audit.upper, audit.sharp))
    return zip(labels, *columns)


def _whole(bound: float, infinite: str | None) -> int | str | None:
    return infinite if bound == np.inf else int(bound)
