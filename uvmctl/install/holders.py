"""Who keeps nvidia-uvm from being unloaded. Processes are named, but never by command line."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from uvmctl.driver import stock
from uvmctl.errors import printable

_DEVICE = "/dev/nvidia-uvm"


def processes() -> Iterator[Path]:
    return Path("/proc").glob("[0-9]*")


def name(process: Path) -> str:
    return (process / "comm").read_bytes()[:-1].decode(errors="replace")


def describe(process: Path) -> str:
    """Its pid and name, with its container or unit."""
    words = name(process)
    cgroups = (process / "cgroup").read_text(errors="replace")
    if container := re.search(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", cgroups):
        words += f", container {container[1]}"
    elif units := re.findall(r"/([^/\n]+\.(?:service|scope))\b", cgroups):
        words += f", {units[-1]}"
    return f"pid {process.name} ({printable(words)})"


def _holds_device(process: Path) -> bool:
    for descriptor in (process / "fd").iterdir():
        # By name, since a stat of someone's file can hang on a dead server.
        with contextlib.suppress(FileNotFoundError):
            if str(descriptor.readlink()).startswith(_DEVICE):
                return True
    return f" {_DEVICE}".encode() in (process / "maps").read_bytes()


def using_device() -> list[Path]:
    """Only root sees other users' processes."""
    found = []
    for process in processes():
        with contextlib.suppress(OSError):
            if _holds_device(process):
                found.append(process)
    return sorted(found, key=lambda process: int(process.name))


def find() -> list[str]:
    """Empty if the module can be unloaded."""
    if not stock.uvm_references():
        return []
    found = [f"module {path.name}" for path in Path("/sys/module/nvidia_uvm/holders").glob("*")]
    for process in using_device():
        with contextlib.suppress(OSError):
            found.append(describe(process))
    return found or ["a tracer, or a process that is hidden from this one"]
