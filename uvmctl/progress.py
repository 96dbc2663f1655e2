"""Says on stderr what a slow step is doing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL_S = 20


def announce(message: str) -> None:
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


@contextmanager
def counting(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function that counts one step: a bar on a terminal, a line now and then in a log."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    announce(description)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total)
        logged = time.monotonic()

        def advance() -> None:
            nonlocal logged
            bar.advance(task)
            if bar.disable and time.monotonic() - logged > _LOG_INTERVAL_S:
                logged = time.monotonic()
                announce(f"  {bar.tasks[0].percentage:.0f}%")

        yield advance
