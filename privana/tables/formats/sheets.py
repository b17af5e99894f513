"""CSV files and Excel workbooks as rectangles of text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...constraints.system import Integers, Mask
from ...errors import SpecificationError
from ..marks import is_label, is_number

Texts = NDArray[np.object_]

_FRONT_MATTER = re.compile(r"(?i)cover(.?sheet)?|(table.of.)?contents|notes|metadata|read.?me")


@dataclass(frozen=True)
class Sheet:
    """Trimmed text, without empty rows or columns. ``rows`` holds the row numbers that the user sees."""

    source: str
    cells: Texts
    rows: Integers
    marks: Collection[str] = ()

    @cached_property
    def filled(self) -> Mask:
        return np.asarray(self.cells != "")

    @cached_property
    def entries(self) -> Integers:
        return np.asarray(self.filled.sum(axis=1))

    @cached_property
    def ends(self) -> Integers:
        """The column after the last entry of each row."""
        return np.asarray(self.filled.shape[1] - np.argmax(self.filled[:, ::-1], axis=1))

    def is_joined(self, row: int) -> bool:
        """Whether no empty row stood above this one."""
        return bool(self.rows[row] == self.rows[row - 1] + 1)

    def is_label(self, text: str) -> bool:
        return is_label(text) and text not in self.marks

    def holds_labels(self, column: Texts) -> bool:
        texts = pd.unique(column)
        return any(map(self.is_label, texts)) and not any(map(is_number, texts))

    def has_counts(self, row: int) -> bool:
        """Whether a number or a mark stands to the right of the first column."""
        return not all(map(self.is_label, filter(None, self.cells[row, 1:])))

    def error(self, row: int, problem: str) -> SpecificationError:
        """An error about a row of ``cells``."""
        return SpecificationError(f"{self.source}, row {self.rows[row]}: {problem}")


def read_sheets(path: Path, encoding: str, chosen: Collection[str]) -> list[Sheet]:
    """The one sheet of a text file, or those of a workbook."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise SpecificationError(
            f"{path} is in a format that privana does not read. Save it as .xlsx or CSV."
        )
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path, chosen)
        text = path.read_text(encoding)
        return [_sheet(str(path), list(_fields(text, _separator(text))))]
    except OSError as error:
        raise SpecificationError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise SpecificationError(
            f"{path} is not text in the encoding {encoding}. Save it as UTF-8, or name its encoding "
            "with encoding= (--encoding), such as cp1252 or utf-16."
        ) from error
    except csv.Error as error:
        raise SpecificationError(f"{path} is not valid CSV: {error}. Check its quotes.") from error


def _fields(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _separator(text: str) -> str:
    """The separator that cuts the most rows to one width. Titles and notes mislead `csv.Sniffer`."""

    def regular_rows(separator: str) -> int:
        rows = islice(_fields(text[:100_000], separator), 200)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max("\t;|,", key=regular_rows)


def _workbook(path: Path, chosen: Collection[str]) -> list[Sheet]:
    import openpyxl

    def load(data_only: bool) -> dict[str, list[Sequence[Any]]]:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
        for page in book.worksheets:
            page.reset_dimensions()  # Some programs write a size that would cut the sheet short.
        titles = [page.title for page in book.worksheets]
        wanted = chosen or [title for title in titles if not _FRONT_MATTER.fullmatch(title)] or titles
        return {title: list(book[title].values) for title in titles if title in wanted}

    content = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            pages = load(data_only=False)
            has_formulas = any(_is_formula(value) for rows in pages.values() for row in rows for value in row)
            results = load(data_only=True) if has_formulas else pages
    except Exception as error:  # A damaged file raises whatever its zip, XML or style parser does.
        raise SpecificationError(
            f"{path} is not a valid workbook ({error}). Save it again as .xlsx."
        ) from error
    if absent := [title for title in chosen if title not in pages]:
        raise SpecificationError(f"{path} has no sheet called {absent[0]!r}. Check the name.")
    sheets = []
    for title, rows in results.items():
        source = f"{path}, sheet {title}" if len(pages) > 1 else str(path)
        for number, (written, row) in enumerate(zip(pages[title], rows) if has_formulas else (), 1):
            if any(_is_formula(formula) and value is None for formula, value in zip(written, row)):
                raise SpecificationError(
                    f"{source}, row {number}: a formula has no saved result. Open the file in a "
                    "spreadsheet and save it."
                )
        sheets.append(_sheet(source, [[_text(value) for value in row] for row in rows]))
    return sheets


def _is_formula(value: object) -> bool:
    return value.startswith("=") if isinstance(value, str) else hasattr(value, "ref")


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _sheet(source: str, rows: list[list[str]]) -> Sheet:
    width = max(map(len, rows), default=0)
    flat = [text for row in rows for text in (row if len(row) == width else row + [""] * (width - len(row)))]
    codes, texts = pd.factorize(np.array(flat, object))
    trimmed = np.array([" ".join(unicodedata.normalize("NFC", text).split()) for text in texts], object)
    codes = codes.reshape(len(rows), width)
    filled = (trimmed != "")[codes]
    used = np.flatnonzero(filled.any(axis=1))
    return Sheet(source, trimmed[codes[used][:, filled.any(axis=0)]], used + 1)
