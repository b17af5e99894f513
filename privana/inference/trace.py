"""How a program's variables are written into a trace.

Every array in the trace is numeric, so that ArviZ can summarise it and netCDF can hold it. The
attribute ``privana_variables`` says, in JSON, how the arrays make up each variable's Python value.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.analysis.bounds import bounds
from privana.graph.analysis.extent import margins
from privana.graph.analysis.support import uniform
from privana.graph.analysis.tails import tail_reach
from privana.graph.analysis.zeros import negative_zeros
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.inference import codec
from privana.inference.withholding import relabelled, without_absent
from privana.joint import Draws
from privana.values.layouts import Frame, Items, Keyed, Labelled, Layout, OneOf, Ragged, Tensor, Value, split
from privana.values.written import Ordered, Wrapper, by_value

FORMAT = 2
STATISTICS = {"posterior": "sample_stats", "prior": "sample_stats_prior"}
"""The group that says which draws of each group of draws share their ancestry."""


@dataclass(frozen=True)
class _Part:
    """One array of the trace: a leaf, or like leaves stacked along the leading axes ``grid``."""

    name: str
    leaves: Sequence[Node]
    grid: tuple[int, ...] = ()
    labels: tuple[Any, ...] | None = None
    index: Any = None
    """The row labels of a frame's column."""
    structural: bool = False
    """Whether it only says what is present, so that it is left out when it is constant."""


def _stackable(layout: Layout) -> tuple[tuple[int, ...], Any] | None:
    """The grid of nested lists whose items are all alike, and what they have in common."""
    if isinstance(layout, Tensor | Labelled):
        return (), (layout.shape, getattr(layout, "labels", None))
    if isinstance(layout, Items) and layout.items and not hasattr(layout.kind, "_fields"):
        first, *rest = map(_stackable, layout.items)
        if first is not None and all(other == first for other in rest):
            return (len(layout.items), *first[0]), first[1]
    return None


def _survives_stacking(nodes: Sequence[Node]) -> bool:
    if np.result_type(*{node.dtype for node in nodes}).kind != "f":
        return True
    reach = [abs(end) for node in nodes if node.dtype.kind in "iu" for end in bounds(node)]
    return not any(2**53 < end < np.inf for end in reach)


def _stacked_numbers(name: str, layout: Items, nodes: Sequence[Node]) -> list[_Part]:
    """A list whose numbers vary in type is one array like any other, with the types apart."""
    plain = by_value(Value(layout, tuple(nodes)))
    stack = _stackable(plain.layout)
    if stack is None or not _survives_stacking(plain.nodes):
        return []
    numbers = set(plain.nodes)
    types = [_Part(name + ":type", [node], structural=True) for node in nodes if node not in numbers]
    return [_Part(name, plain.nodes, stack[0], stack[1][1]), *types]


def _parts(name: str, layout: Layout, nodes: Sequence[Node]) -> Iterator[_Part]:
    """The arrays for a value."""
    stack = _stackable(layout)
    flags: list[str] = []
    children: Sequence[tuple[str, Layout]] = []
    if stack is not None and _survives_stacking(nodes):
        yield _Part(name, nodes, stack[0], stack[1][1])
    elif isinstance(layout, Wrapper):
        inner, own = layout.parts(nodes)
        yield from _parts(name, layout.inner, inner)
        suffix = ":order" if isinstance(layout, Ordered) else ":type"
        yield from (_Part(name + suffix, [node], structural=True) for node in own)
    elif isinstance(layout, Items) and (numbers := _stacked_numbers(name, layout, nodes)):
        yield from numbers
    elif isinstance(layout, Items):
        fields = getattr(layout.kind, "_fields", None)
        children = [(f".{fields[i]}" if fields else f"[{i}]", item) for i, item in enumerate(layout.items)]
    elif isinstance(layout, Keyed):
        flags = [f".{key}:present" for key in layout.keys]
        children = [(f".{key}", item) for key, item in zip(layout.keys, layout.items)]
    elif isinstance(layout, OneOf):
        flags, children = [":kind"], [(f":{i}", option) for i, option in enumerate(layout.options)]
    elif isinstance(layout, Ragged):
        flags, children = [":present"], [("", layout.item)]
    elif isinstance(layout, Frame):
        flags = [":rows", ":columns"]
        children = [
            ("" if layout.series else f".{key}", item) for key, item in zip(layout.names, layout.columns)
        ]
        children += [(f":order{i}", key) for i, key in enumerate(layout.order)]
        children += [(":index", numbers) for numbers in layout.numbers]
    elif nodes:
        yield _Part(name, nodes)
    for suffix, node in zip(flags, nodes):
        yield _Part(name + suffix, [node], structural=True)
    for (suffix, child), leaves in zip(
        children, split([child for _, child in children], nodes[len(flags) :])
    ):
        if isinstance(layout, Frame) and isinstance(child, Labelled):  # most of a wide table, so kept narrow
            leaves = (build.cast(leaves[0], np.min_scalar_type(-len(child.labels))),)
        for part in _parts(name + suffix, child, leaves):
            labelled = isinstance(layout, Frame) and not layout.renumbered
            yield _Part(**vars(part) | {"index": layout.index}) if labelled else part  # type: ignore[attr-defined]


class Encoding:
    """The arrays that hold some variables: the nodes to draw, and the way from draws to a Dataset."""

    def __init__(self, variables: Mapping[str, Value], real: bool = False):
        """If they are made of ``real`` records, each value is written only with an array that holds it."""
        self._variables, self._real = variables, real
        self._arrays: dict[str, tuple[Node, _Part]] = {}
        self._taken = set(variables)
        self._places: dict[Node, dict[str, Any]] = {}
        self._entries = {name: self._add(name, value) for name, value in variables.items()}
        nodes = dict.fromkeys(node for node, _ in self._arrays.values() if node.op != "const")
        # The parts of a joined input are views of it, so they cost no memory of their own.
        self._within = {
            part: (node, int(start))
            for node in nodes
            if node.op == "concat"
            for part, start in zip(node.inputs, node.param)
            if part.dtype == node.dtype and part.op != "concat"
        }
        self.targets = tuple(node for node in nodes if node not in self._within)

    @property
    def named(self) -> dict[str, tuple[Node, tuple[Any, ...] | None]]:
        """Each array by name: its node, and the labels that its codes stand for, if they do."""
        return {name: (node, part.labels) for name, (node, part) in self._arrays.items()}

    def _add(self, variable: str, value: Value) -> dict[str, Any]:
        leaves: list[dict[str, Any]] = []
        signs, places = dict(zip(value.nodes, negative_zeros(value.nodes))), {}
        shapes = {}
        for part in _parts(variable, value.layout, value.nodes):
            first, name = part.leaves[0], ""
            if first.size and not (part.structural and first.op == "const"):
                name = part.name if part.name == variable else self._free_name(part.name)
                node = (
                    build.reshape(build.stack(part.leaves), part.grid + first.shape) if part.grid else first
                )
                self._arrays[name], shapes[name] = (node, part), node.shape
            for at, leaf in zip(np.ndindex(part.grid), part.leaves):
                if leaf.op == "const" or not leaf.size:
                    same = uniform(leaf) is not None
                    constant = leaf.param.flat[0].item() if same else leaf.param if leaf.size else 0
                    leaves.append({"constant": codec.encode(constant)})
                else:
                    leaves.append({"name": name, "at": at, "bounds": [*map(float, bounds(leaf))]})
                    leaves[-1] |= {"signed": True} if signs.get(leaf) else {}
                if self._real and name:
                    leaves[-1] = _unrevealing(leaves[-1], part) | {"name": name, "at": at}
                places[leaf] = leaves[-1]
        leaves = [places.get(node, leaf) for node, leaf in zip(value.nodes, leaves, strict=True)]
        self._places |= dict(zip(value.nodes, leaves))
        layout = relabelled(value.layout, leaves, lambda _: ()) if self._real else value.layout
        return {"layout": codec.encode(layout), "leaves": leaves, "shapes": shapes}

    def _note_margins(self, conditions: Sequence[Node], draws: int) -> None:
        """Record how far a rare value could take each number beyond its draws, so that a mean allows for it.

        For real records it is rounded up to a power of 4, so as not to give a population's extreme values.
        """
        leaves = [x for x, place in self._places.items() if "bounds" in place and x.dtype.kind in "iuf"]
        leaves = [x for x in leaves if x.op != "const"]
        steps = [x for x in ancestors(leaves) if x.op != "const"]
        if any(x.op == "blackbox" or x.dtype == object for x in steps) or not leaves:
            return
        count = int(np.clip(2e6 / sum(x.size for x in steps), 2, 256))
        rng = np.random.default_rng(0)
        drawn = dict(zip(steps, Plan(steps).run(count, rng)))
        for leaf, found in margins(leaves, drawn, tail_reach(leaves, drawn, conditions, rng, draws)).items():
            rounded = [4 ** np.ceil(np.log2(x) / 2) if self._real and x > 0 else x for x in found]
            self._places[leaf]["margins"] = [*map(float, rounded)]

    def _free_name(self, wanted: str) -> str:
        name = re.sub(r"[/\x00-\x1f]", "_", wanted)  # netCDF forbids these
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def datasets(
        self, groups: Mapping[str, Draws], conditions: Sequence[Node], chains: int, draws: int
    ) -> dict[str, Any]:
        """A Dataset for each group of draws, and one more for each whose draws are not independent."""
        final = self
        if self._real:
            flags = [self._flags(sample) for sample in groups.values()]
            present = {name: without_absent(value, flags) for name, value in self._variables.items()}
            final = Encoding(present, real=True)
        final._note_margins(conditions, chains * draws)
        return final._datasets(groups, chains, draws)

    def _flags(self, sample: Draws) -> dict[Node, Array]:
        """The draws of each Boolean leaf."""
        drawn = dict(zip(self.targets, sample.values))
        return {
            leaf: self._values(self._arrays[place["name"]][0], drawn, sample.count)[:, *place["at"]]
            for leaf, place in self._places.items()
            if leaf.dtype == bool and leaf.op != "const" and "name" in place
        }

    def _own_attributes(self, groups: Mapping[str, Draws]) -> dict[str, dict[str, Any]]:
        """What goes with each array of real records, and so is dropped with it: labels and descriptions."""
        own: dict[str, dict[str, Any]] = {name: {} for name in self._arrays}
        drawn = [(dict(zip(self.targets, sample.values)), sample.count) for sample in groups.values()]
        for name, (node, part) in self._arrays.items():
            if part.labels is not None:
                found = np.concatenate([np.unique(self._values(node, *group)) for group in drawn])
                held = np.unique(found.clip(0, len(part.labels) - 1)).tolist()
                own[name]["labels"] = json.dumps(codec.encode([part.labels[code] for code in held]))
                own[name]["codes"] = json.dumps(held)
                own[name]["last_code"] = len(part.labels) - 1
        for variable, entry in self._entries.items():
            if entry["shapes"]:
                own[next(iter(entry["shapes"]))]["privana_variables"] = _written({variable: entry})
        return own

    def _datasets(self, groups: Mapping[str, Draws], chains: int, draws: int) -> dict[str, Any]:
        import xarray as xr

        own = self._own_attributes(groups) if self._real else {}
        entries = {name: entry for name, entry in self._entries.items() if not (own and entry["shapes"])}
        places = {"chain": np.arange(chains), "draw": np.arange(draws)}
        distinct: dict[str, dict[str, int]] = {name: {} for name in self._arrays}
        datasets = {}
        for group, sample in groups.items():
            drawn = dict(zip(self.targets, sample.values))
            coords: dict[str, Any] = dict(places)
            arrays = {}
            for name, (node, part) in self._arrays.items():
                values, attrs = _numeric(self._values(node, drawn, chains * draws), part, distinct[name])
                attrs |= own.get(name, {})
                axes = [f"{name}_dim_{i}" for i in range(node.ndim)]
                coords |= {axis: np.arange(size) for axis, size in zip(axes, node.shape)}
                if part.index is not None and part.index.dtype.kind not in "iu":
                    rows = np.array([str(label) for label in part.index], object)
                    coords |= {axes[0]: rows} if len(set(rows)) == len(rows) else {}
                arrays[name] = (("chain", "draw", *axes), values.reshape(chains, draws, *node.shape), attrs)
            attrs = {"sampler": sample.method, "independent": int(sample.groups is None)}
            attrs |= {} if sample.window is None else {"window": float(sample.window)}
            attrs |= {"privana_format": FORMAT, "privana_variables": _written(entries)}
            attrs |= {"real_records": 1} if self._real else {}
            datasets[group] = xr.Dataset(arrays, coords, attrs)
            if sample.groups is not None:
                numbers = (("chain", "draw"), sample.groups.reshape(chains, draws))
                datasets[STATISTICS[group]] = xr.Dataset({"group": numbers}, places)
        return datasets

    def _values(self, node: Node, drawn: Mapping[Node, Array], count: int) -> Array:
        if node.op == "const":
            return np.broadcast_to(node.param, (count, *node.shape))
        if node in drawn:
            return drawn[node]
        whole, start = self._within[node]
        return drawn[whole][:, start : start + node.size]


def _written(entries: Mapping[str, Any]) -> str:
    return json.dumps(entries, separators=(",", ":"))


def _unrevealing(leaf: dict[str, Any], part: _Part) -> dict[str, Any]:
    """A leaf's entry without its constant, or bounds that are the population's extreme values."""
    if part.structural:
        return leaf
    low, high = leaf.get("bounds", (-np.inf, np.inf))
    ends = [low if low in (0, 1) else -np.inf, high if high in (0, 1) else np.inf]
    return {"bounds": ends} | ({"signed": True} if leaf.get("signed") else {})


def _numeric(values: Array, part: _Part, distinct: dict[str, int]) -> tuple[Array, dict[str, Any]]:
    """The values as numbers, and the attributes that say what the numbers mean.

    ``distinct`` is shared by the groups, so that a code means the same in the prior and the posterior.
    """
    if values.dtype == object:
        items = values.ravel()
        texts = {key: json.dumps(codec.encode(item)) for key, item in {id(x): x for x in items}.items()}
        codes = np.array([distinct.setdefault(texts[id(item)], len(distinct)) for item in items])
        return codes, {"values": f"[{','.join(distinct)}]"}
    if values.dtype == bool:
        return values.view(np.int8), {"labels": "[false, true]"}
    if values.dtype == np.float16:  # netCDF has no such type
        values = values.astype(np.float32)
    return values, {} if part.labels is None else {"labels": json.dumps(codec.encode(list(part.labels)))}
