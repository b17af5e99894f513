"""Where the tables of a sheet begin and end: titles, header rows and footnotes."""

import re
from collections.abc import Iterator

import numpy as np

from ...errors import SpecificationError
from ..marks import is_number, is_total
from .sheets import Sheet, Texts

_COUNT = re.compile(r"counts?|freq|frequency")
_NOTE = re.compile(r"[#*†]|(notes?|sources?|key|legend)( ?:|$)|\S{1,3} [=:] ")
_KEY = re.compile(r"\S{1,3}:")
_PROSE = re.compile(r"(\S+ ){3,}.*|.*:.*|.*\.|(?i:table) \S*\d.*")
_NOTE_OR_COUNTS = "this may be a note or part of the table. Remove it, or write a count or x in each cell."


def stacked_tables(sheet: Sheet) -> Iterator[Sheet]:
    """The sheet, cut wherever an empty row is followed by a new header."""
    cells, wide = sheet.cells, np.flatnonzero(sheet.entries > 1)
    starts = [0]
    for gap in (np.flatnonzero(np.diff(sheet.rows) > 1) + 1).tolist():
        first, next_ = np.searchsorted(wide, [starts[-1], gap])
        if next_ - first < 2 or not any(map(sheet.has_counts, wide[first:next_][::-1])):
            continue
        row = wide[next_] if next_ < len(wide) else gap
        below = next(filter(sheet.has_counts, wide[next_ + 1 :]), None)
        if below is None or sheet.ends[row] < sheet.ends[below] or _NOTE.match(cells[row, 0].casefold()):
            continue
        if not sheet.has_counts(row) or (cells[row, 1:] == cells[wide[first], 1:]).all():
            starts.append(gap)
    for start, stop in zip(starts, [*starts[1:], len(cells)]):
        source = f"{sheet.source}, from row {sheet.rows[start]}" if len(starts) > 1 else sheet.source
        yield sheet.part(source, slice(start, stop))


def find_count_heading(sheet: Sheet) -> tuple[int, int] | None:
    """The row and column of the heading "count", in a long table that has one."""
    cells = sheet.cells
    for row in np.flatnonzero(sheet.entries[:100] >= min(2, sheet.entries.max())).tolist():
        named = [c for c, text in enumerate(cells[row]) if _COUNT.fullmatch(text.casefold())]
        if len(named) > 1:
            raise sheet.error(
                row, "several columns are headed 'count'. To read them all, pass count='count'."
            )
        if named and not (sheet.holds_labels(cells[row + 1 :, named[0]]) or any(map(is_number, cells[row]))):
            return row, named[0]
    return None


def find_header(sheet: Sheet) -> range:
    """The rows that head the columns. Only the last need have a heading over each column of counts."""
    cells, filled = sheet.cells, sheet.filled
    wide = np.flatnonzero(sheet.entries > 1)
    width = int(np.argmax(np.bincount(sheet.ends[wide], minlength=1)))
    side = int(np.argmax(filled[wide].any(axis=0)))
    left = next((c for c in range(side + 1, width) if any(map(is_number, cells[wide, c]))), width - 1)
    top = previous = -1
    for row in wide.tolist():
        lead = cells[row, np.argmax(filled[row])]
        if lead.endswith(":") or (sheet.ends[row] < width and filled[row, side] and _PROSE.fullmatch(lead)):
            continue  # A title, cut up by its own commas.
        follows = row > 0 and previous == row - 1 and sheet.is_joined(row)
        top, previous = top if follows else row, row
        # Labels down the side can be numbers, with nothing above them.
        first = side + 1 + int(np.argmax(filled[top, side + 1 :]))
        counts = slice(first if left < first < width - 1 else left, width)
        is_headed = filled[top : row + 1, counts].any(axis=0).all()
        if filled[row, side] and sheet.has_counts(row) and not _repeats(cells[row, counts]):
            # Headings can be numbers, but this row may as well be the first of the body.
            spans = row + 1 < len(cells) and _repeats(cells[row + 1, counts]) and not follows
            if (follows and filled[row - 1, side]) or not (is_headed or spans):
                raise sheet.error(top, "the header is missing, or has a gap. Give each column a heading.")
        if is_headed:
            return _extended(sheet, top, row, side, counts)
    raise SpecificationError(
        f"{sheet.source} holds no table. Give a header with the variables and 'count', or a two-way grid, "
        "separated by commas, semicolons or tabs."
    )


def _extended(sheet: Sheet, top: int, row: int, side: int, counts: slice) -> range:
    cells, filled = sheet.cells, sheet.filled
    while top and sheet.is_joined(top) and not filled[top - 1, side]:
        top -= 1
    while row + 2 < len(cells) and sheet.is_joined(row + 1) and filled[row + 1, counts].sum() > 1:
        is_ambiguous = _repeats(cells[row, counts]) and _repeats(cells[row + 1, counts])
        if sheet.has_counts(row + 1) and not (is_ambiguous and _is_shared(cells[top : row + 1, counts])):
            break
        row += 1
    return range(top, row + 1)


def _repeats(row: Texts) -> bool:
    texts = row[row != ""]
    return len(set(texts)) < len(texts)


def _is_shared(header: Texts) -> bool:
    """Whether two neighbouring columns have the same headings so far."""
    return bool(((header[:, 1:] == header[:, :-1]) | (header[:, 1:] == "")).all(axis=0).any())


def find_end(sheet: Sheet, top: int) -> int:
    """The row after the last of the table. Notes follow it: they say so, stand apart, or are prose."""
    end, width = len(sheet.cells), sheet.entries[top]
    for row in range(end - 1, top, -1):
        first, *others = sheet.cells[row][sheet.filled[row]]
        follows_total = row > top + 2 and is_total(sheet.cells[row - 1, 0])
        stands_apart = follows_total or not sheet.is_joined(row)
        is_short = len(others) < width - 1
        is_prose = bool(_PROSE.fullmatch(first))
        is_key = bool(_KEY.fullmatch(first)) and len(others) == 1 and not is_number(others[0]) and is_short
        if is_key or (_NOTE.match(first.casefold()) and (is_short or all(map(sheet.is_label, others)))):
            end = row
        elif is_number(first) or not is_short or not all(map(sheet.is_label, others)):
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
