"""Rare branches and rare failures: the exact engine finds the inputs that verification's draws missed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from privana.budget import Budget
from privana.engines.request import Request
from privana.errors import Declined, ImpossibleObservation, PrivanaError
from privana.graph.node import Node
from privana.graph.patterns import conjuncts
from privana.lifting.model import Model, analyse
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.real_code import LayoutMismatch, Setting
from privana.lifting.verify import RARE_TRIALS, Doubt
from privana.spec.program import Program

T = TypeVar("T")
NEGLIGIBLE = 1e-9
"""A failure that is this unlikely, both before and after the release, is let pass."""
_BUDGET = 0.5
"""Estimated seconds, shared among the doubts."""


def analyse_closely(program: Program, work: Callable[[Model], T]) -> T:
    """``analyse``, with the doubts about the function settled first, and those about the question after."""

    def checked(model: Model) -> T:
        _settle(model)
        result = work(model)
        _settle(model)
        return result

    return analyse(program, checked)


def _settle(model: Model) -> None:
    doubts, model.doubts = model.doubts, []
    for doubt, setting in doubts:
        with contextlib.suppress(Declined, ImpossibleObservation):
            _try(model, doubt, setting, _BUDGET / len(doubts))


def _try(model: Model, doubt: Doubt, setting: Setting, budget: float) -> None:
    from privana.engines import elimination

    request = Request(doubt.nodes, tuple(conjuncts([setting.relevant, doubt.event])))
    draws = elimination.sample(request, RARE_TRIALS, np.random.default_rng(0), Budget(allowed=budget))
    for row in range(RARE_TRIALS):
        try:
            doubt.trial(dict(zip(doubt.nodes, draws.values)), row)
        except Untraceable as mismatch:
            raise LayoutMismatch(setting.site, (mismatch,)) from None
        except PrivanaError:
            if any(
                _chance(doubt.event, known) > NEGLIGIBLE for known in (model.assumptions, model.conditions)
            ):
                raise
            return


def _chance(event: Node, conditions: tuple[Node, ...]) -> float:
    from privana.engines import elimination

    table = elimination.joint(Request((event,), conditions), Budget(allowed=_BUDGET))
    return float(table.probability[table.values[0]].sum())
