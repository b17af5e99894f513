"""A graph as a PyMC model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import shared

from privana.engines.likelihood import Weighted, weighted
from privana.engines.pymc.observed import with_likelihoods
from privana.engines.pymc.operations import PythonStep, constant, pt, translate
from privana.engines.request import Request
from privana.errors import InferenceError
from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.continuity import Continuity
from privana.graph.families import LOCATION_SCALE
from privana.graph.kernels import Kernel, kernel_of
from privana.graph.node import Array, Call, Node, ancestors
from privana.graph.rewriting import substitute
from privana.lifting.real_code import LayoutMismatch
from privana.values.equality import key
from privana.values.layouts import objects

_LONG_CHAIN = 4


def flattened(roots: Sequence[Node]) -> list[Node]:
    """The roots with each long chain of additions as one sum. PyTensor recurses over a chain, and is slow."""
    order = ancestors(roots)
    uses = Counter([*roots, *(parent for node in order for parent in node.inputs)])
    absorbed: set[Node] = set()
    changes = {}
    for node in reversed(order):
        if not node.applies("add") or node.dtype not in (build.INT, build.FLOAT) or node in absorbed:
            continue
        terms, stack = [], list(node.inputs)
        while stack:
            term = stack.pop()
            if term.applies("add") and uses[term] == 1 and term.dtype == node.dtype:
                absorbed.add(term)
                stack += term.inputs
            else:
                terms.append(term)
        if len(terms) >= _LONG_CHAIN:
            changes[node] = _total(node, terms[::-1])
    return substitute(roots, changes)


def _total(node: Node, terms: Sequence[Node]) -> Node:
    by_source: dict[Node, list[Node]] = {}
    for term in terms:  # the elements of one array are then read by one gather
        source = term.inputs[0] if term.op == "gather" else term
        by_source.setdefault(source, []).append(build.broadcast(term, node.shape))
    joined = build.concat([build.cast(build.concat(group), node.dtype) for group in by_source.values()])
    rows = build.rearrange(joined, lambda index: np.moveaxis(index.reshape(-1, *node.shape), 0, -1))
    return build.reduce("sum", rows)


def lifted(request: Request, names: Sequence[str]) -> Export:
    """The model whose posterior is that of the request, with a name for each target."""
    request, observed = with_likelihoods(request.targets, request.conditions)
    continuity = Continuity(request.conditions)
    # No draw ever meets an equality of continuous values, so a Potential could not stand for it.
    solved = weighted(request) if any(map(continuity.windowed, request.conditions)) else Weighted(request)
    return Export(solved, names, observed)


class Export:
    """A ``pm.Model`` of a weighted request, whose targets are given names.

    ``observed`` holds the data of the random nodes that were seen, by the name of their law.
    """

    def __init__(self, weighted: Weighted, names: Sequence[str], observed: Mapping[str, Array] | None = None):
        self.model: Any = pm.Model(model=None)
        self.objects = Objects()
        self._observed, self._reserved = observed or {}, set(names)
        self._tensors: dict[Node, Any] = {}
        self.free: dict[str, Node] = {}
        """The model's free variables, apart from the seeds of black boxes."""
        self.calls_python = False
        targets = weighted.request.targets
        roots = [*targets, *weighted.factors]
        flat = dict(zip(roots, flattened(roots)))
        self.conditions = [flat[node] for node in weighted.request.conditions]
        """What the free variables must meet for the model's density to be positive."""
        self._names = {
            node: name
            for name, node in zip(names, map(flat.__getitem__, targets))
            if node.op == "random" and node.param.name == name
        }
        order = ancestors(list(flat.values()))
        self._boxed = set(ancestors(node for node in order if node.op == "blackbox"))
        self._parts: dict[Node, list[Node]] = {}
        for node in order:
            if node.op == "part":
                self._parts.setdefault(node.inputs[0], []).append(node)
        with self.model:
            for name, target in zip(names, targets):
                if flat[target].op == "const" and flat[target] not in self._tensors:
                    self._tensors[flat[target]] = self._data(name, flat[target].param)
            for node in order:
                if node not in self._tensors:
                    self._tensors[node] = self._tensor(node)
            tensors = {root: self._tensors[node] for root, node in flat.items()}
            for name, target in zip(names, targets):
                if name not in self.model.named_vars:
                    pm.Deterministic(name, tensors[target])
            self._weigh(weighted, tensors)

    def _weigh(self, weighted: Weighted, tensors: Mapping[Node, Any]) -> None:
        for term in weighted.terms:
            law, keywords = term.family.pymc(pm, *(tensors[node] for node in term.parameters))
            logp = pm.logp(law.dist(**keywords, shape=term.value.shape), tensors[term.value])
            pm.Potential(self._fresh(f"{term.name}_density"), logp)
        for node in weighted.log_jacobians:
            pm.Potential(self._fresh("jacobian"), tensors[node])
        if weighted.request.conditions:
            holds = pt.stack([pt.all(tensors[node]) for node in weighted.request.conditions]).all()
            pm.Potential(self._fresh("observations"), pt.switch(holds, constant(0.0), constant(-np.inf)))

    def _fresh(self, name: str) -> str:
        name = candidate = name.replace("/", "_").strip(":")
        number = len(self._reserved)
        while candidate in self._reserved:
            candidate = f"{name}_{(number := number + 1)}"
        self._reserved.add(candidate)
        return candidate

    def _data(self, name: str, value: Array) -> Any:
        """``pm.Data``, which would narrow int64 and reject NaN."""
        variable = shared(value, name, shape=value.shape)
        self.model.register_data_var(variable)
        return variable

    def _tensor(self, node: Node) -> Any:
        operands = [self._tensors[parent] for parent in node.inputs]
        if node.op == "random":
            law, keywords = node.param.family.pymc(pm, *operands)
            name = self._names.get(node) or self._fresh(node.param.name)
            if (data := self._observed.get(node.param.name)) is None:
                self.free[name] = node
            else:
                keywords["observed"] = constant(data.astype(node.dtype))
                self.conditions += [] if node.param.family in LOCATION_SCALE else [build.same(node, data)]
            variable, (low, high) = law(name, **keywords, shape=node.shape), bounds(node)
            if node in self._boxed and node.param.family.discrete:  # Metropolis proposes values out of range
                return pt.clip(variable, int(max(low, -(2**62))), int(min(high, 2**62)))
            return variable
        if node.op == "blackbox":
            call, parts = node.param, self._parts[node]
            # With its seed as a variable of the model, a noisy black box is a function, as an Op must be.
            seed = (
                pm.DiscreteUniform(self._fresh(f"{call.name}_seed"), 0, 2**31 - 2)
                if call.noisy
                else constant(0)
            )
            run = partial(_call, call, [part.param for part in parts])
            return dict(
                zip(
                    parts,
                    self._step(call.name, run, (*node.inputs, build.const(0)), [*operands, seed], parts),
                )
            )
        if node.op == "part":
            return operands[0][node]
        if any(x.dtype == object for x in (node, *node.inputs)):
            run = partial(_apply, kernel_of(node))
            return self._step(node.op, run, node.inputs, operands, [node])[0]
        return translate(node, operands)

    def _step(
        self,
        name: str,
        run: Callable[..., Sequence[Array]],
        inputs: Sequence[Node],
        operands: Sequence[Any],
        results: Sequence[Node],
    ) -> list[Any]:
        self.calls_python = True
        coded = partial(self.objects.around, run, [node.dtype == object for node in inputs])
        types = [(node.shape, build.INT if node.dtype == object else node.dtype) for node in results]
        return list(PythonStep(name, coded, types).make_node(*operands).outputs)


def _call(call: Call, positions: Sequence[int], *values: Array) -> list[Array]:
    *arguments, seed = values
    try:
        parts = call.run([value[None] for value in arguments], 1, np.random.default_rng(int(seed)), 1)
    except LayoutMismatch as surprise:
        raise InferenceError(
            f"{call.name} did something that it had not done when it was lifted, and a PyMC model cannot "
            "change its form. Use infer, which can, or make the function return one kind of value."
        ) from surprise
    return [parts[position][0, ...] for position in positions]


def _apply(kernel: Kernel, *values: Array) -> list[Array]:
    return [kernel(*(value[..., None] for value in values))[..., 0]]


class Objects(list[Any]):
    """What black boxes have returned that is not a number. A tensor holds its position in this list."""

    def __init__(self) -> None:
        super().__init__()
        self._codes: dict[Hashable, int] = {}

    def _code(self, value: Any) -> int:
        code = self._codes.setdefault(key(value), len(self))
        if code == len(self):
            self.append(value)
        return code

    def at(self, positions: Array) -> Array:
        return objects([self[i] for i in np.ravel(positions)]).reshape(np.shape(positions))

    def around(
        self, run: Callable[..., Sequence[Array]], coded: Sequence[bool], *values: Array
    ) -> list[Array]:
        """Call a function of arrays that may hold objects, on arrays of their positions."""
        arrays = [self.at(x) if is_coded else np.asarray(x) for x, is_coded in zip(values, coded)]
        return [
            np.reshape([*map(self._code, x.flat)], x.shape) if x.dtype == object else x for x in run(*arrays)
        ]
