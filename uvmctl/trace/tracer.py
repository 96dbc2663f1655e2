"""Attaches to the tracepoints, and yields what they report."""

import json
import os
import pickle
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from uvmctl.control import abi
from uvmctl.control.client import Driver
from uvmctl.errors import UvmctlError
from uvmctl.resources import DRIVER_PATCHES
from uvmctl.trace import bcc, bcc_helper

COUNTS = ("faults", "cpu_faults", "h2d_bytes", "d2h_bytes", "evictions", "remote_pins")

_RING_PAGES = 16384  # 64 MiB, about 800,000 events


@dataclass(frozen=True)
class Totals:
    """Summed in the kernel since attaching, so exact even when events were lost."""

    processes: dict[int, dict[str, Any]]
    lost: int


def _check_prerequisites(driver: Driver) -> None:
    release = os.uname().release
    if os.geteuid() != 0:
        raise UvmctlError("Tracing needs root. Use sudo.")
    if not driver.has_tracepoints:
        raise UvmctlError("This kernel has no tracepoints. Use one built with CONFIG_TRACEPOINTS.")
    if not Path(f"/lib/modules/{release}/build").exists():
        raise UvmctlError(f"bcc needs headers. Run: sudo apt-get install linux-headers-{release}")


class Tracer:
    """Attached from entering until `stop`."""

    def __init__(self, *, pid: int | None = None, every_event: bool = False) -> None:
        self._driver = Driver()
        _check_prerequisites(self._driver)
        self._pid = pid
        self._request = {
            "program": Path(__file__).with_name("probe.bpf.c").read_text(),
            "flags": [
                f"-I{DRIVER_PATCHES / 'src'}",
                f"-DONLY_PID={pid or 0}",
                f"-DEVERY_EVENT={int(every_event)}",
                f"-DRING_PAGES={_RING_PAGES if every_event else 1}",
            ],
            "tracepoints": [f"uvmctl_{name}" for name in abi.ENUMS["event"]],
            "poll_s": 0.1 if every_event else 0.25,
        }
        self.totals = Totals({}, 0)

    def __enter__(self) -> Self:
        if not Path(bcc.SYSTEM_PYTHON).exists():
            raise bcc.missing()
        self._log = tempfile.TemporaryFile()
        self._helper = subprocess.Popen(
            [bcc.SYSTEM_PYTHON, "-I", bcc_helper.__file__, json.dumps(self._request)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is ours to handle, so that the summary is complete
        )
        try:
            self._early = []
            for update in self._receive():
                if isinstance(update, Totals):
                    break
                self._early.append(update)
            self._counters_before = self._driver.status().counters
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with self._log, self._helper:
            self._helper.kill()

    def stop(self) -> None:
        """`updates` ends once it has yielded what is left. Safe from a signal handler."""
        if self._helper.stdin:
            self._helper.stdin.close()

    def _receive(self) -> Iterator[bytes | Totals]:
        while self._helper.stdout:
            try:
                message = pickle.load(self._helper.stdout)
            except (EOFError, pickle.UnpicklingError):
                break
            if not isinstance(message, bytes):
                processes = {
                    pid: sums | {"comm": sums["comm"].decode(errors="replace")}
                    for pid, sums in message[0].items()
                    if any(sums[name] for name in COUNTS)
                }
                message = self.totals = Totals(processes, message[1])
            yield message

        if self._helper.wait() == bcc_helper.NO_BCC:
            raise bcc.missing()
        if self._helper.returncode:
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()
            raise UvmctlError(f"bcc failed: {log.rpartition(chr(10))[2] or 'it was killed'}")

    def updates(self) -> Iterator[bytes | Totals]:
        """Bytes are whole event records. Totals come several times a second."""
        yield from self._early
        yield from self._receive()

    def summary(self) -> dict[str, Any]:
        processes = self.totals.processes
        counters = self._driver.status().counters
        # The driver's own counts are for all processes, and cannot be narrowed to one.
        whole = {
            name: None if self._pid else counters[name] - self._counters_before[name]
            for name in ("faults", "flushed")
        }
        return {
            "event": "summary",
            **{name: sum(sums[name] for sums in processes.values()) for name in COUNTS},
            "lost": self.totals.lost,
            "driver_faults": whole["faults"],
            "flushed": whole["flushed"],
            "processes": [{"pid": pid, **sums} for pid, sums in sorted(processes.items())],
        }
