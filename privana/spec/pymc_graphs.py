"""A PyMC model's graph as privana's. An operation without a rule is a black box of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from privana.errors import SpecificationError, TooLarge
from privana.graph import build, families
from privana.graph.node import Node, Shape
from privana.graph.plan import Plan
from privana.spec.inputs import MAX_ELEMENTS
from privana.spec.pymc_import import Reader, explained, trial_draws, try_out
from privana.spec.pymc_laws import Compiled
from privana.spec.pymc_operations import translated
from privana.spec.pymc_versions import evaluate, is_distribution, is_random, shape_of


class ModelReader(Reader):
    def __init__(self, model: Any, posterior: Any):
        self._model = model
        self.variables = [*model.free_RVs, *model.deterministics]
        self._named = {*self.variables, *model.observed_RVs}
        self._nodes: dict[Any, Node] = {}
        data = [*model.observed_RVs, *model.potentials]
        read = set(ancestors(data))
        informed = [x for x in model.free_RVs if x in read]
        draws = {} if posterior is None else _draws(posterior, model.free_RVs)
        if missing := [x.name for x in informed if x not in draws]:
            raise SpecificationError(
                f"The model has observed data or potentials that bear on {', '.join(missing)}. Pass a "
                "posterior= that holds them, as pm.sample gives, or leave the data out of the model."
            )
        read.update(ancestors([x for x in draws if self._is_constrained(x)]))
        self._fitted = {x: values for x, values in draws.items() if x in read or not informed}
        above = set(ancestors(list(self._fitted)))
        if missing := [x.name for x in model.free_RVs if x in above and x not in draws]:
            raise SpecificationError(
                f"The posterior lacks {', '.join(missing)}, on which its variables depend. Keep them in the "
                "trace, or give the fitted variables priors without them."
            )
        for variable, values in self._fitted.items():
            if not self._nodes:
                index = build.random(families.DISCRETE_UNIFORM, "posterior_draw", [0, len(values) - 1], ())
            self._nodes[variable] = build.take(build.const(values), index)
        for variable in model.observed_RVs:
            self._nodes[variable] = build.const(evaluate(model.rvs_to_values[variable]))

    def _is_constrained(self, variable: Any) -> bool:
        """Whether it has another transform than its distribution's own, or other limits for that."""
        if not (given := self._model.rvs_to_transforms.get(variable)):
            return False
        pair = given, _default_transform(variable.owner.op, variable)
        return len({(type(x), getattr(getattr(x, "args_fn", None), "__code__", None)) for x in pair}) > 1

    def _frontier(self, variable: Any) -> list[Any]:
        """The model's variables that one reads directly."""
        inputs = variable.owner.inputs if variable.owner else ()
        return [x for x in ancestors(inputs, blockers=self._named) if x in self._named]

    def parents(self, variable: Any) -> list[Any]:
        return [x for x in self._frontier(variable) if x not in self._model.observed_RVs]

    def describe(self, variable: Any) -> str:
        if variable in self._fitted:
            return f"one of {len(self._fitted[variable]):,} posterior draws"
        free = variable in self._model.free_RVs
        kind = type(variable.owner.op).__name__.removesuffix("RV") if free else "Deterministic"
        return f"PyMC {kind}({', '.join(x.name for x in self.parents(variable))})"

    def checked(self, variable: Any) -> Node:
        with explained(f"The variable {variable.name!r}"):
            node = self.read(variable)
            if variable in self._model.free_RVs and variable not in self._fitted:
                try_out(node)
        return node

    def read(self, variable: Any) -> Node:
        if variable not in self._nodes:
            self._nodes[variable] = self._converted(variable)
        return self._nodes[variable]

    def _converted(self, variable: Any) -> Node:
        if not is_random([variable]):
            return build.const(evaluate(variable), bool if variable.dtype == "bool" else None)
        if is_distribution(variable):
            return self._distribution(variable)
        apply = variable.owner
        given = [self.read(x) if is_random([x]) else None for x in apply.inputs]
        return translated(apply, given, self.read) or self._compiled(
            variable, [x for x, node in zip(apply.inputs, given) if node], shape=None
        )

    def _distribution(self, variable: Any) -> Node:
        if self._is_constrained(variable):
            raise SpecificationError(
                f"{variable.name!r} has a transform of its own, which changes its distribution. "
                "Pass a posterior= that holds it, or state the constraint with assuming()."
            )
        shape = shape_of(variable)
        if np.prod(shape) > MAX_ELEMENTS:
            raise TooLarge(
                f"{variable.name!r} has {np.prod(shape):,} elements. The limit is {MAX_ELEMENTS:,}."
            )
        return self.node(variable.name or f"unnamed_{len(self._nodes)}", variable, shape)

    def simulated(self, name: str, dist: Any, shape: Shape) -> Node:
        inputs = [x for x in self._frontier(dist) if is_random([x])]
        if not inputs:
            return super().simulated(name, dist, shape)
        return self._compiled(
            dist if shape_of(dist) == shape else change_dist_size(dist, shape), inputs, shape
        )

    def _compiled(self, variable: Any, inputs: Sequence[Any], shape: Shape | None) -> Node:
        inputs = list(dict.fromkeys(x.owner.inputs[0] if _is_scalar_view(x) else x for x in inputs))
        holes = [pt.tensor(dtype=x.dtype, shape=x.type.shape) for x in inputs]
        box = Compiled(
            variable.name or str(variable.owner.op), holes, clone_replace(variable, dict(zip(inputs, holes)))
        )
        if box.noisy and shape is None:
            raise SpecificationError(
                f"{box.name} draws inside a loop of PyTensor's. Make it a pm.CustomDist, or a free variable."
            )
        nodes, rng = list(map(self.read, inputs)), np.random.default_rng(0)
        (example,) = box.run(trial_draws(Plan(nodes), 32), 32, rng, 1)
        return build.blackbox(box, nodes, [(example.shape[1:], example.dtype)])[0]


def _is_scalar_view(x: Any) -> bool:
    """An index is no tensor, but is made from one."""
    return bool(x.owner) and type(x.owner.op).__name__ == "ScalarFromTensor"


def _draws(posterior: Any, variables: Sequence[Any]) -> dict[Any, Any]:
    """For each variable that the trace holds, its draws along the first axis."""
    group = getattr(posterior, "posterior", posterior)
    held = {x: group[x.name] for x in variables if x.name in getattr(group, "data_vars", ())}
    if not held:
        raise SpecificationError(
            "posterior must be a trace, as pm.sample gives, that holds a free variable of the model: "
            f"{', '.join(x.name for x in variables)}."
        )
    draws = {}
    for variable, array in held.items():
        axes = [axis for axis in ("chain", "draw", "sample") if axis in array.dims]
        values, shape = array.transpose(*axes, ...).to_numpy(), shape_of(variable)
        if not axes or values.shape[len(axes) :] != shape or not values.size:
            raise SpecificationError(
                f"The posterior of {variable.name!r} has the axes {dict(array.sizes)}, "
                f"but needs chain and draw, and then the model's shape {shape}."
            )
        if not np.isfinite(values).all():
            raise SpecificationError(f"The posterior of {variable.name!r} holds values that are not finite.")
        draws[variable] = values.reshape(-1, *shape).astype(float if values.dtype.kind == "f" else np.int64)
    return draws
