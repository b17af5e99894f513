"""List the cells of a printed table, long or two-way, with their labels."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...constraints.system import Integers
from ..marks import ASK_FOR_EMPTY, is_number, is_total, may_be_total, without_total
from .header import find_count_heading, find_end, find_header
from .sheets import Sheet, Texts

# These can also be labels in a grid: "n" stands beside "y".
_MAYBE_COUNT = re.compile(
    r"n|value|obs_value|observation|total|persons|people|population|cases|patients|employees|students"
    r"|respondents|households|headcount|(count|number)\b.*"
)
_KEY = re.compile(r"(?i)year|(.*[ _])?(code|id)")
_SHARE = re.compile(r"(.*[^\d ] ?)?%.*|(.*[\W_])?(per ?cent(age)?|pct|proportion)s?([\W_].*)?")


@dataclass(frozen=True)
class Listing:
    """A line for each printed cell: its ``labels``, its ``text``, and its row in the sheet.

    A variable that the sheet does not name has the name "". The first ``down`` run down the side.
    """

    names: list[str]
    labels: list[Texts]
    texts: Texts
    rows: Integers
    down: int


def list_cells(sheet: Sheet, blank_rows: bool) -> Listing:
    """The cells between the header and any footnotes. A grid's rows may be all blank if ``blank_rows``."""
    cells, filled = sheet.cells, sheet.filled
    top, count_column = find_count_heading(sheet) or (0, None)
    band = find_header(sheet) if count_column is None else range(top, top + 1)
    top = band[-1]
    body = np.arange(top + 1, find_end(sheet, top))
    if not body.size:
        raise sheet.error(top, "there are no counts below this header. Give the table.")
    columns = [c for c in range(filled.shape[1]) if filled[top : body[-1] + 1, c].any()]
    header = np.array([next(filter(None, texts[::-1]), "") for texts in cells[band].T], object)
    if not header[columns[0]] and count_column is not None and _is_row_number(cells[body, columns[0]]):
        columns = columns[1:]
    stub = _stub(sheet, header, body, columns) if count_column is None else 0
    for column in columns[stub:]:
        if not header[column]:
            row = body[np.argmax(filled[body, column])]
            raise sheet.error(row, f"{cells[row, column]!r} has no heading above it. Name its column.")
        if _SHARE.fullmatch(header[column].casefold()) and any(map(is_number, cells[body, column])):
            raise sheet.error(
                top,
                f"the column {header[column]!r} holds shares, and only counts can be audited. Remove it, "
                "and if it is to be published, check that it gives no suppressed count away.",
            )
    if count_column is None:
        if stub < len(columns) - 1:
            return _grid(sheet, band, body, columns[:stub], columns[stub:], blank_rows)
        count_column = columns[-1]
        if not _MAYBE_COUNT.fullmatch(header[count_column].casefold()):
            raise sheet.error(
                top, "no column is headed 'count'. Start with a header: the variables, then count."
            )
    columns = [column for column in columns if column != count_column and filled[body, column].any()]
    labels = _spanned(sheet, cells[body][:, columns], body)
    return Listing(header[columns].tolist(), labels, cells[body, count_column], body, len(columns))


def _stub(sheet: Sheet, header: Texts, body: Integers, columns: list[int]) -> int:
    """How many columns hold labels. Numbers are labels too, while the labels before them repeat."""
    cells = sheet.cells[body][:, columns]
    stub = 1
    while stub < len(columns) - 1:
        labels = pd.DataFrame(cells[:, :stub])
        repeats = labels.mask(labels == "").ffill()[cells[:, stub] != ""].duplicated()
        # One repeat is more likely a slip, which is reported with its row.
        is_factor = repeats.mean() > 0.3 and len(set(cells[:, stub])) < len(cells) and repeats.sum() > 1
        if not (is_factor or sheet.holds_labels(cells[:, stub]) or _KEY.fullmatch(header[columns[stub]])):
            break
        stub += 1
    return stub


def _is_row_number(column: Texts) -> bool:
    """The index that pandas and R write in front of a frame."""
    return any(all(text == str(number) for number, text in enumerate(column, first)) for first in (0, 1))


def _grid(
    sheet: Sheet, band: range, body: Integers, stub: list[int], columns: list[int], blank_rows: bool
) -> Listing:
    corner, header = sheet.cells[band][:, stub], sheet.cells[band][:, columns]
    across = [""] * len(band)
    is_uniform = len(band) > 1 and len({bool(text) for text in corner[:, -1]}) == 1
    if is_uniform and not sheet.filled[body[0], columns].any() and len(body) > 1:
        # pandas names each level of the header in the corner, and the rows' variables below it.
        across, corner, body = corner[:, -1].tolist(), sheet.cells[body[:1]][:, stub], body[1:]
    names = [next(filter(None, texts[::-1]), "") for texts in corner.T]
    if len(both := re.split(r" ?\\ ?| ?/ ?", names[-1])) == 2:
        names[-1], across[-1] = both
    levels = []
    for level, row in enumerate(header):
        spanning = {text for text in row if text and not is_total(text)}
        if level == len(band) - 1 or len(spanning) > 1 or across[level]:
            levels.append(level)
            continue
        # One heading over all the columns names the level below it.
        across[level + 1] = across[level + 1] or next(iter(spanning), "")
        header[level + 1] = [below or row[c] * is_total(row[c]) for c, below in enumerate(header[level + 1])]
    texts = sheet.cells[body][:, columns]
    if (bare := (texts == "").all(axis=1)).any() and not blank_rows:
        raise sheet.error(
            body[np.argmax(bare)],
            "there is a label but no counts. If it heads a section, move it to a column of its own. "
            f"Otherwise its cells may be zero or suppressed. {ASK_FOR_EMPTY}",
        )
    for heading, entries in zip(header[-1], texts.T):
        if all(map(sheet.is_label, entries)) and len(set(entries)) > 1:
            raise sheet.error(
                band[-1],
                f"the column {heading!r} holds text. Put labels first, then counts only, and any other table "
                "below an empty row. List marks for suppression in marks= (--mark).",
            )
    headings = _spanned(sheet, header[levels].T, np.full(len(columns), band[-1]))
    if (repeated := pd.DataFrame(headings).T.duplicated()).any():
        raise sheet.error(band[-1], f"{headings[-1][repeated][0]!r} heads two columns. Give each label once.")
    labels = [np.repeat(side, len(columns)) for side in _spanned(sheet, sheet.cells[body][:, stub], body)]
    labels += [np.tile(heading, len(body)) for heading in headings]
    names += [across[level] for level in levels]
    names = ["" if name.casefold() in ("row labels", "column labels") else name for name in names]
    return Listing(names, labels, texts.ravel(), np.repeat(body, len(columns)), len(stub))


def _spanned(sheet: Sheet, printed: Texts, rows: Integers) -> list[Texts]:
    """Each level of labels with the gaps of print filled: after a total, and where a label spans lines."""
    labels = printed.copy()
    for line, level in np.argwhere(printed == "").tolist():
        outer = labels[line, level - 1] if level else ""
        if is_total(outer) or may_be_total(outer):
            # Pivot tables print "North Total" below the lines of North.
            group = without_total(outer)
            is_subtotal = not is_total(outer) and group in labels[:, level - 1] and group != outer
            labels[line, level - 1 : level + 1] = group if is_subtotal else "Total", "Total"
        elif line and not any(printed[line, :level]) and any(printed[line, level:]):
            labels[line, level] = labels[line - 1, level]
        else:
            raise sheet.error(
                rows[line], "a label is missing. Write one, such as 'Total' or 'Unknown', or remove the row."
            )
    return list(labels.T)
