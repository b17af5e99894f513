"""Evaluation of a graph on many draws at once, with nothing to compile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph.families import CATEGORICAL
from privana.graph.kernels import kernel_of
from privana.graph.node import Array, Node, ancestors

CHUNK_VALUES = 1 << 20
"""Values alive at once in a chunk: few enough to stay near the processor's cache."""
LARGEST_CHUNK_VALUES = 1 << 25
"""The same for a graph of many small steps, where the cost of a step matters more than the cache."""


class Plan:
    """A fixed order of work for some output nodes, to be run on any number of draws.

    Nodes in ``given`` take their values from the caller. Every other random node is drawn from its law.
    Arrays that go in and come out have the draws along their first axis. Results may be read-only
    views, and are laid out with the draws last in memory; inputs laid out so are not copied.
    """

    def __init__(self, outputs: Sequence[Node], given: Collection[Node] = ()):
        self.outputs = tuple(outputs)
        given = frozenset(given)
        self.nodes = ancestors(outputs, stop=given)
        self.given = [node for node in self.nodes if node in given]
        steps = _fuse([node for node in self.nodes if node not in given], self.outputs)
        self._slot = {node: i for i, node in enumerate(self.nodes)}
        last_use = {parent: node for node, _, parents in steps for parent in parents}
        spent: dict[Node, list[Node]] = {}
        for parent, node in last_use.items():
            spent.setdefault(node, []).append(parent)
        kept = set(outputs)
        self._steps = []
        alive = self.width = sum(node.size for node in self.given)
        for node, kernel, parents in steps:
            freed = [parent for parent in spent.get(node, ()) if parent not in kept]
            alive += node.size if node.op != "const" else 0
            self.width = max(self.width, alive)
            alive -= sum(parent.size for parent in freed if parent.op != "const")
            slots = [self._slot[parent] for parent in parents], [self._slot[parent] for parent in freed]
            self._steps.append((self._slot[node], node, kernel, *slots))
        boxes = [node.param.seconds for node, _, _ in steps if node.op == "blackbox"]
        self.has_black_box = bool(boxes)
        self.seconds = sum(boxes) + 3e-9 * sum(node.size for node, _, _ in steps if node.op != "const")
        """A rough cost of one draw."""
        budget = (
            LARGEST_CHUNK_VALUES if boxes else min(CHUNK_VALUES + 4096 * len(steps), LARGEST_CHUNK_VALUES)
        )
        width = max(self.width, 1)
        self.chunk = max(budget // width, min(64, LARGEST_CHUNK_VALUES // width), 1)
        """The draws that are evaluated together."""

    def run(
        self,
        draws: int,
        rng: np.random.Generator,
        given: Mapping[Node, Array] | None = None,
        cores: int = 1,
    ) -> list[Array]:
        """The value of each output in each draw."""
        if 0 < draws <= self.chunk:
            return next(self.chunks(draws, rng, given, cores))
        results = [np.moveaxis(np.empty((*node.shape, draws), node.dtype), -1, 0) for node in self.outputs]
        for start, values in zip(range(0, draws, self.chunk), self.chunks(draws, rng, given, cores)):
            for result, value in zip(results, values):
                result[start : start + self.chunk] = value
        return results

    def chunks(
        self,
        draws: int,
        rng: np.random.Generator,
        given: Mapping[Node, Array] | None = None,
        cores: int = 1,
    ) -> Iterator[list[Array]]:
        """The same as ``run``, a chunk at a time, so that memory does not grow with the draws."""
        for start in range(0, draws, self.chunk):
            count = min(self.chunk, draws - start)
            values: list[Any] = [None] * len(self.nodes)
            for node in self.given:
                assert given is not None
                value = _draws_last(given[node][start : start + count]).astype(node.dtype, copy=False)
                values[self._slot[node]] = value if value.strides[-1] == value.itemsize else value.copy("C")
            with np.errstate(all="ignore"):  # untaken branches are computed too
                for slot, node, kernel, parents, freed in self._steps:
                    operands = [values[parent] for parent in parents]
                    values[slot] = kernel(*operands) if kernel else _draw(node, operands, count, rng, cores)
                    for parent in freed:
                        values[parent] = None
            yield [_draws_first(values[self._slot[node]], count) for node in self.outputs]


def _draws_last(value: Array) -> Array:
    return value.transpose(*range(1, value.ndim), 0)


def _draws_first(value: Array, draws: int) -> Array:
    value = value.transpose(-1, *range(value.ndim - 1))
    return value if len(value) == draws else np.broadcast_to(value, (draws, *value.shape[1:]))


def _draw(node: Node, operands: list[Array], draws: int, rng: np.random.Generator, cores: int) -> Any:
    if node.op == "blackbox":
        parts = node.param.run([_draws_first(value, draws) for value in operands], draws, rng, cores)
        return [np.ascontiguousarray(_draws_last(part)) for part in parts]
    if node.op == "input":
        raise ValueError(f"no value was given for {node}")
    family = node.param.family
    if family is CATEGORICAL:
        operands = [operands[0].swapaxes(-1, -2)]
    else:  # NumPy's samplers are several times faster with scalar parameters
        operands = [value.reshape(())[()] if value.size == 1 else value for value in operands]
    try:
        return family.sample(rng, (*node.shape, draws), *operands)
    except (ValueError, TypeError) as error:
        raise SpecificationError(
            f"{node.param.name!r} was given a parameter outside its range ({error}). "
            "Give that parameter a prior that stays inside it."
        ) from error


_Step = tuple[Node, Callable[..., Array] | None, tuple[Node, ...]]


def _fuse(nodes: list[Node], outputs: Sequence[Node]) -> list[_Step]:
    """The steps, with each sum of products by constants handed whole to BLAS."""
    uses = Counter([*outputs, *(parent for node in nodes for parent in node.inputs)])
    pending = set(nodes)
    steps: dict[Node, _Step] = {}
    for node in nodes:
        opaque = node.op in ("random", "blackbox", "input")
        steps[node] = node, None if opaque else kernel_of(node), node.inputs
        if node.applies("sum") and node.dtype.kind == "f":
            (product,) = node.inputs
            if product.applies("multiply") and uses[product] == 1 and product in pending:
                weights, x = sorted(product.inputs, key=lambda factor: factor.op != "const")
                if weights.op == "const" and x.shape == weights.shape[-1:] == product.shape[-1:]:
                    steps[node] = node, weights.param.astype(node.dtype).__matmul__, (x,)
                    del steps[product]
    return list(steps.values())
