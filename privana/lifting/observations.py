"""Conditions that a random value equals an observed one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.graph import build
from privana.graph.analysis.zeros import (
    negative_zeros,
)
from privana.graph.families import NORMAL
from privana.graph.node import Array, Node
from privana.graph.patterns import conjuncts
from privana.lifting.guesses import checked_by
from privana.spec.program import Observation
from privana.values.canonical import canonical, compacted, naming_columns
from privana.values.equality import dissect, equal_key, is_missing, is_number, is_pandas, key, label_key
from privana.values.layouts import (
    Fixed,
    Frame,
    Items,
    Keyed,
    Labelled,
    Layout,
    OneOf,
    Opaque,
    Ragged,
    Tensor,
    Value,
    objects,
    split,
)
from privana.values.unify import recode
from privana.values.written import Ordered, Text, Typed, Wrapper, type_code

Reading = Callable[[Node, Any], Node]
"""The test that some numbers were read as the given ones."""


def reading(precision: float | None, name: str) -> Reading:
    """Exact, or with Normal noise."""
    names = (f"{name}_{i}" if i else name for i in itertools.count())

    def noisy(value: Node, seen: Any) -> Node:
        shape = np.broadcast_shapes(value.shape, seen.shape)
        noise = build.random(NORMAL, next(names), [0.0, float(precision or 0)], shape)
        return build.same(build.apply("add", value, noise), seen)

    return build.same if precision is None else noisy


def _as_written(value: Node, seen: Any) -> Node:
    """The exact reading in which the types of numbers, the order of keys and the sign of zero count."""
    return build.same(value, seen)


def _as_typed(value: Node, seen: Any) -> Node:
    """The same, for numbers whose type has been tested apart."""
    return build.same(value, seen)


def matches_as_written(value: Value, observed: Any) -> Node | None:
    """Like ``matches``, and written so too. ``None`` if that adds nothing, or plainly cannot be."""
    shown = canonical(value)
    if len(shown) == len(canonical(value, written=False)) and all(node.dtype != object for node in shown):
        return None
    condition = _matches(value.layout, value.nodes, observed, _as_written)
    return None if any(part.op == "const" for part in conjuncts([condition])) else condition


def matches(value: Value, observed: Any, read: Reading = build.same) -> Node:
    """A Boolean node, all of whose elements are true where the value equals the observed one."""
    condition = _matches(value.layout, value.nodes, observed, read)
    if condition.op != "const":
        return condition
    boxes = list(dict.fromkeys(node.inputs[0] for node in value.nodes if node.op == "part"))
    return checked_by(Value.of(condition), boxes, set()).nodes[0]


def _all(tests: Sequence[Node]) -> Node:
    if any(test.op == "const" and not test.param.all() for test in tests):
        return build.FALSE
    tests = [build.overall("all", test) for test in tests if test.op != "const"]
    return build.both(*tests) if len(tests) < 3 else build.reduce("all", build.stack(tests))


def _listed(observed: Any) -> list[Any] | None:
    if isinstance(observed, list | tuple | range) or (isinstance(observed, np.ndarray) and observed.ndim):
        return list(observed)
    return list(observed) if is_pandas(observed, "Series", "Index") else None


def _elements(observed: Any, shape: tuple[int, ...]) -> Array | None:
    """The observed value as an object array of the shape, if it has it."""
    if not shape:
        return objects(
            [observed[()] if isinstance(observed, np.ndarray) and not observed.ndim else observed]
        ).reshape(())
    rows = _listed(observed.to_numpy() if is_pandas(observed, "DataFrame") else observed)
    if rows is None or len(rows) != shape[0]:
        return None
    if len(shape) == 1:
        return objects(rows)
    parts = [part for row in rows if (part := _elements(row, shape[1:])) is not None]
    return np.array(parts, dtype=object).reshape(shape) if len(parts) == len(rows) else None


def _leaf_matches(layout: Layout, node: Node, observed: Any, read: Reading) -> Node:
    elements = _elements(observed, node.shape)
    if elements is None:
        return build.FALSE
    flat = elements.ravel().tolist()
    if isinstance(layout, Opaque):
        return _opaque_matches(Opaque(node.shape), [node], elements if node.shape else flat[0], read)
    if isinstance(layout, Labelled):
        name = key if read is _as_written else label_key
        places: dict[Hashable, int] = {}
        node = recode(node, [places.setdefault(name(label), i) for i, label in enumerate(layout.labels)])
        codes = [places.get(name(x), -1) if isinstance(x, Hashable) else -1 for x in flat]
        return (
            build.FALSE
            if -1 in codes
            else _all([build.same(node, np.reshape(codes, node.shape).astype(int))])
        )
    if not all(is_number(x) or is_missing(x) for x in flat):
        return build.FALSE
    numbers = np.array([np.nan if is_missing(x) else x for x in flat]).reshape(node.shape)
    if read is _as_written and any(
        type_code(np.asarray(x).dtype) != type_code(node.dtype) for x in flat if not is_missing(x)
    ):
        return build.FALSE
    if (
        read in (_as_written, _as_typed)
        and node.dtype.kind == "f"
        and (zeros := np.flatnonzero(numbers == 0)).size
    ):
        minus = build.gather(negative_zeros([node])[0] or build.const(np.zeros(node.shape, bool)), zeros)
        signs = build.same(minus, np.signbit(numbers.astype(float).ravel()[zeros]))
        return _all([signs, build.same(node, numbers.astype(node.dtype))])
    if read not in (build.same, _as_written, _as_typed) and node.dtype != bool:
        return _all([read(node, numbers.astype(float))])
    if node.dtype.kind == "f":
        return _all([build.same(node, numbers.astype(node.dtype))])
    if numbers.dtype == object or not (np.isfinite(numbers) & (numbers == np.round(numbers * 1))).all():
        return build.FALSE
    return _all([build.same(node, numbers.astype(numbers.dtype if numbers.dtype.kind == "u" else build.INT))])


class _Comparison:
    """A black box that lines an irregular value up with the observed one, for samplers to approach."""

    name, noisy, seconds = "comparison", False, 3e-5

    def __init__(self, observed: Any, written: bool, layout: Layout):
        self._written, self._layout = written, layout
        self._unnamed = is_pandas(observed, "Series") and observed.name is None
        self.form, self.numbers = dissect(observed, written)

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        alike, numbers = np.zeros(draws, bool), np.full((draws, len(self.numbers)), np.nan)
        for i, leaves in enumerate(zip(*arguments)):
            value = self._layout.decode(leaves)
            form, found = dissect(
                value.rename(None) if self._unnamed and is_pandas(value, "Series") else value, self._written
            )
            if form == self.form:
                alike[i], numbers[i] = True, found
        return [alike, numbers]


def _opaque_matches(layout: Layout, nodes: Sequence[Node], observed: Any, read: Reading) -> Node:
    comparison = _Comparison(observed, read is _as_written, layout)
    alike, numbers = build.blackbox(comparison, nodes, [((), bool), ((len(comparison.numbers),), float)])
    return _all([alike, read(numbers, np.array(comparison.numbers))] if comparison.numbers else [alike])


def _rows_match(item: Layout, columns: Sequence[Node], rows: list[Any], read: Reading) -> list[Node]:
    """Tests that the first slots of some stacked leaves hold the rows."""
    if not rows:
        return []
    if isinstance(item, Tensor | Labelled | Opaque):
        return [
            _leaf_matches(item, build.rearrange(columns[0], lambda index: index[: len(rows)]), rows, read)
        ]
    places = [build.positions(column.shape) for column in columns]
    return [
        _matches(item, [build.gather(c, p[i]) for c, p in zip(columns, places)], row, read)
        for i, row in enumerate(rows)
    ]


def _matches(layout: Layout, nodes: Sequence[Node], observed: Any, read: Reading) -> Node:
    if isinstance(layout, Tensor | Labelled | Opaque):
        return _leaf_matches(layout, nodes[0], observed, read)
    if isinstance(layout, Fixed):
        return build.const(key(layout.value, read is _as_written) == key(observed, read is _as_written))
    if isinstance(layout, Text):
        return _opaque_matches(layout, nodes, observed, read) if isinstance(observed, str) else build.FALSE
    if isinstance(layout, Wrapper):
        return _wrapper_matches(layout, nodes, observed, read)
    if isinstance(layout, OneOf):
        options = enumerate(zip(layout.options, split(layout.options, nodes[1:])))
        return build.either(
            *(_all([build.same(nodes[0], i), _matches(*option, observed, read)]) for i, option in options)
        )
    if isinstance(layout, Frame):
        return _frame_matches(layout, nodes, observed, read)
    if isinstance(layout, Keyed):
        if not isinstance(observed, Mapping) or not set(observed) <= set(layout.keys):
            return build.FALSE
        if read is _as_written and key(list(observed)) != key(
            [name for name in layout.keys if name in observed]
        ):
            return build.FALSE
        tests = [flag if name in observed else build.negate(flag) for name, flag in zip(layout.keys, nodes)]
        parts = zip(layout.keys, layout.items, split(layout.items, nodes[len(layout.keys) :]))
        return _all(
            tests
            + [
                _matches(item, leaves, observed[name], read)
                for name, item, leaves in parts
                if name in observed
            ]
        )
    rows = _listed(observed)
    if isinstance(layout, Items):
        if rows is None or len(rows) != len(layout.items):
            return build.FALSE
        return _all([_matches(*part, read) for part in zip(layout.items, split(layout.items, nodes), rows)])
    assert isinstance(layout, Ragged)
    if rows is None or len(rows) > layout.slots:
        return build.FALSE
    columns = nodes[1:] if layout.prefix else compacted(nodes[0], nodes[1:])[1]
    return _all(
        [build.same(build.reduce("sum", nodes[0]), len(rows)), *_rows_match(layout.item, columns, rows, read)]
    )


def _bare(layout: Layout) -> Any:
    return _bare(layout.inner) if isinstance(layout, Wrapper) else layout


def _wrapper_matches(layout: Wrapper, nodes: Sequence[Node], observed: Any, read: Reading) -> Node:
    inner, own = layout.parts(nodes)
    if read is not _as_written or not isinstance(layout, Ordered | Typed):
        return _matches(layout.inner, inner, observed, read)
    if isinstance(layout, Ordered):
        given = observed if isinstance(layout.inner, Keyed) else _as_table(_bare(layout), observed)
        if not (isinstance(given, Mapping) or is_pandas(given, "DataFrame")):
            return build.FALSE
        if (slots := _locate(list(layout.names), list(given))) is None:
            return build.FALSE
        if isinstance(given, Mapping):
            observed = dict(item for _, item in sorted(zip(slots, given.items())))
        return _all(
            [_matches(layout.inner, inner, observed, read), _rising([build.gather(own[0], slots)], slots)]
        )
    parts = [observed]
    if isinstance(frame := layout.inner, Frame):
        if (table := _as_table(frame, observed)) is None:
            return build.FALSE
        named = dict(
            zip(map(key, frame.names if frame.series else table.columns), (x for _, x in table.items()))
        )
        parts = [named.get(key(frame.names[i]), []) for i in layout.columns]
    tests = [_matches(layout.inner, inner, observed, _as_typed)]
    for column, code, part in zip(layout.columns, own, parts):
        cells = [x for x in np.asarray(part, object).ravel() if is_number(x)]
        seen = {
            type_code(np.asarray(x).dtype)
            for x in cells
            if x == x or not hasattr(part, "dtype") or part.dtype != object
        }
        if seen and column not in layout.evident:
            tests.append(build.same(code, max(seen)))
    return _all(tests)


def _as_table(layout: Frame, observed: Any) -> Any:
    """The observed value as a DataFrame, or ``None``. Plain lists stand for all the rows, in order."""
    import pandas as pd

    kind = pd.Series if layout.series else pd.DataFrame
    plain = not is_pandas(observed, "Series", "DataFrame") and _listed(observed) is not None
    if plain and layout.order and not layout.renumbered:
        raise SpecificationError("The order of the output's rows is random. Give their labels too.")
    try:
        if isinstance(observed, Mapping):
            observed = kind(observed)
        elif plain:
            index = None if layout.renumbered else layout.index
            observed = kind(observed, index, *[layout.names] * (not layout.series))
    except ValueError:
        return None
    return pd.DataFrame(observed) if isinstance(observed, kind) else None


def _frame_matches(layout: Frame, nodes: Sequence[Node], observed: Any, read: Reading) -> Node:
    """A frame is compared by its labels. A random order of its rows counts too, unless it is a dict."""
    rows, present, columns, keys, numbers = layout.parts(nodes)
    table = _as_table(layout, observed)
    named = None if table is None else [0] if layout.series else _locate(layout.names, table.columns)
    if named is None or len(table) > rows.size:
        return build.FALSE
    given = dict(zip(named, (column for _, column in table.items())))
    naming = naming_columns(layout, nodes) if layout.renumbered else []
    packed = layout.renumbered and not (naming and set(naming) <= set(given))
    if packed:
        placed: list[int] | None = list(range(len(table)))
    elif naming:
        fixed = zip(*(layout.columns[i].decode([columns[i].param]).tolist() for i in naming))
        placed = _locate(list(fixed), list(zip(*(given[i].tolist() for i in naming))))
    else:
        placed = _locate(layout.index, table.index)
    if placed is None:
        return build.FALSE
    tests = [build.same(present, np.isin(np.arange(present.size), named))]
    if packed:
        tests.append(build.same(build.reduce("sum", rows), len(placed)))
        if keys or rows.op != "const" or not rows.param.all():
            columns, numbers = compacted(rows, columns, keys)[1], compacted(rows, numbers, keys)[1]
    else:
        tests.append(build.same(rows, np.isin(np.arange(rows.size), placed)))
    for i, column in given.items():
        tests += _rows_match(layout.columns[i], [build.gather(columns[i], placed)], column.tolist(), read)
    for part, node in zip(layout.numbers, numbers) if is_pandas(observed, "Series", "DataFrame") else ():
        tests += _rows_match(part, [build.gather(node, placed)], table.index.tolist(), build.same)
    if not packed and (naming or (keys and not isinstance(observed, Mapping))):
        seen = {columns[i]: column.to_numpy() for i, column in given.items()}
        tests.append(_rising([_as_seen(node, placed, seen) for node in keys], placed))
    return _all(tests)


def _as_seen(node: Node, slots: list[int], seen: Mapping[Node, Array]) -> Node:
    """A sort key at the slots. One that is an observed column is known, which leaves only ties to test."""
    sign, column = (-1, node.inputs[0]) if node.applies("negative") else (1, node)
    known = column in seen and seen[column].dtype.kind in "if"
    return build.const(sign * seen[column]) if known else build.gather(node, slots)


def _rising(keys: Sequence[Node], slots: list[int]) -> Node:
    """Whether rows with these keys are in order. NaN comes last, and the slots settle ties."""

    def below(a: Node, b: Node) -> Node:
        missing = [build.apply("isnan", x) if x.dtype.kind == "f" else build.FALSE for x in (a, b)]
        return build.either(build.apply("less", a, b), build.both(build.negate(missing[0]), missing[1]))

    tied, tests = build.const(np.ones(max(len(slots) - 1, 0), bool)), []
    pairs = np.arange(tied.size)
    for node in (*keys, build.const(slots)):
        a, b = build.gather(node, pairs), build.gather(node, pairs + 1)
        tests.append(build.negate(build.both(tied, below(b, a))))
        tied = build.both(tied, build.negate(below(a, b)))
        if tied.op == "const":
            pairs, tied = pairs[tied.param], build.const(tied.param[tied.param])
    return _all([test for test in tests if test.size])


def _locate(labels: Any, wanted: Any) -> list[int] | None:
    if not isinstance(labels, list) and labels.equals(wanted):
        return list(range(len(labels)))
    position = {equal_key(label): i for i, label in enumerate(labels)}
    found = [position.get(equal_key(label), -1) for label in wanted]
    if len(position) < len(labels):
        raise SpecificationError(
            "The output's index repeats labels, so rows cannot be matched. Reset it in the function."
        )
    return None if -1 in found or len(set(found)) < len(found) else found


def up_to_rounding(value: Value, equalities: Sequence[Node]) -> Value:
    """An expression in which ``x == 0.3`` means what ``given(output=0.3)`` does."""
    changes = {}
    for test in equalities:
        if any(x.dtype.kind == "f" for x in test.inputs) and any(
            x.op == "const" and not np.isnan(x.param).any() for x in test.inputs
        ):
            same = build.same(*test.inputs)
            changes[test] = same if test.applies("equal") else build.negate(same)
    return Value(value.layout, tuple(build.replace(value.nodes, changes))) if changes else value


def with_reading_noise(
    condition: Node, equalities: Sequence[Node], read: Reading, observation: Observation
) -> Node:
    """Read each of the equalities of numbers with noise. The graph compares the codes of labels too."""
    sides, tests = {test.inputs for test in equalities}, conjuncts([condition])
    noised = [test for test in tests if test.applies("equal", "close") and test.inputs in sides]
    if not noised and not any(test.op == "const" for test in tests):
        raise SpecificationError(
            f"precision applies to an equality such as 'output == 44', not to {observation}."
        )
    readings = {test: read(*sorted(test.inputs, key=lambda side: side.op == "const")) for test in noised}
    return _all([readings.get(test, test) for test in tests])
