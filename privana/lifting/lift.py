"""Lifting one function: trace it and verify the graph, or fall back to a black box. It never fails."""

from __future__ import annotations

import contextlib
import linecache
import os
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from privana.errors import ProgramError, SpecificationError
from privana.graph import build
from privana.graph.node import Node, ancestors
from privana.lifting.blackbox import RealCall, Setting, black_box, checked_by, real_calls
from privana.lifting.callables import name_of
from privana.lifting.calls import Calls
from privana.lifting.noise.generators import Drawn
from privana.lifting.proxies.convert import freeze, thaw
from privana.lifting.proxies.tracer import Place, Untraceable
from privana.lifting.reach import Generators, package_of, reach
from privana.lifting.state import State
from privana.lifting.verify import Doubt, verify
from privana.values.layouts import Value

MAX_ATTEMPTS = 6
SECRET_STATE = (
    "Generators made outside the function, and the global ones, give fresh noise: their state is secret."
)
KNOWN_SEED = (
    "A generator seeded with a constant inside the function gives no noise: the attacker has the code."
)
DICT_ORDER = (
    "The order of the keys of the returned dict depends on the data, and is taken not to be published."
)


@dataclass(frozen=True)
class BlackBoxNote:
    what: str
    reason: str
    where: str
    line: str
    noisy: bool


@dataclass(frozen=True)
class NoiseNote:
    name: str
    description: str
    where: str
    count: int
    """How many random variables this line of code made."""


@dataclass(frozen=True)
class Lifted:
    value: Value
    black_boxes: tuple[BlackBoxNote, ...] = ()
    noise: tuple[NoiseNote, ...] = ()
    assumptions: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    equalities: tuple[Node, ...] = ()
    """Each ``==`` and ``!=`` that the code applied to numbers."""


def lift_call(
    function: Callable[..., Any],
    arguments: Mapping[str, Value],
    setting: Setting,
    *,
    by_keyword: bool = False,
    taken: Collection[str] = (),
) -> Lifted:
    """The result of a function of random values. ``taken`` are names that its noise may not have."""
    layouts = tuple(value.layout for value in arguments.values())
    call = RealCall(function, tuple(arguments), layouts, by_keyword, setting.text)
    raised = (setting.site, "raised")
    if setting.relevant is not build.TRUE and raised not in setting.surprises:
        # Reading the conditions would tie every black box to them, so do without if the code never raises.
        with contextlib.suppress(ProgramError, SpecificationError):
            return _lift(call, arguments, replace(setting, relevant=build.TRUE, retry=raised), taken)
    return _lift(call, arguments, setting, taken)


def _lift(call: RealCall, arguments: Mapping[str, Value], setting: Setting, taken: Collection[str]) -> Lifted:
    refused: dict[Hashable, Untraceable] = {}
    generators = Generators(reach(call.function, package_of(call.function)).generators)
    disproofs = setting.surprises.get(setting.site, [])
    cause = disproofs[0].results[0] if disproofs else None
    for _ in range(0 if disproofs else MAX_ATTEMPTS):
        trace = Calls(call.function, setting, refused, taken)
        try:
            return _trace(call, list(arguments.values()), trace, generators, setting)
        except Untraceable as error:
            cause = error
        site = next((site for site in cause.calls if site not in refused), None)
        if site is None:
            break
        refused[site] = cause
    assert cause is not None
    name = call.text or name_of(call.function)
    try:
        value, box = black_box(call.function, arguments, setting.at("whole"), by_keyword=call.by_keyword)
    except Untraceable as error:  # from a stand-in that the failed trace left behind
        raise SpecificationError(f"{name} keeps its arguments between calls: {error.reason}.") from None
    note = _note(f"all of {name}", cause.reason, cause.place, box)
    return Lifted(value, (note,), (), (SECRET_STATE,) if note.noisy else ())


def _trace(
    call: RealCall, arguments: list[Value], trace: Calls, generators: Generators, setting: Setting
) -> Lifted:
    with real_calls(generators) as states:
        state = State(call.function)
        try:
            with trace.active():
                thawed = [thaw(value) for value in arguments]
                named = dict(zip(call.names, thawed)) if call.by_keyword else {}
                result = trace.call(call.function, *(() if call.by_keyword else thawed), **named)
                trace.orders_lost = 0
                value = freeze(result)
        except (Untraceable, Exception) as error:
            raise trace.explained(error) from None
        finally:
            state.restore()
        if generators.moved_from(states):
            raise Untraceable("library code that it calls draws noise of its own")
        generators.seed(0)
        doubts = verify(call, arguments, value, trace, setting, generators, state)
    given = [node.inputs[0] for argument in arguments for node in argument.nodes if node.op == "part"]
    if boxes := list(dict.fromkeys([*given, *(box.node for box in trace.boxes)])):
        value = checked_by(value, boxes, set(ancestors(value.nodes)))
    notes = tuple(_note(box.what, box.reason, box.place, box.node) for box in trace.boxes)
    drawn = trace.randomness.drawn
    assumed = {
        SECRET_STATE: any(noise.outside for noise in drawn) or any(note.noisy for note in notes),
        KNOWN_SEED: bool(trace.randomness.fixed),
        DICT_ORDER: trace.orders_lost > 0,
    }
    assumptions = tuple(words for words, holds in assumed.items() if holds)
    return Lifted(value, notes, _noise_notes(drawn), assumptions, doubts, tuple(trace.equalities))


def _where(place: Place | None) -> str:
    return (
        f"{os.path.basename(place.file)}, line {place.line}" if place and place.file != "<expression>" else ""
    )


def _note(what: str, reason: str, place: Place | None, box: Node) -> BlackBoxNote:
    line = linecache.getline(place.file, place.line).strip() if place else ""
    return BlackBoxNote(what, reason, _where(place), line, box.param.noisy)


def _noise_notes(drawn: list[Drawn]) -> tuple[NoiseNote, ...]:
    groups: dict[Hashable, list[Drawn]] = {}
    for noise in drawn:
        groups.setdefault((noise.place, noise.node.param.family), []).append(noise)
    notes = []
    for first, *others in groups.values():
        node = first.node
        parameters = [
            f"{p.param.item():.6g}" if p.op == "const" and p.size == 1 else "..." for p in node.inputs
        ]
        description = f"{node.param.family.name}({', '.join(parameters)})" + (
            f" of shape {node.shape}" if node.shape else ""
        )
        notes.append(NoiseNote(node.param.name, description, _where(first.place), 1 + len(others)))
    return tuple(notes)
