"""A hierarchy printed in one column, with each label indented under the one that it is part of."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from ...constraints.system import Floats, Integers
from ..marks import REST, is_number, is_total, plain
from .layout import Listing
from .sheets import Sheet
from .totals import Counts, number_lines

Path = tuple[str, ...]


def find_indents(sheet: Sheet, listing: Listing, column: int) -> Integers | None:
    """How far the label of each line is indented in this column, unless all are alike."""
    is_printed, indents = sheet.filled[listing.rows, column], sheet.indents[listing.rows, column]
    if not is_printed.any() or not np.ptp(indents[is_printed]):
        return None
    return np.asarray(indents[np.maximum.accumulate(np.where(is_printed, np.arange(len(indents)), 0))])


def unfold(listing: Listing, axis: int, indents: Integers, counts: Floats) -> Listing | None:
    """The listing with a variable for each depth. ``None`` if the indentation is only for looks."""
    labels = listing.labels[axis]
    if all(is_number(label) or is_total(label) for label in set(labels)):
        return None  # Numbers are aligned on the right.
    paths = _paths(labels.tolist(), indents.tolist())
    position = {path: at for at, path in enumerate(dict.fromkeys(paths))}
    children: dict[Path, list[Path]] = {}
    for path in position:
        if len(path) > 1 and not is_total(path[-1]):
            children.setdefault(path[:-1], []).append(path)
    # A single space before one label is a slip.
    if not children or (np.ptp(indents) < 2 and max(map(len, children.values())) < 2):
        return None
    codes = np.array([position[path] for path in paths])
    others = [pd.factorize(column)[0] for at, column in enumerate(listing.labels) if at != axis]
    table = Counts.of(codes, number_lines(others, len(codes)), counts, gaps_are_hidden=False)
    lines, texts = list(range(len(paths))), listing.texts.tolist()
    for parent, members in children.items():
        own, parts = position[parent], np.array([position[member] for member in members])
        is_partial = members[0][-1].casefold().startswith("of which")
        if is_partial or table.agreement(own, parts) is None:
            if table.agreement(own, parts, is_partial=True) is None:
                return None
            extra = np.flatnonzero(codes == own).tolist()
            lines, texts = lines + extra, texts + [REST] * len(extra)
            paths += [(*parent, f"the rest of {parent[-1]}")] * len(extra)
    # A parent without counts is only a heading.
    headings = set(children) - {path for path, text in zip(paths, texts) if text}
    kept = [at for at, path in enumerate(paths) if path not in headings]
    listing = replace(listing.take(np.array(lines)), texts=np.array(texts, object)).take(np.array(kept))
    return _levels(listing, axis, [paths[at] for at in kept], set(children))


def _paths(labels: list[str], indents: list[int]) -> list[Path]:
    """Each label after those that it stands under. Parents may also follow their parts."""
    inner = [indent for label, indent in zip(labels, indents) if not is_total(label)]
    step = -1 if inner[0] > inner[-1] == min(inner) else 1
    paths, above = [], list[tuple[int, str]]()
    for label, indent in zip(labels[::step], indents[::step]):
        while above and above[-1][0] >= indent:
            above.pop()
        if is_total(label) and indent > max(inner):
            above.clear()  # Some styles indent the total more than any of its parts.
        paths.append((*(name for _, name in above), label))
        above.append((indent, label))
    return paths[::step]


def _levels(listing: Listing, axis: int, paths: list[Path], parents: set[Path]) -> Listing:
    is_sum = {path: path in parents or is_total(path[-1]) for path in paths}
    # One label above all the others is the grand total.
    roots = {path[0] for path in paths if len(path) > 1 or not is_total(path[0])}
    skip = len(roots) == 1
    steps = {path: tuple(label for label in path[skip:] if not is_total(label)) for path in is_sum}
    depth = max(map(len, steps.values()))
    leaves = {steps[path] for path in is_sum if not is_sum[path]}
    # The same parts under every parent, such as the sexes, are a variable of their own.
    is_crossed = np.prod([len(set(level)) for level in zip(*leaves)]) == len(leaves)
    is_crossed &= min(map(len, leaves)) == depth
    uses = Counter(plain(step[-1]) for step in {s[: at + 1] for s in steps.values() for at in range(len(s))})
    lines, rows = [], []
    for line, path in enumerate(paths):
        step = steps[path]
        names = [
            s if is_crossed or uses[plain(s)] == 1 else ": ".join(step[: at + 1]) for at, s in enumerate(step)
        ]
        # A label without parts stands for itself at each level below, and its count is the total of each.
        first = len(step) if is_sum[path] or is_number(listing.texts[line]) else depth
        for known in range(first, (len(step) if is_sum[path] else depth) + 1):
            lines.append(line)
            rows.append([*names, *names[-1:] * (known - len(step)), *["Total"] * (depth - known)])
    listing, name = listing.take(np.array(lines)), listing.names[axis]
    outer = [f"{name or 'row'} group" + f" {level + 1}" * (depth > 2) for level in range(depth - 1)]
    return replace(
        listing,
        names=[*listing.names[:axis], *outer, name, *listing.names[axis + 1 :]],
        labels=[*listing.labels[:axis], *np.array(rows, object).T, *listing.labels[axis + 1 :]],
        down=listing.down + depth - 1,
        levels=() if is_crossed else (*outer, name or "row"),
    )
