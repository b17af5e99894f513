"""The order in which to work out terms, so that few values are needed at once.

It finishes with one record before it starts the next, and completes a total when nothing else is left.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from privana.engines.elimination.problem import Problem, walk
from privana.engines.elimination.terms import Term

_NEARBY = 64
"""A reader is brought forward only if that takes no more terms than this."""


def schedule(problem: Problem) -> dict[Term, tuple[Term, ...]]:
    """Every term but the constants, in order, with its parents."""
    parents = {term: problem.parents(term) for term in problem.terms if term.op != "const"}
    order = walk([root for root in problem.roots if root.op != "const"], parents.__getitem__)
    readers: dict[Term, list[Term]] = {term: [] for term in order}
    stage: dict[Term, int] = {}
    for term in order:
        stage[term] = max([stage[parent] for parent in parents[term]], default=0) + (term.op == "total")
        if term.op != "total":
            for parent in parents[term]:
                readers[parent].append(term)
    height: dict[Term, int] = {}
    for term in reversed(order):
        height[term] = 1 + max([height[reader] for reader in readers[term]], default=0)
    done: dict[Term, tuple[Term, ...]] = {}
    missing = {term: len(parents[term]) for term in order}
    queue: list[tuple[bool, bool, int, int, int, int, Term]] = []

    def emit(term: Term) -> None:
        done[term] = parents[term]
        # A value with many readers is shared by records, so following it would start them all at once.
        spread = len(readers[term])
        for reader in readers[term]:
            missing[reader] -= 1
            widens = bool(missing[reader] or reader.origin or spread > _NEARBY)
            joins = not widens and len(parents[reader]) > 1  # first let a value shrink to what is read of it
            heapq.heappush(queue, (widens, joins, spread, height[reader], -len(done), reader.number, reader))

    for term in problem.given:
        emit(term)
    for term in sorted(order, key=stage.__getitem__):
        if term not in done:
            emit(term)
        while queue:
            reader = heapq.heappop(queue)[-1]
            if reader not in done:
                for needed in _nearby(reader, parents, done) if missing[reader] else [reader]:
                    emit(needed)
    return done


def _nearby(term: Term, parents: Mapping[Term, Sequence[Term]], done: Mapping[Term, object]) -> list[Term]:
    """The term and what it still needs, if that is little and completes no total."""
    needed = [term]
    for x in needed:
        if x.op == "total" or len(needed) + len(parents[x]) > _NEARBY:
            return []
        needed += [parent for parent in parents[x] if parent not in done and parent not in needed]
    return walk([term], parents.__getitem__, done)
