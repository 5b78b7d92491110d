"""Progress through a number of images, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

_LINE_SECONDS = 15


@contextmanager
def counting(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and elsewhere a plain line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        # Rich moves printed lines above the bar, which must not take them out of a pipe.
        console, shared = Console(stderr=True), sys.stdout.isatty()
        with Progress(*columns, console=console, transient=True, redirect_stdout=shared) as bar:
            yield partial(bar.advance, bar.add_task(activity, total=total))
        return
    done, last = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last
        done += count
        if time.monotonic() - last > _LINE_SECONDS:
            print(f"{activity}: {done} of {total} images", file=sys.stderr, flush=True)
            last = time.monotonic()

    yield advance
