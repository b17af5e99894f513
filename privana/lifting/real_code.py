"""Calling the user's real code, and what lifting learns when a call proves a guess wrong."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privana.errors import PrivanaError, ProgramError, SpecificationError
from privana.graph import build
from privana.graph.node import Node
from privana.lifting.probes import Probes
from privana.lifting.state.files import FileUse, watching
from privana.lifting.state.libraries import Alerts
from privana.spec.records import Records
from privana.values.equality import read_out
from privana.values.layouts import Layout

_UNWATCHED = contextlib.nullcontext()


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
    counterexamples: Mapping[Hashable, list[LayoutMismatch]]
    """What earlier attempts learnt about each black box."""
    site: tuple[Hashable, ...] = ()
    text: str | None = None
    """The expression that the code is, if it is not the program."""
    relevant: Node = build.TRUE
    """Where this is false the code may raise."""
    retry: Hashable = None
    """If ``relevant`` has been left out, the site of the counterexample that asks for it."""
    secret_seeds: bool = False
    guessed: bool = False
    """Whether the arguments may come from a black box, whose layout is a guess."""
    tables: tuple[Records, ...] = ()
    """The program's inputs that are tables."""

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
    files: FileUse | None = None
    alerts: Alerts | None = None

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        remaining = iter(leaves)
        return [layout.read(remaining) for layout in self.layouts]

    def on(self, arguments: Sequence[Any]) -> Any:
        with (
            watching(self.files) if self.files else _UNWATCHED,
            self.alerts.applied() if self.alerts else _UNWATCHED,
        ):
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
