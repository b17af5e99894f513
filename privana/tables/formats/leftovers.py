"""What a sheet prints besides the counts and labels that were read."""

import re

import numpy as np
import pandas as pd

from ..marks import is_number, may_be_rate, split_share
from .columns import KEY, Layout, is_row_number
from .layout import Listing
from .record import Reading
from .sheets import Sheet

# A label is a name, digits and all, except for what it adds in brackets or after an equals sign.
_IN_LABEL = re.compile(r"[(\[][^a-z()\[\]]*\d[^a-z()\[\]]*[)\]]|(?i:\b(n|total) ?[=:]? ?\d[\d,. ]*)")
_CUMULATIVE = re.compile(r"(?i)\bcum|running")


def record_leftovers(
    sheet: Sheet, layout: Layout, listing: Listing, chosen: set[int], reading: Reading
) -> None:
    """Note the titles, headings and footers, and the columns other than the ``chosen`` ones."""
    labels = {label for column in listing.labels for label in pd.unique(column)}
    for row in np.setdiff1d(np.arange(len(sheet.cells)), layout.body).tolist():
        texts = sheet.cells[row].tolist()
        if row in layout.band:
            # pandas heads a series without a name with 0.
            texts = [text for c, text in enumerate(texts) if c in chosen and text not in (*labels, "0")]
        place = f"{sheet.source}, row {sheet.rows[row]}"
        reading.unused += [(place, text) for text in (texts if row in layout.band else [" ".join(texts)])]
    for label in labels:
        reading.unused += [
            (f"{sheet.source}, label {label!r}", part[0]) for part in _IN_LABEL.finditer(label)
        ]
    codes, texts = pd.factorize(listing.texts)
    counts, shares = zip(*map(split_share, texts))
    is_hidden = ~np.array([is_number(count) for count in counts])
    if any(shares):
        is_exposed = any(share and hidden for share, hidden in zip(shares, is_hidden))
        _rates(f"{sheet.source}, in brackets", is_exposed, reading)
    rows, hidden_rows = np.unique(listing.rows), np.unique(listing.rows[is_hidden[codes]])
    for column in sorted(set(range(sheet.cells.shape[1])) - chosen):
        heading = layout.headings[column]
        place = f"{sheet.source}, column {heading or column + 1!r}"
        entries, beside = (pd.unique(sheet.cells[at, column]).tolist() for at in (rows, hidden_rows))
        numbers = [text for text in entries if is_number(text.rstrip("% "))]
        is_code = KEY.fullmatch(heading) or any(re.fullmatch(r"0\d+", text) for text in numbers)
        if is_code or is_row_number(sheet, layout.headings, layout.body, column):
            continue
        if numbers and (may_be_rate(heading) or any(re.search(r"%|\.\d|,\d\d?$", text) for text in numbers)):
            is_cumulative = bool(hidden_rows.size and _CUMULATIVE.search(heading))
            _rates(place, is_cumulative or not set(numbers).isdisjoint(beside), reading)
        else:
            # Text in every row is another name for a label, and text in some rows is a remark.
            reading.unused += [(place, text) for text in numbers + (beside if "" in entries else [])]


def _rates(place: str, is_exposed: bool, reading: Reading) -> None:
    if is_exposed and not reading.ignores_unused:
        reading.doubts.append(
            f"{place}: a rate may give away the suppressed count beside it. Suppress the rate too, or pass "
            "ignore_unused=True (--ignore-unused) if it will not be published."
        )
    else:
        reading.rates.append(place)
