"""Running totals tell the same as their differences, which may be independent where the totals are not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from privana.errors import TooLarge
from privana.graph import build
from privana.graph.analysis.affine import is_affine, linear_form
from privana.graph.analysis.support import is_finite
from privana.graph.node import Node, ancestors

MOST_TOTALS = 2000
_LARGEST_STEP = 50_000
_MOST_COEFFICIENTS = 4_000_000


def differenced(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """The outputs, with each sum that holds all of a shorter one replaced by what it adds to that one.

    Only shorter sums are taken from longer, so the change is triangular and can be undone.
    """
    sums = [node for node in outputs if node.op != "const" and is_affine(node)]
    if not 2 < sum(node.size for node in sums) <= MOST_TOTALS:
        return tuple(outputs)
    if max(node.size for node in ancestors(sums)) > _LARGEST_STEP:
        return tuple(outputs)
    try:
        form = linear_form(sums)
    except TooLarge:
        return tuple(outputs)
    matrix, atoms = form.matrix.tocsr(), list(form.used)
    finite = np.isfinite(matrix.data).all() and np.isfinite(form.offset).all() and all(map(is_finite, atoms))
    if not finite or matrix.nnz > _MOST_COEFFICIENTS or matrix.nnz == len(np.unique(matrix.indices)):
        return tuple(outputs)
    lengths, pattern = np.diff(matrix.indptr), (matrix != 0).astype(np.int64)
    shared = (pattern @ pattern.T).toarray()
    inside = np.where((shared == lengths) & (lengths < lengths[:, None]), lengths, 0)
    rest = sparse.csr_array(matrix - matrix[inside.argmax(axis=1)])
    rest.eliminate_zeros()
    shorter = inside.any(axis=1) & (np.diff(rest.indptr) == lengths - inside.max(axis=1))
    if shorter.sum() < 2:
        return tuple(outputs)
    rows = sparse.vstack([rest, matrix], format="csr")[np.arange(len(lengths)) + len(lengths) * ~shorter]
    return (*(node for node in outputs if node not in sums), *_nodes(rows, form.columns, atoms))


def _nodes(rows: sparse.csr_array, columns: dict[Node, slice], atoms: Sequence[Node]) -> list[Node]:
    """A node for each set of rows that read as many elements of the same atoms, so that none is padded."""
    blocks = {atom: sparse.csr_array(rows[:, columns[atom]]) for atom in atoms}
    counts = np.column_stack([np.diff(block.indptr) for block in blocks.values()])
    patterns, which = np.unique(counts, axis=0, return_inverse=True)
    nodes = []
    for i, pattern in enumerate(patterns):
        total = None
        for atom in (atom for atom, count in zip(atoms, pattern) if count):
            part = _sums(blocks[atom][np.flatnonzero(which.ravel() == i)], atom)
            total = part if total is None else build.apply("add", total, part)
        nodes += [] if total is None else [total]
    return nodes


def _sums(block: sparse.csr_array, atom: Node) -> Node:
    weights = block.data.reshape(block.shape[0], -1)
    terms = build.gather(atom, block.indices.reshape(weights.shape))
    terms = (
        terms
        if terms.dtype in (build.INT, build.FLOAT)
        else build.cast(terms, np.result_type(terms.dtype, int))
    )
    if (weights != 1).any():
        terms = build.apply("multiply", weights.astype(int) if (weights % 1 == 0).all() else weights, terms)
    return build.reshape(terms, weights.shape[:1]) if weights.shape[1] == 1 else build.reduce("sum", terms)
