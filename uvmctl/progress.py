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
    announce(description)
    if sys.stderr.isatty():  # never under DKMS, whose Python has no rich
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda: bar.advance(task)
        return
    done, logged = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, logged
        done += 1
        if time.monotonic() - logged > _LOG_INTERVAL_S:
            logged = time.monotonic()
            announce(f"  {min(done / total, 1):.0%}")

    yield advance
