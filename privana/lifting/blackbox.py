"""Black boxes: real code that the graph calls once for each draw."""

from __future__ import annotations

import math
import reprlib
import sys
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privana.errors import PrivanaError, ProgramError, SpecificationError
from privana.graph import build
from privana.graph.node import Array, Node
from privana.lifting.probes import Probes
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.reach import Generators, package_of, reach
from privana.lifting.state import State
from privana.lifting.workers import Workers
from privana.values.equality import key, read_out
from privana.values.inferred import Misfit, assemble, encode, layout_of, varying_leaves
from privana.values.layouts import Layout, Opaque, Value

EXAMPLES = 24
_EXAMPLE_SECONDS = 5.0
BLOCK = 64
"""Calls that share one seed. It is fixed, so that draws do not depend on the number of cores."""
_GENERATORS_IN_USE = threading.RLock()


class LayoutMismatch(Exception):
    """Code did something that its examples had not shown. Lifting starts again, knowing it."""

    def __init__(self, site: Hashable, results: tuple[Any, ...]):
        super().__init__(site, results)
        self.site = site
        self.results = results
        """A result that did not fit the layout, none if it drew noise, or why its graph is wrong."""


@dataclass(frozen=True)
class Setting:
    """The circumstances in which one piece of code is lifted."""

    probes: Probes
    surprises: Mapping[Hashable, list[LayoutMismatch]]
    """What earlier attempts learnt about each black box."""
    site: tuple[Hashable, ...] = ()
    text: str | None = None
    """The expression that the code is, if it is not the program."""
    relevant: Node = build.TRUE
    """Where this is false the code may raise."""
    retry: Hashable = None
    """If ``relevant`` has been left out, the site of the surprise that asks for it."""

    def at(self, step: Hashable) -> Setting:
        return replace(self, site=(*self.site, step))


@dataclass(frozen=True)
class RealCall:
    """The user's code, and how to call it on one draw of its arguments."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    layouts: tuple[Layout, ...]
    by_keyword: bool = False
    text: str | None = None
    """The expression that the function is, if it is not the program."""
    whole: bool = False
    """Whether its result is the release, so that an iterator stands for its items."""

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        remaining = iter(leaves)
        return [layout.read(remaining) for layout in self.layouts]

    def on(self, arguments: Sequence[Any]) -> Any:
        result = (
            self.function(**dict(zip(self.names, arguments)))
            if self.by_keyword
            else self.function(*arguments)
        )
        return read_out(result) if self.whole else result

    def failure(self, leaves: Sequence[Any], error: Exception) -> PrivanaError:
        with np.printoptions(threshold=50, precision=17):
            shown = "".join(
                f"\n  {name} = {_show(value)}" for name, value in zip(self.names, self.arguments(leaves))
            )
        raised = f"raised {type(error).__name__}: {error}"
        if self.text is not None:
            return SpecificationError(f"{self.text!r} {raised}\nIt must work on every draw, such as:{shown}")
        name = getattr(self.function, "__name__", "The function")
        return ProgramError(
            f"{name} {raised}\nFix it, or rule this input out with the priors or assuming():{shown}"
        )


def _show(value: Any) -> str:
    if isinstance(value, np.generic):
        return repr(value.item())
    return reprlib.repr(value) if isinstance(value, list | tuple | dict) else repr(value)


@contextmanager
def real_calls(generators: Generators) -> Iterator[list[Any]]:
    """Run user code on made-up inputs: its warnings are not news, and its generators are put back."""
    with (
        _GENERATORS_IN_USE,
        generators.preserved() as states,
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.simplefilter("ignore")
        yield states


@dataclass(frozen=True)
class Job:
    """All that a worker needs to run a black box."""

    call: RealCall
    layout: Layout
    noisy: bool
    site: Hashable
    retry: Hashable

    def __call__(self, columns: Sequence[Array], seeds: Sequence[int]) -> list[Array]:
        """The columns are the arguments' leaves, then whether to call, then whether a failure matters."""
        *leaves, wanted, relevant = columns
        found = reach(self.call.function, package_of(self.call.function))
        generators = Generators(found.generators)
        parts = [
            np.zeros((len(wanted), *shape), dtype)
            for part in varying_leaves(self.layout)
            for shape, dtype in part.leaves
        ]
        state = State(self.call.function)
        with real_calls(generators) as states:
            for stateful in (False, True):  # most code changes nothing, which one look at the end shows
                try:
                    for i in range(len(wanted)):
                        if self.noisy and (i % BLOCK == 0 or found.reseeds):
                            generators.seed(seeds[i // BLOCK] + i % BLOCK)
                        if wanted[i]:
                            self._fill(parts, i, [leaf[i] for leaf in leaves], relevant[i])
                        if stateful:
                            state.restore()
                except (PrivanaError, LayoutMismatch):
                    if not state.restore() or stateful:
                        raise
                else:
                    if not state.restore():
                        break
            if not self.noisy and generators.moved_from(states):
                raise LayoutMismatch(self.site, ())
        return [*parts, np.ones(len(wanted), bool)]

    def _fill(self, parts: list[Array], i: int, row: list[Any], relevant: bool) -> None:
        try:
            result = self.call.on(self.call.arguments(row))
        except Exception as error:
            if self.retry:
                raise LayoutMismatch(self.retry, ()) from None
            if relevant:
                raise self.call.failure(row, error) from error
            return
        encoded: list[Any] = []
        try:
            encode(self.layout, result, encoded)
        except Misfit:
            raise LayoutMismatch(self.site, (result,)) from None
        for part, value in zip(parts, encoded):
            part[i] = value


class BlackBox:
    """The ``param`` of a black-box node. Its last part is always true: reading it checks the layout."""

    def __init__(self, job: Job, seconds: float, measured: float):
        self.name = getattr(job.call.function, "__name__", "function")
        self.noisy = job.noisy
        self.seconds = seconds
        self._workers = Workers(job, reach(job.call.function).modules, measured)

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        seeds = rng.integers(2**62, size=math.ceil(draws / BLOCK)).tolist()
        return self._workers.run([np.ascontiguousarray(column) for column in arguments], seeds, BLOCK, cores)


def black_box(
    function: Callable[..., Any],
    arguments: Mapping[str, Value],
    setting: Setting,
    *,
    reached: Node | None = None,
    by_keyword: bool = False,
) -> tuple[Value, Node]:
    """The result of calling real code in each draw, and the black-box node that does it.

    With ``reached``, this is one call inside traced code. It runs only where that holds, and must leave
    its arguments as they were.
    """
    layouts = tuple(value.layout for value in arguments.values())
    call = RealCall(function, tuple(arguments), layouts, by_keyword, setting.text, whole=reached is None)
    probes, relevant = setting.probes, setting.relevant
    inputs = [
        *(node for value in arguments.values() for node in value.nodes),
        reached or build.TRUE,
        relevant,
    ]
    plan = probes.plan(inputs)
    count = EXAMPLES if reached in (None, build.TRUE) else 4 * EXAMPLES if plan.has_black_box else 1000
    if relevant is not build.TRUE and not plan.has_black_box:
        count = 20_000  # the code may raise on nearly every draw
    *leaves, wanted, matters = probes.sample(plan, max(min(count, 20_000_000 // max(plan.width, 1)), 3))
    chosen = np.r_[np.flatnonzero(wanted & matters), np.flatnonzero(wanted & ~matters)][:EXAMPLES]
    rows = [([leaf[i] for leaf in leaves], matters[i]) for i in chosen]
    found = reach(function, package_of(function))
    generators = Generators(found.generators)
    with real_calls(generators):
        generators.seed(0)
        states = generators.states()
        state = State(function)
        examples, row, measured = _try(call, rows, state)
        first, steps = _counted(call, row)
        state.restore()
        noisy = found.may_be_noisy or generators.moved_from(states) or key(first) != key(examples[-1])
    past = setting.surprises.get(setting.site, [])
    noisy |= any(not surprise.results for surprise in past)
    examples += [result for surprise in past for result in surprise.results]
    layout = Opaque() if len(past) > 4 else layout_of(examples, labels=len(past) < 3)
    box = BlackBox(
        Job(call, layout, noisy, setting.site, setting.retry), _steady_cost(steps, measured, inputs), measured
    )
    shapes = [leaf for part in varying_leaves(layout) for leaf in part.leaves]
    *parts, checked = build.blackbox(box, inputs, [*shapes, ((), bool)])
    return assemble(layout, parts), checked.inputs[0]


def _try(
    call: RealCall, rows: list[tuple[list[Any], bool]], state: State
) -> tuple[list[Any], list[Any], float]:
    """Example results, the row of the last, and the time that a call takes."""
    examples, times, last = [], [], None
    for row, relevant in rows:
        arguments = call.arguments(row)
        start = time.perf_counter()
        try:
            examples.append(call.on(arguments))
        except Exception as error:
            if relevant or (last is None and row is rows[-1][0]):
                raise call.failure(row, error) from error
            continue
        finally:
            times.append(time.perf_counter() - start)
            changed = state.restore()
        last = row
        if len(examples) > 2 and sum(times) > _EXAMPLE_SECONDS:
            break
        if not call.whole and (changed or (len(times) < 8 and key(arguments) != key(call.arguments(row)))):
            raise Untraceable("it changes its arguments, or an object outside it")
    if last is None:
        raise Untraceable("it runs too seldom to be tried")
    return examples, last, float(np.median(times))


def _counted(call: RealCall, row: list[Any]) -> tuple[Any, int]:
    """The result of one more call, and the number of calls that it makes."""
    steps, outer, arguments = [0], sys.getprofile(), call.arguments(row)

    def count(*event: Any) -> None:
        steps[0] += 1

    sys.setprofile(count if outer is None else outer)
    try:
        return call.on(arguments), steps[0] // 2
    except Exception as error:
        raise call.failure(row, error) from error
    finally:
        sys.setprofile(outer)


def _steady_cost(steps: int, measured: float, inputs: Sequence[Node]) -> float:
    """Engines plan by this cost. It is counted, not timed, so that a busy machine gives the same draws."""
    counted = 1e-5 + 5e-7 * steps + 1e-8 * sum(node.size for node in inputs)
    return float(
        2 ** np.ceil(np.log2(counted)) if measured < 50 * counted else 8 ** np.round(np.log2(measured) / 3)
    )


def checked_by(value: Value, boxes: Sequence[Node], needed: set[Node]) -> Value:
    """Make the value depend on black boxes whose guessed layout it may have relied on.

    ``output is None`` folds to false if no example was ``None``. The box must still run, to object.
    """
    missing = [box for box in boxes if box not in needed and isinstance(box.param, BlackBox)]
    if not missing or not value.nodes:
        return value
    checks = [Node("part", (box,), -1, (), build.BOOL) for box in missing]
    first, passed = value.nodes[0], build.both(*checks)
    if first.dtype == object:
        return value
    if first.dtype == bool:
        tied = build.apply("equal", first, passed)
    else:
        tied = build.apply("add", first, build.cast(build.negate(passed), first.dtype))
    return Value(value.layout, (tied, *value.nodes[1:]))
