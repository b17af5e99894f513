"""Find the table in a sheet, long or two-way, and list its cells."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import SpecificationError
from .marks import is_label, is_number, is_total
from .sheets import Sheet, Texts
from .system import Integers, Mask

_COUNT = re.compile(r"counts?|freq|frequency")
# These can also be labels in a grid: "n" stands beside "y".
_MAYBE_COUNT = re.compile(r"n|value|obs_value|total|persons|people|population|cases|(count|number)\b.*")
_NOTE = re.compile(r"[#*†]|(notes?|sources?|key)( ?:|$)|\S{1,3} [=:] ")
_PROSE = re.compile(r"(\S+ ){3,}.*|.*:.*|.*\.")
_NOTE_OR_COUNTS = "this may be a note or part of the table. Remove it, or write a count or x in each cell."


@dataclass(frozen=True)
class Listing:
    """A line for each printed cell: its ``labels``, its ``text``, and its row in the sheet.

    A variable that the sheet does not name has the name "".
    """

    names: list[str]
    labels: list[Texts]
    texts: Texts
    rows: Integers


def list_cells(sheet: Sheet) -> Listing:
    """The cells between the header and any footnotes."""
    filled = sheet.cells != ""
    top, count_column = _find_header(sheet, filled)
    body = np.arange(top + 1, _find_end(sheet, filled, top))
    if not body.size:
        raise sheet.error(top, "there are no counts below this header. Give the table.")
    columns = [c for c in range(filled.shape[1]) if filled[top : body[-1] + 1, c].any()]
    header = sheet.cells[top]
    if not header[columns[0]] and count_column is not None and _is_row_number(sheet.cells[body, columns[0]]):
        columns = columns[1:]
    for column in columns[1:] if count_column is None else columns:
        if not header[column]:
            row = body[np.argmax(filled[body, column])]
            raise sheet.error(row, f"{sheet.cells[row, column]!r} has no heading above it. Name its column.")
    if count_column is None:
        stub = 1
        while stub < len(columns) - 1 and _holds_labels(sheet.cells[body, columns[stub]]):
            stub += 1
        # Labels that are numbers look like counts, but in a long table the labels before them repeat.
        repeats = pd.DataFrame(sheet.cells[body][:, columns[:stub]]).duplicated().any()
        is_long = stub == len(columns) - 1 or (repeats and not is_total(header[columns[-1]]))
        if is_long and _MAYBE_COUNT.fullmatch(header[columns[-1]].casefold()):
            count_column = columns[-1]
        elif stub >= len(columns) - 1:
            raise sheet.error(
                top, "no column is headed 'count'. Start with a header: the variables, then count."
            )
        else:
            return _grid(sheet, top, body, columns[:stub], columns[stub:])
    columns = [column for column in columns if column != count_column and filled[body, column].any()]
    labels = _row_labels(sheet, body, columns)
    return Listing(header[columns].tolist(), labels, sheet.cells[body, count_column], body)


def _find_header(sheet: Sheet, filled: Mask) -> tuple[int, int | None]:
    """The row of the header, and the column headed "count" if there is one."""
    cells, entries = sheet.cells, filled.sum(axis=1)
    for row in np.flatnonzero(entries[:100] >= min(2, entries.max())).tolist():
        named = [c for c, text in enumerate(cells[row]) if _COUNT.fullmatch(text.casefold())]
        if len(named) > 1:
            raise sheet.error(row, "several columns are headed 'count'. Keep one, or make it a two-way grid.")
        if named and not _holds_labels(cells[row + 1 :, named[0]]) and not any(map(is_number, cells[row])):
            return row, named[0]
    # Titles are narrower than the table, and a heading over all the columns leaves gaps.
    ends = filled.shape[1] - np.argmax(filled[:, ::-1], axis=1)
    if (entries > 1).any():
        width = np.argmax(np.bincount(ends[entries > 1]))
        for row in np.flatnonzero((entries > 1) & (ends >= width)).tolist():
            is_caption = cells[row, np.argmax(filled[row])].endswith(":")
            first = np.argmax(filled[row:][entries[row:] > 1].any(axis=0))
            if filled[row, first + 1 : width].all() and not is_caption:
                return row, None
            if not is_caption and filled[row, first] and any(map(is_number, cells[row, first + 1 :])):
                raise sheet.error(row, "the header is missing, or has a gap. Give each column a heading.")
    raise SpecificationError(
        f"{sheet.source} holds no table. Give a header with the variables and 'count', or a two-way grid, "
        "separated by commas, semicolons or tabs."
    )


def _find_end(sheet: Sheet, filled: Mask, top: int) -> int:
    """The row after the last of the table. Notes follow it: they say so, stand apart, or are prose."""
    end, width = len(filled), filled[top].sum()
    for row in range(len(filled) - 1, top, -1):
        first, *others = sheet.cells[row][filled[row]]
        follows_total = row > top + 2 and is_total(sheet.cells[row - 1, 0])
        stands_apart = follows_total or sheet.rows[row] > sheet.rows[row - 1] + 1
        is_short = len(others) < width - 1
        is_prose = bool(_PROSE.fullmatch(first))
        if _NOTE.match(first.casefold()) and (is_short or all(map(is_label, others))):
            end = row
        elif is_number(first) or not is_short or not all(map(is_label, others)):
            if others and stands_apart and is_short and is_prose:
                raise sheet.error(row, _NOTE_OR_COUNTS)
            break
        elif (stands_apart and not others) or (is_prose and (stands_apart or width > 2)):
            end = row
        elif is_prose and not _follows_note(sheet, row):
            raise sheet.error(row, _NOTE_OR_COUNTS)
    return end


def _follows_note(sheet: Sheet, row: int) -> bool:
    above = sheet.cells[row - 1]
    return bool(_NOTE.match(above[0].casefold())) or not any(above[1:])


def _holds_labels(column: Texts) -> bool:
    texts = pd.unique(column)
    return any(map(is_label, texts)) and not any(map(is_number, texts))


def _is_row_number(column: Texts) -> bool:
    """The index that pandas and R write in front of a frame."""
    return any(all(text == str(number) for number, text in enumerate(column, first)) for first in (0, 1))


def _grid(sheet: Sheet, top: int, body: Integers, stub: list[int], columns: list[int]) -> Listing:
    header = sheet.cells[top]
    names, across = header[stub].tolist(), ""
    above = sheet.cells[top - 1] if top and sheet.rows[top - 1] == sheet.rows[top] - 1 else header
    if len(both := re.split(r" ?\\ ?| ?/ ?", names[-1])) == 2:
        names[-1], across = both
    elif not any(above[stub]) and len(spanning := set(above[columns]) - {""}) == 1:
        across = spanning.pop()
    texts = sheet.cells[body][:, columns]
    if (bare := (texts == "").all(axis=1)).any():
        raise sheet.error(
            body[np.argmax(bare)],
            "there is a label but no counts. Remove the row, or write x or 0 in its cells.",
        )
    for column, entries in zip(columns, texts.T):
        if all(map(is_label, entries)) and len(set(entries)) > 1:
            raise sheet.error(
                top, f"the column {header[column]!r} holds text. Put labels first, then counts only."
            )
    labels = [np.repeat(column, len(columns)) for column in _row_labels(sheet, body, stub)]
    if (repeated := pd.Index(header[columns]).duplicated()).any():
        raise sheet.error(top, f"{header[columns][repeated][0]!r} heads two columns. Give each label once.")
    labels.append(np.tile(header[columns], len(body)))
    names = ["" if name.casefold() in ("row labels", "column labels") else name for name in (*names, across)]
    return Listing(names, labels, texts.ravel(), np.repeat(body, len(columns)))


def _row_labels(sheet: Sheet, body: Integers, columns: list[int]) -> list[Texts]:
    """Labels with the gaps of printed tables filled: after a total, and below a label that spans rows."""
    labels = sheet.cells[body][:, columns]
    for row, column in np.argwhere(labels == "").tolist():
        printed = sheet.cells[body[row], columns]
        if column and is_total(labels[row, column - 1]):
            labels[row, column] = labels[row, column - 1]
        elif row and not any(printed[:column]) and any(printed[column:]):
            labels[row, column] = labels[row - 1, column]
        else:
            raise sheet.error(
                body[row], "a label is missing. Write one, such as 'Unknown', or remove the row."
            )
    return list(labels.T)
