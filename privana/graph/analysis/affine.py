"""Elements of nodes as sparse linear maps of the elements of *atoms*.

An atom is a node that the caller names, or any node that is not an affine function of its inputs: a
random node, a product of two random values, a comparison. So every node has a linear form, and the
caller looks at ``Linear.columns`` to see whether the atoms are of a kind that it can use.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from privana.errors import TooLarge
from privana.graph.build import FLOAT, INT, positions
from privana.graph.families import NORMAL
from privana.graph.kernels import RELATIVE_ROUNDING
from privana.graph.node import Array, Node, ancestors

MAX_COEFFICIENTS = 50_000_000
_SIGNS = {"add": (1.0, 1.0), "subtract": (1.0, -1.0), "negative": (-1.0,), "positive": (1.0,), "cast": (1.0,)}
_HUB_GROWTH = 64
"""An intermediate value is a hub if writing it out wherever it is read adds more coefficients than this."""


@dataclass(frozen=True)
class Linear:
    """The flattened nodes, end to end, equal ``matrix @ atoms + offset``."""

    matrix: Any
    """A ``csr_array`` with no stored zeros. Coefficients that cancel up to rounding are dropped."""
    offset: Array
    magnitude: Array
    """The total size of the terms that were added up in ``offset``, which sets its rounding error."""
    columns: dict[Node, slice]
    """The columns of each atom's flattened elements. Some or all of them may be empty."""
    hubs: int = 0
    """The last ``hubs`` columns are intermediate values, defined in order by as many extra, last rows."""

    @property
    def used(self) -> dict[Node, Array]:
        """For each atom that has a coefficient, the mask of the elements that do."""
        used = np.bincount(self.matrix.indices, minlength=self.matrix.shape[1]) > 0
        return {
            node: used[span].reshape(node.shape) for node, span in self.columns.items() if used[span].any()
        }


def is_affine(node: Node) -> bool:
    """Whether the node is an affine function of its inputs, with nothing rounded or wrapped round."""
    if node.op in ("const", "gather", "concat"):
        return node.dtype.kind != "O"
    if node.dtype != FLOAT and node.dtype != INT:
        return False
    if node.op != "map":
        return node.op == "cumsum" or node.applies("sum") or (node.op == "bincount" and _fixed(node, 0))
    if node.param == "cast":
        return node.inputs[0].dtype.kind in ("biuf" if node.dtype == FLOAT else "biu")
    return (
        node.param in _SIGNS
        or (node.param in ("multiply", "where") and _fixed(node, 0))
        or (node.param in ("multiply", "divide") and _fixed(node, 1))
    )


def has_fixed_spread(node: Node) -> bool:
    """Whether the node is Normal with a constant standard deviation. Its mean may be random."""
    return node.op == "random" and node.param.family is NORMAL and _fixed(node, 1)


def _fixed(node: Node, position: int) -> bool:
    return node.inputs[position].op == "const"


def linear_form(
    nodes: Sequence[Node], atoms: Container[Node] = (), *, standardise: bool = False, hubs: bool = False
) -> Linear:
    """The linear form of some nodes, in time about linear in the size of the graph and of the result.

    With ``standardise``, a Normal node of fixed spread is read as ``mean + std * z``, and its columns
    stand for the standard Normal ``z``. With ``hubs``, widely shared sums stay as unknowns of their own,
    so that ``x - x.mean()`` and ``x.cumsum()`` stay sparse. Raises ``TooLarge`` if the result is too dense.
    """
    circuit = _Circuit(atoms, standardise)
    for node in ancestors(nodes, stop=circuit):
        circuit.add(node)
    return circuit.contracted(nodes, hubs)


def _terms(node: Node) -> Iterator[tuple[Node, Any]]:
    """The inputs of an element-wise node, each with its weight."""
    if node.op == "random":
        yield node.inputs[0], 1.0
    elif node.param in _SIGNS:
        yield from zip(node.inputs, _SIGNS[node.param])
    elif node.param == "where":
        test = node.inputs[0].param.astype(bool)
        yield from zip(node.inputs[1:], (test, ~test))
    elif node.param == "divide":
        with np.errstate(all="ignore"):
            weight = 1.0 / node.inputs[1].param.astype(float)
        yield node.inputs[0], weight
    else:
        factor, x = node.inputs if _fixed(node, 0) else node.inputs[::-1]
        yield x, factor.param


class _Circuit:
    """One vertex for each element of each node, equal to a weighted sum of earlier ones plus a constant."""

    def __init__(self, atoms: Container[Node], standardise: bool):
        self._atoms, self._standardise = atoms, standardise
        self._start: dict[Node, int] = {}
        self._sources: dict[Node, int] = {}
        self._sizes: list[int] = []
        self._count = 0
        self._edges: list[Sequence[Array]] = []
        self._scalar_edges: list[tuple[int, int, float]] = []

    def __contains__(self, node: Any) -> bool:
        """Whether the node is an atom whose inputs are not looked at."""
        return node in self._atoms or not (is_affine(node) or (self._standardise and has_fixed_spread(node)))

    def _claim(self, size: int) -> int:
        self._sizes.append(size)
        self._count += size
        return self._count - size

    def _ids(self, node: Node) -> Array:
        return self._start[node] + positions(node.shape)

    def _link(self, reader: Any, read: Any, weight: Any = 1.0) -> None:
        self._edges.append([part.ravel() for part in np.broadcast_arrays(reader, read, weight)])

    def add(self, node: Node) -> None:
        start = self._start[node] = self._claim(node.size)
        if node.op == "const":
            return
        if node in self:
            self._sources[node] = start
            return
        terms = []
        if node.op == "random":
            self._sources[node] = self._claim(node.size)
            terms.append((self._sources[node], node.shape, node.inputs[1].param))
        if node.op in ("map", "random"):
            terms += [(self._start[parent], parent.shape, weight) for parent, weight in _terms(node)]
            for first, shape, weight in terms:
                if node.shape:
                    self._link(self._ids(node), first + positions(shape), weight)
                else:  # the bulk of an unrolled loop
                    self._scalar_edges.append((start, first, float(weight)))
        elif node.op == "gather" and not node.shape:
            self._scalar_edges.append((start, self._start[node.inputs[0]] + int(node.param), 1.0))
        elif node.op == "gather":
            self._link(self._ids(node), self._start[node.inputs[0]] + node.param)
        elif node.op == "concat":
            sizes = [part.size for part in node.inputs]
            shifts = np.array([self._start[part] for part in node.inputs]) - node.param
            self._link(self._ids(node), np.repeat(shifts, sizes) + np.arange(node.size))
        else:
            self._add_sum(node, self._ids(node), self._ids(node.inputs[-1]))

    def _add_sum(self, node: Node, own: Array, read: Array) -> None:
        if node.op == "cumsum":
            self._link(own, read)
            self._link(own[..., 1:], own[..., :-1])
        elif node.op == "bincount":
            codes = node.inputs[0].param
            self._link(own.take(codes, mode="clip"), read, (codes >= 0) & (codes < node.size))
        else:
            self._link(own[..., None], read)

    def contracted(self, nodes: Sequence[Node], hubs: bool) -> Linear:
        first = self._count
        for node in nodes:
            start = self._claim(node.size)
            if node.shape:
                self._link(start + positions(node.shape), self._ids(node))
            else:
                self._scalar_edges.append((start, self._start[node], 1.0))
        self._edges.append(list(np.array(self._scalar_edges).reshape(-1, 3).T))
        reader, read, weight = (np.concatenate(part) for part in zip(*self._edges))
        index = reader.astype(np.int64), read.astype(np.int64)
        matrix = sparse.csr_array((weight.astype(float), index), shape=(self._count,) * 2)
        matrix.eliminate_zeros()
        offset = np.zeros(self._count)
        for node, start in self._start.items():
            if node.op == "const":
                offset[start : start + node.size] = node.param.ravel()
        role = np.full(self._count, _INNER, np.int8)
        role[first:] = _RESULT
        columns, width = {}, 0
        for node, start in self._sources.items():
            role[start : start + node.size] = _ATOM
            columns[node] = slice(width, width := width + node.size)
        # The elements of a node rank together, so that a whole array goes in one round.
        rng = np.random.default_rng(0)
        rank = np.repeat(rng.permutation(len(self._sizes)), self._sizes) + rng.random(self._count)
        matrix, offset, magnitude, role = _contract(matrix, offset, role, rank, hubs)
        inner = np.flatnonzero(role == _INNER)
        rows = np.r_[np.flatnonzero(role == _RESULT), inner]
        matrix = matrix[rows][:, np.r_[np.flatnonzero(role == _ATOM), inner]]
        return Linear(matrix, offset[rows], magnitude[rows], columns, len(inner))


_ATOM, _INNER, _RESULT = range(3)


def unrivalled(matrix: Any, eligible: Array, rank: Array) -> Array:
    """The eligible vertices that rank below all their eligible neighbours. No two of them are neighbours."""
    one, other = np.repeat(np.arange(len(rank)), np.diff(matrix.indptr)), matrix.indices
    rivals = eligible[one] & eligible[other] & (one != other)
    one, other = one[rivals], other[rivals]
    chosen = eligible.copy()
    chosen[np.where(rank[one] < rank[other], other, one)] = False
    return chosen


def _contract(matrix: Any, offset: Array, role: Array, rank: Array, hubs: bool) -> tuple[Any, ...]:
    """Substitute inner vertices into their readers, cheapest first. A chain of n takes log n rounds."""
    magnitude = np.abs(offset)
    while (inner := role == _INNER).any():
        reads, readers = np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=len(role))
        growth = reads * readers - reads - readers
        least = growth[inner].min()
        if hubs and least > _HUB_GROWTH:
            break
        chosen = unrivalled(matrix, inner & (growth <= max(2 * least, 0)), rank)
        if matrix.nnz + growth[chosen].sum() > MAX_COEFFICIENTS:
            raise TooLarge(f"The linear form would have over {MAX_COEFFICIENTS:,} coefficients.")
        gone, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        rows, definitions = matrix[kept], matrix[gone][:, kept]
        direct, uses = rows[:, kept], rows[:, gone]
        with np.errstate(all="ignore"):
            matrix = direct + uses @ definitions
            if (uses.data < 0).any() or (definitions.data < 0).any() or (direct.data < 0).any():
                rounding = RELATIVE_ROUNDING * (abs(direct) + abs(uses) @ abs(definitions))
                if np.isfinite(rounding.data).all():
                    matrix = matrix.multiply(abs(matrix) > rounding).tocsr()
            offset = offset[kept] + uses @ offset[gone]
            magnitude = magnitude[kept] + abs(uses) @ magnitude[gone]
        role, rank = role[kept], rank[kept]
    return matrix, offset, magnitude, role
