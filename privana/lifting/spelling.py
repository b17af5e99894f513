"""Whether an observed value is taken as written, as ``3`` and not ``3.0``, or as ``==`` sees it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from privana.graph import build
from privana.graph.node import Array, Node
from privana.lifting.matching import all_of
from privana.lifting.probes import Probes
from privana.lifting.real_code import LayoutMismatch
from privana.values.equality import dissect, is_pandas
from privana.values.layouts import Value

_SECONDS, _MOST_DRAWS, _NEAREST = 0.3, 1_000, 10


@dataclass(frozen=True)
class AsWritten:
    """An observation that is taken as written until that is shown to be impossible."""

    site: Hashable
    value: Value
    observed: Any

    def ruled_out(self) -> LayoutMismatch:
        """To raise once it is proven that the program never writes the value so."""
        return LayoutMismatch(self.site, ())

    def unseen(self) -> LayoutMismatch:
        """To raise where a black box writes the value otherwise. That is a guess, so it is ``watched``."""
        return LayoutMismatch(self.site, (self.observed,))

    def is_written_otherwise(self, probes: Probes) -> bool:
        """Whether the draws that are nearest to the observed value share one spelling, which is not its."""
        seconds = probes.plan(self.value.nodes).cost.seconds
        count = int(np.clip(_SECONDS / seconds, 3 * _NEAREST, _MOST_DRAWS))
        form, numbers = dissect(self.observed, False)
        found = []
        for example in probes.examples(self.value, count):
            if (own := dissect(example, False))[0] == form:
                with np.errstate(invalid="ignore"):
                    found.append((np.nansum(np.abs(np.subtract(own[1], numbers))), _spelling(example)))
        if len(found) < _NEAREST:
            return False
        reach = sorted(distance for distance, _ in found)[_NEAREST - 1]
        spellings = {spelling for distance, spelling in found if distance <= reach}
        return len(spellings) == 1 and _spelling(self.observed) not in spellings


def _spelling(value: Any) -> Hashable:
    """How a value is written, but for its digits, the signs of its zeros and the name of a Series."""

    def unsigned(form: Any) -> Any:
        return tuple(map(unsigned, form)) if type(form) is tuple else "float" if form == "-0.0" else form

    return unsigned(dissect(value.rename(None) if is_pandas(value, "Series") else value)[0])  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Watch:
    site: Hashable
    name, noisy, seconds = "spelling", False, 1e-8

    def run(
        self, arguments: Sequence[Array], draws: int, rng: np.random.Generator, cores: int
    ) -> list[Array]:
        if arguments[0].any():
            raise LayoutMismatch(self.site, ())
        return [np.ones(draws, bool)]


def watched(equal: Node, written: Node, site: Hashable) -> Node:
    """The test by ``==``. The query starts again as soon as one draw is written as the observed value is."""
    return all_of([equal, *build.blackbox(_Watch(site), [all_of([written])], [((), bool)])])
