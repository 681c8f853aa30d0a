"""A progress bar on stderr, or a line now and then where there is no terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LINE_SECONDS = 10.0


@contextmanager
def progress_bar(shown: bool | None) -> Iterator[Callable[..., None]]:
    """Yield a function of the share done and a status. None shows it on a terminal only.

    With `news`, a line does not wait for its turn.
    """
    console = Console(stderr=True)
    live = (console.is_terminal or console.is_jupyter) and shown is not False
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
    )
    with Progress(*columns, "left", console=console, auto_refresh=False, disable=not live) as bar:
        task, printed = bar.add_task("", total=1), time.perf_counter()

        def show(share: float, status: str, news: bool = False) -> None:
            nonlocal printed
            bar.update(task, completed=share, description=status, refresh=True)
            if shown and not live and (news or time.perf_counter() > printed + LINE_SECONDS):
                printed, left = time.perf_counter(), bar.tasks[0].time_remaining or 0
                console.print(f"{share:4.0%}  {status}  {left:.0f} s left", soft_wrap=True)

        yield show


def say(line: str, shown: bool | None) -> None:
    if shown or (shown is None and sys.stderr.isatty()):
        print(line, file=sys.stderr, flush=True)
