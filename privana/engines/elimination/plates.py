"""Sorting records into plates of like ones, and taking out the few that the question singles out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privana.engines.elimination.problem import Plate, Problem, names, walk
from privana.engines.elimination.terms import FEW, GROUND, Bag, Term, Terms, contents
from privana.errors import Declined
from privana.factors.sparse import group
from privana.graph import build
from privana.graph.analysis.support import finite_values
from privana.graph.build import BOOL, FLOAT, INT
from privana.graph.node import Array, Node

_MOST_LEVELS = 32
_Use = tuple[Term | str, Term, Array]
"""Who reads a batch (a total, ``"conditions"`` or ``"watched"``), its template and its records."""


def pose(terms: Terms, targets: Sequence[Term], conditions: Bag, watched: Bag) -> Problem:
    """The problem, with every batch that it reads turned into plates and ground terms."""
    conditions = _conjuncts(terms, conditions)
    roots = [*conditions.members, *watched.members, *targets]
    reached = walk(roots, lambda term: _opened(terms, term))
    for term in roots:
        _require_discrete(term)
    own: dict[Term | str, list[Term]] = {"conditions": [*conditions.terms], "watched": [*watched.terms]}
    bags: list[tuple[Term | str, Bag]] = [("conditions", conditions), ("watched", watched)]
    bags += [(term, term.bag) for term in reached if term.bag]
    uses: list[_Use] = []
    for reader, bag in bags:
        for template, records in bag.batches:
            if template.sources:
                uses.append((reader, template, records))
            else:
                own[reader].append(template)
    plates = []
    for family in _families(uses):
        classes = _classes(family, reached)
        for reader, template, records in family:
            single = records[classes[records] == GROUND]
            own.setdefault(reader, []).extend(terms.one_by_one(Bag((), ((template, single),))))
        plates += _plates(terms, family, classes)
    for plate in plates:
        for total in plate.param.totals:
            own[total].append(plate)
    for reader, added in own.items():
        if isinstance(reader, Term):
            reader.inputs, reader.bag = (*reader.inputs, *added), None
    found = (tuple(dict.fromkeys(own[role])) for role in ("conditions", "watched"))
    return Problem(tuple(targets), *found, tuple(plates))  # type: ignore[call-arg, arg-type]


def _conjuncts(terms: Terms, conditions: Bag) -> Bag:
    """The conditions split as finely as they can be, since each then ties fewer draws together."""

    def wanting(test: Term, truth: bool) -> Term:
        return terms.cast(test, BOOL) if truth else terms.apply("logical_not", test)

    found, batches = [], list(conditions.batches)
    stack, seen = [(test, True) for test in conditions.terms], set()
    while stack:
        test, truth = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        x, y = (test.inputs[0], test.inputs[-1]) if test.inputs else (test, test)
        every = (
            ("logical_and", "bitwise_and", "minimum") if truth else ("logical_or", "bitwise_or", "maximum")
        )
        if test.op in ("map", "total") and test.param in every and test.dtype == BOOL:
            stack += [(part, truth) for part in test.inputs]
            batches += [(wanting(part, truth), records) for part, records in contents(test).batches]
        elif test.applies("logical_not") or (test.applies("cast") and x.dtype == BOOL):
            stack.append((x, truth == (test.param == "cast")))
        elif test.applies("equal") and x.dtype == BOOL and y.op == "const" and y.param in (0, 1):
            stack.append((x, truth == bool(y.param)))
        else:
            found.append(wanting(test, truth))
    return Bag(tuple(found[::-1]), tuple(batches))


def _require_discrete(term: Term) -> None:
    if term.continuous:
        raise Declined(
            f"it needs the value of the continuous {names(term)}, and not just how one draw at a time "
            "compares with discrete values"
        )


def _opened(terms: Terms, term: Term) -> list[Term]:
    """What a term reads."""
    if term.op == "rank":
        _require_discrete(term)
        _spell_out_rank(terms, term)
    inputs = contents(term).members
    for parent in inputs[term.op == "probe" :]:
        _require_discrete(parent)
    return inputs


def _spell_out_rank(terms: Terms, rank: Term) -> None:
    """Turn a rank into a function of how many values lie at or below each level, or of the whole row."""
    bag, place = contents(rank), rank.param
    plain = [x.inputs[0] if x.applies("cast") and x.dtype == FLOAT else x for x in bag.members]
    supports = [finite_values(member, _MOST_LEVELS) for member in plain]
    known = [values for values in supports if values is not None]
    levels = np.unique(np.concatenate(known)) if len(known) == len(supports) else np.empty(0)
    rank.bag = None
    if not 1 < len(levels) <= min(_MOST_LEVELS, bag.size) or np.isnan(levels).any():
        row = build.sort(build.placeholder("row", (bag.size,), rank.dtype))
        rank.op, rank.inputs, rank.param = "row", terms.one_by_one(bag), (row, place)
        return
    passed = []
    for level in levels[:-1]:
        count = terms.total("add", bag.map(lambda x, at=level: terms.apply("less_equal", x, at)), INT)  # type: ignore[misc]
        passed.append(terms.apply("less_equal", count, place))
    rank.op, rank.param = "lookup", levels.astype(rank.dtype)
    rank.inputs = (terms.total("add", Bag(tuple(passed)), INT),)


def _families(uses: Sequence[_Use]) -> list[list[_Use]]:
    """The uses, split into sets that read no random node in common."""
    families: list[tuple[frozenset[Node], list[_Use]]] = []
    for use in uses:
        sources, members = use[1].sources, [use]
        for family in [family for family in families if family[0] & sources]:
            families = [other for other in families if other is not family]
            sources, members = sources | family[0], family[1] + members
        families.append((sources, members))
    return [members for _, members in families]


def _classes(family: Sequence[_Use], reached: Sequence[Term]) -> Array:
    """A number shared by records that are used alike, or ``GROUND`` for one that must be taken by itself."""
    sources = frozenset().union(*(template.sources for _, template, _ in family))
    classes = np.zeros(max(source.size for source in sources), np.intp)
    shared = walk([template for _, template, _ in family], lambda term: contents(term).members)
    if any(template.sources & sources for term in shared if term.bag for template, _ in term.bag.batches):
        return classes + GROUND  # each record reads a total over them all
    for _, _, records in family:
        repeats = np.bincount(records)[records]
        classes[records] = classes.max() + 1 + group([classes[records], repeats], len(records))[0]
    classes[[x.origin[1] for x in reached if x.origin and x.origin[0] in sources and not x.sources]] = 0
    return np.where((classes > 0) & (np.bincount(classes)[classes] > FEW), classes, GROUND)


def _plates(terms: Terms, family: Sequence[_Use], classes: Array) -> list[Term]:
    sizes = np.bincount(classes + 1)
    read: dict[int, dict[Term | str, list[Term]]] = {}
    for reader, template, records in family:
        counts = np.bincount(classes[records] + 1)
        for number in np.flatnonzero(counts[1:]).tolist():
            repeats = counts[number + 1] // sizes[number + 1]
            read.setdefault(number, {}).setdefault(reader, []).extend([template] * repeats)
    order, ends = np.argsort(classes, kind="stable"), sizes.cumsum()
    plates = []
    for number, readers in read.items():
        totals = tuple(reader for reader in readers if isinstance(reader, Term))
        shares = tuple(terms.total(x.param, Bag(tuple(readers[x])), x.dtype) for x in totals)
        conditions, watched = (tuple(dict.fromkeys(readers.get(x, ()))) for x in ("conditions", "watched"))
        record = Problem(shares, conditions, watched, of_record=True)
        plate = Plate(order[ends[number] : ends[number + 1]], record, totals)
        plates.append(terms.fresh("plate", record.given, plate, INT))
        plates[-1].continuous = False
    return plates
