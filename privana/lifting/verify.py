"""Verification: the graph and the real function must agree, draw for draw, or the graph is not used."""

from __future__ import annotations

import functools
import reprlib
import types
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privana.errors import PrivanaError
from privana.graph import build
from privana.graph.node import Array, Node, ancestors
from privana.lifting.callables import unwrapped
from privana.lifting.calls import Calls
from privana.lifting.noise.streams import Generators
from privana.lifting.noise.verification import NoiseCheck
from privana.lifting.probes import Probes
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.real_code import RealCall, Setting
from privana.lifting.state.sandbox import real_calls
from privana.lifting.state.snapshot import Snapshot
from privana.lifting.syntax.intercept import intercepted
from privana.values.equality import is_number, is_pandas, key
from privana.values.layouts import Value

Batch = dict[Node, Array]

TRIALS = 24
RARE_TRIALS = 4
"""Trials of each branch, and of each line that may fail."""
POOL = 1_000
"""Draws of the graph among which unusual results are sought, ten times as many if it may raise."""
_POOL_VALUES = 500_000
_THRESHOLDS = "less less_equal greater greater_equal equal not_equal floor ceil rint rint_product".split()
_SUMS = ("sum", "add", "subtract", "multiply", "divide", "sqrt")
_CALL_BACK = (map, filter, sorted, min, max, functools.reduce)


class Replay:
    """The real function, with the noise of one draw of the graph in place of its own."""

    def __init__(self, trace: Calls):
        self._trace = trace
        self._check = NoiseCheck(agree)
        self._copies: dict[Any, Callable[..., Any]] = {}
        self.noise: dict[Hashable, deque[tuple[Any, Any]]] = {}

    def _was_traced(self, function: Any) -> bool:
        return isinstance(function, types.FunctionType) and function.__code__ in self._trace.interpreted

    def _copy(self, function: Any) -> Any:
        if self._was_traced(function) and function not in self._copies:
            self._copies[function] = intercepted(function, self)
        return self._copies[function] if self._was_traced(function) else function

    def __call__(self, site: Hashable, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(function is caller for caller in _CALL_BACK):  # as in map(add_noise, counts)

            def hooked(x: Any) -> Any:
                return functools.partial(self, site, x) if callable(x) else x

            return function(*map(hooked, args), **{name: hooked(x) for name, x in kwargs.items()})
        if site in self.noise and not self._was_traced(function):
            return self._noise(site, function, args, kwargs)
        if isinstance(function, type) and self._was_traced(function.__init__):  # type: ignore[misc]
            instance: Any = object.__new__(function)
            self._copy(function.__init__)(instance, *args, **kwargs)  # type: ignore[misc]
            return instance
        function, given, kwargs = unwrapped(function, args, kwargs, self._was_traced)
        return self._copy(function)(*given, **kwargs)

    def _noise(self, site: Hashable, function: Any, args: Any, kwargs: Any) -> Any:
        function, args, kwargs = unwrapped(function, args, kwargs, lambda code: False)
        if not self.noise[site]:
            raise Untraceable("the real function draws more noise than the traced one")
        drawn = self.noise[site].popleft()
        return self._check.replaced(site, (function, args, kwargs), drawn, len(self.noise[site]))


def agree(traced: Any, real: Any) -> bool:
    """Equality up to the order of floating-point arithmetic. Containers must be of the same kind."""
    if is_number(traced) or (isinstance(traced, np.ndarray) and traced.dtype.kind in "biuf"):
        if not (is_number(real) or isinstance(real, np.ndarray)) or np.shape(real) != np.shape(traced):
            return False
        a, b = np.asarray(traced), np.asarray(real)
        if not a.size or (a == b).all():
            return True
        if b.dtype.kind not in "biuf" or "f" not in (a.dtype.kind, b.dtype.kind):
            return False
        tolerance = 1e-4 if any(x.dtype.kind == "f" and x.itemsize < 8 for x in (a, b)) else 1e-9
        near = np.abs(a * 1.0 - b) <= tolerance * np.maximum(np.abs(b), 1e-3)
        return bool(((a == b) | near | ((a != a) & (b != b))).all())
    if isinstance(traced, list | tuple):
        return isinstance(real, list | tuple) and len(real) == len(traced) and all(map(agree, traced, real))
    if isinstance(traced, dict):
        return (
            isinstance(real, dict)
            and traced.keys() == real.keys()
            and all(agree(traced[k], real[k]) for k in traced)
        )
    if is_pandas(traced, "Series", "DataFrame"):
        if type(real) is not type(traced) or key(list(traced.axes)) != key(list(real.axes)):
            return False
        pairs = (
            [(traced, real)]
            if traced.ndim == 1
            else [(a, b) for (_, a), (_, b) in zip(traced.items(), real.items())]
        )
        return all(agree(a.to_numpy(), b.to_numpy()) for a, b in pairs)
    if isinstance(traced, np.ndarray) and isinstance(real, np.ndarray) and traced.shape == real.shape:
        return bool(traced.tolist() == real.tolist()) or key(traced) == key(real)
    return key(traced) == key(real)


@dataclass(frozen=True)
class Doubt:
    """A branch, or a possible failure, that no trial met."""

    event: Node
    nodes: tuple[Node, ...]
    trial: Callable[[Batch, int], None]
    """Compares one draw of the nodes with the real code. Raises ``Untraceable``, or the user's error."""


def _any(tests: Sequence[Node]) -> Node:
    return build.overall("any", build.concat(tests))


def _risks(trace: Calls) -> list[Node]:
    """For each line that may fail, and each side of each branch, the event that a draw meets it."""
    faults = defaultdict(list)
    for fault in trace.faults:
        faults[trace.fault_places[fault]].append(fault)
    visits = ([path.condition for path in paths] for paths in trace.visits.values())
    return [_any(tests) for tests in (*faults.values(), *visits)]


def _ties(result: Value) -> Node:
    """Whether a sum of fractions falls on a threshold, where the order of adding decides the result."""
    tests = []
    for node in reversed(ancestors(result.nodes)):
        if node.applies(*_THRESHOLDS) and any(x.dtype.kind == "f" and x.applies(*_SUMS) for x in node.inputs):
            x, *level = node.inputs
            half = build.apply("divide", build.apply("rint", build.apply("multiply", x, 2)), 2)
            tests.append(build.same(x, level[0] if level else half))
            if len(tests) == TRIALS:
                break
    return _any(tests) if tests else build.FALSE


def _trials(
    probes: Probes, nodes: list[Node], result: Value, wanted: dict[Node, int], may_fail: bool
) -> Iterator[tuple[Batch, int, bool]]:
    """Batches of draws with a row to try, and whether the row was drawn from the prior.

    ``wanted`` has events, each with the number of rows in which it should hold.
    """
    plan = probes.plan(nodes)
    size = sum(node.size for node in nodes) + len(plan.nodes)
    size += sum(node.size for node in plan.nodes if node.op != "const") // 10  # what it takes to draw them
    trials = max(3, min(TRIALS, _POOL_VALUES // size))
    more = 10 if may_fail else 1
    pool = trials * more if plan.has_black_box else max(trials, min(POOL, _POOL_VALUES // size) * more)
    batch = dict(zip(nodes, probes.sample(plan, pool)))
    rows = [row for event, count in wanted.items() for row in np.flatnonzero(batch[event])[:count]]
    rows += range(trials)
    for node in result.nodes[: trials // 4]:
        if node.dtype != object and node.size:
            totals = np.nan_to_num(batch[node].reshape(pool, -1).sum(axis=1))
            rows += [totals.argmin(), totals.argmax()]
    yield from ((batch, row, True) for row in dict.fromkeys(rows))
    try:
        edges = probes.edges(plan)
    except PrivanaError:  # a black box inside may refuse such unlikely inputs
        return
    if edges:
        batch = dict(zip(nodes, edges))
        yield from ((batch, row, False) for row in range(min(len(edges[0]), trials)))


def verify(
    call: RealCall,
    arguments: Sequence[Value],
    result: Value,
    trace: Calls,
    setting: Setting,
    generators: Generators,
    state: Snapshot,
) -> tuple[Doubt, ...]:
    """Raise ``Untraceable`` on a mismatch, and the user's error if the function raises on a usual draw."""
    inputs = [node for value in arguments for node in value.nodes]
    noise = [
        node
        for event in trace.events
        for node in (event.reached, *event.result.nodes, *event.arguments.nodes)
    ]
    compared = tuple(dict.fromkeys([*inputs, *result.nodes, *noise]))
    events, replay = trace.events, Replay(trace)
    run = (
        replace(call, function=lambda *args, **kwargs: replay(None, call.function, *args, **kwargs))
        if events
        else call
    )

    def trial(batch: Batch, row: int) -> None:
        def decoded(value: Value) -> Any:
            return value.layout.decode([batch[node][row] for node in value.nodes])

        replay.noise = defaultdict(deque, {event.site: deque() for event in events})
        for event in events:
            if batch[event.reached][row]:
                replay.noise[event.site].append((decoded(event.result), decoded(event.arguments)))
        leaves = [batch[node][row] for node in inputs]
        try:
            real = run.on(call.arguments(leaves))
        except Exception as error:
            raise call.failure(leaves, error) from error
        else:
            if not agree(traced := decoded(result), real):
                raise Untraceable(
                    f"on a trial it returns {reprlib.repr(real)}, but the graph gives {reprlib.repr(traced)}"
                )
        finally:
            state.restore()

    def later_trial(batch: Batch, row: int) -> None:
        with real_calls(generators):
            trial(batch, row)

    unmet = _risks(trace)
    wanted = dict.fromkeys(unmet, RARE_TRIALS) | {_ties(result): TRIALS}
    nodes = list(dict.fromkeys([*compared, *wanted, setting.relevant]))
    for batch, row, from_prior in _trials(setting.probes, nodes, result, wanted, bool(trace.faults)):
        try:
            trial(batch, row)
        except PrivanaError:
            if from_prior and batch[setting.relevant][row]:
                raise
            continue
        unmet = [risk for risk in unmet if not batch[risk][row]]
    return tuple(Doubt(risk, compared, later_trial) for risk in unmet)
