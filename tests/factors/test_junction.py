from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privana.factors import is_decomposable, junction_tree


def reduces_to_nothing(scopes):
    """Graham's test for an acyclic hypergraph: drop lone variables and covered scopes until none is left."""
    scopes = set(scopes)
    while True:
        counts = Counter(variable for scope in scopes for variable in scope)
        trimmed = {frozenset(v for v in scope if counts[v] > 1) for scope in scopes}
        trimmed = {scope for scope in trimmed if not any(scope < other for other in trimmed)}
        if trimmed == scopes:
            return not any(scopes)
        scopes = trimmed


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.frozensets(st.integers(0, 8), min_size=1, max_size=4), max_size=9))
def test_trees_cover_the_scopes_with_running_intersection(scopes):
    tree = junction_tree(scopes)
    assert all(any(scope <= clique for clique in tree.cliques) for scope in scopes)
    assert not any(a < b for a in tree.cliques for b in tree.cliques)
    for k, (clique, separator, parent) in enumerate(zip(tree.cliques, tree.separators, tree.parents)):
        assert separator == clique & frozenset().union(*tree.cliques[:k])
        assert not separator if parent is None else parent < k and separator <= tree.cliques[parent]
    assert is_decomposable(scopes) == reduces_to_nothing(scopes)


@pytest.mark.parametrize(
    ("scopes", "expected"),
    [("AB BC", True), ("AB BC AC", False), ("AB BC AC ABC", True), ("AB BC CD DA", False), ("A B", True)],
)
def test_textbook_releases(scopes, expected):
    assert is_decomposable(scopes.split()) is expected
