"""Two groupings of one thing, such as wards and parishes, are read as unrelated variables.

Any two that no table crosses could be such a pair, unless they are plainly about different things.
"""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ...constraints.system import Floats
from ..formats.runs import all_subsets
from ..marks import is_answer, plain
from ..release import Margin
from .known import Axes, Known

# What a variable is about, going by its name and labels. One that is about none of these could be about any.
_SUBJECTS = {
    "sex": r"sex|gender|(fe)?male|(wo)?men|boy|girl",
    "age": r"age|aged|young|old|child|children|adult",
    "time": r"year|quarter|month|week|day|date|period|jan|january|(19|20)\d\d",
    "place": r"area|region|ward|parish|district|county|town|city|borough|state|country|(post|zip) ?(code)?",
    "work": r"job|occupation|profession|employment",
    "health": r"cause|diagnosis|disease|condition|outcome",
    "origin": r"race|ethnic|ethnicity|nationality",
    **{name: name for name in "department education income industry marital religion tenure".split()},
}
# These show in the labels of any other grouping of them.
_EVIDENT = {"sex", "age", "time", "answer"}
# With more labels than this, some of them all but surely come close to some of the other's.
_MOST_LABELS = 7
# Words that unrelated variables share.
_COMMON = set("group band type status category name other others unknown missing none notstated nan".split())


def regroupings(known: Known, threshold: int) -> Iterator[str]:
    """The pairs of variables whose difference could be a small count or a suppressed one."""
    for pair in combinations(range(len(known.names)), 2):
        own, other = ([m for m in known.margins if axis in m.axes] for axis in pair)
        if not any(m.reading for m in own + other) or any(set(pair) <= m.axes for m in own):
            continue
        (traits, subjects), (other_traits, other_subjects) = (_about(known, axis) for axis in pair)
        is_alike = bool(traits & other_traits or (subjects & other_subjects) - {"answer"})
        # One printed table sets its variables side by side, as different things.
        is_together = set(map(_origin, own)) & set(map(_origin, other))
        is_unlike = (subjects and other_subjects) or (subjects | other_subjects) & _EVIDENT or is_together
        shared = [*{frozenset[int](), *(a.axes & b.axes for a in own for b in other)}]
        if (is_alike or not is_unlike) and _may_differ(known, pair, shared, threshold, is_alike):
            yield (
                f"{known.names[pair[0]]} and {known.names[pair[1]]} could be two groupings of one thing, "
                "whose difference is a small count or a suppressed one. If so, list the pairs of labels that "
                "can occur in hierarchy= (--hierarchy). If not, pass hierarchy=[] (--no-hierarchy)."
            )


def _origin(margin: Margin) -> tuple[object, str]:
    return margin.reading, margin.title.rpartition(" (")[0]


def _about(known: Known, axis: int) -> tuple[set[str], set[str]]:
    """The words, labels and limits that another grouping might share, and the subjects."""
    name, labels = str(known.names[axis]).casefold(), known.labels(axis)
    texts = {label for label in map(plain, labels) if not (is_answer(label) or label.isdigit())}
    words = [] if name.startswith(("row", "column")) else re.findall(r"[a-z]{3,}", name)
    traits = {*words, *texts, *re.findall(r"[1-9]\d+", " ".join(texts))} - _COMMON

    def subjects(text: str) -> set[str]:
        return {key for key, words in _SUBJECTS.items() if re.search(rf"\b({words})s?\b", text.casefold())}

    found = subjects(" ".join(words))
    if not found and sum(map(is_answer, labels)) > 1:
        found = {"answer"}
    elif not found and all(each := [subjects(label) for label in labels[:2]]):
        found = set.intersection(*each)
    return traits, found or ({"sex"} if {"m", "f"} <= texts else set())


def _may_differ(
    known: Known, pair: tuple[int, int], shared: list[Axes], threshold: int, is_alike: bool
) -> bool:
    """Whether some labels of one could be those of the other, but for a few people or a suppressed cell."""
    if is_alike and max(known.release.shape[axis] for axis in pair) > _MOST_LABELS:
        # Rounded counts have no exact difference.
        return any(np.equal(*known.interval(frozenset([axis]))).any() for axis in pair) or any(
            margin.suppressed.any() for margin in known.margins
        )
    few, (low, high, hidden) = sorted((_groups(known, a, shared, is_alike) for a in pair), key=np.size)
    if is_alike and (few[2].any() or hidden.any()):
        return True
    for own_low, own_high, own_hidden in zip(*few):
        is_within, is_around = (own_low <= high).all(axis=1), (low <= own_high).all(axis=1)
        gap = np.where((low == high) & (own_low == own_high), low - own_low, 0)
        gap = np.where(np.where(gap > 0, is_within[:, None], is_around[:, None]), np.abs(gap), 0)
        is_given = (hidden + own_hidden == 1)[is_within & is_around]
        if ((gap > 0) & (gap < threshold)).any() or is_given.any():
            return True
    return False


def _groups(known: Known, axis: int, shared: list[Axes], is_any: bool) -> Floats:
    """The least and the most in each line, and the number of hidden cells, for some groups of labels.

    These are all groups if ``is_any``, or else each label and each run from either end.
    """
    parts = []
    for axes in shared:
        low, high = known.interval(axes | {axis})
        high = np.minimum(high, low + known.interval(axes)[1] - low.sum(axis, keepdims=True))
        hidden = np.any([low < 0, *(m.suppressed for m in known.margins if m.axes == axes | {axis})], axis=0)
        ends = np.array([low, high, hidden & (low < high)])
        parts.append(np.moveaxis(ends, axis + 1, 1).reshape(3, low.shape[axis], -1))
    ends = np.concatenate(parts, axis=2)
    if is_any:
        return np.asarray(all_subsets(ends.shape[1]) @ np.minimum(ends, 2.0**40))
    runs = [np.cumsum(order, axis=1)[:, 1:-1] for order in (ends, ends[:, ::-1])]
    return np.concatenate([ends, *runs], axis=1)
