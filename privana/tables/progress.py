"""A progress bar for terminals."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..constraints.solver import Progress, silent


@contextmanager
def progress_bar(title: str, given: Progress | None = None) -> Iterator[Progress]:
    """The caller's own report if there is one; otherwise a bar, where the errors go to a terminal."""
    if given or not (sys.stderr and sys.stderr.isatty()):
        yield given or silent
        return
    from rich import progress
    from rich.console import Console

    columns = title, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
