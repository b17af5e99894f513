"""The guard against state that cannot be seen: the first call is made again after all the others."""

from __future__ import annotations

import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from privana.graph import build
from privana.lifting.blackbox import example_rows
from privana.lifting.noise.streams import other_threads_run_user_code
from privana.lifting.real_code import RealCall, Setting
from privana.lifting.state.sandbox import Sandbox, StateError, real_calls
from privana.values.equality import key

REPEATS = 1_000
"""Noise gives a result that is then never seen in so many equal ones with a chance below 1 in 2,700."""
_FEWEST_REPEATS, _SECONDS = 100, 2.0


class Witness:
    """The result of the very first call, on one input and with the generators seeded."""

    def __init__(self, call: RealCall, sandbox: Sandbox, setting: Setting):
        self._call, self._sandbox, self._export = replace(call, whole=True), sandbox, sandbox.exporter
        inputs = [node for value in sandbox.arguments.values() for node in value.nodes]
        rows = example_rows([*inputs, build.TRUE, setting.relevant], setting)
        self._row, _ = max(rows, key=lambda row: (row[1], _size(row[0])))  # a zero would hide most changes
        self._first = self._result()

    def _result(self) -> Hashable:
        sandbox = self._sandbox
        with real_calls(sandbox.generators):
            sandbox.generators.seed(0)
            try:
                return key(self._export(self._call.on(self._call.arguments(self._row))))
            except Exception as error:  # whether that matters is for the trials to say
                return Exception.__name__, type(error).__name__
            finally:
                sandbox.snapshot.restore(thorough=True)

    def check(self) -> None:
        """Refuse if the call now gives another result, and noise that cannot be seeded is not the reason."""
        if (now := self._result()) == self._first:
            return
        if self._sandbox.found.may_be_unrepeatable or other_threads_run_user_code():
            started = time.perf_counter()
            for count in range(REPEATS):
                if self._result() != now:
                    return
                if count > _FEWEST_REPEATS and time.perf_counter() - started > _SECONDS:
                    break
        raise StateError(
            "The function's calls affect each other: with the same input and the same noise, it no longer "
            "gives the result of its first call. It keeps state in a library or outside the process, and the "
            "trials have changed that state. Keep it in a variable, or analyse the part that computes the "
            "release."
        )


def _size(leaves: list[Any]) -> float:
    numbers = [x for x in map(np.asarray, leaves) if x.dtype != object]
    return float(sum(np.nansum(np.abs(x.astype(float))) for x in numbers))
