"""Single calls inside traced code that run as black boxes, where that is safe."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.errors import PrivanaError
from privana.graph.node import Node
from privana.lifting.blackbox import black_box
from privana.lifting.callables import name_of
from privana.lifting.noise.generators import Randomness, event
from privana.lifting.packages import is_library, package_of
from privana.lifting.proxies.base import is_traced
from privana.lifting.proxies.convert import freeze, thaw
from privana.lifting.proxies.tracer import Place, Untraceable, tracer
from privana.lifting.proxies.unknown import Unknown
from privana.lifting.real_code import Setting
from privana.lifting.state.reachability import Reach
from privana.lifting.state.sandbox import Sandbox, StateError
from privana.values.equality import key
from privana.values.inferred import varying_leaves
from privana.values.layouts import Frame, Opaque

MAX_BOXES = 16
"""With more separate black boxes than this, one for the whole function is quicker."""
_MUTABLE = (list, dict, set, np.ndarray)


@dataclass(frozen=True)
class Boxed:
    node: Node
    what: str
    reason: str
    place: Place | None
    site: Hashable


@dataclass(frozen=True)
class WithHoles:
    """A call whose real arguments are fixed, as a function of the others."""

    function: Callable[..., Any]
    arguments: dict[int | str, Any]
    holes: tuple[int | str, ...]

    @property
    def __name__(self) -> str:
        return name_of(self.function)

    def __call__(self, *values: Any) -> Any:
        given = self.arguments | dict(zip(self.holes, values))
        named = {name: value for name, value in given.items() if isinstance(name, str)}
        return self.function(*(value for name, value in given.items() if isinstance(name, int)), **named)

    def state(self) -> Hashable:
        """All that the call could change and the traced code could read afterwards."""
        held = (getattr(self.function, "__self__", self.function), *self.arguments.values())
        own = [x for x in held if not isinstance(x, types.ModuleType) and not is_library(package_of(x))]
        return key([*own, *(x for x in held if isinstance(x, _MUTABLE))])


class Fallback:
    def __init__(self, setting: Setting, sandbox: Sandbox, randomness: Randomness):
        self.boxes: list[Boxed] = []
        self._setting, self._sandbox, self._randomness = setting, sandbox, randomness

    def call(
        self, site: Hashable, function: Any, args: Sequence[Any], kwargs: dict[str, Any], cause: Untraceable
    ) -> Any:
        """The call's result as a black box. Raises ``cause`` if it cannot be one on its own."""
        cause.place, cause.calls = cause.place or tracer().place, []
        given = dict[int | str, Any](enumerate(args)) | kwargs
        holes = tuple(name for name, value in given.items() if is_traced(value))
        real = {name: None if name in holes else value for name, value in given.items()}
        call = WithHoles(function, real, holes)
        found = Reach(call, self._sandbox.package)
        if len(self.boxes) >= MAX_BOXES or not self._stands_alone(found):
            raise cause
        real |= {name: copy.deepcopy(value) for name, value in real.items() if isinstance(value, _MUTABLE)}
        try:
            before = call.state()
            arguments = {f"argument {name}": freeze(given[name]) for name in holes}
            setting = self._setting.at((site, len(self.boxes)))
            value, node = black_box(call, arguments, setting, self._sandbox, reached=tracer().path.condition)
            changed = call.state() != before
        except StateError:
            raise
        except (Untraceable, PrivanaError, RecursionError):
            raise cause from None
        # Every use of an irregular result would be one more black box, slower than one for the whole.
        regular = not any(
            isinstance(part, Opaque | Frame) for part in (value.layout, *varying_leaves(value.layout))
        )
        if node.param.noisy and not self._randomness.are_fresh(found.generators):
            raise cause
        if changed or not (regular or any(isinstance(given[name], Unknown) for name in holes)):
            raise cause
        self.boxes.append(Boxed(node, f"the call of {name_of(function)}", cause.reason, cause.place, site))
        if node.param.noisy:
            self._randomness.events.append(event(site, value, args, kwargs))
        return thaw(value)

    def _stands_alone(self, found: Reach) -> bool:
        """Whether the call is sure to leave nothing behind that the traced code could meet."""
        return not (found.holds_traced or found.writes_outside or found.reseeds or found.iterators)
