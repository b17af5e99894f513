"""The junction tree of a set of scopes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from .elimination import eliminate, moralise
from .factor import Variable

V = TypeVar("V", bound=Variable)


@dataclass(frozen=True)
class JunctionTree(Generic[V]):
    """Maximal cliques in running-intersection order: a parent comes before its children.

    ``separators[i]`` is what clique ``i`` shares with all earlier cliques, and lies within clique
    ``parents[i]``. The first clique of each connected part has parent ``None`` and an empty separator.
    """

    cliques: tuple[frozenset[V], ...]
    separators: tuple[frozenset[V], ...]
    parents: tuple[int | None, ...]


def junction_tree(scopes: Iterable[Iterable[V]], sizes: Mapping[V, int] | None = None) -> JunctionTree[V]:
    """A junction tree in which each scope lies within a clique. ``sizes`` steers it to small tables.

    The cliques of decomposable scopes are the maximal scopes themselves.
    """
    numbers: dict[V, int] = {}
    numbered = [[numbers.setdefault(v, len(numbers)) for v in scope] for scope in scopes]
    names = list(numbers)
    removed = list(eliminate(moralise(numbered, len(names)), [sizes[v] if sizes else 2 for v in names]))
    turn = {variable: position for position, (variable, _) in enumerate(removed)}
    cliques: list[set[V]] = []
    separators: list[frozenset[V]] = []
    parents: list[int | None] = []
    home: dict[int, int] = {}
    for variable, near in reversed(removed):
        parent = home[min(near, key=turn.__getitem__)] if near else None
        if parent is not None and len(cliques[parent]) == len(near):
            home[variable] = parent
        else:
            home[variable] = len(cliques)
            cliques.append({names[u] for u in near})
            separators.append(frozenset(cliques[-1]))
            parents.append(parent)
        cliques[home[variable]].add(names[variable])
    return JunctionTree(tuple(map(frozenset, cliques)), tuple(separators), tuple(parents))


def is_decomposable(scopes: Iterable[Iterable[Variable]]) -> bool:
    """Whether the maximal scopes are the cliques of a junction tree: AB, BC are, and AB, BC, AC are not."""
    given = {frozenset(scope) for scope in scopes}
    return given.issuperset(junction_tree(given).cliques)
