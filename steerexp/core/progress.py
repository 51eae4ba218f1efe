"""What a person at the terminal sees while the work goes on. It all goes to standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_SECONDS = 10


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar, or in a log file an occasional line. Yields the function that advances it."""
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn()
    times = bars.TimeElapsedColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, *times, console=console, speed_estimate_period=600) as bar:
        task = bar.add_task(title, total=total, completed=done)
        logged = time.monotonic()

        def advance(steps: int) -> None:
            nonlocal logged, done
            done += steps
            bar.advance(task, steps)
            if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                console.print(f"{title} {done}/{total}")
                logged = time.monotonic()

        yield advance
