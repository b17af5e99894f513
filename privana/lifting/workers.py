"""Running a black box across processes, or on whatever backend joblib is set to, such as Dask."""

from __future__ import annotations

import functools
import math
import pickle
import time
import types
from collections.abc import Callable, Sequence

import numpy as np

from privana.graph.node import Array
from privana.lifting.noise.streams import IN_WORKER
from privana.lifting.state.libraries import Formats

Job = Callable[[Sequence[Array], Sequence[int]], list[Array]]
START_SECONDS = 2.0
"""About what it costs to start the workers. Less work than this stays in the process."""
TASK_SECONDS = 0.05
IDLE_SECONDS = 15
"""Workers end after this long without work, so none lingers if the parent is killed."""


class Workers:
    def __init__(self, job: Job, modules: Sequence[types.ModuleType], seconds: float):
        self._job, self._modules, self._seconds = job, modules, seconds
        self._spent = 0.0
        self._portable = True

    @functools.cached_property
    def _payload(self) -> bytes:
        """The user's modules travel by value: a worker that imported them would miss any change since."""
        import cloudpickle

        added = [
            module
            for module in self._modules
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps((self._job, Formats())))
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)

    def run(self, columns: Sequence[Array], seeds: Sequence[int], block: int, cores: int) -> list[Array]:
        """The job's results on all rows. Each seed serves ``block`` rows."""
        cost = self._seconds * len(columns[0])
        jobs = self._jobs(cores, cost) if len(seeds) > 1 else 1
        start = time.perf_counter()
        results = self._in_parallel(columns, seeds, block, jobs, cost) if jobs != 1 else None
        results = results or self._job(columns, seeds)
        self._spent += time.perf_counter() - start
        return results

    def _jobs(self, cores: int, cost: float) -> int:
        from joblib.parallel import get_active_backend

        if not self._portable:
            return 1
        if type(get_active_backend()[0]).__module__ != "joblib._parallel_backends":
            return -1
        return cores if cost + self._spent > START_SECONDS and cost > 2 * TASK_SECONDS else 1

    def _in_parallel(
        self, columns: Sequence[Array], seeds: Sequence[int], block: int, jobs: int, cost: float
    ) -> list[Array] | None:
        import joblib

        workers = joblib.effective_n_jobs(jobs)
        tasks = workers * max(1, min(4, int(cost / TASK_SECONDS / workers)))
        step = math.ceil(len(seeds) / tasks)
        try:
            pieces = joblib.Parallel(
                n_jobs=jobs, max_nbytes=None, batch_size=1, idle_worker_timeout=IDLE_SECONDS
            )(
                joblib.delayed(_work)(
                    self._payload,
                    [column[i * block : (i + step) * block] for column in columns],
                    seeds[i : i + step],
                )
                for i in range(0, len(seeds), step)
            )
        except Exception:
            # The code cannot travel, or it raised. Run here, it either works or raises with its real cause.
            self._portable = False
            return None
        return [np.concatenate(parts) for parts in zip(*pieces)]


def _work(payload: bytes, columns: Sequence[Array], seeds: Sequence[int]) -> list[Array]:
    loaded: tuple[Job, Formats] = pickle.loads(payload)
    job, formats = loaded
    token = IN_WORKER.set(True)
    try:
        with formats.applied():
            return job(columns, seeds)
    finally:
        IN_WORKER.reset(token)
