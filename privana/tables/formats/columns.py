"""Which columns of a sheet hold labels and which hold counts: as the user names them, or as they look."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ...constraints.system import Integers
from ...errors import SpecificationError
from ..marks import is_fraction, is_number, is_share, is_total, plain
from .header import find_count_heading, find_end, find_header
from .sheets import Sheet, Texts

# These can also be labels in a grid: "n" stands beside "y". pandas heads a series without a name with 0.
_MAYBE_COUNT = re.compile(r"n|0|size|value|obs_value|total|(count|number)\b.*")
KEY = re.compile(r"(?i)year|(.*[ _])?(code|id)")
_HEADER_ROWS = 100


@dataclass(frozen=True)
class Choice:
    """The columns that the user named: those of counts, those of variables, and those that choose rows."""

    count: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def within(self, sheet: Sheet) -> "Choice":
        """Without the columns that this sheet lacks. A table of totals has fewer variables than the rest."""
        if not (self.count or self.by):
            return self
        found = set(map(plain, sheet.cells[:_HEADER_ROWS].flat))
        found |= {plain(_unnamed(column)) for column in range(sheet.cells.shape[1])}
        found |= {plain(text.partition("\\")[0]) for text in sheet.cells[:_HEADER_ROWS].ravel().tolist()}
        count, by = (tuple(n for n in names if plain(n) in found) for names in (self.count, self.by))
        return replace(self, count=count, by=by)


@dataclass(frozen=True)
class Layout:
    """The rows of the headings and of the body, the columns of labels and of counts, and their headings."""

    band: range
    body: Integers
    stub: list[int]
    counts: list[int]
    headings: Texts


def find_layout(sheet: Sheet, choice: Choice) -> Layout:
    """The layout of the one table on a sheet."""
    band = _band(sheet, choice)
    top, filled = band[-1], sheet.filled
    body = np.arange(top + 1, len(filled) if sheet.header else find_end(sheet, top))
    if not body.size:
        raise sheet.error(top, "there are no counts below this header. Give the table.")
    headings = _headings(sheet, band)
    columns = [c for c in range(filled.shape[1]) if filled[top : body[-1] + 1, c].any()]
    counts = [c for name in choice.count for c in find_columns(sheet, band, name)]
    stub = sorted({find_columns(sheet, band, name)[0] for name in choice.by})
    if both := set(counts) & set(stub):
        raise sheet.error(top, f"{headings[both.pop()]!r} is named as a count and as a variable. Choose one.")
    if not counts and (heading := find_count_heading(sheet)) and heading[0] == top and heading[1] not in stub:
        counts = [heading[1]]
    if counts:
        # The labels of a grid stand to its left. Those of a long table may stand anywhere.
        others = [c for c in columns if c not in counts and (len(counts) == 1 or c < min(counts))]
        stub = stub or [
            c for c in others if filled[body, c].any() and not is_row_number(sheet, headings, body, c)
        ]
    else:
        chosen = {c for name in choice.where for c in find_columns(sheet, band, name)}
        stub = stub or _guess_stub(sheet, headings, body, columns)
        others = [column for column in columns if column not in chosen and column not in stub]
        counts = [column for column in others if column > stub[-1]] or (others if choice.by else [])
        stub = [*stub, *sorted(chosen - set(stub))]
        # R's flat tables name the columns' variable over an empty column.
        is_flat = len(counts) > 2 and len(body) > 1 and not filled[body, counts[0]].any()
        if is_flat and not filled[top, stub].any() and not sheet.has_counts(top + 1):
            stub.append(counts.pop(0))
        is_one = len(counts) == 1 and (choice.by or _MAYBE_COUNT.fullmatch(headings[counts[0]].casefold()))
        if len(counts) < 2 and not is_one:
            raise sheet.error(top, "no column is headed 'count', and this is no grid.")
    layout = Layout(band, body, stub, sorted(set(counts)), headings)
    _refuse_strays(sheet, layout, choice)
    return layout


def _band(sheet: Sheet, choice: Choice) -> range:
    """The rows of the headings."""
    if sheet.header:
        return range(sheet.header)
    if not choice.count and (heading := find_count_heading(sheet)):
        return range(heading[0], heading[0] + 1)
    wanted = list(map(plain, [*choice.count, *choice.by, *choice.where]))
    named = [
        range(row, row + 1)
        for row in np.flatnonzero(sheet.entries[:_HEADER_ROWS] >= min(2, sheet.entries.max())).tolist()
        for texts in [
            [plain(text or _unnamed(c)) for c, text in enumerate(sheet.cells[row])] if wanted else []
        ]
        if wanted and all(texts.count(name) == 1 for name in wanted)
    ]
    if named and choice.count:
        return named[0]
    try:
        band = find_header(sheet)
    except SpecificationError:
        if not named:
            raise
        return named[0]
    return band if not named or band[0] <= named[0][0] <= band[-1] + 1 else named[0]


def _headings(sheet: Sheet, band: range) -> Texts:
    return np.array([next(filter(None, texts[::-1]), "") for texts in sheet.cells[band].T], object)


def _unnamed(column: int) -> str:
    return f"column {column + 1}"


def _names(sheet: Sheet, band: range) -> Iterator[list[str]]:
    """What each column answers to: any heading above it, and the name that pandas puts below the header."""
    header = pd.DataFrame(sheet.cells[band])
    header.iloc[:-1] = header.iloc[:-1].mask(header == "").ffill(axis=1).fillna("")
    below = band[-1] + 1
    has_names = below < len(sheet.cells) and not sheet.has_counts(below)
    for column, texts in enumerate(header.to_numpy().T.tolist()):
        texts = list(filter(None, texts)) or [_unnamed(column)]
        yield [*texts, texts[-1].partition("\\")[0], *([sheet.cells[below, column]] if has_names else [])]


def find_columns(sheet: Sheet, band: range, name: str) -> list[int]:
    """The columns with this heading. Case and spacing count only where they tell columns apart."""
    names = list(_names(sheet, band))
    for spelling in (str, plain):
        if found := [c for c, texts in enumerate(names) if spelling(name) in map(spelling, texts)]:
            return found
    raise sheet.error(band[-1], f"no column is headed {name!r}. Check the name.")


def list_columns(sheet: Sheet) -> str:
    """The end of every refusal: the headings, and how to choose among them."""
    band = range(widest := int(np.argmax(sheet.entries)), widest + 1)
    with suppress(SpecificationError):
        band = _band(sheet, Choice())
    names = list(dict.fromkeys(text or _unnamed(c) for c, text in enumerate(_headings(sheet, band))))
    listed = ", ".join(map(repr, names[:60])) + (", ..." if len(names) > 60 else "")
    return (
        f"The columns are {listed}. Name those of the counts with count= (--count) and those of the "
        "variables with by= (--by), and choose rows with where= (--where)."
    )


def _guess_stub(sheet: Sheet, headings: Texts, body: Integers, columns: list[int]) -> list[int]:
    """The columns of labels. Row numbers are the labels of a grid, unless other labels follow them."""
    if is_row_number(sheet, headings, body, columns[0]) and len(rest := columns[1:]) > 1:
        stub = rest[: _stub(sheet, headings, body, rest)]
        is_long = len(stub) == len(rest) - 1 > 1 and not is_total(headings[rest[-1]])
        if is_long or sheet.holds_labels(sheet.cells[body, rest[0]]):
            return stub
    return columns[: _stub(sheet, headings, body, columns)]


def _stub(sheet: Sheet, headings: Texts, body: Integers, columns: list[int]) -> int:
    """How many columns hold labels. Numbers are labels too, while the labels before them repeat."""
    cells = sheet.cells[body][:, columns]
    stub = 1
    while stub < len(columns) - 1:
        labels = pd.DataFrame(cells[:, :stub])
        repeats = labels.mask(labels == "").ffill()[cells[:, stub] != ""].duplicated()
        # One repeat is more likely a slip, which is reported with its row.
        is_factor = repeats.mean() > 0.3 and len(set(cells[:, stub])) < len(cells) and repeats.sum() > 1
        if not (is_factor or sheet.holds_labels(cells[:, stub]) or KEY.fullmatch(headings[columns[stub]])):
            break
        stub += 1
    return stub


def is_row_number(sheet: Sheet, headings: Texts, body: Integers, column: int) -> bool:
    """Whether this is the index that pandas and R write in front of a frame, perhaps sorted or filtered."""
    texts = sheet.cells[body, column]
    is_unnamed = column == 0 and headings[0] in ("", "Unnamed: 0") and len(headings) > 2
    return is_unnamed and all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts)


def _refuse_strays(sheet: Sheet, layout: Layout, choice: Choice) -> None:
    """Columns that the user did not name must have a heading, and must not be shares."""
    body, is_grid = layout.body, len(layout.counts) > 1
    guessed = [] if choice.count else layout.counts
    labels = [] if choice.by or len(layout.stub) == 1 else layout.stub
    for column in guessed + labels:
        heading, texts = layout.headings[column], pd.unique(sheet.cells[body, column])
        if not heading and (column in guessed or not is_grid):
            row = body[np.argmax(sheet.filled[body, column])]
            raise sheet.error(row, f"{sheet.cells[row, column]!r} has no heading above it. Name its column.")
        # A column of labels may hold fractions, but hardly a different one in each row.
        is_rate = column in labels and len(texts) > len(body) / 2 and any(map(is_fraction, texts))
        if (is_share(heading) and any(map(is_number, texts))) or (is_rate and column > layout.stub[0]):
            raise sheet.error(
                layout.band[-1], f"the column {heading!r} holds shares, and only counts can be audited."
            )
