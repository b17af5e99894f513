"""A count in a merged cell is the sum of the cells that it covers."""

import numpy as np

from ...constraints.system import Floats, Integers, Mask
from .layout import Listing
from .record import Reading
from .sheets import Sheet


def spread_merged(sheet: Sheet, listing: Listing, codes: Integers, values: Floats, reading: Reading) -> None:
    """Change the ``values`` of the cells under each merged count to suppressed ones, of at most that count.

    ``codes`` has a row for each variable, with -1 in the lines that are totals over it.
    """
    merges, printed = sheet.merges[listing.rows, listing.columns], values[:, 0].copy()
    for number in np.unique(merges[merges > 0]).tolist():
        lines, size = merges == number, np.sum(sheet.merges == number)
        row, (count, _, most) = listing.rows[lines][0], values[lines][0]
        if size == 1 or count == 0 or np.isnan(values[lines]).all():
            continue  # It says the same of each cell as of their sum.
        if lines.sum() != size or np.ptp((codes[:, lines] < 0).astype(int), axis=1).any():
            raise sheet.error(row, "a merged count covers a total, or cells that are not read. Unmerge it.")
        values[lines] = np.nan, 0, np.fmin(count, most)
        place = f"{sheet.source}, row {sheet.rows[row]}"
        reading.implied.append((count, f"{place}: a merged count is below the threshold. Suppress it."))
        if not _is_implied(codes, np.where(merges > 0, np.nan, printed), lines, count):
            reading.doubts.append(
                f"{place}: a merged count limits each cell that it covers, but "
                "the audit cannot use their sum. Join those categories in every row, or type x in each cell."
            )


def _is_implied(codes: Integers, counts: Floats, lines: Mask, count: float) -> bool:
    """Whether a printed total, less the other cells in its line, gives the same sum."""
    varies = np.ptp(codes[:, lines], axis=1) > 0
    if varies.sum() != 1:
        return False
    rest = (codes[~varies] == codes[~varies][:, lines][:, :1]).all(axis=0) & ~lines
    is_total = codes[varies][0] < 0
    return bool(counts[rest & is_total].sum() - counts[rest & ~is_total].sum() == count)
