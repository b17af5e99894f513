"""What the user sees during long work, and what is left after Ctrl-C."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0
"""Seconds of work before a bar appears."""


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function to be told the share that is done. Quick work prints nothing."""
    share, finished = 0.0, threading.Event()

    def report(done: float) -> None:
        nonlocal share
        share = done

    def draw() -> None:
        if finished.wait(PATIENCE):
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, transient=True) as bar:
            task = bar.add_task("Sampling", total=None)
            while not finished.wait(0.1):
                bar.update(task, completed=share, total=1.0 if share else None)

    thread = threading.Thread(target=draw, name="privana", daemon=True)
    if shown:
        thread.start()
    try:
        yield report
    finally:
        finished.set()
        if shown:
            thread.join()


@contextmanager
def interruptible() -> Iterator[None]:
    """On Ctrl-C, end joblib's workers. It does so itself only while it is waiting for them."""
    try:
        yield
    except KeyboardInterrupt:
        if "joblib" in sys.modules:
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).shutdown(kill_workers=True)
        raise
