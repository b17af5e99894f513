"""The user's function, made safe to call again and again: on its own copy of its state, reset each time."""

from __future__ import annotations

import contextlib
import copy
import random
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.errors import SpecificationError
from privana.lifting.noise.seeds import guessable_seed
from privana.lifting.noise.streams import GLOBALS, Generators, other_threads_run_user_code, overlap, stream_of
from privana.lifting.packages import package_of
from privana.lifting.state import objects
from privana.lifting.state.files import file_use
from privana.lifting.state.isolation import Copier
from privana.lifting.state.libraries import Alerts
from privana.lifting.state.reachability import Reach
from privana.lifting.state.snapshot import Snapshot
from privana.lifting.state.substitutes import Refusal
from privana.values.layouts import Fixed, Labelled, Layout, Tensor, Value

_BY_IDENTITY: object = object.__eq__
_GENERATORS_IN_USE = threading.RLock()


class StateError(SpecificationError):
    """No other way to lift the function is tried after this, since its state may be spent by now."""


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise StateError(
            f"The function cannot be tried without changing your state, and its calls may affect each other: "
            f"{refusal}. Keep that state in a variable, or analyse the part that computes the release."
        ) from None


@contextlib.contextmanager
def real_calls(generators: Generators) -> Iterator[list[Any]]:
    """Run user code on made-up inputs: its warnings are not news, and its generators are put back."""
    with (
        _GENERATORS_IN_USE,
        refusals(),
        generators.preserved() as states,
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield states


def generators_of(found: Reach, layouts: Iterable[Layout]) -> Generators:
    """Arithmetic on numbers needs none, which saves a small query a good part of its time."""
    plain = found.libraries <= {"builtins", "math"} and not (found.may_be_noisy or found.reflects)
    quiet = plain and all(isinstance(layout, Tensor) for layout in layouts)
    return Generators(found.generators, spawns="spawn" in found.names.used, quiet=quiet)


class Held(Fixed):
    """A constant argument that is part of the state, such as a generator. Every draw has the same object."""

    def read(self, leaves: Iterator[Any]) -> Any:
        return self.value


@dataclass(frozen=True)
class Exporter:
    """Makes a result independent of the state, which is about to be reset, and of the user's own classes."""

    originals: list[tuple[Any, Any]]
    """Objects that count by identity, each with the user's own."""

    def __call__(self, result: Any) -> Any:
        if type(result) in objects.ATOMS:
            return result
        memo = {id(made): own for made, own in self.originals if made is own or _alike(made, own)}
        try:
            return copy.deepcopy(result, memo)
        except Exception:  # such as a lock or an iterator, which the comparison of results reports
            return result


def _alike(made: Any, own: Any) -> bool:
    if isinstance(own, type):
        return True
    a, b = (objects.namespace_of(x) | objects.slot_values(x) for x in (made, own))
    return a.keys() == b.keys() and all(a[name] is b[name] for name in a)


class Sandbox:
    """A copy of a function and its constant arguments.

    ``keep_classes`` is for code that may be handed instances of the classes that it names.
    """

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Value], keep_classes: bool):
        self.package = package_of(function)
        layouts = [value.layout for value in arguments.values()]
        held = {id(x): x.value for x in layouts if isinstance(x, Fixed) and _is_active(x.value)}
        root = (function, *held.values())
        self._original = found = Reach(root, self.package)
        labels = [x.labels for x in layouts if isinstance(x, Labelled)]
        shared = list(Reach(labels).objects.values()) if labels else []
        shared += found.classes if keep_classes else []
        self.alerts = Alerts.heeded_by(found.names)
        crowded = other_threads_run_user_code()
        with refusals():
            if crowded and found.reseeds and any(source in GLOBALS for source in found.generators):
                raise Refusal("it seeds a global generator, which another thread may be using")
            self.files = file_use(found)
            self._copier = Copier(found, shared, private_globals=crowded)
        copied = self._copier(root)
        self.function: Callable[..., Any] = copied[0]
        constants = dict(zip(held, copied[1:]))
        self.arguments = {
            name: Value(Held(constants[id(value.layout)]), ()) if id(value.layout) in held else value
            for name, value in arguments.items()
        }
        self.found = found if copied is root else Reach(copied, self.package)
        self.generators = generators_of(self.found, layouts)
        with refusals():
            self.snapshot = Snapshot(self.found)

    @property
    def exporter(self) -> Exporter:
        found, copies = self._original, self._copier.copies
        singular = [x for x in found.instances if type(x).__eq__ is _BY_IDENTITY]
        singular += [x for x in found.classes if id(x) in copies]
        return Exporter([(copies.get(id(item), item), item) for item in singular])

    def check_seeds(self, used: Iterable[Any], secret_seeds: bool) -> None:
        """Refuse if the noise of these generators is known to the attacker, or repeats."""
        copies, wanted = self._copier.copies, {id(stream_of(source)) for source in used}
        sources = [
            source
            for source in {id(x): x for x in (*self._original.generators, *GLOBALS)}.values()
            if not wanted.isdisjoint([id(stream_of(x)) for x in (source, copies.get(id(source)))])
        ]
        spaces = {id(each.__globals__): each.__globals__ for each in self._original.functions}
        spaces |= {id(vars(module)): vars(module) for module in self._original.modules}
        for source in () if secret_seeds else sources:
            if seed := guessable_seed(source, spaces.values()):
                raise SpecificationError(
                    f"The function draws noise from {seed}. Whoever has the code can compute that noise and "
                    "take it off. Leave the seed out. If the real release uses a seed that is kept secret, "
                    "say Program(..., secret_seeds=True)."
                )
        if overlap(sources):
            raise SpecificationError(
                "The function draws from two generators that were given one seed, so one repeats the other's "
                "noise a few draws later. Use one generator, or make the second with rng.spawn(1)."
            )


def _is_active(constant: Any) -> bool:
    """Whether a constant holds code or a generator, so that a fresh copy in each draw would not do."""
    found = Reach(constant)
    secure = any(isinstance(item, random.SystemRandom) for item in found.objects.values())
    return bool(found.generators or found.functions or secure)
