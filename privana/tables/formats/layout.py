"""List the cells of a printed table, long or two-way, with their labels."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...constraints.system import Integers, Mask
from ..marks import ASK_FOR_EMPTY, is_total, may_be_total, without_total
from .columns import Layout
from .sheets import Sheet, Texts


@dataclass(frozen=True)
class Listing:
    """A line for each printed cell: its ``labels``, its ``text``, and its row and column in the sheet.

    A variable that the sheet does not name has the name "". The first ``down`` run down the side.
    ``levels`` names those that are known to be nested, from the outermost in.
    """

    names: list[str]
    labels: list[Texts]
    texts: Texts
    rows: Integers
    columns: Integers
    down: int
    levels: tuple[str, ...] = ()

    def take(self, lines: Mask | Integers) -> "Listing":
        """Some of the lines."""
        labels, texts = [column[lines] for column in self.labels], self.texts[lines]
        return replace(self, labels=labels, texts=texts, rows=self.rows[lines], columns=self.columns[lines])

    def without(self, axis: int) -> "Listing":
        """The same lines, with one variable less."""
        names, labels = list(self.names), list(self.labels)
        del names[axis], labels[axis]
        return replace(self, names=names, labels=labels, down=self.down - (axis < self.down))


def list_cells(sheet: Sheet, layout: Layout, blank_is_total: bool) -> tuple[Listing, list[int]]:
    """The cells of the body, and the column of each variable down the side."""
    band, body, stub, counts = layout.band, layout.body, layout.stub, layout.counts
    # Rows that are empty in the chosen columns hold headings or notes of the others.
    body = body[sheet.filled[body][:, stub + counts].any(axis=1)]
    if not body.size:
        raise sheet.error(band[-1], "there are no counts below this header. Give the table.")
    corner, across = sheet.cells[band][:, stub], [""] * len(band)
    if _has_row_of_names(sheet, replace(layout, body=body)):
        across, corner, body = corner.max(axis=1).tolist(), sheet.cells[body[:1]][:, stub], body[1:]
    names = [next(filter(None, texts[::-1]), "") for texts in corner.T]
    used = [at for at, column in enumerate(stub) if sheet.filled[body, column].any()]
    stub, names = [stub[at] for at in used], [names[at] for at in used]
    sides = sheet.cells[body][:, stub]
    # Some exports write "Total" in a column of notes, and leave blank the labels that it sums over.
    notes = np.delete(sheet.cells[:, : max(stub, default=0)], sorted(stub)[:-1], axis=1)
    for line in np.flatnonzero((sides == "").any(axis=1)).tolist():
        if blank_is_total or any(map(is_total, notes[body[line]])):
            sides[line, sides[line] == ""] = "Total"
    labels = [np.repeat(side, len(counts)) for side in _spanned(sheet, sides, body)]
    if len(counts) > 1:
        if names and len(both := re.split(r" ?\\ ?| ?/ ?", names[-1])) == 2:
            names[-1], across[-1] = both
        across, headings = _across(sheet, band, counts, across)
        names, labels = names + across, labels + [np.tile(heading, len(body)) for heading in headings]
    names = ["" if name.casefold() in ("row labels", "column labels") else name for name in names]
    places = np.repeat(body, len(counts)), np.tile(counts, len(body))
    return Listing(names, labels, sheet.counts(body, counts).ravel(), *places, len(stub)), stub


def _has_row_of_names(sheet: Sheet, layout: Layout) -> bool:
    """pandas and R name each level of the header in the corner, and the rows' variables in a row below."""
    band, body, stub, counts, filled = layout.band, layout.body, layout.stub, layout.counts, sheet.filled
    if len(body) < 2 or len(counts) < 2 or len(band) + len(stub) < 3 or filled[body[0], counts].any():
        return False
    corner = filled[band][:, stub]
    is_named, is_full = corner.any(axis=1), filled[band][:, counts].all(axis=1)
    is_uniform = (is_named | is_full).all() if is_named.any() else len(band) > 1
    # A label without counts may also head a section, whose rows are then indented.
    names_all = (filled[body[0], stub] >= filled[body[1], stub]).all() and not sheet.indents[body[1], stub[0]]
    return bool(is_uniform and names_all and corner.any(axis=0).sum() <= 1)


def _across(sheet: Sheet, band: range, columns: list[int], names: list[str]) -> tuple[list[str], list[Texts]]:
    """The variables across the top of a grid, and the labels of its columns."""
    header = sheet.cells[band][:, columns]
    # A heading may span columns that were left out, such as a count and its rate.
    for at, (before, column) in enumerate(zip([columns[0] - 1, *columns], columns)):
        for level, row in enumerate(band[:-1]):
            header[level, at] = next(filter(None, sheet.cells[row, column:before:-1]), header[level, at])
    levels, first = list[int](), 0
    # A pivot table names all its levels side by side, in a row of their own.
    if len(band) > 2 and np.array_equal(np.flatnonzero(header[0] != ""), np.arange(len(band) - 1)):
        names, first = ["", *header[0, : len(band) - 1]], 1
    for level, row in enumerate(header[first:], first):
        spanning = {text for text in row if text and not is_total(text)}
        if level == len(band) - 1:
            if not (levels and len(set(row)) == 1):
                levels.append(level)
        elif len(spanning) > 1 or names[level]:
            levels.append(level)
        else:
            # One heading over all the columns names the level below it.
            names[level + 1] = names[level + 1] or next(iter(spanning), "")
            header[level + 1] = [
                text or row[c] * is_total(row[c]) for c, text in enumerate(header[level + 1])
            ]
    headings = _spanned(sheet, header[levels].T, np.full(len(columns), band[-1]))
    if (repeated := pd.DataFrame(headings).T.duplicated()).any():
        raise sheet.error(band[-1], f"{headings[-1][repeated][0]!r} heads two columns. Give each label once.")
    return [names[level] for level in levels], headings


def refuse_text(sheet: Sheet, layout: Layout, listing: Listing, blank_rows: bool) -> None:
    """A grid has no column of text among its counts, nor a row without counts unless ``blank_rows``."""
    if len(layout.counts) == 1:
        return
    entries = np.bincount(listing.rows, listing.texts != "")
    if not blank_rows and (bare := listing.rows[entries[listing.rows] == 0]).size:
        raise sheet.error(
            bare[0],
            "there is a label but no counts. If it heads a section, indent the rows below it. "
            f"Otherwise its cells may be zero or suppressed. {ASK_FOR_EMPTY}",
        )
    for column in layout.counts:
        texts = set(listing.texts[listing.columns == column])
        if all(map(sheet.is_label, texts)) and len(texts) > 1:
            raise sheet.error(
                layout.band[-1],
                f"the column {layout.headings[column]!r} holds text. Put any other table below an empty row, "
                "and list marks for suppression in marks= (--mark).",
            )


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
        elif line and not sheet.header and not any(printed[line, :level]) and any(printed[line, level:]):
            labels[line, level] = labels[line - 1, level]
        else:
            raise sheet.error(
                rows[line],
                "a label is missing. Write one, such as 'Unknown', or pass totals=[''] (--total '') if a "
                "blank label stands for the total.",
            )
    return list(labels.T)
