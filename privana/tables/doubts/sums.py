"""Labels that were read as categories, but could be totals, blocks, rates or a second grouping."""

import math
import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ...constraints.system import Floats, Mask
from ..formats.record import Reading
from ..formats.runs import find_blocks, find_rates, find_runs
from ..marks import is_answer, may_be_rate, may_be_total, plain
from ..release import summed
from .known import Known

NAME_TOTALS = "List the totals with totals= (--total), or pass totals=[] (--no-totals) if there are no more."

# With many labels, some run of them adds up by chance. Real subtotals take in this share of the labels, or
# else beat the odds of all the runs that were tried by this factor.
_SHARE_IN_RUNS, _ODDS = 0.25, 20
# The counts that offices most often suppress.
_SMALL = 4
_OPEN_BAND = re.compile(
    r"(?i)(aged? )?((under|over|up to|at least|[<>≤≥]=?) ?\d+\D*"
    r"|\d+ ?(\+|plus|\D*(and|or) (over|more|under))\D*)"
)
# Words that unrelated variables share.
_COMMON = set("group band type status category name other others unknown missing none notstated nan".split())


def other_sums(known: Known, reading: Reading) -> Iterator[str]:
    """The doubts about each variable of a file. Most are settled by a total over it that agrees."""
    for axis in sorted({axis for margin in known.read_by(reading) for axis in margin.axes}):
        own = [margin for margin in known.read_by(reading) if axis in margin.axes]
        is_hidden = np.any([summed(margin.suppressed, frozenset([axis])).ravel() for margin in own], axis=0)
        labels, has_total = known.labels(axis), known.has_total(axis, own)
        if has_total and not is_hidden.any():
            continue
        beside = known.tied - {axis} if axis in known.tied else frozenset()
        low, high = known.lines(axis, {m.axes - beside for m in known.margins if axis in m.axes})
        found = [] if has_total else [_nested_bands(labels, low, high)]
        if is_hidden.any() and not reading.states_totals:
            least = min(known.interval(frozenset())[0].item() - margin.low.sum() for margin in own)
            found.append(_total(labels, low, high, is_hidden, least if has_total else None))
        if is_hidden.any() and not has_total:
            found.append(_rate(labels, low, high, reading))
            if not reading.states_totals and not any(found):
                found.append(_blocks(labels, low, high))
            if not reading.states_blocks:
                inner = sorted({other for margin in own for other in margin.axes} - {axis})
                found += [_recount(known, axis, other, reading) for other in inner]
        yield from (f"In {own[0].title}, {doubt}" for doubt in found if doubt)


def _total(labels: list[str], low: Floats, high: Floats, is_hidden: Mask, room: float | None) -> str | None:
    """A label that could be the sum of a run of others. ``room`` is what a total leaves for hidden cells."""
    in_runs, head = np.zeros(len(labels), bool), None
    for run in find_runs(low, high):
        members = [at for at in range(run.start, run.stop) if at != run.head]
        hidden = is_hidden[run.start : run.stop].sum()
        is_named = _names_sum(labels[run.head], [labels[at] for at in members])
        if room is not None:
            # The total agrees with the plain reading. It can agree with this one too, if a large cell is
            # hidden elsewhere, and this one is no less likely if it shows why a cell was suppressed.
            rest = low[run.head] - low[members].sum(axis=0)
            explains = room > 2 * _SMALL * is_hidden.sum() and ((rest > 0) & (rest <= _SMALL)).any()
            if hidden == is_hidden.sum() or not (is_named or (explains and hidden == 1)):
                continue
        in_runs[run.start : run.stop] = True
        if hidden:
            in_runs |= is_named or run.odds > math.log(_ODDS * len(labels) * run.length)
            head = run.head if head is None else head
        if head is not None and in_runs.mean() >= _SHARE_IN_RUNS:
            return f"{labels[head]!r} could be a total of other labels. {NAME_TOTALS}"
    return None


def _names_sum(head: str, members: list[str]) -> bool:
    """Whether the label reads as their sum: "All known", "North and Mid", or the code 1 for 1.1 and 1.2."""
    is_listed = all(member in head and re.search(rf"\b{re.escape(member)}\b", head) for member in members)
    return may_be_total(head) or is_listed or all(member.startswith(head) for member in members)


def _nested_bands(labels: list[str], low: Floats, high: Floats) -> str | None:
    """Those aged "16 and over" include those aged "18 and over", so the difference is a count too."""
    bands = [at for at, label in enumerate(labels) if _OPEN_BAND.fullmatch(label)]
    for pair in combinations(bands, 2):
        first, second = (labels[at] for at in pair)
        if re.sub(r"\d+", "", first) == re.sub(r"\d+", "", second):
            ends = low[list(pair)]
            if (np.ptp(ends, axis=0) == 1).any() or (ends < high[list(pair)]).any():
                return (
                    f"{first!r} and {second!r} overlap, and their difference may be one person. "
                    "Give bands that do not overlap."
                )
    return None


def _blocks(labels: list[str], low: Floats, high: Floats) -> str | None:
    # A row that belongs to no block, such as one for those with diabetes, may come first or last.
    for first, last in (0, len(labels)), (0, -1), (1, len(labels)):
        if starts := find_blocks(low[first:last], high[first:last]):
            break
    else:
        return None
    return (
        f"the labels from {labels[first + starts[1]]!r} on could count everyone again. If so, name each "
        "block in a column of its own and pass blocks= (--blocks). If not, pass totals=[] (--no-totals)."
    )


def _recount(known: Known, axis: int, inner: int, reading: Reading) -> str | None:
    """Whether every label could have the same sum over ``inner``, as each question has over yes and no."""
    low, high = known.lines(axis, {m.axes - {inner} for m in known.margins if {axis, inner} <= m.axes})
    fits = (low.max(axis=0) <= high.min(axis=0)).all() and (high > high.min(axis=0)).any()
    is_suggested = sum(map(is_answer, known.labels(inner))) > 1 or ((low == high).sum(axis=0) > 1).any()
    if not fits or (reading.states_totals and not is_suggested):
        return None
    name = str(known.names[axis])
    return (
        f"each {name} could count everyone again. If so, pass blocks=[{name!r}] (--blocks). "
        "If not, pass blocks=[] (--no-blocks)."
    )


def _rate(labels: list[str], low: Floats, high: Floats, reading: Reading) -> str | None:
    named = [at for at, label in enumerate(labels) if may_be_rate(label)]
    for at in named + find_rates(low, high):
        if plain(labels[at]) not in map(plain, reading.counted):
            return (
                f"{labels[at]!r} could be a rate, which may give a suppressed count away. List the columns "
                "of counts with count= (--count), or their rows with where= (--where)."
            )
    return None


def regroupings(known: Known) -> Iterator[str]:
    """Two groupings of one thing, such as ages up to 17 and up to 18, are read as unrelated variables."""

    def traits(axis: int) -> set[str]:
        name, labels = str(known.names[axis]).casefold(), map(plain, known.labels(axis))
        texts = {label for label in labels if not (is_answer(label) or label.isdigit())}
        words = [] if name.startswith(("row", "column")) else re.findall(r"[a-z]{3,}", name)
        return {*words, *texts, *re.findall(r"[1-9]\d+", " ".join(texts))} - _COMMON

    def sums(axis: int) -> Floats:
        low, high = (end.ravel() for end in known.interval(frozenset([axis])))
        is_hidden = [m.suppressed for m in known.margins if m.axes == {axis}]
        exact = np.where(np.any(is_hidden, axis=0).ravel() & (low < high), np.nan, low)
        return np.concatenate([exact, np.cumsum(exact), np.cumsum(exact[::-1])])

    is_stated = all(margin.reading.states_totals for margin in known.margins if margin.reading)
    for first, second in combinations(range(len(known.names)), 2) if not is_stated else ():
        if any({first, second} <= margin.axes for margin in known.margins):
            continue
        if traits(first) & traits(second):
            own, other = sums(first), sums(second)
            if np.isnan([*own, *other]).any() or np.isin(own[:, None] + [-1, 1], other).any():
                yield (
                    f"{known.names[first]} and {known.names[second]} could be two groupings of one thing, "
                    "whose difference is one person or a suppressed count. If so, list the pairs of labels "
                    "that can occur in hierarchy= (--hierarchy). If not, pass totals=[] (--no-totals)."
                )
