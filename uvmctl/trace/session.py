"""Prints a trace until a job ends, time is up, or the user interrupts."""

import contextlib
import json
import signal
import subprocess
import sys
import threading
from typing import TextIO

from uvmctl import lab, progress
from uvmctl.errors import UvmctlError
from uvmctl.trace import views
from uvmctl.trace.tracer import Tracer


def show(tracer: Tracer, output: TextIO, *, as_json: bool, interval_s: float | None) -> None:
    """Returns once the tracer has been stopped. With no interval, shows single events."""
    events = views.EventLines(as_json, "modelled" if lab.in_guest() else "measured")
    intervals = views.IntervalLines(interval_s) if interval_s else None
    if intervals:
        output.write(views.HEADER)
    for update in tracer.updates():
        if isinstance(update, bytes):
            output.write(events.format(update))
        elif intervals:
            output.write(intervals.format(update))
        output.flush()


def _start(command: list[str], as_json: bool) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, stdout=sys.stderr if as_json else None)
    except OSError as error:
        raise UvmctlError(f"Cannot run {command[0]}: {error.strerror}.", status=127) from None


def trace(
    command: list[str],
    *,
    pid: int | None,
    duration_s: float | None,
    as_json: bool,
    interval_s: float | None,
) -> int:
    """Returns the command's exit status. The command outlasts a trace that ends early."""
    with Tracer(pid=pid, every_event=interval_s is None) as tracer:
        child = _start(command, as_json) if command else None

        def on_signal(number: int, _frame: object) -> None:
            # A terminal sends Ctrl-C to the command as well.
            if child and number == signal.SIGTERM:
                child.terminate()
            tracer.stop()

        def stop_in_time() -> None:
            if child is None:
                threading.Event().wait(duration_s)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(duration_s)
            tracer.stop()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        progress.announce("Tracing managed memory. Ctrl-C ends it.")
        threading.Thread(target=stop_in_time, daemon=True).start()
        show(tracer, sys.stdout, as_json=as_json, interval_s=interval_s)
        summary = tracer.summary()

    sys.stdout.write(json.dumps(summary) + "\n" if as_json else views.summary_lines(summary))
    sys.stdout.flush()
    status = child.wait() if child else 0
    return status if status >= 0 else 128 - status
